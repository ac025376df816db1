"""Runs the tutorial as it is written but for its port, and has the binary check each recipe's configuration."""

import os
import re
import signal
import socket
import subprocess
import tempfile
import unittest
from contextlib import suppress
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PROGRAM = Path(os.environ["COUNTERSIGN_PROGRAM"])
END = "-- end of a block --"


def blocks(text, language):
    return re.findall(rf"^```({language})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def stop_group(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGTERM)


class Manual(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        path = f"{PROGRAM.parent}:{os.environ['PATH']}"
        self.settings = {**os.environ, "PATH": path, "COUNTERSIGN_HOME": str(self.folder), "COUNTERSIGN_LOG": "warn"}

    def test_the_tutorial_prints_what_it_shows(self):
        # Bound and not listening, so that the port stays ours and the shop can still take it.
        reserved = self.enterContext(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        found = blocks((DOCS / "tutorial.md").read_text().replace(":3000", f":{reserved.getsockname()[1]}"), "sh|text")

        script = "".join(body if kind == "sh" else f"echo '{END}'\n" for kind, body in found)
        # A pipe would be held open by the background jobs of a script that failed.
        log = self.enterContext(tempfile.TemporaryFile("w+"))
        command = ["bash", "-eu", "-c", script]
        shell = subprocess.Popen(command, env=self.settings, cwd=self.folder, stdout=log, process_group=0)
        self.addCleanup(stop_group, shell.pid)
        shell.wait(timeout=120)
        log.seek(0)
        printed = log.read()

        self.assertEqual(shell.returncode, 0, printed)
        shown = [body for kind, body in found if kind == "text"]
        for lines, output in zip(shown, printed.split(END)[:-1], strict=True):
            for line in lines.splitlines():
                self.assertRegex(output, re.escape(line).replace("…", ".*"))

    def test_each_whole_configuration_is_accepted(self):
        for page in ("recipes.md", "scripts.md"):
            for _, config in blocks((DOCS / page).read_text(), "toml"):
                (self.folder / "config.toml").write_text(config)
                checked = subprocess.run([PROGRAM, "policy", "check"], env=self.settings, capture_output=True)
                self.assertEqual(checked.returncode, 0, checked)


if __name__ == "__main__":
    unittest.main()
