"""Does the heat map mean something, and how many photos of each folder are answered, or turned away as no street?"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import countrysense as cs
from countrysense.data import photo
from countrysense.evidence import patch_weights
from countrysense.model.model import Model

HIDDEN = 0.1


def falls(model: Model, image: Image.Image, rng: np.random.Generator) -> tuple[float, float]:
    """How far the top guess's probability falls when the hottest tenth of the patches is grey, and a random tenth."""
    (pixels, counts), shape = model.views([image]), model.vit.shape
    (before,) = model.card.chances(model.see(pixels, counts).logits)[0]
    top, grid = int(before.argmax()), shape.size // shape.patch

    def fall(weights: np.ndarray) -> float:
        hide = (
            (weights > np.quantile(weights, 1 - HIDDEN))
            .reshape(-1, grid, grid)
            .repeat(shape.patch, 1)
            .repeat(shape.patch, 2)
        )
        grey = pixels.masked_fill(torch.from_numpy(hide)[..., None], 120)
        return before[top] - model.card.chances(model.see(grey, counts).logits)[0][0, top]

    weights = patch_weights(model, pixels, top)
    return fall(weights), fall(rng.random(weights.shape))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--maps", type=int, default=40, help="photos for the heat map")
    parser.add_argument("--gate", type=int, default=300, help="photos of each folder for the street check")
    args = parser.parse_args()
    predictor, rng = cs.load(args.model), np.random.default_rng(0)
    paths = [sorted(folder.rglob("*.jpg")) for folder in args.folders]
    chosen = [[own[i] for i in rng.permutation(len(own))] for own in paths]
    hot, random = np.array(
        [falls(predictor.model, photo.read_photo(p.read_bytes())[0], rng) for p in chosen[0][: args.maps]]
    ).T
    error = 2 * (hot - random).std(ddof=1) / np.sqrt(len(hot))
    print(f"fall: hottest {hot.mean():.3f}, random {random.mean():.3f} (± {error:.3f})")
    print(f"larger in {(hot > random).sum()} of {len(hot)}")
    for folder, own in zip(args.folders, chosen, strict=True):
        results = predictor.predict(own[: args.gate])
        away = [result.path for result in results if result.reason == "not_a_street"]
        answered = sum(result.answer is not None for result in results)
        print(f"{folder.name}: of {len(results)}, {answered} answered and {len(away)} turned away", away)
