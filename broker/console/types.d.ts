// The parts of countersign.v1 that the console reads, as protobuf's JSON mapping gives them. Times are RFC 3339, bytes
// are base64, and an enum is the name of its value.

export interface Identity {
  name: string;
  role: "approver" | "admin";
  tenant: string;
  /** The broker's clock. */
  now: string;
}

/** What a view is given. `signal` aborts when the person leaves it. */
export interface Visit {
  identity: Identity;
  /** The id in the address, or "". */
  id: string;
  signal: AbortSignal;
}

export interface Failure {
  reason: string;
  message: string;
}

export interface Field {
  label: string;
  value: string;
  hidden: boolean;
  note?: string;
  caption?: string;
}

export interface Artifact {
  artifact_id: string;
  name: string;
  media_type: string;
  size: number;
  sha256: string;
}

export interface RequestSummary {
  method: string;
  url: string;
  media_type: string;
  fields: Field[];
  body: string;
  truncated: boolean;
  reason: string;
  shape?: { digest: string };
}

export interface FieldChange {
  label: string;
  old_value: string;
  new_value: string;
}

export interface WriteDetails {
  cause?: { dialog?: { message: string } };
  further_requests: RequestSummary[];
  changes: FieldChange[];
  account: string;
  repeats?: { action_id: string; sent: boolean; decide_time?: string };
  may_escape: boolean;
}

export interface Write {
  method: string;
  url: string;
  state: string;
  status: number;
  location: string;
}

/** What is put into one field. */
export interface Entry {
  fill?: { text: string; submit: boolean; secret: string };
  select?: { values: string[] };
  check?: { checked: boolean };
}

export interface Binding {
  action?: Entry & {
    click?: object;
    press?: object;
    download?: object;
    drop?: { items: { media_type: string; text: string }[] };
    fill_form?: { fields: Entry[] };
    dialog?: { accept: boolean; prompt_text?: string };
  };
  request?: RequestSummary;
  write?: WriteDetails;
  origin: string;
  url: string;
  title: string;
  elements: { role: string; name: string; origin: string; destination: string }[];
  dialog?: { type: string; message: string; default_prompt: string };
  artifacts: Artifact[];
  resubmits: boolean;
  evidence?: { context: string; fields: Field[]; amounts: string[]; pinned: string[]; truncated: boolean };
}

/** An agent, and the person for whom it acts. */
export interface Asker {
  agent: string;
  owner?: { actor_id: string };
  profile: string;
  session_id: string;
}

export interface Outcome {
  dispatch: string;
  failure?: Failure;
  writes: Write[];
  writes_left_out: number;
  page_message: string;
  no_write_sent: boolean;
  withheld: RequestSummary[];
  downloads: Artifact[];
}

export interface Invocation {
  action_id: string;
  state: string;
  summary: string;
  prepared: Asker & { expire_time: string; binding: Binding };
  action_hash: string;
  approval_required: boolean;
  approval?: Approval;
  endorsements: Approval[];
  escalation?: { approvers: number; passkey: boolean };
  ask_reason: string;
  grant_offer?: { covers: string; session_only: boolean };
  outcome?: Outcome;
  late_outcome?: Outcome;
  create_time: string;
  accept_time?: string;
  end_time?: string;
  revision: number;
  page_change: string;
  picture?: Artifact;
}

export interface Session extends Asker {
  state: string;
  host: string;
  controller: string;
  handoff?: { prompt: string; holder: string; expire_time: string };
  create_time: string;
  expire_time: string;
  end_time?: string;
  end_cause?: Failure;
  interrupted: boolean;
  help?: { prompt: string; request_time: string; state: string; principal: string; change_time: string };
  revision: number;
  activity?: {
    host_connected: boolean;
    summary: string;
    start_time?: string;
    url: string;
    title: string;
    last_failure?: Failure;
  };
}

export interface Approval {
  approver: string;
  person: string;
  standing: boolean;
  rules: string;
  grant?: Grant;
  passkey?: object;
}

export interface Grant {
  grant_id: string;
  covers: string;
  profile: string;
  agent: string;
  actor_id: string;
  session_id: string;
  approver: string;
  person: string;
  create_time: string;
  uses: number;
  max_uses: number;
}

export interface Budget {
  profile: string;
  rule: number;
  request: string;
  field: string;
  currency: string;
  each: string;
  sum: string;
  period?: string;
  spent: string;
  in_doubt: boolean;
}

export interface Passkey {
  passkey_id: string;
  holder: string;
  label: string;
  create_time: string;
  credential_id: string;
}

export interface Host {
  name: string;
  info?: { version: string; capacity: number; browser: string; isolation: string; chromium_sandbox: boolean };
  sessions: number;
  connect_time?: string;
  draining: boolean;
}

export interface Profile {
  name: string;
  storage: string;
  network: string;
  origins: string[];
  approval: string;
  dry_run: boolean;
  attached?: { ready: boolean; problem: string; browsers: { person: string; state: string }[] };
}

export interface Target {
  name: string;
  ready: boolean;
  problem: string;
  hosts: Host[];
  profiles: Profile[];
}

export interface AuditEntry {
  sequence: number;
  time: string;
  event: string;
  principal: string;
  profile: string;
  session_id: string;
  action_id: string;
  details: Record<string, string>;
  hash: string;
}

export interface Frame {
  jpeg: string;
  width: number;
  height: number;
  url: string;
  title: string;
  dialog?: string;
  trouble: string;
}

/** In shares of a picture's width and height. */
export interface Region {
  left: number;
  top: number;
  right: number;
  bottom: number;
}

export type HumanInput =
  | { pointer: { phase: string; x: number; y: number } & Record<string, string | number> }
  | { key: { down: boolean; key: string; code: string; key_code: number; modifiers: number } }
  | { text: string }
  | { accept_dialog: boolean };

/** The answer of each unary method. */
export interface Answers {
  GetApproval: { invocation: Invocation };
  PreviewApproval: { preview: { jpeg: string; element?: Region } };
  Approve: { invocation: Invocation };
  ListGrants: { grants: Grant[]; next_page_token: string };
  RevokeGrant: object;
  ListBudgets: { budgets: Budget[] };
  ListPasskeys: { passkeys: Passkey[] };
  RemovePasskey: object;
  GetReceipt: { receipt: string };
  Deny: { invocation: Invocation };
  SurveySessions: { sessions: Session[]; next_page_token: string; targets: Target[] };
  GetTimeline: { session: Session; invocations: Invocation[]; next_page_token: string };
  ControlSession: { session: Session };
  SendInput: object;
  SearchAudit: { entries: AuditEntry[]; next_page_token: string; pruned_time?: string; head_sequence: number };
  VerifyAudit: { intact: boolean; problem: string; entries: number };
}

/** The items of each streaming method. */
export interface Items {
  WatchApprovals: { invocations: Invocation[]; help_requests: Session[]; stalled_help_requests: Session[] };
  WatchScreen: { frame: Frame };
  ReadAudit: { entries: AuditEntry[] };
}
