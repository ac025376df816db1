"""What the compatibility checks share: a small shop, and the binary that $COUNTERSIGN names in a home of its own."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

# Secrets and local storage belong to an origin, so the shop that a stored home knows must stay at one address.
SHOP_ADDRESS = ("127.0.77.1", 18077)
PASSWORD = "correct horse battery"
INVOICE = "item,total\ncoffee,4\n"
PAGES = {
    "/": "<a href=/account>Account</a>",
    "/sign-in": "<script>document.cookie = 'user=ana'; localStorage.basket = 'coffee'</script><p>Signed in",
    "/account": """<script>document.write(`<p>${document.cookie} basket=${localStorage.basket}`)</script>
        <a href=/invoice.csv>Invoice</a>
        <form method=post action=/orders><input type=password name=password aria-label=Password>
        <button>Pay</button></form>""",
}


class Shop(ThreadingHTTPServer):
    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, ShopHandler)
        self.origin = f"http://{address[0]}:{self.server_port}"
        self.visits: list[str] = []
        self.orders: list[str] = []
        # While this is clear, an order gets no answer.
        self.answering = threading.Event()
        self.answering.set()


class ShopHandler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        self.server.visits.append(self.path)
        if self.path == "/invoice.csv":
            self.answer("text/csv", INVOICE)
        else:
            self.answer("text/html", PAGES.get(self.path, ""))

    def do_POST(self) -> None:
        self.server.orders.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.answering.wait()
        self.answer("text/html", "<p>Thank you")

    def answer(self, media_type: str, body: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        """Keeps the output short."""


@contextmanager
def open_shop(address: tuple[str, int]) -> Iterator[Shop]:
    with Shop(address) as shop:
        threading.Thread(target=shop.serve_forever).start()
        try:
            yield shop
        finally:
            shop.answering.set()
            shop.shutdown()


class Home:
    """The folder `home` under `folder`, which is also where commands run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "home"
        self.environment = {name: os.environ[name] for name in ("PATH", "COUNTERSIGN_BROWSER") if name in os.environ}
        self.environment |= {"COUNTERSIGN_HOME": str(self.path), "COUNTERSIGN_LOG": "error"}

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        command = [os.environ["COUNTERSIGN"], "--json", *arguments]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=self.environment, cwd=self.folder, text=True, stdin=pipe, stdout=pipe)

    def lines(self, *arguments: str, given: str = "", exits: int = 0) -> list[Any]:
        with self.start(*arguments) as process:
            try:
                printed, _ = process.communicate(given, timeout=120)
            finally:
                process.kill()
        assert process.returncode == exits, f"{arguments} exited with {process.returncode}: {printed}"
        return [json.loads(line) for line in printed.splitlines()]

    def run(self, *arguments: str, given: str = "", exits: int = 0) -> dict[str, Any]:
        value: dict[str, Any] = self.lines(*arguments, given=given, exits=exits)[0]
        return value

    def ref(self, element: str) -> str:
        """The ref of an element of the current page, such as `button "Pay"`."""
        snapshot: str = self.run("observe")["snapshot"]
        return snapshot.partition(element)[2].partition("ref=")[2].partition("]")[0]

    @contextmanager
    def service(self, *arguments: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
        """Runs `up`, `broker` or `host`, and gives its process and the broker's address."""
        with self.start(*arguments) as process:
            try:
                assert process.stdout
                said = process.stdout.readline()
                assert '"ready"' in said, f"{arguments} did not start: {said}"
                yield process, json.loads(said)["ready"]
            finally:
                process.terminate()


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
