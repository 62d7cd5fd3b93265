"""What training minimises: cross-entropy against smoothed labels, with help for the smaller countries."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Settings
from ..console import UserError
from ..model.labels import Labels

Criterion = Callable[[Tensor, Tensor], Tensor]  # from logits and soft targets, both (batch, countries), to the loss


def sizes_to_balance(countries: np.ndarray, labels: Labels) -> np.ndarray:
    """How many training photos each country has. One that cleaning dropped counts as average, and so stays rare."""
    sizes = np.bincount(countries, minlength=len(labels.countries)).astype(np.float32)
    sizes[labels.kept :] = sizes[: labels.kept].mean()
    return sizes


class Loss:
    """`countries` has the number of each training photo's country."""

    def __init__(
        self,
        labels: Labels,
        countries: np.ndarray,
        cfg: Settings,
        device: torch.device,
        criterion: Criterion | None = None,
    ) -> None:
        counts = np.bincount(countries, minlength=len(labels.countries)).astype(np.float32)
        sizes = sizes_to_balance(countries, labels)
        if cfg.balance != "logits":
            counts = sizes = np.ones_like(counts)
        self.shares = torch.from_numpy(counts / counts.sum()).to(device)
        # Logit adjustment: the sizes are added in training, so the model itself need not learn to favour the large.
        self.adjustment = torch.from_numpy(sizes / sizes.sum()).to(device).log()
        self.parents = torch.from_numpy(labels.parents).to(device)
        self.smoothing = cfg.label_smoothing
        self.criterion = criterion or F.cross_entropy

    def __call__(self, logits: Tensor, targets: Tensor, regions: Tensor) -> Tensor:
        """The mean over a batch. `targets` are probabilities of the countries, and `regions` numbers, or -1."""
        of_countries, of_regions = logits.split([len(self.shares), len(self.parents)], dim=1)
        # Smoothed towards the countries' shares. An even share would be far more than a small country's due.
        smoothed = torch.lerp(targets, self.shares, self.smoothing)
        loss = self.criterion(of_countries + self.adjustment, smoothed)
        if not isinstance(loss, Tensor) or not loss.requires_grad:
            raise UserError("loss must return a tensor that is computed from the logits, with torch's functions.")
        if len(self.parents):
            return loss.mean() + self.region_loss(of_regions, regions)
        return loss.mean()

    def region_loss(self, logits: Tensor, regions: Tensor) -> Tensor:
        """Cross-entropy among the regions of the photo's own country."""
        has_region = regions >= 0
        truth = regions.clamp(min=0)[:, None]
        siblings = self.parents == self.parents[truth]
        log_p = logits.masked_fill(~siblings, -1e4).log_softmax(dim=1)
        exact = log_p.gather(1, truth)[:, 0]
        spread = (log_p * siblings).sum(1) / siblings.sum(1)
        return -(torch.lerp(exact, spread, self.smoothing) * has_region).mean()
