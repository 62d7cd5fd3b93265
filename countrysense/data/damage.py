"""What the decoders do not tell: that a file is cut short, and how large a picture is before it is opened."""

import re

from PIL import Image


def ends_in_grey(image: Image.Image) -> bool:
    """Whether the last pixel has the grey that libjpeg paints where a picture's data has run out."""
    last = image.getpixel((image.width - 1, image.height - 1))
    return all(level in (127, 128) for level in (last if isinstance(last, tuple) else [last]))


def jpeg_scan_alone(data: bytes, start: int) -> bytes:
    """A baseline JPEG up to the end of the picture's data, which begins at `start`, with no end marker."""
    marker = re.compile(b"\xff[^\x00\xd0-\xd7\xff]").search(data, start)
    scan = data[: marker.start()] if marker else data
    return scan.rstrip(b"\0") + bytes(32)  # zeros are space that was never written. The decoder reads a little ahead


def is_cut_heif(data: bytes) -> bool:
    """Whether the box that holds the picture runs past the end of the file, or was never written to its end."""
    at = 0
    while at + 8 <= len(data):
        length = int.from_bytes(data[at : at + 4])
        if length == 1:
            length = int.from_bytes(data[at + 8 : at + 16])
        if data[at + 4 : at + 8] == b"mdat":
            return at + length > len(data) or (length > 8192 and not any(data[at + length - 4096 : at + length]))
        at += max(8, length)
    return False


def webp_pixels(data: bytes) -> int:
    """From the header of any of WebP's three kinds; 0 for another file."""
    if data[:4] != b"RIFF" or data[8:12] != b"WEBP":
        return 0
    kind = data[12:16]
    if kind == b"VP8X":
        return (int.from_bytes(data[24:27], "little") + 1) * (int.from_bytes(data[27:30], "little") + 1)
    if kind == b"VP8L":
        bits = int.from_bytes(data[21:25], "little")
        return ((bits & 0x3FFF) + 1) * ((bits >> 14 & 0x3FFF) + 1)
    return (int.from_bytes(data[26:28], "little") & 0x3FFF) * (int.from_bytes(data[28:30], "little") & 0x3FFF)
