"""When to believe the model: calibration, a certified threshold and the short list. Pure functions of logits."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import bdtr, log_softmax, softmax

CONFIDENCE = 0.9  # that the error budget holds
COVERAGE = 0.9  # of the short list
RUNGS = 40  # candidate thresholds


def log_loss(logits: np.ndarray, truth: np.ndarray) -> float:
    return float(-log_softmax(logits, axis=1)[np.arange(len(truth)), truth].mean())


def brier(logits: np.ndarray, truth: np.ndarray) -> float:
    """The squared distance from the probabilities to the truth: 0 at best, 2 at worst."""
    chances = softmax(logits, axis=1)
    return float(((chances**2).sum(1) - 2 * chances[np.arange(len(truth)), truth] + 1).mean())


def best_epoch(history: list[dict[str, Any]]) -> dict[str, Any]:
    """Of the last phase, by Brier score: top-1 is noisy on few photos, and a few confident misses sway the loss."""
    return min((epoch for epoch in history if epoch["phase"] == history[-1]["phase"]), key=lambda e: e["val_brier"])


def fit_temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """The temperature with the lowest loss. One made-up miss keeps a few lucky photos from promising certainty."""
    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits.astype(np.float64) / math.exp(log_temperature), axis=1)
        return -log_p[np.arange(len(truth)), truth].sum() - log_p[np.isfinite(logits)].mean()

    return math.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x) if len(truth) else 1.0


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
    """The top logit over the norm of the centred logits: how far one country stands out from all others."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    return centred.max(axis=1) / (np.linalg.norm(centred, axis=1) + 1e-12)


SCORES = {"top_probability": top_probability, "top_share": top_share}


def choose_score(known: np.ndarray, truth: np.ndarray, unknown: np.ndarray) -> str:
    """The score that best tells right answers from wrong and unknown ones. Softmax stays unless clearly beaten."""
    from scipy.stats import rankdata

    right = np.r_[known.argmax(1) == truth, np.zeros(len(unknown), bool)]
    if min(len(unknown), right.sum()) < 30:
        return "top_probability"
    ranks = {name: rankdata(score(np.r_[known, unknown])) for name, score in SCORES.items()}
    gain = (ranks["top_share"] - ranks["top_probability"])[right]  # its mean is proportional to the gain in AUROC
    return "top_share" if gain.mean() > 2 * gain.std() / math.sqrt(len(gain)) else "top_probability"


@dataclass
class Record:
    """How the model did on validation photos: enough to certify any error budget later. Rows are photos."""

    tune: list[list[float]] = field(default_factory=list)  # score, top probability, probability of the truth
    certify: list[list[float]] = field(default_factory=list)  # score, 1 if the answer was right; a region's gate

    def threshold(self, budget: float, gate: float = -math.inf) -> float | None:
        """The lowest score, from 0 up, at which, with CONFIDENCE, at most `budget` of the answers are wrong.

        Fixed-sequence testing: the tuning photos set the candidates and where to start. Then each candidate,
        from strict to lenient, gets an exact binomial test on the certifying photos, until one fails.
        A region is given only with its country, so only photos whose country's score reaches `gate` count.
        """
        counted = [row[:2] for row in self.certify if row[-1] >= gate]
        if not self.tune or not counted:
            return None
        (score, stated, of_truth), (other, right) = np.array(self.tune).T, np.array(counted).T
        rungs = np.unique(np.quantile(score.clip(0), np.linspace(0, 1, RUNGS, endpoint=False), method="lower"))[::-1]
        # Start where a pass is likeliest: too strict a start has too few photos to prove anything.
        above = score.clip(0) >= rungs[:, None]
        risk = (1 - stated + (of_truth < stated)) / 2  # the stated risk is smooth, and the observed one unbiased
        hope = (budget - (above * risk).sum(1) / above.sum(1)) * np.sqrt(above.sum(1))
        enough = above.mean(1) * len(other) >= math.log(1 - CONFIDENCE) / math.log(1 - budget)
        passed = None
        for rung in rungs[np.where(enough, hope, -np.inf).argmax() :]:
            given = right[other >= rung]
            if not len(given) or bdtr(int((1 - given).sum()), len(given), budget) > 1 - CONFIDENCE:
                break
            passed = float(rung)
        return passed

    def floor(self, threshold: float) -> float:
        """The probability that puts a country on the short list: a conformal quantile of the unanswered photos."""
        truths = sorted(truth for score, _, truth in self.tune if score < threshold)
        rank = math.floor((1 - COVERAGE) * (len(truths) + 1) + 1e-9)
        return truths[rank - 1] if rank else 0.0


def short_list(chances: np.ndarray, floor: float) -> np.ndarray:
    """Which countries each photo's list holds. The top guess is always on it."""
    return chances >= np.minimum(floor, chances.max(1, keepdims=True))


def record(score: np.ndarray, chances: np.ndarray, truth: np.ndarray, role: np.ndarray, *gate: np.ndarray) -> Record:
    """`truth` is -1 where the right answer is not one that the model can give."""
    of_truth = np.where(truth >= 0, chances[np.arange(len(truth)), truth], 0)
    tune = np.c_[score, chances.max(1), of_truth][role == "tune"]
    return Record(tune.tolist(), np.c_[score, chances.argmax(1) == truth, *gate][role == "certify"].tolist())
