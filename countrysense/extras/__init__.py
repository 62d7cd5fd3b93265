"""What the six stages never import. Each part needs libraries of its own, which are optional."""

from importlib.util import find_spec

from ..console import UserError


def needs(what: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise UserError(f'{what} needs more libraries. In your copy of CountrySense, run: pip install ".[{extra}]"')
