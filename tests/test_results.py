import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk

import countrysense as cs
from countrysense import unknown
from countrysense.predict import calibration
from countrysense.predict.decide import Decision
from countrysense.report import metrics


def outputs(rng, count, classes=10, sharpness=3.0):
    """Logits that are perfectly calibrated, and countries drawn from them."""
    logits = sharpness * rng.normal(size=(count, classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 999), st.integers(1, 60), st.integers(6, 12))
def test_metrics_equal_scikit_learns(seed, count, classes):
    logits, truth = outputs(np.random.default_rng(seed), count, classes, 1)
    ours, guess, labels = metrics.score(logits, truth), logits.argmax(1), list(range(classes))
    assert ours["top1"] == pytest.approx(sk.accuracy_score(truth, guess))
    assert ours["top5"] == pytest.approx(sk.top_k_accuracy_score(truth, logits, k=5, labels=labels))
    assert ours["macro_f1"] == pytest.approx(sk.f1_score(truth, guess, labels=np.unique(truth), average="macro"))
    matrix = metrics.confusion(truth, guess, classes)
    assert (matrix == sk.confusion_matrix(truth, guess, labels=labels)).all()
    table = metrics.per_country(matrix, labels).sort_index().fillna(0)
    expected = sk.precision_recall_fscore_support(truth, guess, labels=labels, zero_division=0)
    np.testing.assert_allclose(table[["precision", "accuracy", "f1", "support"]].T, expected, atol=1e-4)


def test_a_perfect_score_on_few_photos_still_has_a_margin():
    truth = np.arange(20) % 4
    scores = metrics.score(np.eye(4)[truth], truth)
    assert scores["top1_interval"] == pytest.approx([0.839, 1], abs=1e-3)
    assert scores["macro_f1_interval"][0] < 0.9
    assert metrics.paired_gain(truth >= 0, truth >= 0)[1][0] < -0.05


def test_the_temperature_undoes_overconfidence():
    logits, truth = outputs(np.random.default_rng(0), 5000)
    temperature = calibration.fit_temperature(2.5 * logits, truth)
    assert temperature == pytest.approx(2.5, rel=0.05)
    right = logits.argmax(1) == truth
    assert calibration.calibration_error(calibration.top_probability(2.5 * logits), right) > 0.1
    assert calibration.calibration_error(calibration.top_probability(2.5 * logits / temperature), right) < 0.03


def test_a_few_lucky_photos_do_not_promise_certainty():
    logits = 3 * np.eye(4)
    assert calibration.top_probability(logits / calibration.fit_temperature(logits, np.arange(4))).max() < 0.9


def record_of(logits, truth):
    top = calibration.top_probability(logits).tolist()
    return calibration.Record(top, top, (logits.argmax(1) == truth).tolist())


@pytest.mark.parametrize(("overconfidence", "photos"), [(1, 1700), (3, 1700), (1, 400), (0.5, 400)])
def test_the_promise_holds_over_random_draws(overconfidence, photos):
    rng = np.random.default_rng(0)
    logits, truth = outputs(rng, 40_000)
    score, wrong = calibration.top_probability(overconfidence * logits), logits.argmax(1) != truth
    broken, answered = [], []
    for _ in range(300):
        rows = rng.choice(len(truth), photos, replace=False)
        given = score >= record_of(overconfidence * logits[rows], truth[rows]).threshold(0.1)
        broken.append(given.any() and wrong[given].mean() > 0.1)
        answered.append(given.mean())
    assert np.mean(broken) <= 0.1
    if (overconfidence, photos) == (1, 1700):
        assert np.mean(answered) > 0.25  # knowing every label, 0.33 could be answered


def test_a_short_list_holds_the_truth_nine_times_in_ten():
    logits, truth = outputs(np.random.default_rng(0), 4000)
    lists = [Decision([], chances, "unsure").short_list for chances in softmax(logits, axis=1)]
    assert 0.9 <= np.mean([country in own for country, own in zip(truth, lists, strict=True)]) < 0.97


def test_22_right_answers_are_the_fewest_that_certify_a_tenth():
    few, enough = (calibration.Record([0.9] * count, [0.9] * count, [True] * count) for count in (21, 22))
    assert (few.threshold(0.1), few.smallest_budget(), enough.threshold(0.1)) == (np.inf, 0.11, 0.9)


@given(st.integers(0, 999), st.integers(5, 600))
def test_a_stricter_budget_never_answers_more_and_the_smallest_is_true(seed, photos):
    record = record_of(*outputs(np.random.default_rng(seed), photos))
    thresholds = [record.threshold(percent / 100) for percent in range(1, 100)]
    assert thresholds == sorted(thresholds, reverse=True)
    certifiable = [percent / 100 for percent, threshold in enumerate(thresholds, 1) if threshold < np.inf]
    assert record.smallest_budget() == min(certifiable, default=None)


def test_the_estimate_of_more_photos_is_about_right():
    rng = np.random.default_rng(0)
    small = [record_of(*outputs(rng, 60)) for _ in range(60)]
    times = [record.growth_needed(0.1) for record in small if record.threshold(0.1) == np.inf]
    grown = [record_of(*outputs(rng, round(60 * factor))) for factor in times if factor]
    assert len(grown) > 30
    assert np.mean([record.threshold(0.1) < np.inf for record in grown]) > 0.4


def test_small_countries_count_against_the_budget_and_are_reported_apart(work, tiny):
    cs.finetune(cs.Config(work=work, name="without", learn_small=False, epochs=1))
    learnt, without = (cs.load(work / run).info for run in ("fast", "without"))
    assert (learnt.labels.small, without.labels.small) == (2, 0)
    val = cs.split(cs.Config(work=work)).made.query("split == 'val'")
    assert len(without.judge.record.right) == val.group.nunique() > val.query("not small").group.nunique()
    assert not without.judge.record.right[-1]
    metrics = cs.evaluate(cs.Config(work=work)).metrics
    assert (metrics["photos"], metrics["countries"], metrics["small"]["photos"]) == (16, 4, 1)


def test_a_cascade_shares_the_error_rate():
    truth, val, weight = np.zeros(10, int), np.ones(10, bool), np.full(10, 0.1)
    first = np.array([0, 0, 1, 0, 1, 1, 1, 1, 1, 1]), -np.arange(10.0)
    second = np.array([1, 1, 1, 1, 1, 1, 1, 0, 1, 0]), np.arange(10.0)
    assert unknown.answer([first], truth, weight, val, 0.21).tolist() == [0, 0, 1, 0, 1, -1, -1, -1, -1, -1]
    assert unknown.answer([first, second], truth, weight, val, 0.21).tolist() == [0, 0, 1, 0, -1, -1, -1, 0, 1, 0]


def test_a_head_wins_only_by_a_clear_gain():
    recalls = pd.DataFrame({"1% error": [10, 14, 12]}, ["softmax", "lucky", "steady"])
    margins = pd.DataFrame({"1% error": [0, 3, 1]}, recalls.index)
    assert "“steady” knows best what it doesn't know: it beats plain softmax by +2.0 ± 1.0" in unknown.conclusion(
        recalls, margins
    )
    assert "no head clearly beats plain softmax: the nearest is “lucky”" in unknown.conclusion(recalls, 2 * margins)


def test_no_threshold_admits_what_is_no_street():
    assert calibration.Record([-1] + [0.9] * 99, [0.9] * 100, [True] * 100).threshold(0.5) == 0.9
    assert calibration.Record([-1] * 99, [0.9] * 99, [True] * 99).threshold(0.5) == np.inf
