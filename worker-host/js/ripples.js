// What a page draws only to show a press, and so is not worth waiting for.

import { is, isElement } from "./dom.js";
import { textContentOf } from "./motion.js";

const BLANK = ":is(span, div):not([role], [aria-label], [title], [tabindex], [onclick], :has(:not(span, div)))";
const IN_POINTED_CONTROL = ":is(button, a, label, [role=button], [role=tab], [role=menuitem]):hover *";
/** What an animation of these does stays within the element's own box. */
const PAINTS = /^(opacity|filter|fill|stroke|boxShadow|textShadow|background.*|outline.*|.*[cC]olor)$/;
const TRANSFORMS = /^(transform|translate|rotate|scale)$/;
const KEYFRAME_TIMING = /^(offset|computedOffset|easing|composite)$/;

/** The blank elements that the page has added during any press, or to a control that was just clicked. */
const ripples = /** @type {WeakSet<Node>} */ (new WeakSet());
/** @type {Element[]} Those of the current action. */
let newRipples = [];

/** @type {(node: Node) => node is Element} */
const isBlankElement = (node) => isElement(node) && is(node, BLANK) && textContentOf(node) === "";

export function forgetNewRipples() {
  newRipples = [];
}

/**
 * Whether a mutation only draws a ripple or takes one away.
 * @param {MutationRecord} record
 * @param {boolean} pressing The page is handling the press or the release of a button, and not yet the click.
 * @param {boolean} acting
 */
export function isRippling({ type, target, addedNodes, removedNodes }, pressing, acting) {
  /** @type {(node: Node) => boolean} */
  const isRipple = (node) => (ripples.has(node) || ripples.has(node.parentNode ?? node)) && isBlankElement(node);
  if (type !== "childList") return isRipple(target);
  if (addedNodes.length === 0) return [...removedNodes].every(isRipple);

  const added = [...addedNodes];
  if (!acting || !added.every(isBlankElement) || ![...removedNodes].every(isRipple)) return false;
  if (!pressing && !added.every((element) => is(element, IN_POINTED_CONTROL))) return false;
  for (const element of added) ripples.add(element);
  newRipples = [...newRipples, ...added].slice(0, 4);
  return true;
}

/** How many ripples the current action has set going. */
export const countRipples = () =>
  newRipples.filter((element) => isBlankElement(element) && element.getAnimations({ subtree: true }).length > 0).length;

/**
 * Whether an animation can move an element.
 * @param {Animation} animation
 * @param {boolean} isOwn It is one of that element or of an ancestor.
 */
export function canMove({ effect }, isOwn) {
  const properties = effect instanceof KeyframeEffect ? effect.getKeyframes().flatMap(Object.keys) : [""];
  return properties.some(
    (name) => !KEYFRAME_TIMING.test(name) && !PAINTS.test(name) && (isOwn || !TRANSFORMS.test(name)),
  );
}
