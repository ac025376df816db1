"""An approver's connection. Keep it, and its key, out of the model's reach."""

from collections.abc import Iterator

from ._connection import Client, StrPath, translated
from .v1 import approval_service_pb2 as approval
from .v1.approval_service_pb2_grpc import ApprovalServiceStub
from .v1.invocation_pb2 import Invocation


class Approver(Client):
    """Passes on a person's decisions. A card is an `Invocation`, and its text is untrusted."""

    def __init__(self, broker: str | None = None, identity: StrPath | None = None, *, retry_for: float = 10) -> None:
        """By default it finds the broker and the identity as the command line does."""
        super().__init__("approver", broker, identity, retry_for)
        self._approvals = ApprovalServiceStub(self.channel)

    def pending(self) -> list[Invocation]:
        """The cards that wait, oldest first."""
        return list(self._repeating(self._approvals.ListApprovals, approval.ListApprovalsRequest()).invocations)

    def watch(self) -> Iterator[list[Invocation]]:
        """That list, now and whenever it changes."""
        stream = self._approvals.WatchApprovals(approval.WatchApprovalsRequest())
        try:
            with translated():
                yield from (list(update.invocations) for update in stream)
        finally:
            stream.cancel()

    def approve(self, card: Invocation, *, person: str = "") -> Invocation:
        """Lets exactly what this card shows go, once."""
        request = approval.ApproveRequest(action_id=card.action_id, action_hash=card.action_hash, person=person)
        return self._repeating(self._approvals.Approve, request).invocation

    def deny(self, card: Invocation, reason: str = "", *, person: str = "") -> Invocation:
        """The agent reads the reason."""
        request = approval.DenyRequest(action_id=card.action_id, reason=reason, person=person)
        return self._repeating(self._approvals.Deny, request).invocation

    def console_link(self) -> str:
        """A link that signs its reader in to the web console, once."""
        return self._repeating(self._approvals.CreateConsoleLink, approval.CreateConsoleLinkRequest()).url
