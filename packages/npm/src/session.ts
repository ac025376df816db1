// One browser.

import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { basename } from "node:path";

import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";

import type { Agent, SessionOptions } from "./agent.js";
import { required } from "./errors.js";
import { type ActionSchema, MouseButton } from "./generated/countersign/v1/action_pb.js";
import type { Artifact } from "./generated/countersign/v1/artifact_pb.js";
import { ActRequestSchema } from "./generated/countersign/v1/browser_service_pb.js";
import type { Owner } from "./generated/countersign/v1/invocation_pb.js";
import { type Observation, View } from "./generated/countersign/v1/observation_pb.js";
import type { Session as SessionRecord } from "./generated/countersign/v1/session_pb.js";
import { Run } from "./run.js";
import type { Step } from "./step.js";

/** A little longer than a card lasts by default, so that an action ends with a decision or an expiry. */
const APPROVAL_WAIT = 330_000;
const BUTTONS = { left: MouseButton.LEFT, right: MouseButton.RIGHT, middle: MouseButton.MIDDLE };
const VIEWS = {
  full: View.FULL,
  interactive: View.INTERACTIVE,
  text: View.TEXT,
  changes: View.CHANGES,
  summary: View.SUMMARY,
};

/** A ref from a snapshot, a selector, or a point of the newest screenshot. */
export type Target = string | [x: number, y: number];
/** Such as `{ case: "emulate", value: { colorScheme: "dark" } }`. */
export type Action = NonNullable<MessageInitShape<typeof ActionSchema>["kind"]>;

export interface ActOptions {
  /** Names the action in its session. The same call again, from any process, gives the first one's outcome. */
  requestId?: string;
  /** Milliseconds to wait for a person, in place of the session's. */
  approvalWait?: number;
}

interface ClickOptions extends ActOptions {
  button?: keyof typeof BUTTONS;
  double?: boolean;
  modifiers?: ("Alt" | "Control" | "Meta" | "Shift")[];
}

interface ObserveOptions {
  view?: keyof typeof VIEWS;
  target?: string;
  find?: string;
  depth?: number;
  cursor?: string;
}

/** An action gives its `Step` if it has succeeded, and otherwise throws an error that says whether it ran. */
export class Session {
  readonly #named: { owner: Owner; sessionId: string };

  constructor(
    readonly agent: Agent,
    readonly id: string,
    private readonly options: SessionOptions,
  ) {
    this.#named = { owner: agent.owner, sessionId: id };
  }

  /** Ends the browser. What still waits for approval is not sent. */
  async close(): Promise<void> {
    await this.agent.repeating(() => this.agent.browser.closeSession(this.#named));
  }

  /** Reads the selected tab. A long page is `truncated`, and its `nextCursor` leads on. */
  async observe({ view = "full", target, ...rest }: ObserveOptions = {}): Promise<Observation> {
    const request = { ...this.#named, options: { view: VIEWS[view], ref: target, ...rest } };
    return required((await this.agent.repeating(() => this.agent.browser.observe(request))).observation);
  }

  /** A PNG. With `refs`, each control's ref is drawn on it. */
  async screenshot({ target, ...rest }: { target?: string; fullPage?: boolean; refs?: boolean } = {}): Promise<Buffer> {
    const request = { ...this.#named, options: { ref: target, ...rest } };
    const { screenshot } = await this.agent.repeating(() => this.agent.browser.takeScreenshot(request));
    return this.agent.read(required(screenshot?.artifact));
  }

  /** Its record, which tells who has the browser. */
  async status(): Promise<SessionRecord> {
    return required((await this.agent.repeating(() => this.agent.browser.getSession(this.#named))).session);
  }

  /** Hands the browser to a person, as for a sign-in. */
  async requestHelp(prompt: string): Promise<void> {
    await this.agent.repeating(() => this.agent.browser.requestHandoff({ ...this.#named, prompt }));
  }

  /** Takes the browser back once the person has let go. Observe before the next action. */
  async takeBack(): Promise<void> {
    await this.agent.repeating(() => this.agent.browser.resumeSession(this.#named));
  }

  /** Runs any action of the protocol. */
  act(kind: Action, { requestId, approvalWait }: ActOptions = {}): Promise<Step> {
    const request = create(ActRequestSchema, {
      ...this.#named,
      requestId: requestId || randomUUID(),
      action: { kind },
    });
    const run = new Run(this.agent, request, this.options.onCard, Boolean(requestId));
    return run.finish(approvalWait ?? this.options.approvalWait ?? APPROVAL_WAIT);
  }

  /** Loads a whole http or https URL. */
  navigate(url: string, options?: ActOptions): Promise<Step> {
    return this.act({ case: "navigate", value: { url } }, options);
  }

  back(options?: ActOptions): Promise<Step> {
    return this.act({ case: "back", value: {} }, options);
  }

  forward(options?: ActOptions): Promise<Step> {
    return this.act({ case: "forward", value: {} }, options);
  }

  reload(options?: ActOptions): Promise<Step> {
    return this.act({ case: "reload", value: {} }, options);
  }

  click(target: Target, { button = "left", double, modifiers, ...options }: ClickOptions = {}): Promise<Step> {
    const value = { ref: String(target), button: BUTTONS[button], double, modifiers };
    return this.act({ case: "click", value }, options);
  }

  /** Replaces a field's content. With `submit`, presses Enter afterwards. */
  fill(ref: string, text: string, options: ActOptions & { submit?: boolean } = {}): Promise<Step> {
    return this.act({ case: "fill", value: { ref, text, submit: options.submit } }, options);
  }

  /** Fills in the secret that the host keeps under this name. */
  fillSecret(ref: string, secret: string, options: ActOptions & { submit?: boolean } = {}): Promise<Step> {
    return this.act({ case: "fill", value: { ref, secret, submit: options.submit } }, options);
  }

  /** Types one line at the caret of the field that has the focus. */
  type(text: string, options?: ActOptions): Promise<Step> {
    return this.act({ case: "type", value: { text } }, options);
  }

  /** Presses a key or chord, such as `Enter` or `Control+a`. */
  press(key: string, options: ActOptions & { target?: string } = {}): Promise<Step> {
    return this.act({ case: "press", value: { key, ref: options.target } }, options);
  }

  /** Chooses options by label or value. */
  select(ref: string, values: string | string[], options?: ActOptions): Promise<Step> {
    return this.act({ case: "select", value: { ref, values: [values].flat() } }, options);
  }

  /** Sets a checkbox, radio button or switch. */
  check(ref: string, checked = true, options?: ActOptions): Promise<Step> {
    return this.act({ case: "check", value: { ref, checked } }, options);
  }

  hover(target: Target, options?: ActOptions): Promise<Step> {
    return this.act({ case: "hover", value: { ref: String(target) } }, options);
  }

  drag(start: Target, end: Target, options?: ActOptions): Promise<Step> {
    return this.act({ case: "drag", value: { fromRef: String(start), toRef: String(end) } }, options);
  }

  /** Turns the wheel by so many pixels. With a target and no distance, brings that into view. */
  scroll(options: ActOptions & { target?: Target; right?: number; down?: number }): Promise<Step> {
    const value = { ref: String(options.target ?? ""), deltaX: options.right, deltaY: options.down };
    return this.act({ case: "scroll", value }, options);
  }

  /** The text answers a prompt. */
  answerDialog(accept: boolean, options: ActOptions & { text?: string } = {}): Promise<Step> {
    return this.act({ case: "dialog", value: { accept, promptText: options.text } }, options);
  }

  /** Waits at most `timeout` milliseconds for one text to show and another to go. With neither, waits that long. */
  wait({ text, gone, timeout = 5000 }: { text?: string; gone?: string; timeout?: number }): Promise<Step> {
    return this.act({ case: "wait", value: { text, textGone: gone, duration: durationFromMs(timeout) } });
  }

  openTab(url = "", options?: ActOptions): Promise<Step> {
    return this.act({ case: "openTab", value: { url } }, options);
  }

  /** An observation's `tabs` have the ids. */
  selectTab(tabId: string, options?: ActOptions): Promise<Step> {
    return this.act({ case: "selectTab", value: { tabId } }, options);
  }

  /** By default the selected one. */
  closeTab(tabId = "", options?: ActOptions): Promise<Step> {
    return this.act({ case: "closeTab", value: { tabId } }, options);
  }

  /** Gives files to an input or a chooser. With a `requestId`, pass the same ones from `Agent.store`, not paths. */
  async upload(ref: string, files: (string | Artifact)[], options?: ActOptions): Promise<Step> {
    const artifactIds: string[] = [];
    for (const file of files) {
      const stored = typeof file === "string" ? await this.agent.store(basename(file), await readFile(file)) : file;
      artifactIds.push(stored.artifactId);
    }
    return this.act({ case: "upload", value: { ref, artifactIds } }, options);
  }

  /** Clicks, and fails unless that yields a file. It is in the step's `downloads`. */
  download(ref: string, options?: ActOptions): Promise<Step> {
    return this.act({ case: "download", value: { ref } }, options);
  }

  /** Runs a JavaScript function, if the profile sets `evaluate`. See `Step.scriptResult`. */
  evaluate(script: string, options: ActOptions & { target?: string } = {}): Promise<Step> {
    return this.act({ case: "evaluate", value: { function: script, ref: options.target } }, options);
  }
}
