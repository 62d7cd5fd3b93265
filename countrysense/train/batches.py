"""Training batches: which photos, which view of each, how it is changed, and which of its patches are kept.

Every random choice follows from the seed, the step and the photo's place in the batch. So a run gets the same
batches after it resumes, when a batch is done in parts, and on several processes.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..config import Settings
from ..console import UserError
from ..model import views
from ..model.labels import Labels
from ..model.vit import keep_patches
from ..runtime.threads import ahead
from . import augment
from .frozen import FrozenBackbone, to_pixels
from .loss import sizes_to_balance

Augment = Callable[[Tensor], Tensor]  # from (batch, 3, size, size) pixels, 0 to 1, to others
WHOLE_AT_END = 0.1  # the share of the last steps that see every patch, as prediction will
ACTIVATIONS = {"cuda": 7_000_000_000, "cpu": 370_000_000}  # bytes. A CPU cannot report that memory has run out


class Part(NamedTuple):
    """As much of a batch as fits in memory at once. The frozen blocks learn nothing, so they have already run."""

    tokens: Tensor  # (photos, 1 + kept patches, width)
    dropout_mask: Tensor  # (photos, width)
    targets: Tensor  # (photos, countries): probabilities
    regions: Tensor  # (photos,): numbers, or -1
    share: float  # of the whole batch


def can_cache_tokens(cfg: Settings, own_augment: Augment | None = None) -> bool:
    """Only if the frozen blocks get the same input in every epoch."""
    drops_early = cfg.drop_early and cfg.keep_patches != 1
    changes_pixels = cfg.crop < 1 or cfg.jitter or cfg.randaugment or cfg.cutmix or own_augment
    return not (changes_pixels or drops_early)


def evenly_by_country(countries: np.ndarray, labels: Labels, rng: np.random.Generator) -> np.ndarray:
    """As many photos as there are, drawn with replacement and inverse to country size, as WeightedRandomSampler."""
    weights = 1 / sizes_to_balance(countries, labels).astype(np.float64)[countries]
    return rng.choice(len(countries), len(countries), p=weights / weights.sum())


class Batches:
    """All the steps of one phase. `rows` are the training photos, and `truth` is what `labels.of` gives for all.

    Soft `targets`, a row of probabilities for each photo, take the place of the countries in `truth`.
    """

    def __init__(
        self,
        frozen: FrozenBackbone,
        rows: np.ndarray,
        truth: np.ndarray,
        labels: Labels,
        cfg: Settings,
        phase: int,
        own_augment: Augment | None = None,
        targets: np.ndarray | None = None,
    ) -> None:
        self.frozen, self.truth, self.labels, self.cfg, self.own_augment = frozen, truth, labels, cfg, own_augment
        self.rows, self.targets = rows, targets
        self.seed = [cfg.seed + cfg.train_seed, phase]
        self.steps: list[np.ndarray] = []  # the rows of each batch
        for epoch in range(cfg.epochs):
            order = self.order(rows, np.random.default_rng([*self.seed, epoch]))
            self.steps += np.split(order, range(cfg.batch_size, len(order), cfg.batch_size))
        self.per_epoch = len(self.steps) // cfg.epochs
        # The backward pass needs about 37 bytes for each number of each token in each open block.
        room = ACTIVATIONS[frozen.hardware.device.type]
        if free := frozen.hardware.free_memory():  # cached tokens may take most of a GPU, and the optimisers need some
            room = min(room, max(free - 1_000_000_000, free // 2))
        self.tokens_at_once = room // (37 * cfg.blocks * frozen.shape.width)

    def __len__(self) -> int:
        return len(self.steps)

    def order(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The photos of one epoch."""
        if self.cfg.balance == "sampler":
            return rows[evenly_by_country(self.truth[rows, 0], self.labels, rng)]
        return rng.permutation(rows)

    def patches_at(self, step: int) -> int:
        """How many patches of each photo this step sees."""
        patches = self.frozen.shape.patches
        if step >= len(self) * (1 - WHOLE_AT_END):
            return patches
        return max(1, round(patches * self.cfg.keep_patches))

    def starting_at(self, step: int) -> Iterator[Iterator[Part]]:
        """Each remaining batch, in parts. Other threads read the next batches meanwhile."""
        steps = range(step, len(self))
        for number, batch in zip(steps, ahead(self.read, steps), strict=True):
            yield self.parts(batch, number)

    def read(self, step: int) -> dict[str, Tensor]:
        """A batch on the CPU, with a row for each photo. Under torchrun, only this process's photos."""
        rows, samples = self.steps[step], []
        for place in self.own_places(rows):
            rng = np.random.default_rng([*self.seed, self.cfg.epochs + step, int(place)])
            samples.append(self.sample(rows[place], self.patches_at(step), rng))
        return self.frozen.hardware.stacked(samples) if samples else {}

    def own_places(self, rows: np.ndarray) -> np.ndarray:
        """This process's share of a batch. The settings choose the rule, so all processes use the same one."""
        if can_cache_tokens(self.cfg, self.own_augment):  # each has the tokens of its own photos only
            return np.flatnonzero(self.frozen.mine(rows))
        hardware = self.frozen.hardware
        return np.arange(hardware.rank, len(rows), hardware.world)  # even shares, so that none waits

    def sample(self, row: int, kept: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One photo's input and its random choices. All are drawn always, so no setting changes another's draw."""
        cfg, cache, shape, name = self.cfg, self.frozen.cache, self.frozen.shape, self.frozen.ids[row]
        if cache:
            view_count = cache.views[name]
        else:
            (image,) = self.frozen.thumbs.images([name])
            squares = views.boxes(image.width, image.height, cfg.views)
            view_count = len(squares)
        view = int(rng.integers(view_count))
        sample = {
            "target": self.target(row),
            "region": self.truth[row, 1],
            "colour": rng.uniform(1 - cfg.jitter, 1 + cfg.jitter, 3).astype(np.float32),
            "dropout_mask": (rng.random(shape.width) >= cfg.dropout) / np.float32(1 - cfg.dropout),
            "patches": np.sort(rng.permutation(shape.patches)[:kept]),
        }
        if cache:  # a shortcut: what the frozen blocks make of this view is already known
            return sample | cache.fetch(name, view, sample["patches"])

        box = squares[view]
        if cfg.crop < 1 and cfg.views == 1:
            box = augment.crop_of_photo(image.width, image.height, cfg.crop, rng)
        elif cfg.crop < 1:
            box = augment.crop_of_square(box, cfg.crop, rng)
        sample["square"] = views.cut(image, box, shape.size)
        noise, mixing = rng.spawn(2)
        sample["noise_seed"] = np.array(noise.integers(2**62))
        return self.cutmix(sample, mixing) if mixing.random() < cfg.cutmix else sample

    def target(self, row: int) -> np.ndarray:
        if self.targets is not None:
            return self.targets[row]
        return (np.arange(len(self.labels.countries)) == self.truth[row, 0]).astype(np.float32)

    def cutmix(self, sample: dict[str, np.ndarray], rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A piece of another training photo goes in, and its country gets that share of the target."""
        other = rng.choice(self.rows)
        squares, _ = views.squares(self.frozen.thumbs.images([self.frozen.ids[other]]), 1, self.frozen.shape.size)
        square, share = augment.paste_piece(sample["square"], squares[0], rng)
        target = (1 - share) * sample["target"] + share * self.target(other)
        return sample | {"square": square, "target": target, "region": np.array(-1)}

    def parts(self, batch: dict[str, Tensor], step: int) -> Iterator[Part]:
        hardware, cache = self.frozen.hardware, self.frozen.cache
        photos = max(1, self.tokens_at_once // (1 + self.patches_at(step)))
        for start in range(0, len(batch.get("target", ())), photos):
            on_host = {name: tensor[start : start + photos] for name, tensor in batch.items()}
            part = {name: hardware.upload(tensor) for name, tensor in on_host.items()}
            if self.cfg.randaugment:
                part["square"] = augment.randaugment(part["square"], self.cfg.randaugment, on_host["noise_seed"])
            tokens = cache.tokens(part) if cache else self.run_frozen_blocks(part, [step, start])
            share = len(tokens) / len(self.steps[step])
            yield Part(tokens, part["dropout_mask"], part["target"], part["region"], share)

    def pixels(self, part: dict[str, Tensor], place: list[int]) -> Tensor:
        """The photos of a part as the model sees them."""
        pixels = to_pixels(part["square"])
        if self.cfg.jitter:
            pixels = augment.jitter(pixels, part["colour"])
        if self.own_augment is None:
            return pixels
        with torch.random.fork_rng([pixels.device] if pixels.is_cuda else []):
            seeds = np.random.SeedSequence([*self.seed, *place, self.frozen.hardware.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            changed = self.own_augment(pixels.contiguous())
        if not isinstance(changed, Tensor) or changed.shape != pixels.shape:
            raise UserError(f"augment must return a tensor of the shape that it was given, {tuple(pixels.shape)}.")
        return changed

    @torch.no_grad()
    def run_frozen_blocks(self, part: dict[str, Tensor], place: list[int]) -> Tensor:
        pixels = self.pixels(part, place)
        with self.frozen.hardware.autocast():
            if self.cfg.drop_early:
                return self.frozen.trunk(pixels, part["patches"])
            return keep_patches(self.frozen.trunk(pixels), part["patches"])
