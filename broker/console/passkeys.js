// The browser's side of WebAuthn: making a passkey, signing in with one, and signing an approval.

import { Refusal, post, signInBy } from "./api.js";

/** @import { Identity } from "./types" */

/** @typedef {{ challenge: string, id: string, origin: string }} Challenge */

/** ES256, EdDSA and RS256, by their numbers in COSE. */
const ALGORITHMS = [-7, -8, -257];

/** Whether a passkey could work on this page at all. Browsers allow none at an IP address. */
export function mayWorkHere() {
  return "PublicKeyCredential" in window && !/^[\d.]+$|:/.test(location.hostname);
}

/**
 * @param {Identity} identity
 * @param {string} label
 * @param {string[]} known the credential ids that the identity has, so that no device gets a second
 */
export async function addPasskey({ name, role, tenant }, label, known) {
  /** @type {Challenge & { user: string }} */
  const { challenge, id, user } = checked(await post("passkey/offer", {}));
  const made = await prompt(() =>
    navigator.credentials.create({
      publicKey: {
        challenge: utf8(challenge),
        rp: { id, name: "Countersign" },
        user: { id: utf8(user), name: `${name} (${role}, ${tenant})`, displayName: name },
        pubKeyCredParams: ALGORITHMS.map((alg) => ({ type: "public-key", alg })),
        authenticatorSelection: { residentKey: "required", userVerification: "required" },
        excludeCredentials: known.map((id) => ({ type: "public-key", id: fromBase64(id) })),
      },
    }),
  );

  const response = /** @type {AuthenticatorAttestationResponse} */ (made.response);
  const passkey = {
    credential_id: toBase64(made.rawId),
    authenticator_data: toBase64(response.getAuthenticatorData()),
    client_data_json: toBase64(response.clientDataJSON),
    public_key: toBase64(response.getPublicKey() ?? new ArrayBuffer(0)),
  };
  await post("passkey/add", { challenge, passkey, label });
}

export async function signInWithPasskey() {
  /** @type {Challenge} */
  const { challenge, id } = checked(await post("passkey/challenge", {}));
  await signInBy("passkey/sign-in", { challenge, passkey: await sign(id, challenge) });
}

/**
 * A passkey's signature over an action's hash, as `Approve` takes it.
 * @param {string} hash
 */
export async function signApproval(hash) {
  /** @type {Challenge} */
  const { id } = checked(await post("passkey/challenge", {}));
  return sign(id, `countersign.approve.v1:${hash}`);
}

/**
 * @param {string} rpId
 * @param {string} challenge
 */
async function sign(rpId, challenge) {
  const signed = await prompt(() =>
    navigator.credentials.get({ publicKey: { rpId, challenge: utf8(challenge), userVerification: "required" } }),
  );
  const response = /** @type {AuthenticatorAssertionResponse} */ (signed.response);
  return {
    credential_id: toBase64(signed.rawId),
    authenticator_data: toBase64(response.authenticatorData),
    client_data_json: toBase64(response.clientDataJSON),
    signature: toBase64(response.signature),
  };
}

/**
 * The console answers under loopback names too, but its passkeys belong to one.
 * @template {Challenge} C
 * @param {C} challenge
 */
function checked(challenge) {
  if (challenge.origin === location.origin) return challenge;
  throw new Refusal({
    reason: "INVALID",
    message: `Passkeys work only at ${challenge.origin}. Open the console there.`,
  });
}

/** @param {() => Promise<Credential | null>} ask */
async function prompt(ask) {
  try {
    return /** @type {PublicKeyCredential} */ (await ask());
  } catch (error) {
    const kind = error instanceof DOMException ? error.name : "";
    let message = `This browser cannot use a passkey here: ${String(error)}`;
    if (kind === "InvalidStateError") message = "This device already has a passkey for you.";
    if (kind === "NotAllowedError") message = "No passkey was used: it was canceled, or this device has none for you.";
    throw new Refusal({ reason: "CANCELED", message });
  }
}

/** @param {string} text */
function utf8(text) {
  return new TextEncoder().encode(text);
}

/** @param {ArrayBuffer} buffer */
function toBase64(buffer) {
  return btoa(String.fromCharCode(...new Uint8Array(buffer)));
}

/** @param {string} text */
export function fromBase64(text) {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}
