"""Does the error budget hold? Draw validation sets from a model's held-out photos, and count the wrong answers.

The promise is about all photos of a kind. So in one table the pool stands for all of them: sets are drawn with
replacement, and counted on the whole pool. In the other they are counted on the photos that were not drawn, which adds
the luck of that small remainder, and so breaks more often than the promise does.
"""

import argparse
from pathlib import Path

import numpy as np

import countrysense as cs
from countrysense.predict import calibration
from countrysense.predict.decide import Outputs
from countrysense.predict.model import Model
from countrysense.steps.outputs import outputs_of

from .common import show


def draw(
    model: Model, outputs: Outputs, truth: np.ndarray, val: np.ndarray, rest: np.ndarray, budget: float
) -> dict[str, float]:
    """Calibrate on the rows `val`, as training does, and see what the model then says of the `rest`."""
    judge = model.info.judge
    tunes = (np.arange(len(val)) % 2 == 0) & (truth[val, 0] >= 0)
    judge.calibrate(outputs.rows(val), model.zero_shot, truth[val], tunes, np.ones_like(tunes), truth[val, 1] >= 0)
    threshold = judge.record.threshold(budget)
    answered = judge.sureness(outputs.rows(rest), model.zero_shot) >= threshold
    wrong = judge.chances(outputs.logits[rest]).argmax(1) != truth[rest, 0]
    return {
        "certified": threshold < np.inf,
        "broken": answered.any() and wrong[answered].mean() > budget,
        "answered": answered.mean(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", help="a trained work folder")
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 500, 1000], help="validation photos in a draw")
    parser.add_argument("--draws", type=int, default=500)
    args = parser.parse_args()
    cfg = cs.Config(work=args.work)
    summary, model = cs.evaluate(cfg), cs.load(cfg)
    pool = cs.split(cfg).made.query("split == 'test' or role == 'certify'")  # these chose neither weights nor epoch
    pool = pool.drop_duplicates("group")
    outputs, truth = outputs_of(model, Path(cfg.work), list(pool.id), "Testing"), model.info.labels.of(pool)

    rng, everything = np.random.default_rng(0), np.arange(len(pool))
    for on_all in (True, False):
        rows = {}
        for size in args.sizes:
            draws = []
            for _ in range(args.draws):
                val = rng.choice(everything, size, replace=on_all)
                rest = everything if on_all else np.setdiff1d(everything, val)
                draws.append(draw(model, outputs, truth, val, rest, cfg.error_budget))
            rows[f"{size} of {len(pool)}"] = {key: np.mean([one[key] for one in draws]) for key in draws[0]}
        print("Counted on the whole pool:" if on_all else "Counted on the photos that were not drawn:")
        show(rows)

    stated = summary.chances.max(axis=1).to_numpy()
    floor = [calibration.calibration_error(stated, rng.random(len(stated)) < stated) for _ in range(args.draws)]
    print(f"calibration error: {summary.metrics['calibration_error']:.3f}")
    print("of a perfectly calibrated model on as many photos (5%, 50%, 95%):", np.quantile(floor, [0.05, 0.5, 0.95]))
