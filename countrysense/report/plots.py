"""Charts, each returned as a PNG."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..console import one_line
from ..data import countries
from ..predict import calibration
from .summary import DPI

BLUE, ORANGE, GREEN, GREY = "#2563a8", "#d9731a", "#2f8f5b", "#9aa3b0"


def canvas(width: float, height: float, columns: int = 1, rows: int = 1) -> tuple[Figure, Any]:
    """In inches. Up to 5 wide, its text can still be read on a phone."""
    figure = Figure((width, height), dpi=DPI, layout="constrained")
    axes = figure.subplots(rows, columns, sharex=rows > 1)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", metadata={"Software": None})
    return buffer.getvalue()


def name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    short = [name if len(name) <= 24 else name[:23] + "…" for name in map(one_line, names)]
    axis.set_ticks(range(len(names)), short, parse_math=False, **style)  # a name with $ stays text


def country_bars(counts: pd.DataFrame, minimum: int | None = None) -> bytes:
    """A bar for each country (row), stacked by column, in panels of up to 42 countries."""
    counts = counts.loc[counts.sum(axis=1).sort_values(ascending=False, kind="stable").index]
    panels = min(3, -(-len(counts) // 42))
    rows = -(-len(counts) // panels)
    figure, _ = canvas(10 if panels > 1 else 5, 1.2 + 0.21 * rows, panels)
    for i, axes in enumerate(figure.axes):
        part, left = counts.iloc[i * rows : (i + 1) * rows], 0
        for name, colour in zip(part, (BLUE, ORANGE, GREEN), strict=False):
            bars = axes.barh(range(len(part)), part[name], left=left, color=colour, label=name)
            left = left + part[name]
        axes.bar_label(bars, [f"{total:,}" for total in part.sum(axis=1)], padding=2, fontsize=8)
        name_ticks(axes.yaxis, list(part.index), fontsize=9)
        axes.set(
            xlabel="photos, own scale" if panels > 1 else "photos",
            ylim=(rows - 0.4, -0.6),
            xlim=(0, 1.15 * max(part.sum(axis=1).max(), minimum or 0)),
        )
        if minimum:
            axes.axvline(minimum, color=GREY, linestyle="--", label="minimum")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return png(figure)


def curves(history: list[dict[str, Any]]) -> bytes:
    """Phase 1 ends at epoch 0, where phase 2 begins."""
    table = pd.DataFrame(history).astype(float)
    first = table.phase == 1
    table["epoch"] -= first * table.epoch[first].max() if first.any() else 0
    best = table.loc[history.index(calibration.best_epoch(history))]
    figure, (loss, brier, top1) = canvas(5, 6.2, rows=3)
    panels = {
        "val_loss": (loss, "Loss"),
        "val_brier": (brier, "Validation Brier score"),
        "val_top1": (top1, "Validation top-1"),
    }
    for phase, part in table.groupby("phase"):
        hidden = "" if phase == best.phase else "_"  # the legend skips labels that start so
        loss.plot(part.epoch, part.train_loss, "o-", color=GREY, label=f"{hidden}training")
        for name, (axes, _) in panels.items():
            axes.plot(part.epoch, part[name], "o-", color=BLUE, label=f"{hidden}validation")
    for name, (axes, title) in panels.items():
        axes.plot(best.epoch, best[name], "*", color=ORANGE, markersize=16, label="saved")
        axes.set_title(title, fontsize=11)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    top1.yaxis.set_major_formatter(PercentFormatter(1))
    top1.set_xlabel("epoch (phase 1 ends at 0)")
    figure.legend(*loss.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return png(figure)


def confusion(matrix: np.ndarray, names: Sequence[str]) -> bytes:
    order, count = countries.by_geography(names), len(names)
    shares = (matrix / matrix.sum(1, keepdims=True).clip(1))[np.ix_(order, order)]
    side = min(24, max(5, 2.2 + 0.2 * count))
    figure, axes = canvas(side, side)
    axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1))  # the square root shows rare mistakes
    name_ticks(axes.xaxis, [names[i] for i in order], rotation=90, fontsize=10)
    name_ticks(axes.yaxis, [names[i] for i in order], fontsize=10)
    for row, column in np.argwhere(shares >= (0.005 if count <= 20 else 0.05)):
        value = shares[row, column]
        style = {"fontsize": 9 if count <= 12 else 7.5, "color": "white" if value > 0.4 else "black"}
        axes.text(column, row, f"{100 * value:.0f}", ha="center", va="center", **style)
    for line in np.arange(4.5, count - 1, 5) if count > 20 else ():
        axes.axhline(line, color=GREY, linewidth=0.4)
        axes.axvline(line, color=GREY, linewidth=0.4)
    axes.set(xlabel="the model's guess", ylabel="true country", title="% of each country's photos")
    return png(figure)


def reliability(before: np.ndarray, after: np.ndarray, right: np.ndarray) -> bytes:
    figure, axes = canvas(5, 4.4)
    axes.plot([0, 1], [0, 1], "--", color=GREY, label="perfect")
    for stated, name, colour in ((before, "before the temperature", ORANGE), (after, "after", BLUE)):
        said, true, _ = calibration.reliability(stated, right).T
        axes.plot(
            said, true, "o-", color=colour, label=f"{name}: error {calibration.calibration_error(stated, right):.3f}"
        )
    axes.set(xlabel="probability that the model states", ylabel="share of those photos that it gets right")
    axes.legend(frameon=False)
    return png(figure)


def recall_bars(recalls: pd.DataFrame, margins: pd.DataFrame) -> bytes:
    """A panel for each column. The margins are those of each method's gain over softmax."""
    figure, panels = canvas(10, 4, recalls.shape[1])
    for axes, name in zip(panels, recalls, strict=True):
        ranked = recalls[name].sort_values()
        colours = [ORANGE if method == "softmax" else BLUE for method in ranked.index]
        bars = axes.barh(ranked.index, ranked, xerr=margins[name][ranked.index], color=colours, capsize=3)
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.axvline(ranked["softmax"], color=ORANGE, linestyle="--", linewidth=1)
        axes.margins(x=0.12)
        axes.set(title=f"At {name}", xlabel="recall, %")
    return png(figure)


def so_far(losses: dict[int, float], steps: int, history: Sequence[dict[str, Any]]) -> bytes:
    """Training that is still running."""
    figure, (loss, top1) = canvas(7, 2.6, columns=2)
    loss.plot(list(losses), list(losses.values()), color=GREY)
    loss.set(title="Loss of each batch", xlabel="step", xlim=(0, steps))
    top1.plot([epoch["epoch"] for epoch in history], [epoch["val_top1"] for epoch in history], "o-", color=BLUE)
    top1.set(title="Validation top-1", xlabel="epoch")
    top1.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (loss, top1):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return png(figure)
