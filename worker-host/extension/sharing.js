// Which tabs each session may use, and when. The right is withdrawn at once; all slower work waits its turn in one queue.

import { addGrant, find, grants, grantsOf, hasLeftGroup, removeGrant, restoreGrants, takeGrants } from "./grants.js";
import { isShareable, isWebPage } from "./limits.js";
import { Relay } from "./relay.js";

/** How long a tab that closes may still be listed, on a busy machine. */
const CLOSING_MS = 3000;

/**
 * @typedef {object} Owner
 * @property {(message: object) => void} post
 * @property {(session: string) => boolean} personDrives
 * @property {(session: string) => void} pressed
 * @property {() => boolean} follows
 * @property {() => boolean} isRemote
 * @property {(notice?: string) => void} changed
 */

export class Sharing {
  /**
   * By session.
   * @type {Map<string, Relay>}
   */
  relays = new Map();
  /** @type {Promise<unknown>} */
  #queue;
  #owner;

  /** @param {Owner} owner */
  constructor(owner) {
    this.#owner = owner;
    // The debugger outlives a service worker that was ended, and would hold the tabs' requests for ever.
    const letGo = () => Array.from(grants.keys(), (tabId) => chrome.debugger.detach({ tabId }));
    this.#queue = restoreGrants().then(() => Promise.allSettled(letGo()));
  }

  /** Resolves once all that was asked for so far is done. */
  settled() {
    return this.#queue;
  }

  /**
   * The attachment that has the tab, if one does.
   * @param {number} id
   */
  relayOf(id) {
    return this.relays.get(grants.get(id)?.session ?? "");
  }

  /**
   * @param {string} session
   * @param {number} attempt
   */
  attach(session, attempt) {
    this.detach(session);
    const { post, personDrives, pressed, follows, isRemote } = this.#owner;
    /** @type {Relay} */
    const relay = new Relay(attempt, post, {
      personDrives: () => personDrives(session),
      pressed: () => pressed(session),
      follows,
      isRemote,
      open: () => this.#inTurn(() => this.#open(session, relay)),
      close: (id) => this.#inTurn(() => this.#close(id)),
    });
    this.relays.set(session, relay);
    this.#inTurn(async () => {
      if (!this.#isLive(relay)) return;
      for (const id of await takeGrants(session)) if (this.#isLive(relay)) await this.#join(relay, id);
      if (this.#isLive(relay)) post({ type: "attached", attempt });
    });
  }

  /**
   * The grants stay, for the person to resume with.
   * @param {string} [session] By default all.
   */
  detach(session) {
    for (const [id, relay] of this.relays) {
      if (session !== undefined && id !== session) continue;
      const ended = relay.end();
      this.relays.delete(id);
      this.#inTurn(() => ended);
    }
  }

  /** @param {string} [session] By default all, and the tabs that no session has taken. */
  returnAll(session) {
    this.detach(session);
    return this.#inTurn(async () => {
      for (const id of session === undefined ? Array.from(grants.keys()) : grantsOf(session)) await removeGrant(id);
    });
  }

  /**
   * @param {number} id
   * @param {string} session Empty: the next one that opens.
   */
  grant(id, session) {
    return this.#inTurn(async () => {
      if (grants.has(id) || !isWebPage((await find(id))?.url)) return;
      await addGrant(id, false, session);
      const relay = this.relayOf(id);
      if (relay) await this.#join(relay, id);
    });
  }

  /**
   * @param {number} id
   * @param {string} [notice] Why, if the person did not ask for it.
   */
  giveBack(id, notice) {
    const returned = this.relayOf(id)?.remove(id, true);
    return this.#inTurn(async () => {
      await Promise.all([returned, this.relayOf(id)?.remove(id, true)]);
      await removeGrant(id);
      this.#owner.changed(notice);
    });
  }

  /**
   * The host's policy does not allow what a tab shows.
   * @param {string} target
   * @param {string} why
   */
  refuse(target, why) {
    const tabs = Array.from(this.relays.values()).flatMap((relay) => Array.from(relay.tabs.values()));
    const tab = tabs.find((tab) => tab.target.targetId === target);
    if (tab && grants.get(tab.id)?.opened) this.#inTurn(() => this.#close(tab.id));
    else if (tab) this.giveBack(tab.id, why);
  }

  /**
   * A page has opened a tab. Unlike a tab's `openerTabId`, which may name whichever was in front, this names the page's.
   * @param {{sourceTabId: number, tabId: number, url: string}} details
   */
  adopt({ sourceTabId, tabId, url }) {
    const [relay, session = ""] = [this.relayOf(sourceTabId), grants.get(sourceTabId)?.session];
    const opener = relay?.tabs.get(sourceTabId);
    if (!relay || !opener || !isShareable(url)) return;
    this.#inTurn(async () => {
      if (!this.#isLive(relay)) return;
      // Its requests go unchecked until it is attached, so that comes before the slower grouping.
      grants.set(tabId, { opened: true, group: -1, session });
      await this.#join(relay, tabId, { opener, url });
      if (!this.#owner.personDrives(session) && !this.#owner.follows()) await keepInBackground(tabId, sourceTabId);
      if (grants.has(tabId)) await addGrant(tabId, true, session);
    });
  }

  /**
   * @param {number} id
   * @param {{url?: string, title?: string, groupId?: number}} change
   */
  follow(id, change) {
    if (!grants.has(id)) return;
    if (!isShareable(change.url)) this.giveBack(id, "A tab was returned, because it no longer shows a web page.");
    else if (change.groupId !== undefined)
      this.#inTurn(() => hasLeftGroup(id)).then((left) => void (left && this.giveBack(id)));
    else if (change.url ?? change.title) this.#owner.changed();
  }

  /**
   * The browser has ended the debugger's hold, or the tab has closed.
   * @param {number} id
   */
  async lose(id) {
    if (!grants.has(id)) return;
    const relay = this.relayOf(id);
    const taken = await outlives(id);
    relay?.remove(id, taken);
    await this.#inTurn(() => removeGrant(id));
    if (taken)
      this.#owner.changed(
        "The browser took a tab back. It shares none with its own pages or another extension's menu.",
      );
  }

  /** @param {Relay} relay */
  #isLive(relay) {
    return Array.from(this.relays.values()).includes(relay);
  }

  /**
   * @param {string} session
   * @param {Relay} relay
   */
  async #open(session, relay) {
    if (!this.#isLive(relay)) throw new Error("The session has ended");
    const { id = -1 } = await chrome.tabs.create({ url: "about:blank", active: false });
    await addGrant(id, true, session);
    return relay.add(id);
  }

  /**
   * A tab that the person granted is only ever returned.
   * @param {number} id
   */
  async #close(id) {
    const [opened, relay] = [grants.get(id)?.opened, this.relayOf(id)];
    if (opened) await chrome.tabs.remove(id);
    await relay?.remove(id, false);
    await removeGrant(id);
  }

  /**
   * @param {Relay} relay
   * @param {number} id
   * @param {Parameters<Relay["add"]>[1]} [popup]
   */
  async #join(relay, id, popup) {
    try {
      await relay.add(id, popup);
    } catch (error) {
      if (!this.#isLive(relay)) return;
      await removeGrant(id);
      this.#owner.changed(`A tab was returned, because the browser will not share it (${String(error)}).`);
    }
  }

  /**
   * @template T
   * @param {() => Promise<T>} work
   */
  #inTurn(work) {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {}).then(() => this.#owner.changed());
    return done;
  }
}

/**
 * The browser puts a new tab in front, also of a private one in which the person is typing.
 * @param {number} id
 * @param {number} opener
 */
async function keepInBackground(id, opener) {
  const tab = await find(id);
  if (!tab?.active) return;
  const others = await chrome.tabs.query({ windowId: tab.windowId, active: false });
  const last = others.toSorted((a, b) => (b.lastAccessed ?? 0) - (a.lastAccessed ?? 0))[0]?.id;
  if (last !== undefined && last !== opener) await chrome.tabs.update(last, { active: true }).catch(() => {});
}

/**
 * Whether a tab that the debugger has lost is still there. One that is closing is listed for a moment longer.
 * @param {number} id
 */
async function outlives(id) {
  const until = Date.now() + CLOSING_MS;
  while (Date.now() < until) {
    const tab = await find(id);
    if (!tab) return false;
    if (!isShareable(tab.url)) break;
    await new Promise((resolve) => setTimeout(resolve, 30));
  }
  return true;
}
