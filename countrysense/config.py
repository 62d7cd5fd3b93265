"""Every setting, with its default and its limits, and the presets."""

import json
import math
import numbers
import os
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .console import SettingError, UserError, did_you_mean
from .workdir import read

SETTINGS_FILE = "countrysense.json"
FORMAT = 1
NAMED_SOURCES = ("kaggle", "demo", "osv5m")
PRECISIONS = ("auto", "float32", "float16")

# The defaults of `Config` are the `fast` preset.
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "classic": {
        "probe_epochs": 3, "epochs": 8, "batch_size": 64, "optimizer": "adamw", "lr": 2e-5, "warmup": 0.0,
        "keep_patches": 1.0, "crop": 0.5, "jitter": 0.1, "views": 1, "balance": "sampler", "blend": 1.0,
    },
    "best": {"backbone": "ViT-L-14", "blocks": 10, "epochs": 6, "keep_patches": 0.35, "crop": 0.8},
}  # fmt: skip
# What a setting left at 0 or "auto" becomes, from this many training photos up. With few photos an epoch has
# few steps: small batches make more of them, and Muon's matrix work would cost as much as the batches.
BY_SIZE: dict[int, dict[str, Any]] = {
    0: {"optimizer": "adamw", "epochs": 5, "batch_size": 32, "keep_patches": 0.25, "probe_penalty": 0.1},
    4_000: {"optimizer": "muon", "epochs": 4, "batch_size": 64, "keep_patches": 0.5, "probe_penalty": 0.05},
    16_000: {"optimizer": "muon", "epochs": 4, "batch_size": 128, "keep_patches": 0.5, "probe_penalty": 0.05},
}
RATES = {"adamw": 5e-5, "muon": 3e-4}
SOURCE_DEFAULTS: dict[str, dict[str, Any]] = {
    "demo": {"min_images": 20},
    "osv5m": {"group_by": "([^/]*)~"},  # its files are named <sequence>~<id>.jpg
}
# Saved for each preset separately, so that `--epochs 2` for one does not change another.
RECIPE = ("probe", "finetune")


def setting(default: Any, stage: str, text: str, low: float = 0, high: float = math.inf, choices: Any = ()) -> Any:
    return field(default=default, metadata={"stage": stage, "help": text, "range": (low, high), "choices": choices})


@dataclass(frozen=True, init=False, repr=False)
class Config:
    """What is given here wins, then what the work folder has saved, then the preset, then the default."""

    source: str = setting("kaggle", "run", "kaggle, demo, osv5m, or a folder laid out as root/<country>/<photo>")
    work: str = setting("countrysense-work", "run", "the folder that holds settings and results")
    preset: str = setting("fast", "run", "the training recipe", choices=tuple(PRESETS))
    seed: int = setting(0, "run", "seeds the cap, the split and training", high=2**32)
    precision: str = setting("auto", "run", "auto: 16 bits where the hardware has them", choices=PRECISIONS)
    checkpoint_seconds: float = setting(240.0, "run", "time between checkpoints")

    photos: int = setting(20_000, "download", "osv5m: how many photos to fetch", low=1)
    archives: int = setting(0, "download", "osv5m: fetch this many whole archives instead", high=98)

    min_side: int = setting(128, "clean", "drop photos whose shorter side has fewer pixels")
    min_brightness: float = setting(20.0, "clean", "drop photos with a lower mean grey level", high=255)
    max_brightness: float = setting(235.0, "clean", "drop photos with a higher mean grey level", high=255)
    min_sharpness: float = setting(25.0, "clean", "drop photos with a lower mean squared gradient")
    hash_distance: int = setting(6, "clean", "compare the pixels of photos whose pHashes are this close", high=10)
    copy_similarity: float = setting(0.93, "clean", "edges that correlate this well are one picture", 0.5, 1)
    min_images: int = setting(100, "clean", "drop countries with fewer photos", low=1)
    max_images: int = setting(2000, "clean", "keep at most this many photos of a country", low=3)
    keep_countries: tuple[str, ...] = setting((), "clean", "keep these countries however small they are")

    val_share: float = setting(0.1, "split", "share of each country for validation", 0.01, 0.4)
    test_share: float = setting(0.1, "split", "share of each country for the test", 0.01, 0.4)
    twin_similarity: float = setting(0.8, "split", "photos this alike stay on one side; 1 turns it off", 0.5, 1)
    group_backbone: str = setting("ViT-B-16", "split", "the frozen model that recognises a place")
    group_by: str = setting("", "split", "a regular expression: paths with the same match are one place")

    regions: bool = setting(False, "labels", "also learn root/<country>/<region>/<photo>")
    min_region_images: int = setting(15, "labels", "learn regions with this many training photos", low=1)

    backbone: str = setting("ViT-B-16", "probe", "an open_clip ViT, NAME:WEIGHTS, streetclip or a folder")
    views: int = setting(2, "probe", "squares of a wide frame: 1 is the centre, 2 are left and right", 1, 2)
    probe_epochs: int = setting(0, "probe", "phase 1 epochs; 0 is a convex fit on frozen features")
    probe_lr: float = setting(1e-3, "probe", "phase 1 learning rate, when it runs in epochs")
    probe_penalty: float = setting(0.0, "probe", "L2 penalty of the convex fit; 0 is automatic")
    batch_size: int = setting(0, "probe", "photos in a step; 0 is automatic")
    crop: float = setting(1.0, "probe", "smallest random crop, as a share of the area; 1 is none", 0.05, 1)
    jitter: float = setting(0.0, "probe", "random change of brightness, contrast and saturation", high=0.9)
    balance: str = setting("logits", "probe", "how small countries are helped", choices=("logits", "sampler", "none"))
    dropout: float = setting(0.2, "probe", "dropout before the head", high=0.9)
    label_smoothing: float = setting(0.1, "probe", "share of the target spread over all classes", high=0.9)
    weight_decay: float = setting(0.01, "probe", "decoupled weight decay")
    clip_norm: float = setting(1.0, "probe", "gradients are clipped to this norm", low=1e-9)

    blocks: int = setting(4, "finetune", "how many of the last blocks phase 2 opens", low=1)
    epochs: int = setting(0, "finetune", "phase 2 epochs; 0 is automatic")
    optimizer: str = setting("auto", "finetune", "for the blocks' matrices", choices=("auto", *RATES))
    lr: float = setting(0.0, "finetune", "learning rate of the open blocks; 0 is automatic")
    head_lr: float = setting(1e-4, "finetune", "learning rate of the head in phase 2")
    warmup: float = setting(0.05, "finetune", "share of the steps in which the rate rises", high=1)
    keep_patches: float = setting(0.0, "finetune", "share of the patches that a step sees; 0 is automatic", high=1)
    blend: float = setting(0.8, "finetune", "share of phase 2's change that the saved weights keep", 0.01, 1)

    error_budget: float = setting(0.1, "evaluate", "share of answers that may be wrong, in the report", 0.001, 0.99)

    # What the user gave, and what came of it. It lets dataclasses.replace tell a change from a default.
    _origin: Any = field(default=None, compare=False)

    def __init__(self, *source: str | os.PathLike[str], _origin: Any = None, **given: Any) -> None:
        if len(source) > 1:
            raise SettingError("Only the source may go without its name, as in Config('my-photos', work='my-work').")
        if source:
            given["source"] = source[0]
        if _origin:
            given = _origin[0] | {name: value for name, value in given.items() if value != _origin[1].get(name)}
        given = {name: checked(name, value) for name, value in given.items() if value is not None}
        given.setdefault("work", checked("work", default_work(given.get("source"))))
        saved = saved_settings(given["work"])
        chosen = saved["settings"] | given
        preset = chosen.get("preset", Config.preset)
        values = {name: spec.default for name, spec in SETTINGS.items()} | PRESETS[preset]
        values |= SOURCE_DEFAULTS.get(chosen.get("source"), {}) | saved["presets"].get(preset, {}) | chosen
        values["keep_countries"] = tuple(values["keep_countries"])
        self.__dict__.update(values, _origin=(given, values))
        if self.min_brightness >= self.max_brightness:
            raise SettingError("min_brightness must be under max_brightness.")

    def __repr__(self) -> str:
        shown = {name: value for name, value in self._origin[1].items() if value != SETTINGS[name].default}
        return f"Config({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    @property
    def given(self) -> dict[str, Any]:
        return dict(self._origin[0])

    @property
    def steady(self) -> bool:
        """Whether a photo's pixels are the same in every epoch, so that the frozen blocks need run only once."""
        return self.crop == 1 and self.jitter == 0

    def sized(self, photos: int) -> "Config":
        """With the automatic settings filled in for this many training photos."""
        row = BY_SIZE[max(least for least in BY_SIZE if least <= photos)]
        auto = {name: value for name, value in row.items() if getattr(self, name) in (0, "auto")}
        return Config(**self.given | auto | {"lr": self.lr or RATES[auto.get("optimizer", self.optimizer)]})

    def of(self, *stages: str) -> dict[str, Any]:
        """The settings that decide what these stages make."""
        return {name: getattr(self, name) for name, spec in SETTINGS.items() if spec.metadata["stage"] in stages}

    def to_save(self) -> dict[str, Any]:
        """The work folder's settings file, with what was given here laid over it."""
        saved = saved_settings(self.work)
        for name, value in self.given.items():
            if SETTINGS[name].metadata["stage"] in RECIPE:
                saved["presets"].setdefault(self.preset, {})[name] = value
            elif name != "work":
                saved["settings"][name] = value
        saved["settings"]["source"] = self.source
        return saved


SETTINGS: dict[str, Any] = {spec.name: spec for spec in fields(Config) if spec.metadata}


def default_work(source: str | None) -> str:
    return "countrysense-demo" if source == "demo" else Config.work


def checked(name: str, value: Any) -> Any:
    """The value in its one stored form, or an error that names what is wrong with it."""
    if name not in SETTINGS:
        raise SettingError(f"There is no setting {name!r}.{did_you_mean(name, SETTINGS)}")
    kind, spec = type(SETTINGS[name].default), SETTINGS[name].metadata
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if kind is tuple and isinstance(value, str | list | set | tuple):
        value = tuple(sorted({str(item).strip(", ") for item in ([value] if isinstance(value, str) else value)} - {""}))
    accepted: Any = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        wanted = {int: "a whole number", float: "a number", bool: "True or False", str: "text", tuple: "a list"}[kind]
        raise SettingError(f"{name} must be {wanted}, not {value!r}.")
    low, high = spec["range"]
    if kind in (int, float) and not (low <= value <= high and math.isfinite(value)):
        limits = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise SettingError(f"{name} must be {limits}, not {value}.")
    if spec["choices"] and value not in spec["choices"]:
        raise SettingError(f"{name} must be one of {', '.join(spec['choices'])}, not {value!r}.")
    if name in ("source", "work", "backbone", "group_backbone") and not value.strip():
        raise SettingError(f"{name} is empty.")
    if name == "group_by":
        try:
            re.compile(value)
        except re.error as error:
            raise SettingError(f"group_by is not a regular expression: {error}.") from error
    is_path = name == "work" or (name == "source" and value not in NAMED_SOURCES)
    if is_path or (name.endswith("backbone") and any(Path(value).expanduser().glob("*config.json"))):
        return os.path.abspath(os.path.expanduser(value))
    if name.endswith("backbone") and value.startswith("ViT-"):  # one name for one model
        return re.sub("-quickgelu|:openai$", "", value.replace("/", "-"))
    return kind(value)


def saved_settings(work: str) -> dict[str, Any]:
    path = Path(work, SETTINGS_FILE)
    blank: dict[str, Any] = {"format": FORMAT, "settings": {}, "presets": {}}
    if not path.is_file():
        return blank
    try:
        saved = blank | json.loads(read(path))
        if saved["format"] > FORMAT:
            raise UserError(f"{work} was made by a newer CountrySense. Upgrade to open it.")
        for group in (saved["settings"], *saved["presets"].values()):
            group.update({name: checked(name, value) for name, value in group.items()})
    except (ValueError, KeyError, TypeError, AttributeError, SettingError) as error:
        raise UserError(f"{path} is damaged ({error}). Mend it, or delete it and give the settings again.") from error
    return saved
