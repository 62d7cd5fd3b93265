"""Random changes that keep a photo's country: a crop, and a little colour. Never a mirror image or a turn."""

import math

import numpy as np
import torch
from torch import Tensor

from ..model.views import Box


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
