"""CountrySense tells which country a street photo was taken in."""

from importlib import import_module
from typing import Any

from .console import UserError
from .runtime.settings import Config

__version__ = "0.2.0"

# Imported on first use, so that cleaning never loads torch and `--help` answers at once.
_HOMES = dict.fromkeys(("download", "clean", "split", "probe", "finetune", "evaluate"), "stages")
_HOMES |= {"load": "loader", "compare": "steps.comparison", "export": "extras.export"}

__all__ = ["Config", "UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'countrysense' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
