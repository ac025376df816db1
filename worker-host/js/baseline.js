// Keeps what a document showed when an action was prepared, and says what has changed since.

import { firstDifference, keyOf } from "./changes.js";
import { frameIds } from "./discovery.js";
import { attribute, findAll, focused, is, isConnected, isShown, lineage, shadowOf, tagOf } from "./dom.js";
import { DIALOGS, contextOf, exemption, fieldLabel, fieldsSentWith, pinnedText } from "./evidence.js";
import { RECORDS, factsOf, formOf } from "./facts.js";
import { isSecret } from "./fields.js";
import { isAdvert, pathOf, saysTheSame } from "./harmless.js";
import { captionOf } from "./names.js";
import { resolve, whenGone } from "./refs.js";
import { roleOf } from "./roles.js";
import { isFieldOnShow, survey } from "./survey.js";
import { clip, plainText, tidy } from "./text.js";

/** @import { Allowance, Difference, Scene } from "./changes.js" */
/** @import { Facts } from "./facts.js" */
/** @import { Part } from "./survey.js" */

/**
 * What the worker host says about the evidence of one element.
 * @typedef {Allowance & {id: number, ignore: string[], pins: string[], beside?: boolean}} Scope
 *
 * @typedef {object} Baseline
 * @property {Scope} scope As it was last given.
 * @property {Scene} scene
 * @property {Facts | null} facts Of the element, if it is in this document.
 * @property {Element[]} twins The elements that look like it, itself among them.
 * @property {{text: string, secret: boolean}[]} pinned
 * @property {number} entries
 *
 * @typedef {object} Change See `Change` in `evidence.rs`.
 * @property {string} subject
 * @property {string} [label]
 * @property {string} [name] Under which a field is sent.
 * @property {boolean} [secret]
 * @property {string} [before]
 * @property {string} [after]
 */

/** The oldest baselines are dropped beyond these, and their actions refused. */
const BASELINES_KEPT = 256;
const PARTS_KEPT = 500_000;

const baselines = /** @type {Map<number, Baseline>} */ (new Map());
let historyEntries = 0;

/** The document has moved to another entry of its history. */
export function countEntry() {
  historyEntries++;
}

/**
 * @param {string | null} ref The element that is acted on, if it is in this document.
 * @param {Scope} scope
 * @returns {{shown: string, frames: string[]}} All that is bound, and the child frames that are evidence too.
 */
export function remember(ref, scope) {
  const target = ref ? resolve(ref) : null;
  const scene = sceneOf(target, scope);
  const facts = target && factsOf(target);
  const twins = target && facts ? lookalikes(tagOf(target), facts, 0) : [];
  const pinned = scope.pins.map((pin) => pinnedText(resolve(pin)));
  baselines.set(scope.id, { scope, scene, facts, twins, pinned, entries: historyEntries });
  if (ref) whenGone(ref, () => redrawn(scope.id));

  let parts = 0;
  for (const [age, [id, kept]] of [...baselines].reverse().entries()) {
    parts += kept.scene.parts.length;
    if (age >= BASELINES_KEPT || (age > 1 && parts > PARTS_KEPT)) baselines.delete(id);
  }
  const frames = scene.parts.filter((part) => part.kind === "frame" && !isAdvert(part, scene));
  return {
    shown: scene.parts.map(keyOf).join("\n"),
    frames: frames.flatMap(({ place }) => frameIds.get(place.element) ?? []),
  };
}

/**
 * The element that a ref names or, if the page has removed it, the one that it has drawn in its place.
 * @type {(ref: string, scope: Scope | null) => Element}
 */
export function boundElement(ref, scope) {
  if (!scope) return resolve(ref);
  const baseline = baselines.get(scope.id);
  if (baseline) baseline.scope = scope;
  const target = baseline?.scene.target;
  return (baseline && target && !isConnected(target) && successorIn(baseline)) || resolve(ref);
}

/**
 * The element's facts, under the name that was approved if it still says the same.
 * @type {(element: Element, scope: Scope) => Facts}
 */
export function steadyFacts(element, scope) {
  const facts = factsOf(element);
  const { facts: approved, scene } = baselines.get(scope.id) ?? {};
  if (!approved || !scene || !isSameName(approved.name, facts.name, secondsSince(scene))) return facts;
  return { ...facts, name: approved.name };
}

/**
 * Whether two names of a control differ only by an icon, a count of messages, or time passing.
 * @type {(before: string, after: string, elapsed: number) => boolean}
 */
export function isSameName(before, after, elapsed) {
  const [was = "", now = ""] = [before, after].map((name) => tidy(name.replace(/[\p{So}\p{Co}\ufe0f←-⇿›»]/gu, "")));
  return before === after || (/\p{L}/u.test(was) && saysTheSame(was, now, { elapsed }));
}

/**
 * @param {Element | null} element
 * @param {Scope} scope
 * @returns {Change | null}
 */
export function changeSince(element, scope) {
  const baseline = baselines.get(scope.id);
  if (!baseline) return { subject: element ? "forgotten" : "replaced" };
  if (baseline.entries !== historyEntries) return { subject: "address" };

  for (const [index, pin] of baseline.scope.pins.entries()) {
    const [was, now] = [baseline.pinned[index], pinnedText(resolve(pin))];
    if (was?.text !== now.text)
      return { subject: "pin", secret: was?.secret || now.secret, before: was?.text, after: now.text };
  }
  const difference = firstDifference(baseline.scene, sceneOf(element, baseline.scope), scope);
  return difference && describeDifference(difference);
}

/**
 * The first change in this frame's relatives of the same origin, which the page's script can make at once.
 * @type {(scope: Scope) => Change | null}
 */
export function changeInOtherFrames(scope) {
  const windows = [/** @type {Window} */ (self.top)];
  for (const frame of windows) {
    try {
      for (let index = 0; index < frame.length; index++) windows.push(/** @type {Window} */ (frame[index]));
      const change =
        frame !== self && /** @type {typeof globalThis & Window} */ (frame).countersign?.changeIfBound(scope);
      if (change) return change;
    } catch {
      // Another origin.
    }
  }
  return null;
}

/** @type {(scope: Scope) => Change | null} */
export const changeIfBound = (scope) => (baselines.has(scope.id) ? changeSince(null, scope) : null);

/** @type {(scene: Scene) => number} */
const secondsSince = (scene) => (performance.now() - scene.time) / 1000;

/** @type {(target: Element | null, scope: Scope) => Scene} */
function sceneOf(target, { ignore, beside = false }) {
  const exempt = exemption(ignore);
  const context = target && contextOf(target, exempt);
  const path = lineage(target);
  return {
    ...survey(exempt, target && context ? fieldsSentWith(target, context, exempt) : []),
    target,
    path: new Set(path),
    group: target && (path.find((at) => is(at, `${RECORDS}, ${DIALOGS}`)) ?? formOf(target)),
    context,
    framed: beside,
    attended: [lineage(hovered()), lineage(focused())],
    time: performance.now(),
  };
}

/** The innermost element under the pointer. */
function hovered() {
  let found = null;
  for (let root = /** @type {ParentNode | undefined} */ (document); root;) {
    /** @type {Element | undefined} */
    const inner = [...root.querySelectorAll(":is(*):hover")].at(-1);
    found = inner ?? found;
    root = inner && shadowOf(inner);
  }
  return found;
}

/** @type {(tag: string, facts: Facts, elapsed: number) => Element[]} */
function lookalikes(tag, { role, name }, elapsed) {
  return findAll(document.documentElement, CSS.escape(tag)).filter((other) => {
    if (roleOf(other) !== role || !isShown(other)) return false;
    const caption = captionOf(other, role);
    return caption === name || (elapsed > 0 && isSameName(name, caption, elapsed));
  });
}

/**
 * The new element that has the same place among the same number of lookalikes. One that was there before is another.
 * @param {Baseline} baseline
 */
function successorIn({ scene, facts, twins }) {
  if (!scene.target || !facts) return undefined;
  const now = lookalikes(tagOf(scene.target), facts, secondsSince(scene));
  const successor = now.length === twins.length ? now[twins.indexOf(scene.target)] : undefined;
  return successor && !twins.includes(successor) ? successor : undefined;
}

/**
 * The element's successor, if the page has only drawn the same content again.
 * @param {number} id
 */
function redrawn(id) {
  const baseline = baselines.get(id);
  const successor = baseline && successorIn(baseline);
  if (!baseline || !successor) return undefined;
  const same =
    JSON.stringify({ ...steadyFacts(successor, baseline.scope), secret: null }) ===
    JSON.stringify({ ...baseline.facts, secret: null });
  return same && !changeSince(successor, { ...baseline.scope, touched: true }) ? successor : undefined;
}

/** @type {(difference: Difference) => Change} */
function describeDifference({ before, after }) {
  const { kind, place } = /** @type {Part} */ (after ?? before);
  const { element } = place;
  if (kind === "field") {
    const fields = [before, after].flatMap((part) => (part ? [part.place.element] : []));
    const [was, now] = [before, after].map((part) => part && fieldLabel(part.place.element));
    const sentAs = [before, after].map((part) => part && String(JSON.parse(part.detail)[0] ?? ""));
    if (!before || !after) return { subject: "fields", before: was, after: now };
    if (sentAs[0] !== sentAs[1]) return { subject: "fields", before: sentAs[0], after: sentAs[1] };
    const subject = isFieldOnShow(element) ? "field" : "hidden_field";
    const name = attribute(element, "name") ?? attribute(element, "id") ?? "";
    return { subject, label: now, name, secret: fields.some(isSecret), before: before.text, after: after.text };
  }
  if (kind === "state" || kind === "style") {
    const moved = before && after && before.place.element !== element && before.text === after.text;
    if (moved) return { subject: "selection", before: labelOf(before), after: labelOf(after) };
    const label = labelOf(/** @type {Part} */ (after ?? before));
    return { subject: "state", label, before: before?.text || "none", after: after?.text || "none" };
  }
  const sameText = before?.text === after?.text;
  /** @type {(part: Part | undefined) => string | undefined} */
  const said = (part) => part && (sameText || !part.text ? part.detail || part.kind : part.text);
  const subject = kind === "control" ? (sameText ? "link" : "text") : kind === "icon" ? "image" : kind;
  return { subject, before: said(before), after: said(after) };
}

/** @type {(part: Part) => string} The words by which a person would know a marked element. */
function labelOf({ place }) {
  /** @type {(at: Element) => string} */
  const words = (at) =>
    isSecret(at) ? "" : attribute(at, "aria-label") || attribute(at, "title") || tidy(plainText(at));
  const named = pathOf(place).slice(0, 3).find(words);
  return named ? clip(words(named), 80) : `<${tagOf(place.element)}>`;
}
