"""Random changes that keep a photo's country. Never a mirror image, a turn or a shear."""

import math

import numpy as np
import torch
from torch import Tensor

from ..model.views import Box

KEEP_THE_COUNTRY = (
    "Identity", "TranslateX", "TranslateY", "Brightness", "Color", "Contrast", "Sharpness", "Posterize", "Solarize",
    "AutoContrast", "Equalize",
)  # fmt: skip


def crop_of_square(square: Box, smallest: float, rng: np.random.Generator) -> Box:
    """A square inside a view, with at least the `smallest` share of its area."""
    left, top, right, bottom = square
    side = (right - left) * math.sqrt(rng.uniform(smallest, 1))
    left, top = rng.uniform(left, right - side), rng.uniform(top, bottom - side)
    return left, top, min(left + side, right), min(top + side, bottom)


def crop_of_photo(width: int, height: int, smallest: float, rng: np.random.Generator) -> Box:
    """torchvision's RandomResizedCrop, with its fall back to the centre when ten tries do not fit."""
    for _ in range(10):
        area = rng.uniform(smallest, 1) * width * height
        aspect = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if w <= width and h <= height:
            left, top = rng.uniform(0, width - w), rng.uniform(0, height - h)
            return left, top, left + w, top + h
    w, h = min(width, height * 4 / 3), min(height, width * 4 / 3)
    return (width - w) / 2, (height - h) / 2, (width + w) / 2, (height + h) / 2


def grey(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def jitter(pixels: Tensor, factors: Tensor) -> Tensor:
    """Scale each photo's brightness, contrast and saturation by its row of the (batch, 3) factors."""
    brightness, contrast, saturation = factors.T[:, :, None, None, None]
    pixels = (pixels * brightness).clamp(0, 1)
    pixels = torch.lerp(grey(pixels).mean((2, 3), keepdim=True), pixels, contrast).clamp(0, 1)
    return torch.lerp(grey(pixels), pixels, saturation).clamp(0, 1)


def randaugment(squares: Tensor, strength: int, seeds: Tensor) -> Tensor:
    """torchvision's RandAugment on (batch, size, size, 3) bytes: two random operations for each photo."""
    from torchvision.transforms import v2

    transform = v2.RandAugment(magnitude=strength, fill=128)
    operations = transform._AUGMENTATION_SPACE.items()
    transform._AUGMENTATION_SPACE = {name: how for name, how in operations if name in KEEP_THE_COUNTRY}
    changed = []
    with torch.random.fork_rng([]):
        for square, seed in zip(squares, seeds.tolist(), strict=True):
            torch.default_generator.manual_seed(seed)
            changed.append(transform(square.permute(2, 0, 1)).permute(1, 2, 0))
    return torch.stack(changed)


def paste_piece(square: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """CutMix: a random piece of `other` in its own place, and the share of the square that it covers."""
    side = round(len(square) * math.sqrt(rng.uniform(0, 0.5)))
    top, left = rng.integers(len(square) - side + 1, size=2)
    mixed = square.copy()
    mixed[top : top + side, left : left + side] = other[top : top + side, left : left + side]
    return mixed, (side / len(square)) ** 2
