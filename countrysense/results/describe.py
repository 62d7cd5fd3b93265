"""The summaries of the download, cleaning and split stages."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..config import Config
from ..data.cleaning import REASONS, lottery
from ..data.countries import code_of
from ..data.sources import CREDITS
from ..data.thumbs import Thumbs
from .sheets import ACROSS, Tile, sheet
from .summary import Section, Summary

NEAR_MISS = 0.8  # of the minimum


def tiles(photos: pd.DataFrame, thumbs: Thumbs, captions: Iterable[str]) -> list[Tile]:
    images = [None if thumbs.facts[name][0] else next(thumbs.images([name])) for name in photos.id]
    return list(zip(images, captions, strict=True))


def some(photos: pd.DataFrame, count: int) -> pd.DataFrame:
    """A fixed random choice."""
    return photos.iloc[np.argsort(lottery(photos.id))[:count]]


def _bars(counts: pd.DataFrame, minimum: int | None = None) -> bytes:
    from .plots import country_bars

    return country_bars(counts, minimum)


def _reading(scan: dict[str, Any], cfg: Config) -> list[str]:
    """What was made of the folder that its owner may not expect."""
    skipped = "; ".join(f"{what}: {n:,}" for what, n in scan["skipped"].items())
    unknown = [name for name in scan["table"].country.unique() if not code_of(name) and cfg.source != "demo"]
    return [
        f"Skipped: {skipped}." * bool(skipped),
        f"Not the name of a country, so a class of its own: {listed(unknown)}." * bool(unknown),
    ]


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def download(scan: dict[str, Any], thumbs: Thumbs, cfg: Config) -> Summary:
    photos = scan["table"]
    lines = [f"{len(photos):,} photos in {photos.country.nunique()} countries, read once into {cfg.work}."]

    def sample() -> bytes:
        shown = some(photos, 12)
        return sheet({"": tiles(shown, thumbs, shown.country)})

    counts = photos.country.value_counts().to_frame("photos")
    sections = [
        Section("A few photos", picture=sample),
        Section("Countries", picture=lambda: _bars(counts, cfg.min_images)),
    ]
    return Summary("Download", [*lines, *_reading(scan, cfg), CREDITS.get(cfg.source, "")], None, sections, photos)


def dropped_sheet(photos: pd.DataFrame, thumbs: Thumbs) -> bytes:
    """For a threshold, the worst photos and then the closest calls. For copies, each beside its match."""
    groups, by_path = {}, photos.set_index("path", drop=False)
    for reason in REASONS:
        rows = photos[photos.reason == reason]
        title = f"{reason}: {len(rows):,}"
        if reason in ("duplicate", "label_conflict"):
            pairs = {frozenset(pair): pair for pair in zip(rows.path, rows.duplicate_of, strict=True)}
            shown = by_path.loc[[path for pair in list(pairs.values())[:ACROSS] for path in pair]]
            title += ", each beside its match"
        elif reason in ("too_small", "too_dark", "too_bright", "blurry"):
            shown = rows.sort_values("value", ascending=reason != "too_bright")
            if len(shown) > 2 * ACROSS:
                shown, title = (
                    pd.concat([shown.head(ACROSS), shown.tail(ACROSS)]),
                    f"{title}; the worst, then the closest calls",
                )
        else:
            shown = some(rows, ACROSS)
        values = ["" if np.isnan(value) else f"{value:,.4g}" for value in shown.value]
        if len(rows):
            groups[title] = tiles(
                shown, thumbs, (f"{path}\n{value}" for path, value in zip(shown.path, values, strict=True))
            )
    return sheet(groups or {"Nothing was dropped.": []})


def _small(photos: pd.DataFrame) -> pd.Series:
    return photos[photos.reason == "small_country"].country.value_counts()


def too_few(photos: pd.DataFrame, cfg: Config) -> str:
    small = ", ".join(f"{name} has {count}" for name, count in _small(photos).head(3).items())
    advice = f"min_images is {cfg.min_images}, and {small}. Lower it with --min-images. " if small else ""
    return f"Fewer than two countries are left after cleaning. {advice}See {cfg.work}/clean/report.csv."


def clean(photos: pd.DataFrame, scan: dict[str, Any], thumbs: Thumbs, cfg: Config) -> Summary:
    kept, counts, small = photos[photos.reason == ""], photos.reason.value_counts(), _small(photos)
    lines = [
        f"Kept {len(kept):,} of {len(photos):,} photos, in {kept.country.nunique()} countries.",
        *_reading(scan, cfg),
    ]
    if len(near := small[small >= NEAR_MISS * cfg.min_images]):
        names = [*cfg.keep_countries, *near.index]
        lines.append(
            f"Just under the minimum of {cfg.min_images}: {', '.join(f'{name} ({n})' for name, n in near.items())}. "
            f"To keep them, add --keep-countries {shlex.join(names)} or, in a notebook, fill in keep_countries."
        )
    if kept.country.nunique() < 2:
        lines.append(too_few(photos, cfg))
    lines.append(
        f"{cfg.work}/clean has report.csv, with a row for each dropped photo, and dropped.jpg, which shows them."
    )
    table = pd.DataFrame(
        [(reason, counts[reason]) for reason in REASONS if reason in counts], columns=["reason", "photos"]
    )
    return Summary(
        "Cleaning", lines, table, [Section("What was dropped", picture=lambda: dropped_sheet(photos, thumbs))], photos
    )


def split(photos: pd.DataFrame, twins: pd.DataFrame, thumbs: Thumbs) -> Summary:
    counts = pd.crosstab(photos.country, photos.split)[["train", "val", "test"]]
    sizes, side = photos.group.value_counts(), photos.split.to_numpy()
    lines = [f"{sizes[sizes > 1].sum():,} photos may share a place. Their {(sizes > 1).sum():,} groups stay together."]
    if len(twins) and (apart := (side[twins.a] != side[twins.b]).sum()):
        lines.append(
            f"{apart:,} of {len(twins):,} look-alike pairs are apart, since joining them would swallow a country."
        )
    if untested := list(counts.index[(counts.val == 0) | (counts.test == 0)]):
        lines.append(f"Too few places for all three parts, so learnt but not fully tested: {', '.join(untested)}.")

    def pairs() -> bytes:
        chosen = twins.iloc[np.unique(np.linspace(0, len(twins) - 1, 9).astype(int))]
        shown = photos.iloc[chosen[["a", "b"]].to_numpy().ravel()]
        rows = zip(shown.path, shown.split, chosen.similarity.repeat(2), strict=True)
        return sheet(
            {"": tiles(shown, thumbs, (f"{path}\n{part}, similarity {alike:.2f}" for path, part, alike in rows))}
        )

    sections = [Section("The split", picture=lambda: _bars(counts))]
    if len(twins):
        sections.append(
            Section("Same place, other frame?", "Pairs side by side, from the most alike to the least.", None, pairs)
        )
    return Summary("Split", lines, counts.sum().rename("photos").reset_index(), sections, photos)
