"""The tokens that enter the open blocks, kept on the local disk so that an epoch need not run the frozen ones.

A number takes 8 bits. CLIP has a few huge channels and a few huge tokens, so each channel and token has a scale.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..model.vit import Shape
from ..runtime.store import Store


def pack(tokens: Tensor) -> dict[str, Tensor]:
    """From (views, tokens, width)."""
    channel_scale = tokens[:, 1:].abs().mean(1, keepdim=True) + 1e-6
    scaled = tokens / channel_scale
    token_scale = scaled.abs().amax(2, keepdim=True) / 127 + 1e-12
    levels = (scaled / token_scale).round().to(torch.int8)
    return {"channel_scale": channel_scale, "token_scale": token_scale, "levels": levels}


def unpack(packed: dict[str, Tensor]) -> Tensor:
    return packed["levels"] * (packed["channel_scale"] * packed["token_scale"])


class TokenCache(Store):
    """A record for each photo, whose fact is its number of views."""

    def __init__(self, folder: Path, shape: Shape) -> None:
        super().__init__(folder, durable=False)
        tokens = 1 + shape.patches
        self.view = np.dtype(
            [
                ("channel_scale", np.float32, (1, shape.width)),
                ("token_scale", np.float32, (tokens, 1)),
                ("levels", np.int8, (tokens, shape.width)),
            ]
        )

    def put(self, ids: Sequence[str], tokens: Tensor, counts: list[int]) -> None:
        views = np.empty(len(tokens), self.view)
        for name, array in pack(tokens).items():
            views[name] = array.cpu().numpy()
        photos = np.split(views, np.cumsum(counts)[:-1])
        self.add((name, own.tobytes(), len(own)) for name, own in zip(ids, photos, strict=True))

    def packed(self, name: str, view: int, patches: np.ndarray) -> dict[str, np.ndarray]:
        """CLS and some patches of one view."""
        (data,) = self.get([name], view * self.view.itemsize, self.view.itemsize)
        (stored,) = np.frombuffer(data, self.view)
        rows = np.concatenate([[0], patches + 1])
        return {
            "channel_scale": stored["channel_scale"],
            "token_scale": stored["token_scale"][rows],
            "levels": stored["levels"][rows],
        }
