"""Runs the README's grpcurl example as it is written, but for the addresses of the broker and the site."""

import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from rig import Home, open_shop

README = Path(__file__).parent.parent / "README.md"


class Readme(unittest.TestCase):
    def test_the_grpcurl_example_follows_a_link_and_closes_its_session(self) -> None:
        shop = self.enterContext(open_shop(("127.0.0.1", 0)))
        home = Home(Path(self.enterContext(tempfile.TemporaryDirectory())))
        _, broker = self.enterContext(home.service("up", "--listen", "127.0.0.1:0", "--allow", shop.origin))

        blocks = re.findall(r"^```sh\n(.*?)^```", README.read_text(), re.MULTILINE | re.DOTALL)
        [example] = [block for block in blocks if "grpcurl" in block]
        for written, ours in [("127.0.0.1:7443", broker), ("https://example.com", shop.origin)]:
            self.assertIn(written, example)
            example = example.replace(written, ours)

        command = ["bash", "-euo", "pipefail", "-c", example]
        ran = subprocess.run(command, env=home.environment, capture_output=True, text=True, timeout=120, check=False)

        self.assertEqual((ran.returncode, ran.stderr), (0, ""))
        self.assertEqual(ran.stdout.count("INVOCATION_STATE_SUCCEEDED"), 2, ran.stdout)
        self.assertIn("SESSION_STATE_CLOSED", ran.stdout)
        self.assertEqual([path for path in shop.visits if path != "/favicon.ico"], ["/", "/account"])


if __name__ == "__main__":
    unittest.main()
