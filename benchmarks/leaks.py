"""How many test photos have a twin in training, with and without grouping, and what that does to the probe."""

import argparse

import numpy as np
import pandas as pd
import torch

from countrysense import Config
from countrysense.data import splitting
from countrysense.model.labels import Labels
from countrysense.train.probe import fit_probe, logits_of

from .common import photos_and_features, show

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", help="a work folder")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    cfg = Config(work=args.work)
    photos, features = photos_and_features(cfg)
    labels, country = Labels.learnt_from(photos, cfg), photos.country.to_numpy()
    targets, found = labels.of(photos), {}
    for name, groups in (("photo by photo", photos.id), ("grouped", photos.group)):
        rows = []
        for seed in range(args.seeds):
            side = splitting.deal(photos.assign(group=groups), Config(work=args.work, seed=seed))
            train, test = np.flatnonzero(side == "train"), np.flatnonzero(side == "test")
            head = fit_probe(features[train], targets[train], labels, cfg.sized(len(train)), torch.device("cpu"))
            right = logits_of(head, features[test]).argmax(1) == targets[test, 0]
            alike = splitting.closest(features[test], country[test], features[train], country[train])
            twins = {f"% with a twin at {level}": 100 * (alike >= level).mean() for level in (0.9, 0.85, 0.8)}
            twinned = right[alike >= cfg.twin_similarity]
            rows.append(twins | {"test photos": len(test), "top-1": 100 * right.mean()})
            rows[-1]["top-1 of those with a twin"] = 100 * twinned.mean() if len(twinned) else np.nan
        found[name] = {key: pd.Series([row[key] for row in rows]).mean() for key in rows[0]}
        found[name]["its standard error"] = np.std([row["top-1"] for row in rows], ddof=1) / np.sqrt(args.seeds)
    show(found)
    shares = (photos.split == "train").groupby(photos.country).mean()
    print(f"largest group {photos.group.value_counts().max()}; training share {shares.min():.3f} to {shares.max():.3f}")
