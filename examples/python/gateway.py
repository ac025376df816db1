"""A gateway that presses one button for an agent, and collects the approval itself. See ../README.md."""

import argparse
import hashlib
import json
import re
import sys
import uuid
from pathlib import Path

import grpc
from google.protobuf import json_format

from countersign.v1 import approval_service_pb2 as approval
from countersign.v1 import browser_service_pb2 as browser
from countersign.v1.action_pb2 import Action, Click, Navigate
from countersign.v1.approval_service_pb2_grpc import ApprovalServiceStub
from countersign.v1.browser_service_pb2_grpc import BrowserServiceStub
from countersign.v1.invocation_pb2 import Dispatch, Invocation, InvocationState, Owner


def connect(broker: str, identity: Path) -> grpc.Channel:
    files = ((identity / name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem"))
    return grpc.secure_channel(broker, grpc.ssl_channel_credentials(*files))


def decide(approver: ApprovalServiceStub, waiting: Invocation, person: str) -> None:
    """Shows the action to the person, and passes on their answer with the hash of what they saw."""
    shown = json_format.MessageToDict(waiting.prepared, preserving_proto_field_name=True)
    canonical = json.dumps(shown, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = hashlib.sha256(f"countersign.action.v1\n{canonical}".encode()).hexdigest()
    # As JSON, because the page wrote this text and must not steer the terminal.
    print(json.dumps(shown["binding"], indent=2), "Approve? [y/N]", sep="\n", flush=True)
    if sys.stdin.readline().strip() == "y":
        approver.Approve(approval.ApproveRequest(action_id=waiting.action_id, action_hash=digest, person=person))
    else:
        approver.Deny(approval.DenyRequest(action_id=waiting.action_id, person=person))


def press(agent: BrowserServiceStub, approver: ApprovalServiceStub, url: str, button: str, person: str) -> Invocation:
    owner = Owner(actor_id=person)
    session = agent.OpenSession(browser.OpenSessionRequest(owner=owner)).session.session_id

    def request(action: Action) -> browser.ActRequest:
        return browser.ActRequest(owner=owner, session_id=session, request_id=str(uuid.uuid4()), action=action)

    try:
        loaded = agent.Act(request(Action(navigate=Navigate(url=url))))
        if loaded.invocation.state != InvocationState.INVOCATION_STATE_SUCCEEDED:
            return loaded.invocation
        # A model would choose the ref from this snapshot.
        line = rf'^ *- button "{re.escape(button)}" .*?\[ref=(\w+)\]'
        found = re.search(line, loaded.observation.snapshot, re.MULTILINE)
        if not found:
            sys.exit(f"The page has no button {button!r}.")
        click = request(Action(click=Click(ref=found[1])))
        invocation = agent.Act(click).invocation
        if invocation.state == InvocationState.INVOCATION_STATE_PREPARED:
            decide(approver, invocation, person)
        # The request id is the same, so this clicks at most once, however often it is sent.
        invocation = agent.Act(click).invocation
        # Under `approval = "write"` the click has asked nobody, and what it would send is held.
        for write in invocation.outcome.held_action_ids[:]:
            waiting = agent.GetAction(browser.GetActionRequest(owner=owner, action_id=write)).invocation
            if waiting.state == InvocationState.INVOCATION_STATE_PREPARED:
                decide(approver, waiting, person)
            # Approval sends it. This only waits for the site's answer.
            invocation = agent.ExecuteAction(browser.ExecuteActionRequest(owner=owner, action_id=write)).invocation
            if invocation.state != InvocationState.INVOCATION_STATE_SUCCEEDED:
                break
        return invocation
    finally:
        agent.CloseSession(browser.CloseSessionRequest(owner=owner, session_id=session))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("broker", "identities", "person", "url", "button"):
        parser.add_argument(name)
    args = parser.parse_args()
    agent = BrowserServiceStub(connect(args.broker, Path(args.identities, "agent")))
    approver = ApprovalServiceStub(connect(args.broker, Path(args.identities, "approver")))
    ended = press(agent, approver, args.url, args.button, args.person)
    result = {
        "state": InvocationState.Name(ended.state).removeprefix("INVOCATION_STATE_"),
        "dispatch": Dispatch.Name(ended.outcome.dispatch).removeprefix("DISPATCH_"),
        "answers": [write.status for write in ended.outcome.writes],
        "problem": ended.outcome.failure.message,
    }
    print(json.dumps(result))
    sys.exit(ended.state != InvocationState.INVOCATION_STATE_SUCCEEDED)


if __name__ == "__main__":
    main()
