// A drop from outside the page, made of events that a script sends.
//
// Chromium would open a real drop that the page does not take, and so load a file: URL. These events have no such default.

import { beginAction } from "./activity.js";
import { boxOf } from "./dom.js";
import { read } from "./guard.js";

/** @type {HTMLInputElement | undefined} */
let fileCarrier;

/** An input that is in no page, to which the worker host gives the files of the next drop. */
export function newFileCarrier() {
  return (fileCarrier = Object.assign(document.createElement("input"), { type: "file", multiple: true }));
}

/**
 * @param {Element} element
 * @param {import("./baseline.js").Scope | null} scope Set if the evidence must hold.
 * @param {[mediaType: string, text: string][]} items
 */
export function dropOn(element, scope, items) {
  const now = read(element, scope);
  if (now.evidence?.change) return { changed: now, taken: false };

  const dataTransfer = new DataTransfer();
  for (const file of fileCarrier?.files ?? []) dataTransfer.items.add(file);
  for (const [mediaType, text] of items) dataTransfer.setData(mediaType, text);

  const { left, top, width, height } = boxOf(element);
  const place = { clientX: left + width / 2, clientY: top + height / 2 };
  /** @param {string} type */
  const isCanceled = (type) =>
    !EventTarget.prototype.dispatchEvent.call(
      element,
      new DragEvent(type, { ...place, dataTransfer, bubbles: true, cancelable: true, composed: true }),
    );

  beginAction();
  isCanceled("dragenter");
  const taken = isCanceled("dragover");
  isCanceled(taken ? "drop" : "dragleave");
  return { changed: null, taken };
}
