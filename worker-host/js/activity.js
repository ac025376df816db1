// What the page does by itself and in answer to input, so that waiting for it needs no fixed sleep.

import { boxOf, lineage } from "./dom.js";
import { noteMotion } from "./motion.js";
import { keepParts, noteMutations } from "./parts.js";
import { canMove, countRipples, forgetNewRipples, isRippling } from "./ripples.js";
import {
  followTimers,
  forgetTimers,
  lastDueBy,
  putDownToRipple,
  stopFollowingTimers,
  takeToldTimers,
} from "./timers.js";
import { AFTER_TIMER_MS, ANIMATION_FRAME_TIMEOUT_MS, RECENT_MOTION_MS, TRANSITION_TIMEOUT_MS } from "./timing.js";

/** Nodes that changed while no action ran, such as a clock. Their changes say nothing about an action. */
const restless = /** @type {WeakMap<Node, number>} */ (new WeakMap());
const restyled = /** @type {WeakMap<Node, number>} */ (new WeakMap());
const watched = /** @type {WeakSet<Node>} */ (new WeakSet());
let acting = false;
let began = 0;
let mutations = 0;
let changes = 0;
let scrolls = 0;
let lastScroll = -Infinity;
let lastTimer = 0;
let lastFrame = 0;
let onChange = () => {};

/** The page is handling the press or the release of a button, and not yet the click. */
let pressing = false;
/** @type {number[]} How many timers the page has set during each of those. */
let pressTimers = [];
/** @type {import("./timers.js").Timer[]} Those of them that were told of. */
const toldPressTimers = [];
let otherTimers = 0;
/** @type {boolean | null} Whether it is known of each of the action's timers when it falls due. Null if it has none. */
let foreseen = null;
let timerWaits = 0;
/** The action's only timers are those of its ripples. */
let onlyRipples = false;
/** The page has changed since the press was over. */
let answered = false;

const observer = new MutationObserver((records) => {
  const now = performance.now();
  const before = changes;
  mutations++;
  noteMutations(records);
  const others = records.filter((record) => !isRippling(record, pressing, acting));
  if (others.length === 0 && records.every(({ type }) => type === "attributes")) putDownToRipple();
  for (const { target, attributeName } of others) {
    if (attributeName === "style") restyled.set(target, now);
    if (!acting || now - (restless.get(target) ?? -Infinity) < 1500) restless.set(target, now);
    else changes++;
  }
  // A counter or an advert changes a few nodes at a time.
  if (records.length <= 50) for (const record of records) noteMotion(record, acting);
  answered ||= changes > before && !pressing;
  if (changes > before) onChange();
});

/** Rises with each change to the markup of a watched root. */
export const mutationCount = () => mutations;

/**
 * Not called until the page is first read, since watching the parser would slow every load.
 * @param {Document | ShadowRoot} root
 */
export function watch(root) {
  if (watched.has(root)) return;
  watched.add(root);
  observer.observe(root, { subtree: true, childList: true, attributes: true, characterData: true });
  const scrolled = () => {
    scrolls++;
    lastScroll = performance.now();
  };
  root.addEventListener("scroll", scrolled, { capture: true, passive: true });
}

// All worlds of a frame draw timer and frame ids from the same counters. A gap between two of ours therefore shows
// that the page has scheduled work, without touching anything that the page can see.
function countTimers() {
  const previous = lastTimer;
  clearTimeout((lastTimer = setTimeout(() => {})));
  const count = Math.max(0, lastTimer - previous - 1);
  const told = takeToldTimers();
  if (count > 0) foreseen = foreseen !== false && count <= told.length;
  if (pressing) toldPressTimers.push(...told);
  if (pressing) pressTimers.push(count);
  else otherTimers += count;
}

/**
 * Whether the page has set a timer that may bring something, since this was last asked. One timer for each ripple, set
 * as the button went down or up, is taken to remove that ripple, provided that the click has had an answer.
 */
function pageSetTimer() {
  countTimers();
  const [most, others] = [Math.max(0, ...pressTimers), otherTimers];
  [pressing, pressTimers, otherTimers] = [false, [], 0];

  const told = toldPressTimers.splice(0);
  const pressOnlyRippled = most > 0 && most <= countRipples();
  if (pressOnlyRippled) putDownToRipple(told);
  if (most > 0 || others > 0) onlyRipples = others === 0 && pressOnlyRippled;
  return (most > 0 || others > 0) && !(onlyRipples && answered);
}

/** @param {string} type Of an event that the page is about to get. */
export function notePointerEvent(type) {
  if (!acting || !/^(pointerdown|pointerup|click)$/.test(type)) return;
  countTimers();
  pressing = type !== "click";
}

function pageAskedForFrame() {
  const previous = lastFrame;
  cancelAnimationFrame((lastFrame = requestAnimationFrame(() => {})));
  return lastFrame > previous + 1;
}

/**
 * Not `setTimeout`, which never fires in a sandbox without allow-scripts.
 * @type {(milliseconds: number) => Promise<void>}
 */
export const delay = (milliseconds) => scheduler.postTask(() => {}, { delay: milliseconds });

/**
 * Resolves at the next frame. Chromium draws none for a cross-site frame that is out of view, hence the timer.
 * @returns {Promise<void>}
 */
export function nextFrame() {
  return new Promise((resolve) => {
    requestAnimationFrame(() => resolve());
    lastFrame++;
    delay(ANIMATION_FRAME_TIMEOUT_MS).then(resolve);
  });
}

/** Input is about to arrive: what happens from now on may be its doing. */
export function beginAction() {
  const goesOn = acting;
  acting = true;
  began = performance.now();
  changes = scrolls = 0;
  keepParts();
  forgetNewRipples();
  pageSetTimer();
  pageAskedForFrame();
  onlyRipples = answered = false;
  if (!goesOn) foreseen = null;
  followTimers(() => foreseen && onChange());
}

export function endAction() {
  acting = false;
  stopFollowingTimers();
  onChange();
}

/** @typedef {{timers: boolean, changed: boolean, scrolled: boolean, foreseen?: boolean}} Reaction */

/**
 * Lets the page run what it has already queued, and tells what it has done since it was last asked.
 * @returns {Promise<Reaction>}
 */
export async function digest() {
  // The second frame is for the idiom that waits until the first has been drawn.
  for (let frames = 0; frames < 2 && pageAskedForFrame(); frames++) await nextFrame();
  const effects = [document.activeViewTransition?.updateCallbackDone, ...reveals()].filter(Boolean);
  if (effects.length > 0) await Promise.race([Promise.allSettled(effects), delay(TRANSITION_TIMEOUT_MS)]);
  await delay(0);
  const reaction = { timers: pageSetTimer(), changed: changes > 0 || onlyRipples, scrolled: scrolls > 0 };
  changes = 0;
  return reaction;
}

/** The ends of the transitions, begun by the action, that will show or hide something. */
function reveals() {
  /** @type {(animation: Animation) => boolean} */
  const toggles = (animation) =>
    animation instanceof CSSTransition &&
    /^(visibility|display)$/.test(animation.transitionProperty) &&
    (animation.startTime === null || Number(animation.startTime) > began - 20);
  return acting
    ? document.getAnimations().flatMap((animation) => (toggles(animation) ? [animation.finished] : []))
    : [];
}

/**
 * Gives the action's timers at most `milliseconds`. Unless it is known when they run, a change is taken for their work.
 * @param {number} milliseconds
 * @returns {Promise<Reaction>}
 */
export async function awaitChange(milliseconds) {
  if (!foreseen) {
    if (changes === 0 && !(onlyRipples && answered)) await nextChange(milliseconds);
    return digest();
  }

  // The worker host leaves a wait when a request begins, and may have begun another since.
  const own = ++timerWaits;
  await awaitTimers(performance.now() + milliseconds);
  if (own === timerWaits) forgetTimers();
  const reaction = await digest();
  return foreseen ? { ...reaction, timers: lastDueBy(Infinity, !answered) !== null, foreseen } : reaction;
}

/** @type {(milliseconds: number) => Promise<unknown>} */
const nextChange = (milliseconds) =>
  Promise.race([new Promise((resolve) => (onChange = () => resolve(null))), delay(milliseconds)]);

/**
 * Waits until the timers that fall due by `limit` have run, and the page has changed or has had time to. Those of
 * ripples count only until the page has answered the click.
 * @param {number} limit
 */
async function awaitTimers(limit) {
  let changedAt = -Infinity;
  const lastDue = () => lastDueBy(limit, !answered);
  for (let due = lastDue(); due !== null && changedAt < due; due = lastDue()) {
    const [left, before] = [due + AFTER_TIMER_MS - performance.now(), changes];
    if (left <= 0) return;
    await nextChange(Math.ceil(left));
    if (changes > before) changedAt = performance.now();
  }
}

/** Waits until a turn of the wheel has taken effect. */
export async function awaitScroll() {
  for (let frames = 0, seen = -1; frames < 30 && (seen !== scrolls || (seen === 0 && frames < 4)); frames++) {
    seen = scrolls;
    await nextFrame();
  }
  return digest();
}

/**
 * Whether an element stays where it is. It costs frames only when something could be moving it.
 * @param {Element} element
 */
export async function isStill(element) {
  const now = performance.now();
  /** @type {(at: Element) => boolean} */
  const moves = (at) =>
    now - (restyled.get(at) ?? -Infinity) < RECENT_MOTION_MS ||
    Element.prototype.getAnimations.call(at).some((animation) => isRunning(animation) && canMove(animation, true));
  const pushed = document
    .getAnimations()
    .some((animation) => isRunning(animation) && ends(animation) && canMove(animation, false));
  if (!(pushed || now - lastScroll < RECENT_MOTION_MS || lineage(element).some(moves))) return true;
  await nextFrame();
  const before = boxOf(element);
  await nextFrame();
  const after = boxOf(element);
  // Centres, so that a button which pulses for ever counts as still.
  const across = before.left + before.right - after.left - after.right;
  const down = before.top + before.bottom - after.top - after.bottom;
  return Math.hypot(across, down) < 0.5;
}

/** @type {(animation: Animation) => boolean} */
const isRunning = (animation) => animation.playState === "running";

/** @type {(animation: Animation) => boolean} */
const ends = (animation) => animation.effect?.getComputedTiming().endTime !== Infinity;
