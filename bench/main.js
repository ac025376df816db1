// Times Countersign and its peers as an MCP client sees them, and prints a Markdown table. `scripts/bench` runs it.
// The tools take turns for several rounds, so that a slow minute of the machine falls on all of them.

import assert from "node:assert/strict";
import { mkdtemp, readFile, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "./site.js";
import { tools } from "./tools.js";

const ROUNDS = Number(process.env.ROUNDS ?? 3);
const origin = await serve();
const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(tools);

/** @type {Map<string, Map<string, number[]>>} Figure → tool → samples. */
const samples = new Map();

for (let round = 0; round < ROUNDS; round++) {
  for (const name of names) await measure(name);
}

console.log(`| figure | ${names.join(" | ")} | share of the best peer |\n|${" --- |".repeat(names.length + 2)}`);
for (const [figure, byTool] of samples) {
  const [own = NaN, ...peers] = names.map((name) => median(byTool.get(name) ?? []));
  const cells = [own, ...peers].map((value) => value.toFixed(value < 100 ? 1 : 0));
  console.log(`| ${figure} | ${cells.join(" | ")} | ${peers.length ? (own / Math.min(...peers)).toFixed(2) : ""} |`);
}

/** @param {string} name */
async function measure(name) {
  const note = (/** @type {string} */ figure, /** @type {number} */ value) => {
    const byTool = samples.get(figure) ?? new Map();
    samples.set(figure, byTool.set(name, [...(byTool.get(name) ?? []), value]));
  };
  /** @type {(figure: string, runs: number, work: (run: number) => Promise<void>) => Promise<void>} */
  const time = async (figure, runs, work) => {
    // Run 0 warms up.
    for (let run = 0; run <= runs; run++) {
      const started = performance.now();
      await work(run);
      if (run > 0) note(figure, performance.now() - started);
    }
  };

  const folder = await mkdtemp(join(tmpdir(), "bench-"));
  const started = performance.now();
  const tool = await (tools[name] ?? assert.fail(`no such tool: ${name}`))(folder, origin);
  const openAndRead = async (/** @type {number} */ run, kind = "rows") => {
    await tool.visit(`${origin}/${kind}/50?${run}`);
    assert.match(await tool.read(), /Part 49/);
  };
  await openAndRead(-1);
  note("cold start to the first snapshot, ms", performance.now() - started);
  await sleep(3000);
  note("memory of all processes, one session, MB", await megabytes());

  const buttonOn = async (/** @type {string} */ page) => {
    await tool.visit(`${origin}/${page}`);
    return /button "Press".*?ref=(\w+)/.exec(await tool.read())?.[1] ?? assert.fail("no ref for the button");
  };
  for (const [page, what, runs] of /** @type {const} */ ([
    ["rows/50", "50 rows", 20],
    ["rows/2000", "2,000 rows", 4],
    ["ripple/50", "with a ripple", 8],
  ])) {
    const ref = await buttonOn(page);
    await time(`click and read the result, ${what}, ms`, runs, async (run) => {
      const result = await tool.clickAndRead(ref);
      assert.ok(result.includes(`Pressed ${run + 1} times`), `${name} did not show the click's result`);
      if (page === "rows/50") note("bytes returned for a step", Buffer.byteLength(result));
    });
  }

  const ref = await buttonOn("write/50");
  await time("a write and its result, ms", 10, async (run) => {
    let result = await (tool.clickAndApprove ?? tool.clickAndRead)(ref);
    for (let reads = 0; !result.includes(`Pressed ${run + 1} times`); reads++) {
      assert.ok(reads < 100, `${name} did not show the write's result`);
      result = await tool.read();
    }
  });
  await time("open and read a page, ms", 6, openAndRead);
  await time("open and read a page of 150 files, ms", 4, (run) => openAndRead(run, "files"));
  await time("open and search the `Vec` documentation, ms", 2, async (run) => {
    await tool.visit(`${origin}/docs/std/vec/struct.Vec.html?${run}`);
    assert.match(await tool.search("Blanket Implementations"), /heading "Blanket Implementations/);
  });
  await tool.stop();
  await rm(folder, { recursive: true, force: true, maxRetries: 5 });
}

/** The proportional set size of every process in this namespace but the shell and this program. */
async function megabytes() {
  const others = (await readdir("/proc")).map(Number).filter((pid) => pid > 1 && pid !== process.pid);
  const reports = await Promise.all(others.map((pid) => readFile(`/proc/${pid}/smaps_rollup`, "utf8").catch(() => "")));
  return reports.reduce((sum, report) => sum + Number(/^Pss:\s*(\d+)/m.exec(report)?.[1] ?? 0), 0) / 1024;
}

/** @param {number[]} values */
function median(values) {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] ?? NaN;
}
