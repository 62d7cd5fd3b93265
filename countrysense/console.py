"""How the package speaks to the user: notices, progress bars and errors."""

import difflib
import os
import sys
from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """The cause is the user's input or environment, and the message says what to do."""

    def _render_traceback_(self) -> list[str]:  # IPython shows this in place of a traceback
        return [f"Error: {self}"]


class SettingError(UserError):
    """A setting cannot work, so the work folder does not remember it."""


def leader() -> bool:
    """Under torchrun, only the first process writes and speaks."""
    return os.environ.get("RANK", "0") == "0"


def say(text: str) -> None:
    if leader():
        print(text, file=sys.stderr, flush=True)


def progress(items: Iterable[Any] | None, label: str, **options: Any) -> Any:
    from tqdm import tqdm

    pause = 0.3 if sys.stderr.isatty() or "ipykernel" in sys.modules else 20  # a log needs few lines
    return tqdm(items, label, mininterval=pause, maxinterval=30, delay=1, disable=not leader(), **options)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
