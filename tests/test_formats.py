"""What users stored with each released format opens whole, predicts the same and trains nothing."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT
from PIL import Image

import countrysense as cs

MODELS = ("fast/model", "fast/model-previous", "classic/model")


@pytest.fixture
def expected(tmp_path):
    """Unpacks format 1 here. Its files name the local backbone and the source by their old absolute paths."""
    shutil.unpack_archive(ROOT / "tests/formats/format-1.zip", tmp_path)
    expected = json.loads(Path("expected.json").read_bytes())
    for path in [Path("work/countrysense.json"), *Path("work").glob("*/*/model.json")]:
        saved = json.loads(path.read_text().replace(expected["root"], tmp_path.as_posix()))
        if "digest" in saved:
            facts = {name: value for name, value in saved.items() if name not in ("format", "weights", "digest")}
            saved["digest"] = hashlib.sha256(json.dumps([facts]).encode()).hexdigest()[:20]
        path.write_text(json.dumps(saved, indent=1))
    return expected


def stored():
    patterns = ("*/*/weights-*", "*/probe.safetensors", "split.csv", "thumbs/*/*")
    return {path: path.stat().st_mtime_ns for pattern in patterns for path in Path("work").glob(pattern)}


def assert_predicts_the_same(expected, model, folder):
    results = cs.load(folder, "float32").predict(expected["asked"])
    for result, top in zip(results, expected["top"][model], strict=True):
        assert [entry["code"] for entry in result.top] == [entry["code"] for entry in top]
        assert [e["probability"] for e in result.top] == pytest.approx([e["probability"] for e in top], abs=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_alone_predicts_the_same(expected, model):
    shutil.move(Path("work", model), "alone")
    shutil.rmtree("work")
    assert_predicts_the_same(expected, model, "alone")


@pytest.mark.parametrize("preset", ["fast", "classic"])
def test_a_work_folder_trains_nothing_and_scores_the_same(expected, preset):
    before, old = stored(), json.loads(Path("work", preset, "metrics.json").read_bytes())
    cfg = cs.Config(work="work", preset=preset)
    cs.probe(cfg)
    cs.finetune(cfg)
    new = cs.evaluate(cfg).metrics
    assert stored() == before
    for name in ("top1", "macro_f1", "photos", "countries", "region_top1"):
        assert new[name] == old[name]
    for model in ("phase1", "zero_shot"):
        assert (new[model]["top1"], new[model]["macro_f1"]) == (old[model]["top1"], old[model]["macro_f1"])
    for model in MODELS:
        assert_predicts_the_same(expected, model, Path("work", model))


def test_an_interrupted_run_resumes(expected, capsys):
    cs.finetune(cs.Config(work="work", preset="best"))
    assert "Resuming phase 2 at step 3" in capsys.readouterr().err


def test_a_model_gains_the_check_from_its_work_folder_or_says_once_that_it_lacks_it(expected, capsys, no_training):
    odd = Image.new("RGB", (224, 224), "magenta")
    shutil.copytree("work/fast/model", "alone")
    assert {result.reason for result in cs.load("alone").predict([odd, odd])} == {"uncertified"}
    assert capsys.readouterr().err.count("cannot tell when a photo is unlike") == 1
    before = stored()
    assert cs.load("work").predict(odd).reason == "unfamiliar"
    assert stored() == before
    shutil.move("work/fast/model", "upgraded")
    shutil.rmtree("work")
    assert cs.load("upgraded").predict(odd).reason == "unfamiliar"


def test_the_model_before_comes_back_with_its_results(expected, no_training):
    results = Path("work/fast/model-previous/results/metrics.json").read_bytes()
    cs.finetune(cs.Config(work="work", epochs=1))
    assert Path("work/fast/metrics.json").read_bytes() == results
    assert_predicts_the_same(expected, "fast/model-previous", "work/fast/model")
    assert len(cs.compare(cs.Config(work="work")).metrics) == 3
    assert not list(Path("work").rglob("*.kept-*"))


def test_the_merged_split_stays_until_it_is_reset(expected):
    assert "resplit=True" in str(cs.split(cs.Config(work="work")))
    photos = cs.split(cs.Config(work="work", reset="resplit")).photos
    assert photos.path.str.startswith("test/").equals(photos.split == "test")


def test_a_lost_settings_file_asks_for_the_source_and_takes_the_true_one(expected):
    Path("work/countrysense.json").unlink()
    with pytest.raises(cs.UserError, match="Give its source"):
        cs.download(cs.Config(work="work"))
    assert len(cs.download(cs.Config("photos", work="work")).photos) == 65
