"""Find the photos in a folder as people really keep it."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..runtime.files import patiently
from ..runtime.settings import SETTINGS_FILE
from .photo import is_photo

LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "lost+found"}
TABLES = (".csv", ".tsv")
Found = Iterator[tuple[str, os.stat_result]]


def printable(path: str) -> str:
    """A file name need not be UTF-8; the text that stands for it must be."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def walk(
    root: Path,
    skipped: Counter[str],
    unreadable: list[tuple[str, OSError]] | None = None,
    tables: list[str] | None = None,
) -> Found:
    """Each photo under `root` once, by its relative path. A link counts only if it leads somewhere new.

    What cannot be read raises OSError, unless `unreadable` is there to collect it. `tables` collects CSV files.
    """
    seen: set[str] = set()
    links: list[tuple[str, os.DirEntry[str]]] = []

    def visit(name: str, path: str, real: str, is_folder: bool) -> Found:
        if real in seen:
            skipped["links"] += 1
            return
        seen.add(real)
        try:
            yield from visit_folder(name, path, real) if is_folder else visit_file(name, path)
        except OSError as error:
            if unreadable is None:
                raise
            unreadable.append((name, error))

    def visit_file(name: str, path: str) -> Found:
        status = patiently(lambda: os.stat(path))
        if stat.S_ISREG(status.st_mode) and is_photo(path):
            yield name, status
            return
        skipped["files that are not photos"] += 1
        if tables is not None and stat.S_ISREG(status.st_mode) and name.lower().endswith(TABLES):
            tables.append(name)

    def visit_folder(name: str, path: str, real: str) -> Found:
        entries = patiently(lambda: sorted(os.scandir(path), key=lambda entry: entry.name))
        names = {entry.name for entry in entries}
        if SETTINGS_FILE in names or {"stamps", "thumbs"} <= names:
            skipped["work folders"] += 1
            return
        skipped["empty folders"] += not entries
        for entry in entries:
            inner = f"{name}/{entry.name}" if name else entry.name
            if entry.name.startswith(".") or entry.name.lower() in LITTER:
                skipped["system files"] += 1
            elif entry.is_symlink():
                links.append((inner, entry))
            else:
                yield from visit(inner, entry.path, real + os.sep + entry.name, entry.is_dir())

    top = root.resolve()
    yield from visit("", str(root), str(top), True)
    for name, link in links:  # last, so that a real path wins; the list grows while it is read
        real = os.path.realpath(link.path)
        if os.path.exists(real) and not top.is_relative_to(real):
            yield from visit(name, link.path, real, os.path.isdir(real))
        else:
            skipped["links"] += 1


def has_photos(root: Path) -> bool:
    return root.is_dir() and any(walk(root, Counter()))
