"""What a stage returns: a few sentences, tables and pictures, as text in a terminal and as HTML in a notebook."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd


@dataclass
class Section:
    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    picture: Callable[[], bytes] | None = None  # drawn only when it is shown


@dataclass(repr=False)
class Summary:
    title: str
    lines: list[str]
    table: pd.DataFrame | None = None
    sections: list[Section] = field(default_factory=list)
    photos: pd.DataFrame = field(default_factory=pd.DataFrame)
    metrics: dict[str, Any] = field(default_factory=dict)
    chances: pd.DataFrame = field(default_factory=pd.DataFrame)  # of each country (column) for each photo id (row)

    def __repr__(self) -> str:
        table = [] if self.table is None or self.table.empty else ["", self.table.to_string(index=False)]
        return "\n".join([self.title, *filter(None, self.lines), *table])

    def html(self, page: bool = False) -> str:
        return render("summary.html", summary=self, page=page)

    _repr_html_ = html


def percent(value: float, interval: list[float] | None = None) -> str:
    return f"{100 * value:.1f}%" + (f" ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})" if interval else "")


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader

    def embed(data: bytes) -> str:
        return f"data:image/{'png' if data[1:4] == b'PNG' else 'jpeg'};base64,{base64.b64encode(data).decode()}"

    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    return templates.get_template(template).render(embed=embed, **values)
