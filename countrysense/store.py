"""Many small records in a few large files, because Drive is slow with many small ones.

A file is one line of JSON, `[[id, length, facts], ...]`, followed by the records' bytes. It is named after
its checksum and never changed, so damage shows, and two writers cannot collide.
"""

import json
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from xxhash import xxh3_128

from .console import say
from .workdir import cache_dir, key_of, prune, read, to_json, write

FILE_BYTES = 64 * 2**20
FILE_SECONDS = 60  # the most work that a killed run loses
_checked: dict[tuple[Path, int, int], Path | None] = {}  # so that a process reads a file through only once


def is_remote(folder: Path) -> bool:
    return folder.stat().st_dev != cache_dir().stat().st_dev


def _version(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path, status.st_size, status.st_mtime_ns


def fingerprint(name: str) -> str:
    """What caches are keyed on: a public model's name, or the contents of a local model's folder."""
    if not Path(name).is_absolute() or not Path(name).is_dir():
        return key_of(name)
    return key_of([xxh3_128(read(path)).hexdigest() for path in sorted(Path(name).iterdir()) if path.is_file()])


def _whole_copy(path: Path) -> Path | None:
    """The file itself, or a copy on the local disk if it lies on another; None if it is damaged."""
    if xxh3_128(data := read(path)).hexdigest() != path.stem:
        say(f"{path} is damaged; what it held will be made again.")
        path.replace(path.with_suffix(".damaged"))
        return None
    if not is_remote(path.parent):
        return path
    local = cache_dir("copies") / path.name
    if not local.exists() or read(local) != data:
        write(local, data, durable=False)
    local.touch()
    prune(local.parent)
    return local


class Store:
    """Add records inside `with store:`. They are saved as they come, and can be read after it."""

    def __init__(self, folder: Path, durable: bool = True) -> None:
        self.folder, self.durable = folder, durable
        self.facts: dict[str, Any] = {}
        self._places: dict[str, tuple[Path, int, int]] = {}
        self._pending: list[tuple[str, bytes, Any]] = []
        self._bytes, self._since = 0, time.monotonic()
        self._index(sorted(folder.glob("*.bin")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._flush()

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def _index(self, paths: list[Path]) -> None:
        versions = list(map(_version, paths))
        new = [version for version in versions if not _checked.get(version)]
        with ThreadPoolExecutor(4) as pool:
            _checked.update(zip(new, pool.map(_whole_copy, (path for path, *_ in new)), strict=True))
        for path in filter(None, map(_checked.get, versions)):
            with path.open("rb") as file:
                header = file.readline()
            offset = len(header)
            for name, length, facts in json.loads(header):
                self.facts[name], self._places[name] = facts, (path, offset, length)
                offset += length

    def get(self, names: Iterable[str], most: int | None = None) -> Iterator[bytes]:
        """The records, or the first `most` bytes of each."""
        for name in names:
            path, offset, length = self._places[name]
            with open(path, "rb", buffering=0) as file:
                file.seek(offset)
                yield file.read(min(length, most or length))

    def add(self, records: Iterable[tuple[str, bytes, Any]]) -> None:
        """Records that are added together reach the disk together."""
        for record in records:
            self._pending.append(record)
            self._bytes += len(record[1])
        if self._bytes > FILE_BYTES or time.monotonic() - self._since > FILE_SECONDS:
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            header = to_json([[name, len(data), facts] for name, data, facts in self._pending])
            content = b"".join([header, b"\n", *(data for _, data, _ in self._pending)])
            path = self.folder / f"{xxh3_128(content).hexdigest()}.bin"
            write(path, content, self.durable)
            if not is_remote(self.folder):
                _checked[_version(path)] = path
            self._index([path])
        self._pending, self._bytes, self._since = [], 0, time.monotonic()
