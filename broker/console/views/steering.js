// Turns the person's mouse, touch, keys and paste into input for the remote page.

import { Refusal, call } from "../api.js";
import { toast } from "../parts.js";

/** @import { HumanInput } from "../types" */

/**
 * @typedef {object} Surface
 * @property {HTMLCanvasElement} canvas
 * @property {HTMLTextAreaElement} keyboard has the focus, and so gets keys, paste and what an input method composes
 * @property {() => { width: number, height: number } | undefined} viewport the page's size, while it is on show
 */
/** @typedef {(input: HumanInput) => void} Send */

const BATCH = 128;
const BACKLOG = 1024;
const PASTE_CHARACTERS = 16_384;
const DOUBLE_MS = 400;
/** A finger that rests this long drags, as a slider needs; one that moves sooner scrolls. */
const HOLD_MS = 350;
const SLOP_PIXELS = 8;

/**
 * Sends input until `signal` aborts. Returns what the view's own buttons do.
 * @param {string} session_id
 * @param {Surface} surface
 * @param {AbortSignal} signal
 */
export function steer(session_id, surface, signal) {
  const { send: enqueue, trustFocus } = sender(session_id, signal);
  const { keyboard } = surface;

  /** @type {Send} */
  const send = (input) => {
    // A phone's keyboard holds an unfinished word back. It must be sent before the focus moves.
    const movesOn =
      "pointer" in input ? input.pointer.phase === "POINTER_PHASE_DOWN" : "key" in input && input.key.down;
    if (movesOn) finishComposing(keyboard, enqueue);
    enqueue(input);
  };
  followPointer(surface, send, signal);
  followKeys(surface, send, signal);
  keyboard.addEventListener("focus", trustFocus, { signal });
  // What is left of a word must not be sent in the next takeover.
  signal.addEventListener("abort", () => (keyboard.value = ""));

  /** @param {string} key one that works the browser and does not reach the page */
  const command = (key) => send({ key: { down: true, key, code: "", key_code: 0, modifiers: 0 } });
  return {
    answerDialog: (/** @type {boolean} */ accept_dialog) => send({ accept_dialog }),
    goBack: () => command("BrowserBack"),
    reload: () => command("BrowserRefresh"),
    paste: (/** @type {string} */ text) => sendText(keyboard, send, keyboard.value + text),
  };
}

/**
 * Keeps one call in flight, so that input arrives in order. Nothing is sent twice. Once some input is lost, nothing is
 * typed until the person has chosen a field again: the rest of a password must not land wherever the focus is by then.
 * @type {(session_id: string, signal: AbortSignal) => { send: Send, trustFocus: () => void }}
 */
function sender(session_id, signal) {
  /** @type {HumanInput[]} */
  const queue = [];
  let busy = false;
  let focusInDoubt = false;

  /** @param {string} why */
  const lose = (why) => {
    focusInDoubt = true;
    if (!signal.aborted) toast(`${why} Click the field again before you type on.`);
  };
  const drain = async () => {
    busy = true;
    try {
      while (queue.length > 0 && !signal.aborted) {
        // A paste ends its batch, so that no call is too large.
        const paste = queue.slice(0, BATCH).findIndex((input) => "text" in input);
        await call("SendInput", { session_id, inputs: queue.splice(0, paste + 1 || BATCH) });
      }
    } catch (error) {
      queue.length = 0;
      lose(`Some of your input may not have reached the page. ${Refusal.from(error).message}`);
    }
    busy = false;
  };

  /** @type {Send} */
  const send = (input) => {
    const last = queue.at(-1);
    const [before, now] = [last, input].map((one) => (one && "pointer" in one ? one.pointer : undefined));
    const types = "text" in input || ("key" in input && input.key.down && !input.key.key.startsWith("Browser"));
    if (types && focusInDoubt) return lose("That was not typed, since earlier input was lost.");
    if (now?.phase === "POINTER_PHASE_DOWN") focusInDoubt = false;

    const hovering = now?.phase === "POINTER_PHASE_MOVE" && before?.phase === now.phase && !now.buttons;
    if (hovering) queue.pop();
    if (queue.length < BACKLOG) queue.push(input);
    else lose("The page is not keeping up, so some of your input was dropped.");
    if (!busy) void drain();
  };
  return { send, trustFocus: () => (focusInDoubt = false) };
}

/**
 * Sends the text that an input method has put into the keyboard's field, and empties that.
 * @type {(keyboard: HTMLTextAreaElement, send: Send, text?: string) => void}
 */
function sendText(keyboard, send, text = keyboard.value) {
  keyboard.value = "";
  if (text.length > PASTE_CHARACTERS) toast(`That is too long to paste. The most is ${PASTE_CHARACTERS} characters.`);
  else if (text) send({ text: text.toWellFormed() });
}

/** @type {(keyboard: HTMLTextAreaElement, send: Send) => void} */
function finishComposing(keyboard, send) {
  if (!keyboard.value) return;
  // Losing the focus makes the input method let go of the word, which it would else enter again.
  const wasFocused = document.activeElement === keyboard;
  keyboard.blur();
  sendText(keyboard, send);
  if (wasFocused) keyboard.focus({ preventScroll: true });
}

/** @type {(surface: Surface, send: Send, signal: AbortSignal) => void} */
function followPointer({ canvas, keyboard, viewport }, send, signal) {
  /** @type {(phase: string, event: MouseEvent, more?: Record<string, number>) => void} */
  const point = (phase, event, more) => {
    const [size, box] = [viewport(), canvas.getBoundingClientRect()];
    if (!size) return;
    const x = ((event.clientX - box.left) / box.width) * size.width;
    const y = ((event.clientY - box.top) / box.height) * size.height;
    const { button, buttons } = event;
    const held = { button: Math.max(0, button), buttons, modifiers: modifiers(event) };
    send({ pointer: { phase: `POINTER_PHASE_${phase}`, x, y, ...held, ...more } });
  };
  /** @type {<T extends keyof HTMLElementEventMap>(type: T, listener: (event: HTMLElementEventMap[T]) => void) => void} */
  const on = (type, listener) => canvas.addEventListener(type, listener, { signal, passive: false });
  /** @type {(a: MouseEvent, b: MouseEvent) => boolean} */
  const near = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) < SLOP_PIXELS;

  /** @type {PointerEvent | undefined} */
  let press;
  /** @type {PointerEvent | undefined} */
  let latest;
  /** @type {"none" | "undecided" | "scroll" | "drag"} */
  let gesture = "none";
  let clicks = 0;

  on("pointerdown", (event) => {
    if (!event.isPrimary) return;
    const again = press && event.timeStamp - press.timeStamp < DOUBLE_MS && near(press, event);
    [press, latest, clicks] = [event, event, again ? clicks + 1 : 1];
    canvas.setPointerCapture(event.pointerId);
    gesture = event.pointerType === "touch" ? "undecided" : "drag";
    if (gesture !== "drag") return;
    keyboard.focus({ preventScroll: true });
    point("DOWN", event, { click_count: clicks });
  });
  on("pointermove", (event) => {
    if (!event.isPrimary) return;
    if (press && gesture === "undecided" && !near(press, event)) {
      gesture = event.timeStamp - press.timeStamp < HOLD_MS ? "scroll" : "drag";
      if (gesture === "drag") point("DOWN", press, { click_count: 1 });
    }
    if (press && latest && gesture === "scroll") {
      const scale = (viewport()?.width ?? 0) / canvas.clientWidth;
      const [delta_x, delta_y] = [(latest.clientX - event.clientX) * scale, (latest.clientY - event.clientY) * scale];
      point("WHEEL", press, { delta_x, delta_y, buttons: 0 });
    } else if (gesture !== "undecided") point("MOVE", event);
    latest = event;
  });
  on("pointerup", (event) => {
    if (!event.isPrimary) return;
    if (press && gesture === "undecided") point("DOWN", press, { click_count: clicks });
    if (gesture === "undecided" || gesture === "drag") point("UP", event, { click_count: clicks });
    gesture = "none";
  });
  on("pointercancel", () => {
    if (latest && gesture === "drag") point("UP", latest, { buttons: 0 });
    gesture = "none";
  });
  on("wheel", (event) => {
    event.preventDefault();
    const unit = [1, 40, viewport()?.height ?? 0][event.deltaMode] ?? 1;
    point("WHEEL", event, { delta_x: event.deltaX * unit, delta_y: event.deltaY * unit });
  });
  // Otherwise the press would take the focus from the keyboard's field, or open this browser's own menu.
  on("mousedown", (event) => event.preventDefault());
  on("contextmenu", (event) => event.preventDefault());
}

/** @type {(surface: Surface, send: Send, signal: AbortSignal) => void} */
function followKeys({ keyboard }, send, signal) {
  /** @type {<T extends keyof HTMLElementEventMap>(type: T, listener: (event: HTMLElementEventMap[T]) => void) => void} */
  const on = (type, listener) => keyboard.addEventListener(type, listener, { signal });
  /** @type {Map<string, KeyboardEvent>} */
  const held = new Map();
  let escaped = -Infinity;
  /** @type {(down: boolean, event: KeyboardEvent) => void} */
  const key = (down, event) =>
    send({ key: { down, key: event.key, code: event.code, key_code: event.keyCode, modifiers: modifiers(event) } });

  on("keydown", (event) => {
    const command = (event.ctrlKey || event.metaKey) && !event.altKey;
    const pastes = (command && event.key.toLowerCase() === "v") || (event.shiftKey && event.key === "Insert");
    // These come as text, through the events below.
    if (pastes || event.isComposing || event.keyCode === 229 || ["Dead", "Unidentified"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Escape" && event.timeStamp - escaped < DOUBLE_MS) return keyboard.blur();
    escaped = event.key === "Escape" ? event.timeStamp : -Infinity;
    held.set(event.code, event);
    key(true, event);
  });
  on("keyup", (event) => held.delete(event.code) && key(false, event));
  on("blur", () => {
    for (const event of held.values()) key(false, event);
    held.clear();
  });
  on("paste", (event) => {
    event.preventDefault();
    sendText(keyboard, send, keyboard.value + (event.clipboardData?.getData("text/plain") ?? ""));
  });
  on("input", (event) => (event instanceof InputEvent && event.isComposing) || sendText(keyboard, send));
  on("compositionend", () => sendText(keyboard, send));
}

/** @param {MouseEvent | KeyboardEvent} event */
function modifiers({ altKey, ctrlKey, metaKey, shiftKey }) {
  return Number(altKey) + 2 * Number(ctrlKey) + 4 * Number(metaKey) + 8 * Number(shiftKey);
}
