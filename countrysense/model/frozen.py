"""What the frozen backbone makes of the photos, computed once: features for the work folder, and tokens."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np
from torch import Tensor

from ..console import progress
from ..data.thumbs import Thumbs
from ..store import Store, fingerprint
from ..workdir import cache_dir
from . import backbone, views
from .hardware import Hardware, ahead
from .tokens import Tokens

CHUNK = 16  # photos in a pass. Chunks are fixed, so a resumed run rounds exactly as an unbroken one
Views = tuple[Tensor, list[int]]  # a row for each view, and how many each photo has


def sweep(
    ids: list[str], wanted: Iterable[int], pixels: Callable[[list[str]], Views], label: str
) -> Iterator[tuple[list[str], Views]]:
    """Each chunk of `ids` that holds a wanted row, with its pixels."""
    chunks = [ids[i * CHUNK : (i + 1) * CHUNK] for i in sorted({row // CHUNK for row in wanted})]
    with progress(None, label, total=sum(map(len, chunks))) as bar:
        for chunk, found in zip(chunks, ahead(pixels, chunks), strict=True):
            yield chunk, found
            bar.update(len(chunk))


class Frozen:
    """A backbone over a list of photos. With `keep`, it keeps the tokens that enter the last `opened` blocks."""

    def __init__(
        self,
        name: str,
        view_count: int,
        thumbs: Thumbs,
        ids: Iterable[str],
        hardware: Hardware,
        opened: int = 1,
        keep: bool = False,
    ) -> None:
        self.key = f"{fingerprint(name)}-{view_count}"
        self.views, self.thumbs, self.ids, self.hardware = view_count, thumbs, list(ids), hardware
        self.vit = backbone.load(name, hardware.device)
        self.opened, self.tokens = min(opened, self.vit.shape.depth), None
        if keep:
            tokens = Tokens(thumbs.work, f"{self.key}-{opened}-{hardware.dtype}")
            needed = sum(name not in tokens for name in self.ids) * view_count / hardware.world
            if needed * self.vit.shape.patches * self.vit.shape.width < shutil.disk_usage(cache_dir()).free / 2:
                self.tokens = tokens

    def pixels(self, ids: Iterable[str]) -> Views:
        return views.fixed_views(self.thumbs.images(ids), self.views, self.vit.shape.size)

    def mine(self, rows: np.ndarray) -> np.ndarray:
        """Which rows this process handles. Each needs the tokens of its own photos only."""
        return rows // CHUNK % self.hardware.world == self.hardware.rank

    def _trunk(self, wanted: Iterable[int], label: str) -> Iterator[tuple[Sequence[str], Views]]:
        with self.tokens or nullcontext():
            for ids, (pixels, counts) in sweep(self.ids, wanted, self.pixels, label):
                with self.hardware.autocast():
                    tokens = self.vit.trunk(pixels.to(self.hardware.device), self.opened)
                if self.tokens:
                    self.tokens.put(ids, tokens, counts)
                yield ids, (tokens, counts)

    def keep_tokens(self, rows: np.ndarray) -> None:
        if self.tokens:
            missing = [row for row in rows[self.mine(rows)] if self.ids[row] not in self.tokens]
            for _ in self._trunk(missing, "Running the frozen blocks"):
                pass

    def features(self, rows: Sequence[int] | None = None) -> np.ndarray:
        """The CLS vector of each photo, or of some, averaged over its views, as float16."""
        rows = range(len(self.ids)) if rows is None else rows
        with Store(self.thumbs.work / "features" / self.key) as store:
            for ids, (tokens, counts) in self._trunk((r for r in rows if self.ids[r] not in store), "Encoding photos"):
                with self.hardware.autocast():
                    vectors = views.average(self.vit.tail(self.opened)(tokens), counts).half().cpu().numpy()
                store.add((name, v.tobytes(), None) for name, v in zip(ids, vectors, strict=True) if name not in store)
        records = (np.frombuffer(data, np.float16) for data in store.get(self.ids[row] for row in rows))
        return np.fromiter(records, np.dtype((np.float16, self.vit.shape.width)), len(rows))
