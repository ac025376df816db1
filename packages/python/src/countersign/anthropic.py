"""A session as Anthropic's `browser_toolset_20260801`: `tools=[BrowserToolset(session)]`."""

import base64
import io
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from anthropic.tools import ToolError
from anthropic.tools import browser as sdk
from anthropic.tools.browser import BetaToolsetCallContext as Context
from anthropic.types import beta
from PIL import Image

from ._computer_use import answer_dialogs, key_names, type_text
from ._errors import ApprovalPendingError, CountersignError, NotRunError, OutcomeUnknownError
from ._session import Button, Session, Target, View
from ._step import Step
from .v1.invocation_pb2 import WriteState
from .v1.observation_pb2 import Observation, Tab

__all__ = ["BrowserToolset"]

NOTCH_PIXELS = 100
MOST_MATCHES = 20
MOST_KEYS = 100
MOST_PAGES = 20
"""Of a snapshot, that `find` looks through."""

Click = (
    beta.BetaBrowserLeftClickInput
    | beta.BetaBrowserRightClickInput
    | beta.BetaBrowserMiddleClickInput
    | beta.BetaBrowserDoubleClickInput
    | beta.BetaBrowserTripleClickInput
)


class BrowserToolset(sdk.BetaAbstractBrowserToolset20260801):
    """It lacks `left_mouse_down`, `left_mouse_up` and `hold_key`, since input is checked and approved as a whole."""

    def __init__(self, session: Session, **options: Any) -> None:  # noqa: ANN401
        """The options are the SDK's own, such as `configs`, `confirm` and `file_policy`."""
        super().__init__(**options)
        self.session = session
        self.steps: list[Step] = []
        """Those that made writes or downloads, for the caller to read and clear."""
        self._tabs: list[Tab] = []
        self._opened: list[str] = []
        self._read_until: dict[tuple[str, str], int] = {}
        self._pending: ApprovalPendingError | None = None

    def _browser_state(self, context: Context) -> sdk.BetaBrowserState:
        opened, self._opened = self._opened, []
        return sdk.BetaBrowserState(
            tabs=[_entry(tab) for tab in self._tabs],
            state_changes=[{"type": "tab_opened", "tab_id": tab_id} for tab_id in opened],
        )

    def navigate(self, context: Context, input: beta.BetaBrowserNavigateInput) -> sdk.BetaBrowserNavigateResult:
        moves = {"back": self.session.back, "forward": self.session.forward, "reload": self.session.reload}
        url = input.url if re.match(r"[a-z]+://|about:", input.url, re.IGNORECASE) else f"https://{input.url}"
        self._act(input.tab_id, lambda: [moves[input.url]() if input.url in moves else self.session.navigate(url)])
        tab = self._selected()
        return sdk.BetaBrowserNavigateResult(url=tab.url, title=tab.title)

    def screenshot(self, context: Context, input: beta.BetaBrowserScreenshotInput) -> sdk.BetaScreenshotResult:
        self._observe(input.tab_id, "summary")
        return _picture(self.session.screenshot())

    def zoom(self, context: Context, input: beta.BetaBrowserZoomInput) -> sdk.BetaScreenshotResult:
        self._observe(input.tab_id, "summary")
        whole = Image.open(io.BytesIO(self.session.screenshot()))
        left, top, right, bottom = input.region if len(input.region) == 4 else (0, 0, 0, 0)
        if not (0 <= left < right <= whole.width and 0 <= top < bottom <= whole.height):
            raise ToolError(f"The region is [x0, y0, x1, y1], within {whole.width} by {whole.height}.")

        part, png = whole.crop((left, top, right, bottom)), io.BytesIO()
        scale = min(whole.width / part.width, whole.height / part.height)
        part.resize((round(part.width * scale), round(part.height * scale))).save(png, "PNG")
        return _picture(png.getvalue())

    def left_click(self, context: Context, input: beta.BetaBrowserLeftClickInput) -> str | None:
        return self._act(input.tab_id, lambda: [self._click(input, "left")])

    def right_click(self, context: Context, input: beta.BetaBrowserRightClickInput) -> str | None:
        return self._act(input.tab_id, lambda: [self._click(input, "right")])

    def middle_click(self, context: Context, input: beta.BetaBrowserMiddleClickInput) -> str | None:
        return self._act(input.tab_id, lambda: [self._click(input, "middle")])

    def double_click(self, context: Context, input: beta.BetaBrowserDoubleClickInput) -> str | None:
        return self._act(input.tab_id, lambda: [self._click(input, "left", double=True)])

    def triple_click(self, context: Context, input: beta.BetaBrowserTripleClickInput) -> str | None:
        """Clicks once and selects all, which is what a model does it for."""

        def select() -> Iterable[Step]:
            yield self._click(input, "left")
            yield self.session.press("Control+a")

        return self._act(input.tab_id, select)

    def hover(self, context: Context, input: beta.BetaBrowserHoverInput) -> str | None:
        return self._act(input.tab_id, lambda: [self.session.hover(_target(input.target))])

    def mouse_move(self, context: Context, input: beta.BetaBrowserMouseMoveInput) -> str | None:
        return self._act(input.tab_id, lambda: [self.session.hover(_target(input.target))])

    def left_click_drag(self, context: Context, input: beta.BetaBrowserLeftClickDragInput) -> str | None:
        return self._act(input.tab_id, lambda: [self.session.drag(_target(input.from_), _target(input.target))])

    def scroll(self, context: Context, input: beta.BetaBrowserScrollInput) -> str | None:
        far = NOTCH_PIXELS * (input.scroll_amount or 3)
        right, down = {"up": (0, -far), "down": (0, far), "left": (-far, 0), "right": (far, 0)}[input.scroll_direction]
        return self._act(input.tab_id, lambda: [self.session.scroll(_target(input.target), right=right, down=down)])

    def scroll_to(self, context: Context, input: beta.BetaBrowserScrollToInput) -> str | None:
        return self._act(input.tab_id, lambda: [self.session.scroll(input.target.ref)])

    def type(self, context: Context, input: beta.BetaBrowserTypeInput) -> str | None:
        return self._act(input.tab_id, lambda: type_text(self.session, input.text))

    def key(self, context: Context, input: beta.BetaBrowserKeyInput) -> str | None:
        chords, times = ["+".join(key_names(it.split("+"))) for it in input.text.split()], input.repeat or 1
        if not 1 <= len(chords) * times <= MOST_KEYS:
            raise ToolError(f"Nothing was pressed. Give from 1 to {MOST_KEYS} keys.")
        return self._act(input.tab_id, lambda: map(self.session.press, chords * times))

    def form_input(self, context: Context, input: beta.BetaBrowserFormInputInput) -> str | None:
        ref, value = input.target.ref, input.value

        def set_value() -> list[Step]:
            if isinstance(value, bool):
                return [self.session.check(ref, value)]
            text = value if isinstance(value, str) else str(value).removesuffix(".0")
            try:
                return [self.session.fill(ref, text)]
            except NotRunError as error:
                if error.reason != "INVALID":
                    raise
            return [self.session.select(ref, text)]

        return self._act(input.tab_id, set_value)

    def file_upload(self, context: Context, input: beta.BetaBrowserFileUploadInput) -> str | None:
        if input.document_ids:
            raise ToolError("Nothing was uploaded. Name files by their paths.")
        return self._act(input.tab_id, lambda: [self.session.upload(input.target.ref, input.paths or [])])

    def wait(self, context: Context, input: beta.BetaBrowserWaitInput) -> str | None:
        """Also how a model goes on waiting for a person's decision."""
        seconds, pending = min(max(input.duration, 0), 30), self._pending
        self._pending = None
        if pending:
            return self._act(None, lambda: [pending.resume(seconds)])
        return self._act(input.tab_id, lambda: [self.session.wait(seconds=seconds)])

    def javascript_exec(self, context: Context, input: beta.BetaBrowserJavascriptExecInput) -> str:
        # Only `eval` gives the value of the last of several statements, and some pages forbid it.
        script = input.text.strip().rstrip(";")
        script = f"(0, eval)({json.dumps(script)})" if re.search(r"[;\n]", script) else script
        steps: list[Step] = []

        def evaluate() -> list[Step]:
            steps.append(self.session.evaluate(script))
            return steps

        news = self._act(input.tab_id, evaluate)
        return "\n".join(filter(None, [steps[0].script_result, news]))

    def read_page(self, context: Context, input: beta.BetaBrowserReadPageInput) -> str:
        view: View = "interactive" if input.filter == "interactive" else "full"
        return _text(self._observe(input.tab_id, view, input.ref or "", input.depth or 0))

    def get_page_text(self, context: Context, input: beta.BetaBrowserGetPageTextInput) -> str:
        return _text(self._observe(input.tab_id, "text"))

    def find(self, context: Context, input: beta.BetaBrowserFindInput) -> str:
        """The elements whose role and name share the most words with the query."""
        pages = [self._observe(input.tab_id, "full")]
        while pages[-1].next_cursor and len(pages) < MOST_PAGES:
            pages.append(self.session.observe(cursor=pages[-1].next_cursor))

        words = set(re.findall(r"\w+", input.query.casefold()))
        lines = [line.strip() for page in pages for line in page.snapshot.splitlines() if "[ref=" in line]
        scored = [(len(words.intersection(re.findall(r"\w+", line.casefold()))), line) for line in lines]
        best = [line for score, line in sorted(scored, key=lambda it: -it[0]) if score][:MOST_MATCHES]
        return "\n".join(best) or "No element has any of those words. Use read_page."

    def read_console(self, context: Context, input: beta.BetaBrowserReadConsoleInput) -> str:
        entries = self.session.console_messages()
        lines = [(it.tab_id, it.time.ToNanoseconds(), f"[{it.level}] {it.text!r}") for it in entries]
        return self._unread("console", input.tab_id, lines)

    def read_network(self, context: Context, input: beta.BetaBrowserReadNetworkInput) -> str:
        entries = self.session.network_requests()
        lines = [
            (it.tab_id, it.time.ToNanoseconds(), f"{it.method} {it.url} {it.error or it.status}") for it in entries
        ]
        return self._unread("network", input.tab_id, lines)

    def new_tab(self, context: Context, input: beta.BetaBrowserNewTabInput) -> beta.BetaBrowserStateTabEntryParam:
        self._act(None, lambda: [self.session.open_tab()])
        return _entry(self._selected())

    def list_tabs(
        self, context: Context, input: beta.BetaBrowserListTabsInput
    ) -> list[beta.BetaBrowserStateTabEntryParam]:
        return [_entry(tab) for tab in self._observe(None, "summary").tabs]

    def switch_tab(self, context: Context, input: beta.BetaBrowserSwitchTabInput) -> beta.BetaBrowserStateTabEntryParam:
        self._observe(input.tab_id, "summary")
        return _entry(self._selected())

    def close_tab(self, context: Context, input: beta.BetaBrowserCloseTabInput) -> None:
        self._act(None, lambda: [self.session.close_tab(input.tab_id)])

    def _click(self, input: Click, button: Button, *, double: bool = False) -> Step:
        held = key_names(filter(None, (input.modifiers or "").split("+")))
        return self.session.click(_target(input.target), button=button, double=double, modifiers=held)

    def _act(self, tab_id: str | None, act: Callable[[], Iterable[Step]]) -> str | None:
        """Gives what the model should know beyond that it was done."""
        news: list[str] = []
        try:
            if self._pending:
                pending, self._pending = self._pending, None
                news += self._noted(pending.resume())
                raise ToolError(" ".join(["This call did not run. The earlier one has been approved.", *news]))
            self._select(tab_id)
            for step in act():
                news += self._noted(step)
                for said, answered in answer_dialogs(self.session, step):
                    news += [said, *self._noted(answered)]
        except CountersignError as error:
            self._pending = error if isinstance(error, ApprovalPendingError) else None
            news += self._noted(error.step) if error.step else []
            raise ToolError(" ".join([_verdict(error), str(error), *news])) from error
        return " ".join(news) or None

    def _noted(self, step: Step) -> list[str]:
        if step.observations:
            self._tabs = list(step.observations[-1].tabs)
        if (step.writes or step.downloads) and not any(it is step for it in self.steps[-1:]):
            self.steps.append(step)
        self._opened += step.invocation.outcome.opened_tab_ids

        state = WriteState.Name
        news = [
            f"{it.method} {it.url}: {it.status or state(it.state).removeprefix('WRITE_STATE_')}." for it in step.writes
        ]
        news += [f"The page then said {step.page_message!r}."] if step.page_message else []
        return news + [f"Downloaded {it.name!r}." for it in step.downloads]

    def _select(self, tab_id: str | None) -> None:
        if tab_id and tab_id != self._selected().tab_id:
            self._noted(self.session.select_tab(tab_id))

    def _selected(self) -> Tab:
        return next((tab for tab in self._tabs if tab.selected), Tab())

    def _observe(self, tab_id: str | None, view: View, target: str = "", depth: int = 0) -> Observation:
        self._select(tab_id)
        page = self.session.observe(view, target=target, depth=depth)
        self._tabs = list(page.tabs)
        return page

    def _unread(self, log: str, tab_id: str | None, lines: list[tuple[str, int, str]]) -> str:
        key = (log, tab_id or self._observe(None, "summary").tab_id)
        since = self._read_until.get(key, 0)
        new = [(time, line) for tab, time, line in lines if tab == key[1] and time > since]
        self._read_until[key] = max((time for time, _ in new), default=since)
        return "\n".join(line for _, line in new)


def _verdict(error: CountersignError) -> str:
    if isinstance(error, ApprovalPendingError):
        return "A person must approve first. Do not repeat the action: tell the user, then call `wait`."
    if isinstance(error, OutcomeUnknownError):
        return "It may have taken effect. Check before you try it again."
    if isinstance(error, NotRunError):
        return "Nothing was sent. Do not try another way." if error.reason == "DENIED" else "Nothing was sent."
    return "It did reach the page, and then failed."


def _target(target: beta.BetaBrowserCoordinateTarget | beta.BetaBrowserRefTarget) -> Target:
    return target.ref if target.type == "ref" else (target.x, target.y)


def _entry(tab: Tab) -> beta.BetaBrowserStateTabEntryParam:
    return {"tab_id": tab.tab_id, "title": tab.title, "url": tab.url, "active": tab.selected}


def _picture(png: bytes) -> sdk.BetaScreenshotResult:
    return sdk.BetaScreenshotResult(data=base64.b64encode(png).decode(), media_type="image/png")


def _text(page: Observation) -> str:
    cut = ["There is more. Narrow it with `ref` or `depth`, or use find."] if page.truncated else []
    return "\n".join([page.snapshot, *page.warnings, *cut])
