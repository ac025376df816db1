// Tells a change of route from a page that only keeps its address up to date, with `history.replaceState`.

import { namesAntiForgeryToken } from "./credentials.js";

/** Parameters that say how a page was reached or is viewed, and not what it is about. */
const INCIDENTAL_PARAMETER =
  /^(utm_.*|.*clid|_.*|mc_.*|ref|referrer|source|t|ts|time(stamp)?|tick|cb|cache.*|rand|scroll.*|pos(ition)?|[xy]|zoom|tab|panel|view|step|theme|seen|saved)$/i;
const NAMES_A_RECORD = /(^|[_-])(ids?|to|for|order|account|user|item|key|workspace|project|org|repo|amount)$|Ids?$/;

/**
 * An address without the parts that say nothing about what is acted on.
 * @param {string} address
 */
export function essentialAddress(address) {
  const url = URL.parse(address);
  if (!url) return address;
  for (const name of [...url.searchParams.keys()]) if (INCIDENTAL_PARAMETER.test(name)) url.searchParams.delete(name);
  url.searchParams.sort();
  // "#/orders/2" and "#order=2" are routes, and "#reviews" is a place on the page.
  if (!/[/!=]/.test(url.hash) || /^#(scroll|pos|t|y)=\d+$/.test(url.hash)) url.hash = "";
  return url.href;
}

/**
 * An address without the values of its tokens against forgery, which a page may renew.
 * @param {string} address
 */
export const withoutTokens = (address) =>
  address.replace(/(?<=[?&])([^=&#]+)=[^&#]*/g, (pair, name) => (namesAntiForgeryToken(name) ? name : pair));

/**
 * Whether a page that replaces one address by the other is still about the same thing. It may note more about itself,
 * unless that names a record.
 * @param {string} before
 * @param {string} after
 */
export function isSamePlace(before, after) {
  const [was, now] = [URL.parse(essentialAddress(before)), URL.parse(essentialAddress(after))];
  if (!was || !now) return false;
  for (const name of [...now.searchParams.keys()])
    if (!was.searchParams.has(name) && !NAMES_A_RECORD.test(name)) now.searchParams.delete(name);
  return was.href === now.href;
}
