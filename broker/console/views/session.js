// One session: who drives, the live view, and what has happened in it.

import { call, repeat, whileInSight } from "../api.js";
import { ago, elapsed, timeLeft } from "../clock.js";
import { fill, h, refill } from "../dom.js";
import { icon } from "../icons.js";
import { badge, broken, callout, facts, loading, who } from "../parts.js";
import { ofSession } from "../standing.js";
import { controls, isDriving } from "./controls.js";
import { liveScreen } from "./screen.js";
import { timeline } from "./timeline.js";

/** @import { Session, Visit } from "../types" */

/** @param {Visit} visit */
export function sessionView({ identity, id, signal }) {
  const back = h("a", { class: "back", href: "#/sessions" }, icon("back"), "Sessions");
  const view = h("div", "session", back, loading());
  const [title, control, about] = [
    h("header", "heading"),
    h("div", { "aria-live": "polite" }),
    h("section", "panel about"),
  ];
  const screen = liveScreen(id, signal);
  const history = timeline(id);
  /** @type {Session | undefined} */
  let known;
  /** For a session whose broker did not know its page at the end. */
  let lastPage = "";

  /** @param {Session} session */
  const show = (session) => {
    // A poll that began before a button was pressed can answer after it.
    if (known && session.revision < known.revision) return;
    const side = known ? undefined : h("div", "session-side", about, history.element);
    if (side) fill(view, back, title, control, h("div", "session-body", screen.element, side));
    known = session;
    const standing = ofSession(session);
    const page = session.activity?.title || session.activity?.url || lastPage;
    refill(title, [standing, page], () =>
      h("div", "", h("h1", "", who(session), badge(standing)), page && h("p", "muted page-title", h("bdi", "", page))),
    );
    const hadFocus = control.contains(document.activeElement);
    refill(control, [standing, session.controller, session.handoff, session.help, session.interrupted], () =>
      controls(session, identity, show),
    );
    refill(about, [session.activity, session.end_time], () => particulars(session));
    view.classList.toggle("ended", Boolean(session.end_time));
    screen.update(session.state === "SESSION_STATE_READY", isDriving(session, identity));
    if (hadFocus && !control.contains(document.activeElement) && !screen.refocus())
      control.querySelector("button")?.focus();
  };

  const read = async () => {
    const page = await call("GetTimeline", { session_id: id, page_size: history.pageSize });
    lastPage = page.invocations.map((action) => action.prepared.binding.title).find(Boolean) ?? "";
    show(page.session);
    await history.update(page);
    return Boolean(page.session.end_time) && page.invocations.every((action) => action.outcome);
  };
  whileInSight(signal, (inSight) =>
    repeat(inSight, 1000, read, (refusal) => {
      if (known && refusal.passing) return;
      known = undefined;
      screen.update(false, false);
      fill(view, back, broken("This session cannot be shown", refusal));
    }),
  );
  return view;
}

/** @param {Session} session */
function particulars({ activity, session_id, profile, host, create_time, expire_time, end_time }) {
  const failure = activity?.last_failure;
  const running = activity?.start_time && [activity.summary, " · ", elapsed(activity.start_time)];
  return [
    facts([
      ["Doing", !end_time && (running || h("span", "muted", "No action is running"))],
      ["Last page", end_time && activity?.url],
      ["Profile", profile],
      ["Host", host],
      ["Started", ago(create_time)],
      end_time ? ["Ended", ago(end_time)] : ["Lifetime", timeLeft(expire_time)],
      ["Id", h("code", "hash", session_id)],
    ]),
    failure && callout("bad", h("strong", "", "Last error. "), failure.message),
  ];
}
