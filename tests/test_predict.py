import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import put, rows, run, saved, scene, with_gps
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import countrysense as cs
from countrysense.cli import main
from countrysense.data import photo
from countrysense.model.labels import Labels
from countrysense.predict import evidence
from countrysense.predict.calibration import Record
from countrysense.predict.decide import Decision, Judge
from countrysense.predict.prediction import Prediction

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 2, (8, 14, 3), np.uint8) * 255).resize((400, 224))


def chances(result):
    return {entry["country"]: entry["probability"] for entry in result.top}


def always(score=0.0, country_score=None):
    """A record by which any score from this one up is right."""
    return Record([score] * 50, [1.0] * 50, [True] * 50, [country_score] * 50 if country_score else [])


@pytest.fixture
def model(trained):
    return cs.load(trained, "float32")


def test_a_model_folder_is_enough_alone(work, model):
    shutil.move(work / "fast/model", "elsewhere")
    shutil.rmtree(work)
    for image in (scene("Aridia", 77), NOISE):
        one, other = model.predict(image), cs.load("elsewhere", "float32").predict(image)
        assert (one.top, one.reason) == (other.top, other.reason)
    assert {path.suffix for path in Path("elsewhere").iterdir()} == {".json", ".safetensors"}


def test_prediction_sees_what_the_test_saw(trained, scenes, model):
    cs.evaluate(cs.Config(work=trained))
    tested = rows(trained / "fast/predictions.csv")
    table = model.table([scenes / row["path"] for row in tested])
    assert table.guess_1.tolist() == [row["guess_1"] for row in tested]
    assert table.reason.tolist() == [row["reason"] for row in tested]
    assert table.probability_2.tolist() == pytest.approx([float(row["probability_2"]) for row in tested], abs=1e-4)


def test_paths_images_lists_and_folders(model):
    path = put("in/a.png", saved(scene("Aridia", 70), "PNG"))
    put("in/b.jpg", b"broken")
    one = model.predict(str(path))
    assert chances(model.predict(Image.open(path))) == chances(one)
    assert model.predict([path, "in/b.jpg", "gone.jpg"])[0] == one
    assert ["error" in result for result in model.predict("in")] == [False, True]
    assert model.predict([]) == []
    with pytest.raises(cs.UserError, match="cut short or damaged"):
        model.predict("in/b.jpg")


def test_an_unreadable_file_or_subfolder_stops_nothing(model, monkeypatch):
    for name in ("a.jpg", "locked/b.jpg", "secret"):
        put(f"in/{name}", scene("Aridia", 70))

    def refusing(real):
        def call(path, *rest, **options):
            if not isinstance(path, int) and Path(path).name in ("locked", "secret"):
                raise PermissionError(13, "Permission denied")
            return real(path, *rest, **options)

        return call

    monkeypatch.setattr(os, "scandir", refusing(os.scandir))
    monkeypatch.setattr("builtins.open", refusing(open))
    assert {result.path: result.get("error") for result in model.predict("in")} == {
        "in/a.jpg": None,
        "in/locked": "Permission denied",
        "in/secret": "Permission denied",
    }


def test_the_games_controls_do_not_reach_the_model(model):
    frame = scene("Aridia", 70).resize(photo.GAME_FRAME)
    marked = frame.copy()
    marked.paste("red", (1260, 0, 1536, 662))
    assert chances(model.predict(marked)) == chances(model.predict(frame))


@pytest.mark.parametrize("size", [(1120, 224), (224, 700)])
def test_every_part_of_a_wide_or_tall_photo_counts(model, size):
    image = scene("Aridia", 70).resize(size)
    whole, heat = model.features(image), evidence.heat_map(model, image, "Mexico", in_world=False)
    for start in np.arange(0, 1, 0.1):
        marked, (width, height) = image.copy(), size
        box = (start * width, 0, (start + 0.1) * width, height)
        if height > width:
            box = (0, start * height, width, (start + 0.1) * height)
        marked.paste("black", tuple(map(round, box)))
        assert not np.allclose(model.features(marked), whole, atol=1e-3)
    assert all(part.any() for part in np.array_split(heat, 3, axis=int(size[0] > size[1])))


def test_the_error_budget_decides_between_an_answer_and_a_short_list(model, capsys):
    image = scene("Borealia", 3)
    first = model.predict(image)
    assert (first.answer, first.reason) == (None, "uncertified")
    assert "The smallest that it can certify now is" in capsys.readouterr().err
    score = first.top[0]["probability"] - 1e-3
    model.info.judge.record = Record([1.0] * 50 + [score] * 15, [1.0] * 50 + [0.3] * 15, [True] * 50 + [False] * 15)
    unsure = model.predict(image)
    assert (unsure.answer, unsure.reason, unsure.short_list[0]) == (None, "unsure", first.top[0]["country"])
    assert model.predict(image, error_budget=0.4).answer == first.top[0]["country"]
    assert model.predict(image, error_budget=0.001).verdict == unsure.verdict == first.verdict


@pytest.mark.parametrize(
    ("probabilities", "words"),
    [
        ([0.99, 0.01], "Not certified, but very likely Estonia"),
        ([0.7, 0.3], "Not certified, but probably Estonia"),
        ([0.5, 0.45, 0.05], "I don't know: probably Estonia or Latvia"),
        ([0.24] + [0.095] * 8, "I don't know: perhaps Estonia, or one of 7 others"),
    ],
)
def test_the_words_follow_the_probability(probabilities, words):
    names = ["Estonia", "Latvia", "Peru", "Chile", "Japan", "Laos", "Mali", "Chad", "Oman"][: len(probabilities)]
    decision = Decision(names, np.array(probabilities), "uncertified")
    assert Prediction.of(decision, Labels(names, []), "en", None).verdict == words
    assert "Eesti" in Prediction.of(decision, Labels(names, []), "et", None).verdict


def test_an_unfamiliar_photo_gets_no_answer_and_a_guess_among_all_countries(model):
    model.info.judge.record = always()
    familiar, odd = model.predict([scene("Borealia", 3), NOISE])
    assert familiar.answer
    assert (odd.answer, odd.reason) == (None, "unfamiliar")
    assert set(chances(odd)) - set(model.countries)
    assert odd.verdict.startswith("Unlike my training photos")
    assert model.predict(NOISE, lang="et").verdict.startswith("Foto erineb")
    assert model.explain(NOISE).figure[1:4] == b"PNG"


def test_the_world_ranking_uses_what_was_trained_but_keeps_clips_share_for_the_rest(model):
    outputs, judge = model.outputs([scene("Borealia", 3)]), model.info.judge
    (clip,) = Judge(Labels([], [])).world_chances(outputs, model.zero_shot, np.ones(1))
    (near,), (far,) = (judge.world_chances(outputs, model.zero_shot, np.array([d])) for d in (1.0, 9.0))
    names = list(cs.data.countries.names().values())
    best, other = names.index(model.predict(scene("Borealia", 3)).top[0]["country"]), names.index("Peru")
    assert near[best] > far[best] > clip[best]
    assert (near.sum(), near[other]) == pytest.approx((1, clip[other]))


def test_only_limits_the_guess_and_never_makes_an_answer(model):
    image = scene("Borealia", 3)
    model.info.judge.record = always()
    free = model.predict(image)
    first, second, third = list(chances(free))[:3]
    kept, withdrawn = model.predict(image, only=[first, third]), model.predict(image, only=f"{second}, {third}")
    assert (kept.answer, list(chances(kept))) == (first, [first, third])
    assert chances(kept)[first] / chances(kept)[third] == pytest.approx(chances(free)[first] / chances(free)[third])
    assert sum(chances(withdrawn).values()) == pytest.approx(1)
    assert (withdrawn.answer, withdrawn.reason) == (None, "uncertified")
    wider = model.predict(image, only=["EE", "Läti"])
    assert (wider.answer, set(chances(wider))) == (None, {"Estonia", "Latvia"})


def test_several_views_get_one_guess_and_no_certificate(model, trained, capsys):
    paths = [put(f"spot/{seed}.jpg", scene("Borealia", seed)) for seed in range(3)]
    model.info.judge.record = always()
    result, logits = model.predict("spot", together=True), model.outputs(map(Image.open, paths)).logits
    expected = model.info.judge.chances(logits.mean(0, keepdims=True)).max()
    assert (result.answer, result.reason) == (None, "uncertified")
    assert result.top[0]["probability"] == pytest.approx(expected, abs=0.01)
    assert model.predict(paths[:1], together=True).answer
    assert model.predict([NOISE, NOISE.transpose(Image.Transpose.ROTATE_180)], together=True).reason == "unfamiliar"
    assert main(["predict", *map(str, paths), "--together", "--json", "--model", str(trained)]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_gps_is_mentioned_and_never_used(model):
    image = scene("Aridia", 70)
    plain, placed = model.predict([put("a.jpg", image), put("b.jpg", with_gps(image, 59.437, 24.745))])
    assert (plain.has_gps, placed.has_gps, plain.top) == (False, True, placed.top)
    assert "GPS" in str(placed)
    assert "59.4" not in json.dumps(placed)


@pytest.mark.slow
def test_the_command_prints_json_lines_in_estonian_and_saves_figures_and_a_table(trained):
    shutil.copytree(trained, "countrysense-work")
    for name in ("in/a/1.jpg", "in/b/1.jpg", "=cmd.jpg"):
        put(name, scene("Borealia", 3))
    put("in/0.jpg", b"")
    out, err = run("predict", "in", "=cmd.jpg", "--json", "--lang", "et", "--explain", "why", "--csv", "all.csv")
    broken, *good = map(json.loads, out.splitlines())
    assert set(broken) == {"path", "error"}
    assert {("Eesti", "EE"), ("Ühendkuningriik", "GB")} <= {(e["country"], e["code"]) for e in good[0]["top"]}
    assert "Model: countrysense-work/fast/model" in err
    assert sorted(map(str, Path("why").iterdir())) == sorted(result["figure"] for result in good)
    table = rows("all.csv")
    assert [row["path"] for row in table] == ["in/0.jpg", "in/a/1.jpg", "in/b/1.jpg", "./=cmd.jpg"]
    assert [row["guess_1"] for row in table] == ["", *(result["top"][0]["country"] for result in good)]
    assert main(["predict", "in/a", "--csv", "all.csv"]) == 0
    assert len(rows("all.csv")) == 1


def test_the_command_has_a_line_for_each_photo(trained, capsys):
    put("in/two\nlines\x1b[31m.jpg", scene("Borealia", 3))
    assert main(["predict", "in", "gone.jpg", "--model", str(trained)]) == 0
    good, bad = capsys.readouterr().out.splitlines()
    assert good.startswith("in/two?lines?[31m.jpg")
    assert "No such file" in bad


def test_similar_photos_show_only_when_the_work_folder_is_at_hand(trained):
    shutil.copytree(trained / "fast/model", "a/b/model")
    near, far = (
        Image.open(io.BytesIO(cs.load(folder).explain(scene("Aridia", 70)).figure)) for folder in (trained, "a/b/model")
    )
    assert near.height > far.height


def test_a_damaged_model_is_named(work):
    next((work / "fast/model").glob("weights*")).write_bytes(b"")
    with pytest.raises(cs.UserError, match="incomplete or damaged"):
        cs.load(work)


@given(st.integers(0, 999))
def test_regions_sum_to_their_country(seed):
    judge = Judge(Labels(["a", "b", "c"], [("a", "x"), ("a", "y"), ("c", "x")]), 0.7, 1.3)
    logits = 5 * np.random.default_rng(seed).normal(size=(1, 6))
    sums = np.bincount(judge.labels.parents, judge.region_chances(logits)[0])
    assert sums == pytest.approx(judge.chances(logits)[0] * [1, 0, 1])


def test_regions_are_learnt_and_given_only_with_their_country(quick, scenes):
    shutil.copytree(scenes, "src")
    for i, path in enumerate(sorted(Path("src/MX").glob("*/*.jpg"))):
        put(Path("src/MX", "Tiny" if i < 4 else "", path.name), path.read_bytes())
        path.unlink()
    for country, colour in {"Eesti": "blue", "uk": "red", "thailand": "lime"}.items():
        for path in Path("src", country).glob("*/*.jpg"):  # a random ViT cannot see hills, but it can see paint
            image = Image.open(path)
            image.paste(colour, (0, 170, 400, 224))
            image.paste("black" if "Hills" in path.parts else "white", (0, 0, 400, 50))
            put(path, image)
    summary = cs.evaluate(cs.Config(**quick | {"source": "src"}, regions=True, min_region_images=10, learn_small=False))
    model, image = cs.load(), Image.open("src/Eesti/Hills/01.jpg")
    judge = model.info.judge
    assert (len(judge.labels.regions), len(model.countries), summary.metrics["region_photos"]) == (6, 4, 12)
    known = summary.photos.country != "Mexico"
    country_right = (summary.chances.idxmax(axis=1).to_numpy() == summary.photos.country)[known].mean()
    assert summary.metrics["region_top1"] == country_right > 0.8
    assert model.network(model.pixels(image)).shape == (2, 4)

    judge.record = always()
    result = model.predict(image)
    assert (result.answer, result.region) == ("Estonia", None)
    assert set(result.top_regions[0]) == {"country", "region", "probability"}
    judge.region_record = always(country_score=1.0)
    assert model.predict(image).region == "Hills"
    judge.region_record = always(country_score=-1.0)
    assert model.predict(image).region is None  # all its right regions were on photos that got no country
    judge.record, judge.region_record = always(score=2.0), always(country_score=2.0)
    assert (model.predict(image).answer, model.predict(image).region) == (None, None)


def test_regions_need_region_folders(work):
    with pytest.raises(cs.UserError, match="has 99 training photos"):
        cs.probe(cs.Config(work=work, regions=True, min_region_images=99))


def test_an_unfinished_preset_does_not_hide_a_finished_one(work, tiny):
    cs.probe(cs.Config(work=work, preset="classic", backbone=tiny))
    assert cs.load(work).folder == work / "fast/model"
    cs.finetune(cs.Config(work=work, epochs=1))
    features = list((work / "features").rglob("*"))
    assert cs.load(work).explain(scene("Aridia", 70)).model.startswith(str(work / "classic"))
    assert list((work / "features").rglob("*")) == features
