"""Spare the photos that the cap will drop: a glance at them is enough, and they get no thumbnail.

The cap's draw goes by a photo's bytes, so it is known before the photo is decoded. A glance still shows whether one
may be a copy of a photo that stays, and then it is read in full. So the same photos are kept as if all had been.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from ..config import Settings
from . import cleaning, duplicates
from .thumbs import Thumbs

SPARE = 1.1, 200  # photos read in full: so many times the cap, and so many more, since other rules drop some
LOOSER = 2, 0.2  # in bits of the hash and in similarity, since a glance is less exact


def scan(thumbs: Thumbs, root: Path, photos: pd.DataFrame, cfg: Settings) -> list[str]:
    """The id of each photo, with all of them read or glanced at."""
    is_capped = ~cleaning.given_parts(photos, cfg).isin(["val", "test"])
    sizes = is_capped.groupby(photos.country).transform("sum")
    shares = ((SPARE[0] * cfg.max_images + SPARE[1]) / sizes).where(is_capped, 1).to_numpy()

    def may_stay(row: int, name: str) -> bool:
        return shares[row] >= 1 or cleaning.cap_tickets([name], cfg)[0] < shares[row]

    known = len(thumbs.facts)
    photos = photos.assign(id=thumbs.scan(root, photos, may_stay))
    if len(thumbs.facts) > known:
        read_copies(thumbs, root, photos, cfg)
    return list(photos.id)


def read_copies(thumbs: Thumbs, root: Path, photos: pd.DataFrame, cfg: Settings) -> None:
    """Read in full each glanced photo that may be the same picture as one that has been."""
    table = thumbs.table(photos).query("problem == '' and error == ''").sort_values("glanced", kind="stable")
    ids, is_glanced = table.id.to_numpy(), table.glanced.to_numpy()
    if is_glanced.any():
        limits = cfg.hash_distance + LOOSER[0], cfg.copy_similarity - LOOSER[1]
        hashes = table.phash.to_numpy(np.int64)
        original = duplicates.originals(list(ids), hashes, lambda rows: thumbs.sketches(ids[rows]), *limits)
        thumbs.scan(root, table[is_glanced & ~is_glanced[original]])
