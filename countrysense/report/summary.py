"""What a stage returns: a few sentences, tables and pictures, as text in a terminal and as HTML in a notebook."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from ..console import one_line

Tile = tuple[Image.Image | None, str]  # a photo, or None if it cannot be shown, and up to two lines of text
DPI = 200  # of a chart: enough for print, and shown at half its pixels


@dataclass
class Section:
    """Pictures are drawn only when they are shown, and then once."""

    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    picture: Callable[[], bytes] | None = None
    tiles: Callable[[], list[list[Tile]]] | None = None  # in sets that stay together, such as pairs
    file: str = ""  # the name under which `evaluate` saves the picture

    def __post_init__(self) -> None:
        if self.picture:
            self.picture = cache(self.picture)


@dataclass(repr=False)
class Summary:
    title: str
    lines: list[str]
    table: pd.DataFrame | None = None
    sections: list[Section] = field(default_factory=list)
    photos: pd.DataFrame = field(default_factory=pd.DataFrame)
    metrics: dict[str, Any] = field(default_factory=dict)
    chances: pd.DataFrame = field(default_factory=pd.DataFrame)  # of each country (column) for each photo id (row)
    terms: str = ""  # explains the table, where there is room
    closing: list[str] = field(default_factory=list)  # lines after the table
    settings: str = ""
    made: Any = None  # for the next stage

    def __repr__(self) -> str:
        return self.text()

    def text(self, with_settings: bool = True) -> str:
        lines = [one_line(line) for line in (self.title, *self.lines) if line]
        if self.table is not None and not self.table.empty:
            lines += ["", self.table.map(lambda cell: one_line(str(cell))).to_string(index=False)]
        closing = [one_line(line) for line in self.closing if line]
        if self.settings and with_settings:
            closing.append(one_line(self.settings))
        if closing and "" in lines:
            lines.append("")
        return "\n".join(lines + closing)

    def html(self, page: bool = False) -> str:
        return render("summary.html", summary=self, page=page)

    _repr_html_ = html


def percent(value: float, interval: list[float] | None = None) -> str:
    if interval:
        return f"{100 * value:.1f}% ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
    return f"{100 * value:.1f}%"


def points(value: float, interval: list[float]) -> str:
    return f"{100 * value:+.1f} ({100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})"


def _embed(picture: bytes | Image.Image) -> str:
    if isinstance(picture, Image.Image):
        buffer, picture = io.BytesIO(), picture.convert("RGB")
        picture.thumbnail((640, 224))
        picture.save(buffer, "JPEG", quality=85)
        picture = buffer.getvalue()
    return f"data:image/{'png' if picture[1:4] == b'PNG' else 'jpeg'};base64,{base64.b64encode(picture).decode()}"


def _shown_width(chart: bytes) -> int:
    return Image.open(io.BytesIO(chart)).width * 100 // DPI


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader

    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    return templates.get_template(template).render(embed=_embed, shown_width=_shown_width, **values)
