"""Does the error budget hold? Draw validation sets from a model's held-out photos, and count on all the rest."""

import argparse

import numpy as np
from scipy.special import softmax

import countrysense as cs
from countrysense.model import trust
from countrysense.stages import opened
from countrysense.training import Training

from .common import show

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", help="a trained work folder")
    parser.add_argument("--on", help="more photos for the pool")
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 500, 1000], help="validation photos in a draw")
    parser.add_argument("--draws", type=int, default=500)
    args = parser.parse_args()
    cfg = cs.Config(work=args.work)
    summary = cs.evaluate(cfg, on=args.on)
    logits, truth = np.log(summary.chances.to_numpy()), summary.chances.columns.get_indexer(summary.photos.country)
    if not args.on:  # the certifying half of the validation split chose nothing either
        with opened(cfg) as data:
            training, rows = Training(data), data.rows("role", "certify")
            more = training.card.chances(training.test(data.kept.iloc[rows]).logits)[0]
            logits, truth = np.r_[logits, np.log(more)], np.r_[truth, training.targets[rows, 0]]
    rng, results = np.random.default_rng(0), []
    for size in args.sizes:
        role, draws = np.resize(["tune", "certify"], size), []
        for _ in range(args.draws):
            val, rest = np.split(rng.permutation(len(truth)), [size])
            chances = softmax(logits / trust.fit_temperature(logits[val[::2]], truth[val[::2]]), axis=1)
            score, right = chances.max(1), chances.argmax(1) == truth
            record = trust.record(score[val], chances[val], truth[val], role)
            threshold = record.threshold(cfg.error_budget) or np.inf
            given, unsure = rest[score[rest] >= threshold], rest[score[rest] < threshold]
            listed = trust.short_list(chances[unsure], record.floor(threshold))
            draws.append(
                {
                    "certified": threshold < np.inf,
                    "broken": len(given) > 0 and 1 - right[given].mean() > cfg.error_budget,
                    "answered": len(given) / len(rest),
                    "list holds truth": listed[np.arange(len(unsure)), truth[unsure]].mean(),
                    "list size": listed.sum(1).mean(),
                }
            )
        results.append(
            {"validation": size, "pool": len(rest)} | {key: np.mean([d[key] for d in draws]) for key in draws[0]}
        )
    show(results)
    stated = summary.chances.max(axis=1).to_numpy()
    floor = [trust.calibration_error(stated, rng.random(len(stated)) < stated) for _ in range(args.draws)]
    print(f"calibration error: {summary.metrics['calibration_error']:.3f}")
    print("of a perfectly calibrated model on as many photos (5%, 50%, 95%):", np.quantile(floor, [0.05, 0.5, 0.95]))
