"""Whether photos from elsewhere show anything that a run's own photos show."""

import numpy as np
import pandas as pd

from ..data import borders, cleaning, splitting
from ..train.frozen import FrozenBackbone
from .work import Work


def is_new(work: Work, photos: pd.DataFrame, seen: pd.DataFrame) -> np.ndarray:
    """Whether each photo is no copy of one in `seen`, and of no place in it by name, by position or by its looks.

    Looks are compared within a country. To compare them all, give every photo the same one.
    """
    from scipy.spatial import KDTree

    cfg, both = work.cfg, pd.concat([seen, photos])
    originals = cleaning.find_originals(both, lambda rows: work.thumbs.sketches(both.id.iloc[rows]), cfg)
    new = originals[len(seen) :] >= len(seen)

    places = {splitting.place_of(path, cfg.group_by) for path in seen.path} - {None}
    new &= np.array([splitting.place_of(path, cfg.group_by) not in places for path in photos.path], bool)

    placed, has_position = seen.dropna(subset="lat"), photos.lat.notna().to_numpy()
    if len(placed) and has_position.any():
        tree = KDTree(borders.in_metres(placed.lat.to_numpy(), placed.lon.to_numpy()))
        metres, _ = tree.query(borders.in_metres(photos.lat.to_numpy(), photos.lon.to_numpy())[has_position])
        new[has_position] &= metres > borders.ONE_PLACE

    if cfg.twin_similarity < 1:
        features = FrozenBackbone(cfg.group_backbone, 2, 1, work.root, both.id, work.hardware()).features()
        ours, theirs = np.split(features, [len(seen)])
        alike = splitting.closest(theirs, photos.country.to_numpy(), ours, seen.country.to_numpy())
        new &= alike < cfg.twin_similarity
    return new
