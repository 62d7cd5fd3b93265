import errno
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from helpers import ROOT, put, rows, run, save_scenes, saved, scene, snapshot
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance

import countrysense as cs
from benchmarks.duplicates import camera_frames
from countrysense.data import crowds, duplicates, photo, surplus
from countrysense.data.thumbs import Thumbs
from countrysense.runtime.files import digest


@pytest.fixture
def cfg():
    save_scenes("src/Estonia", "Borealia", range(5))
    save_scenes("src/Latvia", "Verdania", range(5))
    return cs.Config("src", work="w", min_images=3)


@pytest.fixture
def decoded(monkeypatch):
    calls, real = [], photo.read_photo
    monkeypatch.setattr(photo, "read_photo", lambda *args: calls.append(1) or real(*args))
    return calls


def dropped(cfg):
    cs.clean(cfg)
    return {row["path"]: (row["reason"], row["duplicate_of"]) for row in rows(Path(cfg.work, "clean/report.csv"))}


def test_every_dropped_photo_of_the_demo_has_its_reason():
    cfg = cs.Config("demo", max_images=49)
    found = dropped(cfg)
    assert {path: why for path, why in found.items() if why[0] not in ("small_country", "over_cap")} == {
        "Verdania/cut short.jpg": ("corrupt", ""),
        "Borealia/tiny.jpg": ("too_small", ""),
        "Aridia/night.jpg": ("too_dark", ""),
        "Aridia/glare.jpg": ("too_bright", ""),
        "Borealia/shaken.jpg": ("blurry", ""),
        "Verdania/misfiled.jpg": ("label_conflict", "Palmera/Hills/01.jpg"),
        "Palmera/Hills/01.jpg": ("label_conflict", "Verdania/misfiled.jpg"),
        "Palmera/00 copy.jpg": ("duplicate", "Palmera/Plains/00.jpg"),
    }
    assert [why for why, _ in found.values()].count("over_cap") == 3
    assert len(rows("countrysense-demo/clean/kept.csv")) == 4 * 49 == 225 - len(found)
    assert "Minoria (18). To keep them, add keep_countries='Minoria'" in str(cs.clean(cfg))
    assert "in 5 countries" in str(cs.clean(cs.Config("demo", keep_countries="minoria")))
    assert Image.open("countrysense-demo/clean/dropped.jpg").height > 1000


def test_copies_are_found_and_the_best_stays(cfg):
    large = scene("Borealia", 0, 448)
    put("src/Estonia/z-large.jpg", large)
    put("src/Estonia/webp.jpg", saved(scene("Borealia", 1), "WEBP", quality=80))
    put("src/Estonia/bright.jpg", saved(ImageEnhance.Brightness(scene("Borealia", 2)).enhance(1.06), quality=80))
    shutil.copy("src/Estonia/03.jpg", "src/Estonia/03 copy.jpg")
    assert {path[8:]: why[1][8:] for path, why in dropped(cfg).items()} == {
        "00.jpg": "z-large.jpg",
        "webp.jpg": "01.jpg",
        "bright.jpg": "02.jpg",
        "03 copy.jpg": "03.jpg",
    }


def foggy(seed, size):
    """Nearly nothing but the game's controls."""
    image = Image.blend(scene("Borealia", seed).resize(size), Image.new("RGB", size, (190, 190, 195)), 0.9)
    pen = ImageDraw.Draw(image)
    pen.rectangle((size[0] - 280, 15, size[0] - 30, 70), "white")
    pen.rectangle((size[0] - 280, size[1] - 210, size[0] - 30, size[1] - 60), "navy")
    pen.rectangle((20, size[1] - 280, 65, size[1] - 20), "black")
    return image


def test_foggy_frames_with_the_same_controls_are_different_photos(cfg):
    for seed in range(20, 40):
        put(f"src/Estonia/fog{seed}.jpg", foggy(seed, photo.GAME_FRAME if seed % 2 else (1030, 703)))
    assert dropped(cs.Config(**cfg.given, min_sharpness=0)) == {}


def test_a_resized_screenshot_is_a_copy_of_the_cropped_original(cfg):
    frame = scene("Aridia", 3, 662).resize(photo.GAME_FRAME)
    put("src/Estonia/frame.jpg", frame)
    put("src/Estonia/half.jpg", frame.resize((768, 331)))
    assert dropped(cfg) == {"Estonia/half.jpg": ("duplicate", "Estonia/frame.jpg")}


@given(st.integers(0, 10), st.integers(0, 10**6))
def test_hashes_with_a_neighbour_equal_brute_force(distance, seed):
    rng = np.random.default_rng(seed)
    bits = rng.integers(0, 2, 64) ^ (rng.random((80, 64)) < 0.07)
    hashes = np.packbits(bits.astype(np.uint8), axis=1).view(np.uint64).ravel()
    expected = (np.bitwise_count(hashes[:, None] ^ hashes) <= distance).sum(1) > 1
    assert duplicates.has_neighbour(hashes, distance).tolist() == expected.tolist()


@given(st.integers(0, 10**6))
def test_originals_equal_a_plain_search_whatever_the_blocks(seed):
    rng = np.random.default_rng(seed)
    pictures = rng.integers(0, 200, (12, 32, 32))
    sketches = pictures[rng.integers(12, size=60)] + rng.normal(size=(60, 32, 32)) * rng.uniform(0, 25, (60, 1, 1))
    hashes = np.packbits(rng.random((60, 64)) < 0.05, axis=1).view(np.uint64).ravel()
    detail, expected = np.rint(duplicates.edges(sketches) * duplicates.UNIT) / duplicates.UNIT, []
    for i in range(60):
        rivals = [j for j in range(i) if expected[j] == j and np.bitwise_count(hashes[i] ^ hashes[j]) <= 6]
        best = max(rivals, key=lambda j: detail[i] @ detail[j], default=i)
        expected.append(best if detail[i] @ detail[best] >= 0.93 else i)
    with patch.multiple(duplicates, BLOCK=7, RIVALS=5):
        found = duplicates.originals(list(map(str, range(60))), hashes, lambda rows: sketches[rows], 6, 0.93)
    assert found.tolist() == expected


def test_a_fixed_cameras_copies_are_found_in_comparisons_that_grow_as_its_frames(monkeypatch):
    pairs, rivals = {}, crowds.Crowd.rivals

    def counted(self, block, *rest):
        found = rivals(self, block, *rest)
        pairs[len(self.met)] = pairs.get(len(self.met), 0) + len(block) * len(found)
        return found

    monkeypatch.setattr(crowds.Crowd, "rivals", counted)
    monkeypatch.setattr(crowds, "CROWD", 100)
    monkeypatch.setattr(duplicates, "BLOCK", 32)
    for count in (1000, 4000):
        hashes, sketches = camera_frames(count, copies=200)
        original = duplicates.originals(list(map(str, range(count))), hashes, sketches.__getitem__, 6, 0.93)
        assert original.tolist() == [*range(count - 200), *range(200)]
    assert pairs[4000] < 6 * pairs[1000]  # every pair would be 16 times as many


@pytest.fixture
def crowded(monkeypatch):
    """A country far over the cap, with copies of its photos in it and in another."""
    save_scenes("src/Estonia", "Borealia", range(40))
    save_scenes("src/Latvia", "Verdania", range(6))
    for seed in range(0, 40, 4):
        put(f"src/Estonia/copy{seed}.jpg", scene("Borealia", seed).resize((500, 280)))
    for seed in (1, 2, 3):
        put(f"src/Latvia/misfiled{seed}.jpg", scene("Borealia", seed).resize((300, 168)))
    for name, spare in (("whole", (1, 1000)), ("spared", (1, 4))):
        monkeypatch.setattr(surplus, "SPARE", spare)
        cs.clean(cs.Config("src", work=name, min_images=3, max_images=10))


def test_photos_beyond_the_cap_get_no_thumbnail_and_the_same_ones_are_kept(crowded):
    assert rows("spared/clean/kept.csv") == rows("whole/clean/kept.csv")
    thumbs = Thumbs(Path("spared"))
    assert sum(map(thumbs.is_glanced, thumbs.facts)) > 15
    for name in ("whole", "spared"):
        cs.clean(cs.Config(work=name, max_images=30))
    assert rows("spared/clean/kept.csv") == rows("whole/clean/kept.csv")


def test_a_higher_cap_without_the_source_is_refused_and_forgotten(crowded):
    shutil.rmtree("src")
    with pytest.raises(cs.UserError, match="lay beyond the cap"):
        cs.clean(cs.Config(work="spared", max_images=30))
    assert "Kept 16 of 59" in str(cs.clean(cs.Config(work="spared")))


def test_a_higher_cap_without_the_zip_is_refused_and_forgotten(crowded):
    archive = shutil.make_archive("photos", "zip", "src")
    cs.clean(cs.Config(archive, work="zipped", min_images=3, max_images=10))
    os.remove(archive)
    with pytest.raises(cs.UserError, match="lay beyond the cap, and .*photos.zip is gone"):
        cs.clean(cs.Config(work="zipped", max_images=30))
    assert "Kept 16 of 59" in str(cs.clean(cs.Config(work="zipped")))


def test_a_chain_of_near_matches_does_not_join_strangers():
    a, b = np.random.default_rng(0).integers(0, 255, (2, 32, 32))
    fade = np.stack([a + (b - a) * share for share in np.linspace(0, 1, 30)])
    original = duplicates.originals(list(map(str, range(30))), np.zeros(30, np.int64), lambda i: fade[i], 6, 0.93)
    assert original[1] == 0 != original[-1]


def test_a_second_run_decodes_nothing_even_after_a_new_download(cfg, decoded):
    before = snapshot("src")
    cs.clean(cfg)
    assert (len(decoded), snapshot("src")) == (10, before)
    assert len(dropped(cs.Config(work="w", min_sharpness=1e6))) == 10
    shutil.copytree("src", "again", copy_function=shutil.copy)
    assert dropped(cs.Config("again", work="w", min_sharpness=25)) == {}
    assert len(decoded) == 10
    put("again/Estonia/00.jpg", b"")
    assert dropped(cs.Config(work="w")) == {"Estonia/00.jpg": ("corrupt", "")}


@pytest.mark.parametrize("failures", [2, 99])
def test_a_failing_disk_is_retried_and_never_called_corrupt(cfg, monkeypatch, decoded, failures):
    real, left = Path.read_bytes, iter(range(failures))

    def flaky(path):
        if path.match("Latvia/04.jpg") and next(left, None) is not None:
            raise OSError(errno.EIO, "Input/output error")
        return real(path)

    monkeypatch.setattr(Path, "read_bytes", flaky)
    if failures > 2:
        with pytest.raises(cs.UserError, match="Cannot read .*04.jpg: Input/output error"):
            cs.clean(cfg)
        list(left)
    assert dropped(cfg) == {}
    assert len(decoded) == 10


def test_odd_names_survive_and_stay_text(cfg):
    names = ['a,"b";\n.jpg', "õun 日本.jpg", "=1+1.jpg"]
    for seed, name in enumerate(names):
        put(f"src/=cmd()/{name}", scene("Aridia", seed))
    put(os.fsdecode(b"src/Latvia/caf\xe9.jpg"), scene("Aridia", 9))
    for _ in range(2):
        cs.clean(cfg)
    kept = rows("w/clean/kept.csv")
    assert {
        Path("src", row["path"]).name
        for row in kept
        if row["country"] == "'=cmd()" and Path("src", row["path"]).exists()
    } == set(names)
    assert "Latvia/caf\\xe9.jpg" in {row["path"] for row in kept}
    assert not any(cell.startswith("=") for row in kept for cell in row.values())
    assert Path("w/clean/kept.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_work_folder_inside_the_source_is_not_read(cfg):
    inside = cs.Config("src", work="src/work", min_images=3)
    assert [len(cs.clean(inside).photos) for _ in range(2)] == [10, 10]


def test_clean_py_does_not_import_torch(cfg):
    out, err = run("-X", "importtime", ROOT / "clean.py", "src", "--min-images", 3, module=None, PYTHONPATH="")
    assert "Kept 10 of 10" in out
    assert " PIL" in err
    assert " torch" not in err


def test_a_huge_file_gets_a_row_without_being_read(cfg, decoded):
    os.truncate(put("src/Estonia/huge.tif", b""), photo.MAX_BYTES + 1)
    assert dropped(cfg) == {"Estonia/huge.tif": ("too_large", "")}
    assert len(decoded) == 10


def test_a_lack_of_memory_is_never_a_verdict_on_the_photo(cfg):
    put("src/Estonia/large.webp", saved(scene("Borealia", 9).resize((8000, 6000)), "WEBP", method=0))
    limited = put("limited.py", LIMITED)
    _, err = run(limited, "clean", "src", "--work", "w", "--min-images", 3, module=None, status=2)
    assert "not enough free memory to read" in err
    assert "large.webp" in err
    assert dropped(cfg) == {}


LIMITED = b"""
import resource, sys
from pathlib import Path
import imagehash, scipy.fft, countrysense.stages
from countrysense.cli import main

pages = int(Path("/proc/self/statm").read_text().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 650_000_000, -1))
sys.exit(main())
"""


def test_what_an_earlier_reader_refused_is_read_again(cfg):
    with Thumbs(Path("w")) as thumbs:
        thumbs.add([(digest(Path("src/Estonia/00.jpg").read_bytes()), b"", ["corrupt", 0, 1, 0, 0, 0])])
    put("w/countrysense.json", b'{"format": 1, "settings": {}, "presets": {}}')
    assert dropped(cfg) == {}
    assert len(rows("w/clean/kept.csv")) == 10


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_any_name_can_be_printed_and_none_commands_the_terminal(cfg, encoding):
    save_scenes("src/Łódź\x1b]0;owned\x07\x1b[31m", "Aridia", range(3))
    out, err = run("clean", "src", "--min-images", 3, PYTHONIOENCODING=encoding, encoding=encoding)
    assert "\\u0141" in out
    assert not {"\x1b", "\x07"} & set(out + err)
