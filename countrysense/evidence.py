"""Why the model said what it said: the patches that mattered, and the most similar training photos."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from .config import Config
from .data import countries, splitting
from .data.thumbs import Thumbs
from .dataset import frame
from .model import views
from .model.frozen import Frozen
from .model.model import Model, Seen
from .results import plots
from .results.prediction import Prediction
from .workdir import Work


def patch_weights(model: Model, pixels: torch.Tensor, country: int) -> np.ndarray:
    """(views, patches): how much the country's log-probability falls as every block attends less to a patch."""
    vit, card, device = model.vit, model.card, model.hardware.device
    bias = torch.zeros(len(pixels), 1, 1, 1 + vit.shape.patches, device=device, requires_grad=True)
    with torch.enable_grad(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        tokens = vit.trunk(pixels.to(device), card.blocks, bias=bias)
        if model.net:
            logits = model.net(tokens, bias=bias).mean(0)[: len(card.labels.countries)]
        else:
            logits = model.prompts(vit.tail(card.blocks)(tokens, bias).mean(0, keepdim=True))[1][0]
        (slope,) = torch.autograd.grad((logits / card.temperature).log_softmax(0)[country], bias)
    return slope[:, 0, 0, 1:].cpu().numpy()


def heat_map(model: Model, image: Image.Image, country: int) -> np.ndarray:
    """From 0 to 1, at the photo's size."""
    heat, side = np.zeros((image.height, image.width), np.float32), min(image.size)
    boxes, grid = views.fixed_boxes(*image.size, model.card.views), model.vit.shape.size // model.vit.shape.patch
    for (left, top, *_), weights in zip(boxes, patch_weights(model, model.views([image])[0], country), strict=True):
        square = Image.fromarray(weights.reshape(grid, grid)).resize((side, side), Image.Resampling.NEAREST)
        heat[int(top) : int(top) + side, int(left) : int(left) + side] += np.asarray(square)
    return heat.clip(0) / max(heat.max(), 1e-12)


class Evidence:
    """Similar photos are found with the features that grouped the split, which the work folder already has."""

    def __init__(self, model: Model, folder: Path | None) -> None:
        self.model, self.train = model, None
        work = folder.resolve().parent.parent if folder else None
        if work and (files := Work(work).load("split")):
            photos, self.thumbs = frame(json.loads(files["split.json"])["table"]), Thumbs(work)
            train = photos[(photos.split == "train") & photos.id.isin(list(self.thumbs.facts))]
            if len(train):
                self.frozen = Frozen(Config(work=work).group_backbone, 2, self.thumbs, train.id, model.hardware)
                features = self.frozen.features()
                self.train, self.centre = train, features.mean(0, dtype=np.float32)
                self.known = splitting.directions(features, self.centre)

    def figure(self, image: Image.Image, seen: Seen, result: Prediction) -> bytes:
        similar, query = [], seen.frozen
        if self.train is not None:
            if (vit := self.frozen.vit) is not self.model.vit or self.model.card.views != 2:
                pixels = views.fixed_views([image], 2, vit.shape.size)[0].to(self.model.hardware.device)
                query = vit.tail(1)(vit.trunk(pixels, 1)).mean(0, keepdim=True).cpu().numpy()
            nearest = self.train.iloc[np.argsort(-self.known @ splitting.directions(query, self.centre)[0])[:5]]
            names = [countries.translate(name, result.lang) for name in nearest.country]
            similar = list(zip(self.thumbs.images(nearest.id), names, strict=True))
        heat = heat_map(self.model, image, int(self.model.card.chances(seen.logits)[0].argmax()))
        top = {entry["country"]: entry["probability"] for entry in result.top}
        return plots.evidence(f"{result.verdict}\n{result.model}", image, heat, top, similar)
