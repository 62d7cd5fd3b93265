"""Maps of countries, each with a value, zoomed to those that have one. They need no network."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..data import borders
from ..data.countries import code_of
from .plots import ORANGE, png
from .summary import DPI

BLUES = ListedColormap(colormaps["Blues"](np.linspace(0.15, 1, 256)))  # its palest still differs from no value
LAND, COAST = "#ebebe8", "#9aa3b0"
REACH = np.array([16, 9])  # degrees around a country's centre that the view takes in, so Siberia does not widen Europe
Box = tuple[float, float, float, float]


def by_code(values: Mapping[str, float]) -> dict[str, float]:
    return {code: value for name, value in values.items() if (code := code_of(name)) in borders.centres() and code}


def view_of(codes: Iterable[str]) -> Box:
    """West, south, east and north."""
    mainland: dict[str, np.ndarray] = {}
    for code, ring in borders.outlines():
        mainland.setdefault(code, ring)
    corners = []
    for code in codes:
        centre = np.array(borders.centres()[code])
        corners += [centre, *np.clip([mainland[code].min(0), mainland[code].max(0)], centre - REACH, centre + REACH)]
    if not corners:
        return -180, -58, 180, 80
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    margin = np.maximum(0.06 * (high - low), (np.array([14, 8]) - (high - low)) / 2)
    (west, south), (east, north) = low - margin, high + margin
    return max(west, -180), max(south, -90), min(east, 180), min(north, 85)


def stretch(view: Box) -> float:
    """How much longer a degree of latitude is than one of longitude there."""
    return 1 / math.cos(math.radians(min(60, abs(view[1] + view[3]) / 2)))


def draw(axes: Any, values: Mapping[str, float], scale: ScalarMappable, view: Box) -> None:
    """`values` are by code. A country too small to see gets a dot."""
    west, south, east, north = view
    detail = (east - west) / 1000
    rings, colours, seen = [], [], set()
    for code, ring in borders.outlines():
        low, high = ring.min(0), ring.max(0)
        size = (high - low).max()
        if size > 2 * detail and low[0] < east and high[0] > west and low[1] < north and high[1] > south:
            cells = np.round(ring / detail)
            rings.append(ring[np.append(True, (cells[1:] != cells[:-1]).any(axis=1))])
            colours.append(scale.to_rgba(np.array(values[code])) if code in values else LAND)
            if size > 12 * detail:
                seen.add(code)
    axes.add_collection(PolyCollection(rings, facecolors=colours, edgecolors=COAST, linewidths=0.25))
    for code in sorted(set(values) - seen):
        colour = scale.to_rgba(np.array(values[code]))
        axes.plot(
            *borders.centres()[code], "o", color=colour, markersize=4.5, markeredgecolor="#333", markeredgewidth=0.4
        )
    axes.set(xlim=(west, east), ylim=(south, north), aspect=stretch(view), xticks=[], yticks=[])
    axes.spines[:].set_color(COAST)


def _figure(values: Mapping[str, float], norm: Normalize, label: str, also: Sequence[str] = ()) -> tuple[Any, Any, Any]:
    view, scale = view_of([*values, *also]), ScalarMappable(norm, BLUES)
    shape = (view[3] - view[1]) * stretch(view) / (view[2] - view[0])
    width = 9 if shape < 0.55 and len(values) > 20 else 5
    figure = Figure((width, min(6, width * shape) + 0.8), dpi=DPI, layout="constrained")
    axes = figure.subplots()
    draw(axes, values, scale, view)
    return (
        figure,
        axes,
        figure.colorbar(scale, ax=axes, location="bottom", label=label, shrink=0.7, aspect=30, pad=0.03),
    )


def photos_by_country(counts: Mapping[str, float]) -> bytes:
    values = by_code(counts)
    least, most = min(values.values(), default=1), max(values.values(), default=1)
    figure, _, bar = _figure(values, LogNorm(least, most) if most > 30 * least else Normalize(0, most), "photos")
    bar.ax.xaxis.set_major_formatter("{x:,.0f}")
    return png(figure)


def accuracy(shares: Mapping[str, float], confusions: Iterable[Sequence[str]]) -> bytes:
    """An arrow runs from the true country to the one that it was taken for."""
    pairs = [list(by_code(dict.fromkeys(pair, 0.0))) for pair in confusions]
    ends = [code for pair in pairs for code in pair]
    figure, axes, bar = _figure(by_code(shares), Normalize(0, 1), "photos guessed right", ends)
    bar.ax.xaxis.set_major_formatter(PercentFormatter(1))
    style = {"arrowstyle": "-|>", "color": ORANGE, "linewidth": 1.6, "connectionstyle": "arc3,rad=0.3"}
    outline = [patheffects.withStroke(linewidth=3, foreground="white")]
    for pair in pairs:
        if len(pair) == 2:
            start, end = (borders.centres()[code] for code in pair)
            axes.annotate("", end, start, arrowprops=style | {"path_effects": outline, "shrinkA": 0, "shrinkB": 0})
    return png(figure)
