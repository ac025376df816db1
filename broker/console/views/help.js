// An agent's request for help, and then what became of it.

import { call, repeat } from "../api.js";
import { ago, timeLeft } from "../clock.js";
import { h, refill } from "../dom.js";
import { icon } from "../icons.js";
import { button, settling, who } from "../parts.js";
import { takeOver } from "./controls.js";

/** @import { Standing } from "../standing.js" */
/** @import { Session } from "../types" */
/** @import { Need } from "../waiting.js" */

/**
 * Where a session's request for help stands. `stalled`: the agent is paused and has not had its help.
 * @param {Session} session
 * @returns {Standing & { detail: string, stalled?: boolean }}
 */
export function ofHelp({ help }) {
  const by = help?.principal.replace(/^\w+\//, "") ?? "";
  const stuck = "The agent is stuck until you take over or resume it.";
  switch (help?.state) {
    case "HELP_STATE_LAPSED":
      return { tone: "bad", symbol: "clock", label: "Lapsed", detail: `Its time ran out. ${stuck}`, stalled: true };
    case "HELP_STATE_PAUSED":
      return { tone: "bad", symbol: "pause", label: "Paused", detail: `Paused by ${by}. ${stuck}`, stalled: true };
    case "HELP_STATE_TAKEN_OVER":
      return { tone: "busy", symbol: "pointer", label: "Taken over", detail: `${by} has the browser.` };
    case "HELP_STATE_HELPED":
      return { tone: "good", symbol: "check", label: "Helped", detail: `${by} took over and handed back.` };
    case "HELP_STATE_DECLINED":
      return { tone: "quiet", symbol: "play", label: "Not helped", detail: `${by} let the agent go on.` };
    case "HELP_STATE_WITHDRAWN":
      return { tone: "quiet", symbol: "cross", label: "Withdrawn", detail: "The agent went on by itself." };
    case "HELP_STATE_SESSION_ENDED":
      return { tone: "quiet", symbol: "stop", label: "Not helped", detail: "The session ended first." };
    default:
      return { tone: "wary", symbol: "help", label: "Needs help", detail: "" };
  }
}

/**
 * @param {Need} need
 * @param {Session} asking
 * @param {{ mayDrive: boolean, signal: AbortSignal, settled: () => void, next: () => void }} inbox
 */
export function helpCard({ id, place }, asking, { mayDrive, signal, settled, next }) {
  const address = `#/sessions/${id}`;
  const [timer, words, footer] = [h("span", "timer"), h("blockquote"), h("footer", "decision")];
  const settle = settling(footer);
  let revision = 0;

  /** @param {Session} session */
  const update = (session) => {
    if (session.revision < revision) return;
    revision = session.revision;
    const { help, handoff, controller } = session;
    const waits = controller === "CONTROLLER_HUMAN_PENDING" && !session.end_time;
    const { tone, symbol, label, detail, stalled } = ofHelp(session);
    if (!waits && !stalled) settled();

    refill(words, [help?.prompt, handoff?.prompt], () => help?.prompt || handoff?.prompt || "Take over");
    refill(timer, [waits, help], () =>
      waits && handoff ? [icon("clock"), timeLeft(handoff.expire_time)] : help && ago(help.request_time),
    );
    refill(footer, [waits, label], () => {
      settle();
      const verdict = h("p", "", h("strong", "", label), h("span", "muted", detail));
      const mayAct = mayDrive && (waits || stalled) && !session.interrupted;
      return [
        !waits && h("div", { class: "verdict", role: "status" }, h("span", `emblem ${tone}`, icon(symbol)), verdict),
        mayAct && button("primary", "pointer", "Take over", drive),
        mayAct && stalled && button("", "play", "Resume", resume),
        h("a", { class: "button", href: address }, icon("eye"), waits || stalled ? "Look first" : "See the session"),
        !waits && !stalled && button("", "next", "Next", next),
      ];
    });
  };
  const drive = () => takeOver(id).then(() => (location.hash = address));
  const resume = async () =>
    update((await call("ControlSession", { session_id: id, control: "CONTROL_UNPAUSE" })).session);
  const read = async () => {
    const { session } = await call("GetTimeline", { session_id: id, page_size: 1 });
    update(session);
    return Boolean(session.end_time);
  };
  update(asking);
  void repeat(signal, 1000, read, () => {});

  const promise = "While you drive, the agent can neither act nor look. Taking over approves nothing.";
  return h(
    "article",
    "card panel",
    h(
      "header",
      "",
      h("p", "asker", h("span", "", who(asking), " asks for help"), timer),
      h("h2", "", "Take the browser for a moment"),
      place && h("p", "origin", icon("globe"), h("strong", "", place)),
    ),
    h(
      "div",
      "card-body",
      h("div", "evidence", h("section", "", h("h3", "", "In the agent’s words"), words), h("p", "muted", promise)),
    ),
    footer,
  );
}
