// Takes one action, and each write that is held for it, through approval to an outcome.

import { create } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";

import type { Agent, SessionOptions } from "./agent.js";
import { REPEATED } from "./connection.js";
import {
  ActionFailedError,
  ApprovalPendingError,
  CountersignError,
  NotRunError,
  OutcomeUnknownError,
  required,
} from "./errors.js";
import type { ActRequest } from "./generated/countersign/v1/browser_service_pb.js";
import { Reason } from "./generated/countersign/v1/failure_pb.js";
import {
  Dispatch,
  type Invocation,
  InvocationSchema,
  InvocationState as State,
} from "./generated/countersign/v1/invocation_pb.js";
import { Step } from "./step.js";

/** Any beyond these still wait in the approver's list. */
const MOST_WRITES = 200;
const LONGEST_CALL = 3_600_000;

/** Every call that it makes can be repeated, so `finish` can be too. */
export class Run {
  readonly #announced = new Set<string>();
  #step?: Step;

  constructor(
    private readonly agent: Agent,
    private readonly request: ActRequest,
    private readonly onCard: SessionOptions["onCard"],
    private mayBeRepeat: boolean,
  ) {}

  readonly finish = async (approvalWait = 0): Promise<Step> => {
    const [deadline, mayBeRepeat] = [performance.now() + approvalWait, this.mayBeRepeat];
    this.mayBeRepeat = true;
    try {
      this.#step ??= await this.#start();
      await this.#follow(this.#step, deadline);
    } catch (error) {
      if (!(error instanceof CountersignError)) throw error;
      error.details["request_id"] = this.request.requestId;
      if (this.#step || isDoubtful(error, mayBeRepeat)) throw new OutcomeUnknownError(error, this.finish);
      throw new NotRunError(error.reason, error.message, error.details);
    }

    if (this.#step.decisive.state === State.SUCCEEDED) return this.#step;
    throw Object.assign(this.#errorOf(this.#step), { step: this.#step });
  };

  async #start(): Promise<Step> {
    const answer = await this.agent.repeating(() => this.agent.browser.act(this.request));
    const step = new Step(required(answer.invocation), answer.replayed);
    step.observed(answer.observation);
    return step;
  }

  async #follow(step: Step, deadline: number): Promise<void> {
    if ([State.PREPARED, State.ACCEPTED].includes(step.invocation.state)) {
      step.invocation = await this.#settle(step, step.invocation.actionId, deadline);
    }

    // A set is iterated also over what is added to it meanwhile.
    const queue = new Set(step.invocation.outcome?.heldActionIds);
    const held: Invocation[] = [];
    for (const id of queue) {
      if (held.length === MOST_WRITES) break;
      const record = await this.#settleWrite(step, id, deadline);
      held.push(record);
      record.outcome?.heldActionIds.forEach((it) => queue.add(it));
    }
    step.held = held;
  }

  async #settleWrite(step: Step, actionId: string, deadline: number): Promise<Invocation> {
    try {
      return await this.#settle(step, actionId, deadline);
    } catch (error) {
      const wasKnown = this.#announced.has(actionId) || step.held.some((it) => it.actionId === actionId);
      if (!hasReason(error, "NOT_FOUND") || wasKnown) throw error;
    }
    // Nobody can approve a write that has no record, so the host has aborted it.
    const message = "The broker could not record a write of the page, so it was not sent.";
    const outcome = { dispatch: Dispatch.NOT_DISPATCHED, failure: { reason: Reason.BUSY, message } };
    return create(InvocationSchema, { actionId, state: State.CANCELED, outcome });
  }

  /** The record once it has ended, or as it waits when the time is up. */
  async #settle(step: Step, actionId: string, deadline: number): Promise<Invocation> {
    const { agent } = this;
    for (let wait = 0; ; wait = Math.min(Math.max(0, Math.ceil(deadline - performance.now())), LONGEST_CALL)) {
      const request = { owner: agent.owner, actionId, approvalWait: durationFromMs(wait) };
      try {
        const answer = await agent.repeating(() => agent.browser.executeAction(request));
        step.observed(answer.observation);
        return required(answer.invocation);
      } catch (error) {
        if (!hasReason(error, "APPROVAL_REQUIRED")) throw error;
      }

      const record = await agent.action(actionId);
      if (record.state !== State.PREPARED || record.approval) continue;
      if (!this.#announced.has(actionId)) {
        this.#announced.add(actionId);
        await this.onCard?.(record);
      } else if (performance.now() >= deadline) return record;
    }
  }

  #errorOf({ decisive: { actionId, outcome, state, summary }, ran }: Step): CountersignError {
    const details = { ...outcome?.failure?.details, action_id: actionId, request_id: this.request.requestId };
    if (state === State.PREPARED) {
      const waits = new CountersignError("APPROVAL_REQUIRED", `A person has yet to decide: ${summary}`, details);
      return new ApprovalPendingError(waits, this.finish);
    }

    // A reason of a later version has no name here.
    const reason = Reason[outcome?.failure?.reason || Reason.INTERNAL] ?? "INTERNAL";
    const message = outcome?.failure?.message ?? "The action may have run.";
    if (ran === undefined) return new OutcomeUnknownError(new CountersignError(reason, message, details), this.finish);
    return new (ran ? ActionFailedError : NotRunError)(reason, message, details);
  }
}

function hasReason(error: unknown, reason: string): boolean {
  return error instanceof CountersignError && error.reason === reason;
}

/** Whether an error of `Act` can have come after some attempt was accepted. */
function isDoubtful({ reason, details }: CountersignError, mayBeRepeat: boolean): boolean {
  if (reason === "CONFLICT") return false;
  if (["BROKER_UNAVAILABLE", "INTERNAL"].includes(reason) || "action_id" in details) return true;
  // These are given without a look at the request id, and say nothing about an earlier attempt.
  const isBlind =
    ["BUSY", "UNAUTHENTICATED", "STORE_FULL"].includes(reason) ||
    ["revoked", "suspended", "restored"].includes(details["cause"] ?? "") ||
    details["missing"] === "session";
  return isBlind && (mayBeRepeat || REPEATED in details);
}
