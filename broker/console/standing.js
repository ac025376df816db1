// Where an action or a session stands, in a person's words.

/** @import { IconName } from "./icons.js" */
/** @import { Binding, Invocation, Session, Write } from "./types" */

/**
 * @typedef {object} Standing
 * @property {"good" | "wary" | "bad" | "busy" | "quiet"} tone
 * @property {string} label
 * @property {IconName} symbol
 */

/** @type {(tone: Standing["tone"], symbol: IconName, label: string) => Standing} */
const standing = (tone, symbol, label) => ({ tone, symbol, label });

/** @param {Invocation} action */
export function awaitsApproval(action) {
  return action.state === "INVOCATION_STATE_PREPARED" && action.approval_required && !action.approval;
}

/**
 * Each ending says whether the action ran.
 * @param {Invocation} action
 */
export function ofAction(action) {
  const { dispatch, failure, writes = [], withheld = [], no_write_sent } = action.outcome ?? {};
  const refused = writes.find((write) => write.status >= 400);
  const ran = action.prepared.binding.request ? "Sent" : "Ran";
  switch (action.state) {
    case "INVOCATION_STATE_PREPARED":
      if (awaitsApproval(action)) return standing("wary", "clock", "Awaiting approval");
      return standing("busy", "clock", action.approval ? "Approved, not run yet" : "Prepared");
    case "INVOCATION_STATE_ACCEPTED":
      return standing("busy", "play", "Running");
    case "INVOCATION_STATE_SUCCEEDED":
      if (refused) return standing("bad", "alert", `${ran} once, and the site answered ${refused.status}`);
      if (!writes.every(wasTaken)) return standing("wary", "alert", "Ran once, and a write was not sent");
      if (withheld.length > 0) return standing("quiet", "check", "Ran, and the dry run sent no write");
      return standing("good", "check", action.approval ? `Approved, ${ran.toLowerCase()} once` : ran);
    case "INVOCATION_STATE_FAILED":
      if (no_write_sent) return standing("bad", "cross", "Cut short, sent nothing");
      if (dispatch === "DISPATCH_NOT_DISPATCHED") return standing("bad", "cross", "Refused, did not run");
      return standing("bad", "alert", dispatch === "DISPATCH_DISPATCHED" ? "Ran, then failed" : "Failed, may have run");
    case "INVOCATION_STATE_CANCELED":
      if (action.late_outcome) return standing("wary", "help", "Canceled, but may have been sent");
      return standing("quiet", "cross", `${CANCELED.get(failure?.reason ?? "") ?? "Canceled"}, did not run`);
    default:
      return standing("wary", "help", "May have run");
  }
}

/**
 * Whether the site answered it without an error, or a socket carried it.
 * @param {Write} write
 */
export function wasTaken({ state, status }) {
  return state === "WRITE_STATE_SENT" || (state === "WRITE_STATE_ANSWERED" && status < 400);
}

/**
 * The requests of a held write, in the order in which they go out.
 * @param {Binding} binding
 */
export function requestsOf({ request, write }) {
  return request ? [request, ...(write?.further_requests ?? [])] : [];
}

const CANCELED = new Map([
  ["REASON_DENIED", "Denied"],
  ["REASON_EXPIRED", "Expired"],
  ["REASON_DRY_RUN", "Dry run"],
  ["REASON_STALE", "Page changed"],
]);

/**
 * Who approved the action, if anyone did.
 * @param {Invocation} action
 */
export function approvedBy({ approval, endorsements }) {
  if (!approval) return "";
  if (!approval.approver) return approval.rules;
  const names = [...endorsements, approval].map(({ approver, person }) =>
    person ? `${person} (${approver})` : approver,
  );
  const how = approval.standing ? ", by a grant" : approval.grant ? ", with a grant for more" : "";
  return `Approved by ${names.join(" and ")}${approval.passkey ? ", with a passkey" : how}`;
}

/**
 * A tab that has not been anywhere has no origin.
 * @param {Binding} binding
 */
export function siteOf({ origin }) {
  return origin && origin !== "null" ? origin : "a blank page";
}

/** @param {Session} session */
export function ofSession(session) {
  switch (session.state) {
    case "SESSION_STATE_READY":
      return session.activity?.host_connected ? ofController(session) : standing("bad", "alert", "Host away");
    case "SESSION_STATE_OPENING":
      return standing("busy", "clock", "Opening");
    case "SESSION_STATE_CLOSING":
      return standing("quiet", "clock", "Closing");
    case "SESSION_STATE_EXPIRED":
      return standing("quiet", "clock", "Expired");
    case "SESSION_STATE_LOST":
      return standing("bad", "alert", "Lost");
    default:
      return standing("quiet", "stop", session.end_cause ? "Stopped" : "Closed");
  }
}

/** @param {Session} session */
function ofController(session) {
  switch (session.controller) {
    case "CONTROLLER_HUMAN_PENDING":
      return standing("wary", "help", "Needs help");
    case "CONTROLLER_HUMAN":
      return standing("busy", "pointer", "Person driving");
    case "CONTROLLER_RESUME_PENDING":
      return standing("busy", "clock", "Handed back");
    case "CONTROLLER_PAUSED":
      return standing("wary", "pause", "Paused");
    default:
      return standing("good", "play", "Agent driving");
  }
}
