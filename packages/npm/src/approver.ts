// An approver's connection. Keep it, and its key, out of the model's reach.

import { type Client as Stub, createClient } from "@connectrpc/connect";

import { Client, type ConnectOptions, translate } from "./connection.js";
import { required } from "./errors.js";
import { ApprovalService } from "./generated/countersign/v1/approval_service_pb.js";
import type { Invocation } from "./generated/countersign/v1/invocation_pb.js";

/** Passes on a person's decisions. A card is an `Invocation`, and its text is untrusted. */
export class Approver extends Client {
  readonly #approvals: Stub<typeof ApprovalService>;

  constructor(options: ConnectOptions = {}) {
    super("approver", options);
    this.#approvals = createClient(ApprovalService, this.transport);
  }

  /** The cards that wait, oldest first. */
  async pending(): Promise<Invocation[]> {
    return (await this.repeating(() => this.#approvals.listApprovals({}))).invocations;
  }

  /** That list, now and whenever it changes. */
  async *watch(): AsyncGenerator<Invocation[]> {
    const stop = new AbortController();
    try {
      for await (const update of this.#approvals.watchApprovals({}, { signal: stop.signal })) yield update.invocations;
    } catch (error) {
      throw translate(error);
    } finally {
      stop.abort();
    }
  }

  /** Lets exactly what this card shows go, once. */
  async approve({ actionId, actionHash }: Invocation, options: { person?: string } = {}): Promise<Invocation> {
    const answer = await this.repeating(() => this.#approvals.approve({ actionId, actionHash, ...options }));
    return required(answer.invocation);
  }

  /** The agent reads the reason. */
  async deny({ actionId }: Invocation, options: { reason?: string; person?: string } = {}): Promise<Invocation> {
    return required((await this.repeating(() => this.#approvals.deny({ actionId, ...options }))).invocation);
  }

  /** A link that signs its reader in to the web console, once. */
  async consoleLink(): Promise<string> {
    return (await this.repeating(() => this.#approvals.createConsoleLink({}))).url;
  }
}
