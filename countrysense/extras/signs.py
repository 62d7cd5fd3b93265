"""Read the text in a photo, and turn it into a weight for each country."""

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from babel import Locale
from babel.core import get_global
from babel.languages import get_territory_language_info
from PIL import Image

from ..data import countries, photo
from ..model.labels import Labels
from ..predict.decide import Decision
from ..predict.prediction import Marks
from . import needs

SIDE = 1500  # the shorter side that is read, in pixels, if the photo has so many
LANGUAGE, SCRIPT, NAME = 2.0, 1.0, 3.0  # how much each kind of clue counts
ENOUGH = 20  # letters, from which their language is trusted in full
ENGLISH, FOREIGN = 0.3, 0.05  # shares of any country's signs
MARGIN = 0.06  # of the height. Text whose middle lies within it, at the top or the bottom, is taken for a watermark
NOISE = re.compile(
    r"©|\(c\)|copyright|photograph|flickr|google|mapillary|geoguessr|keyboard shortcuts|terms of use|report a problem"
    r"|\bmap data\b|^\W*(guess|round|score)\W*$|\d{1,4}[./-]\d\d?[./-]\d{2,4}|\d\d:\d\d:\d\d",
    re.IGNORECASE,
)
DOMAIN = re.compile(r"(?i:(?:www\.|@|//)[\w.-]+\.([a-z]{2})\b(?!\.))|[a-z]{4}\.(?:com?\.)?([a-z]{2})$")
VANITY = {"TV", "IO", "FM", "ME", "CO", "AI", "CC", "LY", "TO", "WS"}  # domains that are sold for their spelling
# Names of countries that a sign more often uses for something else.
HOMONYMS = re.compile(r"\b(new mexico|island|jersey|georgia|jordan|turkey|guinea|reunion)\b", re.IGNORECASE)
# The start of a letter's Unicode name, with its script and the writing systems that use it.
SCRIPTS = {
    "CJK": ("Hani", {"Hans", "Hant", "Jpan"}),
    "HIRAGANA": ("Hira", {"Jpan"}),
    "KATAKANA": ("Kana", {"Jpan"}),
    "GREEK": ("Grek", {"Grek"}),
}
_one_at_a_time = threading.Lock()


class Sign(NamedTuple):
    text: str
    code: str  # of its language, such as de, or else of its script, such as Latn
    box: tuple[float, float, float, float] | None  # left, top, right and bottom, as shares of the photo


@cache
def _libraries() -> tuple[Any, Any]:
    needs("Reading signs", "signs", "rapidocr", "onnxruntime", "lingua", "phonenumbers")
    from lingua import LanguageDetectorBuilder
    from rapidocr import RapidOCR

    options = {"Global.log_level": "critical", "Global.use_cls": False, "Global.text_score": 0.8}
    options |= {"Det.limit_type": "max", "Det.limit_side_len": 2000}
    return RapidOCR(params=options), LanguageDetectorBuilder.from_all_languages_with_latin_script().build()


def _letters(text: str) -> Counter[str]:
    return Counter(unicodedata.name(letter, "?").split()[0] for letter in text if letter.isalpha())


def _languages(text: str) -> dict[str, float]:
    found = _libraries()[1].compute_language_confidence_values(text)
    return {each.language.iso_code_639_1.name.lower(): each.value for each in found}


def _code_of(text: str) -> str:
    """A script can be seen, but a language only guessed: so it is named only when the guess is clear."""
    letters = _letters(text)
    if script := next((SCRIPTS[name][0] for name in SCRIPTS if letters[name] > 1), None):
        return script
    language, confidence = max(_languages(text).items(), key=lambda pair: pair[1])
    return language if letters["LATIN"] >= 8 and confidence > 0.5 else "Latn"


def read(image: Image.Image) -> list[Sign]:
    with _one_at_a_time:
        found = _libraries()[0](image)
    signs = []
    for text, corners in zip(found.txts, found.boxes, strict=True) if getattr(found, "txts", None) else ():
        left, top, right, bottom = (np.r_[corners.min(0), corners.max(0)] / (image.size * 2)).tolist()
        letters = _letters(text)
        is_legible = letters["LATIN"] > 2 or any(letters[name] > 1 for name in SCRIPTS) or _places(text)
        if is_legible and not NOISE.search(text) and MARGIN < (top + bottom) / 2 < 1 - MARGIN:
            signs.append(Sign(text, _code_of(text), (left, top, right, bottom)))
    return signs


@cache
def _written(country: str) -> dict[tuple[str, str], float]:
    """The share of a country's own signs in each (language, script). Official languages count most."""
    weights = {}
    for name, facts in get_territory_language_info(country).items():
        language, _, script = name.partition("_")
        script = script or get_global("likely_subtags").get(language, "und_Latn").split("_")[1]
        weights[language, script] = float(facts["population_percent"] or 0) * (1 if facts["official_status"] else 0.05)
    return {key: weight / (sum(weights.values()) or 1) for key, weight in weights.items()}


def _places(text: str) -> set[str]:
    """The countries that a text names: in words, by a web domain or by a dialling code."""
    import phonenumbers

    words = re.findall(r"[^\W\d_]+", HOMONYMS.sub("x", text))
    names = [" ".join(words[i : i + count]) for count in (1, 2, 3) for i in range(len(words))]
    found = {countries.code_of(name) for name in names if len(name) > 4 or (not name.isascii() and len(name) > 1)}
    found |= {countries.code_of("".join(ending)) for ending in DOMAIN.findall(text)} - VANITY
    for number in phonenumbers.PhoneNumberMatcher(text, None):
        found.add(phonenumbers.region_code_for_number(number.number))
    return {code for code in found if code in countries.names()}


def log_weights(signs: list[Sign]) -> dict[str, float]:
    """For each country's code, the log of how much likelier these signs are there."""
    letters = _letters(" ".join(sign.text for sign in signs))
    words = dict.fromkeys(re.findall(r"[^\W\d_]{3,}", " ".join(sign.text for sign in signs).lower()))
    latin = " ".join(word for word in words if set(_letters(word)) == {"LATIN"})
    languages, trust = _languages(latin), min(1, len(latin) / ENOUGH)
    named = [places for sign in signs if (places := _places(sign.text))]

    weights = {}
    for country in countries.names():
        written, weight = _written(country), 0.0
        if any(languages.values()):
            own = sum(share * languages.get(name, 0) for (name, script), share in written.items() if script == "Latn")
            weight += LANGUAGE * trust * np.log(own + ENGLISH * languages["en"] + FOREIGN)
        for name, (_, systems) in SCRIPTS.items():
            own = sum(share for (_, script), share in written.items() if script in systems)
            weight += SCRIPT * min(1, max(0, letters[name] - 1) / 3) * np.log(own + FOREIGN)
        weights[country] = weight + NAME * any(country in places for places in named)
    return weights


@dataclass
class Clue:
    """The signs of one photo, or of several views of one spot."""

    signs: list[Sign]

    def __post_init__(self) -> None:
        self.weights = log_weights(self.signs) if self.signs else {}

    def listed(self, lang: str) -> list[dict[str, str]]:
        scripts = {
            code: f"{name} {'kiri' if lang == 'et' else 'script'}" for code, name in Locale(lang).scripts.items()
        }
        names = {**Locale(lang).languages, **scripts}
        return [{"text": sign.text, "language": names.get(sign.code, sign.code)} for sign in self.signs]

    def speaks_for(self, names: list[str]) -> list[str]:
        """Those of the names, in their order, that gain the most."""
        weights = np.array([self.weight_of(name) for name in names])
        usual = np.median(weights)
        gains = weights - usual > max(0.3, (weights.max() - usual) / 2)
        return [name for name, does_gain in zip(names, gains, strict=True) if does_gain]

    def weight_of(self, name: str) -> float:
        return self.weights.get(countries.code_of(name) or "", min(self.weights.values(), default=0))

    def applied(self, decision: Decision, labels: Labels) -> Decision:
        """The signs had no part in certifying. So they can withdraw an answer, but never make or change one."""
        if not self.signs:
            return decision
        chances = decision.chances * np.exp([self.weight_of(name) for name in decision.names])
        result = replace(decision, chances=chances / chances.sum())
        if decision.region_chances is not None:
            of_regions = np.exp([self.weight_of(country) for country, _ in labels.regions])
            result.region_chances = decision.region_chances * of_regions / chances.sum()
        if decision.reason is None and chances.argmax() != decision.chances.argmax():
            result.withdraw()
        return result

    def marks(self, before: Decision, after: Decision, lang: str) -> Marks | None:
        if not self.signs:
            return None
        best, by_chance = after.order[0], [after.names[i] for i in after.order]
        favoured = [countries.translate(name, lang) for name in self.speaks_for(by_chance)]
        boxes = [sign.box for sign in self.signs if sign.box]
        return Marks(boxes, favoured, float(before.chances[best]), float(after.chances[best]))

    def joined(self, others: Iterable["Clue"]) -> "Clue":
        """With the signs of other views, which have no place in this one."""
        return Clue([*self.signs, *(sign._replace(box=None) for other in others for sign in other.signs)])


def reader() -> Callable[[bytes | Image.Image], Clue]:
    """Fails at once if the libraries are missing."""
    _libraries()
    return lambda source: Clue(read(photo.read_photo(source, SIDE)[0]))
