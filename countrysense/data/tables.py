"""A table of labels, as any spreadsheet saves it: a file column, and a country or a latitude and a longitude."""

import csv
import io
import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import charset_normalizer

from ..console import UserError
from ..runtime import files
from . import countries, walking
from .folders import PART_OF
from .photo import is_photo

MAX_BYTES = 300_000_000  # about two million rows
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# The names that each column goes by, without case or punctuation, from the most telling to the least.
COLUMNS = {
    "file": (
        "path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "imagename", "sourcefile", "fail",
        "failinimi", "image", "img", "photo", "picture", "foto", "pilt", "imgid", "imageid", "photoid", "id", "name",
    ),
    "country": (
        "country", "countryname", "countrycode", "countryiso", "iso", "iso2", "iso3", "isocode", "cc", "riik", "label",
        "class",
    ),
    "lat": ("lat", "latitude", "gpslatitude", "laius", "laiuskraad"),
    "lon": ("lon", "lng", "long", "longitude", "gpslongitude", "pikkus", "pikkuskraad"),
    "region": ("region", "state", "province", "admin1", "piirkond", "maakond"),
    "group": ("group", "groupid", "sequence", "sequenceid", "placeid", "panoid", "grupp"),
    "split": ("split", "partition", "subset", "set", "part", "osa"),
}  # fmt: skip
NO_VALUE = ("", "-", "n/a", "#n/a", "nan", "null", "none")  # NA is Namibia


class NoLabels(UserError):
    """The file is some other kind of table."""


class Table(NamedTuple):
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each with its line number


def _key(heading: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", unicodedata.normalize("NFKC", heading).casefold())


def _columns(header: list[str], kind: str) -> list[int]:
    keys = [_key(heading) for heading in header]
    return [column for name in COLUMNS[kind] for column, key in enumerate(keys) if key == name]


def _is_header(cells: list[str]) -> bool:
    has = {kind for kind in COLUMNS if _columns(cells, kind)}
    return "file" in has and ("country" in has or {"lat", "lon"} <= has)


def parse(path: Path) -> Table:
    """The header is the first line that names the needed columns, with whichever separator makes it do so."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 10**6} MB. Keep only the rows and columns that you need.")
    text = str(charset_normalizer.from_bytes(files.read(path), cp_isolation=ENCODINGS, threshold=1).best() or "")
    lines = io.StringIO(text, newline="")
    for above, line in enumerate(islice(iter(lines.readline, ""), 100), 1):
        for separator in ",;\t|":
            header = next(csv.reader([line[:50_000]], delimiter=separator, skipinitialspace=True), [])
            if _is_header(header):
                return Table(header, _rows(path, lines, separator, header, above))
    first = text.strip().partition("\n")[0].strip()[:120]
    raise NoLabels(
        f"{path} has no header that names a file column (such as file, path or id) and either country, or lat and "
        f"lon. It begins with {first!r}."
    )


def _rows(path: Path, lines: io.StringIO, separator: str, header: list[str], above: int) -> list[tuple[int, list[str]]]:
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    line = above + 1
    try:
        for cells in reader:
            if any(cell.count("\n") > 1 and cell.count(separator) > len(header) for cell in cells):
                raise csv.Error("a quotation mark is never closed")
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(
                    f"{len(cells)} cells under a header of {len(header)}. A value with {separator!r} in it, such as a "
                    "number with a decimal comma, needs quotation marks"
                )
            if any(cell.strip() for cell in cells) and cells != header:
                rows.append((line, [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}.") from error
    return rows


def degrees(text: str, hemispheres: str) -> float:
    """From 59.437, 59,437, 59.437° N or 59°26'13"N; NaN from anything else. `hemispheres` is NS or EW."""
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).upper().replace("−", "-").replace("–", "-")
    text = text.replace(",", ".").replace("DEG", "°").lstrip("'").strip()
    number = r"(\d+\.?\d*(?:E[+-]\d+)?|\.\d+)"
    pattern = rf"([+-]?)\s*{number}\s*(?:°\s*(?:{number}\s*['′]\s*(?:{number}\s*[\"'′]+)?)?)?"
    letter = next((letter for letter in hemispheres if letter in (text[:1], text[-1:])), "")
    match = re.fullmatch(pattern, text.strip(letter).strip())
    if not match:
        return math.nan
    value = sum(float(part or 0) / 60**i for i, part in enumerate(match.groups()[1:]))
    return -value if match[1] == "-" or letter == hemispheres[1] else value


class Finder:
    """Finds the photo that a cell names: by its path from the table, or else by its name anywhere below."""

    def __init__(self, root: Path, stays_inside: Path | None) -> None:
        self.root, self.stays_inside = root, stays_inside
        self.by_ending: dict[str, list[str]] | None = None
        self.by_path: dict[str, list[str]] = defaultdict(list)

    @staticmethod
    def key(path: str) -> str:
        """Without case, and without the zeros that a spreadsheet drops from the front of a number."""
        return re.sub(r"^0+(?=\d+$)", "", unicodedata.normalize("NFC", path).casefold())

    def exactly(self, name: str) -> str | None:
        path = os.path.normpath(self.root / name)
        if self.stays_inside and not Path(path).is_relative_to(self.stays_inside):
            return None
        if "\0" in name or not os.path.isfile(path) or not is_photo(path):
            return None
        return Path(path).relative_to(self.root).as_posix() if Path(path).is_relative_to(self.root) else name

    def find(self, cell: str) -> list[str]:
        name = cell.replace("\\", "/")
        if exact := self.exactly(name):
            return [exact]
        if self.by_ending is None:
            self.by_ending = self.index()
        parts = PurePosixPath(name).parts
        for ending in ("/".join(parts), re.sub(r"^(\d+)[.,]0$", r"\1", name)):  # an id may have become a float
            if self.key(ending) in self.by_ending:
                return self.by_ending[self.key(ending)]
        endings = (self.key("/".join(parts[start:])) for start in range(1, len(parts)))  # a path on another machine
        return next((self.by_path[ending] for ending in endings if ending in self.by_path), [])

    def index(self) -> dict[str, list[str]]:
        by_ending = defaultdict(list)
        for file, _ in walking.walk(self.root, Counter(), unreadable=[]):
            self.by_path[self.key(file)].append(file)
            parts = file.split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                for key in {self.key(ending), self.key(os.path.splitext(ending)[0])}:
                    by_ending[key].append(file)
        return by_ending


def _values(path: Path, table: Table, kind: str) -> list[str]:
    """The cells of a column, or empty ones. Two columns that could be it must agree."""
    columns = _columns(table.header, kind)
    rivals = [
        c for c in columns[1:] if kind in ("lat", "lon") or _key(table.header[c]) == _key(table.header[columns[0]])
    ]
    if kind == "country":  # a code beside a name is no ambiguity, unless they are of different countries
        rivals = [column for column in columns[1:] if column in rivals or "country" in _key(table.header[column])]
    for line, cells in table.rows:
        for rival in rivals:
            one, other = cells[columns[0]], cells[rival]
            both_known = kind != "country" or (countries.code_of(one) and countries.code_of(other))
            if one and other and both_known and countries.identity(one) != countries.identity(other):
                raise UserError(
                    f"{path}, line {line}: the columns {table.header[columns[0]]!r} and {table.header[rival]!r} both "
                    f"give the {kind}, as {one!r} and as {other!r}. Delete or rename one."
                )
    found = [cells[columns[0]] if columns else "" for _, cells in table.rows]
    return ["" if value.casefold() in NO_VALUE else value for value in found]


def _file_column(table: Table, finder: Finder) -> int:
    """Of those that may be it, the one that names the most photos."""
    columns = _columns(table.header, "file")
    sample = table.rows[:: max(1, len(table.rows) // 2000)]
    if len(columns) == 1 or all(finder.exactly(cells[columns[0]]) for _, cells in sample):
        return columns[0]
    return max(columns, key=lambda column: sum(len(finder.find(cells[column])) == 1 for _, cells in sample))


def read(path: Path, stays_inside: Path | None = None) -> list[dict[str, Any]]:
    """A row for each line: its `file` from the table's folder, its labels, and its `problem` if it has one."""
    table, finder = parse(path), Finder(path.parent, stays_inside)
    column = _file_column(table, finder)
    values = {kind: _values(path, table, kind) for kind in COLUMNS if kind != "file"}
    rows = []
    for i, (line, cells) in enumerate(table.rows):
        name, found = cells[column], finder.find(cells[column]) if cells[column] else []
        if not found and re.fullmatch(r"\d[.,]\d+E\+\d+", name, re.IGNORECASE):
            raise UserError(
                f"{path}, line {line}: a spreadsheet has rounded the id to {name}. Import the original table again, "
                "with that column as text."
            )
        if len(found) > 1:
            raise UserError(f"{path}, line {line}: {name!r} could be {found[0]} or {found[1]}. Give its whole path.")
        split = values["split"][i]
        if split and countries.plain(split) not in PART_OF:
            raise UserError(f"{path}, line {line}: the split must be train, val or test, not {split!r}.")
        row: dict[str, Any] = {
            "file": found[0] if found else name or f"line {line}",
            "problem": "" if found else "missing",
            "country": values["country"][i],
            "region": values["region"][i],
            "group": values["group"][i],
            "part": PART_OF.get(countries.plain(split), ""),
            "lat": degrees(values["lat"][i], "NS"),
            "lon": degrees(values["lon"][i], "EW"),
        }
        if not (abs(row["lat"]) <= 90 and abs(row["lon"]) <= 180):
            is_swapped = 90 < abs(row["lat"]) <= 180 and abs(row["lon"]) <= 90
            row |= {"lat": math.nan, "lon": math.nan, "is_swapped": is_swapped}
            if found and not row["country"]:
                row["problem"] = "bad_coordinates" if values["lat"][i] or values["lon"][i] else "no_label"
        rows.append(row)

    if not any(row["problem"] != "missing" for row in rows):
        example = f"such as {rows[0]['file']!r}" if rows else "since it has no rows"
        raise UserError(f"None of the photos that {path} names is in {path.parent} or below it, {example}.")
    if sum(bool(row.pop("is_swapped", False)) for row in rows) > max(2, len(rows) / 20):
        raise UserError(f"{path} has many latitudes past 90. Are latitude and longitude swapped? Rename the columns.")
    return rows
