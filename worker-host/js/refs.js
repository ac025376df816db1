// Refs. Each names one node for that node's life, and is never looked up by name.

import { Refusal, isConnected } from "./dom.js";

/**
 * The worker host does the numbering, since a ref must be unique in the whole session.
 * @typedef {{prefix: string, next: number}} Numbering
 */

/** @type {Numbering} */
export const numbering = { prefix: "", next: 1 };
let refsByElement = /** @type {WeakMap<Element, string>} */ (new WeakMap());
const elementsByRef = /** @type {Map<string, WeakRef<Element>>} */ (new Map());
const successors = /** @type {Map<string, () => Element | undefined>} */ (new Map());
const SUCCESSORS_KEPT = 256;
let sweepAt = 50_000;

/** @param {Numbering} given */
export function continueNumbering({ prefix, next }) {
  if (prefix !== numbering.prefix) {
    refsByElement = new WeakMap();
    elementsByRef.clear();
    successors.clear();
  }
  numbering.prefix = prefix;
  numbering.next = Math.max(numbering.next, next);
  if (elementsByRef.size < sweepAt) return;
  for (const [ref, element] of elementsByRef) if (!element.deref()) elementsByRef.delete(ref);
  sweepAt = 2 * elementsByRef.size + 50_000;
}

/** @param {Element} element */
export function refOf(element) {
  let ref = refsByElement.get(element);
  if (ref === undefined) {
    ref = `${numbering.prefix}e${numbering.next++}`;
    refsByElement.set(element, ref);
    elementsByRef.set(ref, new WeakRef(element));
  }
  return ref;
}

/** @type {(element: Element) => boolean} */
export const hasRef = (element) => refsByElement.has(element);

/**
 * Lets a ref outlive its node, where evidence can prove that another has taken its place.
 * @type {(ref: string, findSuccessor: () => Element | undefined) => void}
 */
export function whenGone(ref, findSuccessor) {
  successors.delete(ref);
  successors.set(ref, findSuccessor);
  for (const oldest of successors.keys()) if (successors.size > SUCCESSORS_KEPT) successors.delete(oldest);
}

/** @param {string} ref */
export function resolve(ref) {
  const element = elementsByRef.get(ref)?.deref();
  if (element && isConnected(element)) return element;

  // Taken out meanwhile, since the evidence may include this very ref as a pin.
  const findSuccessor = successors.get(ref);
  successors.delete(ref);
  const successor = findSuccessor?.();
  if (findSuccessor && successor) {
    successors.set(ref, findSuccessor);
    elementsByRef.set(ref, new WeakRef(successor));
    return successor;
  }
  throw new Refusal("gone", `The element ${ref} is no longer in the selected tab's page.`);
}
