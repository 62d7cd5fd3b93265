"""What the frozen backbone makes of the photos, computed once.

Features go to the work folder. The tokens that enter the open blocks go to a scratch file on the local disk,
so that an epoch without crops runs only the open blocks.
"""

import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..console import progress
from ..data.thumbs import Thumbs
from ..store import Store
from ..workdir import cache_dir
from . import backbone, views
from .hardware import Hardware, ahead

CHUNK = 16  # photos in a pass. Chunks are fixed, so a resumed run rounds exactly as an unbroken one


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


class Scratch:
    """Packed tokens by photo, in a file without a name: the system frees it however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(dir=cache_dir())  # noqa: SIM115
        self.places: dict[str, tuple[int, int, int]] = {}
        self.lock = threading.Lock()

    def put(self, name: str, rows: Tensor) -> None:
        with self.lock:
            if name not in self.places:
                offset = self.file.seek(0, 2)
                self.file.write(rows.numpy().data)
                self.places[name] = (offset, *rows.shape)  # type: ignore[assignment]

    def get(self, name: str) -> Tensor:
        offset, *shape = self.places[name]
        rows = np.empty(shape, np.uint8)
        with self.lock:
            self.file.seek(offset)
            self.file.readinto(rows.data)
        return torch.from_numpy(rows)


@lru_cache(1)  # it outlives a stage, so the pass that groups the photos also serves phase 2
def scratch_for(*key: object) -> Scratch:
    return Scratch()


class Frozen:
    """A backbone over a list of photos. With `keep`, it keeps the tokens that enter the last `opened` blocks."""

    def __init__(
        self,
        name: str,
        view_count: int,
        thumbs: Thumbs,
        ids: Sequence[str],
        hardware: Hardware,
        opened: int,
        keep: bool,
    ) -> None:
        self.key = f"{backbone.fingerprint(name)}-{view_count}"
        self.views, self.thumbs, self.ids, self.hardware = view_count, thumbs, list(ids), hardware
        self.vit = backbone.load(name, hardware.device)
        self.opened, self.scratch = min(opened, self.vit.shape.depth), None
        if keep:
            scratch = scratch_for(self.key, opened, hardware.dtype, cache_dir())
            needed = sum(name not in scratch.places for name in self.ids) * view_count / hardware.world
            if needed * self.vit.shape.patches * self.vit.shape.width < shutil.disk_usage(cache_dir()).free / 2:
                self.scratch = scratch

    def pixels(self, ids: Iterable[str]) -> tuple[Tensor, list[int]]:
        return views.fixed_views(self.thumbs.images(ids), self.views, self.vit.shape.size)

    def mine(self, rows: np.ndarray) -> np.ndarray:
        """Which rows this process handles. Each keeps the tokens of its own photos only."""
        return rows // CHUNK % self.hardware.world == self.hardware.rank

    def _sweep(self, wanted: Iterable[int], label: str) -> Iterator[tuple[list[str], Tensor, list[int]]]:
        chunks = [self.ids[i * CHUNK : (i + 1) * CHUNK] for i in sorted({row // CHUNK for row in wanted})]
        with progress(None, label, total=sum(map(len, chunks))) as bar:
            for ids, (pixels, counts) in zip(chunks, ahead(self.pixels, chunks), strict=True):
                with self.hardware.autocast():
                    tokens = self.vit.trunk(pixels.to(self.hardware.device), self.opened)
                if self.scratch:
                    for name, rows in zip(ids, pack(tokens).cpu().split(counts), strict=True):
                        self.scratch.put(name, rows)
                yield ids, tokens, counts
                bar.update(len(ids))

    def keep_tokens(self, rows: np.ndarray) -> None:
        if self.scratch:
            missing = [row for row in rows[self.mine(rows)] if self.ids[row] not in self.scratch.places]
            for _ in self._sweep(missing, "Running the frozen blocks"):
                pass

    def features(self, work: Path, rows: Iterable[int]) -> np.ndarray:
        """The CLS vector of each photo, averaged over its views, as float16."""
        store, rows = Store(work / "features" / self.key), list(rows)
        try:
            for ids, tokens, counts in self._sweep((r for r in rows if self.ids[r] not in store), "Encoding photos"):
                with self.hardware.autocast():
                    vectors = views.average(self.vit.tail(self.opened)(tokens), counts).half().cpu().numpy()
                store.add((name, v.tobytes(), None) for name, v in zip(ids, vectors, strict=True) if name not in store)
        finally:
            store.flush()
        records = (np.frombuffer(data, np.float16) for data in store.get(self.ids[row] for row in rows))
        return np.fromiter(records, np.dtype((np.float16, self.vit.shape.width)), len(rows))
