// Approved browser actions for AI agents, run at most once. The generated messages are under "countersign/v1/".

export { Agent, type AgentOptions, type SessionOptions } from "./agent.js";
export { Approver } from "./approver.js";
export type { ConnectOptions } from "./connection.js";
export {
  ActionFailedError,
  ApprovalPendingError,
  CountersignError,
  NotRunError,
  OutcomeUnknownError,
} from "./errors.js";
export type { Artifact } from "./generated/countersign/v1/artifact_pb.js";
export type { Invocation, Write } from "./generated/countersign/v1/invocation_pb.js";
export type { Observation } from "./generated/countersign/v1/observation_pb.js";
export { type LocalBroker, type LocalOptions, localBroker } from "./local.js";
export { type ActOptions, type Action, Session, type Target } from "./session.js";
export { Step } from "./step.js";
