// The audit log, newest first. The broker searches all of it, a page at a time.

import { call, repeat, watch } from "../api.js";
import { moment } from "../clock.js";
import { csv } from "../csv.js";
import { fill, h, keyed } from "../dom.js";
import { badge, blank, broken, button, callout, counted, facts, heading, loading, saveFile } from "../parts.js";

/** @import { Standing } from "../standing.js" */
/** @import { Answers, AuditEntry, Visit } from "../types" */

const PAGE = 100;
/** The newest page grows as the log does, up to this. */
const MOST_SHOWN = 500;
/** The export is put together in the browser's memory. `countersign audit export` has no such bound. */
const MOST_EXPORTED = 100_000;
const TYPING_MS = 300;

const COLUMNS = ["summary", "origin", "person", "requests", "changes", "amounts", "writes", "page_message", "why"];

/** @type {[RegExp, Standing["tone"]][]} */
const TONES = [
  [/denied|failed|lost|revoked|blocked|refused|suspended/, "bad"],
  [/requested|unknown|expired|\.paused/, "wary"],
  [/approved|granted|succeeded/, "good"],
  [/taken_over|released|resumed|unpaused|signed_/, "busy"],
];

/** What was typed, kept for the way back from a card. */
const terms = { text: "", site: "", person: "", from: "", to: "" };

/** @param {Visit} visit */
export function auditView({ identity, signal }) {
  const [verdict, list, state] = [h("div", { role: "status" }), h("div", "rows panel"), h("div", "pager")];
  const draw = keyed(
    list,
    (/** @type {AuditEntry} */ entry) => `${entry.sequence}`,
    () => h("details", "entry"),
    row,
  );
  let reading = new AbortController();

  /** @param {string[]} trail the token of each page after the first, up to the one to show */
  const turnTo = (trail) => {
    reading.abort();
    reading = new AbortController();
    const life = AbortSignal.any([signal, reading.signal]);
    fill(state, loading());

    const read = async () => {
      const page = await search(trail.at(-1) ?? "", PAGE, life);
      if (life.aborted) return true;
      show(page, trail);
      if (trail.length > 0 || isFiltered()) return true;

      await watch("ReadAudit", { follow: true, after: page.head_sequence }, life, ({ entries }) => {
        page.entries = [...entries.toReversed(), ...page.entries];
        if (page.entries.length > MOST_SHOWN) turnTo([]);
        else show(page, trail);
      });
      return false;
    };
    void repeat(life, 2000, read, (refusal) => fill(state, broken("The audit log cannot be read", refusal)));
  };

  /** @type {(page: Answers["SearchAudit"], trail: string[]) => void} */
  const show = ({ entries, next_page_token, pruned_time }, trail) => {
    draw(entries);
    /** @type {(label: string, to: string[]) => HTMLElement} */
    const turn = (label, to) => button("", "", label, () => (scrollTo(0, 0), turnTo(to)));
    const end = pruned_time
      ? ["Retention has removed what was before ", moment(pruned_time), "."]
      : "Nothing is older.";
    fill(
      state,
      entries.length === 0 && trail.length === 0 && nothing(),
      trail.length > 0 && turn("Newer", trail.slice(0, -1)),
      (entries.length > 0 || pruned_time) && h("p", "muted", `Page ${trail.length + 1}. `, !next_page_token && end),
      next_page_token && turn("Older", [...trail, next_page_token]),
    );
  };

  const exportAll = button("", "", "Export", async () => {
    const { entries, next_page_token } = await search("", MOST_EXPORTED, signal);
    if (signal.aborted) return;
    saveFile(csv(table(entries)), "countersign-audit.csv");
    const cut = "These are only the newest. Narrow the dates, or run `countersign audit export`, for the rest.";
    const done = `Exported ${counted(entries.length, "row")}.`;
    fill(verdict, next_page_token ? callout("wary", `${done} ${cut}`) : callout("good", done));
  });
  const verify = button("", "check", "Verify the chain", async () => {
    const { intact, problem, entries: count } = await call("VerifyAudit", {});
    const sound = `The chain is intact: ${count.toLocaleString()} entries checked.`;
    fill(verdict, intact ? callout("good", sound) : callout("bad", `The chain is broken. ${problem}`));
  });

  turnTo([]);
  const isAdmin = identity.role === "admin";
  const lead = `Every decision and outcome${isAdmin ? "" : " under your profiles"}, in a hash chain.`;
  const form = searchForm(signal, () => turnTo([]));
  return h("div", "list", heading("Audit log", lead, exportAll, isAdmin && verify), form, verdict, list, state);
}

/**
 * @param {AbortSignal} signal
 * @param {() => void} changed
 */
function searchForm(signal, changed) {
  let pending = 0;
  signal.addEventListener("abort", () => clearTimeout(pending));

  /** @type {(name: keyof typeof terms, type: string, label: string) => HTMLElement} */
  const field = (name, type, label) => {
    const input = h("input", { name, type, maxlength: "300", autocomplete: "off", value: terms[name] });
    input.addEventListener("input", () => {
      terms[name] = input.value.trim();
      clearTimeout(pending);
      pending = setTimeout(changed, TYPING_MS);
    });
    return h("label", "", label, input);
  };
  return h(
    "search",
    "",
    field("text", "search", "Text"),
    field("site", "search", "Site"),
    field("person", "search", "Person"),
    field("from", "date", "From"),
    field("to", "date", "To"),
  );
}

function isFiltered() {
  return Object.values(terms).some(Boolean);
}

function nothing() {
  return isFiltered()
    ? blank("audit", "No entry matches", "The whole log was searched.")
    : blank("audit", "No entries yet", "Decisions and outcomes are recorded here.");
}

/**
 * Up to `count` matching entries. One call reads only so far into the log, so it may take many.
 * @param {string} page_token
 * @param {number} count
 * @param {AbortSignal} signal
 */
async function search(page_token, count, signal) {
  const { text, site, person, from, to } = terms;
  const query = { text, site, person, start_time: midnight(from, 0), end_time: midnight(to, 1) };

  const found = await call("SearchAudit", { ...query, page_token, page_size: count });
  while (found.next_page_token && found.entries.length < count && !signal.aborted) {
    const rest = { page_token: found.next_page_token, page_size: count - found.entries.length };
    const { entries, next_page_token, pruned_time } = await call("SearchAudit", { ...query, ...rest });
    found.entries.push(...entries);
    Object.assign(found, { next_page_token, pruned_time });
  }
  return found;
}

/**
 * The start of a day in the person's own time zone, `later` days on.
 * @param {string} day
 * @param {number} later
 */
function midnight(day, later) {
  const time = new Date(`${day}T00:00`);
  time.setDate(time.getDate() + later);
  return time.getFullYear() < 9999 ? time.toISOString() : undefined;
}

/** @param {AuditEntry[]} entries */
function table(entries) {
  const head = ["entry", "time", "event", "principal", "profile", "session", "action", ...COLUMNS, "other", "hash"];
  const rows = entries.map(({ sequence, time, event, principal, profile, session_id, action_id, details, hash }) => {
    const other = Object.entries(details).filter(([name]) => !COLUMNS.includes(name));
    return [
      ...[`${sequence}`, time, event, principal, profile, session_id, action_id],
      ...COLUMNS.map((name) => details[name] ?? ""),
      other.map(([name, value]) => `${name}: ${value}`).join(", "),
      hash,
    ];
  });
  return [head, ...rows];
}

/** @param {AuditEntry} entry */
function row({ sequence, time, event, principal, profile, session_id, action_id, details, hash }) {
  const [, refusal] = /=> ([45]\d\d)\b/.exec(details.writes ?? "") ?? [];
  const tone = refusal ? "bad" : (TONES.find(([pattern]) => pattern.test(event))?.[1] ?? "quiet");
  const news = [refusal && `The site answered ${refusal}`, details.amounts, details.summary];
  const gist = (details.summary ? news : Object.values(details)).filter(Boolean).join(" · ");
  return [
    h(
      "summary",
      "row audit-row",
      h("span", "muted", moment(time)),
      h("span", "", badge({ tone, label: event })),
      h("span", "", details.person ? `${details.person} (${principal})` : principal),
      h("bdi", "muted", gist),
    ),
    facts([
      ["card", action_id && h("a", { href: `#/inbox/${action_id}` }, "See it as it was")],
      ["entry", `${sequence}`],
      ["profile", profile],
      ["session", session_id && h("a", { href: `#/sessions/${session_id}` }, session_id)],
      ["action id", action_id],
      ...Object.entries(details).map(
        /** @returns {[string, string]} */ ([key, value]) => [key.replaceAll("_", " "), value],
      ),
      ["entry hash", h("code", "hash", hash)],
    ]),
  ];
}
