// The frame around the views: navigation, the state of the connection, and who is signed in.

import { signOut } from "./api.js";
import { fill, h, refill, shortcuts } from "./dom.js";
import { icon } from "./icons.js";
import { notifications } from "./notifications.js";
import { callout } from "./parts.js";
import { auditView } from "./views/audit.js";
import { grantsView } from "./views/grants.js";
import { hostsView } from "./views/hosts.js";
import { inboxView } from "./views/inbox.js";
import { sessionView } from "./views/session.js";
import { sessionsView } from "./views/sessions.js";
import { followWaiting, onWaiting } from "./waiting.js";

/** @import { IconName } from "./icons.js" */
/** @import { Identity, Visit } from "./types" */

/** @typedef {{ name: IconName, title: string, view: (visit: Visit) => Node }} Place */

/** @type {[Place, ...Place[]]} */
const PLACES = [
  { name: "inbox", title: "Inbox", view: inboxView },
  { name: "sessions", title: "Sessions", view: (visit) => (visit.id ? sessionView : sessionsView)(visit) },
  { name: "hosts", title: "Hosts", view: hostsView },
  { name: "audit", title: "Audit", view: auditView },
  { name: "grants", title: "Grants", view: grantsView },
];

/**
 * @param {Identity} identity
 * @param {AbortSignal} signal aborts when the sign-in ends
 */
export function shell(identity, signal) {
  const count = h("span", "count");
  const links = PLACES.map(({ name, title }, index) =>
    h("a", { href: `#/${name}`, "aria-keyshortcuts": `${index + 1}` }, icon(name), title, index === 0 && count),
  );
  const connection = h("div", { class: "connection", role: "status" });
  const main = h("main", { tabindex: "-1" });
  let [place] = PLACES;
  let visit = new AbortController();

  const retitle = () => {
    document.title = `${count.textContent ? `(${count.textContent}) ` : ""}${place.title} · Countersign`;
  };
  const route = () => {
    const [, name, id = ""] = /^#\/(\w+)\/?(\w*)/.exec(location.hash) ?? [];
    place = PLACES.find((place) => place.name === name) ?? PLACES[0];
    visit.abort();
    visit = new AbortController();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    links.forEach((link, index) => (link.ariaCurrent = PLACES[index] === place ? "page" : null));
    fill(main, place.view({ identity, id, signal: AbortSignal.any([signal, visit.signal]) }));
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
    retitle();
  };

  followWaiting(signal);
  onWaiting(signal, ({ needs, refusal }) => {
    fill(count, needs?.length ? String(needs.length) : "");
    const trouble = refusal && `${refusal.message} What you see may be out of date.`;
    refill(connection, [trouble], () => trouble && callout("wary", trouble, refusal.passing && " Reconnecting…"));
    retitle();
  });
  addEventListener("hashchange", route, { signal });
  shortcuts(signal, Object.fromEntries(links.map((link, index) => [index + 1, () => link.click()])));
  route();

  const brand = h("span", "brand", h("img", { src: "icon.svg", alt: "" }), "Countersign");
  const leave = { class: "tool", "aria-label": "Sign out", title: "Sign out", onclick: signOut };
  const account = h(
    "div",
    "account",
    h("span", "person", h("strong", "", identity.name), h("span", "", `${identity.role} · ${identity.tenant}`)),
    notifications(signal),
    h("button", leave, icon("leave")),
  );
  return h(
    "div",
    "shell",
    h("header", "bar", brand, h("nav", { "aria-label": "Views" }, links), account),
    connection,
    main,
  );
}
