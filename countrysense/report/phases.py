"""The summaries of the two phases of training."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ..config import Settings
from ..data.downloads import CREDITS
from ..predict.calibration import best_epoch
from ..predict.folder import ModelInfo
from . import plots
from .describe import in_sets
from .summary import Section, Summary, Tile, percent

TERMS = (
    "An epoch is one pass over the training photos. Top-1 is the share of photos whose first guess is right. The "
    "Brier score is the squared distance from the probabilities to the truth: 0 is perfect, and lower is better."
)
CURVES = (
    "The loss is what training makes smaller. If it falls on training photos while it rises on validation photos, the "
    "model is memorising."
)


def _summary(phase: int, history: list[dict[str, Any]], cfg: Settings, photos: pd.DataFrame) -> Summary:
    own = [epoch for epoch in history if epoch["phase"] == phase]
    best, validation = best_epoch(own), ((photos.split == "val") & ~photos.small).sum()
    lines = [
        f"Top-1 is {percent(best['val_top1'])} on {photos.tunes.sum():,} of the {validation:,} validation photos. "
        "Only that half guides training; the error budget is later proved on all of them."
    ]
    summary = Summary(f"Phase {phase} of {cfg.run}", lines, metrics=dict(best))
    if len(own) > 1:
        rows = [(epoch["epoch"], f"{epoch['val_brier']:.3f}", percent(epoch["val_top1"])) for epoch in own]
        summary.table, summary.terms = pd.DataFrame(rows, columns=["epoch", "Brier score", "top-1"]), TERMS
        summary.sections.append(Section("Training curves", CURVES, picture=lambda: plots.curves(history)))
    if cfg.source == "demo":
        summary.closing.append(CREDITS["demo"])
    return summary


def first(
    history: list[dict[str, Any]], cfg: Settings, photos: pd.DataFrame, samples: Callable[[], list[Tile]]
) -> Summary:
    summary = _summary(1, history, cfg, photos)
    text = "A photo, then three of the squares that a step may take from it. Nothing is mirrored."
    if cfg.keep_patches < 1 and cfg.drop_early:
        text += " To save time, the pale patches are left out of that step."
    elif cfg.keep_patches < 1:
        text += (
            " The frozen blocks see the whole square. To save time, only the clear patches go on into the "
            f"{cfg.blocks} blocks that learn, though by then each has collected clues from the pale ones."
        )
    summary.sections.append(Section("What phase 2 will see", text, tiles=lambda: in_sets(samples())))
    return summary


def second(info: ModelInfo, cfg: Settings, photos: pd.DataFrame) -> Summary:
    summary = _summary(2, info.about["history"], cfg, photos)
    saved, rival = summary.metrics["epoch"], info.about["best_probe"]
    where = f"{cfg.work}/{cfg.run}/model"
    if saved == 0:
        summary.lines.append(f"Fine-tuning did not help: no epoch beat phase 1, so that is what is saved in {where}.")
    else:
        summary.lines.append(f"Epoch {saved} has the lowest Brier score there, and is saved in {where}.")
    summary.lines.append(
        f"Epoch 0 is phase 1, which is held back on purpose. The best linear probe scores {percent(rival['val_top1'])} "
        f"there, with a Brier score of {rival['val_brier']:.3f}."
    )
    return summary


def with_patches(pixels: np.ndarray, patches: np.ndarray, patch: int) -> Image.Image:
    """(3, size, size) pixels, pale outside the given patches."""
    grid = pixels.shape[1] // patch
    kept = np.isin(np.arange(grid**2), patches).reshape(grid, grid).repeat(patch, 0).repeat(patch, 1)
    shown = np.where(kept, pixels, 0.6 + 0.4 * pixels)
    return Image.fromarray((255 * shown.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0))
