// Finds the binary.

import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { CountersignError } from "./errors.js";

/** The one that `$COUNTERSIGN_PROGRAM` names, or else the package's own. */
export function program(): string {
  const platform = `${process.platform}-${process.arch}`;
  const own = fileURLToPath(new URL(`../binaries/${platform}/countersign`, import.meta.url));
  const found = process.env["COUNTERSIGN_PROGRAM"] || (existsSync(own) && own);
  if (found) return found;

  const remedy = "Build one with Cargo, and name it in COUNTERSIGN_PROGRAM.";
  throw new CountersignError("NOT_FOUND", `This package has no binary for ${platform}. ${remedy}`);
}
