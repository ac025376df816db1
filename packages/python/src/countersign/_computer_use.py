"""What the adapters share: a model's key names, its typing, and dialogs for which it has no tool."""

import re
from collections.abc import Iterable, Iterator

from ._session import Session
from ._step import Step

KEYS = {
    "cmd": "Meta",
    "ctrl": "Control",
    "del": "Delete",
    "down": "ArrowDown",
    "left": "ArrowLeft",
    "page_down": "PageDown",
    "page_up": "PageUp",
    "right": "ArrowRight",
    "super": "Meta",
    "up": "ArrowUp",
    "win": "Meta",
}
MOST_DIALOGS = 10


def key_names(keys: Iterable[str]) -> list[str]:
    """The broker takes any other name as it is, in any case."""
    return [KEYS.get(key.lower(), key) for key in keys]


def type_text(session: Session, text: str) -> Iterator[Step]:
    """A line break or tab is that key, as on a keyboard."""
    keys = {"\n": "Enter", "\t": "Tab"}
    for part in filter(None, re.split(r"([\n\t])", text.replace("\r\n", "\n"))):
        yield session.press(keys[part]) if part in keys else session.type(part)


def answer_dialogs(session: Session, step: Step) -> Iterator[tuple[str, Step]]:
    """Accepts each dialog but a prompt, and says so. A write that follows still waits for a person."""
    for _ in range(MOST_DIALOGS):
        if not (step.observations and step.observations[-1].HasField("dialog")):
            return
        dialog = step.observations[-1].dialog
        accept = dialog.type != "prompt"
        step = session.answer_dialog(accept)
        yield f"The {dialog.type} dialog {dialog.message!r} was {'accepted' if accept else 'dismissed'}.", step
