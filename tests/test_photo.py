import io
import struct
import zlib

import numpy as np
import pytest
from helpers import difference, saved, scene, with_gps
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin

from countrysense.data import photo, thumbs

CLEAN = scene("Verdania", 1)


def read(data):
    return photo.read_photo(data)[0]


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *[(kind, "RGB") for kind in ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "JPEG2000")],
        *[("JPEG", "CMYK"), ("PNG", "RGBA"), ("TIFF", "CMYK"), ("TIFF", "LAB"), ("GIF", "RGB"), ("PNG", "P")],
    ],
)
def test_formats_and_modes(kind, mode):
    image = CLEAN.quantize() if mode == "P" else CLEAN.convert(mode)
    assert (
        difference(
            read(saved(image, kind, **({"compression": "jpeg"} if (kind, mode) == ("TIFF", "RGB") else {}))), CLEAN
        )
        < 4
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "white"),
    [("PNG", "u1", 255), ("PNG", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "f4", 1), ("TIFF", "i4", 65535)],
)
def test_grey_at_any_depth(kind, dtype, white):
    grey = CLEAN.convert("L")
    Image.fromarray((np.asarray(grey) / 255 * white).astype(dtype)).save(buffer := io.BytesIO(), kind)
    assert difference(read(buffer.getvalue()), grey.convert("RGB")) < 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_a_colour_profile_is_applied_and_a_damaged_one_ignored(kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")  # red is blue
    stored, options = Image.merge("RGB", CLEAN.split()[::-1]), {"compression": "jpeg"} if kind == "TIFF" else {}
    assert difference(stored, CLEAN) > 15
    for image, profile in ((stored, swapped), (CLEAN, srgb), (CLEAN, srgb[:200])):
        assert difference(read(saved(image, kind, icc_profile=profile, **options)), CLEAN) < 4


def test_what_is_under_transparency_does_not_show():
    image = CLEAN.convert("RGBA")
    image.paste((255, 0, 255, 0), (0, 0, 50, 50))
    assert read(saved(image, "PNG")).getpixel((20, 20)) == (255, 255, 255)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_rotation(kind, orientation):
    T = Image.Transpose
    stored = {
        2: T.FLIP_LEFT_RIGHT,
        3: T.ROTATE_180,
        4: T.FLIP_TOP_BOTTOM,
        5: T.TRANSPOSE,
        6: T.ROTATE_90,
        7: T.TRANSVERSE,
        8: T.ROTATE_270,
    }
    exif = Image.Exif()
    exif[0x0112] = orientation
    CLEAN.transpose(stored[orientation]).save(buffer := io.BytesIO(), kind, exif=exif.tobytes())
    image, size = photo.read_photo(buffer.getvalue())
    assert size == CLEAN.size
    assert difference(image, CLEAN) < 6


def test_a_200_megapixel_photo_is_sharp_and_right():
    record, facts = thumbs.measure(saved(CLEAN.resize((19200, 10752), Image.Resampling.NEAREST), quality=80), 224)
    assert facts[:3] == ["", 19200, 10752]
    assert facts[4] > 0.6 * thumbs.measure(saved(CLEAN), 224)[1][4] > 25
    assert difference(photo.decode(record[thumbs.SKETCH**2 :]), CLEAN) < 3


def test_a_panorama_stays_whole():
    assert read(saved(CLEAN.resize((8000, 800)))).size == (2240, 224)


def test_only_the_games_frame_loses_its_controls():
    frame = Image.new("RGB", photo.GAME_FRAME, "red")
    frame.paste("green", (77 - 4, 0, 1536 - 284 + 4, 662))
    for kind in ("JPEG", "PNG"):
        assert read(saved(frame, kind)).size == (398, 224)
        assert np.asarray(read(saved(frame, kind)))[..., 0].max() < 60
    assert read(saved(frame.resize((1536, 664)))).getpixel((2, 100))[0] > 200


def test_past_the_pixel_limit_nothing_is_decoded():
    data = saved(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    with pytest.raises(photo.BadPhoto) as caught:
        read(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert (caught.value.reason, caught.value.value) == ("too_large", 50_000**2)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP"]), st.floats(0, 0.95))
def test_a_file_cut_anywhere_is_corrupt(kind, share):
    data = saved(CLEAN, kind)
    assert thumbs.measure(data[: int(share * len(data))], 224)[1][0] == "corrupt"


@given(st.integers(1, 900), st.integers(1, 900))
def test_any_size_is_read(width, height):
    record, facts = thumbs.measure(saved(CLEAN.resize((width, height))), 224)
    assert facts[:3] == ["", width, height]
    assert min(photo.decode(record[thumbs.SKETCH**2 :]).size) == min(width, height, 224)


def test_a_callers_image_is_left_as_it_was():
    image = Image.open(io.BytesIO(saved(CLEAN.resize((1600, 896)))))
    assert photo.read_photo(image)[0].size == (400, 224)
    assert image.size == (1600, 896)


def reason(data):
    return thumbs.measure(data, 224)[1][0]


def test_a_heic_is_read_and_not_its_preview():
    image, size = photo.read_photo(saved(CLEAN.resize((1200, 672)), "HEIF", thumbnails=[512]))
    assert (size, image.size) == ((1200, 672), (400, 224))
    assert difference(image, CLEAN) < 4


def test_a_good_picture_survives_bad_metadata_and_a_trailer():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("notes", "x" * 1_100_000, zip=True)
    for data in (
        saved(CLEAN, dpi=(72, 72), exif=b"Exif\0\0\0\x08\0\x01\x01\x12\0\x03"),
        saved(CLEAN, "PNG", pnginfo=notes),
        saved(CLEAN)[:-2] + b"\0\0\xff\x19trailer" * 99,
        saved(CLEAN) + bytes(5000),
    ):
        assert difference(read(data), CLEAN) < 4


@given(st.floats(0.05, 0.95), st.sampled_from([b"\xff\xd9", bytes(60_000)]), st.sampled_from([0, 4]))
def test_a_half_written_jpeg_is_corrupt(share, ending, restarts):
    data = saved(CLEAN, restart_marker_blocks=restarts)
    assert reason(data[: int(share * len(data))] + ending) == "corrupt"


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 4}, {"optimize": True}])
def test_a_picture_that_really_ends_in_grey_is_whole(options):
    image = CLEAN.resize((1200, 672))
    image.paste((128, 128, 128), (0, 300, 1200, 672))
    assert reason(saved(image, **options)) == ""


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_cut_or_half_written_heif_is_corrupt(kind):
    data = saved(CLEAN.resize((1200, 672)), kind, tile_size=256)
    half = data[: len(data) // 2]
    assert [reason(data), reason(half), reason(half.ljust(len(data), b"\0"))] == ["", "corrupt", "corrupt"]


def test_an_hdr_heif_is_refused_by_name():
    options = {"save_nclx_profile": True, "color_primaries": 9, "matrix_coefficients": 9}
    assert reason(saved(CLEAN, "HEIF", transfer_characteristics=13, **options)) == ""
    with pytest.raises(photo.BadPhoto, match="HDR"):
        read(saved(CLEAN, "HEIF", transfer_characteristics=16, **options))


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"exif": b"Exif\0\0"}])
def test_a_webp_is_measured_before_it_is_opened(options, monkeypatch):
    data = saved(CLEAN, "WEBP", **options)
    monkeypatch.setattr(photo, "MAX_MEMORY", 400 * 224 * 16)
    monkeypatch.delattr(Image, "open")
    with pytest.raises(photo.BadPhoto, match="over 2 GB") as caught:
        read(data)
    assert caught.value.value == 400 * 224


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF"])
def test_gps_is_read(kind):
    assert photo.position(with_gps(CLEAN, -33.45, -70.66, kind)) == pytest.approx((-33.45, -70.66))
    assert photo.position(with_gps(CLEAN, 0, 0, kind)) is None
    assert photo.position(saved(CLEAN, kind)) is None
