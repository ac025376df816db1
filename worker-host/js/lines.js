// Inserts a text of many lines in one step.
//
// Chromium types such a text line by line, and lays the page out after each, which takes quadratic
// time. So once the page has had its `beforeinput` and let it pass, the middle of the text is put
// into the field directly. The ends are still typed, so the last event is a trusted `input` that
// finds the whole text there.

import { contains, focused, isElement, isTag, lineage, rootOf } from "./dom.js";

/** Up to this many, Chromium's own way is as quick. */
const FEW_LINES = 16;

/** @type {AbortController | undefined} */
let awaitingLines;

/**
 * @param {Element} field
 * @param {string} text What is about to be inserted into it.
 */
export function expectLines(field, text) {
  awaitingLines?.abort();
  const lines = text.split(/\r\n?|\n/);
  if (lines.length <= FEW_LINES) return;

  const waiting = (awaitingLines = new AbortController());
  /** @param {Event} event */
  const takeOver = (event) => {
    // An editor that inserts text by itself cancels the event, so the page's listeners come first.
    const isLast = event.currentTarget === window || event.cancelBubble;
    if (!event.isTrusted || !isLast) return;
    waiting.abort();
    if (event.defaultPrevented || /** @type {TextEvent} */ (event).data !== text) return;
    if (!contains(field, focused())) return;

    event.preventDefault();
    if (isTag(field, "textarea")) fillTextarea(field, lines);
    else fillEditor(field, lines);
  };
  for (const target of [...lineage(field), document, window])
    target.addEventListener("textInput", takeOver, { signal: waiting.signal });
}

/** @type {(lines: string[]) => boolean} */
const typeLines = (lines) => document.execCommand("insertText", false, lines.join("\n"));

/** @type {(field: HTMLTextAreaElement, lines: string[]) => void} */
function fillTextarea(field, lines) {
  field.setRangeText(`${lines.slice(0, -2).join("\n")}\n`, field.selectionStart, field.selectionEnd, "end");
  typeLines(lines.slice(-2));
}

/** @type {(editor: Element, lines: string[]) => void} */
function fillEditor(editor, lines) {
  // The first line break shows what a new line is here: a paragraph, a list item or a <br>.
  typeLines([lines[0] ?? "", ""]);
  const root = /** @type {Document} */ (rootOf(editor));
  const selection = root.getSelection();
  const caret = selection?.focusNode;
  const parent = caret && (isElement(caret) ? caret : caret.parentElement);
  if (!selection || !parent || !contains(editor, parent) || !contains(editor, focused())) return;

  const style = getComputedStyle(parent);
  const keepsSpaces = /^(preserve|break-spaces)$/.test(style.whiteSpaceCollapse);
  const middle = lines.slice(1, -2).map((line) => (keepsSpaces ? line : withFixedSpaces(line)));
  const ancestors = lineage(parent);
  const block = ancestors
    .slice(0, ancestors.indexOf(editor))
    .find((element) => !getComputedStyle(element).display.startsWith("inline"));

  const added = document.createDocumentFragment();
  if (block?.textContent === "") {
    for (const line of middle) added.append(paragraphLike(block, line));
    block.before(added);
  } else {
    for (const line of middle) added.append(line, keepsSpaces ? "\n" : document.createElement("br"));
    selection.getRangeAt(0).insertNode(added);
    selection.collapseToEnd();
  }
  typeLines(lines.slice(-2));
}

/**
 * A copy of an empty paragraph, with the line where its <br> was, and so in the same style.
 * @type {(empty: Element, line: string) => Element}
 */
function paragraphLike(empty, line) {
  const paragraph = /** @type {Element} */ (empty.cloneNode(true));
  const placeholder = paragraph.querySelector("br");
  if (line && placeholder) placeholder.replaceWith(line);
  else if (line) paragraph.append(line);
  return paragraph;
}

/** @type {(line: string) => string} Spaces that would collapse are made no-break spaces, as in typing. */
const withFixedSpaces = (line) => line.replaceAll("\t", " ").replace(/^ | $| (?= )/g, "\u00a0");
