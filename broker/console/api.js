// Calls and streams to the broker, and the sign-in that they carry.

/** @import { Answers, Failure, Identity, Items } from "./types" */

const STORAGE_KEY = "countersign.sign-in";
/** The broker sends a sign of life every two seconds. */
const SILENCE_MS = 20_000;
const CALL_MS = 35_000;
const FILE_MS = 300_000;
const UNREACHABLE = { reason: "REASON_BROKER_UNAVAILABLE", message: "The broker does not answer." };

/** Dispatches `change` when the sign-in has ended, or another tab has replaced it. */
export const signIns = new EventTarget();

let token = stored((storage) => storage.getItem(STORAGE_KEY)) ?? "";

/** A sign-in link's token, which takes the place of any sign-in on its page. */
let visit = "";

/** Why the broker ended the last sign-in, if it did. */
export let ending = "";

addEventListener("storage", (event) => {
  if (event.key !== STORAGE_KEY && event.key !== null) return;
  token = event.newValue ?? "";
  signIns.dispatchEvent(new Event("change"));
});

export class Refusal extends Error {
  /** @param {Failure} failure */
  constructor({ reason, message }) {
    super(message);
    this.reason = reason.replace("REASON_", "");
  }

  /** Whether asking again later may succeed. */
  get passing() {
    return ["BROKER_UNAVAILABLE", "HOST_UNAVAILABLE", "BUSY", "TIMEOUT", "STORE_FULL"].includes(this.reason);
  }

  /** @param {unknown} error */
  static from(error) {
    return error instanceof Refusal ? error : new Refusal({ reason: "INTERNAL", message: String(error) });
  }
}

/**
 * Who is signed in, if anyone is.
 * @returns {Promise<Identity | undefined>}
 */
export async function identity() {
  return token ? post("identity", {}) : undefined;
}

/**
 * Whom a link would sign in. This does not spend it.
 * @param {string} link
 * @returns {Promise<Identity>}
 */
export function inspectLink(link) {
  return post("link", { link });
}

/** @param {string} linkToken */
export function visitWith(linkToken) {
  visit = linkToken;
}

/** @param {string} link */
export function signIn(link) {
  return signInBy("sign-in", { link });
}

/**
 * @param {string} path
 * @param {object} proof
 */
export async function signInBy(path, proof) {
  remember((await post(path, proof)).token);
  ending = "";
}

export async function signOut() {
  const used = token;
  // This browser forgets the token even if the broker cannot be told.
  await post("sign-out", {}).catch(() => {});
  forget(used, "");
}

/**
 * @template {keyof Answers} M
 * @param {M} method
 * @param {object} request
 * @returns {Promise<Answers[M]>}
 */
export function call(method, request) {
  return post(`call/${method}`, request);
}

/**
 * The content of a file that a card lists. It has no type, so no browser would show it as a page of this origin.
 * @param {string} action_id
 * @param {string} artifact_id
 * @returns {Promise<Blob>}
 */
export function file(action_id, artifact_id) {
  return post("file", { action_id, artifact_id }, FILE_MS);
}

/**
 * Reads a stream until it ends or `signal` aborts. The next item is asked for only when `take` has finished.
 * @template {keyof Items} M
 * @param {M} method
 * @param {object} request
 * @param {AbortSignal} signal
 * @param {(item: Items[M]) => unknown} take
 * @returns {Promise<void>}
 */
export function watch(method, request, signal, take) {
  if (signal.aborted) return Promise.resolve();
  return new Promise((resolve, reject) => {
    const used = visit || token;
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}/api/watch/${method}`);
    /** @param {Refusal} [refusal] */
    const end = (refusal) => {
      clearTimeout(watchdog);
      signal.removeEventListener("abort", leave);
      socket.onmessage = socket.onclose = null;
      socket.close();
      if (refusal) reject(refusal);
      else resolve();
    };
    const leave = () => end();
    const lost = () => end(new Refusal(UNREACHABLE));
    let watchdog = setTimeout(lost, SILENCE_MS);
    signal.addEventListener("abort", leave);
    socket.onopen = () => socket.send(JSON.stringify({ token: used, request }));
    socket.onclose = lost;
    socket.onmessage = async ({ data }) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(lost, SILENCE_MS);
      const { item, done, failure } = JSON.parse(data);
      if (done || failure) return end(failure && refused(failure, used));
      if (!item) return;
      try {
        await take(item);
        if (socket.readyState === WebSocket.OPEN) socket.send("next");
      } catch (error) {
        end(Refusal.from(error));
      }
    };
  });
}

/**
 * Does `work` again and again, until it returns true, fails for good or `signal` aborts. `report` gets each failure.
 * @param {AbortSignal} signal
 * @param {number} pause milliseconds
 * @param {() => Promise<boolean | void>} work
 * @param {(refusal: Refusal) => void} report
 */
export async function repeat(signal, pause, work, report) {
  while (!signal.aborted) {
    try {
      if (await work()) return;
    } catch (error) {
      if (signal.aborted) return;
      const refusal = Refusal.from(error);
      report(refusal);
      if (!refusal.passing) return;
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/**
 * Calls `start` whenever the tab comes into sight, with a signal that aborts when it goes out of it.
 * @param {AbortSignal} signal
 * @param {(inSight: AbortSignal) => unknown} start
 */
export function whileInSight(signal, start) {
  let sight = new AbortController();
  const follow = () => {
    sight.abort();
    sight = new AbortController();
    if (!document.hidden) start(AbortSignal.any([signal, sight.signal]));
  };
  document.addEventListener("visibilitychange", follow, { signal });
  follow();
}

/**
 * @param {string} path
 * @param {object} body
 */
export async function post(path, body, timeout = CALL_MS) {
  const used = visit || token;
  const answer = await fetch(`/api/${path}`, {
    method: "POST",
    headers: { authorization: `Bearer ${used}`, "content-type": "application/json" },
    body: JSON.stringify(body),
    // Other servers on this host may have set cookies, large enough to get a request refused.
    credentials: "omit",
    signal: AbortSignal.timeout(timeout),
  })
    .then(async (response) => {
      if (response.headers.get("content-type") === "application/json") return response.json();
      if (response.ok && response.headers.get("content-type") === "application/octet-stream") return response.blob();
      // The guard answers in plain text. Anything else comes from a proxy that cannot reach the broker.
      return { failure: response.status === 403 ? { reason: "DENIED", message: await response.text() } : UNREACHABLE };
    })
    .catch(() => ({ failure: UNREACHABLE }));
  if (answer.failure) throw refused(answer.failure, used);
  return answer;
}

/**
 * @param {Failure} failure
 * @param {string} used the token that the call carried
 */
function refused(failure, used) {
  const refusal = new Refusal(failure);
  if (refusal.reason === "UNAUTHENTICATED") forget(used, refusal.message);
  return refusal;
}

/**
 * @param {string} ended
 * @param {string} why
 */
function forget(ended, why) {
  if (!token || token !== ended) return;
  ending = why;
  // Another tab may have just signed in anew, which is what ended this one.
  const kept = stored((storage) => storage.getItem(STORAGE_KEY)) ?? "";
  remember(kept === ended ? "" : kept);
  signIns.dispatchEvent(new Event("change"));
}

/** @param {string} next */
function remember(next) {
  token = next;
  stored((storage) => (next ? storage.setItem(STORAGE_KEY, next) : storage.removeItem(STORAGE_KEY)));
}

/**
 * Uses the browser's storage, if it allows that. Without it a sign-in lasts as long as the tab.
 * @template T
 * @param {(storage: Storage) => T} use
 */
export function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}
