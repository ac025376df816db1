"""A session as the computer of the OpenAI Agents SDK: `ComputerTool(BrowserComputer(session))`."""

import asyncio
import base64
import logging
from collections.abc import Callable, Iterable

from agents import AsyncComputer, Button, Environment

from ._computer_use import answer_dialogs, key_names, type_text
from ._errors import ActionFailedError, CountersignError, NotRunError
from ._session import Session
from ._step import Step

__all__ = ["BrowserComputer"]

MISSES = ("DRIVER_REJECTED", "INVALID", "NOT_FOUND", "STALE")
"""A model sees these in its next screenshot, as it would a click that hit nothing."""

log = logging.getLogger("countersign")


class BrowserComputer(AsyncComputer):
    """The model gets only pictures, so it cannot be told of a denial or a doubt. Those raise, and end the run."""

    def __init__(self, session: Session, *, dimensions: tuple[int, int] = (1280, 800)) -> None:
        """`dimensions` are the profile's `viewport`. Navigate first, since the model has no address bar."""
        self.session, self._dimensions = session, dimensions
        self.steps: list[Step] = []
        """Those that made writes or downloads, for the caller to read and clear."""
        self._missed = False

    @property
    def environment(self) -> Environment:
        return "browser"

    @property
    def dimensions(self) -> tuple[int, int]:
        return self._dimensions

    async def screenshot(self) -> str:
        self._missed = False
        return base64.b64encode(await asyncio.to_thread(self.session.screenshot)).decode()

    async def click(self, x: int, y: int, button: Button, *, keys: list[str] | None = None) -> None:
        def click() -> list[Step]:
            if button == "back" or button == "forward":
                return [self.session.back() if button == "back" else self.session.forward()]
            held = key_names(keys or [])
            return [self.session.click((x, y), button="middle" if button == "wheel" else button, modifiers=held)]

        await self._perform(click)

    async def double_click(self, x: int, y: int, *, keys: list[str] | None = None) -> None:
        await self._perform(lambda: [self.session.click((x, y), double=True, modifiers=key_names(keys or []))])

    async def scroll(self, x: int, y: int, scroll_x: int, scroll_y: int) -> None:
        await self._perform(lambda: [self.session.scroll((x, y), right=scroll_x, down=scroll_y)])

    async def type(self, text: str) -> None:
        await self._perform(lambda: type_text(self.session, text))

    async def wait(self) -> None:
        await self._perform(lambda: [self.session.wait(seconds=1)])

    async def move(self, x: int, y: int) -> None:
        await self._perform(lambda: [self.session.hover((x, y))])

    async def keypress(self, keys: list[str]) -> None:
        # The model writes every key in capitals, and names Shift where it means it.
        chord = "+".join(key_names(key.lower() for key in keys))
        await self._perform(lambda: [self.session.press(chord)])

    async def drag(self, path: list[tuple[int, int]]) -> None:
        await self._perform(lambda: [self.session.drag(path[0], path[-1])] if path else [])

    async def _perform(self, act: Callable[[], Iterable[Step]]) -> None:
        def perform() -> None:
            for step in act():
                self._keep(step)
                for _, answered in answer_dialogs(self.session, step):
                    self._keep(answered)

        # The rest of a batch was meant for the page as it would have been.
        if self._missed:
            return
        try:
            await asyncio.to_thread(perform)
        except (NotRunError, ActionFailedError) as error:
            if not _is_miss(error):
                raise
            self._missed = True
            log.warning("A computer action had no effect: %r", str(error))

    def _keep(self, step: Step) -> None:
        if step.writes or step.downloads:
            self.steps.append(step)


def _is_miss(error: CountersignError) -> bool:
    return error.reason in MISSES and not (error.step and (error.step.writes or error.step.held))
