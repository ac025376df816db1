// Points in a screenshot. One stands for the element that is there, provided that the picture showed the same.

import { isSameName } from "./baseline.js";
import { frameIds } from "./discovery.js";
import {
  Refusal,
  boxOf,
  childrenOf,
  elementAt,
  findAll,
  is,
  isConnected,
  isShown,
  isText,
  lineage,
  styleOf,
} from "./dom.js";
import { CONTROLS, RECORDS } from "./facts.js";
import { describe } from "./names.js";
import { refOf } from "./refs.js";

/** What has moved by no more than this is still where it was, as a button that lifts under the pointer is. */
const DRIFT_PIXELS = 3;

/** @type {{picture: string, time: number, shown: Map<Element, {box: DOMRect, text: string}>} | undefined} */
let photographed;

/**
 * Notes what is in view, as a picture is taken.
 * @param {string} picture
 * @returns {number} How many of its pixels make one of the page's.
 */
export function noteView(picture) {
  const shown = new Map();
  for (const element of findAll(document.documentElement, "*")) {
    const box = boxOf(element);
    const inView = box.right > 0 && box.bottom > 0 && box.left < innerWidth && box.top < innerHeight;
    if (inView && isShown(element)) shown.set(element, { box, text: ownText(element) });
  }
  photographed = { picture, time: performance.now(), shown };
  return devicePixelRatio;
}

/**
 * The element at a point of the viewport, or the frame in which to go on looking.
 * @param {{x: number, y: number, fractions: boolean}} point With `fractions`, in shares of the viewport.
 * @param {string | null} picture The screenshot that must have shown the same there.
 */
export function atPoint(point, picture) {
  const [x, y] = point.fractions ? [point.x * innerWidth, point.y * innerHeight] : [point.x, point.y];
  const hit = elementAt(x, y);
  if (!hit) throw new Refusal("rejected", `The point is outside the viewport of ${innerWidth} by ${innerHeight}.`);

  const target = pressedAt(hit);
  const change = picture && changeAt(x, y, hit, target, picture);
  if (change) throw new Refusal("gone", `${change} since the screenshot, so take another.`);
  const { left, top } = boxOf(target);
  const anchor = { x, y, left, top };
  return { anchor, ref: refOf(target), frame: frameIds.get(hit) };
}

/**
 * Whether an element has left the place where a point was bound to it.
 * @type {(element: Element, anchor: {left: number, top: number}) => boolean}
 */
export function hasMoved(element, { left, top }) {
  const box = boxOf(element);
  return Math.max(Math.abs(box.left - left), Math.abs(box.top - top)) > DRIFT_PIXELS;
}

/**
 * The control that a press lands in, so that rules and cards treat a point as they would its ref.
 * @param {Element} hit
 */
function pressedAt(hit) {
  const path = lineage(hit);
  const pointing = path.findIndex((at) => is(at, "html, body") || styleOf(at).cursor !== "pointer");
  return path.find((at) => is(at, `${CONTROLS}, label, canvas`)) ?? path[pointing - 1] ?? hit;
}

/** @type {(x: number, y: number, hit: Element, target: Element, picture: string) => string | null} */
function changeAt(x, y, hit, target, picture) {
  if (photographed?.picture !== picture) return "The page there has been replaced";
  const { shown, time } = photographed;
  const before = shown.get(hit);
  if (!before) return `The ${describe(target)} has come to that point`;
  if (hasMoved(hit, before.box)) return `The ${describe(target)} has moved`;

  for (const [element, { box }] of shown) {
    const wasThere = x >= box.left && x < box.right && y >= box.top && y < box.bottom;
    const left = wasThere && (!isConnected(element) || !isShown(element) || hasMoved(element, box));
    if (left && styleOf(element).pointerEvents !== "none") return "What was at that point has gone or moved";
  }

  // A list may reuse a row for another record.
  const whole = lineage(hit).find((at) => is(at, RECORDS)) ?? (is(target, CONTROLS) ? target : null);
  const elapsed = (performance.now() - time) / 1000;
  const reworded = (whole ? findAll(whole, "*") : [hit]).some((element) => {
    const text = shown.get(element)?.text;
    return text !== undefined && !isSameName(text, ownText(element), elapsed);
  });
  return reworded ? "The text at that point has changed" : null;
}

/** @type {(element: Element) => string} */
const ownText = (element) =>
  childrenOf(element)
    .map((child) => (isText(child) ? child.data : ""))
    .join("");
