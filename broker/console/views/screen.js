// The live view of a session's tab. It asks for frames only while it is in sight, and for each only after the last
// one has been painted.

import { repeat, watch, whileInSight } from "../api.js";
import { fill, h, ignoreKeys, refill } from "../dom.js";
import { icon } from "../icons.js";
import { button, callout, confirmStep, decodePicture, paint, prose } from "../parts.js";
import { steer } from "./steering.js";

/** @import { Frame } from "../types" */

const WITHHELD = "No picture just now. The page is loading, or shows a secret that cannot be blotted out.";

/**
 * @param {string} session_id
 * @param {AbortSignal} signal
 */
export function liveScreen(session_id, signal) {
  const canvas = h("canvas", { role: "img", "aria-label": "The session’s page", width: "1280", height: "800" });
  const keyboard = h("textarea", {
    class: "keyboard",
    "aria-label": "Type into the page. Press Escape twice to leave.",
    autocomplete: "off",
    autocapitalize: "off",
    autocorrect: "off",
    spellcheck: "false",
    hidden: true,
  });
  const [address, mode, cover, question] = [h("span", "address"), h("span", "mode"), h("p", "cover"), h("div")];
  const trouble = h("div", { class: "trouble", role: "status" });
  const tools = h(
    "div",
    "screen-foot",
    h("p", "muted for-mouse", "Click, type, paste and scroll as usual. Press Esc twice to leave the page."),
    h("p", "muted for-touch", "Tap a field, then open the keyboard. Hold before you drag."),
    button("for-touch", "keyboard", "Keyboard", () => keyboard.focus({ preventScroll: true })),
    button("for-touch", "paste", "Paste", () => paste((text) => wheel?.paste(text))),
  );
  const back = h(
    "button",
    { class: "tool", "aria-label": "Back", title: "Back", onclick: () => wheel?.goBack() },
    icon("back"),
  );
  const reload = h(
    "button",
    { class: "tool", "aria-label": "Reload", title: "Reload", onclick: () => wheel?.reload() },
    icon("reload"),
  );
  const pane = h("div", "pane", canvas);
  const zoom = zoomSwitch(pane, canvas);
  const element = h(
    "section",
    { class: "screen panel", "aria-label": "Live view" },
    h("div", "screen-bar", back, reload, icon("globe"), address, mode, zoom),
    trouble,
    h("div", "glass", pane, keyboard, cover, question),
    tools,
  );
  /** @type {Frame | undefined} */
  let shown;
  /** @type {AbortController | undefined} */
  let watching;
  /** @type {({ life: AbortController } & ReturnType<typeof steer>) | undefined} */
  let wheel;

  /** Lets the keys go to the page again. Left on a button, the rest of a password would work the console. */
  const refocus = () => {
    const wanted = Boolean(wheel) && matchMedia("(pointer: fine)").matches;
    if (wanted) keyboard.focus({ preventScroll: true });
    return wanted;
  };
  for (const part of [back, reload, zoom, question, trouble]) part.addEventListener("click", refocus);

  const describe = () => {
    refill(address, [shown?.url], () => shown && addressParts(shown.url));
    refill(mode, Boolean(wheel), () => (wheel ? [icon("pointer"), "You drive"] : [icon("eye"), "View only"]));
    refill(trouble, [shown?.trouble, Boolean(wheel)], () => {
      if (!shown?.trouble) return undefined;
      return [callout("bad", prose(shown.trouble)), wheel && button("", "reload", "Reload", () => wheel?.reload())];
    });
    refill(question, [shown?.dialog, Boolean(wheel)], () => {
      if (shown?.dialog === undefined) return undefined;
      const answers = wheel && [
        button("", "", "Dismiss", () => wheel?.answerDialog(false)),
        button("primary", "", "Accept", () => wheel?.answerDialog(true)),
      ];
      const message = h("blockquote", "", shown.dialog);
      return h("div", "page-dialog panel", h("h3", "", "The page says"), message, h("div", "tools", answers));
    });
  };

  /** @param {{ frame: Frame }} item */
  const take = async ({ frame }) => {
    const picture = await decodePicture(frame.jpeg).catch(() => undefined);
    if (picture) paint(canvas, picture);
    picture?.close();
    shown = frame;
    fill(cover, !picture && frame.dialog === undefined && !frame.trouble && WITHHELD);
    describe();
  };

  /** @param {AbortSignal} inSight */
  const cast = (inSight) => {
    fill(cover, "Waiting for a picture of the page…");
    const follow = () => watch("WatchScreen", { session_id }, inSight, take);
    return repeat(inSight, 1000, follow, (refusal) => fill(cover, refusal.message));
  };

  /**
   * @param {boolean} live the session has a browser
   * @param {boolean} driving this person has it
   */
  const update = (live, driving) => {
    if (live && !watching) {
      watching = new AbortController();
      whileInSight(AbortSignal.any([signal, watching.signal]), cast);
    } else if (!live) {
      watching?.abort();
      watching = undefined;
      fill(cover, "The session has no browser to show.");
    }
    if (wheel && !driving && document.activeElement === keyboard) ignoreKeys();
    keyboard.hidden = back.hidden = reload.hidden = tools.hidden = !driving;
    element.classList.toggle("driving", driving);
    if (driving && !wheel) {
      const life = new AbortController();
      const parts = { canvas, keyboard, viewport: () => (cover.hasChildNodes() ? undefined : shown) };
      wheel = { life, ...steer(session_id, parts, AbortSignal.any([signal, life.signal])) };
      refocus();
      // The wheel now scrolls the remote page, so all of that must be in sight.
      requestAnimationFrame(() => element.scrollIntoView({ block: "nearest" }));
    } else if (!driving) {
      wheel?.life.abort();
      wheel = undefined;
    }
    describe();
  };
  return { element, update, refocus };
}

/**
 * Enlarges the picture around the spot that was last touched, which is the field that the person wants to read.
 * @param {HTMLElement} pane
 * @param {HTMLCanvasElement} canvas
 */
function zoomSwitch(pane, canvas) {
  let share = 0;
  canvas.addEventListener("pointerdown", ({ offsetX }) => (share = offsetX / canvas.clientWidth));

  const zoom = button("zoom", "zoom", "Zoom", () => {
    zoom.ariaPressed = String(pane.closest(".screen")?.classList.toggle("zoomed"));
    pane.scrollLeft = share * canvas.clientWidth - pane.clientWidth / 2;
  });
  zoom.ariaPressed = "false";
  return zoom;
}

/**
 * A phone offers Paste only in a field that can be seen, and the one that takes the keys cannot.
 * @param {(text: string) => void} type
 */
async function paste(type) {
  const copied = await navigator.clipboard?.readText().catch(() => "");
  if (copied) return type(copied);

  const field = h("input", { autocomplete: "off", autocapitalize: "off", autocorrect: "off", spellcheck: "false" });
  const content = [h("label", "", "Paste here. It goes into the field that you tapped last.", field)];
  confirmStep("Paste into the page", content, "primary", "Type it", async () => type(field.value));
}

/** @param {string} url */
function addressParts(url) {
  const origin = URL.parse(url)?.origin ?? "";
  const lead = url.startsWith(origin) ? origin : "";
  return [h("strong", "", lead), h("bdi", "", url.slice(lead.length))];
}
