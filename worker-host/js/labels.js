// What a snapshot would call an element now, for the worker host to compare with what the agent last read.

import { guessName } from "./guesses.js";
import { nameOf } from "./names.js";
import { roleOf } from "./roles.js";
import { plainText, tidy, withoutGlyphs } from "./text.js";

/** A longer text is a passage, and no label. */
const LABEL_CHARACTERS = 300;

/**
 * Something clickable that has no role has no name either, and is known by its text.
 * @param {Element} element
 */
export function labelInSnapshot(element) {
  const role = roleOf(element);
  const short = role === "generic" && (element.textContent?.length ?? 0) <= LABEL_CHARACTERS;
  const name = nameOf(element, role);
  const text = short ? tidy(withoutGlyphs(plainText(element))) : null;
  return { role, name, text, guess: name ? "" : guessName(element, role) };
}
