"""Many small records in a few large files, because Drive is slow with many small ones.

A file is one line of JSON, `[[id, length, facts], ...]`, followed by the records' bytes.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from ..console import say
from . import files
from .threads import Behind

FILE_BYTES = 64 * 2**20
FILE_SECONDS = 60  # the most work that a killed run loses
Record = tuple[str, bytes, Any]  # its id, its bytes, and any facts about it


def _whole_copy(path: Path) -> Path | None:
    """The file itself, or a copy on the local disk if it lies on another; None if it is damaged."""
    local = path
    if files.is_remote(path.parent):
        local = files.cache_dir("copies") / path.name
        if not files.is_whole(local):
            files.write(local, files.read(path), durable=False)
        if time.time() - local.stat().st_mtime > 3600:
            local.touch()  # it is in use
        files.remove_stored(local.parent, unused_for=files.WEEK)
    if files.is_whole(local):
        return local
    say(f"{path} is damaged; what it held will be made again.")
    files.move(path, path.with_suffix(".damaged"))
    return None


class Store:
    """Add records inside `with store:`. They are saved as they come, and can be read after it."""

    def __init__(self, folder: Path, durable: bool = True) -> None:
        self.folder, self.durable = folder, durable
        self.facts: dict[str, Any] = {}
        self._places: dict[str, tuple[Path, int, int]] = {}
        self._pending: list[Record] = []
        self._writer = Behind()
        self._bytes, self._since = 0, time.monotonic()
        self._index(files.listing(folder, r"[0-9a-f]{32}\.bin"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.wait()
        self._flush()

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def is_final(self, name: str) -> bool:
        """Whether a record is there, and no other of its name may take its place."""
        return name in self

    def _index(self, paths: list[Path]) -> None:
        with ThreadPoolExecutor(4) as pool:
            whole = [path for path in pool.map(_whole_copy, paths) if path]
        for path in whole:
            with path.open("rb") as file:
                header = file.readline()
            offset = len(header)
            for name, length, facts in json.loads(header):
                if not self.is_final(name):
                    self.facts[name], self._places[name] = facts, (path, offset, length)
                offset += length

    def get(self, names: Iterable[str], start: int = 0, most: int | None = None) -> Iterator[bytes]:
        """The records or, of each, `most` bytes from `start` on."""
        for name in names:
            path, offset, length = self._places[name]
            with open(path, "rb", buffering=0) as file:
                file.seek(offset + start)
                yield file.read(min(length - start, most or length))

    def add(self, records: Iterable[Record]) -> None:
        """Records that are added together reach the disk together."""
        for record in records:
            if not self.is_final(record[0]):
                self._pending.append(record)
                self._bytes += len(record[1])
        if self._bytes > FILE_BYTES or time.monotonic() - self._since > FILE_SECONDS:
            self._flush()

    def add_later(self, make: Callable[[], Iterable[Record]]) -> None:
        """Another thread makes the records, and hashes and writes them."""
        self._writer.do(lambda: self.add(make()))

    def _flush(self) -> None:
        if self._pending:
            header = files.to_json([[name, len(data), facts] for name, data, facts in self._pending])
            content = b"".join([header, b"\n", *(data for _, data, _ in self._pending)])
            self._index([files.write_checked(self.folder, "{}.bin", content, self.durable)])
        self._pending, self._bytes, self._since = [], 0, time.monotonic()
