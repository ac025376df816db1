// The files that a card would send. The agent chose them, so none is ever handed to the browser to show: a picture is
// painted on a canvas, a text is put in a text node, and anything else can only be saved.

import { file } from "../api.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { button, counted, modal, paint, saveFile } from "../parts.js";

/** @import { Artifact, Invocation } from "../types" */

const TEXT_BYTES = 200_000;

/** @param {Invocation} action */
export function fileList({ action_id, prepared }) {
  /** @param {Artifact} artifact */
  const item = (artifact) =>
    h(
      "li",
      "",
      icon("file"),
      h("span", "", h("bdi", "", artifact.name), " ", h("span", "muted", counted(artifact.size, "byte"))),
      button("", "", "Open", () => open(action_id, artifact)),
    );
  const { artifacts } = prepared.binding;
  return artifacts.length > 0 && h("ul", "files", artifacts.map(item));
}

/**
 * @param {string} action_id
 * @param {Artifact} artifact
 */
async function open(action_id, { artifact_id, name, sha256 }) {
  const content = await file(action_id, artifact_id);
  const shown =
    (await asPicture(content)) ??
    (await asText(content)) ??
    h("p", "muted", "It is neither a picture nor plain text. Save it to open it.");

  const close = button("", "", "Close", () => dialog.close());
  const save = button("", "", "Save", () => saveFile(content, name));
  const hash = h("code", "hash", `SHA-256 ${sha256}`);
  const dialog = modal("viewer", name, h("div", "", h("h2", "", name), shown, hash, h("div", "tools", close, save)));
}

/** @param {Blob} content */
async function asPicture(content) {
  const picture = await createImageBitmap(content).catch(() => undefined);
  const canvas = picture && paint(h("canvas", { role: "img", "aria-label": "The file" }), picture);
  picture?.close();
  return canvas;
}

/** @param {Blob} content */
async function asText(content) {
  const start = await content.slice(0, TEXT_BYTES).arrayBuffer();
  const isCut = content.size > TEXT_BYTES;
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(start, { stream: isCut });
    const note = isCut && h("p", "muted", "This is only its beginning. Save it to read the rest.");
    return text.includes("\0") ? undefined : h("div", "", h("pre", "", text), note);
  } catch {
    return undefined;
  }
}
