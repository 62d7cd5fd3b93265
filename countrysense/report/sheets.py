"""Contact sheets: rows of captioned photos. Drawn with Pillow, which is quick enough for every cleaning run."""

import io
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from .summary import Tile

ACROSS, WIDTH, HEIGHT, GAP = 6, 180, 128, 8


def sheet(groups: Mapping[str, Sequence[Tile]]) -> bytes:
    """A JPEG with a titled block for each group. An empty title takes no room."""
    fonts = Path(find_spec("matplotlib").origin).with_name("mpl-data") / "fonts" / "ttf"  # type: ignore[union-attr, arg-type]
    small, bold = (
        ImageFont.truetype(fonts / "DejaVuSans.ttf", 12),
        ImageFont.truetype(fonts / "DejaVuSans-Bold.ttf", 15),
    )
    row = HEIGHT + 42
    heights = [26 * bool(title) + row * -(-len(tiles) // ACROSS) for title, tiles in groups.items()]
    page = Image.new("RGB", (GAP + ACROSS * (WIDTH + GAP), GAP + sum(heights)), "white")
    pen, top = ImageDraw.Draw(page), GAP
    for (title, tiles), height in zip(groups.items(), heights, strict=True):
        pen.text((GAP, top), title, "#1d2430", bold)
        for i, (image, caption) in enumerate(tiles):
            x, y = GAP + i % ACROSS * (WIDTH + GAP), top + 26 * bool(title) + i // ACROSS * row
            if image:
                page.paste(ImageOps.pad(image, (WIDTH, HEIGHT), color="#eef0f3"), (x, y))
            else:
                pen.rectangle((x, y, x + WIDTH - 1, y + HEIGHT - 1), "#eef0f3")
                pen.text((x + WIDTH / 2, y + HEIGHT / 2), "no picture", "#5b6472", small, anchor="mm")
            for n, line in enumerate(caption.split("\n")[:2]):
                while pen.textlength(line, small) > WIDTH:
                    line = "…" + line[2:]
                pen.text((x, y + HEIGHT + 3 + 15 * n), line, "#1d2430", small)
        top += height
    page.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return buffer.getvalue()
