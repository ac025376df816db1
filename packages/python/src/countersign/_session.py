"""One browser. A target is a ref from a snapshot, a selector, or a point of the newest screenshot."""

import uuid
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypedDict, Unpack

from ._connection import StrPath
from ._run import OnCard, Run
from ._step import Step
from .v1 import action_pb2 as v1
from .v1 import browser_service_pb2 as browser
from .v1 import observation_pb2 as observation
from .v1 import session_pb2
from .v1.action_pb2 import Action
from .v1.artifact_pb2 import Artifact

if TYPE_CHECKING:
    from ._agent import Agent

Target = str | tuple[int, int]
Button = Literal["left", "right", "middle"]
View = Literal["full", "interactive", "text", "changes", "summary"]


class Options(TypedDict, total=False):
    request_id: str
    """Names the action in its session. The same call again, from any process, gives the first one's outcome."""
    approval_wait: float
    """Seconds to wait for a person, in place of the session's."""


class Session:
    """An action returns its `Step` if it has succeeded, and otherwise raises an error that says whether it ran."""

    def __init__(self, agent: "Agent", session_id: str, approval_wait: float, on_card: OnCard | None) -> None:
        self.agent, self.id = agent, session_id
        self.approval_wait, self.on_card = approval_wait, on_card

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the browser. What still waits for approval is not sent."""
        request = browser.CloseSessionRequest(owner=self.agent.owner, session_id=self.id)
        self.agent._repeating(self.agent._browser.CloseSession, request)

    def observe(
        self, view: View = "full", *, target: str = "", find: str = "", depth: int = 0, cursor: str = ""
    ) -> observation.Observation:
        """Reads the selected tab. A long page is `truncated`, and its `next_cursor` leads on."""
        options = observation.ObserveOptions(ref=target, find=find, depth=depth, cursor=cursor)
        options.view = observation.View.Value(f"VIEW_{view.upper()}")
        request = browser.ObserveRequest(owner=self.agent.owner, session_id=self.id, options=options)
        return self.agent._repeating(self.agent._browser.Observe, request).observation

    def screenshot(self, *, target: str = "", full_page: bool = False, refs: bool = False) -> bytes:
        """A PNG. With `refs`, each control's ref is drawn on it."""
        options = observation.ScreenshotOptions(ref=target, full_page=full_page, refs=refs)
        request = browser.TakeScreenshotRequest(owner=self.agent.owner, session_id=self.id, options=options)
        return self.agent.read(self.agent._repeating(self.agent._browser.TakeScreenshot, request).screenshot.artifact)

    def console_messages(self) -> list[observation.ConsoleMessage]:
        """The most recent ones."""
        request = browser.ListConsoleMessagesRequest(owner=self.agent.owner, session_id=self.id)
        return list(self.agent._repeating(self.agent._browser.ListConsoleMessages, request).messages)

    def network_requests(self) -> list[observation.NetworkRequest]:
        """The most recent ones."""
        request = browser.ListNetworkRequestsRequest(owner=self.agent.owner, session_id=self.id)
        return list(self.agent._repeating(self.agent._browser.ListNetworkRequests, request).requests)

    def status(self) -> session_pb2.Session:
        """Its record, which tells who has the browser."""
        request = browser.GetSessionRequest(owner=self.agent.owner, session_id=self.id)
        return self.agent._repeating(self.agent._browser.GetSession, request).session

    def request_help(self, prompt: str) -> session_pb2.Session:
        """Hands the browser to a person, as for a sign-in."""
        request = browser.RequestHandoffRequest(owner=self.agent.owner, session_id=self.id, prompt=prompt)
        return self.agent._repeating(self.agent._browser.RequestHandoff, request).session

    def take_back(self) -> session_pb2.Session:
        """Takes the browser back once the person has let go. Observe before the next action."""
        request = browser.ResumeSessionRequest(owner=self.agent.owner, session_id=self.id)
        return self.agent._repeating(self.agent._browser.ResumeSession, request).session

    def act(self, action: Action, **options: Unpack[Options]) -> Step:
        """Runs any action of `countersign.v1.action_pb2`."""
        named = options.get("request_id")
        request = browser.ActRequest(
            owner=self.agent.owner, session_id=self.id, request_id=named or str(uuid.uuid4()), action=action
        )
        run = Run(self.agent, request, self.on_card, is_new=not named)
        return run.finish(options.get("approval_wait", self.approval_wait))

    def navigate(self, url: str, **options: Unpack[Options]) -> Step:
        """Loads a whole http or https URL."""
        return self.act(Action(navigate=v1.Navigate(url=url)), **options)

    def back(self, **options: Unpack[Options]) -> Step:
        """Goes to the previous page."""
        return self.act(Action(back=v1.Back()), **options)

    def forward(self, **options: Unpack[Options]) -> Step:
        """Goes to the next page."""
        return self.act(Action(forward=v1.Forward()), **options)

    def reload(self, **options: Unpack[Options]) -> Step:
        """Loads the page again."""
        return self.act(Action(reload=v1.Reload()), **options)

    def click(
        self,
        target: Target,
        *,
        button: Button = "left",
        double: bool = False,
        modifiers: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> Step:
        """The modifiers are Alt, Control, Meta and Shift."""
        click = v1.Click(ref=_ref(target), double=double, modifiers=modifiers)
        click.button = v1.MouseButton.Value(f"MOUSE_BUTTON_{button.upper()}")
        return self.act(Action(click=click), **options)

    def fill(self, target: str, text: str, *, submit: bool = False, **options: Unpack[Options]) -> Step:
        """Replaces a field's content. With `submit`, presses Enter afterwards."""
        return self.act(Action(fill=v1.Fill(ref=target, text=text, submit=submit)), **options)

    def fill_secret(self, target: str, name: str, *, submit: bool = False, **options: Unpack[Options]) -> Step:
        """Fills in the secret that the host keeps under this name."""
        return self.act(Action(fill=v1.Fill(ref=target, secret=name, submit=submit)), **options)

    def type(self, text: str, **options: Unpack[Options]) -> Step:
        """Types one line at the caret of the field that has the focus."""
        return self.act(Action(type=v1.TypeText(text=text)), **options)

    def press(self, key: str, *, target: str = "", **options: Unpack[Options]) -> Step:
        """Presses a key or chord, such as `Enter` or `Control+a`."""
        return self.act(Action(press=v1.Press(key=key, ref=target)), **options)

    def select(self, target: str, *values: str, **options: Unpack[Options]) -> Step:
        """Chooses options by label or value."""
        return self.act(Action(select=v1.Select(ref=target, values=values)), **options)

    def check(self, target: str, checked: bool = True, **options: Unpack[Options]) -> Step:
        """Sets a checkbox, radio button or switch."""
        return self.act(Action(check=v1.Check(ref=target, checked=checked)), **options)

    def hover(self, target: Target, **options: Unpack[Options]) -> Step:
        """Moves the pointer there."""
        return self.act(Action(hover=v1.Hover(ref=_ref(target))), **options)

    def drag(self, start: Target, end: Target, **options: Unpack[Options]) -> Step:
        """Drags in a straight line."""
        return self.act(Action(drag=v1.Drag(from_ref=_ref(start), to_ref=_ref(end))), **options)

    def scroll(self, target: Target = "", *, right: int = 0, down: int = 0, **options: Unpack[Options]) -> Step:
        """Turns the wheel by so many pixels. With a target and no distance, brings that into view."""
        return self.act(Action(scroll=v1.Scroll(ref=_ref(target), delta_x=right, delta_y=down)), **options)

    def answer_dialog(self, accept: bool, text: str | None = None, **options: Unpack[Options]) -> Step:
        """The text answers a prompt."""
        return self.act(Action(dialog=v1.AnswerDialog(accept=accept, prompt_text=text)), **options)

    def wait(self, text: str = "", *, gone: str = "", seconds: float = 5, **options: Unpack[Options]) -> Step:
        """Waits at most so long for one text to show and another to go. With neither, waits that long."""
        wait = v1.Wait(text=text, text_gone=gone)
        wait.duration.FromTimedelta(timedelta(seconds=seconds))
        return self.act(Action(wait=wait), **options)

    def open_tab(self, url: str = "", **options: Unpack[Options]) -> Step:
        """Opens a tab, and selects it."""
        return self.act(Action(open_tab=v1.OpenTab(url=url)), **options)

    def select_tab(self, tab_id: str, **options: Unpack[Options]) -> Step:
        """An observation's `tabs` have the ids."""
        return self.act(Action(select_tab=v1.SelectTab(tab_id=tab_id)), **options)

    def close_tab(self, tab_id: str = "", **options: Unpack[Options]) -> Step:
        """By default the selected one."""
        return self.act(Action(close_tab=v1.CloseTab(tab_id=tab_id)), **options)

    def upload(self, target: str, files: Sequence[StrPath | Artifact], **options: Unpack[Options]) -> Step:
        """Gives files to an input or a chooser. With a `request_id`, pass the same ones from `Agent.store`."""
        stored = [
            it if isinstance(it, Artifact) else self.agent.store(Path(it).name, Path(it).read_bytes()) for it in files
        ]
        upload = v1.Upload(ref=target, artifact_ids=[it.artifact_id for it in stored])
        return self.act(Action(upload=upload), **options)

    def download(self, target: str, **options: Unpack[Options]) -> Step:
        """Clicks, and fails unless that yields a file. It is in the step's `downloads`."""
        return self.act(Action(download=v1.Download(ref=target)), **options)

    def evaluate(self, function: str, *, target: str = "", **options: Unpack[Options]) -> Step:
        """Runs a JavaScript function, if the profile sets `evaluate`. See `Step.script_result`."""
        return self.act(Action(evaluate=v1.Evaluate(function=function, ref=target)), **options)


def _ref(target: Target) -> str:
    return target if isinstance(target, str) else f"{target[0]},{target[1]}"
