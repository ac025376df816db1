// The pages that the tools are timed on: a table of any length with various additions, and the toolchain's documentation.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";

/** @type {Record<string, string>} */
const TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml" };

/** @type {Record<string, string>} What each kind of page has besides its table. */
const ADDITIONS = {
  rows: "",
  ripple: `<script>onpointerdown = ({ target }) => {
    const wave = target.appendChild(document.createElement("span"));
    wave.animate({ opacity: [0.3, 0] }, 550);
    setTimeout(() => wave.remove(), 550);
  }</script>`,
  write: `<script>const show = press; press = () => fetch("/save", { method: "POST", body: "n=" + presses }).then(show)</script>`,
  files: Array.from({ length: 150 }, (_, n) => `<script defer src="/file/${n}.js"></script>`).join(""),
};

/** Serves `/KIND/ROWS` and `/docs/…` on loopback, and returns the origin. */
export async function serve() {
  const server = createServer(async (request, response) => {
    const [, section = "", ...rest] = new URL(request.url ?? "/", "http://site").pathname.split("/");
    const file = join(process.env.RUST_DOCS ?? "", ...rest);
    const isPage = section in ADDITIONS;
    const other = async () => (section === "docs" ? readFile(file).catch(() => null) : "0");
    const body = isPage ? table(Number(rest[0])) + ADDITIONS[section] : await other();
    const type = isPage ? "text/html" : (TYPES[extname(file)] ?? "text/plain");
    response.writeHead(body ? 200 : 404, { "Content-Type": type, "Cache-Control": "no-store" }).end(body ?? "");
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

/** @param {number} length */
function table(length) {
  const row = (/** @type {unknown} */ _, /** @type {number} */ n) =>
    `<tr><td><a href="/parts/${n}">Part ${n}</a></td><td>€${n}.50</td><td><button>Order part ${n}</button></td></tr>`;
  return `<!doctype html><meta charset="utf-8"><title>Parts</title>
    <button onclick="press()">Press</button><p id="tally"></p>
    <script>var presses = 0, press = () => (tally.textContent = "Pressed " + ++presses + " times")</script>
    <table>${Array.from({ length }, row).join("")}</table>`;
}
