"""Does the heat map mean something, and how many photos of each folder are answered, or turned away as no street?"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import softmax

import countrysense as cs
from countrysense.data import photo
from countrysense.model import views
from countrysense.predict.evidence import patch_weights
from countrysense.predict.model import Model

HIDDEN = 0.1


def falls(model: Model, image: Image.Image, rng: np.random.Generator) -> tuple[float, float]:
    """How far the top guess's probability falls when the hottest tenth of the patches is grey, and a random tenth."""
    squares, counts = views.squares([image], model.info.views, model.size)
    patch, grid = model.vit.shape.patch, model.size // model.vit.shape.patch
    is_zero_shot = not model.info.labels.countries

    def chances(squares: np.ndarray) -> np.ndarray:
        outputs = model.averaged(squares, counts)
        if is_zero_shot:
            return softmax(model.zero_shot.logits(outputs.features)[0])
        return model.info.judge.chances(outputs.logits)[0]

    before = chances(squares)
    top = int(before.argmax())

    def fall(weights: np.ndarray) -> float:
        hottest = (weights > np.quantile(weights, 1 - HIDDEN)).reshape(-1, grid, grid)
        grey = squares.copy()
        grey[hottest.repeat(patch, 1).repeat(patch, 2)] = 120
        return before[top] - chances(grey)[top]

    weights = patch_weights(model, squares, model.countries[top], in_world=is_zero_shot)
    return fall(weights), fall(rng.random(weights.shape))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--maps", type=int, default=40, help="photos for the heat map")
    parser.add_argument("--gate", type=int, default=300, help="photos of each folder for the street check")
    args = parser.parse_args()
    model, rng = cs.load(args.model), np.random.default_rng(0)
    paths = [sorted(folder.rglob("*.jpg")) for folder in args.folders]
    chosen = [[own[i] for i in rng.permutation(len(own))] for own in paths]
    hot, random = np.array([falls(model, photo.read_photo(p.read_bytes())[0], rng) for p in chosen[0][: args.maps]]).T
    error = 2 * (hot - random).std(ddof=1) / np.sqrt(len(hot))
    print(f"fall: hottest {hot.mean():.3f}, random {random.mean():.3f} (± {error:.3f})")
    print(f"larger in {(hot > random).sum()} of {len(hot)}")
    for folder, own in zip(args.folders, chosen, strict=True):
        results = model.predict(own[: args.gate])
        away = [result.path for result in results if result.reason == "not_a_street"]
        answered = sum(result.answer is not None for result in results)
        print(f"{folder.name}: of {len(results)}, {answered} answered and {len(away)} turned away", away)
