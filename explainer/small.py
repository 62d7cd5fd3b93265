"""Train the page's small ViT from nothing, with the package's own loop: python -m explainer.small"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from countrysense.config import Settings
from countrysense.console import progress
from countrysense.model.labels import Labels
from countrysense.model.network import Network
from countrysense.model.vit import Shape, Vit
from countrysense.predict.calibration import validation_scores
from countrysense.runtime.hardware import Hardware
from countrysense.train.batches import Part
from countrysense.train.frozen import to_pixels
from countrysense.train.loop import fit
from countrysense.train.loss import Loss

from .scenes import COUNTRIES, SCENES, SHOWN

DATA = Path(__file__).with_name("data")
SHAPE = Shape(64, 8, 48, 3, 3, 192, embed=1, quick_gelu=True, mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))
LABELS = Labels(COUNTRIES, [])
RECIPE = Settings(
    epochs=16, batch_size=128, optimizer="muon", lr=6e-3, head_lr=3e-3, blend=1, label_smoothing=0.02, balance="none"
)
TRAIN, HELD_OUT = 8000, 400
LAYOUT = 1_000_010  # the seed of the page's scenes, which nothing else has
THRESHOLD = 0.8
MARGIN = 6  # pixels by which a training scene may shift


def network() -> Network:
    """No block is frozen: the tail is the whole ViT, and takes pixels."""
    vit = Vit(SHAPE)
    for name, weight in vit.named_parameters():
        if "ln_" not in name:
            nn.init.normal_(weight, std=0 if "bias" in name else 0.05)
    whole = Network(vit, SHAPE.depth, LABELS, dropout=0)
    whole.trunk, whole.tail = nn.Identity(), vit  # type: ignore[assignment]
    vit.proj.requires_grad_(False)
    return whole


def load() -> Network:
    whole = network()
    whole.load_state_dict(safetensors.torch.load_file(DATA / "small.safetensors"))
    return whole


def as_input(picture: Image.Image) -> Tensor:
    """As the page shrinks one of its pictures."""
    factor = SHOWN // SHAPE.size
    blocks = np.asarray(picture.convert("RGB")).reshape(SHAPE.size, factor, SHAPE.size, factor, 3)
    return to_pixels(torch.tensor(blocks.mean((1, 3)), dtype=torch.float32)[None])


def drawn(seeds: range, size: int, mixed: float) -> tuple[Tensor, Tensor]:
    """Squares and their targets. A `mixed` share of them may show any clues together."""
    rng, pure = np.random.default_rng(seeds.start), [scene for scene in SCENES if scene.target().max() == 1]
    choices = [SCENES if rng.random() < mixed else pure for _ in seeds]
    scenes = [own[rng.integers(len(own))] for own in choices]
    squares = [
        np.asarray(scene.draw(seed, size)) for scene, seed in zip(scenes, progress(seeds, "Drawing"), strict=True)
    ]
    return torch.from_numpy(np.stack(squares)), torch.from_numpy(np.stack([scene.target() for scene in scenes]))


class Batches:
    """What the loop needs of its batches. Here a mirror image is allowed, since it gets the other country's label."""

    def __init__(self, squares: Tensor, targets: Tensor) -> None:
        self.squares = torch.cat([squares, squares.flip(2)])
        self.targets = torch.cat([targets, targets.view(len(targets), -1, 2).flip(2).flatten(1)])
        self.per_epoch = len(self.squares) // RECIPE.batch_size

    def __len__(self) -> int:
        return self.per_epoch * RECIPE.epochs

    def patches_at(self, step: int) -> int:
        return SHAPE.patches

    def starting_at(self, step: int) -> Iterator[list[Part]]:
        for _ in range(step, len(self)):
            rows = torch.randint(len(self.squares), (RECIPE.batch_size,))
            top, left = torch.randint(MARGIN + 1, (2,)).tolist()
            pixels = to_pixels(self.squares[rows, top : top + SHAPE.size, left : left + SHAPE.size])
            yield [Part(pixels, torch.ones(1), self.targets[rows], torch.full((len(rows),), -1), 1.0)]


def main() -> None:
    torch.manual_seed(0)
    hardware, whole = Hardware("float32", "cpu"), network()
    squares, targets = drawn(range(TRAIN), SHAPE.size + MARGIN, mixed=0.6)
    val, test = (drawn(range(start, start + HELD_OUT), SHAPE.size, mixed=0) for start in (TRAIN, TRAIN + HELD_OUT))

    @torch.no_grad()
    def validate(whole: Network, part: tuple[Tensor, Tensor] = val) -> dict[str, float]:
        return validation_scores(whole(to_pixels(part[0])).numpy(), part[1].argmax(1).numpy())

    loss = Loss(LABELS, targets.argmax(1).numpy(), RECIPE, hardware.device)
    history = fit(whole, Batches(squares, targets), loss, validate, RECIPE, hardware)  # type: ignore[arg-type]
    print("validation top-1:", [round(epoch["val_top1"], 3) for epoch in history])
    safetensors.torch.save_file({k: v.half() for k, v in whole.state_dict().items()}, DATA / "small.safetensors")

    (DATA / "scenes").mkdir(exist_ok=True)
    for scene in SCENES:
        scene.draw(LAYOUT, SHOWN).save(DATA / "scenes" / f"{scene.key}.webp", quality=90)
    whole, first = load(), Image.open(DATA / "scenes" / f"{SCENES[0].key}.webp")
    with torch.no_grad():
        logits = whole(torch.cat([as_input(first), as_input(ImageOps.mirror(first))]))
    facts = {"shape": asdict(SHAPE), "countries": COUNTRIES, "threshold": THRESHOLD, "train": TRAIN, "test": HELD_OUT}
    facts |= {"top1": validate(whole, test)["val_top1"], "logits": logits.double().round(decimals=4).tolist()}
    (DATA / "small.json").write_text(json.dumps(facts, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
