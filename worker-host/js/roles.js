// ARIA roles and states, as Chromium assigns them.

import { listening } from "./discovery.js";
import { attribute, is, isBare, isTag, lineage, parentOf, tagOf } from "./dom.js";

/** @type {(words: string) => Set<string>} */
export const setOf = (words) => new Set(words.trim().split(/\s+/));

export const CHECKABLE = setOf("checkbox radio switch menuitemcheckbox menuitemradio");
export const TEXT_ROLES = setOf("textbox searchbox spinbutton combobox");
/** The roles of things to act on. */
export const WIDGETS = new Set([
  ...CHECKABLE,
  ...TEXT_ROLES,
  ...setOf("button link listbox menuitem option slider tab treeitem"),
]);

const KNOWN_ROLES = new Set([
  ...WIDGETS,
  ...setOf(`alert alertdialog application article banner blockquote caption cell code columnheader complementary
    contentinfo definition deletion dialog document emphasis feed figure form generic grid gridcell group heading img
    insertion list listitem log main mark marquee math menu menubar meter navigation note paragraph progressbar
    radiogroup region row rowgroup rowheader scrollbar search separator status strong subscript superscript table
    tablist tabpanel term time timer toolbar tooltip tree treegrid`),
]);

const ROLE_SYNONYMS = new Map([
  ["image", "img"],
  ["directory", "list"],
  ...["backlink", "biblioref", "glossref", "noteref"].map((name) => /** @type {const} */ ([`doc-${name}`, "link"])),
]);

/** @type {(pairs: string) => Map<string, string>} */
const table = (pairs) => new Map([...setOf(pairs)].map((pair) => /** @type {[string, string]} */ (pair.split(":"))));

const ROLES_BY_TAG = table(`article:article aside:complementary blockquote:blockquote button:button caption:caption
  dd:definition del:deletion details:group dialog:dialog dt:term fieldset:group figure:figure form:form h1:heading
  h2:heading h3:heading h4:heading h5:heading h6:heading hr:separator iframe:iframe frame:iframe ins:insertion
  li:listitem main:main math:math menu:list meter:meter nav:navigation ol:list optgroup:group option:option
  output:status p:paragraph progress:progressbar s:deletion search:search table:table td:cell textarea:textbox tr:row
  ul:list canvas:canvas video:video audio:audio`);

const ROLES_BY_INPUT_TYPE = table(`button:button submit:button reset:button image:button file:button checkbox:checkbox
  radio:radio range:slider number:spinbutton search:searchbox`);

export const EDITABLE = '[contenteditable=""], [contenteditable="true" i], [contenteditable="plaintext-only" i]';

/**
 * @typedef {EventTarget & {text: string, updateSelection: (start: number, end: number) => void}} EditContext
 * @type {(element: Element & {editContext?: EditContext}) => EditContext | undefined} A form's is a field of that name.
 */
export const editContextOf = ({ editContext }) =>
  editContext && "updateSelection" in editContext ? editContext : undefined;

/**
 * Whether it is the top of a rich-text editor.
 * @param {Element} element
 */
export function isEditor(element) {
  if (editContextOf(element)) return true;
  if (attribute(element, "contenteditable") === null) return tagOf(element) === "body" && document.designMode === "on";
  const parent = parentOf(element);
  return is(element, EDITABLE) && !(parent && is(parent, ":read-write"));
}

/** @param {Element} element */
export function roleOf(element) {
  const given = attribute(element, "role");
  if (given === null) return nativeRole(element);
  for (const token of given.toLowerCase().split(/\s+/)) {
    const role = ROLE_SYNONYMS.get(token) ?? token;
    if (KNOWN_ROLES.has(role)) return role;
    if (role === "none" || role === "presentation") {
      // What can take the focus cannot give up its role.
      const native = nativeRole(element);
      return WIDGETS.has(native) || native === "iframe" || attribute(element, "tabindex") !== null ? native : "generic";
    }
  }
  return nativeRole(element);
}

/** @param {Element} element */
function nativeRole(element) {
  if (isEditor(element)) return "textbox";
  const tag = tagOf(element);
  switch (tag) {
    case "a":
    case "area":
      return is(element, ":any-link, a[onclick]") || listening.has(element) ? "link" : "generic";
    case "input": {
      if (!isTag(element, "input")) return "generic";
      if (element.type === "checkbox" && attribute(element, "switch") !== null) return "switch";
      const suggests = element.list !== null && /^(text|search|email|tel|url|number)$/.test(element.type);
      return suggests ? "combobox" : (ROLES_BY_INPUT_TYPE.get(element.type) ?? "textbox");
    }
    case "select":
      return isTag(element, "select") && isDropDown(element) ? "combobox" : "listbox";
    case "img":
      return attribute(element, "alt") === "" && !hasOwnName(element) ? "generic" : "img";
    case "svg":
      return hasOwnName(element) || element.querySelector(":scope > title") ? "img" : "generic";
    case "summary":
      return is(element, "details > summary:first-of-type") ? "button" : "generic";
    case "section":
      return hasOwnName(element) ? "region" : "generic";
    case "header":
    case "footer":
      if (is(element, ":is(article, aside, main, nav, section) *")) return "generic";
      return tag === "header" ? "banner" : "contentinfo";
    case "th":
      return is(element, "[scope^=row], :not([scope^=col], thead *):has(~ td)") ? "rowheader" : "columnheader";
    default:
      return ROLES_BY_TAG.get(tag) ?? "generic";
  }
}

/** @type {(element: Element) => boolean} */
const hasOwnName = (element) => is(element, "[aria-label], [aria-labelledby], [title]");

/** @type {(select: HTMLSelectElement) => boolean} */
export const isDropDown = (select) => !select.multiple && select.size <= 1;

/** @param {Element} element */
export function isDisabled(element) {
  return lineage(element).some((at) => attribute(at, "aria-disabled") === "true" || is(at, ":disabled:not(fieldset)"));
}

/**
 * @param {Element} element
 * @returns {boolean | "mixed"}
 */
export function checkedState(element) {
  if (isTag(element, "input") && /^(checkbox|radio)$/.test(element.type)) {
    return element.type === "checkbox" && element.indeterminate ? "mixed" : element.checked;
  }
  const state = attribute(element, "aria-checked") ?? attribute(element, "aria-pressed");
  return state === "mixed" ? state : state === "true";
}

const STATEFUL =
  ":disabled, [aria-disabled], [aria-expanded], [aria-pressed], [aria-selected], [aria-invalid], [readonly], summary, option";

/**
 * The states that a snapshot shows, each in its brackets.
 * @param {Element} element
 * @param {string} role
 */
export function statesOf(element, role) {
  let states = "";
  if (role === "heading") {
    states += ` [level=${parseInt(attribute(element, "aria-level") ?? tagOf(element).slice(1)) || 2}]`;
  } else if (CHECKABLE.has(role)) {
    const checked = checkedState(element);
    if (checked) states += checked === "mixed" ? " [checked=mixed]" : " [checked]";
  }
  if ((isBare(element) && !WIDGETS.has(role)) || !is(element, STATEFUL)) return states;
  if (is(element, ":disabled, [aria-disabled=true]")) states += " [disabled]";
  if (is(element, "[aria-expanded=true], details[open] > summary")) states += " [expanded]";
  if (is(element, "[aria-pressed=true]")) states += " [pressed]";
  if (is(element, "[aria-selected=true], option:checked")) states += " [selected]";
  if (is(element, "[aria-invalid=true]")) states += " [invalid]";
  if (is(element, "[readonly]")) states += " [readonly]";
  return states;
}
