"""Google Drive's ways, on stand-ins: any folder named MyDrive counts as one."""

import errno
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from helpers import snapshot

import countrysense as cs
from countrysense import notebook
from countrysense.runtime import checkpoints, files


@pytest.fixture
def work(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "drive/MyDrive/CountrySense/work")


@pytest.fixture
def colab(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", Mock())
    return sys.modules["google.colab"]


@pytest.mark.parametrize("folder", ["224", "checkpoints", "probes", "fast"])
def test_a_failed_listing_is_not_an_empty_folder(work, monkeypatch, folder):
    scandir, glob = os.scandir, Path.glob

    def failing(path="."):
        if not isinstance(path, int) and Path(path).name == folder:
            raise OSError(errno.EIO, "Input/output error", str(path))
        return scandir(path)

    def as_in_python_3_13(*arguments):
        try:
            return list(glob(*arguments))
        except OSError:
            return []

    monkeypatch.setattr(os, "scandir", failing)
    monkeypatch.setattr(Path, "glob", as_in_python_3_13)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    with pytest.raises(cs.UserError, match="Input/output error"):
        cs.finetune(cs.Config(work=work, epochs=1))


def test_nothing_is_written_under_an_unmounted_drive(work, quick, tmp_path):
    shutil.rmtree(tmp_path / "drive/MyDrive")
    for call in (lambda: cs.clean(cs.Config(work=work, **quick)), lambda: notebook.settings(work.parent)):
        with pytest.raises(cs.UserError, match="Drive is not mounted"):
            call()
    assert list((tmp_path / "drive").iterdir()) == []


def test_a_full_drive_stops_a_long_stage_before_it_starts(work, quick, monkeypatch):
    usage, before = shutil.disk_usage, snapshot(work / "fast")
    monkeypatch.setattr(
        shutil, "disk_usage", lambda p: usage(p)._replace(free=10**6) if "MyDrive" in str(p) else usage(p)
    )
    with pytest.raises(cs.UserError, match="Training needs about"):
        cs.finetune(cs.Config(work=work, epochs=1))
    with pytest.raises(cs.UserError, match="Reading the photos needs about"):
        cs.download(cs.Config(work=work.with_name("new"), **quick))
    assert snapshot(work / "fast") == before


def test_all_checkpoints_together_stay_within_the_allowance(work, monkeypatch):
    written, write = {}, files.write

    def counted(path, data, *rest, **options):
        if path.suffix == ".pt":
            written[int(path.name.split("-")[1])] = len(data)
        write(path, data, *rest, **options)

    monkeypatch.setattr(files, "write", counted)
    monkeypatch.setattr(checkpoints, "ON_DRIVE", 6_000_000)  # a checkpoint of the tiny model takes 1.9 MB
    cs.finetune(cs.Config(work=work, epochs=4, checkpoint_seconds=0))
    assert list(written) == [6, 12, 18]
    assert sum(written.values()) < 6_000_000


def test_finish_says_that_it_waits_has_a_limit_and_survives_a_failed_remount(work, colab, capsys):
    colab.drive.flush_and_unmount.side_effect = lambda timeout_ms: print(f"flushing for {timeout_ms}")
    colab.drive.mount.side_effect = ValueError("mount failed")
    notebook.finish(work.parent, cs.Config(work=work))
    waiting, flushing, saved, remount = capsys.readouterr().out.splitlines()
    assert (waiting[:17], flushing, saved[:19]) == ("Waiting for Drive", "flushing for 600000", "Everything is saved")
    assert "mount failed" in remount


def test_a_flush_that_times_out_is_not_called_saved(work, colab, capsys):
    colab.drive.flush_and_unmount.side_effect = ValueError("flush_and_unmount failed")
    with pytest.raises(cs.UserError, match="may be full"):
        notebook.finish(work.parent, cs.Config(work=work))
    assert "saved" not in capsys.readouterr().out


def test_work_outside_drive_is_not_called_saved(work, colab, capsys):
    notebook.finish(work.parent, cs.Config(work="elsewhere"))
    assert "goes when this runtime does" in capsys.readouterr().out
