"""Many small records in a few large files, because Drive is slow with many small ones.

A file is one line of JSON, `[[id, length, facts], ...]`, followed by the records' bytes. It is named after
its digest and never changed, so damage shows, and two writers cannot collide.
"""

import json
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from .console import say
from .workdir import cache_dir, digest, file_digest, read, to_json, write

FILE_BYTES = 64 * 2**20
FILE_SECONDS = 60  # the most work that a killed run loses


def is_remote(folder: Path) -> bool:
    return folder.stat().st_dev != cache_dir().stat().st_dev


@cache
def whole_copy(path: Path, version: tuple[int, int]) -> Path | None:
    """The file itself, or a copy on the local disk if it lies on another; None if it is damaged."""
    if file_digest(path) != path.stem:
        return None
    if not is_remote(path.parent):
        return path
    local = cache_dir("copies") / path.name
    if not local.exists() or file_digest(local) != path.stem:
        write(local, read(path), durable=False)
    return local


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.facts: dict[str, Any] = {}
        self._places: dict[str, tuple[Path, int, int]] = {}
        self._pending: list[tuple[str, bytes, Any]] = []
        self._bytes, self._since = 0, time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            for path in pool.map(self._check, sorted(folder.glob("*.bin"))):
                self._index(path)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def _check(self, path: Path) -> Path | None:
        status = path.stat()
        whole = whole_copy(path, (status.st_size, status.st_mtime_ns))
        if whole is None:
            say(f"{path} is damaged; what it held will be made again.")
            path.replace(path.with_suffix(".damaged"))
        return whole

    def _index(self, path: Path | None) -> None:
        if path is None:
            return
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
        """Records that are added together reach the disk together. They can be read after `flush`."""
        for record in records:
            self._pending.append(record)
            self._bytes += len(record[1])
        if self._bytes > FILE_BYTES or time.monotonic() - self._since > FILE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            header = to_json([[name, len(data), facts] for name, data, facts in self._pending])
            content = b"".join([header, b"\n", *(data for _, data, _ in self._pending)])
            path = self.folder / f"{digest(content)}.bin"
            write(path, content)
            self._index(self._check(path) if is_remote(self.folder) else path)
        self._pending, self._bytes, self._since = [], 0, time.monotonic()
