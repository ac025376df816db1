/// <reference types="chrome" />
// The service worker: keeps the link to the host, holds the person's consent, and serves the popup.
//
// Consent lasts for one connection. It is never stored, so whatever ends the connection or this worker also ends it.

import { grantedTabs, grants } from "./grants.js";
import { isWebPage } from "./limits.js";
import { dial, parseCode } from "./link.js";
import { bringToFront } from "./relay.js";
import { Sharing } from "./sharing.js";

const REDIAL_MS = 1000;
const LONGEST_REDIAL_MS = 15_000;

/**
 * @typedef {import("./link.js").SessionView} SessionView
 * @typedef {{port: import("./link.js").Place, token: string, person: string}} Pairing
 * @typedef {"unpaired" | "offline" | "suspended" | "ready" | "working" | "asked" | "remote" | "paused"} Phase
 * @typedef {{id: number, title: string, url: string, active: boolean, session: string}} TabView
 *
 * @typedef {object} View What the popup shows.
 * @property {Phase} phase
 * @property {string} person
 * @property {string} notice
 * @property {string} host Empty if it is on this machine.
 * @property {boolean} follows
 * @property {SessionView[]} sessions Oldest first.
 * @property {SessionView | undefined} session The one that `phase` is about.
 * @property {TabView[]} granted
 * @property {TabView[]} others
 *
 * @typedef {{do: "pair", code: string}
 *   | {do: "grant", tab: number, session: string}
 *   | {do: "return" | "show", tab: number}
 *   | {do: "follow", on: boolean}
 *   | {do: "done", session: string}
 *   | {do: "resume" | "stop" | "redial" | "forget"}} Wish
 */

/** @type {Pairing | undefined} */
let pairing;
/** @type {import("./link.js").Link | null} */
let link = null;
/** @type {SessionView[]} */
let sessions = [];
let isRemote = false;
let follows = false;
let welcomed = false;
let consent = false;
/** The host has sent this browser away, so only the person dials again. */
let dismissed = false;
/**
 * The sessions in which the person has used a tab since the agent asked, so the takeover is theirs and no approver's.
 * @type {Set<string>}
 */
const helping = new Set();
let notice = "";
/** The answer to what the person last did. A redial that fails meanwhile does not replace it. */
let answer = "";
/**
 * The sessions that the person has stopped. The host may have been out of reach then.
 * @type {string[]}
 */
let stopped = [];
let pause = REDIAL_MS;
let reported = "";
/** @type {Set<chrome.runtime.Port>} */
const popups = new Set();

const sharing = new Sharing({
  post: (message) => link?.send(message),
  personDrives: (session) => driverOf(session) !== "agent",
  pressed: (session) => {
    if (driverOf(session) !== "asked") return;
    helping.add(session);
    link?.send({ type: "helping", session });
  },
  follows: () => follows,
  isRemote: () => isRemote,
  changed: (why) => {
    if (why) [notice, answer] = [why, ""];
    publish();
  },
});

const started = (async () => {
  ({ pairing, follows = false } = /** @type {{pairing?: Pairing, follows?: boolean}} */ (
    await chrome.storage.local.get(["pairing", "follows"])
  ));
  ({ sessions = [], stopped = [] } = /** @type {{sessions?: SessionView[], stopped?: string[]}} */ (
    await chrome.storage.session.get(["sessions", "stopped"])
  ));
  await sharing.settled();
  redial();
})();

/** @param {string} session */
function driverOf(session) {
  return sessions.find(({ id }) => id === session)?.driver;
}

function redial() {
  if (pairing && !link && !dismissed) connect(pairing.port, pairing.token, false);
  publish();
}

/**
 * @param {Pairing["port"]} port
 * @param {string} secret
 * @param {boolean} isCode The person has just entered it, which is their consent.
 */
function connect(port, secret, isCode) {
  link?.close();
  isRemote = typeof port === "string";
  let person = "";
  /** @param {import("./link.js").FromHost} message */
  const receive = (message) => {
    switch (message.type) {
      case "cdp":
        for (const relay of sharing.relays.values()) if (relay.attempt === message.attempt) relay.run(message.message);
        return;
      case "welcome":
        [person, welcomed, consent, pause, reported, notice] = [message.person, true, isCode, REDIAL_MS, "", ""];
        if (isCode) forgetGrants();
        break;
      case "token":
        pairing = { port, token: message.token, person };
        chrome.storage.local.set({ pairing });
        break;
      case "session":
        follow(message.sessions);
        if (sessions.some(({ id }) => stopped.includes(id))) link?.send({ type: "stop" });
        break;
      case "attach":
        if (consent) sharing.attach(message.session, message.attempt);
        break;
      case "refuse":
        sharing.refuse(message.target, message.why);
        break;
      case "goodbye":
        [dismissed, notice, answer] = [true, String(message.why), ""];
        if (message.unpaired) forgetGrants();
        link?.close();
    }
    publish();
  };
  link = dial(port, secret, receive, (ending) => {
    [link, welcomed, consent] = [null, false, false];
    sharing.detach();
    if (ending === "stranger") {
      forgetGrants();
      if (isCode) answer = "The host does not know this code. It works once, for five minutes; make a new one.";
      else notice = "The host no longer knows this browser. Pair it again.";
    } else if (ending === "absent" && isCode && !dismissed) {
      answer = isRemote
        ? `No host answers at ${port}. Check the proxy, and that this browser trusts its certificate.`
        : `No host answers on port ${port}. Start it, and try again.`;
    }
    setTimeout(redial, pause);
    pause = Math.min(2 * pause, LONGEST_REDIAL_MS);
    publish();
  });
}

/**
 * Grants last for one session.
 * @param {SessionView[]} next
 */
function follow(next) {
  const before = sessions;
  sessions = next;
  chrome.storage.session.set({ sessions });
  for (const { id } of before) if (!driverOf(id)) sharing.returnAll(id);
  for (const id of helping) if (driverOf(id) !== "asked" && driverOf(id) !== "person") helping.delete(id);

  // While the person drives, their file chooser must open as usual.
  for (const [id, relay] of sharing.relays)
    for (const tab of relay.tabs.values()) tab.interceptChooser(driverOf(id) === "agent");
}

/** What was granted under one pairing does not pass to the next. */
function forgetGrants() {
  follow([]);
  sharing.returnAll();
}

function stop() {
  stopped = sessions.map(({ id }) => id);
  chrome.storage.session.set({ stopped });
  consent = false;
  link?.send({ type: "stop" });
  sharing.returnAll();
}

/** @param {Wish} wish */
async function fulfil(wish) {
  await started;
  [notice, answer] = ["", ""];
  switch (wish.do) {
    case "pair": {
      const code = parseCode(wish.code);
      dismissed = false;
      if (code) connect(code.place, code.secret, true);
      else answer = "That is not a pairing code. One looks like 40123-ABCD-EFGH-IJKL-MNOP.";
      break;
    }
    case "grant":
      // The popup may not have heard yet that a session has opened or ended.
      await sharing.grant(
        wish.tab,
        driverOf(wish.session) ? wish.session : sessions.length === 1 ? (sessions[0]?.id ?? "") : "",
      );
      break;
    case "show":
      await bringToFront(wish.tab);
      break;
    case "follow":
      follows = wish.on;
      await chrome.storage.local.set({ follows });
      break;
    case "return":
      await sharing.giveBack(wish.tab);
      break;
    case "resume":
      consent = welcomed;
      if (consent) link?.send({ type: "resume" });
      break;
    case "stop":
      stop();
      break;
    case "done":
      link?.send({ type: "done", session: wish.session });
      break;
    case "redial":
      dismissed = false;
      redial();
      break;
    case "forget":
      stop();
      follow([]);
      pairing = undefined;
      link?.close();
      await chrome.storage.local.remove("pairing");
  }
  publish();
}

/** @type {Phase[]} */
const URGENCY = ["asked", "remote", "working", "paused"];

/**
 * @param {SessionView} session
 * @returns {Phase}
 */
function phaseOf({ id, driver }) {
  if (driver === "person") return helping.has(id) ? "asked" : "remote";
  return driver === "agent" ? "working" : driver === "asked" ? "asked" : "paused";
}

/** The session that most needs the person's eye. */
function foremost() {
  return sessions.toSorted((a, b) => URGENCY.indexOf(phaseOf(a)) - URGENCY.indexOf(phaseOf(b)))[0];
}

/** @returns {Phase} */
function phase() {
  if (!pairing) return "unpaired";
  if (!welcomed) return "offline";
  if (!consent) return "suspended";
  const session = foremost();
  return session ? phaseOf(session) : "ready";
}

/** @type {Partial<Record<Phase, [string, string]>>} */
const BADGES = {
  working: ["ON", "#15803d"],
  asked: ["YOU", "#c2410c"],
  remote: ["ON", "#c2410c"],
  paused: ["II", "#57534e"],
  suspended: ["II", "#57534e"],
};

/** @type {Promise<unknown>} */
let publishing = Promise.resolve();

/** Tells the host, the badge and the popups, never an older state after a newer. */
function publish() {
  publishing = publishing.then(report).catch(() => {});
}

async function report() {
  /** @type {(tab: chrome.tabs.Tab) => TabView} */
  const brief = ({ id = -1, title = "", url = "", active }) => ({
    id,
    title,
    url,
    active,
    session: grants.get(id)?.session ?? "",
  });
  const granted = (await grantedTabs()).map(brief);
  const tabs = granted.map(({ title, url }) => ({ title: title.toWellFormed(), url: url.replace(/[?#].*/s, "") }));
  if (welcomed && JSON.stringify(tabs) !== reported) {
    reported = JSON.stringify(tabs);
    link?.send({ type: "tabs", tabs });
  }
  const [text = "", color = "#57534e"] = BADGES[phase()] ?? [];
  await Promise.all([chrome.action.setBadgeText({ text }), chrome.action.setBadgeBackgroundColor({ color })]);
  if (popups.size === 0) return;
  const others = (await chrome.tabs.query({ lastFocusedWindow: true })).map(brief);
  /** @type {View} */
  const view = {
    phase: phase(),
    person: pairing?.person ?? "",
    notice: answer || notice,
    host: typeof pairing?.port === "string" ? new URL(pairing.port).host : "",
    follows,
    sessions,
    session: foremost(),
    granted,
    others: others.filter(({ id, url }) => isWebPage(url) && !grants.has(id)),
  };
  for (const popup of popups) popup.postMessage(view);
}

// A service worker is woken only for the listeners that it adds before its first await.
chrome.runtime.onConnect.addListener((popup) => {
  if (popup.sender?.origin !== location.origin) return popup.disconnect();
  popups.add(popup);
  popup.onDisconnect.addListener(() => popups.delete(popup));
  popup.onMessage.addListener(fulfil);
  started.then(redial);
});
chrome.debugger.onEvent.addListener((source, method, parameters) =>
  sharing.relayOf(source.tabId ?? -1)?.hear(source, method, parameters ?? {}),
);
chrome.debugger.onDetach.addListener(({ tabId = -1 }, reason) => {
  // Cancel in the browser's own "started debugging" bar.
  if (reason === "canceled_by_user") stop();
  else sharing.lose(tabId);
});
chrome.tabs.onRemoved.addListener((id) => started.then(() => sharing.lose(id)));
chrome.tabs.onUpdated.addListener((id, change) => {
  started.then(() => sharing.follow(id, change));
  if (popups.size > 0) publish();
});
chrome.tabs.onZoomChange.addListener(({ tabId, newZoomFactor }) => {
  const tab = sharing.relayOf(tabId)?.tabs.get(tabId);
  if (tab) tab.zoom = newZoomFactor;
});
chrome.webNavigation.onCreatedNavigationTarget.addListener((details) => sharing.adopt(details));
chrome.runtime.onStartup.addListener(() => {});
// Without a connection the worker is ended when idle, and its timers with it.
chrome.alarms.onAlarm.addListener(() => started.then(redial));
chrome.alarms.create("redial", { periodInMinutes: 0.5 });
