// When the timers that an action has set fall due. Only the script in the page's own world can tell; see
// `realm/timers.js`. Of a timer that it has not told of, only the existence is known.

/** @typedef {{due: number, ofRipple: boolean}} Timer */

const MOST_TIMERS = 1000;

/** @type {Map<number, Timer>} By id. */
const toldTimers = new Map();
/** @type {Timer[]} Those told of since they were last taken. */
const untakenTimers = [];
/** @type {Timer[]} Those that the page has set in its current listener or task. */
let turnTimers = [];
let onTimerCleared = () => {};

/** @param {Event} event */
function noteTimer(event) {
  const [id, delay] = /** @type {CustomEvent<[number, number | null]>} */ (event).detail;
  if (delay === null) return void (toldTimers.delete(id) && onTimerCleared());
  if (untakenTimers.length >= MOST_TIMERS || toldTimers.size >= MOST_TIMERS) return;

  const timer = { due: performance.now() + delay, ofRipple: false };
  toldTimers.set(id, timer);
  untakenTimers.push(timer);
  // Twice, so as to come after the report of this turn's mutations.
  if (turnTimers.push(timer) === 1) queueMicrotask(() => queueMicrotask(() => (turnTimers = [])));
}

/** @param {() => void} whenCleared */
export function followTimers(whenCleared) {
  onTimerCleared = whenCleared;
  addEventListener("countersign-timer", noteTimer);
}

export function stopFollowingTimers() {
  removeEventListener("countersign-timer", noteTimer);
  forgetTimers();
}

export function forgetTimers() {
  toldTimers.clear();
}

export const takeToldTimers = () => untakenTimers.splice(0);

/** @param {Timer[]} timers By default, those of the current turn. */
export function putDownToRipple(timers = turnTimers) {
  for (const timer of timers) timer.ofRipple = true;
}

/**
 * When the last timer falls due that does so by `limit`, if any does.
 * @param {number} limit
 * @param {boolean} withRipples
 */
export function lastDueBy(limit, withRipples) {
  const timers = [...toldTimers.values()].filter(({ due, ofRipple }) => due <= limit && (withRipples || !ofRipple));
  return timers.length > 0 ? Math.max(...timers.map(({ due }) => due)) : null;
}
