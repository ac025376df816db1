// The page as it is rendered: one tree through shadow roots and slots, read in ways that markup cannot disturb.
//
// A form's controls shadow its properties by name, even in an isolated world, so that <input name=firstChild> would
// derail a walk. Whatever may be a form is therefore read through the prototypes.

/**
 * @template {object} T
 * @template {keyof T} K
 * @param {T} prototype
 * @param {K} name
 * @returns {(self: T) => T[K]}
 */
export function getter(prototype, name) {
  const get = /** @type {() => T[K]} */ (Object.getOwnPropertyDescriptor(prototype, name)?.get);
  return (self) => get.call(self);
}

const { getAttribute, hasAttributes, getClientRects, getBoundingClientRect, checkVisibility, matches } =
  Element.prototype;
const firstChild = getter(Node.prototype, "firstChild");
const nextSibling = getter(Node.prototype, "nextSibling");
export const parentNode = getter(Node.prototype, "parentNode");
const openRoot = getter(Element.prototype, "shadowRoot");
export const tagOf = getter(Element.prototype, "localName");
export const isConnected = getter(Node.prototype, "isConnected");

/** Closed shadow roots by host. No script can find them, so the worker host hands them in. */
export const closedRoots = /** @type {WeakMap<Element, ShadowRoot>} */ (new WeakMap());

/** An answer that the worker host passes on to its caller, as opposed to a fault of this script. */
export class Refusal extends Error {
  /**
   * @param {"gone" | "invalid" | "rejected"} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** @type {(element: Element, name: string) => string | null} */
export const attribute = (element, name) => getAttribute.call(element, name);

/** @type {(element: Element) => boolean} */
export const isBare = (element) => !hasAttributes.call(element);

// A computed style is live, and making one costs as much as reading it twice.
const styles = /** @type {WeakMap<Element, CSSStyleDeclaration>} */ (new WeakMap());

/** @param {Element} element */
export function styleOf(element) {
  let style = styles.get(element);
  if (!style) styles.set(element, (style = getComputedStyle(element)));
  return style;
}

/** @type {(element: Element, selector: string) => boolean} */
export const is = (element, selector) => matches.call(element, selector);

/** @type {(element: Element) => DOMRect[]} */
export const rectsOf = (element) => [...getClientRects.call(element)];

/** @type {(element: Element) => DOMRect} */
export const boxOf = (element) => getBoundingClientRect.call(element);

/** @type {(node: Node) => Document | ShadowRoot} */
export const rootOf = (node) => /** @type {Document | ShadowRoot} */ (Node.prototype.getRootNode.call(node));

/** @type {(element: Element) => ShadowRoot | undefined} */
export const shadowOf = (element) => openRoot(element) ?? closedRoots.get(element);

// By node type, since `instanceof` fails for a node that was made in another frame and then moved here.
const nodeType = getter(Node.prototype, "nodeType");

/** @type {(node: Node) => node is Element} */
export const isElement = (node) => nodeType(node) === 1;

/** @type {(node: Node) => node is Text} */
export const isText = (node) => nodeType(node) === 3;

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {Element} element
 * @param {K} tag
 * @returns {element is HTMLElementTagNameMap[K]}
 */
export function isTag(element, tag) {
  return tagOf(element) === tag && element.namespaceURI === "http://www.w3.org/1999/xhtml";
}

/**
 * @param {Element} element
 * @returns {boolean}
 */
export function isShown(element) {
  if (checkVisibility.call(element, { visibilityProperty: true })) return true;
  const parent = parentOf(element);
  const boxless = getComputedStyle(element).display === "contents" || tagOf(element) === "area";
  return boxless && parent !== null && isShown(parent);
}

/**
 * The nodes that are rendered in place of an element's children.
 * @param {Element} element
 * @returns {Node[]}
 */
export function childrenOf(element) {
  const tag = tagOf(element);
  if (tag === "slot" && isTag(element, "slot")) {
    const assigned = element.assignedNodes();
    if (assigned.length > 0) return assigned;
  } else if (tag === "details" && attribute(element, "open") === null) {
    return [...element.children].filter((child) => tagOf(child) === "summary").slice(0, 1);
  }
  const children = [];
  for (let child = firstChild(shadowOf(element) ?? element); child; child = nextSibling(child)) children.push(child);
  return children;
}

/**
 * The element within which a node is rendered.
 * @param {Node} node
 * @returns {Element | null}
 */
export function parentOf(node) {
  const parent = parentNode(node);
  if (!parent) return null;
  if (!isElement(parent)) return nodeType(parent) === 11 ? (/** @type {ShadowRoot} */ (parent).host ?? null) : null;
  const slots = shadowOf(parent)?.querySelectorAll("slot") ?? [];
  return [...slots].find((slot) => slot.assignedNodes?.().includes(node)) ?? parent;
}

/**
 * An element and its ancestors, innermost first.
 * @param {Element | null} element
 */
export function lineage(element) {
  const elements = [];
  for (let at = element; at; at = parentOf(at)) elements.push(at);
  return elements;
}

/** @type {(outer: Element, inner: Element | null) => boolean} */
export const contains = (outer, inner) => lineage(inner).includes(outer);

/**
 * The elements at or under `top` that match, shown or not, in the order of rendering.
 * @param {Element | null} top
 * @param {string} selector
 */
export function findAll(top, selector) {
  const found = [];
  const waiting = top ? [top] : [];
  for (let element = waiting.pop(); element; element = waiting.pop()) {
    if (is(element, selector)) found.push(element);
    for (const child of childrenOf(element).reverse()) if (isElement(child)) waiting.push(child);
  }
  return found;
}

/**
 * The innermost element that a pointer at this point of the viewport would reach.
 * @param {number} x
 * @param {number} y
 */
export function elementAt(x, y) {
  let hit = document.elementFromPoint(x, y);
  for (let root = hit && shadowOf(hit); root; root = shadowOf(hit)) {
    const scope = root;
    let inner = root.elementFromPoint(x, y);
    // Slotted text counts as the host's, although events on it pass through the elements around its slot.
    if (inner === hit) inner = root.elementsFromPoint(x, y).find((element) => rootOf(element) === scope) ?? null;
    if (!inner || !hit || !contains(hit, inner)) break;
    hit = inner;
  }
  return hit;
}

/** The innermost element that has the focus; the body if none has. */
export function focused() {
  let element = document.activeElement ?? document.documentElement;
  for (let inner = element; inner; inner = /** @type {Element} */ (shadowOf(element)?.activeElement)) element = inner;
  return element;
}

let pass = 0;

/** Says that the page may have changed, so that nothing remembered by `perPass` is used again. */
export function beginPass() {
  pass++;
}

/**
 * Remembers what `compute` gives for each key, until the page next gets to run.
 * @template {object} K
 * @template V
 * @param {(key: K) => V} compute
 * @returns {(key: K) => V}
 */
export function perPass(compute) {
  const known = /** @type {WeakMap<K, {pass: number, value: V}>} */ (new WeakMap());
  return (key) => {
    let entry = known.get(key);
    if (entry?.pass !== pass) known.set(key, (entry = { pass, value: compute(key) }));
    return entry.value;
  };
}
