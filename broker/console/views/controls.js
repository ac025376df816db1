// Who drives a session, and the buttons that change it.

import { call } from "../api.js";
import { timeLeft } from "../clock.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { button, confirmStep, prose } from "../parts.js";
import { ofSession } from "../standing.js";

/** @import { Identity, Session } from "../types" */

/** @param {string} session_id */
export function takeOver(session_id) {
  return call("ControlSession", { session_id, control: "CONTROL_TAKE_OVER" });
}

/**
 * @param {Session} session
 * @param {Identity} identity
 */
export function isDriving({ state, controller, handoff }, { name, role }) {
  const taken = state === "SESSION_STATE_READY" && controller === "CONTROLLER_HUMAN";
  return taken && role === "approver" && handoff?.holder === name;
}

/**
 * @param {Session} session
 * @param {Identity} identity
 * @param {(session: Session) => void} changed
 */
export function controls(session, identity, changed) {
  const { session_id, controller, handoff } = session;
  /** @param {string} step */
  const control = (step) => async () =>
    changed((await call("ControlSession", { session_id, control: `CONTROL_${step}` })).session);
  const stop = () => {
    const effect = h("p", "muted", "Its browser closes at once, and actions that wait are canceled.");
    confirmStep("Stop this session?", [effect], "danger solid", "Stop the session", control("STOP"));
  };
  const ready = session.state === "SESSION_STATE_READY";
  const approver = ready && identity.role === "approver" && !session.interrupted;
  const [driving, asked] = [isDriving(session, identity), controller === "CONTROLLER_HUMAN_PENDING"];
  const paused = controller === "CONTROLLER_PAUSED";
  const prompt = isStalled(session) ? session.help?.prompt : handoff?.prompt;
  const { tone, symbol } = ofSession(session);
  const [title, explanation] = situation(session, driving);
  return h(
    "div",
    `controls panel ${tone}`,
    h(
      "div",
      "verdict",
      h("span", `emblem ${tone}`, icon(symbol)),
      h(
        "p",
        "",
        h("strong", "", title, ready && handoff && h("span", "timer", timeLeft(handoff.expire_time))),
        h("span", "muted", prose(explanation)),
      ),
    ),
    h(
      "div",
      "tools",
      driving && [
        button("primary", "check", "Hand back", control("RELEASE")),
        button("", "clock", "More time", control("TAKE_OVER")),
      ],
      approver && paused && button("primary", "play", "Resume", control("UNPAUSE")),
      approver &&
        controller !== "CONTROLLER_HUMAN" &&
        button(asked ? "primary" : "", "pointer", "Take over", control("TAKE_OVER")),
      ready && !paused && button("", "pause", "Pause", control("PAUSE")),
      !session.end_time && button("danger", "stop", "Stop", stop),
    ),
    ready && prompt && h("blockquote", { "aria-label": "The agent’s request" }, prompt),
  );
}

/**
 * @param {Session} session
 * @param {boolean} driving
 * @returns {[string, string]}
 */
function situation(session, driving) {
  const { state, controller, handoff, end_time, end_cause, activity } = session;
  if (end_time) return ["This session has ended", end_cause?.message ?? "Its agent closed it."];
  if (state !== "SESSION_STATE_READY") return [`The session is ${ofSession(session).label.toLowerCase()}`, ""];
  if (!activity?.host_connected) return ["The host is away", "The session goes on if the host is back in time."];
  if (session.interrupted) return ["Interrupted", "It goes on when its person presses Resume in the extension."];
  if (driving) return ["You have the browser", "The agent can neither act nor look. When time runs out, it is paused."];
  switch (controller) {
    case "CONTROLLER_HUMAN_PENDING":
      return ["The agent asks for help", "Taking over approves nothing."];
    case "CONTROLLER_HUMAN":
      return [`${handoff?.holder} has the browser`, "The agent can neither act nor look."];
    case "CONTROLLER_RESUME_PENDING":
      return ["Handed back", "The agent may resume, and must look at the page afresh."];
    case "CONTROLLER_PAUSED":
      if (isStalled(session)) return ["Paused, and the agent still needs help", "Take over, or resume it without."];
      return ["Paused", "Nobody drives until an approver resumes or takes over."];
    default:
      return ["The agent is driving", "Pausing or taking over cancels the actions that it has prepared."];
  }
}

/** @param {Session} session */
function isStalled({ help }) {
  return help?.state === "HELP_STATE_LAPSED" || help?.state === "HELP_STATE_PAUSED";
}
