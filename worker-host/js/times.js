// Reads the times, durations and counts in a text, and tells whether two texts differ only as time passing explains.

/**
 * @typedef {object} Quantity
 * @property {"age" | "span" | "clock" | "number"} kind "3 minutes ago" or "in 3 minutes"; "3 min"; "10:41"; "3".
 * @property {string} text
 * @property {number} value In seconds, unless it is a number. The age of what is to come is negative.
 * @property {number} unit The smallest step that it shows.
 *
 * @typedef {object} Setting What is known about a text besides its words.
 * @property {number} elapsed Seconds between the two readings.
 * @property {boolean} timed The markup says that it is a time.
 * @property {string} around The words beside it.
 * @property {(before: Quantity, after: Quantity) => boolean} ticked Whether it was seen to get there step by step.
 */

const [MINUTE, HOUR, DAY] = [60, 3600, 86_400];
/** @type {[Intl.RelativeTimeFormatUnit, number, string][]} */
const TIME_UNITS = [
  ["second", 1, "seconds?|secs?|s"],
  ["minute", MINUTE, "minutes?|mins?|m"],
  ["hour", HOUR, "hours?|hrs?|h"],
  ["day", DAY, "days?|d"],
  ["week", 7 * DAY, "weeks?|wks?|w"],
  ["month", 30 * DAY, "months?|mos?"],
  ["year", 365 * DAY, "years?|yrs?|y"],
];
/** Besides the page's own, which many pages do not declare. */
const LANGUAGES = ["de", "fr", "es", "it", "pt", "nl", "sv", "pl", "ru", "tr", "ja", "zh", "ko"];

const SPAN_PART = String.raw`(\d+ ?|(?:an?|one|a few|several) )(${TIME_UNITS.map((unit) => unit[2]).join("|")})(?!\p{L})`;
const SPAN = String.raw`(?:(?:about|over|almost|less than|under) )?${SPAN_PART}(?:(?:,| and|:)? ?${SPAN_PART})*`;
const MOMENT = String.raw`(?:just |right )?now|(?:a moment|moments|seconds) ago|yesterday`;
const CLOCK_TIME = String.raw`\d{1,3}(?: ?: ?\d\d){1,3}(?:\.\d+)?(?: ?[ap]\.?m\b\.?)?`;
const COUNTS_DOWN =
  /\b(left|remain|expir|ends?\b|ending|held|hold|reserved|valid for|within|resend|retry|refresh|time[sd]? ?out|countdown|closes)/i;
const COUNTS_UP = /\b(elapsed|uptime|running|waiting|idle|duration|ago|since)\b/i;

/** @type {{pattern: RegExp, foreign: Map<string, number>} | undefined} */
let timePhrases;

/** Chromium knows how each language says "5 minutes ago", so the phrases are taken from there. */
function compileTimePhrases() {
  /** @type {Map<string, number>} */
  const foreign = new Map();
  const declared = document.documentElement?.lang.match(/^[a-z]{2,3}\b/i) ?? [];
  for (const language of new Set([...declared, ...LANGUAGES])) {
    for (const style of /** @type {const} */ (["long", "short"])) {
      const format = new Intl.RelativeTimeFormat(language, { style, numeric: "auto" });
      foreign.set(format.format(0, "second").toLowerCase(), 0);
      for (const [name, seconds] of TIME_UNITS) {
        for (const count of [-1, -2, -5, -21, 1, 2, 5, 21]) {
          const phrase = templateOf(format.format(count, name));
          if (phrase.includes("#")) foreign.set(phrase, -Math.sign(count) * seconds);
        }
      }
    }
  }

  const alternatives = [...foreign.keys()]
    .sort((a, b) => b.length - a.length)
    .map((phrase) => phrase.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replace("#", String.raw`\d+`));
  const english = `(?<moment>${MOMENT})|(?<past>${SPAN} ago)|(?<future>in ${SPAN})`;
  const words = String.raw`(?<![a-z\d])(?:${english}|(?<foreign>${alternatives.join("|")})|(?<span>${SPAN}))(?![a-z])`;
  return { pattern: new RegExp(String.raw`${words}|(?<clock>${CLOCK_TIME})|\d+`, "giu"), foreign };
}

/** @type {(phrase: string) => string} */
const templateOf = (phrase) => phrase.toLowerCase().replace(/\d+/, "#").replace(/\s/g, " ");

/**
 * Parts a text into its quantities and the words that remain.
 * @param {string} text
 */
export function quantitiesIn(text) {
  const { pattern, foreign } = (timePhrases ??= compileTimePhrases());
  const quantities = [...text.matchAll(pattern)].map(({ 0: found, groups = {} }) => {
    /** @type {(kind: Quantity["kind"], value: number, unit: number) => Quantity} */
    const quantity = (kind, value, unit) => ({ kind, text: found, value, unit });
    if (groups.moment) return /yesterday/i.test(found) ? quantity("age", DAY, DAY) : quantity("age", 0, 1);
    if (groups.clock) return quantity("clock", sexagesimal(found), 1);
    if (groups.foreign) {
      const unit = foreign.get(templateOf(found)) ?? 0;
      return quantity("age", unit * Number(/\d+/.exec(found) ?? 0), Math.abs(unit));
    }
    if (!groups.past && !groups.future && !groups.span) return quantity("number", Number(found), 1);
    const { seconds, unit } = lengthOfSpan(found);
    return quantity(groups.span ? "span" : "age", groups.future ? -seconds : seconds, unit);
  });
  return { words: text.replace(pattern, "#"), quantities };
}

/**
 * "10:41" may be a time of day or a countdown, so its value is in whatever its last part counts.
 * @type {(text: string) => number}
 */
export const sexagesimal = (text) => text.split(":").reduce((sum, part) => sum * 60 + parseInt(part), 0);

/** @param {string} text */
function lengthOfSpan(text) {
  let [seconds, unit] = [0, 1];
  for (const [, count = "", name = ""] of text.matchAll(new RegExp(SPAN_PART, "giu"))) {
    unit = TIME_UNITS.find(([, , names]) => new RegExp(`^(${names})$`, "i").test(name))?.[1] ?? 1;
    seconds += unit * (/\d/.test(count) ? parseInt(count) : 1);
  }
  return { seconds, unit };
}

/**
 * "1 minute ago" may become "2 minutes ago", but a booking for "10:00" may not become one for "14:00".
 * @param {string} before
 * @param {string} after
 * @param {Setting} setting
 */
export function onlyTimePassed(before, after, setting) {
  const [earlier, later] = [quantitiesIn(before), quantitiesIn(after)];
  if (earlier.words !== later.words) return false;
  return earlier.quantities.every((was, index) => {
    const now = later.quantities[index];
    return now !== undefined && (was.text === now.text || hasAged(was, now, `${setting.around} ${after}`, setting));
  });
}

/** @type {(was: Quantity, now: Quantity, words: string, setting: Setting) => boolean} */
function hasAged(was, now, words, { elapsed, timed, ticked }) {
  if (ticked(was, now)) return true;
  const step = now.value - was.value;
  const unit = Math.max(was.unit, now.unit);
  // A page may redraw its times seldom, so what it showed at first may already have been old.
  const slack = elapsed + 5 * MINUTE + unit;
  const shortens = step <= 0 && -step <= slack && unit < DAY;

  // An age may also start again, as in "synced just now".
  if (was.kind === "age" && now.kind === "age")
    return was.value >= 0 && now.value >= 0 ? Math.abs(step) <= slack + DAY : step >= 0 && step <= slack && unit < DAY;
  if (was.kind === "number" || now.kind === "number") return false;
  if (shortens && COUNTS_DOWN.test(words)) return true;
  if (now.kind === "clock") {
    const showsSeconds = now.text.split(":").length > 2;
    return Math.abs(step) <= (showsSeconds ? elapsed + 2 * MINUTE : 1) || (showsNow(now.text) && step <= slack / 60);
  }
  const grows = step >= 0 && step <= elapsed + 2 * unit && unit < DAY;
  return grows && (timed || COUNTS_UP.test(words) || /^\d+[smh]$/.test(words.trim()));
}

/** @param {string} clock */
function showsNow(clock) {
  const [hours = 0, minutes = 0] = clock.split(":").map((part) => parseInt(part));
  const now = new Date();
  const local = now.getHours() * 60 + now.getMinutes();
  return [local, local + now.getTimezoneOffset()].some((time) => (time - hours * 60 - minutes + 2881) % 720 <= 2);
}
