"""Precision and recall of duplicate finding on copies planted among real photos, and its speed at 500,000."""

import argparse
import io
import json
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from countrysense import Config
from countrysense.data import duplicates, thumbs

from .common import show


def saved(image: Image.Image, kind: str = "JPEG", quality: int = 85) -> bytes:
    image.save(buffer := io.BytesIO(), kind, quality=quality)
    return buffer.getvalue()


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)))


COPIES: dict[str, Callable[[Image.Image], bytes]] = {
    "JPEG 50": lambda image: saved(image, quality=50),
    "WebP 70": lambda image: saved(image, "WEBP", 70),
    "x0.6": lambda image: saved(scaled(image, 0.6)),
    "x2": lambda image: saved(scaled(image, 2)),
    "5% brighter": lambda image: saved(ImageEnhance.Brightness(image).enhance(1.05)),
    "10% brighter, x0.8": lambda image: saved(scaled(ImageEnhance.Brightness(image).enhance(1.1), 0.8)),
}


def planted(paths: list[Path], count: int) -> None:
    sources = np.random.default_rng(0).choice(len(paths), min(count, len(paths)), replace=False)
    kinds = [list(COPIES)[i % len(COPIES)] for i in range(len(sources))]
    files = [path.read_bytes() for path in paths]
    files += [COPIES[kind](Image.open(paths[i]).convert("RGB")) for i, kind in zip(sources, kinds, strict=True)]
    measured = [thumbs.measure(data, 224) for data in files]
    side = thumbs.SKETCH
    sketches = np.stack([np.frombuffer(record[: side**2], np.uint8).reshape(side, side) for record, _ in measured])
    hashes, ids = np.array([facts[-1] for _, facts in measured]), list(map(str, range(len(files))))
    original = duplicates.originals(
        ids, hashes, lambda rows: sketches[rows], Config.hash_distance, Config.copy_similarity
    )
    copies = original[len(paths) :]
    found, merged = copies == original[sources], copies != np.arange(len(paths), len(files))
    show({"recall": {kind: found[np.array(kinds) == kind].mean() for kind in COPIES}})
    print(f"{len(sources)} copies among {len(paths)}: recall {found.mean():.4f}, precision {found[merged].mean():.4f}")
    own = [(str(paths[i]), str(paths[j])) for i, j in enumerate(original[: len(paths)]) if i != j]
    print(f"{len(own)} pairs of the original photos were merged too; look at them:", json.dumps(own))


def at_scale(count: int = 500_000) -> None:
    """Hashes share their likeliest bits, as those of street photos do, and 2% are near copies."""
    rng, start = np.random.default_rng(0), time.perf_counter()
    hashes = np.zeros(count, np.uint64)
    for bit, chance in enumerate(np.r_[1, 0.95, 0.85, 0.8, rng.uniform(0.3, 0.7, 60)]):
        hashes |= (rng.random(count) < chance).astype(np.uint64) << np.uint64(bit)
    picture, copies = np.arange(count), count // 50
    hashes[-copies:], picture[-copies:] = hashes[:copies] ^ np.uint64(0x10100), picture[:copies]
    original = duplicates.originals(
        list(map(str, range(count))),
        hashes.view(np.int64),
        lambda rows: (np.random.default_rng(picture[i]).integers(0, 255, (32, 32), np.uint8) for i in rows),
        Config.hash_distance,
        Config.copy_similarity,
    )
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{count} hashes: {time.perf_counter() - start:.1f} s, {memory:.2f} GB, right: {(original == picture).all()}")


def camera_frames(count: int, copies: int) -> tuple[np.ndarray, np.ndarray]:
    """The hashes and sketches of one scene under changing light and noise. The last are copies of the first."""
    rng = np.random.default_rng(0)
    sketches = rng.integers(20, 180, (32, 32)) + rng.normal(0, 19, (count, 32, 32))
    sketches[:, :12] = np.linspace(205, 250, 32)  # a sky that the brighter frames and copies clip
    sketches = (sketches * rng.uniform(0.85, 1.1, (count, 1, 1))).clip(0, 255)
    hashes = np.packbits(rng.random((count, 64)) < np.r_[[0.3] * 10, [0] * 54], axis=1).view(np.int64).ravel()
    sketches[-copies:] = 1.1 * sketches[:copies] + rng.normal(0, 0.5, (copies, 32, 32))
    hashes[-copies:] = hashes[:copies]
    return hashes, sketches.clip(0, 255).astype(np.uint8)


def fixed_camera(count: int, copies: int = 500) -> None:
    hashes, sketches = camera_frames(count, copies)
    start, ids = time.perf_counter(), list(map(str, range(count)))
    original = duplicates.originals(ids, hashes, sketches.__getitem__, Config.hash_distance, Config.copy_similarity)
    seconds, found = time.perf_counter() - start, (original[-copies:] == np.arange(copies)).sum()
    print(f"{count} frames of one camera: {seconds:.1f} s, {len(set(original))} kept, {found} of {copies} copies found")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="real photos; with none, the two tests of speed run")
    parser.add_argument("--copies", type=int, default=3000)
    args = parser.parse_args()
    if args.folders:
        planted(sorted(path for folder in args.folders for path in folder.rglob("*.jpg")), args.copies)
    else:
        at_scale()
        for frames in (8000, 30_000, 100_000):
            fixed_camera(frames)
