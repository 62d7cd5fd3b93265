"""clean.py beside cleanvision, on distinct 1536x662 frames made by shifting a few real ones."""

import argparse
import tempfile
from pathlib import Path

from .common import show, timed
from .frames import make_frames

CLEANVISION = "import sys, cleanvision; cleanvision.Imagelab(sys.argv[1]).find_issues(n_jobs=2, verbose=False)"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="a folder with a few frames of the default data set")
    parser.add_argument("--photos", type=int, default=5000)
    parser.add_argument("--alone", action="store_true", help="leave cleanvision out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, work = Path(scratch, "photos"), Path(scratch, "work")
        make_frames(args.frames, root, {f"land{i}": args.photos // 10 for i in range(10)})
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
