"""Score a finished model on its own test photos or on another source, and write the results."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ..console import UserError, listed
from ..data import cleaning, countries
from ..data.thumbs import Thumbs
from ..data.walking import printable
from ..model import backbone, zeroshot
from ..predict.folder import ModelInfo
from ..predict.model import Model
from ..report import report
from ..report.scores import Scores
from ..report.summary import Summary
from ..runtime import files
from ..runtime.workdir import Files, WorkFolder
from . import runs
from .loading import work_folder_of
from .outputs import outputs_of
from .overlap import is_new
from .recipe import settings_of
from .scan import read_source
from .work import Work

Folder = str | os.PathLike[str]


def own_photos(work: Work, info: ModelInfo) -> pd.DataFrame:
    """Those that the model was split with, whatever has happened to the source since."""
    photos = pd.DataFrame(info.photos or {name: [] for name in ("id", "country", "region", "split", "small")})
    now = work.source.photos.sort_values("path", key=lambda paths: paths.str.len()).drop_duplicates("id")
    photos = photos.join(now.set_index("id")[["path", "lat", "lon"]], on="id")
    return photos.assign(path=photos.path.astype(object).fillna("(no longer in the source)"))


def test_photos(work: Work, model: Model) -> pd.DataFrame:
    photos = own_photos(work, model.info)
    photos, thumbs = photos[photos.split == "test"], Thumbs.for_input(work.root, model.size)
    if photos.empty or not all(name in thumbs for name in photos.id):
        raise UserError(
            f"The test photos of {model.folder} are not known in {work.root}. Score it on other photos with `on`, or "
            "train it again with `countrysense run`."
        )
    return photos


def scores_of(work: Work, model: Model, photos: pd.DataFrame, own_test: bool) -> Scores:
    outputs, labels = outputs_of(model, work.root, list(photos.id), "Testing"), model.info.labels
    encode = partial(backbone.text_features, model.info.backbone)
    zero_shot = zeroshot.among(labels.countries[: labels.kept], outputs.features, model.zero_shot.projection, encode)
    return Scores(model, photos, outputs, zero_shot, work.cfg.error_budget, own_test)


def score(work: Work, folder: Path, on: Folder | None, notes: list[str]) -> Summary:
    """`notes` are about the model, and are shown but not written: they may change while its results do not."""
    model = Model.load(folder, work.hardware())
    results, name = runs.results_of(folder), printable(folder.parent.name)
    if work_folder_of(folder) != work.root.resolve():
        name = printable(folder.name)
        results = WorkFolder(work.root / "scored" / f"{name[:50]}-{Path(model.info.weights).stem[-6:]}")
    elif folder.name != "model":
        name = f"{name}/{folder.name}"

    if on:
        source = Path(on).expanduser().resolve()
        where = printable(source.name)
        inner = f"{where[:50]}-{files.key_of(str(source))[:6]}"  # the digest keeps a/test and b/test apart
        step, prefix = f"report-{inner}", f"on/{inner}/"
        photos, about_photos = other_photos(work, model, source)
    else:
        step, prefix, where = "report", "", "the test split"
        photos, about_photos = test_photos(work, model), [model.info.about.get("twins", "")]
    scores = scores_of(work, model, photos, own_test=not on)
    summary = report.evaluation(f"CountrySense: {name} on {where}", scores, about_photos, work.thumbs, work.cfg.source)
    if not on and folder.resolve() == (work.run_folder / "model").resolve():
        summary.sections += report.where_the_time_went(work.times(), work.cfg.run)
    functions = {name: own["name"] for name, own in model.info.about.get("functions", {}).items()}
    summary.metrics["settings"] = {"preset": model.info.about["preset"]} | settings_of(model.info) | functions

    def build() -> Files:
        made = {
            "metrics.json": files.to_json(summary.metrics, 1),
            "per_country.csv": files.to_csv(scores.per_country),
            "predictions.csv": files.to_csv(scores.predictions()),
            "report.html": summary.html(page=True).encode(),
        }
        made |= {section.file: section.picture() for section in summary.sections if section.file and section.picture}
        return {prefix + name: content for name, content in made.items()}

    key = files.key_of(model.info.weights, photos.path.tolist(), summary.metrics, summary.lines, summary.closing)
    results.make(step, key, build)
    summary.closing += [*notes, f"The full report is {results.root / prefix / 'report.html'}"]
    return summary


def other_photos(work: Work, model: Model, path: Path) -> tuple[pd.DataFrame, list[str]]:
    """A source's photos, less those that cleaning would drop and those that the model has in effect seen."""
    cfg, thumbs, source = work.cfg, work.thumbs, read_source(path, least=1)
    spelling = {countries.identity(name): name for name in model.countries}
    found = source.photos.assign(country=[spelling.get(countries.identity(c), c) for c in source.photos.country])
    found["id"] = thumbs.scan(source.root, found)
    photos = cleaning.judge_photos(thumbs.table(found), thumbs, cfg)
    photos = photos[photos.reason == ""]
    usable = len(photos)

    seen = own_photos(work, model.info).query("split != 'test'")
    at_hand = seen[np.array([thumbs.has_picture(name) for name in seen.id], bool)]
    photos = photos[~photos.id.isin(seen.id)]
    if len(at_hand) and len(photos):
        photos = photos[is_new(work, photos, thumbs.table(at_hand))]
    taught = pd.DataFrame({"id": model.info.about.get("also_seen", []), "path": "", "lat": np.nan, "lon": np.nan})
    photos, taught = photos[~photos.id.isin(taught.id)], taught[taught.id.map(thumbs.has_picture).astype(bool)]
    if len(taught) and len(photos):
        photos = photos[is_new(work, photos.assign(country=""), thumbs.table(taught).assign(country=""))]
    if not photos.country.isin(model.countries[: model.info.labels.kept]).any():
        message = f"{path} has no usable photo of a country that the model knows and a place that it has not seen."
        if cfg.group_by:
            message += f" A path that group_by {cfg.group_by!r} matches like a training photo's is the same place."
        raise UserError(message)
    if model.size > thumbs.size:
        Thumbs.for_input(work.root, model.size).scan(source.root, photos)

    notes = [
        *source.notes,
        f"Of its {len(found):,} photos, cleaning drops {len(found) - usable:,}. Left out as a copy of a training or "
        f"validation photo, or as likely the same place: {usable - len(photos):,}.",
    ]
    if len(at_hand) < len(seen) or seen.empty:
        what = "only exact copies of them could" if len(seen) else "none of them could"
        notes.append(f"The model's training photos are not at hand, so {what} be left out.")
    if strangers := sorted(set(photos.country) - set(model.countries)):
        notes.append(f"Outside the table, since the model does not know them: {listed(strangers)}.")
    return photos, notes
