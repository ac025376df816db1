// How long the script waits, and why. The host's own waits are in src/timing.rs.

/** A page that is not being drawn has no animation frames, so this stands for one. */
export const ANIMATION_FRAME_TIMEOUT_MS = 100;
/** For a view transition, or an animation that reveals something, to be done. */
export const TRANSITION_TIMEOUT_MS = 1000;
/** An element that was restyled or scrolled this recently may still be moving. */
export const RECENT_MOTION_MS = 100;
/** A machine-readable time this close to the clock is taken to show the present. */
export const CLOCK_TOLERANCE_MS = 120_000;
/** After a timer has run, for a framework to draw what it set off. */
export const AFTER_TIMER_MS = 40;
