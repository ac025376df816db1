// The debugger's hold on one granted tab, with its out-of-process frames and workers.

import { requeue, watchdog } from "./in-page.js";
import { censor, confine } from "./limits.js";

const WORLD = "countersign";
export const ASK = "countersignAsk";
const GUARDED = /^(pointer|mouse|key|drag)|click$|^(contextmenu|beforeinput|input|change|submit|drop|copy|cut)$/;
/** A page that hangs or shows a dialog must not delay Stop. */
const PARTING_MS = 1000;
/** How long input waits for the guard to be put first in a frame that does not answer. */
const ORDERING_MS = 5000;
const LEAVE = "globalThis.countersignLeave?.()";
/** A tab in the background is drawn once a second, or not at all, unless it is being filmed. This films next to nothing. */
const KEEP_DRAWING = { format: "jpeg", quality: 1, maxWidth: 16, maxHeight: 16, everyNthFrame: 1_000_000 };

/**
 * @typedef {import("./limits.js").Parameters} Parameters
 * @typedef {{child: string | undefined, id: number, own: boolean}} Context `own`: the guard's world, not the page's.
 */

export class Tab {
  /**
   * The sessions of its frames and workers.
   * @type {Set<string>}
   */
  children = new Set();
  /** The page hears a press before the guard does, somewhere in this tab. */
  late = false;
  /** The person's zoom. The host measures in CSS pixels, and the browser measures pictures in the window's. */
  zoom = 1;
  /** @type {Map<string, Context>} */
  #contexts = new Map();
  /** An earlier attachment may have left its world in the page, and the host must not take that for this one's. */
  #world = `${WORLD}-${crypto.randomUUID()}`;
  /** @type {Promise<unknown>} */
  #ordered = Promise.resolve();
  /**
   * What input still waits for: a function that ends the wait, and the session that it waits on.
   * @type {Map<() => void, string | undefined>}
   */
  #awaited = new Map();
  /** @type {Set<Promise<unknown>>} */
  #inputs = new Set();
  #parting = false;
  /** The host has asked for a screencast of its own. */
  #watched = false;
  /** The host holds writes for approval. */
  #gated = false;
  /**
   * The requests that wait for the host, each with its session.
   * @type {Map<string, string | undefined>}
   */
  #paused = new Map();

  /**
   * @param {number} id
   * @param {Parameters} target Its TargetInfo.
   */
  constructor(id, target) {
    this.id = id;
    this.target = target;
    /** The name by which the host addresses it. */
    this.session = crypto.randomUUID();
  }

  /** @param {number} id */
  static async attach(id) {
    await chrome.debugger.attach({ tabId: id }, "1.3");
    const found = /** @type {Parameters} */ (await chrome.debugger.sendCommand({ tabId: id }, "Target.getTargetInfo"));
    const tab = new Tab(id, found.targetInfo);
    tab.zoom = await chrome.tabs.getZoom(id);
    tab.#tell(undefined, "Page.startScreencast", KEEP_DRAWING);
    return tab;
  }

  /**
   * Runs a command of the host's. Commands reach the browser in the order of the calls.
   * @param {string | undefined} child
   * @param {string} method
   * @param {Parameters} asked
   * @returns {Promise<unknown>}
   */
  async run(child, method, asked) {
    const parameters = { ...confine(method, asked) };
    if (method === "Fetch.enable") this.#gated = parameters.forGate === true;
    else if (method.startsWith("Fetch.")) this.#paused.delete(parameters.requestId);
    delete parameters.forGate;

    const ours = parameters.worldName === WORLD;
    if (ours) parameters.worldName = this.#world;
    if (parameters.executionContextName === WORLD) parameters.executionContextName = this.#world;
    if (ours && method === "Page.addScriptToEvaluateOnNewDocument") {
      this.#tell(child, "Runtime.addBinding", { name: ASK, executionContextName: this.#world });
      const added = this.send(child, method, { ...parameters, source: `(${watchdog})();${parameters.source}` });
      this.#beforeInput(
        child,
        added.then(() => this.#putGuardFirst(child)),
      );
      return added;
    }
    if (ours) {
      const created = await this.send(child, method, parameters);
      this.#tell(child, "Runtime.evaluate", { expression: `(${watchdog})()`, contextId: created.executionContextId });
      return created;
    }
    if (method === "Page.captureScreenshot" && parameters.clip)
      for (const side of ["x", "y", "width", "height"]) parameters.clip[side] *= this.zoom;
    if (!child && (method === "Page.startScreencast" || method === "Page.stopScreencast")) {
      this.#watched = method === "Page.startScreencast";
      this.#tell(child, "Page.stopScreencast", {});
      return this.send(child, "Page.startScreencast", this.#watched ? parameters : KEEP_DRAWING);
    }
    if (!method.startsWith("Input.")) return this.send(child, method, parameters);
    const input = this.#ordered.then(() => {
      if (this.#parting) throw new Error("The tab has been returned");
      return this.send(child, method, parameters);
    });
    this.#inputs.add(input);
    return input.finally(() => this.#inputs.delete(input));
  }

  /**
   * Follows an event, and gives the parameters that the host may see, if any.
   * @param {string | undefined} child
   * @param {string} method
   * @param {Parameters} parameters
   * @param {boolean} personDrives
   */
  hear(child, method, parameters, personDrives) {
    const { context, sessionId } = parameters;
    if (method === "Target.attachedToTarget") {
      this.children.add(sessionId);
    } else if (method === "Target.detachedFromTarget") {
      this.children.delete(sessionId);
      this.#forgetContexts(sessionId);
      // The browser never answers what was asked of a frame that has gone.
      for (const [end, owner] of this.#awaited) if (owner === sessionId) end();
    } else if (method === "Runtime.executionContextsCleared") {
      this.#forgetContexts(child);
    } else if (method === "Runtime.executionContextDestroyed") {
      this.#contexts.delete(parameters.executionContextUniqueId);
    } else if (method === "Runtime.executionContextCreated") {
      const own = context.name === this.#world;
      if (!own && context.name.startsWith(`${WORLD}-`)) {
        // The guard of an attachment that could not take its leave would swallow this one's input.
        this.#beforeInput(child, this.#tell(child, "Runtime.evaluate", { expression: LEAVE, contextId: context.id }));
      }
      // The worlds of other extensions are not the host's business.
      if (!own && context.auxData?.type === "isolated") return null;
      if (own) context.name = WORLD;
      this.#contexts.set(context.uniqueId, { child, id: context.id, own });
    } else if (method === "Runtime.bindingCalled" && parameters.name === ASK) {
      const expression = `countersignAnswer(${personDrives})`;
      this.#tell(child, "Runtime.evaluate", { expression, contextId: parameters.executionContextId });
      return null;
    } else if (method === "Fetch.requestPaused" && this.#gated) {
      this.#paused.set(parameters.requestId, child);
    } else if (method === "Page.screencastFrame") {
      if (!this.#watched) return null;
      for (const side of ["deviceWidth", "deviceHeight"]) parameters.metadata[side] /= this.zoom;
    } else if (method === "Page.frameNavigated" && parameters.type === "BackForwardCacheRestore") {
      // A page from that cache may be older than the guard, and no request for it was checked. It was never a POST.
      this.#tell(undefined, "Page.reload", {});
    }
    // What a person sends while they drive, such as a password, is their own business.
    return censor(method, parameters, this.#gated && !personDrives);
  }

  /** @param {boolean} enabled */
  interceptChooser(enabled) {
    for (const child of [undefined, ...this.children])
      this.#tell(child, "Page.setInterceptFileChooserDialog", { enabled });
  }

  /** Gives the page back to the person. */
  async detach() {
    this.#parting = true;
    const leave = async () => {
      // Input that is still on its way must meet the guard.
      await Promise.allSettled(this.#inputs);
      const worlds = Array.from(this.#contexts.values()).filter(({ own }) => own);
      await Promise.all(
        worlds.map(({ child, id }) => this.#tell(child, "Runtime.evaluate", { expression: LEAVE, contextId: id })),
      );
    };
    await Promise.race([leave(), new Promise((resolve) => setTimeout(resolve, PARTING_MS))]);
    // The browser would send what still waits.
    for (const [requestId, child] of this.#paused)
      this.#tell(child, "Fetch.failRequest", { requestId, errorReason: "Aborted" });
    await chrome.debugger.detach({ tabId: this.id }).catch(() => {});
  }

  /**
   * @param {string | undefined} child
   * @param {string} method
   * @param {Parameters} parameters
   */
  async send(child, method, parameters) {
    const result = await chrome.debugger.sendCommand({ tabId: this.id, sessionId: child }, method, parameters);
    return /** @type {Parameters} */ (result ?? {});
  }

  /**
   * @param {string | undefined} child
   * @param {string} method
   * @param {Parameters} parameters
   */
  #tell(child, method, parameters) {
    return this.send(child, method, parameters).catch(() => {});
  }

  /**
   * Holds input back until `work` is done, its frame is gone, or it has taken too long.
   * @param {string | undefined} child
   * @param {Promise<unknown>} work
   */
  #beforeInput(child, work) {
    const over = new Promise((resolve) => {
      const timer = setTimeout(() => {
        this.late = true;
        end();
      }, ORDERING_MS);
      const end = () => {
        clearTimeout(timer);
        this.#awaited.delete(end);
        resolve(undefined);
      };
      this.#awaited.set(end, child);
      work.then(end, end);
    });
    this.#ordered = this.#ordered.then(() => over);
  }

  /** @param {string | undefined} child */
  #forgetContexts(child) {
    for (const [key, context] of this.#contexts) if (context.child === child) this.#contexts.delete(key);
  }

  /**
   * Only a capturing listener on the window can come before the guard, and only in a page that was there first.
   * @param {string | undefined} child
   */
  async #putGuardFirst(child) {
    const objectGroup = "countersign-order";
    for (const [key, { child: owner, id, own }] of Array.from(this.#contexts)) {
      if (own || owner !== child) continue;
      try {
        const page = await this.send(child, "Runtime.evaluate", { expression: "window", contextId: id, objectGroup });
        const { objectId } = page.result;
        /** @type {Parameters[]} */
        const all = (await this.send(child, "DOMDebugger.getEventListeners", { objectId })).listeners;
        const early = all.filter(({ useCapture, type }) => useCapture && GUARDED.test(type));
        if (early.length === 0) continue;
        const value = early.map(({ type, once, passive }) => ({ type, once, passive }));
        const handlers = early.map(({ originalHandler }) => ({ objectId: originalHandler.objectId }));
        const call = { objectId, functionDeclaration: `${requeue}`, arguments: [{ value }, ...handlers] };
        if ((await this.send(child, "Runtime.callFunctionOn", call)).exceptionDetails) this.late = true;
      } catch {
        this.late ||= this.#contexts.has(key);
      }
    }
    this.#tell(child, "Runtime.releaseObjectGroup", { objectGroup });
  }
}
