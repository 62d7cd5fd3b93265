"""The summaries of training and evaluation. The latter is also report.html."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..config import Config
from ..data.sources import CREDITS
from ..data.thumbs import Thumbs
from ..model import trust
from ..model.model import Card, Seen
from . import describe, metrics, plots
from .sheets import Tile, sheet
from .summary import Section, Summary, percent

MODELS = {"zero_shot": "zero-shot", "phase1": "phase 1", "phase2": "phase 2"}


def phase(
    number: int, history: list[dict[str, Any]], cfg: Config, views: Callable[[], list[Tile]], photos: pd.DataFrame
) -> Summary:
    own = [epoch for epoch in history if epoch["phase"] == number]
    best = trust.best_epoch(own)
    lines = [
        f"Top-1 is {percent(best['val_top1'])} on {(photos.role == 'tune').sum():,} validation photos.",
        f"Epoch {best['epoch']} has the lowest Brier score there, and is saved in {cfg.work}/{cfg.preset}/model."
        * (number == 2),
        CREDITS["demo"] * (cfg.source == "demo"),
    ]
    rows = [(epoch["epoch"], f"{epoch['val_brier']:.3f}", percent(epoch["val_top1"])) for epoch in own]
    table = pd.DataFrame(rows, columns=["epoch", "Brier score", "top-1"]) if len(own) > 1 else None
    sections = [Section("Training curves", picture=lambda: plots.curves(history))] if len(own) > 1 else []
    if number == 1:
        text = "A photo, then five views of it. Grey patches are left out of that step. Nothing is mirrored."
        sections.append(Section("What phase 2 will see", text, picture=lambda: sheet({"": views()})))
    return Summary(f"Phase {number} of {cfg.preset}", lines, table, sections, metrics=best)


class Scored:
    """A model's outputs on labelled photos, some of which may be from countries that it does not know."""

    def __init__(self, card: Card, photos: pd.DataFrame, seen: Seen, phase1: np.ndarray, budget: float) -> None:
        self.card, self.budget, self.names = card, budget, card.labels.countries
        targets = card.labels.of(photos)
        known = targets[:, 0] >= 0
        self.unseen = seen.rows(~known)
        self.seen, self.photos = seen.rows(known), photos[known]
        self.truth, self.region_truth = targets[known].T
        logits = (self.seen.zero_shot, phase1[known], self.seen.logits)
        self.logits = {name: array[:, : len(self.names)] for name, array in zip(MODELS, logits, strict=True)}
        self.chances = card.chances(self.seen.logits)[0]
        self.guess = self.chances.argmax(1)
        self.right = self.guess == self.truth
        self.matrix = metrics.confusion(self.truth, self.guess, len(self.names))
        self.per_country = metrics.per_country(self.matrix, self.names)
        self.stated = trust.top_probability(self.logits["phase2"]), self.chances.max(1)  # before and after calibration

    @cached_property
    def confusion_picture(self) -> bytes:
        return plots.confusion(self.matrix, self.names)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        scores = {name: metrics.score(logits, self.truth) for name, logits in self.logits.items()}
        gain, interval = metrics.paired_gain(self.right, self.logits["phase1"].argmax(1) == self.truth)
        before, after = (trust.calibration_error(stated, self.right) for stated in self.stated)
        return scores.pop("phase2") | scores | {
            "photos": len(self.truth), "countries": len(self.names), "drawn": self.card.about["drawn"],
            "gain_over_phase1": gain, "gain_over_phase1_interval": interval,
            "calibration_error_before": before, "calibration_error": after, "not_a_street": _mean(~self.seen.street),
        } | self._answers()  # fmt: skip

    def _answers(self) -> dict[str, Any]:
        card, thresholds = self.card, self.card.thresholds(self.budget)
        given, region_given = card.given(self.seen, thresholds)
        found: dict[str, Any] = {
            "error_budget": self.budget,
            "threshold": None,
            "unseen_photos": len(self.unseen.street),
        }
        if card.labels.regions:
            known = self.region_truth >= 0
            right = self.right & (card.region_chances(self.seen.logits).argmax(1) == self.region_truth)
            found |= {"region_top1": _mean(right[known]), "region_photos": int(known.sum())}
            found["region_answered"] = _mean(region_given[self.photos.region != ""])
        if thresholds[0] == np.inf:
            return found
        listed = trust.short_list(self.chances, card.record.floor(thresholds[0]))[~given]
        return found | {
            "threshold": thresholds[0], "answered": _mean(given), "wrong_answers": _mean(~self.right[given]),
            "short_list_size": _mean(listed.sum(1)),
            "short_list_coverage": _mean(listed[np.arange(len(listed)), self.truth[~given]]),
            "unseen_answered": _mean(card.given(self.unseen, thresholds)[0]),
        }  # fmt: skip

    def _promise(self) -> list[str]:
        m, budget = self.metrics, f"an error budget of {100 * self.budget:g}%"
        if m["threshold"] is None:
            count = len(self.card.record.certify)
            return [f"{count:,} validation photos could not certify {budget}, so every prediction is a best guess."]
        said = {name: percent(value) for name, value in m.items() if isinstance(value, float)}
        known = f"With {budget}, the model answers {said['answered']} of the photos."
        if m["answered"]:
            known += f" {said['wrong_answers']} of those answers are wrong."
        if size := m["short_list_size"]:
            known += f" For the rest, lists of {size:.1f} countries hold the truth in {said['short_list_coverage']}."
        unseen = "The budget does not cover countries that the model never saw."
        if m["unseen_photos"]:
            unseen += f" Of {m['unseen_photos']:,} such photos, {said['unseen_answered']} got an answer, always wrong."
        return [known, unseen]

    def _mistakes(self, thumbs: Thumbs) -> list[Section]:
        wrong = np.flatnonzero(~self.right)
        surest = wrong[np.argsort(-self.stated[1][wrong], kind="stable")]
        agreed = np.all([logits.argmax(1) == self.guess for logits in self.logits.values()], axis=0)
        odd = [i for i in surest if agreed[i] and self.chances[i, self.truth[i]] < 0.05][:10]
        shown = surest[:12]
        captions = [
            f"is {self.names[self.truth[i]]}\nsaid {self.names[self.guess[i]]}, {self.stated[1][i]:.0%}" for i in shown
        ]
        suspects = pd.DataFrame(
            [(self.photos.path.iloc[i], self.names[self.truth[i]], self.names[self.guess[i]]) for i in odd],
            columns=["path", "label", "guess"],
        )
        text = "All three models name the same other country, and the label gets under 5%. They are worth a look."
        sections = [
            Section(
                "Confident mistakes",
                picture=lambda: sheet({"": describe.tiles(self.photos.iloc[shown], thumbs, captions)}),
            ),
            Section("Likely wrong labels", text if odd else "None stands out.", suspects),
        ]
        return sections if len(wrong) else []

    def summary(self, title: str, note: str, thumbs: Thumbs, cfg: Config) -> Summary:
        m, about = self.metrics, self.card.about
        low, high = (100 * bound for bound in m["gain_over_phase1_interval"])
        lines = [
            CREDITS.get(cfg.source, ""), note,
            f"{m['photos']:,} photos, {m['countries']} countries. {self.card.backbone} with {self.card.blocks} open "
            f"blocks, trained on {about['hardware']}. Brackets hold 95% intervals.",
            f"Phase 2 changes top-1 by {100 * m['gain_over_phase1']:+.1f} points ({low:+.1f} to {high:+.1f}).",
            *self._promise(),
        ]  # fmt: skip
        if m.get("region_photos"):
            lines.append(
                f"Region top-1 is {percent(m['region_top1'])} on {m['region_photos']:,} photos. "
                f"The region is sure enough to be given for {percent(m['region_answered'])}."
            )
        rows = [
            [
                label,
                *(
                    percent(m.get(name, m)[key], m.get(name, m)[f"{key}_interval"])
                    for key in ("top1", "top5", "macro_f1")
                ),
            ]
            for name, label in MODELS.items()
        ]
        countries, pairs = self.per_country.copy(), metrics.confused_pairs(self.matrix, self.names)
        for table, column in ((countries, "accuracy"), (countries, "precision"), (countries, "f1"), (pairs, "share")):
            table[column] = ["–" if np.isnan(value) else percent(value) for value in table[column]]
        sections = [
            Section("Confusion matrix", "Neighbours stand next to each other.", picture=lambda: self.confusion_picture),
            Section("Most confused pairs", "" if len(pairs) else "None.", pairs),
            Section("Training curves", picture=lambda: plots.curves(about["history"])),
            Section(
                "Calibration",
                "On the line, 70% means right 7 times in 10.",
                picture=lambda: plots.reliability(*self.stated, self.right),
            ),
            *self._mistakes(thumbs),
            Section("Each country", table=countries),
        ]
        table = pd.DataFrame(rows, columns=["model", "top-1", "top-5", "macro-F1"])
        return Summary(
            title, lines, table, sections, self.photos, m, pd.DataFrame(self.chances, self.photos.id, self.names)
        )


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
