// Gets fields ready for trusted input, and reads back what they made of it.

import { spreadOver } from "./codes.js";
import { Refusal, attribute, contains, findAll, focused, is, isShown, isTag, lineage, rootOf } from "./dom.js";
import { STEPPED_INPUTS, boxesFrom, isFillable, isSecret, isTextControl, placeholders, valueOf } from "./fields.js";
import { expectLines } from "./lines.js";
import { describe, nameOf } from "./names.js";
import { refOf } from "./refs.js";
import { CHECKABLE, EDITABLE, checkedState, editContextOf, isDisabled, isDropDown, isEditor, roleOf } from "./roles.js";
import { standInOf } from "./surfaces.js";
import { asShown, plainText, quote, tidy } from "./text.js";

/** @typedef {"fill" | "select" | "check" | "press" | "typing" | "any"} Use */

const FORMATS = new Map([
  ["date", "2031-03-04"],
  ["time", "14:30"],
  ["datetime-local", "2031-03-04T14:30"],
  ["month", "2031-03"],
  ["week", "2031-W10"],
  ["color", "#ff8800"],
]);

/** @type {Record<Exclude<Use, "press" | "typing" | "any">, {fits: (element: Element) => boolean, noun: string}>} */
const USES = {
  fill: { fits: isFillable, noun: "a field that takes text" },
  select: {
    fits: (element) => /^(combobox|listbox)$/.test(roleOf(element)) || is(element, "select, [aria-haspopup=listbox]"),
    noun: "a list of options",
  },
  check: {
    fits: (element) => CHECKABLE.has(roleOf(element)) || is(element, "[aria-pressed]"),
    noun: "a checkbox, radio button or switch",
  },
};

/**
 * The element itself, or the one control that it labels or wraps.
 * @param {Element} element
 * @param {Use} use
 */
export function controlFor(element, use) {
  if (use === "any") return element;
  // A key goes to what has the focus.
  if (use === "press") return contains(element, focused()) ? focused() : element;
  if (use === "typing") {
    if (isFillable(element)) return element;
    throw new Refusal("rejected", "No field has the focus. Click one first, or press keys.");
  }

  const { fits, noun } = USES[use];
  if (fits(element)) return element;
  const labelled = isTag(element, "label") ? element.control : null;
  const inner = labelled
    ? [labelled]
    : findAll(element, `input, select, textarea, [role], ${EDITABLE}`).filter((it) => isShown(it) || standInOf(it));
  const [only, ...others] = inner.filter(fits);
  if (only && others.length === 0) return only;
  throw new Refusal("invalid", `The ${describe(element)} is not ${noun}. Choose another ref, or another action.`);
}

/** @type {(element: Element, problem: string) => Refusal} */
const rejection = (element, problem) => new Refusal("rejected", `The ${describe(element)} ${problem}.`);

/** @param {Element} element */
export function focus(element) {
  // Each frame has an active element, also one that does not have the focus.
  if (!document.hasFocus()) window.focus();
  if (focused() !== element || isEditor(element)) {
    const before = attribute(element, "placeholder");
    (element.namespaceURI === "http://www.w3.org/2000/svg" ? SVGElement : HTMLElement).prototype.focus.call(element, {
      preventScroll: true,
    });
    placeholders.set(element, [before, attribute(element, "placeholder")]);
  }
  // A script may hand a list's focus on to its stand-in, or open a picker, which would keep the keys to itself.
  const picked = isTag(element, "select") || (isTag(element, "input") && STEPPED_INPUTS.has(element.type));
  if (picked && (focused() !== element || is(element, "input:is(:open)"))) focusUnheard(element);
  if (!contains(element, focused())) throw rejection(element, "does not take the focus");
}

/** @param {HTMLElement} element */
function focusUnheard(element) {
  element.blur();
  const done = new AbortController();
  for (const type of ["focus", "focusin"])
    addEventListener(type, (event) => event.stopImmediatePropagation(), { capture: true, signal: done.signal });
  element.focus({ preventScroll: true });
  done.abort();
}

/**
 * Blurs the focused field, so that one which tidies itself does so before a person looks, not under their click.
 * @param {Element | null} target
 * @returns {boolean} Whether there was such a field.
 */
export function leaveField(target) {
  const field = focused();
  // An editor would lose its selection, which a toolbar's button acts on.
  const edits = isTag(field, "input") || isTag(field, "textarea") || (isEditor(field) && getSelection()?.isCollapsed);
  if (field === target || !edits || !(field instanceof HTMLElement) || isTag(field, "body")) return false;
  // Its list of suggestions would close, and the target may be in it.
  if (target && isSuggestion(target)) return false;
  field.blur();
  if (target && !isShown(target)) field.focus({ preventScroll: true });
  return true;
}

/** @type {(element: Element) => boolean} */
export const isSuggestion = (element) => lineage(element).some(isSuggestionList);

/** @param {Element} element */
function isSuggestionList(element) {
  const floats = getComputedStyle(element).position === "absolute" && !contains(element, focused());
  return (
    is(element, "[role=listbox], [role=menu]") || (floats && !is(element, "button, input, form, dialog, [role=dialog]"))
  );
}

/**
 * Focuses a field and selects its content, or refuses a text that it could not hold.
 * @param {Element} element
 * @param {string} text
 * @returns {"insert" | "type" | "select" | "paste" | {step: string[]}} How to enter it. The guard turns the keys of a step into the value.
 */
export function beginFill(element, text) {
  const stepped = isTag(element, "input") && STEPPED_INPUTS.has(element.type);
  if (stepped) acceptedValue(element, text);
  const boxes = boxesFrom(element).length;
  if (isTextControl(element)) {
    const room = boxes || element.maxLength;
    if (room >= 0 && text.length > room && element.type !== "number")
      throw rejection(element, `takes at most ${room} characters`);
    // Chromium treats an inserted line break as Enter, which would submit the form.
    if (element.type !== "textarea" && /[\r\n]/.test(text))
      throw rejection(element, "takes one line, and the text has a line break");
    if (element.type === "number" && !/^(-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)?$/i.test(text.trim()))
      throw rejection(element, "takes only a number");
  }
  focus(element);
  // Only now, since some fields are read-only until they have the focus.
  if (is(element, "[readonly], [aria-readonly=true]")) throw rejection(element, "is read-only");
  if (stepped) {
    if (element.type === "color" || text === "") return { step: ["Shift"] };
    const atTop = element.type === "range" && Number(text) + Number(element.step || 1) > Number(element.max || 100);
    return { step: atTop ? ["ArrowDown", "ArrowUp"] : ["ArrowUp", "ArrowDown"] };
  }
  if (editContextOf(element)) return standInOf(element) ? "paste" : "select";
  if (isTextControl(element)) element.select();
  else getSelection()?.selectAllChildren(element);
  expectLines(element, text);
  return boxes > 1 && text.length > 1 ? "type" : "insert";
}

/**
 * An editor on an `EditContext` keeps its own selection. Most follow the key that selects all, and the rest follow this.
 * @param {Element} editor
 */
export function selectEditContext(editor) {
  const context = editContextOf(editor);
  context?.updateSelection(0, context.text.length);
}

/**
 * A code editor indents and closes brackets in what is typed, and leaves alone what is pasted. No clipboard is used.
 * @param {Element} editor
 * @param {string} text
 * @returns {boolean} Whether it took the text.
 */
export function pasteInto(editor, text) {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  const event = new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true, composed: true });
  return !editor.dispatchEvent(event);
}

/**
 * Whether typing a text again, key by key, would do no harm: the page has not made a tag or a message of it.
 * @param {Element} field
 * @param {string} text
 */
export function mayRetype(field, text) {
  const around = lineage(field).slice(0, 5).at(-1) ?? field;
  const takesKeys = isTag(field, "input") && isTextControl(field) && focused() === field;
  return takesKeys && !plainText(around).toLowerCase().includes(tidy(text).replace(/[,;]$/, "").toLowerCase());
}

/**
 * @param {HTMLInputElement} input
 * @param {string} text
 */
export function acceptedValue(input, text) {
  const probe = document.createElement("input");
  for (const name of ["type", "min", "max", "step"]) {
    const value = attribute(input, name);
    if (value !== null) probe.setAttribute(name, value);
  }
  probe.value = text.trim();
  const { value, validity } = probe;
  const fits =
    input.type === "range"
      ? text !== "" && Number(value) === Number(text)
      : input.type === "color"
        ? value === text.toLowerCase()
        : (value === "") === (text === "");
  if (fits && !validity.rangeUnderflow && !validity.rangeOverflow) return value;
  const format = FORMATS.get(input.type);
  const bounds = [
    input.min && `from ${input.min}`,
    input.max && `up to ${input.max}`,
    input.step && `in steps of ${input.step}`,
  ];
  throw rejection(
    input,
    ["takes", format ? `a value such as ${format}` : "a number", ...bounds].filter(Boolean).join(" "),
  );
}

/**
 * Whether a field holds what was typed: exactly, or with only its layout changed, as by an input mask.
 * @param {Element} element
 * @param {string} text
 * @param {string} [read] The value to judge, if it has been read already.
 * @returns {{held: "exactly" | "reformatted" | "unknown" | "no", shown: string, empty: boolean}}
 */
export function compareValue(element, text, read) {
  // The hidden input of a code editor has the lines that are selected.
  const hidden = standInOf(element) && editContextOf(element);
  const spread = spreadOver(element, text);
  const boxes = spread.length === 0 && text.length > 1 ? boxesFrom(element).slice(0, text.length) : spread;
  const value =
    boxes.length > 0
      ? boxes.map((box) => box.value).join("")
      : (hidden?.text ?? read ?? valueOf(element, roleOf(element)) ?? "");
  const wanted = isTag(element, "input") && STEPPED_INPUTS.has(element.type) ? acceptedValue(element, text) : text;
  /** @type {(text: string, dropped: RegExp) => string} */
  const bare = (text, dropped) => text.normalize().toLowerCase().replace(dropped, "");
  const [layout, punctuation] = [/[\s()/\u200b\ufeff]|(?<=.)-/gu, /[^\p{L}\p{N}]/gu];
  // A mask may add signs, but a lost minus or decimal point makes another value.
  const remaining = [...bare(value, layout)].values();
  const kept = [...bare(wanted, layout)].every((character) => remaining.some((other) => other === character));
  const number = /^\D*[\d.\s]+,\d\d\D*$/.test(value) ? value.replace(/[.\s]/g, "").replace(",", ".") : value;
  const sameNumber = /\d/.test(wanted) && Number(wanted) === Number(number.replace(/[\p{Sc},\s]/gu, "") || NaN);
  const shifted = /^\d+$/.test(wanted) && /^\D*[\d,]+\.\d\d\D*$/.test(number) && !sameNumber;
  // A mask for a telephone number may put the country's code in front.
  const digits = bare(wanted, layout);
  const dialled = /^\d{5,}$/.test(digits) && new RegExp(`^\\+\\d{1,3}${digits}$`).test(bare(value, layout));
  const alike = sameNumber || dialled || (kept && !shifted && bare(value, punctuation) === bare(wanted, punctuation));
  const partial = hidden && tidy(wanted).includes(tidy(value));
  const held = tidy(value) === tidy(wanted) ? "exactly" : alike ? "reformatted" : partial ? "unknown" : "no";
  return {
    held,
    empty: value === "",
    shown: value === "" ? "nothing" : isSecret(element) ? "something else" : quote(value),
  };
}

/**
 * @template {Element} T
 * @param {Element} list
 * @param {T[]} options
 * @param {string[]} values
 */
function matchOptions(list, options, values) {
  /** @type {(option: Element) => string} */
  const label = (option) => asShown(nameOf(option, "option"));
  return values.map((value) => {
    const alike = [
      options.filter((option) => label(option) === tidy(value)),
      options.filter((option) => (attribute(option, "value") ?? attribute(option, "data-value")) === value),
      options.filter((option) => label(option).normalize().toLowerCase() === tidy(value).normalize().toLowerCase()),
    ].flat();
    const option = alike.find((option) => !isDisabled(option));
    if (option) return option;
    if (alike.length > 0) throw rejection(list, `has the option ${quote(value)}, but it is disabled`);
    const some = options.slice(0, 12).map((option) => quote(nameOf(option, "option")));
    throw rejection(
      list,
      `has no option ${quote(value)}. It has ${some.join(", ") || "none"}${options.length > 12 ? ", and more" : ""}`,
    );
  });
}

/** @type {WeakSet<Element>} */
let shownUnopened = new WeakSet();

/**
 * How to make `values` the selection: by a key that the guard turns into an index, by clicks, or by opening the list.
 * @param {Element} list
 * @param {string[]} values
 * @param {boolean} opened It has been clicked.
 * @returns {{step: number} | {click: {options: string[], toggle: boolean}} | {missing: string} | "open"}
 */
export function planSelection(list, values, opened) {
  if (isTag(list, "select")) {
    if (!list.multiple && values.length !== 1) throw rejection(list, "takes exactly one option");
    const options = [...list.options].filter((option) => getComputedStyle(option).display !== "none");
    const wanted = matchOptions(list, options, values);
    const differing = options.filter(
      (option) => option.selected !== wanted.includes(option) && (list.multiple || !option.selected),
    );
    if (!isDropDown(list) || !differing[0]) return { click: { options: differing.map(refOf), toggle: list.multiple } };
    if (getComputedStyle(list, "::picker(select)").appearance === "base-select")
      return is(list, ":is(:open)") ? { click: { options: [refOf(differing[0])], toggle: false } } : "open";
    // An open drop-down would keep the key from the page, and from the guard.
    if (is(list, ":is(:open)")) list.blur();
    return { step: differing[0].index };
  }
  const ids = `${attribute(list, "aria-controls") ?? ""} ${attribute(list, "aria-owns") ?? ""}`.split(" ");
  const popups = [list, ...ids.flatMap((id) => rootOf(list).getElementById(id) ?? [])];
  const options = popups.flatMap((popup) => findAll(popup, "[role=option]")).filter(isShown);
  if (options.length === 0 && is(list, "[aria-expanded=true]")) {
    const shown = findAll(document.documentElement, "[role=listbox]").filter(isShown);
    options.push(...findAll(shown.at(-1) ?? null, "[role=option]").filter(isShown));
  }
  if (options.length === 0) {
    // A list that names no popup owns the options that appear when it is clicked.
    const shown = findAll(document.documentElement, "[role=option]").filter(isShown);
    if (opened) options.push(...shown.filter((option) => !shownUnopened.has(option)));
    else shownUnopened = new WeakSet(shown);
  }
  if (options.length === 0) return "open";

  let wanted;
  try {
    wanted = matchOptions(list, options, values);
  } catch (error) {
    // The options so far may be a placeholder, or only the first to arrive.
    const loading = opened || popups.some((popup) => is(popup, "[aria-busy=true], [aria-expanded=true]"));
    if (loading && error instanceof Refusal) return { missing: error.message };
    throw error;
  }
  const several = options.some((option) => is(option, "[aria-multiselectable=true] *"));
  if (!several && values.length !== 1) throw rejection(list, "takes exactly one option");
  const clicks = several
    ? options.filter((option) => is(option, "[aria-selected=true]") !== wanted.includes(option))
    : wanted;
  return { click: { options: clicks.map(refOf), toggle: several } };
}

/**
 * What a native list shows if that is not `values`. A custom one has no state that could be trusted.
 * @param {Element} list
 * @param {string[]} values
 */
export function selectionMismatch(list, values) {
  if (!isTag(list, "select")) return null;
  const wanted = new Set(
    matchOptions(
      list,
      [...list.options].filter((option) => getComputedStyle(option).display !== "none"),
      values,
    ),
  );
  const chosen = [...list.selectedOptions];
  return chosen.length === wanted.size && chosen.every((option) => wanted.has(option))
    ? null
    : quote(valueOf(list, "listbox") ?? "");
}

/**
 * Whether a checkbox is as wanted.
 * @param {Element} element
 * @param {boolean} checked
 */
export function isSet(element, checked) {
  if (checkedState(element) === checked) return true;
  if (!checked && /radio$/.test(roleOf(element)))
    throw rejection(element, "is cleared only by choosing another in its group");
  return false;
}

/**
 * Makes the arrow keys that follow give a picked value. The field starts one step away and the page hears only of the
 * last step, so it gets one trusted input and change, with the wanted value and none of those in between.
 * @param {Element} element
 * @param {string | number} value A value, or the index of an option.
 * @returns {{begin: () => void, reached: () => boolean, finish: () => void}}
 */
export function stepTo(element, value) {
  const select = isTag(element, "select") ? element : null;
  const input = /** @type {HTMLInputElement} */ (element);
  return {
    begin() {
      if (select) select.selectedIndex = Number(value) - 1;
      else input.value = acceptedValue(input, String(value));
    },
    reached: () => (select ? select.selectedIndex === value : input.value === acceptedValue(input, String(value))),
    // Where no key moves the value, as in a colour field, the events cannot be trusted ones.
    finish() {
      if (select && is(select, ":is(:open)")) select.blur();
      if (select) select.selectedIndex = Number(value);
      else input.value = acceptedValue(input, String(value));
      element.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
      element.dispatchEvent(new Event("change", { bubbles: true }));
    },
  };
}
