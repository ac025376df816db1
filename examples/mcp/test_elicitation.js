// Drives `countersign mcp` with MCP's official TypeScript client, which is given the link to a waiting card.
// `scripts/check-examples` runs it.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { promisify } from "node:util";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const command = process.env.COUNTERSIGN ?? "countersign";
const home = await mkdtemp(join(tmpdir(), "countersign-"));
const env = { ...process.env, COUNTERSIGN_HOME: home, COUNTERSIGN_LOG: "error" };

let orders = 0;
const shop = createServer((request, response) => {
  if (request.method === "POST") orders += 1;
  response.setHeader("content-type", "text/html");
  response.end("<form method=post><input type=hidden name=item value=coffee><button>Pay</button></form>");
}).listen(0, "127.0.0.1");
await once(shop, "listening");
const url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (shop.address()).port}`;

const up = spawn(command, ["up", "--json", "--listen", "127.0.0.1:0", "--allow", url], { env });
await once(createInterface(up.stdout), "line");

after(async () => {
  shop.close();
  up.kill();
  await once(up, "exit");
  await rm(home, { recursive: true });
});

/** @param {...string} args */
async function countersign(...args) {
  return JSON.parse((await promisify(execFile)(command, [...args, "--json"], { env })).stdout);
}

/**
 * Connects a client, opens the shop, and gives the arguments that click Pay.
 * @param {Client} client
 * @param {string} wait how long a call waits for a person
 */
async function openShop(client, wait) {
  await client.connect(
    new StdioClientTransport({ command, args: ["mcp", "--wait-approval", wait], env, stderr: "ignore" }),
  );
  const page = await client.callTool({ name: "browser_navigate", arguments: { url } });
  const [, target] = /button \\"Pay\\" \[ref=(\w+)/.exec(JSON.stringify(page.content)) ?? [];
  return { name: "browser_click", arguments: { target } };
}

/** @type {[string, import("@modelcontextprotocol/client").VersionNegotiationMode][]} */
const REVISIONS = [
  ["2025-11-25", "legacy"],
  ["2026-07-28", { pin: "2026-07-28" }],
];

for (const [revision, mode] of REVISIONS) {
  /** @param {{ url?: {}, form?: {} }} elicitation */
  const newClient = (elicitation) =>
    new Client({ name: "test", version: "1" }, { capabilities: { elicitation }, versionNegotiation: { mode } });

  test(`${revision}: the call ends with the order once a person approves the linked card`, async (context) => {
    const client = newClient({ url: {} });
    context.after(() => client.close());
    /** @type {string[]} */
    const completed = [];
    client.setNotificationHandler("notifications/elicitation/complete", ({ params }) => {
      completed.push(params.elicitationId);
    });
    /** @type {Promise<string>} */
    const linked = new Promise((resolve) =>
      client.setRequestHandler("elicitation/create", ({ params }) => {
        resolve(params.mode === "url" ? params.url : "");
        return { action: "accept" };
      }),
    );

    const before = orders;
    const paying = client.callTool(await openShop(client, "45s"));
    const link = new URL(await linked);
    const [{ action_id }] = await countersign("approvals");
    assert.equal(link.href, `${new URL((await countersign("console")).url).origin}/#/inbox/${action_id}`);
    assert.equal(orders, before);

    await countersign("approve", action_id);
    assert.match(JSON.stringify((await paying).content), /Done/);
    assert.equal(orders, before + 1);
    assert.deepEqual(completed, mode === "legacy" ? [action_id] : []);
  });

  test(`${revision}: accepting the link approves nothing, and it is offered once`, async (context) => {
    const client = newClient({ url: {} });
    context.after(() => client.close());
    let offers = 0;
    client.setRequestHandler("elicitation/create", () => {
      offers += 1;
      return { action: "accept" };
    });

    const before = orders;
    assert.match(JSON.stringify((await client.callTool(await openShop(client, "300ms"))).content), /awaiting_approval/);
    const [{ action_id }] = await countersign("approvals");
    const again = await client.callTool({ name: "browser_continue", arguments: { action_id } });
    assert.match(JSON.stringify(again.content), /awaiting_approval/);
    assert.deepEqual([offers, orders], [1, before]);
    await countersign("deny", action_id);
  });
}

test("a client that has only forms is asked nothing", async (context) => {
  const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: { form: {} } } });
  context.after(() => client.close());
  let offers = 0;
  client.setRequestHandler("elicitation/create", () => {
    offers += 1;
    return { action: "accept" };
  });

  assert.match(JSON.stringify((await client.callTool(await openShop(client, "300ms"))).content), /awaiting_approval/);
  assert.equal(offers, 0);
});
