"""Prediction beside stock open_clip on the same views: from a cold start to the first answer, and for a folder."""

import argparse
from pathlib import Path

from .common import show, timed


def stock(paths: list[Path], precision: str) -> None:
    """Only the image encoder, in the same number format, so it does less than a prediction."""
    import open_clip
    import torch
    from PIL import Image

    from countrysense.model import views
    from countrysense.runtime import hardware

    machine = hardware.Hardware(precision)
    clip, _, prepare = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", pretrained="openai")
    clip = clip.eval().to(machine.device)
    for start in range(0, len(paths), 16):
        images = [Image.open(path) for path in paths[start : start + 16]]
        batch = torch.stack([prepare(image.crop(box)) for image in images for box in views.boxes(*image.size, 2)])
        with torch.no_grad(), machine.autocast():
            clip.encode_image(batch.to(machine.device)).cpu()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--onnx", type=Path, nargs="+", default=[], help="exported models to time too")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--stock", type=int, help="only run stock open_clip, on this many photos")
    args = parser.parse_args()
    paths, precision = sorted(args.folder.rglob("*.jpg")), ("--precision", args.precision)
    if args.stock:
        stock(paths[: args.stock], args.precision)
    else:
        ours, rows = ("-m", "countrysense", "predict", *precision), {}
        theirs = ("-m", "benchmarks.predict", args.model, args.folder, *precision, "--stock")
        timed(*ours, paths[0])  # fills the caches
        models = {"trained": ("--model", args.model), "zero-shot": ()}
        models |= {file.name: ("--model", file) for file in args.onnx}
        commands = {name: ((*ours, paths[0], *model), (*ours, args.folder, *model)) for name, model in models.items()}
        commands["stock open_clip"] = ((*theirs, 1), (*theirs, len(paths)))
        for name, (first, every) in commands.items():
            one, whole = timed(*first)["seconds"], timed(*every)["seconds"]
            rows[name] = {
                "first answer, s": one,
                "folder, s": whole,
                "photos a second": (len(paths) - 1) / (whole - one),
            }
        show(rows)
