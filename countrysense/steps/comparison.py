"""Every model of a work folder, side by side."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..config import PRESETS
from ..console import UserError
from ..predict.folder import ModelInfo
from ..predict.model import Model
from ..report import metrics
from ..report.summary import Summary, percent, points
from ..runtime import files
from ..runtime.settings import OUR_NAMES, Config
from . import runs, scan, scoring
from .loading import no_model
from .recipe import settings_of
from .work import Work, opened


def compare(cfg: Config | None = None) -> Summary:
    """Each model's settings, size and scores, and its difference from the first one. Nothing is trained."""
    with opened(cfg) as work:
        others = [path.name for path in files.listing(work.root) if path.name not in OUR_NAMES and path.is_dir()]
        names = dict.fromkeys([work.cfg.preset, *PRESETS, *others])
        found = {folder: info for name in names for folder, info in runs.models(work.root / name).items()}
        if not found:
            raise no_model(work.root)
        work.source = scan.as_last_read(work)
        measured = {folder: _measure(work, folder) for folder in found}
        return work.finished("compare", _summary(found, measured))


def _name(folder: Path) -> str:
    return folder.parent.name if folder.name == "model" else f"{folder.parent.name}/{folder.name}"


def _measure(work: Work, folder: Path) -> tuple[dict[str, Any], pd.Series] | None:
    """Its scores, and whether it is right on each test photo."""
    try:
        model = Model.load(folder, work.hardware())
        scores = scoring.scores_of(work, model, scoring.test_photos(work, model), own_test=True)
    except UserError:  # its backbone or its test photos are gone
        return None
    photos = pd.MultiIndex.from_arrays([scores.photos.id, scores.photos.country.str.casefold()])
    return metrics.score(scores.logits["phase2"], scores.truth), pd.Series(scores.right, photos).sort_index()


def _differences(info: ModelInfo, first: ModelInfo) -> str:
    ours, theirs = settings_of(info), settings_of(first)
    words = [f"{name}={value}" for name, value in ours.items() if value != theirs[name] and value is not None]
    own, usual = info.about.get("functions", {}), first.about.get("functions", {})
    for name in sorted({*own, *usual}):
        if own.get(name) != usual.get(name):
            words.append(f"{name}={own[name]['name'] if name in own else 'built-in'}")
    if set(info.photos.get("id", ())) != set(first.photos.get("id", ())):
        words.append("other photos")
    if info.about.get("code") != first.about.get("code"):
        words.append("other training code")
    return ", ".join(words) or "none"


def _megabytes(folder: Path) -> float:
    """Of a model and its results, and of a current model also its run's heads and checkpoints."""
    top = folder.parent if folder.name == "model" else folder
    paths = [path for path in top.rglob("*") if path.is_file()]
    own = [path for path in paths if not path.relative_to(top).parts[0].startswith("model-")]
    return sum(path.stat().st_size for path in own) / 1e6


def _summary(found: dict[Path, ModelInfo], measured: dict[Path, tuple[dict[str, Any], pd.Series] | None]) -> Summary:
    first = next((folder for folder in found if measured[folder]), next(iter(found)))
    rival, rows, figures = measured[first], [], {}
    for folder, info in found.items():
        own = measured[folder]
        row = {"run": _name(folder), "differs by": "" if folder == first else _differences(info, found[first])}
        row |= {"MB": f"{_megabytes(folder):,.0f}", "top-1": "cannot be scored", "macro-F1": "", "top-1 difference": ""}
        rows.append(row)
        if own is None or rival is None:
            continue
        scores, right = own
        row |= {"top-1": percent(scores["top1"], scores["top1_interval"]), "macro-F1": percent(scores["macro_f1"])}
        if folder != first and not right.index.equals(rival[1].index):
            row["top-1 difference"] = "not paired: other test photos"
        elif folder != first:
            scores["gain"], scores["gain_interval"] = metrics.paired_gain(right.to_numpy(), rival[1].to_numpy())
            row["top-1 difference"] = points(scores["gain"], scores["gain_interval"])
        figures[_name(folder)] = scores | {"settings": settings_of(info)}
    lines = [
        f"Differences are from {_name(first)}, photo by photo, in points. Brackets hold 95% intervals: if one holds 0, "
        "the two may be equally good.",
        "Picking the best of many runs by these test scores flatters it a little.",
    ]
    return Summary("Runs", lines, pd.DataFrame(rows), metrics=figures)
