// The text that a page shows, generated content included.

import { attribute, childrenOf, is, isElement, isTag, isText, perPass, rootOf, styleOf, tagOf } from "./dom.js";
import { recheck } from "./parts.js";

/** Elements whose children are a value or a fallback, and not text on show. */
export const OPAQUE = new Set(["input", "textarea", "select", "iframe", "frame", "video", "audio", "noscript"]);
/** SVG elements that are never drawn, whatever their style says. */
export const UNDRAWN = new Set(["title", "desc", "defs", "symbol", "metadata", "style", "script", "mask", "clipPath"]);
/** Deeper than the HTML parser nests, and well within the stack. */
export const MAX_DEPTH = 600;

/** Text nodes that each hold one character of a secret. */
export const blottedText = /** @type {WeakSet<Node>} */ (new WeakSet());

/** @param {Text} node */
export function dataOf(node) {
  const { data } = node;
  return data.length === 1 && recheck(isSecretCharacter, node) ? "•" : data;
}

/** @type {(node: Text) => boolean} */
const isSecretCharacter = (node) => blottedText.has(node);

/**
 * One line, without the characters that could end it or reorder what follows.
 * @param {string} text
 */
export function tidy(text) {
  if (!/[^ -~]|^ | $| {2}/.test(text)) return text;
  return text.replace(/[\s\p{Cc}\u202a-\u202e\u2066-\u2069]+/gu, " ").trim();
}

/** @type {(text: string) => string} An icon font's glyphs are private code points, which mean nothing as text. */
export const withoutGlyphs = (text) => text.replace(/\p{Co}/gu, "");

/** The worker host puts a random word in its place, which no page knows. See `cuts.rs`. */
const CUT = "{cut}";
const OVERHANG = 256;

/**
 * Cuts a text short. Half a secret would not be recognised, so the worker host also gets what follows the cut.
 * @param {string} text
 * @param {number} at
 */
export const cutAt = (text, at) => `${text.slice(0, at)}${CUT}${text.slice(at, at + OVERHANG)}${CUT}`;

/** @type {(text: string) => string} A text that may have been cut, as a reader sees it. */
export const asShown = (text) => (text.includes(CUT) ? `${text.slice(0, text.indexOf(CUT))}…` : text);

/**
 * Cuts between words where it can.
 * @param {string} text
 * @param {number} limit
 */
export function clip(text, limit) {
  if (text.length <= limit) return text;
  const whole = text.replaceAll(CUT, "");
  if (whole.length <= limit) return text;
  const space = whole.lastIndexOf(" ", limit);
  return cutAt(whole, space > 0 ? space : limit);
}

/** @type {(text: string) => string} */
export const quote = (text) => JSON.stringify(clip(tidy(text), 100));

/** @type {(display: string) => boolean} */
export const flowsInline = (display) => display === "inline" || display === "contents" || display.startsWith("ruby");

/** @type {(element: Element, style: CSSStyleDeclaration) => boolean} */
export const hidesContent = (element, style) =>
  (attribute(element, "hidden") !== null || attribute(element, "style")?.includes("content-visibility") === true) &&
  style.contentVisibility === "hidden";

const PSEUDO = /::?(?:before|after)\b/g;

/**
 * @param {CSSRuleList} rules
 * @returns {string[]}
 */
function generatingSelectors(rules) {
  return [...rules].flatMap((rule) => {
    if (rule instanceof CSSImportRule) return rule.styleSheet ? generatingSelectors(rule.styleSheet.cssRules) : [];
    const inner =
      rule instanceof CSSGroupingRule || rule instanceof CSSStyleRule ? generatingSelectors(rule.cssRules) : [];
    if (!(rule instanceof CSSStyleRule)) return rule instanceof CSSScopeRule && inner.length > 0 ? ["*"] : inner;
    if (rule.selectorText.search(PSEUDO) < 0) return inner;
    if (rule.style.content === "" || /^(""|none)$/.test(rule.style.content)) return inner;
    if (/&|:host|::part|::slotted/.test(rule.selectorText)) return ["*"];
    return [...inner, rule.selectorText.replace(PSEUDO, ":is(*)")];
  });
}

const selectorsBySheet = /** @type {WeakMap<CSSStyleSheet, {rules: number, selectors: string[]}>} */ (new WeakMap());

/**
 * A selector for the elements that may have generated content; empty if none has. Asking for the style of a
 * pseudo-element costs several times as much as all else that is read from an element.
 */
const generators = perPass((/** @type {Document} */ page) => {
  try {
    const selectors = [...page.styleSheets, ...page.adoptedStyleSheets].flatMap((sheet) => {
      let known = selectorsBySheet.get(sheet);
      if (known?.rules !== sheet.cssRules.length) {
        known = { rules: sheet.cssRules.length, selectors: generatingSelectors(sheet.cssRules) };
        selectorsBySheet.set(sheet, known);
      }
      return known.selectors;
    });
    if (selectors.length > 100) return "*";
    const selector = selectors.join();
    if (selector) is(page.documentElement, selector);
    return selector;
  } catch {
    // A sheet from another origin, or a selector that does not stand on its own.
    return "*";
  }
});

/** One query of the document is cheaper than asking many elements, and dearer than asking a few. */
const generating = perPass((/** @type {Document} */ page) => {
  const selector = generators(page);
  let asked = 0;
  /** @type {Set<Element> | undefined} */
  let all;
  /** @type {(element: Element) => boolean} */
  return (element) => {
    if (selector === "" || selector === "*") return selector === "*";
    return ++asked < 200 ? is(element, selector) : (all ??= new Set(page.querySelectorAll(selector))).has(element);
  };
});

/** @type {(element: Element) => boolean} */
export const mayGenerate = (element) => generating(document)(element) || rootOf(element) !== document;

/**
 * @param {Element} element
 * @param {"::before" | "::after"} pseudo
 */
export function generated(element, pseudo) {
  const style = getComputedStyle(element, pseudo);
  if (!style.content.includes('"') || style.display === "none" || style.visibility !== "visible") return "";
  let text = "";
  for (const [token, string] of style.content.matchAll(/url\("(?:[^"\\]|\\.)*"\)|"((?:[^"\\]|\\.)*)"|\//g)) {
    // What follows a slash is the alternative text, which stands for all before it.
    text = token === "/" ? "" : text + (string ?? "");
  }
  text = text.replace(
    /\\([0-9a-f]{1,5}) ?|\\(.)/g,
    (_, hex, plain) => plain ?? String.fromCodePoint(parseInt(hex, 16)),
  );
  return text && !flowsInline(style.display) ? ` ${text} ` : text;
}

/** @type {(element: Element) => string} */
const generatedBefore = (element) => generated(element, "::before");

/** @type {(element: Element) => string} */
const generatedAfter = (element) => generated(element, "::after");

/**
 * What is generated before an element's content and after it, if anything can be.
 * @type {(element: Element) => [string, string] | null}
 */
export const generatedAround = (element) =>
  recheck(mayGenerate, element) ? [recheck(generatedBefore, element), recheck(generatedAfter, element)] : null;

/**
 * The text at and under `top`, a block to a line.
 * @param {Element} top
 * @param {(element: Element) => string | undefined} replace What stands for an element, if not its own text.
 */
export function shownText(top, replace) {
  let text = "";
  /** @type {(element: Element, depth: number) => void} */
  const visit = (element, depth) => {
    const style = styleOf(element);
    const display = style.display;
    const tag = tagOf(element);
    if (display === "none" || UNDRAWN.has(tag) || depth > MAX_DEPTH || hidesContent(element, style)) return;
    const visible = style.visibility === "visible";
    const spaced = display === "table-cell" || display.startsWith("inline-");
    const edge = tag === "br" ? "\n" : flowsInline(display) ? "" : spaced ? " " : "\n";
    const standIn = replace(element);
    text += edge;
    if (standIn !== undefined) {
      text += standIn;
    } else if (tag === "img" && visible) {
      text += ` ${attribute(element, "alt") ?? ""} `;
    } else if (tag === "input" && visible && isTag(element, "input") && /^(submit|button|reset)$/.test(element.type)) {
      text += element.value;
    } else if (!OPAQUE.has(tag)) {
      const generates = mayGenerate(element);
      if (generates) text += generated(element, "::before");
      for (const child of childrenOf(element)) {
        if (isElement(child)) visit(child, depth + 1);
        else if (visible && isText(child)) text += flowed(dataOf(child), style);
      }
      if (generates) text += generated(element, "::after");
    }
    text += edge;
  };
  visit(top, 0);
  return text.split("\n").map(tidy).filter(Boolean).join("\n");
}

/** @type {(data: string, style: CSSStyleDeclaration) => string} */
const flowed = (data, style) =>
  !data.includes("\n") || style.whiteSpace.startsWith("pre") ? data : data.replaceAll("\n", " ");

/** @type {(element: Element) => string} */
export const plainText = (element) => shownText(element, () => undefined);
