"""The tokens that enter the open blocks, kept so that an epoch need not run the frozen ones.

They stay in the GPU's memory if they fit, and else go to the local disk. A number takes 8 bits. CLIP has a few huge
channels and a few huge tokens, so each channel and token has a scale.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.vit import Shape
from ..runtime.hardware import Hardware
from ..runtime.store import Store

Packed = dict[str, Tensor]


def layout(shape: Shape) -> np.dtype:
    """Of one packed view."""
    tokens = 1 + shape.patches
    return np.dtype(
        [
            ("channel_scale", np.float32, (1, shape.width)),
            ("token_scale", np.float32, (tokens, 1)),
            ("levels", np.int8, (tokens, shape.width)),
        ]
    )


def pack(tokens: Tensor) -> Packed:
    """From (views, tokens, width)."""
    channel_scale = tokens[:, 1:].abs().mean(1, keepdim=True) + 1e-6
    scaled = tokens / channel_scale
    token_scale = scaled.abs().amax(2, keepdim=True) / 127 + 1e-12
    levels = (scaled / token_scale).round().to(torch.int8)
    return {"channel_scale": channel_scale, "token_scale": token_scale, "levels": levels}


def unpack(packed: Packed) -> Tensor:
    return packed["levels"] * (packed["channel_scale"] * packed["token_scale"])


class TokensOnDevice:
    """One array with a slot for each view. `views` has the number of views of each photo that it is to hold."""

    def __init__(self, key: Path, views: dict[str, int], shape: Shape, hardware: Hardware) -> None:
        self.key, self.views, self.hardware = key, views, hardware
        self.first_slot = dict(zip(views, np.cumsum([0, *views.values()]).tolist(), strict=False))
        self.filled: set[str] = set()
        self.arrays: Packed = {}
        view = layout(shape)
        for name in view.names or ():
            dtype = torch.int8 if name == "levels" else torch.float32
            size = (sum(views.values()), *view[name].shape)
            self.arrays[name] = torch.empty(size, dtype=dtype, device=hardware.device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __contains__(self, name: str) -> bool:
        return name in self.filled

    def put(self, ids: Sequence[str], tokens: Tensor, counts: list[int]) -> None:
        slots = np.concatenate([self.first_slot[name] + np.arange(self.views[name]) for name in ids])
        self.write(self.hardware.upload(self.hardware.pinned(slots)), pack(tokens))
        self.filled.update(ids)

    def write(self, slots: Tensor, packed: Packed) -> None:
        for name, array in packed.items():
            self.arrays[name].index_copy_(0, slots, array)

    def fetch(self, name: str, view: int, patches: np.ndarray) -> dict[str, np.ndarray]:
        """The host's share of the work: here, only a number."""
        return {"slot": np.array(self.first_slot[name] + view), "patches": patches}

    def tokens(self, fetched: Packed) -> Tensor:
        """CLS and some patches of each view, from a batch of what `fetch` gave."""
        slots, rows = fetched["slot"], F.pad(fetched["patches"] + 1, (1, 0))
        packed = {name: self.arrays[name][slots[:, None], rows] for name in ("token_scale", "levels")}
        return unpack(packed | {"channel_scale": self.arrays["channel_scale"][slots]})


class TokensOnDisk(Store):
    """A record for each photo, whose fact is its number of views. Its methods are those of TokensOnDevice."""

    def __init__(self, folder: Path, shape: Shape, hardware: Hardware) -> None:
        super().__init__(folder, durable=False)
        self.view, self.views, self.hardware = layout(shape), self.facts, hardware

    def put(self, ids: Sequence[str], tokens: Tensor, counts: list[int]) -> None:
        arrivals = {name: self.hardware.download(array) for name, array in pack(tokens).items()}

        def records(total: int) -> list[tuple[str, bytes, int]]:
            views = np.empty(total, self.view)
            for name, arrived in arrivals.items():
                views[name] = arrived()
            photos = np.split(views, np.cumsum(counts)[:-1])
            return [(name, own.tobytes(), len(own)) for name, own in zip(ids, photos, strict=True)]

        self.add_later(partial(records, len(tokens)))

    def fetch(self, name: str, view: int, patches: np.ndarray) -> dict[str, np.ndarray]:
        (data,) = self.get([name], view * self.view.itemsize, self.view.itemsize)
        (stored,) = np.frombuffer(data, self.view)
        rows = np.concatenate([[0], patches + 1])
        return {
            "channel_scale": stored["channel_scale"],
            "token_scale": stored["token_scale"][rows],
            "levels": stored["levels"][rows],
        }

    def tokens(self, fetched: Packed) -> Tensor:
        return unpack(fetched)


TokenCache = TokensOnDevice | TokensOnDisk
