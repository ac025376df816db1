// What a person presses in place of an element that the pointer cannot reach itself.

import { listening } from "./discovery.js";
import { boxOf, childrenOf, contains, findAll, is, isElement, isShown, lineage, perPass, styleOf } from "./dom.js";
import { labelsOf } from "./fields.js";
import { editContextOf } from "./roles.js";
import { plainText } from "./text.js";

const TOGGLES = "input[type=checkbox], input[type=radio]";
/** A press on one of these does more than set a box that lies within it. */
const PRESSED_FOR_ITSELF = `:any-link, button, summary, label, [role=button], [role=link], [role=checkbox], [role=radio],
  [role=switch], [role^=menuitem], [role=option], [role=tab]`;
/** The largest side of a drawn checkbox or switch. */
const BOX_PIXELS = 80;

/** The element that is drawn for a hidden checkbox or radio button, or for the hidden input of a code editor. */
export const standInOf = perPass((/** @type {Element} */ element) => {
  if (editContextOf(element)) return isConcealed(element) ? editorAround(element) : undefined;
  if (!is(element, TOGGLES) || !isConcealed(element) || labelsOf(element).some(isDrawn)) return undefined;
  if (lineage(element).some((at) => at !== element && is(at, PRESSED_FOR_ITSELF))) return undefined;

  const wrappers = lineage(element).slice(1, 4);
  const shared = wrappers.findIndex((at) => is(at, "body, form") || controlsBeside(element, at));
  const own = wrappers.slice(0, shared < 0 ? undefined : shared).filter(isDrawn);
  const drawnBox = own.flatMap(childrenOf).filter(isElement).find(isDrawnBox);
  // A listener on the document leaves no trace on the wrapper, whose size must then tell.
  return drawnBox ?? own.find(invitesClick) ?? own.find((at) => isShown(element) && isToggleSized(at));
});

/** @type {(element: Element) => boolean} */
const isDrawn = (element) => isShown(element) && Math.min(boxOf(element).width, boxOf(element).height) > 2;

/** @type {(element: Element) => boolean} */
const isToggleSized = (element) => Math.max(boxOf(element).width, boxOf(element).height) <= BOX_PIXELS;

/** @type {(element: Element) => boolean} */
const invitesClick = (element) =>
  listening.has(element) || is(element, "[onclick]") || styleOf(element).cursor === "pointer";

/** @type {(element: Element) => boolean} */
const isDrawnBox = (element) =>
  !is(element, "input") &&
  isDrawn(element) &&
  isToggleSized(element) &&
  invitesClick(element) &&
  !/[\p{L}\p{N}]/u.test(plainText(element));

/** @param {Element} input */
function isConcealed(input) {
  const { opacity, pointerEvents, zIndex, clip, clipPath } = styleOf(input);
  const clipped = clip !== "auto" || clipPath !== "none" || Number(zIndex) < 0;
  return !isDrawn(input) || opacity === "0" || pointerEvents === "none" || clipped || boxOf(input).right < -scrollX;
}

/** @type {(input: Element, wrapper: Element) => boolean} */
const controlsBeside = (input, wrapper) =>
  Element.prototype.getElementsByTagName.call(wrapper, "*")[30] !== undefined ||
  findAll(wrapper, `input:not([type=hidden]), select, textarea, ${PRESSED_FOR_ITSELF}`).some(
    (other) => other !== input && isShown(other) && !is(other, ":any-link"),
  ) ||
  findAll(wrapper, TOGGLES).length > 1;

/** @type {(input: Element) => Element | undefined} */
const editorAround = (input) =>
  lineage(input)
    .slice(1, 4)
    .find((at) => isDrawn(at) && !is(at, "html, body"));

/**
 * Whether `hit` is the shape of a drawing that `label` names. Labels often let the pointer through to their shape, or
 * lie under a clear one in the same group.
 * @param {Element} hit
 * @param {Element} label
 */
export function isShapeOf(hit, label) {
  if (!(hit instanceof SVGGeometryElement || hit instanceof SVGUseElement || hit instanceof SVGImageElement))
    return false;
  const text = lineage(label).find((at) => is(at, "text, foreignObject"));
  const shared = text && lineage(text).find((at) => contains(at, hit));
  if (!text || !(shared instanceof SVGElement)) return false;

  // The press would pass by a link or button that only one of the two is in.
  const apart = [label, hit].flatMap((start) => lineage(start).slice(0, lineage(start).indexOf(shared)));
  if (apart.some((at) => at !== hit && is(at, PRESSED_FOR_ITSELF))) return false;
  const beneath = Boolean(hit.compareDocumentPosition(text) & Node.DOCUMENT_POSITION_FOLLOWING);
  return beneath || (is(shared, "g, a") && shared.querySelectorAll("text, foreignObject").length === 1);
}
