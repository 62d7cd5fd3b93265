"""A ViT-B/32 alone, with a teacher, with unlabelled photos too, and in a second round, paired on one test set.

Each country's photos are dealt in order: so many labelled, so many whose labels are hidden, and the rest to test on.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import countrysense as cs
from countrysense.report import metrics
from countrysense.report.summary import percent, points

from .common import link, show
from .europe10 import COUNTRIES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("europe", type=Path)
    parser.add_argument("out", type=Path, help="a run that was stopped goes on from here")
    parser.add_argument("--all-countries", action="store_true", help="and not only those of Europe-10")
    parser.add_argument("--labelled", type=int, default=120)
    parser.add_argument("--hidden", type=int, default=90)
    args = parser.parse_args()
    labelled, hidden, test, work = (args.out / name for name in ("labelled", "hidden", "test", "work"))
    for country in sorted(path.name for path in args.europe.iterdir()) if args.all_countries else COUNTRIES:
        photos, end = sorted((args.europe / country).iterdir()), args.labelled + args.hidden
        link((labelled / country / photo.name, photo) for photo in photos[: args.labelled])
        link((hidden / f"{country}{photo.name}", photo) for photo in photos[args.labelled : end])
        link((test / country / photo.name, photo) for photo in photos[end:])

    small, taught = {"backbone": "ViT-B-32"}, {"backbone": "ViT-B-32", "teacher": work / "fast"}
    runs: dict[str, dict[str, Any]] = {
        "fast": {},
        "alone": small,
        "taught": taught,
        "unlabelled": taught | {"unlabelled": hidden},
        "second-round": small | {"teacher": work / "unlabelled", "unlabelled": hidden},
        "noisy": taught | {"unlabelled": hidden, "randaugment": 5, "cutmix": 0.5},
    }
    right = {}
    for name, settings in runs.items():
        summary = cs.evaluate(cs.Config(labelled, work=work, name=name, **settings), on=test)
        right[name] = summary.chances.idxmax(axis=1) == summary.photos.set_index("id").country
    table = pd.DataFrame(right).dropna().astype(bool)  # each run leaves out the twins of what it has seen
    print(f"{len(table)} test photos")
    rows = {}
    for name in runs:
        gain = metrics.paired_gain(table[name].to_numpy(), table.alone.to_numpy())
        rows[name] = {"top-1": percent(*metrics.share(table[name].to_numpy())), "against alone": points(*gain)}
    show(pd.DataFrame(rows).T)
