// Each tool under comparison, driven through its own MCP server in the fewest calls that it allows.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { McpClient } from "./mcp.js";

/**
 * @typedef {object} Tool
 * @property {(url: string) => Promise<unknown>} visit
 * @property {() => Promise<string>} read
 * @property {(text: string) => Promise<string>} search
 * @property {(ref: string) => Promise<string>} clickAndRead
 * @property {(ref: string) => Promise<string>} [clickAndApprove] For a tool that holds a write until it is approved.
 * @property {() => Promise<unknown>} stop
 */

const { CHROMIUM = "", COUNTERSIGN = "", PEERS = "" } = process.env;

/** @type {Record<string, (folder: string, origin: string) => Promise<Tool>>} */
export const tools = {
  async countersign(folder, origin) {
    const env = { COUNTERSIGN_HOME: join(folder, "home"), COUNTERSIGN_BROWSER: CHROMIUM };
    const config = join(folder, "config.toml");
    await writeFile(config, `[profiles.default]\nnetwork = "origins"\norigins = ["${origin}"]\napproval = "write"\n`);
    const up = spawn(COUNTERSIGN, ["up", "--config", config, "--listen", "127.0.0.1:0"], {
      env: { ...process.env, ...env },
      stdio: ["ignore", "pipe", "ignore"],
    });
    await once(up.stdout, "data");
    const mcp = await new McpClient(COUNTERSIGN, ["mcp", "--wait-approval", "0s"], folder, env).initialize();
    return {
      ...playwrightNames(mcp),
      clickAndRead: (target) => mcp.call("browser_click", { target }),
      async clickAndApprove(target) {
        const id = /act_\w+/.exec(await mcp.call("browser_click", { target }))?.[0] ?? "";
        await promisify(execFile)(COUNTERSIGN, ["approve", id], { env: { ...process.env, ...env } });
        return mcp.call("browser_continue", { action_id: id });
      },
      async stop() {
        await mcp.close();
        up.kill();
        await once(up, "exit");
      },
    };
  },

  async "playwright-mcp"(folder) {
    const program = join(PEERS, "node_modules/@playwright/mcp/cli.js");
    const flags = ["--headless", "--isolated", "--no-sandbox", "--timeout-settle", "0", "--executable-path", CHROMIUM];
    const mcp = await new McpClient("node", [program, ...flags], folder, {}).initialize();
    return {
      ...playwrightNames(mcp),
      async clickAndRead(target) {
        // It writes the new snapshot to a file, and answers with a link to that.
        const file = /\[Snapshot\]\((.*?)\)/.exec(await mcp.call("browser_click", { target }))?.[1];
        return file ? readFile(join(folder, file), "utf8") : mcp.call("browser_snapshot");
      },
      stop: () => mcp.call("browser_close").then(() => mcp.close()),
    };
  },

  async "agent-browser"(folder) {
    const program = join(PEERS, `node_modules/agent-browser/bin/agent-browser-linux-${process.arch}`);
    const env = {
      HOME: folder,
      AGENT_BROWSER_SOCKET_DIR: folder,
      AGENT_BROWSER_EXECUTABLE_PATH: CHROMIUM,
      AGENT_BROWSER_ARGS: "--no-sandbox\n--disable-background-networking\n--disable-component-update",
    };
    const mcp = await new McpClient(program, ["mcp", "--tools", "all"], folder, env).initialize();
    const read = (delta = false) => mcp.call("agent_browser_snapshot", { interactive: false, delta });
    return {
      visit: (url) => mcp.call("agent_browser_open", { url }),
      read: () => read(),
      search: () => read(),
      clickAndRead: (ref) => mcp.call("agent_browser_click", { selector: `@${ref}` }).then(() => read(true)),
      stop() {
        execFileSync(program, ["close"], { env: { ...process.env, ...env }, stdio: "ignore" });
        return mcp.close();
      },
    };
  },
};

/**
 * @param {McpClient} mcp
 * @returns {Pick<Tool, "visit" | "read" | "search">}
 */
function playwrightNames(mcp) {
  return {
    visit: (url) => mcp.call("browser_navigate", { url }),
    read: () => mcp.call("browser_snapshot"),
    search: (text) => mcp.call("browser_find", { text }),
  };
}
