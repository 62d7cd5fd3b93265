import errno
import itertools
import os
import random
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import flags, put, run, snapshot, start, weights

import countrysense as cs
from countrysense import store
from countrysense.data.thumbs import Thumbs
from countrysense.model.checkpoint import Checkpoints
from countrysense.model.vit import Vit
from countrysense.stages import opened


def same_model(a, b, preset="fast"):
    torch.testing.assert_close(weights(a, preset), weights(b, preset), rtol=0, atol=0)
    for name in ("model/model.json", "metrics.json"):
        assert Path(a, preset, name).read_bytes() == Path(b, preset, name).read_bytes()


@pytest.mark.parametrize(
    "recipe", [{"preset": "fast", "optimizer": "muon", "epochs": 8}, {"preset": "classic", "epochs": 3}]
)
def test_kills_at_random_moments_change_nothing(quick, recipe):
    settings, rng, preset = quick | recipe | {"checkpoint_seconds": 0}, random.Random(0), recipe["preset"]
    cs.evaluate(cs.Config(work="unbroken", **settings))
    said, kills = "", 0
    for sign in (
        "countrysense.json",
        "clean/kept.csv",
        "split.csv",
        "*/checkpoints/*3-*.pt",
        "*/checkpoints/*5-*.pt",
        "*/model/*",
    ):
        process = start("run", *flags(settings), "--work=killed")
        while process.poll() is None and not any(Path("killed").glob(sign)):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        said += process.communicate()[1]
        kills += process.returncode == -9
    run("run", "--work=killed")
    assert kills == 6
    assert "Resuming phase" in said
    same_model("killed", "unbroken", preset)
    assert not any(Path("killed", preset, "checkpoints").glob("*.pt"))


def test_no_pass_over_the_photos_is_repeated(quick, trained, monkeypatch):
    """The run is stopped before every second chunk, in every stage, and started again."""
    passes, real = [], Vit.trunk

    def trunk(self, pixels, *rest):
        passes.append(len(pixels) if len(passes) % 2 == 0 else 0)
        if not passes[-1]:
            raise KeyboardInterrupt
        return real(self, pixels, *rest)

    monkeypatch.setattr(Vit, "trunk", trunk)
    for _ in range(20):
        with suppress(KeyboardInterrupt):
            cs.evaluate(cs.Config(work="w", **quick))
    assert sum(passes) == 2 * (160 + 16 + 16 + 13)  # two views of all photos, then of validation, test and unseen
    same_model("w", trained)


def test_tokens_go_when_the_model_is_saved_or_after_a_week(quick, monkeypatch):
    monkeypatch.setenv("COUNTRYSENSE_CACHE", "cache")
    homes = []
    for name in ("finished", "waiting", "abandoned"):
        cs.split(cs.Config(work=name, **quick))
        homes += set(Path("cache/scratch").iterdir()) - set(homes)
    os.utime(homes[2], (0, 0))
    cs.finetune(cs.Config(work="finished", epochs=1))
    assert [home.exists() for home in homes] == [False, True, False]


@pytest.mark.parametrize("harm", ["delete", "truncate", "flip"])
def test_any_lost_or_damaged_file_is_rebuilt(work, trained, harm):
    for name in sorted(set(snapshot(trained)) - {"countrysense.json"}):
        if harm != "flip" and name.startswith("stamps") and "scan" not in name:
            continue
        path, good = work / name, (trained / name).read_bytes()
        if harm == "delete":
            path.unlink()
        else:
            at = len(good) // 2
            path.write_bytes(good[:at] + (bytes([good[at] ^ 1]) + good[at + 1 :] if harm == "flip" else b""))
        store._checked.clear()
        cs.evaluate(cs.Config(work=work))
        with opened(cs.Config(work=work)) as data:
            data.features()  # these are rebuilt when something needs them
        assert path.read_bytes() == good, name


@pytest.mark.parametrize("writes", range(0, 16, 2))
def test_a_full_disk_leaves_a_whole_model(work, monkeypatch, scenes, writes):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(cs.UserError, match="No space left on device"):
        patch.setattr(os, "fsync", fsync)
        cs.evaluate(cs.Config(work=work, probe_penalty=1, epochs=1, error_budget=0.5))
    assert len(cs.load(work).predict(scenes / "Malta/00.jpg").top) == 4
    assert not list(work.rglob("*.unfinished"))


@pytest.mark.parametrize(("first", "then"), [("float16", "float32"), ("float32", "float16")])
def test_a_run_resumes_in_another_precision_past_a_damaged_checkpoint(work, monkeypatch, capsys, first, then):
    def save_and_stop(self, state, real=Checkpoints.save):
        real(self, state)
        if state["step"] == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", save_and_stop)
        cs.finetune(cs.Config(work=work, precision=first, optimizer="muon", checkpoint_seconds=0))
    _, newest = sorted((work / "fast/checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-9])
    assert cs.evaluate(cs.Config(work=work, precision=then)).metrics["top1"] > 0.4
    assert "Resuming phase 2 at step 5 of 20" in capsys.readouterr().err


@pytest.mark.parametrize("machines", [1, 2])
def test_two_runs_at_once(quick, trained, cache, machines):
    caches = [cache, cache if machines == 1 else "another machine"]
    runs = [start("evaluate", *flags(quick), "--work=w", COUNTRYSENSE_CACHE=folder) for folder in caches]
    said = "".join(process.communicate()[1] for process in runs)
    assert [process.returncode for process in runs] == [0, 0], said
    assert ("waiting for it" in said) == (machines == 1)
    same_model("w", trained)


def test_thumbnails_on_another_disk_are_read_from_a_local_copy(work, monkeypatch):
    monkeypatch.setattr(store, "is_remote", lambda _: True)
    thumbs = Thumbs(work)
    for path in (work / "thumbs/224").iterdir():
        path.unlink()
    assert {image.size for image in thumbs.images(thumbs.facts)} == {(400, 224)}


def test_a_drive_that_fails_now_and_then_stops_nothing(work, monkeypatch, cache):
    def flaky(real):
        calls = itertools.count()

        def call(*arguments):
            if next(calls) in (0, 2):
                raise OSError(errno.EIO, "Input/output error")
            return real(*arguments)

        return call

    os.utime(old := put(cache / "copies/old.bin", b""), (0, 0))
    monkeypatch.setattr(store, "is_remote", lambda _: True)
    monkeypatch.setattr(Path, "read_bytes", flaky(Path.read_bytes))
    monkeypatch.setattr(os, "fsync", flaky(os.fsync))
    assert len(Thumbs(work).facts) == 173
    assert not old.exists()
    assert cs.split(cs.Config(work=work, seed=1)).table.photos.tolist() == [128, 16, 16]


def test_a_newer_format_is_refused(work):
    for name, call in (
        ("fast/model/model.json", lambda: cs.load(work)),
        ("countrysense.json", lambda: cs.Config(work=work)),
    ):
        (work / name).write_text((work / name).read_text().replace('"format": 1', '"format": 2'))
        with pytest.raises(cs.UserError, match="newer CountrySense"):
            call()


def test_on_drive_checkpoints_outlive_the_models_upload(work, monkeypatch):
    monkeypatch.setattr("countrysense.model.checkpoint.is_remote", lambda _: True)
    cs.finetune(cs.Config(work=work, epochs=1, checkpoint_seconds=0))
    old, new = sorted((work / "fast/checkpoints").iterdir())
    os.utime(old, (0, 0))
    cs.finetune(cs.Config(work=work))
    assert list(new.parent.iterdir()) == [new]
