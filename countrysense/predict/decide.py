"""From a model's outputs to what it answers. Pure NumPy, and shared by every way of predicting and scoring."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from ..data import countries
from ..model.labels import Labels
from ..model.zeroshot import ZeroShot
from .calibration import SCORES, Record, fit_temperature
from .familiarity import Familiarity

COVERAGE = 0.9  # of the short list
TRAINED_WEIGHT = 0.5  # how much the trained model counts beside CLIP, on a photo that is just unfamiliar


class Outputs(NamedTuple):
    """A row for each photo, averaged over its views."""

    features: np.ndarray  # of the frozen backbone
    logits: np.ndarray  # of the trained network; a zero-shot model has none

    def rows(self, which: np.ndarray | list[int] | slice) -> "Outputs":
        return Outputs(self.features[which], self.logits[which])

    @classmethod
    def join(cls, parts: Iterable["Outputs"]) -> "Outputs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass
class Decision:
    """What is said of one photo."""

    names: Sequence[str]  # the countries that are ranked: the model's own, or all the world's
    chances: np.ndarray
    reason: str | None  # why there is no answer. With None, the top guess is the answer
    region_chances: np.ndarray | None = None
    region: int | None = None  # its number, if it is part of the answer

    @property
    def order(self) -> np.ndarray:
        return np.argsort(-self.chances, kind="stable")

    @property
    def short_list(self) -> np.ndarray:
        """The fewest countries whose probabilities add up to COVERAGE."""
        order = self.order
        return order[: 1 + np.searchsorted(np.cumsum(self.chances[order]), COVERAGE)]

    def withdraw(self) -> None:
        """For a guess that was made in a way which the threshold was not certified for."""
        if self.reason in (None, "unsure"):
            self.reason, self.region = "uncertified", None


@dataclass
class Judge:
    """All that was fitted after training. With no labels it is the zero-shot model, which certifies nothing."""

    labels: Labels
    temperature: float = 1.0
    region_temperature: float = 1.0
    score: str = "top_probability"
    record: Record = field(default_factory=Record)
    region_record: Record = field(default_factory=Record)
    familiarity: Familiarity | None = None

    def chances(self, logits: np.ndarray) -> np.ndarray:
        """Calibrated probabilities of the model's countries."""
        return softmax(logits[:, : len(self.labels.countries)].astype(np.float64) / self.temperature, axis=1)

    def region_chances(self, logits: np.ndarray) -> np.ndarray:
        """A country's regions sum to its probability."""
        of_countries, parents = self.chances(logits), self.labels.parents
        chances = logits[:, len(self.labels.countries) :].astype(np.float64) / self.region_temperature
        for parent in set(parents):
            own = parents == parent
            chances[:, own] = of_countries[:, [parent]] * softmax(chances[:, own], axis=1)
        return chances

    def regions_of_top_country(self, logits: np.ndarray) -> np.ndarray:
        """Region probabilities, with those of all other countries at 0: the country comes first."""
        return self.region_chances(logits) * (self.labels.parents == self.chances(logits).argmax(1)[:, None])

    def distance(self, outputs: Outputs) -> np.ndarray:
        """From the training photos. Past 1, a photo is unfamiliar."""
        if self.familiarity is None:
            return np.zeros(len(outputs.features))
        return self.familiarity.distance(outputs.features)

    def sureness(self, outputs: Outputs, zero_shot: ZeroShot) -> np.ndarray:
        """The score that the threshold applies to. What is no place, or is unfamiliar, gets -1."""
        logits = outputs.logits[:, : len(self.labels.countries)].astype(np.float64) / self.temperature
        answerable = zero_shot.is_place(outputs.features) & (self.distance(outputs) <= 1)
        return np.where(answerable, SCORES[self.score](logits), -1)

    def calibrate(
        self,
        outputs: Outputs,
        zero_shot: ZeroShot,
        truth: np.ndarray,
        tunes: np.ndarray,
        certifies: np.ndarray,
        has_region: np.ndarray,
    ) -> None:
        """On validation photos: fit the temperatures on those that `tune`, and count on those that `certify`.

        A photo of a country that the model has not learnt has the truth -1, so any answer to it counts as wrong.
        """
        count, (country, region) = len(self.labels.countries), truth.T
        self.score = "top_probability"
        self.temperature = fit_temperature(outputs.logits[tunes, :count], country[tunes])
        score, chances = self.sureness(outputs, zero_shot), self.chances(outputs.logits)
        columns = (score, chances.max(1), chances.argmax(1) == country)
        self.record = Record(*(column[certifies].tolist() for column in columns))
        if self.labels.regions:
            rows = tunes & (region >= 0)
            siblings = self.labels.parents == country[rows, None]
            own_logits = np.where(siblings, outputs.logits[rows, count:], -np.inf)
            self.region_temperature = fit_temperature(own_logits, region[rows])
            chances = self.regions_of_top_country(outputs.logits)
            region_columns = (chances.max(1), chances.max(1), chances.argmax(1) == region, score)
            self.region_record = Record(*(column[certifies & has_region].tolist() for column in region_columns))

    def thresholds(self, budget: float) -> tuple[float, float]:
        """For the country and for the region; infinite where nothing is certified."""
        country = self.record.threshold(budget)
        return country, self.region_record.among(country).threshold(budget)

    def world_chances(self, outputs: Outputs, zero_shot: ZeroShot, distance: np.ndarray) -> np.ndarray:
        """Over all the world's countries. CLIP says how likely it is that the country is one of ours, and the
        trained model helps to choose among those: the less, the further the photo is from what it trained on.
        """
        log_p = log_softmax(zero_shot.logits(outputs.features).astype(np.float64), axis=1)
        column = {code: i for i, code in enumerate(countries.names())}
        codes = [countries.code_of(name) for name in self.labels.countries]
        ours = [i for i, code in enumerate(codes) if code]
        theirs = [column[code] for code in codes if code]
        if ours:
            weight = TRAINED_WEIGHT / distance.clip(1)[:, None]
            joined = log_p[:, theirs] + weight * np.log(self.chances(outputs.logits)[:, ours] + 1e-12)
            log_p[:, theirs] = log_softmax(joined, axis=1) + logsumexp(log_p[:, theirs], axis=1, keepdims=True)
        return np.exp(log_p)

    def decide(
        self,
        outputs: Outputs,
        zero_shot: ZeroShot,
        budget: float,
        only: Sequence[str] = (),
        distance: np.ndarray | None = None,
    ) -> list[Decision]:
        """`only` limits the ranking to some countries. That can withdraw an answer, but never makes one."""
        if distance is None:
            distance = self.distance(outputs)
        world_names = list(countries.names().values())
        is_place, world = zero_shot.is_place(outputs.features), self.world_chances(outputs, zero_shot, distance)
        if not self.labels.countries:
            reasons = np.where(is_place, "uncertified", "not_a_street").tolist()
            return [limited(Decision(world_names, *pair), only) for pair in zip(world, reasons, strict=True)]

        threshold, region_threshold = self.thresholds(budget)
        chances, sureness = self.chances(outputs.logits), self.sureness(outputs, zero_shot)
        regions, top_regions = self.region_chances(outputs.logits), self.regions_of_top_country(outputs.logits)
        familiar = distance <= 1
        knows_all = set(map(countries.identity, only)) <= set(map(countries.identity, self.labels.countries))
        decisions = []
        for row in range(len(chances)):
            if not is_place[row]:
                reason: str | None = "not_a_street"
            elif not familiar[row]:
                reason = "unfamiliar"
            elif threshold == math.inf or not knows_all:
                reason = "uncertified"
            elif sureness[row] < threshold:
                reason = "unsure"
            else:
                reason = None
            if (familiar[row] and knows_all) or not all(map(countries.code_of, only)):
                decision = Decision(self.labels.countries, chances[row], reason, regions[row])
            else:
                decision = Decision(world_names, world[row], reason)
            best_region = top_regions[row].max(initial=0)
            if reason is None and best_region > 0 and best_region >= region_threshold:
                decision.region = int(top_regions[row].argmax())
            decisions.append(limited(decision, only, self.labels.parents))
        return decisions


def limited(decision: Decision, only: Sequence[str], parents: np.ndarray | None = None) -> Decision:
    """The same ranking among the countries in `only`. `parents` has the country of each region."""
    if not only:
        return decision
    wanted = set(map(countries.identity, only))
    allowed = np.array([countries.identity(name) in wanted for name in decision.names])
    total = (decision.chances[allowed] + 1e-300).sum()
    names = [name for name, keep in zip(decision.names, allowed, strict=True) if keep]
    result = Decision(names, (decision.chances[allowed] + 1e-300) / total, decision.reason, None, decision.region)
    if decision.region_chances is not None:
        result.region_chances = decision.region_chances * allowed[parents] / total
    if decision.reason is None and not allowed[decision.chances.argmax()]:
        result.withdraw()
    return result
