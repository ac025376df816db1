// What became of an action and of the writes that it caused.

import type { Artifact } from "./generated/countersign/v1/artifact_pb.js";
import {
  Dispatch,
  type Invocation,
  InvocationState as State,
  type Outcome,
  type Write,
} from "./generated/countersign/v1/invocation_pb.js";
import { type Observation, View } from "./generated/countersign/v1/observation_pb.js";

/** In the order in which one of several writes decides the step's state. */
const UNFINISHED = [State.PREPARED, State.ACCEPTED, State.UNKNOWN, State.FAILED, State.CANCELED];

/** The answer to an action. All text in it may come from the page, and is untrusted. */
export class Step {
  /** The records of the writes that were held for it. */
  held: Invocation[] = [];
  /** The page afterwards. Each after the first holds what a released write changed. */
  observations: Observation[] = [];
  /** What `Session.evaluate` has returned: JSON, or the text `undefined`. */
  scriptResult?: string;

  constructor(
    public invocation: Invocation,
    /** The action had ended before, and this is its stored result. */
    readonly replayed: boolean,
  ) {}

  /** The action, unless it has succeeded and one of its writes has not. */
  get decisive(): Invocation {
    if (this.invocation.state !== State.SUCCEEDED) return this.invocation;
    return UNFINISHED.flatMap((state) => this.held.filter((it) => it.state === state))[0] ?? this.invocation;
  }

  /** Each with the site's answer. A step succeeds whatever the `status` is, so look at that. */
  get writes(): Write[] {
    return this.#outcomes.flatMap((it) => it.writes);
  }

  /** The files that it yielded, for `Agent.read` and `Agent.save`. */
  get downloads(): Artifact[] {
    return this.#outcomes.flatMap((it) => it.downloads);
  }

  /** What the page said after the last write, such as "Order placed". */
  get pageMessage(): string {
    return this.#outcomes.findLast((it) => it.pageMessage)?.pageMessage ?? "";
  }

  /** A new page whole, or else the lines that have changed. */
  get snapshot(): string {
    return this.observations.flatMap((page) => page.snapshot || []).join("\n");
  }

  /** Whether the input or a write went out. `undefined` if that is not known. */
  get ran(): boolean | undefined {
    const own = ran(this.decisive);
    const others = [...this.held, ...(this.invocation.approval ? [this.invocation] : [])].map(ran);
    if (own !== false) return own;
    return others.includes(undefined) ? undefined : others.includes(true);
  }

  get #outcomes(): Outcome[] {
    return [this.invocation, ...this.held].flatMap((it) => it.outcome ?? []);
  }

  /** @internal */
  observed(page: Observation | undefined): void {
    if (!page || this.observations.some((it) => it.generation === page.generation)) return;
    this.scriptResult = page.scriptResult ?? this.scriptResult;
    this.observations = page.view === View.CHANGES ? [...this.observations, page] : [page];
  }
}

function ran({ state, outcome, lateOutcome }: Invocation): boolean | undefined {
  // A person's own browser can send a write just as it is canceled.
  if (lateOutcome?.dispatch === Dispatch.MAYBE_DISPATCHED) return undefined;
  if (!outcome) return state === State.PREPARED || state === State.CANCELED ? false : undefined;
  if (outcome.noWriteSent || outcome.dispatch === Dispatch.NOT_DISPATCHED) return false;
  return outcome.dispatch === Dispatch.DISPATCHED ? true : undefined;
}
