"""Takes one action, and each write that is held for it, through approval to an outcome."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING

from ._connection import REPEATED
from ._errors import ActionFailedError, ApprovalPendingError, CountersignError, NotRunError, OutcomeUnknownError
from ._step import Step
from .v1 import browser_service_pb2 as browser
from .v1 import failure_pb2
from .v1 import invocation_pb2 as v1

if TYPE_CHECKING:
    from ._agent import Agent

OnCard = Callable[[v1.Invocation], object]

MOST_WRITES = 200
"""Any beyond these still wait in the approver's list."""


class Run:
    """Every call that it makes can be repeated, so `finish` can be too."""

    def __init__(self, agent: "Agent", request: browser.ActRequest, on_card: OnCard | None, *, is_new: bool) -> None:
        self._agent, self._request, self._on_card = agent, request, on_card
        self._may_be_repeat = not is_new
        self._announced: set[str] = set()
        self._step: Step | None = None

    def finish(self, approval_wait: float) -> Step:
        deadline = time.monotonic() + approval_wait
        may_be_repeat, self._may_be_repeat = self._may_be_repeat, True
        try:
            step = self._step = self._step or self._start()
            self._follow(step, deadline)
        except CountersignError as error:
            error.details["request_id"] = self._request.request_id
            if self._step or _is_doubtful(error, may_be_repeat):
                raise OutcomeUnknownError(error, self.finish) from error
            raise NotRunError(error.reason, str(error), error.details) from None

        if step.decisive.state != v1.INVOCATION_STATE_SUCCEEDED:
            raise self._error_of(step)
        return step

    def _start(self) -> Step:
        answer = self._agent._repeating(self._agent._browser.Act, self._request)
        step = Step(answer.invocation, answer.replayed)
        step._observed(answer.observation)
        return step

    def _follow(self, step: Step, deadline: float) -> None:
        if step.invocation.state in (v1.INVOCATION_STATE_PREPARED, v1.INVOCATION_STATE_ACCEPTED):
            step.invocation = self._settle(step, step.invocation.action_id, deadline)

        queue = list(step.invocation.outcome.held_action_ids)
        held: list[v1.Invocation] = []
        while len(held) < min(len(queue), MOST_WRITES):
            held.append(self._settle_write(step, queue[len(held)], deadline))
            queue += [it for it in held[-1].outcome.held_action_ids if it not in queue]
        step.held = held

    def _settle_write(self, step: Step, action_id: str, deadline: float) -> v1.Invocation:
        try:
            return self._settle(step, action_id, deadline)
        except CountersignError as error:
            was_known = action_id in self._announced or any(it.action_id == action_id for it in step.held)
            if error.reason != "NOT_FOUND" or was_known:
                raise
        # Nobody can approve a write that has no record, so the host has aborted it.
        why = "The broker could not record a write of the page, so it was not sent."
        failure = failure_pb2.Failure(reason=failure_pb2.REASON_BUSY, message=why)
        outcome = v1.Outcome(dispatch=v1.DISPATCH_NOT_DISPATCHED, failure=failure)
        return v1.Invocation(action_id=action_id, state=v1.INVOCATION_STATE_CANCELED, outcome=outcome)

    def _settle(self, step: Step, action_id: str, deadline: float) -> v1.Invocation:
        """The record once it has ended, or as it waits when the time is up."""
        agent, wait = self._agent, 0.0
        while True:
            request = browser.ExecuteActionRequest(owner=agent.owner, action_id=action_id)
            request.approval_wait.FromTimedelta(timedelta(seconds=wait))
            try:
                answer = agent._repeating(agent._browser.ExecuteAction, request)
                step._observed(answer.observation)
                return answer.invocation
            except CountersignError as error:
                if error.reason != "APPROVAL_REQUIRED":
                    raise

            record = agent.action(action_id)
            is_undecided = record.state == v1.INVOCATION_STATE_PREPARED and not record.HasField("approval")
            if is_undecided and time.monotonic() >= deadline and action_id in self._announced:
                return record
            if is_undecided and action_id not in self._announced:
                self._announced.add(action_id)
                if self._on_card:
                    self._on_card(record)
            wait = min(max(0.0, deadline - time.monotonic()), 3600)

    def _error_of(self, step: Step) -> CountersignError:
        record, failure = step.decisive, step.decisive.outcome.failure
        details = {**failure.details, "action_id": record.action_id, "request_id": self._request.request_id}
        # A reason of a later version has no name here.
        known = failure_pb2.Reason.DESCRIPTOR.values_by_number.get(failure.reason or failure_pb2.REASON_INTERNAL)
        reason = known.name.removeprefix("REASON_") if known else "INTERNAL"

        error: CountersignError
        if record.state == v1.INVOCATION_STATE_PREPARED:
            waits = CountersignError("APPROVAL_REQUIRED", f"A person has yet to decide: {record.summary}", details)
            error = ApprovalPendingError(waits, self.finish)
        elif step.ran is None:
            doubt = CountersignError(reason, failure.message or "The action may have run.", details)
            error = OutcomeUnknownError(doubt, self.finish)
        else:
            error = (ActionFailedError if step.ran else NotRunError)(reason, failure.message, details)
        error.step = step
        return error


def _is_doubtful(error: CountersignError, may_be_repeat: bool) -> bool:
    """Whether an error of `Act` can have come after some attempt was accepted."""
    details = error.details
    if error.reason == "CONFLICT":
        return False
    if error.reason in ("BROKER_UNAVAILABLE", "INTERNAL") or "action_id" in details:
        return True
    # These are given without a look at the request id, and say nothing about an earlier attempt.
    is_blind = (
        error.reason in ("BUSY", "UNAUTHENTICATED", "STORE_FULL")
        or details.get("cause") in ("revoked", "suspended", "restored")
        or details.get("missing") == "session"
    )
    return is_blind and (may_be_repeat or REPEATED in details)
