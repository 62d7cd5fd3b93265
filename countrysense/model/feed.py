"""Training batches. Every random choice follows from the seed, the step and the place in the batch,
so a run gives the same batches after a resume, in smaller steps, and on several processes.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..config import Config
from . import views
from .frozen import Frozen
from .tokens import pack, unpack
from .vit import keep_patches


class Batch(NamedTuple):
    inputs: Tensor  # pixels, or packed tokens
    colour: Tensor
    patches: Tensor
    dropout: Tensor
    targets: Tensor


class Feed:
    def __init__(self, frozen: Frozen, targets: np.ndarray, cfg: Config) -> None:
        self.frozen, self.targets, self.cfg = frozen, targets, cfg

    def epoch(self, rows: np.ndarray, seed: list[int]) -> list[np.ndarray]:
        """The rows of each batch."""
        rng = np.random.default_rng(seed)
        if self.cfg.balance == "sampler":  # with replacement and inverse to country size, as WeightedRandomSampler
            weight = 1 / np.bincount(self.targets[rows, 0])[self.targets[rows, 0]]
            order = rng.choice(rows, len(rows), p=weight / weight.sum())
        else:
            order = rng.permutation(rows)
        return np.split(order, range(self.cfg.batch_size, len(order), self.cfg.batch_size))

    def sample(self, row: int, kept: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
        cfg, frozen, name, shape = self.cfg, self.frozen, self.frozen.ids[row], self.frozen.vit.shape
        if cfg.crop < 1:
            (image,) = frozen.thumbs.images([name])
            (view,) = views.cut([(image, views.random_box(*image.size, cfg.views, cfg.crop, rng))], shape.size)
        else:
            options = frozen.tokens.packed(name) if frozen.tokens else frozen.pixels([name])[0]
            view = options[int(rng.integers(len(options)))]
        colour = rng.uniform(1 - cfg.jitter, 1 + cfg.jitter, 3).astype(np.float32)
        dropout = (rng.random(shape.width) >= cfg.dropout) / np.float32(1 - cfg.dropout)
        patches = np.sort(rng.permutation(shape.patches)[:kept])
        return view, *map(torch.from_numpy, (colour, patches, dropout, self.targets[row]))

    def batch(self, rows: np.ndarray, kept: int, seed: list[int]) -> Batch | None:
        """This process's share of a batch, with `kept` patches of each photo."""
        mine = np.flatnonzero(self.frozen.mine(rows))
        samples = [self.sample(rows[i], kept, np.random.default_rng([*seed, int(i)])) for i in mine]
        return Batch(*map(torch.stack, zip(*samples, strict=True))) if samples else None

    def tokens(self, batch: Batch) -> Tensor:
        """What enters the open blocks."""
        frozen, x = self.frozen, batch.inputs
        if not self.cfg.steady:  # new pixels at every step, so patches are dropped before the first block
            return frozen.vit.trunk(
                views.jitter(x, batch.colour) if self.cfg.jitter else x, frozen.opened, batch.patches
            )
        rows = x if frozen.tokens else pack(frozen.vit.trunk(x, frozen.opened))
        return keep_patches(unpack(rows, frozen.vit.shape.width), batch.patches)

    def picture(self, row: int, kept: int, seed: int) -> np.ndarray:
        """One sample as the model gets it, with the dropped patches in grey. It needs a Frozen that keeps no tokens."""
        view, colour, patches, *_ = self.sample(row, kept, np.random.default_rng([row, seed]))
        shape = self.frozen.vit.shape
        shown = torch.isin(torch.arange(shape.patches), patches).view(shape.size // shape.patch, -1)
        shown = shown.repeat_interleave(shape.patch, 0).repeat_interleave(shape.patch, 1)
        return views.jitter(view[None], colour[None])[0].where(shown[..., None], 200).byte().numpy()

    def whole(self, rows: np.ndarray) -> tuple[Tensor, list[int]]:
        """The tokens of every fixed view of these photos, for validation, and how many views each has."""
        frozen, ids = self.frozen, [self.frozen.ids[row] for row in rows]
        if frozen.tokens:
            packed = [frozen.tokens.packed(name) for name in ids]
            return unpack(torch.cat(packed).to(frozen.hardware.device), frozen.vit.shape.width), list(map(len, packed))
        pixels, counts = frozen.pixels(ids)
        return frozen.vit.trunk(pixels.to(frozen.hardware.device), frozen.opened), counts
