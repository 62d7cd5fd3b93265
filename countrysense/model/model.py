"""A whole model, from pictures to calibrated probabilities, and its folder on disk."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from PIL import Image
from scipy.special import softmax

from ..config import FORMAT
from ..console import UserError, say
from ..data import countries
from ..data.thumbs import Thumbs
from ..store import Store, fingerprint
from ..workdir import digest, key_of, read, to_json, write
from . import backbone, trust, views
from .frozen import sweep
from .hardware import Hardware
from .head import Classifier, Labels
from .zeroshot import Prompts


class Seen(NamedTuple):
    """A row for each photo."""

    frozen: np.ndarray  # the pretrained backbone's CLS vector
    street: np.ndarray
    zero_shot: np.ndarray
    logits: np.ndarray

    def rows(self, which: Any) -> "Seen":
        return Seen(*(array[which] for array in self))

    @classmethod
    def join(cls, parts: Iterable["Seen"]) -> "Seen":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass
class Card:
    """model.json: all that a model is, apart from its weights."""

    backbone: str
    views: int
    blocks: int
    labels: Labels
    temperature: float = 1.0
    region_temperature: float = 1.0
    score: str = "top_probability"
    record: trust.Record = field(default_factory=trust.Record)
    region_record: trust.Record = field(default_factory=trust.Record)
    about: dict[str, Any] = field(default_factory=dict)

    def chances(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities of the countries and of the regions. A country's regions sum to its probability."""
        of_country, of_region = np.split(logits.astype(np.float64), [len(self.labels.countries)], axis=1)
        country, parents = softmax(of_country / self.temperature, axis=1), self.labels.parents
        for parent in set(parents):
            own = parents == parent
            of_region[:, own] = country[:, [parent]] * softmax(of_region[:, own] / self.region_temperature, axis=1)
        return country, of_region

    def sureness(self, seen: Seen) -> np.ndarray:
        """The score that the threshold applies to. What is no street scene gets one below any threshold."""
        logits = seen.logits[:, : len(self.labels.countries)].astype(np.float64) / self.temperature
        return np.where(seen.street, trust.SCORES[self.score](logits), -1)

    def region_chances(self, logits: np.ndarray) -> np.ndarray:
        """Region probabilities with all but the top country's set to 0: the country comes first."""
        country, region = self.chances(logits)
        return region * (self.labels.parents == country.argmax(1)[:, None])

    def calibrate(
        self, seen: Seen, targets: np.ndarray, role: np.ndarray, has_region: np.ndarray, unknown: np.ndarray
    ) -> None:
        """Fit on the validation photos whose role is `tune`, and only count on those whose role is `certify`."""
        count, tune = len(self.labels.countries), role == "tune"
        logits, truth = seen.logits[tune, :count], targets[tune, 0]
        self.temperature = trust.fit_temperature(logits, truth)
        self.score = trust.choose_score(logits / self.temperature, truth, unknown[:, :count] / self.temperature)
        self.record = trust.record(self.sureness(seen), self.chances(seen.logits)[0], targets[:, 0], role)
        if self.labels.regions:
            known = tune & (targets[:, 1] >= 0)
            own, siblings = seen.logits[known, count:], self.labels.parents == targets[known, :1]
            self.region_temperature = trust.fit_temperature(np.where(siblings, own, -np.inf), targets[known, 1])
            region = self.region_chances(seen.logits)
            roles = np.where(has_region, role, "")
            self.region_record = trust.record(region.max(1), region, targets[:, 1], roles, self.sureness(seen))

    def thresholds(self, budget: float) -> tuple[float, float]:
        """For the country and for the region; infinite where nothing is certified."""
        country = self.record.threshold(budget)
        region = None if country is None else self.region_record.threshold(budget, gate=country)
        return math.inf if country is None else country, math.inf if region is None else region

    def given(self, seen: Seen, thresholds: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
        """Which photos get a country, and which a region too."""
        country, region = self.sureness(seen) >= thresholds[0], self.region_chances(seen.logits).max(1, initial=0)
        return country, country & (region >= thresholds[1]) & (region > 0)


class Model:
    """Without a classifier, it answers zero-shot."""

    def __init__(self, card: Card, net: Classifier | None, hardware: Hardware) -> None:
        self.card, self.net, self.hardware = card, net, hardware
        self.vit = backbone.load(card.backbone, hardware.device)
        self.prompts = Prompts(card.backbone, self.vit, card.labels.countries)

    @property
    def weights(self) -> bytes:
        assert self.net is not None
        return safetensors.torch.save({name: value.cpu() for name, value in self.net.state_dict().items()})

    def views(self, images: Iterable[Image.Image]) -> tuple[torch.Tensor, list[int]]:
        return views.fixed_views(images, self.card.views, self.vit.shape.size)

    @torch.no_grad()
    def see(self, pixels: torch.Tensor, counts: list[int]) -> Seen:
        """The pretrained and the trained model share the frozen blocks, so both cost little more than one."""
        with self.hardware.autocast():
            tokens = self.vit.trunk(pixels.to(self.hardware.device), self.card.blocks)
            frozen = views.average(self.vit.tail(self.card.blocks)(tokens), counts)
            logits = views.average(self.net(tokens), counts) if self.net else None
        street, zero_shot = self.prompts(frozen)
        return Seen(
            *(x.cpu().numpy() for x in (frozen.half(), street, zero_shot, zero_shot if logits is None else logits))
        )

    def see_stored(self, thumbs: Thumbs, ids: list[str], folder: Path, label: str) -> Seen:
        """`see` for many thumbnails. The rows are saved in `folder` as they come, and never computed twice."""
        with Store(folder) as store:
            missing = (row for row, name in enumerate(ids) if name not in store)
            for chunk, pixels in sweep(ids, missing, lambda some: self.views(thumbs.images(some)), label):
                seen = self.see(*pixels)
                rows = ((name, seen.rows([i])._asdict()) for i, name in enumerate(chunk) if name not in store)
                store.add((name, safetensors.numpy.save(row), None) for name, row in rows)
        return Seen.join(Seen(**safetensors.numpy.load(data)) for data in store.get(ids))

    @classmethod
    def zero_shot(cls, name: str, hardware: Hardware) -> "Model":
        return cls(Card(name, 2, 1, Labels(sorted(countries.names().values()), [])), None, hardware)

    @classmethod
    def load(cls, folder: Path, hardware: Hardware) -> "Model":
        card, weights = read_folder(folder)
        if card.about["fingerprint"] != fingerprint(card.backbone):
            raise UserError(f"The backbone that this model was trained on, {card.backbone}, is gone or has changed.")
        net = Classifier(backbone.load(card.backbone, hardware.device), card.blocks, len(card.labels))
        net.load_state_dict(safetensors.torch.load(weights))
        return cls(card, net.requires_grad_(False), hardware)

    def save(self, folder: Path) -> bool:
        """Replacing model.json is the one moment at which this takes an old model's place. Says whether it did."""
        if replaces := finished(folder) is not None:
            _write_folder(folder.with_name("model-previous"), *read_folder(folder))
        _write_folder(folder, self.card, self.weights)
        return replaces


def _write_folder(folder: Path, card: Card, weights: bytes) -> None:
    name = f"weights-{digest(weights)}.safetensors"
    write(folder / name, weights)
    facts = asdict(card)
    write(folder / "model.json", to_json({"format": FORMAT, "weights": name, "digest": key_of(facts), **facts}))
    for other in set(folder.glob("weights-*.safetensors")) - {folder / name}:
        other.unlink(missing_ok=True)


def read_folder(folder: Path) -> tuple[Card, bytes]:
    """A model's card and weights. They are JSON and safetensors, so loading them runs no code."""
    try:
        saved = json.loads(read(folder / "model.json"))
        if saved.pop("format") > FORMAT:
            raise UserError(f"{folder} was made by a newer CountrySense. Upgrade to open it.")
        name = Path(saved.pop("weights")).name
        weights = read(folder / name)
        if saved.pop("digest") != key_of(saved) or digest(weights) not in name:
            raise ValueError("a file does not match its digest")
        saved["labels"] = Labels(saved["labels"]["countries"], [tuple(pair) for pair in saved["labels"]["regions"]])
        return Card(**saved | {key: trust.Record(**saved[key]) for key in ("record", "region_record")}), weights
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged(
            f"The model in {folder} is incomplete or damaged ({error}). Copy it or train it again."
        ) from error


class Damaged(UserError):
    pass


def finished(folder: Path, tell: bool = False) -> Card | None:
    try:
        return read_folder(folder)[0]
    except Damaged as error:
        if tell and (folder / "model.json").exists():
            say(f"The model in {folder} is incomplete or damaged ({error.__cause__}), so it is trained again.")
        return None
