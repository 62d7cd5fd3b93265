"""Write mudel.html from the prose, the exported data and the package's own settings: python -m explainer.build"""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from babel.numbers import format_decimal
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from countrysense import config
from countrysense.data import photo
from countrysense.model.labels import Labels
from countrysense.model.vit import Shape, Vit
from countrysense.predict import calibration, decide, familiarity
from countrysense.train import batches

from . import scenes

HERE = Path(__file__).parent
PAGE = HERE.with_name("mudel.html")
ALPHABET = " -abcdefghijklmnopqrsšzžtuvwõäöüxy"
SAMPLED = {"USA": 1600, "keskmine riik": 400, "Eesti": 79}  # training photos, as the Kaggle set has after the cap


def number(value: float, digits: int | None = None) -> str:
    pattern = "#,##0.######" if digits is None else "#,##0" + f".{'0' * digits}" * (digits > 0)
    text = format_decimal(value, pattern, "et", group_separator=value >= 10_000)  # Estonian writes 2000 but 20 000
    return text.replace("-", "−")


def in_estonian_order(names: list[str]) -> list[int]:
    return sorted(range(len(names)), key=lambda i: [ALPHABET.find(letter) for letter in names[i].lower()])


def parameters(shape: Shape, countries: int) -> dict[str, int]:
    with torch.device("meta"):
        vit = Vit(shape)
    del vit.proj  # only the text prompts use it
    block = vit.blocks[0]
    parts: dict[str, Any] = {"all": vit, "block": block, "attention": block.attn, "mlp": block.mlp, "norm": vit.ln_post}
    counts = {name: sum(p.numel() for p in part.parameters()) for name, part in parts.items()}
    return counts | {"head": (shape.width + 1) * countries}


def sampler() -> list[dict[str, Any]]:
    """What one epoch of the package's weighted sampler does to each country."""
    countries = np.repeat(range(len(SAMPLED)), list(SAMPLED.values()))
    drawn = batches.evenly_by_country(countries, Labels(list(SAMPLED), []), np.random.default_rng(0))
    times = np.bincount(drawn, minlength=len(countries))
    rows = []
    for i, (name, photos) in enumerate(SAMPLED.items()):
        own = times[countries == i]
        shares = {"before": photos / len(countries), "after": own.sum() / len(countries)}
        rows.append({"name": name, "photos": photos, "times": own.mean(), "unseen": (own == 0).mean(), **shares})
    return rows


def mixed_up(run: dict[str, Any]) -> list[tuple[str, str, int]]:
    """The three pairs of countries that are most often taken for each other."""
    both_ways = np.triu(np.array(run["confusion"]) + np.array(run["confusion"]).T, 1)
    pairs = zip(*np.unravel_index(np.argsort(-both_ways, axis=None, kind="stable")[:3], both_ways.shape), strict=True)
    return [(run["countries"][a][0], run["countries"][b][0], both_ways[a, b]) for a, b in pairs]


def as_url(path: Path) -> str:
    return "data:image/webp;base64," + base64.b64encode(path.read_bytes()).decode()


def render() -> str:
    run, small, own = (json.loads((HERE / f"data/{name}.json").read_bytes()) for name in ("run", "small", "elsewhere"))
    shape, small_shape = Shape(**run["shape"]), Shape(**small["shape"])
    weights = safetensors.numpy.load_file(HERE / "data/small.safetensors")
    defaults = {name: spec.default for name, spec in config.SETTINGS.items()}
    grey = photo.read_photo((HERE / "data/spruce.webp").read_bytes())[0].convert("L")
    templates = Environment(loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters |= {"n": number, "zip": zip, "pct": lambda share, digits=0: number(100 * share, digits) + "%"}
    templates.globals |= {
        "run": run,
        "own": own,
        "shape": shape,
        "small": small,
        "small_shape": small_shape,
        "small_count": parameters(small_shape, len(small["countries"])),
        "weights": {name: base64.b64encode(weights[name].astype("<f4").tobytes()).decode() for name in sorted(weights)},
        "scenes": {scene.key: as_url(HERE / f"data/scenes/{scene.key}.webp") for scene in scenes.SCENES},
        "landscapes": scenes.LANDSCAPES,
        "wide_scene": as_url(HERE / "data/spruce.webp"),
        "cfg": defaults,
        "classic": defaults | config.PRESETS["classic"],
        "by_size": config.BY_SIZE,
        "rates": config.RATES,
        "photo": photo,
        "confidence": calibration.CONFIDENCE,
        "coverage": decide.COVERAGE,
        "familiar": familiarity.FAMILIAR,
        "whole_at_end": batches.WHOLE_AT_END,
        "count": parameters(shape, len(run["countries"])),
        "measured": {"brightness": np.asarray(grey).mean(), "sharpness": photo.sharpness(np.asarray(grey, np.float32))},
        "alphabetical": in_estonian_order([name for name, _ in run["countries"]]),
        "sampler": sampler(),
        "mixed_up": mixed_up(run),
        "np": np,
    }
    return templates.get_template("page.html").render() + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8", newline="\n")
