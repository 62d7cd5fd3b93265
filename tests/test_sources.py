"""Tables, GPS and zips as sources."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import put, rows, save_scenes, saved, scene, snapshot, with_gps
from hypothesis import given
from hypothesis import strategies as st

import countrysense as cs
from countrysense.data import archives, borders, sources, tables

PLAIN = "file,country\n007.jpg,NA\nõun.jpg,Estonia\n"
PLACED = "IMG_ID,LAT,lng\n007,-22.56,17.08\nõun,59.437,24.745\n"


@pytest.fixture
def flat():
    put("set/007.jpg", scene("Aridia", 0))
    put("set/õun.jpg", scene("Borealia", 0))


def read(text, name="set/labels.csv"):
    return sources.read(put(name, text if isinstance(text, bytes) else text.encode())).photos


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLACED,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("cp1252"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r"),
        "My photos, 2024\n\nsep=;\n" + PLACED.replace(",", ";").replace(".", ",") + ";;\n\n",
        'File name , Latitude (°), Longitude (°)\n7.0,"-22,56","17,08"\n\nÕUN.JPG, 59°26′13″N, 24.745 E\n',
        "id,latitude,longitude,country,region,unique_region,sequence\n7,1,1,NA,,,\nõun,2,2,EE,,,\n",
        "id,filename,label\n1,C:\\Users\\me\\007.jpg,namibia\n2,./õun.jpg,Eesti\n2,õun.jpg,EE\n",
    ],
)
def test_a_table_as_any_spreadsheet_saves_it(flat, text):
    photos = read(text)
    assert photos[["path", "country", "problem"]].values.tolist() == [
        ["007.jpg", "Namibia", ""],
        ["õun.jpg", "Estonia", ""],
    ]
    assert sources.read(Path("set")).photos.equals(photos)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("007.jpg,NA\n", "no header"),
        ("file,lat\n007.jpg,1\n", "no header"),
        ("file,lat,lon\n007.jpg,59,4,24,7\n", "line 2: 5 cells under a header of 3"),
        ("file,country,Country\n007.jpg,EE,LV\n", "both give the country"),
        ("file,lat,latitude,lon\n007.jpg,1,2,3\n", "both give the lat"),
        ("file,country,split\n007.jpg,EE,holdout\n", "line 2: the split must be"),
        ("id,country\n5.46315E+14,EE\n", "has rounded the id"),
        ("file,country\nx.jpg,EE\n", "None of the photos"),
        ("file,country\ntwice.jpg,EE\n", "could be a/twice.jpg or b/twice.jpg"),
        ("file,lat,lon\n" + "007.jpg,139.7,35.7\n" * 3, "swapped"),
        ('file,country\n"007.jpg,EE\n' + "õun.jpg,EE\n" * 3, "never closed"),
    ],
)
def test_an_ambiguous_table_gets_its_cause_named(flat, text, cause):
    for folder in "ab":
        put(f"set/{folder}/twice.jpg", scene("Aridia", 1))
    with pytest.raises(cs.UserError, match=cause):
        read(text)


@given(st.floats(-89, 89), st.sampled_from(["{:.6f}", "{:.6f}°", " {:+.6f} "]), st.sampled_from(".,"))
def test_degrees_in_any_spelling(value, form, point):
    assert tables.degrees(form.format(value).replace(".", point), "NS") == pytest.approx(value, abs=1e-6)
    minutes, seconds = divmod(round(abs(value) * 3600), 60)
    text = f"{minutes // 60}° {minutes % 60}' {seconds}\" {'NS'[value < 0]}"
    assert tables.degrees(text, "NS") == pytest.approx(value, abs=1 / 3600)


def test_a_bad_row_gets_a_row_in_the_report(flat):
    save_scenes("set", "Palmera", range(4))
    lines = "gone,1,1\n00,91,0\n01,,\n02,0,0\n03,59.4,24.7\n03,56.9,24.1\n"
    put("set/labels.csv", (PLACED + lines).encode())
    cs.clean(cs.Config("set", min_images=1)).html()
    assert {row["path"]: row["reason"] for row in rows("countrysense-work/clean/report.csv")} == {
        "gone": "missing",
        "00.jpg": "bad_coordinates",
        "01.jpg": "no_label",
        "02.jpg": "no_country",
        "03.jpg": "label_conflict",
    }


def test_two_tables_are_ambiguous_unless_they_are_parts(flat):
    put("set/sample_submission.csv", b"a,b\n1,2\n")
    put("set/train.csv", b"file,country\n007.jpg,NA\n")
    put("set/test.csv", "file,country\nõun.jpg,EE\n".encode())
    assert sources.read(Path("set")).photos.part.tolist() == ["train", "test"]
    put("set/other.csv", PLAIN.encode())
    with pytest.raises(cs.UserError, match="several tables"):
        sources.read(Path("set"))


def test_borders_are_real_ones_and_not_the_nearest_town():
    places = {
        "EE": (59.38, 28.15),  # Narva, across the river from Ivangorod
        "RU": (59.37, 28.25),
        "LS": (-29.5, 28.2),
        "XK": (42.66, 21.16),
        "FR": (48.58, 7.75),
        "VN": (21.03, 105.85),
        "IT": (45.43, 12.34),  # Venice, which lies off the coast
        "FJ": (-16.8, -179.99),
        "": (30, -40),
    }
    assert borders.country_at(*np.array(list(places.values())).T) == list(places)


def located(quick, write):
    """Two countries of twelve photos. The first two of each are 50 m apart."""
    for land, (lat, lon) in {"Borealia": (58.5, 25.5), "Aridia": (24.123456, -102.654321)}.items():
        for i in range(12):
            write(f"{land}{i:02}.jpg", scene(land, i), lat + (0.00045 if i == 1 else 0.01 * i), lon)
    return cs.Config(**quick | {"source": "set", "twin_similarity": 1})


def test_gps_gives_the_countries_and_the_places_and_goes_no_further(quick):
    cfg = located(quick, lambda name, *rest: put(f"set/DCIM/{name[-5]}/{name}", with_gps(*rest)))
    put("set/DCIM/no-fix.jpg", scene("Palmera", 0))
    photos = cs.split(cfg).photos
    assert photos.country.value_counts().to_dict() == {"Estonia": 12, "Mexico": 12}
    together = photos[photos.duplicated("group", keep=False)]
    assert sorted(path[-6:-4] for path in together.path) == ["00", "00", "01", "01"]
    assert rows("countrysense-work/clean/report.csv")[0]["reason"] == "no_label"
    cs.evaluate(cfg)
    for path in Path("countrysense-work/fast").rglob("*"):
        assert path.is_dir() or b"102.654" not in path.read_bytes()
    train = photos.query("split == 'train' and country == 'Mexico'").path.iloc[-1]
    put("more/near.jpg", with_gps(scene("Aridia", 80), 24.123456 + 0.01 * int(train[-6:-4]), -102.654))
    put("more/far.jpg", with_gps(scene("Aridia", 81), 25, -102))
    assert cs.evaluate(cfg, on="more").photos.path.tolist() == ["far.jpg"]


def test_a_corrected_label_redoes_what_depends_on_it(quick, capsys):
    lines = ["file;country;group"]
    cfg = located(quick, lambda name, image, *_: lines.append(f"{put(f'set/{name}', image).name};{name[:-6]};"))
    lines[3:5] = [f"{line}drive" for line in lines[3:5]]
    put("set/labels.csv", "\n".join(lines).encode())
    assert cs.split(cfg).photos.group.value_counts().max() == 2
    cs.finetune(cfg)
    thumbs = snapshot("countrysense-work/thumbs")
    put("set/labels.csv", "\n".join(lines).replace("00.jpg;Aridia", "00.jpg;Borealia").encode())
    cs.finetune(cfg)
    assert "1 photo with another label" in capsys.readouterr().err
    assert [row["country"] for row in rows("countrysense-work/split.csv")].count("Borealia") == 13
    assert snapshot("countrysense-work/thumbs") == thumbs


def zipped(members, name="set.zip", **options):
    with zipfile.ZipFile(name, "w", **options) as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    return Path(name)


@pytest.mark.parametrize("table", [True, False])
def test_a_zip_is_the_source_that_it_holds(flat, cache, table):
    one, other = Path("set/007.jpg").read_bytes(), Path("set/õun.jpg").read_bytes()
    members = {"top\\NA\\007.jpg": one, "top/Eesti/õun.jpg": other, "__MACOSX/top/._x.jpg": b""}
    if table:
        members = {"top/img/007.jpg": one, "top/img/õun.jpg": other, "top/labels.csv": PLACED}
    cfg = cs.Config(zipped(members), min_images=1)
    assert sorted(cs.clean(cfg).photos.country) == ["Estonia", "Namibia"]
    shutil.rmtree(cache / "unpacked")
    assert len(cs.clean(cfg).photos) == 2
    assert not (cache / "unpacked").exists()  # a new runtime does not unpack it again


@pytest.mark.parametrize("name", ["../up.jpg", "a/../../up.jpg", "/abs.jpg", "..\\up.jpg", "C:\\up.jpg"])
def test_no_path_leaves_a_zips_folder(name, cache):
    with pytest.raises(cs.UserError, match="would leave its folder"):
        sources.read(zipped({"EE/a.jpg": b"", name: b""}))
    assert not list(cache.rglob("up.jpg"))


def test_a_table_in_a_zip_cannot_name_a_photo_outside_it(flat):
    members = {"a.jpg": saved(scene("Aridia", 1)), "t.csv": f"file,country\na.jpg,EE\n{os.getcwd()}/set/007.jpg,LV\n"}
    assert sorted(sources.read(zipped(members)).photos.problem) == ["", "missing"]


def test_a_zip_past_the_limit_or_damaged_is_refused(monkeypatch):
    path = zipped({"EE/a.jpg": bytes(5000)})
    with monkeypatch.context() as patch, pytest.raises(cs.UserError, match="The limit is"):
        patch.setattr(archives, "MAX_BYTES", 4999)
        sources.read(path)
    path.write_bytes(path.read_bytes().replace(bytes(100), b"x" * 100, 1))
    with pytest.raises(cs.UserError, match="Cannot unpack EE/a.jpg"):
        sources.read(path)
    with pytest.raises(cs.UserError, match="not a zip"):
        sources.read(put("cut.zip", path.read_bytes()[:99]))
