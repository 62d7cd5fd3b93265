"""The frozen backbone's pass over stored photos. What it computes is kept: features, and tokens for training.

Other threads read the next photos and store the last results, so the one that drives the device never waits.
"""

import copy
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..console import progress
from ..data.thumbs import Thumbs
from ..model import backbone, views
from ..runtime import files, fingerprint
from ..runtime.hardware import Hardware
from ..runtime.store import Record, Store
from ..runtime.threads import ahead
from .tokens import TokenCache, TokensOnDevice, TokensOnDisk, layout

ROOM_TO_TRAIN = 2_500_000_000  # bytes of the GPU's memory that tokens leave free
held: list[TokensOnDevice] = []  # at most one. It outlives a stage, as the tokens on the disk do


def to_pixels(squares: Tensor) -> Tensor:
    """From (batch, size, size, 3) bytes to what the network takes: (batch, 3, size, size), from 0 to 1."""
    return squares.permute(0, 3, 1, 2) / 255


def sweep(
    thumbs: Thumbs, ids: Sequence[str], wanted: Iterable[int], cut: tuple[int, int], hardware: Hardware, label: str
) -> Iterator[tuple[Sequence[str], Tensor, list[int]]]:
    """Each chunk of `ids` that holds a wanted row, with the squares of its photos and how many each has.

    `cut` is the views setting and the squares' size. Chunks are fixed, so a resumed run rounds as an unbroken one.
    """

    def read(chunk: Sequence[str]) -> tuple[Tensor, list[int]]:
        squares, counts = views.squares(thumbs.images(chunk), *cut)
        return hardware.pinned(squares), counts

    size = hardware.chunk
    chunks = [ids[i * size : (i + 1) * size] for i in sorted({row // size for row in wanted})]
    with progress(None, label, total=sum(map(len, chunks))) as bar:
        for chunk, (squares, counts) in zip(chunks, ahead(read, chunks), strict=True):
            yield chunk, squares, counts
            bar.update(len(chunk))


def feature_records(ids: Sequence[str], arrived: Callable[[], np.ndarray], counts: list[int]) -> list[Record]:
    vectors = views.average(arrived(), counts).astype(np.float16)
    return [(name, vector.tobytes(), None) for name, vector in zip(ids, vectors, strict=True)]


class FrozenBackbone:
    """A backbone over a list of photos, cut before its last `opened` blocks. A row is a place in `ids`."""

    def __init__(
        self, name: str, view_setting: int, opened: int, work: Path, ids: Iterable[str], hardware: Hardware
    ) -> None:
        self.vit = backbone.load(name, hardware.device)
        self.shape, self.views, self.ids, self.hardware = self.vit.shape, view_setting, list(ids), hardware
        self.opened = min(opened, self.shape.depth)
        self.trunk = self.vit.trunk(self.opened)
        self.key = f"{fingerprint.of_backbone(name)}-{view_setting}"
        self.thumbs = Thumbs.for_input(work, self.shape.size)
        self.cache: TokenCache | None = None

    def only(self, rows: np.ndarray) -> "FrozenBackbone":
        """The same weights over some of the photos, which then have a cache of their own."""
        part = copy.copy(self)
        part.ids, part.cache = [self.ids[row] for row in rows], None
        return part

    def keep_tokens_in(self, scratch: Path) -> None:
        """From now on, keep the tokens that a pass computes: on the GPU, or else on the disk."""
        folder, hardware = self._tokens_folder(scratch), self.hardware
        if held and held[0].key == folder and held[0].views.keys() >= set(self.ids):
            self.cache = held[0]
            return
        held.clear()
        view_bytes, room = layout(self.shape).itemsize, hardware.free_memory() - ROOM_TO_TRAIN
        if hardware.world == 1 and len(self.ids) * view_bytes < room:
            sizes = zip(self.ids, self.thumbs.sizes(self.ids), strict=True)
            counts = {name: len(views.boxes(*size, self.views)) for name, size in sizes}
            if sum(counts.values()) * view_bytes < room:
                self.cache = TokensOnDevice(folder, counts, self.shape, hardware)
                held.append(self.cache)
                return
        self.keep_tokens_on_disk(scratch)

    def keep_tokens_on_disk(self, scratch: Path) -> None:
        """Unless they would take over half of what is free."""
        cache = TokensOnDisk(self._tokens_folder(scratch), self.shape, self.hardware)
        views_needed = sum(name not in cache for name in self.ids) * self.views / self.hardware.world
        if views_needed * cache.view.itemsize < shutil.disk_usage(files.cache_dir()).free / 2:
            self.cache = cache

    def _tokens_folder(self, scratch: Path) -> Path:
        return scratch / f"{self.key}-{self.opened}-{self.hardware.dtype}"

    def mine(self, rows: np.ndarray) -> np.ndarray:
        """Under torchrun, which rows this process handles. Each needs the tokens of its own photos only."""
        return rows // self.hardware.chunk % self.hardware.world == self.hardware.rank

    def _run_trunk(self, squares: Tensor) -> Tensor:
        parts = self.hardware.upload(squares).split(self.hardware.most_views)
        with self.hardware.autocast():
            return torch.cat([self.trunk(to_pixels(part)) for part in parts])

    def _pass(self, wanted: Iterable[int], label: str) -> Iterator[tuple[Sequence[str], Tensor, list[int]]]:
        cut = self.views, self.shape.size
        for ids, squares, counts in sweep(self.thumbs, self.ids, wanted, cut, self.hardware, label):
            tokens = self._run_trunk(squares)
            if self.cache:
                self.cache.put(ids, tokens, counts)
            yield ids, tokens, counts

    def fill_cache(self, rows: np.ndarray) -> None:
        if self.cache:
            missing = [row for row in rows[self.mine(rows)] if self.ids[row] not in self.cache]
            with self.cache:
                for _ in self._pass(missing, "Running the frozen blocks"):
                    pass

    def tokens(self, rows: np.ndarray) -> Iterator[tuple[Tensor, list[int]]]:
        """A chunk of these photos at a time: all the tokens of every view, and how many views each photo has."""
        cache, hardware, every_patch = self.cache, self.hardware, np.arange(self.shape.patches)

        def read(start: int) -> tuple[dict[str, Tensor], list[int]]:
            ids = [self.ids[row] for row in rows[start : start + hardware.chunk]]
            if not cache:
                squares, counts = views.squares(self.thumbs.images(ids), self.views, self.shape.size)
                return {"squares": hardware.pinned(squares)}, counts
            fetched = [cache.fetch(name, view, every_patch) for name in ids for view in range(cache.views[name])]
            return hardware.stacked(fetched), [cache.views[name] for name in ids]

        for chunk, counts in ahead(read, range(0, len(rows), hardware.chunk)):
            if cache:
                yield cache.tokens({name: hardware.upload(array) for name, array in chunk.items()}), counts
            else:
                yield self._run_trunk(chunk["squares"]), counts

    def features(self, rows: Iterable[int] | None = None) -> np.ndarray:
        """The CLS vector of each photo, or of some, averaged over its views, as float16."""
        rows = list(range(len(self.ids)) if rows is None else rows)
        tail = self.vit.tail(self.opened)
        with Store(self.thumbs.work / "features" / self.key) as store, self.cache or nullcontext():
            missing = [row for row in rows if self.ids[row] not in store]
            for ids, tokens, counts in self._pass(missing, "Encoding photos"):
                with self.hardware.autocast():
                    vectors = torch.cat([tail(part) for part in tokens.split(self.hardware.most_views)])
                store.add_later(partial(feature_records, ids, self.hardware.download(vectors), counts))
        records = (np.frombuffer(data, np.float16) for data in store.get(self.ids[row] for row in rows))
        return np.fromiter(records, np.dtype((np.float16, self.shape.width)), len(rows))
