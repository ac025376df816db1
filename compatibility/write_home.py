"""Writes home.tar.xz: a home that has been in use, and what the binary that wrote it printed about it.

Run it once for each release, with that release's binary: COUNTERSIGN=/path/to/countersign python3 write_home.py
"""

import json
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

from rig import PASSWORD, SHOP_ADDRESS, Home, Shop, eventually, open_shop

# Nothing in the home may expire while the release is still the one to be compatible with.
CONFIG = """\
[limits]
artifact = "3600 days"
retention = "3600 days"

[host]
retention = "3600 days"

[profiles.default]
network = "origins"
origins = ["{origin}"]
storage = "persistent"
secrets = ["password"]

[profiles.guest]
network = "origins"
origins = ["{origin}"]
start_from = "imported"
"""


def store_credentials(home: Home, shop: Shop) -> None:
    home.run("secret", "set", "password", "--origin", shop.origin, given=PASSWORD)

    cookie = {"name": "user", "value": "guest", "domain": SHOP_ADDRESS[0], "path": "/", "expires": -1}
    (home.folder / "state.json").write_text(json.dumps({"cookies": [cookie], "origins": []}))
    home.run("profile", "import", "imported", "state.json")

    home.run("identity", "issue", "approver", "former")
    home.run("approvals", "--identity", "former")
    home.run("revoke", "approver", "former", "--reason", "Left the team")


def ask_to_pay(home: Home, shop: Shop) -> str:
    home.run("open", f"{shop.origin}/account")
    action_id: str = home.run("click", home.ref('button "Pay"'), exits=3)["action_id"]
    return action_id


def work(home: Home, shop: Shop) -> dict[str, Any]:
    """Signs in, and leaves a closed session with a download, a denied order and an approved one."""
    session = home.run("open", f"{shop.origin}/sign-in")["session_id"]

    denied = ask_to_pay(home, shop)
    home.run("deny", denied, "--reason", "Too dear")

    download = home.run("download", home.ref('link "Invoice"'), exits=3)["action_id"]
    home.run("approve", download)
    home.run("continue", download)

    paid = ask_to_pay(home, shop)
    home.run("approve", paid)
    home.run("continue", paid)
    home.run("close")

    commands = [
        (0, ["sessions", session]),
        (0, ["sessions", "--all"]),
        (0, ["continue", paid]),
        (1, ["continue", denied]),
        (0, ["secret", "list"]),
        (0, ["profile", "list"]),
    ]
    printed = [{"command": it, "exits": exits, "value": home.run(*it, exits=exits)} for exits, it in commands]
    return {"download": download, "printed": printed, "audit": home.lines("audit", "export")}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, open_shop(SHOP_ADDRESS) as shop:
        home = Home(Path(folder))
        home.path.mkdir(mode=0o700)
        (home.path / "config.toml").write_text(CONFIG.format(origin=shop.origin))

        with (
            home.service("broker", "--listen", "127.0.0.1:0") as (broker, address),
            home.service("host", "--broker", address, "--identity", str(home.path / "identities/host")),
        ):
            store_credentials(home, shop)
            expected = work(home, shop)

            # The broker dies during one more order, so that only the journal has its receipt.
            home.run("open", "--profile", "guest", "--new", shop.origin)
            expected["in_journal"] = ask_to_pay(home, shop)
            home.run("approve", expected["in_journal"])
            shop.answering.clear()
            with home.start("continue", expected["in_journal"]) as caller:
                eventually("the shop had the order", lambda: len(shop.orders) == 2)
                broker.kill()
                caller.kill()
            shop.answering.set()
            # Only a broker can ask the host whether it is done. test_home.py fails if it was not.
            time.sleep(10)

        (home.folder / "expected.json").write_text(json.dumps(expected, indent=1))
        with tarfile.open(Path(__file__).with_name("home.tar.xz"), "w:xz") as archive:
            for name in ("home", "expected.json"):
                archive.add(home.folder / name, name)


if __name__ == "__main__":
    main()
