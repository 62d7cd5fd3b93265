"""One photo's result: the dictionary that `predict --json` prints, which can also say itself in words."""

from typing import Any

LANGUAGES = {
    "en": {
        "unsure": "I don't know: probably {countries}", "uncertified": "Best guess, not certified: {best}",
        "not_a_street": "No answer: this is not a street scene", "error": "Cannot read it: {error}", "or": " or ",
        "many": "one of {count} countries",
    },
    "et": {
        "unsure": "Ei tea: tõenäoliselt {countries}", "uncertified": "Parim pakkumine, tagatiseta: {best}",
        "not_a_street": "Vastust ei ole: see pole tänavapilt", "error": "Ei saa lugeda: {error}", "or": " või ",
        "many": "üks {count} riigist",
    },
}  # fmt: skip


class Prediction(dict[str, Any]):
    figure: bytes | None = None

    def __init__(self, lang: str, **entries: Any) -> None:
        super().__init__(entries)
        self.lang = lang

    def __getattr__(self, name: str) -> Any:
        if name in self or name in ("reason", "short_list", "region"):
            return self.get(name)
        raise AttributeError(name)

    @property
    def verdict(self) -> str:
        words = LANGUAGES[self.lang]
        if "error" in self:
            return words["error"].format(error=self.error)
        if self.answer:
            return ", ".join(filter(None, (self.answer, self.region)))
        *others, last = self.short_list or [""]
        listed = words["or"].join(filter(None, (", ".join(others), last)))
        listed = listed if len(others) < 8 else words["many"].format(count=len(others) + 1)
        return words[self.reason].format(countries=listed, best=self.top[0]["country"])

    @property
    def ranking(self) -> str:
        shown = [] if self.reason == "not_a_street" else self.get("top", [])[:3]
        return ", ".join(f"{entry['country']} {entry['probability']:.0%}" for entry in shown)

    def __str__(self) -> str:
        return f"{self.path or 'image'}: {self.verdict}" + (f" ({self.ranking})" if self.ranking else "")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_png_(self) -> bytes | None:
        return self.figure
