"""Any number of distinct 1536x662 frames, made from a few real ones."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

SHIFTS = 300
BANDS = 6


def make_frames(frames: Path, root: Path, sizes: Mapping[str, int]) -> None:
    """Each is bands of shifted frames. A JPEG with a restart marker after every row of blocks can be cut there."""
    rng = np.random.default_rng(0)
    real = [np.asarray(Image.open(path)) for path in sorted(frames.glob("*.jpg"))]
    rows = []
    for i in range(SHIFTS):
        buffer = io.BytesIO()
        shifted = Image.fromarray(np.roll(real[i % len(real)], rng.integers(1536), axis=1))
        shifted.save(buffer, "JPEG", quality=75, restart_marker_rows=1)
        rows.append(re.split(b"(?=\xff[\xd0-\xd7])", buffer.getvalue()))
    bands = np.array_split(np.arange(len(rows[0])), BANDS)

    for country, size in sizes.items():
        (root / country).mkdir(parents=True, exist_ok=True)
        for number, sources in enumerate(rng.integers(SHIFTS, size=(size, BANDS))):
            parts = (rows[source][row] for source, band in zip(sources, bands, strict=True) for row in band)
            (root / country / f"{number}.jpg").write_bytes(b"".join(parts))


def kaggle_sizes(photos: int) -> dict[str, int]:
    """As uneven as the Kaggle set: one country has 24% of the photos, 55 others 72%, and the last 68 have 4%."""
    large, small = np.arange(2, 57) ** -0.9, np.linspace(0.1, 1, 68) ** 2
    shares = np.r_[0.24, 0.72 * large / large.sum(), 0.04 * small / small.sum()]
    return {f"land{i}": max(1, round(share * photos)) for i, share in enumerate(shares)}
