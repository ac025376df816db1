// What a page has changed by itself, again and again: a number that counts, or a panel that rotates.

import { getter, isElement, isText } from "./dom.js";
import { sexagesimal } from "./times.js";

/**
 * @typedef {object} Motion
 * @property {string} text As it last was.
 * @property {number} turns How often that text has changed.
 * @property {number} steps How many of the latest changes each moved one number a little, in the same direction.
 * @property {number} from That number before those steps.
 * @property {number} to That number now.
 */

/** Neither a counter nor an advert is larger, and reading more at each change would slow the page. */
const MOTION_CHARACTERS = 400;
const MOTION_CHILDREN = 8;
const COUNTERS = /\d+(?::\d\d)*/g;

const motions = /** @type {WeakMap<Element, Motion>} */ (new WeakMap());
export const textContentOf = getter(Node.prototype, "textContent");
const childCount = getter(Element.prototype, "childElementCount");

/** @type {(element: Element) => Motion | undefined} */
export const motionOf = (element) => motions.get(element);

/**
 * @param {MutationRecord} record
 * @param {boolean} acting An action runs, so only what was already in motion is followed.
 */
export function noteMotion({ type, target, attributeName, removedNodes }, acting) {
  const element = isElement(target) ? target : target.parentElement;
  if (!element || (acting && !motions.has(element))) return;
  if ((type === "attributes" && attributeName !== "src") || childCount(element) > MOTION_CHILDREN) return;
  const text = (type === "attributes" ? element.getAttribute("src") : textContentOf(element)) ?? "";
  if (text.length > MOTION_CHARACTERS) return;

  const replaced = removedNodes[0];
  const first = replaced && isText(replaced) ? replaced.data : "";
  const motion = motions.get(element) ?? { text: first, turns: 0, steps: 0, from: 0, to: 0 };
  if (motion.text === text) return;

  const [earlier, later] = [motion.text, text].map((each) => (each.match(COUNTERS) ?? []).map(sexagesimal));
  const index = later?.findLastIndex((value, at) => value !== earlier?.[at]) ?? -1;
  const [from, to] = [earlier?.[index] ?? NaN, later?.[index] ?? NaN];
  const continues = motion.steps > 0 && from === motion.to && (to - from) * (motion.to - motion.from) > 0;
  const steps = Math.abs(to - from) > 2 || Number.isNaN(to - from) ? 0 : continues ? motion.steps + 1 : 1;
  motions.set(element, { text, turns: motion.turns + 1, steps, from: steps > 1 ? motion.from : from, to });
}
