"""Approved browser actions for AI agents, run at most once.

The generated messages are in `countersign.v1`. Each call blocks, and clients may be shared between threads.
"""

from ._agent import Agent
from ._approver import Approver
from ._errors import ActionFailedError, ApprovalPendingError, CountersignError, NotRunError, OutcomeUnknownError
from ._local import LocalBroker, local_broker
from ._session import Session
from ._step import Step

__all__ = [
    "ActionFailedError",
    "Agent",
    "ApprovalPendingError",
    "Approver",
    "CountersignError",
    "LocalBroker",
    "NotRunError",
    "OutcomeUnknownError",
    "Session",
    "Step",
    "local_broker",
]
