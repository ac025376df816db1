// Shows the service worker's state and passes on the person's wishes. Titles and prompts are only ever set as text.

/** @typedef {import("./worker.js").View} View */

/** @type {Record<import("./worker.js").Phase, [string, string]>} */
const WORDS = {
  unpaired: ["Not paired", "Pair this browser with Countersign, then choose the tabs that an agent may use."],
  offline: ["Not connected", "No agent can use this browser until it reaches Countersign."],
  suspended: ["Paused", "No agent can use this browser until you resume. Nothing that was under way is repeated."],
  ready: ["Ready", "An agent that acts for you can start a session, and open tabs with your sign-ins."],
  working: ["An agent is at work", "Your own clicks and keys are ignored in granted tabs. Return a tab to use it."],
  asked: ["The agent needs you", "From your first click or key in a tab until you hand back, it cannot look. It asks:"],
  remote: ["An approver has taken over", "They see and use the granted tabs through the console."],
  paused: ["The agent is waiting", "It can neither see nor use the tabs until its session is resumed."],
};

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

let worker = connect();

function connect() {
  const port = chrome.runtime.connect();
  port.onMessage.addListener(show);
  // The browser ends an idle service worker, and this starts it again.
  port.onDisconnect.addListener(() => setTimeout(() => (worker = connect()), 200));
  return port;
}

/** @param {import("./worker.js").Wish} wish */
const ask = (wish) => worker.postMessage(wish);

/** @param {View} view */
function show({ phase, person, notice, host, follows, sessions, session, granted, others }) {
  const paired = phase !== "unpaired";
  document.body.dataset.phase = phase;
  [part("headline").textContent, part("explanation").textContent] = WORDS[phase];
  if (phase === "ready") /** @type {HTMLFormElement} */ (part("pairing")).reset();
  part("person").textContent = host ? `${person} · ${host}` : person;
  part("done").onclick = () => ask({ do: "done", session: session?.id ?? "" });
  /** @type {HTMLInputElement} */ (part("follows")).checked = follows;
  part("prompt").textContent = session?.prompt ?? "";
  part("notice").textContent = notice;
  const visible = {
    prompt: phase === "asked",
    notice: notice !== "",
    pairing: !paired || (phase === "offline" && notice !== ""),
    resume: phase === "suspended",
    done: phase === "asked",
    redial: phase === "offline",
    stop: paired && (sessions.length > 0 || granted.length > 0 || phase === "ready"),
    granted: paired && (phase !== "offline" || granted.length > 0),
    others: paired && phase !== "offline" && others.length > 0,
    forget: paired,
  };
  for (const [id, shown] of Object.entries(visible)) part(id).hidden = !shown;
  list("granted", granted, sessions);
  list(
    "others",
    others.toSorted((a, b) => Number(b.active) - Number(a.active)),
    sessions,
  );
}

/**
 * @param {"granted" | "others"} id
 * @param {View["granted"]} tabs
 * @param {View["sessions"]} sessions
 */
function list(id, tabs, sessions) {
  // With one session or none there is nothing to tell apart.
  const names = new Map(sessions.length > 1 ? sessions.map((it, index) => [it.id, `session ${index + 1}`]) : []);
  const shown = JSON.stringify([tabs, Array.from(names)]);
  const rows = /** @type {HTMLElement} */ (part(id).querySelector("ul"));
  // Rebuilding an unchanged list would take the focus, or a button from under a press.
  if (rows.dataset.shown === shown) return;
  rows.dataset.shown = shown;
  rows.replaceChildren();
  for (const tab of tabs) {
    const row = rows.appendChild(document.createElement("li"));
    const words = row.appendChild(document.createElement("div"));
    const site = URL.canParse(tab.url) ? new URL(tab.url).host : "";
    words.appendChild(document.createElement("b")).textContent = site ? tab.title : "New tab";
    const about = [tab.active && "This tab", names.get(tab.session), site];
    words.appendChild(document.createElement("small")).textContent = about.filter(Boolean).join(" · ");

    /** @type {(label: string, wish: import("./worker.js").Wish) => HTMLButtonElement} */
    const offer = (label, wish) => {
      const button = row.appendChild(document.createElement("button"));
      button.textContent = label;
      button.ariaLabel = `${label} ${tab.title}`;
      button.onclick = () => ask(wish);
      return button;
    };
    if (id === "granted") {
      if (!tab.active) offer("Show", { do: "show", tab: tab.id });
      offer("Return", { do: "return", tab: tab.id });
    } else if (names.size === 0) {
      offer("Grant", { do: "grant", tab: tab.id, session: "" }).classList.toggle("primary", tab.active);
    } else {
      row.className = "choice";
      for (const [session, name] of names) offer(`Grant to ${name}`, { do: "grant", tab: tab.id, session });
    }
  }
}

for (const wish of /** @type {const} */ (["resume", "stop", "redial", "forget"]))
  part(wish).onclick = () => ask({ do: wish });
part("follows").onchange = ({ target }) => ask({ do: "follow", on: /** @type {HTMLInputElement} */ (target).checked });
part("pairing").onsubmit = (event) => {
  event.preventDefault();
  ask({ do: "pair", code: /** @type {HTMLInputElement} */ (part("code")).value });
};
part("version").textContent = `Version ${chrome.runtime.getManifest().version}`;
