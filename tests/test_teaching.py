import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import put, save_scenes, scene, stop_at_checkpoint, weights
from PIL import Image

import countrysense as cs
from countrysense.train import augment, phase

pytestmark = pytest.mark.slow


@pytest.fixture
def lessons(monkeypatch):
    """What each phase 2 is given."""
    given, train = [], phase.train_phase
    monkeypatch.setattr(phase, "train_phase", lambda job: given.append(job) or train(job))
    return given


def student(work, **settings):
    return cs.Config(work=work, **{"name": "student", "teacher": work / "fast", "epochs": 1} | settings)


def test_targets_are_half_the_label_and_half_the_softened_teacher(work, scenes, lessons):
    cs.finetune(student(work, balance="none"))
    (job,), teacher = lessons, cs.load(work / "fast", "float32")
    row = int(np.flatnonzero(job.photos.trains)[0])
    logits = teacher.network(teacher.pixels(scenes / job.photos.path[row])).mean(0).detach()
    label = torch.tensor([name == job.photos.country[row] for name in teacher.countries])
    expected = 0.5 * (logits / teacher.info.judge.temperature / 1.5).softmax(0) + 0.5 * label
    assert job.targets[row] == pytest.approx(expected.numpy(), abs=1e-3)
    assert not job.targets[~job.photos.trains].any()


def test_unlabelled_photos_are_cleaned_and_never_show_a_held_out_place(work, scenes, lessons, capsys):
    held_out = cs.split(cs.Config(work=work)).photos.query("split == 'test'").path
    save_scenes("more", "Aridia", range(60, 66))
    shutil.copy(scenes / held_out.iloc[0], "more/copy.jpg")
    put("more/smaller.jpg", Image.open(scenes / held_out.iloc[1]).resize((300, 168)))
    put("more/black.jpg", scene("Aridia", 0).point(lambda _: 0))
    summary = cs.evaluate(student(work, unlabelled="more"))
    assert "Of 9 unlabelled photos, 6 are used" in capsys.readouterr().err
    (job,) = lessons
    assert job.photos.trains.tail(6).all()
    assert job.photos.country.tail(6).mode()[0] == "Mexico"
    assert job.targets[-6:].sum(1) == pytest.approx(1)
    assert summary.metrics["photos"] == 16

    save_scenes("on/MX", "Aridia", range(64, 68))  # two of them are among the unlabelled
    assert cs.evaluate(student(work), on="on").metrics["photos"] == 2


def test_photos_over_the_cap_can_serve(quick, lessons):
    cs.finetune(cs.Config(**quick, max_images=30, epochs=1))
    cs.finetune(student(Path("countrysense-work"), unlabelled="over_cap"))
    assert len(lessons[1].photos) - len(lessons[0].photos) == 40


def test_no_unlabelled_photo_is_of_a_held_out_sequence_and_only_labels_balance_the_loss(
    quick, scenes, lessons, monkeypatch
):
    shutil.copytree(scenes, "src")
    paths = [path.relative_to("src") for path in Path("src").glob("*/*/*.jpg")]
    lines = [f"{path.as_posix()},{path.parts[0]},{path.parts[0]}{int(path.stem) // 4}" for path in paths]
    Path("src/labels.csv").write_text("\n".join(["file,country,sequence", *lines]))
    cfg = cs.Config(**quick | {"source": "src/labels.csv"}, max_images=30, epochs=1)
    cs.finetune(cfg)
    balanced_by, loss = [], phase.Loss
    monkeypatch.setattr(phase, "Loss", lambda *given: balanced_by.append(len(given[1])) or loss(*given))
    cs.finetune(student(Path("countrysense-work"), unlabelled="over_cap"))
    place, photos = cs.clean(cfg).photos.set_index("id").place, lessons[1].photos
    unlabelled, held_out = (
        set(place[photos.id[photos.split.isin(parts)]]) for parts in (["unlabelled"], ["val", "test"])
    )
    assert unlabelled
    assert not unlabelled & held_out
    assert balanced_by == [(photos.split == "train").sum()]


def test_a_work_folder_moves_with_its_teacher(work, lessons):
    cs.finetune(student(work))
    cs.finetune(cs.Config(work=shutil.move(work, "moved"), name="student"))
    assert len(lessons) == 1
    assert cs.Config(work="moved", name="student").teacher == "fast"


def test_a_student_teaches_in_its_turn_and_is_stale_only_when_its_teacher_changes(work, lessons, capsys):
    save_scenes("more", "Aridia", range(60, 63))
    cs.finetune(student(work, unlabelled="more"))
    second = student(work, name="second", teacher=work / "student")
    cs.finetune(second)
    assert len(json.loads((work / "second/model/model.json").read_bytes())["about"]["also_seen"]) == 3
    shutil.copytree(work / "student/model", "moved")
    cs.finetune(student(work, name="second", teacher="moved"))
    assert len(lessons) == 2
    cs.finetune(student(work, probe_penalty=1))
    cs.finetune(second)
    assert "Training again, since the teacher has changed" in capsys.readouterr().err
    assert len(lessons) == 4


def test_a_teacher_that_has_seen_the_test_is_refused(work, trained, quick, scenes, no_training):
    with pytest.raises(cs.UserError, match="teacher trained on .* validation and test photos"):
        cs.finetune(student(work, seed=1))
    for path in scenes.rglob("*.jpg"):  # the same pictures in other files, and so in another split
        put(Path("again", path.relative_to(scenes)), Image.open(path).resize((360, 202)))
    with pytest.raises(cs.UserError, match="teacher trained on"):
        cs.finetune(cs.Config(**quick | {"source": "again"}, teacher=trained))
    shutil.copytree(scenes, "both")  # and in a source that has both, where the larger copy is the one that is kept
    for path in scenes.rglob("*.jpg"):
        put(Path("both", path.relative_to(scenes)).with_suffix(".large.jpg"), Image.open(path).resize((500, 280)))
    with pytest.raises(cs.UserError, match="teacher trained on"):
        cs.finetune(cs.Config(**quick | {"source": "both"}, work="w", teacher=trained))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": None}, "cannot teach itself"),
        ({"teacher": "nowhere"}, "no trained model"),
        ({"teacher": "", "unlabelled": "."}, "need a teacher"),
        ({"unlabelled": "nowhere"}, "not a folder or a zip"),
        ({"unlabelled": "over_cap"}, "no usable photo"),
    ],
)
def test_a_lesson_that_cannot_be_is_refused_and_not_remembered(work, settings, message, no_training):
    with pytest.raises(cs.UserError, match=message):
        cs.finetune(student(work, **settings))
    assert cs.Config(work=work, name="student").teacher == cs.Config(work=work).teacher == ""


def test_a_noisy_run_resumes_exactly(work, monkeypatch, cpu_only):
    noise = {"randaugment": 9, "cutmix": 0.5, "epochs": 1, "checkpoint_seconds": 0}
    cs.finetune(student(work, name="unbroken", **noise))
    cs.finetune(student(work, name="quiet"))
    stop_at_checkpoint(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        cs.finetune(student(work, **noise))
    cs.finetune(student(work))
    losses = {name: cs.load(work / name).info.about["history"][-1]["train_loss"] for name in ("student", "unbroken")}
    assert losses["student"] == losses["unbroken"] != cs.load(work / "quiet").info.about["history"][-1]["train_loss"]
    torch.testing.assert_close(weights(work, "student"), weights(work, "unbroken"), rtol=0, atol=0)


def test_randaugment_never_turns_or_shears(monkeypatch):
    squares = torch.full((200, 64, 64, 3), 100, dtype=torch.uint8)
    squares[:, :, 28:36] = squares[:, 28:36] = 0  # a cross, whose edges stay level and upright

    def kinds_of_rows():
        changed = augment.randaugment(squares, 15, torch.arange(200))
        assert len(changed.unique(dim=0)) > 10
        return max(len(one.unique(dim=0)) for one in changed)

    assert kinds_of_rows() <= 12
    for operation in ("Rotate", "ShearX", "ShearY"):
        monkeypatch.setattr(augment, "KEEP_THE_COUNTRY", ("Brightness", "TranslateX", operation))
        assert kinds_of_rows() > 12


def test_cutmix_gives_the_other_photo_its_share():
    for seed in range(20):
        mixed, share = augment.paste_piece(np.zeros((64, 64, 3)), np.ones((64, 64, 3)), np.random.default_rng(seed))
        assert share == pytest.approx(mixed.mean())
        assert share <= 0.5
