"""When to believe the model: honest probabilities, and a threshold with a proven error rate. Pure NumPy."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import betaincinv, log_softmax, softmax

CONFIDENCE = 0.9  # that the error budget holds
THRESHOLDS = 100  # candidates, evenly spaced in the share of photos that they answer
SLIPS = 0.02  # the share of its surest answers that a model is expected to get wrong all the same


def log_loss(logits: np.ndarray, truth: np.ndarray) -> float:
    return float(-log_softmax(logits, axis=1)[np.arange(len(truth)), truth].mean())


def brier(logits: np.ndarray, truth: np.ndarray) -> float:
    """The squared distance from the probabilities to the truth: 0 at best, 2 at worst."""
    chances = softmax(logits, axis=1)
    return float(((chances**2).sum(1) - 2 * chances[np.arange(len(truth)), truth] + 1).mean())


def fit_temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """The number to divide logits by for the lowest loss.

    One made-up miss joins the photos, and keeps a few lucky ones from promising certainty.
    """
    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits.astype(np.float64) / math.exp(log_temperature), axis=1)
        return -log_p[np.arange(len(truth)), truth].sum() - log_p[np.isfinite(logits)].mean()

    if not len(truth):
        return 1.0
    return math.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x)


def validation_scores(logits: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    if not np.isfinite(logits).all():
        return dict.fromkeys(("val_loss", "val_brier", "val_top1"), math.nan)
    calibrated = logits / fit_temperature(logits, truth)
    return {
        "val_loss": log_loss(calibrated, truth),
        "val_brier": brier(calibrated, truth),
        "val_top1": float((logits.argmax(1) == truth).mean()),
    }


def best_epoch(history: list[dict[str, Any]]) -> dict[str, Any]:
    """Of the last phase, by Brier score: top-1 is noisy on few photos, and a few confident misses sway the loss."""
    last_phase = [epoch for epoch in history if epoch["phase"] == history[-1]["phase"]]
    return min(last_phase, key=lambda epoch: epoch["val_brier"])


def reliability(stated: np.ndarray, right: np.ndarray, bins: int = 10) -> np.ndarray:
    """(bins, 3): the mean stated probability, the share right and the size of equally large groups of photos."""
    groups = np.array_split(np.argsort(stated, kind="stable"), min(bins, len(stated)))
    return np.array([(stated[group].mean(), right[group].mean(), len(group)) for group in groups])


def calibration_error(stated: np.ndarray, right: np.ndarray) -> float:
    said, true, size = reliability(stated, right).T
    return float(np.average(np.abs(said - true), weights=size))


def top_probability(logits: np.ndarray) -> np.ndarray:
    return softmax(logits, axis=1).max(axis=1)


def top_share(logits: np.ndarray) -> np.ndarray:
    """The top logit over the norm of the centred logits. Some models of format 1 set their threshold on it."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    return centred.max(axis=1) / (np.linalg.norm(centred, axis=1) + 1e-12)


SCORES = {"top_probability": top_probability, "top_share": top_share}


def error_bound(wrong: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """With CONFIDENCE, the true error rate is under this (Clopper and Pearson's exact bound)."""
    return np.where(wrong < answers, betaincinv(wrong + 1, np.maximum(answers - wrong, 1e-9), CONFIDENCE), 1.0)


@dataclass
class Record:
    """How the model did on validation photos, one for each place: enough to certify any error budget later."""

    score: list[float] = field(default_factory=list)  # what the threshold applies to; -1 can never be answered
    stated: list[float] = field(default_factory=list)  # the probability of the top guess
    right: list[bool] = field(default_factory=list)
    country_score: list[float] = field(default_factory=list)  # in a record of regions, which need their country

    def among(self, country_threshold: float) -> "Record":
        """A record of regions, for only those photos whose country is answered."""
        rows = [row for row, score in enumerate(self.country_score) if score >= country_threshold]
        return Record(*(np.array(column)[rows].tolist() for column in (self.score, self.stated, self.right)))

    def _candidates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Thresholds from strict to lenient. For each: its answers, the wrong ones, and those expected to be."""
        score, stated, right = np.array(self.score), np.array(self.stated), np.array(self.right, bool)
        shares = np.linspace(1, 0, THRESHOLDS + 1)[1:]
        thresholds = np.unique(np.quantile(score[score >= 0], shares, method="lower"))[::-1]
        answered = score >= thresholds[:, None]  # (thresholds, photos)
        expected = (answered * (1 - stated * (1 - SLIPS))).sum(1)
        return thresholds, answered.sum(1), (answered & ~right).sum(1), expected

    def certified(self) -> list[tuple[float, float]]:
        """Thresholds from strict to lenient, each with the smallest error budget that it is certified for.

        This is fixed-sequence testing: the candidates are tested in order, and the first failure ends it, so
        testing many costs no confidence. The strictest answer too few photos to prove anything. So the sequence
        starts where the model's own probabilities promise the best bound, whatever the labels and the budget are.
        """
        if max(self.score, default=-1) < 0:
            return []
        thresholds, answers, wrong, expected = self._candidates()
        start = error_bound(expected, answers).argmin()
        budgets = np.maximum.accumulate(error_bound(wrong, answers)[start:])
        return list(zip(thresholds[start:].tolist(), budgets.tolist(), strict=True))

    def threshold(self, budget: float) -> float:
        """The lowest score at which, with CONFIDENCE, at most `budget` of the answers are wrong; else infinity."""
        return min((threshold for threshold, least in self.certified() if least <= budget), default=math.inf)

    def smallest_budget(self) -> float | None:
        """In whole percent, rounded up."""
        smallest = min((math.ceil(100 * least) / 100 for _, least in self.certified()), default=1)
        return smallest if smallest < 1 else None

    def growth_needed(self, budget: float) -> float | None:
        """An estimate of how many times as many photos would certify the budget, if the model stayed as good."""
        if not self.certified():
            return None
        _, answers, wrong, expected = self._candidates()
        likely = (wrong + expected) / 2  # the stated risk is smooth, and the observed one unbiased
        for times in (1.5, 2, 3, 5, 10, 20, 50, 100):
            if error_bound(times * likely, times * answers).min() <= budget:
                return times
        return None
