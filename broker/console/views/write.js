// A held write, in the order in which it matters to somebody who has never seen HTTP.

import { ago } from "../clock.js";
import { h } from "../dom.js";
import { callout, counted } from "../parts.js";
import { requestsOf } from "../standing.js";
import { amountList, folded, quote, section, table } from "./fields.js";
import { fileList } from "./files.js";

/** @import { Child } from "../dom.js" */
/** @import { Artifact, Field, FieldChange, Invocation, RequestSummary, WriteDetails } from "../types" */

const SOCKET = "WEBSOCKET";
/** A change of a longer text is shown by the part that differs. */
const SHORT_VALUE = 80;
/** How many characters around that part say where it is. */
const MARGIN = 20;

/**
 * @param {Invocation} action
 * @param {WriteDetails} write
 * @param {Child[]} cautions
 */
export function writeEvidence(action, write, cautions) {
  const { binding } = action.prepared;
  const { amounts = [], pinned = [], context = "" } = binding.evidence ?? {};
  const requests = requestsOf(binding);
  const dialog = write.cause?.dialog;
  return h(
    "div",
    "evidence write",
    write.repeats && repetition(write.repeats),
    cautions,
    section("What changes", [write.changes.length > 0 && h("table", "fields", h("tbody", "", write.changes.map(row)))]),
    section("Amounts on the page", [amountList(amounts)]),
    section("The page’s dialog", [dialog && quote(dialog.message)]),
    section("Text around it", [context && quote(context)]),
    section("Pinned by the agent", pinned.map(quote)),
    section("Files", [fileList(action)]),
    section(
      requests.length > 1 ? `It sends ${requests.length} requests` : "It sends",
      requests.map((request) => sent(request, binding.artifacts)),
    ),
    rest(requests),
  );
}

/**
 * The fields that a card lists at once. The changed ones already lead it.
 * @param {RequestSummary} request
 */
export function tellingFields({ method, fields }) {
  // A socket's address says nothing of what a message does.
  if (method === SOCKET && fields.every(isRoutine)) return fields;
  return fields.filter((field) => !isRoutine(field) && field.note !== "FIELD_NOTE_CHANGED");
}

/**
 * Both values without what they begin and end with alike.
 * @param {FieldChange} change
 * @returns {[string, string]}
 */
export function difference({ old_value, new_value }) {
  const [before, after] = [[...old_value], [...new_value]];
  if (Math.max(before.length, after.length) <= SHORT_VALUE) return [old_value, new_value];

  const shorter = Math.min(before.length, after.length);
  let [start, end] = [0, 0];
  while (start < shorter && before[start] === after[start]) start++;
  while (start + end < shorter && before.at(-1 - end) === after.at(-1 - end)) end++;
  [start, end] = [Math.max(0, start - MARGIN), Math.max(0, end - MARGIN)];

  /** @param {string[]} text */
  const middle = (text) => (start ? "…" : "") + text.slice(start, text.length - end).join("") + (end ? "…" : "");
  return [middle(before), middle(after)];
}

/** @param {Field} field */
function isRoutine({ note }) {
  return note === "FIELD_NOTE_UNCHANGED" || note === "FIELD_NOTE_TECHNICAL";
}

/** @param {NonNullable<WriteDetails["repeats"]>} earlier */
function repetition({ action_id, sent, decide_time }) {
  const link = h("a", { href: `#/inbox/${action_id}` }, action_id);
  const fate = sent ? ", approved " : ", which was not sent ";
  return callout("wary", h("strong", "", "This repeats "), link, fate, decide_time && ago(decide_time), ".");
}

/** @param {FieldChange} change */
function row(change) {
  const [before, after] = difference(change);
  /** @type {(tag: "del" | "ins", value: string) => Child} */
  const shown = (tag, value) => (value ? h(tag, "", folded(value)) : h("span", "tag", "empty"));
  return h(
    "tr",
    "change",
    h("th", { scope: "row" }, h("bdi", "", change.label)),
    h("td", "", shown("del", before), h("span", "muted", " → "), shown("ins", after)),
  );
}

/**
 * @param {RequestSummary} request
 * @param {Artifact[]} files
 */
function sent(request, files) {
  // The digest of a file that can be opened means nothing to a reader.
  const shorten = (/** @type {string} */ text) =>
    files.reduce((rest, { sha256 }) => rest.replace(`, SHA-256 ${sha256}`, ""), text);
  const fields = tellingFields(request).map((field) => ({ ...field, value: shorten(field.value) }));
  return h("div", "sent", table(fields), request.body && h("pre", "", folded(request.body)), to(request));
}

/** @param {RequestSummary} request */
function to({ method, url }) {
  return h("p", "request", h("strong", "", method === SOCKET ? "A message to" : method), " ", url);
}

/**
 * All that the card does not list, behind a line that says how much it is.
 * @param {RequestSummary[]} requests
 */
function rest(requests) {
  const away = requests.flatMap((request) => {
    const listed = new Set(tellingFields(request));
    return request.fields.filter((field) => !listed.has(field));
  });
  const counts = ["unchanged", "technical"].flatMap((kind) => {
    const { length } = away.filter(({ note }) => note === `FIELD_NOTE_${kind.toUpperCase()}`);
    return length > 0 ? [counted(length, `${kind} field`)] : [];
  });

  /** @param {RequestSummary} request */
  const whole = (request) => {
    const named = request.fields.map((field) => ({ ...field, caption: "" }));
    const why = request.reason && h("p", "muted", `Why it was held: ${request.reason}`);
    return h("div", "sent", table(named), to(request), why);
  };
  const lead = counts.length > 0 ? `Also sent: ${counts.join(", ")}. ` : "";
  const details = h("details", "rest", h("summary", "", lead, h("span", "", "Show everything")));
  details.addEventListener("toggle", () => details.append(...requests.map(whole)), { once: true });
  return details;
}
