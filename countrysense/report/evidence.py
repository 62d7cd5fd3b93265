"""The picture of one prediction's evidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image

from ..console import one_line
from ..data import countries
from ..predict.prediction import Prediction
from . import maps
from .plots import BLUE, name_ticks, png

TITLES: dict[str, dict[str, Any]] = {
    "en": {
        "photo": "The photo",
        "heat": "Patches that spoke for {best}",
        "key": ["a little", "most"],
        "top": "The likeliest countries",
        "similar": "The most similar training photos",
    },
    "et": {
        "photo": "Foto",
        "heat": "Lapid, mis toetasid pakkumist {best}",
        "key": ["veidi", "enim"],
        "top": "Tõenäolisimad riigid",
        "similar": "Sarnaseimad treeningfotod",
    },
}


def draw(
    result: Prediction,
    image: Image.Image,
    heat: np.ndarray,
    chances: dict[str, float],
    similar: Sequence[tuple[Image.Image, str]],
) -> bytes:
    titles, is_panorama = TITLES[result.lang], image.width > 2.5 * image.height
    heights = [3.4, 3.2, 1.9] if similar else [3.4, 3.2]
    figure = Figure((10, sum(heights) + 0.5), dpi=100, layout="constrained")
    figure.suptitle(one_line(result.verdict), parse_math=False, wrap=True, fontsize=13)
    rows: Any = figure.subfigures(len(heights), height_ratios=heights)

    plain, marked = rows[0].subplots(2, 1) if is_panorama else rows[0].subplots(1, 2)
    plain.imshow(image)
    plain.set_title(titles["photo"], fontsize=11)
    marked.imshow(image.convert("L"), cmap="gray", vmin=0, vmax=255)
    marked.imshow(heat, cmap="autumn", alpha=0.8 * np.sqrt(heat), vmin=0, vmax=1)
    marked.set_title(one_line(titles["heat"].format(best=result.top[0]["country"])), fontsize=11, parse_math=False)
    key = rows[0].colorbar(ScalarMappable(Normalize(0, 1), "autumn"), ax=marked, shrink=0.6, pad=0.02)
    key.set_ticks([0, 1], labels=titles["key"])
    for axes in (plain, marked):
        axes.set_axis_off()

    values = maps.by_code(chances)
    panels = rows[1].subplots(1, 2 if values else 1, squeeze=False)[0]
    bars, top = panels[0], [entry["probability"] for entry in result.top]
    bars.bar_label(bars.barh(range(len(top)), top, color=BLUE), [f"{share:.0%}" for share in top], padding=2)
    name_ticks(bars.yaxis, [entry["country"] for entry in result.top])
    bars.set(xlim=(0, 1.1), xticks=[], ylim=(len(top) - 0.5, -0.5))
    bars.set_title(titles["top"], fontsize=11)
    bars.spines[["top", "right", "bottom"]].set_visible(False)
    if values:
        likeliest = sorted(values, key=lambda code: -values[code])[:5]
        concerned = [code for code in likeliest if values[code] >= values[likeliest[0]] / 20]
        scale = ScalarMappable(PowerNorm(0.5, 0, 1), maps.BLUES)
        shown = {code: share for code, share in values.items() if share >= 0.01}
        maps.draw(panels[1], shown, scale, maps.view_of(concerned))
        rows[1].colorbar(scale, ax=panels[1], shrink=0.6, ticks=[0.01, 0.1, 0.5, 1], format=PercentFormatter(1, 0))

    if similar:
        rows[2].suptitle(titles["similar"], fontsize=11)
        for axes, (photo, country) in zip(rows[2].subplots(1, len(similar), squeeze=False)[0], similar, strict=True):
            axes.imshow(photo)
            axes.set_title(one_line(countries.translate(country, result.lang)), fontsize=10, parse_math=False)
            axes.set_axis_off()
    figure.supxlabel(one_line(result.model), fontsize=8, color="#5b6472", parse_math=False, wrap=True)
    return png(figure)
