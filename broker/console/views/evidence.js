// What a person needs in order to judge an action. Nearly all of it is the page's own text.

import { fill, h, plain } from "../dom.js";
import { callout, facts } from "../parts.js";

/** @import { Child } from "../dom.js" */
/** @import { Binding, Field, Invocation } from "../types" */

/** A longer value is shown only this far, until the person unfolds it. */
const FOLD_CHARACTERS = 400;
/** What an action types is the very thing to judge, so more of it is shown at once. */
const FOLD_TYPED_CHARACTERS = 4000;
const CHARACTERS_PER_LINE = 50;

/** @param {Invocation} action */
export function evidence({ summary, prepared }) {
  const { binding } = prepared;
  const { request, dialog, artifacts } = binding;
  const { amounts = [], fields = [], pinned = [], context = "" } = binding.evidence ?? {};
  const files = artifacts.map(({ name, size, sha256 }) => ({
    label: name,
    value: `${size.toLocaleString()} bytes, SHA-256 ${sha256}`,
    hidden: false,
  }));
  const clipped = request && !summary.endsWith(`${request.method} ${request.url}`);
  return h(
    "div",
    "evidence",
    warnings(binding).map((warning) => callout("wary", warning)),
    clipped && section("Request", [h("p", "request", h("strong", "", request.method), " ", request.url)]),
    summary.includes("…") && section("It enters", [table(entries(binding), FOLD_TYPED_CHARACTERS)]),
    section("It sends", [table(request?.fields ?? []), request?.body && h("pre", "", folded(request.body))]),
    section("The page’s dialog", [dialog && h("blockquote", "", dialog.message)]),
    section("Amounts on the page", [amounts.length > 0 && h("ul", "amounts", amounts.map(item))]),
    section("Files", [table(files)]),
    section("Fields", [table(fields)]),
    section("Text around it", [context && quote(context)]),
    section("Pinned by the agent", pinned.map(quote)),
  );
}

/** @param {Invocation} action */
export function whereabouts({ action_hash, prepared }) {
  const { binding } = prepared;
  const destinations = binding.elements.map((element) => element.destination).filter(Boolean);
  return facts([
    ["Page", binding.url],
    ["Leads to", destinations.join("\n")],
    ["Content", binding.request?.media_type],
    ["Session", h("a", { href: `#/sessions/${prepared.session_id}` }, `Watch it live (${prepared.profile})`)],
    ["Hash", h("code", "hash", action_hash)],
  ]);
}

/**
 * All that the action types or chooses, for which its summary may have no room.
 * @param {Binding} binding
 * @returns {Field[]}
 */
function entries({ action = {}, elements, dialog }) {
  if (action.dialog?.accept && dialog?.type === "prompt")
    return [{ label: "Answer", value: action.dialog.prompt_text ?? dialog.default_prompt, hidden: false }];
  return (action.fill_form?.fields ?? [action]).flatMap(({ fill, select, check }, index) => {
    const typed = fill?.secret ? `the secret ${fill.secret}` : fill?.text;
    const value = typed ?? select?.values.join(", ") ?? (check && (check.checked ? "checked" : "not checked"));
    return value === undefined ? [] : [{ label: elements[index]?.name ?? "", value, hidden: false }];
  });
}

/** @param {Binding} binding */
function warnings({ origin, elements, resubmits, evidence, request }) {
  const frames = new Set(elements.map((element) => element.origin).filter((other) => other && other !== origin));
  const bound = request ? [request.url] : elements.map((element) => element.destination.replace(/^[A-Z]+ /, ""));
  const sites = new Set(bound.map((url) => URL.parse(url)?.origin ?? "null"));
  const elsewhere = [...sites].filter((site) => site !== "null" && site !== origin && !frames.has(site));
  return [
    ...[...frames].map((frame) => `The element is in a frame from ${frame}.`),
    ...elsewhere.map((site) => `It goes to another site, ${site}.`),
    ...(resubmits ? ["It may send the form that led to this page again."] : []),
    ...(evidence?.truncated || request?.truncated
      ? ["There is more than is shown here. Approving covers all of it."]
      : []),
  ];
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
function section(title, content) {
  return content.some(Boolean) && h("section", "", h("h3", "", title), content);
}

/** @param {Field[]} fields */
function table(fields, limit = FOLD_CHARACTERS) {
  /** @param {Field} field */
  const row = ({ label, value, hidden }) =>
    h(
      "tr",
      "",
      h("th", { scope: "row" }, h("bdi", "", label), hidden && h("span", "tag", "hidden")),
      h("td", "", value ? folded(value, limit) : h("span", "tag", "empty")),
    );
  return fields.length > 0 && h("table", "fields", h("tbody", "", fields.map(row)));
}

/** @param {string} text */
function item(text) {
  return h("li", "", text);
}

/** @param {string} text */
function quote(text) {
  return h("blockquote", "", folded(text));
}

/**
 * A value, or its start and a button that shows the rest.
 * @param {string} value
 */
function folded(value, limit = FOLD_CHARACTERS) {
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
