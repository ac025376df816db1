// Chooses what a scroll with no target moves: the page, or the panel that scrolls in its place.

import { frameIds } from "./discovery.js";
import { elementAt, is, lineage, styleOf } from "./dom.js";

/** A page that overflows by less than this is only loosely laid out, and its content scrolls elsewhere. */
const SLACK_PIXELS = 80;
const GRID = 9;

/**
 * Where to turn the wheel, and the frame that is there if it is not this one.
 * @param {boolean} across
 * @returns {{x: number, y: number, frame?: string}}
 */
export function wheelSpot(across) {
  const points = Array.from({ length: GRID * GRID }, (_, index) => ({
    x: (innerWidth * ((index % GRID) + 0.5)) / GRID,
    y: (innerHeight * (Math.floor(index / GRID) + 0.5)) / GRID,
  }));
  const areas = Map.groupBy(points, ({ x, y }) => lineage(elementAt(x, y)).find((at) => takesWheel(at, across)));
  const panels = [...areas].filter(([panel]) => panel && !is(panel, "canvas"));
  panels.sort(([, one], [, other]) => other.length - one.length);

  const inDialog = panels.find(([panel]) => lineage(panel ?? null).some((at) => is(at, ":modal, [aria-modal=true]")));
  const page = pageRoom(across) > (panels.length > 0 ? SLACK_PIXELS : 0) && areas.get(undefined);
  const [panel, spots] = inDialog ?? (page ? [undefined, page] : (panels[0] ?? [undefined, points]));
  return { x: 0, y: 0, ...spots[spots.length >> 1], frame: panel && frameIds.get(panel) };
}

/** @type {(element: Element, across: boolean) => boolean} */
function takesWheel(element, across) {
  if (is(element, "iframe, frame, canvas")) return true;
  // The body's overflow is the page's, unless the root has one of its own.
  if (is(element, "html") || (is(element, "body") && styleOf(document.documentElement).overflow === "visible"))
    return false;
  return /auto|scroll/.test(overflowOf(element, across)) && roomIn(element, across) > 1;
}

/** @param {boolean} across */
function pageRoom(across) {
  const overflows = [document.documentElement, document.body].map((at) => (at ? overflowOf(at, across) : "visible"));
  const locked = /hidden|clip/.test(overflows.find((overflow) => overflow !== "visible") ?? "");
  return locked || !document.scrollingElement ? 0 : roomIn(document.scrollingElement, across);
}

/** @type {(element: Element, across: boolean) => string} */
const overflowOf = (element, across) => styleOf(element)[across ? "overflowX" : "overflowY"];

/** @type {(element: Element, across: boolean) => number} */
const roomIn = (element, across) =>
  across ? element.scrollWidth - element.clientWidth : element.scrollHeight - element.clientHeight;
