"""The hierarchical head beside simpler ones, over several split seeds. The work folder must have `regions` on."""

import argparse

import numpy as np
import pandas as pd
import torch

import countrysense as cs
from countrysense.data import splitting
from countrysense.model.labels import Labels
from countrysense.predict.decide import Judge
from countrysense.train.probe import fit_probe, logits_of

from .common import photos_and_features, show


def probes(config: cs.Config, photos: pd.DataFrame, features: np.ndarray) -> dict[str, float]:
    side = splitting.deal(photos, config).to_numpy()
    train, test = photos[side == "train"], photos[side == "test"]
    cfg = config.sized(len(train))

    def logits(labels: Labels, table: pd.DataFrame) -> np.ndarray:
        head = fit_probe(features[train.index], labels.of(table), labels, cfg, torch.device("cpu"))
        return logits_of(head, features[test.index])

    labels = Labels.learnt_from(train, cfg)
    judge, both, truth = Judge(labels), logits(labels, train), labels.of(test)
    place, known = photos.country + "/" + photos.region, truth[:, 1] >= 0
    flat = Labels(sorted(set(place[train.index])), [])
    guess = np.array(flat.countries)[logits(flat, train.assign(country=place)).argmax(1)]
    commonest = train.groupby("country").region.agg(lambda regions: regions.mode()[0])
    return {
        "region: hierarchical": (judge.region_chances(both).argmax(1) == truth[:, 1])[known].mean(),
        "region: flat": (guess == place[test.index])[known].mean(),
        "region: commonest of the true country": (test.region == test.country.map(commonest))[known].mean(),
        "country: hierarchical": (judge.chances(both).argmax(1) == truth[:, 0]).mean(),
        "country: flat": (np.char.partition(guess, "/")[:, 0] == test.country).mean(),
        "country: no regions": (logits(Labels(labels.countries, []), train).argmax(1) == truth[:, 0]).mean(),
    }


def finetuned(work: str, seed: int) -> dict[str, float]:
    plain, both = (cs.evaluate(cs.Config(work=work, seed=seed, regions=on)).metrics for on in (False, True))
    return {"region": both["region_top1"], "country": both["top1"], "country: no regions": plain["top1"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work")
    parser.add_argument("--seeds", type=int, default=20, help="for phase 1")
    parser.add_argument("--finetune", type=int, default=3, help="seeds for phase 2, which retrain the work folder")
    args = parser.parse_args()
    photos, features = photos_and_features(cs.Config(work=args.work))
    rows = [probes(cs.Config(work=args.work, seed=seed), photos, features) for seed in range(args.seeds)]
    show(100 * pd.DataFrame(rows).agg(["mean", "sem"]).T)
    show(100 * pd.DataFrame([finetuned(args.work, seed) for seed in range(args.finetune)]))
