"""The state of an unfinished training run, in files named <key>-<step>-<digest>.pt."""

import io
import time
from pathlib import Path
from typing import Any

import torch

from ..store import is_remote
from ..workdir import digest, read, write


class Checkpoints:
    def __init__(self, folder: Path, key: str) -> None:
        self.folder, self.key = folder, key

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.key}-*.pt"), reverse=True)

    def latest(self) -> dict[str, Any] | None:
        for path in self._files():
            if path.stem.endswith(digest(data := read(path))):
                return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        return None

    def save(self, state: dict[str, Any]) -> None:
        torch.save(state, buffer := io.BytesIO())
        data = buffer.getvalue()
        path = self.folder / f"{self.key}-{state['step']:09}-{digest(data)}.pt"
        write(path, data)
        # The one before stays: Drive uploads late, so the newest may die with the runtime.
        for old in [other for other in self._files() if other < path][1:]:
            old.unlink(missing_ok=True)

    def clear(self) -> None:
        """On Drive the finished model may still be uploading, so recent checkpoints wait for a later run."""
        for path in self.folder.glob("*.pt"):
            if not is_remote(self.folder) or time.time() - path.stat().st_mtime > 900:
                path.unlink(missing_ok=True)
