"""How fast this machine's device runs the frozen pass, a training step and prediction. It needs no data set."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

import countrysense as cs
from countrysense.data import demo, photo
from countrysense.runtime.hardware import Hardware
from countrysense.runtime.workdir import WorkFolder

from .common import show


def make_photos(root: Path, count: int) -> None:
    """Wide frames, as Kaggle's are: each is the left of one drawn scene beside the right of another, both shifted."""
    rng = np.random.default_rng(0)
    for land in list(demo.LANDS)[:4]:
        scenes = [demo.draw(land, seed) for seed in range(16)]
        (root / land).mkdir(parents=True)
        for number in range(count // 4):
            halves = [np.roll(scenes[i], rng.integers(400), axis=1)[:, :200] for i in rng.integers(16, size=2)]
            (root / land / f"{number}.jpg").write_bytes(photo.encode(Image.fromarray(np.hstack(halves))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=6000)
    parser.add_argument("--backbone", default=cs.Config.backbone)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, work = Path(scratch, "photos"), Path(scratch, "work")
        make_photos(root, args.photos)
        backbones = {"backbone": args.backbone, "group_backbone": args.backbone}
        cfg = cs.Config(root, work=work, min_images=1, optimizer="muon", batch_size=128, **backbones)
        top1 = cs.evaluate(cfg).metrics["top1"]
        model, start = cs.load(cfg), time.perf_counter()
        count = len(model.predict(root / "Aridia"))
        rate = count / (time.perf_counter() - start)
        show(pd.DataFrame(WorkFolder(work).times()).T)
    vram = torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_available() else 0
    print(f"{args.photos:,} frames on {Hardware()}, torch {torch.__version__}: top-1 {top1:.0%}, {vram:.1f} GB of VRAM")
    print(f"prediction: {rate:.0f} frames a second")
