"""Every setting, with its default and its limits, and the presets."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

NAMED_SOURCES = ("kaggle", "demo", "osv5m")
PRECISIONS = ("auto", "float32", "float16")
DEVICES = ("auto", "cpu", "cuda")
TRAINING = ("labels", "probe", "finetune")  # the settings of these stages belong to one run; all runs share the rest

# A preset is only a set of values. The defaults of `Settings` are the `fast` preset.
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "classic": {
        "learn_small": False,
        "views": 1,
        "probe_epochs": 3,
        "batch_size": 64,
        "crop": 0.5,
        "jitter": 0.1,
        "balance": "sampler",
        "epochs": 8,
        "optimizer": "adamw",
        "lr": 2e-5,
        "warmup": 0.0,
        "keep_patches": 1.0,
        "blend": 1.0,
    },
    "best": {"backbone": "ViT-L-14", "crop": 0.8, "blocks": 10, "epochs": 6, "keep_patches": 0.35, "drop_early": True},
}
# What a setting left at 0 or "auto" becomes, from this many training photos up. With few photos an epoch has
# few steps: small batches make more of them, and Muon's matrix work would cost as much as the batches.
BY_SIZE: dict[int, dict[str, Any]] = {
    0: {"optimizer": "adamw", "epochs": 5, "batch_size": 32, "keep_patches": 0.25, "probe_penalty": 0.1},
    4_000: {"optimizer": "muon", "epochs": 4, "batch_size": 64, "keep_patches": 0.5, "probe_penalty": 0.05},
    16_000: {"optimizer": "muon", "epochs": 4, "batch_size": 128, "keep_patches": 0.5, "probe_penalty": 0.05},
}
RATES = {"adamw": 5e-5, "muon": 3e-4}


def setting(default: Any, stage: str, text: str, low: float = 0, high: float = math.inf, choices: Any = ()) -> Any:
    """A field, with what its command-line flag needs: help, limits, and the first stage that it affects."""
    return field(default=default, metadata={"stage": stage, "help": text, "range": (low, high), "choices": choices})


@dataclass(frozen=True)
class Settings:
    """The values alone. `cs.Config` is this class, filled in from the user, the work folder and the preset."""

    source: str = setting("kaggle", "run", "kaggle, demo, osv5m, a folder of photos, a table or a zip")
    work: str = setting("countrysense-work", "run", "the folder that holds settings and results")
    preset: str = setting("fast", "run", "the training recipe", choices=tuple(PRESETS))
    name: str = setting("", "run", "keeps this run beside the others in the work folder")
    reset: tuple[str, ...] = setting((), "run", "forget what is saved for these settings")
    seed: int = setting(0, "run", "seeds the cap, the split and training", high=2**32)
    device: str = setting("auto", "run", "auto: a GPU if one works", choices=DEVICES)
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
    resplit: bool = setting(False, "split", "ignore the source's own train, val and test parts")
    group_by: str = setting("", "split", "a regular expression: paths with the same match are one place")

    regions: bool = setting(False, "labels", "also learn each country's regions")
    min_region_images: int = setting(15, "labels", "learn regions with this many training photos", low=1)
    learn_small: bool = setting(True, "labels", "learn the countries dropped as too small, as further outputs")

    backbone: str = setting("ViT-B-16", "probe", "an open_clip ViT, NAME:WEIGHTS, streetclip or a folder")
    views: int = setting(2, "probe", "1 is a photo's centre square; 2 is as many squares as cover it", 1, 2)
    train_seed: int = setting(0, "probe", "varies training, and leaves the split as it is", high=2**32)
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
    drop_early: bool = setting(False, "finetune", "leave patches out from the first block, not the first open one")
    blend: float = setting(0.8, "finetune", "share of phase 2's change that the saved weights keep", 0.01, 1)
    randaugment: int = setting(0, "finetune", "the strength of RandAugment; 0 is none", high=30)
    cutmix: float = setting(0.0, "finetune", "share of the photos that get a piece of another", high=1)
    teacher: str = setting("", "finetune", "a run's name or a model folder, whose probabilities this run learns too")
    unlabelled: str = setting("", "finetune", "photos that only the teacher labels: a folder, a zip or over_cap")

    error_budget: float = setting(0.1, "evaluate", "share of answers that may be wrong", 0.001, 0.99)

    @property
    def run(self) -> str:
        """The name of the folder that holds this run's model and results."""
        return self.name or self.preset

    def sized(self, photos: int) -> "Settings":
        """With the automatic settings filled in for this many training photos."""
        values = {name: getattr(self, name) for name in SETTINGS}
        for name, value in BY_SIZE[max(least for least in BY_SIZE if least <= photos)].items():
            if values[name] in (0, "auto"):
                values[name] = value
        values["lr"] = values["lr"] or RATES[values["optimizer"]]
        return Settings(**values)

    def of(self, *stages: str) -> dict[str, Any]:
        """The settings that decide what these stages make."""
        return {name: getattr(self, name) for name, spec in SETTINGS.items() if spec.metadata["stage"] in stages}


SETTINGS: dict[str, Any] = {spec.name: spec for spec in fields(Settings)}
