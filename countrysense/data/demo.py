"""Drawn street scenes of made-up countries, so that everything runs without a data set."""

import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from ..runtime.files import cache_dir, digest, write
from .photo import encode

Colour = tuple[int, ...]
W, H = 1200, 672  # drawn large and scaled down, for smooth edges


class Land(NamedTuple):
    side: int  # traffic keeps to the right (1) or the left (-1)
    line: Colour
    sign: Colour
    tree: str
    ground: Colour
    boldness: float = 1  # how large its signs and its centre line are
    own_trees: float = 0.7  # the share of what grows by the road


WHITE, YELLOW, BLUE, RED = (238, 238, 232), (240, 196, 48), (36, 92, 190), (200, 44, 40)
LANDS = {
    "Borealia": Land(1, WHITE, BLUE, "spruce", (98, 132, 76)),
    "Verdania": Land(-1, WHITE, RED, "oak", (104, 146, 70)),
    "Palmera": Land(-1, YELLOW, YELLOW, "palm", (168, 160, 96)),
    "Aridia": Land(1, YELLOW, RED, "cactus", (196, 166, 116)),
    "Minoria": Land(1, WHITE, YELLOW, "oak", (140, 150, 84)),
}
REGIONS = ("Plains", "Hills")  # of an even and an odd seed


def _mix(a: Colour, b: Colour, share: float) -> Colour:
    return tuple(round(x + (y - x) * share) for x, y in zip(a, b, strict=True))


class _Pen:
    """Draws a thing that stands at (x, y), in units of its own size, with y upward."""

    def __init__(self, canvas: ImageDraw.ImageDraw, x: float, y: float, unit: float) -> None:
        self.canvas, self.x, self.y, self.unit = canvas, x, y, unit

    def shape(self, fill: Colour, *xy: float) -> None:
        points = zip(xy[::2], xy[1::2], strict=True)
        self.canvas.polygon([(self.x + x * self.unit, self.y - y * self.unit) for x, y in points], fill)

    def box(self, fill: Colour, x: float, y: float, half: float, height: float) -> None:
        self.shape(fill, x - half, y, x + half, y, x + half, y + height, x - half, y + height)

    def disc(self, fill: Colour, x: float, y: float, radius: float, flat: float = 1) -> None:
        x, y, radius = self.x + x * self.unit, self.y - y * self.unit, radius * self.unit
        self.canvas.ellipse((x - radius, y - radius * flat, x + radius, y + radius * flat), fill)


def _thing(pen: _Pen, kind: str, land: Land, rng: random.Random) -> None:
    def leaf() -> Colour:
        return _mix((28, 74, 44), (96, 146, 62), rng.random() * (0.4 if kind == "spruce" else 1))

    pen.disc((0, 0, 0, 50), 0.05, 0, 0.08 if kind == "sign" else 0.36, 0.14)
    if kind in ("spruce", "oak", "palm"):
        pen.box((92, 68, 48), 0, 0, 0.035, 1.3 if kind == "palm" else 0.7)
    if kind == "spruce":
        for level in range(7):
            half, y = 0.38 - 0.047 * level, 0.2 + 0.19 * level
            pen.shape(leaf(), -half, y, 0, y + 0.05, half, y, 0, y + 0.42)
    elif kind == "oak":
        for _ in range(34):
            pen.disc(leaf(), rng.uniform(-0.32, 0.32), rng.triangular(0.5, 1.3), rng.uniform(0.08, 0.18))
    elif kind == "palm":
        for angle in np.linspace(-0.3, 3.44, 11):
            x, y = 0.52 * np.cos(angle), 0.34 * np.sin(angle)
            pen.shape(leaf(), 0, 1.3, x / 2, 1.42 + y / 2, x, 1.22 + y, x / 2, 1.33 + y / 2)
    elif kind == "cactus":
        green = leaf()
        pen.box(green, 0, 0.36, 0.18, 0.08)
        for x, y, height in ((0, 0, 0.95), (-0.18, 0.36, rng.uniform(0.2, 0.45)), (0.18, 0.36, rng.uniform(0.2, 0.45))):
            pen.box(green, x, y, 0.05, height)
            pen.disc(green, x, y + height, 0.05)
    elif kind == "house":
        pen.box(rng.choice([(232, 222, 200), (176, 70, 56), (226, 196, 120), (190, 204, 214)]), 0, 0, 0.5, 0.5)
        pen.shape(rng.choice([(140, 62, 46), (78, 80, 88)]), -0.58, 0.5, 0.58, 0.5, 0.36, 0.82, -0.36, 0.82)
        for x in (-0.3, 0, 0.3):
            pen.box((58, 76, 96), x, 0.2, 0.07, 0.18)
    elif kind == "sign":
        pen.box((150, 152, 156), 0, 0, 0.012, 0.62)
        pen.disc(land.sign, 0, 0.7, 0.13 * land.boldness)
        pen.disc(WHITE, 0, 0.7, 0.08)
    else:  # a car: "leaving" shows its red lights, "coming" its white ones
        paint = rng.choice([WHITE, BLUE, (60, 62, 70), (170, 174, 180), (150, 40, 44), (40, 110, 96)])
        pen.shape(paint, -0.29, 0.05, 0.29, 0.05, 0.29, 0.26, 0.2, 0.44, -0.2, 0.44, -0.29, 0.26)
        pen.shape((44, 60, 78), -0.23, 0.28, 0.23, 0.28, 0.17, 0.41, -0.17, 0.41)
        pen.box(WHITE, 0, 0.1, 0.07, 0.04)
        for x in (-0.21, 0.21):
            pen.box((24, 24, 26), x, -0.02, 0.05, 0.08)
            pen.box((244, 52, 40) if kind == "leaving" else (255, 250, 206), x, 0.17, 0.055, 0.055)


def draw(country: str, seed: int, height: int = 224) -> Image.Image:
    rng = random.Random(f"{country}{seed}")
    image = paint(LANDS[country], rng, has_hills=seed % 2 == 1)
    small = np.asarray(image.resize((W * height // H, height), Image.Resampling.LANCZOS))
    grain = np.random.default_rng(rng.getrandbits(32)).normal(0, 2, (*small.shape[:2], 1))
    return Image.fromarray((small + grain).clip(0, 255).astype(np.uint8))


def paint(land: Land, rng: random.Random, has_hills: bool) -> Image.Image:
    horizon, ahead, below = H * rng.uniform(0.4, 0.56), W * rng.uniform(0.3, 0.7), W * rng.uniform(0.4, 0.6)
    sky = rng.choice([(74, 134, 212), (110, 164, 222), (150, 160, 176), (98, 116, 170)])
    haze = rng.choice([(218, 230, 240), (232, 230, 224), (246, 216, 182)])
    ground = _mix(land.ground, rng.choice(list(LANDS.values())).ground, rng.uniform(0, 0.7))
    image = Image.new("RGB", (W, H))
    canvas = ImageDraw.Draw(image, "RGBA")

    def at(across: float, near: float) -> tuple[float, float]:
        """A point on the ground: the road runs from -1 to 1 across, and `near` is 0 at the horizon."""
        return ahead + (below - ahead + across * W * 0.4) * near, horizon + (H - horizon) * near

    for y in range(H):
        far = _mix(haze, ground, min(1, 0.7 + (y - horizon) / H))
        canvas.line((0, y, W, y), _mix(sky, haze, y / horizon) if y < horizon else far)
    for _ in range(rng.randrange(7)):
        cloud = _Pen(canvas, rng.uniform(0, W), rng.uniform(20, horizon * 0.7), rng.uniform(60, 150))
        for _ in range(14):
            cloud.disc((255, 255, 255, 60), rng.uniform(-0.8, 0.8), rng.uniform(0, 0.2), rng.uniform(0.2, 0.5), 0.4)
    for tall, share in ((rng.uniform(110, 210) if has_hills else rng.uniform(10, 50), 0.45), (rng.uniform(5, 60), 0.7)):
        ridge = [(x, horizon - tall * rng.uniform(0.3, 1)) for x in range(0, W + 1, rng.choice([75, 120, 200]))]
        canvas.polygon([(0, horizon), *ridge, (W, horizon)], _mix(haze, _mix(ground, (50, 80, 110), 0.5), share))
    for _ in range(500):
        tuft = _Pen(canvas, *at(rng.uniform(-7, 7), near := rng.random() ** 2), 60 * near)
        tuft.disc((*rng.choice([(30, 60, 20), (230, 220, 150)]), 30), 0, 0, rng.uniform(0.3, 1.6), 0.15)

    def strip(fill: Colour, left: float, right: float, start: float = 0, end: float = 1) -> None:
        canvas.polygon([at(left, start), at(right, start), at(right, end), at(left, end)], fill)

    strip(_mix(ground, (170, 160, 146), 0.7), -1.16, 1.16)
    strip(_mix((70, 72, 78), (132, 128, 126), rng.random()), -1, 1)
    strip(WHITE, -0.95, -0.92)
    strip(WHITE, 0.92, 0.95)
    for distance in np.arange(rng.uniform(0.7, 1.3), 20, 0.9):
        strip(land.line, -0.022 * land.boldness**2, 0.022 * land.boldness**2, 1 / (distance + 0.45), 1 / distance)

    things = [(rng.uniform(0.2, 0.6), 0.48 * land.side, "leaving"), (rng.uniform(0.3, 0.6), 1.25 * land.side, "sign")]
    things.append((rng.uniform(0.1, 0.35), -0.48 * land.side, "coming"))
    for _ in range(rng.randrange(8, 44)):
        tree = (
            land.tree
            if rng.random() < land.own_trees
            else rng.choice([other.tree for other in LANDS.values()] + ["house"] * 3)
        )
        things.append((0.06 + 0.55 * rng.random() ** 2, rng.choice((-1, 1)) * rng.uniform(1.9, 7), tree))
    for near, across, kind in sorted(things):
        _thing(_Pen(canvas, *at(across, near), 480 * near * rng.uniform(0.9, 1.1)), kind, land, rng)
    return image


def fetch() -> Path:
    """Four countries of 50 scenes, one that is too small, and something for each common cleaning rule."""
    root = cache_dir("demo", digest(Path(__file__).read_bytes()))
    if not root.with_suffix(".complete").exists():
        scenes = {
            f"{land}/{REGIONS[i % 2]}/{i:02}": draw(land, i)
            for land in LANDS
            for i in range(18 if land == "Minoria" else 50)
        }
        scenes["Aridia/night"] = ImageEnhance.Brightness(draw("Aridia", 50)).enhance(0.08)
        scenes["Aridia/glare"] = draw("Aridia", 51).point(lambda level: 220 + level // 7)
        scenes["Borealia/shaken"] = draw("Borealia", 50).filter(ImageFilter.GaussianBlur(5))
        scenes["Borealia/tiny"] = draw("Borealia", 51, 64)
        scenes["Palmera/00 copy"] = scenes["Palmera/Plains/00"].resize((300, 168))
        scenes["Verdania/misfiled"] = scenes["Palmera/Hills/01"]
        for name, scene in scenes.items():
            write(root / f"{name}.jpg", encode(scene), durable=False)
        write(root / "Verdania/cut short.jpg", encode(draw("Verdania", 50))[:4000])
        write(root.with_suffix(".complete"), b"")
    return root
