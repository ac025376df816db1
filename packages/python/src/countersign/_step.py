"""What became of an action and of the writes that it caused."""

from dataclasses import dataclass, field

from .v1 import invocation_pb2 as v1
from .v1.artifact_pb2 import Artifact
from .v1.observation_pb2 import VIEW_CHANGES, Observation

# In the order in which one of several writes decides the step's state.
UNFINISHED = [
    v1.INVOCATION_STATE_PREPARED,
    v1.INVOCATION_STATE_ACCEPTED,
    v1.INVOCATION_STATE_UNKNOWN,
    v1.INVOCATION_STATE_FAILED,
    v1.INVOCATION_STATE_CANCELED,
]


@dataclass
class Step:
    """The answer to an action. All text in it may come from the page, and is untrusted."""

    invocation: v1.Invocation
    replayed: bool = False
    """The action had ended before, and this is its stored result."""
    held: list[v1.Invocation] = field(default_factory=list)
    """The records of the writes that were held for it."""
    observations: list[Observation] = field(default_factory=list)
    """The page afterwards. Each after the first holds what a released write changed."""

    @property
    def decisive(self) -> v1.Invocation:
        """The action, unless it has succeeded and one of its writes has not."""
        if self.invocation.state != v1.INVOCATION_STATE_SUCCEEDED:
            return self.invocation
        return next((it for state in UNFINISHED for it in self.held if it.state == state), self.invocation)

    @property
    def writes(self) -> list[v1.Write]:
        """Each with the site's answer. A step succeeds whatever the `status` is, so look at that."""
        return [write for outcome in self._outcomes for write in outcome.writes]

    @property
    def downloads(self) -> list[Artifact]:
        """The files that it yielded, for `Agent.read` and `Agent.save`."""
        return [file for outcome in self._outcomes for file in outcome.downloads]

    @property
    def page_message(self) -> str:
        """What the page said after the last write, such as "Order placed"."""
        return next((it.page_message for it in reversed(self._outcomes) if it.page_message), "")

    @property
    def snapshot(self) -> str:
        """A new page whole, or else the lines that have changed."""
        return "\n".join(page.snapshot for page in self.observations if page.snapshot)

    @property
    def script_result(self) -> str | None:
        """What `Session.evaluate` has returned: JSON, or `undefined`."""
        return next((it.script_result for it in reversed(self.observations) if it.HasField("script_result")), None)

    @property
    def ran(self) -> bool | None:
        """Whether the input or a write went out. `None` if that is not known."""
        own = _ran(self.decisive)
        approved = [self.invocation] if self.invocation.HasField("approval") else []
        others = [_ran(it) for it in self.held + approved]
        if own is not False:
            return own
        return None if None in others else any(others)

    @property
    def _outcomes(self) -> list[v1.Outcome]:
        return [it.outcome for it in (self.invocation, *self.held)]

    def _observed(self, page: Observation) -> None:
        if not page.snapshot_id or any(it.generation == page.generation for it in self.observations):
            return
        if page.view != VIEW_CHANGES:
            if not page.HasField("script_result") and self.script_result is not None:
                page.script_result = self.script_result
            self.observations.clear()
        self.observations.append(page)


def _ran(record: v1.Invocation) -> bool | None:
    # A person's own browser can send a write just as it is canceled.
    if record.late_outcome.dispatch == v1.DISPATCH_MAYBE_DISPATCHED:
        return None
    if not record.HasField("outcome"):
        return False if record.state in (v1.INVOCATION_STATE_PREPARED, v1.INVOCATION_STATE_CANCELED) else None
    if record.outcome.no_write_sent or record.outcome.dispatch == v1.DISPATCH_NOT_DISPATCHED:
        return False
    return True if record.outcome.dispatch == v1.DISPATCH_DISPATCHED else None
