// In a person's own browser the worker host can vanish without a word. The page then gets its sockets and its timers back.

import { tellHost } from "./link.js";
import { giveUpOnHost, hasWaiting, noteHostSawAll } from "./sockets.js";
import { isStopped, realTimeout, stopTimers } from "./timers.js";

/** The worker host replaces this. Its own browser never outlives it, and there nothing is ever sent unasked. */
const IS_PERSONS_BROWSER = Boolean("{attached}");
const TURN_MS = 500;
/** Counted in turns and not by the clock, so that a page cannot outwait it by blocking its thread. */
const SILENT_TURNS = 6;

let silence = 0;
/** No order reaches a page whose navigation is held, so silence then says nothing. */
let leaving = false;

export function noteLeaving() {
  leaving = true;
}

export function noteOrder() {
  silence = 0;
  leaving = false;
  noteHostSawAll();
}

function watchHost() {
  realTimeout(watchHost, TURN_MS);
  if (leaving || !(isStopped() || hasWaiting())) return;
  if (++silence <= SILENT_TURNS) return tellHost({ hello: true });

  stopTimers(false);
  giveUpOnHost();
}

if (IS_PERSONS_BROWSER) watchHost();
