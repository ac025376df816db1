// An agent's connection: its sessions and its files.

import { createHash, randomUUID } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { join, parse } from "node:path";

import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { type Client as Stub, createClient } from "@connectrpc/connect";
import mime from "mime";

import { Client, type ConnectOptions, translate } from "./connection.js";
import { CountersignError, required } from "./errors.js";
import type { Artifact } from "./generated/countersign/v1/artifact_pb.js";
import { ArtifactService, type UploadArtifactRequestSchema } from "./generated/countersign/v1/artifact_service_pb.js";
import { BrowserService } from "./generated/countersign/v1/browser_service_pb.js";
import { type Invocation, type Owner, OwnerSchema } from "./generated/countersign/v1/invocation_pb.js";
import { Session } from "./session.js";

const CHUNK_BYTES = 256 << 10;

export interface AgentOptions extends ConnectOptions {
  /** The person for whom it acts. */
  actor?: string;
}

export interface SessionOptions {
  /** For how many milliseconds an action waits for a person. By default, until its card would expire. */
  approvalWait?: number;
  /** Called once for each card, before the wait. */
  onCard?: (card: Invocation) => unknown;
}

/** Drives browsers. It cannot approve. */
export class Agent extends Client {
  readonly owner: Owner;
  /** The generated client, for the calls that have no method here. */
  readonly browser: Stub<typeof BrowserService>;
  readonly #artifacts: Stub<typeof ArtifactService>;

  constructor(options: AgentOptions = {}) {
    super("agent", options);
    this.owner = create(OwnerSchema, { actorId: options.actor });
    this.browser = createClient(BrowserService, this.transport);
    this.#artifacts = createClient(ArtifactService, this.transport);
  }

  /** Starts a browser, under the profile `default` unless another is named. */
  async open(options: SessionOptions & { profile?: string } = {}): Promise<Session> {
    const request = { owner: this.owner, profile: options.profile, requestId: randomUUID() };
    const { session } = await this.repeating(() => this.browser.openSession(request));
    return this.session(required(session).sessionId, options);
  }

  /** A session that this or another process has opened for the same identity and actor. */
  session(sessionId: string, options: SessionOptions = {}): Session {
    return new Session(this, sessionId, options);
  }

  /** The record of an action or a held write. */
  async action(actionId: string): Promise<Invocation> {
    return required((await this.repeating(() => this.browser.getAction({ owner: this.owner, actionId }))).invocation);
  }

  /** Withdraws what waits for approval. The record tells whether that was in time. */
  async cancel(actionId: string): Promise<Invocation> {
    const answer = await this.repeating(() => this.browser.cancelAction({ owner: this.owner, actionId }));
    return required(answer.invocation);
  }

  /** Gives the broker a file for `Session.upload`. */
  async store(name: string, content: Uint8Array): Promise<Artifact> {
    const header = { owner: this.owner, name, mediaType: mime.getType(name) ?? "", size: BigInt(content.length) };
    async function* parts(): AsyncIterable<MessageInitShape<typeof UploadArtifactRequestSchema>> {
      yield { part: { case: "header", value: header } };
      for (let start = 0; start < content.length; start += CHUNK_BYTES) {
        yield { part: { case: "chunk", value: content.subarray(start, start + CHUNK_BYTES) } };
      }
    }

    const answer = await this.#artifacts.uploadArtifact(parts()).catch((error) => Promise.reject(translate(error)));
    return required(answer.artifact);
  }

  /** The content of a download or a screenshot. */
  async read({ artifactId, sha256 }: Artifact): Promise<Buffer> {
    const content = await this.repeating(async () => {
      const chunks: Uint8Array[] = [];
      for await (const { part } of this.#artifacts.downloadArtifact({ owner: this.owner, artifactId })) {
        if (part.case === "chunk") chunks.push(part.value);
      }
      return Buffer.concat(chunks);
    });

    if (createHash("sha256").update(content).digest("hex") === sha256) return content;
    throw new CountersignError("INTERNAL", `The file ${artifactId} has arrived damaged. Read it again.`);
  }

  /** Saves it in the folder under the site's name for it, and gives its path. A name that is taken gets a number. */
  async save(file: Artifact, folder: string): Promise<string> {
    const [content, { name, ext }] = [await this.read(file), parse(file.name || "file")];
    await mkdir(folder, { recursive: true });
    for (let number = 1; ; number++) {
      const path = join(folder, `${name}${number > 1 ? `-${number}` : ""}${ext}`);
      try {
        await writeFile(path, content, { flag: "wx" });
        return path;
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
      }
    }
  }
}
