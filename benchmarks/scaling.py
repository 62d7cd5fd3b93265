"""Time and memory of each stage on many generated photos, with a tiny backbone that has CLIP's 768 features."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from .common import show, timed

COUNTRIES = 50


def make_backbone(folder: Path) -> None:
    import open_clip
    import safetensors.torch

    vision = {"image_size": 16, "patch_size": 16, "layers": 1, "width": 768, "mlp_ratio": 0.125}
    text = {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}
    folder.mkdir()
    safetensors.torch.save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))


def make_photos(root: Path, count: int) -> None:
    """Noise of 32 x 32 pixels, tinted by country."""
    rng = np.random.default_rng(0)
    for country, tint in enumerate(rng.integers(0, 50, (COUNTRIES, 3), np.uint8)):
        (root / f"land{country}").mkdir(parents=True)
        for i, noise in enumerate(rng.integers(0, 200, (count // COUNTRIES, 16, 16, 3), np.uint8)):
            Image.fromarray(noise + tint).resize((32, 32), Image.Resampling.NEAREST).save(
                root / f"land{country}/{i}.jpg"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=int, nargs="?")
    parser.add_argument("--backbone-to", type=Path, help="only write the backbone, here")
    args = parser.parse_args()
    if args.backbone_to:
        raise SystemExit(make_backbone(args.backbone_to))  # type: ignore[func-returns-value]
    with tempfile.TemporaryDirectory() as scratch:
        root, net, work = (Path(scratch, name) for name in ("photos", "net", "work"))
        timed("-m", "benchmarks.scaling", "--backbone-to", net)  # apart, since a child starts at its parent's peak
        make_photos(root, args.photos)
        settings = ["--work", work, "--backbone", net, "--group-backbone", net, "--blocks", 1, "--epochs", 1]
        settings += ["--min-side", 32, "--max-images", args.photos, "--optimizer", "adamw"]
        stages = ("clean", "split", "probe", "finetune", "evaluate")
        runs = {stage: timed("-m", "countrysense", stage, root, *settings) for stage in stages}
        print(runs["clean"]["output"], runs["evaluate"]["output"])
    show({key: {stage: run[key] for stage, run in runs.items()} for key in ("seconds", "GB")})
