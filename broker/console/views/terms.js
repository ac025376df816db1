// The parts of a card that come from delegation: why it asks, what it takes, the grant that it offers, and its receipt.

import { call } from "../api.js";
import { h } from "../dom.js";
import { button, callout, confirmStep } from "../parts.js";
import { fromBase64, signApproval } from "../passkeys.js";

/** @import { Invocation } from "../types" */

/** @typedef {{ for_session?: boolean, uses?: number, always?: boolean }} Reach */

/**
 * Approves the record that was shown, with a passkey's signature if it needs one.
 * @param {Invocation} shown
 * @param {Reach} [reach] of the grant to make
 */
export async function approveShown({ action_id, action_hash, escalation }, reach = {}) {
  const passkey = escalation?.passkey ? await signApproval(action_hash) : undefined;
  return call("Approve", { action_id, action_hash, passkey, ...reach });
}

/**
 * Why a person is asked, and whose word is still needed.
 * @param {Invocation} record
 */
export function askedBecause({ ask_reason, escalation, endorsements }) {
  const { approvers = 1, passkey = false } = escalation ?? {};
  const names = endorsements.map(({ approver }) => approver).join(", ");
  const sentences = [
    ask_reason,
    approvers > 1 && `It needs ${approvers} different approvers${passkey ? ", each with a passkey" : ""}.`,
    approvers <= 1 && passkey && "It needs your passkey.",
    names && `Approved so far by ${names}.`,
  ].filter(Boolean);
  return sentences.length > 0 && callout("wary", sentences.join(" "));
}

/**
 * The button that approves and makes a grant, if the card offers one.
 * @param {Invocation} shown
 * @param {(reach: Reach) => Promise<unknown>} approve
 */
export function grantButton({ grant_offer, prepared }, approve) {
  if (!grant_offer?.covers) return undefined;
  const { covers, session_only } = grant_offer;

  const ask = () => {
    const uses = h("input", { type: "number", min: "2", max: "1000000", value: "10", "aria-label": "Uses" });
    const [session, counted, always] = [radio(), radio(), radio()];
    session.checked = true;
    uses.addEventListener("input", () => (counted.checked = true));

    const actor = prepared.owner?.actor_id;
    const agent = actor ? `${prepared.agent}, acting for ${actor},` : prepared.agent;
    const content = [
      h("p", "muted", `Under the profile ${prepared.profile}, ${agent} may then do this without asking:`),
      h("blockquote", "", covers),
      h(
        "div",
        { class: "reach", role: "radiogroup", "aria-label": "How long" },
        h("label", "", session, "Until this session ends"),
        h("label", "", counted, uses, `times with this one, in ${session_only ? "this" : "any"} session`),
        !session_only && h("label", "", always, "Until it is revoked"),
      ),
    ];
    confirmStep("Approve and grant?", content, "primary", "Approve and grant", () => {
      if (!counted.checked) return approve(always.checked ? { always: true } : { for_session: true });
      // An empty field must not become "no limit". The broker refuses 1, and says why.
      return approve({ uses: Math.max(1, Math.floor(uses.valueAsNumber) || 1) });
    });
  };
  return button("quiet", "", "Grant…", ask);
}

/**
 * Saves the signed receipt of an action that has ended.
 * @param {string} action_id
 */
export function receiptButton(action_id) {
  return button("quiet", "", "Save receipt", async () => {
    const { receipt } = await call("GetReceipt", { action_id });
    const href = URL.createObjectURL(new Blob([fromBase64(receipt)], { type: "application/json" }));
    h("a", { href, download: `${action_id}.receipt.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

function radio() {
  return h("input", { type: "radio", name: "reach" });
}
