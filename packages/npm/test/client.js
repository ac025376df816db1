// The client, against a real broker and browser. `scripts/check-packages` builds it first.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { after, afterEach, beforeEach, test } from "node:test";

import { Agent, ApprovalPendingError, localBroker, NotRunError, OutcomeUnknownError } from "countersign";

const PAGE = `<!doctype html><form method=post action=/order><input name=note><button id=pay>Pay</button></form>
<button id=lossy onclick="fetch('/lossy', {method: 'POST', body: 'lost'})">Send</button><a href=/invoice>Invoice</a>
<input type=file onchange="fetch('/files', {method: 'PUT', body: files[0]})">`;

let received, answers, cards, page;
const site = createServer(async (request, response) => {
  if (request.method !== "GET") received.push(String(await buffer(request)));
  if (request.url === "/lossy") return response.destroy();
  if (request.url !== "/invoice") return response.setHeader("content-type", "text/html").end(PAGE);
  response.setHeader("content-disposition", "attachment; filename=invoice.txt").end("4 euros");
});
await once(site.listen(0, "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${site.address().port}`;
const broker = await localBroker({ allow: [url] });
const [agent, approver] = [broker.agent(), broker.approver()];

beforeEach(async () => {
  [received, answers, cards] = [[], [], []];
  const onCard = (card) => (cards.push(card), approver[answers.shift()]?.(card));
  page = await agent.open({ onCard, approvalWait: 0 });
  await page.navigate(url);
});
afterEach(() => page.close());
after(() => broker.close().then(() => site.close()));

test("an approved write is sent once however often it is asked for", async () => {
  answers = ["approve"];
  await page.fill("[name=note]", "tea");
  for (const replayed of [false, true]) {
    const step = await page.click("#pay", { requestId: "order-1" });
    assert.deepEqual([step.replayed, step.writes[0].status], [replayed, 200]);
  }
  assert.deepEqual([received, cards.length], [["note=tea"], 1]);
});

test("each error says whether the action ran", async () => {
  answers = ["deny", "approve"];
  await assert.rejects(page.click("#pay"), { constructor: NotRunError, reason: "DENIED" });
  await assert.rejects(page.click("e999"), { constructor: NotRunError, reason: "NOT_FOUND" });
  await assert.rejects(agent.action("act_0"), { details: { missing: "action" } });

  const doubt = await page.click("#lossy").catch((error) => error);
  await assert.rejects(doubt.resume(), OutcomeUnknownError);
  assert.deepEqual([doubt.name, received], ["OutcomeUnknownError", ["lost"]]);
});

test("a card that waits can be resumed and decided meanwhile", async () => {
  const pending = await page.click("#pay").catch((error) => error);
  await assert.rejects(pending.resume(100), ApprovalPendingError);
  assert.deepEqual([received, cards.length], [[], 1]);

  const resumed = pending.resume(30_000);
  for await (const [card] of approver.watch()) {
    await approver.approve(card);
    break;
  }
  assert.deepEqual([(await resumed).ran, received.length], [true, 1]);
});

test("files go both ways and overwrite nothing", async (context) => {
  const [folder, content] = [await mkdtemp(join(tmpdir(), "countersign-")), "0123456789".repeat(60_000)];
  context.after(() => rm(folder, { recursive: true }));
  await writeFile(join(folder, "invoice.txt"), content);
  answers = ["approve"];
  await page.upload("[type=file]", [join(folder, "invoice.txt")]);
  assert.ok(received[0] === content);

  const saved = await agent.save((await page.download("text=Invoice")).downloads[0], folder);
  assert.deepEqual([saved, await readFile(saved, "utf8")], [join(folder, "invoice-2.txt"), "4 euros"]);
});

test("without a broker an action is in doubt, and one that cannot start says why", async () => {
  const gone = await localBroker();
  const lone = new Agent({ broker: gone.address, identity: join(gone.home, "identities/agent"), retryFor: 300 });
  await gone.close();
  await assert.rejects(lone.session(page.id).click("#pay"), { constructor: OutcomeUnknownError });
  await assert.rejects(localBroker({ config: "missing.toml" }), /missing.toml/);
});
