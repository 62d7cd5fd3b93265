import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk

import countrysense as cs
from countrysense import unknown
from countrysense.model import trust
from countrysense.results import metrics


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
    assert ours["macro_f1"] == pytest.approx(sk.f1_score(truth, guess, average="macro"))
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
    temperature = trust.fit_temperature(2.5 * logits, truth)
    assert temperature == pytest.approx(2.5, rel=0.05)
    right = logits.argmax(1) == truth
    assert trust.calibration_error(trust.top_probability(2.5 * logits), right) > 0.1
    assert trust.calibration_error(trust.top_probability(2.5 * logits / temperature), right) < 0.03


def test_a_few_lucky_photos_do_not_promise_certainty():
    logits = 3 * np.eye(4)
    assert trust.top_probability(logits / trust.fit_temperature(logits, np.arange(4))).max() < 0.9


@pytest.mark.parametrize("overconfidence", [1, 3])
def test_the_promise_holds_over_random_draws(overconfidence):
    rng = np.random.default_rng(0)
    logits, truth = outputs(rng, 40_000)
    chances, role = softmax(overconfidence * logits, axis=1), np.array(["tune", "certify"] * 1700)
    score, wrong, broken, answered, covered = chances.max(1), logits.argmax(1) != truth, [], [], []
    for _ in range(200):
        rows = rng.choice(len(truth), 3400, replace=False)
        record = trust.record(score[rows], chances[rows], truth[rows], role)
        given = score >= (threshold := record.threshold(0.1) or 2)
        broken.append(given.any() and wrong[given].mean() > 0.1)
        answered.append(given.mean())
        covered.append(
            trust.short_list(chances[~given], record.floor(threshold))[np.arange((~given).sum()), truth[~given]].mean()
        )
    assert np.mean(broken) <= 0.1
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)
    assert np.mean(answered) > 0.2  # knowing every label, 0.33 could be answered


def test_22_right_answers_are_the_fewest_that_certify_a_tenth():
    tune = [[0.9, 0.9, 0.9]] * 5
    assert trust.Record(tune, [[0.95, 1]] * 21).threshold(0.1) is None
    assert trust.Record(tune, [[0.95, 1]] * 22).threshold(0.1) == 0.9


def test_unseen_countries_choose_the_score_only_on_clear_evidence():
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=200)
    known = 2 * np.eye(10)[truth] + 0.2 * rng.normal(size=(200, 10))
    assert trust.choose_score(known, truth, 3 * rng.normal(size=(200, 10))) == "top_share"
    assert trust.choose_score(known, truth, 3 * rng.normal(size=(5, 10))) == "top_probability"
    assert trust.choose_score(known, truth, known / 2) == "top_probability"


def test_small_countries_choose_or_report_never_both(trained):
    (chooser,) = cs.load(trained).model.card.about["score_chosen_with"]
    assert cs.evaluate(cs.Config(work=trained)).metrics["unseen_photos"] == {"Andorra": 9, "Malta": 4}[chooser]


def test_a_cascade_shares_the_error_rate():
    truth, val, weight = np.zeros(10, int), np.ones(10, bool), np.full(10, 0.1)
    first = np.array([0, 0, 1, 0, 1, 1, 1, 1, 1, 1]), -np.arange(10.0)
    second = np.array([1, 1, 1, 1, 1, 1, 1, 0, 1, 0]), np.arange(10.0)
    assert unknown.answer([first], truth, weight, val, 0.21).tolist() == [0, 0, 1, 0, 1, -1, -1, -1, -1, -1]
    assert unknown.answer([first, second], truth, weight, val, 0.21).tolist() == [0, 0, 1, 0, -1, -1, -1, 0, 1, 0]


def test_no_threshold_admits_what_is_no_street():
    assert trust.Record([[-1, 0.9, 0.9]] + [[0.9, 0.9, 0.9]] * 5, [[0.95, 1]] * 99).threshold(0.1) == 0
