// What a browser sees before it is signed in.

import { h } from "../dom.js";
import { button, callout, facts, prose } from "../parts.js";
import { mayWorkHere, signInWithPasskey } from "../passkeys.js";

/** @import { Refusal } from "../api.js" */
/** @import { Child } from "../dom.js" */
/** @import { Identity } from "../types" */

/**
 * @param {Identity} offered
 * @param {() => Promise<void>} accept
 */
export function linkOffer({ name, role, tenant }, accept) {
  return gate(
    "Sign in to Countersign",
    h("p", "muted", "This link works once. Use it only if you asked for it."),
    facts([
      ["Identity", name],
      ["Role", role],
      ["Tenant", tenant],
    ]),
    button("primary", "", "Sign in", accept),
  );
}

/**
 * @param {{ spentLink?: boolean, ending?: string, proceed?: () => void, signedIn: () => void }} why `proceed` if a
 *   sign-in still holds
 */
export function signedOut({ spentLink, ending, proceed, signedIn }) {
  const offersPasskey = !proceed && mayWorkHere();
  const remedy = `${offersPasskey ? "Or run" : "Run"} this where your approver identity is, and open the link that it prints.`;
  return gate(
    spentLink ? "This link has been used or has expired" : "You are not signed in",
    ending && callout("wary", prose(ending)),
    offersPasskey && button("primary", "", "Sign in with a passkey", () => signInWithPasskey().then(signedIn)),
    h("p", "muted", remedy),
    h("pre", "command", "countersign console"),
    proceed && button("primary", "", "Continue with your current sign-in", proceed),
  );
}

/** @param {Refusal} refusal */
export function unavailable(refusal) {
  const explanation = h("p", "muted", prose(refusal.message), refusal.passing && " Trying again…");
  return gate("The console is unavailable", explanation);
}

/**
 * @param {string} title
 * @param {...Child} content
 */
export function gate(title, ...content) {
  return h("main", "gate", h("div", "panel", h("img", { src: "icon.svg", alt: "" }), h("h1", "", title), content));
}
