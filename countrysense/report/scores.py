"""A model's outputs on labelled photos, and every figure that follows from them."""

from typing import Any

import numpy as np
import pandas as pd

from ..data.countries import identity
from ..predict import calibration, prediction
from ..predict.decide import Outputs
from ..predict.prediction import Prediction
from ..predict.predictor import Predictor
from . import metrics


def _mean(values: np.ndarray) -> float | None:
    return float(np.mean(values)) if len(values) else None


class Scores:
    """The headline figures are about the photos of the countries that cleaning kept, and choose among those.

    The answers are `predict`'s own. With `own_test`, they also count the small countries, as the error budget does.
    """

    def __init__(
        self,
        model: Predictor,
        photos: pd.DataFrame,
        outputs: Outputs,
        zero_shot: np.ndarray,
        budget: float,
        own_test: bool,
    ) -> None:
        self.info, self.budget, self.own_test, self.every_photo = model.info, budget, own_test, photos
        judge, labels = model.info.judge, model.info.labels
        self.names, self.every_truth = labels.countries[: labels.kept], labels.of(photos)
        self.is_kept = (self.every_truth[:, 0] >= 0) & (self.every_truth[:, 0] < labels.kept)

        self.decisions = judge.decide(outputs, model.zero_shot, budget)
        self.reasons = np.array([decision.reason or "" for decision in self.decisions])
        self.is_unfamiliar = judge.distance(outputs) > 1
        guesses = [identity(decision.names[decision.order[0]]) for decision in self.decisions]
        self.guessed_right = np.array(guesses) == np.array([identity(name) for name in photos.country])

        self.photos, self.outputs = photos[self.is_kept], outputs.rows(self.is_kept)
        self.truth, self.region_truth = self.every_truth[self.is_kept].T
        self.logits = {"zero_shot": zero_shot[self.is_kept]}
        for name in ("phase1", "best_probe"):
            if head := model.info.probes.get(name):
                self.logits[name] = (self.outputs.features @ head["weight"].T + head["bias"])[:, : labels.kept]
        self.logits["phase2"] = self.outputs.logits[:, : labels.kept]
        self.chances = judge.chances(self.outputs.logits)
        self.guess = self.logits["phase2"].argmax(1)
        self.right = self.guess == self.truth
        self.stated_before = calibration.top_probability(self.logits["phase2"])
        self.stated = self.chances[:, : labels.kept].max(1)
        self.matrix = metrics.confusion(self.truth, self.guess, labels.kept)
        self.per_country = metrics.per_country(self.matrix, self.names)

    def predictions(self) -> pd.DataFrame:
        pairs = zip(self.decisions, self.every_photo.path, strict=True)
        table = prediction.table(Prediction.of(decision, self.info.labels, "en", path) for decision, path in pairs)
        table.insert(1, "truth", self.every_photo.country.to_numpy())
        return table.drop(columns=["has_gps", "signs", "error"])

    def metrics(self) -> dict[str, Any]:
        scores = {name: metrics.score(logits, self.truth) for name, logits in self.logits.items()}
        found = scores.pop("phase2") | scores
        found |= {"photos": len(self.truth), "countries": len(set(self.truth)), "drawn": self.info.about["drawn"]}
        for name in sorted({"phase1", "best_probe"} & set(self.logits)):
            gain, interval = metrics.paired_gain(self.right, self.logits[name].argmax(1) == self.truth)
            found |= {f"gain_over_{name}": gain, f"gain_over_{name}_interval": interval}
        found["calibration_error_before"] = calibration.calibration_error(self.stated_before, self.right)
        found["calibration_error"] = calibration.calibration_error(self.stated, self.right)
        found["not_a_street"] = _mean(self.reasons[self.is_kept] == "not_a_street")
        found["unfamiliar"] = _mean(self.is_unfamiliar)
        confidence = np.array([decision.chances.max() for decision in self.decisions])
        found["as_predicted"] = {"photos": len(confidence), "top1": _mean(self.guessed_right)}
        found["as_predicted"]["confidence"] = _mean(confidence)
        return found | self._answers() | self._small() | self._regions()

    def _answers(self) -> dict[str, Any]:
        record, is_unseen = self.info.judge.record, self.every_truth[:, 0] < 0
        threshold = record.threshold(self.budget)
        found = {"error_budget": self.budget, "smallest_budget": record.smallest_budget(), "threshold": None}
        found["unseen_photos"] = int(is_unseen.sum())
        if threshold == np.inf:
            return found
        counts = np.ones_like(is_unseen) if self.own_test else ~is_unseen
        answered = self.reasons == ""
        lists = [
            (len(decision.short_list), truth in decision.short_list)
            for decision, truth, counted in zip(self.decisions, self.every_truth[:, 0], counts, strict=True)
            if counted and decision.reason == "unsure"
        ]
        sizes, covered = np.array(lists, float).reshape(-1, 2).T
        return found | {
            "threshold": threshold,
            "answered": _mean(answered[counts]),
            "wrong_answers": _mean(~self.guessed_right[answered & counts]),
            "short_list_size": _mean(sizes),
            "short_list_coverage": _mean(covered),
            "unseen_answered": _mean(answered[is_unseen]),
        }

    def _small(self) -> dict[str, Any]:
        """The countries that cleaning dropped, whether or not the model learnt them."""
        labels = self.info.labels
        rows = ~self.is_kept if self.own_test else self.every_truth[:, 0] >= labels.kept
        if not rows.any():
            return {}
        small = {"photos": int(rows.sum()), "countries": labels.small, "top1": _mean(self.guessed_right[rows])}
        small["wrongly_answered"] = _mean(((self.reasons == "") & ~self.guessed_right)[rows])
        small["kept_taken_for_small"] = _mean(self.chances.argmax(1) >= labels.kept)
        return {"small": small}

    def _regions(self) -> dict[str, Any]:
        if not self.info.labels.regions:
            return {}
        known = self.region_truth >= 0
        right = self.right & (
            self.info.judge.regions_of_top_country(self.outputs.logits).argmax(1) == self.region_truth
        )
        given = np.array([decision.region is not None for decision in self.decisions])[self.is_kept]
        return {
            "region_top1": _mean(right[known]),
            "region_photos": int(known.sum()),
            "region_answered": _mean(given[self.photos.region != ""]),
        }
