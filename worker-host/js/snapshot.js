// The outline of one frame. The worker host masks it, joins the frames and writes the snapshot's lines.

import { watch } from "./activity.js";
import { frameIds, listening } from "./discovery.js";
import {
  attribute,
  boxOf,
  childrenOf,
  focused,
  getter,
  is,
  isBare,
  isElement,
  isShown,
  isTag,
  isText,
  lineage,
  shadowOf,
  styleOf,
  tagOf,
} from "./dom.js";
import { labelsOf, shownValue } from "./fields.js";
import { guessName } from "./guesses.js";
import { NAMED_BY_CONTENT, nameOf } from "./names.js";
import { beginWalk, itemsOf, recheck, redoEachTime } from "./parts.js";
import { numbering, refOf } from "./refs.js";
import { CHECKABLE, WIDGETS, isDropDown, isEditor, roleOf, setOf, statesOf } from "./roles.js";
import { standInOf } from "./surfaces.js";
import {
  MAX_DEPTH,
  OPAQUE,
  UNDRAWN,
  clip,
  cutAt,
  dataOf,
  flowsInline,
  generatedAround,
  hidesContent,
  plainText,
  shownText,
  tidy,
  withoutGlyphs,
} from "./text.js";

/**
 * @typedef {object} Entry
 * @property {Element | null} element Absent where there is nothing to act on, and so no ref.
 * @property {string} role
 * @property {string} name
 * @property {boolean} [guessed] The page gave it no name.
 * @property {string} states
 * @property {string} value
 * @property {boolean} interactive
 * @property {Item[]} children
 * @property {{place: string, records: string}} [written] Its records, and the depth and numbering that they have.
 */
/** @typedef {Entry | string} Item */
/** @typedef {{pointer: boolean, muted: boolean, depth: number}} Surroundings */

/** Roles that only style their text, or group rows. */
const TRANSPARENT = setOf("generic code emphasis strong subscript superscript mark time rowgroup");
/** Roles worth a line even with no name and no content. */
const KEPT_EMPTY = setOf("cell gridcell columnheader img separator iframe canvas video audio progressbar meter");
const EMBEDS = setOf("object embed");
const SHOWS_PDF = '[type="application/pdf" i], [src$=".pdf" i], [data$=".pdf" i]';
const VALUED = setOf("textbox searchbox spinbutton combobox slider progressbar meter");
const HANDLED = `[onclick], [ondblclick], [onmousedown], [onmouseup], [onpointerdown], [onpointerup], [oncontextmenu],
  [ondrop], [draggable=true], [tabindex]:not([tabindex^="-"]), [aria-haspopup], [aria-expanded], [controls]`;
const INVITING = "[onclick], [draggable=true], [aria-haspopup], [aria-expanded]";
const CONTAINERS =
  setOf(`application banner complementary contentinfo dialog feed form grid list main menu menubar navigation
  radiogroup region search table tablist tabpanel toolbar tree treegrid`);
/** What these show depends on their state, or on what is around them. */
const IRREGULAR =
  setOf(`html body input select textarea option optgroup label slot iframe frame object embed video audio
  progress meter output details summary table figure fieldset th header footer area`);
const REFERS_ELSEWHERE = '[aria-labelledby], [contenteditable], [inert], [hidden], [style*="content-visibility"]';
const VALUE_LIMIT = 4000;
const [scrollHeight, clientHeight] = [
  getter(Element.prototype, "scrollHeight"),
  getter(Element.prototype, "clientHeight"),
];

/**
 * One record to a line, its fields parted by tabs: mark, depth, role, name, states, ref and text. The mark is "i" for
 * something to act on and "f" for a frame, whose text is then its id. No field holds a tab or a line break.
 * @param {Element | null} top
 */
export function outline(top) {
  watch(document);
  beginWalk();
  const items = top ? itemsOf(top, { pointer: false, muted: false, depth: 0 }, collect) : [];
  return write(joinText(items), 0, lineage(focused()));
}

/**
 * The readable text. A frame is a line of its own: a tab, then its id.
 * @param {Element | null} top
 */
export function readable(top) {
  if (!top) return "";
  const frames = /** @type {string[]} */ ([]);
  // The page cannot guess the marker, so its text cannot pass for a frame.
  const marker = String(crypto.getRandomValues(new BigUint64Array(1))[0]);
  const text = shownText(top, (element) => {
    const frameId = frameIds.get(element);
    if (frameId !== undefined) return isShown(element) ? `\n${marker}:${frames.push(frameId) - 1}\n` : "";
    const field = /^(input|textarea|select)$/.test(tagOf(element)) || isEditor(element);
    const role = field ? roleOf(element) : "";
    return VALUED.has(role) && isShown(element) ? ` ${shownValue(element, role)} ` : undefined;
  });
  return text.replace(new RegExp(`${marker}:(\\d+)`, "g"), (_, index) => `\t${frames[index]}`);
}

/**
 * Whatever this reads beyond the element's own markup, display, visibility and cursor, it tells `parts.js` of.
 * @param {import("./parts.js").KeptPart} part
 */
function collect({ element, items, around, style, display, visibility, cursor }) {
  const tag = tagOf(element);
  if (IRREGULAR.has(tag) || tag.includes("-")) redoEachTime();
  if (tag === "input" && (display === "none" || visibility !== "visible") && standInOf(element))
    return void items.push(named(entry(element, roleOf(element), true, [])));
  if ((display === "none" && tag !== "area") || UNDRAWN.has(tag) || around.depth > MAX_DEPTH) return;
  if (tag === "br") return void items.push(" ");
  const plain = isBare(element);
  if (!plain && is(element, REFERS_ELSEWHERE)) redoEachTime();
  if (tag === "button") recheck(isDisabledControl, element);
  if (tag === "button" && recheck(hasLabel, element)) redoEachTime();
  if (!plain && (attribute(element, "inert") !== null || hidesContent(element, style))) return;

  if (EMBEDS.has(tag) && !frameIds.has(element) && is(element, SHOWS_PDF)) {
    const address = shortUrl(tidy(attribute(element, "src") ?? attribute(element, "data") ?? ""));
    return void items.push({ ...entry(element, "document", false, []), value: `A PDF. Navigate to it: ${address}` });
  }

  const visible = visibility === "visible";
  const role = EMBEDS.has(tag) && frameIds.has(element) ? "iframe" : roleOf(element);
  const widget = WIDGETS.has(role);
  const pointer = widget || cursor === "pointer";
  const muted = around.muted || (!plain && attribute(element, "aria-hidden") === "true");
  const control = tag === "label" && isTag(element, "label") ? element.control : null;
  const page = tag === "html" || tag === "body";
  const handled = (pointer && !around.pointer) || listening.has(element) || (!plain && is(element, HANDLED));
  const clickable = !widget && !page && !control && handled;
  const interactive = widget || clickable;

  const children = /** @type {Item[]} */ ([]);
  const valued = VALUED.has(role) && (role !== "combobox" || OPAQUE.has(tag) || isEditor(element));
  if (VALUED.has(role)) redoEachTime();
  const shadow = shadowOf(element);
  if (shadow) watch(shadow);
  if (tag === "select" && isTag(element, "select")) {
    for (const option of element.options) if (!option.hidden) children.push(optionEntry(option, isDropDown(element)));
  } else if (!OPAQUE.has(tag) && role !== "iframe") {
    const within = { pointer, muted, depth: around.depth + 1 };
    let leaf = true;
    for (const child of childrenOf(element)) {
      if (isElement(child)) {
        leaf = false;
        for (const item of itemsOf(child, within, collect)) children.push(item);
      } else if (visible && !muted && isText(child)) children.push(dataOf(child));
    }
    // Only here, since asking every element would double the cost of a page whose style sheets cannot be read.
    const edges = leaf && !widget && !muted && generatedAround(element);
    if (edges) {
      children.unshift(wordsOnly(edges[0]));
      children.push(wordsOnly(edges[1]));
    }
  }
  // A styled label stands in for the input that it hides.
  if (control && visible && is(control, "[type=checkbox], [type=radio], [type=file]") && !isShown(control)) {
    items.push(named(entry(control, roleOf(control), true, [])));
  }

  const inline = flowsInline(display);
  const transparent = TRANSPARENT.has(role);
  const scrolls = transparent && !inline && !page && recheck(isScrollable, element);
  const stands =
    interactive ||
    scrolls ||
    role === "iframe" ||
    (!muted && (!transparent || (!plain && attribute(element, "aria-label"))));
  const holdsText =
    !inline &&
    !page &&
    !display.startsWith("inline") &&
    children.some((child) => typeof child === "string" && child.trim());
  if (!visible || !(stands || holdsText)) {
    if (!inline) items.push(" ");
    for (const child of children) items.push(child);
    if (!inline) items.push(" ");
    return;
  }

  const made = entry(element, transparent ? "generic" : role, interactive || scrolls, joinText(children));
  // Most listeners are on wrappers and containers, and wait for what happens to the controls within.
  const onlyListens = clickable && (!pointer || around.pointer) && (plain || !is(element, INVITING));
  if (onlyListens || (clickable && muted)) redoEachTime();
  const idle = onlyListens && !scrolls && isNoControl(element, made);
  const needless = transparent || (made.children.length === 0 && !CONTAINERS.has(role));
  if (idle && needless && isMereWrapper(element, made)) return void items.push(" ", ...made.children, " ");
  if (idle) made.interactive = false;
  else if (clickable) made.states += " [cursor=pointer]";
  if (scrolls) made.states += " [scrollable]";
  if (clickable && muted && !made.name) made.value = clip(tidy(withoutGlyphs(plainText(element))), 100);
  if (valued) made.value = clip(tidy(shownValue(element, role) ?? ""), VALUE_LIMIT);
  if (/^(button|link)$/.test(role) && isOnlyItsFace(made)) made.children = [];
  if (valued || (NAMED_BY_CONTENT.has(role) && repeatsName(made))) made.children = controlsIn(made.children);
  if (interactive || scrolls || made.name || made.value || made.children.length > 0 || KEPT_EMPTY.has(role))
    items.push(interactive && !idle ? named(made) : made);
  else items.push(" ");
}

/** @type {(element: Element) => boolean} */
const isScrollable = (element) =>
  /auto|scroll/.test(styleOf(element).overflowY) && scrollHeight(element) > clientHeight(element);

/** @type {(element: Element) => boolean} */
const isDisabledControl = (element) => is(element, ":disabled");

/** @type {(element: Element) => boolean} */
const hasLabel = (element) => labelsOf(element).length > 0;

/**
 * Gives a guessed name to a control that nothing in its lines would tell from another.
 * @param {Entry} made
 */
function named(made) {
  const { element, role, name, value, children } = made;
  const isItsText = children.length === 1 && typeof children[0] === "string";
  if (name || !element || (!VALUED.has(role) && (value || isItsText))) return made;
  redoEachTime();
  made.name = guessName(element, role);
  made.guessed = made.name !== "";
  return made;
}

/**
 * Whether an element that has a listener is nothing to press by itself: it has no size, or it holds controls and is
 * either a part of the page's structure or shows nothing else.
 * @type {(element: Element, made: Entry) => boolean}
 */
function isNoControl(element, { role, children }) {
  if (children.length === 0) {
    const decorates = role === "separator" || is(element, "[role=presentation], [role=none]");
    return decorates || !hasExtent(element) || (CONTAINERS.has(role) && role !== "menu");
  }
  if (tagOf(element) === "slot") return true;
  return holdsControl(children) && (CONTAINERS.has(role) || !showsMore(children));
}

/**
 * One with room of its own keeps its line, since it may take a drop or have a context menu.
 * @type {(element: Element, made: Entry) => boolean}
 */
function isMereWrapper(element, { name, children }) {
  const [only, second] = children;
  if (!only || tagOf(element) === "slot") return true;
  if (second || typeof only === "string" || !only.element || (name && name !== only.name)) return false;
  const [outer, inner] = [boxOf(element), boxOf(only.element)];
  return outer.width * outer.height <= 2 * inner.width * inner.height;
}

/**
 * Whether all that a button shows is one thing with a listener of its own, which a press on the button reaches too.
 * @param {Entry} made
 */
function isOnlyItsFace({ children: [only, second] }) {
  const face = !second && typeof only === "object" && only.role === "generic" && only.guessed;
  return face && only.children.length === 0;
}

/** @type {(element: Element) => boolean} */
function hasExtent(element) {
  const { width, height } = boxOf(element);
  return (width > 0 && height > 0) || childrenOf(element).some((child) => isElement(child) && hasExtent(child));
}

/** @type {(items: Item[]) => boolean} */
const holdsControl = (items) =>
  items.some((item) => typeof item !== "string" && (item.interactive || holdsControl(item.children)));

/** @type {(items: Item[]) => boolean} Whether there are words or pictures outside of controls and of structure. */
const showsMore = (items) =>
  items.some((item) =>
    typeof item === "string"
      ? /[\p{L}\p{N}]/u.test(item)
      : !item.interactive && !CONTAINERS.has(item.role) && (item.role === "img" || showsMore(item.children)),
  );

/** @type {(text: string) => string} Generated content, unless it is only an icon or a separator. */
const wordsOnly = (text) => (/[\p{L}\p{N}\p{Sc}%]/u.test(text) ? text : "");

/** @type {(element: Element, role: string, interactive: boolean, children: Item[]) => Entry} */
function entry(element, role, interactive, children) {
  const chosen = role === "button" && isTag(element, "input") ? tidy(shownValue(element, role) ?? "") : "";
  return {
    element,
    role,
    name: nameOf(element, role),
    states: statesOf(element, role),
    value: chosen,
    interactive,
    children,
  };
}

/** @type {(option: HTMLOptionElement, folded: boolean) => Entry} */
function optionEntry(option, folded) {
  return { ...entry(option, "option", true, []), element: folded ? null : option };
}

/** @type {(items: Item[]) => string} */
const textIn = (items) =>
  items
    .map((item) => (typeof item === "string" ? item : (!item.guessed && item.name) || textIn(item.children)))
    .join("");

/** @param {Entry} made */
function repeatsName({ name, children, role }) {
  if (children.length === 1 && children[0] === name) return true;
  return (
    (CHECKABLE.has(role) && children.length === 0) ||
    name.replaceAll(" ", "").includes(textIn(children).replaceAll(" ", ""))
  );
}

/** @type {(items: Item[]) => Item[]} */
const controlsIn = (items) =>
  items.flatMap((item) =>
    typeof item === "string" ? [] : item.interactive || item.role === "iframe" ? [item] : controlsIn(item.children),
  );

/**
 * Joins neighbouring pieces of text, and drops those that are only space.
 * @param {Item[]} items
 */
function joinText(items) {
  const joined = /** @type {Item[]} */ ([]);
  let text = "";
  for (let index = 0; index <= items.length; index++) {
    const item = items[index];
    if (typeof item === "string") {
      text += item;
      continue;
    }
    if (text && (text = tidy(withoutGlyphs(text)))) joined.push(text);
    text = "";
    if (item) joined.push(item);
  }
  return joined;
}

/**
 * The records, each with its line break.
 * @type {(items: Item[], depth: number, focus: Element[]) => string} `focus` is the focused element and its ancestors.
 */
function write(items, depth, focus) {
  const place = numbering.prefix + depth;
  let records = "";
  for (const item of items) {
    if (typeof item === "string") records += `\t${depth}\ttext\t\t\t\t${item}\n`;
    else if (item.element && focus.includes(item.element)) records += recordsOf(item, depth, focus);
    else {
      if (item.written?.place !== place) item.written = { place, records: recordsOf(item, depth, focus) };
      records += item.written.records;
    }
  }
  return records;
}

/** @type {(made: Entry, depth: number, focus: Element[]) => string} */
function recordsOf({ element, role, name, guessed, states, value, interactive, children }, depth, focus) {
  const frameId = role === "iframe" && element ? frameIds.get(element) : undefined;
  const onlyText = !value && children.length === 1 && typeof children[0] === "string" ? children[0] : "";
  const flags = `${guessed ? " [guessed]" : ""}${states}${element === focus[0] && !frameId ? " [active]" : ""}`;
  const mark = frameId ? "f" : interactive ? "i" : "";
  const ref = element ? refOf(element) : "";
  let records = `${mark}\t${depth}\t${role}\t${name}\t${flags}\t${ref}\t${frameId ?? (value || onlyText)}\n`;

  const href = role === "link" && element && attribute(element, "href");
  if (href) records += `\t${depth + 1}\t/url\t\t\t\t${shortUrl(tidy(href))}\n`;
  return onlyText ? records : records + write(children, depth + 1, focus);
}

/** @param {string} url */
function shortUrl(url) {
  return url.length <= 300 ? url : cutAt(url, url.slice(0, 300).replace(/[^/?&#,]*$/, "").length);
}
