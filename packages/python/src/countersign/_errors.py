"""The errors. The class of an action's error says whether it ran, and so whether it may be done again."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._step import Step


class CountersignError(Exception):
    """A call has failed. An action raises only the four subclasses. The message may quote the page."""

    def __init__(self, reason: str, message: str, details: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        """Such as `DENIED` or `STALE`."""
        self.details = dict(details or {})
        self.step: Step | None = None
        """The action's record, if the broker has answered with one."""


class NotRunError(CountersignError):
    """Nothing was sent to the site: the action was refused, denied, or left to expire."""


class ActionFailedError(CountersignError):
    """Input or a write did go out, and the action did not do its whole job. Look before you repeat it."""


class _UnsettledError(CountersignError):
    def __init__(self, cause: CountersignError, resume: Callable[[float], "Step"]) -> None:
        super().__init__(cause.reason, str(cause), cause.details)
        self._resume = resume

    def resume(self, approval_wait: float = 0) -> "Step":
        """Asks again what became of the action, waiting so many seconds for a person. It never runs twice."""
        return self._resume(approval_wait)


class ApprovalPendingError(_UnsettledError):
    """Nobody has decided yet. Approval may still send the write, so `resume` it and do not repeat it."""


class OutcomeUnknownError(_UnsettledError):
    """It may have run. `resume` can settle that once the broker is back. Never start it afresh."""
