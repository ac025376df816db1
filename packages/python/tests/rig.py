"""A site that records what it is sent, and a broker that may reach it."""

import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import countersign

PAGE = b"""<!doctype html><title>Shop</title>
<style>body { margin: 0 }
input, button, select, a { display: block; box-sizing: border-box; height: 40px; width: 200px }</style>
<form method=post action=/order>
<input name=note aria-label=Note><button id=pay>Pay</button>
<select name=size aria-label=Size><option>Small<option>Large</select><input type=checkbox name=gift aria-label=Gift>
</form>
<button id=remove onclick="confirm('Sure?') && fetch('/remove', {method: 'DELETE', body: 'removed'})">Remove</button>
<button id=lossy onclick="fetch('/lossy', {method: 'POST', body: 'lost'})">Send</button>
<button id=off disabled>Off</button><a href=/invoice>Invoice</a><a href=/ target=_blank>Other tab</a>
<input type=file aria-label=File onchange="fetch('/files', {method: 'PUT', body: files[0]})">
<script>console.log('started')</script>"""


class Site(BaseHTTPRequestHandler):
    received: ClassVar[list[bytes]] = []

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        if self.path == "/invoice":
            self.send_header("Content-Disposition", "attachment; filename=invoice.txt")
        self.end_headers()
        self.wfile.write(b"4 euros" if self.path == "/invoice" else PAGE)

    def do_POST(self) -> None:
        self.received.append(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/lossy":
            self.do_GET()

    do_PUT = do_DELETE = do_POST

    def log_message(self, *_: object) -> None:
        """Keeps the test's output short."""


class Case(unittest.TestCase):
    """Each test has a session on the site's page. Its cards get the decisions in `answers`, or none."""

    config = ""

    @classmethod
    def setUpClass(cls) -> None:
        site = cls.enterClassContext(ThreadingHTTPServer(("127.0.0.1", 0), Site))
        threading.Thread(target=site.serve_forever).start()
        cls.addClassCleanup(site.shutdown)
        cls.url = f"http://127.0.0.1:{site.server_port}/"
        cls.broker = cls.enterClassContext(countersign.local_broker(allow=[cls.url], config=cls.config or None))
        cls.agent, cls.approver = cls.broker.agent(), cls.broker.approver()

    def setUp(self) -> None:
        Site.received.clear()
        self.answers, self.cards = [], []
        self.page = self.enterContext(self.agent.open(on_card=self.decide, approval_wait=0))
        self.page.navigate(self.url)

    def decide(self, card) -> None:
        self.cards.append(card)
        if self.answers:
            (self.approver.approve if self.answers.pop(0) else self.approver.deny)(card)
