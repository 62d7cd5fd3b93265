"""Score a trained model on its test split or on another folder, and write the results."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from .console import UserError
from .data import cleaning, countries, splitting
from .data.thumbs import Thumbs
from .dataset import read_folder
from .model.frozen import Frozen
from .model.model import Model, Seen
from .results import report
from .results.summary import Summary
from .training import Training
from .training import see as see_photos
from .workdir import Files, digest, key_of, to_csv, to_json


def evaluate(training: Training, on: str | os.PathLike[str] | None) -> Summary:
    cfg, data = training.cfg, training.data
    other = read_folder(Path(on).expanduser(), least=1)[0] if on else None  # a wrong folder fails before any training
    card, folder, notes = training.card, cfg.preset, []
    if other is None:
        photos = pd.concat(
            [data.kept.iloc[data.rows("split", "test")], training.unseen(card.about["score_chosen_with"])]
        )
        thumbs, title = data.thumbs_for(training.frozen.vit.shape.size, photos), "the test split"
    else:
        root = Path(on or "").expanduser().resolve()
        folder, title = f"{folder}/on/{root.name}", root.name
        photos, thumbs, notes = _strangers(training, root, other)

    def look() -> Files:
        seen = see_photos(Model.load(training.folder / "model", training.hardware), thumbs, photos, "Testing")
        np.savez(buffer := io.BytesIO(), **seen._asdict(), path=photos.path.to_numpy(str))
        return {f"{folder}/outputs.npz": buffer.getvalue()}

    key = key_of(card.about["key"], card.temperature, photos.id.tolist(), photos.path.tolist())
    (outputs,) = data.work.make(f"{folder}/outputs", key, look).values()
    arrays = np.load(io.BytesIO(outputs))
    seen = Seen(*(arrays[name] for name in Seen._fields))
    head = safetensors.numpy.load(training.probe[0])
    scored = report.Scored(card, photos, seen, seen.frozen @ head["weight"].T + head["bias"], cfg.error_budget)
    summary = scored.summary(f"CountrySense: {cfg.preset} on {title}", notes, thumbs, cfg)

    def build() -> Files:
        files = {"metrics.json": to_json(summary.metrics, 1), "per_country.csv": to_csv(scored.per_country)}
        files |= {"confusion.png": scored.confusion_picture, "report.html": summary.html(page=True).encode()}
        return {f"{folder}/{name}": content for name, content in files.items()}

    data.work.make(f"{folder}/report", key_of(digest(outputs), summary.metrics, summary.lines), build)
    summary.lines.append(f"The full report is {data.work.root / folder / 'report.html'}")
    return summary


def _strangers(training: Training, root: Path, photos: pd.DataFrame) -> tuple[pd.DataFrame, Thumbs, list[str]]:
    """Another folder's photos, less those that cleaning would drop and those that the model has in effect seen."""
    cfg, data, total = training.cfg, training.data, len(photos)
    thumbs = Thumbs(data.work.root, training.frozen.thumbs.size)
    spelling = {countries.identity(name): name for name in training.card.labels.countries}
    photos = photos.assign(
        id=thumbs.scan(root, photos), country=[spelling.get(countries.identity(c), c) for c in photos.country]
    )
    photos = cleaning.judge_photos(thumbs.table(photos), thumbs, cfg).query("reason == ''")
    usable, rows = len(photos), np.flatnonzero(data.photos.split != "test")
    both = pd.concat([data.kept.iloc[rows], photos])
    original = cleaning.find_originals(both, lambda some: thumbs.sketches(both.id.iloc[some]), cfg)
    photos = photos[original[len(rows) :] >= len(rows)]
    if cfg.twin_similarity < 1 and len(photos):
        ours = data.features()[rows]
        frozen = Frozen(cfg.group_backbone, 2, thumbs, list(photos.id), training.hardware, 1, keep=False)
        theirs = frozen.features(data.work.root, range(len(photos)))
        closest = splitting.closest(theirs, photos.country.to_numpy(), ours, data.photos.country.to_numpy()[rows])
        photos = photos[closest < cfg.twin_similarity]
    note = (
        f"Of its {total:,} photos, {total - usable:,} fail cleaning, and {usable - len(photos):,} are left out as "
        "copies of a training or validation photo, or as likely the same place."
    )
    if not photos.country.isin(spelling.values()).any():
        raise UserError(f"{root} has no new photo of a country that the model knows. {note}")
    return photos, thumbs, [note]
