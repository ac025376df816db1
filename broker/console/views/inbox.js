// The inbox: a queue, and one card that is open.
//
// Only the open card has an Approve button, and nothing that arrives or leaves replaces a card that the person may be
// about to decide on. If its action is withdrawn, the card stays and says so.

import { call, repeat } from "../api.js";
import { timeLeft } from "../clock.js";
import { fill, h, keyed, refill, shortcuts } from "../dom.js";
import { gists, kindOf } from "../gist.js";
import { badge, blank, broken, button, loading, who } from "../parts.js";
import { onWaiting } from "../waiting.js";
import { approvalCard } from "./approval.js";
import { helpCard, ofHelp } from "./help.js";
import { decideTogether } from "./together.js";

/** @import { Invocation, Visit } from "../types" */
/** @import { Need } from "../waiting.js" */

/** @param {Visit} visit */
export function inboxView({ identity, id, signal }) {
  const queue = h("div", "queue");
  const stage = h("div", "stage", loading());
  const keys = h("p", "keys", ["J", "K"].map(key), "move", key("A"), key("↵"), "approve", key("D"), "deny");
  const together = h("div", "together");
  const side = h("aside", { "aria-label": "Waiting" }, h("h1", "", "Waiting for you"), queue, together, keys);
  const view = h("div", "inbox alone", side, stage);
  /** @type {Need[]} */
  let needs = [];
  /** @type {{ id: string, life: AbortController, decided: boolean, recheck?: (listed?: Invocation) => void } | undefined} */
  let open;
  /** The queue's ids when the open card was last among them, which say what comes after it once it has left. */
  let order = [""];

  const list = keyed(
    queue,
    (/** @type {Need & { gist: string }} */ need) => need.id,
    (need) => h("button", { class: "need", "data-id": need.id, onclick: () => choose(need.id) }),
    ({ title, place, asker, until, action, session, gist }) => [
      h("span", "need-head", who(asker), until && timeLeft(until)),
      h("bdi", "need-title", gist || title),
      gist && h("span", "need-place", title),
      action && !action.prepared.binding.write && h("span", "need-place", place),
      session && badge(ofHelp(session)),
      action?.page_change && badge({ tone: "bad", label: "Page changed" }),
      action?.prepared.binding.write?.repeats && badge({ tone: "wary", label: "Repeat" }),
    ],
  );
  const draw = () => {
    const actions = needs.flatMap((need) => need.action ?? []);
    const [about, titles] = [gists(actions), Map.groupBy(needs, (need) => need.title)];
    // A title that no other card has says enough.
    const gistOf = (/** @type {Need} */ need) => (titles.get(need.title)?.[1] && about.get(need.id)) || "";
    list(needs.map((need) => ({ ...need, gist: gistOf(need) })));
  };

  /**
   * The nearest card after or before the open one that still waits.
   * @param {number} step
   */
  const neighbour = (step) => {
    const others = needs.map((need) => need.id).filter((other) => other !== open?.id);
    const onward = step > 0 ? order : order.toReversed();
    const found = onward.slice(onward.indexOf(open?.id ?? "") + 1).find((other) => others.includes(other));
    return found ?? (step > 0 ? others.find((other) => !order.includes(other)) : undefined);
  };
  const next = () => choose(neighbour(1) ?? needs.find((need) => need.id !== open?.id)?.id ?? "");

  /** The cards that are like the open one, if it waits. */
  const alike = () => {
    const shown = needs.find((need) => need.id === open?.id)?.action;
    // What takes a passkey or a second approver is meant to be decided by itself.
    const kind = shown && !shown.escalation && kindOf(shown);
    return needs.flatMap(({ action }) => (action && !action.escalation && kindOf(action) === kind ? [action] : []));
  };
  const decideAlike = () => {
    const [first, ...others] = alike();
    if (first) decideTogether([first, ...others], () => open && (open.decided = true));
  };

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
    if (!open || needs.some((need) => need.id === open?.id)) order = needs.map((need) => need.id);

    const count = identity.role === "approver" ? alike().length : 0;
    refill(together, count, () => count > 1 && button("", "", `Decide ${count} like this together`, decideAlike));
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
      next,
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
    // Each card is read from its top.
    queue.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    scrollTo(0, 0);
    if (!slot) return fill(stage, allClear());
    if (need?.action) return showAction(need.action, slot);

    const life = AbortSignal.any([signal, slot.life.signal]);
    if (need?.session) {
      const settled = () => (slot.decided = true);
      const mayDrive = identity.role === "approver";
      return fill(stage, helpCard(need, need.session, { mayDrive, signal: life, settled, next }));
    }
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
    draw();
    const listed = needs.find((need) => need.id === open?.id);
    // Somebody who is working through a queue keeps their place in it.
    const free = !open || (!listed && (document.hidden || (open.decided && needs.length === 1)));
    if (first) choose(id || (arrived?.id ?? ""));
    else if (free && arrived) choose(arrived.id);
    else if (open?.recheck) open.recheck(listed?.action);
    first = false;
    mark();
  });

  /** @param {number} step */
  const move = (step) => {
    const stays = needs.some((need) => need.id === open?.id);
    const target = neighbour(step) ?? (stays ? undefined : neighbour(-step));
    const row = [...queue.querySelectorAll("button")].find((row) => row.dataset.id === target);
    row?.click();
    row?.focus({ preventScroll: true });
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
