// The WebSocket to the worker host. Any program could listen at its address, so the host must show that it
// knows the secret's hash before it gets the secret, or is obeyed.

const PROTOCOL = 1;
/** The host pings every second, which also keeps this service worker alive. */
const SILENCE_MS = 30_000;

/**
 * @typedef {object} SessionView
 * @property {string} id
 * @property {string} profile
 * @property {"agent" | "asked" | "person" | "nobody"} driver
 * @property {string} prompt
 *
 * @typedef {{type: "challenge", proofs: string[]}
 *   | {type: "welcome", person: string}
 *   | {type: "token", token: string}
 *   | {type: "ping"}
 *   | {type: "goodbye", why: string, unpaired: boolean}
 *   | {type: "session", sessions: SessionView[]}
 *   | {type: "attach", attempt: number, session: string}
 *   | {type: "refuse", target: string, why: string}
 *   | {type: "cdp", attempt: number, message: import("./relay.js").Command}} FromHost
 *
 * @typedef {object} Link
 * @property {(message: object) => void} send
 * @property {() => void} close
 *
 * @typedef {number | string} Place A port on this machine, or the `wss` address of a host on another.
 * @typedef {"absent" | "stranger" | "lost"} Ending
 */

/**
 * Dials once. Nothing reaches `receive` after `ended`, and nothing but a goodbye before the host has proved itself.
 * @param {Place} place
 * @param {string} secret A pairing code or a token.
 * @param {(message: FromHost) => void} receive
 * @param {(ending: Ending) => void} ended
 * @returns {Link}
 */
export function dial(place, secret, receive, ended) {
  const socket = new WebSocket(typeof place === "number" ? `ws://127.0.0.1:${place}/` : place);
  const nonce = crypto.randomUUID();
  let trusted = false;
  let over = false;
  let silence = setTimeout(close, SILENCE_MS);

  /** @param {object} message */
  function send(message) {
    if (!over && socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
  }

  /** @param {Ending} ending */
  function end(ending) {
    if (over) return;
    over = true;
    clearTimeout(silence);
    socket.close();
    ended(ending);
  }

  function close() {
    end(trusted ? "lost" : "absent");
  }

  /** @param {string[]} proofs */
  async function answer(proofs) {
    if (!proofs.includes(await proof(secret, nonce))) return end("stranger");
    trusted = true;
    const [, name = "Chrome", major = ""] =
      /(Edg|OPR|Chrome)\/(\d+)(?!.*(?:Edg|OPR)\/)/.exec(navigator.userAgent) ?? [];
    const { version } = chrome.runtime.getManifest();
    send({ type: "secret", secret, version, browser: `${name} ${major}`, serves_several: true });
  }

  socket.onopen = () => send({ type: "hello", protocol: PROTOCOL, nonce });
  socket.onclose = close;
  socket.onmessage = ({ data }) => {
    if (over) return;
    clearTimeout(silence);
    silence = setTimeout(close, SILENCE_MS);
    const message = /** @type {FromHost} */ (JSON.parse(data));
    if (message.type === "challenge") answer(message.proofs).catch(close);
    else if (message.type === "ping") send({ type: "pong" });
    else if (trusted || message.type === "goodbye") receive(message);
  };
  return { send, close };
}

/**
 * Splits a pairing code into the host's place and the secret, whatever its case and spacing.
 * @param {string} code
 */
export function parseCode(code) {
  const [, port, url, rest = ""] = /^\s*(?:(\d{1,5})[\s-]+|(wss:[^#]+)#)(.*)$/is.exec(code) ?? [];
  const secret = rest.replace(/[\s-]/g, "").toUpperCase();
  const place = url ? URL.parse(url.replace(/\s/g, ""))?.href : Number(port) < 65_536 ? Number(port) : undefined;
  return place !== undefined && /^[A-Z2-7]{16}$/.test(secret) ? { place, secret } : null;
}

/**
 * HMAC-SHA-256 of the nonce, keyed with the secret's SHA-256 in hexadecimal.
 * @param {string} secret
 * @param {string} nonce
 */
async function proof(secret, nonce) {
  const encoder = new TextEncoder();
  const hash = encoder.encode(hex(await crypto.subtle.digest("SHA-256", encoder.encode(secret))));
  const key = await crypto.subtle.importKey("raw", hash, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  return hex(await crypto.subtle.sign("HMAC", key, encoder.encode(nonce)));
}

/** @param {ArrayBuffer} bytes */
function hex(bytes) {
  return Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
