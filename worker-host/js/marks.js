// Draws refs on a copy of a screenshot. The page itself is not touched.

import { reaches } from "./aim.js";
import { boxOf, contains, elementAt, isShown } from "./dom.js";
import { resolve } from "./refs.js";

/** @typedef {{ref: string, x: number, y: number, width: number, height: number}} Mark A box, by its middle. */

const MARK_COLOURS = ["#c2185b", "#1565c0", "#2e7d32", "#6a1b9a", "#bf360c"];
const TAG_HEIGHT = 14;

/**
 * Where those of the elements are that nothing hides.
 * @param {string[]} refs
 * @param {boolean} beyond The picture reaches beyond the viewport, where nothing can be known to be covered.
 */
export function marksFor(refs, beyond) {
  const marks = refs.flatMap((ref) => {
    const element = stillThere(ref);
    if (!element || !isShown(element)) return [];
    const { left, top, width, height } = boxOf(element);
    const [x, y] = [left + width / 2, top + height / 2];
    const hit = elementAt(x, y);
    return (hit ? contains(element, hit) || reaches(hit, element) : beyond) ? [{ ref, x, y, width, height }] : [];
  });
  return { marks, width: innerWidth, height: innerHeight };
}

/** @param {string} ref */
function stillThere(ref) {
  try {
    return resolve(ref);
  } catch {
    return null;
  }
}

/**
 * @param {string} picture In base64, as is the result.
 * @param {string} type
 * @param {Mark[]} marks
 */
export async function drawMarks(picture, type, marks) {
  const bytes = Uint8Array.from(atob(picture), (character) => character.charCodeAt(0));
  const image = await createImageBitmap(new Blob([bytes], { type }));
  const canvas = /** @type {HTMLCanvasElement} */ (document.createElementNS("http://www.w3.org/1999/xhtml", "canvas"));
  [canvas.width, canvas.height] = [image.width, image.height];
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.drawImage(image, 0, 0);
  image.close();

  pen.font = "bold 11px sans-serif";
  for (const [index, { ref, x, y, width, height }] of marks.entries()) {
    const [left, top] = [Math.round(x - width / 2), Math.round(y - height / 2)];
    pen.fillStyle = pen.strokeStyle = MARK_COLOURS[index % MARK_COLOURS.length] ?? "black";
    pen.strokeRect(left + 0.5, top + 0.5, width - 1, height - 1);

    const [tagLeft, tagTop] = [Math.max(left, 0), Math.max(top - TAG_HEIGHT + 4, 0)];
    pen.fillRect(tagLeft, tagTop, pen.measureText(ref).width + 4, TAG_HEIGHT);
    pen.fillStyle = "white";
    pen.fillText(ref, tagLeft + 2, tagTop + TAG_HEIGHT - 3);
  }
  return canvas.toDataURL(type, 0.8).split(",")[1] ?? "";
}
