// A mutual-TLS connection to the broker, and the one place that decides whether a call is sent again.

import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { BinaryReader } from "@bufbuild/protobuf/wire";
import { Code, ConnectError, type Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";

import { CountersignError } from "./errors.js";

export const REPEATED = "repeated";
const RETRY_PAUSE = 200;

export interface ConnectOptions {
  /** `HOST:PORT`. By default it is found as the command line finds it. */
  broker?: string;
  /** The folder with `cert.pem`, `key.pem` and `ca.pem`. By default the home's for the role. */
  identity?: string;
  /** For how many milliseconds a call is repeated while the broker is away. Default: 10,000. */
  retryFor?: number;
}

/** What an agent and an approver have in common. */
export class Client {
  /** For clients of the generated services. */
  readonly transport: Transport;
  readonly #sessions: Http2SessionManager;
  readonly #retryFor: number;

  constructor(role: string, options: ConnectOptions) {
    const folder = options.identity ?? join(usualHome(), "identities", role);
    const [ca, key, cert] = ["ca.pem", "key.pem", "cert.pem"].map((name) => readPem(join(folder, name)));
    const baseUrl = `https://${options.broker ?? (process.env["COUNTERSIGN_BROKER"] || recordedAddress(folder))}`;

    // A broker that has vanished without a word must not leave a call waiting for ever.
    this.#sessions = new Http2SessionManager(baseUrl, { pingIntervalMs: 20_000 }, { ca, key, cert });
    this.transport = createGrpcTransport({ baseUrl, sessionManager: this.#sessions, readMaxBytes: 64 << 20 });
    this.#retryFor = options.retryFor ?? 10_000;
  }

  /** Closes the connection. Sessions stay open on the broker. */
  close(): void {
    this.#sessions.abort();
  }

  /**
   * Sends a call whose repeat changes nothing, again and unaltered while the broker is out of reach.
   * @internal
   */
  async repeating<T>(call: () => Promise<T>): Promise<T> {
    let giveUp: number | undefined;
    for (;;) {
      try {
        return await call();
      } catch (thrown) {
        const error = translate(thrown);
        if (giveUp !== undefined) error.details[REPEATED] = "true";
        giveUp ??= performance.now() + this.#retryFor;
        if (error.reason !== "BROKER_UNAVAILABLE" || performance.now() >= giveUp) throw error;
      }
      await sleep(RETRY_PAUSE);
    }
  }
}

export function translate(thrown: unknown): CountersignError {
  const { code, details, rawMessage } = ConnectError.from(thrown);
  for (const detail of details) {
    if (!("type" in detail) || detail.type !== "google.rpc.ErrorInfo") continue;
    const fields = fieldsOf(detail.value);
    if (textOf(fields, 2) !== "countersign") continue;

    const entries = fields.filter(([number]) => number === 3).map(([, entry]) => fieldsOf(entry));
    const metadata = Object.fromEntries(entries.map((entry) => [textOf(entry, 1), textOf(entry, 2)]));
    return new CountersignError(textOf(fields, 1), rawMessage, metadata);
  }

  if (code === Code.OutOfRange) return new CountersignError("INVALID", `The message is too large: ${rawMessage}`);
  return new CountersignError("BROKER_UNAVAILABLE", `The broker did not answer: ${rawMessage}`);
}

type Fields = [number, Uint8Array][];

/** Every field of an `ErrorInfo`, and of an entry of its metadata, has a length. */
function fieldsOf(message: Uint8Array): Fields {
  const [reader, fields]: [BinaryReader, Fields] = [new BinaryReader(message), []];
  while (reader.pos < reader.len) fields.push([reader.tag()[0], reader.bytes()]);
  return fields;
}

function textOf(fields: Fields, wanted: number): string {
  return new TextDecoder().decode(fields.find(([number]) => number === wanted)?.[1]);
}

function readPem(file: string): Buffer {
  try {
    return readFileSync(file);
  } catch (error) {
    const remedy = "Run `countersign up`, or name a folder from `countersign join`.";
    throw new CountersignError("UNAUTHENTICATED", `Cannot read the identity: ${error}. ${remedy}`);
  }
}

function recordedAddress(identity: string): string {
  const file = [identity, usualHome()].map((folder) => join(folder, "address")).find(existsSync);
  if (file) return readFileSync(file, "utf8").trim();
  throw new CountersignError("BROKER_UNAVAILABLE", "No broker is known. Name one, or run `countersign up`.");
}

/** The folder that the command line uses. */
function usualHome(): string {
  const { COUNTERSIGN_HOME, XDG_DATA_HOME } = process.env;
  if (COUNTERSIGN_HOME) return COUNTERSIGN_HOME;
  if (process.platform === "darwin") return join(homedir(), "Library/Application Support/countersign");
  return join(XDG_DATA_HOME || join(homedir(), ".local/share"), "countersign");
}
