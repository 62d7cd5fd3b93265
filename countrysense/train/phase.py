"""One phase of training: build the network, the batches, the loss and the validation, and hand them to the loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ..config import Settings
from ..console import UserError, leader, say
from ..model import views
from ..model.labels import Labels
from ..model.network import Network
from ..predict.calibration import validation_scores
from ..runtime.checkpoints import Checkpoints
from ..runtime.hardware import Hardware, joined
from ..runtime.workdir import WorkFolder
from .batches import Augment, Batches, can_cache_tokens
from .frozen import FrozenBackbone, held
from .loop import History, fit
from .loss import Criterion, Loss
from .probe import Head


@dataclass
class Phase:
    """All that a phase needs. Under torchrun, the first process sends it to the others."""

    number: int
    cfg: Settings
    photos: pd.DataFrame  # id, country and region, with `trains` and `tunes`
    labels: Labels
    checkpoints: Checkpoints
    head: Head | None = None  # where phase 1 left it
    targets: np.ndarray | None = None  # (photos, countries): a teacher's, in place of the labels
    augment: Augment | None = None
    loss: Criterion | None = None


def train_phase(phase: Phase) -> tuple[Network, History]:
    cfg, photos, labels = phase.cfg, phase.photos, phase.labels
    hardware = Hardware(cfg.precision, cfg.device)
    if leader():
        hardware.share(phase)
    if phase.number == 1:  # only the head learns, from whole photos
        cfg = replace(cfg, epochs=cfg.probe_epochs, head_lr=cfg.probe_lr, keep_patches=1.0, blend=1.0)
        cfg = replace(cfg, randaugment=0, cutmix=0.0)
    truth = labels.of(photos)
    train, tune = np.flatnonzero(photos.trains), np.flatnonzero(photos.tunes)

    frozen = FrozenBackbone(cfg.backbone, cfg.views, cfg.blocks, Path(cfg.work), photos.id, hardware)
    scratch = WorkFolder(cfg.work).scratch()
    if can_cache_tokens(cfg, phase.augment):
        frozen.keep_tokens_in(scratch)
        frozen.fill_cache(np.concatenate([train, tune]))
        for_validation, tune_rows = frozen, tune
    else:  # training photos change in every epoch, but validation photos do not
        held.clear()  # another run's tokens would only take the GPU's memory
        for_validation, tune_rows = frozen.only(tune), np.arange(len(tune))
        for_validation.keep_tokens_on_disk(scratch)
        for_validation.fill_cache(tune_rows)
    batches = Batches(frozen, train, truth, labels, cfg, phase.number, phase.augment, phase.targets)
    labelled = np.flatnonzero(photos.trains & (photos.split == "train"))  # not those that only a teacher labels
    loss = Loss(labels, truth[labelled, 0], cfg, hardware.device, phase.loss)

    def validate(network: Network) -> dict[str, float]:
        logits = logits_of(network, for_validation, tune_rows)
        return validation_scores(logits[:, : labels.kept], truth[tune, 0])

    while True:
        network = Network(frozen.vit, cfg.blocks, labels, cfg.dropout).eval()  # batches bring their dropout masks
        network.tail.requires_grad_(phase.number == 2)
        if phase.head:
            network.head.load_state_dict({name: torch.tensor(array) for name, array in phase.head.items()})
        try:
            history = fit(network, batches, loss, validate, cfg, hardware, phase.number, phase.checkpoints)
            return network, history
        except torch.OutOfMemoryError as error:  # go on from the last checkpoint, with each batch in smaller parts
            whole_photo = 1 + frozen.shape.patches
            batches.tokens_at_once = min(batches.tokens_at_once, cfg.batch_size * whole_photo) // 2
            if batches.tokens_at_once < whole_photo or hardware.world > 1:
                raise UserError("Training does not fit in the GPU's memory. Open fewer blocks.") from error
            say("The GPU's memory is full, so each batch is now done in smaller parts.")
        finally:
            phase.checkpoints.writer.wait()


@torch.no_grad()
def logits_of(network: Network, frozen: FrozenBackbone, rows: np.ndarray) -> np.ndarray:
    """As prediction computes them: from every patch of every view, averaged over a photo's views."""
    hardware = frozen.hardware
    logits, mine = np.zeros((len(rows), network.head.out_features), np.float32), frozen.mine(rows)
    of_views, counts = [], []
    for tokens, own_counts in frozen.tokens(rows[mine]):
        with hardware.autocast():
            of_views.append(network.from_tokens(tokens))
        counts += own_counts
    if counts:
        logits[mine] = views.average(torch.cat(of_views).cpu().numpy(), counts)
    summed = torch.from_numpy(logits).to(hardware.device)
    hardware.sum_over_processes(summed)
    return summed.cpu().numpy()


def together(lead: Callable[[], None], device: str) -> None:
    """Under torchrun, the first process runs `lead`, and the others join each phase that it starts."""
    with joined(device):
        if leader():
            lead()
        while phase := Hardware(device=device).share(None):  # the first one's None lets the others go
            train_phase(phase)
