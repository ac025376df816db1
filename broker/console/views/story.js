// What happened in a session besides its actions: takeovers, steps that were refused, and what was blocked. Only the
// audit log has those.

import { call } from "../api.js";

/** @import { Standing } from "../standing.js" */
/** @import { AuditEntry, Session } from "../types" */

/** @typedef {Standing & { id: string, time: string, detail: string }} Happening */

/** A host's last notes may be recorded after the session's end. */
const AFTERMATH_MS = 60_000;

/**
 * Returns a function that gives all happenings so far, newest first. It reads only what is new.
 * @param {string} session_id
 */
export function happenings(session_id) {
  /** @type {Happening[]} */
  let known = [];
  let [after, revision] = [0, 0];

  return async (/** @type {Session} */ session) => {
    // Each of them is committed with the session's record.
    if (session.revision === revision) return known;
    const end_time = session.end_time && new Date(Date.parse(session.end_time) + AFTERMATH_MS).toISOString();
    const query = { session_id, after, start_time: session.create_time, end_time, page_size: 1000 };

    let page = await call("SearchAudit", query);
    const [head, fresh] = [page.head_sequence, page.entries.flatMap(tell)];
    while (page.next_page_token) {
      page = await call("SearchAudit", { ...query, page_token: page.next_page_token });
      fresh.push(...page.entries.flatMap(tell));
    }
    // Another reading may have overtaken this one.
    if (after === query.after) [known, after, revision] = [[...fresh, ...known], head, session.revision];
    return known;
  };
}

/**
 * @param {AuditEntry} entry
 * @returns {Happening[]}
 */
function tell({ sequence, time, event, principal, details }) {
  const name = principal.replace(/^\w+\//, "");
  const { why = "", prompt = "", origin = "", action = "", verdict = "", method = "", url = "" } = details;
  /** @type {Record<string, [Standing["tone"], Standing["symbol"], string, string?] | false>} */
  const words = {
    "session.opened": ["quiet", "play", `${name} opened the session`],
    "session.help_requested": ["wary", "help", "The agent asked for help", prompt],
    "session.taken_over": ["busy", "pointer", `${name} took over`],
    "session.released": ["busy", "check", `${name} handed back`],
    "session.handoff_expired": ["wary", "clock", "The time for help ran out, so the session was paused"],
    "session.paused": ["wary", "pause", `${name} paused it`],
    "session.unpaused": ["busy", "play", `${name} lifted the pause`],
    "session.resumed": ["quiet", "play", "The agent went on"],
    "session.interrupted": ["wary", "alert", "The person’s browser was cut off"],
    "session.reattached": ["busy", "play", "The person’s browser is back"],
    "session.closed": ["quiet", "stop", "The session ended", why],
    "session.expired": ["quiet", "clock", "The session expired", why],
    "session.lost": ["bad", "alert", "The session was lost", why],
    "session.notes_capped": ["wary", "alert", "From here on, refused steps and blocked requests are not logged"],
    "session.notes_dropped": ["wary", "alert", `${details.count} requests came too fast to be logged`],
    "action.refused": ["bad", "cross", `A step (${action.replaceAll("_", " ")}) was refused, and did not run`, why],
    "navigation.refused": ["bad", "cross", `The agent was not let go to ${origin}`, why],
    "connection.blocked": ["bad", "cross", `The network policy blocked ${origin}`, why],
    "request.noted": ["dropped", "refused"].includes(verdict) && [
      "quiet",
      "cross",
      `${method} ${url} was ${verdict}`,
      why,
    ],
  };

  const told = words[event];
  if (!told) return [];
  const [tone, symbol, label, detail = ""] = told;
  return [{ id: `${sequence}`, time, tone, symbol, label, detail }];
}
