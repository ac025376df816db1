// The entry point, which runs in an isolated world of every frame before the page's own scripts. The worker host joins
// the modules of this folder into one script, so their top-level names must differ.

import { awaitChange, awaitScroll, beginAction, digest, endAction, nextFrame } from "./activity.js";
import { aim, pageSpot, reveal, through } from "./aim.js";
import { boundElement, changeIfBound, changeSince, isSameName, remember } from "./baseline.js";
import { adoptChooser, chooserStandIn } from "./chooser.js";
import { adoptFrame, adoptListeners, adoptRoots, census, frameIds } from "./discovery.js";
import { Refusal, beginPass, findAll, focused, is, isTag } from "./dom.js";
import { dropOn, newFileCarrier } from "./drop.js";
import {
  beginFill,
  compareValue,
  controlFor,
  focus,
  isSet,
  leaveField,
  mayRetype,
  pasteInto,
  planSelection,
  selectEditContext,
  selectionMismatch,
} from "./editing.js";
import { fieldsSent } from "./edits.js";
import { amounts, evidenceFor, pinnedText } from "./evidence.js";
import { blockingButton, boundFacts, factsOf } from "./facts.js";
import { keepSecret } from "./fields.js";
import { arm, disarm, install, isDragging, read, retirement, yieldToPerson } from "./guard.js";
import { labelInSnapshot } from "./labels.js";
import { drawMarks, marksFor } from "./marks.js";
import { exposure, markSecrets, maskSecrets, unmaskSecrets } from "./mask.js";
import { forgetParts } from "./parts.js";
import { atPoint, noteView } from "./points.js";
import { beginPrint, endPrint } from "./printing.js";
import { continueNumbering, numbering, refOf, resolve } from "./refs.js";
import { forgetOutline, outlineEdit } from "./reuse.js";
import { noteControl, notices, scene } from "./scene.js";
import { followSpreadSecrets } from "./secrets.js";
import { refBySelector, wordsTested } from "./selectors.js";
import { readable } from "./snapshot.js";
import { wheelSpot } from "./wheel.js";

/**
 * Lets a function of an element be called with a ref.
 * @template {unknown[]} A
 * @template R
 * @param {(element: Element, ...rest: A) => R} act
 * @returns {(ref: string, ...rest: A) => R}
 */
const byRef =
  (act) =>
  (ref, ...rest) =>
    act(resolve(ref), ...rest);

/** @import { Scope } from "./baseline.js" */

/** What the worker host can call. */
const methods = {
  census,
  adoptRoots,
  /** @param {Node[]} nodes */
  adoptListeners(...nodes) {
    const news = adoptListeners(...nodes);
    if (news) {
      forgetOutline();
      forgetParts();
    }
    return news;
  },
  adoptFrame,
  title: () => document.title,
  outline: outlineEdit,
  /** @param {string} ref */
  readable: (ref) => readable(ref ? resolve(ref) : document.documentElement),
  focused() {
    const element = focused();
    const frame = frameIds.get(element);
    return frame === undefined ? { ref: refOf(element) } : { frame };
  },
  /** @type {(ref: string, use: import("./editing.js").Use, ignore: string[] | null) => object} */
  bind(ref, use, ignore) {
    const element = resolve(ref);
    const control = controlFor(element, use);
    // Given only where a write's card may need them.
    if (ignore) noteControl(control, ignore);
    return { ...boundFacts(control), label: labelInSnapshot(element) };
  },
  wordsTested,
  refBySelector,
  scene,
  notices,
  fieldsSent,
  isSameName,
  card: byRef(evidenceFor),
  /** @type {(ref: string, scope: Scope) => object} */
  gather(ref, scope) {
    const element = resolve(ref);
    return { facts: factsOf(element), card: evidenceFor(element, scope), ...remember(ref, scope) };
  },
  /** @param {Scope} scope */
  remember: (scope) => remember(null, scope),
  /** @type {(ref: string, scope: Scope | null) => object} */
  read: (ref, scope) => read(boundElement(ref, scope), scope),
  /** @param {Scope} scope */
  changeSince: (scope) => changeSince(null, scope),
  /** Lets the page answer a scroll, as by loading what has come into view. */
  async awaitDrawing() {
    await nextFrame();
    await nextFrame();
  },
  amounts,
  pinned: byRef(pinnedText),
  /** @param {string | null} ref */
  leaveField: (ref) => leaveField(ref ? resolve(ref) : null),
  reveal: byRef(reveal),
  aim: byRef(aim),
  through,
  pageSpot,
  wheelSpot,
  atPoint,
  noteView,
  focus: byRef(focus),
  beginFill: byRef(beginFill),
  selectEditContext: byRef(selectEditContext),
  pasteInto: byRef(pasteInto),
  mayRetype: byRef(mayRetype),
  compareValue: byRef(compareValue),
  planSelection: byRef(planSelection),
  selectionMismatch: byRef(selectionMismatch),
  isSet: byRef(isSet),
  blockingButton: byRef(blockingButton),
  keepSecret: byRef(keepSecret),
  fileInput: byRef((element) => {
    const input = isTag(element, "input") && element.type === "file";
    const any = findAll(document.documentElement, "input[type=file]").length > 0;
    return { input, any, multiple: is(element, "[multiple]"), disabled: is(element, ":disabled") };
  }),
  /** @type {(ref: string, scope: Scope | null, items: [string, string][]) => object} */
  dropOn: (ref, scope, items) => dropOn(boundElement(ref, scope), scope, items),
  adoptChooser,
  chooserStandIn,
  /** @type {(ref: string, order: import("./guard.js").Order) => object} */
  arm: (ref, order) => arm(boundElement(ref, order.scope), order),
  /** @param {number} token */
  disarm(token) {
    disarm(token);
    return digest();
  },
  standDown: disarm,
  isDragging,
  beginAction,
  async beginScroll() {
    await nextFrame();
    await nextFrame();
    beginAction();
  },
  digest,
  awaitChange,
  awaitScroll,
  endAction,
  yieldToPerson,
  exposure,
  markSecrets,
  maskSecrets,
  unmaskSecrets,
  marksFor,
  drawMarks,
  beginPrint,
  endPrint,
};

export const entryPoint = {
  /**
   * @param {keyof typeof methods} method
   * @param {import("./refs.js").Numbering | null} given Set if the call may hand out refs.
   * @param {unknown[]} parameters
   */
  async call(method, given, ...parameters) {
    beginPass();
    // Most other calls hand in nodes, mark secrets or act.
    if (!["title", "census", "adoptListeners", "outline"].includes(method)) forgetOutline();
    followSpreadSecrets();
    if (given) continueNumbering(given);
    try {
      const value = await /** @type {(...parameters: unknown[]) => unknown} */ (methods[method])(...parameters);
      return { value: value ?? null, next: numbering.next };
    } catch (error) {
      if (error instanceof Refusal)
        return { refusal: { kind: error.kind, message: error.message }, next: numbering.next };
      throw error;
    }
  },
  element: resolve,
  newFileCarrier,
  /**
   * For the guard of another frame.
   * @param {Scope} scope
   */
  changeIfBound(scope) {
    beginPass();
    return changeIfBound(scope);
  },
  retire: () => retirement.abort(),
};

// A window outlives its first, empty document, and this script then runs in it again.
self.countersign?.retire();
self.countersign = entryPoint;
install();
new MutationObserver(install).observe(document, { childList: true });
