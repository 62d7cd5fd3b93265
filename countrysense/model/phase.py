"""Run one phase of training, alone or with the other processes of torchrun."""

from collections.abc import Callable
from typing import Any

import safetensors.torch

from ..config import Config
from ..console import leader
from ..data.thumbs import Thumbs
from . import backbone
from .feed import Feed
from .frozen import Frozen
from .hardware import Hardware, joined
from .head import Classifier
from .loop import History, Trainer


def run_phase(job: dict[str, Any]) -> tuple[Classifier, History]:
    """Everything a process needs for a phase is in `job`, so the others under torchrun only read the work folder."""
    cfg, labels = Config(**job["settings"]), job["labels"]
    hardware = Hardware(cfg.precision)
    vit = backbone.load(cfg.backbone, hardware.device)
    frozen = Frozen(
        cfg.backbone, cfg.views, Thumbs(job["work"], job["size"]), job["ids"], hardware, cfg.blocks, cfg.steady
    )
    net = Classifier(vit, cfg.blocks, len(labels))
    if job["head"]:
        net.head.load_state_dict(safetensors.torch.load(job["head"]))
    trainer = Trainer(net, Feed(frozen, job["targets"], cfg), labels, job["train"], job["tune"], job["phase"])
    return net, trainer.fit(job["checkpoints"])


def together(lead: Callable[[], None]) -> None:
    """Under torchrun, the first process runs `lead`, and the others join each phase that it starts."""
    with joined():
        if leader():
            lead()
        while job := Hardware().share(None):  # the first one's None lets the others go
            run_phase(job)
