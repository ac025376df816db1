// A picture of the page on which an action waits, with its element marked.

import { Refusal, call } from "../api.js";
import { fill, h } from "../dom.js";
import { button, decodePicture, loading, modal, paint } from "../parts.js";
import { awaitsApproval } from "../standing.js";

/** @import { Invocation, Region } from "../types" */

const LABEL = "The page, with the element marked";
const PROMISE = "If the page changes before the action runs, nothing runs.";
const STANDSTILL = "The page waits for you. Nothing has been sent.";

/**
 * The page as it is while an action waits, and otherwise as it was. Nothing if there is no picture to be had.
 * @param {Invocation} action
 */
export function preview(action) {
  const { request, write, dialog } = action.prepared.binding;
  const waits = awaitsApproval(action) && !dialog && (write || !request);
  if (!waits && !action.picture) return undefined;

  const { box, load } = pictureBox(action.action_id, !waits || Boolean(write && action.picture));
  void load();
  const caption = !waits ? "The page as it was when approval was asked for." : write ? STANDSTILL : PROMISE;
  return h("figure", "preview", box, h("figcaption", waits ? "muted promise" : "muted", caption));
}

/**
 * The kept picture of an action, which is fetched only once it is in sight.
 * @param {string} action_id
 */
export function thumbnail(action_id) {
  const { box, load } = pictureBox(action_id, true);
  const watcher = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    void load();
  });
  watcher.observe(box);
  return box;
}

/**
 * The box keeps its size, so nothing moves when the picture arrives.
 * @param {string} action_id
 * @param {boolean} kept
 */
function pictureBox(action_id, kept) {
  const box = h("div", "preview-box");
  /** @param {unknown} error */
  const keptInstead = (error) => call("PreviewApproval", { action_id, kept: true }).catch(() => Promise.reject(error));
  const load = async () => {
    fill(box, loading());
    try {
      const { jpeg, element } = (await call("PreviewApproval", { action_id, kept }).catch(keptInstead)).preview;
      const picture = await decodePicture(jpeg);
      const canvas = paint(h("canvas", { role: "img", "aria-label": LABEL }), picture);
      picture.close();
      const lost = element && !mark(canvas, element);
      const enlarge = () => {
        const close = button("", "cross", "Close", () => dialog.close());
        const scroller = h("div", "", paint(h("canvas"), canvas));
        const dialog = modal("enlarged", LABEL, close, scroller);
        if (!element) return;
        const left = ((element.left + element.right) * canvas.width - scroller.clientWidth) / 2;
        scroller.scrollTo(left, ((element.top + element.bottom) * canvas.height - scroller.clientHeight) / 2);
      };
      const note = lost && h("span", "badge wary", "The element is out of view now");
      fill(box, h("button", { title: "Enlarge", onclick: enlarge }, canvas, note));
    } catch (error) {
      fill(box, h("p", "muted", `No picture. ${Refusal.from(error).message}`), button("", "", "Try again", load));
    }
  };
  return { box, load };
}

/**
 * Rings the element. Returns whether any of it is in the picture.
 * @param {HTMLCanvasElement} canvas
 * @param {Region} region
 */
function mark(canvas, { left, top, right, bottom }) {
  const pen = canvas.getContext("2d");
  if (!pen || right <= 0 || bottom <= 0 || left >= 1 || top >= 1) return false;
  const { width, height } = canvas;
  const gap = width / 140;
  const ring = new Path2D();
  const size = /** @type {const} */ ([(right - left) * width + 2 * gap, (bottom - top) * height + 2 * gap]);
  ring.roundRect(left * width - gap, top * height - gap, ...size, gap * 1.5);
  // The white edge shows on a page of any colour.
  [pen.strokeStyle, pen.lineWidth] = ["#ffffff", gap * 1.3];
  pen.stroke(ring);
  [pen.strokeStyle, pen.lineWidth] = ["#f0146e", gap * 0.9];
  pen.stroke(ring);
  return true;
}
