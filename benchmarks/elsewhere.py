"""How right, and how sure, `predict` is on photos from other sources. Each folder is laid out as <code>/<photo>.

A folder's photos are dealt alternately into a half to choose settings on and a half to report.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import countrysense as cs

from .common import show

HALVES = {"choose": slice(0, None, 2), "report": slice(1, None, 2), "both": slice(None)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--model", help="a model or work folder; without one, zero-shot")
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--to", type=Path, help="also write the table here, as JSON")
    args = parser.parse_args()
    model, rows = cs.load(args.model), {}
    for folder in args.folders:
        paths = sorted(folder.rglob("*.jpg"))[HALVES[args.half]]
        results = model.predict(paths)
        right = np.array([result.top[0]["code"] for result in results]) == [path.parent.name.upper() for path in paths]
        reasons = np.array([result.reason or "" for result in results])
        rows[folder.name] = {
            "photos": len(paths),
            "top-1, %": 100 * right.mean(),
            "confidence, %": 100 * np.mean([result.top[0]["probability"] for result in results]),
            "answers": (reasons == "").sum(),
            "wrong answers": (~right[reasons == ""]).sum(),
            "unfamiliar, %": 100 * (reasons == "unfamiliar").mean(),
            "no place, %": 100 * (reasons == "not_a_street").mean(),
        }
    show(rows)
    if args.to:
        args.to.write_text(json.dumps(rows, indent=1, default=int) + "\n", "utf-8")
