"""One view against two views of one spot, on the held-out photos of a work folder that was split with `group_by`."""

import argparse
from pathlib import Path

import numpy as np

import countrysense as cs
from countrysense.data.splitting import place_of

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work")
    cfg = cs.Config(work=parser.parse_args().work)
    model, held_out = cs.load(cfg), cs.split(cfg).photos.query("split != 'train'")
    alone, together, disagree = [], [], []
    for _, spot in held_out.groupby(held_out.path.map(lambda path: place_of(path, cfg.group_by))):
        if len(spot) > 1:
            paths, truth = [Path(cfg.source, path) for path in spot.path], spot.country.iloc[0]
            guesses = [result.top[0]["country"] for result in model.predict(paths)]
            alone.append(np.mean([guess == truth for guess in guesses]))
            disagree.append(len(set(guesses)) > 1)
            together.append(model.predict(paths, together=True).top[0]["country"] == truth)
    print(f"{len(alone)} spots; the views disagree at {sum(disagree)}.")
    print(f"top-1 of one view {np.mean(alone):.1%}, and of the views together {np.mean(together):.1%}")
