import errno
import itertools
import os
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import flags, put, run, snapshot, start, stop_at_checkpoint, weights

import countrysense as cs
from countrysense.data.thumbs import Thumbs
from countrysense.model import backbone
from countrysense.predict.model import Model
from countrysense.runtime import files, hardware
from countrysense.train.frozen import FrozenBackbone

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cpu_only")]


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
    passes = []

    def every_second(real):
        def run_chunk(self, squares):
            passes.append(len(squares) if len(passes) % 2 == 0 else 0)
            if not passes[-1]:
                raise KeyboardInterrupt
            return real(self, squares)

        return run_chunk

    monkeypatch.setattr(FrozenBackbone, "_run_trunk", every_second(FrozenBackbone._run_trunk))
    monkeypatch.setattr(Model, "run", every_second(Model.run))
    for _ in range(24):
        with suppress(KeyboardInterrupt):
            cs.evaluate(cs.Config(work="w", **quick))
    assert sum(passes) == 2 * (173 + 17 + 17)  # two views of all photos, then of validation and test
    same_model("w", trained)


def test_tokens_go_when_the_model_is_saved_or_after_a_week(quick, monkeypatch):
    monkeypatch.setenv("COUNTRYSENSE_CACHE", "cache")
    homes = []
    for name in ("finished", "waiting", "abandoned"):
        cs.split(cs.Config(work=name, **quick))
        homes += set(Path("cache/scratch").iterdir()) - set(homes)
    for path in homes[2].rglob("*"):
        os.utime(path, (0, 0))
    cs.finetune(cs.Config(work="finished", epochs=1))
    assert [home.exists() for home in homes] == [False, True, False]


@pytest.mark.parametrize("harm", ["delete", "truncate", "flip"])
def test_any_lost_or_damaged_file_is_rebuilt(work, trained, harm):
    for name in sorted(set(snapshot(trained)) - {"countrysense.json", "stamps/times.json"}):
        is_one_of_many = ("stamps" in name and "scan" not in name) or name.endswith((".png", ".csv"))
        if harm != "flip" and is_one_of_many:
            continue
        path, good = work / name, (trained / name).read_bytes()
        if harm == "delete":
            path.unlink()
        else:
            at = len(good) // 2
            path.write_bytes(good[:at] + (bytes([good[at] ^ 1]) + good[at + 1 :] if harm == "flip" else b""))
        # A cache is rebuilt when something needs it, and a forced run needs them all.
        if name.startswith(("features", "outputs", "fast/probes")):
            cs.finetune(cs.Config(work=work), force=True)
        shutil.copy(trained / "stamps/times.json", work / "stamps")  # the report shows them
        cs.evaluate(cs.Config(work=work))
        assert path.read_bytes() == good, name


def test_a_damaged_copy_of_the_backbone_is_never_used(tiny, monkeypatch):
    monkeypatch.setenv("COUNTRYSENSE_CACHE", "cache")
    good = {name: weight.clone() for name, weight in backbone.load(tiny, torch.device("cpu")).state_dict().items()}
    (path,) = Path("cache/backbones").iterdir()
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(2**16))
    torch.testing.assert_close(backbone.load(tiny, torch.device("cpu")).state_dict(), good, rtol=0, atol=0)


@pytest.mark.parametrize("writes", range(0, 20, 3))
def test_a_full_disk_leaves_a_whole_model(work, monkeypatch, scenes, writes):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(cs.UserError, match="No space left on device"):
        patch.setattr(os, "fsync", fsync)
        cs.evaluate(cs.Config(work=work, probe_penalty=1, epochs=1, error_budget=0.5))
    assert len(cs.load(work).predict(scenes / "Malta/00.jpg").top) == 5
    assert not list(work.rglob("*.unfinished"))


@pytest.mark.parametrize(("first", "then"), [("float16", "float32"), ("float32", "float16")])
def test_a_run_resumes_in_another_precision_past_a_damaged_checkpoint(work, monkeypatch, capsys, first, then):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at_checkpoint(patch, 6)
        cs.finetune(cs.Config(work=work, precision=first, optimizer="muon", checkpoint_seconds=0))
    _, newest = sorted((work / "fast/checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-9])
    assert cs.evaluate(cs.Config(work=work, precision=then, optimizer="muon")).metrics["top1"] > 0.4
    assert "Resuming phase 2 at step 5 of 25" in capsys.readouterr().err


@pytest.mark.parametrize("machines", [1, 2])
def test_two_runs_at_once(quick, trained, cache, machines):
    caches = [cache, cache if machines == 1 else "another machine"]
    runs = [start("evaluate", *flags(quick), "--work=w", COUNTRYSENSE_CACHE=folder) for folder in caches]
    said = "".join(process.communicate()[1] for process in runs)
    assert [process.returncode for process in runs] == [0, 0], said
    assert ("waiting for it" in said) == (machines == 1)
    same_model("w", trained)


def test_thumbnails_on_another_disk_are_read_from_a_local_copy(work, monkeypatch):
    monkeypatch.setattr(files, "is_remote", lambda _: True)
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

    os.utime(old := put(cache / "copies" / f"{32 * '0'}.bin", b""), (0, 0))
    monkeypatch.setattr(files, "is_remote", lambda _: True)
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
        (work / name).write_text((work / name).read_text().replace('"format": 2', '"format": 3'))
        with pytest.raises(cs.UserError, match="newer CountrySense"):
            call()


def test_on_drive_checkpoints_outlive_the_models_upload(work, monkeypatch):
    monkeypatch.setattr(files, "is_remote", lambda _: True)
    cs.finetune(cs.Config(work=work, epochs=1, checkpoint_seconds=0))
    old, new = sorted((work / "fast/checkpoints").iterdir())
    os.utime(old, (0, 0))
    cs.finetune(cs.Config(work=work))
    assert list(new.parent.iterdir()) == [new]


def test_a_passing_permission_error_is_tried_again(monkeypatch):
    errors, replace = iter([PermissionError(errno.EACCES, "held by a virus scanner")]), os.replace

    def held(*paths):
        for error in errors:
            raise error
        replace(*paths)

    monkeypatch.setattr(os, "replace", held)
    files.write(Path("file"), b"whole")
    assert Path("file").read_bytes() == b"whole"


def test_a_gpu_that_torch_cannot_use_falls_back_to_the_cpu(monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.undo()
    monkeypatch.setattr(hardware, "gpu_works", hardware.gpu_works.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert hardware.Hardware().device.type == "cpu"
    assert "no kernel image" in capsys.readouterr().err
    with pytest.raises(cs.UserError, match="no GPU that it can use"):
        hardware.Hardware(device="cuda")
