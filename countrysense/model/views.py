"""The squares of a photo that the model sees. None is ever mirrored or rotated: both would erase clues."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]  # left, top, right, bottom
WIDE = 1.2  # from this ratio of its sides up, a photo is wide or tall


def boxes(width: int, height: int, views: int) -> list[Box]:
    """With `views` at 1, the centre square. At 2, as many evenly spaced squares as cover a wide or tall photo."""
    side, length = min(width, height), max(width, height)
    if views == 2 and length >= WIDE * side:
        starts = [round(start) for start in np.linspace(0, length - side, math.ceil(length / side))]
    elif width > height:
        starts = [round((length - side) / 2)]
    else:
        starts = [(length - side) // 2]
    if width > height:
        return [(start, 0, start + side, side) for start in starts]
    return [(0, start, side, start + side) for start in starts]


def cut(image: Image.Image, box: Box, size: int) -> np.ndarray:
    """(size, size, 3) bytes."""
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box))


def squares(images: Iterable[Image.Image], views: int, size: int) -> tuple[np.ndarray, list[int]]:
    """Every view of every photo, as (views, size, size, 3) bytes, and how many views each photo has."""
    found, counts = [], []
    for image in images:
        own = boxes(image.width, image.height, views)
        found += [cut(image, box, size) for box in own]
        counts.append(len(own))
    return np.stack(found), counts


def average(rows: np.ndarray, counts: list[int]) -> np.ndarray:
    """From a row for each view to a row for each photo."""
    return np.stack([own.mean(axis=0) for own in np.split(rows, np.cumsum(counts)[:-1])])
