import json

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import flags, put, run, snapshot, weights
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import brier_score_loss

import countrysense as cs
from countrysense import training
from countrysense.model import backbone, frozen, loop, muon, tokens, views
from countrysense.model.feed import Feed
from countrysense.model.head import Classifier, Labels, Loss, fit_probe
from countrysense.stages import opened

CPU = torch.device("cpu")


def same(a, b, tolerance=0.0):
    torch.testing.assert_close(a, b, rtol=0, atol=tolerance)


@pytest.fixture
def last_epoch_wins(monkeypatch):
    real = loop.validation
    monkeypatch.setattr(
        loop, "validation", lambda phase, epoch, *rest: real(phase, epoch, *rest) | {"val_brier": -epoch}
    )


@pytest.mark.parametrize("recipe", [{"preset": "classic"}, {"preset": "fast"}, {"preset": "fast", "optimizer": "muon"}])
def test_phase_1_changes_the_head_and_phase_2_the_last_four_blocks(work, tiny, monkeypatch, last_epoch_wins, recipe):
    vit, ends, real = backbone.load(tiny, CPU), {}, training.run_phase
    stock = {name: value.clone() for name, value in vit.state_dict().items()}
    start = Classifier(vit, 4, 4).state_dict()
    monkeypatch.setattr(training, "run_phase", lambda job: ends.setdefault(job["phase"], real(job)))
    cs.finetune(cs.Config(work=work, backbone=tiny, epochs=2, **recipe))
    probe = safetensors.torch.load_file(work / recipe["preset"] / "probe.safetensors")
    assert all(value.any() for value in probe.values())
    if 1 in ends:
        assert {n for n, v in ends[1][0].state_dict().items() if not torch.equal(v, start[n])} == {
            "head.weight",
            "head.bias",
        }
    start |= {f"head.{name}": value for name, value in probe.items()}
    saved = weights(work, recipe["preset"])
    assert [name for name in start if torch.equal(saved[name], start[name])] == []
    assert torch.equal(start["tail.blocks.0.mlp.c_fc.weight"], stock["blocks.2.mlp.c_fc.weight"])
    assert {".".join(name.split(".")[:3]) for name in saved if "blocks" in name} == {
        f"tail.blocks.{i}" for i in range(4)
    }
    same(vit.state_dict(), stock)


@pytest.mark.parametrize(("settings", "blend"), [({}, 0.8), ({"preset": "classic"}, 1)])
def test_the_saved_epoch_is_the_best_on_validation(work, tiny, monkeypatch, settings, blend):
    seen, real = {}, loop.Trainer.validate

    def validate(self, epoch, train_loss):
        seen[epoch] = {name: value.clone() for name, value in self.net.state_dict().items()}
        real(self, epoch, train_loss)

    monkeypatch.setattr(loop.Trainer, "validate", validate)
    measured = loop.validation
    monkeypatch.setattr(
        loop, "validation", lambda phase, epoch, *rest: measured(phase, epoch, *rest) | {"val_brier": abs(epoch - 2)}
    )
    cs.finetune(cfg := cs.Config(work=work, backbone=tiny, epochs=3, **settings))
    same(weights(work, cfg.preset), {name: seen[0][name].lerp(value, blend) for name, value in seen[2].items()})


def test_the_weights_that_are_validated_are_those_saved(work):
    summary = cs.finetune(cfg := cs.Config(work=work, blend=0.3))
    with opened(cfg) as data:
        run, rows = training.Training(data), data.rows("role", "tune")
        logits = run.test(data.kept.iloc[rows]).logits / run.card.temperature
    assert summary.metrics["epoch"] > 0
    expected = brier_score_loss(run.targets[rows, 0], softmax(logits, axis=1), scale_by_half=False)
    assert summary.metrics["val_brier"] == pytest.approx(expected, abs=0.005)


@given(st.integers(128, 700), st.integers(128, 300), st.sampled_from([1, 2]), st.integers(0, 999))
def test_no_view_is_mirrored_or_rotated(width, height, count, seed):
    """Red grows only to the right, and green only downward."""
    x, y = np.meshgrid(np.linspace(40, 200, width), np.linspace(40, 200, height))
    image, rng = Image.fromarray(np.dstack([x, y, 0 * x + 99]).astype(np.uint8)), np.random.default_rng(seed)
    boxes = [*views.fixed_boxes(width, height, count), views.random_box(width, height, count, 0.5, rng)]
    pixels = views.cut([(image, box) for box in boxes], 32)
    assert np.ptp(pixels[..., 0].numpy(), axis=1).max() <= 1
    assert np.ptp(pixels[..., 1].numpy(), axis=2).max() <= 1
    pixels = views.jitter(pixels, torch.from_numpy(rng.uniform(0.9, 1.1, (len(boxes), 3))).float())
    assert (pixels[:, :, -1, 0] > pixels[:, :, 0, 0] + 10).all()
    assert (pixels[:, -1, :, 1] > pixels[:, 0, :, 1] + 10).all()


def test_two_views_cover_a_wide_frame():
    assert views.fixed_boxes(398, 224, 2) == [(0, 0, 224, 224), (174, 0, 398, 224)]
    assert views.fixed_boxes(398, 224, 1) == [(87, 0, 311, 224)]
    assert views.fixed_boxes(224, 300, 2) == [(0, 38, 224, 262)]


def test_small_countries_are_helped():
    targets = np.array([[0, -1]] * 900 + [[1, -1]] * 100)
    drawn = np.concatenate(Feed(None, targets, cs.Config(preset="classic")).epoch(np.arange(1000), [0]))
    assert 450 < targets[drawn, 0].sum() < 550
    logits = torch.zeros(1, 2, requires_grad=True)
    loss = Loss(Labels(["a", "b"], []), targets, cs.Config(label_smoothing=0), CPU)
    loss(logits.expand(1000, 2), torch.from_numpy(targets)).backward()
    assert logits.grad.abs().max() < 0.01  # with nothing to go on, equal odds are the optimum


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_muon_evens_out_a_gradient(dtype):
    torch.manual_seed(0)
    u, v = torch.linalg.qr(torch.randn(192, 48))[0], torch.linalg.qr(torch.randn(48, 48))[0]
    update = muon.orthogonalise(1e-6 * u * torch.logspace(0, -1.5, 48) @ v, dtype)
    strengths = (u.T @ update @ v.T).diagonal()
    assert 0 < strengths.max() < 2.5 * strengths.min()
    assert not muon.orthogonalise(torch.zeros(4, 8), dtype).any()


def test_packed_tokens_keep_small_channels_beside_huge_ones():
    torch.manual_seed(0)
    x = torch.randn(3, 17, 48) * torch.logspace(-2, 2, 48)
    error = (tokens.unpack(tokens.pack(x), 48) - x).norm(dim=(0, 1)) / x.norm(dim=(0, 1))
    assert error.max() < 0.02


def test_without_room_for_tokens_the_model_is_the_same(work, tmp_path, quick, monkeypatch, last_epoch_wins):
    cs.finetune(cs.Config(work=work, epochs=1))
    monkeypatch.setattr(frozen.shutil, "disk_usage", lambda _: type("Usage", (), {"free": 0}))
    monkeypatch.delattr(tokens.Tokens, "packed")
    cs.finetune(cs.Config(work="other", epochs=1, **quick))
    same(weights("other")["head.weight"], weights(work)["head.weight"], 1e-4)


def test_a_batch_that_does_not_fit_is_split(work, quick, monkeypatch, last_epoch_wins):
    cs.finetune(cs.Config(work=work, epochs=1))
    real, sizes = Feed.tokens, []

    def small_memory(self, batch):
        if len(batch.inputs) > 5:
            raise torch.OutOfMemoryError
        sizes.append(len(batch.inputs))
        return real(self, batch)

    monkeypatch.setattr(Feed, "tokens", small_memory)
    cs.finetune(cs.Config(work="other", epochs=1, **quick))
    assert sum(sizes) == 128
    same(weights("other")["head.weight"], weights(work)["head.weight"], 1e-5)


def test_a_loss_that_is_not_finite_never_becomes_a_model(work):
    before = snapshot(work / "fast/model")
    with pytest.raises(cs.UserError, match="not finite"):
        cs.finetune(cs.Config(work=work, lr=1e30))
    assert snapshot(work / "fast/model") == before


def test_gradients_that_always_overflow_stop_the_run(work, monkeypatch):
    monkeypatch.setattr(loop.Loss, "__call__", lambda _, logits, targets: (0 * logits).sqrt().sum())
    with pytest.raises(cs.UserError, match="stopped at step 10"):
        cs.finetune(cs.Config(work=work, precision="float16", epochs=4))


def test_float16_survives_an_overflow(work, monkeypatch, last_epoch_wins):
    real = torch.amp.GradScaler
    monkeypatch.setattr(torch.amp, "GradScaler", lambda device, _, **options: real(device, 2.0**22, **options))
    cs.finetune(cs.Config(work=work, precision="float16", optimizer="muon", epochs=5))
    assert all(value.isfinite().all() for value in weights(work).values())
    assert not torch.equal(
        weights(work)["head.weight"], safetensors.torch.load_file(work / "fast/probe.safetensors")["weight"]
    )


def test_best_runs_and_says_how_long_it_takes(work, tiny, capsys):
    assert cs.evaluate(cs.Config(work=work, preset="best", backbone=tiny, blocks=5)).metrics["top1"] > 0.4
    assert "Phase 2 will take about 1 min on CPU" in capsys.readouterr().err


def history(work):
    return [
        epoch["train_loss"]
        for epoch in json.loads((work / "fast/model/model.json").read_bytes())["about"]["history"][2:]
    ]


# The command, and then a look at its threads: one of gloo's that outlives it aborts the process now and then.
WATCHED = b"""
from pathlib import Path
from countrysense.cli import main

assert main() == 0
threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
assert not any("gloo" in name for name in threads), threads
"""


def test_two_processes_match_one_and_resume(trained, quick, tmp_path, monkeypatch):
    from countrysense.model.checkpoint import Checkpoints

    def save_and_stop(self, state, real=Checkpoints.save):
        real(self, state)
        if state["step"] == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        cs.finetune(cs.Config(work="two", checkpoint_seconds=0, **quick))
    launch = ("--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29641", put("main.py", WATCHED))
    out, err = run(*launch, "run", *flags(quick), "--work=two", module="torch.distributed.run", GLOO_SOCKET_IFNAME="lo")
    assert err.count("Resuming phase 2 at step 3") == out.count("Phase 2 of fast") == 1
    assert "2 x CPU" in out
    assert history(tmp_path / "two") == pytest.approx(history(trained), abs=1e-4)
    same(weights("two")["head.weight"], weights(trained)["head.weight"], 1e-4)
    assert not (tmp_path / "two/fast/model-previous").exists()


@pytest.mark.parametrize("sizes", [(1600, 80), (1600, 1600, 80), (400,) * 9 + (4,)])
def test_a_very_small_country_does_not_take_the_others_photos(sizes):
    rng, labels = np.random.default_rng(0), Labels(list(map(str, range(len(sizes)))), [])
    centres = 0.5 * rng.normal(size=(len(sizes), 64))
    truth, asked = (np.repeat(range(len(sizes)), counts) for counts in (sizes, 300))
    features, new = ((centres[y] + rng.normal(size=(len(y), 64))).astype(np.float16) for y in (truth, asked))
    head = fit_probe(features, np.c_[truth, 0 * truth - 1], labels, cs.Config().sized(len(truth)), CPU)
    *large, small = (head(torch.from_numpy(new).float()).argmax(1).numpy() == asked).reshape(-1, 300).mean(1)
    assert min(large) > 0.85
    assert small > 0.85 or sizes[-1] == 4  # four photos cannot teach a country, but must do no harm


def test_without_logit_adjustment_the_loss_is_torchs():
    logits, targets = torch.randn(5, 2), np.array([[0, -1]] * 4 + [[1, -1]])
    ours = Loss(Labels(["a", "b"], []), targets, cs.Config(preset="classic"), CPU)(logits, torch.from_numpy(targets))
    same(ours / 5, torch.nn.functional.cross_entropy(logits, torch.tensor(targets[:, 0]), label_smoothing=0.1), 1e-6)
