// Several like cards, decided together. The list is of the moment at which it was opened, and each approval names the
// hash of its own card, so nothing that arrives or changes meanwhile is covered.

import { Refusal, call } from "../api.js";
import { fill, h } from "../dom.js";
import { gists } from "../gist.js";
import { badge, button, callout, counted, modal } from "../parts.js";
import { awaitsApproval, siteOf } from "../standing.js";
import { evidence, warnings } from "./evidence.js";
import { approveShown } from "./terms.js";

/** @import { Invocation } from "../types" */

/**
 * @param {[Invocation, ...Invocation[]]} actions
 * @param {() => void} done called once all that were ticked are decided
 */
export function decideTogether(actions, done) {
  const about = gists(actions);
  const rows = actions.map((action) => row(action, about.get(action.action_id) ?? ""));
  const problem = h("div", { role: "alert" });
  const ticked = () => rows.filter(({ box }) => box.checked && !box.disabled);
  let busy = false;

  /** @param {"Approve" | "Deny"} method */
  const decide = async (method) => {
    if (busy) return;
    busy = true;
    let failed = 0;
    // In turn, so that writes reach their site in the order of the list, and closing the list stops the rest.
    for (const { action, box, fate } of ticked()) {
      if (!dialog.open || !box.checked) continue;
      try {
        const decision = method === "Approve" ? approveShown(action) : call("Deny", { action_id: action.action_id });
        const waits = awaitsApproval((await decision).invocation);
        box.disabled = true;
        if (method === "Deny") fill(fate, badge({ tone: "quiet", label: "Denied" }));
        else fill(fate, badge(waits ? { tone: "wary", label: "Needs another" } : { tone: "good", label: "Approved" }));
      } catch (error) {
        failed++;
        fill(fate, h("span", "cause", Refusal.from(error).message));
      }
    }
    busy = false;

    recount();
    if (failed > 0)
      return fill(problem, callout("bad", `${counted(failed, "card")} could not be decided. See the list.`));
    if (dialog.open) done();
    dialog.close();
  };
  const approve = button("primary", "", "", () => decide("Approve"));
  const deny = button("danger", "", "", () => decide("Deny"));
  const recount = () => {
    const { length } = ticked();
    fill(approve, `Approve ${length}`);
    fill(deny, `Deny ${length}`);
    approve.ariaDisabled = deny.ariaDisabled = length > 0 ? null : "true";
  };

  const title = `${actions.length} like cards on ${siteOf(actions[0].prepared.binding)}`;
  const lead = "Each is decided by itself, and runs once. A card with a warning is not ticked for you.";
  const list = h(
    "ul",
    { class: "like", onchange: recount },
    rows.map(({ element }) => element),
  );
  const cancel = button("", "", "Close", () => dialog.close());
  const tools = h("div", "tools", cancel, deny, approve);
  const dialog = modal("viewer", title, h("div", "", h("h2", "", title), h("p", "muted", lead), list, problem, tools));
  recount();
}

/**
 * @param {Invocation} action
 * @param {string} gist
 */
function row(action, gist) {
  const { binding } = action.prepared;
  const doubts = [
    action.page_change && "Page changed",
    action.escalation && "Escalated",
    binding.write?.repeats && "Repeats an earlier one",
    (action.ask_reason || warnings(binding).length > 0) && "Has a warning",
  ].flatMap((label) => (label ? [badge({ tone: "wary", label })] : []));
  const box = h("input", { type: "checkbox", checked: doubts.length === 0 });
  const fate = h("span");

  const text = h("span", "stack", h("bdi", "", gist || action.summary), gist && h("span", "muted", action.summary));
  const whole = h("details", "rest", h("summary", "", h("span", "", "Show the card")));
  whole.addEventListener("toggle", () => whole.append(h("p", "", action.ask_reason), evidence(action)), { once: true });
  return { action, box, fate, element: h("li", "", h("label", "", box, text), h("div", "tools", doubts, fate), whole) };
}
