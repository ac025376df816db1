// A gateway that presses one button for an agent, and collects the approval itself. See ../README.md.

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { type MessageInitShape, toJsonString } from "@bufbuild/protobuf";
import { createClient, type Transport } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import type { ActionSchema } from "./generated/countersign/v1/action_pb.js";
import { ApprovalService } from "./generated/countersign/v1/approval_service_pb.js";
import { BrowserService } from "./generated/countersign/v1/browser_service_pb.js";
import { BindingSchema, Dispatch, type Invocation, InvocationState } from "./generated/countersign/v1/invocation_pb.js";

const [broker, identities, person, url, button] = process.argv.slice(2);
if (!broker || !identities || !person || !url || !button) {
  throw new Error("Usage: gateway.js BROKER IDENTITIES PERSON URL BUTTON");
}

function connect(identity: string): Transport {
  const [ca, key, cert] = ["ca.pem", "key.pem", "cert.pem"].map((name) => readFileSync(join(identity, name)));
  return createGrpcTransport({ baseUrl: `https://${broker}`, nodeOptions: { ca, key, cert } });
}

const agent = createClient(BrowserService, connect(join(identities, "agent")));
const approver = createClient(ApprovalService, connect(join(identities, "approver")));
const owner = { actorId: person };

/** Shows the action to the person, and passes on their answer with the hash of what they saw. */
async function decide({ actionId, actionHash, prepared }: Invocation): Promise<void> {
  const shown = prepared?.binding ? toJsonString(BindingSchema, prepared.binding, { prettySpaces: 2 }) : "";
  // The page wrote this text, and must not steer the terminal.
  console.log(`${shown.replace(/[^\P{C}\n]/gu, "?")}\nApprove? [y/N]`);
  const keyboard = createInterface({ input: process.stdin });
  const answer = await keyboard[Symbol.asyncIterator]().next();
  keyboard.close();
  await (answer.value === "y"
    ? approver.approve({ actionId, actionHash, person })
    : approver.deny({ actionId, person }));
}

async function press(sessionId: string): Promise<Invocation | undefined> {
  const request = (action: MessageInitShape<typeof ActionSchema>) => ({
    owner,
    sessionId,
    requestId: randomUUID(),
    action,
  });
  const loaded = await agent.act(request({ kind: { case: "navigate", value: { url } } }));
  if (loaded.invocation?.state !== InvocationState.SUCCEEDED) return loaded.invocation;
  // A model would choose the ref from this snapshot.
  const buttons = loaded.observation?.snapshot.matchAll(/^ *- button "(.*?)" .*?\[ref=(\w+)\]/gm) ?? [];
  const ref = [...buttons].find(([, name]) => name === button)?.[2];
  if (!ref) throw new Error(`The page has no button "${button}".`);
  const click = request({ kind: { case: "click", value: { ref } } });
  const { invocation } = await agent.act(click);
  if (invocation?.state === InvocationState.PREPARED) await decide(invocation);
  // The request id is the same, so this clicks at most once, however often it is sent.
  let ended = (await agent.act(click)).invocation;
  // Under `approval = "write"` the click has asked nobody, and what it would send is held.
  for (const actionId of ended?.outcome?.heldActionIds ?? []) {
    const waiting = (await agent.getAction({ owner, actionId })).invocation;
    if (waiting?.state === InvocationState.PREPARED) await decide(waiting);
    // Approval sends it. This only waits for the site's answer.
    ended = (await agent.executeAction({ owner, actionId })).invocation;
    if (ended?.state !== InvocationState.SUCCEEDED) break;
  }
  return ended;
}

const sessionId = (await agent.openSession({ owner })).session?.sessionId ?? "";
try {
  const { state = InvocationState.UNSPECIFIED, outcome } = (await press(sessionId)) ?? {};
  const dispatch = Dispatch[outcome?.dispatch ?? Dispatch.UNSPECIFIED];
  const [answers, problem] = [outcome?.writes.map((write) => write.status) ?? [], outcome?.failure?.message ?? ""];
  console.log(JSON.stringify({ state: InvocationState[state], dispatch, answers, problem }));
  process.exitCode = state === InvocationState.SUCCEEDED ? 0 : 1;
} finally {
  await agent.closeSession({ owner, sessionId });
}
