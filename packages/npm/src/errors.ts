// The errors. The class of an action's error says whether it ran, and so whether it may be done again.

import type { Step } from "./step.js";

/** A call has failed. An action throws only the four subclasses. The message may quote the page. */
export class CountersignError extends Error {
  /** The action's record, if the broker has answered with one. */
  step?: Step;

  constructor(
    /** Such as `DENIED` or `STALE`. */
    readonly reason: string,
    message: string,
    readonly details: Record<string, string> = {},
  ) {
    super(message);
    this.name = new.target.name;
  }
}

/** Nothing was sent to the site: the action was refused, denied, or left to expire. */
export class NotRunError extends CountersignError {}

/** Input or a write did go out, and the action did not do its whole job. Look before you repeat it. */
export class ActionFailedError extends CountersignError {}

/** Asks again what became of the action, waiting so many milliseconds for a person. It never runs twice. */
type Resume = (approvalWait?: number) => Promise<Step>;

class UnsettledError extends CountersignError {
  constructor(
    cause: CountersignError,
    readonly resume: Resume,
  ) {
    super(cause.reason, cause.message, cause.details);
  }
}

/** Nobody has decided yet. Approval may still send the write, so `resume` it and do not repeat it. */
export class ApprovalPendingError extends UnsettledError {}

/** It may have run. `resume` can settle that once the broker is back. Never start it afresh. */
export class OutcomeUnknownError extends UnsettledError {}

/** A part of an answer that the protocol requires. */
export function required<T>(part: T | undefined): T {
  if (part !== undefined) return part;
  throw new CountersignError("INTERNAL", "The broker's answer is incomplete. Check its version.");
}
