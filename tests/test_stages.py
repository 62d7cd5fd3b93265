import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import flags, put, rows, run, save_scenes, scene, snapshot
from PIL import Image

import countrysense as cs
from countrysense.cli import main


def changed(work, **settings):
    before = snapshot(work)
    cs.finetune(cs.Config(work=work, **settings))
    cs.evaluate(cs.Config(work=work))
    names = {name.replace("fast/", "") for name, when in snapshot(work).items() if before.get(name) != when}
    return {"probes" if name.startswith("probes") else name for name in names}


@pytest.mark.slow
def test_the_command_writes_every_result(quick):
    out, _ = run("run", *flags(quick))
    assert re.search(r"zero-shot.*\n.*phase 1.*\n.*best probe.*\n.*phase 2", out)
    results = Path("countrysense-work/fast")
    metrics = json.loads((results / "metrics.json").read_bytes())
    predictions = [row for row in rows(results / "predictions.csv") if row["truth"] not in ("Malta", "Andorra")]
    assert len(predictions) == metrics["photos"] == 16
    assert metrics["top1"] > 0.4
    everything = rows(results / "predictions.csv")
    assert metrics["as_predicted"]["top1"] == sum(r["guess_1"] == r["truth"] for r in everything) / len(everything)
    assert (metrics["settings"]["lr"], metrics["settings"]["epochs"]) == (1e-3, 5)
    assert [row["support"] for row in rows(results / "per_country.csv")] == ["4"] * 4
    assert {row["country"] for row in rows("countrysense-work/split.csv")} == {
        "Estonia",
        "United Kingdom",
        "Thailand",
        "Mexico",
    }
    for chart in ("confusion", "map", "curves", "calibration"):
        assert Image.open(results / f"{chart}.png").width >= 1000
    assert set(re.findall(r'(?:src|href)="(.{5})', (results / "report.html").read_text("utf-8"))) == {"data:"}


def test_a_moved_work_folder_is_up_to_date(work):
    assert changed(work) == set()


@pytest.mark.parametrize(
    ("settings", "redone", "spared"),
    [
        ({"error_budget": 0.3}, "metrics.json", "probes"),
        ({"epochs": 2}, "model/model.json", "probes"),
        ({"probe_penalty": 1}, "probes", "split.csv"),
        ({"seed": 1}, "split.csv", "groups.json"),
        ({"max_images": 30}, "groups.json", "clean/scan.json"),
        ({"min_sharpness": 1}, "stamps/clean.json", "split.csv"),
    ],
)
def test_a_setting_redoes_what_depends_on_it_and_no_more(work, settings, redone, spared):
    files = changed(work, **settings)
    assert redone in files
    assert spared not in files
    assert not any(name.startswith(("thumbs", "features")) for name in files)
    retrains = "error_budget" not in settings and "min_sharpness" not in settings
    assert ("model/model.json" in files) == any(name.startswith("outputs") for name in files) == retrains


def test_a_changed_photo_or_backbone_retrains(work, scenes, tiny):
    shutil.copytree(scenes, "src")
    put("src/uk/Hills/01.jpg", scene("Verdania", 99))
    assert "model/model.json" in changed(work, source="src")
    shutil.copytree(tiny, "net")
    assert not {"model/model.json", "groups.json"} & changed(work, backbone="net", group_backbone="net")
    config = Path("net/open_clip_config.json")
    config.write_text(config.read_text().replace("true", "false"))
    assert {"model/model.json", "probes", "stamps/groups.json"} <= changed(work)


def test_a_work_folder_refuses_another_source(work):
    save_scenes("other/Chile", "Aridia", range(50, 53))
    save_scenes("other/Peru", "Aridia", range(53, 56))
    before = snapshot(work)
    for source in ("other", "demo"):
        with pytest.raises(cs.UserError, match="belongs to the source"):
            cs.clean(cs.Config(source, work=work))
    assert snapshot(work) == before


@pytest.mark.parametrize("work", ["work", "src/work"])
def test_training_needs_no_source_once_it_is_read(quick, scenes, work):
    shutil.copytree(scenes, "src")
    put("src/.DS_Store", b"")
    cs.download(cs.Config(work=work, **quick | {"source": "src"}))
    for folder in ["src"] if work == "work" else [f"src/{country.name}" for country in scenes.iterdir()]:
        shutil.rmtree(folder)
    assert cs.evaluate(cs.Config(work=work)).metrics["photos"] == 16


def test_an_unplugged_disk_is_not_taken_for_deleted_photos(work, scenes, capsys):
    shutil.copytree(scenes, "src")
    Path("src/uk").rename("disk")
    Path("src/uk").symlink_to("../disk")
    assert "model/model.json" not in changed(work, source="src")
    Path("disk").rename("unplugged")
    with pytest.raises(cs.UserError, match="uk had photos, and now leads nowhere"):
        changed(work)
    Path("src/uk").unlink()
    assert "model/model.json" in changed(work)
    assert "40 photo files are gone and 0 are new" in capsys.readouterr().err


def test_other_photos_are_scored_without_those_already_seen(work, scenes):
    train = [row["path"] for row in rows(work / "split.csv") if row["split"] == "train" and row["country"] == "Estonia"]
    put("more/Estonia/seen.jpg", (scenes / train[0]).read_bytes())
    put("more/Estonia/broken.jpg", b"")
    save_scenes("more/EE", "Borealia", range(60, 65))
    save_scenes("more/Peru", "Aridia", range(60, 62))
    own = (work / "fast/metrics.json").read_bytes()
    summary = cs.evaluate(cs.Config(work=work), on="more")
    assert (summary.metrics["photos"], summary.metrics["unseen_photos"], summary.metrics["countries"]) == (5, 2, 1)
    top1 = summary.metrics["top1"]
    assert summary.metrics["macro_f1"] == pytest.approx(2 * top1 / (1 + top1))  # Estonia's F1 alone
    assert re.search("cleaning drops 1. Left out .*: 1.", str(summary))
    assert "does not know them: Peru" in str(summary)
    cs.evaluate(cs.Config(work=work), on=shutil.copytree("more", "elsewhere/more"))
    assert len(list(work.glob("fast/on/more-*/report.html"))) == 2
    assert (work / "fast/metrics.json").read_bytes() == own


def test_other_photos_of_a_place_that_group_by_names_are_left_out(work):
    cs.finetune(cs.Config(work=work, group_by=r".*/\d+", epochs=1))
    for i, row in enumerate(row for row in rows(work / "split.csv") if row["country"] == "Estonia"):
        put(Path("more", row["path"].replace(".jpg", "b.jpg")), scene("Palmera", 100 + i))
    scored = {path.replace("b.jpg", ".jpg") for path in cs.evaluate(cs.Config(work=work), on="more").photos.path}
    assert scored == {r["path"] for r in rows(work / "split.csv") if (r["country"], r["split"]) == ("Estonia", "test")}


@pytest.mark.parametrize("call", [lambda: cs.clean("photos"), lambda: cs.Config("photos", "work")])
def test_a_slip_in_python_gets_a_message(call):
    with pytest.raises(cs.UserError, match="Config"):
        call()


def test_names_stay_text_in_the_report(quick):
    save_scenes("src/<script>alert(1)<x>", "Aridia", range(12))
    save_scenes("src/$\\frac$ {{7*7}}", "Borealia", range(12))
    cs.evaluate(cs.Config(**quick | {"source": "src"}))
    page = Path("countrysense-work/fast/report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "{{7*7}}" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "There is no folder"),
        (["run", "empty"], "no photos"),
        (["run", "one"], "only one country, Estonia"),
        (["run", "one", "--work", "one"], "never written to"),
        (["run", "one", "--work", "one/Estonia"], "never written to"),
        (["run", "mine/photos.rar"], "Unpack another archive"),
        (["run", "mine/split.csv"], "has no header that names"),
        (["run", "one", "--work", "mine"], "would be overwritten"),
        (["run", "--min-imges", "3"], "Did you mean '--min-images'"),
        (["run", "--epochs", "many"], "invalid int value"),
        (["clean", "--work", "work", "--keep-countries", "Malat"], "Did you mean 'Malta'"),
        (["run", "--work", "work", "--min-images", "100"], "Lower it with --min-images"),
        (["run", "--work", "work", "--backbone", "ViT-B-61"], "Did you mean 'ViT-B-16'"),
        (["run", "--work", "work", "--backbone", "RN50"], "not a plain CLIP ViT"),
        (["run", "--work", "work", "--blocks", "7"], "has only 6"),
        (["evaluate", "--work", "work", "--on", "nowhere"], "There is no folder"),
        (["evaluate", "--work", "wrok", "--on", "one"], "no trained model"),
        (["clean", "--work", "work", "--keep-countries", "Malta", "one"], "Put the source before"),
        (["clean", "--work", "work", "--keep-countries", "Andorra,Malat"], "no 'Malat'"),
        *[([stage, "--work", "wrok"], "Did you mean 'work'") for stage in ("clean", "split", "evaluate", "compare")],
        (["run", "--work", "work/fast"], "is a part of the work folder"),
        (["run", "--work", "work", "--backbone", "ViT-B-16-SigLIP2"], "Choose from ViT-B-16,"),
        (["run", "--work", "work", "--backbone", "mine"], "is not a folder with an open_clip_config.json"),
        (["predict", "x.jpg", "--model", "work", "--only", "Estonai"], "Did you mean 'Estonia'"),
        (["predict", "x.jpg", "--model", "work", "--csv", "mine/split.csv"], "is not a table of predictions"),
        (["predict", "x.jpg", "--model", "mine/split.csv"], "unpack it"),
        (["predict", "x.jpg", "--model", "empty"], "no trained model"),
        (["predict", "x.jpg", "--model", "work"], "No photo could be read"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(work, capsys, arguments, message):
    Path("empty").mkdir()
    put("mine/split.csv", b"mine")
    put("mine/photos.rar", b"mine")
    save_scenes("one/Estonia/North", "Borealia", [0])
    save_scenes("one/Estonia/South", "Borealia", [1])
    before = cs.Config(work=work), snapshot(work / "fast/model")
    assert main(arguments) == 2
    said = capsys.readouterr().err
    (error,) = [line for line in said.splitlines() if line.startswith("Error")]
    assert "Fetching" not in said
    assert message in error
    assert (cs.Config(work=work), snapshot(work / "fast/model")) == before
    assert not Path("countrysense-work").exists()


@pytest.mark.slow
def test_without_a_network_the_weights_are_one_message(scenes):
    _, err = run(
        "run", scenes, "--min-images", 10, status=2, HF_HUB_OFFLINE=1, HF_HUB_CACHE="none", COUNTRYSENSE_CACHE="new"
    )
    assert "Cannot get the weights of ViT-B-16" in err


def test_a_checkpoint_that_will_not_load_is_the_named_cause(work, tiny):
    (shutil.copytree(tiny, Path("net")) / "open_clip_model.safetensors").write_bytes(b"cut")
    with pytest.raises(cs.UserError, match="checkpoint in .*net does not load") as caught:
        cs.probe(cs.Config(work=work, backbone="net"))
    assert "network" not in str(caught.value)


def test_a_lost_settings_file_never_changes_the_source(work, quick, capsys):
    (work / "countrysense.json").unlink()
    assert len(cs.download(cs.Config(work=work)).photos) == 173
    assert "has lost its countrysense.json" in capsys.readouterr().err
    assert cs.Config(work=work).source == quick["source"]
    assert "model/model.json" not in changed(work, **quick)
