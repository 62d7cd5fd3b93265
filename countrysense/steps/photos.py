"""Cleaning and splitting a work folder's photos. Each is redone only when its inputs or settings change."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..console import SettingError
from ..data import cleaning
from ..data.sources import Source, frame
from ..report import describe
from ..runtime import fingerprint
from ..runtime.files import key_of, to_csv
from ..runtime.workdir import Files
from .scan import dump, read_in_full, read_larger
from .work import Work

if TYPE_CHECKING:
    from ..train.frozen import FrozenBackbone


def columns(table: pd.DataFrame, *names: str) -> list[list[Any]]:
    return [table[name].tolist() for name in names]


def judged(work: Work, source: Source) -> pd.DataFrame:
    """Every photo, with the `reason` that drops it, or an empty one."""
    cfg, photos = work.cfg, work.thumbs.table(source.photos)

    def build() -> Files:
        measured = photos
        while True:
            verdicts = cleaning.judge_countries(cleaning.judge_photos(measured, work.thumbs, cfg), cfg)
            needed = verdicts.glanced & verdicts.reason.isin(["", "small_country"])
            if not needed.any():
                break
            read_in_full(work, verdicts[needed])
            measured = work.thumbs.table(source.photos)
        dropped = verdicts.reason != ""
        return {
            "clean/verdicts.json": dump(verdicts[["reason", "value", "duplicate_of"]]),
            "clean/report.csv": to_csv(verdicts[dropped][["path", "country", "reason", "value", "duplicate_of"]]),
            "clean/kept.csv": to_csv(verdicts[~dropped][["path", "country"]]),
            "clean/dropped.jpg": describe.dropped_sheet(verdicts, work.thumbs),
        }

    inputs = columns(photos, "path", "id", "country", "problem", "error")
    key = key_of(inputs, cleaning.given_parts(photos, cfg).tolist(), cfg.of("clean"), cfg.seed, cfg.source == "kaggle")
    verdicts = frame(json.loads(work.make("clean", key, work.timed("cleaning")(build))["clean/verdicts.json"])["table"])
    return photos.join(verdicts)


def frozen_over(work: Work, photos: pd.DataFrame, name: str, views: int, for_training: bool = True) -> "FrozenBackbone":
    """A backbone over these photos. If the run will train on it, its pass also leaves the tokens for that."""
    from ..train.batches import can_cache_tokens
    from ..train.frozen import FrozenBackbone

    cfg = work.cfg
    frozen = FrozenBackbone(name, views, cfg.blocks, work.root, photos.id, work.hardware())
    read_larger(work, frozen.thumbs, photos.id)
    if for_training and (name, views) == (cfg.backbone, cfg.views) and can_cache_tokens(cfg):
        frozen.keep_tokens_in(work.scratch())
    return frozen


def grouping_features(work: Work, photos: pd.DataFrame) -> np.ndarray:
    """From the backbone that recognises a place. The preset does not choose it, so no preset moves a photo."""
    return frozen_over(work, photos, work.cfg.group_backbone, 2, work.will_train).features()


def dealt(work: Work, cleaned: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The kept photos and then the `small` countries', each with its `group`, `split` and validation `role`;
    and the pairs of rows that are twins.
    """
    from ..data import splitting

    cfg = work.cfg
    kept = cleaned[cleaned.reason == ""].reset_index(drop=True)
    small = cleaned[cleaned.reason == "small_country"].reset_index(drop=True)
    if kept.country.nunique() < 2:
        raise SettingError(describe.too_few(cleaned, cfg))
    if cfg.group_by and not any(splitting.place_of(path, cfg.group_by) for path in kept.path):
        raise SettingError(f"group_by {cfg.group_by!r} matches no path. A path looks like {kept.path[0]!r}.")

    def grouped(photos: pd.DataFrame, step: str, first_row: int) -> dict[str, Any]:
        def build() -> Files:
            twins = pd.DataFrame({"a": [], "b": [], "similarity": []})
            order = np.argsort(photos.id.to_numpy())  # by content, so that renaming a file changes nothing
            by_id = photos.iloc[order].reset_index(drop=True)
            if cfg.twin_similarity < 1:
                features = grouping_features(work, pd.concat([kept, small]))
                centre = features[: len(kept)].mean(axis=0, dtype=np.float64).astype(np.float32)
                twins = splitting.find_twins(by_id.country, features[first_row + order], cfg.twin_similarity, centre)
            groups = pd.Series(splitting.find_groups(by_id, twins, cfg.group_by), order).sort_index()
            twins[["a", "b"]] = order[twins[["a", "b"]].to_numpy(int)]
            return {f"{step}.json": dump(twins, groups=groups.tolist())}

        inputs = [key_of(*columns(photos, "path", "id", "country")), cfg.twin_similarity]
        inputs += [fingerprint.of_backbone(cfg.group_backbone), cfg.group_by]
        if (photos.place != "").any():
            inputs.append(photos.place.tolist())
        timed = work.timed("features and grouping", counts=lambda: step == "groups")
        return json.loads(work.make(step, key_of(*inputs), timed(build))[f"{step}.json"])

    def split(photos: pd.DataFrame, groups: list[str], as_one: bool = False) -> pd.DataFrame:
        table = photos[["path", "id", "country", "region"]].assign(group=groups)
        pool = table.assign(country="") if as_one else table
        given = cleaning.given_parts(photos, cfg)
        table["split"] = splitting.keep_or_deal(pool, given, cfg, has=set(cleaning.given_parts(kept, cfg)))
        table["role"] = splitting.halve_validation(table, cfg.seed)
        return table

    found = grouped(kept, "groups", first_row=0)

    def build() -> Files:
        table = split(kept, found["groups"])
        learnt = table[table.country.isin(table.country[table.split == "train"])]
        if learnt.country.nunique() < 2:
            raise SettingError("The source's own split leaves fewer than two countries to train on. Try resplit.")
        if "test" not in set(learnt.split) or "tune" not in set(learnt.role):
            raise SettingError("No country has photos of three different places, so nothing is left to test on.")
        return {"split.json": dump(table), "split.csv": to_csv(table[["path", "country", "split"]])}

    inputs = [
        columns(kept, "path", "id", "country", "region"),
        found["groups"],
        cfg.seed,
        cfg.val_share,
        cfg.test_share,
    ]
    key = key_of(inputs, cleaning.given_parts(kept, cfg).tolist())
    photos = frame(json.loads(work.make("split", key, build)["split.json"])["table"]).assign(small=False)
    if len(small):  # dealt as one pool, so that each part has them at their real share
        rare = split(small, grouped(small, "small", first_row=len(kept))["groups"], as_one=True)
        photos = pd.concat([photos, rare.assign(small=True)], ignore_index=True)

    twins = frame(found["table"]).astype({"a": int, "b": int})
    crossing = describe.crossing(photos, twins)
    if len(crossing) or work.stamp("twins")["files"]:
        content = to_csv(crossing)
        work.make("twins", key_of(content.hex()), lambda: {"twins.csv": content})
    return photos, twins
