"""Scripted tool calls, through the SDK's own dispatch."""

import base64
import io
import re
import tempfile
import typing
import unittest
from pathlib import Path

from anthropic.tools.browser import BetaLocalFilePolicy
from anthropic.types.beta import BetaBrowserMemberName, BetaToolUseBlock
from PIL import Image
from rig import Case, Site

from countersign.anthropic import BrowserToolset


def point(x, y):
    return {"type": "coordinate", "x": x, "y": y}


class Toolset(Case):
    config = str(Path(__file__).with_name("scripts.toml"))

    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        optional = ["file_upload", "javascript_exec", "read_console", "read_network"]
        self.toolset = BrowserToolset(
            self.page,
            configs={name: {"enabled": True} for name in optional},
            confirm=lambda _: True,
            file_policy=BetaLocalFilePolicy(upload_roots=[self.folder]),
        )

    def call(self, name, fails=False, **arguments):
        use = BetaToolUseBlock.construct(type="tool_use", id="1", name=name, input=arguments, toolset_name="browser")
        result = self.toolset.tool_result(use)
        self.assertEqual(result.get("is_error", False), fails, result)
        return result["content"]

    def text(self, name, **arguments):
        content = self.call(name, **arguments)
        return content if isinstance(content, str) else " ".join(block.get("text", "") for block in content)

    def ref(self, query):
        return {"type": "ref", "ref": re.search(r"ref=(\w+)", self.text("find", query=query))[1]}

    def test_it_serves_all_of_the_sdks_members_but_three(self):
        entry = self.toolset.to_dict()
        lacking = {name for name, config in entry["configs"].items() if not config["enabled"]}
        self.assertEqual(entry["type"], "browser_toolset_20260801")
        self.assertEqual(lacking, {"left_mouse_down", "left_mouse_up", "hold_key"})
        self.assertEqual(len(typing.get_args(BetaBrowserMemberName)), 31)

    def test_a_form_is_filled_by_refs_points_and_keys_and_sent_once_approved(self):
        self.assertIn("Shop", self.text("navigate", url="reload"))
        self.call("screenshot")
        self.call("left_click", target=point(50, 20))
        self.call("type", text="coffee")
        self.call("triple_click", target=point(50, 20))
        self.call("type", text="teapot")
        self.call("key", text="BackSpace", repeat=3)
        self.call("form_input", target=self.ref("size dropdown"), value="Large")
        self.call("form_input", target=self.ref("gift checkbox"), value=True)

        pay = self.ref("the pay button")
        self.assertIn("call `wait`", self.text("left_click", fails=True, target=pay))
        self.assertIn("call `wait`", self.text("left_click", fails=True, target=pay))
        self.assertEqual((Site.received, len(self.cards)), ([], 1))
        self.approver.approve(self.cards[0])
        self.assertIn("/order: 200", self.text("wait", duration=5))
        self.assertEqual(Site.received, [b"note=tea&size=Large&gift=on"])

    def test_a_denial_and_a_doubt_are_told_apart(self):
        self.answers = [False, True]
        self.assertIn("Nothing was sent", self.text("left_click", fails=True, target=self.ref("remove")))
        self.assertIn("may have taken effect", self.text("left_click", fails=True, target=self.ref("send")))
        self.assertEqual(Site.received, [b"lost"])

    def test_it_reads_moves_and_keeps_the_tabs(self):
        self.assertIn('button "Pay"', self.text("read_page", filter="interactive"))
        self.assertIn("Invoice", self.text("get_page_text"))
        self.assertEqual([self.text("read_console").count("started") for _ in range(2)], [1, 0])
        self.assertIn(f"GET {self.url} 200", self.text("read_network"))
        zoomed = self.call("zoom", region=[0, 0, 128, 40])[0]["source"]["data"]
        self.assertEqual(Image.open(io.BytesIO(base64.b64decode(zoomed))).size, (1280, 400))

        for name in ["hover", "mouse_move", "right_click", "middle_click", "double_click"]:
            self.call(name, target=point(50, 20))
        self.call("left_click_drag", **{"from": point(20, 20), "target": point(90, 20)})
        self.call("scroll", target=point(500, 300), scroll_direction="down")
        self.call("scroll_to", target=self.ref("invoice"))

        state = self.call("left_click", target=self.ref("other tab"))[-1]
        first, second = (tab["tab_id"] for tab in state["tabs"])
        self.assertEqual(state["state_changes"], [{"type": "tab_opened", "tab_id": second}])
        self.assertEqual([it["active"] for it in self.call("switch_tab", tab_id=second)[0]["tabs"]], [False, True])
        self.call("close_tab", tab_id=first)
        self.call("new_tab")
        self.assertEqual([it["url"] for it in self.call("list_tabs")[0]["tabs"]], [self.url, "about:blank"])

    def test_an_upload_and_a_script_wait_for_approval_like_any_write(self):
        (self.folder / "a.txt").write_text("content")
        self.answers = [True, False]
        self.call("file_upload", target=self.ref("file"), paths=[str(self.folder / "a.txt")])
        self.assertEqual(self.text("javascript_exec", text="const it = 20; it + 1").strip(), "21")
        self.call("javascript_exec", fails=True, text="fetch('/order', {method: 'POST', body: 'script'})")
        self.assertEqual((Site.received, len(self.cards)), ([b"content"], 2))


if __name__ == "__main__":
    unittest.main()
