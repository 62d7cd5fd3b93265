import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import flags, put, run, snapshot, stop_at_checkpoint, weights
from PIL import Image
from sklearn.metrics import brier_score_loss

import countrysense as cs
from countrysense.data import thumbs
from countrysense.model import backbone, views
from countrysense.model.labels import Labels
from countrysense.model.network import Network
from countrysense.model.vit import Block, Trunk, attend
from countrysense.runtime.hardware import Hardware
from countrysense.steps.recipe import Recipe
from countrysense.train import frozen, muon, phase, tokens
from countrysense.train.batches import Batches
from countrysense.train.loss import Loss
from countrysense.train.probe import best_probe, fit_probe, logits_of

CPU = torch.device("cpu")


def same(a, b, tolerance=0.0):
    torch.testing.assert_close(a, b, rtol=0, atol=tolerance)


def history(work, run="fast"):
    epochs = json.loads(Path(work, run, "model/model.json").read_bytes())["about"]["history"]
    return [epoch["train_loss"] for epoch in epochs if epoch["train_loss"]]


def best_is(monkeypatch, epoch):
    """Make one epoch of each phase win, counted from the end if it is negative. Gives the weights that each had."""
    seen, fit = {}, phase.fit

    def rigged(network, batches, loss, validate, cfg, *rest):
        own = seen[rest[1]] = []

        def scores(network):
            own.append({name: weight.cpu().clone() for name, weight in network.open_weights().items()})
            return validate(network) | {"val_brier": abs(len(own) - 1 - epoch % (cfg.epochs + 1))}

        return fit(network, batches, loss, scores, cfg, *rest)

    monkeypatch.setattr(phase, "fit", rigged)
    return seen


@pytest.mark.parametrize("recipe", [{"preset": "classic"}, {"preset": "fast"}, {"preset": "fast", "optimizer": "muon"}])
def test_phase_1_changes_the_head_and_phase_2_the_last_four_blocks(work, tiny, monkeypatch, recipe):
    seen, stock = best_is(monkeypatch, -1), backbone.load(tiny, CPU)
    cs.finetune(cs.Config(work=work, backbone=tiny, epochs=2, **recipe))
    start, saved = seen[2][0], weights(work, recipe["preset"])
    assert start["head.weight"].any()
    same(
        {k: v for k, v in start.items() if "tail" in k}, {f"tail.{k}": v for k, v in stock.tail(4).state_dict().items()}
    )
    assert [name for name in start if torch.equal(saved[name], start[name])] == []
    assert {name.split(".")[2] for name in saved if "blocks" in name} == {"0", "1", "2", "3"}
    same(cs.load(work / recipe["preset"], device="cpu").network.trunk.state_dict(), stock.trunk(4).state_dict())


def test_the_saved_epoch_is_the_best_on_validation_and_is_blended(work, monkeypatch, cpu_only):
    seen = best_is(monkeypatch, 2)
    cs.finetune(cs.Config(work=work, name="whole", epochs=3, blend=1))
    start, trained = seen[2][0], seen[2][2]
    same(weights(work, "whole"), trained)
    cs.finetune(cs.Config(work=work, epochs=3))
    same(weights(work), {name: start[name].lerp(trained[name], 0.8) for name in start}, 1e-7)


def test_when_epoch_0_wins_it_says_that_fine_tuning_did_not_help(work, trained, monkeypatch):
    best_is(monkeypatch, 0)
    cfg = cs.Config(work=work, epochs=1)
    assert "Fine-tuning did not help" in str(cs.finetune(cfg))
    assert "Phase 2 changes" not in str(cs.evaluate(cfg))
    assert "points from the best linear probe" in (trained / "fast/report.html").read_text("utf-8")


def test_the_weights_that_are_validated_are_those_saved(work, scenes):
    summary = cs.finetune(cfg := cs.Config(work=work, blend=0.3, learn_small=False))
    photos, model = cs.split(cfg).photos.query("role == 'tune'"), cs.load(work, "float32")
    logits = torch.stack([model.network(model.pixels(scenes / path)).mean(0) for path in photos.path])
    chances = model.info.judge.chances(logits.detach().cpu().numpy())
    assert summary.metrics["epoch"] > 0
    expected = brier_score_loss(photos.country, chances, labels=model.countries, scale_by_half=False)
    assert summary.metrics["val_brier"] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("recipe", [{}, {"preset": "classic"}, {"preset": "best", "blocks": 2}, {"crop": 0.3}])
@pytest.mark.parametrize("size", [(400, 224), (224, 300)])
def test_nothing_that_reaches_the_network_is_mirrored_or_rotated(work, tiny, monkeypatch, recipe, size):
    """Every photo becomes one in which red grows only to the right, and green only downward."""
    x, y = np.meshgrid(np.linspace(40, 200, size[0]), np.linspace(40, 200, size[1]))
    image, seen = Image.fromarray(np.dstack([x, y, 0 * x + 99]).astype(np.uint8)), []
    monkeypatch.setattr(thumbs.Thumbs, "images", lambda self, ids: (image for _ in ids))
    forward = Trunk.forward
    monkeypatch.setattr(Trunk, "forward", lambda self, x, *rest: seen.append(x.cpu()) or forward(self, x, *rest))
    stop_at_checkpoint(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        cs.finetune(cs.Config(work=work, backbone=tiny, epochs=2, checkpoint_seconds=0, **recipe))
    red, green, _ = (255 * torch.cat(seen)).unbind(1)
    assert len(red) > 64
    assert (red[:, :, -1] > red[:, :, 0] + 20).all()
    assert (green[:, -1] > green[:, 0] + 20).all()
    assert (red[:, -1] - red[:, 0]).abs().max() < 12  # a change of saturation leaks this much green into red


def test_views_cover_a_wide_or_tall_photo():
    assert views.boxes(398, 224, 2) == [(0, 0, 224, 224), (174, 0, 398, 224)]
    assert views.boxes(398, 224, 1) == [(87, 0, 311, 224)]
    assert views.boxes(224, 300, 2) == [(0, 0, 224, 224), (0, 76, 224, 300)]
    assert [box[0] for box in views.boxes(900, 224, 2)] == [0, 169, 338, 507, 676]


@pytest.fixture
def rounded_as_cached(monkeypatch):
    """The cache keeps 8 bits. With the same rounding, a run without it must take the very same steps."""
    forward = Trunk.forward
    monkeypatch.setattr(Trunk, "forward", lambda *given: tokens.unpack(tokens.pack(forward(*given))))


@pytest.mark.parametrize("change", [{"jitter": 1e-6}, {"crop": 1 - 1e-9}, {"augment": lambda pixels: pixels}])
def test_a_setting_changes_only_what_it_names(work, trained, rounded_as_cached, change):
    """So little augmentation only takes the shortcut away, and the shortcut changes no method."""
    change = dict(change)
    augment = change.pop("augment", None)
    cs.finetune(cs.Config(work=work, **change), augment=augment)
    assert (work / "fast/model-previous").exists()
    assert history(work) == pytest.approx(history(trained), abs=2e-3)


@pytest.mark.parametrize(("early", "frozen_tokens"), [(False, {17}), (True, {5, 17})])
def test_patches_are_dropped_where_the_setting_says(work, monkeypatch, early, frozen_tokens):
    seen, forward = set(), Block.forward

    def watched(self, x, *rest, **options):
        seen.add((self.ln_1.weight.requires_grad, x.shape[1]))
        return forward(self, x, *rest, **options)

    monkeypatch.setattr(Block, "forward", watched)
    cs.finetune(cs.Config(work=work, jitter=0.01, drop_early=early, epochs=2))
    assert {count for learns, count in seen if not learns} == frozen_tokens
    assert {count for learns, count in seen if learns} == {5, 17}


def test_augmented_training_runs_the_frozen_blocks_on_validation_photos_once(work, monkeypatch):
    jobs, views_run, train, forward = [], [], phase.train_phase, Trunk.forward

    def watched(job):
        jobs.append(job)
        with monkeypatch.context() as patch:
            patch.setattr(Trunk, "forward", lambda *given: views_run.append(len(given[1])) or forward(*given))
            return train(job)

    monkeypatch.setattr(phase, "train_phase", watched)
    cs.finetune(cs.Config(work=work, jitter=0.01, epochs=3))
    (job,) = jobs
    assert sum(views_run) == 3 * job.photos.trains.sum() + 2 * job.photos.tunes.sum()  # a frame has two views


@pytest.mark.parametrize("queries", [1, 50])
def test_attention_in_bfloat16_is_torchs_forwards_and_backwards(queries):
    torch.manual_seed(0)
    exact = [torch.randn(2, 3, count, 16, requires_grad=True) for count in (queries, 50, 50)]
    expected, found = F.scaled_dot_product_attention(*exact), attend(*(part.bfloat16() for part in exact)).float()
    same(found, expected, 0.03)
    direction = torch.randn_like(found)
    same(torch.autograd.grad(found, exact, direction), torch.autograd.grad(expected, exact, direction), 0.03)


def test_small_countries_are_helped():
    countries, labels = np.array([0] * 900 + [1] * 100), Labels(["a", "b"], [])
    batches = Batches.__new__(Batches)
    batches.cfg, batches.truth, batches.labels = cs.Config(preset="classic"), countries[:, None], labels
    assert 450 < countries[batches.order(np.arange(1000), np.random.default_rng(0))].sum() < 550
    logits = torch.zeros(1, 2, requires_grad=True)
    loss = Loss(labels, countries, cs.Config(label_smoothing=0), CPU)
    loss(logits.expand(1000, 2), F.one_hot(torch.tensor(countries)).float(), torch.full([1000], -1)).backward()
    assert logits.grad.abs().max() < 1e-5  # with nothing to go on, equal odds are the optimum


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_muon_evens_out_a_gradient(dtype):
    torch.manual_seed(0)
    u, v = torch.linalg.qr(torch.randn(192, 48))[0], torch.linalg.qr(torch.randn(48, 48))[0]
    update = muon.orthogonalise(1e-6 * u * torch.logspace(0, -1.5, 48) @ v, dtype)
    strengths = (u.T @ update @ v.T).diagonal()
    assert 0 < strengths.max() < 2.5 * strengths.min()
    assert not muon.orthogonalise(torch.zeros(4, 8), dtype).any()


def test_muon_goes_downhill_at_its_stated_pace():
    torch.manual_seed(0)
    target, matrix = torch.randn(24, 12), torch.zeros(24, 12, requires_grad=True)
    optimizer = muon.Muon([matrix], lr=0.1, weight_decay=0, dtype=torch.float32)
    for step in range(150):
        optimizer.zero_grad()
        F.mse_loss(matrix, target).backward()
        optimizer.step()
        if step == 0:
            assert matrix.square().mean().sqrt().item() == pytest.approx(0.017, rel=1e-3)
    assert F.mse_loss(matrix, target) < 0.01


def test_packed_tokens_keep_small_channels_beside_huge_ones():
    torch.manual_seed(0)
    x = torch.randn(3, 17, 48) * torch.logspace(-2, 2, 48)
    error = (tokens.unpack(tokens.pack(x)) - x).norm(dim=(0, 1)) / x.norm(dim=(0, 1))
    assert error.max() < 0.02


def test_without_room_for_tokens_training_is_the_same(work, trained, rounded_as_cached, monkeypatch):
    monkeypatch.setattr(frozen, "shutil", type("Full", (), {"disk_usage": lambda _: type("Usage", (), {"free": 0})}))
    monkeypatch.delattr(tokens.TokensOnDisk, "fetch")
    cs.finetune(cs.Config(work=work), force=True)
    assert history(work) == pytest.approx(history(trained), abs=2e-3)


def test_a_resumed_run_follows_the_schedule(work, trained, monkeypatch, cpu_only):
    stop_at_checkpoint(monkeypatch, 3)
    cfg = cs.Config(work=work, name="stopped", checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        cs.finetune(cfg)
    cs.finetune(cfg)
    assert history(work, "stopped") == history(trained)


def test_a_batch_that_does_not_fit_is_split(work, trained, monkeypatch):
    from_tokens = Network.from_tokens

    def small_memory(self, tokens, *rest, **options):
        if torch.is_grad_enabled() and tokens.shape[0] * tokens.shape[1] > 100:
            raise torch.OutOfMemoryError
        return from_tokens(self, tokens, *rest, **options)

    monkeypatch.setattr(Network, "from_tokens", small_memory)
    cs.finetune(cs.Config(work=work), force=True)
    assert history(work) == pytest.approx(history(trained), abs=1e-4)


def test_a_loss_that_is_not_finite_never_becomes_a_model(work):
    before = snapshot(work / "fast/model")
    with pytest.raises(cs.UserError, match="not finite"):
        cs.finetune(cs.Config(work=work, lr=1e30))
    assert snapshot(work / "fast/model") == before


def test_gradients_that_always_overflow_stop_the_run(work):
    with pytest.raises(cs.UserError, match="stopped at step 10"):
        cs.finetune(cs.Config(work=work, precision="float16", epochs=4), loss=lambda z, _: (0 * z).sqrt().sum())


def test_float16_survives_an_overflow(work, monkeypatch):
    seen, real = best_is(monkeypatch, -1), torch.amp.GradScaler
    monkeypatch.setattr(torch.amp, "GradScaler", lambda device, _, **options: real(device, 2.0**24, **options))
    cs.finetune(cs.Config(work=work, precision="float16", optimizer="muon", epochs=5))
    assert all(value.isfinite().all() for value in weights(work).values())
    assert not torch.equal(weights(work)["head.weight"], seen[2][0]["head.weight"])


def test_best_runs_and_says_how_long_it_takes(work, tiny, capsys):
    assert cs.evaluate(cs.Config(work=work, preset="best", backbone=tiny, blocks=5)).metrics["top1"] > 0.4
    assert f"Phase 2 will take about 1 min on {Hardware('float32')}" in capsys.readouterr().err


# The command, and then a look at its threads: one of gloo's that outlives it aborts the process now and then.
WATCHED = b"""
from pathlib import Path
from countrysense.cli import main

assert main() == 0
threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
assert not any("gloo" in name for name in threads), threads
"""


@pytest.mark.slow
@pytest.mark.parametrize("jitter", [0.0, 0.1])  # with cached tokens and without
def test_two_processes_match_one_and_resume(work, quick, monkeypatch, cpu_only, jitter):
    quick = quick | {"jitter": jitter, "val_share": 0.3}  # enough for both processes to validate
    cs.finetune(cs.Config(work=work, **quick))
    stop_at_checkpoint(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        cs.finetune(cs.Config(work="two", checkpoint_seconds=0, **quick))
    port = 29641 + bool(jitter)  # the two may run at once
    launch = ("--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", put("main.py", WATCHED))
    out, err = run(*launch, "run", *flags(quick), "--work=two", module="torch.distributed.run", GLOO_SOCKET_IFNAME="lo")
    assert err.count("Resuming phase 2 at step 3") == out.count("Phase 2 of fast") == 1
    assert "2 x CPU" in out
    assert history("two") == pytest.approx(history(work), abs=1e-4)
    same(weights("two")["head.weight"], weights(work)["head.weight"], 1e-4)
    assert not Path("two/fast/model-previous").exists()


@pytest.mark.parametrize("jitter", [0.0, 0.1])
def test_processes_share_out_each_batch_whichever_of_them_has_a_cache(work, jitter):
    cfg = cs.Config(work=work, jitter=jitter)
    recipe = Recipe.of(cfg, cs.split(cfg).made)
    photos, labels, shares = recipe.photos, recipe.labels(), []
    for rank in range(2):
        hardware = Hardware("float32", "cpu")
        hardware.rank, hardware.world = rank, 2
        own = frozen.FrozenBackbone(cfg.backbone, 2, 4, work, photos.id, hardware)
        if rank == 0:
            own.keep_tokens_on_disk(Path("scratch"))
        batches = Batches(own, np.flatnonzero(photos.trains), labels.of(photos), labels, recipe.cfg, phase=2)
        shares.append([batches.own_places(rows) for rows in batches.steps])
    for rows, first, second in zip(batches.steps, *shares, strict=True):
        assert sorted([*first, *second]) == list(range(len(rows)))
        assert not jitter or abs(len(first) - len(second)) <= 1


def clusters(sizes, spread=0.5):
    """Features and truth to train on, and to test on."""
    rng = np.random.default_rng(0)
    centres, parts = spread * rng.normal(size=(len(sizes), 64)), []
    for counts in (sizes, 300):
        truth = np.repeat(range(len(sizes)), counts)
        features = (centres[truth] + rng.normal(size=(len(truth), 64))).astype(np.float16)
        parts.append((features, np.c_[truth, 0 * truth - 1]))
    return parts


@pytest.mark.parametrize(("sizes", "dropped"), [((1600, 80), 0), ((1600, 1600, 80), 1), ((400,) * 9 + (4,), 0)])
def test_a_very_small_country_does_not_take_the_others_photos(sizes, dropped):
    train, (features, truth) = clusters(sizes)
    head = fit_probe(*train, Labels(list(map(str, sizes)), [], dropped), cs.Config().sized(sum(sizes)), CPU)
    *large, small = (logits_of(head, features).argmax(1) == truth[:, 0]).reshape(-1, 300).mean(1)
    assert min(large) > 0.85
    if dropped:  # it stays rare
        assert 0 < small < 0.85
    else:
        assert small > 0.85 or sizes[-1] == 4  # four photos cannot teach a country, but must do no harm


def test_the_best_probe_beats_one_that_is_held_back():
    rng, labels, cfg = np.random.default_rng(0), Labels(list("abcd"), []), cs.Config().sized(100)
    mixing = rng.normal(size=(64, 64)) * np.logspace(0, -2, 64)[:, None]  # the clues lie in faint directions too
    train, tune = (((x @ mixing).astype(np.float16), y) for x, y in clusters((500,) * 4, spread=0.25))
    best, scores = best_probe(train, tune, labels, cfg, CPU)
    held_back = fit_probe(*train, labels, replace(cfg, probe_penalty=0.1), CPU)
    right = [(logits_of(head, tune[0]).argmax(1) == tune[1][:, 0]).mean() for head in (best, held_back)]
    assert scores["val_top1"] == right[0] > right[1] + 0.05


def test_without_logit_adjustment_the_loss_is_torchs():
    logits, countries = torch.randn(5, 2, requires_grad=True), torch.tensor([0, 0, 0, 0, 1])
    loss = Loss(Labels(["a", "b"], []), countries.numpy(), cs.Config(preset="classic"), CPU)
    ours = loss(logits, F.one_hot(countries).float(), torch.full([5], -1))
    same(ours, F.cross_entropy(logits, countries, label_smoothing=0.1), 1e-6)
