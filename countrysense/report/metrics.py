"""Scores of a model on photos with known countries."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest


def confusion(truth: np.ndarray, guess: np.ndarray, classes: int) -> np.ndarray:
    """Rows are the true countries, columns the guesses."""
    return np.bincount(truth * classes + guess, minlength=classes**2).reshape(classes, classes)


def macro_f1(matrix: np.ndarray) -> float:
    """The mean F1 of the countries that have photos."""
    support, guessed = matrix.sum(1), matrix.sum(0)
    present = support > 0
    return float(np.mean(2 * matrix.diagonal()[present] / (support + guessed)[present]))


def share(hits: np.ndarray) -> tuple[float, list[float]]:
    """A proportion and its 95% Wilson interval."""
    return float(hits.mean()), list(map(float, binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")))


def paired_gain(right: np.ndarray, rival: np.ndarray) -> tuple[float, list[float]]:
    """The difference in top-1 on the same photos, and its 95% interval."""
    gains = right.astype(float) - rival
    margin = 1.96 * np.r_[gains, 1, -1].std() / np.sqrt(len(gains) + 2)  # a made-up win and loss, for few photos
    return float(gains.mean()), [float(gains.mean() - margin), float(gains.mean() + margin)]


def score(logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Top-1, top-5 and macro-F1, with 95% intervals. That of macro-F1 is a bootstrap over photos."""
    order, classes = np.argsort(-logits, axis=1, kind="stable"), logits.shape[1]
    # Two made-up hits and two misses join the draw, so that a perfect score on few photos still has a margin.
    rng, size = np.random.default_rng(0), len(truth)
    guess = np.r_[order[:, 0], truth[[0, -1]], (truth[[0, -1]] + 1) % classes]
    padded = np.r_[truth, truth[[0, -1, 0, -1]]]
    draws = (rng.integers(size + 4, size=size) for _ in range(1000))
    low, high = np.quantile([macro_f1(confusion(padded[i], guess[i], classes)) for i in draws], [0.025, 0.975]).tolist()
    scores: dict[str, Any] = {}
    for k in (1, 5):
        scores[f"top{k}"], scores[f"top{k}_interval"] = share((order[:, :k] == truth[:, None]).any(1))
    f1 = macro_f1(confusion(truth, order[:, 0], classes))
    return scores | {"macro_f1": f1, "macro_f1_interval": [min(low, f1), max(high, f1)]}


def per_country(matrix: np.ndarray, countries: Sequence[str]) -> pd.DataFrame:
    right, support, guessed = (pd.Series(counts) for counts in (matrix.diagonal(), matrix.sum(1), matrix.sum(0)))
    scores = {"accuracy": right / support, "precision": right / guessed, "f1": 2 * right / (support + guessed)}
    table = pd.DataFrame({"country": countries, "support": support, **scores}).round(4)
    return table.sort_values(["accuracy", "country"], ascending=[False, True])


def confused_pairs(matrix: np.ndarray, countries: Sequence[str], most: int = 10) -> pd.DataFrame:
    pairs = [
        (countries[a], countries[b], matrix[a, b], matrix[a, b] / matrix[a].sum())
        for a, b in np.argwhere(matrix)
        if a != b
    ]
    table = pd.DataFrame(pairs, columns=["country", "taken for", "photos", "share"])
    return table.sort_values(["photos", "share"], ascending=False).head(most)
