"""The one training loop: phase 1 of `classic`, and phase 2 of every preset."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from ..console import UserError, leader, progress, say
from . import trust, views
from .checkpoint import Checkpoints
from .feed import Batch, Feed
from .frozen import CHUNK
from .hardware import ahead
from .head import Classifier, Labels, Loss
from .muon import Muon

WHOLE_AT_END = 0.1  # the share of the last steps that see every patch, as prediction will
ACTIVATIONS = {"cuda": 7_000_000_000, "cpu": 370_000_000}  # bytes. A CPU cannot report that memory has run out
History = list[dict[str, Any]]  # a record for each epoch


def validation(
    phase: int, epoch: int, train_loss: float | None, logits: Tensor, labels: Labels, targets: np.ndarray
) -> dict[str, Any]:
    scores, truth = logits[:, : len(labels.countries)].cpu().numpy(), targets[:, 0]
    calibrated = scores / trust.fit_temperature(scores, truth)
    return {
        "phase": phase, "epoch": epoch, "train_loss": train_loss, "val_loss": trust.log_loss(calibrated, truth),
        "val_brier": trust.brier(calibrated, truth), "val_top1": float((scores.argmax(1) == truth).mean()),
    }  # fmt: skip


def on_cpu(weights: Mapping[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    return {name: weight.detach().to("cpu", dtype) for name, weight in weights.items()}


class Trainer:
    def __init__(self, net: Classifier, feed: Feed, labels: Labels, train: np.ndarray, tune: np.ndarray, phase: int):
        self.net, self.feed, self.labels, self.train, self.tune, self.phase = net, feed, labels, train, tune, phase
        self.cfg, self.hardware = cfg, hardware = feed.cfg, feed.frozen.hardware
        self.loss = Loss(labels, feed.targets[train], cfg, hardware.device)
        self.scaler = torch.amp.GradScaler(hardware.device.type, 2**10, enabled=hardware.dtype == torch.float16)
        net.tail.requires_grad_(phase == 2)
        opened = [p for p in net.tail.parameters() if p.requires_grad]
        matrices = {id(p): p for p in opened if p.ndim == 2 and cfg.optimizer == "muon"}
        groups = [
            {"params": list(net.head.parameters()), "lr": cfg.head_lr if phase == 2 else cfg.probe_lr},
            {"params": [p for p in opened if id(p) not in matrices], "lr": cfg.lr},
        ]
        self.optimizers: list[Any] = [torch.optim.AdamW(groups, weight_decay=cfg.weight_decay, fused=True)]
        if matrices:
            self.optimizers.append(Muon(matrices.values(), cfg.lr, cfg.weight_decay, hardware.dtype))
        self.rates = [group["lr"] for optimizer in self.optimizers for group in optimizer.param_groups]
        self.parameters = [*net.head.parameters(), *opened]
        self.trained = {name: p for name, p in net.named_parameters() if p.requires_grad}
        self.start = {name: p.detach().clone() for name, p in self.trained.items()}
        # Tokens in one forward pass. The backward pass needs about 37 bytes of each number in each open block.
        self.room = ACTIVATIONS[hardware.device.type] // (37 * cfg.blocks * net.head.in_features)
        self.state: dict[str, Any] = {"step": 0, "loss": 0.0, "history": [], "best": None}

    def fit(self, checkpoints: Checkpoints) -> History:
        """Train, leave the weights that validated best in the network, and return a record of each epoch."""
        cfg, state, patches = self.cfg, self.state, self.feed.frozen.vit.shape.patches
        epochs = cfg.epochs if self.phase == 2 else cfg.probe_epochs
        plan = [rows for epoch in range(epochs) for rows in self.feed.epoch(self.train, [cfg.seed, self.phase, epoch])]
        steps, per_epoch = len(plan), len(plan) // epochs
        share = cfg.keep_patches if self.phase == 2 else 1
        kept = [max(1, round(patches * share)) if s < steps * (1 - WHOLE_AT_END) else patches for s in range(steps)]
        self.feed.frozen.keep_tokens(np.concatenate([self.train, self.tune]))
        if saved := checkpoints.latest():
            self.restore(saved)
            say(f"Resuming phase {self.phase} at step {state['step']} of {steps}.")
        else:
            self.validate(epoch=0, train_loss=None)

        todo = range(state["step"], steps)
        batches = ahead(lambda s: self.feed.batch(plan[s], kept[s], [cfg.seed, self.phase, epochs + s]), todo)
        clock = [last_saved := time.monotonic()]
        for step, batch in zip(progress(todo, f"Phase {self.phase}", unit="step"), batches, strict=True):
            rate = min((step + 1) / max(1, cfg.warmup * steps), (1 + math.cos(math.pi * step / steps)) / 2)
            state["loss"] += self.step(batch, len(plan[step]), rate if self.phase == 2 else 1)
            state["step"] = step + 1
            clock.append(time.monotonic())
            if len(clock) == 4:  # the first step also warms up, so time the next two; more patches take longer
                minutes = (clock[3] - clock[1]) / 120 * sum((1 + k / kept[step]) / 2 for k in kept[step:])
                say(f"Phase {self.phase} will take about {math.ceil(minutes)} min on {self.hardware}.")
            if state["step"] % per_epoch == 0:
                self.validate(state["step"] // per_epoch, state["loss"] / per_epoch)
                state["loss"] = 0.0
            if leader() and time.monotonic() - last_saved >= cfg.checkpoint_seconds:
                checkpoints.save(self.snapshot())
                last_saved = time.monotonic()
        self.net.load_state_dict(state["best"], strict=False)
        self.net.zero_grad()
        self.net.requires_grad_(False)
        return state["history"]

    def step(self, batch: Batch | None, size: int, rate: float) -> float:
        while True:
            try:
                loss = self.gradients(batch, size)
                break
            except torch.OutOfMemoryError as error:  # do the same batch in smaller parts
                tokens = batch.patches.shape[1] + 1 if batch else 1
                self.room = min(self.room, size * tokens) // 2
                if self.room < tokens:
                    raise UserError("One photo does not fit in the GPU's memory. Open fewer blocks.") from error
        self.hardware.total(loss, *(p.grad for p in self.parameters if p.grad is not None))
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.cfg.clip_norm)
        value, length = torch.stack([loss, norm]).tolist()
        # In float16 a gradient overflows now and then: the scaler backs off while it can, and the step is left out.
        self.check(value, length if math.isfinite(length) or self.scaler.get_scale() <= 1 else 0)
        if math.isfinite(length):
            groups = (group for optimizer in self.optimizers for group in optimizer.param_groups)
            for group, full in zip(groups, self.rates, strict=True):
                group["lr"] = full * rate
            for optimizer in self.optimizers:
                optimizer.step()
        self.scaler.update()
        return value

    def gradients(self, batch: Batch | None, size: int) -> Tensor:
        """Set the gradients of this process's share of a batch of `size` photos, and return its share of the loss."""
        self.net.zero_grad()
        total = torch.zeros((), device=self.hardware.device)
        if batch is None:
            self.scaler.scale(total)  # the scaler makes its state at first use
            for parameter in self.parameters:
                parameter.grad = torch.zeros_like(parameter)
            return total
        photos = max(1, self.room // (batch.patches.shape[1] + 1))
        for tensors in zip(*(tensor.split(photos) for tensor in batch), strict=True):
            part = Batch(*(tensor.to(self.hardware.device) for tensor in tensors))
            with self.hardware.autocast():
                logits = self.net(self.feed.tokens(part), part.dropout)
            loss = self.loss(logits, part.targets) / size
            self.scaler.scale(loss).backward()
            total += loss.detach()
        return total

    def check(self, *values: float) -> None:
        if not all(map(math.isfinite, values)):
            raise UserError(
                f"Phase {self.phase} stopped at step {self.state['step']}: the loss is not finite. No model was saved. "
                "Try a lower learning rate, or --precision float32."
            )

    @torch.no_grad()
    def validate(self, epoch: int, train_loss: float | None) -> None:
        """What is validated, and may be saved, lies between the trained weights and those at the start."""
        blend = self.cfg.blend if self.phase == 2 else 1
        weights = {name: self.start[name].lerp(p, blend) for name, p in self.trained.items()}
        logits = torch.zeros(len(self.tune), len(self.labels), device=self.hardware.device)
        mine = np.flatnonzero(self.feed.frozen.mine(self.tune))
        for start in range(0, len(mine), CHUNK):
            with self.hardware.autocast():
                tokens, counts = self.feed.whole(self.tune[part := mine[start : start + CHUNK]])
                logits[part] = views.average(functional_call(self.net, weights, tokens), counts)
        self.hardware.total(logits)
        self.check(logits.sum().item())
        history = self.state["history"]
        history.append(validation(self.phase, epoch, train_loss, logits, self.labels, self.feed.targets[self.tune]))
        if trust.best_epoch(history) is history[-1]:
            self.state["best"] = on_cpu(weights, torch.float32)

    def snapshot(self) -> dict[str, Any]:
        """Exact, except in float16: there it is a third of the size, to spare Drive, and Muon's momentum restarts."""
        small = self.scaler.is_enabled()
        dtype = torch.float16 if small else torch.float32
        return self.state | {
            "best": on_cpu(self.state["best"], dtype),
            "weights": on_cpu(self.trained, dtype),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers[: 1 if small else None]],
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.state.update({name: saved[name] for name in self.state})
        self.net.load_state_dict(saved["weights"], strict=False)
        for optimizer, state in zip(self.optimizers, saved["optimizers"], strict=False):
            optimizer.load_state_dict(state)
        if saved["scaler"]:  # empty when the run began without float16
            self.scaler.load_state_dict(saved["scaler"])
