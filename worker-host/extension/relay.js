// One attachment: presents a session's tabs to the host as a browser that has no others. Once it has ended it runs
// nothing and sends nothing, so a late command or reply goes nowhere.

import { find, grants } from "./grants.js";
import { isShareable } from "./limits.js";
import { ASK, Tab } from "./tab.js";

const NO_SUCH_SESSION = -32001;
const REFUSED = -32000;

/**
 * @typedef {import("./limits.js").Parameters} Parameters
 * @typedef {{id: number, method: string, params?: Parameters, sessionId?: string}} Command
 *
 * @typedef {object} Keeper Changes grants, one change at a time.
 * @property {() => Promise<Tab>} open
 * @property {(id: number) => Promise<unknown>} close
 * @property {() => boolean} personDrives
 * @property {() => boolean} follows The person wants to see the tab that the agent works in.
 * @property {() => boolean} isRemote The host is on another machine.
 * @property {() => void} pressed A granted page has had a press or a key.
 */

export class Relay {
  /** @type {Map<number, Tab>} */
  tabs = new Map();
  #announcing = false;
  #ended = false;
  #post;
  #keeper;

  /**
   * @param {number} attempt
   * @param {(message: object) => void} post
   * @param {Keeper} keeper
   */
  constructor(attempt, post, keeper) {
    this.attempt = attempt;
    this.#post = post;
    this.#keeper = keeper;
  }

  /**
   * Attaches to a granted tab.
   * @param {number} id
   * @param {{opener: Tab, url: string}} [popup]
   */
  async add(id, popup) {
    const tab = await Tab.attach(id);
    if (this.#ended || !grants.has(id) || !isShareable(tab.target.url)) {
      await tab.detach();
      throw new Error("The tab cannot be shared");
    }
    if (popup) Object.assign(tab.target, { openerId: popup.opener.target.targetId, url: tab.target.url || popup.url });
    this.tabs.set(id, tab);
    if (this.#announcing) this.#announce(tab);
    return tab;
  }

  /**
   * The host loses the tab at once; the promise is for the page's return to the person.
   * @param {number} id
   * @param {boolean} taken It is being taken away, so what an action did in it can no longer be seen.
   */
  remove(id, taken) {
    const tab = this.tabs.get(id);
    if (!tab) return;
    this.tabs.delete(id);
    if (taken) this.#post({ type: "taken", attempt: this.attempt });
    for (const sessionId of [...tab.children, tab.session])
      this.#send({ method: "Target.detachedFromTarget", params: { sessionId } });
    return tab.detach();
  }

  end() {
    this.#ended = true;
    const tabs = Array.from(this.tabs.values());
    this.tabs.clear();
    return Promise.all(tabs.map((tab) => tab.detach()));
  }

  /** @param {Command} command */
  async run({ id, method, params = {}, sessionId }) {
    if (this.#ended) return;
    const tab = Array.from(this.tabs.values()).find(
      (tab) => tab.session === sessionId || tab.children.has(sessionId ?? ""),
    );
    if (sessionId && !tab) return this.#send({ id, error: { code: NO_SUCH_SESSION, message: "No such granted tab" } });
    try {
      const child = sessionId === tab?.session ? undefined : sessionId;
      const result = await (tab ? this.#inTab(tab, child, method, params) : this.#inBrowser(method, params));
      if (tab?.late && method.startsWith("Input.")) this.#post({ type: "overheard", attempt: this.attempt });
      this.#send({ id, result: result ?? {} });
    } catch (thrown) {
      const error = describe(thrown);
      // The browser may say that the tab is gone before it says why. The host then hears the rest with the reason.
      if (!tab || !/^Detached while|^Debugger is not attached|^No tab with/.test(error.message))
        this.#send({ id, error });
    }
  }

  /**
   * @param {chrome.debugger.DebuggerSession} source
   * @param {string} method
   * @param {Parameters} parameters
   */
  hear({ tabId = -1, sessionId }, method, parameters) {
    const tab = this.tabs.get(tabId);
    if (tab && method === "Runtime.bindingCalled" && parameters.name === ASK) this.#keeper.pressed();
    const params = tab?.hear(sessionId, method, parameters, this.#keeper.personDrives());
    if (tab && params) this.#send({ method, params, sessionId: sessionId ?? tab.session });
  }

  /**
   * @param {Tab} tab
   * @param {string | undefined} child
   * @param {string} method
   * @param {Parameters} parameters
   */
  async #inTab(tab, child, method, parameters) {
    switch (method) {
      case "Emulation.setDeviceMetricsOverride":
        // The window's size is the person's choice.
        return {};
      case "Page.bringToFront":
        // Unless the person follows the agent, only a handoff takes their attention.
        return this.#keeper.personDrives() || this.#keeper.follows() ? bringToFront(tab.id) : {};
      case "DOM.setFileInputFiles":
        if (this.#keeper.isRemote()) throw new Error("The extension gives no file to a host on another machine");
        return tab.run(child, method, parameters);
      case "Page.setInterceptFileChooserDialog":
        return tab.run(child, method, { enabled: parameters.enabled && !this.#keeper.personDrives() });
      case "Page.close":
        return grants.get(tab.id)?.opened ? tab.run(child, method, parameters) : this.#keeper.close(tab.id);
      default:
        return tab.run(child, method, parameters);
    }
  }

  /**
   * @param {string} method
   * @param {Parameters} parameters
   */
  async #inBrowser(method, parameters) {
    const tabs = Array.from(this.tabs.values());
    switch (method) {
      case "Target.setAutoAttach":
        if (!this.#announcing) tabs.forEach((tab) => this.#announce(tab));
        this.#announcing = true;
        return {};
      case "Target.getTargets": {
        const titled = tabs.map(async ({ id, target }) => ({
          targetId: target.targetId,
          title: (await find(id))?.title,
        }));
        return { targetInfos: await Promise.all(titled) };
      }
      case "Target.createTarget":
        return { targetId: (await this.#keeper.open()).target.targetId };
      case "Target.closeTarget": {
        const tab = tabs.find(({ target }) => target.targetId === parameters.targetId);
        if (!tab) throw new Error("No such granted tab");
        return this.#keeper.close(tab.id);
      }
      case "Browser.setDownloadBehavior":
        // Downloads go where the person's do.
        return {};
      default:
        throw new Error(`The extension does not allow ${method}`);
    }
  }

  /** @param {Tab} tab */
  #announce({ session, target }) {
    const params = { sessionId: session, targetInfo: target, waitingForDebugger: false };
    this.#send({ method: "Target.attachedToTarget", params });
  }

  /** @param {object} message */
  #send(message) {
    if (!this.#ended) this.#post({ type: "cdp", attempt: this.attempt, message });
  }
}

/** @param {number} id */
export async function bringToFront(id) {
  const tab = await chrome.tabs.update(id, { active: true });
  if (tab) await chrome.windows.update(tab.windowId, { focused: true });
}

/**
 * chrome.debugger passes a protocol error on as JSON in a message.
 * @param {unknown} thrown
 * @returns {{code: number, message: string}}
 */
function describe(thrown) {
  const message = thrown instanceof Error ? thrown.message : String(thrown);
  try {
    return { code: REFUSED, message, ...JSON.parse(message) };
  } catch {
    return { code: REFUSED, message };
  }
}
