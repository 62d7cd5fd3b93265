"""The real download clients, against loopback servers."""

import io
import json
import re
import shutil
import zipfile
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from helpers import rows, run, saved, scene, serve

pytestmark = pytest.mark.slow
JSON = {"Content-Type": "application/json"}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as pack:
        for name, image in files.items():
            pack.writestr(name, saved(image))
    return buffer.getvalue()


def test_kaggle_is_fetched_once_and_keeps_estonia():
    sizes = {"Latvia": range(4), "United States": range(4, 8), "Estonia": range(8, 11), "Aland": range(11, 14)}
    archive = zipped(
        {f"compressed_dataset/{c}/canvas_{i}.jpg": scene("Aridia", i) for c, seeds in sizes.items() for i in seeds}
    )
    env = {"KAGGLE_API_ENVIRONMENT": "TEST", "KAGGLEHUB_CACHE": "kaggle"}

    def kaggle(request):
        if request.path.endswith("/GetDataset"):
            assert json.loads(request.body)["datasetSlug"] == "geolocation-geoguessr-images-50k"
            return 200, b'{"currentVersionNumber": 1}', JSON
        return (200, archive, {"Content-Type": "application/zip"}) if "Download" in request.path else (404, b"", {})

    with serve(lambda _: (503, b"", {}), 7777):
        assert "The download from Kaggle failed" in run("download", status=2, **env)[1]
    with serve(kaggle, 7777):
        assert "14 photos in 4 countries" in run("download", **env)[0]
    shutil.rmtree("kaggle")
    run("clean", "--min-images", 4, **env)
    assert {row["path"].split("/")[0] for row in rows("countrysense-work/clean/kept.csv")} == {
        "Latvia",
        "United States",
        "Estonia",
    }


class Hub:
    """OpenStreetView-5M's layout, with 3 archives of 20 photos in drives of 2."""

    def __init__(self):
        self.files, self.sent, self.broken = {}, [], None
        lines = ["id,latitude,longitude,country,region,unique_region,sequence,creator_id"]
        for a in range(3):
            numbers = range(20 * a, 20 * a + 20)
            self.files[f"images/train/{a:02}.zip"] = zipped({f"{a:02}/00{i}.jpg": scene("Aridia", i) for i in numbers})
            for i in numbers:
                country, region = [("NA", "../Karas"), ("EE", '"Võru, maakond"')][i // 2 % 2]
                lines.append(f"00{i},1,2,{country},{region},x,drive-{i // 2},7")
        self.files["train.csv"] = "\n".join(lines).encode()

    def entry(self, path):
        return {
            "type": "file" if path in self.files else "directory",
            "path": path,
            "oid": "0",
            "size": len(self.files.get(path, "")),
        }

    def __call__(self, request):
        path = unquote(urlsplit(request.path).path)
        if name := path.partition("/resolve/main/")[2]:
            first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
            if name == self.broken and first == 0 and "train.csv" in [sent for sent, _ in self.sent]:
                return 403, b"", {}
            self.sent.append((name, first))
            return 206, self.files[name][first : last + 1], {}
        if "/paths-info/" in path:
            found = [self.entry(name) for name in parse_qs(request.body.decode())["paths"]]
        elif "/tree/main" in path:
            top = path.partition("/tree/main")[2].strip("/")
            names = [*self.files, "images", "images/train"]
            found = [self.entry(name) for name in names if name.rpartition("/")[0] == top]
        else:
            found = {"id": "osv5m/osv5m", "sha": "0" * 40}
        return 200, json.dumps(found).encode(), JSON


@pytest.fixture
def hub():
    with serve(server := Hub()) as url:
        yield server, {"HF_ENDPOINT": url, "HF_HOME": "hf", "COUNTRYSENSE_CACHE": "cache"}


def test_osv5m_resumes_and_keeps_a_drive_on_one_side(hub, tmp_path):
    server, env = hub
    (tmp_path / "cache/osv5m").mkdir(parents=True)
    (tmp_path / "cache/osv5m/train.csv").write_bytes(server.files["train.csv"][:500])
    arguments = ("split", "osv5m", "--photos", 36, "--min-images", 5, "--twin-similarity", 1)
    server.broken = "images/train/01.zip"
    _, err = run(*arguments, status=2, **env)
    assert err.index("36 photos (1 MB)") < err.index("CC BY-SA 4.0") < err.index("it resumes")
    assert ("train.csv", 500) in server.sent
    first = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*~*.jpg")}
    assert len(first) == 20

    server.broken, server.sent = None, []
    run(*arguments, **env)
    assert {name for name, _ in server.sent} == {"images/train/00.zip", "images/train/01.zip"}
    assert first == {path: path.stat().st_mtime_ns for path in first}
    split = rows("countrysense-work/split.csv")
    assert (len(split), {row["country"] for row in split}) == (36, {"Namibia", "Estonia"})
    assert len({(row["path"].split("~")[0], row["split"]) for row in split}) == 18
    assert {row["path"].split("/")[1] for row in split} == {"-Karas", "Võru%2C maakond"}


def test_osv5m_by_archives_credits_its_source(hub):
    out, _ = run("download", "osv5m", "--archives", 1, **hub[1])
    assert "20 photos in 2 countries" in out
    assert "Astruc" in out
