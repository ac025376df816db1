// Starts the console: signs in, then shows the view that the address names.

import * as api from "./api.js";
import { setClock } from "./clock.js";
import { fill } from "./dom.js";
import { loading, toasts } from "./parts.js";
import { shell } from "./shell.js";
import { linkOffer, signedOut, unavailable } from "./views/sign-in.js";

const LINK = /^#\/sign-in\/(\w*)\/?(\w*)/;
const PLACE = /^#\/(inbox|sessions)\/\w+$/;
const PLACE_KEY = "countersign.place";
const PLACE_MS = 15 * 60_000;

let stage = new AbortController();

function start() {
  stage.abort();
  stage = new AbortController();
  const { signal } = stage;
  /** @param {Node} content */
  const show = (content) => {
    if (signal.aborted) return;
    document.title = document.title.replace(/^\(\d+\) /, "");
    fill(document.body, content, toasts);
  };
  show(loading());
  const begin = async () => {
    show(await firstView(signal));
    /** @type {HTMLElement | null} */ (document.querySelector(".gate .primary"))?.focus();
    return true;
  };
  void api.repeat(signal, 2000, begin, (refusal) => show(unavailable(refusal)));
}

/** @param {AbortSignal} signal */
async function firstView(signal) {
  const [, link, sessionId] = LINK.exec(location.hash) ?? [];
  // With a link in hand, a sign-in that no longer works does not matter.
  const identity = await api.identity().catch((error) => (link ? undefined : Promise.reject(error)));
  if (link === undefined) {
    if (!identity || signal.aborted) {
      keepPlace();
      return signedOut({ ending: api.ending, signedIn: start });
    }
    setClock(identity.now);
    return shell(identity, signal);
  }
  const proceed = () => {
    history.replaceState(null, "", sessionId ? `#/sessions/${sessionId}` : takePlace());
    start();
  };
  const accept = () => api.signIn(link).then(proceed);
  try {
    const offered = await api.inspectLink(link);
    // A scanner that runs scripts must not spend the link, and no page may switch a person's identity unasked.
    const same =
      offered.name === identity?.name && offered.role === identity.role && offered.tenant === identity.tenant;
    if (!same) return linkOffer(offered, accept);
    await accept();
    return loading();
  } catch (error) {
    if (api.Refusal.from(error).reason !== "EXPIRED") throw error;
    return signedOut({ spentLink: true, proceed: identity && proceed, signedIn: proceed });
  }
}

/** Keeps the card that a link led to, since the sign-in link may be opened over it or in another tab. */
function keepPlace() {
  if (PLACE.test(location.hash)) api.stored((storage) => storage.setItem(PLACE_KEY, `${Date.now()} ${location.hash}`));
}

function takePlace() {
  const [time, place = ""] = api.stored((storage) => storage.getItem(PLACE_KEY))?.split(" ") ?? [];
  api.stored((storage) => storage.removeItem(PLACE_KEY));
  return PLACE.test(place) && Date.now() - Number(time) < PLACE_MS ? place : "#/inbox";
}

api.signIns.addEventListener("change", start);
addEventListener("hashchange", ({ oldURL }) => {
  if (LINK.test(location.hash) || LINK.test(new URL(oldURL).hash)) start();
  else if (document.querySelector(".gate")) keepPlace();
});
start();
