// Tells what a printed page leaves in the clear. Printing has styles and script of its own, which may show a secret
// that the screen does not, or undo its blot.

import { attribute, findAll, is, isShown, lineage } from "./dom.js";
import { isFillable, isSecret, valueOf } from "./fields.js";
import { isBlotted } from "./mask.js";
import { shownText } from "./text.js";

/** @typedef {{text: string, bareField: boolean}} Printed */

/** @type {Printed | null} */
let printed = null;
/** @type {MediaQueryList | undefined} */
let printMedia;

/**
 * Watches for the printing, and gives all text of the document, shown or not.
 * @returns {string}
 */
export function beginPrint() {
  printed = null;
  printMedia ??= matchMedia("print");
  printMedia.onchange = ({ matches }) => {
    if (matches) printed = inTheClear();
  };
  const values = findAll(document.documentElement, "input, textarea").map((field) => valueOf(field, "textbox"));
  return [document.documentElement?.textContent, inTheClear().text, ...values].join("\n");
}

/** What was in the clear as the page was printed. A frame that is not drawn hears nothing of that. */
export function endPrint() {
  if (printMedia) printMedia.onchange = null;
  return printed ?? inTheClear();
}

/** @returns {Printed} */
function inTheClear() {
  const root = document.documentElement;
  if (!root) return { text: "", bareField: false };
  /** @type {(element: Element) => boolean} */
  const isClear = (element) => isShown(element) && !lineage(element).some(isBlotted);
  const fields = findAll(root, "input:not([type=password]), textarea, select, [contenteditable]").filter(isClear);

  // A PDF also keeps the title, or else the address, and where each link leads.
  const links = findAll(root, ":any-link").filter(isShown);
  const texts = [
    shownText(root, (element) => (isBlotted(element) ? " " : undefined)),
    ...fields.map((field) => valueOf(field, "textbox")),
    document.title || document.URL,
    ...links.map((link) => URL.parse(attribute(link, "href") ?? "", document.baseURI)?.href),
  ];
  const bareField = fields.some(
    (field) => !is(field, "select") && isFillable(field) && isSecret(field) && valueOf(field, "textbox"),
  );
  return { text: texts.join("\n"), bareField };
}
