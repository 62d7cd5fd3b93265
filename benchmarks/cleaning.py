"""clean.py beside cleanvision, on distinct 1536x662 frames made by shifting a few real ones."""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from .common import show, timed

CLEANVISION = "import sys, cleanvision; cleanvision.Imagelab(sys.argv[1]).find_issues(n_jobs=2, verbose=False)"


def make_frames(frames: Path, root: Path, count: int) -> None:
    real = [np.asarray(Image.open(path)) for path in sorted(frames.glob("*.jpg"))]

    def make(i: int) -> None:
        rng, path = np.random.default_rng(i), root / f"country{i % 10}" / f"{i}.jpg"
        left, right = (np.roll(real[rng.integers(len(real))], rng.integers(1536), axis=1) for _ in range(2))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.hstack([left[:, :664], right[:, 664:]])).save(path, quality=75)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(make, range(count)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="a folder with a few frames of the default data set")
    parser.add_argument("--photos", type=int, default=5000)
    parser.add_argument("--alone", action="store_true", help="leave cleanvision out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, work = Path(scratch, "photos"), Path(scratch, "work")
        make_frames(args.frames, root, args.photos)
        runs = {
            "clean.py": timed("clean.py", root, "--work", work),
            "clean.py, another threshold": timed("clean.py", "--work", work, "--min-sharpness", 40),
            "clean.py --help": timed("clean.py", "--help"),
        }
        if not args.alone:
            runs["cleanvision"] = timed("-c", CLEANVISION, root)
        print(runs["clean.py"]["output"])
        print(f"work folder: {sum(path.stat().st_size for path in work.rglob('*')) / 1e9:.2f} GB")
    show({key: {name: run[key] for name, run in runs.items()} for key in ("seconds", "GB")})
    print(
        {name: round(args.photos / runs[name]["seconds"]) for name in ("clean.py", "cleanvision") if name in runs},
        "a second",
    )
