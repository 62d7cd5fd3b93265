from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import put, rows, save_scenes, scene
from hypothesis import given
from hypothesis import strategies as st

import countrysense as cs
from countrysense.data import splitting


def table(groups_by_country):
    found = [
        (f"c{c}", f"c{c}g{g}")
        for c, sizes in enumerate(groups_by_country)
        for g, n in enumerate(sizes)
        for _ in range(n)
    ]
    photos = pd.DataFrame(found, columns=["country", "group"])
    return photos.assign(id=[f"{i:05}" for i in photos.index], path=photos.group, place="")


@given(st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=40), min_size=1, max_size=4), st.integers(0, 99))
def test_any_groups_in_any_order(sizes, seed):
    photos, cfg = table(sizes), cs.Config(seed=seed)
    photos["split"] = splitting.deal(photos, cfg)
    assert photos.groupby("group").split.nunique().max() == 1
    assert splitting.deal(photos.sample(frac=1, random_state=seed), cfg).sort_index().equals(photos.split)
    for _, own in photos.groupby("country"):
        assert set(own.split) == ({"train", "val", "test"} if own.group.nunique() >= 3 else {"train"})
    role = splitting.halve_validation(photos, seed)
    assert ((role != "") == (photos.split == "val")).all()
    assert photos.group[role == "certify"].is_unique
    assert not set(photos.group[role == "certify"]) & set(photos.group[role == "tune"])


def test_the_split_is_the_same_on_every_machine():
    photos = table([[1] * 20])
    side = splitting.deal(photos, cs.Config())
    assert list(photos.group[side == "test"]) == ["c0g0", "c0g11"]
    assert list(photos.group[side == "val"]) == ["c0g12", "c0g16"]
    assert not side.equals(splitting.deal(photos, cs.Config(seed=1)))


def test_twins_join_but_a_chain_does_not_swallow_its_country():
    features = np.random.default_rng(0).normal(size=(400, 64))
    angle = np.linspace(0, 6, 150)
    features[:150] = 0.01 * features[:150] + 8 * np.c_[np.cos(angle), np.sin(angle), np.zeros((150, 62))]
    features[301] = features[300] + 0.1 * features[301]
    photos = table([[1] * 200] * 2)
    photos["group"] = splitting.find_groups(
        photos, splitting.find_twins(photos.country, features, 0.8, features.mean(0))
    )
    assert photos.group[300] == photos.group[301] != photos.group[302]
    assert 10 < photos.group.value_counts().max() <= 30
    shares = pd.crosstab(photos.country, splitting.deal(photos, cs.Config()), normalize="index")
    assert shares.train.between(0.8, 0.83).all()


def test_a_drive_across_a_border_stays_on_one_side():
    photos = table([[1] * 30] * 2)
    photos["path"] = [f"{country}/drive{i % 30}~{i}.jpg" for i, country in enumerate(photos.country)]
    photos["group"] = splitting.find_groups(photos, pd.DataFrame({"a": [], "b": []}), "([^/]*)~")
    side = splitting.deal(photos, cs.Config())
    assert list(side[:30]) == list(side[30:])
    assert (side == "test").sum() == 6


def test_a_pattern_that_matches_nothing_is_refused(work):
    with pytest.raises(cs.UserError, match="matches no path"):
        cs.split(cs.Config(work=work, group_by="zzz"))


def test_another_model_does_not_move_a_photo(work):
    before = rows(work / "split.csv")
    cs.split(cs.Config(work=work, preset="best"))
    assert rows(work / "split.csv") == before


def test_a_tiny_country_trains_and_is_named(quick):
    for country, seeds in {"Estonia": range(10), "Latvia": range(10, 20), "Nauru": [20, 21]}.items():
        for seed in seeds:
            put(f"src/{country}/{seed}.jpg", scene("Aridia", seed))
    cfg = cs.Config(**quick | {"source": "src"}, keep_countries=["NR"])
    assert "not fully tested: Nauru" in str(cs.split(cfg))
    assert cs.evaluate(cfg).metrics["countries"] == 2  # those with test photos
    assert "Nauru" in cs.load(cfg).countries


def official(parts):
    for country, land in {"Estonia": "Borealia", "Mexico": "Aridia"}.items():
        for part, seeds in parts.items():
            save_scenes(f"src/{part}/{country}", land, seeds)


def test_an_official_split_is_kept_and_validation_comes_from_training(quick):
    official({"train": range(20), "test": range(20, 28)})
    cfg = cs.Config(**quick | {"source": "src"}, max_images=20)
    summary = cs.split(cfg)
    sides = pd.crosstab(summary.photos.path.str.partition("/")[0], summary.photos.split)
    assert sides.to_dict("index") == {
        "test": {"test": 16, "train": 0, "val": 0},
        "train": {"test": 0, "train": 36, "val": 4},
    }
    assert "own parts are kept: train, test. Taken from its training photos: val." in str(summary)
    assert (cs.split(cs.Config(resplit=True)).photos.split == "test").sum() == 4


def test_what_crosses_an_official_line_is_dropped_or_reported(quick):
    official({"train": range(10), "val": range(10, 13), "test": range(13, 16)})
    put("src/train/Estonia/copy.jpg", scene("Borealia", 13, 448))  # the better copy, but the test keeps its own
    put("src/train/Mexico/twin.jpg", scene("Aridia", 14).crop((6, 0, 400, 220)))
    summary = cs.evaluate(cs.Config(**quick | {"source": "src", "twin_similarity": 0.85}))
    assert [(r["path"], r["duplicate_of"]) for r in rows("countrysense-work/clean/report.csv")] == [
        ("train/Estonia/copy.jpg", "test/Estonia/13.jpg")
    ]
    assert {"train/Mexico/twin.jpg", "test/Mexico/14.jpg"} in [
        {row["path"], row["twin_path"]} for row in rows("countrysense-work/twins.csv")
    ]
    assert summary.metrics["photos"] == 6
    assert "own split leaks" in Path("countrysense-work/fast/report.html").read_text("utf-8")


def test_a_country_that_only_the_official_test_has_is_not_learnt(quick):
    official({"train": range(12), "test": range(12, 15)})
    save_scenes("src/test/Peru", "Palmera", range(10))
    cfg = cs.Config(**quick | {"source": "src"})
    assert "not learnt: Peru" in str(cs.split(cfg))
    metrics = cs.evaluate(cfg).metrics
    assert (metrics["photos"], metrics["unseen_photos"]) == (6, 10)


def test_small_countries_are_in_each_part_at_their_real_share(quick):
    official({"": range(12)})
    for number in range(20):
        put(f"src/Tiny{number}/a.jpg", scene("Minoria", number))
    small = cs.split(cs.Config(**quick | {"source": "src"})).made.query("small")
    assert small.split.value_counts().to_dict() == {"train": 16, "val": 2, "test": 2}
