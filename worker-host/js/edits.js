// Remembers what the page's fields held before the agent changed them, for a card to show old and new.

import { attribute, contains, is, isConnected, isTag, lineage, rootOf } from "./dom.js";
import { FIELDS, fieldLabel } from "./evidence.js";
import { formOf } from "./facts.js";
import { isSecret, valueOf } from "./fields.js";
import { roleOf } from "./roles.js";
import { isFieldOnShow } from "./survey.js";
import { clip } from "./text.js";

const MOST_FIELDS = 1000;
const VALUE_CHARACTERS = 65_536;
/** A field that has not changed is told by this much of its value. */
const UNCHANGED_CHARACTERS = 4096;

/**
 * @typedef {object} Tracked
 * @property {string} old
 * @property {string} last As it was when the latest action began, or at the field's last input event.
 * @property {string} [label] From when it was last on show.
 * @property {boolean} [secret]
 * @property {boolean} [moved] The page has changed it.
 * @property {number} [action] The last action that went to it or changed it.
 *
 * @typedef {object} PageField
 * @property {string} label
 * @property {string} name
 * @property {string} old
 * @property {string} value
 * @property {string | null} sent What a form would send for it, if that is not its value.
 * @property {boolean} secret
 * @property {boolean} shown
 * @property {boolean} steady The page has not changed it since it was first seen.
 * @property {boolean} latest The latest action has changed it.
 * @property {boolean} inForm It belongs to the form of the latest action's element.
 */

/** @type {Map<Element, Tracked>} */
const tracked = new Map();
let actions = 0;
/** @type {Element | undefined} */
let lastControl;

/** @type {(field: Element) => string | undefined} */
const currentValue = (field) => valueOf(field, roleOf(field));

/**
 * An action is about to go to `element`.
 * @param {Element} element
 */
export function trackFields(element) {
  actions++;
  for (const [field, entry] of tracked) {
    if (!isConnected(field) && (entry.action === undefined || tracked.size >= MOST_FIELDS)) tracked.delete(field);
  }

  const found = new Set([document, rootOf(element)].flatMap((root) => [...root.querySelectorAll(FIELDS)]));
  for (const field of [element, ...[...found].slice(0, MOST_FIELDS)]) {
    const [value, entry] = [currentValue(field), tracked.get(field)];
    if (value === undefined || (!entry && field !== element && tracked.size >= MOST_FIELDS)) continue;

    // A stepper or a date picker sets its field with no event.
    const moved = entry !== undefined && value !== entry.last;
    if (moved && field !== element && lastControl && belongTogether(field, lastControl)) touch(field, actions - 1);

    // What else the page has put in a field, as when it shows another record, is no edit.
    const isPages = entry?.action === undefined || (field === element && moved);
    if (isPages) tracked.set(field, { old: value, last: value, moved: moved || entry?.moved });
    else entry.last = value;
  }
  touch(element);
  lastControl = element;
}

/** @type {(field: Element, control: Element) => boolean} */
const belongTogether = (field, control) =>
  formOf(field)
    ? formOf(field) === formOf(control)
    : lineage(control)
        .slice(0, 3)
        .some((at) => contains(at, field));

/** @param {Event} event */
export function noteEdit(event) {
  const field = /** @type {Element} */ (event.composedPath()[0]);
  const entry = touch(field);
  if (entry) entry.last = currentValue(field) ?? "";
}

/** @param {Element} field */
function touch(field, action = actions) {
  const entry = tracked.get(field);
  return entry && Object.assign(entry, { action, label: fieldLabel(field), secret: isSecret(field) });
}

/**
 * @param {Element | undefined} control
 * @returns {PageField[]}
 */
export function pageFields(control) {
  const form = control && formOf(control);
  return [...tracked].map(([field, { old, last, label, secret, action, moved }]) => {
    const now = currentValue(field) ?? "";
    // A page often empties a field as it sends it.
    const value = action !== undefined && (now === "" || now === old) ? last : now;
    const limit = value === old ? UNCHANGED_CHARACTERS : VALUE_CHARACTERS;
    return {
      label: (!isConnected(field) && label) || fieldLabel(field),
      name: attribute(field, "name") ?? attribute(field, "id") ?? "",
      old: clip(old, limit),
      value: clip(value, limit),
      sent: sentValue(field),
      secret: Boolean(secret) || isSecret(field),
      shown: action !== undefined || isFieldOnShow(field),
      steady: !moved,
      latest: action === actions,
      inForm: Boolean(form) && formOf(field) === form,
    };
  });
}

/** @param {Element} field */
function sentValue(field) {
  if (isTag(field, "select")) return clip(field.value, UNCHANGED_CHARACTERS);
  const isTicked = isTag(field, "input") && is(field, ":checked");
  return isTicked ? clip(field.value, UNCHANGED_CHARACTERS) : null;
}

/**
 * The site has taken these changes, so the next ones start from them.
 * @param {string[]} labels
 */
export function fieldsSent(labels) {
  for (const [field, entry] of tracked) {
    if (labels.includes(entry.label ?? fieldLabel(field))) tracked.delete(field);
  }
}
