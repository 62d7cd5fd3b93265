"""A source is a table of photos and their labels. Folders, a CSV file, GPS positions and a zip are ways to make it."""

import math
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..console import SettingError, UserError, counted, listed, progress
from ..runtime import files
from ..runtime.threads import ahead
from . import archives, borders, countries, folders, photo, walking

# Each column of a source, with what stands in it when nothing is known.
COLUMNS: dict[str, Any] = {
    "path": "",  # as it is shown
    "file": "",  # as it is opened, from the source's root
    "bytes": 0,
    "mtime": 0,
    "country": "",
    "region": "",
    "place": "",  # equal for photos that the source says are of one place
    "part": "",  # train, val or test, if the source has a split of its own
    "lat": math.nan,
    "lon": math.nan,
    "problem": "",  # why the row has no photo or no label
    "id": "",  # the digest of the photo's bytes, once it has been read
}
KINDS = "a folder of root/<country>/<photo>, a folder of photos with GPS, a CSV or TSV table, or a zip of one of these"
Row = dict[str, Any]


@dataclass
class Source:
    root: Path
    photos: pd.DataFrame
    labelled_by: str = "folders"  # or table, or gps
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on what its owner may not expect


def frame(columns: dict[str, list[Any]]) -> pd.DataFrame:
    """Names stay Python strings: Arrow's would refuse a file name that is not UTF-8."""
    return pd.DataFrame({k: pd.Series(values, dtype=object if k == "file" else None) for k, values in columns.items()})


def check_is_there(path: Path) -> None:
    if not files.exists(path):
        raise UserError(f"There is no folder or file {path}. A source is kaggle, demo, osv5m, {KINDS}.")


def read(path: Path, before: Source | None = None) -> Source:
    """`before` is this source as it was last read. It spares reading GPS again, and keeps the kind of labels."""
    check_is_there(path)
    if archives.is_zip(path):
        root = archives.unpack(path)
        return _from_folder(root, before, stays_inside=root)
    if path.is_dir():
        return _from_folder(path, before)
    if path.suffix.lower() not in (*walking.TABLES, ".txt", ".tab"):
        raise UserError(f"{path} is not {KINDS}. Unpack another archive first, and save a spreadsheet as CSV.")
    return _from_tables(path.parent, [path.name])


def without_labels(path: Path) -> Source:
    """Every photo in a folder or a zip, however it is laid out."""
    if not files.exists(path) or not (path.is_dir() or archives.is_zip(path)):
        raise SettingError(f"{path} is not a folder or a zip of photos.")
    root = path if path.is_dir() else archives.unpack(path)
    rows = [_row(name, status) for name, status in walking.walk(root, Counter())]
    by_gps = _from_gps(root, rows, None)  # for the positions alone
    return Source(root, by_gps.photos.assign(problem="", place="", part="") if by_gps else _table(rows))


def _from_folder(root: Path, before: Source | None, stays_inside: Path | None = None) -> Source:
    """Country folders come first, then a table, then GPS, and last any other folders as classes."""
    skipped: Counter[str] = Counter()
    tables: list[str] = []
    rows = [_row(name, status) for name, status in walking.walk(root, skipped, tables=tables)]
    folder_of = [row["path"].rpartition("/")[0] for row in rows]
    labels, notes = folders.label(folder_of)
    in_folders = [row | labels[own]._asdict() for row, own in zip(rows, folder_of, strict=True) if own in labels]
    classes = {row["country"] for row in in_folders}
    in_countries = sum(countries.code_of(row["country"]) is not None for row in in_folders)

    was_by_folders = before is not None and before.labelled_by == "folders" and len(classes) > 1
    if in_countries <= len(rows) / 2 and sum(map(bool, map(countries.code_of, classes))) < 2 and not was_by_folders:
        if chosen := _label_tables(root, tables):
            source = _from_tables(root, chosen, stays_inside)
            if unnamed := len({row["file"] for row in rows} - set(source.photos.file)):
                source.notes.append(f"Left out, since the table does not name them: {counted(unnamed)}.")
            return source
        by_gps = _from_gps(root, rows, before)
        if by_gps and (len(set(by_gps.photos.country) - {""}) > 1 or len(classes) < 2):
            by_gps.skipped = dict(+skipped)
            return by_gps
    elif tables:
        notes.append(
            f"The folders give the countries. To use a table instead, give it as the source: {listed(tables)}."
        )
    return Source(root, _table(in_folders), "folders", dict(+skipped), notes)


def _row(file: str, status: os.stat_result) -> Row:
    return {"path": walking.printable(file), "file": file, "bytes": status.st_size, "mtime": status.st_mtime_ns}


def _table(rows: list[Row]) -> pd.DataFrame:
    rows = sorted(rows, key=lambda row: row["path"])
    return frame({name: [row.get(name, blank) for row in rows] for name, blank in COLUMNS.items()})


def _label_tables(root: Path, names: list[str]) -> list[str]:
    """The one table with labels or, as in train.csv beside test.csv, one for each part."""
    if not names:
        return []
    from . import tables

    found = []
    for name in names:
        try:
            tables.parse(root / name)
            found.append(name)
        except tables.NoLabels:
            continue
    parts = {folders.part_named_in(name) for name in found} - {""}
    if len(found) > 1 and len(parts) < len(found):
        raise UserError(f"{root} has several tables of labels: {listed(found)}. Give one of them as the source.")
    return found


def _from_tables(root: Path, names: list[str], stays_inside: Path | None = None) -> Source:
    from . import tables

    by_file: dict[str, Row] = {}
    for name in names:
        folder = name.rpartition("/")[0]
        for row in tables.read(root / name, stays_inside):
            file = f"{folder}/{row['file']}" if folder and not os.path.isabs(row["file"]) else row["file"]
            row |= {"path": file, "file": file} if row["problem"] == "missing" else _row(file, os.stat(root / file))
            if len(names) > 1:
                row["part"] = row["part"] or folders.part_named_in(name)
            first = by_file.setdefault(file, row)
            first.setdefault("repeats", []).append(row)
    everything = [row for first in by_file.values() for row in first["repeats"]]
    _locate(everything)
    spelling = countries.classes(row["country"] for row in everything)
    regions: dict[tuple[str, str], str] = {}
    for row in everything:
        row["country"] = spelling[row["country"]]
        row["region"] = regions.setdefault((row["country"], countries.plain(row["region"])), row["region"])
    for first in by_file.values():  # a photo on several lines is one photo, and is held out if any line says so
        parts = {row["part"] for row in first["repeats"]}
        first["part"] = next((part for part in ("test", "val", "train") if part in parts), "")
        if len({row["country"] for row in first["repeats"]} - {""}) > 1:
            first["problem"] = first["problem"] or "label_conflict"
    return Source(root, _table(list(by_file.values())), "table", notes=[f"The labels come from {listed(names)}."])


def _from_gps(root: Path, rows: list[Row], before: Source | None) -> Source | None:
    known = {}
    if before and before.labelled_by == "gps":
        known = {(old.path, old.bytes, old.mtime): (old.lat, old.lon) for old in before.photos.itertuples()}

    def position(row: Row) -> tuple[float, float]:
        found = known.get((row["path"], row["bytes"], row["mtime"]))
        if found is None and row["bytes"] <= photo.MAX_BYTES:
            with photo.room_for(row["bytes"]):
                found = photo.position(files.read(root / row["file"]))
        return found or (math.nan, math.nan)

    sample = rows[:: max(1, len(rows) // 300)]
    if all(math.isnan(position(row)[0]) for row in sample):
        return None
    located = []
    for row, (lat, lon) in zip(progress(rows, "Reading GPS"), ahead(position, rows), strict=True):
        names = row["path"].split("/")[:-1]
        part = next(filter(None, (folders.PART_OF.get(countries.plain(name)) for name in names)), "")
        row = row | {"country": "", "part": part, "lat": lat, "lon": lon, "problem": ""}
        if math.isnan(lat):
            row["problem"] = "no_label"
        elif abs(lat) > 90 or abs(lon) > 180:
            row |= {"problem": "bad_coordinates", "lat": math.nan, "lon": math.nan}
        located.append(row)
    _locate(located)
    return Source(root, _table(located), "gps", notes=["No folders name countries, so each photo's GPS gives its own."])


def _locate(rows: list[Row]) -> None:
    """Give a country to the rows that have only coordinates, and one `place` to those of one group or one spot."""
    from scipy.cluster.hierarchy import DisjointSet

    placed = np.array([i for i, row in enumerate(rows) if not row["problem"] and not math.isnan(row["lat"])], int)
    lat, lon = (np.array([rows[i][name] for i in placed], float) for name in ("lat", "lon"))
    unlabelled = np.array([not rows[i]["country"] for i in placed], bool)
    if unlabelled.any():
        for i, code in zip(placed[unlabelled], borders.country_at(lat[unlabelled], lon[unlabelled]), strict=True):
            rows[i] |= {"country": countries.translate(code)} if code else {"problem": "no_country"}

    places = DisjointSet(range(len(rows)))
    real = (lat != 0) | (lon != 0)  # zeros stand for no position
    for a, b in placed[real][borders.near_pairs(lat[real], lon[real])].tolist() if real.any() else []:
        places.merge(a, b)
    first: dict[str, int] = {}
    for i, row in enumerate(rows):
        if row.get("group"):
            places.merge(i, first.setdefault(row["group"], i))
    for i, row in enumerate(rows):
        row["place"] = str(places[i]) if places.subset_size(i) > 1 else ""
