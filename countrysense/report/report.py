"""The summary of an evaluation, which is also report.html."""

from typing import Any

import numpy as np
import pandas as pd

from ..console import counted, listed, option
from ..data.countries import code_of
from ..data.downloads import CREDITS
from ..data.thumbs import Thumbs
from ..predict.calibration import best_epoch
from ..predict.predictor import what_it_would_take
from . import maps, metrics, phases, plots
from .describe import in_sets, tiles
from .scores import Scores
from .summary import Section, Summary, percent, points

MODELS = {"zero_shot": "zero-shot", "phase1": "phase 1", "best_probe": "best probe", "phase2": "phase 2"}
TERMS = (
    "Top-1 is the share of photos whose first guess is right, and top-5 allows five guesses. Macro-F1 is a like score "
    "in which every country counts equally, however few photos it has. Zero-shot is CLIP, the pretrained model, with "
    "no training: it only compares a photo with sentences. A probe is one linear layer trained on CLIP's features, its "
    "numbers for a photo. Phase 1 is the probe that training starts from, held back on purpose; the best probe is the "
    "fair rival. Phase 2 is the finished model, in which CLIP's last blocks were fine-tuned, or trained too. Brackets "
    "hold 95% intervals: the range in which the score on many more such photos would likely fall."
)
ELSEWHERE = (
    "Expect much less on other people's photos. The model treats a photo that is unlike its training photos as "
    "unfamiliar: it gives no answer, only a guess among all countries. On holiday, dashcam and other Street View "
    "photos from around the world, a 37-country ViT-B/16 model guessed right about 4 times in 10 (docs/performance.md)."
)


def evaluation(title: str, scores: Scores, notes: list[str], thumbs: Thumbs, source: str) -> Summary:
    found, info = scores.metrics(), scores.info
    rows = []
    for name in scores.logits:
        own = found.get(name, found)
        rows.append(
            [MODELS[name], *(percent(own[key], own[f"{key}_interval"]) for key in ("top1", "top5", "macro_f1"))]
        )
    table = pd.DataFrame(rows, columns=["model", "top-1", "top-5", "macro-F1"])
    chances = pd.DataFrame(scores.chances, scores.photos.id, info.labels.countries)
    lines = [_how_good(scores, found), _weak(scores), _what_next(scores, found)]
    closing = [_gain(scores, found), *_answers(scores, found), *_others(scores, found), *notes]
    closing.append(f"{info.backbone} with {info.blocks} open blocks, trained on {info.about['hardware']}.")
    closing.append(CREDITS.get(source, ""))
    sections = _sections(scores, thumbs)
    photos = scores.photos.drop(columns=["lat", "lon"])
    return Summary(title, lines, table, sections, photos, found, chances, TERMS, closing)


def _how_good(scores: Scores, found: dict[str, Any]) -> str:
    where = counted(found["countries"], "country", "countries")
    text = f"The model names the right country for {found['top1']:.0%} of {counted(found['photos'], 'unseen photo')} "
    text += f"from {where}, choosing among {len(scores.names)}"
    return f"{text}; before any training it got {found['zero_shot']['top1']:.0%}."


def _weak(scores: Scores) -> str:
    weakest = scores.per_country.query("support > 0 and accuracy < 1").iloc[::-1].head(3)
    if weakest.empty:
        return "No country is weak on these photos: every one of them was guessed right."
    names = [f"{row.country} ({row.accuracy:.0%} of {counted(row.support)})" for row in weakest.itertuples()]
    return f"It is weakest on {listed(names)}."


def _what_next(scores: Scores, found: dict[str, Any]) -> str:
    history = scores.info.about["history"]
    saved, last = best_epoch(history)["epoch"], history[-1]["epoch"]
    if not scores.own_test and found["unfamiliar"] > 0.5:
        return "Most of these photos are unlike its training photos, so try training on some of their kind."
    if saved == 0:
        return "Fine-tuning did not help, so try more photos of each country before any other setting."
    if found["photos"] < 300:
        return "Try more photos next: with so few, a score can move several points by luck alone."
    if saved == last:
        return f"It was still improving when training ended, so try {option('epochs', 2 * last)} in a named run."
    return "Longer training had stopped helping, so try more photos of the weakest countries next."


def _gain(scores: Scores, found: dict[str, Any]) -> str:
    if best_epoch(scores.info.about["history"])["epoch"] == 0:
        text = "Fine-tuning did not help: no epoch (pass over the photos) beat phase 1, so the model is phase 1's."
        if "best_probe" in found:
            gain = points(found["gain_over_best_probe"], found["gain_over_best_probe_interval"])
            text += f" Against the best linear probe, its top-1 differs by {gain} points."
        return text
    gains = [
        f"by {points(found[f'gain_over_{name}'], found[f'gain_over_{name}_interval'])} points from {rival}"
        for name, rival in (("best_probe", "the best linear probe"), ("phase1", "phase 1"))
        if name in found
    ]
    return f"Phase 2 changes top-1 {', and '.join(gains)}." if gains else ""


def _answers(scores: Scores, found: dict[str, Any]) -> list[str]:
    meaning = (
        "The error budget is the share of its answers that may be wrong. The model answers only where validation "
        "photos have certified, or proved, that it stays within it."
    )
    if found["threshold"] is None:
        return [meaning, what_it_would_take(scores.info, scores.budget)]
    text = f"With a budget of {100 * scores.budget:g}%, it answers {percent(found['answered'])} of the photos."
    if found["answered"]:
        text += f" {percent(found['wrong_answers'])} of those answers are wrong."
    if found["short_list_size"]:
        text += f" Where it is unsure, its lists of {found['short_list_size']:.1f} countries hold the truth in "
        text += f"{percent(found['short_list_coverage'])}."
    unseen = "The budget does not cover countries that the source has no photos of."
    if found["unseen_photos"] and not scores.own_test:
        unseen += f" Of {found['unseen_photos']:,} such photos, {percent(found['unseen_answered'])} got a wrong answer."
    return [f"{meaning} {text}", unseen]


def _others(scores: Scores, found: dict[str, Any]) -> list[str]:
    lines = []
    if small := found.get("small"):
        text = "Countries dropped as too small are not in the table, but the budget counts them. Of their "
        text += f"{counted(small['photos'])} here, {percent(small['wrongly_answered'])} got a wrong answer."
        if small["countries"]:
            text += (
                f" The model also learnt {small['countries']} of them: it guesses {percent(small['top1'])} of those "
            )
            text += f"photos right, and takes {percent(small['kept_taken_for_small'])} of the others for one of them."
        lines.append(text)
    if found.get("region_photos"):
        lines.append(
            f"Region top-1 is {percent(found['region_top1'])} on {counted(found['region_photos'])}. "
            f"The region is sure enough to be given for {percent(found['region_answered'])}."
        )
    predicted = found["as_predicted"]
    lines.append(
        f"{ELSEWHERE} Here {percent(found['unfamiliar'])} of the photos are unfamiliar. Counting those guesses, and "
        f"all {counted(predicted['photos'])}, `predict` is right on {percent(predicted['top1'])}."
    )
    return lines


def _sections(scores: Scores, thumbs: Thumbs) -> list[Section]:
    countries = scores.per_country.query("support > 0").copy()
    pairs = metrics.confused_pairs(scores.matrix, scores.names)
    accuracy, arrows = dict(zip(countries.country, countries.accuracy, strict=True)), pairs.head(5).to_numpy()[:, :2]
    for table, column in ((countries, "accuracy"), (countries, "precision"), (countries, "f1"), (pairs, "share")):
        table[column] = ["–" if np.isnan(value) else percent(value) for value in table[column]]

    sections = []
    if any(map(code_of, accuracy)):
        text = "The share of each country's photos that is guessed right. The arrows are the commonest mistakes."
        sections.append(Section("On the map", text, picture=lambda: maps.accuracy(accuracy, arrows), file="map.png"))
    return [
        *sections,
        Section("Most confused pairs", "" if len(pairs) else "None.", pairs),
        Section(
            "Confusion matrix",
            "A row shows what one country's photos were taken for, so the diagonal holds the right guesses. Countries "
            "of one part of the world stand together, though two that stand side by side may be far apart.",
            picture=lambda: plots.confusion(scores.matrix, scores.names),
            file="confusion.png",
        ),
        Section(
            "Training curves",
            f"{phases.CURVES} {phases.TERMS}",
            picture=lambda: plots.curves(scores.info.about["history"]),
            file="curves.png",
        ),
        Section(
            "Calibration",
            "Probabilities are calibrated when 70% means right 7 times in 10, which is the dashed line. One number, "
            "the temperature, softens or sharpens them towards it. The error is the mean gap from the line.",
            picture=lambda: plots.reliability(scores.stated_before, scores.stated, scores.right),
            file="calibration.png",
        ),
        *_mistakes(scores, thumbs),
        Section(
            "Each country",
            "Support is how many photos it has here, and accuracy the share of them guessed right. Precision is the "
            "share of the guesses of this country that were right. F1 is high only when both are.",
            countries,
        ),
    ]


def _mistakes(scores: Scores, thumbs: Thumbs) -> list[Section]:
    names, truth, guess = scores.names, scores.truth, scores.guess
    wrong = np.flatnonzero(~scores.right)
    if not len(wrong):
        return []
    surest = wrong[np.argsort(-scores.stated[wrong], kind="stable")]
    shown = surest[:12]
    captions = [f"is {names[truth[i]]}\nsaid {names[guess[i]]}, {scores.stated[i]:.0%}" for i in shown]
    agreed = np.all([logits.argmax(1) == guess for logits in scores.logits.values()], axis=0)
    odd = [i for i in surest if agreed[i] and scores.chances[i, truth[i]] < 0.05][:10]
    rows = [(scores.photos.path.iloc[i], names[truth[i]], names[guess[i]]) for i in odd]
    text = "All the models name the same other country, and the label gets under 5%. They are worth a look."
    return [
        Section("Confident mistakes", tiles=lambda: in_sets(tiles(scores.photos.iloc[shown], thumbs, captions))),
        Section(
            "Likely wrong labels", text if odd else "None.", pd.DataFrame(rows, columns=["path", "label", "guess"])
        ),
    ]


def where_the_time_went(times: dict[str, dict[str, float]], run: str) -> list[Section]:
    """`times` has the work that all runs share, and each run's own under names like `fast: phase 2`."""
    rows = [
        (name.removeprefix(f"{run}: "), f"{own['seconds']:,.1f}", f"{own['cpu_seconds']:,.1f}")
        for name, own in times.items()
        if ":" not in name or name.startswith(f"{run}: ")
    ]
    text = (
        "The last time that each was done; of work that resumed, only the last stretch. On a GPU, CPU seconds that "
        "come near the seconds mean that the GPU may have waited for the CPU."
    )
    table = pd.DataFrame(rows, columns=["work", "seconds", "CPU seconds"])
    return [Section("Where the time went", text, table)] if rows else []
