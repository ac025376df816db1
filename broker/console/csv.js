// Writes a table that a spreadsheet opens as text, whatever a page or an agent put in its cells.

import { plain } from "./dom.js";

/** @param {string[][]} rows */
export function csv(rows) {
  // Without the byte order mark, Excel reads the file in a legacy encoding.
  return `\ufeff${rows.map((row) => row.map(cell).join(",")).join("\r\n")}\r\n`;
}

/**
 * An apostrophe keeps what does not begin with a letter from being taken for a formula, a number or a date. Where the
 * list separator is a semicolon, a spreadsheet starts a new cell at each one, quoted or not.
 * @param {string} value
 */
function cell(value) {
  const line = plain(value).replace(/[\t\n]/g, " ");
  const text = line.replace(/^(?=\P{L})/u, "'").replace(/;(?=[\s"]*[=+\-@＝＋－＠])/g, ";'");
  return `"${text.replaceAll('"', '""')}"`;
}
