"""The frozen backbone's pass over stored photos. What it computes is kept: features, and tokens for training."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..console import progress
from ..data.thumbs import Thumbs
from ..model import backbone, views
from ..runtime import files, fingerprint
from ..runtime.hardware import Hardware
from ..runtime.store import Store
from ..runtime.threads import ahead
from .tokens import TokenCache, unpack

CHUNK = 16  # photos in a pass. Chunks are fixed, so a resumed run rounds exactly as an unbroken one
MOST_VIEWS = 64  # at a time: a panorama has many


def to_pixels(squares: Tensor) -> Tensor:
    """From (batch, size, size, 3) bytes to what the network takes: (batch, 3, size, size), from 0 to 1."""
    return squares.permute(0, 3, 1, 2) / 255


def sweep(
    thumbs: Thumbs, ids: Sequence[str], wanted: Iterable[int], view_setting: int, size: int, label: str
) -> Iterator[tuple[Sequence[str], np.ndarray, list[int]]]:
    """Each chunk of `ids` that holds a wanted row, with the squares of its photos and how many each has."""
    chunks = [ids[i * CHUNK : (i + 1) * CHUNK] for i in sorted({row // CHUNK for row in wanted})]
    read = ahead(lambda chunk: views.squares(thumbs.images(chunk), view_setting, size), chunks)
    with progress(None, label, total=sum(map(len, chunks))) as bar:
        for chunk, (squares, counts) in zip(chunks, read, strict=True):
            yield chunk, squares, counts
            bar.update(len(chunk))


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

    def keep_tokens_in(self, scratch: Path) -> None:
        """From now on, keep the tokens that a pass computes, unless they would take over half of the free disk."""
        cache = TokenCache(scratch / f"{self.key}-{self.opened}-{self.hardware.dtype}", self.shape)
        views_needed = sum(name not in cache for name in self.ids) * self.views / self.hardware.world
        if views_needed * cache.view.itemsize < shutil.disk_usage(files.cache_dir()).free / 2:
            self.cache = cache

    def mine(self, rows: np.ndarray) -> np.ndarray:
        """Under torchrun, which rows this process handles. Each needs the tokens of its own photos only."""
        return rows // CHUNK % self.hardware.world == self.hardware.rank

    def _run_trunk(self, squares: np.ndarray) -> Tensor:
        parts = torch.from_numpy(squares).to(self.hardware.device).split(MOST_VIEWS)
        with self.hardware.autocast():
            return torch.cat([self.trunk(to_pixels(part)) for part in parts])

    def _pass(self, wanted: Iterable[int], label: str) -> Iterator[tuple[Sequence[str], Tensor, list[int]]]:
        with self.cache or nullcontext():
            for ids, squares, counts in sweep(self.thumbs, self.ids, wanted, self.views, self.shape.size, label):
                tokens = self._run_trunk(squares)
                if self.cache:
                    self.cache.put(ids, tokens, counts)
                yield ids, tokens, counts

    def fill_cache(self, rows: np.ndarray) -> None:
        if self.cache:
            missing = [row for row in rows[self.mine(rows)] if self.ids[row] not in self.cache]
            for _ in self._pass(missing, "Running the frozen blocks"):
                pass

    def tokens(self, rows: np.ndarray) -> tuple[Tensor, list[int]]:
        """All the tokens of every view of these photos, and how many views each has."""
        ids = [self.ids[row] for row in rows]
        if not self.cache:
            squares, counts = views.squares(self.thumbs.images(ids), self.views, self.shape.size)
            return self._run_trunk(squares), counts
        stored = np.frombuffer(b"".join(self.cache.get(ids)), self.cache.view)
        packed = {name: torch.tensor(stored[name], device=self.hardware.device) for name in stored.dtype.names or ()}
        return unpack(packed), [self.cache.facts[name] for name in ids]

    def features(self, rows: Iterable[int] | None = None) -> np.ndarray:
        """The CLS vector of each photo, or of some, averaged over its views, as float16."""
        rows = list(range(len(self.ids)) if rows is None else rows)
        tail = self.vit.tail(self.opened)
        with Store(self.thumbs.work / "features" / self.key) as store:
            missing = [row for row in rows if self.ids[row] not in store]
            for ids, tokens, counts in self._pass(missing, "Encoding photos"):
                with self.hardware.autocast():
                    vectors = torch.cat([tail(part) for part in tokens.split(MOST_VIEWS)]).cpu().numpy()
                vectors = views.average(vectors, counts).astype(np.float16)
                store.add((name, vector.tobytes(), None) for name, vector in zip(ids, vectors, strict=True))
        records = (np.frombuffer(data, np.float16) for data in store.get(self.ids[row] for row in rows))
        return np.fromiter(records, np.dtype((np.float16, self.shape.width)), len(rows))
