"""How the package speaks to the user: notices, progress bars and errors."""

import difflib
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

on_command_line = False  # the command sets it, so that advice names flags there and arguments elsewhere
watchers: list[Callable[..., None]] = []  # told of each training step, so that a notebook can draw it


class UserError(Exception):
    """The cause is the user's input or environment, and the message says what to do."""

    def __str__(self) -> str:
        return harmless(super().__str__())

    def _render_traceback_(self) -> list[str]:  # IPython shows this in place of a traceback
        return [f"Error: {self}"]


class SettingError(UserError):
    """A setting cannot work, so the work folder does not remember it."""


def harmless(text: str) -> str:
    """Without the control characters by which a file's name could command a terminal."""
    return re.sub("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "?", text)


def one_line(text: str) -> str:
    return harmless(text).replace("\n", "?")


def leader() -> bool:
    """Under torchrun, only the first process writes and speaks."""
    return os.environ.get("RANK", "0") == "0"


def in_notebook() -> bool:
    return "ipykernel" in sys.modules and not on_command_line and hasattr(sys.stdout, "parent_header")


def _notices() -> TextIO:
    """A notebook paints stderr red, as if all of it were errors."""
    return sys.stdout if in_notebook() else sys.stderr


def say(text: str) -> None:
    if leader():
        stream = _notices()
        encoding = stream.encoding or "utf-8"
        print(harmless(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def progress(items: Iterable[Any] | None, label: str, **options: Any) -> Any:
    from tqdm import tqdm

    pause = 0.3 if sys.stderr.isatty() or in_notebook() else 20  # a log needs few lines
    quiet = not leader()
    return tqdm(items, label, file=_notices(), mininterval=pause, maxinterval=30, delay=1, disable=quiet, **options)


def option(name: str, value: object = True) -> str:
    """A setting as the user would type it here: `--min-images 20` in a command, and else `min_images=20`."""
    if not on_command_line:
        return f"{name}={value!r}"
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {value}"


def verb(name: str) -> str:
    """A stage as the user would call it here."""
    return f"`countrysense {name}`" if on_command_line else f"`cs.{name}(cfg)`"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(count: int, one: str = "photo", many: str = "") -> str:
    """`1 photo`, `2 photos`."""
    return f"1 {one}" if count == 1 else f"{count:,} {many or one + 's'}"
