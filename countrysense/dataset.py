"""The photos of one work folder, from the source to the split. Each step is made once, when first needed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .config import NAMED_SOURCES, SETTINGS_FILE, Config, saved_settings
from .console import SettingError, UserError, say
from .data import cleaning, folders, sources
from .data.photo import SIZE
from .data.thumbs import Thumbs
from .results import describe
from .store import fingerprint
from .workdir import Files, Work, digest, key_of, to_csv, to_json, write

if TYPE_CHECKING:
    from .model.frozen import Frozen

OURS = ("clean", "thumbs", "features", "split.csv", "split.json", "fast", "classic", "best")


def dump(table: pd.DataFrame, **more: Any) -> bytes:
    return json.dumps({"table": {name: table[name].tolist() for name in table}, **more}).encode()


def frame(columns: dict[str, list[Any]]) -> pd.DataFrame:
    """Names stay Python strings: Arrow's would refuse a file name that is not UTF-8."""
    return pd.DataFrame(
        {name: pd.Series(values, dtype=object if name == "file" else None) for name, values in columns.items()}
    )


def read_folder(root: Path, least: int = 2) -> tuple[pd.DataFrame, dict[str, int]]:
    if root.is_file():
        raise UserError(f"{root} is a file, not a folder of root/<country>/<photo>. If it is an archive, unpack it.")
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Give kaggle, demo, osv5m, or a folder of root/<country>/<photo>.")
    photos, skipped = folders.list_photos(root)
    if photos.country.nunique() < least:
        found = f"only one country, {photos.country.iloc[0]}" if len(photos) else "no photos in country folders"
        advice = "Unpack the archives in it, and lay" if any(root.glob("*.zip")) else "Lay"
        raise UserError(f"{root} has {found}. {advice} it out as root/<country>/<photo>, with {least} or more of them.")
    return photos.assign(id="").astype({"bytes": int, "mtime": int}), skipped


class Dataset:
    def __init__(self, cfg: Config) -> None:
        self.cfg, self.work = cfg, Work(cfg.work)
        self.before = saved_settings(cfg.work)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the work folder, and turn what the system refuses into one message."""
        root = self.work.root
        try:
            is_ours = (root / SETTINGS_FILE).exists() or (root / "stamps").is_dir()
            place, source = root.resolve(), Path(self.cfg.source).resolve()
            if place == source or (place.is_relative_to(source) and not is_ours and folders.has_photos(root)):
                raise UserError(f"{root} holds source photos, so it is never written to. Choose another work folder.")
            if not is_ours and (theirs := [name for name in OURS if (root / name).exists()]):
                raise UserError(
                    f"{root} is not a work folder, and its {theirs[0]} would be overwritten. Choose another."
                )
            with self.work.lock():  # another stage or run may have saved settings since the Config was made
                self.cfg, self.before = Config(**self.cfg.given), saved_settings(self.cfg.work)
                yield
        except SettingError:
            if (root / SETTINGS_FILE).exists():
                self.before["settings"]["source"] = self.cfg.source
                write(root / SETTINGS_FILE, to_json(self.before, 1))
            raise
        except OSError as error:
            raise UserError(f"{error.strerror or error}: {error.filename or root}. Finished work is safe.") from error

    @cached_property
    def thumbs(self) -> Thumbs:
        return Thumbs(self.work.root)

    def remember(self) -> None:
        if (settings := to_json(self.cfg.to_save(), 1)) != to_json(self.before, 1):
            write(self.work.root / SETTINGS_FILE, settings)

    @cached_property
    def scan(self) -> dict[str, Any]:
        """`table`, with the id of every photo in the source, and `skipped`. It leaves each one's thumbnail stored."""
        cfg, owner = self.cfg, self.before["settings"].get("source")
        refusal = UserError(f"{cfg.work} belongs to the source {owner}. Give {cfg.source} a work folder of its own.")
        if owner not in (None, cfg.source) and cfg.source in NAMED_SOURCES:
            raise refusal
        files = self.work.load("scan")
        last = json.loads(files["clean/scan.json"]) if files else {}
        known = last["table"] = frame(last["table"]) if last else None
        if known is not None and owner == cfg.source and all(name in self.thumbs for name in known.id):
            gone = cfg.source not in NAMED_SOURCES and not folders.has_photos(Path(cfg.source))
            if gone:
                say(f"{cfg.source} is gone; going on with the photos as they were last read.")
            if gone or (cfg.source in NAMED_SOURCES and last["subset"] == cfg.of("download")):
                self.remember()
                return last

        root = sources.fetch(cfg)
        photos, skipped = read_folder(root)
        if known is not None:
            if owner not in (None, cfg.source) and not same_photos(known, photos):
                raise refusal
            tell_changes(root, set(known.file), set(photos.file))
            ids = dict(zip(zip(known.path, known.bytes, known.mtime, strict=True), known.id, strict=True))
            photos["id"] = [ids.get(row, "") for row in zip(photos.path, photos.bytes, photos.mtime, strict=True)]
        self.remember()
        photos["id"] = self.thumbs.scan(root, photos)
        facts = {"skipped": skipped, "subset": cfg.of("download")}
        content = dump(photos, **facts)
        self.work.make("scan", digest(content), lambda: {"clean/scan.json": content})
        return {"table": photos, **facts}

    @cached_property
    def cleaned(self) -> pd.DataFrame:
        """Every photo, with the `reason` that drops it, or an empty one."""
        cfg, photos = self.cfg, self.thumbs.table(self.scan["table"])

        def build() -> Files:
            judged = cleaning.judge_countries(cleaning.judge_photos(photos, self.thumbs, cfg), cfg)
            dropped = judged.reason != ""
            return {
                "clean/verdicts.json": dump(judged[["reason", "value", "duplicate_of"]]),
                "clean/report.csv": to_csv(judged[dropped][["path", "country", "reason", "value", "duplicate_of"]]),
                "clean/kept.csv": to_csv(judged[~dropped][["path", "country"]]),
                "clean/dropped.jpg": describe.dropped_sheet(judged, self.thumbs),
            }

        key = key_of(photos.path.tolist(), photos.id.tolist(), cfg.of("clean"), cfg.seed, cfg.source == "kaggle")
        return photos.join(frame(json.loads(self.work.make("clean", key, build)["clean/verdicts.json"])["table"]))

    @cached_property
    def kept(self) -> pd.DataFrame:
        kept = self.cleaned[self.cleaned.reason == ""].reset_index(drop=True)
        if kept.country.nunique() < 2:
            raise SettingError(describe.too_few(self.cleaned, self.cfg))
        return kept

    def thumbs_for(self, size: int, photos: pd.DataFrame, root: Path | None = None) -> Thumbs:
        """A backbone with a larger input than the usual thumbnails needs the source to be read again."""
        if size <= SIZE:
            return self.thumbs
        thumbs = Thumbs(self.work.root, size)
        if not all(name in thumbs for name in photos.id):
            say(f"This backbone takes {size} px, so the photos are read again.")
            if thumbs.scan(root or sources.fetch(self.cfg), photos) != list(photos.id):
                raise UserError("The source has changed since it was cleaned. Run again.")
        return thumbs

    def frozen(self, name: str, views: int) -> "Frozen":
        from .model import backbone
        from .model.frozen import Frozen
        from .model.hardware import Hardware

        cfg, hardware = self.cfg, Hardware(self.cfg.precision)
        needed = self.cleaned[self.cleaned.reason.isin(["", "small_country"])]
        thumbs = self.thumbs_for(backbone.load(name, hardware.device).shape.size, needed)
        trained = (name, views) == (cfg.backbone, cfg.views)
        return Frozen(name, views, thumbs, self.kept.id, hardware, cfg.blocks, keep=trained and cfg.steady)

    def features(self) -> np.ndarray:
        """The frozen features of every kept photo, from the backbone that groups them."""
        return self.frozen(self.cfg.group_backbone, 2).features()

    @cached_property
    def parts(self) -> dict[str, Any]:
        """`table`: the kept photos with their `group`, `split` and validation `role`; and the `twins` among them."""
        from .data import splitting

        cfg, kept = self.cfg, self.kept
        inputs = key_of(*(kept[name].tolist() for name in ("path", "id", "country")))

        def group() -> Files:
            twins = pd.DataFrame({"a": [], "b": [], "similarity": []})
            if cfg.twin_similarity < 1:
                twins = splitting.find_twins(kept.country, self.features(), cfg.twin_similarity)
            return {"groups.json": dump(twins, groups=splitting.find_groups(kept, twins, cfg.group_by))}

        key = key_of(inputs, cfg.twin_similarity, fingerprint(cfg.group_backbone), cfg.group_by)
        grouped = json.loads(self.work.make("groups", key, group)["groups.json"])

        def deal() -> Files:
            photos = kept[["path", "id", "country", "region"]].assign(group=grouped["groups"])
            photos["split"] = splitting.deal(photos, cfg)
            photos["role"] = splitting.halve_validation(photos, cfg.seed)
            if not {"val", "test"} <= set(photos.split):
                raise SettingError("No country has photos of three different places, so nothing is left to test on.")
            return {"split.json": dump(photos), "split.csv": to_csv(photos[["path", "country", "split"]])}

        key = key_of(inputs, grouped["groups"], cfg.seed, cfg.val_share, cfg.test_share)
        table = frame(json.loads(self.work.make("split", key, deal)["split.json"])["table"])
        return {"table": table, "twins": frame(grouped["table"])}

    @property
    def photos(self) -> pd.DataFrame:
        return self.parts["table"]

    def rows(self, column: str, value: str) -> np.ndarray:
        return np.flatnonzero(self.photos[column] == value)


def same_photos(known: pd.DataFrame, found: pd.DataFrame) -> bool:
    """Whether a folder at a new path is the old source: most of the files of both agree in name and size."""
    old, new = (
        {(path.rpartition("/")[2], size) for path, size in zip(t.path, t.bytes, strict=True)} for t in (known, found)
    )
    return len(old & new) > max(len(old), len(new)) / 2


def tell_changes(root: Path, before: set[str], now: set[str]) -> None:
    """An unplugged disk must not pass for deleted photos: the model would be trained again without them."""
    for place in {root / part for file in before - now for part in (Path(file), *Path(file).parents)}:
        if place.is_symlink() and not place.exists():
            raise UserError(f"The link {place} had photos, and now leads nowhere. Connect its disk, or delete it.")
    if before != now:
        say(f"Since the last run, {len(before - now):,} photo files are gone and {len(now - before):,} are new.")
