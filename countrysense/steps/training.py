"""Around the two phases: what they are given, and turning trained weights into a calibrated, saved model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..config import Settings
from ..console import listed, say
from ..data.cleaning import some
from ..model import backbone
from ..model.labels import Labels
from ..model.network import Network
from ..model.zeroshot import ZeroShot
from ..predict import folder as model_folder
from ..predict.decide import Judge, Outputs
from ..predict.familiarity import Familiarity
from ..predict.folder import ModelInfo
from ..predict.model import Model
from ..report import phases
from ..report.summary import Tile
from ..runtime import checkpoints, files
from ..train.batches import Batches
from ..train.frozen import FrozenBackbone, held
from ..train.loop import History
from ..train.phase import Phase
from ..train.probe import Head, best_probe
from . import runs, teaching
from .outputs import outputs_of
from .photos import frozen_over
from .recipe import CODE, Recipe
from .work import Work

FAMILIAR_PHOTOS = 4000  # enough to describe what the training photos are like
Labelled = tuple[np.ndarray, np.ndarray]  # frozen features, and what `labels.of` gives


def check_backbones(cfg: Settings) -> None:
    """Before anything is fetched."""
    backbone.check(cfg.backbone)
    if cfg.twin_similarity < 1:
        backbone.check(cfg.group_backbone)


def recipe_of(work: Work, photos: pd.DataFrame, **functions: Callable[..., Any] | None) -> Recipe:
    recipe = Recipe.of(work.cfg, photos, **functions)
    return teaching.with_lesson(work, recipe) if work.cfg.teacher or work.cfg.unlabelled else recipe


def announce(work: Work, recipe: Recipe) -> None:
    """Before a model is trained again, name what has changed."""
    folder = work.run_folder / "model"
    try:
        changes = recipe.changes(model_folder.read(folder))
    except model_folder.Damaged as error:
        if files.exists(folder / "model.json"):
            say(f"The model in {folder} is incomplete or damaged ({error.__cause__}), so it is trained again.")
        return
    say(f"Training again, since {listed(list(changes.values()), 99) or 'force was given'}. The old model is kept.")


def phase_of(work: Work, recipe: Recipe, number: int, force: bool, head: Head | None = None) -> Phase:
    cfg, key = recipe.cfg, recipe.key(number)
    frozen = frozen_over(work, recipe.photos, cfg.backbone, cfg.views, for_training=False)  # it reads larger thumbnails
    if number == 2:
        model_bytes = 4 * sum(p.numel() for p in frozen.vit.tail(frozen.opened).parameters())
        on_drive = min(checkpoints.ON_DRIVE, 16 * model_bytes) if files.is_remote(work.root) else 0
        files.check_room(work.root, 2 * model_bytes + on_drive, "Training")
    if force:  # a forced run resumes itself, but not the one that made the current model
        key = files.key_of(key, [info.weights for info in runs.models(work.run_folder).values()])
    saver = checkpoints.Checkpoints(work.run_folder / "checkpoints", key, cfg.checkpoint_seconds, CODE)
    photos, labels, targets = recipe.photos, recipe.labels(), None
    if recipe.lesson:
        photos, targets = teaching.taught(work, recipe, labels)
    return Phase(number, cfg, photos, labels, saver, head, targets, **recipe.functions)


def features_of(work: Work, recipe: Recipe, labels: Labels, for_training: bool = True) -> tuple[Labelled, Labelled]:
    """Of the training photos, and of the validation photos that tune."""
    photos, truth = recipe.photos, labels.of(recipe.photos)
    frozen = frozen_over(work, photos, recipe.cfg.backbone, recipe.cfg.views, for_training)
    train, tune = np.flatnonzero(photos.trains & (truth[:, 0] >= 0)), np.flatnonzero(photos.tunes)
    features = frozen.features([*train, *tune])
    return (features[: len(train)], truth[train]), (features[len(train) :], truth[tune])


def samples(work: Work, recipe: Recipe) -> list[Tile]:
    """Two training photos, each followed by what three steps would show the model."""
    photos, labels = recipe.photos, recipe.labels()
    tiles: list[Tile] = []
    frozen = frozen_over(work, photos, recipe.cfg.backbone, recipe.cfg.views, for_training=False)
    batches = Batches(frozen, np.flatnonzero(photos.trains), labels.of(photos), labels, recipe.cfg, phase=2)
    for row in some(photos[photos.trains], 2).index:
        tiles.append((next(work.thumbs.images([photos.id[row]])), photos.country[row]))
        for step in range(3):
            sample = batches.sample(row, batches.patches_at(0), np.random.default_rng([row, step]))
            pixels = batches.pixels({name: torch.tensor(array[None]) for name, array in sample.items()}, [step])
            picture = phases.with_patches(pixels[0].numpy(), sample["patches"], frozen.shape.patch)
            tiles.append((picture, f"step {step + 1}"))
    return tiles


def familiarity_of(frozen: FrozenBackbone, photos: pd.DataFrame) -> Familiarity:
    """`photos` are the training photos, indexed by their rows in `frozen`."""
    chosen = some(photos, FAMILIAR_PHOTOS)
    groups = chosen.group if chosen.group.nunique() > 1 else chosen.id
    return Familiarity.fit(frozen.features(chosen.index), groups.to_numpy())


def certify(judge: Judge, outputs: Outputs, zero_shot: ZeroShot, val: pd.DataFrame) -> None:
    truth = judge.labels.of(val)
    tunes = (val.role == "tune").to_numpy() & (truth[:, 0] >= 0)
    certifies = val.id.isin(val.groupby("group").id.min()).to_numpy()  # one photo of a place: they must be independent
    judge.calibrate(outputs, zero_shot, truth, tunes, certifies, has_region=(val.region != "").to_numpy())


def calibrate(work: Work, model: Model, recipe: Recipe) -> None:
    """Fit all that is fitted after training: what is familiar, the best linear probe, and when to answer."""
    info, photos, cfg = model.info, recipe.photos, recipe.cfg
    train, tune = features_of(work, recipe, info.labels, for_training=False)
    info.probes["best_probe"], info.about["best_probe"] = best_probe(
        train, tune, info.labels, cfg, model.hardware.device
    )
    frozen = frozen_over(work, photos, cfg.backbone, cfg.views, for_training=False)
    info.judge.familiarity = familiarity_of(frozen, photos[photos.trains])

    val = photos[photos.split == "val"]
    certify(info.judge, outputs_of(model, work.root, list(val.id), "Calibrating"), model.zero_shot, val)
    info.photos, info.about["twins"] = recipe.manifest(), work.done["split"].metrics["twins"]


def save_model(work: Work, recipe: Recipe, network: Network, head: Head, history: History) -> ModelInfo:
    cfg, hardware = recipe.cfg, work.hardware()
    about = recipe.about() | {"hardware": str(hardware), "history": history}
    info = ModelInfo(cfg.backbone, cfg.views, cfg.blocks, Judge(recipe.labels()), about, probes={"phase1": head})
    weights = {name: weight.cpu() for name, weight in network.open_weights().items()}
    info.weights = model_folder.write_weights(work.run_folder / "model", {k: v.numpy() for k, v in weights.items()})
    with work.timed(f"{work.cfg.run}: calibrating"):
        calibrate(work, Model(info, weights, hardware), recipe)
    runs.replace(work.run_folder, info, recipe)
    checkpoints.clear(work.run_folder / "checkpoints")
    if not cfg.name:  # an experiment is likely to be followed by another, on the same tokens
        work.clear_scratch()
        held.clear()
    files.remove_stored(files.cache_dir("scratch"), unused_for=files.WEEK)
    return info


def up_to_date(work: Work, recipe: Recipe, info: ModelInfo) -> ModelInfo:
    """The current model, which was made from this recipe. One of format 1 is calibrated as today's are."""
    folder = work.run_folder / "model"
    if "best_probe" not in info.about:
        say(f"The model in {folder} is from an earlier release. It is calibrated again, once; its weights stay.")
        model = Model.load(folder, work.hardware())
        calibrate(work, model, recipe)
        info = model.info
        model_folder.write(folder, info)
    checkpoints.clear(work.run_folder / "checkpoints", recipe.key(2))
    return info
