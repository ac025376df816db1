"""Starts a broker and a host on this machine, for as long as a `with` block lasts."""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ._agent import Agent
from ._approver import Approver
from ._connection import StrPath
from ._errors import CountersignError


class LocalBroker:
    """A running `countersign up`. Its clients close with it."""

    def __init__(self, address: str, home: Path, clients: ExitStack) -> None:
        self.address, self.home, self._clients = address, home, clients

    def agent(self, *, actor: str = "") -> Agent:
        """`actor` is the person for whom it acts."""
        return self._clients.enter_context(Agent(self.address, self.home / "identities/agent", actor=actor))

    def approver(self) -> Approver:
        """For the part of your program that speaks for a person."""
        return self._clients.enter_context(Approver(self.address, self.home / "identities/approver"))


@contextmanager
def local_broker(
    *, allow: Iterable[str] = (), home: StrPath | None = None, config: StrPath | None = None
) -> Iterator[LocalBroker]:
    """`allow` lists private origins that the browser may reach. Without a `home`, nothing is kept afterwards.

    Without a `config` file it takes the home's, and a new home gets one that asks about each write.
    """
    with ExitStack() as stack:
        folder = Path(home or stack.enter_context(tempfile.TemporaryDirectory(prefix="countersign-"))).absolute()
        program, settings = _program(), {"COUNTERSIGN_LOG": "warn", **os.environ, "COUNTERSIGN_HOME": str(folder)}
        up = [program, "up", "--json", "--while-stdin", "--listen=127.0.0.1:0", *(f"--allow={it}" for it in allow)]
        if config:
            up.append(f"--config={os.fspath(config)}")
        else:
            _answer(subprocess.run([program, "init", "--json"], env=settings, capture_output=True, check=False).stdout)

        # Leaving the block closes its input, at which it stops. In its own session, Ctrl-C reaches only this program.
        pipe = subprocess.PIPE
        process = stack.enter_context(
            subprocess.Popen(up, env=settings, stdin=pipe, stdout=pipe, start_new_session=True)
        )
        ready = _answer(process.stdout.readline() if process.stdout else b"")["ready"]
        yield LocalBroker(ready, folder, stack)


def _program() -> str:
    """The one that `$COUNTERSIGN_PROGRAM` names, or the wheel's own, or the one on the `PATH`."""
    places = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if found := os.environ.get("COUNTERSIGN_PROGRAM") or shutil.which("countersign", path=places):
        return found
    raise CountersignError("NOT_FOUND", "The program `countersign` is missing. Put it on the PATH.")


def _answer(line: bytes) -> dict[str, str]:
    if not line:
        raise CountersignError("BROKER_UNAVAILABLE", "The broker did not start. Run `countersign doctor`.")
    answer = json.loads(line)
    if "error" in answer:
        raise CountersignError(answer["error"]["reason"], answer["error"]["message"])
    return dict(answer)
