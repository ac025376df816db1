// The part of the evidence that a card shows. All the rest of the page is bound too: see `baseline.js`.

import { attribute, findAll, getter, is, lineage, parentOf, perPass } from "./dom.js";
import { RECORDS, formOf } from "./facts.js";
import { isSecret, valueOf } from "./fields.js";
import { amountsIn } from "./money.js";
import { nameOf } from "./names.js";
import { resolve } from "./refs.js";
import { EDITABLE, isEditor, roleOf } from "./roles.js";
import { isFieldOnShow } from "./survey.js";
import { plainText, shownText } from "./text.js";

/**
 * @typedef {object} Field
 * @property {string} label
 * @property {string} value
 * @property {string} name Under which a form would send it.
 * @property {boolean} hidden
 * @property {boolean} secret
 *
 * @typedef {object} Evidence
 * @property {string} context
 * @property {Field[]} fields
 * @property {{amount: string, line: string}[]} amounts
 * @property {{text: string, secret: boolean}[]} pinned
 */

export const FIELDS = `input, select, textarea, ${EDITABLE}, [role=textbox], [role=searchbox], [role=combobox], [role=spinbutton],
  [role=slider], [role=checkbox], [role=radio], [role=switch]`;
export const DIALOGS = "dialog, [role=dialog], [role=alertdialog]";
const BUTTONS = "button, input, [role=button]";
const formElements = getter(HTMLFormElement.prototype, "elements");

/** A selector for what is not evidence. `:is` forgives a selector that Chromium does not know. */
export const exemption = perPass((/** @type {string[]} */ ignore) =>
  [
    "[role=timer]",
    ...ignore.filter((selector) => CSS.supports(`selector(:is(${selector}))`) || !/[()[\]"']/.test(selector)),
  ]
    .map((selector) => `:is(${selector})`)
    .join(),
);

/**
 * @param {Element} element
 * @param {{ignore: string[], pins: string[]}} scope
 * @returns {Evidence}
 */
export function evidenceFor(element, { ignore, pins }) {
  const exempt = exemption(ignore);
  const context = contextOf(element, exempt);
  return {
    context: textWithout(context, exempt),
    fields: fieldsAround(element, context, exempt),
    amounts: amounts(ignore),
    pinned: pins.map((ref) => pinnedText(resolve(ref))),
  };
}

/** @param {string[]} ignore */
export function amounts(ignore) {
  return document.documentElement ? amountsIn(textWithout(document.documentElement, exemption(ignore))) : [];
}

/** @param {Element} element */
export function pinnedText(element) {
  const value = valueOf(element, roleOf(element));
  return { text: value ?? plainText(element), secret: isSecret(element) };
}

/**
 * An editor's text is left out, since it counts as a field.
 * @param {Element} top
 * @param {string} selector
 */
export function textWithout(top, selector) {
  return shownText(top, (element) => (is(element, selector) || isEditor(element) ? " " : undefined));
}

/**
 * @param {Element} element
 * @param {string} exempt
 */
export function contextOf(element, exempt) {
  const ancestors = lineage(element);
  // A list item that holds nothing but buttons is layout, and says nothing about what they act on.
  /** @type {(at: Element) => boolean} */
  const isRecord = (at) =>
    is(at, RECORDS) &&
    shownText(at, (inner) =>
      (inner === element && inner !== at) || is(inner, `${BUTTONS}, ${exempt}`) ? "" : undefined,
    ) !== "";
  const record = ancestors.find((at) => is(at, DIALOGS) || isRecord(at));
  if (record) return record;
  const form = formOf(element);
  const start = form ? ancestors.find((at) => lineage(form).includes(at)) : parentOf(element);
  /** @type {(at: Element) => boolean} */
  const tells = (at) =>
    /[\p{L}\p{N}]/u.test(
      shownText(at, (inner) =>
        inner === element || isEditor(inner) || is(inner, `${BUTTONS}, :any-link, [role=link], ${exempt}`)
          ? ""
          : undefined,
      ),
    );
  return lineage(start ?? element).find(tells) ?? document.documentElement;
}

/**
 * @param {Element} element
 * @param {Element} context
 * @param {string} exempt
 * @returns {Field[]}
 */
function fieldsAround(element, context, exempt) {
  const shown = findAll(document.documentElement, FIELDS).filter(
    (field) => isFieldOnShow(field) && !isExempt(field, exempt),
  );
  return [...new Set([...fieldsSentWith(element, context, exempt), ...shown])].flatMap((field) => {
    const value = valueOf(field, roleOf(field));
    if (value === undefined) return [];
    const name = attribute(field, "name") ?? attribute(field, "id") ?? "";
    return [{ label: fieldLabel(field), value, name, hidden: !isFieldOnShow(field), secret: isSecret(field) }];
  });
}

/**
 * The fields, shown or not, of the element's form. A row or dialog that has no form may keep its record's id in one.
 * @type {(element: Element, context: Element, exempt: string) => Element[]}
 */
export function fieldsSentWith(element, context, exempt) {
  const form = formOf(element);
  const own = form ? [...formElements(form), ...findAll(form, FIELDS)] : [];
  const kept = is(context, `${RECORDS}, ${DIALOGS}`) ? findAll(context, "input[type=hidden]") : [];
  return [...new Set([...own, ...kept])].filter((field) => !isExempt(field, exempt));
}

/** @type {(field: Element, exempt: string) => boolean} */
const isExempt = (field, exempt) => lineage(field).some((at) => is(at, exempt));

/** @param {Element} field */
export function fieldLabel(field) {
  const role = roleOf(field);
  return nameOf(field, role) || attribute(field, "name") || attribute(field, "id") || role;
}
