"""The cleaning rules: cheap filters on the table of measured photos. The first rule that matches wins."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ..config import Settings
from ..console import SettingError, did_you_mean
from . import countries, duplicates
from .thumbs import Thumbs

REASONS = (
    "missing", "no_label", "bad_coordinates", "no_country",
    "corrupt", "too_large", "hdr", "too_small", "too_dark", "too_bright", "blurry",
    "label_conflict", "duplicate", "small_country", "over_cap",
)  # fmt: skip


def lottery(names: Iterable[str], *seed: object) -> np.ndarray:
    """A seeded random number for each name, the same on every machine and in any order."""
    salt = repr(seed)
    return np.array([int.from_bytes(hashlib.sha256((salt + name).encode()).digest()[:7]) for name in names], np.int64)


def cap_tickets(ids: Iterable[str], cfg: Settings) -> np.ndarray:
    """From 0 to 1. The cap keeps a country's lowest."""
    return lottery(ids, "cap", cfg.seed) / 2**56


def _drop(photos: pd.DataFrame, reason: str, matches: pd.Series, value: pd.Series | float = np.nan) -> None:
    hit = matches.reindex(photos.index, fill_value=False) & (photos.reason == "")
    photos["reason"], photos["value"] = photos.reason.mask(hit, reason), photos.value.mask(hit, value)


def given_parts(photos: pd.DataFrame, cfg: Settings) -> pd.Series:
    """The part that the source puts each photo in, if that is to be kept; else an empty one."""
    return pd.Series("", photos.index) if cfg.resplit else photos.part


def find_originals(ranked: pd.DataFrame, sketches: duplicates.Sketches, cfg: Settings) -> np.ndarray:
    hashes = ranked.phash.to_numpy(np.int64)
    return duplicates.originals(list(ranked.id), hashes, sketches, cfg.hash_distance, cfg.copy_similarity)


def judge_photos(photos: pd.DataFrame, thumbs: Thumbs, cfg: Settings) -> pd.DataFrame:
    """Add `reason` (empty for a kept photo), `value` and `duplicate_of`, by the rules about single pictures."""
    photos = photos.assign(reason=photos.problem, value=np.nan, duplicate_of="", pixels=photos.width * photos.height)
    side = np.minimum(photos.width, photos.height)
    _drop(photos, "corrupt", photos.error == "corrupt")
    _drop(photos, "too_large", photos.error == "too_large", photos.pixels.where(photos.pixels > 0))
    _drop(photos, "hdr", photos.error == "hdr")
    _drop(photos, "too_small", side < cfg.min_side, side)
    _drop(photos, "too_dark", photos.brightness < cfg.min_brightness, photos.brightness)
    _drop(photos, "too_bright", photos.brightness > cfg.max_brightness, photos.brightness)
    _drop(photos, "blurry", photos.sharpness < cfg.min_sharpness, photos.sharpness)

    # The best copy has the most pixels, then the largest file, then the shortest name ("a.jpg", not "a copy.jpg").
    # Before all that comes the source's own split: its test photo stays, and the copy in training goes.
    held_out = given_parts(photos, cfg).map({"test": 2, "val": 1}).fillna(0)
    left = photos.assign(name=photos.path.str.len(), held_out=held_out)[photos.reason == ""]
    left = left.sort_values(["held_out", "pixels", "bytes", "name", "path"], ascending=[False] * 3 + [True] * 2)
    ids = left.id.to_numpy()
    original = find_originals(left, lambda rows: thumbs.sketches(ids[rows]), cfg)
    best = left.iloc[original].set_axis(left.index)
    elsewhere = left.country != best.country
    rival = pd.Series(original, left.index).map(left.path.where(elsewhere).groupby(original).first())
    _drop(photos, "label_conflict", rival.notna())
    _drop(photos, "duplicate", left.path != best.path)
    other = rival.where(rival.notna() & ~elsewhere, best.path)
    photos["duplicate_of"] = other[other != left.path].astype(object).reindex(photos.index, fill_value="")
    return photos


def judge_countries(photos: pd.DataFrame, cfg: Settings) -> pd.DataFrame:
    """Apply the minimum and the cap."""
    present = {countries.identity(name): name for name in photos.country.unique()}
    wanted = countries.split_list(cfg.keep_countries, present)
    for name in wanted:
        if countries.identity(name) not in present:
            raise SettingError(f"keep_countries: the source has no {name!r}.{did_you_mean(name, present.values())}")
    if cfg.source == "kaggle":
        wanted.append("Estonia")
    spared = photos.country.isin([present.get(countries.identity(name)) for name in wanted])
    count = (photos.reason == "").groupby(photos.country).transform("sum")
    _drop(photos, "small_country", (count < cfg.min_images) & ~spared, count)
    large = photos[(photos.reason == "") & (count > cfg.max_images) & ~given_parts(photos, cfg).isin(["val", "test"])]
    ticket = pd.Series(cap_tickets(large.id, cfg), large.index)
    _drop(photos, "over_cap", ticket.groupby(large.country).rank(method="first") > cfg.max_images, count)
    return photos


def some(photos: pd.DataFrame, count: int) -> pd.DataFrame:
    """A fixed random choice."""
    return photos.iloc[np.argsort(lottery(photos.id))[:count]]
