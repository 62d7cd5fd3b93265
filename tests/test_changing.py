"""A user's own code: the network in plain PyTorch, their functions in our loop, and their edits to the package."""

import functools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, run, scene, snapshot, weights
from torchvision.transforms import v2

import countrysense as cs
from countrysense.predict.calibration import Record
from countrysense.runtime.fingerprint import of_function


def test_the_network_gives_what_predict_says(trained):
    model, image = cs.load(trained, "float32"), scene("Aridia", 70)
    pixels = model.pixels(image)
    assert (pixels.shape, pixels.dtype) == ((2, 3, 64, 64), torch.float32)
    assert 0 <= pixels.min() < 0.5 < pixels.max() <= 1
    logits = model.network(pixels)
    assert logits.shape == (2, len(model.countries))
    chances = (logits.mean(0) / model.info.judge.temperature).softmax(0).tolist()
    for entry in model.predict(image).top:
        assert chances[model.countries.index(entry["country"])] == pytest.approx(entry["probability"], abs=1e-5)
    features = model.features([image, image])
    torch.testing.assert_close(model.network.head(torch.tensor(features[1]).to(pixels)), logits.mean(0))
    assert not np.allclose(model.features(image, frozen=True), features[:1], atol=1e-3)
    assert model.features([]).shape == (0, 48)


def test_the_example_in_the_docs_trains_the_network_further(trained, scenes):
    shutil.copytree(trained, "countrysense-work")
    page = (ROOT / "docs/changing.md").read_text("utf-8")
    (example,) = re.findall(r"## In plain PyTorch\n.*?```python\n(.*?)```", page, re.DOTALL)
    assert len(example.strip().splitlines()) <= 15
    before, space = snapshot("countrysense-work/fast"), {}
    torch.manual_seed(0)
    np.random.seed(0)
    exec(example.replace("1e-5", "1e-4"), space)
    changed, fresh = space["model"], cs.load()
    pixels = torch.cat([fresh.pixels(scenes / path)[:1] for path in space["photos"].path])
    truth = torch.tensor([fresh.countries.index(name) for name in space["photos"].country], device=pixels.device)
    assert F.cross_entropy(changed.network.eval()(pixels), truth) < F.cross_entropy(fresh.network(pixels), truth)
    assert snapshot("countrysense-work/fast") == before


def test_a_changed_network_certifies_nothing_and_changes_no_other_model(trained):
    model, other, image = cs.load(trained), cs.load(trained), scene("Aridia", 3)
    model.info.judge.record = Record([0.0] * 50, [1.0] * 50, [True] * 50)
    first = other.predict(image)
    assert model.predict(image).answer
    with torch.no_grad():
        model.network.trunk.conv1.weight.mul_(1.001)
    assert model.predict(image).reason == "uncertified"
    assert other.predict(image) == cs.load(trained).predict(image) == first


def test_torchs_own_loss_changes_nothing(work, trained, cpu_only):
    cs.finetune(cs.Config(work=work), loss=F.cross_entropy)
    torch.testing.assert_close(weights(work), weights(trained), rtol=0, atol=0)


def test_own_functions_are_called_and_train_again_only_when_they_change(work, capsys):
    cfg, calls = cs.Config(work=work, epochs=2), []

    def darker(by):
        def augment(pixels):
            calls.append((pixels.shape[1:], float(pixels.max())))
            return pixels * by

        return augment

    def loss(logits, targets):
        assert torch.allclose(targets.sum(1), torch.ones_like(targets[:, 0]))
        return F.cross_entropy(logits, targets, reduction="none")

    cs.finetune(cfg, augment=darker(0.9), loss=loss)
    assert len(calls) == 10
    assert all(shape == (3, 64, 64) and 0.5 < top <= 1 for shape, top in calls)
    assert "augment is now your own function" in capsys.readouterr().err
    cs.finetune(cfg, augment=darker(0.9), loss=loss)
    summary = cs.evaluate(cfg)
    assert len(calls) == 10
    assert "out of date" not in str(summary)
    assert summary.metrics["settings"]["loss"] == "loss"
    cs.finetune(cfg, augment=darker(0.5), loss=loss)
    assert len(calls) == 20
    assert "your augment function has changed" in capsys.readouterr().err


def test_a_random_augment_gives_the_same_model_twice(work, cpu_only):
    for name in "ab":
        cs.finetune(cs.Config(work=work, name=name, epochs=2), augment=v2.ColorJitter(0.3))
    torch.testing.assert_close(weights(work, "a"), weights(work, "b"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"augment": lambda pixels: pixels[:, :, :9]}, "shape that it was given"),
        ({"loss": lambda logits, targets: 1.0}, "must return a tensor"),
        ({"loss": torch.nn.CrossEntropyLoss}, "must be a function"),
    ],
)
def test_a_function_that_cannot_work_is_named(work, functions, message):
    with pytest.raises(cs.UserError, match=message):
        cs.finetune(cs.Config(work=work), **functions)


CELL = """
import torch
GAMMA, WEIGHTS = 2, torch.ones(3)
def helper(z): return z.relu()
class Scale:
    def __init__(self, by): self.by = by
    def __call__(self, z): return z * self.by
scale = Scale(3)
def loss(z, targets, floor=0): return sum([helper(x) ** GAMMA for x in scale(z) * WEIGHTS]).clamp(floor).mean()
"""


def digest_of(source):
    space = {"__name__": "__main__"}
    exec(compile(source, f"cell-{len(source)}", "exec"), space)
    return of_function(space["loss"])


@pytest.mark.parametrize(
    "edit",
    [("= 2,", "= 3,"), ("ones", "zeros"), ("relu", "abs"), ("(3)\nd", "(4)\nd"), ("z * s", "z + s"), ("=0", "=1")],
)
def test_a_digest_follows_all_that_a_function_refers_to(edit):
    assert edit[0] in CELL
    assert digest_of(CELL.replace(*edit)) != digest_of(CELL) == digest_of(f"# a comment\n\n{CELL}")


def test_a_digest_follows_the_state_of_a_librarys_object():
    def digests():
        smoothed = [functools.partial(F.cross_entropy, label_smoothing=share) for share in (0.1, 0.2)]
        jitters = [v2.Compose([v2.ColorJitter(strength)]) for strength in (0.1, 0.2)]
        return [of_function(function) for function in (*smoothed, *jitters, torch.nn.CrossEntropyLoss())]

    assert len(set(digests())) == 5
    assert digests() == digests()


@pytest.mark.slow
def test_edited_training_code_is_named_and_force_trains_with_it(work, trained):
    shutil.copytree(ROOT / "countrysense", "edited/countrysense", ignore=shutil.ignore_patterns("__pycache__"))
    path = Path("edited/countrysense/train/loss.py")
    path.write_text(path.read_text("utf-8").replace("self.shares, self.smoothing", "self.shares, 0.5"), "utf-8")
    before = snapshot(work / "fast/model")
    out, _ = run("run", "--work", work, PYTHONPATH="edited")
    assert re.search("training code has been edited .* --force", out)
    assert snapshot(work / "fast/model") == before
    out, _ = run("run", "--work", work, "--force", PYTHONPATH="edited")
    assert "edited" not in out.replace(str(work), "")
    assert not torch.equal(weights(work)["head.weight"], weights(trained)["head.weight"])
    torch.testing.assert_close(weights(work, folder="model-previous"), weights(trained), rtol=0, atol=0)


@pytest.mark.slow
def test_an_upgrade_with_a_new_setting_trains_nothing(work):
    shutil.copytree(ROOT / "countrysense", "newer/countrysense", ignore=shutil.ignore_patterns("__pycache__"))
    path = Path("newer/countrysense/config.py")
    new = '    novel: float = setting(0.5, "probe", "a later release\'s")\n    blend: float'
    path.write_text(path.read_text("utf-8").replace("    blend: float", new), "utf-8")
    before = snapshot(work / "fast/model"), snapshot(work / "fast/probes")
    script = "import countrysense as cs; c = cs.Config(work='work'); cs.probe(c); print(c.novel, cs.finetune(c))"
    assert run("-c", script, module=None, PYTHONPATH="newer")[0].startswith("0.5 Phase 2")
    assert (snapshot(work / "fast/model"), snapshot(work / "fast/probes")) == before
