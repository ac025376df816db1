// Compares `countersign mcp` with Playwright MCP itself: its tools, their arguments and its flags.
// `scripts/check-examples` runs it. Neither server starts a browser.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const countersign = process.env.COUNTERSIGN ?? "countersign";
const playwright = fileURLToPath(new URL("cli.js", import.meta.resolve("@playwright/mcp/package.json")));
const cwd = await mkdtemp(join(tmpdir(), "countersign-"));
const env = { PATH: process.env.PATH ?? "", COUNTERSIGN_HOME: join(cwd, "home") };
after(() => rm(cwd, { recursive: true }));

/** What docs/playwright.md lists as different. */
const LACKING_TOOLS = ["browser_mouse_down", "browser_mouse_up", "browser_run_code_unsafe"];
const LACKING_ARGUMENTS = [
  "browser_console_messages.all",
  "browser_mouse_click_xy.delay",
  "browser_network_request.part",
  "browser_network_requests.all",
  "browser_snapshot.boxes",
  "browser_tabs.isolatedContext",
  "browser_take_screenshot.scale",
];

/** @type {(command: string, first: string) => Promise<Map<string, string[]>>} Each tool's arguments. */
async function toolsOf(command, first) {
  const caps = first === "mcp" ? "vision,pdf,evaluate" : "vision,pdf";
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args: [first, "--caps", caps], cwd, env }));
  const { tools } = await client.listTools();
  await client.close();
  return new Map(tools.map(({ name, inputSchema }) => [name, Object.keys(inputSchema.properties ?? {})]));
}

await test("its tools and their arguments are ours too", async () => {
  const [ours, theirs] = [await toolsOf(countersign, "mcp"), await toolsOf(process.execPath, playwright)];
  assert.deepEqual([...theirs.keys()].filter((name) => !ours.has(name)).sort(), LACKING_TOOLS);

  // An `element` only describes the target to whoever confirms a call.
  const lacking = [...theirs].flatMap(([tool, names]) =>
    names
      .filter((name) => ours.get(tool)?.includes(name) === false && !/element$/i.test(name))
      .map((name) => `${tool}.${name}`),
  );
  assert.deepEqual(lacking.sort(), LACKING_ARGUMENTS);
});

await test("none of its flags is unknown", () => {
  const help = execFileSync(process.execPath, [playwright, "--help"], { encoding: "utf8" });
  const flags = [...help.matchAll(/^ {2}(--[\w-]+)( <)?/gm)];
  assert.ok(flags.length > 50);

  for (const [, flag = "", takesValue] of flags) {
    // A port that is valid would start a server.
    const value = flag === "--port" ? "none" : "1";
    const { stderr } = spawnSync(countersign, ["mcp", flag, ...(takesValue ? [value] : [])], {
      cwd,
      env,
      encoding: "utf8",
    });
    assert.doesNotMatch(stderr, /unexpected|panicked/, flag);
    assert.match(stderr, new RegExp(`${flag}|No MCP client|Cannot (read|import)`));
  }
});
