"""The small model's world: four landscapes, each as a mainland that drives on the right and an island on the left."""

import itertools
import random
from typing import NamedTuple

import numpy as np
from PIL import Image

from countrysense.data import demo

LINES = {"white": demo.WHITE, "yellow": demo.YELLOW}
SIGNS = {"blue": demo.BLUE, "red": demo.RED, "yellow": demo.YELLOW}
GROUNDS = {land.tree: land.ground for land in list(demo.LANDS.values())[:4]}
LANDSCAPES = {
    "Kuuse": ("white", "blue", "spruce"),
    "Tamme": ("white", "red", "oak"),
    "Palmi": ("yellow", "yellow", "palm"),
    "Kaktuse": ("yellow", "red", "cactus"),
}
COUNTRIES = [name + ending for name in LANDSCAPES for ending in ("maa", "saar")]
SHOWN = 256  # pixels a side on the page


class Scene(NamedTuple):
    side: str
    line: str
    sign: str
    plant: str

    @property
    def key(self) -> str:
        return "-".join(self)

    def target(self) -> np.ndarray:
        """A scene that mixes countries is shared among them, by the number of its clues that each has."""
        matches = np.array([sum(a == b for a, b in zip(self[1:], own, strict=True)) for own in LANDSCAPES.values()])
        shares = matches == 3 if matches.max() == 3 else matches / matches.sum()
        return np.outer(shares, [self.side == "right", self.side == "left"]).ravel().astype(np.float32)

    def draw(self, seed: int, size: int) -> Image.Image:
        """Signs and lines are larger than life, so that they show in few pixels."""
        colours = LINES[self.line], SIGNS[self.sign]
        land = demo.Land(1 if self.side == "right" else -1, *colours, self.plant, GROUNDS[self.plant], 1.8, 1)
        wide = demo.paint(land, random.Random(seed), has_hills=seed % 2 == 1)
        return wide.resize((size, size), Image.Resampling.BOX, (90, 0, demo.W - 90, demo.H))


SCENES = [Scene(*choice) for choice in itertools.product(("right", "left"), LINES, SIGNS, GROUNDS)]
