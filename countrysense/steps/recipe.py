"""What a model is made from, and how that differs from what a finished model was made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from .. import __version__
from ..config import SETTINGS, TRAINING, Settings
from ..console import UserError, counted, listed, option
from ..data.countries import identity, plain
from ..model.labels import Labels
from ..predict.folder import ModelInfo
from ..runtime import files, fingerprint
from ..runtime.settings import defaults_for

MANIFEST = ("id", "country", "region", "split", "small", "group", "role")
CODE = fingerprint.of_training_code()  # as it was when this process loaded it


@dataclass
class Lesson:
    teacher: Path
    weights: str  # the name of the teacher's, which holds their checksum
    unlabelled: list[str]  # ids
    also_seen: list[str]  # all the photos beyond its own that the student learns from, directly or not

    def digests(self) -> dict[str, str]:
        found = {"teacher": self.weights, "unlabelled": files.key_of(self.unlabelled) if self.unlabelled else ""}
        return {name: digest for name, digest in found.items() if digest}


@dataclass
class Recipe:
    cfg: Settings  # with the automatic values filled in
    photos: pd.DataFrame  # of the split, with `trains` and `tunes`
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)  # the user's own
    digests: dict[str, str] = field(default_factory=dict)  # of those, before they ran
    lesson: Lesson | None = None

    @classmethod
    def of(cls, cfg: Settings, photos: pd.DataFrame, **functions: Callable[..., Any] | None) -> "Recipe":
        own = {name: function for name, function in functions.items() if function is not None}
        for name, function in own.items():
            if not callable(function) or isinstance(function, type):
                raise UserError(f"{name} must be a function, or an object that can be called, not {function!r}.")
        is_train = photos.split == "train"
        learnt = photos.country.isin(photos.country[is_train & ~photos.small])
        photos = photos.assign(
            trains=is_train & (~photos.small | cfg.learn_small), tunes=learnt & (photos.role == "tune")
        )
        digests = {name: fingerprint.of_function(function) for name, function in own.items()}
        return cls(cfg.sized(int((is_train & ~photos.small).sum())), photos, own, digests)

    def labels(self) -> Labels:
        return Labels.learnt_from(self.photos[self.photos.trains], self.cfg)

    def key(self, phase: int) -> str:
        """Names a phase's head or checkpoints. Defaults are left out, so a new setting changes no key."""
        values = self.cfg.of(*TRAINING[: phase + 1]) | {"seed": self.cfg.seed}
        values = {name: value for name, value in values.items() if value != SETTINGS[name].default}
        values["backbone"] = fingerprint.of_backbone(self.cfg.backbone)
        values |= self.lesson.digests() if self.lesson else {}
        values.pop("learn_small", None)  # it shows in the rows
        used = self.photos[self.photos.trains | self.photos.tunes]
        regions = used.region if self.cfg.regions else [""] * len(used)
        rows = sorted(zip(used.id, used.country, regions, used.split, strict=True))
        return files.key_of(phase, values, rows, self.digests if phase == 2 else {})

    def about(self) -> dict[str, Any]:
        """What a finished model records. A function that counts its calls has another digest by now: both count."""
        functions = {}
        for name, function in self.functions.items():
            digests = sorted({self.digests[name], fingerprint.of_function(function)})
            functions[name] = {"name": getattr(function, "__name__", type(function).__name__), "digests": digests}
        return {
            "preset": self.cfg.preset,
            "settings": self.cfg.of(*TRAINING),
            "seed": self.cfg.seed,
            "fingerprint": fingerprint.of_backbone(self.cfg.backbone),
            "functions": functions,
            "lesson": self.lesson.digests() if self.lesson else {},
            "also_seen": self.lesson.also_seen if self.lesson else [],
            "code": CODE,
            "version": __version__,
            "drawn": self.cfg.source == "demo",
        }

    def manifest(self) -> dict[str, list[Any]]:
        return {name: self.photos[name].tolist() for name in MANIFEST}

    def changes(self, info: ModelInfo) -> dict[str, str]:
        """How this differs from what the model was made from: a few words for each setting, function or `photos`."""
        found = setting_changes(info, self.cfg)
        if not self.photos.small.any():
            found.pop("learn_small", None)
        taught = info.about.get("lesson", {})
        for name, digest in (self.lesson.digests() if self.lesson else {}).items():
            if name in taught:
                found.pop(name, None)
                if taught[name] != digest:
                    found[name] = "the teacher has changed" if name == "teacher" else "the unlabelled photos differ"
        had = info.about.get("functions", {})
        for name in sorted({*had, *self.functions}):
            if name not in had:
                found[name] = f"{name} is now your own function"
            elif name not in self.functions:
                found[name] = f"{name} was your own function, {had[name]['name']}"
            elif self.digests[name] not in had[name]["digests"]:
                found[name] = f"your {name} function has changed"
        if photos := self._photo_changes(info):
            found["photos"] = photos
        return found

    def _photo_changes(self, info: ModelInfo) -> str:
        """By content and not by name, so that a renamed folder or another exact copy changes nothing."""
        if not info.photos:
            return "the split has changed"
        tables = [pd.DataFrame(info.photos), self.photos]
        if not (self.cfg.learn_small and settings_of(info)["learn_small"]):
            tables = [table[~table.small] for table in tables]
        old, new = (self._by_id(table) for table in tables)
        both = old.keys() & new.keys()
        counts = {
            "added": len(new) - len(both),
            "gone or dropped by cleaning": len(old) - len(both),
            "with another label": sum(old[id_][0] != new[id_][0] for id_ in both),
            "in another part of the split": sum(old[id_][1] != new[id_][1] for id_ in both),
        }
        words = [f"{counted(count)} {what}" for what, count in counts.items() if count]
        had, has = ({identity(name): name for name in table.country[~table.small].unique()} for table in tables)
        if lost := [name for key, name in had.items() if key not in has]:
            words.append(f"no longer among the countries: {listed(lost)}")
        if gained := [name for key, name in has.items() if key not in had]:
            words.append(f"new among the countries: {listed(gained)}")
        return "; ".join(words)

    def _by_id(self, photos: pd.DataFrame) -> dict[str, tuple[tuple[str, str], str]]:
        rows = zip(photos.id, photos.country, photos.region, photos.split, strict=True)
        return {
            id_: ((identity(country), plain(region) if self.cfg.regions else ""), split)
            for id_, country, region, split in rows
        }


def settings_of(info: ModelInfo) -> dict[str, Any]:
    """A setting that is newer than the model counts as its default. So adding one never makes a model stale."""
    usual = defaults_for({"preset": info.about["preset"]})
    names = [name for name, spec in SETTINGS.items() if spec.metadata["stage"] in TRAINING]
    return {name: info.about["settings"].get(name, usual[name]) for name in names} | {"seed": info.about.get("seed")}


def _shown(value: object) -> object:
    return "none" if value == "" else value


def setting_changes(info: ModelInfo, cfg: Settings) -> dict[str, str]:
    found = {}
    for name, old in settings_of(info).items():
        if name != "backbone" and old is not None and old != getattr(cfg, name):
            found[name] = f"{name} was {_shown(old)} and is now {_shown(getattr(cfg, name))}"
    if info.about["fingerprint"] != fingerprint.of_backbone(cfg.backbone):
        found["backbone"] = f"backbone was {info.backbone} and is now {cfg.backbone}"
        if info.backbone == cfg.backbone:
            found["backbone"] = "the backbone's files have changed"
    return found


def code_note(made_by: dict[str, Any], what: str) -> str:
    """Other code never retrains by itself, since an upgrade would. But the user must know."""
    if fingerprint.of_training_code() != CODE:
        return (
            "The package's training code has been edited since Python loaded it. Restart Python (in a notebook, the "
            f"kernel), then give {option('force')} to train with it."
        )
    if made_by.get("code") == CODE:
        return ""
    cause = f"The package's training code has been edited since {what} was made."
    if made_by.get("version") != __version__:
        cause = f"Another version of CountrySense made {what}, with other training code."
    return f"{cause} To train again with the code as it is now, give {option('force')}."
