// Keeps each message that the page sends on a WebSocket until the worker host has said what to do with it.

import { realm, tellHost, wrap } from "./link.js";
import { realTimeout } from "./timers.js";

/** Beyond these a message is dropped, and the worker host is told that it was. */
const MOST_WAITING = 1024;
const MOST_BYTES = 16 << 20;
/** How long a message that was sent is watched for the socket to break. */
const REPLY_WAIT_MS = 300;

/** A page may have put another constructor in the place of `WebSocket`. */
const OPEN = 1;

/** @typedef {{socket: WebSocket, size: number, send: () => void}} Message */

/** @type {Map<number, Message>} */
const messages = new Map();
/** @type {WeakMap<WebSocket, () => void>} The page has closed these, and they stay open for what waits. */
const closing = new WeakMap();
/** @type {Promise<unknown> | undefined} While a blob is being read, later messages wait their turn. */
let reading;
let counted = 0;
let waitingBytes = 0;
/** The last message that the worker host may have seen. */
let seen = 0;
let hostIsGone = false;

// A worker has none where sockets are refused.
const prototype = realm.WebSocket?.prototype ?? {};

wrap(prototype, "send", (original, given, /** @type {WebSocket} */ socket) => {
  // The browser sends nothing then, and knows best what to say.
  if (given.length === 0 || socket.readyState !== OPEN || hostIsGone) return original(...given);
  if (closing.has(socket)) return;

  const data = copyOf(given[0]);
  const size = data instanceof Blob ? data.size : data.length;
  const [id, { url }] = [++counted, socket];
  if (messages.size >= MOST_WAITING || waitingBytes + size > MOST_BYTES) return tellHost({ id, url, overflow: true });

  messages.set(id, { socket, size, send: () => original(data) });
  waitingBytes += size;

  /** @type {(content: string | Uint8Array) => void} */
  const announce = (content) =>
    tellHost(typeof content === "string" ? { id, url, text: content } : { id, url, bytes: content.toBase64() });
  if (!reading && !(data instanceof Blob)) return announce(data);

  const turn = Promise.resolve(reading).then(async () => announce(data instanceof Blob ? await data.bytes() : data));
  /** @type {Promise<unknown>} */
  const done = turn.catch(() => decide(id, false)).then(() => reading === done && (reading = undefined));
  reading = done;
});

wrap(prototype, "close", (original, given, /** @type {WebSocket} */ socket) => {
  if (isWaitedFor(socket)) closing.set(socket, () => original(...given));
  else original(...given);
});

// Its writer cannot be made to wait, and a page that finds it missing uses a WebSocket.
delete realm.WebSocketStream;

/**
 * The page may change a buffer once `send` has returned.
 * @param {any} data
 * @returns {string | Uint8Array<ArrayBuffer> | Blob}
 */
function copyOf(data) {
  const tag = Object.prototype.toString.call(data);
  if (tag === "[object Blob]" || tag === "[object File]") return new Blob([data]);
  if (tag === "[object ArrayBuffer]") return new Uint8Array(data).slice();
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice();
  return String(data).toWellFormed();
}

/** @type {(socket: WebSocket) => boolean} */
const isWaitedFor = (socket) => [...messages.values()].some((message) => message.socket === socket);

/** @type {(id: number) => boolean} */
export const canSend = (id) => messages.get(id)?.socket.readyState === OPEN;

/**
 * Sends or drops a message, once.
 * @param {number} id
 * @param {boolean} send
 * @returns {boolean} Whether it was sent.
 */
export function decide(id, send) {
  const message = messages.get(id);
  if (!message) return false;

  const sending = send && canSend(id);
  messages.delete(id);
  waitingBytes -= message.size;
  if (sending) message.send();

  if (closing.has(message.socket) && !isWaitedFor(message.socket)) closing.get(message.socket)?.();
  return sending;
}

/**
 * Sends a message, and watches what becomes of its socket.
 * @param {number} id
 * @returns {Promise<"not_sent" | "sent" | "broken">}
 */
export async function deliver(id) {
  const socket = messages.get(id)?.socket;
  if (!socket || !decide(id, true)) return "not_sent";
  // The page has closed it itself, and hears nothing more on it.
  if (socket.readyState !== OPEN) return "sent";

  const watch = new AbortController();
  const { signal } = watch;
  /** @type {Promise<"sent" | "broken">} */
  const fate = new Promise((resolve) => {
    socket.addEventListener("message", () => resolve("sent"), { signal });
    socket.addEventListener("close", (event) => resolve(event.wasClean || closing.has(socket) ? "sent" : "broken"), {
      signal,
    });
    realTimeout(() => resolve("sent"), REPLY_WAIT_MS);
  });
  return fate.finally(() => watch.abort());
}

export const hasWaiting = () => messages.size > 0;

export function noteHostSawAll() {
  seen = counted;
  hostIsGone = false;
}

/** What the worker host has held was the agent's, and is dropped. What came after it had gone is the person's. */
export function giveUpOnHost() {
  hostIsGone = true;
  for (const id of messages.keys()) decide(id, id > seen);
}
