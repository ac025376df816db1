// Accessible names, computed as Chromium does: by the accname algorithm, with HTML's own rules.

import { attribute, childrenOf, getter, isBare, isElement, isShown, isTag, isText, styleOf, tagOf } from "./dom.js";
import { labelsOf, placeholderOf, shownValue } from "./fields.js";
import { CHECKABLE, TEXT_ROLES, roleOf, setOf } from "./roles.js";
import {
  MAX_DEPTH,
  OPAQUE,
  UNDRAWN,
  clip,
  dataOf,
  flowsInline,
  generatedAround,
  quote,
  tidy,
  withoutGlyphs,
} from "./text.js";

export const NAME_LIMIT = 300;
export const NAMED_BY_CONTENT = new Set([
  ...CHECKABLE,
  ...setOf("button link heading menuitem option tab treeitem tooltip"),
]);
/** Containers whose content is no part of the name of an element around them. */
const KEEPS_CONTENT = setOf(`alert alertdialog application article banner complementary contentinfo dialog document feed
  figure grid img log main menu menubar navigation search tablist tabpanel toolbar tree treegrid`);
const CAPTIONS = new Map([
  ["fieldset", "legend"],
  ["table", "caption"],
  ["figure", "figcaption"],
  ["svg", "title"],
]);
const labelledBy = getter(Element.prototype, "ariaLabelledByElements");
const LABELABLE = setOf("input select textarea button meter progress output");
const BUTTON_DEFAULTS = new Map([
  ["submit", "Submit"],
  ["reset", "Reset"],
  ["image", "Submit"],
  ["file", "Choose File"],
]);

/** @type {(tag: string) => boolean} */
const isLabelable = (tag) => LABELABLE.has(tag) || tag.includes("-");

/**
 * @typedef {object} Traversal
 * @property {Element[]} path The elements being named, so that a cycle of labels ends.
 * @property {boolean} referenced Within aria-labelledby, which is not followed twice.
 * @property {boolean} hidden Within a label that is itself hidden, whose hidden content therefore counts.
 */

/**
 * @param {Element} element
 * @param {string} role
 */
export function nameOf(element, role) {
  const tag = tagOf(element);
  if (!NAMED_BY_CONTENT.has(role) && isBare(element) && !isLabelable(tag) && !CAPTIONS.has(tag)) return "";
  const walk = { path: [element], referenced: false, hidden: false };
  const name =
    tidy(withoutGlyphs(givenName(element, walk))) ||
    (NAMED_BY_CONTENT.has(role) ? tidy(withoutGlyphs(contentOf(element, walk))) : "") ||
    tidy(attribute(element, "title") ?? "") ||
    (TEXT_ROLES.has(role) ? tidy(placeholderOf(element) ?? attribute(element, "aria-placeholder") ?? "") : "");
  return clip(name, NAME_LIMIT);
}

/**
 * The name, or for an element that has none, its text.
 * @param {Element} element
 * @param {string} role
 */
export function captionOf(element, role) {
  const name = nameOf(element, role);
  if (name || TEXT_ROLES.has(role) || /^(body|html)$/.test(tagOf(element))) return name;
  return clip(tidy(withoutGlyphs(contentOf(element, { path: [element], referenced: false, hidden: false }))), 100);
}

/**
 * An element, for use in a sentence.
 * @param {Element} element
 */
export function describe(element) {
  const role = roleOf(element);
  const caption = captionOf(element, role);
  return `${role === "generic" ? `<${clip(tagOf(element), 40)}>` : role}${caption && ` ${quote(caption)}`}`;
}

/**
 * @param {Element} element
 * @param {Traversal} walk
 * @returns {string}
 */
function givenName(element, walk) {
  const ids = walk.referenced ? null : attribute(element, "aria-labelledby");
  if (ids !== null) {
    const name = (labelledBy(element) ?? [])
      .map((label) => partOf(label, { path: [], referenced: true, hidden: !isShown(label) }))
      .join(" ");
    if (name.trim()) return name;
  }
  const label = attribute(element, "aria-label");
  if (label?.trim()) return label;
  const tag = tagOf(element);
  if (isLabelable(tag)) {
    const name = labelsOf(element)
      .map((label) => partOf(label, { ...walk, hidden: !isShown(label) }))
      .join(" ");
    if (name.trim()) return name;
  }
  if (tag === "input" && isTag(element, "input") && roleOf(element) === "button") {
    const own = element.type === "file" ? null : (attribute(element, "alt") ?? attribute(element, "value"));
    return own ?? BUTTON_DEFAULTS.get(element.type) ?? "";
  }
  if (tag === "img" || tag === "area") return attribute(element, "alt") ?? "";
  if (tag === "optgroup" || tag === "option")
    return attribute(element, "label") ?? (tag === "option" ? element.textContent : "");
  const captionTag = CAPTIONS.get(tag);
  const caption = captionTag && [...element.children].find((child) => tagOf(child) === captionTag);
  return caption ? contentOf(caption, walk) : "";
}

/**
 * What an element adds to the name of another.
 * @param {Element} element
 * @param {Traversal} outer
 * @returns {string}
 */
function partOf(element, outer) {
  const tag = tagOf(element);
  if (outer.path.includes(element) || outer.path.length > MAX_DEPTH || UNDRAWN.has(tag)) return "";
  const style = styleOf(element);
  const display = style.display;
  if (!outer.hidden && (display === "none" || attribute(element, "aria-hidden") === "true")) return "";
  if (tag === "br") return " ";
  const walk = { ...outer, path: [...outer.path, element] };
  const visible = outer.hidden || style.visibility === "visible";
  const role = roleOf(element);
  if (visible) {
    const embedded = TEXT_ROLES.has(role) || role === "slider" || tag === "select";
    const own = (embedded && shownValue(element, role)) || givenName(element, walk);
    if (own.trim()) return ` ${own} `;
  }
  const closed =
    outer.path.length > 0 && (KEEPS_CONTENT.has(role) || (role === "group" && attribute(element, "role") !== null));
  const content = closed ? "" : contentOf(element, walk, visible);
  const title = visible && role !== "generic" && !content.trim() && attribute(element, "title");
  if (title) return ` ${title} `;
  return flowsInline(display) ? content : ` ${content} `;
}

/**
 * @param {Element} element
 * @param {Traversal} walk
 */
function contentOf(element, walk, visible = true) {
  if (OPAQUE.has(tagOf(element))) return "";
  let text = "";
  for (const child of childrenOf(element)) {
    if (isElement(child)) text += partOf(child, walk);
    else if (visible && isText(child)) text += dataOf(child);
  }
  return generatedAround(element)?.join(text) ?? text;
}
