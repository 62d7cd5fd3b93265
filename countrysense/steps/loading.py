"""Find the model that a path or a Config stands for, and load it in PyTorch."""

import json
import os
from pathlib import Path

from ..config import PRESETS, Settings
from ..console import UserError, say
from ..predict import folder as model_folder
from ..predict.model import Model
from ..runtime import files, settings
from ..runtime.hardware import Hardware
from ..runtime.settings import Config, checked
from .staleness import stored_changes

Place = str | os.PathLike[str] | Config


def load(model: Place | None = None, precision: str = "auto", device: str = "auto") -> Model:
    if isinstance(model, Config) and device == "auto":
        device = model.device
    hardware = Hardware(checked("precision", precision), checked("device", device))
    try:
        folder = find(model or Settings.work)
        if folder is None and model:
            raise no_model(model)
        loaded = Model.load(folder, hardware) if folder else Model.untrained(Settings.backbone, hardware)
    except OSError as error:
        raise UserError(f"{error.strerror or error}: {error.filename or model}.") from error
    say(f"Model: {loaded}")
    if folder and loaded.info.judge.familiarity is None:
        _add_familiarity(loaded, folder)
    root = work_folder_of(folder) if folder and folder.name == "model" else None
    if folder and root:  # the source is not read for this, so that predicting stays quick
        reasons = stored_changes(root, folder.resolve().parent.name, loaded.info)
        if reasons:
            say(f"This model is out of date: {reasons}. It is used all the same.")
    return loaded


def no_model(place: Place) -> UserError:
    where = Path(place.work, place.run) if isinstance(place, Config) else place
    return UserError(f"There is no trained model in {where}. `countrysense run` trains one.")


def find(place: Place) -> Path | None:
    folder = Path(place.work, place.run) if isinstance(place, Config) else Path(place).expanduser()
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give the model's folder; if this is an archive, unpack it.")
    candidates = [folder / "model", folder]
    if settings.holds_work(folder):
        runs = (Config(work=folder).run, *PRESETS, *settings.read_saved(folder)["runs"])
        candidates = [folder / run / "model" for run in runs]
    return next((path for path in candidates if files.exists(path / "model.json")), None)


def work_folder_of(folder: Path) -> Path | None:
    work = folder.resolve().parent.parent
    return work if settings.holds_work(work) else None


def _add_familiarity(model: Model, folder: Path) -> None:
    """A model of format 1 gains the check from its work folder's features."""
    from ..data.sources import frame
    from ..train.frozen import FrozenBackbone
    from .training import familiarity_of
    from .work import opened

    lacks = "This model cannot tell when a photo is unlike its training photos, so distrust it on other people's."
    root = work_folder_of(folder)
    if root is None:
        say(f"{lacks} It gains that check when it is loaded from its work folder.")
        return
    try:
        with opened(Config(work=root)) as work:
            info, stored = model_folder.read(folder), work.load("split")
            photos = frame(json.loads(stored["split.json"])["table"]) if stored else None
            if photos is None or not all(name in work.thumbs for name in photos.id):
                raise UserError("its work folder has lost its photos")
            say("This model is from an earlier release. It gains the check for unfamiliar photos, once.")
            frozen = FrozenBackbone(info.backbone, info.views, 1, root, photos.id, model.hardware)
            info.judge.familiarity = familiarity_of(frozen, photos[photos.split == "train"])
            model.info = info
            model_folder.write(folder, info)
    except UserError as error:
        if model.info.judge.familiarity is None:
            say(f"{lacks} It could not gain that check: {error}")
