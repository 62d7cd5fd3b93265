"""The one training loop: phase 2 of every preset, and phase 1 of `classic`."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..config import Settings
from ..console import UserError, option, progress, say, watchers
from ..model.network import Network
from ..predict.calibration import best_epoch
from ..runtime.checkpoints import Checkpoints
from ..runtime.hardware import Hardware
from .batches import Batches
from .loss import Loss
from .muon import Muon

History = list[dict[str, Any]]  # a record for each epoch
Validation = Callable[[Network], dict[str, float]]


@dataclass
class Progress:
    """How far training has come. A checkpoint holds this, the weights and the optimisers."""

    steps: int
    step: int = 0
    loss: float = 0.0  # summed over this epoch's steps
    history: History = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights that have validated best


def fit(
    network: Network,
    batches: Batches,
    loss: Loss,
    validate: Validation,
    cfg: Settings,
    hardware: Hardware,
    phase: int = 2,
    checkpoints: Checkpoints | None = None,
) -> History:
    """Train the weights that require gradients, and leave in the network those that validated best."""
    optimizers = make_optimizers(network, cfg, hardware)
    full_rates = [group["lr"] for group in groups_of(optimizers)]
    parameters = [p for p in (*network.head.parameters(), *network.tail.parameters()) if p.requires_grad]
    # float16 rounds small gradients to zero, so the loss is scaled up before backward() and they are scaled back.
    scaler = torch.amp.GradScaler(hardware.device.type, 2**10, enabled=hardware.dtype == torch.float16)
    start = copy_of_weights(network)

    state = Progress(steps=len(batches))
    if checkpoints:
        checkpoints.resume(state, network, optimizers, scaler)
    if state.step:
        say(f"Resuming phase {phase} at step {state.step} of {state.steps}.")
    else:
        end_epoch(state, network, start, validate, cfg.blend, {"phase": phase, "epoch": 0, "train_loss": None})

    clock = [time.monotonic()]
    remaining = batches.starting_at(state.step)
    for batch in progress(remaining, f"Phase {phase}", unit="step", initial=state.step, total=state.steps):
        # The gradients, summed over the parts of the batch.
        network.zero_grad()
        total = torch.zeros((), device=hardware.device)
        for part in batch:
            with hardware.autocast():
                logits = network.from_tokens(part.tokens, part.dropout_mask)
            part_loss = loss(logits, part.targets, part.regions) * part.share
            scaler.scale(part_loss).backward()
            total += part_loss.detach()
        if hardware.world > 1:
            sum_gradients(parameters, total, scaler, hardware)

        # Clipping, so that one odd batch cannot throw the weights far.
        for optimizer in optimizers:
            scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(parameters, cfg.clip_norm)
        batch_loss, gradient_norm = torch.stack([total, norm]).tolist()

        # The step. In float16 a gradient overflows now and then: that step is left out, and the scaler backs off.
        overflowed = not math.isfinite(gradient_norm)
        if not math.isfinite(batch_loss) or (overflowed and scaler.get_scale() <= 1):
            raise not_finite(phase, state.step)
        if not overflowed:
            rate = schedule(state.step, state.steps, cfg.warmup) if phase == 2 else 1
            for group, full_rate in zip(groups_of(optimizers), full_rates, strict=True):
                group["lr"] = full_rate * rate
            for optimizer in optimizers:
                optimizer.step()
        scaler.update()
        state.step += 1
        state.loss += batch_loss

        clock.append(time.monotonic())
        if len(clock) == 4:  # the first step also warms up, so time the next two
            minutes = minutes_left(batches, state.step - 1, (clock[3] - clock[1]) / 2)
            say(f"Phase {phase} will take about {minutes} min on {hardware}.")
        if state.step % batches.per_epoch == 0:
            epoch, mean_loss = state.step // batches.per_epoch, state.loss / batches.per_epoch
            record = {"phase": phase, "epoch": epoch, "train_loss": mean_loss}
            end_epoch(state, network, start, validate, cfg.blend, record)
        for watch in watchers:
            watch(state.step, state.steps, batch_loss, state.history)
        if checkpoints:
            checkpoints.save_if_due(state, network, optimizers, scaler)

    network.load_state_dict(state.best, strict=False)
    network.zero_grad()
    return state.history


def make_optimizers(network: Network, cfg: Settings, hardware: Hardware) -> list[torch.optim.Optimizer]:
    """AdamW for everything, except that Muon may take the open blocks' matrices."""
    matrices, others = [], []
    for parameter in network.tail.parameters():
        if parameter.requires_grad and parameter.ndim == 2 and cfg.optimizer == "muon":
            matrices.append(parameter)
        elif parameter.requires_grad:
            others.append(parameter)
    groups = [{"params": list(network.head.parameters()), "lr": cfg.head_lr}, {"params": others, "lr": cfg.lr}]
    adamw = torch.optim.AdamW(groups, weight_decay=cfg.weight_decay, fused=True)
    if not matrices:
        return [adamw]
    return [adamw, Muon(matrices, cfg.lr, cfg.weight_decay, hardware.dtype)]


def groups_of(optimizers: list[torch.optim.Optimizer]) -> list[dict[str, Any]]:
    """The sets of parameters that each have a learning rate. Resuming replaces them, so ask anew every time."""
    return [group for optimizer in optimizers for group in optimizer.param_groups]


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the full learning rate: a short rise, then half a cosine down to nothing."""
    rising = (step + 1) / max(1, warmup * steps)
    falling = (1 + math.cos(math.pi * step / steps)) / 2
    return min(rising, falling)


def copy_of_weights(network: Network) -> dict[str, Tensor]:
    return {name: weight.detach().clone() for name, weight in network.named_parameters() if weight.requires_grad}


def end_epoch(
    state: Progress,
    network: Network,
    start: dict[str, Tensor],
    validate: Validation,
    blend: float,
    record: dict[str, Any],
) -> None:
    """Validate, and keep the best weights.

    Training partly memorises its photos. So what is validated, and may be saved, is only a `blend` share of the
    way from the start to the trained weights. Training itself goes on from the trained ones.
    """
    trained = copy_of_weights(network)
    blended = {name: torch.lerp(start[name], trained[name], blend) for name in trained}
    network.load_state_dict(blended, strict=False)
    state.history.append(record | validate(network))
    network.load_state_dict(trained, strict=False)
    if not math.isfinite(state.history[-1]["val_loss"]):
        raise not_finite(record["phase"], state.step)
    if best_epoch(state.history) is state.history[-1]:
        state.best = {name: weight.cpu() for name, weight in blended.items()}
    state.loss = 0.0


def sum_gradients(parameters: list[Any], loss: Tensor, scaler: torch.amp.GradScaler, hardware: Hardware) -> None:
    """Under torchrun each process has done some of the batch's photos, or none of them."""
    scaler.scale(loss)  # the scaler makes its state at first use
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    hardware.sum_over_processes(loss, *(parameter.grad for parameter in parameters))


def minutes_left(batches: Batches, step: int, seconds_a_step: float) -> int:
    """About half of a step's time grows with the number of its patches."""
    patches = [batches.patches_at(later) for later in range(step, len(batches))]
    return math.ceil(seconds_a_step / 60 * sum((1 + count / patches[0]) / 2 for count in patches))


def not_finite(phase: int, step: int) -> UserError:
    return UserError(
        f"Phase {phase} stopped at step {step}: the loss is not finite. No model was saved. "
        f"Try a lower learning rate, or {option('precision', 'float32')}."
    )
