"""Read each photo once: measure it for cleaning, and keep a thumbnail for training.

A photo's id is the digest of its bytes, so moving or downloading it again decodes nothing.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ..console import UserError, progress
from ..runtime.files import check_room, digest, read
from ..runtime.store import Store
from . import photo

FACTS = ["error", "width", "height", "brightness", "sharpness", "phash"]
READER = 2  # follows the facts. What format 1's reader refused is read again
RECORD_BYTES = 40_000  # about, at 224 px
GLANCE = 80  # the side that a glance reads. Such a record has no thumbnail, and its sharpness is None
SKETCH = 32  # the side of the grey sketch that confirms a duplicate; it precedes the JPEG in a record


def _refused(bad: photo.BadPhoto) -> tuple[bytes, list[Any]]:
    return b"", [bad.reason, bad.value or 0, 1, 0, 0, 0, READER]  # width times height is the pixel count, if known


def measure(data: bytes, size: int, in_full: bool = True) -> tuple[bytes, list[Any]]:
    """A photo's record and its FACTS."""
    import imagehash

    try:
        image, (width, height) = photo.read_photo(data, size if in_full else GLANCE)
    except photo.BadPhoto as bad:
        return _refused(bad)
    grey = image.convert("L")
    left, right = 0.0, 1.0
    game_width, game_height = photo.GAME_FRAME
    if (width, height) != photo.GAME_FRAME and abs(width * game_height / game_width - height) < 1.5:
        # A resized screenshot stays whole, but is compared without the controls, as its original is.
        left, right = photo.GAME_LEFT / game_width, 1 - photo.GAME_RIGHT / game_width
    sketch = grey.resize(
        (SKETCH, SKETCH), Image.Resampling.BILINEAR, (left * grey.width, 0, right * grey.width, grey.height)
    )
    phash = int(np.packbits(imagehash.phash(sketch).hash).view(">i8")[0])
    levels = np.asarray(grey, dtype=np.float32)
    if not in_full:
        return sketch.tobytes(), ["", width, height, round(float(levels.mean()), 3), None, phash, READER]
    facts = ["", width, height, round(float(levels.mean()), 3), round(photo.sharpness(levels), 3), phash]
    return sketch.tobytes() + photo.encode(image), [*facts, READER]


class Thumbs(Store):
    def __init__(self, work: Path, size: int = photo.SIZE) -> None:
        super().__init__(work / "thumbs" / str(size))
        self.work, self.size = work, size

    @classmethod
    def for_input(cls, work: Path, size: int) -> "Thumbs":
        """Those that serve a backbone whose input has this size."""
        return cls(work, max(size, photo.SIZE))

    def is_final(self, name: str) -> bool:
        if name not in self or self.is_glanced(name):
            return False
        return not self.facts[name][0] or len(self.facts[name]) > len(FACTS)

    def is_glanced(self, name: str) -> bool:
        return name in self and self.facts[name][FACTS.index("sharpness")] is None

    def has_picture(self, name: str) -> bool:
        return self.is_final(name) and not self.facts[name][0]

    def images(self, ids: Iterable[str]) -> Iterator[Image.Image]:
        return map(photo.decode, self.get(ids, start=SKETCH**2))

    def sizes(self, ids: Iterable[str]) -> Iterator[tuple[int, int]]:
        """Of the thumbnails, from their headers."""
        return (photo.decode(header).size for header in self.get(ids, start=SKETCH**2, most=1024))

    def sketches(self, ids: Iterable[str]) -> Iterator[np.ndarray]:
        return (np.frombuffer(data, np.uint8).reshape(SKETCH, SKETCH) for data in self.get(ids, most=SKETCH**2))

    def table(self, photos: pd.DataFrame) -> pd.DataFrame:
        """The photos with their FACTS."""
        unread = ["", 0, 0, 0, 0, 0]
        facts = [self.facts.get(name, unread)[: len(FACTS)] for name in photos.id]
        table = photos.join(pd.DataFrame(facts, photos.index, FACTS).astype({"sharpness": float}))
        return table.assign(glanced=table.sharpness.isna())

    def scan(self, root: Path, photos: pd.DataFrame, in_full: Callable[[int, str], bool] | None = None) -> list[str]:
        """The id of each photo. Those whose `id` is not in the store yet are read.

        `in_full` is given a photo's row and id. Where it says no, the photo only gets a glance.
        """
        ids = list(photos.id)

        def is_wanted(i: int) -> bool:
            return in_full is None or in_full(i, ids[i])

        def is_done(i: int) -> bool:
            return self.is_final(ids[i]) or (self.is_glanced(ids[i]) and not is_wanted(i))

        rows = enumerate(zip(photos.file, photos.bytes, photos.problem, strict=True))
        todo = [(i, file, size) for i, (file, size, problem) in rows if not problem and not is_done(i)]
        new = max(0, len(ids) - len(self.facts))  # a photo with no id may yet turn out to be stored
        check_room(self.work, min(new, len(todo)) * RECORD_BYTES * (self.size / photo.SIZE) ** 2, "Reading the photos")

        def read_one(job: tuple[int, str, int]) -> list[tuple[str, bytes, Any]]:
            i, file, size = job
            try:
                with photo.room_for(size):
                    ids[i] = digest(data := read(root / file))
                    return [] if is_done(i) else [(ids[i], *measure(data, self.size, is_wanted(i)))]
            except photo.BadPhoto as bad:  # too large to read, so it has no digest
                ids[i] = bad.reason
                return [(ids[i], *_refused(bad))]
            except (photo.NoMemory, MemoryError) as error:
                raise UserError(
                    f"There is not enough free memory to read {root / file}. Close other programs, and run again."
                ) from error
            except OSError as error:
                cause = "Check its permissions" if isinstance(error, PermissionError) else "Check the disk"
                raise UserError(
                    f"Cannot read {root / file}: {error.strerror}. {cause}, and run again to go on from here."
                ) from error

        # Once glibc has freed one large block, it keeps smaller ones for reuse, which saves page faults on every photo.
        bytes(30_000_000)
        # Pillow releases the GIL, so threads use every core, and scripts need no main guard.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        pool = ThreadPoolExecutor(min(cores + 1, 8))
        with self, pool, progress(None, "Reading photos", total=len(todo)) as bar:
            for start in range(0, len(todo), 512):
                for records in pool.map(read_one, todo[start : start + 512]):
                    self.add(records)
                    bar.update()
        return ids
