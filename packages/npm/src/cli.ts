#!/usr/bin/env node
// `npx countersign`: runs the binary, and ends as it does.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";

import { program } from "./program.js";

try {
  const child = spawn(program(), process.argv.slice(2), { stdio: "inherit" });
  for (const signal of ["SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
  // A terminal sends Ctrl-C to both, and the binary takes a second one as an order to stop at once.
  process.on("SIGINT", () => process.stdin.isTTY || child.kill("SIGINT"));

  const [code, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
  process.exitCode = code ?? 128 + constants.signals[signal];
} catch (error) {
  console.error(`error: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 1;
}
