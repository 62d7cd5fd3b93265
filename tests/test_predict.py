import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import put, run, saved, scene
from PIL import Image

import countrysense as cs
from countrysense.cli import main
from countrysense.data import photo
from countrysense.model.model import Card, Model
from countrysense.model.trust import Record


def chances(result):
    return {entry["country"]: entry["probability"] for entry in result.top}


def test_a_reloaded_model_gives_the_same_probabilities(work, monkeypatch):
    models, real = [], Model.save
    monkeypatch.setattr(Model, "save", lambda self, folder: models.append(self) or real(self, folder))
    cs.finetune(cs.Config(work=work, epochs=2))
    shutil.move(work / "fast/model", "elsewhere")
    shutil.rmtree(work)
    pixels = models[0].views([scene("Aridia", 77)])
    one, other = (m.card.chances(m.see(*pixels).logits)[0] for m in (models[0], cs.load("elsewhere", "float32").model))
    assert (one == other).all()
    assert sorted(path.suffix for path in Path("elsewhere").iterdir()) == [".json", ".safetensors"]


def test_prediction_sees_what_the_test_saw(trained, scenes):
    summary = cs.evaluate(cs.Config(work=trained))
    results = cs.load(trained, "float32").predict([scenes / path for path in summary.photos.path])
    for result, (_, row) in zip(results, summary.chances.iterrows(), strict=True):
        assert chances(result) == pytest.approx(row.to_dict(), abs=1e-4)


def test_paths_images_lists_and_folders(trained):
    model, path = cs.load(trained, "float32"), put("in/a.png", saved(scene("Aridia", 70), "PNG"))
    put("in/b.jpg", b"broken")
    one = model.predict(str(path))
    assert chances(model.predict(Image.open(path))) == chances(one)
    assert model.predict([path, "in/b.jpg", "gone.jpg"])[0] == one
    assert ["error" in result for result in model.predict("in")] == [False, True]
    assert model.predict([]) == []
    with pytest.raises(cs.UserError, match="cut short or damaged"):
        model.predict("in/b.jpg")


def test_the_games_controls_do_not_reach_the_model(trained):
    frame = scene("Aridia", 70).resize(photo.GAME_FRAME)
    marked = frame.copy()
    marked.paste("red", (1260, 0, 1536, 662))
    model = cs.load(trained)
    assert chances(model.predict(marked)) == chances(model.predict(frame))


def test_the_error_budget_decides_between_an_answer_and_a_short_list(trained):
    model, image = cs.load(trained), scene("Borealia", 70)
    first = model.predict(image)
    assert (first.answer, first.reason, first.short_list) == (None, "uncertified", None)
    score, second = first.top[0]["probability"], first.top[1]["probability"]
    tune = [[1.0, 1.0, 1.0]] * 20 + [[score - 1e-3, 0.7, second - 1e-6]] * 20
    model.model.card.record = Record(tune, [[1.0, 1]] * 50 + [[score, 0]] * 15)
    unsure = model.predict(image)
    assert (unsure.answer, unsure.reason, unsure.short_list) == (None, "unsure", list(chances(first))[:2])
    assert unsure.verdict == "I don't know: probably {} or {}".format(*unsure.short_list)
    assert model.predict(image, error_budget=0.4).answer == first.top[0]["country"]


def test_the_command_prints_json_lines_in_estonian_and_saves_figures(trained):
    shutil.copytree(trained, "countrysense-work")
    for name in ("in/a/1.jpg", "in/b/1.jpg"):
        put(name, scene("Borealia", 70))
    put("in/0.jpg", b"")
    out, err = run("predict", "in", "--json", "--lang", "et", "--explain", "why")
    broken, *good = map(json.loads, out.splitlines())
    assert set(broken) == {"path", "error"}
    assert {(e["country"], e["code"]) for e in good[0]["top"]} == {
        ("Eesti", "EE"),
        ("Tai", "TH"),
        ("Mehhiko", "MX"),
        ("Ühendkuningriik", "GB"),
    }
    assert "Model: countrysense-work/fast/model" in err
    assert sorted(map(str, Path("why").iterdir())) == sorted(result["figure"] for result in good)


def test_the_table_has_a_line_for_each_photo(trained, capsys):
    put("in/two\nlines\x1b[31m.jpg", scene("Borealia", 70))
    assert main(["predict", "in", "gone.jpg", "--model", str(trained)]) == 0
    good, bad = capsys.readouterr().out.splitlines()
    assert good.startswith("in/two?lines?[31m.jpg")
    assert "Best guess, not certified" in good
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


def test_regions_sum_to_their_country_and_small_ones_still_teach_it(quick, scenes):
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
    summary = cs.evaluate(cs.Config(**quick | {"source": "src"}, regions=True, min_region_images=10))
    model = cs.load()
    card, image = model.model.card, Image.open("src/Eesti/Hills/01.jpg")
    assert (len(card.labels.regions), len(card.labels.countries), summary.metrics["region_photos"]) == (6, 4, 12)
    known = summary.photos.country != "Mexico"
    country_right = (summary.chances.idxmax(axis=1).to_numpy() == summary.photos.country)[known].mean()
    assert summary.metrics["region_top1"] == country_right > 0.8
    (country,), (region,) = card.chances(model.model.see(*model.model.views([image])).logits)
    sums = np.bincount(card.labels.parents, region, 4)
    assert sums == pytest.approx(country * (np.array(card.labels.countries) != "Mexico"))

    card.record = Record([[0.0, 1.0, 1.0]], [[1.0, 1]] * 50)
    result = model.predict(image)
    assert (result.answer, result.region) == ("Estonia", None)
    assert set(result.top_regions[0]) == {"country", "region", "probability"}
    card.region_record = Record([[0.0, 1.0, 1.0]], [[1.0, 1, 1.0]] * 50)
    assert model.predict(image).region == "Hills"
    card.region_record = Record([[0.0, 1.0, 1.0]], [[1.0, 1, -1.0]] * 500 + [[1.0, 0, 1.0]] * 5)
    assert model.predict(image).region is None  # all its right regions were on photos that got no country


def test_the_report_gives_no_region_without_its_country(work, monkeypatch):
    cfg = cs.Config(work=work, regions=True, min_region_images=10)
    for thresholds, share in (((0, 0), 1), ((0, 2), 0), ((2, 0), 0)):
        monkeypatch.setattr(Card, "thresholds", lambda *_, found=thresholds: found)
        assert cs.evaluate(cfg).metrics["region_answered"] == share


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
