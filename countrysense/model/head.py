"""The trainable part: the open blocks and one linear layer, whose outputs are the countries and then the regions."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import Config
from ..console import SettingError
from .vit import Vit


@dataclass(frozen=True)
class Labels:
    countries: list[str]
    regions: list[tuple[str, str]]  # (country, region)

    @classmethod
    def learnt_from(cls, train: pd.DataFrame, cfg: Config) -> "Labels":
        sizes = train[train.region != ""].groupby(["country", "region"]).size()
        regions = sorted(sizes[sizes >= cfg.min_region_images].index) if cfg.regions else []
        if cfg.regions and not regions:
            raise SettingError(
                f"regions is on, but no root/<country>/<region>/ folder has {cfg.min_region_images} training photos."
            )
        return cls(sorted(set(train.country)), regions)

    def __len__(self) -> int:
        return len(self.countries) + len(self.regions)

    @cached_property
    def parents(self) -> np.ndarray:
        """The country of each region."""
        return np.array([self.countries.index(country) for country, _ in self.regions], np.int64)

    def of(self, photos: pd.DataFrame) -> np.ndarray:
        """(photos, 2): the number of each photo's country and region, or -1 for one that is not learnt."""
        country = {name: i for i, name in enumerate(self.countries)}
        region = {pair: i for i, pair in enumerate(self.regions)}
        pairs = zip(photos.country, photos.region, strict=True)
        return np.array([(country.get(c, -1), region.get((c, r), -1)) for c, r in pairs], np.int64).reshape(-1, 2)


class Loss:
    """Cross-entropy of the country, plus that of the region among its own country's regions. Summed over photos."""

    def __init__(self, labels: Labels, train_targets: np.ndarray, cfg: Config, device: torch.device) -> None:
        sizes = torch.from_numpy(np.bincount(train_targets[:, 0], minlength=len(labels.countries))).to(device)
        # Logit adjustment: the sizes are added in training, so the model itself need not learn to favour the large.
        sizes = sizes if cfg.balance == "logits" else torch.ones_like(sizes)
        self.prior = sizes / sizes.sum()
        self.parents, self.smoothing = torch.from_numpy(labels.parents).to(device), cfg.label_smoothing

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        countries, regions = logits.split([len(self.prior), len(self.parents)], 1)
        # Smoothed towards the same prior. An even share would be far more than a small country's due.
        truth = torch.lerp(F.one_hot(targets[:, 0], len(self.prior)).float(), self.prior, self.smoothing)
        loss = F.cross_entropy(countries + self.prior.log(), truth, reduction="sum")
        if len(self.parents):
            siblings = self.parents == targets[:, :1]
            log_p = regions.masked_fill(~siblings, -1e4).log_softmax(1)
            exact = log_p.gather(1, targets[:, 1:].clamp(min=0))[:, 0]
            spread = (log_p * siblings).sum(1) / siblings.sum(1).clamp(min=1)
            loss = loss - (torch.lerp(exact, spread, self.smoothing) * (targets[:, 1] >= 0)).sum()
        return loss


class Classifier(nn.Module):
    """It owns a copy of the last blocks, so the backbone stays as it was pretrained."""

    def __init__(self, vit: Vit, blocks: int, outputs: int) -> None:
        super().__init__()
        if blocks > vit.shape.depth:
            raise SettingError(f"blocks is {blocks}, but the backbone has only {vit.shape.depth}.")
        self.tail = copy.deepcopy(vit.tail(blocks))
        self.head = nn.Linear(vit.shape.width, outputs, device=vit.proj.device)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, tokens: Tensor, dropout: Tensor | float = 1.0, bias: Tensor | None = None) -> Tensor:
        """`dropout` is a mask drawn by the caller, so that splitting a batch does not change it."""
        features = self.tail(tokens, bias) * dropout
        with torch.autocast(tokens.device.type, enabled=False):
            return self.head(features)


def fit_probe(
    features: np.ndarray, targets: np.ndarray, labels: Labels, cfg: Config, device: torch.device
) -> nn.Linear:
    """Phase 1 as a convex problem: logistic regression on standardised features, solved by L-BFGS."""
    parts = [part.to(device) for part in torch.from_numpy(features).split(8192)]  # float16, widened a part at a time
    truths = torch.from_numpy(targets).to(device).split(8192)
    mean = torch.stack([part.float().sum(0) for part in parts]).sum(0) / len(features)
    variance = torch.stack([(part - mean).square().sum(0) for part in parts]).sum(0) / len(features)
    scale, loss = (variance + 1e-8).rsqrt(), Loss(labels, targets, cfg, device)
    head = nn.Linear(features.shape[1], len(labels), device=device)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    solver = torch.optim.LBFGS(head.parameters(), max_iter=100, history_size=20, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        solver.zero_grad()
        total = cfg.probe_penalty * head.weight.square().sum()
        total.backward()
        for part, truth in zip(parts, truths, strict=True):
            share = loss(head((part - mean) * scale), truth) / len(features)
            share.backward()
            total = total.detach() + share.detach()
        return total

    solver.step(objective)
    head.requires_grad_(False)
    head.weight.mul_(scale)  # fold the standardisation into the layer
    head.bias.sub_(head.weight @ mean)
    return head
