"""What the host does in each stage of a run on a set shaped like Kaggle's, with a stand-in for the GPU. Linux only."""

import argparse
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

import countrysense as cs
from countrysense.steps import photos
from countrysense.train import phase

from . import standin
from .common import show
from .frames import kaggle_sizes, make_frames


def reading(device: standin.Device) -> dict[str, float]:
    device.wait()
    io = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return {
        "seconds": time.perf_counter(),
        "host CPU, s": time.process_time(),
        "read, GB": int(io["rchar"]) / 1e9,
        "written, GB": int(io["wchar"]) / 1e9,
        "device busy, s": device.busy,
    }


def peak_ram() -> float:
    """In GB, since the last call."""
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    Path("/proc/self/clear_refs").write_text("5")
    return int(peak) * 1024 / 1e9


def measure(cfg: cs.Config) -> dict[str, dict[str, float]]:
    device = standin.install()
    rows: dict[str, dict[str, float]] = {}

    def measured(name: str, function: Any) -> Any:
        def wrapped(*arguments: Any) -> Any:
            before = reading(device)
            result = function(*arguments)
            row = {key: value - before[key] for key, value in reading(device).items()}
            rows.setdefault(name, row)
            return result

        return wrapped

    photos.grouping_features = measured("  of split: the frozen pass", photos.grouping_features)
    phase.fit = measured("  of finetune: phase 2", phase.fit)
    for stage in ("download", "clean", "split", "probe", "finetune", "evaluate"):
        measured(stage, getattr(cs, stage))(cfg)
        rows[stage]["peak RAM, GB"] = peak_ram()
    stages = [row for name, row in rows.items() if not name.startswith(" ")]
    rows["all"] = {key: (max if "RAM" in key else sum)(row[key] for row in stages) for key in stages[0]}
    for row in rows.values():
        row["device waits, %"] = 100 * (1 - row["device busy, s"] / row["seconds"])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="a folder with a few frames of the default data set")
    parser.add_argument("out", type=Path, help="for the photos, which are made once, and for a new work folder")
    parser.add_argument("--photos", type=int, default=50_000)
    args = parser.parse_args()
    source = args.out / f"photos-{args.photos}"
    if not source.exists():
        make_frames(args.frames, source, kaggle_sizes(args.photos))
    cs.load()  # fetches the backbone and reads the prompts, which a machine does once
    limits = {"min_images": args.photos // 500, "max_images": args.photos // 25}
    with tempfile.TemporaryDirectory(dir=args.out) as work:
        show(pd.DataFrame(measure(cs.Config(source, work=work, precision="float32", device="cpu", **limits))).T)
