from pathlib import Path

import matplotlib
import numpy as np
import pytest
from helpers import put, rows, scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageDraw, ImageFont

import countrysense as cs
from countrysense import extras
from countrysense.cli import main
from countrysense.extras import signs
from countrysense.model.labels import Labels
from countrysense.predict.decide import Decision

pytestmark = pytest.mark.slow
FONT = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans-Bold.ttf"), 26)


def with_sign(text, top=150):
    image = scene("Aridia", 0, 448).copy()
    pen = ImageDraw.Draw(image)
    pen.rectangle((60, top - 4, 740, top + 34), "white")
    pen.text((70, top), text, "black", FONT)
    return image


def weights_of(*texts):
    return signs.log_weights([signs.Sign(text, "Latn", None) for text in texts])


@pytest.mark.parametrize(
    ("text", "best", "worse"),
    [
        ("Parkimine keelatud välja arvatud elanikele", "EE", "FI"),
        ("Οδός Πανεπιστημίου", "GR", "TR"),
        ("とまれ 東京駅", "JP", "CN"),
        ("Welcome to New Zealand", "NZ", "AU"),
        ("www.autohaus.at", "AT", "DE"),
        ("Tel +372 512 3456", "EE", "LV"),
    ],
)
def test_each_kind_of_clue_speaks_for_its_country(text, best, worse):
    weights = weights_of(text)
    assert weights[best] > weights[worse] + 1.5


def test_short_words_and_english_count_little():
    def spread(text):
        return np.ptp(list(weights_of(text).values()))

    assert spread("Bar") < 0.3
    assert spread("Please keep the door closed at all times") < 0.6 * spread(
        "Parkimine keelatud välja arvatud elanikele"
    )
    for text in ("www.cartoon.tv", "NO PARKING IN AT", "Long Island", "New Jersey", "New Mexico", "Hauptstr.Nr"):
        assert signs._places(text) == set()


def test_a_sign_is_read_shown_and_moves_the_guess(trained):
    model, image = cs.load(trained), with_sign("Parkimine keelatud välja arvatud elanikele")
    plain, read = (model.explain(image, only=["EE", "MX"], signs=flag) for flag in (False, True))
    assert [sign["language"] for sign in read.signs] == ["Estonian"]
    assert read.marks.speak_for == ["Estonia"]
    (box,) = read.marks.boxes
    assert box[1] < 165 / 448 < box[3]
    odds = [next(e["probability"] / (1 - e["probability"]) for e in r.top if e["code"] == "EE") for r in (plain, read)]
    assert odds[1] > 5 * odds[0]
    assert read.figure != plain.figure


@pytest.mark.parametrize(
    ("text", "top"),
    [
        ("", 150),
        ("© Jaan Tamm Photography", 150),
        ("12.05.2019 Montag", 150),
        ("Keyboard shortcuts", 150),
        ("www.fotografie.de", 424),
    ],
)
def test_a_photo_with_no_sign_gets_the_result_that_it_gets_without_the_flag(trained, text, top):
    model, image = cs.load(trained), with_sign(text, top)
    assert model.predict(image, signs=True) == model.predict(image) | {"signs": []}


@given(st.lists(st.floats(0.01, 1), min_size=3, max_size=3), st.sampled_from([None, "unsure", "unfamiliar"]))
def test_signs_never_make_or_change_an_answer(chances, reason):
    names, clue = ["Estonia", "Latvia", "Peru"], signs.Clue([signs.Sign("Latvia", "Latn", None)])
    before = Decision(names, np.array(chances) / sum(chances), reason)
    after = clue.applied(before, Labels(names, []))
    assert after.chances.sum() == pytest.approx(1)
    assert (after.reason is None) == (reason is None and after.order[0] == before.order[0])


def test_text_from_a_photo_stays_text(trained, capsys):
    photo = put("sign.jpg", with_sign("=HYPERLINK(website) <b>"))
    assert main(["predict", str(photo), "--model", str(trained), "--signs", "--csv", "out.csv"]) == 0
    assert "HYPERLINK" in capsys.readouterr().out
    assert rows("out.csv")[0]["signs"].startswith("'=HYPERLINK")


def test_without_its_libraries_the_flag_says_how_to_get_them(trained, monkeypatch):
    signs._libraries.cache_clear()
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(cs.UserError, match=r'pip install "\.\[signs\]"'):
        cs.load(trained).predict(scene("Aridia", 0), signs=True)
