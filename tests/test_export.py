import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, put, run, scene
from PIL import Image

import countrysense as cs
from countrysense import extras
from countrysense.cli import main
from countrysense.extras import export

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "AGREEMENT", 0.8)  # of 17 photos, one is already 6%
        assert cs.export(trained, path).metrics["bits"] == 8
    return path


def probabilities(model, photos):
    return np.array([[entry["probability"] for entry in result.top] for result in model.predict(photos)])


def test_without_its_photos_it_is_exact_and_keeps_its_thresholds(trained, scenes):
    shutil.copytree(trained / "fast/model", "alone")
    assert "full precision" in str(cs.export("alone", "alone.onnx"))
    ours, theirs = cs.load("alone.onnx"), cs.load("alone", "float32")
    assert probabilities(ours, scenes / "MX") == pytest.approx(probabilities(theirs, scenes / "MX"), abs=1e-3)
    assert ours.info.judge.record == theirs.info.judge.record


def test_in_8_bits_it_is_certified_on_its_own_numbers(exported, trained, scenes):
    ours, theirs = cs.load(exported), cs.load(trained, "float32")
    assert np.abs(probabilities(ours, scenes / "MX") - probabilities(theirs, scenes / "MX")).mean() < 0.02
    val = cs.split(cs.Config(work=trained)).made.query("split == 'val'")
    stated = probabilities(ours, [scenes / path for path in val.path])[:, 0]
    familiar = np.array(ours.info.judge.record.score) >= 0
    assert np.array(ours.info.judge.record.stated)[familiar] == pytest.approx(stated[familiar])
    assert ours.info.judge.record.stated != theirs.info.judge.record.stated


def test_it_gives_the_same_kinds_of_result_without_torch(exported, trained, scenes):
    photo = scenes / "Malta/00.jpg"
    out, err = run("-X", "importtime", "-m", "countrysense", "predict", photo, "--model", exported, module=None)
    assert cs.load(trained).predict(photo).top[0]["country"] in out
    assert " torch" not in err
    result = cs.load(exported).explain([photo, photo], together=True, only=["MT", "EE"], lang="et")
    assert {entry["country"] for entry in result.top} == {"Malta", "Eesti"}
    assert result.figure.startswith(b"\x89PNG")


def test_the_example_in_the_docs_needs_only_onnxruntime_and_pillow(exported):
    (example,) = re.findall(
        r"## Without CountrySense\n.*?```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL
    )
    assert len([line for line in example.splitlines() if line]) <= 10
    assert "countrysense import" not in example
    shutil.copy(exported, "model.onnx")
    street, space = put("street.jpg", scene("Aridia", 0).crop((88, 0, 312, 224))), {}
    exec(example, space)
    model = cs.load(exported)
    assert space["countries"] == model.countries
    assert space["chances"] == pytest.approx(model.info.judge.chances(model.outputs([Image.open(street)]).logits)[0])


def test_the_file_names_no_folder_and_damage_shows(exported, trained):
    content = exported.read_bytes()
    assert str(trained.parent).encode() not in content
    assert str(ROOT).encode() not in content
    for damaged in (content[:-1], content[:5000] + bytes([content[5000] ^ 1]) + content[5001:], b"text", b""):
        with pytest.raises(cs.UserError, match="damaged"):
            cs.load(put("damaged.onnx", damaged))


def test_no_file_is_written_over(trained):
    mine = put("mine.onnx", b"mine")
    with pytest.raises(cs.UserError, match="already there"):
        cs.export(trained, mine)
    assert Path(mine).read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("command", "extra"), [("export --to a.onnx", "onnx"), ("predict a.jpg --model a.onnx", "onnx"), ("app", "app")]
)
def test_without_its_libraries_a_command_says_how_to_get_them(monkeypatch, capsys, command, extra):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    assert main(command.split()) == 2
    assert f'pip install ".[{extra}]"' in capsys.readouterr().err
