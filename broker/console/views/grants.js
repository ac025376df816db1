// What has been delegated: the grants in force, the budgets, and the passkeys that stand for a person.

import { call, repeat, whileInSight } from "../api.js";
import { elapsed } from "../clock.js";
import { h, refill } from "../dom.js";
import { badge, broken, button, callout, confirmStep, heading, loading, prose, who } from "../parts.js";
import { addPasskey, mayWorkHere } from "../passkeys.js";

/** @import { Child } from "../dom.js" */
/** @import { Budget, Grant, Identity, Passkey, Visit } from "../types" */

const UNITS = /** @type {const} */ ([
  [86_400, "day"],
  [3600, "hour"],
  [60, "minute"],
]);

/** @param {Visit} visit */
export function grantsView({ identity, signal }) {
  const body = h("div", "delegated", loading());
  const read = async () => {
    const [grants, { budgets }, { passkeys }] = await Promise.all([
      allGrants(),
      call("ListBudgets", {}),
      call("ListPasskeys", {}),
    ]);
    refill(body, [grants, budgets, passkeys], () => [
      section(
        "In force",
        "No grant is in force. A card offers one beside Approve.",
        grants.map((grant) => grantRow(grant, read)),
      ),
      section("Budgets", "No rule has a budget.", budgets.map(budgetRow)),
      section(
        "Passkeys",
        "A passkey signs you in on this device with no terminal.",
        passkeys.map((passkey) => passkeyRow(passkey, read)),
        adding(identity, passkeys, read),
      ),
    ]);
  };

  whileInSight(signal, (inSight) =>
    repeat(inSight, 3000, read, (refusal) =>
      refill(body, refusal.message, () => broken("The grants cannot be read", refusal)),
    ),
  );
  return h("div", "list", heading("Grants", "What agents may do without asking, and how much of it is used."), body);
}

async function allGrants() {
  /** @type {Grant[]} */
  const grants = [];
  let page_token = "";
  do {
    const page = await call("ListGrants", { page_token });
    grants.push(...page.grants);
    page_token = page.next_page_token;
  } while (page_token);
  return grants;
}

/**
 * @param {string} title
 * @param {string} empty
 * @param {HTMLElement[]} rows
 * @param {Child} [tool]
 */
function section(title, empty, rows, tool) {
  const content = rows.length > 0 ? rows : h("p", "row muted", empty);
  return h("section", "", h("h2", "", title), h("div", "rows panel", content), tool);
}

/**
 * @param {Grant} grant
 * @param {() => Promise<void>} changed
 */
function grantRow(grant, changed) {
  const { grant_id, session_id, covers, uses, max_uses, approver, person, profile } = grant;
  const revoke = async () => {
    await call("RevokeGrant", { grant_id, session_id });
    await changed();
  };

  const count = max_uses ? `${uses} of ${max_uses} uses` : `${uses} ${uses === 1 ? "use" : "uses"}`;
  const within = session_id ? h("a", { href: `#/sessions/${session_id}` }, "one session") : "any session";
  const agent = who({ ...grant, owner: { actor_id: grant.actor_id } });
  const by = person ? `${person} (${approver})` : approver;
  return entry(
    covers,
    [agent, `, in `, within, ` of ${profile}. Granted by ${by} `, elapsed(grant.create_time), " ago."],
    badge({ tone: "busy", label: count }),
    button("danger", "", "Revoke", revoke),
  );
}

/** @param {Budget} budget */
function budgetRow({ profile, rule, request, field, currency, each, sum, period, spent, in_doubt }) {
  const money = (/** @type {string} */ amount) => `${amount} ${currency}`.trim();
  const limits = [each && `${money(each)} for each write`, sum && `${money(sum)} in ${span(period)}`];
  const doubt = "The ledger was restored, so every write asks. `countersign budgets resume` ends that.";
  return entry(
    request,
    [
      `Rule ${rule} of ${profile}: “${field}” up to ${limits.filter(Boolean).join(", and ")}.`,
      in_doubt && callout("wary", prose(doubt)),
    ],
    sum && h("span", "", `${spent} of ${money(sum)} spent`),
    sum && h("progress", { value: spent, max: sum, "aria-label": "Spent" }),
  );
}

/** @param {string} [period] in seconds, as "86400s" */
function span(period = "") {
  const seconds = parseFloat(period);
  const [size, unit] = UNITS.find(([size]) => seconds % size === 0) ?? [1, "second"];
  return seconds === size ? `one ${unit}` : `${seconds / size} ${unit}s`;
}

/**
 * @param {Passkey} passkey
 * @param {() => Promise<void>} changed
 */
function passkeyRow({ passkey_id, label, holder, create_time }, changed) {
  const name = label || "Unnamed passkey";
  const ask = () =>
    confirmStep("Remove this passkey?", [h("blockquote", "", name)], "danger solid", "Remove", async () => {
      await call("RemovePasskey", { passkey_id });
      await changed();
    });
  return entry(name, [`For ${holder}. Added `, elapsed(create_time), " ago."], button("danger", "", "Remove", ask));
}

/**
 * @param {Identity} identity
 * @param {Passkey[]} passkeys
 * @param {() => Promise<void>} changed
 */
function adding(identity, passkeys, changed) {
  if (!mayWorkHere()) {
    const remedy = "Passkeys need a console with a host name. Set `console_url`, such as to `http://localhost:7444`.";
    return h("p", "muted", prose(remedy));
  }

  const own = passkeys.filter(({ holder }) => holder === `${identity.role}/${identity.name}`);
  const known = own.map((passkey) => passkey.credential_id);
  const ask = () => {
    const label = h("input", { name: "label", maxlength: "60", autocomplete: "off", placeholder: "My phone" });
    confirmStep("Add a passkey?", [h("label", "", "What to call it", label)], "primary", "Add", async () => {
      await addPasskey(identity, label.value.trim(), known);
      await changed();
    });
  };
  return h("div", "tools", button("", "", "Add a passkey", ask));
}

/**
 * @param {string} title
 * @param {Child[]} detail
 * @param {...Child} tools
 */
function entry(title, detail, ...tools) {
  const text = h("div", "", h("strong", "", title), h("div", "muted", detail));
  return h("div", "row delegation", text, h("div", "tools", tools));
}
