"""Read each photo's country, region and part off the folders that it lies in."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..console import counted, listed
from . import countries

PARTS = {
    "train": ("train", "training", "trainset", "treening", "treeningandmed"),
    "val": ("val", "valid", "validation", "valset", "dev", "valideerimine"),
    "test": ("test", "testing", "testset", "testandmed"),
}
PART_OF = {name: part for part, names in PARTS.items() for name in names}
YEAR_OF_TAKEOUT = r"(Photos|Fotos?|Fotod) \S+ \d{4}"  # Google Takeout puts every album's photos in these too
Folders = dict[str, list[str]]  # for each folder that holds photos, the names on its path that are still to be read


class Label(NamedTuple):
    country: str
    region: str
    part: str


def part_named_in(name: str) -> str:
    """The part that a name like train_images or TestData speaks of, if any."""
    parts = {PART_OF.get(word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}
    return min(filter(None, parts), default="")


def _above_countries(inside: dict[str, Counter[str]]) -> set[str]:
    """Of folders side by side, each with the photos in each subfolder ("" for its own): those to look through."""

    def holds_countries(top: str, codes_count: bool) -> bool:
        named = [name for name in inside[top] if countries.code_of(name)]
        named = [name for name in named if codes_count or not countries.is_code(name)]
        least = 2 if countries.is_code(top) else 1  # US/Georgia is in the US; png/Peru and png/Chile are not in PNG
        return len(named) >= least and sum(inside[top][name] for name in named) > inside[top].total() / 2

    plain_countries = {top for top in inside if countries.code_of(top)}
    plain_countries -= {top for top in inside if countries.is_code(top) and holds_countries(top, False)}
    above = set()
    for top in set(inside) - plain_countries:
        is_container = any(inside[top]) and (countries.is_continent(top) or len(inside) == 1)
        # Beside a country, two letters are more likely its neighbour's provinces than countries.
        if is_container or holds_countries(top, codes_count=not plain_countries):
            above.add(top)
    return above


def label(paths: Iterable[str]) -> tuple[dict[str, Label], list[str]]:
    """The label of each folder in `paths` (one for each photo) that has one, and a note on every guess."""
    sizes = Counter(paths)
    folders: Folders = {}
    part = {}
    for path in sizes:
        names = [name for name in path.split("/") if name]
        parts = [PART_OF.get(countries.plain(name), "") for name in names]
        part[path] = next(filter(None, parts), "")
        folders[path] = [name for name, is_part in zip(names, parts, strict=True) if not is_part]

    looked_through = []
    while True:
        inside: dict[str, Counter[str]] = defaultdict(Counter)
        for path, names in folders.items():
            if names:
                inside[names[0]][names[1] if len(names) > 1 else ""] += sizes[path]
        named_parts = {top: part_named_in(top) for top in inside if not countries.code_of(top) and part_named_in(top)}
        if len(set(named_parts.values())) < 2:  # train_images beside test_images are parts, but Test-Land is not
            named_parts = {}
        above = _above_countries(inside) | set(named_parts)
        if not above:
            break
        looked_through += sorted(above - set(named_parts))
        for path, names in folders.items():
            if names and names[0] in above:
                part[path] = part[path] or named_parts.get(names[0], "")
                folders[path] = names[1:]

    if any(map(countries.code_of, inside)):
        for names in folders.values():
            if names and re.fullmatch(YEAR_OF_TAKEOUT, names[0]):
                names.clear()
    classes = countries.classes(names[0] for names in folders.values() if names)
    spellings: dict[tuple[str, str], str] = {}
    labels = {}
    for path, names in sorted(folders.items()):
        if names:
            country, region = classes[names[0]], unicodedata.normalize("NFC", "".join(names[1:2]))
            labels[path] = Label(country, spellings.setdefault((country, countries.plain(region)), region), part[path])

    notes = []
    if looked_through:
        notes.append(f"Taken for folders above the countries, and looked through: {listed(looked_through, 30)}.")
    nested = {f"{own.country}/{own.region}" for own in labels.values() if _is_other_country(own)}
    if nested:
        notes.append(f"Taken for regions, though named like countries: {listed(sorted(nested), 30)}.")
    left_out = sorted(set(sizes) - set(labels))
    if left_out:
        count, where = sum(sizes[path] for path in left_out), [path or "the top folder" for path in left_out]
        notes.append(f"Left out, since they are in no country's folder: {counted(count)} in {listed(where, 30)}.")
    return labels, notes


def _is_other_country(label: Label) -> bool:
    if not label.region or countries.is_code(label.region):
        return False
    return countries.code_of(label.region) not in (None, countries.code_of(label.country))
