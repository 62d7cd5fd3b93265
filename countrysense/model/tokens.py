"""The tokens that enter the open blocks, kept on the local disk so that an epoch without crops runs only those."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..store import Store
from ..workdir import Work


def pack(tokens: Tensor) -> Tensor:
    """A row of bytes for each view: 8 bits a number, with a scale for each channel and each token."""
    channel = tokens[:, 1:].abs().mean(1, keepdim=True) + 1e-6
    scaled = tokens / channel
    token = scaled.abs().amax(2, keepdim=True) / 127 + 1e-12
    parts = (channel, token, (scaled / token).round().to(torch.int8))
    return torch.cat([part.flatten(1).view(torch.uint8) for part in parts], 1)


def unpack(rows: Tensor, width: int) -> Tensor:
    count = (rows.shape[1] - 4 * width) // (width + 4)
    channel, token, levels = (part.flatten().clone() for part in rows.split([4 * width, 4 * count, count * width], 1))
    scales = channel.view(torch.float32).view(-1, 1, width) * token.view(torch.float32).view(-1, count, 1)
    return levels.view(torch.int8).view(-1, count, width) * scales


class Tokens(Store):
    def __init__(self, work: Path, key: str) -> None:
        super().__init__(Work(work).scratch / key, durable=False)

    def put(self, ids: Sequence[str], tokens: Tensor, counts: list[int]) -> None:
        photos = zip(ids, pack(tokens).cpu().split(counts), strict=True)
        self.add((name, rows.numpy().tobytes(), len(rows)) for name, rows in photos if name not in self)

    def packed(self, name: str) -> Tensor:
        (data,) = self.get([name])
        return torch.frombuffer(bytearray(data), dtype=torch.uint8).view(self.facts[name], -1)
