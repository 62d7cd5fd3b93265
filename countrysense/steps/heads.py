"""Phase 1's result, kept for every recipe that a run has tried: a linear head, and how it validated."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from .. import __version__
from ..runtime import files
from .recipe import CODE


class SavedHead(NamedTuple):
    head: dict[str, np.ndarray]
    about: dict[str, Any]  # its `history`, and the `code` and `version` that made it


def _files(run: Path, key: str) -> list[Path]:
    return files.listing(run / "probes", rf"{key}-{files.CHECKSUM}\.safetensors")


def load(run: Path, key: str) -> SavedHead | None:
    for path in filter(files.is_whole, _files(run, key)):
        head = safetensors.numpy.load(files.read(path))
        about = json.loads(head.pop("about").tobytes())
        return SavedHead(head, about)
    return None


def save(
    run: Path, key: str, head: dict[str, np.ndarray], history: list[dict[str, Any]], is_new: bool = True
) -> SavedHead:
    about = {"history": history, "code": CODE, "version": __version__} if is_new else {"history": history}
    content = safetensors.numpy.save(head | {"about": np.frombuffer(files.to_json(about), np.uint8)})
    path = files.write_checked(run / "probes", f"{key}-{{}}.safetensors", content)
    for other in set(_files(run, key)) - {path}:
        files.remove(other)
    return SavedHead(head, about)
