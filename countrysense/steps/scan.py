"""From a source to the table of its photos, each with its thumbnail stored."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ..config import NAMED_SOURCES
from ..console import SettingError, UserError, counted, say
from ..data import archives, downloads, sources, surplus, walking
from ..data.sources import Source, frame
from ..data.thumbs import Thumbs
from ..runtime import files
from .work import Work


def dump(table: pd.DataFrame, **more: Any) -> bytes:
    return json.dumps({"table": {name: table[name].tolist() for name in table}, **more}).encode()


def scan(work: Work) -> Source:
    cfg, path = work.cfg, Path(work.cfg.source)
    last, facts = _last_scan(work)
    owner = work.saved["settings"].get("source") or facts.get("source")
    refusal = UserError(f"{cfg.work} belongs to the source {owner}. Give {cfg.source} a work folder of its own.")
    if owner not in (None, cfg.source) and cfg.source in NAMED_SOURCES:
        raise refusal

    version = _version(work)
    if last and owner == cfg.source and all(name in work.thumbs for name in last.photos.id if name):
        is_gone = cfg.source not in NAMED_SOURCES and _is_gone(path, last)
        if is_gone:
            say(f"{cfg.source} is gone; going on with the photos as they were last read.")
        if is_gone or (version and facts["subset"] == version):
            work.remember_settings()
            return last

    source = read_source(downloads.fetch(cfg), least=2, before=last)
    photos = source.photos
    if last:
        if owner != cfg.source and not _same_photos(last.photos, photos):
            raise refusal if owner else UserError(f"{cfg.work} holds other photos than those of {cfg.source}.")
        _tell_changes(source.root, last.photos, photos)
        ids = {(old.path, old.bytes, old.mtime): old.id for old in last.photos.itertuples()}
        if not archives.is_zip(path):  # unpacked files have no times of their own
            photos["id"] = [ids.get(row, "") for row in zip(photos.path, photos.bytes, photos.mtime, strict=True)]
        photos["id"] = photos.id.where(photos.problem == "", "")
    work.remember_settings()
    known = len(work.thumbs.facts)
    with work.timed("reading photos", counts=lambda: len(work.thumbs.facts) > known):
        photos["id"] = surplus.scan(work.thumbs, source.root, photos, cfg)
    facts = {"source": cfg.source, "subset": version, "labelled_by": source.labelled_by}
    content = dump(photos, **facts, root=str(source.root), skipped=source.skipped, notes=source.notes)
    work.make("scan", files.digest(content), lambda: {"clean/scan.json": content})
    return source


def _version(work: Work) -> Any:
    """Of a source that cannot change while this stays the same, and so need not be fetched or unpacked again."""
    path = Path(work.cfg.source)
    if work.cfg.source in NAMED_SOURCES:
        return work.cfg.of("download")
    return archives.fingerprint(path) if archives.is_zip(path) and files.exists(path) else None


def _last_scan(work: Work) -> tuple[Source | None, dict[str, Any]]:
    stored = work.load("scan")
    if not stored:
        return None, {}
    facts = json.loads(stored["clean/scan.json"])
    photos = frame(facts["table"])
    photos = photos.assign(**{name: blank for name, blank in sources.COLUMNS.items() if name not in photos})
    root = Path(facts.get("root", work.cfg.source))
    return Source(root, photos, facts.get("labelled_by", "folders"), facts["skipped"], facts.get("notes", [])), facts


def _is_gone(path: Path, last: Source) -> bool:
    if not files.exists(path):
        return True
    if archives.is_zip(path):
        return False
    if path.is_dir():
        return not walking.has_photos(path)
    had = last.photos.file[last.photos.problem == ""]  # a table may outlast its photos
    return not any(files.exists(path.parent / file) for file in had) and not walking.has_photos(path.parent)


def read_in_full(work: Work, glanced: pd.DataFrame) -> None:
    """Photos that were only glanced at are wanted after all."""
    root = _read_again(
        work, work.thumbs, glanced, f"These settings need {counted(len(glanced))} that lay beyond the cap"
    )
    surplus.read_copies(work.thumbs, root, work.source.photos, work.cfg)


def read_larger(work: Work, thumbs: Thumbs, ids: Iterable[str]) -> None:
    """A backbone with a larger input has thumbnails of its own. Make those that these photos of the source lack."""
    photos = work.source.photos
    missing = photos[photos.id.isin({name for name in ids if name not in thumbs})]
    if len(missing):
        _read_again(work, thumbs, missing, f"This backbone needs the photos at {thumbs.size} px")


def _read_again(work: Work, thumbs: Thumbs, photos: pd.DataFrame, why: str) -> Path:
    """Gives the root of the source's files."""
    source = work.cfg.source
    if source not in NAMED_SOURCES and _is_gone(Path(source), work.source):
        raise SettingError(f"{why}, and {source} is gone.")
    say(f"{why}, so the source is read again.")
    root = _fetch_again(work)
    if thumbs.scan(root, photos) != list(photos.id):
        raise UserError("The source has changed since it was read. Run again.")
    return root


def _fetch_again(work: Work) -> Path:
    """The root of the source's files, which a scan that was up to date has not fetched."""
    path = downloads.fetch(work.cfg)
    if archives.is_zip(path):
        return archives.unpack(path)
    return path.parent if path.is_file() else path


def read_source(path: Path, least: int, before: Source | None = None) -> Source:
    """A source with at least this many countries."""
    source = sources.read(path, before)
    found = sorted(set(source.photos.country[source.photos.problem == ""]))
    if len(found) < least:
        what = f"only one country, {found[0]}" if found else "no photos with a country"
        advice = f"It needs {least} or more countries, as {sources.KINDS}."
        if path.is_dir() and files.listing(path, r".*\.zip"):
            advice += " If the photos are in a zip, give that."
        raise UserError(" ".join([f"{path} has {what}.", *source.notes, advice]))
    return source


def _same_photos(known: pd.DataFrame, found: pd.DataFrame) -> bool:
    """Whether a source at a new path is the old one: most of the files of both agree in name and size."""

    def names_and_sizes(photos: pd.DataFrame) -> set[tuple[str, int]]:
        return {(path.rpartition("/")[2], size) for path, size in zip(photos.path, photos.bytes, strict=True) if size}

    old, new = names_and_sizes(known), names_and_sizes(found)
    return len(old & new) > max(len(old), len(new)) / 2


def _tell_changes(root: Path, known: pd.DataFrame, found: pd.DataFrame) -> None:
    """An unplugged disk must not pass for deleted photos: the model would be trained again without them."""
    before, now = (set(photos.file[photos.problem != "missing"]) for photos in (known, found))
    for place in {root / part for file in before - now for part in (Path(file), *Path(file).parents)}:
        if place.is_symlink() and not place.exists():
            raise UserError(f"The link {place} had photos, and now leads nowhere. Connect its disk, or delete it.")
    if before != now:
        say(f"Since the last run, {len(before - now):,} photo files are gone and {len(now - before):,} are new.")


def as_last_read(work: Work) -> Source:
    """Without a look at the source. A folder that has read none has no photos."""
    return _last_scan(work)[0] or Source(work.root, frame({name: [] for name in sources.COLUMNS}))
