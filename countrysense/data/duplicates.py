"""Copies of one picture: pHash names the candidates, and their pixels decide."""

from collections.abc import Callable, Iterable
from itertools import combinations

import numpy as np

from ..console import progress
from .crowds import Crowd

Sketches = Callable[[list[int]], Iterable[np.ndarray]]
BLOCK = 512  # photos that are compared with the originals at a time
RIVALS = 8192  # originals at a time
UNIT = 30_000


def has_neighbour(hashes: np.ndarray, distance: int) -> np.ndarray:
    """Whether each of these uint64 hashes differs from another in at most `distance` bits.

    Cut into `distance + 2` parts, two such hashes agree in at least two. So sort by each pair of parts, and compare
    only hashes that land together. A hash stops looking once it has found one.
    """
    count, found = distance + 2, np.zeros(len(hashes), bool)
    parts = [sum(1 << bit for bit in range(part, 64, count)) for part in range(count)]
    for one, other in combinations(parts, 2):
        keys = hashes & np.uint64(one | other)
        ascending = np.argsort(keys)
        for order in (ascending, ascending[::-1]):
            ranked, ranked_keys = hashes[order], keys[order]
            at, gap = np.flatnonzero((ranked_keys[1:] == ranked_keys[:-1]) & ~found[order[:-1]]), 1
            while len(at):
                is_near = np.bitwise_count(ranked[at] ^ ranked[at + gap]) <= distance
                found[order[at[is_near]]] = True
                gap += 1
                at = at[~is_near & (at + gap < len(keys))]
                at = at[ranked_keys[at] == ranked_keys[at + gap]]
    return found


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
    _, first, same_bytes = np.unique(np.array(ids, str), return_index=True, return_inverse=True)
    distinct, hashes = np.sort(first), hashes.view(np.uint64)
    suspects = distinct[has_neighbour(hashes[distinct], distance)]
    hashes, detail = hashes[suspects], np.empty((len(suspects), 900), np.int16)  # 500,000 take under a gigabyte
    crowd = Crowd(len(suspects))

    def alike(block: np.ndarray, rivals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rivals that have a hash near some photo's, and (photos, those) similarities: -1 where it is not near."""
        is_near = np.bitwise_count(hashes[block, None] ^ hashes[rivals]) <= distance
        some = is_near.any(axis=0)
        rivals, is_near = rivals[some], is_near[:, some]
        crowd.met[rivals] += is_near.sum(axis=0)
        products = (detail[block] / np.float32(UNIT**2)) @ detail[rivals].astype(np.float32).T
        return rivals, np.where(is_near, products, -1)

    match = np.arange(len(suspects))  # the original of each suspect, as a place among the suspects
    for start in progress(range(0, len(suspects), BLOCK), "Comparing look-alikes", unit="block"):
        block = match[start : start + BLOCK].copy()
        drawn = np.stack(list(sketches(suspects[block].tolist())))
        detail[block] = np.rint(edges(drawn) * UNIT)
        best, closest = np.full(len(block), -1, np.float32), block.copy()
        earlier = crowd.rivals(block, drawn, np.flatnonzero(match[:start] == np.arange(start)))
        for some in range(0, len(earlier), RIVALS):
            rivals, scores = alike(block, earlier[some : some + RIVALS])
            if len(rivals):
                closest = np.where(scores.max(1) > best, rivals[scores.argmax(1)], closest)
                best = np.maximum(best, scores.max(1))
        _, scores = alike(block, block)  # in the block itself, each must wait to see which of those before it stay
        for i, photo in enumerate(block):
            among = np.where(match[block[:i]] == block[:i], scores[i, :i], -1)
            if among.max(initial=-1) > best[i]:
                best[i], closest[i] = among.max(), block[among.argmax()]
            if best[i] >= similarity:
                match[photo] = closest[i]

    original = np.arange(len(ids))
    original[suspects] = suspects[match]
    return original[first[same_bytes]]
