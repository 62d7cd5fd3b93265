"""Country names: every spelling of a country leads to one class, and nothing is matched by likeness."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from functools import cache
from importlib.resources import files

import numpy as np
import pycountry
from babel import Locale, localedata
from babel.languages import get_official_languages

# Everyday names that neither ISO 3166 nor the Unicode CLDR lists as a country's main name.
ALIASES = {
    "GB": ("UK", "Great Britain", "Britain", "Suurbritannia"), "TR": ("Turkey",), "AX": ("Aland",), "NL": ("Holland",),
    "MK": ("Macedonia",), "SZ": ("Swaziland",), "CI": ("Ivory Coast",), "MM": ("Burma",), "AE": ("UAE",),
    "PS": ("Palestine",), "MO": ("Macau",), "VA": ("Vatican",), "TL": ("East Timor",), "CV": ("Cape Verde",),
    "US": ("Ühendriigid",), "CZ": ("Tšehhi Vabariik", "Tšehhimaa"), "BA": ("Bosnia",), "XK": ("XKX",),
    "CD": ("DR Congo", "Democratic Republic of the Congo"), "KR": ("Republic of Korea",),
    "JP": ("Nippon", "Nihon"), "GR": ("Hellas", "Ellada"), "RU": ("Rossiya",), "UA": ("Ukrayina",), "RS": ("Srbija",),
}  # fmt: skip


@cache
def plain(name: str) -> str:
    """A name without its case, spacing or Unicode form. Marks within a number stay: 1.5 is not 15, nor -3 3."""
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"((?<=\d)[\s_.,-]+(?=\d)|^[.-](?=\d))|[\s_.,'’-]", r"\1", name)


def _spelling(name: str) -> str:
    words = re.sub(r"^the[\s_-]", "", name.strip().casefold()).replace("&", "and")
    letters = unicodedata.normalize("NFKD", re.sub(r"^st[.\s_-]", "saint", words))
    return "".join(letter for letter in letters if letter.isalnum())


@cache
def names(lang: str = "en") -> dict[str, str]:
    """The name of every country, by its ISO code."""
    territories = Locale(lang).territories
    codes = sorted({country.alpha_2 for country in pycountry.countries} | {"XK"})  # type: ignore[attr-defined]
    return {code: re.sub(r" SAR China| erihalduspiirkond| \(B[ui]rma\)", "", territories[code]) for code in codes}


@cache
def _codes() -> dict[str, str]:
    spellings = [(name, code) for code, aliases in ALIASES.items() for name in aliases]
    for country in pycountry.countries:
        for kind in ("alpha_3", "name", "official_name", "common_name"):
            spellings.append((getattr(country, kind, ""), country.alpha_2))  # type: ignore[attr-defined]
    for lang in ("et", "en"):
        for code, name in names(lang).items():
            spellings += [(code, code), (name, code), (Locale(lang).territories[code], code)]
    return {_spelling(name): code for name, code in spellings if name}


@cache
def _own_names() -> dict[str, str]:
    """What each country calls itself, in its official languages. A name that two countries share is left out."""
    owners: dict[str, set[str]] = {}
    for code in names():
        for language in get_official_languages(code, de_facto=True):
            name = localedata.exists(language) and Locale.parse(language).territories.get(code)
            if name:
                owners.setdefault(_spelling(name), set()).add(code)
    return {name: codes.pop() for name, codes in owners.items() if len(codes) == 1}


@cache
def code_of(name: str) -> str | None:
    spelling = _spelling(name)
    if spelling in _codes() or not any(map(str.isalpha, spelling)) or any(map(str.isdigit, spelling)):
        return _codes().get(spelling)
    return _own_names().get(spelling)  # loading them takes half a second


def is_code(name: str) -> bool:
    """Such as BE or png. These name other things too: states, provinces, file types."""
    return name.isascii() and len(name) <= 3 and code_of(name) is not None


@cache
def _continents() -> set[str]:
    areas = (area for lang in ("en", "et") for area in Locale(lang).territories.items())
    return {_spelling(name) for code, name in areas if code.isdigit()}


def is_continent(name: str) -> bool:
    """Or a part of one, such as Northern Europe."""
    return _spelling(name) in _continents()


def split_list(texts: Iterable[str], identities: Container[str]) -> list[str]:
    """A comma parts names, unless it belongs to one of the `identities`: "Korea, Republic of"."""
    lists = ([text] if identity(text) in identities else text.split(",") for text in texts)
    return [name.strip() for found in lists for name in found if name.strip()]


def translate(name: str, lang: str = "en") -> str:
    """The country's usual name; an unknown name stays as typed."""
    code = code_of(name)
    return names(lang)[code] if code else name


def identity(name: str) -> str:
    """Equal for two spellings of one class."""
    return code_of(name) or plain(name)


def classes(folders: Iterable[str]) -> dict[str, str]:
    """The class of each folder name."""
    first: dict[str, str] = {}
    return {
        folder: first.setdefault(identity(folder), unicodedata.normalize("NFC", translate(folder)))
        for folder in sorted(set(folders))
    }


def by_geography(countries: Sequence[str]) -> list[int]:
    """An order in which neighbours stand together, from the positions of each country's time-zone cities."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    cities: dict[str | None, list[list[float]]] = {"XK": [[42, 21]]}
    table = (files("tzdata") / "zoneinfo" / "zone.tab").read_text(encoding="utf-8")
    for code, north, east in re.findall(r"^(\w\w)\t([+-]\d{4})\d*([+-]\d{5})", table, re.MULTILINE):
        cities.setdefault(code, []).append([int(north) / 100, int(east) / 100])
    placed = [i for i, name in enumerate(countries) if code_of(name) in cities]
    if len(placed) > 2:
        lat, lon = np.radians([np.median(cities[code_of(countries[i])], axis=0) for i in placed]).T
        globe = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)
        placed = [placed[i] for i in leaves_list(linkage(globe, "average", optimal_ordering=True))]
    return placed + [i for i in range(len(countries)) if i not in placed]
