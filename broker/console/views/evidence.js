// What a person needs in order to judge an action. Nearly all of it is the page's own text.

import { h } from "../dom.js";
import { callout, facts } from "../parts.js";
import { requestsOf } from "../standing.js";
import { amountList, folded, quote, section, table } from "./fields.js";
import { fileList } from "./files.js";
import { writeEvidence } from "./write.js";

/** @import { Binding, Field, Invocation } from "../types" */

/** What an action types is the very thing to judge, so more of it is shown at once. */
const FOLD_TYPED_CHARACTERS = 4000;

/** @param {Invocation} action */
export function evidence(action) {
  const { summary, prepared } = action;
  const { binding } = prepared;
  const cautions = warnings(binding).map((warning) => callout("wary", warning));
  if (binding.write) return writeEvidence(action, binding.write, cautions);

  const { request, dialog } = binding;
  const { amounts = [], fields = [], pinned = [], context = "" } = binding.evidence ?? {};
  const clipped = request && !summary.endsWith(`${request.method} ${request.url}`);
  return h(
    "div",
    "evidence",
    cautions,
    clipped && section("Request", [h("p", "request", h("strong", "", request.method), " ", request.url)]),
    summary.includes("…") && section("It enters", [table(entries(binding), FOLD_TYPED_CHARACTERS)]),
    section("It sends", [table(request?.fields ?? []), request?.body && h("pre", "", folded(request.body))]),
    section("The page’s dialog", [dialog && h("blockquote", "", dialog.message)]),
    section("Amounts on the page", [amountList(amounts)]),
    section("Files", [fileList(action)]),
    section("Fields", [table(fields)]),
    section("Text around it", [context && quote(context)]),
    section("Pinned by the agent", pinned.map(quote)),
  );
}

/** @param {Invocation} action */
export function whereabouts({ action_hash, prepared, outcome }) {
  const { binding } = prepared;
  const destinations = binding.elements.map((element) => element.destination).filter(Boolean);
  return facts([
    ["Page", binding.url],
    ["Leads to", destinations.join("\n")],
    ["Content", !binding.write && binding.request?.media_type],
    [
      "Session",
      h(
        "a",
        { href: `#/sessions/${prepared.session_id}` },
        `${outcome ? "See its story" : "Watch it live"} (${prepared.profile})`,
      ),
    ],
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
  if (action.drop)
    return action.drop.items.map(({ media_type, text }) => ({ label: media_type, value: text, hidden: false }));
  return (action.fill_form?.fields ?? [action]).flatMap(({ fill, select, check }, index) => {
    const typed = fill?.secret ? `the secret ${fill.secret}` : fill?.text;
    const value = typed ?? select?.values.join(", ") ?? (check && (check.checked ? "checked" : "not checked"));
    return value === undefined ? [] : [{ label: elements[index]?.name ?? "", value, hidden: false }];
  });
}

/** @param {Binding} binding */
export function warnings(binding) {
  const { origin, elements, resubmits, evidence, request, write } = binding;
  const frames = new Set(elements.map((element) => element.origin).filter((other) => other && other !== origin));
  // A socket of the page's own site differs from it only by its scheme.
  const bound = request
    ? requestsOf(binding).map(({ url }) => url.replace(/^ws/, "http"))
    : elements.map((element) => element.destination.replace(/^[A-Z]+ /, ""));
  const sites = new Set(bound.map((url) => URL.parse(url)?.origin ?? "null"));
  const elsewhere = [...sites].filter((site) => site !== "null" && site !== origin && !frames.has(site));
  return [
    ...[...frames].map((frame) => `The element is in a frame from ${frame}.`),
    ...elsewhere.map((site) => `It goes to another site, ${site}.`),
    ...(resubmits ? ["It may send the form that led to this page again."] : []),
    ...((evidence?.truncated && !write) || requestsOf(binding).some((one) => one.truncated)
      ? ["There is more than is shown here. Approving covers all of it."]
      : []),
    ...(write?.may_escape ? ["If the browser’s debugging bar is canceled, this is sent unasked."] : []),
  ];
}
