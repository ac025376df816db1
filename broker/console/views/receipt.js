// What came of an action on its site.

import { h } from "../dom.js";
import { counted } from "../parts.js";
import { wasTaken } from "../standing.js";

/** @import { Invocation, Write } from "../types" */

/**
 * A line for each effect, or nothing if there was none.
 * @param {Invocation} action
 */
export function receipt({ outcome, late_outcome }) {
  const { writes = [], writes_left_out, page_message, withheld = [], downloads = [] } = late_outcome ?? outcome ?? {};
  const lines = [
    page_message && h("li", "", "The page then said “", h("bdi", "", page_message), "”"),
    ...writes.map((write) => line(wasTaken(write) ? "good" : "bad", answer(write), address(write))),
    Boolean(writes_left_out) && h("li", "muted", `And ${counted(writes_left_out ?? 0, "more write")}`),
    ...withheld.map(({ method, url }) => line("quiet", "Withheld", `${method} ${url}`)),
    ...downloads.map(({ name }) => line("quiet", "Downloaded", name)),
  ];
  return lines.some(Boolean) && h("ul", "receipt", lines);
}

/** @type {(tone: string, label: string, text: string) => HTMLElement} */
function line(tone, label, text) {
  return h("li", "", h("span", `badge ${tone}`, label), " ", h("bdi", "muted", text));
}

/** @param {Write} write */
function answer({ state, status }) {
  if (state === "WRITE_STATE_SENT") return "Sent";
  if (state === "WRITE_STATE_NOT_SENT") return "Not sent";
  if (state !== "WRITE_STATE_ANSWERED") return "No answer";
  return `${status < 400 ? "Answered" : status < 500 ? "Refused" : "Site error"} ${status}`;
}

/** @param {Write} write */
function address({ method, url, location }) {
  return `${method} ${url}${location ? `, on to ${location}` : ""}`;
}
