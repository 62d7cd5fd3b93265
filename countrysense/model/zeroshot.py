"""What CLIP says from text alone: a guess among all countries, and whether a picture shows a place at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..data import borders, countries

PLACES = (
    "a Street View photo", "a photo of a city street", "a photo of a country road", "a dashcam photo of a road",
    "a photo of houses along a street", "a photo of a landscape seen from the road", "a photo of a building outdoors",
    "a photo of trees and bushes beside a road", "a photo of a field", "a photo of a road in a tunnel",
    "a photo of a fence or a wall beside a street", "an illustration of a road with cars and trees",
    "a photo of a famous landmark", "a photo of ancient ruins or a monument", "a photo of a beach",
    "a photo of mountains", "a photo of a lake, a river or the sea", "a photo of a desert",
    "a photo of a forest or a park", "a photo of a harbour with boats", "a photo of a crowd in a street",
    "a photo of people in a town square", "a photo of an outdoor market", "a photo of a city skyline",
    "a photo of a city at night", "a photo of a church or a temple", "a holiday photo of a place outdoors",
    "a photo of a sign or a shop front on a street",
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
STREET_VIEW = "a Street View photo taken in {}"  # the baseline that a report compares with
TEMPLATES = (
    STREET_VIEW,
    "a photo I took in {}",
    "a photo from my trip to {}",
    "a dashcam photo of a road in {}",
    "a photo of a street in {}",
    "a photo of the countryside in {}",
    "{}",
    "a photo from my home country of {}",
    "a Google Street View image of {}",
    "a photo showing the landscape of {}",
)
SCALE = 80.0  # from cosines to logits. CLIP's own 100 is too sure of itself here
PRIOR = 0.55  # the power of a country's GDP: photos are taken where people live, and more where they are well off
HEAD_START = 100_000  # added to it, so that small countries are not buried. An empty island gets next to none

Encoder = Callable[[Sequence[str]], np.ndarray]  # a unit vector for each text


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def among(names: Sequence[str], features: np.ndarray, projection: np.ndarray, encode: Encoder) -> np.ndarray:
    """The plain baseline: each photo's cosine with one sentence for each of these countries."""
    return unit(features.astype(np.float32) @ projection) @ encode([STREET_VIEW.format(name) for name in names]).T


@dataclass
class ZeroShot:
    """Everything here works on the frozen backbone's features."""

    projection: np.ndarray  # (width, embed), into the space of the text
    scenes: np.ndarray  # a row for each of PLACES and OTHERS
    world: np.ndarray  # a row for each of `countries.names()`
    prior: np.ndarray

    @classmethod
    def from_prompts(cls, projection: np.ndarray, encode: Encoder) -> "ZeroShot":
        names = [name.replace("&", "and") for name in countries.names().values()]
        vectors = encode([*PLACES, *OTHERS, *(template.format(name) for template in TEMPLATES for name in names)])
        scenes, by_template = np.split(vectors, [len(PLACES) + len(OTHERS)])
        by_template = by_template.reshape(len(TEMPLATES), len(names), -1)
        world = unit(by_template.sum(axis=0))
        # What a template says of every country is about the kind of photo, not about the country: take it out.
        kinds = np.linalg.qr(by_template.mean(axis=1).T)[0]
        world = world - world @ kinds @ kinds.T
        world = unit(world) * np.linalg.norm(world, axis=1).mean()
        gdp = np.array([borders.gdp().get(code, 0) for code in countries.names()])  # millions of dollars
        prior = PRIOR * np.log(100 + gdp + np.minimum(10 * gdp, HEAD_START))
        return cls(projection, scenes, world, prior.astype(np.float32))

    def embed(self, features: np.ndarray) -> np.ndarray:
        return unit(features.astype(np.float32) @ self.projection)

    def is_place(self, features: np.ndarray) -> np.ndarray:
        places, others = np.split(self.embed(features) @ self.scenes.T, [len(PLACES)], axis=1)
        return places.max(axis=1) >= others.max(axis=1)

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Over all the world's countries."""
        return SCALE * self.embed(features) @ self.world.T + self.prior
