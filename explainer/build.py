"""Write mudel.html from the prose, the exported data and the package's own settings: python -m explainer.build"""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from babel.numbers import format_decimal
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from countrysense import config
from countrysense.data import photo
from countrysense.model.vit import Shape, Vit
from countrysense.predict import calibration, decide
from countrysense.train import batches

HERE = Path(__file__).parent
PAGE = HERE.with_name("mudel.html")


def number(value: float, digits: int | None = None) -> str:
    pattern = "#,##0.######" if digits is None else "#,##0" + f".{'0' * digits}" * (digits > 0)
    return format_decimal(value, pattern, "et", group_separator=value >= 10_000)  # Estonian writes 2000 but 20 000


def parameters(shape: Shape, countries: int) -> dict[str, int]:
    with torch.device("meta"):
        vit = Vit(shape)
    del vit.proj  # only the text prompts use it
    block = vit.blocks[0]
    parts: dict[str, Any] = {"all": vit, "block": block, "attention": block.attn, "mlp": block.mlp, "norm": vit.ln_post}
    counts = {name: sum(p.numel() for p in part.parameters()) for name, part in parts.items()}
    return counts | {"head": (shape.width + 1) * countries}


def render() -> str:
    run = json.loads((HERE / "data/run.json").read_bytes())
    shape, pictures = Shape(**run["shape"]), sorted(HERE.glob("data/*.webp"))
    defaults = {name: spec.default for name, spec in config.SETTINGS.items()}
    grey = photo.read_photo((HERE / "data/spruce.webp").read_bytes())[0].convert("L")
    templates = Environment(loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters |= {"n": number, "zip": zip, "pct": lambda share, digits=0: number(100 * share, digits) + "%"}
    templates.globals |= {
        "run": run,
        "shape": shape,
        "cfg": defaults,
        "classic": defaults | config.PRESETS["classic"],
        "by_size": config.BY_SIZE,
        "rates": config.RATES,
        "photo": photo,
        "confidence": calibration.CONFIDENCE,
        "coverage": decide.COVERAGE,
        "whole_at_end": batches.WHOLE_AT_END,
        "count": parameters(shape, len(run["countries"])),
        "measured": {"brightness": np.asarray(grey).mean(), "sharpness": photo.sharpness(np.asarray(grey, np.float32))},
        "attention": (HERE / "data/attention.txt").read_text().split(),
        "pictures": {p.stem: "data:image/webp;base64," + base64.b64encode(p.read_bytes()).decode() for p in pictures},
        "np": np,
    }
    return templates.get_template("page.html").render() + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8", newline="\n")
