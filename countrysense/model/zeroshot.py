"""What CLIP says from text prompts alone: a guess at the country, and whether a picture is a street scene at all."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from .backbone import text_features
from .vit import Vit

STREETS = (
    "a Street View photo", "a photo of a city street", "a photo of a country road", "a dashcam photo of a road",
    "a photo of houses along a street", "a photo of a landscape seen from the road", "a photo of a building outdoors",
    "a photo of trees and bushes beside a road", "a photo of a field", "a photo of a road in a tunnel",
    "a photo of a fence or a wall beside a street", "an illustration of a road with cars and trees",
)  # fmt: skip
OTHERS = (
    "a portrait of a person", "a close-up of a face", "a selfie", "a group photo of people",
    "a scanned document", "a page of text", "handwriting on paper", "a screenshot of a computer program",
    "a chart or a diagram", "a map", "a logo or an icon", "a cartoon character",
    "a photo of a room indoors", "a photo of a living room", "a photo of a kitchen", "a photo of a bedroom",
    "a photo of an office interior", "a close-up of a cat", "a close-up of a dog", "a close-up of an animal",
    "a photo of food or drink", "a close-up of a flower", "a close-up of an object", "a medical or microscope image",
    "a photo of outer space", "a blank white image", "a black image", "a solid colour", "random noise",
    "an abstract pattern",
)  # fmt: skip


def country_prompts(countries: Sequence[str]) -> list[str]:
    return [f"a Street View photo taken in {country}" for country in countries]


class Prompts:
    def __init__(self, backbone: str, vit: Vit, countries: Sequence[str] = ()) -> None:
        self.proj, self.count = vit.proj, len(countries)
        self.text = text_features(backbone, [*STREETS, *OTHERS, *country_prompts(countries)]).to(vit.proj.device)

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """From frozen CLS vectors: whether each shows a street, and the logits of the countries."""
        alike = F.normalize(features @ self.proj) @ self.text.T
        streets, others, countries = alike.split([len(STREETS), len(OTHERS), self.count], 1)
        return streets.amax(1) >= others.amax(1), 100 * countries  # 100 is CLIP's own logit scale
