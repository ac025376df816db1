// Tells a credential by its name. The host reads the same list: see `src/secrets/names.rs`.

import credentialNames from "./credential-names.json" with { type: "json" };

const SECRET_NAME = new RegExp(`${credentialNames.secret}|${credentialNames.card}`);
const NOT_SECRET_NAME = new RegExp(credentialNames.notSecret, "g");
const ANTI_FORGERY_NAME = new RegExp(credentialNames.antiForgery);

/** @param {string} name */
const wordsOfName = (name) =>
  name
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .replace(/[_\W]+/g, " ")
    .trim()
    .toLowerCase();

/** @type {(name: string) => boolean} Whether a field of this name or label is for a secret, whatever it holds. */
export const namesSecret = (name) => SECRET_NAME.test(wordsOfName(name).replace(NOT_SECRET_NAME, ""));

/** @type {(name: string) => boolean} */
export const namesAntiForgeryToken = (name) => name === "_token" || ANTI_FORGERY_NAME.test(wordsOfName(name));
