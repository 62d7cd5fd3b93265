"""Which model `evaluate` scores, and where. It trains only if there is none, or if that very call asks for another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from ..config import SETTINGS, TRAINING
from ..console import UserError, verb
from ..predict import folder as model_folder
from ..runtime import settings
from ..runtime.settings import Config
from . import loading, scan
from .recipe import code_note, setting_changes
from .training import recipe_of, up_to_date
from .work import Work, opened

SCORES_FOLDER = "countrysense-scores"  # for a model that lies in no work folder


def asks_to_train(work: Work) -> bool:
    info = model_folder.read_if_whole(work.run_folder / "model")
    if info is None:
        return True
    given = {*work.cfg.given, *work.cfg.reset}
    if work.cfg.name and "preset" in given and work.cfg.preset != info.about["preset"]:
        return True
    asked = {name for name in given if name == "seed" or SETTINGS[name].metadata["stage"] in TRAINING}
    rows = zip(info.photos.get("split", ()), info.photos.get("small", ()), strict=True)
    trained_on = sum(split == "train" and not small for split, small in rows)
    return bool(asked & setting_changes(info, work.cfg.sized(trained_on)).keys())


def notes_on(work: Work, split: Callable[[], pd.DataFrame]) -> list[str]:
    """Whether the current model is what today's photos and settings would give. It is scored either way."""
    info = model_folder.read(work.run_folder / "model")
    work.will_train = False
    try:
        recipe = recipe_of(work, split())
    except UserError as error:
        if work.cfg.given.keys() & {"source", *work.cfg.of("download", "clean", "split")}:
            raise  # this very call is at fault
        work.source = scan.as_last_read(work)
        return [f"This model may be out of date, since it could not be trained again as things are. {error}"]
    changes = recipe.changes(info)
    own = info.about.get("functions", {})
    reasons = [reason for name, reason in changes.items() if name not in own]
    if reasons:
        return [
            f"This model is out of date: {'; '.join(reasons)}. It is scored on its own test photos. "
            f"{verb('finetune')} trains a new one, and keeps this one."
        ]
    return [code_note(up_to_date(work, recipe, info).about, "this model")]


@contextmanager
def beside(model: loading.Place, cfg: Config | None) -> Iterator[tuple[Work, Path]]:
    """A model's folder, and the work folder to score it in: its own, else the call's, else one for scores."""
    folder = loading.find(model)
    if folder is None:
        raise loading.no_model(model)
    cfg = cfg or Config()
    own = loading.work_folder_of(folder)
    if "work" in cfg.given:
        root = Path(cfg.work)
    else:
        root = own or (Path(cfg.work) if settings.holds_work(Path(cfg.work)) else Path(SCORES_FOLDER))
    cfg, is_named = Config(work=root, **{k: v for k, v in cfg.given.items() if k != "work"}), "work" in cfg.given
    if is_named or settings.holds_work(root):
        with opened(cfg) as work:
            work.source = scan.as_last_read(work)
            yield work, folder.resolve()
    else:
        work = Work(cfg)
        with work.lock():
            work.source = scan.as_last_read(work)
            yield work, folder.resolve()
