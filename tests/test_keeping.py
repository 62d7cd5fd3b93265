"""Nothing is lost, replaced or started unasked, and runs can be compared."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import put, save_scenes, scene, snapshot, weights

import countrysense as cs
from countrysense import notebook
from countrysense.cli import main


@pytest.fixture
def src(work, scenes):
    """The work folder's source, as a copy that a test may change."""
    shutil.copytree(scenes, "src")
    cs.download(cs.Config("src", work=work))
    return Path("src")


pytestmark = pytest.mark.slow


def same_weights(a, b):
    return all(torch.equal(a[name], b[name]) for name in a)


CHANGES = {
    "1 photo added": lambda work: put("src/uk/new.jpg", scene("Verdania", 99)),
    "dropped by cleaning": lambda work: cs.clean(cs.Config(work=work, max_images=35)),
    "no longer among the countries: Mexico": lambda work: shutil.rmtree("src/MX"),
    "1 photo with another label": lambda work: Path("src/uk/Hills/01.jpg").rename("src/MX/moved.jpg"),
    "epochs was 5 and is now 2": lambda work: cs.clean(cs.Config(work=work, epochs=2)),
    "Fewer than two countries": lambda work: cs.clean(cs.Config(work=work, min_images=99)),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_scoring_and_predicting_use_the_model_that_exists_and_say_why_it_is_old(work, src, reason, no_training):
    first, before = cs.evaluate(cs.Config(work=work)), snapshot(work / "fast/model")
    CHANGES[reason](work)
    summary = cs.evaluate(cs.Config(work=work))
    assert "out of date" in str(summary)
    assert reason in str(summary)
    assert list(summary.photos.id) == list(first.photos.id)
    save_scenes("more/EE", "Borealia", range(60, 63))
    assert cs.evaluate(cs.Config(work=work), on="more").metrics["photos"] == 3
    assert cs.load(notebook.trained(cs.Config(work=work))).predict(scene("Aridia", 0)).top
    assert snapshot(work / "fast/model") == before


def test_predicting_says_that_cleaning_has_moved_on(work, capsys):
    cs.load(work)
    assert "out of date" not in capsys.readouterr().err
    cs.clean(cs.Config(work=work, max_images=35))
    cs.load(work)
    assert "out of date: cleaning now keeps 0 photos more and 20 fewer" in capsys.readouterr().err


def test_a_renamed_folder_or_an_exact_copy_changes_nothing(work, src, no_training):
    before = snapshot(work / "fast/model")
    (src / "thailand").rename(src / "Aaa")
    (src / "Aaa").rename(src / "Thailand")
    (src / "uk").rename(src / "Britain")
    shutil.copy(src / "MX/Hills/01.jpg", src / "MX/a.jpg")
    cs.probe(cs.Config(work=work))
    cs.finetune(cs.Config(work=work))
    assert "out of date" not in str(cs.evaluate(cs.Config(work=work)))
    assert snapshot(work / "fast/model") == before


def test_every_model_is_kept_and_comes_back_without_training(work, request, capsys):
    made = {5: (weights(work), (work / "fast/metrics.json").read_bytes())}
    for epochs in (1, 2, 3):
        cs.evaluate(cs.Config(work=work, epochs=epochs, probe_penalty=epochs))
        assert f"is now {epochs}" in capsys.readouterr().err.partition("Training again, since")[2]
        made[epochs] = weights(work), (work / "fast/metrics.json").read_bytes()
    assert same_weights(weights(work, folder="model-previous"), made[2][0])
    assert (work / "fast/model-previous/results/metrics.json").read_bytes() == made[2][1]
    request.getfixturevalue("no_training")
    for epochs in (2, 1, 5, 3):
        settings = (
            {"reset": ["epochs", "probe_penalty"]} if epochs == 5 else {"epochs": epochs, "probe_penalty": epochs}
        )
        cs.finetune(cs.Config(work=work, **settings))
        assert same_weights(weights(work), made[epochs][0])
        assert (work / "fast/metrics.json").read_bytes() == made[epochs][1]
        assert len(list(work.glob("fast/model*"))) == 4
    assert not list(work.rglob("*.kept-*"))


def test_runs_share_the_split_and_are_compared_photo_by_photo(work, capsys):
    own = ("fast", "countrysense.json", "stamps/times.json")
    shared = {name: when for name, when in snapshot(work).items() if not name.startswith(own)}
    other = cs.evaluate(cs.Config(work=work, name="again", train_seed=1))
    assert shared.items() <= snapshot(work).items()
    assert not same_weights(weights(work, "again"), weights(work))
    cs.finetune(cs.Config(work=work, name="moved", seed=1, epochs=1))
    summary = cs.compare(cs.Config(work=work))
    table = summary.table.set_index("run")
    assert table["differs by"].to_dict() == {"fast": "", "again": "train_seed=1", "moved": "epochs=1, seed=1"}
    assert table["top-1 difference"]["moved"] == "not paired: other test photos"
    figures = summary.metrics
    assert figures["again"]["top1"] == other.metrics["top1"]
    assert figures["again"]["gain"] == pytest.approx(figures["again"]["top1"] - figures["fast"]["top1"])
    assert "gain" not in figures["moved"]
    assert main(["compare", "--work", str(work)]) == 0
    assert "train_seed=1" in capsys.readouterr().out


def test_any_model_folder_is_scored(work, scenes, no_training):
    own = cs.evaluate(cs.Config(work=work)).metrics
    shutil.copytree(work / "fast/model", "elsewhere/shared-model")
    assert cs.evaluate(cs.Config(work=work), model="elsewhere/shared-model").metrics == own
    shutil.rmtree(work)
    summary = cs.evaluate(cs.Config(twin_similarity=1, precision="float32"), on=scenes, model="elsewhere/shared-model")
    assert summary.metrics["photos"] == 16  # all the others are exact copies of what it has seen
    assert summary.metrics["top1"] == own["top1"]
    assert len(list(Path("countrysense-scores").rglob("report.html"))) == 1
    assert not Path("countrysense-work").exists()


def test_users_own_files_stay(work, cache):
    save_scenes("more/EE", "Borealia", range(60, 63))
    cs.evaluate(cs.Config(work=work), on="more")
    names = ("model/weights-good-copy.safetensors", "checkpoints/mine.pt", "on/NOTES.txt", "outputs/x/mine", "mine.png")
    mine = [put(work / "fast" / name, b"mine") for name in names]
    mine.append(put(work / "thumbs/224/mine.bin", b"mine"))
    for folder in ("scratch/thesis", "copies", f"scratch/{20 * 'a'}"):
        mine.append(put(cache / folder / "notes.bin", b"mine"))
        for path in (mine[-1], mine[-1].parent):
            os.utime(path, (0, 0))
    for epochs in (1, 2):
        cs.evaluate(cs.Config(work=work, epochs=epochs))
    assert [path.read_bytes() for path in mine] == [b"mine"] * len(mine)
    assert len(list(work.glob("fast/model-*/results/on/more-*/report.html"))) == 1


def test_a_file_under_one_of_our_names_is_never_overwritten(work, quick):
    put("folder/groups.json", b"mine")
    with pytest.raises(cs.UserError, match="groups.json would be overwritten"):
        cs.split(cs.Config(work="folder", **quick))
    put(work / "split.csv", b"edited")
    cs.split(cs.Config(work=work))
    assert (Path("folder/groups.json").read_bytes(), (work / "split.kept-1.csv").read_bytes()) == (b"mine", b"edited")
    put(work / "mine/notes.txt", b"")
    with pytest.raises(cs.UserError, match="is not a run"):
        cs.split(cs.Config(work=work, name="mine"))
