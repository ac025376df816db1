// Functions that are turned into text and run in a granted page, so each must stand alone.

/**
 * Runs in the guard's world, before the guard. The guard swallows input that no action announced, and stays in the page
 * if the debugger goes without warning. So each press asks whether the extension is still there, and silence gives the
 * page back to the person.
 */
export function watchdog() {
  const world = /** @type {any} */ (globalThis);
  if (world.countersignAnswer) return;
  /** @type {number | undefined} */
  let timer;
  let yielded = false;
  /** @param {boolean} drives */
  const yieldToPerson = (drives) => world.countersign?.call("yieldToPerson", null, drives);
  /** @param {boolean} personDrives */
  world.countersignAnswer = (personDrives) => {
    clearInterval(timer);
    timer = undefined;
    if (yielded) yieldToPerson(personDrives);
    yielded = false;
  };
  world.countersignLeave = () => {
    yieldToPerson(true);
    world.countersign?.call("unmaskSecrets", null);
    world.countersign?.retire();
  };
  /** @param {Event} event */
  const ask = (event) => {
    if (!event.isTrusted || timer !== undefined) return;
    // Counted in turns and not by the clock, so that a page cannot outwait it by blocking its thread.
    let turns = 0;
    timer = setInterval(() => {
      if (++turns < 8) return;
      clearInterval(timer);
      yielded = true;
      yieldToPerson(true);
    }, 250);
    world.countersignAsk?.("");
  };
  for (const type of ["pointerdown", "keydown"]) addEventListener(type, ask, true);
}

/**
 * Runs in the page's own world. Listeners run in the order in which they were added, so adding the page's again puts
 * them behind the guard.
 * @param {{type: string, once: boolean, passive: boolean}[]} listeners
 * @param {EventListenerOrEventListenerObject[]} handlers
 */
export function requeue(listeners, ...handlers) {
  // Frameworks replace these methods with wrappers, which would add a second listener. A new frame has the real ones.
  const frame = document.documentElement.appendChild(document.createElement("iframe"));
  try {
    const { addEventListener: add, removeEventListener: remove } = /** @type {Window} */ (frame.contentWindow);
    listeners.forEach(({ type, once, passive }, index) => {
      const handler = /** @type {EventListenerOrEventListenerObject} */ (handlers[index]);
      remove.call(window, type, handler, true);
      add.call(window, type, handler, { capture: true, once, passive });
    });
  } finally {
    frame.remove();
  }
}
