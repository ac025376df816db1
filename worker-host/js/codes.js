// Recognises a row of small fields that together hold a one-time code, a character in each.

import { attribute, boxOf, findAll, isConnected, isShown, isTag, lineage, perPass } from "./dom.js";
import { isSecretByItself, isTextControl, secretFields } from "./fields.js";

const [FEWEST_BOXES, USUAL_BOXES, MOST_BOXES] = [4, 6, 10];
const WIDEST_BOX_PIXELS = 80;
/** How many levels above a box its row, and above the row its caption, may be. */
const ROW_LEVELS = 4;
const LONGEST_CAPTION = 400;
const ROWS_FOLLOWED = 16;
const ASKS_FOR_CODE =
  /verif|authenticat|one.?time|two.?(factor|step)|passcode|\b(t?otp|[2m]fa|pin)\b|(digit|character|security|sms|login|sign.in|access|confirmation|enter( the| your)?).code|\bdigit \d|\bcode (that )?(we )?sent/i;

/** @type {HTMLInputElement[][]} The rows that were recognised last. */
let codeRows = [];

/**
 * Whether the element is a box of a code. If so, all boxes of its row are secret from now on.
 * @param {Element} element
 */
export function isCodeBox(element) {
  if (!isTag(element, "input")) return false;
  if (codeRows.some((row) => row.includes(element))) return true;

  const found = rowAround(element);
  if (!found || !holdsCode(found.row, found.container)) return false;

  for (const box of found.row) secretFields.add(box);
  codeRows = [...codeRows.filter((row) => row.every(isConnected)).slice(1 - ROWS_FOLLOWED), found.row];
  return true;
}

/** The codes of the rows that are filled in whole. */
export const enteredCodes = () =>
  codeRows
    .filter((row) => row.every((box) => box.value.length === 1))
    .map((row) => row.map((box) => box.value).join(""));

/**
 * The fields, from `first` on, over which the page has spread a text. Empty if it has not.
 * @param {Element} first
 * @param {string} text
 */
export function spreadOver(first, text) {
  if (!isTag(first, "input") || !first.value || first.value === text || !text.startsWith(first.value)) return [];

  const inputs = inputsIn(
    lineage(first)
      .slice(0, ROW_LEVELS + 1)
      .at(-1) ?? first,
  );
  const fields = [];
  let rest = text;
  for (const input of inputs.slice(inputs.indexOf(first))) {
    if (!input.value || !rest.startsWith(input.value)) break;
    rest = rest.slice(input.value.length);
    fields.push(input);
  }
  return rest === "" ? fields : [];
}

const inputsIn = perPass(
  (/** @type {Element} */ container) =>
    /** @type {HTMLInputElement[]} */ (
      findAll(container, "input").filter((input) => isTextControl(input) && isShown(input))
    ),
);

/** @type {(input: HTMLInputElement) => boolean} */
const isBoxSized = (input) => input.maxLength === 1 || boxOf(input).width <= WIDEST_BOX_PIXELS;

/**
 * The small fields next to this one, in the nearest ancestor that has enough of them.
 * @param {HTMLInputElement} input
 */
function rowAround(input) {
  if (!isTextControl(input) || !isBoxSized(input)) return undefined;

  for (const container of lineage(input).slice(1, ROW_LEVELS + 1)) {
    const inputs = inputsIn(container);
    const at = inputs.indexOf(input);
    if (at < 0) return undefined;

    // A box may have no `maxlength`, so that a whole code can be pasted. Then its place must tell.
    /** @type {(other: HTMLInputElement | undefined) => boolean} */
    const belongs = (other) =>
      other !== undefined &&
      ((input.maxLength === 1 && other.maxLength === 1) ||
        (isBoxSized(other) && Math.abs(boxOf(other).top - boxOf(input).top) < 4));
    let [start, end] = [at, at + 1];
    while (end - start <= MOST_BOXES && belongs(inputs[start - 1])) start--;
    while (end - start <= MOST_BOXES && belongs(inputs[end])) end++;

    if (end - start > MOST_BOXES) return undefined;
    if (end - start >= FEWEST_BOXES) return { row: inputs.slice(start, end), container };
  }
  return undefined;
}

/**
 * Quantities and postcodes come in small boxes too, and an approver must be able to read them.
 * @param {HTMLInputElement[]} row
 * @param {Element} container
 */
function holdsCode(row, container) {
  const single = row.filter((box) => box.maxLength === 1).length >= row.length - 1;
  if (single && row.length === USUAL_BOXES) return true;
  // Only the first may hold more than a character, until the page has spread it.
  if (row.slice(1).some((box) => box.value.length > 1)) return false;
  if (single ? row.some(isSecretByItself) : row.slice(0, 1).some(isSecretByItself)) return true;

  const around = lineage(container).slice(0, ROW_LEVELS);
  const names = [...row, ...around].map((element) => attribute(element, "aria-label") ?? "");
  const captions = around.map(textAround).filter((text) => text.length <= LONGEST_CAPTION);
  return [...names, ...captions].some((text) => ASKS_FOR_CODE.test(text));
}

const textAround = perPass((/** @type {Element} */ element) =>
  element instanceof HTMLElement ? element.innerText : "",
);
