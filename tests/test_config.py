import dataclasses

import pytest
from helpers import ROOT

import countrysense as cs
from countrysense.cli import main
from countrysense.config import SETTINGS


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"min_imges": 5}, "Did you mean 'min_images'"),
        ({"preset": "quick"}, "one of fast, classic, best"),
        ({"blocks": 0}, "at least 1"),
        ({"epochs": 2.5}, "whole number"),
        ({"epochs": True}, "whole number"),
        ({"lr": float("nan")}, "at least 0"),
        ({"regions": "no"}, "True or False"),
        ({"group_by": "("}, "regular expression"),
        ({"min_brightness": 240}, "under max_brightness"),
        ({"source": " "}, "empty"),
        ({"name": "../up"}, "becomes a folder"),
        ({"name": "thumbs"}, "becomes a folder"),
        ({"name": "classic", "preset": "fast"}, "belongs to the preset"),
        ({"reset": "epoch"}, "Did you mean 'epochs'"),
    ],
)
def test_a_bad_setting_is_named(given, message):
    with pytest.raises(cs.UserError, match=message):
        cs.Config(**given)


def test_given_wins_over_saved_and_saved_over_default(scenes):
    early = cs.Config(work="w")
    cs.clean(cs.Config(scenes, work="w", min_images=9, preset="classic", epochs=2))
    later = cs.Config(work="w", seed=3)
    assert (later.source, later.min_images, later.preset, later.epochs, later.seed) == (str(scenes), 9, "classic", 2, 3)
    assert cs.Config(work="w", min_images=4).min_images == 4
    assert cs.Config(work="w", preset="fast").epochs == cs.Config.epochs
    assert "in 5 countries" in str(cs.clean(early))


def test_a_saved_setting_is_shown_by_every_stage_until_it_is_taken_back(work, capsys):
    cs.clean(cs.Config(work=work, min_sharpness=1, epochs=3))
    for stage in (cs.download, cs.clean, cs.split, cs.probe, cs.evaluate):
        summary = stage(cs.Config(work=work))
        assert "min_sharpness=1.0" in str(summary)
        assert "epochs=3" in summary.html()
    assert main(["clean", "--work", str(work), "--reset", "min-sharpness", "epochs"]) == 0
    assert "min_sharpness" not in capsys.readouterr().out
    assert (cs.Config(work=work).min_sharpness, cs.Config(work=work).epochs) == (25, 0)


def test_a_named_run_starts_from_its_presets_settings_and_changes_none_of_them(work):
    cs.clean(cs.Config(work=work, name="a", epochs=2, regions=True))
    cs.clean(cs.Config(work=work, name="b", preset="classic"))
    cs.clean(cs.Config(work=work, lr=0.5))
    plain, a, b = (cs.Config(work=work, name=name) for name in ("", "a", "b"))
    assert (plain.preset, plain.epochs, plain.regions, plain.lr) == ("fast", 0, False, 0.5)
    assert (a.preset, a.epochs, a.regions, a.lr) == ("fast", 2, True, 1e-3)
    assert (b.preset, b.epochs, b.min_images) == ("classic", 8, 10)


def test_classic_is_the_textbook_recipe_at_any_size():
    for photos in (100, 100_000):
        c = cs.Config(preset="classic").sized(photos)
        assert (c.probe_epochs, c.probe_lr, c.epochs, c.batch_size, c.lr, c.head_lr) == (3, 1e-3, 8, 64, 2e-5, 1e-4)
        assert (c.optimizer, c.balance, c.crop, c.keep_patches, c.views) == ("adamw", "sampler", 0.5, 1, 1)
        assert (c.learn_small, c.jitter, c.blend, c.warmup) == (False, 0.1, 1, 0)


def test_automatic_settings_follow_the_size_unless_given():
    assert (cs.Config().sized(900).optimizer, cs.Config().sized(30_000).optimizer) == ("adamw", "muon")
    assert cs.Config(optimizer="adamw", batch_size=7).sized(30_000).lr == 5e-5
    assert cs.Config(batch_size=7).sized(30_000).batch_size == 7


def test_replace_does_not_pin_the_old_presets_values():
    assert dataclasses.replace(cs.Config(seed=4), preset="classic") == cs.Config(seed=4, preset="classic")


def test_demo_has_its_own_work_folder():
    assert cs.Config("demo").work.endswith("countrysense-demo")


def test_every_setting_is_documented():
    page = (ROOT / "docs/usage.md").read_text("utf-8")
    assert [name for name in SETTINGS if f"`{name}`" not in page] == []
