// What tells one waiting card from the others, and which cards are alike.

import { requestsOf } from "./standing.js";
import { difference, tellingFields } from "./views/write.js";

/** @import { Field, Invocation } from "./types" */

const MOST_PARTS = 3;
const PART_CHARACTERS = 80;

/**
 * For each action, a few facts that it does not share with all that have its title.
 * @param {Invocation[]} actions
 * @returns {Map<string, string>} by action id
 */
export function gists(actions) {
  const gists = new Map();
  for (const namesakes of Map.groupBy(actions, (action) => action.summary).values()) {
    const facts = namesakes.map((action) => new Set(particulars(action)));
    namesakes.forEach((action, index) => {
      const own = [...(facts[index] ?? [])];
      const telling = own.filter((fact) => !facts.every((others) => others.has(fact)));
      gists.set(action.action_id, distinct(telling.length > 0 ? telling : own).join(" · "));
    });
  }
  return gists;
}

/**
 * The same for two cards that one agent asks about for one kind of step on one site.
 * @param {Invocation} action
 */
export function kindOf({ prepared: { agent, owner, profile, binding } }) {
  const shapes = requestsOf(binding).map(({ shape, method, url }) => shape?.digest || `${method} ${url}`);
  const elements = binding.elements.map(({ role, name, origin, destination }) => [role, name, origin, destination]);
  const asker = [agent, owner?.actor_id, profile, binding.origin, binding.write?.account];
  return JSON.stringify([asker, shapes, Object.keys(binding.action ?? {}), elements]);
}

/**
 * What a card says, most telling first.
 * @param {Invocation} action
 */
function particulars({ prepared: { binding } }) {
  const { amounts = [], fields = [], context = "" } = binding.evidence ?? {};
  const requests = requestsOf(binding);
  /** @param {Field} field */
  const named = ({ caption, label, value }) => value && `${caption || label}: ${value}`;
  return [
    ...(binding.write?.changes ?? []).map((change) => `${change.label} → ${difference(change)[1] || "empty"}`),
    // The nearest comes first, and the others may be those of other rows.
    ...amounts.filter((amount, index) => index === 0 || context.includes(amount)),
    ...binding.artifacts.map((file) => file.name),
    ...fields.filter((field) => !field.hidden).map(named),
    ...context.split("\n"),
    ...requests.flatMap(tellingFields).map(named),
    ...fields.filter((field) => field.hidden).map(named),
    ...requests.flatMap(({ body, url }) => [body, URL.parse(url)?.pathname ?? ""]),
    binding.title,
    URL.parse(binding.url)?.pathname ?? "",
  ].flatMap((fact) => fact.trim().replace(/\s+/g, " ") || []);
}

/**
 * The first few, without those that another of them says too.
 * @param {string[]} facts
 */
function distinct(facts) {
  /** @type {string[]} */
  const kept = [];
  for (const fact of facts) {
    if (kept.length === MOST_PARTS) break;
    const within = kept.findIndex((other) => fact.includes(other));
    if (within >= 0 && fact.length <= PART_CHARACTERS) kept[within] = fact;
    else if (within < 0 && !kept.some((other) => other.includes(fact))) kept.push(fact);
  }
  return kept.map((fact) =>
    fact.length > PART_CHARACTERS ? `${fact.slice(0, PART_CHARACTERS).toWellFormed()}…` : fact,
  );
}
