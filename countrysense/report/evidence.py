"""The picture of one prediction's evidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from PIL import Image

from ..console import one_line
from ..data import countries
from ..predict.decide import Decision
from ..predict.prediction import Prediction
from . import maps
from .plots import BLUE, name_ticks, png

TITLES: dict[str, dict[str, Any]] = {
    "en": {
        "photo": "The photo",
        "heat": "Patches that spoke for {best}",
        "key": ["a little", "most"],
        "signs": "The marked signs speak for {countries}.",
        "no_signs": "The marked signs speak for no country in particular.",
        "moved": "With them, {best} goes from {before:.0%} to {after:.0%}.",
        "top": "The likeliest countries",
        "similar": "The most similar training photos",
    },
    "et": {
        "photo": "Foto",
        "heat": "Pildiosad, mis toetasid pakkumist „{best}“",
        "key": ["veidi", "enim"],
        "signs": "Märgitud siltide järgi sobib: {countries}.",
        "no_signs": "Märgitud sildid ei viita ühelegi kindlale riigile.",
        "moved": "{best}: siltideta {before:.0%}, siltidega {after:.0%}.",
        "top": "Tõenäolisimad riigid",
        "similar": "Sarnaseimad treeningfotod",
    },
}


def _mark_signs(axes: Any, image: Image.Image, result: Prediction) -> str:
    """Frames each sign, and gives the caption."""
    assert result.marks
    titles, marks = TITLES[result.lang], result.marks
    for left, top, right, bottom in np.array(marks.boxes).reshape(-1, 4) * (image.size * 2):
        for colour, width in (("black", 3), ("cyan", 1.5)):
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, lw=width))
    favoured = titles["signs" if marks.speak_for else "no_signs"].format(countries=", ".join(marks.speak_for[:4]))
    moved = titles["moved"].format(best=result.top[0]["country"], before=marks.before, after=marks.after)
    return one_line(f"{favoured} {moved}")


def draw(
    result: Prediction,
    image: Image.Image,
    heat: np.ndarray,
    decision: Decision,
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
    if result.marks:
        rows[0].supxlabel(_mark_signs(plain, image, result), fontsize=10, parse_math=False, wrap=True)

    values = maps.by_code(dict(zip(decision.names, decision.chances.tolist(), strict=True)))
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
