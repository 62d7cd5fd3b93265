"""The summaries of the download, cleaning and split stages."""

import shlex
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from .. import console
from ..config import Settings
from ..console import counted, listed, option
from ..data.cleaning import REASONS, given_parts, some
from ..data.countries import code_of
from ..data.downloads import CREDITS
from ..data.sources import Source
from ..data.thumbs import Thumbs
from .sheets import ACROSS, sheet
from .summary import Section, Summary, Tile

NEAR_MISS = 0.8  # of the minimum
COPIES = ("duplicate", "label_conflict")
MEANINGS = {
    "missing": "the table names a photo that is not there",
    "no_label": "it has no country and no position",
    "bad_coordinates": "its latitude or longitude is impossible",
    "no_country": "its position is on the open sea",
    "corrupt": "the file is damaged or cut short",
    "too_large": "past the limit on size",
    "hdr": "an HDR picture; save it as an ordinary JPEG",
    "too_small": "under min_side",
    "too_dark": "under min_brightness",
    "too_bright": "over max_brightness",
    "blurry": "under min_sharpness",
    "label_conflict": "the same picture has two countries",
    "duplicate": "a copy of a picture that is kept",
    "small_country": "its country has fewer photos than min_images",
    "over_cap": "its country has more photos than max_images",
}
VALUES = {  # what the number under a dropped photo is
    "too_large": "{:,.0f} pixels",
    "too_small": "shorter side {:,.0f} px",
    "too_dark": "brightness {:.1f}",
    "too_bright": "brightness {:.1f}",
    "blurry": "sharpness {:.1f}",
    "small_country": "one of {:,.0f} photos",
    "over_cap": "one of {:,.0f} photos",
}


def tiles(photos: pd.DataFrame, thumbs: Thumbs, captions: Iterable[str]) -> list[Tile]:
    images = [next(thumbs.images([name])) if thumbs.has_picture(name) else None for name in photos.id]
    return list(zip(images, captions, strict=True))


def in_sets(found: list[Tile], size: int = 1) -> list[list[Tile]]:
    return [found[start : start + size] for start in range(0, len(found), size)]


def _bars(counts: pd.DataFrame, minimum: int | None = None) -> bytes:
    from .plots import country_bars

    return country_bars(counts, minimum)


def _map(counts: pd.Series) -> bytes:
    from .maps import photos_by_country

    return photos_by_country(counts.to_dict())


def _reading(source: Source, cfg: Settings) -> list[str]:
    """What was made of the source that its owner may not expect."""
    lines = [] if cfg.source in CREDITS else list(source.notes)
    if source.skipped:
        lines.append(f"Skipped: {'; '.join(f'{what}: {count:,}' for what, count in source.skipped.items())}.")
    unknown = [name for name in source.photos.country.unique() if name and not code_of(name)]
    if unknown and cfg.source != "demo":
        lines.append(f"Not the name of a country, so a class of its own: {listed(unknown)}.")
    return lines


def download(source: Source, thumbs: Thumbs, cfg: Settings) -> Summary:
    photos = source.photos[source.photos.problem == ""]
    counts = photos.country.value_counts()
    lines = [f"{len(photos):,} photos in {len(counts)} countries, read once into {cfg.work}."]
    if unread := len(source.photos) - len(photos):
        lines.append(f"{unread:,} more have no file or no country; cleaning lists them.")

    def sample() -> list[list[Tile]]:
        shown = some(photos[photos.id.map(thumbs.is_final)], 12)
        return in_sets(tiles(shown, thumbs, shown.country))

    sections = [Section("A few photos", tiles=sample)]
    if any(map(code_of, counts.index)):
        sections.append(Section("Where they are from", picture=lambda: _map(counts)))
    text = "Cleaning drops a country that ends under the dashed line."
    sections.append(Section("Countries", text, picture=lambda: _bars(counts.to_frame("photos"), cfg.min_images)))
    lines += [*_reading(source, cfg), CREDITS.get(cfg.source, "")]
    return Summary("Download", lines, None, sections, source.photos)


def _dropped(photos: pd.DataFrame, reason: str, thumbs: Thumbs) -> tuple[str, list[Tile]]:
    """For a threshold, the worst photos and then the closest calls. For copies, each beside its match."""
    rows, order = photos[photos.reason == reason], ""
    matched = rows[rows.duplicate_of != ""]
    if len(matched):
        pairs = {frozenset(pair): pair for pair in zip(matched.path, matched.duplicate_of, strict=True)}
        paths = [path for pair in list(pairs.values())[:ACROSS] for path in pair]
        shown, order = photos.set_index("path", drop=False).loc[paths], "each beside its match"
    elif reason in ("too_small", "too_dark", "too_bright", "blurry"):
        shown = rows.sort_values("value", ascending=reason != "too_bright")
        if len(shown) > 2 * ACROSS:
            shown, order = pd.concat([shown.head(ACROSS), shown.tail(ACROSS)]), "the worst, then the closest calls"
    else:
        shown = some(rows[~rows.glanced] if not rows.glanced.all() else rows, ACROSS)
    captions = []
    for photo in shown.itertuples():
        value = "" if np.isnan(photo.value) else VALUES.get(reason, "").format(photo.value)
        if reason in COPIES:
            value = "dropped" if photo.reason in COPIES else "the better copy"
        captions.append(f"{photo.path}\n{value}")
    return order, tiles(shown, thumbs, captions)


def dropped_sheet(photos: pd.DataFrame, thumbs: Thumbs) -> bytes:
    groups, counts = {}, photos.reason.value_counts()
    for reason in filter(counts.get, REASONS):
        order, shown = _dropped(photos, reason, thumbs)
        groups[f"{reason}: {counts[reason]:,}{'; ' if order else ''}{order}"] = shown
    return sheet(groups or {"Nothing was dropped.": []})


def _small(photos: pd.DataFrame) -> pd.Series:
    return photos[photos.reason == "small_country"].country.value_counts()


def too_few(photos: pd.DataFrame, cfg: Settings) -> str:
    text, small = "Fewer than two countries are left after cleaning.", _small(photos)
    if len(small):
        sizes = ", ".join(f"{name} has {count}" for name, count in small.head(3).items())
        lower = option("min_images", int(small.head(2).min()))
        text += f" min_images is {cfg.min_images}, and {sizes}. Lower it with {lower}."
    return f"{text} See {cfg.work}/clean/report.csv."


def clean(photos: pd.DataFrame, source: Source, thumbs: Thumbs, cfg: Settings) -> Summary:
    kept, counts, small = photos[photos.reason == ""], photos.reason.value_counts(), _small(photos)
    lines = [f"Kept {len(kept):,} of {len(photos):,} photos, in {kept.country.nunique()} countries."]
    lines += _reading(source, cfg)
    near = small[small >= NEAR_MISS * cfg.min_images]
    if len(near):
        names = [*cfg.keep_countries, *near.index]
        way = option("keep_countries", shlex.join(names) if console.on_command_line else ", ".join(names))
        sizes = ", ".join(f"{name} ({count})" for name, count in near.items())
        lines.append(f"Just under the minimum of {cfg.min_images}: {sizes}. To keep them, add {way}.")
    if kept.country.nunique() < 2:
        lines.append(too_few(photos, cfg))
    lines.append(f"{cfg.work}/clean has report.csv, with a row for each dropped photo, and dropped.jpg to show them.")

    def shown(reason: str) -> list[list[Tile]]:
        order, found = _dropped(photos, reason, thumbs)
        return in_sets(found, 2 if "match" in order else 1)

    reasons = list(filter(counts.get, REASONS))
    table = pd.DataFrame({"reason": reasons, "photos": counts[reasons].tolist()})
    table["meaning"] = [MEANINGS[reason] for reason in reasons]
    sections = [Section(f"{reason}: {MEANINGS[reason]}", tiles=partial(shown, reason)) for reason in reasons]
    return Summary("Cleaning", lines, table, sections, photos)


def crossing(photos: pd.DataFrame, twins: pd.DataFrame) -> pd.DataFrame:
    """The twins that lie in two parts of the split."""
    one, other = photos.iloc[twins.a], photos.iloc[twins.b]
    table = pd.DataFrame({"path": one.path.to_numpy(), "split": one.split.to_numpy()})
    table = table.assign(twin_path=other.path.to_numpy(), twin_split=other.split.to_numpy())
    return table.assign(similarity=twins.similarity.to_numpy())[table.split != table.twin_split]


def _leaks(photos: pd.DataFrame, twins: pd.DataFrame, is_given: bool) -> str:
    apart = counted(len(crossing(photos, twins)), "pair")
    if is_given:
        parts = photos.groupby("group").split.transform("nunique")
        if at_risk := ((parts > 1) & (photos.split == "test")).sum():
            return (
                f"The source's own split leaks: {counted(at_risk, 'test photo')} may show a place that is in another "
                "part too, which can flatter the score. twins.csv lists the look-alikes that cross its line "
                f"({apart}), and {option('resplit')} splits anew."
            )
    if len(crossing(photos, twins)):
        return (
            f"Of {counted(len(twins), 'pair')} of look-alike photos, the split parts {apart}, "
            "which can flatter the score a little. twins.csv lists them."
        )
    return ""


def split(dealt: pd.DataFrame, twins: pd.DataFrame, cleaned: pd.DataFrame, thumbs: Thumbs, cfg: Settings) -> Summary:
    photos, small = dealt[~dealt.small].drop(columns="small"), dealt[dealt.small]
    counts = pd.crosstab(photos.country, photos.split)[["train", "val", "test"]]
    sizes, given = photos.group.value_counts(), set(given_parts(cleaned[cleaned.reason == ""], cfg)) - {""}
    lines = ["No two photos seem to show one place."]
    if (sizes > 1).any():
        lines = [f"{sizes[sizes > 1].sum():,} photos may share a place, in {counted((sizes > 1).sum(), 'group')}."]
        lines[0] += "" if given else " A group stays in one part."
    if given:
        lines.append(f"The source's own parts are kept: {', '.join(part for part in counts if part in given)}.")
        if lacking := [part for part in ("val", "test") if part not in given]:
            lines[-1] += f" Taken from its training photos: {', '.join(lacking)}."
    leaks = _leaks(photos, twins, bool(given))
    lines.append(leaks)
    if untested := list(counts.index[((counts.val == 0) | (counts.test == 0)) & (counts.train > 0)]):
        lines.append(f"Not in all three parts, so learnt but not fully tested: {listed(untested)}.")
    if unlearnt := list(counts.index[counts.train == 0]):
        lines.append(f"With no training photo, so not learnt: {listed(unlearnt)}.")
    if len(small):
        lines.append(
            f"Beside these, {counted(len(small))} of {counted(small.country.nunique(), 'country', 'countries')} "
            "dropped as too small are split too, so that the error budget can count them."
        )

    def pairs() -> list[list[Tile]]:
        chosen = twins.iloc[np.unique(np.linspace(0, len(twins) - 1, 9).astype(int))]
        shown = photos.iloc[chosen[["a", "b"]].to_numpy().ravel()]
        rows = zip(shown.path, shown.split, chosen.similarity.repeat(2), strict=True)
        return in_sets(
            tiles(shown, thumbs, (f"{path}\n{part}, similarity {alike:.2f}" for path, part, alike in rows)), 2
        )

    sections = [Section("The split", picture=lambda: _bars(counts))]
    if len(twins):
        sections.append(Section("Same place, other frame?", "Pairs, from the most alike to the least.", tiles=pairs))
    table = counts.sum().rename("photos").reset_index()
    terms = "The model learns from train, val (validation) guides its choices, and test is only for the final score."
    return Summary("Split", lines, table, sections, photos, {"twins": leaks}, terms=terms, made=dealt)
