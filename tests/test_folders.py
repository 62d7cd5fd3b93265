import os
from pathlib import Path

import pytest
from helpers import put, saved, scene

from countrysense.data.folders import list_photos

JPEG = saved(scene("Aridia", 0))


def labels(*paths):
    for path in paths:
        put(Path("root", path), JPEG)
    photos, skipped = list_photos(Path("root"))
    return dict(zip(photos.path, photos.country, strict=True)), skipped


@pytest.mark.parametrize(
    "paths",
    [
        ("Estonia/a.jpg", "Latvia/b.JPG"),
        ("set/photos/eesti/a.jpg", "set/photos/LV/b.jpeg"),
        ("train/Estonia/a.jpg", "test/Latvia/b.jpg"),
        ("data/Train/Estonia/a.jpg", "data/valid/Latvia/b.jpg"),
        ("Estonia/train/a.jpg", "Latvia/test/b.jpg"),
        ("Estonia/2024/June/a.jpg", "Latvia/Georgia/b.jpg"),
        ("Estonia/no-extension", "Latvia/b.download"),
    ],
)
def test_layouts(paths):
    assert labels(*paths)[0] == dict(zip(paths, ["Estonia", "Latvia"], strict=True))


def test_continents_are_not_countries():
    found, _ = labels("Europe/Estonia/a.jpg", "Europe/Latvia/a.jpg", "Asia/Japan/a.jpg", "Asia/Laos/a.jpg")
    assert set(found.values()) == {"Estonia", "Latvia", "Japan", "Laos"}


def test_train_and_test_alone_are_no_countries():
    assert labels("train/a.jpg", "test/b.jpg")[0] == {}


def test_litter_is_skipped_and_counted():
    put("root/Estonia/notes.txt", b"BMW on the left")
    put("root/work/countrysense.json", b"{}")
    Path("root/Finland").mkdir()
    found, skipped = labels(
        *("Estonia/a.jpg", "Latvia/a.jpg", "cover.jpg", "work/clean/dropped.jpg", "Estonia/._a.jpg", ".DS_Store"),
        *("Latvia/Thumbs.db", "__MACOSX/Estonia/a.jpg", "Latvia/.ipynb_checkpoints/a.jpg"),
    )
    assert list(found) == ["Estonia/a.jpg", "Latvia/a.jpg"]
    assert skipped == {
        "system files": 5,
        "files that are not photos": 1,
        "work folders": 1,
        "empty folders": 1,
        "photos outside any country's folder": 1,
    }


def test_a_link_counts_only_if_it_leads_somewhere_new():
    labels("Estonia/a.jpg", "Latvia/a.jpg")
    os.symlink(put("elsewhere/b.jpg", JPEG).resolve(), "root/Latvia/b.jpg")
    for name, target in {
        "Aaa": "Estonia",
        "Estonia/loop": "..",
        "up": "..",
        "Latvia/gone.jpg": "x",
        "Latvia/c.jpg": "a.jpg",
    }.items():
        os.symlink(target, f"root/{name}")
    found, skipped = labels()
    assert list(found) == ["Estonia/a.jpg", "Latvia/a.jpg", "Latvia/b.jpg"]
    assert skipped == {"links": 5}
