"""One photo's result: the dictionary that `predict --json` prints, which can also say itself in words."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..console import UserError, one_line
from ..data import countries
from ..model.labels import Labels
from ..runtime import files
from .decide import Decision

if TYPE_CHECKING:
    import pandas as pd

TOP = 5
LIKELY = 0.6  # from this probability up, the top guess is named alone
LANGUAGES = {
    "en": {
        "very_likely": "Not certified, but very likely {best}",
        "likely": "Not certified, but probably {best}",
        "few": "I don't know: probably {countries}",
        "many": "I don't know: perhaps {best}, or one of {count} others",
        "unfamiliar": "Unlike my training photos, so only a guess among all countries: {guess}",
        "perhaps": "perhaps {best}",
        "probably": "probably {best}",
        "not_a_street": "No answer: this is not a street or another outdoor place",
        "error": "Cannot read it: {error}",
        "gps": "the file holds its GPS position, which the guess does not use",
        "signs": "signs: {texts}",
        "or": " or ",
    },
    "et": {
        "very_likely": "Tagatiseta, kuid väga tõenäoliselt {best}",
        "likely": "Tagatiseta, kuid tõenäoliselt {best}",
        "few": "Ei tea: tõenäoliselt {countries}",
        "many": "Ei tea: võib-olla {best} või üks {count} muust riigist",
        "unfamiliar": "Foto erineb minu treeningfotodest, seega saan ainult pakkuda (kõigi riikide seast): {guess}",
        "perhaps": "võib-olla {best}",
        "probably": "tõenäoliselt {best}",
        "not_a_street": "Vastust ei ole: see pole tänav ega muu paik õues",
        "error": "Ei saa lugeda: {error}",
        "gps": "failis on GPS-asukoht, mida pakkumisel ei kasutata",
        "signs": "sildid: {texts}",
        "or": " või ",
    },
}


class Marks(NamedTuple):
    """What the evidence shows of a photo's signs."""

    boxes: list[tuple[float, float, float, float]]  # left, top, right and bottom, as shares of the photo
    speak_for: list[str]
    before: float  # the probability of the top guess without them
    after: float


class Prediction(dict[str, Any]):
    figure: bytes | None = None
    marks: Marks | None = None

    def __init__(self, lang: str, **entries: Any) -> None:
        super().__init__(entries)
        self.lang = lang

    @classmethod
    def of(cls, decision: Decision, labels: Labels, lang: str, path: str | None, **more: Any) -> "Prediction":
        def name(i: int) -> str:
            return countries.translate(decision.names[i], lang)

        result = cls(lang, path=path, answer=None, top=[])
        for i in decision.order[:TOP]:
            code, probability = countries.code_of(decision.names[i]), float(decision.chances[i])
            result["top"].append({"country": name(i), "code": code, "probability": probability})
        if decision.reason is None:
            result["answer"] = result["top"][0]["country"]
        else:
            result["reason"] = decision.reason
        if decision.reason in ("unsure", "uncertified"):
            result["short_list"] = [name(i) for i in decision.short_list]
        if labels.regions:
            result["region"] = None if decision.region is None else labels.regions[decision.region][1]
            result["top_regions"] = []
            chances = [] if decision.region_chances is None else decision.region_chances.tolist()
            ranked = sorted(zip(chances, labels.regions, strict=False), key=lambda pair: -pair[0])
            for probability, (country, region) in ranked[:TOP]:
                entry = {"country": countries.translate(country, lang), "region": region, "probability": probability}
                result["top_regions"].append(entry)
        result.update(more)
        return result

    def __getattr__(self, name: str) -> Any:
        if name in self or name in ("reason", "short_list", "region", "has_gps", "signs"):
            return self.get(name)
        raise AttributeError(name)

    @property
    def verdict(self) -> str:
        """Without an answer, the words follow from the probabilities alone. So no budget can make them bolder."""
        words = LANGUAGES[self.lang]
        if "error" in self:
            return words["error"].format(error=self.error)
        if self.answer:
            return f"{self.answer}, {self.region}" if self.region else self.answer
        if self.reason == "not_a_street":
            return words["not_a_street"]
        best, is_likely = self.top[0]["country"], self.top[0]["probability"] >= LIKELY
        if self.reason == "unfamiliar":
            return words["unfamiliar"].format(guess=words["probably" if is_likely else "perhaps"].format(best=best))
        *others, last = self.short_list
        if not others:
            return words["very_likely"].format(best=best)
        if is_likely:
            return words["likely"].format(best=best)
        if len(others) < TOP:
            return words["few"].format(countries=", ".join(others) + words["or"] + last)
        return words["many"].format(best=best, count=len(others))

    @property
    def details(self) -> str:
        shown = [] if self.reason == "not_a_street" else self.get("top", [])[:3]
        parts = [", ".join(f"{entry['country']} {entry['probability']:.0%}" for entry in shown)]
        if self.signs:
            texts = [f"{sign['text']} ({sign['language']})" for sign in self.signs]
            if len(texts) > TOP:
                texts[TOP:] = ["…"]
            parts.append(LANGUAGES[self.lang]["signs"].format(texts=", ".join(texts)))
        if self.has_gps:
            parts.append(LANGUAGES[self.lang]["gps"])
        return "; ".join(part for part in parts if part)

    def __str__(self) -> str:
        line = f"{self.path or 'image'}: {self.verdict}"
        return one_line(f"{line} ({self.details})" if self.details else line)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_png_(self) -> bytes | None:
        return self.figure


COLUMNS = ["path", "answer", "reason", "region"]
COLUMNS += [f"{kind}_{rank}" for rank in range(1, TOP + 1) for kind in ("guess", "probability")]
COLUMNS += ["has_gps", "signs", "error"]


def table(results: Iterable[Prediction]) -> "pd.DataFrame":
    """A flat row for each result."""
    import pandas as pd

    rows = []
    for result in results:
        row = {name: result.get(name) for name in ("path", "answer", "reason", "region", "has_gps", "error")}
        row["signs"] = " | ".join(sign["text"] for sign in result.signs or ()) or None
        for rank, entry in enumerate(result.get("top", []), 1):
            row |= {f"guess_{rank}": entry["country"], f"probability_{rank}": round(entry["probability"], 6)}
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS)


def check_is_ours(path: Path) -> None:
    """An earlier table of predictions may be written over, and no other file."""
    header = ",".join(COLUMNS).encode("utf-8-sig") + b"\r\n"
    if files.exists(path) and (path.is_dir() or not files.read(path).startswith(header)):
        raise UserError(f"{path} is already there, and is not a table of predictions. Choose another name.")
