import ast

from helpers import ROOT

# As in docs/architecture.md, from the bottom up.
LAYERS = "console workdir config store data model results dataset"
LAYERS += " training evaluation evidence predictor stages unknown notebook cli"


def test_imports_run_one_way():
    rank, upward = {name: i for i, name in enumerate(LAYERS.split())}, set()
    for path in (ROOT / "countrysense").rglob("[a-z]*.py"):
        parts = path.relative_to(ROOT / "countrysense").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                targets = [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
                upward |= {(parts, target) for target in targets if rank[target] > rank[parts[0]]}
    assert upward == set()
