"""Scripted computer calls, through the Agents SDK's own runner."""

import asyncio
import unittest

from agents import Agent, ComputerTool, Model, ModelResponse, RunConfig, Runner, Usage
from openai.types.responses import ResponseComputerToolCall, ResponseOutputMessage
from rig import Case, Site

import countersign
from countersign.openai import BrowserComputer


class Scripted(Model):
    def __init__(self, batches):
        self.batches = list(batches)

    async def get_response(self, *_, **__):
        if self.batches:
            name = f"call{len(self.batches)}"
            call = {"type": "computer_call", "id": name, "call_id": name, "pending_safety_checks": []}
            said = ResponseComputerToolCall.model_validate(
                {**call, "status": "completed", "actions": self.batches.pop(0)}
            )
        else:
            text = {"type": "output_text", "text": "Done.", "annotations": []}
            said = ResponseOutputMessage(id="end", type="message", role="assistant", status="completed", content=[text])
        return ModelResponse(output=[said], usage=Usage(), response_id=None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


def click(y):
    return {"type": "click", "button": "left", "x": 50, "y": y}


class Computer(Case):
    def play(self, *batches):
        computer = BrowserComputer(self.page)
        agent = Agent(name="Shopper", model=Scripted(batches), tools=[ComputerTool(computer)])
        asyncio.run(Runner.run(agent, "Order tea.", run_config=RunConfig(tracing_disabled=True)))
        return computer

    def test_every_action_works_and_the_order_is_sent_once_approved(self):
        self.answers = [True, True]
        self.enterContext(self.assertNoLogs("countersign"))
        computer = self.play(
            [{"type": "screenshot"}],
            [{"type": "move", "x": 50, "y": 20}, click(20), {"type": "type", "text": "coffee"}],
            [
                {"type": "drag", "path": [{"x": 9, "y": 20}, {"x": 90, "y": 20}]},
                {"type": "double_click", "x": 20, "y": 20},
            ],
            [{"type": "scroll", "x": 500, "y": 300, "scroll_x": 0, "scroll_y": 100}, {"type": "wait"}],
            [{"type": "keypress", "keys": ["CTRL", "A"]}, {"type": "type", "text": "tea\n"}],
            [click(186)],
        )
        self.assertEqual(Site.received, [b"note=tea&size=Small", b"removed"])
        self.assertEqual([step.writes[0].status for step in computer.steps], [200, 200])

    def test_a_miss_drops_the_rest_of_its_batch_and_the_run_goes_on(self):
        with self.assertLogs("countersign"):
            self.play([click(20)], [click(5000), {"type": "type", "text": "astray"}], [{"type": "type", "text": "tea"}])
        self.assertIn('textbox "Note"', self.page.observe(find="tea").snapshot)
        self.assertNotIn("astray", self.page.observe().snapshot)

    def test_a_denial_ends_the_run(self):
        self.answers = [False]
        with self.assertRaises(countersign.NotRunError):
            self.play([click(60)], [click(60)])
        self.assertEqual((Site.received, len(self.cards)), ([], 1))


if __name__ == "__main__":
    unittest.main()
