import os
from pathlib import Path

import pytest
from helpers import put, saved, scene

from countrysense.data import sources

JPEG = saved(scene("Aridia", 0))


def labels(*paths):
    for path in paths:
        put(Path("root", path), JPEG)
    source = sources.read(Path("root"))
    return dict(zip(source.photos.path, source.photos.country, strict=True)), source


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


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("Europe/Estonia Europe/Latvia Asia/Japan Asia/Laos", "Estonia Latvia Japan Laos"),
        ("Europe/Estonia Europe/Wales Aasia/Japan Africa/KE", "Estonia Wales Japan Kenya"),
        ("train_images/Põhja train_images/Lõuna test_images/Põhja", "Põhja Lõuna Põhja"),
        ("TrainingData/01_Mordor TestData/02_Rohan", "01_Mordor 02_Rohan"),
        ("train2017/Estonia train2017/Latvia val2017/Estonia", "Estonia Latvia Estonia"),
        ("jpg/Estonia jpg/Latvia png/Estonia png/Latvia", "Estonia Latvia Estonia Latvia"),
        ("geo/Estonia geo/Latvia", "Estonia Latvia"),
        ("2023/EE 2023/LV 2024/EE", "Estonia Latvia Estonia"),
        ("Estonia Latvia more/Estonia", "Estonia Latvia Estonia"),
        ("Brasil/BA Brasil/MG Argentina/Salta", "Brazil Brazil Argentina"),
        ("Deutschland/BY Deutschland/BE Deutschland/NW Brasil/SP", "Germany Germany Germany Brazil"),
        ("Deutschland/BY Deutschland/BE España/MD España/GA", "Germany Germany Spain Spain"),
        ("Suomi Suomi/Åland Sweden", "Finland Finland Sweden"),
        ("Mordor Mordor/x Mordor/Åland Sweden", "Mordor Mordor Mordor Sweden"),
        ("Mordor/BY Mordor/BE Spain/MD", "Mordor Mordor Spain"),
        ("US/Georgia CA/Yukon", "United_States Canada"),
        ("France/Martinique France/Réunion Spain", "France France Spain"),
        ("Mexico/Georgia Latvia/Jordan", "Mexico Latvia"),
        ("Test-Land Mordor Europe", "Test-Land Mordor Europe"),
    ],
)
def test_which_folders_are_the_classes(folders, classes):
    paths = [f"{folder}/a.jpg" for folder in folders.split()]
    assert labels(*paths)[0] == dict(zip(paths, [name.replace("d_S", "d S") for name in classes.split()], strict=True))


@pytest.mark.parametrize("names", [("train", "test"), ("Training Data", "Test Data"), ("treening", "test")])
def test_train_and_test_alone_are_no_countries(names):
    assert labels(*(f"{name}/a.jpg" for name in names))[0] == {}


def test_litter_is_skipped_and_counted():
    put("root/Estonia/notes.txt", b"BMW on the left")
    put("root/work/countrysense.json", b"{}")
    Path("root/Finland").mkdir()
    found, source = labels(
        *("Estonia/a.jpg", "Latvia/a.jpg", "cover.jpg", "work/clean/dropped.jpg", "Estonia/._a.jpg", ".DS_Store"),
        *("Latvia/Thumbs.db", "__MACOSX/Estonia/a.jpg", "Latvia/.ipynb_checkpoints/a.jpg"),
    )
    assert list(found) == ["Estonia/a.jpg", "Latvia/a.jpg"]
    assert source.skipped == {
        "system files": 5,
        "files that are not photos": 1,
        "work folders": 1,
        "empty folders": 1,
    }
    assert source.notes == ["Left out, since they are in no country's folder: 1 photo in the top folder."]


def test_every_guess_about_folders_is_named():
    found, source = labels("Pays/BY/a.jpg", "Pays/BE/a.jpg", "Pays/Suomi/Åland/a.jpg", "Pays/loose.jpg")
    assert sorted(found.values()) == ["Belarus", "Belgium", "Finland"]
    assert [note.rpartition(": ")[2] for note in source.notes] == ["Pays.", "Finland/Åland.", "1 photo in Pays."]


def test_google_takeouts_year_folders_are_no_class():
    home = "Takeout/Google Photos"
    found, source = labels(f"{home}/Estonia/a.jpg", f"{home}/Latvia/b.jpg", f"{home}/Photos from 2023/a.jpg")
    assert list(found.values()) == ["Estonia", "Latvia"]
    assert "1 photo in Takeout/Google Photos/Photos from 2023" in source.notes[-1]


def test_folders_give_the_parts():
    paths = ("train/Estonia/a.jpg", "valid/Latvia/a.jpg", "Latvia/Test/a.jpg", "Estonia/a.jpg")
    photos = labels(*paths)[1].photos.set_index("path")
    assert photos.part[list(paths)].tolist() == ["train", "val", "test", ""]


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
    found, source = labels()
    assert list(found) == ["Estonia/a.jpg", "Latvia/a.jpg", "Latvia/b.jpg"]
    assert source.skipped == {"links": 5}
