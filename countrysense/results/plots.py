"""Charts, each returned as a PNG."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from ..data import countries
from ..model import trust

BLUE, ORANGE, GREEN, GREY = "#2563a8", "#d9731a", "#2f8f5b", "#9aa3b0"


def canvas(width: float, height: float, columns: int = 1) -> tuple[Figure, Any]:
    figure = Figure((width, height), dpi=100, layout="constrained")
    axes = figure.subplots(1, columns)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", metadata={"Software": None})
    return buffer.getvalue()


def _labels(axis: Any, names: Sequence[str], **style: Any) -> None:
    short = [name if len(name) <= 24 else name[:23] + "…" for name in names]
    axis.set_ticks(range(len(names)), short, parse_math=False, **style)  # a name with $ stays text


def country_bars(counts: pd.DataFrame, minimum: int | None = None) -> bytes:
    """A bar for each country (row), stacked by column, in panels of up to 42 countries."""
    counts = counts.loc[counts.sum(axis=1).sort_values(ascending=False, kind="stable").index]
    panels = min(3, -(-len(counts) // 42))
    rows = -(-len(counts) // panels)
    figure, _ = canvas(10 if panels > 1 else 7, 1.2 + 0.21 * rows, panels)
    for i, axes in enumerate(figure.axes):
        part, left = counts.iloc[i * rows : (i + 1) * rows], 0
        for name, colour in zip(part, (BLUE, ORANGE, GREEN), strict=False):
            bars = axes.barh(range(len(part)), part[name], left=left, color=colour, label=name)
            left = left + part[name]
        axes.bar_label(bars, [f"{total:,}" for total in part.sum(axis=1)], padding=2, fontsize=8)
        _labels(axes.yaxis, list(part.index), fontsize=9)
        axes.set(
            xlabel="photos" + ", own scale" * (panels > 1),
            ylim=(rows - 0.4, -0.6),
            xlim=(0, 1.15 * part.sum(axis=1).max()),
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
    best = table.loc[history.index(trust.best_epoch(history))]
    figure, (loss, brier, top1) = canvas(11, 3.4, 3)
    panels = {
        "val_loss": (loss, "Loss"),
        "val_brier": (brier, "Validation Brier score"),
        "val_top1": (top1, "Validation top-1"),
    }
    for phase, part in table.groupby("phase"):
        hidden = "" if phase == best.phase else "_"  # the legend skips labels that start so
        loss.plot(part.epoch, part.train_loss, "o-", color=GREY, label=f"{hidden}training, with smoothed labels")
        for name, (axes, _) in panels.items():
            axes.plot(part.epoch, part[name], "o-", color=BLUE, label=f"{hidden}validation")
    for name, (axes, title) in panels.items():
        axes.plot(best.epoch, best[name], "*", color=ORANGE, markersize=16, label="saved")
        axes.set(title=title, xlabel="epoch (phase 1 ends at 0)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    top1.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*loss.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return png(figure)


def confusion(matrix: np.ndarray, names: Sequence[str]) -> bytes:
    order, count = countries.by_geography(names), len(names)
    shares = (matrix / matrix.sum(1, keepdims=True).clip(1))[np.ix_(order, order)]
    side = min(24, max(6, 2.5 + 0.2 * count))
    figure, axes = canvas(side + 0.6, side)
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1))  # the square root shows rare mistakes
    _labels(axes.xaxis, [names[i] for i in order], rotation=90, fontsize=10)
    _labels(axes.yaxis, [names[i] for i in order], fontsize=10)
    for row, column in np.argwhere(shares >= (0.005 if count <= 20 else 0.05)):
        value = shares[row, column]
        style = {"fontsize": 10 if count <= 20 else 6.5, "color": "white" if value > 0.4 else "black"}
        axes.text(column, row, f"{100 * value:.0f}", ha="center", va="center", **style)
    for line in np.arange(4.5, count - 1, 5) if count > 20 else ():
        axes.axhline(line, color=GREY, linewidth=0.4)
        axes.axvline(line, color=GREY, linewidth=0.4)
    axes.set(xlabel="the model's guess", ylabel="true country", title="% of each country's photos")
    figure.colorbar(image, shrink=0.5, format=PercentFormatter(1, 0), ticks=[0, 0.05, 0.25, 0.5, 1])
    return png(figure)


def reliability(before: np.ndarray, after: np.ndarray, right: np.ndarray) -> bytes:
    figure, axes = canvas(5.4, 4.6)
    axes.plot([0, 1], [0, 1], "--", color=GREY, label="perfect")
    for stated, name, colour in ((before, "before", ORANGE), (after, "after", BLUE)):
        said, true, _ = trust.reliability(stated, right).T
        axes.plot(said, true, "o-", color=colour, label=f"{name}: error {trust.calibration_error(stated, right):.3f}")
    axes.set(xlabel="probability that the model states", ylabel="share of those photos that it gets right")
    axes.legend(frameon=False)
    return png(figure)


def recall_bars(recalls: pd.DataFrame) -> bytes:
    figure, panels = canvas(10, 3.8, recalls.shape[1])
    for axes, name in zip(panels, recalls, strict=True):
        ranked = recalls[name].sort_values()
        colours = [ORANGE if method == "softmax" else BLUE for method in ranked.index]
        axes.bar_label(axes.barh(ranked.index, ranked, color=colours), fmt="%.1f", padding=2)
        axes.set(title=f"At {name}", xlabel="recall, %")
    return png(figure)


def evidence(
    title: str, image: Image.Image, heat: np.ndarray, top: dict[str, float], similar: Sequence[tuple[Image.Image, str]]
) -> bytes:
    figure = Figure((11, 5.6 if similar else 3.5), dpi=100, layout="constrained")
    rows = figure.subfigures(2 if similar else 1, squeeze=False, height_ratios=[3, 2] if similar else None)[:, 0]
    figure.suptitle(title, parse_math=False, wrap=True)
    plain, marked, bars = rows[0].subplots(1, 3, width_ratios=[4, 4, 3])
    plain.imshow(image)
    marked.imshow(image.convert("L"), cmap="gray", vmin=0, vmax=255)
    marked.imshow(heat, cmap="autumn", alpha=0.8 * np.sqrt(heat), vmin=0, vmax=1)
    plain.set_title("The photo", fontsize=11)
    marked.set_title("Patches that spoke for the top guess", fontsize=11)
    bars.bar_label(
        bars.barh(range(len(top)), list(top.values()), color=BLUE), [f"{p:.0%}" for p in top.values()], padding=2
    )
    _labels(bars.yaxis, list(top))
    bars.set(xlim=(0, 1.2), xticks=[], ylim=(len(top) - 0.5, -0.5))
    bars.spines[["top", "right", "bottom"]].set_visible(False)
    if similar:
        rows[1].suptitle("The most similar training photos", fontsize=11)
        for axes, (photo, country) in zip(rows[1].subplots(1, len(similar), squeeze=False)[0], similar, strict=True):
            axes.imshow(photo)
            axes.set_title(country, fontsize=10, parse_math=False)
    for axes in set(figure.axes) - {bars}:
        axes.set_axis_off()
    return png(figure)
