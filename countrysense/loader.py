"""cs.load: a model folder opens in PyTorch, and an exported file without it."""

import os
from pathlib import Path
from typing import Any

from .console import say
from .runtime.settings import Config


def load(model: str | os.PathLike[str] | Config | None = None, precision: str = "auto", device: str = "auto") -> Any:
    """From a model folder, a work folder, a Config or an ONNX file.

    With none: the default work folder's model, or else zero-shot.
    """
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".onnx" and not Path(model).is_dir():
        from .extras import onnx_file

        exported = onnx_file.load(Path(model).expanduser())
        say(f"Model: {exported}")
        return exported
    from .steps import loading

    return loading.load(model, precision, device)
