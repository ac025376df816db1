// Follows what is typed into secret fields, so that no edit and no echo gives a part of it away.

import { enteredCodes, spreadOver } from "./codes.js";
import { isConnected, isTag, lineage } from "./dom.js";
import { isSecret, isTextControl, secretFields, valueOf } from "./fields.js";
import { roleOf } from "./roles.js";
import { blottedText } from "./text.js";

/** The values that single keys have made from nothing, and that whoever pressed them knows. */
const keyed = /** @type {WeakMap<Element, string>} */ (new WeakMap());
/** @type {Element | null} The field that the current key may edit. */
let editing = null;
/** @type {{field: WeakRef<Element>, text: string} | undefined} The last secret, and where it went. */
let lastTyped;
/** @type {string[]} */
let reportedCodes = [];

/**
 * The value that the worker host must mask from now on, whoever typed it.
 * @param {Element} field
 */
export function noteSecret(field) {
  if (!isSecret(field)) return undefined;

  // The worker host lets a value replace the one it extends, which is right only within a field.
  if (lastTyped?.field.deref() !== field) globalThis.countersignReport?.(JSON.stringify({ newSecret: true }));
  reportCodes();

  const text = valueOf(field, roleOf(field))?.slice(0, 16_384);
  lastTyped = { field: new WeakRef(field), text: text ?? "" };
  return text;
}

/** Follows a secret that the page has taken apart, where the worker host would not recognise it. */
export function followSpreadSecrets() {
  reportCodes();

  const field = lastTyped?.field.deref();
  if (!lastTyped || !field || !isConnected(field)) return;
  for (const part of spreadOver(field, lastTyped.text)) secretFields.add(part);
  blotSpelledOut(field);
}

/** No single box has the whole code, which the page may yet repeat or send. */
function reportCodes() {
  const codes = enteredCodes();
  for (const secret of codes.filter((code) => !reportedCodes.includes(code)))
    globalThis.countersignReport?.(JSON.stringify({ secret, newSecret: true }));
  reportedCodes = codes;
}

/**
 * What is left of a secret would be masked too, and that would tell an agent which of its guesses are right.
 * @param {Event} event
 * @param {Element} field
 */
export function editsSecretInPart(event, field) {
  const value = () => valueOf(field, "textbox") ?? "";
  if (field === editing && (event.type === "input" || event.type === "keyup")) keyed.set(field, value());
  if (event.type === "keydown" || event.type === "keyup") editing = null;
  if (!(event instanceof InputEvent) || event.type !== "beforeinput" || !isSecret(field)) return false;
  if (isTag(field, "input") && event.inputType === "insertLineBreak") return false;
  const whole = isTextControl(field) && field.selectionStart === 0 && field.selectionEnd === field.value.length;
  const known = value() === "" || whole || keyed.get(field) === value();
  editing = known && !event.inputType.startsWith("history") ? field : null;
  return editing === null;
}

/**
 * A widget for a code may draw each character as text in a box of its own.
 * @param {Element} field
 */
function blotSpelledOut(field) {
  const value = valueOf(field, "textbox");
  if (!value || value.length < 4) return;
  const walker = document.createTreeWalker(lineage(field).slice(0, 4).at(-1) ?? field, NodeFilter.SHOW_TEXT);
  const boxes = [];
  for (let seen = 0; seen < 500 && walker.nextNode(); seen++) {
    if (/^[\da-z]$/i.test(walker.currentNode.nodeValue ?? "")) boxes.push(walker.currentNode);
  }
  const start = boxes
    .map((box) => box.nodeValue)
    .join("")
    .indexOf(value);
  if (start >= 0) for (const box of boxes.slice(start, start + value.length)) blottedText.add(box);
}
