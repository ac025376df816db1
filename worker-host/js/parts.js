// Keeps what the last outline made of each element, so that the next redoes only what has changed.
//
// A part stands while its markup is untouched and all else that was read for it reads the same. Style can change with
// no mutation anywhere near, so it is read again each time, which costs far less than making the part.

import { isElement, parentNode, shadowOf, styleOf } from "./dom.js";

/** @import { Item, Surroundings } from "./snapshot.js" */

/**
 * @typedef {object} KeptPart
 * @property {Element} element
 * @property {Surroundings} around
 * @property {CSSStyleDeclaration} style
 * @property {string} display
 * @property {string} visibility
 * @property {string} cursor
 * @property {{read: (subject: any) => unknown, subject: unknown, value: unknown}[]} readings
 * @property {KeptPart[]} inner
 * @property {Item[]} items
 * @property {boolean} stands False if it is known not to, or if that could not be told.
 * @property {number} checked The last walk that found it to stand.
 */

/** After more mutations than this, the page is as good as new. */
const MUTATIONS_FOLLOWED = 2000;

let keptParts = /** @type {WeakMap<Node, KeptPart>} */ (new WeakMap());
/** @type {MutationRecord[]} */
let unfollowed = [];
/** @type {KeptPart | null} */
let making = null;
let walks = 0;
let isKeeping = false;

/** Keeping parts slows a walk by a fifth, which a page that is only read would never earn back. */
export function keepParts() {
  isKeeping = true;
}

export function forgetParts() {
  keptParts = new WeakMap();
  unfollowed = [];
}

/** @param {MutationRecord[]} records */
export function noteMutations(records) {
  if (!isKeeping) return;
  if (unfollowed.length + records.length > MUTATIONS_FOLLOWED) forgetParts();
  else unfollowed.push(...records);
}

export function beginWalk() {
  walks++;
  making = null;
  const { querySelectorAll } = Element.prototype;
  for (const { target, addedNodes } of unfollowed.splice(0)) {
    for (let node = /** @type {Node | null} */ (target); node; node = parentNode(node)) keptParts.delete(node);
    // Nobody has watched them while they were out of the page.
    for (const added of [...addedNodes].filter(isElement))
      for (const element of [added, ...querySelectorAll.call(added, "*")]) keptParts.delete(element);
  }
}

/**
 * What an element adds to the outline: as before, or else as `make` says.
 * @param {Element} element
 * @param {Surroundings} around
 * @param {(part: KeptPart) => void} make Fills in its items.
 */
export function itemsOf(element, around, make) {
  if (!isKeeping) {
    const part = blankPart(element, around);
    make(part);
    return part.items;
  }

  const outer = making;
  let part = keptParts.get(element);
  if (!part || !isSameSurroundings(part.around, around) || !stillStands(part)) {
    making = part = blankPart(element, around);
    make(part);
    making = outer;
    keptParts.set(element, part);
  }

  outer?.inner.push(part);
  if (!part.stands) redoEachTime();
  return part.items;
}

/**
 * Reads something that can change without a mutation within the part that is being made.
 * @template S, V
 * @param {(subject: S) => V} read
 * @param {S} subject
 */
export function recheck(read, subject) {
  const value = read(subject);
  making?.readings.push({ read, subject, value });
  return value;
}

/** The part that is being made depends on more than can be checked cheaply, such as layout or another element. */
export function redoEachTime() {
  if (making) making.stands = false;
}

/** @type {(element: Element, around: Surroundings) => KeptPart} */
function blankPart(element, around) {
  const style = styleOf(element);
  const { display, visibility, cursor } = style;
  const stands = isKeeping && isOrdinary(element);
  return {
    element,
    around,
    style,
    display,
    visibility,
    cursor,
    readings: [],
    inner: [],
    items: [],
    stands,
    checked: 0,
  };
}

/** @type {(a: Surroundings, b: Surroundings) => boolean} */
const isSameSurroundings = (a, b) => a.pointer === b.pointer && a.muted === b.muted && a.depth === b.depth;

/** @type {(element: Element & {editContext?: unknown}) => boolean} Either can be attached without a mutation. */
const isOrdinary = (element) => !shadowOf(element) && !element.editContext;

/** @type {(part: KeptPart) => boolean} */
function stillStands(part) {
  if (!part.stands || part.checked === walks) return part.stands;

  const { style } = part;
  part.checked = walks;
  return (part.stands =
    style.display === part.display &&
    style.visibility === part.visibility &&
    style.cursor === part.cursor &&
    isOrdinary(part.element) &&
    part.readings.every(({ read, subject, value }) => read(subject) === value) &&
    part.inner.every(stillStands));
}
