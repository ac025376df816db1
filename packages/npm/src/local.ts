// Starts a broker and a host on this machine. They end with this process at the latest.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { Agent } from "./agent.js";
import { Approver } from "./approver.js";
import type { Client } from "./connection.js";
import { CountersignError } from "./errors.js";
import { program } from "./program.js";

export interface LocalOptions {
  /** Private origins that the browser may reach. */
  allow?: string[];
  /** Without one, nothing is kept afterwards. */
  home?: string;
  /** A configuration file. By default the home's, and a new home gets one that asks about each write. */
  config?: string;
}

/** A running `countersign up`. */
export interface LocalBroker {
  readonly address: string;
  readonly home: string;
  /** `actor` is the person for whom it acts. */
  agent(options?: { actor?: string }): Agent;
  /** For the part of your program that speaks for a person. */
  approver(): Approver;
  /** Ends it, with its sessions and clients. */
  close(): Promise<void>;
}

export async function localBroker(options: LocalOptions = {}): Promise<LocalBroker> {
  const home = resolve(options.home ?? (await mkdtemp(join(tmpdir(), "countersign-"))));
  const clients: Client[] = [];
  const stops: (() => Promise<unknown>)[] = [];
  const close = async (): Promise<void> => {
    clients.forEach((client) => client.close());
    await Promise.all(stops.map((stop) => stop()));
    if (!options.home) await rm(home, { recursive: true, force: true });
  };

  /** Starts a command, and gives the first value that it prints. */
  async function start(...words: string[]): Promise<{ ready: string }> {
    const env = { COUNTERSIGN_LOG: "warn", ...process.env, COUNTERSIGN_HOME: home };
    // Detached, so that Ctrl-C reaches only this program.
    const child = spawn(program(), [...words, "--json"], { env, stdio: ["pipe", "pipe", "inherit"], detached: true });
    await once(child, "spawn");
    const ended = once(child, "exit");
    stops.push(() => (child.stdin.destroy(), ended));

    for await (const line of createInterface(child.stdout)) {
      const { error, ready } = JSON.parse(line);
      if (error) throw new CountersignError(error.reason, error.message);
      return { ready };
    }
    throw new CountersignError("BROKER_UNAVAILABLE", "The broker did not start. Run `countersign doctor`.");
  }

  try {
    const flags = (options.allow ?? []).map((origin) => `--allow=${origin}`);
    if (options.config) flags.push(`--config=${options.config}`);
    else await start("init");
    const { ready: address } = await start("up", "--while-stdin", "--listen=127.0.0.1:0", ...flags);

    const as = (role: string) => ({ broker: address, identity: join(home, "identities", role) });
    const kept = <T extends Client>(client: T): T => (clients.push(client), client);
    return {
      address,
      home,
      agent: (given) => kept(new Agent({ ...given, ...as("agent") })),
      approver: () => kept(new Approver(as("approver"))),
      close,
    };
  } catch (error) {
    await close();
    throw error;
  }
}
