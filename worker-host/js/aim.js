// Finds a point at which the pointer would reach an element, scrolling if need be, or says what is in the way.

import { delay, isStill } from "./activity.js";
import { frameIds } from "./discovery.js";
import {
  beginPass,
  boxOf,
  contains,
  elementAt,
  focused,
  is,
  isShown,
  isTag,
  lineage,
  parentOf,
  rectsOf,
  rootOf,
  tagOf,
} from "./dom.js";
import { isSuggestion, leaveField } from "./editing.js";
import { CONTROLS, formOf, soleControl, submits } from "./facts.js";
import { isTextControl, labelsOf } from "./fields.js";
import { describe } from "./names.js";
import { hasMoved } from "./points.js";
import { isDisabled } from "./roles.js";
import { isShapeOf, standInOf } from "./surfaces.js";

/**
 * A point, and the size of the viewport that it is in.
 * @typedef {{x: number, y: number, width: number, height: number}} Spot
 * @typedef {{spot: Spot} | {obstacle: string}} Aim
 *
 * @typedef {object} Approach
 * @property {"press" | "hover" | "drop" | "focus"} purpose
 * @property {number} retries How often a frame above has found the point hidden.
 * @property {boolean} awaitStill Whether there is still time to wait for the element to stop moving.
 * @property {{x: number, y: number, left: number, top: number} | null} anchor The one point to use, and where the element
 * was when that was chosen.
 */

/** @type {ScrollLogicalPosition[]} */
const ALIGNMENTS = ["center", "end", "start"];

/** @type {(x: number, y: number) => Aim} */
const spotAt = (x, y) => ({ spot: { x, y, width: innerWidth, height: innerHeight } });

/**
 * @param {Element} element
 * @param {Approach} approach
 * @returns {Promise<Aim>}
 */
export async function aim(element, { purpose, retries, awaitStill, anchor }) {
  if (anchor) return aimAtPoint(element, purpose, anchor);
  if (purpose === "press" && finishTyping(element)) await delay(0);
  if (purpose !== "hover" && isDisabled(element)) return { obstacle: "is disabled" };
  const [surface] = surfacesOf(element);
  if (!surface) return { obstacle: "is not visible" };
  if (retries > 0) scrollTo(surface, ALIGNMENTS[(retries - 1) % ALIGNMENTS.length]);
  if (awaitStill && purpose !== "focus" && !(await isStill(surface))) return { obstacle: "is still moving" };
  beginPass();
  let found = search(element, purpose);
  for (const alignment of ALIGNMENTS) {
    if ("spot" in found) break;
    scrollTo(surfacesOf(element).at(-1) ?? surface, alignment);
    found = search(element, purpose);
  }
  return found;
}

/**
 * Nothing is scrolled, since the point was read from a picture.
 * @type {(element: Element, purpose: Approach["purpose"], anchor: NonNullable<Approach["anchor"]>) => Aim}
 */
function aimAtPoint(element, purpose, anchor) {
  // What is dragged hangs over the point, and may push the element aside.
  if (purpose === "drop") return spotAt(anchor.x, anchor.y);
  if (purpose === "press" && isDisabled(element)) return { obstacle: "is disabled" };
  const hit = elementAt(anchor.x, anchor.y);
  if (!hit || hasMoved(element, anchor)) return { obstacle: "has moved from that point" };
  return reaches(hit, element) ? spotAt(anchor.x, anchor.y) : { obstacle: `is covered by ${describe(hit)}` };
}

/**
 * A form that validates a field as it loses the focus would do so under the press, and move its button or box away. It
 * may also enable the button only then.
 * @param {Element} button
 */
function finishTyping(button) {
  const field = focused();
  if (!isTextControl(field) || field === button) return false;
  if (isDisabled(button)) return leaveField(button);
  const toggles = is(button, "summary, input[type=checkbox], input[type=radio]") && !isSuggestion(button);
  if (!toggles && !(submits(button) && formOf(button) === formOf(field))) return false;
  /** @type {HTMLElement} */ (button).focus({ preventScroll: true });
  return true;
}

/**
 * Brings an element into view unless its middle already is.
 * @param {Element} element
 */
export function reveal(element) {
  const surface = surfacesOf(element).at(-1);
  if (!surface) return false;
  const { x, y, width, height } = boxOf(surface);
  const hit = elementAt(x + width / 2, y + height / 2);
  if (self !== top) scrollTo(surface, "nearest");
  if (!contains(surface, hit)) scrollTo(surface, "center");
  return true;
}

/**
 * Whether a point of this frame lies on the child frame, with nothing over it.
 * @param {string} frameId
 * @param {number} x
 * @param {number} y
 * @param {boolean} fractions The coordinates are shares of the viewport.
 * @returns {Aim}
 */
export function through(frameId, x, y, fractions) {
  if (fractions) return through(frameId, x * innerWidth, y * innerHeight, false);
  const hit = elementAt(x, y);
  if (!hit) return { obstacle: "is out of view" };
  return frameIds.get(hit) === frameId ? spotAt(x, y) : { obstacle: `is covered by ${describe(hit)}` };
}

/** The middle of the viewport. */
export const pageSpot = () => spotAt(innerWidth / 2, innerHeight / 2);

/**
 * Whether a press on `hit` is a press on `element`, and on no other control within it.
 * @param {Element | null} hit
 * @param {Element} element
 */
export function reaches(hit, element) {
  const path = lineage(hit);
  const labels = /** @type {Element[]} */ (labelsOf(element));
  const standIn = standInOf(element);
  const end = path.findIndex((at) => at === element || at === standIn || labels.includes(at));
  if (end < 0) return hit !== null && isShapeOf(hit, element);
  const nested = path
    .slice(0, end)
    .filter((at) => is(at, CONTROLS) || (isTag(at, "label") && at.control && at.control !== element));
  return nested.every((control) => control === soleControl(element));
}

/**
 * The elements on which a person would aim for this one.
 * @param {Element} element
 */
function surfacesOf(element) {
  const map = tagOf(element) === "area" ? element.closest("map") : null;
  if (map) return [...rootOf(map).querySelectorAll("img")].filter((image) => image.useMap === `#${map.name}`);
  const labels = is(element, "[type=checkbox], [type=radio], [type=file]") ? labelsOf(element) : [];
  return [element, ...labels, standInOf(element) ?? []]
    .flat()
    .filter((surface) => isShown(surface) && areasOf(surface).length > 0);
}

/**
 * One rectangle for each line that it wraps over. An element with no size of its own has that of its content.
 * @param {Element} element
 */
function areasOf(element) {
  /** @type {(rect: DOMRect) => boolean} */
  const hasSize = (rect) => rect.width > 0 && rect.height > 0;
  const own = rectsOf(element).filter(hasSize);
  if (own.length > 0) return own;
  const content = new Range();
  content.selectNodeContents(element);
  const inner = [...content.getClientRects()].filter(hasSize);
  // An empty link may be stretched over its card.
  const stretched = ["::before", "::after"].some((pseudo) => getComputedStyle(element, pseudo).position === "absolute");
  const card = stretched && element instanceof HTMLElement ? element.offsetParent : null;
  return inner.length === 0 && card ? rectsOf(card) : inner;
}

/**
 * @param {Element} element
 * @param {Approach["purpose"]} purpose
 * @returns {Aim}
 */
function search(element, purpose) {
  let cover = null;
  for (const area of surfacesOf(element).flatMap(areasOf).slice(0, 20)) {
    for (const [x, y] of pointsIn(area, tagOf(element) === "area" ? 25 : 5)) {
      const hit = elementAt(x, y);
      if (!hit) continue;
      if (reaches(hit, element) || (purpose !== "press" && contains(element, hit))) return spotAt(x, y);
      // What a script drags usually hangs under the pointer.
      if (purpose === "drop" && document.elementsFromPoint(x, y).some((at) => contains(element, at)))
        return spotAt(x, y);
      if (purpose === "focus" && decorates(hit, element)) return spotAt(x, y);
      cover ??= hit;
    }
  }
  if (!cover) return { obstacle: "is out of view, and scrolling does not bring it in" };
  if (contains(element, cover)) return { obstacle: `is filled by other controls, such as ${describe(cover)}` };
  if (document.querySelector("dialog:modal") && !lineage(element).some((at) => is(at, ":modal")))
    return { obstacle: "is behind a modal dialog" };
  if (contains(cover, element)) return { obstacle: "is clipped, or ignores the pointer" };
  return { obstacle: `is covered by ${describe(cover)}` };
}

/**
 * Whether `hit` is part of a field's own dress, such as a floating label or a drawn placeholder.
 * @param {Element} hit
 * @param {Element} field
 */
function decorates(hit, field) {
  const near = lineage(parentOf(field))
    .slice(0, 3)
    .some((at) => contains(at, hit));
  return near && boxOf(hit).height <= boxOf(field).height + 60 && getComputedStyle(hit).position !== "fixed";
}

/**
 * Points in the part of an area that is in view: its middle, then a grid.
 * @param {DOMRect} area
 * @param {number} steps
 * @returns {Generator<[number, number]>}
 */
function* pointsIn(area, steps) {
  const [left, top] = [Math.max(area.left, 0), Math.max(area.top, 0)];
  const [width, height] = [Math.min(area.right, innerWidth) - left, Math.min(area.bottom, innerHeight) - top];
  if (width <= 0 || height <= 0) return;
  yield [left + width / 2, top + height / 2];
  for (let row = 0.5; row < steps; row++) {
    for (let column = 0.5; column < steps; column++)
      yield [left + (width * column) / steps, top + (height * row) / steps];
  }
}

/** @type {(element: Element, position: ScrollLogicalPosition | undefined) => void} */
function scrollTo(element, position) {
  Element.prototype.scrollIntoView.call(element, { block: position, inline: position, behavior: "instant" });
}
