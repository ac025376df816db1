// The reasons to think that something which a page changed by itself does not bear on an action. Without one, it does.

import { attribute, findAll, is, perPass, tagOf } from "./dom.js";
import { amountsIn } from "./money.js";
import { motionOf, textContentOf } from "./motion.js";
import { tidy } from "./text.js";
import { onlyTimePassed, quantitiesIn } from "./times.js";

/** @import { Part, Place } from "./survey.js" */
/** @import { Quantity } from "./times.js" */

/**
 * Where the element that is acted on stands.
 * @typedef {object} Surround
 * @property {Set<Element>} path It and its ancestors. Empty if it is in another frame.
 * @property {Element | null} group Its row, dialog or form.
 * @property {Element | null} context The text around it that the card shows.
 * @property {boolean} framed This frame is beside the element's own, and not above it.
 */

const NAMING_ATTRIBUTES = ["id", "class", "role", "aria-label", "aria-roledescription"];
const MAIL_ADDRESS = /[\w.+-]+@[\w-]+(\.[\w-]+)+/g;
/** No advert says these. */
const OF_THE_ORDER =
  /total|summary|\bdue\b|\b(your|my) (basket|cart|bag|order)|\b(ship|deliver|bill|send|sent|pay)(ping|y|ing)? to\b|\bto:|recipient|payee|\bapplied\b|\bqty\b|quantity|summe|gesamt|合計|合计|итого/i;
/** An advert may say these, but then it must also say that it is one. */
const OF_THE_ACTION =
  /\b(to|from|cc|orders?|basket|cart|bag|items?|amount|balance|price|rate|fees?|tax|cost|charge|pay(ing|ment)?|ship(ping)?|deliver(y)?|address|account|workspace|selected|seats?|tickets?|guests?)\b/i;

const ADVERT_NAME = /\b(ads?|advert\w*|adsbygoogle|ad ?slot|sponsor\w*|dfp|taboola|outbrain)\b/i;
const ADVERT_HEADING = new RegExp(
  String.raw`^[^\p{L}\p{N}]*(ads?\b(?! (hoc|set|campaign|account|group|budget))|advertis|advert\b|sponsored|promoted|` +
    String.raw`you (may|might) (also )?like|(customers|people|others) (also|who)|anzeige\b|werbung|publicit|publicidad|` +
    "広告|广告|реклама)",
  "iu",
);
const SHOWCASE_NAME =
  /\b(carousel|slideshow|swiper|slick|marquee|ticker|promo(tion)?s?(?! code)|recommend\w*|related|upsell|cross ?sell|deals?|testimonials?)\b/i;
const SHOWCASE_HEADING =
  /^\W*(recommended|related|featured|trending|popular|best ?sellers|(today.s |hot |top )?deals?|special offers?|also (bought|viewed)|similar)\b( (for you|products|items|now|of the day))?/i;
const SALES_TALK = /\b((buy|shop) (now|one|our)|on sale|sale\b|\d ?% off|deals?\b|offers?\b|(only|from|just) \p{Sc})/iu;
const CHOICE_WITHIN =
  "input:not([type=hidden], [type=submit], [type=button]), select, textarea, [role=row][aria-selected], [aria-checked=true], .selected";
const MARGINS = "aside, footer, [role=complementary], [role=contentinfo]";
/** An advert has less text than this. */
const ADVERT_CHARACTERS = 3000;

const SAVING = "(?:un)?sav(?:ed|ing)|sync(?:ed|ing)|up to date|gespeichert|speichert|enregistr(?:é|ement)|guardan?do";
const SAVED_HOW = "changes|draft|automatically|successfully|locally|(?:to|in) (?:the )?(?:cloud|server|drive|onedrive)";
const SAVE_STATUS = new RegExp(
  String.raw`(?<!\p{L})(?:(?:all|your|changes|draft|document|last|not) )*(?:auto-? ?)?(?:${SAVING})` +
    String.raw`(?: (?:${SAVED_HOW}))*(?::? (?:at )?#)?(?!\p{L})`,
  "giu",
);
const SAVE_STATUS_NAME = /\b(auto ?sav(e|ed|ing)|sav(e|ing) (status|state|indicator))\b/i;
const PRESENCE = /\b(inbox|unread|notifications?|online|viewing|viewers|watching|visitors|views)\b/i;
const CLOCK_NAME = /\b(clock|timer|countdown|stopwatch|elapsed|uptime)\b/i;
const TIME_NAME = /\b(time|timestamp|ago|age|timeago)\b/i;

/** @type {(place: Place | null) => Element[]} An element and its ancestors, as they were. */
export function pathOf(place) {
  const elements = [];
  for (let at = place; at; at = at.parent) elements.push(at.element);
  return elements;
}

/** The words by which the markup calls an element. */
export const markupWords = perPass((/** @type {Element} */ element) => {
  const tag = tagOf(element);
  const names = tag === "iframe" ? [...NAMING_ATTRIBUTES, "title", "name", "src"] : NAMING_ATTRIBUTES;
  const slot = is(element, "[data-ad], [data-ad-slot], [data-ad-unit]") ? "ad" : "";
  const words = [tag, slot, ...names.map((name) => attribute(element, name))].join(" ");
  return words.replace(/([a-z])([A-Z])/g, "$1 $2").replace(/[_-]/g, " ");
});

/** @type {(text: string) => string[]} The amounts and mail addresses in a text. */
export const stakesIn = (text) => [...amountsIn(text).map(({ amount }) => amount), ...(text.match(MAIL_ADDRESS) ?? [])];

/** @type {(before: string, after: string) => boolean} */
export const sameStakes = (before, after) => stakesIn(before).join("\n") === stakesIn(after).join("\n");

/** The words within an element, with a space between its blocks. */
const wordsWithin = perPass((/** @type {Element} */ element) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  let text = "";
  while (text.length <= ADVERT_CHARACTERS && walker.nextNode())
    if (!/^(script|style)$/.test(walker.currentNode.parentElement?.localName ?? ""))
      text += ` ${walker.currentNode.nodeValue}`;
  return tidy(text);
});

/**
 * Whether a part lies in an advert, a carousel or a list of suggestions, by what the page itself calls it.
 * @type {(part: Part, surround: Surround) => boolean}
 */
export function isAdvert({ place, text: own }, { path, group, framed }) {
  const ancestors = pathOf(place);
  const inGroup = group !== null && ancestors.includes(group);
  // On a page for managing adverts, they are what is acted on.
  const managed = [...path].some((at) => !is(at, "html, body") && ADVERT_NAME.test(markupWords(at)));
  return ancestors.some((at) => {
    if (managed || path.has(at) || is(at, framed ? "html" : "html, body, main")) return false;
    const [name, text] = [markupWords(at), wordsWithin(at)];
    if (text.length > ADVERT_CHARACTERS || OF_THE_ORDER.test(`${text} ${own}`)) return false;
    const advert = ADVERT_NAME.test(name) || ADVERT_HEADING.test(text);
    const showcase = !inGroup && (SHOWCASE_NAME.test(name) || isHeadedAsShowcase(at));
    return (advert || showcase) && !findAll(at, CHOICE_WITHIN).length && !isInOrder(at, ancestors, path);
  });
}

/** "Popular" may head a panel, but "Popular Science" may be in the basket. */
function isHeadedAsShowcase(/** @type {Element} */ element) {
  const text = wordsWithin(element);
  const heading = SHOWCASE_HEADING.exec(text)?.[0];
  if (heading === undefined) return false;
  const first = document
    .createTreeWalker(element, NodeFilter.SHOW_TEXT, (node) =>
      node.nodeValue?.trim() ? NodeFilter.FILTER_ACCEPT : NodeFilter.FILTER_SKIP,
    )
    .nextNode();
  return heading.trim().includes(" ") || text[heading.length] === ":" || tidy(first?.nodeValue ?? "") === heading;
}

/** A carousel of the basket's items is still the basket. */
function isInOrder(/** @type {Element} */ at, /** @type {Element[]} */ ancestors, /** @type {Set<Element>} */ path) {
  if (ADVERT_NAME.test(markupWords(at)) || ADVERT_HEADING.test(wordsWithin(at)) || isHeadedAsShowcase(at)) return false;
  const panels = ancestors.slice(ancestors.indexOf(at)).filter((it) => !path.has(it) && !is(it, "html, body"));
  return panels.some((panel) =>
    /^\W*(your |my )?(basket|cart|bag|order|items|payment|pay with)\b/i.test(wordsWithin(panel)),
  );
}

/**
 * Whether a part lies in an advert that is not called one: a panel in the margin that keeps showing other goods, and has
 * no word about the action. That it keeps changing is not enough.
 * @param {Part} part
 * @param {Surround} surround
 * @param {boolean} repriced Only an amount has changed, as a total would.
 */
export function isRotatingAdvert({ place }, { path, group, framed }, repriced) {
  const ancestors = pathOf(place);
  const apart = ancestors.filter((at) => !path.has(at));
  const margin = apart.findLast((at) => is(at, MARGINS));
  const panel = margin ?? apart.at(-1);
  if (!panel || is(panel, "header, nav, [role=banner]") || (group && ancestors.includes(group))) return false;

  const text = wordsWithin(panel);
  const words = `${text} ${markupWords(panel)}`;
  if (text.length > ADVERT_CHARACTERS || OF_THE_ORDER.test(words) || text.match(MAIL_ADDRESS)) return false;
  if (OF_THE_ACTION.test(words.replace(SALES_TALK, ""))) return false;
  const besideMain = [...path].some((at) => is(at, "main, [role=main]") && !ancestors.includes(at));
  const showsGoods = amountsIn(text).length > 0 || findAll(panel, "a img").length > 0;
  const sells = SALES_TALK.test(text) || (showsGoods && !repriced && (margin !== undefined || framed || besideMain));
  const rotates = findAll(panel, "*").some((at) => (motionOf(at)?.turns ?? 0) >= 2);
  return sells && rotates && !findAll(panel, CHOICE_WITHIN).length;
}

/** @type {(part: Part) => boolean} */
export const isTooltip = ({ place }) =>
  pathOf(place).some(
    (at) =>
      attribute(at, "role") === "tooltip" ||
      (place.float?.element === at && /\b(tool ?tip|tippy)/i.test(markupWords(at))),
  );

/**
 * A message about something earlier, which may go away. A new one is news.
 * @type {(part: Part, surround: Surround) => boolean}
 */
export const isNotice = ({ place, text }, { path }) =>
  pathOf(place).some((at) => {
    if (path.has(at)) return false;
    const name = markupWords(at);
    return (
      /\b(toast\w*|snack ?bar|flash)\b/i.test(name) || (is(at, "[role=alert], [role=status]") && !stakesIn(text).length)
    );
  });

/** @type {(text: string) => string} A text without "Saving…", "Draft saved at 10:41" and the like. */
function withoutSaveStatus(text) {
  const { words, quantities } = quantitiesIn(text);
  let index = 0;
  const kept = words.replace(new RegExp(`${SAVE_STATUS.source}|#`, "giu"), (found) => {
    const quantity = found.includes("#") ? quantities[index++] : undefined;
    return found === "#" || quantity?.kind === "number" ? (quantity?.text ?? "#") : "";
  });
  return lettersOf(kept).replace(/^(draft|editing|edited|typing)$/i, "");
}

/** @type {(text: string) => string} */
export const lettersOf = (text) => text.replace(/[^\p{L}\p{N}\p{Sc}]+/gu, " ").trim();

/** @type {(text: string) => boolean} */
const mentionsSaving = (text) => text.length < 200 && text.search(SAVE_STATUS) >= 0;

/**
 * Whether a part says nothing but the time, how saving goes, or how many messages or visitors there are.
 * @param {Part} part
 */
export function isStatusOnly({ kind, text, place }) {
  const near = pathOf(place).slice(0, 2);
  if (kind === "text" && mentionsSaving(text) && withoutSaveStatus(text) === "") return true;
  if (kind === "text" && /^\d+\+?$/.test(text)) return near.some((at) => PRESENCE.test(markupWords(at)));
  const names = near
    .filter((at) => wordsWithin(at).length < 60)
    .map(markupWords)
    .join(" ");
  const isTime = () => lettersOf(quantitiesIn(text).words) === "";
  if (
    kind !== "control" &&
    !stakesIn(text).length &&
    (SAVE_STATUS_NAME.test(names) || (CLOCK_NAME.test(names) && isTime()))
  )
    return true;
  // The spinner or the time beside such a label.
  return (
    kind !== "text" &&
    kind !== "control" &&
    near.map(wordsWithin).some((words) => mentionsSaving(words) && !withoutSaveStatus(words))
  );
}

/**
 * Whether two texts say the same, apart from the time, how saving goes, and counts of messages or visitors.
 * @param {string} before
 * @param {string} after
 * @param {{elapsed: number, place?: Place, timed?: boolean, surround?: Surround}} where
 */
export function saysTheSame(before, after, { elapsed, place, timed = false, surround }) {
  if (before === after) return true;
  if (!sameStakes(before, after)) return false;
  if ((mentionsSaving(before) || mentionsSaving(after)) && withoutSaveStatus(before) === withoutSaveStatus(after))
    return true;
  // Most often the words alone tell, and a page may have thousands of them.
  if (onlyTimePassed(before, after, { elapsed, timed, around: "", ticked: () => false })) return true;

  const near = pathOf(place ?? null).filter((at, index) => index < 2 && !is(at, "html, body"));
  const inner = place ? findAll(place.element, "*").slice(0, 50) : [];
  const around = near.map(wordsWithin).findLast((words) => words.length < 120) ?? "";
  const names = near.map(markupWords).join(" ");

  /** @type {(was: Quantity, now: Quantity) => boolean} */
  const ticked = (was, now) => {
    const holders = [...inner, ...near].filter((at) => textContentOf(at)?.includes(now.text));
    const small = holders.filter((at) => (textContentOf(at)?.trim().length ?? 0) < 60);
    if (small.some((at) => CLOCK_NAME.test(markupWords(at)))) return true;
    if (now.kind === "number" && isHeadCount(after, now.text, names)) return true;

    const ancestors = pathOf(place ?? null);
    const quantity =
      now.kind === "number" &&
      (!surround ||
        (surround.context !== null && !is(surround.context, "html, body") && ancestors.includes(surround.context)) ||
        ancestors.some((at) => is(at, "tr, li, [role=row]")) ||
        [OF_THE_ORDER, OF_THE_ACTION].some((words) => words.test(`${around} ${after} ${names}`)));
    return !quantity && holders.some((at) => hasCounted(at, was, now));
  };
  return onlyTimePassed(before, after, {
    elapsed,
    ticked,
    timed: timed || TIME_NAME.test(names),
    around: around === after ? "" : around,
  });
}

/** Whether the number counts messages or visitors, as in "Inbox (3)" or "12 people viewing". */
function isHeadCount(/** @type {string} */ text, /** @type {string} */ number, /** @type {string} */ names) {
  if (/\b(delete|remove|selected|send|all)\b/i.test(text)) return false;
  if (text === number) return PRESENCE.test(names);
  const beside = String.raw`${PRESENCE.source}\W{0,3}${number}\b|\b${number} (\p{L}+ ){0,2}${PRESENCE.source}`;
  return new RegExp(beside, "iu").test(text);
}

/** @type {(element: Element, was: Quantity, now: Quantity) => boolean} */
function hasCounted(element, was, now) {
  const motion = motionOf(element);
  if (!motion || motion.steps < 2) return false;
  // The observer may not yet have heard of the latest step, nor of the first.
  /** @type {(value: number) => boolean} */
  const passed = (value) =>
    value >= Math.min(motion.from, motion.to) - 2 && value <= Math.max(motion.from, motion.to) + 2;
  return now.kind === "span" ? now.unit === 1 : passed(was.value) && passed(now.value);
}
