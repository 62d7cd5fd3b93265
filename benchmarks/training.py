"""`fast` beside the textbook recipe, from photos on disk to test metrics, on the same split."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import countrysense as cs
from countrysense.report import metrics

from .common import last_json, link, show, timed


def fast(cfg: cs.Config, count: bool) -> None:
    from .meter import Meter

    meter = Meter(count)
    for stage in ("clean", "split", "probe", "finetune", "evaluate"):
        with meter.stage(stage):
            summary = getattr(cs, stage)(cfg)
    meter.report(top1=summary.metrics["top1"])


def compare(args: argparse.Namespace, cfg: cs.Config) -> None:
    root, precision = args.out / "baseline", ("--precision", args.precision)
    runs = {"fast": timed("-m", "benchmarks.training", args.source, args.out, *precision, "--only-fast")}
    split = cs.split(cfg).photos
    link((root / row.split / row.country / f"{row.id}.jpg", args.source / row.path) for row in split.itertuples())
    runs["baseline"] = timed("-m", "benchmarks.baseline", root, "--share", args.share, *precision)

    # Operations are counted in runs of their own. Every step of the baseline has as many, so a few are enough.
    again = args.out / "counted"
    link((again / part, root / part) for part in ("train", "val", "test"))
    counted = {
        "fast": last_json(timed("-m", "benchmarks.training", args.source, again, *precision, "--only-fast", "--count")),
        "baseline": last_json(timed("-m", "benchmarks.baseline", again, "--share", 0.05, *precision, "--count")),
    }

    totals = {}
    for name, run in runs.items():
        found = last_json(run)
        stages = pd.DataFrame(found["stages"]).T
        stages["TFLOP"] = pd.DataFrame(counted[name]["stages"]).T.TFLOP
        stages.loc["start-up"] = {"seconds": run["seconds"] - stages.pop("timed").sum(), "TFLOP": 0}
        print(name)
        show(stages)
        totals[name] = {**stages.sum(), "RAM GB": run["GB"], "VRAM GB": found["VRAM GB"], "test top-1": found["top1"]}
    show(totals)
    print({key: round(totals["baseline"][key] / totals["fast"][key], 2) for key in ("seconds", "TFLOP")}, flush=True)

    if args.test and args.share == 1:
        summary = cs.evaluate(cfg, on=args.test)
        photos, ours = summary.photos, summary.chances.idxmax(axis=1).to_numpy() == summary.photos.country.to_numpy()
        link((root / "more" / row.country / f"{row.id}.jpg", args.test / row.path) for row in photos.itertuples())
        theirs = np.array(last_json(timed("-m", "benchmarks.baseline", root, *precision, "--score", "more"))["right"])
        ours = ours[np.lexsort((photos.id, photos.country))]  # ImageFolder's order
        print(
            f"On {len(ours)} photos of {args.test.name}: fast {metrics.share(ours)}, baseline {metrics.share(theirs)}"
        )
        print("paired difference", metrics.paired_gain(ours, theirs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path, help="a new folder for both runs")
    parser.add_argument("--test", type=Path, help="more photos to compare accuracy on")
    parser.add_argument("--share", type=float, default=1, help="time this share of the baseline's steps")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--only-fast", action="store_true")
    parser.add_argument("--count", action="store_true", help="with --only-fast: count operations")
    args = parser.parse_args()
    cfg = cs.Config(source=args.source, work=args.out / "work", precision=args.precision)
    if args.only_fast:
        fast(cfg, args.count)
    elif args.out.exists():
        parser.error(f"{args.out} exists; a fair timing needs a new folder")
    else:
        compare(args, cfg)
