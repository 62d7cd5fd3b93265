import ast
import inspect
import re

import pytest
import torch
from helpers import ROOT

import countrysense as cs

PACKAGE = ROOT / "countrysense"
# As in docs/architecture.md, from the bottom up. Those on one line may import each other.
LAYERS = [
    "console config",
    "runtime",
    "data",
    "model",
    "train predict report",
    "steps",
    "stages",
    "loader look notebook unknown extras",
    "cli",
]


def imported(path):
    """The package's top-level names that a file imports as it runs."""
    parts, tree = path.relative_to(PACKAGE).parts, ast.parse(path.read_text("utf-8"))
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level == len(parts):
            yield from [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]


def test_imports_run_one_way():
    rank = {name: i for i, names in enumerate(LAYERS) for name in names.split()} | {"__version__": 0}
    upward = set()
    for path in PACKAGE.rglob("[a-z]*.py"):
        own = path.relative_to(PACKAGE).with_suffix("").parts[0]
        upward |= {(path.name, target) for target in imported(path) if rank[target] > rank[own]}
    assert upward == {("predictor.py", "extras")}  # only when asked to read signs


def test_backward_is_three_hops_from_finetune_and_all_on_the_reading_path(work, monkeypatch):
    def backward(*_):
        frames = [frame for frame in inspect.stack() if frame.filename.startswith(str(PACKAGE))]
        raise KeyboardInterrupt([frame.filename for frame in frames])

    cs.probe(cs.Config(work=work, epochs=1))
    monkeypatch.setattr(torch.Tensor, "backward", backward)
    with pytest.raises(KeyboardInterrupt) as caught:
        cs.finetune(cs.Config(work=work))
    listed = re.findall(r"^\| \d+ \| `(\S+)`", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)
    assert len(caught.value.args[0]) == 3
    assert set(caught.value.args[0]) <= {str(PACKAGE / name) for name in listed}
    assert all((PACKAGE / name).exists() for name in listed)
