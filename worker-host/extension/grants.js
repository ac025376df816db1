// The tabs that the person has granted or that the session opened, and the tab group that marks them.

const GROUP = /** @type {const} */ ({ title: "Countersign", color: "orange" });

/**
 * @typedef {object} Grant
 * @property {boolean} opened The session opened it, and may close it.
 * @property {number} group -1 where the browser cannot group the tab, as in a popup window.
 * @property {string} session Empty until a session takes it.
 */

/**
 * By tab id.
 * @type {Map<number, Grant>}
 */
export const grants = new Map();

/** Grants outlive this service worker, and not the browser. */
export async function restoreGrants() {
  const { kept = [] } = /** @type {{kept?: [number, Grant][]}} */ (await chrome.storage.session.get("kept"));
  for (const [id, grant] of kept) if (await find(id)) grants.set(id, grant);
}

/**
 * @param {number} id
 * @param {boolean} opened
 * @param {string} session
 */
export async function addGrant(id, opened, session) {
  const { windowId } = await chrome.tabs.get(id);
  const ours = new Set(Array.from(grants.values(), ({ group }) => group));
  const groupId = (await chrome.tabGroups.query({ windowId })).find((group) => ours.has(group.id))?.id;
  const place = groupId === undefined ? { createProperties: { windowId } } : { groupId };
  const group = await chrome.tabs.group({ tabIds: id, ...place }).catch(() => -1);
  if (group !== -1) await chrome.tabGroups.update(group, GROUP);
  grants.set(id, { opened, group, session });
  await save();
}

/**
 * Gives the session the tabs that no session has, and returns all that are its own.
 * @param {string} session
 */
export async function takeGrants(session) {
  for (const grant of grants.values()) grant.session ||= session;
  await save();
  return grantsOf(session);
}

/** @param {string} session */
export function grantsOf(session) {
  return Array.from(grants.keys()).filter((id) => grants.get(id)?.session === session);
}

/** @param {number} id */
export async function removeGrant(id) {
  const grant = grants.get(id);
  if (!grant) return;
  grants.delete(id);
  await save();
  if (grant.group === -1) return;
  // Tabs that merely landed in the group would keep it, and its claim, alive.
  const last = !Array.from(grants.values()).some(({ group }) => group === grant.group);
  for (const tab of await chrome.tabs.query({ groupId: grant.group })) {
    if (tab.id !== undefined && (last || tab.id === id)) await chrome.tabs.ungroup(tab.id).catch(() => {});
  }
}

/**
 * Whether the person has dragged a granted tab out of its group.
 * @param {number} id
 */
export async function hasLeftGroup(id) {
  const group = grants.get(id)?.group ?? -1;
  // A tab that has closed also leaves its group, and nobody took that one away.
  return group !== -1 && ((await find(id))?.groupId ?? group) !== group;
}

export async function grantedTabs() {
  return (await Promise.all(Array.from(grants.keys(), find))).filter((tab) => tab !== null);
}

/** @param {number} id */
export const find = (id) => chrome.tabs.get(id).catch(() => null);

const save = () => chrome.storage.session.set({ kept: Array.from(grants) });
