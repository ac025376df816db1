// What a snapshot would call an element now, for the worker host to compare with what the agent last read.

import { nameOf } from "./names.js";
import { roleOf } from "./roles.js";
import { plainText, tidy } from "./text.js";

/** A longer text is a passage, and no label. */
const LABEL_CHARACTERS = 300;

/**
 * Something clickable that has no role has no name either, and is known by its text.
 * @param {Element} element
 */
export function labelInSnapshot(element) {
  const role = roleOf(element);
  const short = role === "generic" && (element.textContent?.length ?? 0) <= LABEL_CHARACTERS;
  return { role, name: nameOf(element, role), text: short ? tidy(plainText(element)) : null };
}
