"""Why the model said what it said: the patches that mattered, and the most similar training photos."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from ..data import countries, splitting
from ..model import views
from ..model.network import Network
from ..runtime.settings import Config, holds_work
from ..train.frozen import FrozenBackbone, to_pixels
from .decide import Decision, Outputs
from .prediction import Prediction

if TYPE_CHECKING:
    from .model import Model

SHOWN = 5


def patch_weights(model: "Model", squares: np.ndarray, country: str, in_world: bool) -> np.ndarray:
    """(views, patches): how much the country's log-probability falls as every block attends less to a patch.

    A ranking of all the world's countries is mostly pretrained CLIP's, so then it is CLIP that is asked.
    """
    from .model import ZeroShotNetwork

    vit, blocks, device = model.vit, model.info.blocks, model.hardware.device
    network = model.network
    if in_world or not isinstance(network, Network):
        tail, names = vit.tail(blocks), list(countries.names().values())
        head, temperature = ZeroShotNetwork(vit, model.zero_shot).from_features, 1.0
    else:
        tail, names = network.tail, model.countries
        head, temperature = network.head, model.info.judge.temperature

    def features(square: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return tail(vit.trunk(blocks)(to_pixels(square), bias=bias), bias)

    each_view = torch.from_numpy(squares).to(device).split(1)  # one at a time: a panorama's would fill the memory
    with torch.no_grad():
        mean = torch.cat([features(square) for square in each_view]).mean(0, keepdim=True)
    slopes = []
    with torch.enable_grad(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        log_p = (head(mean.requires_grad_())[0, : len(names)] / temperature).log_softmax(0)
        (towards,) = torch.autograd.grad(log_p[names.index(country)], mean)
        for square in each_view:
            bias = torch.zeros(1, 1, 1, 1 + vit.shape.patches, device=device, requires_grad=True)
            (slope,) = torch.autograd.grad(features(square, bias), bias, towards)
            slopes.append(slope[0, 0, 0, 1:].cpu().numpy())
    return np.stack(slopes)


def heat_map(model: "Model", image: Image.Image, country: str, in_world: bool) -> np.ndarray:
    """From 0 to 1, at the photo's size."""
    heat, side = np.zeros((image.height, image.width), np.float32), min(image.size)
    grid = model.vit.shape.size // model.vit.shape.patch
    squares, _ = views.squares([image], model.info.views, model.size)
    boxes = views.boxes(image.width, image.height, model.info.views)
    for (left, top, _, _), weights in zip(boxes, patch_weights(model, squares, country, in_world), strict=True):
        square = Image.fromarray(weights.reshape(grid, grid)).resize((side, side), Image.Resampling.NEAREST)
        heat[int(top) : int(top) + side, int(left) : int(left) + side] += np.asarray(square)
    return heat.clip(0) / max(heat.max(), 1e-12)


class TrainingPhotos:
    """Those of a model that lies in its work folder, with the features that grouped the split."""

    def __init__(self, model: "Model") -> None:
        self.model, self.countries = model, []
        work = model.folder.resolve().parent.parent if model.folder else None
        if not work or not model.info.photos or not holds_work(work):
            return
        photos, name = model.info.photos, Config(work=work).group_backbone
        self.frozen = FrozenBackbone(name, 2, 1, work, [], model.hardware)
        self.is_same_backbone = (name, 2) == (model.info.backbone, model.info.views)
        for id_, country, part in zip(photos["id"], photos["country"], photos["split"], strict=True):
            if part == "train" and id_ in self.frozen.thumbs and country in model.countries:
                self.frozen.ids.append(id_)
                self.countries.append(country)
        if self.countries:
            features = self.frozen.features()
            self.centre = features.mean(0, dtype=np.float32)
            self.directions = splitting.directions(features, self.centre)

    def nearest(self, image: Image.Image, outputs: Outputs) -> list[tuple[Image.Image, str]]:
        if not self.countries:
            return []
        features = outputs.features
        if not self.is_same_backbone:
            squares, _ = views.squares([image], 2, self.frozen.shape.size)
            pixels = to_pixels(torch.from_numpy(squares).to(self.model.hardware.device))
            features = self.frozen.vit(pixels).mean(0, keepdim=True).cpu().numpy()
        rows = np.argsort(-self.directions @ splitting.directions(features, self.centre)[0])[:SHOWN]
        images = self.frozen.thumbs.images(self.frozen.ids[row] for row in rows)
        return list(zip(images, (self.countries[row] for row in rows), strict=True))


def figure(
    model: "Model", image: Image.Image, decision: Decision, result: Prediction, similar: list[tuple[Image.Image, str]]
) -> bytes:
    from ..report import evidence

    best = decision.names[decision.order[0]]
    in_world = decision.region_chances is None
    return evidence.draw(result, image, heat_map(model, image, best, in_world), decision, similar)
