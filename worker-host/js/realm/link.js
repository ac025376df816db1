// The way to the worker host from the page's own world. The scripts of this folder run there, and in every worker, before
// any script of the page. They are joined into one, so their top-level names must differ.
//
// A page that sets out to defeat them can: they share its prototypes. They are for pages that do not know of them.

/** The worker host replaces this with a random name, under which it has added a DevTools binding. */
export const NAME = "{name}";

/** The global object, whether of a window or of a worker. */
export const realm = /** @type {any} */ (self);

export const realmId = Math.random().toString(36).slice(2);

const { stringify } = JSON;
export const { apply, defineProperty } = Reflect;

/** @param {object} message */
export function tellHost(message) {
  realm[`${NAME}Report`]?.(stringify({ realm: realmId, ...message }));
}

/**
 * Puts `wrapper` in the place of a method, and gives the original.
 * @param {any} owner
 * @param {string} name
 * @param {(original: (...given: any[]) => any, given: any[], self: any) => unknown} wrapper
 * @returns {(...given: any[]) => any}
 */
export function wrap(owner, name, wrapper) {
  // A worker gets some of its functions only after this has run.
  const original =
    owner[name] ?? ((/** @type {unknown[]} */ ...given) => apply(Object.getPrototypeOf(owner)[name], owner, given));
  const value = new Proxy(original, {
    apply: (_, self, given) => wrapper((...passed) => apply(original, self, passed), given, self),
  });
  defineProperty(owner, name, { value, writable: true, configurable: true, enumerable: true });
  return (...given) => apply(original, owner, given);
}
