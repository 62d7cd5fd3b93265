"""Copies of one picture: pHash names the candidates, and their pixels decide."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import combinations

import numpy as np

Sketches = Callable[[list[int]], Iterable[np.ndarray]]
UNIT = 30_000


def close_pairs(hashes: np.ndarray, distance: int) -> np.ndarray:
    """All index pairs (i < j) of distinct uint64 hashes that differ in at most `distance` bits.

    Cut into `distance + 2` parts, two such hashes agree in at least two. So sort by each pair of parts,
    and compare only hashes that land together.
    """
    count = distance + 2
    parts = [sum(1 << bit for bit in range(part, 64, count)) for part in range(count)]
    found = [np.empty((0, 2), np.intp)]
    for one, other in combinations(parts, 2):
        order = np.argsort(hashes & np.uint64(one | other))
        ranked = hashes[order]
        keys = ranked & np.uint64(one | other)
        at, gap = np.flatnonzero(keys[1:] == keys[:-1]), 1
        while len(at):
            near = at[np.bitwise_count(ranked[at] ^ ranked[at + gap]) <= distance]
            found.append(np.stack([order[near], order[near + gap]], axis=1))
            gap += 1
            at = at[at + gap < len(keys)]
            at = at[keys[at] == keys[at + gap]]
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


def edges(sketches: np.ndarray) -> np.ndarray:
    """Fine detail as unit vectors. Sky above road is common to all street photos; their detail is not."""
    x = sketches.astype(np.float32)
    detail = 4 * x[:, 1:-1, 1:-1] - x[:, :-2, 1:-1] - x[:, 2:, 1:-1] - x[:, 1:-1, :-2] - x[:, 1:-1, 2:]
    detail = (np.sign(detail) * np.sqrt(np.abs(detail))).reshape(len(x), -1)  # one strong edge must not decide
    return detail / np.maximum(np.linalg.norm(detail, axis=1, keepdims=True), 1e-6)


def originals(ids: list[str], hashes: np.ndarray, sketches: Sketches, distance: int, similarity: float) -> np.ndarray:
    """For each photo, the index of the first one that is the same picture. Give the best copies first.

    A photo is compared with originals only, so a chain of near matches cannot join two strangers.
    """
    unique, bucket, counts = np.unique(hashes.view(np.uint64), return_inverse=True, return_counts=True)
    near: dict[int, list[int]] = defaultdict(list, {int(b): [] for b in np.flatnonzero(counts > 1)})
    for a, b in close_pairs(unique, distance).tolist():
        near[a].append(b)
        near[b].append(a)
    suspects = np.flatnonzero(np.isin(bucket, list(near))).tolist()
    detail: dict[int, np.ndarray] = {}  # in 16 bits, so that 500,000 suspects take under a gigabyte
    for start in range(0, len(suspects), 256):
        some = suspects[start : start + 256]
        detail.update(zip(some, np.rint(edges(np.stack(list(sketches(some)))) * UNIT).astype(np.int16), strict=True))
    original = np.arange(len(ids))
    kept: dict[int, list[int]] = defaultdict(list)
    by_id: dict[str, int] = {}
    for i in suspects:
        own = int(bucket[i])
        if by_id.setdefault(ids[i], i) != i:
            original[i] = original[by_id[ids[i]]]
            continue
        if rivals := [j for b in (own, *near[own]) for j in kept[b]]:
            alike = np.array([detail[j] for j in rivals], np.float32) @ detail[i] / UNIT**2
            if alike.max() >= similarity:
                original[i] = rivals[alike.argmax()]
                continue
        kept[own].append(i)
    return original
