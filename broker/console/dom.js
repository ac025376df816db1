// Builds elements. Every string becomes a text node by way of `plain`, so nothing that a page or an agent wrote can
// become markup or reorder the words around it.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** Controls but tab and line feed, direction marks and overrides, and characters that show as nothing. */
const UNSEEN = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800\ufff9-\ufffb]/u;
/** A character of a script that needs joiners, such as Persian, or an emoji. */
const SHAPED = String.raw`[^\0-\u05ff\u2800\p{Default_Ignorable_Code_Point}]`;
const NEEDED = String.raw`(?<=${SHAPED})\ufe0f|(?<=${SHAPED}\ufe0f*)[\u200c\u200d](?=${SHAPED})`;
const SPELT_OUT = new RegExp(`(?!${NEEDED})${UNSEEN.source}`, "gu");

/**
 * `text` with those characters spelt out as escapes, as the command line shows them.
 * @param {string} text
 */
export function plain(text) {
  return text.replaceAll("\r\n", "\n").replace(SPELT_OUT, (unseen) => `\\u{${unseen.codePointAt(0)?.toString(16)}}`);
}

/**
 * A function among the attributes listens for the event that it is named after, as in `onclick`.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string | Attributes} attributes a string is the class
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = "", ...children) {
  const element = document.createElement(tag);
  const pairs = Object.entries(typeof attributes === "string" ? { class: attributes || undefined } : attributes);
  for (const [name, value] of pairs) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (typeof value === "string") element.setAttribute(name, plain(value));
    else if (value) element.setAttribute(name, "");
  }
  fill(element, ...children);
  return element;
}

/**
 * Replaces the content of `parent`.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  const present = children.flat().flatMap((child) => (child ? [child] : []));
  parent.replaceChildren(...present.map((child) => (typeof child === "string" ? plain(child) : child)));
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Fills `parent` unless `facts` are those of last time, so that polling disturbs no focus, selection or click.
 * @param {HTMLElement} parent
 * @param {unknown} facts
 * @param {() => Child | Child[]} draw
 */
export function refill(parent, facts, draw) {
  const next = JSON.stringify(facts);
  if (drawnFrom.get(parent) === next) return;
  drawnFrom.set(parent, next);
  fill(parent, draw());
}

/**
 * Returns a function that makes `parent` show a list. An item keeps its element, and so the focus, while it is listed.
 * @template T
 * @param {HTMLElement} parent
 * @param {(item: T) => string} key
 * @param {(item: T) => HTMLElement} create
 * @param {(item: T) => Child[]} draw
 * @returns {(items: T[]) => void}
 */
export function keyed(parent, key, create, draw) {
  /** @type {Map<string, HTMLElement>} */
  let elements = new Map();
  return (items) => {
    const before = elements;
    elements = new Map();
    for (const item of items) {
      const element = before.get(key(item)) ?? create(item);
      refill(element, item, () => draw(item));
      elements.set(key(item), element);
    }
    for (const [id, element] of before) if (!elements.has(id)) element.remove();
    let place = parent.firstChild;
    for (const element of elements.values()) {
      if (element === place) place = element.nextSibling;
      else parent.insertBefore(element, place);
    }
  };
}

/** Ignores keys until the pointer or Escape is pressed. They were meant for something that has gone. */
export function ignoreKeys() {
  const over = new AbortController();
  const options = { capture: true, signal: over.signal };
  /** @param {KeyboardEvent} event */
  const ignore = (event) => {
    if (event.key === "Escape") return over.abort();
    event.stopImmediatePropagation();
    if (!event.ctrlKey && !event.metaKey) event.preventDefault();
  };
  addEventListener("keydown", ignore, options);
  addEventListener("pointerdown", () => over.abort(), options);
}

/**
 * Runs an action when its key is pressed alone, outside a field and a dialog.
 * @param {AbortSignal} signal
 * @param {Record<string, () => unknown>} actions
 */
export function shortcuts(signal, actions) {
  /** @param {KeyboardEvent} event */
  const pressed = (event) => {
    const elsewhere = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (elsewhere || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]?.();
  };
  addEventListener("keydown", pressed, { signal });
}
