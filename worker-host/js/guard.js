// The last check, made inside the page as each event of an action arrives and before any of the page's listeners.
//
// A press or key that the worker host has not announced to this very frame is swallowed. So input that goes astray,
// into a frame that has moved under the pointer or a document that has just replaced this one, does nothing.

import { beginAction, notePointerEvent } from "./activity.js";
import { isSamePlace } from "./address.js";
import { reaches } from "./aim.js";
import { changeInOtherFrames, changeSince, countEntry, steadyFacts } from "./baseline.js";
import {
  Refusal,
  beginPass,
  boxOf,
  contains,
  elementAt,
  focused,
  is,
  isConnected,
  isElement,
  isShown,
  isTag,
  rootOf,
  shadowOf,
} from "./dom.js";
import { stepTo } from "./editing.js";
import { blockingButton, factsOf, formOf } from "./facts.js";
import { boxesFrom, isFillable, isSecret, isTextControl, valueOf } from "./fields.js";
import { describe } from "./names.js";
import { drawPickers } from "./pickers.js";
import { hasRef } from "./refs.js";
import { editContextOf, roleOf, statesOf } from "./roles.js";
import { editsSecretInPart, noteSecret } from "./secrets.js";
import { quote } from "./text.js";
import { selectsSecret } from "./mask.js";

/**
 * @typedef {object} Order What the worker host announces.
 * @property {number} token
 * @property {"click" | "hover" | "drag" | "drop" | "key" | "text" | "caret" | "step"} gesture
 * @property {import("./baseline.js").Scope | null} scope Set if the evidence must hold.
 * @property {boolean} choosing The click is only to open a file chooser.
 * @property {{value: string | number, keys: number} | null} step
 *
 * @typedef {object} Reading
 * @property {import("./facts.js").Facts} facts
 * @property {{change: import("./baseline.js").Change | null, own: string | null} | null} evidence What has changed since
 * the action was prepared, and what the element holds.
 *
 * @typedef {object} Progress
 * @property {Element} element
 * @property {Reading} reading
 * @property {number} navigations
 * @property {"armed" | "pressed" | "done" | "refused"} stage
 * @property {number} keys
 * @property {boolean} heard The page has had the change, or the submission, that the input was for.
 * @property {Event | null} activation
 * @property {string | null} blocker The disabled button that, before the key, kept Enter from submitting.
 * @property {Event | null} enter The keypress of Enter.
 * @property {{x: number, y: number, state: string} | null} press Where it was pressed, and its `stateOf` then.
 *
 * @typedef {Order & Progress} Plan
 */

const POINTER_EVENTS = [
  "pointerdown",
  "mousedown",
  "pointerup",
  "mouseup",
  "click",
  "auxclick",
  "dblclick",
  "contextmenu",
];
const KEY_EVENTS = ["keydown", "keypress", "beforeinput", "keyup"];
const OTHER_EVENTS = ["pointermove", "dragstart", "drop", "input", "copy", "cut", "paste"];
/** These do not leave a shadow root. */
const ROOT_EVENTS = ["change", "submit", "invalid"];

/** @type {Plan | null} */
let plan = null;
/** The rest of a press or keystroke whose start was refused must not arrive either. */
let swallowing = false;
let personDrives = false;
let navigations = 0;
/** @type {WeakRef<Element> | undefined} */
let lastTarget;
export const retirement = new AbortController();

/** @type {(order: Order) => boolean} */
const entersText = ({ gesture }) => gesture === "text" || gesture === "caret";

/** @param {object} message */
function report(message) {
  globalThis.countersignReport?.(JSON.stringify({ token: plan?.token ?? 0, ...message }));
}

/** Safe to repeat, and repeated because document.open() removes all listeners. */
export function install() {
  const options = { capture: true, signal: retirement.signal };
  for (const type of [...POINTER_EVENTS, ...KEY_EVENTS, ...OTHER_EVENTS, ...ROOT_EVENTS])
    addEventListener(type, inspect, options);
  addEventListener("countersign-passkey", declinePasskeyPrompt, options);
  globalThis.navigation?.addEventListener("currententrychange", countNavigation, options);
  globalThis.navigation?.addEventListener("navigate", noteNavigation, options);
}

/**
 * See `realm/prompts.js`.
 * @param {Event} event
 */
function declinePasskeyPrompt(event) {
  if (personDrives) return;
  event.preventDefault();
  report({ passkey: true });
}

/** @param {NavigationCurrentEntryChangeEvent} event */
function countNavigation(event) {
  const { navigationType, from } = event;
  if (!navigationType || (navigationType === "replace" && isSamePlace(from.url ?? "", document.URL))) return;
  navigations++;
  countEntry();
}

/** @param {NavigateEvent} event */
function noteNavigation({ downloadRequest, navigationType, destination }) {
  if (downloadRequest !== null) report({ download: true });
  // The worker host hears of the navigation next, and cannot tell `replaceState` from `pushState`.
  else if (navigationType === "replace" && destination.sameDocument && isSamePlace(document.URL, destination.url))
    report({ restated: destination.url });
}

/** @param {boolean} drives */
export function yieldToPerson(drives) {
  personDrives = drives;
  drawPickers(drives);
  plan = null;
  swallowing = false;
}

/** @type {(element: Element, scope: Order["scope"]) => Reading} */
export function read(element, scope) {
  if (!scope) return { facts: factsOf(element), evidence: null };
  const own = valueOf(element, roleOf(element)) ?? null;
  return { facts: steadyFacts(element, scope), evidence: { change: changeSince(element, scope), own } };
}

/**
 * Returns what the guard will hold the page to, for the worker host to compare with what was prepared.
 * @param {Element} element
 * @param {Order} order
 */
export function arm(element, order) {
  install();
  const root = rootOf(element);
  if (root !== document) for (const type of ROOT_EVENTS) root.addEventListener(type, inspect, true);
  editContextOf(element)?.addEventListener("textupdate", noteTextUpdate, { capture: true });
  const typed = order.gesture === "key" || entersText(order) || order.gesture === "step";
  // A key's effect was judged for this element, and not for one within it.
  if (order.gesture === "key" ? focused() !== element : typed && !contains(element, focused()))
    throw new Refusal("gone", `The focus has moved to the ${describe(focused())}.`);
  const reading = read(element, order.scope);
  plan = {
    ...order,
    element,
    reading,
    navigations,
    stage: "armed",
    keys: 0,
    heard: false,
    activation: null,
    blocker: order.gesture === "key" ? blockingButton(element) : null,
    enter: null,
    press: null,
  };
  if (order.gesture !== "hover") lastTarget = new WeakRef(element);
  swallowing = false;
  beginAction();
  // An open drop-down or picker keeps keys to itself, so no event will be seen.
  return { ...reading, blind: typed && is(element, ":is(select, input):is(:open)") };
}

/**
 * Text that is inserted into an `EditContext` fires no event in the document.
 * @param {Event} event
 */
function noteTextUpdate(event) {
  if (event.isTrusted && plan && entersText(plan) && plan.stage === "armed") advance(plan, "done");
}

/** The element that had the last press or key. */
export const lastActedOn = () => lastTarget?.deref();

/** Whether the press has become a native drag. */
export const isDragging = () => plan?.activation?.type === "dragstart" && !plan.activation.defaultPrevented;

/** @param {number} token */
export function disarm(token) {
  if (plan?.token !== token) return;
  if (plan.stage === "pressed" && plan.gesture === "click") {
    interrupted(plan, null);
    swallowing = true;
  }
  const { step, stage, heard, element, enter, blocker, activation } = plan;
  if (blocker && stage === "done" && !heard && !activation && enter?.defaultPrevented === false)
    report({ invalid: `its ${blocker} is disabled` });
  plan = null;
  if (step && stage === "done" && !heard) stepTo(element, step.value).finish();
}

/** @param {Event} event */
function inspect(event) {
  if (!event.isTrusted) return;
  beginPass();
  const { type } = event;
  notePointerEvent(type);
  const typed = type === "input" ? noteSecret(targetOf(event)) : undefined;
  if (typed) report({ secret: typed });
  if (personDrives) return;
  if (plan && !entersText(plan) && !swallowing && editsSecretInPart(event, targetOf(event))) {
    swallow(event);
    return report({ withheld: "edit" });
  }
  if (type === "copy" || type === "cut" || type === "dragstart") {
    if (selectsSecret() || isSecret(targetOf(event))) {
      swallow(event);
      report({ withheld: "copy" });
    }
    if (plan?.gesture === "drag") plan.activation = event;
    return;
  }
  // On Linux the middle button pastes whatever was last selected, without a copy that could be refused.
  if (type === "paste")
    return plan?.gesture === "click" && plan.activation?.type !== "click" ? swallow(event) : undefined;
  const input = POINTER_EVENTS.includes(type) || KEY_EVENTS.includes(type);
  if (!plan && (type === "pointerdown" || type === "keydown" || type === "beforeinput")) {
    swallowing = true;
    report({ astray: true });
  }
  if (swallowing && input) return swallow(event);
  if (!plan || plan.stage === "refused") return;
  if (plan.choosing && type === "submit") return swallow(event);
  if (plan.choosing && type === "click" && plan.reading.facts.kind === "plain_link") event.preventDefault();
  try {
    GESTURES[plan.gesture](plan, event);
    if (type === "submit" || type === "invalid") noteValidation(plan, event);
  } catch {
    refuse(plan, { cause: "could not be checked" });
  }
  if (swallowing && (input || type === "submit" || type === "drop")) swallow(event);
}

/** @param {Event} event */
function swallow(event) {
  event.stopImmediatePropagation();
  // Cancelling pointerdown would suppress mousedown, and it takes cancelling that to keep the focus where it is.
  if (event.type !== "pointerdown") event.preventDefault();
}

/** @type {(plan: Plan, stage: "pressed" | "done") => void} */
function advance(plan, stage) {
  if (plan.stage === stage || plan.stage === "done") return;
  plan.stage = stage;
  report({ [stage]: true, pressed: true });
}

/** @type {(plan: Plan, refusal: {cause: string, missed?: boolean, now?: Reading}) => void} */
function refuse(plan, refusal) {
  plan.stage = "refused";
  swallowing = true;
  report({ refusal });
}

/**
 * Refuses unless the element, and the evidence if it must hold, are as they were.
 * @param {Plan} plan
 * @param {"tidied" | "clicked"} [after] What the action itself may have changed: the field's own change handler its case
 * and spacing, or the first click of two which boxes are ticked.
 */
function holds(plan, after) {
  const scope = plan.scope && { ...plan.scope, after };
  const now = read(plan.element, scope);
  if (scope && now.evidence) now.evidence.change ??= changeInOtherFrames(scope);
  // A widget may relabel itself or change route as it is pressed. That matters only if a person approved the label.
  const strict = scope !== null || plan.stage === "armed";
  // A picture that is taken meanwhile may mark a field as secret.
  /** @type {(reading: Reading) => string} */
  const essence = ({ facts }) =>
    JSON.stringify(scope ? { ...facts, secret: null } : [facts.kind, facts.form, strict && [facts.role, facts.name]]);

  if (strict && navigations !== plan.navigations) refuse(plan, { cause: "is on a page that has changed its address" });
  else if (now.evidence?.change || essence(now) !== essence(plan.reading)) refuse(plan, { cause: "has changed", now });
  return plan.stage !== "refused";
}

/** @param {Event} event */
function targetOf(event) {
  const first = /** @type {Node} */ (event.composedPath()[0]);
  const target =
    first instanceof Node && isElement(first)
      ? first
      : (/** @type {Node} */ (first).parentElement ?? document.documentElement);
  if (!shadowOf(target)) return target;
  // The path stops short at a closed shadow root.
  const inner =
    event instanceof MouseEvent && plan?.gesture !== "key" ? elementAt(event.clientX, event.clientY) : focused();
  return inner && contains(target, inner) ? inner : target;
}

/**
 * The press reached the element, but the click will not.
 * @param {Plan} plan
 * @param {Element | null} instead What is under the pointer now.
 */
function interrupted(plan, instead) {
  const { element, reading } = plan;
  const { kind, role } = reading.facts;
  const gone = !isConnected(element) || !isShown(element);
  const twin = instead?.closest?.("button, a, input, [role]");
  const replaced = gone && twin && !hasRef(twin) && roleOf(twin) === role;
  const pressIsEnough = /^(opener|field|editor)$/.test(kind) || /^(combobox|listbox|slider|tab|option)$/.test(role);
  if (replaced && !pressIsEnough) return refuse(plan, { cause: "was replaced by another as it was pressed" });
  if (!gone && !pressIsEnough) return refuse(plan, { cause: "was covered, moved or disabled as it was pressed" });
  if (
    !gone &&
    !is(element, "input, select") &&
    (kind === "opener" || /^(combobox|tab|option)$/.test(role)) &&
    hasSlipped(plan)
  )
    return refuse(plan, { cause: "moved away as it was pressed" });
  advance(plan, "done");
  swallowing = true;
}

/** @type {(element: Element) => string} */
const stateOf = (element) => statesOf(element, roleOf(element));

/**
 * Whether something else has pushed the element from under the pointer, such as a field's message as it lost the focus.
 * @param {Plan} plan
 */
function hasSlipped({ element, press }) {
  if (!press || press.state !== stateOf(element)) return false;
  const { left, top, right, bottom } = boxOf(element);
  return press.x < left || press.x > right || press.y < top || press.y > bottom;
}

/** @type {(plan: Plan, event: Event) => void} */
function guardPress(plan, event) {
  const { type } = event;
  if (KEY_EVENTS.includes(type) && plan.stage === "armed") swallowing = true;
  if (!POINTER_EVENTS.includes(type)) return;
  const target = targetOf(event);
  if (plan.stage === "done") {
    // The second press of a double click.
    if (type === "pointerdown" && !reaches(target, plan.element)) swallowing = true;
    else if (type === "pointerdown") holds(plan, "clicked");
  } else if (plan.stage === "armed") {
    if (type !== "pointerdown" || !(event instanceof MouseEvent)) return;
    plan.press = { x: event.clientX, y: event.clientY, state: stateOf(plan.element) };
    if (!reaches(target, plan.element)) refuse(plan, { cause: `is covered by ${describe(target)}`, missed: true });
    else if (holds(plan)) advance(plan, "pressed");
  } else if (plan.gesture === "drag") {
    if (type === "mousedown" && plan.scope) holds(plan);
  } else if (!reaches(target, plan.element) && !isCaptured(event, plan.element)) {
    interrupted(plan, target);
  } else if (holds(plan) && /^(click|auxclick|contextmenu)$/.test(type)) {
    plan.activation = event;
    advance(plan, "done");
  }
}

/** @type {(event: Event, element: Element) => boolean} */
const isCaptured = (event, element) =>
  event.type.endsWith("up") &&
  event instanceof MouseEvent &&
  contains(targetOf(event), element) &&
  reaches(elementAt(event.clientX, event.clientY), element);

/** @type {(plan: Plan, event: Event) => void} */
function guardKey(plan, event) {
  const { type } = event;
  const { element } = plan;
  if (type === "pointerdown") swallowing = true;
  if (plan.stage === "armed") {
    if (type !== "keydown" && type !== "beforeinput") return;
    if (!contains(element, targetOf(event)) || (plan.gesture === "key" && focused() !== element)) {
      return refuse(plan, { cause: `lost the focus to the ${describe(targetOf(event))}` });
    }
    if (!holds(plan)) return;
    // The page may have moved the caret since the field got the focus.
    if (plan.gesture === "text" && isTextControl(element)) element.select();
    return advance(plan, "done");
  }
  const key = event instanceof KeyboardEvent ? event.key : "";
  if (entersText(plan)) {
    // The boxes of a one-time code pass the focus along; anything else must not get the rest of the text.
    const astray = (type === "keydown" || type === "beforeinput") && !contains(element, targetOf(event));
    const box = astray ? boxesFrom(element).find((box) => box === focused()) : undefined;
    if (astray && !box) refuse(plan, { cause: "lost the focus while the text was typed" });
    box?.select();
    return;
  }
  if (type === "keypress" && key === "Enter") plan.enter = event;
  const activates =
    (type === "keypress" && key === "Enter") || (type === "keyup" && key === " " && !isFillable(element));
  if (plan.activation || !(activates || type === "click" || type === "submit")) return;
  // A field that has gone, or has emptied itself, has acted on the key.
  const emptied = Boolean(plan.reading.evidence?.own) && valueOf(element, roleOf(element)) === "";
  if (activates && (!contains(element, targetOf(event)) || emptied)) swallowing = true;
  else if (holds(plan, activates ? undefined : "tidied") && !activates) plan.activation = event;
}

/** @type {(plan: Plan, event: Event) => void} */
function guardStep(plan, event) {
  const { type } = event;
  if (plan.stage === "armed") guardKey(plan, event);
  if (plan.stage !== "done" || !plan.step) return;
  const step = stepTo(plan.element, plan.step.value);
  if (type === "keydown" && plan.keys++ === 0) step.begin();
  const changes = type === "input" || type === "change";
  if (KEY_EVENTS.includes(type) || (changes && (plan.keys < plan.step.keys || !step.reached())))
    event.stopImmediatePropagation();
  else if (changes) plan.heard = true;
}

/** @type {Record<Order["gesture"], (plan: Plan, event: Event) => void>} */
const GESTURES = {
  click: guardPress,
  drag: guardPress,
  key: guardKey,
  text: guardKey,
  caret: guardKey,
  step: guardStep,
  hover(plan, event) {
    if (event.type === "pointerdown" || event.type === "keydown") swallowing = true;
    const target = event.type === "pointermove" ? targetOf(event) : null;
    if (target && (contains(plan.element, target) || reaches(target, plan.element))) advance(plan, "done");
  },
  drop(plan, event) {
    if (!(event instanceof MouseEvent) || (event.type !== "drop" && event.type !== "pointerup")) return;
    // What is dragged by script usually hangs under the pointer, so the drop zone may be anywhere beneath.
    const { left, top, right, bottom } = Element.prototype.getBoundingClientRect.call(plan.element);
    const over = event.clientX >= left && event.clientX <= right && event.clientY >= top && event.clientY <= bottom;
    const lands = event.type === "drop" ? contains(plan.element, targetOf(event)) : over || !plan.scope;
    if (lands) advance(plan, "done");
    else refuse(plan, { cause: "was no longer under the pointer" });
  },
};

/**
 * Chromium shows why it will not submit a form in a bubble, which is in no snapshot.
 * @param {Plan} plan
 * @param {Event} event
 */
function noteValidation(plan, event) {
  const field = /** @type {Element} */ (event.target);
  const first = !plan.heard && (event.type === "submit" || formOf(field) === formOf(plan.element));
  if (!first) return;
  plan.heard = true;
  // A script that validates by itself does so while the click is being dispatched, or after cancelling it.
  const byScript =
    plan.activation !== null && (plan.activation.eventPhase !== Event.NONE || plan.activation.defaultPrevented);
  const submitting =
    plan.gesture === "key" ? (plan.enter ?? plan.activation) !== null : plan.reading.facts.kind === "submit";
  if (
    event.type === "invalid" &&
    submitting &&
    !byScript &&
    (isTag(field, "input") || isTag(field, "select") || isTag(field, "textarea"))
  ) {
    report({
      invalid: `the ${describe(field)} is not valid${isSecret(field) ? "" : `: ${quote(field.validationMessage)}`}`,
    });
  }
}
