"""Top-1 with and without `signs`, paired. Each folder is laid out as <code>/<photo>.

A folder's countries are dealt alternately into a half to choose weights on and a half to report.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import countrysense as cs
from countrysense.report import metrics
from countrysense.report.summary import percent, points

from .common import show
from .elsewhere import HALVES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--model", help="a model, a work folder or an ONNX file; without one, zero-shot")
    parser.add_argument("--half", choices=HALVES, default="report")
    args = parser.parse_args()
    model, rows = cs.load(args.model), {}
    for folder in args.folders:
        paths = [path for country in sorted(folder.iterdir())[HALVES[args.half]] for path in sorted(country.iterdir())]
        model.predict(paths[:3], signs=True)  # loads the reader
        right, seconds = {}, {}
        for signs in (False, True):
            start, results = time.process_time(), model.predict(paths, signs=signs)
            seconds[signs] = (time.process_time() - start) / len(paths)
            right[signs] = np.array([result.top[0]["code"] for result in results]) == [p.parent.name for p in paths]
        rows[folder.name] = {
            "photos": len(paths),
            "with a sign": sum(bool(result.signs) for result in results),
            "top-1": percent(*metrics.share(right[False])),
            "with signs": percent(*metrics.share(right[True])),
            "gain": points(*metrics.paired_gain(right[True], right[False])),
            "added CPU seconds a photo": round(seconds[True] - seconds[False], 2),
        }
    show(rows)
