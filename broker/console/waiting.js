// What waits for this person. One stream feeds the inbox, the count in the navigation and the notifications.

import { repeat, watch } from "./api.js";
import { siteOf } from "./standing.js";

/** @import { Refusal } from "./api.js" */
/** @import { Asker, Invocation, Session } from "./types" */

/**
 * An action to decide on, or a session whose agent asks for help.
 * @typedef {object} Need
 * @property {string} id
 * @property {string} title
 * @property {string} place
 * @property {Asker} asker
 * @property {string} until empty for a request for help whose session is paused
 * @property {Invocation} [action]
 * @property {Session} [session]
 */

/** @typedef {{ needs?: Need[], refusal?: Refusal }} Waiting `needs` is absent until the first answer */

const changes = new EventTarget();
/** @type {Waiting} */
let current = {};

/** @param {AbortSignal} signal */
export function followWaiting(signal) {
  publish({});
  const follow = () =>
    watch("WatchApprovals", {}, signal, ({ invocations, help_requests, stalled_help_requests }) => {
      const needs = [...invocations.map(approvalNeed), ...help_requests.map(helpNeed)];
      needs.sort((a, b) => Date.parse(a.until) - Date.parse(b.until));
      publish({ needs: [...needs, ...stalled_help_requests.map(helpNeed)] });
    });
  void repeat(signal, 1000, follow, (refusal) => publish({ ...current, refusal }));
}

/**
 * Calls `listener` now and after each change.
 * @param {AbortSignal} signal
 * @param {(waiting: Waiting) => void} listener
 */
export function onWaiting(signal, listener) {
  changes.addEventListener("change", () => listener(current), { signal });
  listener(current);
}

/** @param {Waiting} next */
function publish(next) {
  current = next;
  changes.dispatchEvent(new Event("change"));
}

/** @type {(action: Invocation) => Need} */
function approvalNeed(action) {
  const { action_id: id, summary: title, prepared } = action;
  return { id, title, place: siteOf(prepared.binding), asker: prepared, until: prepared.expire_time, action };
}

/** @type {(session: Session) => Need} */
function helpNeed(session) {
  const { session_id: id, handoff, help, activity } = session;
  const place = URL.parse(activity?.url ?? "")?.origin.replace(/^null$/, "") ?? "";
  const title = handoff?.prompt || help?.prompt || "Take over";
  return { id, title, place, asker: session, until: handoff?.expire_time ?? "", session };
}
