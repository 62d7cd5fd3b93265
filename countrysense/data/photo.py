"""The one function that reads a photo, for cleaning, training and prediction alike."""

import io
import os
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms

SIZE = 224
MAX_PIXELS = 300_000_000  # phones save 200 million
MAX_BYTES = 1_500_000_000  # 200 megapixels of uncompressed 16-bit colour take 1.2 GB
MAX_ASPECT = 40
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM")
GAME_FRAME, GAME_LEFT, GAME_RIGHT = (1536, 662), 77, 284  # a screenshot of the game, and its controls
UPRIGHT = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))  # by EXIF orientation

pillow_heif.register_heif_opener()
Image.init()
Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit refuses phone photos; `read_photo` applies MAX_PIXELS
_one_large_photo = threading.RLock()


class BadPhoto(Exception):
    def __init__(self, reason: str, text: str, value: int | None = None) -> None:
        super().__init__(text)
        self.reason, self.value = reason, value


def is_photo(path: str | Path) -> bool:
    """By its name or, failing that, by its first bytes."""
    suffix = os.path.splitext(path)[1].lower()
    if Image.EXTENSION.get(suffix) in FORMATS:
        return True
    with open(path, "rb") as file:
        start = file.read(32)
    kinds = set(FORMATS) & set(Image.OPEN) - {"BMP", "PPM"}  # their two-letter marks also begin plain text
    return any(Image.OPEN[kind][1](start) is True for kind in kinds)  # type: ignore[misc]


def room_for(size: int) -> AbstractContextManager[object]:
    """Hold this while a file of `size` bytes is in memory, so that threads take large ones in turn."""
    if size > MAX_BYTES:
        raise BadPhoto("too_large", f"the file is over {MAX_BYTES / 1e9} GB")
    return _one_large_photo if size > 30_000_000 else nullcontext()


def read_photo(source: bytes | Image.Image, size: int = SIZE) -> tuple[Image.Image, tuple[int, int]]:
    """The upright sRGB picture with its shorter side scaled down to `size`, and its original width and height.

    It takes bytes and not a path, so that a failing disk is never mistaken for a damaged photo.
    """
    try:
        if isinstance(source, Image.Image):
            image = source
        else:
            image = Image.open(io.BytesIO(source), formats=[kind for kind in FORMATS if kind in Image.OPEN])
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise BadPhoto("too_large", f"it has over {MAX_PIXELS // 10**6} megapixels", width * height)
        with _one_large_photo if width * height > 30_000_000 else nullcontext():
            return _shrink(image, size, ours=image is not source)
    except (BadPhoto, MemoryError):
        raise
    except Exception as error:  # each decoder has errors of its own
        raise BadPhoto("corrupt", "it is not a picture, or it is cut short or damaged") from error


def _shrink(image: Image.Image, size: int, ours: bool) -> tuple[Image.Image, tuple[int, int]]:
    full, fraction = image.size, 1.0
    if ours and (draft := image.draft(None, (size, size))):  # a JPEG decodes at 1/2, 1/4 or 1/8 for less
        fraction = draft[1][2] / full[0]
    image.load()  # TIFF turns itself upright here, and drops its orientation
    full = image.size if fraction == 1 else full
    turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    left, right = (GAME_LEFT, full[0] - GAME_RIGHT) if full == GAME_FRAME else (0, full[0])
    scale = min(1, size / min(full))
    target = [max(1, round(side * scale)) for side in (right - left, full[1])]
    box = (left * fraction, 0, right * fraction, full[1] * fraction)
    limit = MAX_ASPECT * size
    # Scaling down, Hamming is as sharp as bicubic at the cost of bilinear.
    small = _opaque(image).resize((min(target[0], limit), min(target[1], limit)), Image.Resampling.HAMMING, box, 3)
    colours = (profile := image.info.get("icc_profile")) and _to_srgb(profile, small.mode)
    small = colours.apply(small) if colours else small if small.mode == "RGB" else small.convert("RGB")
    if turn is not None:
        small = small.transpose(turn)
    small.info = {}
    return small, full if (small.width >= small.height) == (full[0] >= full[1]) else (full[1], full[0])


@lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")  # type: ignore[arg-type]
    except ImageCms.PyCMSError:  # viewers also ignore a profile that is damaged or meant for another mode
        return None


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # grey in 16 or 32 bits, which `convert` would clip
        top = image.convert("F").getextrema()[1]
        white = next(limit for limit in (1, 255, 65535, float("inf")) if top <= limit)  # type: ignore[operator]
        white = 65535 if image.mode.startswith("I;16") else min(white, 2**31)
        image = image.convert("F").point(lambda level: level * (255 / white) + 0.5).convert("L")
    if image.has_transparency_data:  # shown on white, as viewers do
        page = Image.new("RGB", image.size, "white")
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        page.paste(image, mask=image)
        return page
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def encode(image: Image.Image) -> bytes:
    """A thumbnail as it is stored. Prediction goes through it too, so the model sees the same pixels."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


def decode(thumbnail: bytes) -> Image.Image:
    return Image.open(io.BytesIO(thumbnail), formats=["JPEG"])


def sharpness(grey: np.ndarray) -> float:
    if min(grey.shape) < 2:
        return 0.0
    return float(sum(np.einsum("ij,ij->", slope, slope) for slope in np.gradient(grey))) / grey.size
