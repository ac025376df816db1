// Finds the element that a selector names: CSS, or one of Playwright's forms for a role, a label or a text.
//
// Whether a selector matches tells its author something. So none may test a field's value or any other attribute in which
// a page may keep a token, and the worker host first looks for secrets in the words that one would test.

import { Refusal, attribute, findAll, is, isShown, lineage, parentOf } from "./dom.js";
import { FIELDS } from "./evidence.js";
import { nameOf } from "./names.js";
import { hasRef, refOf } from "./refs.js";
import { roleOf } from "./roles.js";
import { plainText, tidy } from "./text.js";

/**
 * @typedef {object} Selector
 * @property {string} css
 * @property {string} [role]
 * @property {"name" | "text"} [by] Where to look for `words`.
 * @property {string} [words]
 * @property {boolean} [exact]
 */

const WORDED_ATTRIBUTES = ["aria-label", "placeholder", "title", "alt", "href"];
const TESTABLE_ATTRIBUTE =
  /^\s*(href\s*|(id|name|type|role|class|for|aria-label|placeholder|title|alt|data-(test[\w-]*|qa|cy))\s*[~|^$*]?)$/i;
const QUOTED_WORDS = /(?<quote>["'])(?<words>(?:\\.|(?!\k<quote>)[^\\])*)\k<quote>/.source;

/** @type {[string, (parts: {words?: string, role?: string, css?: string, exact?: string}) => Selector][]} */
const SELECTOR_FORMS = [
  [
    `getByRole\\(["'](?<role>\\w+)["'](?:,\\s*\\{\\s*name:\\s*${QUOTED_WORDS}(?<exact>,\\s*exact:\\s*true)?\\s*\\})?\\)`,
    (it) => ({ css: "*", role: it.role, by: "name", words: it.words, exact: Boolean(it.exact) }),
  ],
  [
    `role=(?<role>\\w+)(?:\\[name=${QUOTED_WORDS}\\])?`,
    (it) => ({ css: "*", role: it.role, by: "name", words: it.words, exact: true }),
  ],
  [`getByLabel\\(${QUOTED_WORDS}\\)`, ({ words }) => ({ css: FIELDS, by: "name", words })],
  [`getByPlaceholder\\(${QUOTED_WORDS}\\)`, ({ words }) => ({ css: `[placeholder*="${CSS.escape(words ?? "")}" i]` })],
  [`getByTestId\\(${QUOTED_WORDS}\\)`, ({ words }) => ({ css: `[data-testid="${CSS.escape(words ?? "")}"]` })],
  [`getByText\\(${QUOTED_WORDS}\\)`, ({ words }) => ({ css: "*", by: "text", words })],
  [`text=${QUOTED_WORDS}`, ({ words }) => ({ css: "*", by: "text", words, exact: true })],
  ["text=(?<words>.+)", ({ words }) => ({ css: "*", by: "text", words })],
  [`(?<css>.*):has-text\\(${QUOTED_WORDS}\\)`, ({ css, words }) => ({ css: testable(css || "*"), by: "text", words })],
];

/**
 * All the words of the page that the selector would test.
 * @param {string} written
 */
export function wordsTested(written) {
  const selector = parseSelector(written);
  const names = WORDED_ATTRIBUTES.filter((name) => selector.css.toLowerCase().includes(name));
  const values = names.flatMap((name) => everyWith(name).map((element) => attribute(element, name)));
  const words = selector.words === undefined ? [] : candidatesFor(selector).map((it) => wordsOf(it, selector));
  return [...values, ...words].join("\n");
}

/**
 * The ref of the one element that matches, or null if none does.
 * @param {string} written
 * @param {boolean} listed Take the nearest element at or above it that a snapshot has listed; "" stands for the page.
 */
export function refBySelector(written, listed) {
  const selector = parseSelector(written);
  const wanted = tidy(selector.words ?? "");
  /** @type {(words: string) => boolean} */
  const fits = (words) => (selector.exact ? words === wanted : words.toLowerCase().includes(wanted.toLowerCase()));
  const all = candidatesFor(selector).filter((it) => selector.words === undefined || fits(wordsOf(it, selector)));

  // What holds a text is held by others, of which the innermost is meant.
  const outer = new Set(selector.by === "text" ? all.flatMap((element) => lineage(parentOf(element))) : []);
  const [element, ...others] = all.filter((it) => !outer.has(it));
  if (!element) return null;
  if (others.length > 0)
    throw new Refusal("invalid", `The selector matches ${others.length + 1} elements. Narrow it, or give a ref.`);

  const chosen = listed ? lineage(element).find(hasRef) : element;
  return chosen ? refOf(chosen) : "";
}

/** @type {(written: string) => Selector} */
function parseSelector(written) {
  for (const [form, build] of SELECTOR_FORMS) {
    const parts = new RegExp(`^(?:page\\.)?${form}$`).exec(written.trim())?.groups;
    if (parts) return build({ ...parts, words: parts.words?.replace(/\\(.)/g, "$1") });
  }
  return { css: testable(written.replace(/^css=/, "")) };
}

/**
 * Every bracket is looked at, even one in a string, so that no quoting can hide a test.
 * @param {string} css
 */
function testable(css) {
  const tests = [...css.matchAll(/(?=\[([^\]=]*)=)/g)].map(([, test = ""]) => test);
  if (css.includes("/*") || !tests.every((test) => TESTABLE_ATTRIBUTE.test(test))) {
    const allowed = "id, name, type, role, class, for, aria-label, placeholder, title, alt, test ids and a whole href";
    throw new Refusal("invalid", `A selector can test only these attributes: ${allowed}. Give a ref instead.`);
  }
  try {
    is(document.documentElement, css);
  } catch {
    const forms = "CSS, text=, role=, getByRole, getByLabel or getByText";
    throw new Refusal("invalid", `That is neither a ref from a snapshot, such as e7, nor a selector: ${forms}.`);
  }
  return css;
}

/**
 * A file input is usually hidden behind its button.
 * @type {(selector: Selector) => Element[]}
 */
const candidatesFor = ({ css, role }) =>
  findAll(document.documentElement, css).filter(
    (element) => (!role || roleOf(element) === role) && (isShown(element) || is(element, "input[type=file]")),
  );

/** @type {(element: Element, selector: Selector) => string} */
const wordsOf = (element, { by }) => (by === "name" ? nameOf(element, roleOf(element)) : tidy(plainText(element)));

/**
 * `:has` also tests what is not rendered.
 * @type {(name: string) => Element[]}
 */
const everyWith = (name) => [
  ...document.querySelectorAll(`[${name}]`),
  ...findAll(document.documentElement, `[${name}]`),
];
