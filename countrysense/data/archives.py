"""A zip as a source: it is unpacked into the local cache, within limits, and never outside its own folder there."""

import json
import os
import shutil
import stat
import time
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ..console import UserError, progress
from ..runtime import files

MAX_BYTES = 200 * 10**9
MAX_FILES = 2_000_000
MAX_GROWTH = 100  # times its own size. Photos hardly compress


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


def _open(path: Path) -> zipfile.ZipFile:
    try:
        try:
            return zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS writes it, and does not say so
        except UnicodeDecodeError:
            return zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} is not a zip, or it is cut short. Copy or download it again.") from error


def fingerprint(path: Path) -> str:
    """Of the names, sizes and checksums in its directory."""
    with _open(path) as archive:
        return files.key_of([(member.filename, member.file_size, member.CRC) for member in archive.infolist()])


def _members(path: Path, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Its files, by their safe relative paths."""
    members = {}
    for member in archive.infolist():
        name = PureWindowsPath(member.filename)  # which knows both kinds of slash, and drives
        if name.drive or name.root or ".." in name.parts:
            raise UserError(f"{path} holds {member.filename!r}, which would leave its folder. Nothing was unpacked.")
        if member.flag_bits & 1:
            raise UserError(f"{path} needs a password. Unpack it yourself, and give its folder.")
        if not member.filename.endswith(("/", "\\")) and not stat.S_ISLNK(member.external_attr >> 16):
            members[name.as_posix()] = member
    size = sum(member.file_size for member in members.values())
    if len(members) > MAX_FILES or size > min(MAX_BYTES, max(10**9, MAX_GROWTH * path.stat().st_size)):
        raise UserError(
            f"{path} unpacks to {size / 1e9:,.1f} GB in {len(members):,} files. The limit is {MAX_BYTES // 10**9} GB, "
            f"{MAX_GROWTH} times the zip's own size and {MAX_FILES:,} files. Unpack it yourself, and give its folder."
        )
    return members


def unpack(path: Path) -> Path:
    """The folder with its contents. A file that is already there is not unpacked again."""
    root = files.cache_dir("unpacked", fingerprint(path))
    with _open(path) as archive:
        members = _members(path, archive)
        files.write(root.with_suffix(".json"), files.to_json(list(members)))  # what is ours there, and when it was used
        _forget_unused(root.parent)
        todo = [name for name, member in members.items() if _size_of(root / name) != member.file_size]
        files.check_room(root, sum(members[name].file_size for name in todo), f"Unpacking {path.name}")
        for name in progress(todo, "Unpacking"):
            partial = root / f".{os.getpid()}"
            try:
                with archive.open(members[name]) as packed, partial.open("wb") as file:
                    shutil.copyfileobj(packed, file)
            except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
                raise UserError(f"Cannot unpack {name} from {path} ({error}). Unpack it yourself.") from error
            files.move(partial, root / name)
    return root


def _size_of(path: Path) -> int:
    return path.stat().st_size if files.exists(path) else -1


def _forget_unused(folder: Path) -> None:
    for record in files.listing(folder, r"[0-9a-f]{20}\.json"):
        with suppress(OSError, ValueError):
            if time.time() - record.stat().st_mtime > files.WEEK:
                for name in json.loads(files.read(record)):
                    files.remove(record.with_suffix("") / name)
                for inner, _, _ in os.walk(record.with_suffix(""), topdown=False):
                    os.rmdir(inner)
                files.remove(record)
