"""Runs both gateways against a real broker and browser. `scripts/check-examples` builds them first."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

HERE = Path(__file__).parent
GATEWAYS = {
    "python": [sys.executable, str(HERE / "python/gateway.py")],
    "typescript": ["node", str(HERE / "typescript/dist/gateway.js")],
}
# The accent shows that the gateway and the broker hash text alike.
CHECKOUT = """<!doctype html><meta charset=utf-8><form method=post><p>Café au lait: $4</p>
<input type=hidden name=item value=coffee><button>Pay</button></form>"""


class Shop(BaseHTTPRequestHandler):
    orders: ClassVar[list[bytes]] = []

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(CHECKOUT.encode())

    def do_POST(self) -> None:
        self.orders.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

    def log_message(self, *_: object) -> None:
        """Keeps the test's output short."""


class Gateways(unittest.TestCase):
    def setUp(self) -> None:
        shop = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Shop))
        threading.Thread(target=shop.serve_forever).start()
        self.addCleanup(shop.shutdown)
        self.url = f"http://127.0.0.1:{shop.server_port}"
        self.home = self.enterContext(tempfile.TemporaryDirectory())
        command = [os.environ["COUNTERSIGN"], "up", "--json", "--listen", "127.0.0.1:0", "--allow", self.url]
        settings = {name: os.environ[name] for name in ("PATH", "COUNTERSIGN_BROWSER") if name in os.environ}
        command += ["--config", str(HERE / "config.toml")]
        settings |= {"COUNTERSIGN_HOME": self.home, "COUNTERSIGN_LOG": "error"}
        up = self.enterContext(subprocess.Popen(command, env=settings, stdout=subprocess.PIPE))
        self.addCleanup(up.terminate)
        assert up.stdout
        said = json.loads(up.stdout.readline())
        self.assertIn("ready", said)
        self.broker: str = said["ready"]

    def test_the_shop_gets_one_order_for_a_yes_and_none_for_a_no(self) -> None:
        cases = [("n", ["CANCELED", "NOT_DISPATCHED"], []), ("y", ["SUCCEEDED", "DISPATCHED"], [b"item=coffee"])]
        for language, gateway in GATEWAYS.items():
            for answer, ending, orders in cases:
                with self.subTest(language=language, answer=answer):
                    Shop.orders.clear()
                    command = [*gateway, self.broker, f"{self.home}/identities", "ana", self.url, "Pay"]
                    ran = subprocess.run(command, input=answer, capture_output=True, text=True, timeout=90, check=False)
                    self.assertEqual((ran.returncode, ran.stderr), (0 if orders else 1, ""))
                    self.assertIn("au lait: $4", ran.stdout)
                    result = json.loads(ran.stdout.splitlines()[-1])
                    self.assertEqual([result["state"], result["dispatch"]], ending)
                    self.assertEqual((Shop.orders, result["answers"]), (orders, [200] * len(orders)))


if __name__ == "__main__":
    unittest.main()
