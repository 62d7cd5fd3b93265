"""The work folder: atomic writes, stamps that say what is up to date, and one run at a time."""

import errno
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout

from .console import UserError, say

if TYPE_CHECKING:
    from pandas import DataFrame

Files = dict[str, bytes]
T = TypeVar("T")
UNFINISHED = ".unfinished"
LASTING = (errno.ENOENT, errno.EACCES, errno.ENOSPC, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)


def cache_dir(*parts: str) -> Path:
    """A folder on this machine's own disk, for what can be made again."""
    path = Path(os.environ.get("COUNTRYSENSE_CACHE") or Path.home() / ".cache" / "countrysense", *parts)
    path.mkdir(parents=True, exist_ok=True)
    return path


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def to_json(value: Any, indent: int | None = None) -> bytes:
    return json.dumps(value, indent=indent, allow_nan=False).encode()


def key_of(*inputs: Any) -> str:
    return digest(to_json(inputs))


def to_csv(table: "DataFrame") -> bytes:
    """CSV that a spreadsheet opens as UTF-8, and in which no name can become a formula."""
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        guard = "./" if column in ("path", "duplicate_of") else "'"  # "./" leaves a path a path
        table[column] = table[column].astype(str).str.replace(r"^(\s*[=+\-@])", guard + r"\1", regex=True)
    return table.to_csv(index=False, float_format="%.10g", lineterminator="\r\n").encode("utf-8-sig")


def _patiently(action: Callable[[], T]) -> T:
    """Drive fails under load and recovers, so what may pass is tried three times."""
    for pause in (0.2, 2):
        try:
            return action()
        except OSError as error:
            if error.errno in LASTING:
                raise
            time.sleep(pause)
    return action()


def read(path: str | os.PathLike[str]) -> bytes:
    return _patiently(Path(path).read_bytes)


def write(path: Path, data: bytes, durable: bool = True) -> None:
    """Afterwards `path` holds all of `data`, or else what it held before."""
    partial = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")

    def attempt() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)

    try:
        _patiently(attempt)
    except OSError as error:
        advice = "Free some space (on Drive, empty the trash too) or check the folder"
        if isinstance(error, PermissionError):
            advice = "Close the file if another program has it open, or check the folder's permissions"
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Finished work is safe. {advice}, then run again."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def prune(folder: Path) -> None:
    """Delete what has lain in a folder of the local cache untouched for a week."""
    for path in folder.iterdir():
        with suppress(OSError):  # another run may be doing the same
            if time.time() - path.stat().st_mtime > 7 * 24 * 3600:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


class Work:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.id = digest(os.fsencode(self.root.resolve()))

    @property
    def scratch(self) -> Path:
        """A folder on this machine, for what only an unfinished run needs."""
        return cache_dir("scratch") / self.id

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        prune(self.scratch.parent)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Runs on one machine take turns, and the system frees the lock of one that dies.

        No lock reaches another machine. There, safety rests on `write`, and on stamps that hold digests.
        """
        lock = FileLock(cache_dir("locks") / self.id)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            say(f"Another run is using {self.root}; waiting for it to end.")
            lock.acquire()
        try:
            for left in (path for depth in range(3) for path in self.root.glob("*/" * depth + f".*{UNFINISHED}")):
                if time.time() - left.stat().st_mtime > 600:  # a younger one may belong to another machine
                    left.unlink()
            yield
        finally:
            lock.release()

    def load(self, name: str, key: str | None = None) -> Files | None:
        """A step's files, if all are whole and were made from the inputs that `key` stands for."""
        try:
            stamp = json.loads(read(self.root / "stamps" / f"{name}.json"))
            if key not in (None, stamp["key"]):
                return None
            files = {path: read(self.root / path) for path in stamp["files"]}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return files if {path: digest(data) for path, data in files.items()} == stamp["files"] else None

    def save(self, name: str, key: str, files: Files) -> Files:
        for path, data in files.items():
            write(self.root / path, data)
        stamp = {"key": key, "files": {path: digest(data) for path, data in files.items()}}
        write(self.root / "stamps" / f"{name}.json", to_json(stamp, 1))
        return files

    def make(self, name: str, key: str, build: Callable[[], Files]) -> Files:
        return self.load(name, key) or self.save(name, key, build())
