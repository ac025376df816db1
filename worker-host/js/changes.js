// Compares two surveys of a document, and finds the first difference that nothing explains.

import { namesAntiForgeryToken } from "./credentials.js";
import { attribute, is, parentOf } from "./dom.js";
import { RECORDS } from "./facts.js";
import {
  isAdvert,
  isNotice,
  isRotatingAdvert,
  isStatusOnly,
  isTooltip,
  lettersOf,
  markupWords,
  pathOf,
  sameStakes,
  saysTheSame,
  stakesIn,
} from "./harmless.js";
import { amountsIn } from "./money.js";
import { textContentOf } from "./motion.js";
import { isFieldOnShow } from "./survey.js";
import { tidy } from "./text.js";
import { quantitiesIn } from "./times.js";
import { CLOCK_TOLERANCE_MS } from "./timing.js";

/** @import { Surround } from "./harmless.js" */
/** @import { Part, Survey } from "./survey.js" */

/**
 * A survey, and where the action was at the time. `attended` has what had the pointer and what had the focus, each with
 * its ancestors.
 * @typedef {Survey & Surround & {target: Element | null, attended: Element[][], time: number}} Scene
 *
 * @typedef {object} Allowance What the action itself may have changed by now.
 * @property {boolean} [touched] The pointer or the focus has gone to the element.
 * @property {string | null} [typed] What the element holds since the action typed into it.
 * @property {"tidied" | "clicked"} [after] The field's change handler may alter its case and spacing; the first click of
 * two, which boxes are ticked and what stands elsewhere.
 *
 * @typedef {{before: Part | undefined, after: Part | undefined}} Difference
 */

const HINT_NAME = /\b(tip|hint|help|placeholder)\b/i;
const FEEDBACK_NAME = /\b(error|invalid|feedback|validation|strength|counter|suggestions?|listbox|alert|typing)\b/i;
const STATUS_BAR_NAME = /\bstatus ?bar\b/i;
const LENGTH_COUNTER = /\d ?\/ ?\d|\b(char(acter)?s?|words?)\b/i;

/** The text that each part was last found to have harmlessly become, since a page is compared many times. */
const agedTo = /** @type {WeakMap<Part, string>} */ (new WeakMap());

/** @type {(a: Part, b: Part) => boolean} */
const isSamePart = (a, b) => a.text === b.text && a.kind === b.kind && a.detail === b.detail;

/** @type {(part: Part) => string} */
export const keyOf = ({ kind, text, detail }) => `${kind}\t${text}\t${detail}`;

/**
 * @param {Scene} earlier
 * @param {Scene} later
 * @param {Allowance} allowance
 * @returns {Difference | null}
 */
export function firstDifference(earlier, later, allowance) {
  /** @type {Comparison | undefined} */
  let comparison;
  for (let was = 0, now = 0; was < earlier.parts.length || now < later.parts.length;) {
    const [before, after] = [earlier.parts[was], later.parts[now]];
    let step = /** @type {"both" | "before" | "after" | null} */ ("both");
    if (!before || !after || !isSamePart(before, after) || isMovedMark(earlier, was, later, now))
      step = (comparison ??= new Comparison(earlier, later, allowance)).explain(before, after);
    if (step === null) return aligned(earlier.parts.slice(was, was + 50), later.parts.slice(now, now + 50));
    if (step !== "after") was++;
    if (step !== "before") now++;
  }
  return null;
}

/**
 * A mark on an element without text, such as a colour swatch, has no neighbours to show that it has moved.
 * @type {(earlier: Scene, was: number, later: Scene, now: number) => boolean}
 */
function isMovedMark(earlier, was, later, now) {
  const [before, after] = [earlier.parts[was], later.parts[now]];
  if (before?.kind !== "state" || !after || before.place.element === after.place.element) return false;
  const [from, to] = [before.place.element, after.place.element];
  return (
    from.isConnected === true || ["aria-label", "title"].some((name) => attribute(from, name) !== attribute(to, name))
  );
}

/**
 * Tells a part that was added or removed from one that was replaced, by what follows it.
 * @type {(before: Part[], after: Part[]) => Difference}
 */
function aligned([was, ...restBefore], [now, ...restAfter]) {
  if (!was || !now) return { before: was, after: now };
  const inLater = restAfter.findIndex((part) => isSamePart(part, was));
  const inEarlier = restBefore.findIndex((part) => isSamePart(part, now));
  const sameSlot = was.kind === now.kind && was.place.element === now.place.element;
  if (sameSlot || (was.kind === now.kind && inLater < 0 === inEarlier < 0)) return { before: was, after: now };
  const added = inLater >= 0 && (inEarlier < 0 || inLater < inEarlier);
  return added ? { before: undefined, after: now } : { before: was, after: undefined };
}

/** Explains the differences between two scenes, one at a time. */
class Comparison {
  /** @type {Map<Scene, Set<string>>} */
  #keys = new Map();
  /** @type {Map<Scene, Set<string>>} */
  #stakes = new Map();

  /**
   * @param {Scene} earlier
   * @param {Scene} later
   * @param {Allowance} allowance
   */
  constructor(earlier, later, allowance) {
    this.earlier = earlier;
    this.later = later;
    this.allowance = allowance;
    const moved = earlier.attended.some((path, index) => path[0] !== later.attended[index]?.[0]);
    /** The places at which the page may have answered our own pointer or focus, each with its ancestors. */
    this.attended = [
      ...(moved || allowance.touched ? [...earlier.attended, ...later.attended] : []),
      ...(allowance.touched ? [[...earlier.path], [...later.path]] : []),
    ].filter(([element]) => element && !is(element, "html, body"));
  }

  /**
   * Which of the two parts can be passed over, if any.
   * @param {Part | undefined} before
   * @param {Part | undefined} after
   */
  explain(before, after) {
    const { earlier, later } = this;
    const paired = before && after && before.kind === after.kind;
    if (paired && this.#isEquivalent(before, after)) return "both";
    if (before && after && differInRoleAlone(before, after)) return "both";
    if (before && this.#isSearchResult(before, earlier)) return "before";
    if (after && this.#isSearchResult(after, later)) return "after";
    if (before && this.#followsOurInput(before, earlier, later)) return "before";
    if (after && this.#followsOurInput(after, later, earlier)) return "after";

    // An amount that alone keeps changing is a price on the move, and no series of adverts.
    const repriced =
      paired === true && withoutAmounts(before.text) === withoutAmounts(after.text) && before.text !== after.text;
    if (before && this.#isIncidental(before, earlier, repriced)) return "before";
    if (after && this.#isIncidental(after, later, repriced)) return "after";

    const worded = paired && /^(text|control|image|field)$/.test(before.kind);
    const replaced = worded && !this.#has(later, before) && !this.#has(earlier, after);
    if (replaced && before.place.float === null && after.place.float === null && !this.#isSwap(before, after))
      return null;
    if (before && (isNotice(before, earlier) || this.#answersUs(before, earlier, later))) return "before";
    return after && this.#answersUs(after, later, earlier) ? "after" : null;
  }

  /** @type {(before: Part, after: Part) => boolean} */
  #isEquivalent(before, after) {
    const { earlier, later, allowance } = this;
    if (after.kind === "field") return before.detail === after.detail && this.#mayHold(before, after);
    if (after.kind === "state" || after.kind === "style")
      return allowance.touched === true && onlyLostFocus(before, after);
    if (!/^(text|control|time)$/.test(after.kind)) return false;

    const elapsed = (later.time - earlier.time) / 1000;
    const where = { elapsed, place: after.place, timed: after.kind === "time", surround: later };
    if (after.kind === "time") return isSameTime(before, after, saysTheSame(before.text, after.text, where));
    if (before.detail !== after.detail) return false;
    if (agedTo.get(before) === after.text || saysTheSame(before.text, after.text, where)) {
      agedTo.set(before, after.text);
      return true;
    }
    if (!sameStakes(before.text, after.text) && !allowance.typed) return false;

    if (this.#isNear(after, 2) || this.#isNear(before, 2)) {
      const [was, now] = [this.#withoutHints(before, later), this.#withoutHints(after, earlier)];
      if (was.replaceAll(" ", "") === now.replaceAll(" ", "")) return true;
    }
    if (!allowance.typed) return false;
    const counts = quantitiesIn(before.text).words === quantitiesIn(after.text).words;
    const counter = LENGTH_COUNTER.test(after.text) || /\bcount(er)?\b/i.test(markupWords(after.place.element));
    const old =
      earlier.parts.find((part) => part.kind === "field" && part.place.element === earlier.target)?.text ?? "";
    const echoes = lettersOf(after.text.replace(allowance.typed, "")) === lettersOf(before.text.replace(old, ""));
    return (
      (counts && counter && sameStakes(before.text, after.text)) || (echoes && after.text.includes(allowance.typed))
    );
  }

  /** @type {(before: Part, after: Part) => boolean} */
  #mayHold(before, after) {
    const { typed, after: stage } = this.allowance;
    const field = after.place.element;
    if (!isFieldOnShow(field) && namesAntiForgeryToken(attribute(field, "name") ?? attribute(field, "id") ?? ""))
      return true;
    if (stage === "clicked" && /^(checked|not checked|mixed)$/.test(after.text)) return true;
    if (field !== this.later.target) return false;
    /** @type {(text: string) => string} */
    const essence = (text) => (stage === "tidied" ? text.toLowerCase().replace(/\s/g, "") : text);
    return essence(after.text) === essence(typed ?? before.text);
  }

  /** A search box may filter the rest of the page as it is typed into. */
  #isSearchResult(/** @type {Part} */ { kind, place }, /** @type {Scene} */ { target, group }) {
    const searches = this.allowance.typed && target && is(target, "[type=search], [role=searchbox]");
    return searches && kind !== "field" && !(group && pathOf(place).includes(group));
  }

  /**
   * A status bar tells where the focus is, and the first click of two may do anything away from its own element's text.
   * @type {(part: Part, scene: Scene, other: Scene) => boolean}
   */
  #followsOurInput({ kind, text, place }, { context }, other) {
    const { touched, after: stage } = this.allowance;
    if (!touched || kind === "field" || stakesIn(text).some((stake) => !this.#stakesOf(other).has(stake))) return false;

    const ancestors = pathOf(place);
    if (context && ancestors.includes(context)) return false;
    if (stage === "clicked") return true;
    return !/select/i.test(text) && ancestors.some((at) => STATUS_BAR_NAME.test(markupWords(at)));
  }

  /** @type {(part: Part, scene: Scene, repriced: boolean) => boolean} */
  #isIncidental(part, scene, repriced) {
    if (part.kind === "field") return false;
    if (isStatusOnly(part) || isTooltip(part) || isAdvert(part, scene)) return true;
    return isRotatingAdvert(part, scene, repriced);
  }

  /** One control gives way to another, as when a row shows its buttons in place of its date. */
  #isSwap(/** @type {Part} */ before, /** @type {Part} */ after) {
    return before.place.element !== after.place.element && isWithin(after, this.earlier.hidden);
  }

  /**
   * Whether a part that only `scene` has is the page's answer to our own pointer, focus or typing.
   * @type {(part: Part, scene: Scene, other: Scene) => boolean}
   */
  #answersUs(part, scene, other) {
    if (this.attended.length === 0) return false;
    const { kind, text, place } = part;
    const { typed } = this.allowance;
    if (kind === "state" || kind === "style") return this.#isOwnMark(part) || this.#isPopup(part, scene, other);
    if (kind === "field" && is(place.element, "[role^=menuitem]")) return this.#isPopup(part, scene, other);
    if (kind === "field") return /^(not checked|)$/.test(text) && isWithin(part, other.hidden) && this.#isNear(part, 0);
    if (typed && place.float && this.#isPopup(part, scene, other)) return true;
    if (stakesIn(text).some((stake) => !this.#stakesOf(other).has(stake) && !typed?.includes(stake))) return false;

    const names = pathOf(place).slice(0, 3).map(markupWords).join(" ");
    if (typed && (text.includes(typed) || FEEDBACK_NAME.test(names))) return true;
    if (place.float && this.#isPopup(part, scene, other)) return true;
    if (kind === "icon" || (kind === "text" && lettersOf(text) === "")) return this.#isNear(part, 2);
    if (kind === "image")
      return this.#isNear(part, 0) || (/icon/i.test(`${names} ${part.detail}`) && this.#isNear(part, 2));
    if (kind === "control") return this.#isNear(part, 2) && !/\b(chip|pill|tag|token|recipient)/i.test(names);
    return (isWithin(part, other.hidden) && this.#isNear(part, 0)) || (HINT_NAME.test(names) && this.#isNear(part, 2));
  }

  /** Whether a part lies in a layer over the page that only `scene` has, and that is no dialog. */
  #isPopup(/** @type {Part} */ { place }, /** @type {Scene} */ scene, /** @type {Scene} */ other) {
    const layer = place.float?.element;
    if (!layer || scene.path.has(layer) || pathOf(place).some((at) => is(at, "dialog, [role$=dialog]"))) return false;
    if (other.parts.some((part) => part.place.float?.element === layer)) return false;
    // Drawn anew, a sidebar is another element too, but most of its parts are still there.
    const within = scene.parts.filter((part) => part.place.float?.element === layer && part.kind === "text");
    return within.length < 2 || !within.some((part) => this.#has(other, part));
  }

  /**
   * The pointer highlights what it is over, and a press may select the element's own row in place of another.
   * @param {Part} mark
   */
  #isOwnMark({ kind, text, place }) {
    const { element } = place;
    const paths = kind === "style" ? this.attended : [[...this.earlier.path], [...this.later.path]];
    if (kind === "style" && this.#isNear({ place }, 0)) return true;
    if (paths.some((path) => path.includes(element))) return kind === "style" || this.allowance.touched === true;
    if (!this.allowance.touched) return false;
    if (this.later.target && pathOf(place).includes(this.later.target)) return true;
    // A drop-down closes as it loses the focus.
    const wasOpen = /^((aria-expanded|data-state=open|active) ?)+$/.test(text) && !is(element, RECORDS);
    if (wasOpen && this.earlier.attended[1]?.includes(element)) return true;
    const sibling = [...this.later.path].find((at) => parentOf(at) === place.parent?.element);
    /** @type {(scene: Scene) => boolean} */
    const marks = (scene) => scene.parts.some((part) => part.kind === "state" && part.place.element === sibling);
    return marks(this.later) && !marks(this.earlier) && this.earlier.parts.some((part) => part.place === place);
  }

  /**
   * Whether a part is in the row of something attended to. Outside a row: within `levels` of it, or right after it.
   * @type {(part: Pick<Part, "place">, levels: number) => boolean}
   */
  #isNear({ place }, levels) {
    const ancestors = pathOf(place);
    return this.attended.some((path) => {
      const row = path.find((at) => is(at, RECORDS));
      const control = Math.max(
        0,
        path.findIndex((at) => is(at, "button, a, [role=button]")),
      );
      const zone = row ? [row] : [...path.slice(control, control + levels + 1), path[control]?.nextElementSibling];
      return zone.some((at) => at && ancestors.includes(at));
    });
  }

  /** The letters of a line, without those of the hints in it that `other` does not show. */
  #withoutHints(/** @type {Part} */ { text, place }, /** @type {Scene} */ other) {
    for (const element of other.hidden) {
      if (!Node.prototype.contains.call(place.element, element)) continue;
      const hint =
        HINT_NAME.test(markupWords(element)) || this.#isNear({ place: { ...place, element, parent: place } }, 0);
      if (hint) text = text.replace(tidy(textContentOf(element) ?? ""), "");
    }
    return text.replace(/[\p{So}\p{Co}\p{Default_Ignorable_Code_Point}←-⇿×⋮⋯…›»]/gu, "");
  }

  /** @type {(scene: Scene, part: Part) => boolean} */
  #has(scene, part) {
    if (!this.#keys.has(scene)) this.#keys.set(scene, new Set(scene.parts.map(keyOf)));
    return this.#keys.get(scene)?.has(keyOf(part)) === true;
  }

  /** @param {Scene} scene */
  #stakesOf(scene) {
    const known = this.#stakes.get(scene) ?? new Set(stakesIn(scene.parts.map((part) => part.text).join("\n")));
    this.#stakes.set(scene, known);
    return known;
  }
}

/**
 * A list may make a button of whichever item has the focus.
 * @type {(before: Part, after: Part) => boolean}
 */
const differInRoleAlone = (before, after) =>
  [before, after].every(({ kind }) => kind === "text" || kind === "control") &&
  isSamePart(before, { ...after, kind: before.kind });

/**
 * Where `aria-selected` says what is selected, a class such as `active` says where the focus is.
 * @type {(before: Part, after: Part) => boolean}
 */
function onlyLostFocus(before, { text, place: { element } }) {
  /** @type {(marks: string) => string} */
  const steady = (marks) => tidy(marks.replace(/\S*\bactive\b\S*/g, ""));
  return (
    before.place.element === element && is(element, "[aria-selected=true]") && steady(before.text) === steady(text)
  );
}

/** @type {(part: Part, tops: Set<Element>) => boolean} */
const isWithin = ({ place }, tops) => pathOf(place).some((at) => tops.has(at));

/** @type {(text: string) => string} */
const withoutAmounts = (text) => amountsIn(text).reduce((rest, { amount }) => rest.replace(amount, ""), text);

/**
 * A time's words may change in any language while its `datetime` stays, and a clock's `datetime` follows its words.
 * @type {(before: Part, after: Part, aged: boolean) => boolean}
 */
function isSameTime(before, after, aged) {
  if (before.detail !== after.detail) {
    const current = Math.abs(Date.parse(after.detail) - Date.now()) < CLOCK_TOLERANCE_MS;
    return aged && (current || /^(P|\d+:)/.test(after.detail));
  }
  if (aged || after.detail === "") return aged;
  const [was, now] = [quantitiesIn(before.text), quantitiesIn(after.text)];
  const relative = now.quantities.every(({ kind }) => kind === "age" || kind === "span");
  return sameStakes(before.text, after.text) && (relative || was.words !== now.words);
}
