import unicodedata

import pytest

from countrysense.data import countries


@pytest.mark.parametrize(
    ("code", "spellings"),
    {
        "GB": ["uk", "United_Kingdom", "GBR", "Ühendkuningriik", "Suurbritannia"],
        "CZ": ["czechrepublic", "Czechia", "Tšehhi", "the Czech Republic"],
        "TR": ["Türkiye", unicodedata.normalize("NFD", "Türkiye"), "TURKEY", "Türgi"],
        "EE": ["Eesti", " estonia ", "ee", "EST"],
        "AX": ["Aland", "Åland Islands", "Ahvenamaa"],
        "GS": ["South Georgia and South Sandwich Islands"],
        "VI": ["US Virgin Islands"],
        "SJ": ["Svalbard and Jan Mayen"],
        "KR": ["South Korea"],
        "LC": ["St. Lucia", "saint_lucia"],
        "NA": ["NA", "Namibia"],
        "NE": ["Niger"],
        "NG": ["Nigeria"],
        "DE": ["Deutschland"],
        "ES": ["España", "espana"],
        "FI": ["Suomi"],
        "CH": ["Schweiz", "Suisse", "Svizzera"],
        "JP": ["日本"],
        "UA": ["Україна"],
    }.items(),
)
def test_spellings(code, spellings):
    assert {countries.code_of(name) for name in spellings} == {code}


@pytest.mark.parametrize("lang", ["en", "et"])
def test_every_name_leads_back_to_its_own_country(lang):
    assert {code: countries.code_of(name) for code, name in countries.names(lang).items()} == {
        c: c for c in countries.names()
    }


def test_an_unknown_name_stays_as_typed():
    typed = ["Estonai", "Austrlia", "Korea", "Europe", "Middle Earth", "日本語", "中文"]
    assert countries.classes(typed) == {name: name for name in typed}
    assert set(countries.classes(["Middle Earth", "middle_earth"]).values()) == {"Middle Earth"}


def test_numbers_stay_apart():
    typed = ["1_12", "11_2", "15", "1.5", "3", "-3"]
    assert countries.classes(typed) == {name: name for name in typed}


def test_neighbours_stand_together():
    names = ["Estonia", "Chile", "Japan", "Atlantis", "Latvia", "Argentina", "South Korea"]
    place = {names[i]: at for at, i in enumerate(countries.by_geography(names))}
    for a, b in (("Estonia", "Latvia"), ("Chile", "Argentina"), ("Japan", "South Korea")):
        assert abs(place[a] - place[b]) == 1
    assert place["Atlantis"] == 6
