"""Find the photos in a folder as people really keep it, and read each one's country off its path."""

import os
import re
import stat
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from ..config import SETTINGS_FILE
from . import countries
from .photo import is_photo

LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "lost+found"}
PARTS = {
    "train", "training", "trainset", "val", "valid", "validation", "valset", "test", "testing", "testset",
    "treening", "treeningandmed", "valideerimine", "testandmed",
}  # fmt: skip


def printable(path: str) -> str:
    """A file name need not be UTF-8; the text that stands for it must be."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def walk(root: Path, skipped: Counter[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Each photo under `root` once, by its relative path. A link counts only if it leads somewhere new."""
    seen: set[str] = set()
    links: list[tuple[str, os.DirEntry[str]]] = []

    def visit(name: str, path: str, real: str, is_folder: bool) -> Iterator[tuple[str, os.stat_result]]:
        if real in seen:
            skipped["links"] += 1
            return
        seen.add(real)
        if not is_folder:
            if stat.S_ISREG((status := os.stat(path)).st_mode) and is_photo(path):
                yield name, status
            else:
                skipped["files that are not photos"] += 1
            return
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        if any(entry.name == SETTINGS_FILE for entry in entries):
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


def _wrappers(inside: dict[str, set[str]]) -> set[str]:
    """Of folders side by side, each with the names of its subfolders: those that stand above the countries."""
    unknown = {top for top in inside if not countries.code_of(top)}
    # Short names are left out, since a country's states have codes too: Brasil/BA is not Bosnia.
    named = {top: sum(len(n) > 3 and bool(countries.code_of(n)) for n in names) for top, names in inside.items()}
    holding = {top for top, names in inside.items() if named[top] > len(names) / 2}
    found = {top for top in unknown if top in holding or (inside[top] and countries.is_continent(top))}
    words = {top: set(re.findall("[A-Z]?[a-z]+|[A-Z]+", top)) for top in unknown}
    parts = {top: {word.lower() for word in words[top]} & PARTS for top in unknown}
    if len(set().union(*parts.values())) > 1:  # as train_images beside test_images
        found |= {top for top in unknown if parts[top]}
    if set(inside) - unknown <= holding:  # no folder here is plainly a country, so a name like png or geo is none
        found |= {top for top in holding if named[top] > 1}
        found |= {top for top in unknown if inside[top] and all(map(countries.code_of, inside[top]))}
        found |= {top for top in unknown if inside[top] and len(inside) == 1}
    return found


def _unwrap(folders: dict[str, list[str]]) -> dict[str, list[str]]:
    while True:
        inside = defaultdict(set)
        for parts in filter(None, folders.values()):
            inside[parts[0]].update(parts[1:2])
        if not (wrappers := _wrappers(inside)):
            return folders
        folders = {path: parts[1:] if parts and parts[0] in wrappers else parts for path, parts in folders.items()}


def list_photos(root: Path) -> tuple[pd.DataFrame, dict[str, int]]:
    """A row for each photo (path, file, bytes, mtime, country, region), and a count of what was skipped."""
    skipped: Counter[str] = Counter()
    found = [
        (name.rpartition("/")[0], name, status.st_size, status.st_mtime_ns) for name, status in walk(root, skipped)
    ]
    folders = {folder: printable(folder).split("/") for folder, *_ in found}
    merged = {part for parts in folders.values() for part in parts if countries.plain(part) in PARTS}
    skipped["train and test folders, merged to be split anew"] = len(merged)
    folders = _unwrap({path: [p for p in parts if p and p not in merged] for path, parts in folders.items()})

    classes = countries.classes(parts[0] for parts in folders.values() if parts)
    regions: dict[tuple[str, str], str] = {}
    labels = {}
    for folder, parts in sorted(folders.items()):
        if parts:
            country, region = classes[parts[0]], unicodedata.normalize("NFC", "".join(parts[1:2]))
            labels[folder] = country, regions.setdefault((country, countries.plain(region)), region)
    rows = sorted((printable(name), name, *rest, *labels[folder]) for folder, name, *rest in found if folder in labels)
    skipped["photos outside any country's folder"] = len(found) - len(rows)
    table = pd.DataFrame(rows, columns=["path", "file", "bytes", "mtime", "country", "region"], dtype=object)
    return table, dict(+skipped)
