// Stops the page's timers while a person decides, and lets each go on with the time that it had left. Also tells the
// isolated world when each falls due.
//
// Pausing in the debugger would not do: timers that fall due meanwhile fire as soon as it resumes, before the site has
// answered, and the page then takes a write that was sent for one that has failed.

import { realm, wrap } from "./link.js";

/** A shorter timer is how a page draws and schedules, and no time limit. */
const SHORTEST_LIMIT_MS = 100;

const realNow = performance.now.bind(performance);
/** @type {number | undefined} */
let stoppedAt;
let stoppedFor = 0;

/** @type {(() => void)[]} The timers that fell due while the clock stood. */
const parked = [];
/** @type {Map<number, number>} For each timer that is pending, the browser's timer that now stands for it. */
const standIns = new Map();
/** @type {Map<XMLHttpRequest, number>} Open requests that have a time limit, with that limit. */
const limited = new Map();

const [TimerEvent, announce] = [CustomEvent, realm.document && dispatchEvent.bind(realm)];

/** @type {(id: number, delay: number | null) => void} The delay is null for a timer that is cleared. */
const tellOfTimer = (id, delay) => announce?.(new TimerEvent("countersign-timer", { detail: [id, delay] }));

const pageNow = () => (stoppedAt ?? realNow()) - stoppedFor;

export const isStopped = () => stoppedAt !== undefined;

/** @param {boolean} stop */
export function stopTimers(stop) {
  if (stop === isStopped()) return;

  const stood = realNow() - (stoppedAt ?? realNow());
  stoppedAt = stop ? realNow() : undefined;
  stoppedFor += stood;

  for (const [request, limit] of limited) {
    limited.set(request, limit + stood);
    request.timeout = stop ? 0 : limit + stood;
  }
  for (const resume of parked.splice(0)) resume();
}

/**
 * What a timer of the browser is to call, so that `run` comes only after `delay` on the page's clock.
 * @param {number} delay
 * @param {() => void} run
 * @param {(again: () => void, left: number) => void} rearm
 */
function whenDue(delay, run, rearm) {
  const due = pageNow() + delay;
  let stoodBefore = stoppedFor;
  return function check() {
    if (stoppedAt === undefined && stoppedFor === stoodBefore) return run();

    const wait = () => {
      stoodBefore = stoppedFor;
      rearm(check, due - pageNow());
    };
    if (stoppedAt === undefined) wait();
    else parked.push(wait);
  };
}

export const realTimeout = wrap(realm, "setTimeout", (original, given) => {
  const id = setStoppable(original, given);
  const [, delay = 0] = given;
  if (typeof delay === "number") tellOfTimer(id, Math.max(0, delay | 0));
  return id;
});

/** @type {(original: (...given: unknown[]) => number, given: any[]) => number} */
function setStoppable(original, given) {
  const [handler, delay, ...rest] = given;
  if (typeof handler !== "function" || !(delay >= SHORTEST_LIMIT_MS && delay < 2 ** 31)) return original(...given);

  const run = () => standIns.delete(id) && handler.apply(realm, rest);
  /** @type {(again: () => void, left: number) => unknown} */
  const rearm = (again, left) => standIns.has(id) && standIns.set(id, original(again, left));
  /** @type {number} */
  const id = original(whenDue(Number(delay), run, rearm), delay);
  standIns.set(id, id);
  return id;
}

for (const name of ["clearTimeout", "clearInterval"]) {
  wrap(realm, name, (original, [id]) => {
    original(standIns.get(Number(id)) ?? id);
    standIns.delete(Number(id));
    if (id) tellOfTimer(Number(id), null);
  });
}

wrap(realm, "setInterval", (original, [handler, delay, ...rest]) => {
  const tick = () => stoppedAt === undefined && handler.apply(realm, rest);
  return original(typeof handler === "function" ? tick : handler, delay);
});

wrap(AbortSignal, "timeout", (original, [delay]) => {
  const controller = new AbortController();
  const run = () => controller.abort(new DOMException("signal timed out", "TimeoutError"));
  /** @type {(again: () => void, left: number) => void} */
  const arm = (again, left) => original(Math.max(0, left)).addEventListener("abort", again);
  original(delay).addEventListener("abort", whenDue(Number(delay), run, arm));
  return controller.signal;
});

if (realm.XMLHttpRequest) {
  wrap(XMLHttpRequest.prototype, "send", (original, given, /** @type {XMLHttpRequest} */ request) => {
    original(...given);
    if (request.timeout === 0 || request.readyState === request.DONE) return;

    limited.set(request, request.timeout);
    request.addEventListener("loadend", () => limited.delete(request), { once: true });
  });
}
