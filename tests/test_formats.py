"""What users stored with each released format opens whole, predicts the same and trains nothing."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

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
