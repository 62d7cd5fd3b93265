"""A run's folder: its model, the results beside it, and every earlier model with results of its own.

<run>/model/            <run>/metrics.json ...
<run>/model-previous/   <run>/model-previous/results/
<run>/model-<digest>/   <run>/model-<digest>/results/
"""

from contextlib import suppress
from pathlib import Path

from ..console import say
from ..predict import folder as model_folder
from ..predict.folder import ModelInfo
from ..runtime import files
from ..runtime.workdir import WorkFolder
from .recipe import Recipe


def models(run: Path) -> dict[Path, ModelInfo]:
    """The whole ones: the current one, and then from the newest to the oldest."""
    folders = files.listing(run, r"model(-previous|-[0-9a-f]{8}(-\d+)?)?")
    found = {folder: info for folder in folders if (info := model_folder.read_if_whole(folder))}

    def age(folder: Path) -> tuple[bool, bool, float]:
        return folder.name != "model", folder.name != "model-previous", -(folder / "model.json").stat().st_mtime

    return {folder: found[folder] for folder in sorted(found, key=age)}


def results_of(folder: Path) -> WorkFolder:
    """Where a model's results lie. Their stamps lie with them, and say which files there are ours."""
    return WorkFolder(folder.parent if folder.name == "model" else folder / "results")


def find(run: Path, recipe: Recipe) -> ModelInfo | None:
    """The finished model that was made from this recipe. If it is an earlier one, it becomes the current one again."""
    for folder, info in models(run).items():
        if recipe.changes(info):
            continue
        if folder.name != "model":
            say(f"These settings and photos have been trained before: {folder} is the model again.")
            folder = _make_room(run) if folder.name == "model-previous" else folder
            _put_aside(run)
            model_folder.copy(folder, run / "model")
            _move_results(folder, run / "model")
            model_folder.remove(folder)
            _remove_if_empty(folder)
        return info
    return None


def replace(run: Path, info: ModelInfo, recipe: Recipe) -> None:
    """Make a new model, whose weights are already in the folder, the current one."""
    current = model_folder.read_if_whole(run / "model")
    if not current or current.weights != info.weights or recipe.changes(current):
        _put_aside(run)
    model_folder.write(run / "model", info)


def _put_aside(run: Path) -> None:
    """The current model stays in place too, so there is a whole one at every moment."""
    current, previous = run / "model", run / "model-previous"
    if model_folder.read_if_whole(current) is None:
        if files.exists(current / "model.json"):
            files.set_aside(current / "model.json")
        return
    if files.exists(previous / "model.json"):
        _make_room(run)
    model_folder.copy(current, previous)
    _move_results(current, previous)
    say(f"The model before this one is kept in {previous}, with its results.")


def _make_room(run: Path) -> Path:
    """Give model-previous a lasting name."""
    name = f"model-{files.digest(files.read(run / 'model-previous' / 'model.json'))[:8]}"
    target, number = run / name, 1
    while files.exists(target):
        number += 1
        target = run / f"{name}-{number}"
    files.move(run / "model-previous", target)
    return target


def _move_results(model: Path, to_model: Path) -> None:
    source, target = results_of(model), results_of(to_model)
    for stamp in files.listing(source.root / "stamps", r"report.*\.json"):
        for name in (*source.stamp(stamp.stem)["files"], f"stamps/{stamp.name}"):
            if files.exists(source.root / name):
                if files.exists(target.root / name):
                    files.set_aside(target.root / name)
                files.move(source.root / name, target.root / name)
    for folder in (source.root / "on", source.root / "stamps"):
        _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    for inner in files.listing(folder):
        if inner.is_dir() and not inner.is_symlink():
            _remove_if_empty(inner)
    with suppress(OSError):
        folder.rmdir()
