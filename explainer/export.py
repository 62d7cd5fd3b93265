"""Measure a trained work folder for mudel.html: python -m explainer.export WORK "the data's name, in Estonian"."""

import json
import sys
from dataclasses import asdict
from datetime import date
from pathlib import Path

import numpy as np

import countrysense as cs
from countrysense import look
from countrysense.data import countries
from countrysense.report import metrics
from countrysense.steps.outputs import outputs_of

DATA = Path(__file__).with_name("data")


def on_a_square(vectors: np.ndarray) -> list[list[int]]:
    """The two main directions, from 0 to 100."""
    points = look.flattened(vectors)
    return np.rint(100 * (points - points.min(0)) / np.ptp(points, axis=0)).astype(int).tolist()


def main(work: str, name: str) -> None:
    cfg = cs.Config(work=work)
    summary, model = cs.evaluate(cfg), cs.load(cfg)
    chances, (photos, frozen) = summary.chances, look.features(cfg)
    truth, guess = chances.columns.get_indexer(summary.photos.country), chances.to_numpy().argmax(1)
    order, names = countries.by_geography(list(chances)), [countries.translate(country, "et") for country in chances]
    sureness = model.info.judge.sureness(
        outputs_of(model, Path(cfg.work), list(chances.index), "Testing"), model.zero_shot
    )
    spread = [chances.columns[order[i]] for i in np.linspace(0, len(order) - 1, 5).round().astype(int)]
    shown = photos[photos.country.isin(spread) & (photos.split == "test")]
    run = {
        "name": name,
        "date": f"{date.today():%d.%m.%Y}",
        "photos": photos.split.value_counts().to_dict(),
        "about": {key: model.info.about[key] for key in ("preset", "hardware")},
        "shape": asdict(model.vit.shape),
        "temperature": model.info.judge.temperature,
        "metrics": summary.metrics,
        "countries": [[names[i], countries.code_of(chances.columns[i])] for i in order],
        "confusion": metrics.confusion(truth, guess, len(names))[np.ix_(order, order)].tolist(),
        "answers": sorted(zip(sureness.round(6), (guess == truth).astype(int).tolist(), strict=True)),
        "map": {
            "countries": [countries.translate(country, "et") for country in shown.country],
            "before": on_a_square(frozen[shown.index].numpy()),
            "after": on_a_square(model.features(look.thumbnails(cfg, shown))),
        },
    }
    (DATA / "run.json").write_text(json.dumps(run, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
