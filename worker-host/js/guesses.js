// Names for controls that the page has given none, from what a person would go by: a tooltip, an icon, the words next
// to it. A guess helps an agent to choose. No rule and no card relies on one.

import { attribute, childrenOf, is, isElement, isShown, isText, parentOf, styleOf, tagOf } from "./dom.js";
import { isFillable } from "./fields.js";
import { CHECKABLE, TEXT_ROLES, isEditor, setOf } from "./roles.js";
import { OPAQUE, UNDRAWN, clip, dataOf, flowsInline, plainText, tidy, withoutGlyphs } from "./text.js";

const GUESS_LIMIT = 60;
/** How many of a control's own elements are searched for an icon. */
const PARTS_SEARCHED = 12;
const NODES_SEARCHED = 60;
const TOOLTIPS = `aria-label title alt data-tooltip data-tooltip-content data-tip data-tippy-content data-title
  data-original-title data-bs-original-title data-bs-title data-placeholder placeholder tooltip label`.split(/\s+/);
const ICON_NAMES = "data-icon data-lucide data-feather icon".split(" ");
const TEST_IDS = "data-testid data-test-id data-test data-cy data-qa data-command data-action".split(" ");
const ICON_NAMED_BY_CLASS =
  /(?:^|[-_])(?:icons?|ico|glyphicon|octicon|lucide)[-_]+(.+)|^(?:fa|bi|mdi|ri|ti|ph|pi|bx|la|codicon|anticon)-(.+)|^(.+?)[-_]*Icon$|^(.+)[-_]icon$/;
/** Words of class names and ids that tell how a thing looks or is built, and not what it is for. */
const FILLER = setOf(`icon icons ico svg img btn button js ui mod is has el wrapper wrap container inner outer component
  components widget solid regular light thin outline outlined filled fill rounded round xs sm md lg xl fw small medium
  large primary secondary default active hover hovered focus focused selected disabled only flex grid block inline
  relative absolute cursor pointer items center justify text content item`);
const NEIGHBOURING_FIELDS = "input:not([type=hidden]), select, textarea, button";

/**
 * @param {Element} element
 * @param {string} role
 */
export function guessName(element, role) {
  const parts = partsOf(element);
  const isField = CHECKABLE.has(role) || TEXT_ROLES.has(role) || role === "slider" || role === "listbox";
  const showsChoice = role === "combobox" && !isFillable(element) && tagOf(element) !== "select";
  const guess =
    tooltipOf(element) ||
    (showsChoice ? labelText(element.previousElementSibling) : "") ||
    (isField && !showsChoice ? "" : firstWords(element, { left: NODES_SEARCHED })) ||
    (isField ? wordsBeside(element, CHECKABLE.has(role)) : firstOf(parts, tooltipOf) || firstOf(parts, iconOf)) ||
    firstOf(TEST_IDS, (name) => wordsIn(attribute(element, name))) ||
    firstOf(["name", "id"], (name) => wordsIn(attribute(element, name))) ||
    tooltipAround(element) ||
    purposeInClass(element) ||
    (isField ? "" : wordsBeside(element, true));
  return clip(guess, GUESS_LIMIT);
}

/** @type {<T>(items: T[], read: (item: T) => string) => string} */
function firstOf(items, read) {
  for (const item of items) {
    const found = read(item);
    if (found) return found;
  }
  return "";
}

/**
 * The element and the first few that it shows, from the outside in.
 * @param {Element} element
 */
function partsOf(element) {
  const parts = [element];
  for (const part of parts) {
    const inner = childrenOf(part).filter(isElement).slice(0, PARTS_SEARCHED);
    if (parts.length < PARTS_SEARCHED) parts.push(...inner.filter((it) => tagOf(it) === "title" || isShown(it)));
  }
  return parts;
}

/**
 * The first text that it shows, such as a card's title.
 * @type {(element: Element, budget: {left: number}) => string}
 */
function firstWords(element, budget) {
  const tag = tagOf(element);
  if (OPAQUE.has(tag) || UNDRAWN.has(tag) || isEditor(element) || !isShown(element)) return "";
  const children = childrenOf(element);
  for (const [index, child] of children.entries()) {
    if (budget.left-- <= 0) break;
    const inner = isElement(child) ? firstWords(child, budget) : isText(child) ? asWords(child.data) : "";
    const whole = isElement(child) && (!isInline(child) || !isBrief(child));
    if (inner) return whole ? inner : nearestLine(children.slice(index), false);
  }
  return "";
}

/** @type {(text: string) => string} */
const asWords = (text) => (/[\p{L}\p{N}]/u.test(text) ? tidy(withoutGlyphs(text)) : "");

/** @type {(element: Element | null) => string} */
const labelText = (element) => (element && is(element, "label") ? asWords(plainText(element)) : "");

/** @param {Element} element */
function tooltipOf(element) {
  if (tagOf(element) === "title") return tidy(element.textContent);
  return firstOf(TOOLTIPS, (name) => tidy(withoutGlyphs(attribute(element, name) ?? "")));
}

/**
 * The tooltip of a wrapper that holds nothing else.
 * @param {Element} element
 */
function tooltipAround(element) {
  const parent = parentOf(element);
  return parent && is(element, ":only-child") ? tooltipOf(parent) : "";
}

/** @param {Element} element */
function iconOf(element) {
  const tag = tagOf(element);
  const named = firstOf(ICON_NAMES, (name) => wordsIn(attribute(element, name)?.split(":").at(-1)));
  if (named) return named;
  if (tag === "use") return wordsIn((attribute(element, "href") ?? attribute(element, "xlink:href"))?.split("#")[1]);
  if (tag.endsWith("-icon") && attribute(element, "name")) return wordsIn(attribute(element, "name"));

  const file = tag === "img" ? /^(?!data:|blob:)[^?#]*?([\w-]+)\.\w+(?:[?#]|$)/.exec(sourceOf(element))?.[1] : "";
  return (
    firstOf(classesOf(element), (name) => wordsIn(ICON_NAMED_BY_CLASS.exec(name)?.slice(1).find(Boolean))) ||
    wordsIn(file)
  );
}

/** @type {(image: Element) => string} */
const sourceOf = (image) => (attribute(image, "src") ?? "").slice(0, 300);

/** @type {(element: Element) => string[]} */
const classesOf = (element) => (attribute(element, "class") ?? "").slice(0, 300).split(/\s+/);

/**
 * Such as "modal close" for `modal__close`. Utility classes, as in `px-2`, and those of a passing state say nothing.
 * @param {Element} element
 */
function purposeInClass(element) {
  const telling = classesOf(element).filter((name) => !/[\d:[]|(^|-)(is|has|mod|bg|text|tw)-/.test(name));
  const names = telling.map(wordsIn).filter((words) => words.length > 3);
  return names.reduce((longest, words) => (words.length > longest.length ? words : longest), "");
}

/**
 * The words of an identifier, such as "delete row" for `btn-deleteRow-17`. One that a tool has made up has none.
 * @param {string | null | undefined} identifier
 */
function wordsIn(identifier) {
  if (!identifier || identifier.length > 100 || /[\da-f]{8}-|^(css|sc|jsx|svelte|radix)-|^[:«_]r/.test(identifier))
    return "";
  const pieces = identifier.split(/[^\p{L}\p{N}]+/u).filter((piece) => !/\d/.test(piece));
  const words = pieces.flatMap((piece) => piece.split(/(?<=\p{Ll})(?=\p{Lu})/u)).map((word) => word.toLowerCase());
  const telling = words.filter((word) => !FILLER.has(word) && (word.length > 2 || /^(up|x|ok|go|no)$/.test(word)));
  return telling.join(" ");
}

/**
 * The nearest line of text on either side, short of another field, looking outward through a few wrappers.
 * @param {Element} element
 * @param {boolean} follows Its caption more often comes after it, as a checkbox's does.
 */
function wordsBeside(element, follows) {
  let inner = element;
  for (let level = 0, outer = parentOf(inner); outer && level < 3; level++, inner = outer, outer = parentOf(outer)) {
    const siblings = childrenOf(outer);
    const place = siblings.indexOf(inner);
    const [before, after] = [siblings.slice(0, place).reverse(), siblings.slice(place + 1)];
    const words = follows
      ? nearestLine(after, false) || nearestLine(before, true)
      : nearestLine(before, true) || labelText(inner.nextElementSibling);
    if (/\p{L}/u.test(words)) return words;
    if (is(outer, "li, tr, form, body")) break;
  }
  return "";
}

/**
 * A whole line, since a part of one might be a part of a secret, which would not be masked.
 * @type {(nodes: Node[], backward: boolean) => string}
 */
function nearestLine(nodes, backward) {
  const pieces = /** @type {string[]} */ ([]);
  const line = () => asWords((backward ? pieces.toReversed() : pieces).join(""));
  for (const [index, node] of nodes.entries()) {
    if (index > NODES_SEARCHED) return "";
    if (isText(node)) pieces.push(dataOf(node));
    if (!isElement(node) || UNDRAWN.has(tagOf(node)) || !isShown(node)) continue;
    if (is(node, NEIGHBOURING_FIELDS) || !isBrief(node)) break;

    const apart = !isInline(node);
    if (apart && line()) break;
    const [start, end] = [/^\s/, /\s$/].map((edge) => (edge.test(node.textContent) ? " " : ""));
    pieces.push(`${start}${plainText(node)}${end}`);
    if (apart && line()) break;
  }
  return line();
}

/** @type {(element: Element) => boolean} */
const isInline = (element) => tagOf(element) !== "br" && flowsInline(styleOf(element).display);

/**
 * Whether it could be a caption: it has no field of its own, and is cheap to read.
 * @param {Element} element
 */
const isBrief = (element) =>
  Element.prototype.getElementsByTagName.call(element, "*")[20] === undefined &&
  !Element.prototype.querySelector.call(element, `${NEIGHBOURING_FIELDS}, [contenteditable]`);
