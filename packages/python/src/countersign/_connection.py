"""A mutual-TLS channel to the broker, and the one place that decides whether a call is sent again."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar, cast

import grpc
from google.rpc.error_details_pb2 import ErrorInfo  # type: ignore[import-untyped]
from grpc_status import rpc_status

from ._errors import CountersignError

Request = TypeVar("Request")
Response = TypeVar("Response")
StrPath = str | os.PathLike[str]

REPEATED = "repeated"
RETRY_PAUSE = 0.2
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A broker that has vanished without a word must not leave a call waiting for ever.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_http_proxy", 0),
]


def usual_home() -> Path:
    """The folder that the command line uses."""
    if named := os.environ.get("COUNTERSIGN_HOME"):
        return Path(named)
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/countersign"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "countersign"


class Client:
    """What an agent and an approver have in common."""

    def __init__(self, role: str, broker: str | None, identity: StrPath | None, retry_for: float) -> None:
        folder = Path(identity or usual_home() / "identities" / role)
        try:
            authority, key, chain = ((folder / name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem"))
        except OSError as error:
            why = f"Cannot read the identity: {error}. Run `countersign up`, or name a folder from `countersign join`."
            raise CountersignError("UNAUTHENTICATED", why) from error

        address = broker or os.environ.get("COUNTERSIGN_BROKER") or _recorded_address(folder)
        credentials = grpc.ssl_channel_credentials(authority, key, chain)
        self.channel = grpc.secure_channel(address, credentials, CHANNEL_OPTIONS)
        """For the generated stubs in `countersign.v1`."""
        self._retry_for = retry_for

    def close(self) -> None:
        """Closes the connection. Sessions stay open on the broker."""
        self.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repeating(self, method: Callable[[Request], Response], request: Request) -> Response:
        """Sends a call whose repeat changes nothing, again and unaltered while the broker is out of reach."""
        give_up: float | None = None
        while True:
            try:
                with translated():
                    return method(request)
            except CountersignError as error:
                if give_up is not None:
                    error.details[REPEATED] = "true"
                give_up = give_up or time.monotonic() + self._retry_for
                if error.reason != "BROKER_UNAVAILABLE" or time.monotonic() >= give_up:
                    raise
            time.sleep(RETRY_PAUSE)


@contextmanager
def translated() -> Iterator[None]:
    """Raises a gRPC error as a `CountersignError`."""
    try:
        yield
    except grpc.RpcError as error:
        status, info = rpc_status.from_call(cast(grpc.Call, error)), ErrorInfo()
        if status and any(it.Unpack(info) for it in status.details) and info.domain == "countersign":
            raise CountersignError(info.reason, status.message, info.metadata) from None
        if error.code() == grpc.StatusCode.OUT_OF_RANGE:
            raise CountersignError("INVALID", f"The message is too large: {error.details()}") from None
        raise CountersignError("BROKER_UNAVAILABLE", f"The broker did not answer: {error.details()}") from error


def _recorded_address(identity: Path) -> str:
    for file in (identity / "address", usual_home() / "address"):
        if file.is_file():
            return file.read_text().strip()
    raise CountersignError("BROKER_UNAVAILABLE", "No broker is known. Name one, or run `countersign up`.")
