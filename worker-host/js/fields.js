// Form fields: their labels, their values, and which of them hold secrets.

import { isCodeBox } from "./codes.js";
import { namesSecret } from "./credentials.js";
import { attribute, findAll, focused, isShown, isTag, perPass, rootOf, tagOf } from "./dom.js";
import { CHECKABLE, TEXT_ROLES, checkedState, editContextOf, isEditor, setOf } from "./roles.js";
import { standInOf } from "./surfaces.js";
import { plainText } from "./text.js";

export const MASK = "[secret]";
const TYPED_INPUTS = setOf("text search email tel url password number");
/** Inputs whose value is picked rather than typed. */
export const STEPPED_INPUTS = setOf("date time datetime-local month week range color");

const SECRET_AUTOCOMPLETE = /password|one-time-code|cc-(number|csc|exp)/i;

/** Once secret, always secret: "show password" only changes the type. */
export const secretFields = /** @type {WeakSet<Element>} */ (new WeakSet());

// `element.labels` searches the whole document for each element, which would make a snapshot quadratic.
const labelsByControl = perPass((/** @type {Document | ShadowRoot} */ root) =>
  Map.groupBy(root.querySelectorAll("label"), (label) => /** @type {Element | null} */ (label.control)),
);

/** @type {(element: Element) => HTMLLabelElement[]} */
export const labelsOf = (element) => labelsByControl(rootOf(element)).get(element) ?? [];

/** The placeholders of fields before and after they were given the focus. */
export const placeholders = /** @type {WeakMap<Element, (string | null)[]>} */ (new WeakMap());

/**
 * A field that drops its placeholder as it gets the focus keeps its name.
 * @param {Element} field
 */
export function placeholderOf(field) {
  const now = attribute(field, "placeholder");
  const [before, after] = placeholders.get(field) ?? [];
  return now === after && focused() === field ? before : now;
}

/**
 * Whether it is an input or textarea that takes typed text.
 * @param {Element} element
 * @returns {element is HTMLInputElement | HTMLTextAreaElement}
 */
export function isTextControl(element) {
  return isTag(element, "textarea") || (isTag(element, "input") && TYPED_INPUTS.has(element.type));
}

/** @type {(element: Element) => boolean} */
export const isFillable = (element) =>
  isTextControl(element) || isEditor(element) || (isTag(element, "input") && STEPPED_INPUTS.has(element.type));

/**
 * A field that takes one character, and those like it that follow, as for a one-time code. Empty for any other field.
 * @param {Element} element
 * @returns {HTMLInputElement[]}
 */
export function boxesFrom(element) {
  if (!isTag(element, "input") || element.maxLength !== 1) return [];
  const inputs = [...rootOf(element).querySelectorAll("input")].filter(isShown);
  const following = inputs.slice(Math.max(0, inputs.indexOf(element)));
  const end = following.findIndex((input) => input.maxLength !== 1);
  return end < 0 ? following : following.slice(0, end);
}

/** @param {Element} element */
export function keepSecret(element) {
  for (const field of [element, ...boxesFrom(element)]) secretFields.add(field);
}

/** @param {Element} element */
export function isSecret(element) {
  // Asked first, since it also takes note of the other boxes.
  return isCodeBox(element) || isSecretByItself(element);
}

/** @param {Element} element */
export function isSecretByItself(element) {
  if (secretFields.has(element)) return true;
  if (!isTextControl(element)) return false;
  const hints = ["name", "id", "aria-label", "placeholder"].map((name) => attribute(element, name) ?? "");
  const labels = [...labelsOf(element), ...(element.ariaLabelledByElements ?? [])].map((label) => label.textContent);
  const secret =
    element.type === "password" ||
    SECRET_AUTOCOMPLETE.test(attribute(element, "autocomplete") ?? "") ||
    (tagOf(element) === "input" && [...hints, ...labels].some(namesSecret)) ||
    /disc|circle|square/.test(getComputedStyle(element).getPropertyValue("-webkit-text-security"));
  if (secret) keepSecret(element);
  return secret;
}

/**
 * What a field holds, secret or not; `undefined` if it is no field.
 * @param {Element} element
 * @param {string} role
 */
export function valueOf(element, role) {
  if (CHECKABLE.has(role)) {
    const checked = checkedState(element);
    return checked === "mixed" ? checked : checked ? "checked" : "not checked";
  }
  if (isTag(element, "select")) return [...element.selectedOptions].map((option) => option.label).join(", ");
  if (isTag(element, "textarea")) return element.value;
  if (isTag(element, "input")) {
    if (element.type === "file") return [...(element.files ?? [])].map((file) => file.name).join(", ");
    return /^(submit|button|reset|image)$/.test(element.type) ? undefined : element.value;
  }
  if (isTag(element, "progress") || isTag(element, "meter")) return String(element.value);
  if (/^(slider|spinbutton|progressbar|meter)$/.test(role)) {
    return attribute(element, "aria-valuetext") ?? attribute(element, "aria-valuenow") ?? plainText(element);
  }
  if (!TEXT_ROLES.has(role) && !isEditor(element)) return undefined;
  const context = editContextOf(element);
  // A code editor draws its text elsewhere, and gives its hidden input only the lines around the caret.
  const drawn = context && standInOf(element);
  if (!drawn) return context?.text || plainText(element);
  // Monaco draws the lines' numbers beside these.
  return plainText(findAll(drawn, ".view-lines")[0] ?? drawn);
}

/**
 * The value as a reader may see it.
 * @param {Element} element
 * @param {string} role
 */
export function shownValue(element, role) {
  const secret = isSecret(element);
  const value = valueOf(element, role);
  return secret && value ? MASK : value;
}
