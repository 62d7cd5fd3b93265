"""The whole model: CLIP's frozen first blocks, its open last blocks, dropout and one linear layer."""

import copy

import torch
from torch import Tensor, nn

from ..console import SettingError
from .labels import Labels
from .vit import Vit


class Network(nn.Module):
    """From pixels to logits. It owns a copy of the open blocks, so `vit` stays as it was pretrained."""

    def __init__(self, vit: Vit, blocks: int, labels: Labels, dropout: float = 0.2) -> None:
        super().__init__()
        if blocks > vit.shape.depth:
            raise SettingError(f"blocks is {blocks}, but the backbone has only {vit.shape.depth}.")
        self.countries = len(labels.countries)
        self.trunk = vit.trunk(blocks)
        self.tail = copy.deepcopy(vit.tail(blocks)).requires_grad_(True)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(vit.shape.width, len(labels), device=vit.proj.device)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, pixels: Tensor) -> Tensor:
        """(batch, 3, size, size), from 0 to 1, to (batch, countries)."""
        tokens = self.trunk(pixels)
        return self.from_tokens(tokens)[:, : self.countries]

    def from_tokens(self, tokens: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
        """The part that learns: the logits of the countries, and then of any regions.

        Training brings its own dropout mask, so that a photo's mask does not depend on the rest of its batch.
        """
        features = self.tail(tokens)
        features = self.dropout(features) if dropout_mask is None else features * dropout_mask
        with torch.autocast(tokens.device.type, enabled=False):  # 16 bits would round the logits
            return self.head(features)

    def open_weights(self) -> dict[str, Tensor]:
        """All that training can change, and so all that a model folder needs."""
        return {name: weight for name, weight in self.state_dict().items() if not name.startswith("trunk.")}
