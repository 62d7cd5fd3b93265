"""Group the photos that show one place, then deal whole groups to training, validation and test."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from ..config import Settings
from .cleaning import lottery

PARTS = ("train", "val", "test")
NEIGHBOURS = 10  # twins kept for each photo, so that memory grows with the photos and not with their pairs
LARGEST_GROUP = 0.15  # of a country: past it look-alikes stop chaining, and below it they do not fit a 10% part


def directions(features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Unit vectors from the mean photo. Uncentred, all street photos look alike to CLIP."""
    x = features.astype(np.float32) - centre
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-6)


def similarities(queries: np.ndarray, known: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The cosine matrix, a few rows at a time."""
    rows = max(1, 2**24 // max(1, len(known)))
    return ((start, queries[start : start + rows] @ known.T) for start in range(0, len(queries), rows))


def find_twins(country: pd.Series, features: np.ndarray, threshold: float, centre: np.ndarray) -> pd.DataFrame:
    """Pairs of rows `a` < `b` in one country that may show the same place, the most alike first."""
    pairs = {}
    for rows in country.groupby(country).indices.values():
        x = directions(features[rows], centre)
        for start, alike in similarities(x, x):
            alike[np.arange(len(alike)), start + np.arange(len(alike))] = -1
            for i in np.flatnonzero(alike.max(axis=1) >= threshold):
                close = np.flatnonzero(alike[i] >= threshold)
                for j in close[np.argsort(-alike[i, close], kind="stable")[:NEIGHBOURS]]:
                    pairs[tuple(sorted((int(rows[start + i]), int(rows[j]))))] = round(float(alike[i, j]), 4)
    ranked = sorted(((*pair, value) for pair, value in pairs.items()), key=lambda twin: (-twin[2], twin))
    return pd.DataFrame(ranked, columns=["a", "b", "similarity"]).astype({"a": int, "b": int})


def closest(features: np.ndarray, country: np.ndarray, known: np.ndarray, known_country: np.ndarray) -> np.ndarray:
    """Each photo's similarity to the most alike known photo of its country, or -1 if there is none."""
    centre, best = known.mean(axis=0, dtype=np.float32), np.full(len(features), -1.0)
    for name in set(country) & set(known_country):
        rows, others = np.flatnonzero(country == name), directions(known[known_country == name], centre)
        for start, alike in similarities(directions(features[rows], centre), others):
            best[rows[start : start + len(alike)]] = alike.max(axis=1)
    return best


def place_of(path: str, pattern: str) -> object:
    """Equal for the paths that `group_by` calls one place, and None where it says nothing."""
    match = re.search(pattern, path) if pattern else None
    return match and (match.groups() or match.group())


def find_groups(photos: pd.DataFrame, twins: pd.DataFrame, pattern: str = "") -> list[str]:
    """Each photo's group, named after the smallest id in it. `place` is what the source says of it, if anything."""
    places = DisjointSet(range(len(photos)))
    first: dict[object, int] = {}
    for i, path in enumerate(photos.path):
        if (place := place_of(path, pattern)) is not None:
            places.merge(i, first.setdefault(place, i))
    for rows in photos.groupby("place").indices.values():
        if photos.place.iloc[rows[0]]:
            for row in rows[1:]:
                places.merge(int(row), int(rows[0]))
    limit = np.maximum(4, LARGEST_GROUP * photos.groupby("country").id.transform("size").to_numpy())
    for a, b in zip(twins.a, twins.b, strict=True):
        if places.subset_size(a) + places.subset_size(b) <= limit[a]:
            places.merge(a, b)
    ids = list(photos.id)
    name = {places[min(members)]: min(ids[i] for i in members) for members in places.subsets()}
    return [name[places[i]] for i in range(len(photos))]


def deal(photos: pd.DataFrame, cfg: Settings, parts: Sequence[str] = ("test", "val")) -> pd.Series:
    """Each photo's part, from `country`, `group` and the seed alone.

    In seeded order, a group goes to the test part if it fits there, else to validation, else to training.
    A country with fewer than three groups only trains.
    """
    groups: dict[str, Counter[str]] = {}
    for group, country in zip(photos.group, photos.country, strict=True):
        groups.setdefault(group, Counter())[country] += 1
    sizes, places = photos.country.value_counts(), photos.groupby("country").group.nunique()
    names = sorted(groups)
    waiting = [names[i] for i in np.argsort(lottery(names, "split", cfg.seed), kind="stable")]
    side = dict.fromkeys(names, "train")
    training = places.to_dict()
    for part in parts:
        share = cfg.test_share if part == "test" else cfg.val_share
        quota = {country: max(1, round(share * size)) if places[country] >= 3 else 0 for country, size in sizes.items()}
        taken: Counter[str] = Counter()
        for fill in (True, False):  # the second round gives its smallest group to a country that none fitted
            for group in waiting if fill else sorted(waiting, key=lambda name: groups[name].total()):
                members = groups[group]
                fits = all(
                    training[c] > 1 and (taken[c] + n <= quota[c] if fill else taken[c] == 0 < quota[c])
                    for c, n in members.items()
                )
                if fits and side[group] == "train":
                    side[group] = part
                    taken.update(members)
                    training.update({c: training[c] - 1 for c in members})
    return photos.group.map(side)


def keep_or_deal(photos: pd.DataFrame, given: pd.Series, cfg: Settings, has: set[str]) -> pd.Series:
    """Keep the parts that the source `has`, and take from its training photos any part that it lacks.

    A photo that it gives no part trains, unless it shows the place of one that is held out: it joins that one.
    """
    is_held_out = given.isin(["val", "test"])
    part_of_group = dict(zip(photos.group[is_held_out], given[is_held_out], strict=True))
    joins = pd.Series([part_of_group.get(name, "") for name in photos.group], photos.index)
    side = given.where(is_held_out, joins.where(given == "", ""))
    lacking = [part for part in ("test", "val") if part not in has]
    side[side == ""] = deal(photos[side == ""], cfg, lacking)
    return side.astype(str)


def halve_validation(photos: pd.DataFrame, seed: int) -> pd.Series:
    """The role of each validation photo. Those that `tune` choose the epoch and fit the temperature.

    The other half of the places is left to the error budget alone: one photo of each is `certify`, the rest `spare`.
    """
    val = photos[photos.split == "val"].sort_values("id")
    first = val.drop_duplicates("group")
    first = first.assign(ticket=lottery(first.group, "halves", seed)).sort_values(["country", "ticket"])
    certify = first.iloc[1::2]
    role = pd.Series(np.where(val.group.isin(certify.group), "spare", "tune"), val.index)
    return role.mask(val.index.isin(certify.index), "certify").reindex(photos.index, fill_value="")
