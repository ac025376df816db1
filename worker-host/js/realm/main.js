// What the worker host can ask of the page's own world.

import { NAME, defineProperty, realm, realmId, tellHost } from "./link.js";
import { canSend, decide, deliver } from "./sockets.js";
import { realTimeout, stopTimers } from "./timers.js";
import { noteLeaving, noteOrder } from "./watchdog.js";

/** A form that has not left after this long may be waiting for a person. */
const FORM_WAIT_MS = 500;

const orders = { stopTimers, canSend, decide, deliver };

/**
 * @param {string | null} addressee An order for a document that has since been replaced is ignored.
 * @param {keyof typeof orders} order
 * @param {unknown[]} parameters
 */
function obey(addressee, order, ...parameters) {
  // A worker host that has just come knows no name yet.
  if (addressee === null) tellHost({ hello: true });
  if (addressee !== realmId) return null;
  noteOrder();
  return /** @type {(...given: unknown[]) => unknown} */ (orders[order])(...parameters);
}

defineProperty(realm, NAME, { value: obey });

// No order reaches a page while its navigation is held. So it stops its own timers and asks again, and the answer comes
// once the navigation is over.
realm.navigation?.addEventListener("navigate", (/** @type {NavigateEvent} */ event) => {
  if (event.destination.sameDocument) return;
  realTimeout(() => {
    noteLeaving();
    stopTimers(true);
    tellHost({ hello: true });
  }, FORM_WAIT_MS);
});

tellHost({ hello: true });
