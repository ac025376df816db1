// Lists all that a document shows, and the state of its controls, in one walk. `changes.js` compares two such lists.

import { attribute, childrenOf, getter, is, isBare, isElement, isShown, isTag, isText, styleOf, tagOf } from "./dom.js";
import { labelsOf, valueOf } from "./fields.js";
import { CHECKABLE, isEditor, roleOf, setOf } from "./roles.js";
import { MAX_DEPTH, OPAQUE, UNDRAWN, dataOf, flowsInline, generated, hidesContent, mayGenerate, tidy } from "./text.js";

/**
 * An element and where it stood, which stays known after the page has removed it.
 * @typedef {object} Place
 * @property {Element} element
 * @property {Place | null} parent
 * @property {Place | null} float The nearest at or above it that is drawn over the page.
 *
 * @typedef {"text" | "control" | "time" | "icon" | "image" | "frame" | "state" | "style" | "field"} PartKind
 *
 * @typedef {object} Part One thing on show.
 * @property {PartKind} kind
 * @property {string} text What a person reads; for a field, its value.
 * @property {string} detail What else identifies it, such as where a link leads.
 * @property {Place} place
 *
 * @typedef {object} Survey
 * @property {Part[]} parts In the order of rendering.
 * @property {Set<Element>} hidden The tops of what is not shown.
 *
 * @typedef {{kind: PartKind, text: string, detail: string, place: Place}} OpenLine
 */

const FIELD_ROLES = new Set([...CHECKABLE, ...setOf("textbox searchbox combobox spinbutton slider")]);
const CONTROL_ROLES = setOf("button link menuitem");
const FRAME_TAGS = setOf("iframe frame object embed");
const TIME_TAGS = setOf("time relative-time time-ago local-time time-until");
const CHOOSABLE_TAGS = setOf("tr td li");
const STATE_ATTRIBUTES = setOf(`aria-selected aria-pressed aria-expanded aria-current aria-sort data-state data-selected
  data-active data-checked data-current selected checked active`);
const UNSET_STATES = setOf("false closed inactive unchecked off none delayed-open instant-open");
const SELECTED_CLASS =
  /(^|[-_])(is|ui)?(selected|active|current|checked|chosen|picked|marked|highlight(ed)?|sel|on)($|[-_])/i;
/** Classes that follow the pointer, the focus, scrolling, loading or an animation. */
const PASSING_CLASS =
  /hover|focus|ripple|anim|transition|fade|enter|leave|appear|load|lazy|stick|stuck|scroll|visible|in-?view|pulse|blink|flash|spin|sav(ed|ing)|dirty|pristine|touched|valid|tooltip/i;
const ICON_CLASS = /(^|[\s_-])(icons?|material-symbols|fa[srb]?|octicon|glyphicon)($|[\s_-])/i;
/** Parameters that sign an image's address or defeat a cache. */
const IMAGE_NOISE = /^(_|t|ts|v|cb|time(stamp)?|expires?|sig(nature)?|token|policy|key-pair-id|x-(amz|goog)-.*)$/i;

const BACKGROUND_URL = /url\(["']?([^"')]+)/;

const { hasChildNodes } = Node.prototype;
const { getAttributeNames } = Element.prototype;
const elementBefore = getter(Element.prototype, "previousElementSibling");
const elementAfter = getter(Element.prototype, "nextElementSibling");

/**
 * @param {string} exempt A selector for what to leave out.
 * @param {Element[]} sent Fields that count even if they are not shown.
 * @returns {Survey}
 */
export function survey(exempt, sent) {
  const parts = /** @type {Part[]} */ ([]);
  const hidden = /** @type {Set<Element>} */ (new Set());
  const listed = /** @type {Set<Element>} */ (new Set());

  /** @param {OpenLine} line */
  const endLine = (line) => {
    const text = line.text && tidy(line.text);
    if (text || line.detail) parts.push({ kind: line.kind, text, detail: line.detail, place: line.place });
    line.text = line.detail = "";
  };
  /** @type {(field: Element, place: Place) => void} */
  const addField = (field, place) => {
    const text = listed.has(field) ? undefined : valueOf(field, roleOf(field));
    listed.add(field);
    if (text !== undefined) parts.push({ kind: "field", text, detail: sendingOf(field), place });
  };

  /** @type {(element: Element, parent: Place | null, outer: OpenLine, depth: number) => void} */
  const visit = (element, parent, outer, depth) => {
    const tag = tagOf(element);
    if (UNDRAWN.has(tag) || depth > MAX_DEPTH) return;
    const style = styleOf(element);
    const display = style.display;
    const bare = isBare(element);
    if (display === "none" || (!bare && hidesContent(element, style))) return void hidden.add(element);
    if (is(element, exempt)) return;
    if (tag === "br") return endLine(outer);

    const visible = style.visibility === "visible";
    if (!visible) hidden.add(element);
    const inline = flowsInline(display);
    const spaced = display === "table-cell" || display.startsWith("inline-");
    const block = !inline && !spaced;
    /** @type {Place} */
    const place = { element, parent, float: parent?.float ?? null };
    if (block && /^(absolute|fixed)$/.test(style.position)) place.float = place;
    // What floats does not break the line in which it stands.
    if (block && place.float !== place) endLine(outer);

    const role = bare ? "" : (attribute(element, "role") ?? "");
    const native = tag === "input" || tag === "select" || tag === "textarea";
    const editor = (!bare || tag === "body") && isEditor(element);
    if (visible && (native || editor || FIELD_ROLES.has(role))) addField(element, place);
    if (tag === "label" && visible && isTag(element, "label") && element.control && isFieldOnShow(element.control))
      if (!isShown(element.control)) addField(element.control, { ...place, element: element.control, parent: place });
    if (visible && !bare && !native) addStates(place, tag, parts);
    const label =
      (tag === "button" || tag === "a" || role === "img" || CONTROL_ROLES.has(role)) &&
      attribute(element, "aria-label");
    if (visible && label) parts.push({ kind: "control", text: tidy(label), detail: "", place });
    const picture = visible && pictureOf(element, tag, bare);
    if (picture) parts.push({ ...picture, place });
    if (editor || OPAQUE.has(tag)) return;

    const kind = lineKindOf(element, tag, role, bare);
    const own = kind !== null || block;
    const detail = visible && kind ? detailOf(element, kind) : "";
    const line = own
      ? { kind: kind ?? (outer.kind === "control" ? "control" : "text"), text: "", detail, place }
      : outer;
    if (spaced) outer.text += " ";
    const generates = visible && mayGenerate(element);
    if (generates) line.text += generated(element, "::before");
    for (const child of childrenOf(element)) {
      if (isElement(child)) visit(child, place, line, depth + 1);
      else if (visible && isText(child)) line.text += dataOf(child);
    }
    if (generates) line.text += generated(element, "::after");
    if (own) endLine(line);
    if (spaced) outer.text += " ";
  };

  const element = document.documentElement;
  const top = { element, parent: null, float: null };
  if (element) visit(element, null, { kind: "text", text: "", detail: "", place: top }, 0);
  for (const field of sent) addField(field, { ...top, element: field });
  return { parts, hidden };
}

/**
 * A styled label stands in for the box that it hides.
 * @type {(field: Element) => boolean}
 */
export const isFieldOnShow = (field) =>
  isShown(field) || (is(field, "[type=checkbox], [type=radio], [type=file]") && labelsOf(field).some(isShown));

/**
 * Controls, times, icons and statuses are parts of their own, so that one can come or go without changing its line.
 * @type {(element: Element, tag: string, role: string, bare: boolean) => PartKind | null}
 */
function lineKindOf(element, tag, role, bare) {
  if (tag === "button" || tag === "a" || CONTROL_ROLES.has(role)) return "control";
  if (TIME_TAGS.has(tag)) return "time";
  if (bare) return null;
  const names = tag === "span" ? `${attribute(element, "id")} ${attribute(element, "class")}` : "";
  if (role === "tooltip" || /auto.?sav|sav(e|ing).?(stat|indicator)/i.test(names)) return "text";
  if (attribute(element, "datetime") !== null) return "time";
  return (tag === "i" || tag === "span") && ICON_CLASS.test(attribute(element, "class") ?? "") ? "icon" : null;
}

/** @type {(element: Element, kind: PartKind) => string} */
function detailOf(element, kind) {
  if (kind === "time") return attribute(element, "datetime") ?? "";
  if (kind === "icon") return steadyClasses(element).join(" ");
  return kind === "control" ? (attribute(element, "href")?.split(/[?#]/)[0] ?? "") : "";
}

/**
 * What an element shows other than by its text.
 * @param {Element} element
 * @param {string} tag
 * @param {boolean} bare
 * @returns {Omit<Part, "place"> | null}
 */
function pictureOf(element, tag, bare) {
  if (tag === "svg") {
    const shape = element.querySelector("use, path, image");
    const drawn = shape && (attribute(shape, "href") ?? attribute(shape, "xlink:href") ?? attribute(shape, "d"));
    return { kind: "icon", text: attribute(element, "aria-label") ?? "", detail: drawn?.slice(0, 200) ?? "" };
  }
  if (bare) return null;
  if (tag === "input" && isTag(element, "input") && /^(submit|button|reset)$/.test(element.type))
    return { kind: "control", text: element.value, detail: "" };
  if (FRAME_TAGS.has(tag)) {
    // A frame without a size only carries messages or counts visits.
    const sized = element.clientWidth > 2 && element.clientHeight > 2;
    return sized ? { kind: "frame", text: "", detail: attribute(element, "src")?.split(/[?#]/)[0] ?? "" } : null;
  }
  if (tag === "img" || tag === "video") {
    // A lazy image has a stand-in until it is scrolled into view.
    const source = attribute(element, "data-src") ?? attribute(element, "src") ?? attribute(element, "srcset") ?? "";
    return { kind: "image", text: tidy(attribute(element, "alt") ?? ""), detail: imageIdentity(source) };
  }
  // Reading a style is dear, and what has content of its own seldom has more than a pattern behind it.
  const inline = BACKGROUND_URL.exec(attribute(element, "style") ?? "")?.[1];
  const source =
    inline ?? (hasChildNodes.call(element) ? "" : BACKGROUND_URL.exec(styleOf(element).backgroundImage)?.[1]);
  return source && !OPAQUE.has(tag)
    ? { kind: inline ? "image" : "icon", text: "", detail: imageIdentity(source) }
    : null;
}

/** @param {string} source */
function imageIdentity(source) {
  const [path = "", query] = source.split("?", 2);
  const kept = query?.split("&").filter((pair) => !IMAGE_NOISE.test(pair.split("=")[0] ?? ""));
  return kept?.length ? `${path}?${kept.join("&")}` : path;
}

/**
 * Adds what marks an element as selected, pressed, open or current. Among siblings of one kind, any class may.
 * @type {(place: Place, tag: string, parts: Part[]) => void}
 */
function addStates(place, tag, parts) {
  const { element } = place;
  const states = [];
  for (const name of getAttributeNames.call(element)) {
    const value = STATE_ATTRIBUTES.has(name) ? (attribute(element, name) ?? "") : "false";
    if (!UNSET_STATES.has(value)) states.push(`${name}${value && value !== "true" ? `=${value}` : ""}`);
  }
  const classes = tag === "html" || tag === "body" ? [] : steadyClasses(element);
  states.push(...classes.filter((name) => SELECTED_CLASS.test(name.replace(/([a-z])([A-Z])/g, "$1-$2"))));
  if (states.length > 0) parts.push({ kind: "state", text: states.sort().join(" "), detail: "", place });

  const paint = attribute(element, "style")?.match(/\b(background|outline|border)(-color)?:[^;]*/g) ?? [];
  if (classes.length + paint.length > 0 && isOneOfSeveral(element, tag, classes[0]))
    parts.push({ kind: "style", text: [...classes.sort(), ...paint].join(" "), detail: "", place });
}

/** @type {(element: Element) => string[]} */
const steadyClasses = (element) =>
  attribute(element, "class")
    ?.split(/\s+/)
    .filter((name) => name && !PASSING_CLASS.test(name)) ?? [];

/** @type {(element: Element, tag: string, firstClass: string | undefined) => boolean} */
function isOneOfSeveral(element, tag, firstClass) {
  if (CHOOSABLE_TAGS.has(tag) || /^(row|gridcell|option|tab|treeitem|listitem)$/.test(attribute(element, "role") ?? ""))
    return true;
  return [elementBefore(element), elementAfter(element)].some((sibling) => {
    if (!sibling || tagOf(sibling) !== tag) return false;
    const classes = steadyClasses(sibling);
    return classes.length === 0 || firstClass === undefined || classes.includes(firstClass);
  });
}

/**
 * Under what name a field is sent, and what it sends where that is not what it shows.
 * @param {Element} field
 */
function sendingOf(field) {
  const input = isTag(field, "input") ? field : null;
  const sends = isTag(field, "select")
    ? [...field.selectedOptions].map((option) => option.value)
    : input?.files
      ? [...input.files].map((file) => [file.size, file.type, file.lastModified])
      : input && /^(checkbox|radio)$/.test(input.type) && input.value;
  return JSON.stringify([attribute(field, "name"), attribute(field, "form"), is(field, ":disabled"), sends]);
}
