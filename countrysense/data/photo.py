"""The one function that reads a photo, for cleaning, training and prediction alike."""

import io
import os
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from ..console import UserError
from . import damage

SIZE = 224
MAX_PIXELS = 300_000_000  # phones save 200 million
MAX_BYTES = 1_500_000_000
MAX_MEMORY = 1_800_000_000  # for a file and its decoding, so that the process stays under 2 GB
BYTES_A_PIXEL = {"WEBP": 17, "AVIF": 16, "JPEG2000": 25, "HEIF": 8}  # that these decoders take at their peak
MAX_ASPECT = 40
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM")
GAME_FRAME, GAME_LEFT, GAME_RIGHT = (1536, 662), 77, 284  # a screenshot of the game, and its controls
UPRIGHT = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))  # by EXIF orientation

pillow_heif.register_heif_opener()
Image.init()
Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit refuses phone photos; `read_photo` applies MAX_PIXELS
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors write megabytes of notes into one
_one_large_photo = threading.RLock()


class BadPhoto(Exception):
    def __init__(self, reason: str, text: str, value: int | None = None) -> None:
        super().__init__(text)
        self.reason, self.value = reason, value


class NoMemory(UserError):
    """The machine is at fault and not the photo, so this is never stored as a verdict."""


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
    memory = 0
    try:
        if isinstance(source, Image.Image):
            _check_size(source.width * source.height, 0)
            return _shrink(source, size, 1.0)
        if pixels := damage.webp_pixels(source):  # its decoder takes memory as it opens the file
            memory = _check_size(pixels, len(source) + pixels * BYTES_A_PIXEL["WEBP"])
        image = _open(source)
        pixels = image.width * image.height
        memory = _check_size(pixels, len(source) + pixels * _bytes_a_pixel(image))
        if _is_hdr(image, source):
            raise BadPhoto("hdr", "it is an HDR (PQ) picture; save it as an ordinary JPEG")
        with _one_large_photo if memory > 150_000_000 else nullcontext():
            if image.format in ("JPEG", "MPO"):
                return _read_jpeg(image, source, size)
            if image.format in ("HEIF", "AVIF") and damage.is_cut_heif(source):
                raise EOFError
            return _shrink(image, size, 1.0)
    except BadPhoto:
        raise
    except Exception as error:  # each decoder has errors of its own, and some report a lack of memory as damage
        if isinstance(error, MemoryError) or not _is_free(memory):
            raise NoMemory("there is not enough free memory to read it") from error
        raise BadPhoto("corrupt", "it is not a picture, or it is cut short or damaged") from error


def _open(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=[kind for kind in FORMATS if kind in Image.OPEN])


def _check_size(pixels: int, memory: int) -> int:
    if pixels > MAX_PIXELS:
        raise BadPhoto("too_large", f"it has over {MAX_PIXELS // 10**6} megapixels", pixels)
    if memory > MAX_MEMORY:
        raise BadPhoto("too_large", "in this format it would take over 2 GB to read; save it as a JPEG", pixels)
    return memory


def _bytes_a_pixel(image: Image.Image) -> int:
    if image.format in ("JPEG", "MPO"):  # decoded small, though a progressive one is first held whole
        return 2 * len(image.getbands()) if image.info.get("progressive") else 1
    is_plain = image.mode in ("RGB", "L") and not image.has_transparency_data
    if image.format == "HEIF" and not (is_plain and image.info.get("bit_depth") == 8):
        return 2 * BYTES_A_PIXEL["HEIF"]
    if image.format == "TIFF":  # it may be one strip, which is unpacked beside the picture
        return 10 if is_plain else 16
    return BYTES_A_PIXEL.get(image.format or "", 5 if is_plain else 13)


def _is_free(memory: int) -> bool:
    try:
        np.empty(memory, np.uint8)
    except MemoryError:
        return False
    return True


def _is_hdr(image: Image.Image, data: bytes) -> bool:
    """Read as ordinary levels, the PQ curve (number 16) gives a washed-out picture."""
    if image.format == "AVIF":
        start = data.find(b"colrnclx", 0, 2**16)
        return start >= 0 and data[start + 10 : start + 12] == b"\0\x10"
    return image.info.get("nclx_profile", {}).get("transfer_characteristics") == 16


def _read_jpeg(image: Image.Image, data: bytes, size: int) -> tuple[Image.Image, tuple[int, int]]:
    """libjpeg fails on what some phones put after a whole picture, yet paints the missing half of a cut one grey.

    In either doubt, the picture's own data is decoded alone: that works only if all of it is there.
    """
    start, full = image.fp.tell(), image.size  # type: ignore[attr-defined]
    draft = image.draft(None, (size, size))  # a JPEG decodes at 1/2, 1/4 or 1/8 for less
    fraction = draft[1][2] / full[0] if draft else 1.0
    try:
        image.load()
        in_doubt = damage.ends_in_grey(image) or data.endswith(bytes(64))
    except OSError:
        if image.info.get("progressive"):
            raise
        in_doubt = True
    if in_doubt and not image.info.get("progressive"):
        image = _open(damage.jpeg_scan_alone(data, start))
        image.draft(None, (size, size))
    return _shrink(image, size, fraction, full)


def _shrink(
    image: Image.Image, size: int, fraction: float, full: tuple[int, int] | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """The image may be decoded at a `fraction` of its `full` size."""
    image.load()  # TIFF turns itself upright here, and drops its orientation
    full = full or image.size
    turn = None
    with suppress(Exception):  # viewers also show a picture whose EXIF is malformed
        turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    left, right = (GAME_LEFT, full[0] - GAME_RIGHT) if full == GAME_FRAME else (0, full[0])
    scale = min(1, size / min(full))
    width, height = (min(max(1, round(side * scale)), MAX_ASPECT * size) for side in (right - left, full[1]))
    box = (left * fraction, 0, right * fraction, full[1] * fraction)
    # Scaling down, Hamming is as sharp as bicubic at the cost of bilinear.
    small = _opaque(image).resize((width, height), Image.Resampling.HAMMING, box, 3)
    profile = image.info.get("icc_profile")
    colours = _to_srgb(profile, small.mode) if profile else None
    if colours:
        small = colours.apply(small)
    elif small.mode != "RGB":
        small = small.convert("RGB")
    if turn is not None:
        small = small.transpose(turn)
    small.info = {}
    is_turned = (small.width >= small.height) != (full[0] >= full[1])
    return small, (full[1], full[0]) if is_turned else full


def position(source: bytes | Image.Image) -> tuple[float, float] | None:
    """The latitude and longitude in a photo's EXIF. A camera with no fix writes zeros."""
    try:
        image = source if isinstance(source, Image.Image) else _open(source)
        if image.format == "PNG" and "exif" not in image.info:  # to look further, Pillow would decode it
            return None
        gps, found = image.getexif().get_ifd(ExifTags.IFD.GPSInfo), []
        for tag, negative in ((ExifTags.GPS.GPSLatitude, "S"), (ExifTags.GPS.GPSLongitude, "W")):
            degrees = sum(float(part) / 60**i for i, part in enumerate(np.atleast_1d(gps[tag])))
            hemisphere = gps[tag - 1]
            hemisphere = hemisphere.decode() if isinstance(hemisphere, bytes) else hemisphere
            found.append(-degrees if hemisphere.upper().startswith(negative) else degrees)
    except Exception:  # no GPS, malformed EXIF, or no picture
        return None
    return (found[0], found[1]) if any(found) and np.isfinite(found).all() else None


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
