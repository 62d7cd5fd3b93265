"""Reading and writing files on disks that fail now and then, and knowing that a file is whole."""

import errno
import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from xxhash import xxh3_128

from ..console import UserError

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")
STORED = r"[0-9a-f]{32}\.(bin|damaged)|\.[0-9a-f]{32}\.unfinished"
ABSENT = (errno.ENOENT, errno.ENOTDIR)
LASTING = (*ABSENT, errno.ENOSPC, errno.EROFS, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP)
WEEK = 7 * 24 * 3600


def cache_dir(*parts: str) -> Path:
    """A folder on this machine's own disk, for what can be made again."""
    path = Path(os.environ.get("COUNTRYSENSE_CACHE") or Path.home() / ".cache" / "countrysense", *parts)
    make_folder(path)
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
        guard = "./" if column.endswith("path") or column == "duplicate_of" else "'"  # "./" leaves a path a path
        text = table[column].astype(object).fillna("").astype(str)
        table[column] = text.str.replace(r"^(\s*[=+\-@])", guard + r"\1", regex=True)
    return table.to_csv(index=False, float_format="%.10g", lineterminator="\r\n").encode("utf-8-sig")


def patiently(action: Callable[[], T], writing: bool = False) -> T:
    """Drive fails under load and recovers, and antivirus programs hold a new file for a moment: try three times."""
    for pause in (0.2, 2):
        try:
            return action()
        except OSError as error:
            forbidden = isinstance(error, PermissionError) and not writing and os.name != "nt"
            if forbidden or error.errno in LASTING:
                raise
            time.sleep(pause)
    return action()


def read(path: str | os.PathLike[str]) -> bytes:
    return patiently(Path(path).read_bytes)


def exists(path: Path) -> bool:
    """Unlike Path.exists, this never takes a failing disk for a missing file."""
    try:
        patiently(path.stat)
    except OSError as error:
        if error.errno in ABSENT:
            return False
        raise
    return True


def listing(folder: Path, pattern: str = ".*") -> list[Path]:
    """What has a name that matches. Unlike Path.glob, this never takes a failing disk for an empty folder."""
    try:
        names = patiently(lambda: [entry.name for entry in os.scandir(folder)])
    except OSError as error:
        if error.errno in ABSENT:
            return []
        raise
    return [folder / name for name in sorted(names) if re.fullmatch(pattern, name)]


def drive_of(path: Path) -> Path | None:
    """The top folder of Google Drive, if the path lies on it."""
    return next((folder for folder in (path, *path.parents) if folder.name == "MyDrive"), None)


def is_remote(folder: Path) -> bool:
    return drive_of(folder) is not None or folder.stat().st_dev != cache_dir().stat().st_dev


def make_folder(path: Path) -> None:
    """Under an unmounted Drive, a new folder would land on the local disk and block the next mount."""
    drive = drive_of(path)
    if drive and not exists(drive):
        raise UserError(f"Drive is not mounted at {drive}, so nothing is written there. Run the set-up cell again.")
    path.mkdir(parents=True, exist_ok=True)


def write(path: Path, data: bytes, durable: bool = True) -> None:
    """Afterwards `path` holds all of `data`, or else what it held before."""
    partial = path.with_name(f".{uuid.uuid4().hex}.unfinished")

    def attempt() -> None:
        make_folder(path.parent)
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)

    try:
        patiently(attempt, writing=True)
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


def move(path: Path, target: Path) -> None:
    make_folder(target.parent)
    patiently(lambda: path.replace(target), writing=True)


def remove(path: Path) -> None:
    patiently(lambda: path.unlink(missing_ok=True), writing=True)


def set_aside(path: Path) -> Path:
    """Rename a file that stands in the way, and that may be someone's own."""
    number = 1
    while exists(target := path.with_name(f"{path.stem}.kept-{number}{path.suffix}")):
        number += 1
    move(path, target)
    return target


def check_room(folder: Path, needed: float, what: str) -> None:
    """A full Drive fails no write: the files just never arrive. So ask before a long stage."""
    there = next(path for path in (folder, *folder.parents) if exists(path))
    free = shutil.disk_usage(there).free
    if needed > free:
        raise UserError(
            f"{what} needs about {needed / 1e9:.2f} GB in {folder}, and {free / 1e9:.2f} GB is free. "
            "Free some space (on Drive, empty the trash too), then run again."
        )


# Every large file is named after its checksum and never changed. So damage shows, two writers cannot collide,
# and the name proves that the file is ours.
CHECKSUM = "(?:[0-9a-f]{32}|[0-9a-f]{20})"  # xxHash, or the start of SHA-256 in format 1


def write_checked(folder: Path, pattern: str, data: bytes, durable: bool = True) -> Path:
    """Write a file whose name is `pattern` with the checksum in place of {}."""
    path = folder / pattern.format(xxh3_128(data).hexdigest())
    write(path, data, durable)
    return path


def is_whole(path: Path) -> bool:
    """Whether the file is there, and matches the checksum that ends its name."""
    stated = path.stem.rpartition("-")[2]
    return exists(path) and checksum(path, "xxhash" if len(stated) == 32 else "sha256") == stated


def checksum(path: Path, kind: str = "xxhash") -> str:
    """A process reads a file through only once, unless it changes."""
    status = patiently(path.stat)
    return patiently(lambda: _checksum(path.absolute(), kind, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _checksum(path: Path, kind: str, *version: int) -> str:
    with path.open("rb") as file:
        if kind == "xxhash":
            return hashlib.file_digest(file, xxh3_128).hexdigest()  # type: ignore[arg-type]
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def remove_stored(folder: Path, unused_for: float = 0) -> None:
    """Delete the store's files in a folder of the local cache, and the folders that this empties."""
    for path in listing(folder):
        with suppress(OSError):  # another run may be doing the same
            if path.is_dir() and not path.is_symlink() and re.match("[0-9a-f]{20}", path.name):
                remove_stored(path, unused_for)
                path.rmdir()
            elif re.fullmatch(STORED, path.name) and time.time() - path.stat().st_mtime >= unused_for:
                path.unlink()
