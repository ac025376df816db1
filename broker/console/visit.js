// The page behind a sign-in link: one user drives their own saved browser, and sees nothing else of the console.

import { Refusal, post, repeat, visitWith } from "./api.js";
import { fill, h } from "./dom.js";
import { button, facts, loading, prose, toasts } from "./parts.js";
import { liveScreen } from "./views/screen.js";
import { gate } from "./views/sign-in.js";

/** @typedef {{ user: string, url: string, session_id: string, token?: string }} Link */

const TOKEN_KEY = "countersign.visit";
/** Well within the shortest sensible `handoff`. */
const STAY_MS = 5000;

/** @param {Node} content */
function show(content) {
  fill(document.body, content, toasts);
}

/** @param {Refusal} refusal */
function refuse(refusal) {
  show(gate("You cannot sign in here", h("p", "muted", prose(refusal.message))));
}

/**
 * Nothing opens until the button is pressed, so that a mail scanner cannot spend the link.
 * @param {Link} link
 */
function offer({ user, url }) {
  const start = async () => {
    /** @type {Link} */
    const started = await post("visit/start", {});
    visitWith(started.token ?? "");
    history.replaceState(null, "", location.pathname);
    // So that a reload of this tab goes on.
    sessionStorage.setItem(TOKEN_KEY, started.token ?? "");
    drive(started);
  };
  const about =
    "You will sign in within a remote browser. It stays signed in, and an agent can then act for you there.";
  const rows = facts([
    ["For", user],
    ["Site", new URL(url).origin],
  ]);
  const caution = h("p", "muted", "This link works once. Use it only if you expected it.");
  show(gate("Sign in for your agent", h("p", "", about), rows, caution, button("primary", "", "Open the site", start)));
}

/** @param {Link} link */
function drive({ session_id, url }) {
  const life = new AbortController();
  const screen = liveScreen(session_id, life.signal);
  const finish = async () => {
    life.abort();
    show(loading());
    try {
      await post("visit/finish", {});
    } catch (error) {
      return refuse(Refusal.from(error));
    }
    show(gate("Done", h("p", "muted", "The browser is saved as you left it. You can close this tab.")));
  };

  const task = h("p", "", "Sign in to ", h("strong", "", new URL(url).host), " below, then press Done.");
  show(h("main", "visit session", h("header", "", task, button("primary", "check", "Done", finish)), screen.element));
  screen.update(true, true);

  const stay = async () => void (await post("visit/stay", {}));
  void repeat(life.signal, STAY_MS, stay, (refusal) => {
    if (refusal.passing) return;
    life.abort();
    refuse(refusal);
  });
}

show(loading());
visitWith(location.hash.slice(1) || (sessionStorage.getItem(TOKEN_KEY) ?? "/"));
post("visit", {}).then(
  (/** @type {Link} */ link) => (link.session_id ? drive(link) : offer(link)),
  (error) => refuse(Refusal.from(error)),
);
addEventListener("hashchange", () => location.reload());
