// Keeps the last outline, since a page is often read twice in a row: once as it loads, and then to search it.
//
// An outline follows from markup, style, layout, the state of fields and the focus. A mutation observer tells of the
// first, Chromium's own counters of the next two, and the last two are compared.

import { mutationCount } from "./activity.js";
import { reachableRoots } from "./discovery.js";
import { focused, isTag } from "./dom.js";
import { outline } from "./snapshot.js";

/** @type {{inputs: unknown[], text: string} | null} */
let kept = null;
let lastSent = { id: -1, lines: /** @type {string[]} */ ([]) };

export function forgetOutline() {
  kept = null;
}

/**
 * The outline, less the lines at its start and its end that the worker host has already.
 * @param {string | null} renderings How often Chromium has computed style and layout, if that is known.
 * @param {number | null} knownId The outline that the worker host has.
 */
export function outlineEdit(renderings, knownId) {
  const lines = currentOutline(renderings).split("\n").slice(0, -1);
  const known = knownId === lastSent.id ? lastSent.lines : [];
  const most = Math.min(lines.length, known.length);
  let [head, tail] = [0, 0];
  while (head < most && lines[head] === known[head]) head++;
  while (head + tail < most && lines.at(-1 - tail) === known.at(-1 - tail)) tail++;

  lastSent = { id: Math.floor(Math.random() * 2 ** 48), lines };
  return { id: lastSent.id, head, tail, middle: [...lines.slice(head, lines.length - tail), ""].join("\n") };
}

/** @param {string | null} renderings */
function currentOutline(renderings) {
  if (renderings === null) return outline(document.documentElement);
  const fields = reachableRoots().flatMap((root) => [...root.querySelectorAll("input, textarea, option")]);
  const inputs = [renderings, mutationCount(), focused(), ...fields.map(fieldState)];
  const same = kept?.inputs.length === inputs.length;
  if (!kept || !same || kept.inputs.some((input, index) => input !== inputs[index]))
    kept = { inputs, text: outline(document.documentElement) };
  return kept.text;
}

/** @param {Element} field */
function fieldState(field) {
  if (isTag(field, "option")) return field.selected;
  if (!isTag(field, "input")) return isTag(field, "textarea") && field.value;
  return `${field.checked} ${field.indeterminate} ${field.files?.length} ${field.value}`;
}
