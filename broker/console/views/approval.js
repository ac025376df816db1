// One action: what it is, the decision on it, and then what came of it.

import { call, repeat } from "../api.js";
import { moment, timeLeft } from "../clock.js";
import { fill, h, refill, shortcuts } from "../dom.js";
import { icon } from "../icons.js";
import { button, callout, confirmStep, settling, who } from "../parts.js";
import { approvedBy, awaitsApproval, ofAction, siteOf } from "../standing.js";
import { evidence, whereabouts } from "./evidence.js";
import { preview } from "./preview.js";
import { receipt } from "./receipt.js";
import { approveShown, askedBecause, grantButton, receiptButton } from "./terms.js";

/** @import { Identity, Invocation } from "../types" */

/** How long a card must have been in sight before it can be approved: a press any sooner was meant for something else. */
const ARMING_MS = 600;

/**
 * The evidence is drawn from `shown` and never again, and Approve names that record's hash.
 * @param {Invocation} shown
 * @param {{ identity: Identity, signal: AbortSignal, decided: () => void, next: () => void }} inbox
 */
export function approvalCard(shown, { identity, signal, decided, next }) {
  const { action_id, summary, prepared } = shown;
  const { binding } = prepared;
  const timer = h("span", "timer", icon("clock"), timeLeft(prepared.expire_time));
  const footer = h("footer", "decision");
  const verdict = h("div", { class: "verdict", role: "status" });
  const notice = h("div", { class: "page-change", role: "alert" });
  const terms = h("div", { class: "asked-because", role: "status" });
  const save = receiptButton(action_id);
  const afterwards = h("div", "tools");
  const onward = button("", "next", "Next", next);
  const answer = h("div", "answer");
  const settle = settling(footer);
  let record = shown;
  let following = false;

  /** @param {Invocation} latest */
  const update = (latest) => {
    if (latest.revision < record.revision) return;
    record = latest;
    const change = record.state === "INVOCATION_STATE_PREPARED" && record.page_change;
    refill(notice, change, () => change && pageChanged(change));
    once.classList.toggle("primary", !change);
    const waits = awaitsApproval(record);
    refill(terms, [waits, record.endorsements], () => waits && askedBecause(record));
    save.hidden = !record.outcome;
    if (waits) return;
    const { tone, symbol, label } = ofAction(record);
    const detail = record.outcome?.failure?.message ?? approvedBy(record);
    refill(verdict, record.revision, () => [
      h("span", `emblem ${tone}`, icon(symbol)),
      h("p", "", h("strong", "", label), h("span", "muted", detail)),
    ]);
    timer.hidden = withdraw.hidden = record.state !== "INVOCATION_STATE_PREPARED";
    refill(answer, record.revision, () => receipt(record));
    element.classList.add("decided");
    if (!footer.contains(verdict)) {
      fill(footer, notice, verdict, afterwards, answer);
      settle();
    }
    follow();
  };
  const follow = () => {
    if (following || record.outcome) return;
    following = true;
    const read = async () => {
      update((await call("GetApproval", { action_id })).invocation);
      return Boolean(record.outcome);
    };
    void repeat(signal, 500, read, ({ passing, message }) => passing || fill(footer, h("p", "muted", message)));
  };

  /** @param {Promise<{ invocation: Invocation }>} decision */
  const decide = async (decision) => {
    const { invocation } = await decision;
    update(invocation);
    // Another approver's word is still needed.
    if (awaitsApproval(invocation)) return;
    decided();
    // After a dialog has closed, which puts the focus back where it was.
    setTimeout(() => onward.focus({ preventScroll: true }));
  };
  /** @param {import("./terms.js").Reach} [reach] */
  const approve = (reach) => decide(approveShown(shown, reach));
  const askReason = () => {
    // The broker takes 1,000 bytes, and a UTF-16 unit is three at most.
    const reason = h("input", { name: "reason", maxlength: "333", autocomplete: "off", placeholder: "Optional" });
    const content = [h("blockquote", "", summary), h("label", "", "Tell the agent why", reason)];
    confirmStep("Deny this action?", content, "danger solid", "Deny", () =>
      decide(call("Deny", { action_id, reason: reason.value })),
    );
  };

  const once = button("primary", "check", "Approve", () => approve());
  const deny = button("danger", "cross", "Deny", askReason);
  const withdraw = button("quiet", "", "Withdraw", askReason);
  arm(once, signal);
  if (identity.role === "approver") {
    fill(footer, notice, once, deny, grantButton(shown, approve));
    fill(afterwards, withdraw, save, onward);
    shortcuts(signal, { a: () => once.focus({ preventScroll: true }), d: () => deny.isConnected && deny.click() });
  } else {
    fill(footer, notice, h("p", "muted", "You are signed in as an admin. Only an approver can decide."));
    fill(afterwards, save, onward);
  }
  settle();

  const what = binding.request && !binding.write ? "to send a request" : "for approval";
  const asks = shown.outcome ? [` asked ${what} at `, moment(shown.create_time)] : ` asks ${what}`;
  const account = binding.write?.account && h("span", "", "as ", h("strong", "", binding.write.account));
  const element = h(
    "article",
    { class: "card panel", "aria-label": "Action" },
    h(
      "header",
      "",
      h("p", "asker", h("span", "", who(prepared), asks), timer),
      h("h2", "", summary),
      h("p", "origin", icon("globe"), h("strong", "", siteOf(binding)), account, h("bdi", "muted", binding.title)),
      terms,
    ),
    h("div", "card-body", evidence(shown), preview(shown), whereabouts(shown)),
    footer,
  );
  update(shown);

  /** @param {Invocation | undefined} listed the action as the inbox has it, if it still does */
  const recheck = (listed) => (listed ? update(listed) : follow());
  return { element, recheck };
}

/** @param {string} change */
function pageChanged(change) {
  const headline = h("strong", "", "The page has changed, so this would be refused: ");
  return callout("bad", headline, `${change}.`);
}

/**
 * Makes the button ignore a press that began before the card had been in sight for a moment, and a key that is held.
 * @param {HTMLButtonElement} approve
 * @param {AbortSignal} signal
 */
function arm(approve, signal) {
  let pending = 0;
  let tooSoon = false;
  const restart = () => {
    approve.ariaDisabled = "true";
    clearTimeout(pending);
    if (!document.hidden) pending = setTimeout(() => (approve.ariaDisabled = null), ARMING_MS);
  };
  restart();
  document.addEventListener("visibilitychange", restart, { signal });
  approve.addEventListener("pointerdown", () => (tooSoon = Boolean(approve.ariaDisabled)));
  approve.addEventListener("keydown", (event) => (tooSoon = Boolean(approve.ariaDisabled) || event.repeat));
  /** @param {Event} event */
  const filter = (event) => {
    if (tooSoon) event.stopImmediatePropagation();
    tooSoon = false;
  };
  approve.addEventListener("click", filter, { capture: true });
}
