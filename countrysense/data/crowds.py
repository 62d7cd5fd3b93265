"""Frames of a fixed camera all have near hashes, and comparing every pair of them would take too long.

So an original that has met thousands of photos joins a crowd. Later photos meet only those of the crowd whose
outlines are nearest to theirs, which a k-d tree finds. Among ordinary photos no crowd forms.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.spatial import KDTree

CROWD = 2000  # photos that an original must have met, and originals that join the crowd at a time
NEAREST = 4  # of the crowd, that each photo of a block brings in


def outlines(sketches: np.ndarray) -> np.ndarray:
    """The light and dark of each 32x32 sketch in 16 numbers, whatever its brightness."""
    x = np.minimum(sketches, np.median(sketches, axis=(1, 2), keepdims=True))  # a brighter copy's sky may be clipped
    x = x.reshape(-1, 4, 8, 4, 8).mean(axis=(2, 4)).reshape(-1, 16)
    x -= x.mean(axis=1, keepdims=True)
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-6)


class Crowd:
    def __init__(self, photos: int) -> None:
        self.met = np.zeros(photos, int)  # for each photo, how many others had a hash near its own
        self.outlines = np.zeros((photos, 16), np.float32)
        self.members = np.empty(0, int)
        self.tree: KDTree | None = None

    def rivals(self, block: np.ndarray, sketches: np.ndarray, originals: np.ndarray) -> np.ndarray:
        """Those of the `originals` that the photos of this block are to be compared with."""
        self.outlines[block] = outlines(sketches)
        crowded = originals[self.met[originals] > CROWD]
        if len(crowded) >= len(self.members) + CROWD:
            from scipy.spatial import KDTree

            self.members, self.tree = crowded, KDTree(self.outlines[crowded])
        if self.tree is None:
            return originals
        # A copy is many times nearer than a stranger, so a rough search finds it.
        _, nearest = self.tree.query(self.outlines[block], NEAREST, eps=2)
        return np.union1d(originals[~np.isin(originals, self.members)], self.members[nearest])
