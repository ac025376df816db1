// The inbox: a queue, and one card that is open.
//
// Only the open card has an Approve button, and nothing that arrives or leaves replaces a card that the person may be
// about to decide on. If its action is withdrawn, the card stays and says so.

import { call, repeat } from "../api.js";
import { timeLeft } from "../clock.js";
import { fill, h, keyed, shortcuts } from "../dom.js";
import { icon } from "../icons.js";
import { badge, blank, broken, button, loading, who } from "../parts.js";
import { onWaiting } from "../waiting.js";
import { approvalCard } from "./approval.js";
import { takeOver } from "./controls.js";

/** @import { Invocation, Visit } from "../types" */
/** @import { Need } from "../waiting.js" */

/** @param {Visit} visit */
export function inboxView({ identity, id, signal }) {
  const queue = h("div", "queue");
  const stage = h("div", "stage", loading());
  const keys = h("p", "keys", ["J", "K"].map(key), "move", key("A"), key("↵"), "approve", key("D"), "deny");
  const side = h("aside", { "aria-label": "Waiting" }, h("h1", "", "Waiting for you"), queue, keys);
  const view = h("div", "inbox alone", side, stage);
  /** @type {Need[]} */
  let needs = [];
  /** @type {{ id: string, life: AbortController, decided: boolean, recheck?: (listed?: Invocation) => void } | undefined} */
  let open;

  const list = keyed(
    queue,
    (/** @type {Need} */ need) => need.id,
    (need) => h("button", { class: "need", "data-id": need.id, onclick: () => choose(need.id) }),
    ({ title, place, asker, until, action }) => [
      h("span", "need-head", who(asker), timeLeft(until)),
      h("span", "need-title", title),
      action ? h("span", "need-place", place) : badge({ tone: "wary", label: "Needs help" }),
      action?.page_change && badge({ tone: "bad", label: "Page changed" }),
    ],
  );

  /** @param {string} next an id, or "" for no card */
  const clear = (next) => {
    open?.life.abort();
    open = next ? { id: next, life: new AbortController(), decided: false } : undefined;
    // A reload should show what waits then, not what was linked to.
    if (next !== id) history.replaceState(null, "", "#/inbox");
    mark();
    return open;
  };
  const mark = () => {
    view.classList.toggle("alone", needs.length === 0 && !open);
    for (const row of queue.querySelectorAll("button")) row.ariaCurrent = row.dataset.id === open?.id ? "true" : null;
  };

  /**
   * @param {Invocation} action
   * @param {NonNullable<typeof open>} slot
   */
  const showAction = (action, slot) => {
    const card = approvalCard(action, {
      identity,
      signal: AbortSignal.any([signal, slot.life.signal]),
      decided: () => (slot.decided = true),
      next: () => choose(needs.find((need) => need.id !== slot.id)?.id ?? ""),
    });
    slot.recheck = card.recheck;
    fill(stage, card.element);
    card.recheck(needs.find((need) => need.id === slot.id)?.action);
  };

  /** @param {string} chosen */
  const choose = (chosen) => {
    if (chosen && chosen === open?.id) return;
    const need = needs.find((need) => need.id === chosen);
    const slot = clear(chosen);
    if (!slot) return fill(stage, allClear());
    if (need?.action) return showAction(need.action, slot);
    if (need) return fill(stage, helpCard(need, identity.role === "approver"));
    const life = AbortSignal.any([signal, slot.life.signal]);
    const fetchIt = async () => {
      const { invocation } = await call("GetApproval", { action_id: chosen });
      if (!life.aborted) showAction(invocation, slot);
      return true;
    };
    void repeat(life, 2000, fetchIt, (refusal) => fill(stage, broken("This action cannot be shown", refusal)));
  };

  let first = true;
  onWaiting(signal, (waiting) => {
    if (!waiting.needs)
      return void (waiting.refusal && fill(stage, broken("The inbox cannot be read", waiting.refusal)));
    const arrived = waiting.needs.find((need) => !needs.some((known) => known.id === need.id));
    needs = waiting.needs;
    list(needs);
    const listed = needs.find((need) => need.id === open?.id);
    const free = !open || (!listed && (open.decided || document.hidden));
    if (first) choose(id || (arrived?.id ?? ""));
    else if (free && arrived) choose(arrived.id);
    else if (open?.recheck) open.recheck(listed?.action);
    // The card of a request for help has no Approve button, so nothing is lost by moving on from it.
    else if (open?.id.startsWith("ses_") && !listed) choose(needs[0]?.id ?? "");
    first = false;
    mark();
  });

  /** @param {number} step */
  const move = (step) => {
    const index = Math.max(0, Math.min(needs.length - 1, needs.findIndex((need) => need.id === open?.id) + step));
    const row = queue.querySelectorAll("button")[index];
    row?.click();
    row?.focus();
  };
  shortcuts(signal, { j: () => move(1), k: () => move(-1) });
  return view;
}

/** @param {string} name */
function key(name) {
  return h("kbd", "", name);
}

function allClear() {
  const explanation = "When an agent needs an approval or a helping hand, it appears here at once.";
  const sessions = h("a", { class: "button", href: "#/sessions" }, "See the sessions");
  return blank("check", "Nothing is waiting for you", explanation, sessions);
}

/**
 * @param {Need} need
 * @param {boolean} mayDrive
 */
function helpCard({ id, title, place, asker, until }, mayDrive) {
  const address = `#/sessions/${id}`;
  const drive = () => takeOver(id).then(() => (location.hash = address));
  return h(
    "article",
    "card panel",
    h(
      "header",
      "",
      h("p", "asker", h("span", "", who(asker), " asks for help"), h("span", "timer", icon("clock"), timeLeft(until))),
      h("h2", "", "Take the browser for a moment"),
      place && h("p", "origin", icon("globe"), h("strong", "", place)),
    ),
    h(
      "div",
      "card-body",
      h(
        "div",
        "evidence",
        h("section", "", h("h3", "", "In the agent’s words"), h("blockquote", "", title)),
        h("p", "muted", "While you drive, the agent can neither act nor look. Taking over approves nothing."),
      ),
    ),
    h(
      "footer",
      "decision",
      mayDrive && button("primary", "pointer", "Take over", drive),
      h("a", { class: "button", href: address }, icon("eye"), "Look first"),
    ),
  );
}
