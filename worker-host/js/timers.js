// When the timers that an action has set fall due. Only the script in the page's own world can tell; see
// `realm/timers.js`. Of a timer that it has not told of, only the existence is known.

const MOST_TIMERS = 1000;

/** @type {Map<number, number>} By the timer's id. */
const dueTimes = new Map();
let toldTimers = 0;
let onTimerCleared = () => {};

/** @param {Event} event */
function noteTimer(event) {
  const [id, delay] = /** @type {CustomEvent<[number, number | null]>} */ (event).detail;
  if (delay === null) {
    if (dueTimes.delete(id)) onTimerCleared();
  } else if (dueTimes.size < MOST_TIMERS) {
    dueTimes.set(id, performance.now() + delay);
    toldTimers++;
  }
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
  dueTimes.clear();
}

/** How many timers were told of since this was last asked. */
export function takeToldTimers() {
  const count = toldTimers;
  toldTimers = 0;
  return count;
}

/**
 * When the last timer falls due that does so by `limit`, if any does.
 * @param {number} limit
 */
export function lastDueBy(limit) {
  const times = [...dueTimes.values()].filter((time) => time <= limit);
  return times.length > 0 ? Math.max(...times) : null;
}
