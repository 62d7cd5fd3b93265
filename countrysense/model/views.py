"""The squares of a photo that the model sees. None is ever mirrored or rotated: both would erase clues."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

Box = tuple[float, float, float, float]
WIDE = 1.2


def fixed_boxes(width: int, height: int, views: int) -> list[Box]:
    """The centre square or, for two views of a wide frame, the squares on the middle of each half."""
    side = min(width, height)
    centres = (0.25, 0.75) if views == 2 and width >= WIDE * height else (0.5,)
    lefts = [min(max(round(centre * width - side / 2), 0), width - side) for centre in centres]
    top = (height - side) // 2
    return [(left, top, left + side, top + side) for left in lefts]


def random_box(width: int, height: int, views: int, crop: float, rng: np.random.Generator) -> Box:
    """With one view this is torchvision's RandomResizedCrop. With two it is a square anywhere along the frame."""
    for _ in range(10):
        area = rng.uniform(crop, 1) * (width * height if views == 1 else min(width, height) ** 2)
        aspect = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3))) if views == 1 else 1
        w, h = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if w <= width and h <= height:
            left, top = rng.uniform(0, width - w), rng.uniform(0, height - h)
            return left, top, left + w, top + h
    w, h = min(width, height * 4 / 3), min(height, width * 4 / 3)
    return (width - w) / 2, (height - h) / 2, (width + w) / 2, (height + h) / 2


def cut(views: Iterable[tuple[Image.Image, Box]], size: int) -> Tensor:
    """(views, size, size, 3) as uint8."""
    squares = [np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box)) for image, box in views]
    return torch.from_numpy(np.stack(squares))


def fixed_views(images: Iterable[Image.Image], views: int, size: int) -> tuple[Tensor, list[int]]:
    """The pixels of every photo's fixed views, and how many each has."""
    boxes = [(image, fixed_boxes(*image.size, views)) for image in images]
    return cut(((image, box) for image, own in boxes for box in own), size), [len(own) for _, own in boxes]


def average(rows: Tensor, counts: list[int]) -> Tensor:
    """From a row for each view to a row for each photo."""
    return torch.stack([part.mean(0) for part in rows.split(counts)])


def jitter(pixels: Tensor, factors: Tensor) -> Tensor:
    """Scale brightness, contrast and saturation by (batch, 3) factors, on the pixels' device."""
    brightness, contrast, saturation = factors.to(pixels.device).T[:, :, None, None, None]
    luma = torch.tensor([0.299, 0.587, 0.114], device=pixels.device)
    x = (pixels * brightness).clamp(0, 255)
    x = torch.lerp((x * luma).sum(-1, keepdim=True).mean((1, 2), keepdim=True), x, contrast).clamp(0, 255)
    return torch.lerp((x * luma).sum(-1, keepdim=True), x, saturation).clamp(0, 255)
