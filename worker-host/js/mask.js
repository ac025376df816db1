// Hides secrets while a picture is taken. It uses animations, which change no node and fire no event.

import { childrenOf, findAll, focused, isElement, isText, parentOf } from "./dom.js";
import { isFillable, isSecret, isTextControl, secretFields, valueOf } from "./fields.js";
import { plainText } from "./text.js";

const BLOT = { filter: "contrast(0) blur(6px)", backgroundColor: "gray", color: "transparent" };

/** @type {Animation[]} */
let blots = [];
let pictures = 0;
/** @type {Element[]} Where the page shows a secret as text. */
let echoes = [];

const fillable = () => findAll(document.documentElement, "input, textarea, [contenteditable]").filter(isFillable);

/** All that this frame shows, in which the worker host looks for secrets. It tells a frame only those that it has. */
export function exposure() {
  const text = document.documentElement ? plainText(document.documentElement) : "";
  return [text, ...fillable().map((field) => valueOf(field, "textbox"))].join("\n");
}

/**
 * A field that holds a secret stays secret when part of it is deleted.
 * @param {string[]} secrets
 */
export function markSecrets(secrets) {
  for (const field of fillable()) {
    if (secrets.some((secret) => valueOf(field, "textbox")?.includes(secret))) secretFields.add(field);
  }
  echoes = secrets.flatMap(showing);
}

/** Whether any part of a secret is selected. A part would no longer be recognised once it was pasted. */
export function selectsSecret() {
  const field = focused();
  if (isSecret(field) || isTextControl(field)) return isSecret(field);
  return echoes.some((echo) => getSelection()?.containsNode(echo, true));
}

/**
 * @param {string[]} secrets
 * @returns {boolean} Whether all is hidden. A page can overrule an animation with `!important`.
 */
export function maskSecrets(secrets) {
  pictures++;
  markSecrets(secrets);
  const fields = fillable().filter(
    (field) => isSecret(field) && valueOf(field, "textbox") && !field.matches("[type=password]"),
  );
  const exposed = [...fields, ...echoes];
  for (const element of exposed)
    blots.push(Element.prototype.animate.call(element, [BLOT, BLOT], { duration: 120_000 }));
  return exposed.every(isBlotted);
}

/** @type {(element: Element) => boolean} */
export const isBlotted = (element) => getComputedStyle(element).filter.includes("contrast(0)");

export function unmaskSecrets() {
  pictures = Math.max(0, pictures - 1);
  if (pictures > 0) return;
  for (const blot of blots) blot.effect = null;
  blots = [];
}

/**
 * The innermost elements whose text has the secret, which may be spread over several nodes.
 * @param {string} secret
 */
function showing(secret) {
  /** @type {(text: string) => string} */
  const dense = (text) => text.replace(/\s/g, "");
  const wanted = dense(secret);
  /** @type {Element[]} */
  const found = [];
  /** @type {(element: Element) => string} What is left of its text once that which is found is taken out. */
  const visit = (element) => {
    const parts = childrenOf(element).map((child) =>
      isText(child) ? dense(child.data) : isElement(child) ? visit(child) : "",
    );
    const text = parts.join("");
    if (!text.includes(wanted)) return text;
    // These have no box of their own to blot.
    const boxless = element.matches("option, optgroup") || getComputedStyle(element).display === "contents";
    if (boxless && parentOf(element)) return text;
    found.push(element);
    return "";
  };
  visit(document.documentElement);
  return found;
}
