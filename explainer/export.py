"""Measure a trained work folder for mudel.html: python -m explainer.export WORK "the data's name, in Estonian"."""

import json
import sys
from dataclasses import asdict
from datetime import date
from pathlib import Path

import numpy as np
import torch
from countrysense.model.model import Model
from countrysense.results import metrics
from PIL import Image, ImageOps

import countrysense as cs
from countrysense.data import countries, demo, photo

DATA = Path(__file__).with_name("data")
SCENES = {"spruce": ("Borealia", 116), "oak": ("Verdania", 113), "cactus": ("Aridia", 103)}


@torch.no_grad()
def attention(model: Model, square: Image.Image) -> list[str]:
    """For each block, a hex digit for each (token, patch): attention averaged over the heads, relative to its peak."""
    assert model.net
    vit, maps = model.vit, []
    x = vit.trunk(model.views([square])[0].to(model.hardware.device), vit.shape.depth)
    for block in [*vit.blocks[: -model.card.blocks], *model.net.tail.blocks]:
        qkv = torch.nn.functional.linear(block.ln_1(x[0]), block.attn.in_proj_weight, block.attn.in_proj_bias)
        q, k, _ = qkv.unflatten(1, (3, vit.shape.heads, -1)).permute(1, 2, 0, 3)
        weights = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1).mean(0)[:, 1:]
        levels = (15 * (weights / weights.amax(1, keepdim=True)).sqrt()).round().int()
        maps.append("".join(f"{level:x}" for level in levels.flatten().tolist()))
        x = block(x)
    return maps


def main(work: str, name: str) -> None:
    summary, predictor = cs.evaluate(cs.Config(work=work)), cs.load(work)
    model, chances, scenes = predictor.model, summary.chances, {}
    for key, (land, seed) in SCENES.items():
        demo.draw(land, seed, 448).save(DATA / f"{key}.webp", quality=88)
        image = Image.open(DATA / f"{key}.webp")
        results = predictor.predict([image, ImageOps.mirror(image)], lang="et")
        scenes[key] = [
            {"verdict": r.verdict, "top": [[e["country"], round(e["probability"], 4)] for e in r.top]} for r in results
        ]
    small = photo.decode(photo.encode(photo.read_photo((DATA / "spruce.webp").read_bytes())[0]))  # as in predict
    logits = model.see(*model.views([small])).logits[0]
    truth, guess = chances.columns.get_indexer(summary.photos.country), chances.to_numpy().argmax(1)
    order, names = countries.by_geography(list(chances)), [countries.translate(country, "et") for country in chances]
    assert model.card.score == "top_probability", "the page explains the threshold as a probability"
    run = {
        "name": name,
        "date": f"{date.today():%d.%m.%Y}",
        "photos": cs.split(cs.Config(work=work)).photos.split.value_counts().to_dict(),
        "about": {key: model.card.about[key] for key in ("preset", "hardware", "settings")},
        "shape": asdict(model.vit.shape),
        "temperature": model.card.temperature,
        "metrics": summary.metrics,
        "scenes": scenes,
        "logits": [[names[i], round(float(logits[i]), 1)] for i in np.argsort(-logits)[:4]],
        "countries": [[names[i], countries.code_of(chances.columns[i])] for i in order],
        "confusion": metrics.confusion(truth, guess, len(names))[np.ix_(order, order)].tolist(),
        "answers": sorted(zip(chances.max(axis=1).round(5), (guess == truth).astype(int).tolist(), strict=True)),
    }
    (DATA / "run.json").write_text(json.dumps(run, ensure_ascii=False) + "\n", "utf-8")
    (DATA / "attention.txt").write_text("\n".join(attention(model, ImageOps.fit(small, (224, 224)))) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
