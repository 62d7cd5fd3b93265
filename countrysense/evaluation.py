"""Score a trained model on its test split or on another folder, and write the results."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from .console import UserError
from .data import cleaning, countries, splitting
from .data.folders import printable
from .dataset import read_folder
from .model.frozen import Frozen
from .model.model import Seen
from .results import describe, report
from .results.summary import Summary
from .training import Training
from .workdir import Files, key_of, to_csv, to_json


def evaluate(training: Training, on: str | os.PathLike[str] | None) -> Summary:
    cfg, data = training.cfg, training.data
    if on:
        root = Path(on).expanduser().resolve()
        title = printable(root.name)
        folder = f"{cfg.preset}/on/{title}-{key_of(str(root))[:6]}"  # the digest keeps a/test and b/test apart
        photos, seen, note = _other_folder(training, root)
    else:
        folder, title, note = cfg.preset, "the test split", ""
        unseen = training.unseen(training.card.about["score_chosen_with"])
        photos = pd.concat([data.kept.iloc[data.rows("split", "test")], unseen])
        seen = training.test(photos)
    head = safetensors.numpy.load(training.probe[0])
    scored = report.Scored(training.card, photos, seen, seen.frozen @ head["weight"].T + head["bias"], cfg.error_budget)
    summary = scored.summary(f"CountrySense: {cfg.preset} on {title}", note, data.thumbs, cfg)

    def build() -> Files:
        files = {"metrics.json": to_json(summary.metrics, 1), "per_country.csv": to_csv(scored.per_country)}
        files |= {"confusion.png": scored.confusion_picture, "report.html": summary.html(page=True).encode()}
        return {f"{folder}/{name}": content for name, content in files.items()}

    data.work.make(
        f"{folder}/report", key_of(training.key, photos.path.tolist(), summary.metrics, summary.lines), build
    )
    summary.lines.append(f"The full report is {data.work.root / folder / 'report.html'}")
    return summary


def _other_folder(training: Training, root: Path) -> tuple[pd.DataFrame, Seen, str]:
    """Its photos, less those that cleaning would drop and those that the model has in effect seen."""
    cfg, data, found = training.cfg, training.data, read_folder(root, least=1)[0]
    thumbs = data.thumbs
    spelling = {countries.identity(name): name for name in training.labels.countries}
    names = [spelling.get(countries.identity(name), name) for name in found.country]
    photos = cleaning.judge_photos(thumbs.table(found.assign(id=thumbs.scan(root, found), country=names)), thumbs, cfg)
    photos, rows = photos[photos.reason == ""], np.flatnonzero(data.photos.split != "test")
    both = pd.concat([data.kept.iloc[rows], photos])
    new = cleaning.find_originals(both, lambda some: thumbs.sketches(both.id.iloc[some]), cfg)[len(rows) :] >= len(rows)
    places = {splitting.place_of(path, cfg.group_by) for path in data.photos.path.iloc[rows]} - {None}
    new &= np.array([splitting.place_of(path, cfg.group_by) not in places for path in photos.path], bool)
    known = photos.country.isin(spelling.values()).to_numpy()
    nothing = UserError(
        f"{root} has no usable photo of a country that the model knows and a place that it has not seen."
        + f" A path that group_by {cfg.group_by!r} matches like a training photo's is the same place." * bool(places)
    )
    if not (new & known).any():
        raise nothing
    usable, photos, known = len(photos), photos[new], known[new]
    seen = training.test(photos, root)
    if cfg.twin_similarity < 1:
        theirs = seen.frozen
        if (cfg.backbone, cfg.views) != (cfg.group_backbone, 2):
            theirs = Frozen(cfg.group_backbone, 2, thumbs, photos.id, training.hardware).features()
        ours = data.features()[rows], data.photos.country.to_numpy()[rows]
        new = splitting.closest(theirs, photos.country.to_numpy(), *ours) < cfg.twin_similarity
        if not (new & known).any():
            raise nothing
        photos, seen = photos[new], seen.rows(new)
    note = (
        f"Of its {len(found):,} photos, cleaning drops {len(found) - usable:,}. Left out as a copy of a training or "
        f"validation photo, or as likely the same place: {usable - len(photos):,}."
    )
    if strangers := sorted(set(photos.country) - set(spelling.values())):
        note += f" Not scored, since the model does not know them: {describe.listed(strangers)}."
    return photos, seen, note
