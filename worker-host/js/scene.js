// What the page showed when it sent a write, for that write's card, and what it says afterwards.

import { beginPass, findAll, is, isConnected, isShown, lineage } from "./dom.js";
import { noteEdit, pageFields, trackFields } from "./edits.js";
import { DIALOGS, amounts, contextOf, exemption, textWithout } from "./evidence.js";
import { RECORDS } from "./facts.js";
import { isFillable, isSecret, valueOf } from "./fields.js";
import { exposure } from "./mask.js";
import { clip, plainText, tidy } from "./text.js";

/** Reading a larger part of the page before each action would slow those that send nothing. */
const SMALL_CONTEXT_ELEMENTS = 400;
const CONTEXT_CHARACTERS = 4000;
const NOTICE_CHARACTERS = 300;
const NOTICES = `[role=alert], [role=status], [aria-live=polite], [aria-live=assertive], output, .alert, .notice, .error,
  .errorlist, .errornote, .success, .messages, .messagelist, [class*=flash], [class*=toast], [class*=snackbar]`;

/** @type {{element: Element, ignore: string[], context?: string} | undefined} */
let latestControl;

/**
 * An action is about to go to `element`. Its row or dialog is read now, since the page may take that away as it sends.
 * @param {Element} element
 * @param {string[]} ignore
 */
export function noteControl(element, ignore) {
  if (!latestControl) {
    for (const type of ["input", "change"]) addEventListener(type, noteEdit, true);
    globalThis.navigation?.addEventListener("navigate", reportScene);
  }
  trackFields(element);

  const record = lineage(element).find((at) => is(at, `${RECORDS}, ${DIALOGS}`));
  const isSmall = record && Element.prototype.querySelectorAll.call(record, "*").length <= SMALL_CONTEXT_ELEMENTS;
  latestControl = { element, ignore, context: isSmall ? textWithout(record, exemption(ignore)) : undefined };
}

/** @param {string[]} ignore */
export function scene(ignore) {
  const exempt = exemption(ignore);
  const { element, context } = latestControl ?? {};
  const around = () => (element && isConnected(element) ? textWithout(contextOf(element, exempt), exempt) : "");
  const isTelling = context !== undefined && (!element || !isConnected(element) || context !== plainText(element));
  return {
    context: clip(isTelling ? context : around(), CONTEXT_CHARACTERS),
    amounts: amounts(ignore).slice(0, 200),
    fields: pageFields(element),
    notices: notices(),
  };
}

/**
 * A page cannot be asked while its navigation is held, so it tells beforehand. A link with no query is never held.
 * @param {NavigateEvent} event
 */
function reportScene({ formData, destination }) {
  if (destination.sameDocument || !(formData || /[?&][^=]*(srf|tok|nonce|key|method|crumb)=/i.test(destination.url)))
    return;

  beginPass();
  const fields = findAll(document.documentElement, "input:not([type=password]), textarea").filter(isFillable);
  const showsSecret = fields.some((field) => isSecret(field) && valueOf(field, "textbox"));
  const told = { ...scene(latestControl?.ignore ?? []), exposure: showsSecret ? null : exposure() };
  globalThis.countersignReport?.(JSON.stringify({ scene: told }));
}

/** The messages on show, and last the page's heading. */
export function notices() {
  const found = [...document.querySelectorAll(NOTICES)].slice(0, 50).filter(isShown);
  const heading = [...document.querySelectorAll("h1")].slice(0, 5).find(isShown);
  const texts = [...found, ...(heading ? [heading] : [])].map((element) => tidy(plainText(element)));
  return texts.filter((text) => /\p{L}/u.test(text)).map((text) => clip(text, NOTICE_CHARACTERS));
}
