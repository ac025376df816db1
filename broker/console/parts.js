// The pieces that several views are made of.

import { Refusal } from "./api.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @import { Standing } from "./standing.js" */
/** @import { Asker } from "./types" */

const TOAST_MS = 10_000;
/** A press this soon after buttons appear was meant for what stood in their place. */
const SETTLE_MS = 700;

/** Where failures of the person's own steps appear. */
export const toasts = h("div", { class: "toasts", role: "alert" });

/** @param {string} message */
export function toast(message) {
  const dismiss = h("button", { class: "tool", "aria-label": "Dismiss", onclick: () => fill(toasts) }, icon("cross"));
  const note = h("div", "toast", icon("alert"), h("p", "", prose(message)), dismiss);
  fill(toasts, note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/**
 * A button that ignores presses while its action runs, and shows the action's failure.
 * @param {string} kind further classes
 * @param {IconName | ""} symbol
 * @param {string} label
 * @param {() => unknown} action
 */
export function button(kind, symbol, label, action) {
  const press = async () => {
    if (element.ariaBusy || element.ariaDisabled) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(Refusal.from(error).message);
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = h(
    "button",
    { type: "button", class: `button ${kind}`, onclick: press },
    symbol && icon(symbol),
    label,
  );
  return element;
}

/** @param {Pick<Standing, "tone" | "label">} standing */
export function badge({ tone, label }) {
  return h("span", `badge ${tone}`, label);
}

/**
 * @param {string} tone
 * @param {...(Child | Child[])} content
 */
export function callout(tone, ...content) {
  return h("div", `callout ${tone}`, icon(tone === "good" ? "check" : "alert"), h("p", "", ...content));
}

/**
 * Stands where content would be.
 * @param {IconName} symbol
 * @param {string} title
 * @param {string} explanation
 * @param {...Child} more
 */
export function blank(symbol, title, explanation, ...more) {
  const emblem = h("span", `emblem ${symbol === "alert" ? "bad" : "good"}`, icon(symbol));
  return h("div", "blank", emblem, h("h2", "", title), h("p", "", prose(explanation)), more);
}

/**
 * @param {string} title
 * @param {Refusal} refusal
 */
export function broken(title, refusal) {
  return blank("alert", title, refusal.message + (refusal.passing ? " Trying again…" : ""));
}

export function loading() {
  const bars = [0, 1, 2].map(() => h("span"));
  return h("div", { class: "loading", role: "status", "aria-label": "Loading" }, bars);
}

/**
 * @param {string} title
 * @param {string} lead
 * @param {...Child} tools
 */
export function heading(title, lead, ...tools) {
  return h("header", "heading", h("div", "", h("h1", "", title), h("p", "muted", lead)), h("div", "tools", tools));
}

/**
 * Labelled values; a row without a value is left out.
 * @param {[string, Child | Child[]][]} rows
 */
export function facts(rows) {
  const row = (/** @type {(typeof rows)[number]} */ [label, value]) =>
    value ? [h("dt", "", label), h("dd", "", value)] : [];
  return h("dl", "facts", rows.flatMap(row));
}

/**
 * "shopper for dana". The second name is the agent's own claim.
 * @param {Asker} asker
 */
export function who({ agent, owner }) {
  return h("span", "", h("strong", "", agent), owner?.actor_id && [" for ", h("bdi", "", owner.actor_id)]);
}

/**
 * A message of the broker's, with what it puts in backticks set as code.
 * @param {string} message
 */
export function prose(message) {
  return message.split("`").map((part, index) => (index % 2 ? h("code", "", part) : part));
}

/**
 * Returns a function to call whenever new buttons appear in `area`. It then ignores the pointer until that has been at
 * rest for a moment, so that no double tap, or tenfold one, presses a button that the person has not seen.
 * @param {HTMLElement} area
 */
export function settling(area) {
  let pending = 0;
  let tooSoon = false;
  const restart = () => {
    area.toggleAttribute("data-settling", true);
    clearTimeout(pending);
    pending = setTimeout(() => area.removeAttribute("data-settling"), SETTLE_MS);
  };
  /** @param {MouseEvent} event */
  const filter = (event) => {
    // A key makes a click without a count.
    if (!tooSoon || event.detail === 0) return;
    event.stopPropagation();
    event.preventDefault();
  };
  area.addEventListener("pointerdown", () => (tooSoon = isSettling(area)) && restart(), { capture: true });
  area.addEventListener("click", filter, { capture: true });
  return restart;
}

/** @param {HTMLElement} area */
function isSettling(area) {
  return area.hasAttribute("data-settling");
}

/**
 * Has the browser save `content` as a file.
 * @param {BlobPart} content
 * @param {string} name
 */
export function saveFile(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * "1 field", "2 fields".
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Shows a modal dialog until it is closed. A click beside it closes it too.
 * @param {string} kind
 * @param {string} label
 * @param {...Child} content
 */
export function modal(kind, label, ...content) {
  const dialog = h("dialog", { class: kind, "aria-label": label }, content);
  dialog.addEventListener("close", () => dialog.remove());
  settling(dialog)();
  dialog.addEventListener("pointerdown", (event) => event.target === dialog && !isSettling(dialog) && dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks before a step that cannot be undone.
 * @param {string} question
 * @param {Child[]} content
 * @param {string} kind of the button that goes ahead
 * @param {string} label
 * @param {() => Promise<unknown>} action
 */
export function confirmStep(question, content, kind, label, action) {
  const problem = h("div", { role: "alert" });
  const goAhead = button(kind, "", label, async () => {
    try {
      await action();
      dialog.close();
    } catch (error) {
      fill(problem, callout("bad", Refusal.from(error).message));
    }
  });
  const cancel = button("", "", "Cancel", () => dialog.close());
  const form = h("form", "", h("h2", "", question), content, problem, h("div", "tools", cancel, goAhead));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    goAhead.click();
  });
  const dialog = modal("question", question, form);
}

/** @param {string} jpeg in base64 */
export function decodePicture(jpeg) {
  const text = atob(jpeg);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = text.charCodeAt(index);
  return createImageBitmap(new Blob([bytes], { type: "image/jpeg" }));
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {ImageBitmap | HTMLCanvasElement} picture
 */
export function paint(canvas, picture) {
  if (canvas.width !== picture.width) canvas.width = picture.width;
  if (canvas.height !== picture.height) canvas.height = picture.height;
  canvas.getContext("2d")?.drawImage(picture, 0, 0);
  return canvas;
}
