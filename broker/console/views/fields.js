// The parts in which a card shows a page's own text.

import { fill, h, plain } from "../dom.js";

/** @import { Child } from "../dom.js" */
/** @import { Field } from "../types" */

/** A longer value is shown only this far, until the person unfolds it. */
const FOLD_CHARACTERS = 400;
const CHARACTERS_PER_LINE = 50;
const AMOUNTS_SHOWN = 6;

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function section(title, content) {
  return content.some(Boolean) && h("section", "", h("h3", "", title), content);
}

/** @param {Field[]} fields */
export function table(fields, limit = FOLD_CHARACTERS) {
  /** @param {Field} field */
  const row = ({ label, caption, value, hidden }) =>
    h(
      "tr",
      "",
      h("th", { scope: "row" }, h("bdi", { title: label }, caption || label), hidden && h("span", "tag", "hidden")),
      h("td", "", value ? folded(value, limit) : h("span", "tag", "empty")),
    );
  return fields.length > 0 && h("table", "fields", h("tbody", "", fields.map(row)));
}

/** @param {string[]} amounts the nearest first */
export function amountList(amounts) {
  const items = amounts.map((amount) => h("li", "", amount));
  const rest = items.splice(items.length > AMOUNTS_SHOWN + 1 ? AMOUNTS_SHOWN : items.length);
  const unfold = { class: "unfold", type: "button", onclick: () => more.replaceWith(...rest) };
  /** @type {HTMLElement} */
  const more = h("li", "more", h("button", unfold, `Show ${rest.length} more`));
  return amounts.length > 0 && h("ul", "amounts", items, rest.length > 0 && more);
}

/** @param {string} text */
export function quote(text) {
  return h("blockquote", "", folded(text));
}

/**
 * A value, or its start and a button that shows the rest.
 * @param {string} value
 */
export function folded(value, limit = FOLD_CHARACTERS) {
  const lines = limit / CHARACTERS_PER_LINE;
  const characters = [...plain(value)];
  const start = characters.slice(0, limit).join("").split("\n").slice(0, lines).join("\n");
  const more = characters.length - [...start].length;
  if (more < FOLD_CHARACTERS / 4 && value.split("\n").length <= lines * 2) return [h("bdi", "", value)];

  const text = h("bdi");
  const toggle = h("button", { class: "unfold", type: "button" });
  toggle.addEventListener("click", () => show(toggle.ariaExpanded !== "true"));
  /** @param {boolean} whole */
  const show = (whole) => {
    toggle.ariaExpanded = String(whole);
    fill(text, whole ? value : `${start}…`);
    fill(toggle, whole ? "Show less" : `Show ${more.toLocaleString()} more characters`);
  };
  show(false);
  return [text, toggle];
}
