"""Today's binary opens, whole, the home that the release wrote. write_home.py says what is in it."""

import json
import subprocess
import tempfile
import time
import unittest
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlencode

from rig import INVOICE, PASSWORD, SHOP_ADDRESS, Home, Shop, eventually, open_shop


def differences(then: object, now: object, place: str = "") -> list[str]:
    """Where `now` lacks something of `then`. An object may have gained fields, and a list items."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [found for key, value in then.items() for found in differences(value, now.get(key), f"{place}.{key}")]
    if isinstance(then, list) and isinstance(now, list):
        lost = [item for item in then if all(differences(item, other) for other in now)]
        return [f"{place} has lost {item}" for item in lost]
    return [] if then == now else [f"{place} was {then!r} and is {now!r}"]


class ReleasedHome(unittest.TestCase):
    home: ClassVar[Home]
    shop: ClassVar[Shop]
    expected: ClassVar[dict[str, Any]]
    certificates: ClassVar[dict[Path, bytes]]

    @classmethod
    def setUpClass(cls) -> None:
        stack = cls.enterClassContext(ExitStack())
        cls.home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        archive = Path(__file__).with_name("home.tar.xz")
        subprocess.run(["tar", "--extract", "--no-same-owner", "--file", archive, "-C", cls.home.folder], check=True)
        cls.expected = json.loads((cls.home.folder / "expected.json").read_text())

        # `up` renews the home's own identities, which last a year, when they near expiry.
        authority = cls.home.path / "broker/authority.pem"
        is_young = time.time() - authority.stat().st_mtime < 180 * 24 * 3600
        kept = [authority, *cls.home.path.glob("identities/*/*.pem" if is_young else "identities/*/ca.pem")]
        cls.certificates = {path: path.read_bytes() for path in kept}

        cls.shop = stack.enter_context(open_shop(SHOP_ADDRESS))
        stack.enter_context(cls.home.service("up", "--listen", "127.0.0.1:0"))

    def open(self, profile: str) -> str:
        opened = self.home.run("open", "--new", "--profile", profile, f"{self.shop.origin}/account")
        self.addCleanup(self.home.run, "close")
        return str(opened["observation"]["snapshot"])

    def test_sessions_actions_and_stored_names_read_as_they_did(self) -> None:
        for then in self.expected["printed"]:
            with self.subTest(command=then["command"]):
                now = self.home.run(*then["command"], exits=then["exits"])
                self.assertEqual(differences(then["value"], now), [])

    def test_the_audit_log_keeps_its_entries_and_its_chain_verifies(self) -> None:
        then = self.expected["audit"]
        self.assertEqual(self.home.lines("audit", "export")[: len(then)], then)
        self.home.run("audit", "verify")

    def test_the_journal_gives_the_receipt_that_the_broker_never_got(self) -> None:
        def has_succeeded() -> bool:
            with self.home.start("continue", self.expected["in_journal"]) as command:
                return bool(json.loads(command.communicate()[0]).get("status") == "succeeded")

        eventually("the ledger had the journal's receipt", has_succeeded)

    def test_a_download_is_still_there(self) -> None:
        [saved] = self.home.run("continue", self.expected["download"])["files"]
        self.assertEqual((self.home.folder / saved).read_text(), INVOICE)

    def test_the_identities_are_used_as_they_are_and_a_revoked_approver_stays_revoked(self) -> None:
        self.assertEqual([path for path, then in self.certificates.items() if path.read_bytes() != then], [])

        [former] = [it for it in self.home.run("identities")["identities"] if it["name"] == "former"]
        self.assertTrue(former["revoked"])
        self.home.run("approvals", "--identity", "former", exits=1)

    def test_an_imported_sign_in_still_works(self) -> None:
        self.assertIn("user=guest", self.open("guest"))

    def test_the_saved_profile_is_signed_in_and_the_secret_reaches_the_shop(self) -> None:
        self.assertIn("user=ana basket=coffee", self.open("default"))

        self.home.run("fill", self.home.ref('textbox "Password"'), "--secret", "password")
        action_id = self.home.run("click", self.home.ref('button "Pay"'), exits=3)["action_id"]
        self.home.run("approve", action_id)
        self.home.run("continue", action_id)
        self.assertEqual(self.shop.orders, [urlencode({"password": PASSWORD})])


if __name__ == "__main__":
    unittest.main()
