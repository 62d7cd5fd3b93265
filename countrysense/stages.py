"""The six stages. Each calls the one before, skips what is up to date, and returns a summary that displays itself.

Cleaning must start at once on a laptop, so torch is imported only by the stages that need it.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .console import UserError
from .data import sources
from .report import describe
from .report.summary import Summary
from .runtime.settings import Config
from .steps import photos, scan
from .steps.work import Work, opened

Where = Config | Work | None  # a user gives a Config; a stage hands on the work folder that it has opened
Folder = str | os.PathLike[str]


def download(cfg: Where = None) -> Summary:
    """Fetch the photos, and read each one once."""
    with opened(cfg, starts=True) as work:
        work.source = scan.scan(work)
        return work.finished("download", describe.download(work.source, work.thumbs, work.cfg))


def clean(cfg: Where = None) -> Summary:
    """Drop bad photos, copies and small countries, and report why."""
    with opened(cfg) as work:
        download(work)
        judged = photos.judged(work, work.source)
        return work.finished("clean", describe.clean(judged, work.source, work.thumbs, work.cfg))


def split(cfg: Where = None) -> Summary:
    """Split each country into training, validation and test, with no place on two sides."""
    with opened(cfg) as work:
        if "split" in work.done:  # both phases ask for it
            return work.done["split"]
        judged = clean(work).photos
        dealt, twins = photos.dealt(work, judged)
        return work.finished("split", describe.split(dealt, twins, judged, work.thumbs, work.cfg))


def probe(cfg: Where = None, force: bool = False) -> Summary:
    """Phase 1: train the head on the frozen backbone."""
    from .predict.calibration import validation_scores
    from .report import phases
    from .steps import heads, training
    from .steps.recipe import Recipe, code_note
    from .train.phase import train_phase
    from .train.probe import fit_probe, logits_of

    with opened(cfg) as work:
        training.check_backbones(work.cfg)
        recipe = Recipe.of(work.cfg, split(work).made)
        labels = recipe.labels()
        saved = None if force else heads.load(work.run_folder, recipe.key(1))
        if saved is None:
            with work.timed(f"{work.cfg.run}: phase 1"):
                if recipe.cfg.probe_epochs:
                    network, history = train_phase(training.phase_of(work, recipe, 1, force))
                    head = {name: weight.cpu().numpy() for name, weight in network.head.state_dict().items()}
                else:
                    (features, truth), (tune_features, tune_truth) = training.features_of(work, recipe, labels)
                    head = fit_probe(features, truth, labels, recipe.cfg, work.hardware().device)
                    scores = validation_scores(logits_of(head, tune_features)[:, : labels.kept], tune_truth[:, 0])
                    history = [{"phase": 1, "epoch": 0, "train_loss": None, **scores}]
            saved = heads.save(work.run_folder, recipe.key(1), head, history)
        summary = phases.first(
            saved.about["history"], recipe.cfg, recipe.photos, lambda: training.samples(work, recipe)
        )
        summary.closing.append(code_note(saved.about, "this head"))
        summary.made = saved
        return work.finished("probe", summary)


def finetune(
    cfg: Where = None,
    force: bool = False,
    augment: Callable[[Any], Any] | None = None,
    loss: Callable[[Any, Any], Any] | None = None,
) -> Summary:
    """Phase 2: train the last blocks too, then calibrate and save the model.

    `force` trains both phases again although nothing has changed. `augment` takes a batch of pixels,
    (photos, 3, size, size) from 0 to 1, and returns another. `loss` takes logits and soft targets, as
    F.cross_entropy does.
    """
    from .report import phases
    from .steps import runs, training
    from .steps.recipe import code_note
    from .train.phase import train_phase

    with opened(cfg) as work:
        training.check_backbones(work.cfg)
        recipe = training.recipe_of(work, split(work).made, augment=augment, loss=loss)
        info = None if force else runs.find(work.run_folder, recipe)
        if info is None:
            training.announce(work, recipe)
            head, about = probe(work, force).made
            with work.timed(f"{work.cfg.run}: phase 2"):
                network, history = train_phase(training.phase_of(work, recipe, 2, force, head))
            info = training.save_model(work, recipe, network, head, about["history"] + history)
        else:
            info = training.up_to_date(work, recipe, info)
        summary = phases.second(info, recipe.cfg, recipe.photos)
        summary.closing.append(code_note(info.about, "this model"))
        return work.finished("finetune", summary)


def evaluate(cfg: Where = None, on: Folder | None = None, model: Folder | None = None) -> Summary:
    """Score the model on its test photos, or `on` another source, and write the report.

    It trains only if there is no model, or if this call gives other training settings. `model` is any model's folder.
    """
    from .steps import evaluation, scoring

    if on:
        sources.check_is_there(Path(on).expanduser())
    if model and not isinstance(cfg, Work):
        with evaluation.beside(model, cfg) as (work, folder):
            return work.finished("evaluate", scoring.score(work, folder, on, []))

    with opened(cfg) as work:
        if on and "source" not in work.cfg.given | work.saved["settings"]:
            raise UserError(f"There is no trained model in {work.root}. `countrysense run` trains one.")
        if "finetune" not in work.done and evaluation.asks_to_train(work):
            finetune(work)
        notes = [] if "finetune" in work.done else evaluation.notes_on(work, lambda: split(work).made)
        return work.finished("evaluate", scoring.score(work, work.run_folder / "model", on, notes))
