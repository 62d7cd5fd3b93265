"""Short digests that change when a backbone, the package's training code or a user's function does."""

import dis
import functools
import re
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

import numpy as np

from . import files

PACKAGE = Path(__file__).parents[1]
TRAINING_CODE = ("train/*.py", "model/vit.py", "model/network.py", "model/views.py")


def of_backbone(name: str) -> str:
    """A public model's name, or the contents of a local model's folder."""
    if not Path(name).is_absolute() or not Path(name).is_dir():
        return files.key_of(name)
    return files.key_of([files.checksum(path) for path in files.listing(Path(name)) if path.is_file()])


def of_training_code() -> str:
    paths = sorted(path for pattern in TRAINING_CODE for path in PACKAGE.glob(pattern))
    return files.key_of([path.read_text("utf-8") for path in paths])


def of_function(function: Any) -> str:
    """Of its code, and of all that the code refers to: defaults, variables, and the user's other functions.

    File names and line numbers do not count, since a notebook gives a cell new ones at every run.
    """
    return files.key_of(_describe(function, {}))


def _is_installed(module_name: str | None) -> bool:
    """Whether a module belongs to Python or to a library, and not to the user."""
    name = module_name or "builtins"
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    libraries = ("site-packages", "dist-packages", sysconfig.get_path("stdlib"))
    return name != "__main__" and (name in sys.builtin_module_names or any(part in file for part in libraries))


def _names_in(code: types.CodeType, loads: tuple[str, ...]) -> list[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname in loads}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names.update(_names_in(constant, loads))
    return sorted(names)


def _referred_to(function: types.FunctionType) -> list[Any]:
    names = _names_in(function.__code__, ("LOAD_GLOBAL", "LOAD_NAME"))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    attributes = _names_in(function.__code__, ("LOAD_ATTR", "LOAD_METHOD"))
    for module in [value for value in values if isinstance(value, types.ModuleType)]:
        if not _is_installed(module.__name__):
            values += [vars(module)[name] for name in attributes if name in vars(module)]
    return values


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, str | bytes | int | float | None):
        return repr(value)
    if isinstance(value, types.ModuleType):
        return value.__name__
    has_name = isinstance(value, type | types.FunctionType) and "<locals>" not in value.__qualname__
    if has_name and _is_installed(value.__module__):
        return f"{value.__module__}.{value.__qualname__}"
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = value.detach().cpu().double().numpy() if hasattr(value, "detach") else np.asarray(value)
        return [array.shape, files.digest(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())]
    if isinstance(value, set | frozenset):
        return sorted(files.key_of(_describe(item, seen)) for item in value)
    if isinstance(value, tuple):
        return [_describe(item, seen) for item in value]
    if id(value) in seen:
        return "seen before"
    seen[id(value)] = value  # held, so that its id is not used again

    parts: Any
    if isinstance(value, types.CodeType):
        parts = [value.co_code, value.co_consts, value.co_names]
    elif isinstance(value, types.FunctionType):
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *_referred_to(value)]
    elif isinstance(value, types.MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, staticmethod | classmethod):
        parts = [value.__func__]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, type):
        own = {name: part for name, part in vars(value).items() if callable(part) or not name.startswith("_")}
        parts = [value.__bases__, own]
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, list):
        parts = value
    elif getattr(value, "__dict__", None) or not _is_installed(type(value).__module__):
        parts = [type(value), getattr(value, "__dict__", None)]
    else:
        return re.sub(" at 0x[0-9A-Fa-f]+", "", repr(value))
    return [_describe(part, seen) for part in parts]
