"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import countrysense as cs

QUIET = os.environ | {"TQDM_MININTERVAL": "600"}


def timed(*arguments: object) -> dict[str, Any]:
    """Run Python with these arguments. Returns its seconds, the peak GB of its largest process, and its output."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, env=QUIET
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed:\n{output}")
    return {"seconds": time.perf_counter() - start, "GB": usage.ru_maxrss / 2**20, "output": output}


def last_json(run: dict[str, Any]) -> dict[str, Any]:
    return json.loads(run["output"].splitlines()[-1])


def link(pairs: Iterable[tuple[Path, Path]]) -> None:
    """Make each first path a link to the second."""
    for path, target in pairs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target.resolve())


def photos_and_features(cfg: cs.Config) -> tuple[pd.DataFrame, np.ndarray]:
    """The split of a work folder, without its small countries, and each photo's frozen features."""
    from countrysense.steps.photos import grouping_features
    from countrysense.steps.work import opened

    with opened(cfg) as work:
        work.will_train = False
        photos = cs.split(work).made.query("not small")
        return photos, grouping_features(work, photos)


def show(rows: Any) -> None:
    print(pd.DataFrame(rows).round(3).to_string(), end="\n\n", flush=True)
