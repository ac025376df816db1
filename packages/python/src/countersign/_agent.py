"""An agent's connection: its sessions and its files."""

import hashlib
import itertools
import mimetypes
import uuid
from collections.abc import Iterator
from pathlib import Path

from ._connection import Client, StrPath, translated
from ._errors import CountersignError
from ._run import OnCard
from ._session import Session
from .v1 import artifact_service_pb2 as artifacts
from .v1 import browser_service_pb2 as browser
from .v1.artifact_pb2 import Artifact
from .v1.artifact_service_pb2_grpc import ArtifactServiceStub
from .v1.browser_service_pb2_grpc import BrowserServiceStub
from .v1.invocation_pb2 import Invocation, Owner

CHUNK_BYTES = 256 << 10
APPROVAL_WAIT = 330.0
"""A little longer than a card lasts by default, so that an action ends with a decision or an expiry."""


class Agent(Client):
    """Drives browsers. It cannot approve."""

    def __init__(
        self, broker: str | None = None, identity: StrPath | None = None, *, actor: str = "", retry_for: float = 10
    ) -> None:
        """By default it finds the broker and the identity as the command line does.

        `actor` is the person for whom it acts. A call is repeated for `retry_for` seconds while the broker is away.
        """
        super().__init__("agent", broker, identity, retry_for)
        self.owner = Owner(actor_id=actor)
        self._browser = BrowserServiceStub(self.channel)
        self._artifacts = ArtifactServiceStub(self.channel)

    def open(
        self, profile: str = "default", *, approval_wait: float = APPROVAL_WAIT, on_card: OnCard | None = None
    ) -> Session:
        """Starts a browser. Its actions wait `approval_wait` seconds for a person, after calling `on_card`."""
        request = browser.OpenSessionRequest(owner=self.owner, profile=profile, request_id=str(uuid.uuid4()))
        opened = self._repeating(self._browser.OpenSession, request).session
        return self.session(opened.session_id, approval_wait=approval_wait, on_card=on_card)

    def session(
        self, session_id: str, *, approval_wait: float = APPROVAL_WAIT, on_card: OnCard | None = None
    ) -> Session:
        """A session that this or another process has opened for the same identity and actor."""
        return Session(self, session_id, approval_wait, on_card)

    def action(self, action_id: str) -> Invocation:
        """The record of an action or a held write."""
        request = browser.GetActionRequest(owner=self.owner, action_id=action_id)
        return self._repeating(self._browser.GetAction, request).invocation

    def cancel(self, action_id: str) -> Invocation:
        """Withdraws what waits for approval. The record tells whether that was in time."""
        request = browser.CancelActionRequest(owner=self.owner, action_id=action_id)
        return self._repeating(self._browser.CancelAction, request).invocation

    def store(self, name: str, content: bytes) -> Artifact:
        """Gives the broker a file for `Session.upload`."""
        media_type = mimetypes.guess_type(name)[0] or ""
        header = artifacts.UploadHeader(owner=self.owner, name=name, media_type=media_type, size=len(content))

        def parts() -> Iterator[artifacts.UploadArtifactRequest]:
            yield artifacts.UploadArtifactRequest(header=header)
            for start in range(0, len(content), CHUNK_BYTES):
                yield artifacts.UploadArtifactRequest(chunk=content[start : start + CHUNK_BYTES])

        with translated():
            return self._artifacts.UploadArtifact(parts()).artifact

    def read(self, file: Artifact) -> bytes:
        """The content of a download or a screenshot."""
        request = artifacts.DownloadArtifactRequest(owner=self.owner, artifact_id=file.artifact_id)
        content = self._repeating(
            lambda it: b"".join(part.chunk for part in self._artifacts.DownloadArtifact(it)), request
        )
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise CountersignError("INTERNAL", f"The file {file.artifact_id} has arrived damaged. Read it again.")
        return content

    def save(self, file: Artifact, folder: StrPath) -> Path:
        """Saves it in the folder under the site's name for it. A name that is taken gets a number."""
        content, wanted = self.read(file), Path(folder, Path(file.name).name or "file")
        wanted.parent.mkdir(parents=True, exist_ok=True)
        path, numbers = wanted, itertools.count(2)
        while True:
            try:
                with path.open("xb") as new:
                    new.write(content)
                return path
            except FileExistsError:
                path = wanted.with_stem(f"{wanted.stem}-{next(numbers)}")
