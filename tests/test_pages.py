import pytest
from axe_playwright_python.sync_playwright import Axe

import countrysense as cs
from countrysense import notebook

pytestmark = pytest.mark.slow


def test_the_game_keeps_score(browser, trained):
    game, page = notebook.Game(cs.Config(work=trained)), browser.new_page()
    page.set_content(game._repr_html_())
    for i, turn in enumerate(game.rounds):
        choice = turn["truth"] if i < 3 else next(option for option in turn["options"] if option != turn["truth"])
        page.locator("section").nth(i).get_by_role("button", name=choice).click()
        assert (
            page.get_by_role("status")
            .filter(has_text="It is")
            .inner_text()
            .startswith("✓ Right" if i < 3 else "✗ Wrong")
        )
        assert page.locator("output").bounding_box()["y"] < 100
        if i < 4:
            page.get_by_role("button", name="Next photo").click()
    model = sum(turn["guess"] == turn["truth"] for turn in game.rounds)
    end = "A draw." if model == 3 else "You win!" if model < 3 else "The model wins."
    assert page.locator("output").inner_text() == f"You 3, the model {model}. {end}"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_report_fits_a_phone_and_is_accessible(browser, trained, scheme):
    page = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme=scheme)
    page.goto((trained / "fast/report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    shrunk = page.locator("img.chart").evaluate_all(
        "all => all.map(chart => chart.width / chart.getAttribute('width'))"
    )
    assert len(shrunk) == 4
    assert min(shrunk) > 0.6  # so 10-point text is 8 px or more
    is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"
    assert is_dark == (scheme == "dark")
    assert [v["id"] for v in Axe().run(page).response["violations"] if v["impact"] in ("serious", "critical")] == []
