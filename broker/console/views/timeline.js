// A session's story, newest first: each action with its outcome, approver and effects, and what happened between them.

import { call } from "../api.js";
import { moment, took } from "../clock.js";
import { h, keyed } from "../dom.js";
import { icon } from "../icons.js";
import { button, prose } from "../parts.js";
import { approvedBy, awaitsApproval, ofAction } from "../standing.js";
import { thumbnail } from "./preview.js";
import { receipt } from "./receipt.js";
import { happenings } from "./story.js";

/** @import { Answers, Invocation } from "../types" */
/** @import { Happening } from "./story.js" */

const PAGE_SIZE = 25;

/** @param {string} session_id */
export function timeline(session_id) {
  const list = h("ol");
  const empty = h("p", "muted", "The agent has not acted yet.");
  const draw = keyed(
    list,
    (/** @type {Invocation | Happening} */ item) => ("id" in item ? item.id : item.action_id),
    (item) => h("li", "id" in item ? "happening" : "step"),
    (item) => ("id" in item ? aside(item) : entry(item)),
  );
  const readHappenings = happenings(session_id);
  /** @type {Happening[]} */
  let between = [];
  /** @type {Invocation[]} */
  let newest = [];
  /** @type {Invocation[]} */
  let older = [];
  let token = "";
  let paged = false;

  const show = () => {
    const actions = [...newest, ...older];
    const oldest = actions.at(-1);
    const since = token && oldest ? timeOf(oldest) : 0;
    const items = [...actions, ...between.filter((item) => timeOf(item) >= since)];
    draw(items.sort((a, b) => timeOf(b) - timeOf(a)));
    empty.hidden = newest.length > 0;
    more.hidden = !token;
  };
  const more = button("quiet", "", "Show earlier actions", async () => {
    const asked = token;
    const page = await call("GetTimeline", { session_id, page_token: asked });
    if (asked !== token) return;
    [older, token, paged] = [[...older, ...page.invocations], page.next_page_token, true];
    show();
  });

  /** @param {Answers["GetTimeline"]} page the first one */
  const update = async ({ session, invocations, next_page_token }) => {
    const last = newest.findIndex((action) => action.action_id === invocations.at(-1)?.action_id);
    const slid = newest.slice(last + 1);
    // Earlier pages are not read again, so they stay only while they join up and cannot change any more.
    paged &&= last >= 0 && slid.every((action) => action.outcome) && older.length < 1000;
    [newest, older, token] = paged ? [invocations, [...slid, ...older], token] : [invocations, [], next_page_token];
    show();

    between = await readHappenings(session);
    show();
  };
  const element = h("section", "panel timeline", h("h2", "", "Timeline"), empty, list, more);
  return { element, update, pageSize: PAGE_SIZE };
}

/** @param {Invocation | Happening} item */
function timeOf(item) {
  return Date.parse("id" in item ? item.time : item.create_time);
}

/** @param {Happening} happening */
function aside({ time, tone, symbol, label, detail }) {
  const text = [h("p", "summary", label), h("p", "muted", moment(time), detail && [" · ", ...prose(detail)])];
  return [h("span", `emblem ${tone}`, icon(symbol)), h("div", "", text)];
}

/** @param {Invocation} action */
function entry(action) {
  const { action_id, summary, outcome, late_outcome, create_time, accept_time, end_time } = action;
  const { tone, symbol, label } = ofAction(action);
  // The last note says who approved.
  const fate = label.replace(/^Approved, (.)/, (_, first) => first.toUpperCase());
  const notes = [fate, accept_time && end_time && took(accept_time, end_time), approvedBy(action)].filter(Boolean);
  const address = `#/inbox/${action_id}`;
  const hasCard = action.approval_required || action.prepared.binding.request;
  return [
    h("span", `emblem ${tone}`, icon(symbol)),
    h(
      "div",
      "",
      h("p", "summary", hasCard ? h("a", { href: address }, summary) : summary),
      h("p", "muted", moment(create_time), " · ", notes.join(" · ")),
      outcome?.failure && h("p", "cause", outcome.failure.message),
      late_outcome && h("p", "cause", `The host reported later: ${late_outcome.failure?.message ?? "it ran."}`),
      receipt(action),
      action.picture && outcome && thumbnail(action_id),
      awaitsApproval(action) && h("a", { class: "button", href: address }, "Review"),
    ),
  ];
}
