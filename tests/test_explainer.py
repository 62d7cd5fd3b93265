import json
import re
from dataclasses import asdict

import numpy as np
import pytest
import torch
from axe_playwright_python.sync_playwright import Axe
from countrysense.model.head import Classifier
from helpers import ROOT, put, saved, scene
from PIL import ImageFilter
from playwright.sync_api import expect

import countrysense as cs
from countrysense import config
from countrysense.data import thumbs
from countrysense.model import backbone
from explainer import build

RUN = json.loads((ROOT / "explainer/data/run.json").read_bytes())


@pytest.fixture
def visit(browser):
    faults, pages = [], []

    def visit(width=1100, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(("data:", "blob:", build.PAGE.as_uri())) or faults.append(r.url))
        page.goto(build.PAGE.as_uri())
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


def test_the_page_shows_the_codes_settings(monkeypatch):
    page = build.PAGE.read_text("utf-8")
    up_to_date = build.render() == page
    assert up_to_date, "run python -m explainer.build"
    assert len(page.encode()) < 1_500_000
    monkeypatch.setattr(config.SETTINGS["min_sharpness"], "default", 31.5)
    assert "teravus on alla 31,5" in build.render()


def test_the_run_used_todays_recipe_and_the_real_backbone():
    assert RUN["about"]["settings"] == cs.Config().sized(RUN["photos"]["train"]).of("labels", "probe", "finetune")
    assert RUN["shape"] == json.loads(json.dumps(asdict(backbone.load(cs.Config.backbone, torch.device("cpu")).shape)))


def test_the_blocks_slider_counts_the_real_parameters(visit):
    page, vit = visit(), backbone.load(cs.Config.backbone, torch.device("cpu"))
    for blocks in (4, 1, 12):
        page.fill("#opened", str(blocks))
        count = sum(p.numel() for p in Classifier(vit, blocks, len(RUN["countries"])).parameters())
        expect(page.locator("#blocks .result")).to_contain_text(f"Õpib {count:,} p".replace(",", " "))
        assert page.locator(".tower .open").count() == blocks + 1


def test_each_scene_has_its_prediction(visit):
    page = visit()
    for key, (result, _) in RUN["scenes"].items():
        page.check(f"[value={key}]")
        expect(page.locator("#guess .bars li").first).to_have_text(f"{result['top'][0][0]}{result['top'][0][1]:.0%}")
        expect(page.locator("#guess .result")).to_have_text(result["verdict"])


def test_the_cleaning_sliders_measure_as_the_package_does(visit):
    page, image = visit(), scene("Palmera", 5)
    page.set_input_files("#cleaning [type=file]", put("own.png", saved(image, "PNG")))
    expect(page.locator("#cleaning small")).to_have_text("sinu foto")
    for sigma in (0, 2):
        page.fill("#blur", str(sigma))
        facts = thumbs.measure(saved(image.filter(ImageFilter.GaussianBlur(sigma)), "PNG"), 224)[1]
        assert [float(text) for text in page.locator("#cleaning dd").all_inner_texts()] == pytest.approx(
            facts[3:5], rel=0.04
        )
    for blur, light, verdict in ((0, 0, "alles"), (6, 0, "udune"), (0, -94, "liiga tume"), (0, 94, "liiga hele")):
        page.fill("#blur", str(blur))
        page.fill("#light", str(light))
        expect(page.locator("#cleaning .result")).to_contain_text(verdict)
    page.set_input_files("#cleaning [type=file]", put("notes.png", b"text"))
    expect(page.locator("#cleaning [role=status]")).to_contain_text("ei oska")


def test_patches_mirroring_and_a_dropped_photo(visit):
    page = visit()
    page.fill("#kept", "25")
    expect(page.locator("#patches .result")).to_have_text("Mudel näeb 49 lappi.")
    page.get_by_label("Peegelda").check()
    expect(page.locator("#mirror .result")).to_contain_text("paremal")
    expect(page.locator("#mirror canvas")).to_have_css("transform", "matrix(-1, 0, 0, 1, 0, 0)")
    script = "bytes => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], 'a')); return t }"
    for figure in ("#patches", "#mirror"):
        page.dispatch_event(
            figure, "drop", {"dataTransfer": page.evaluate_handle(script, list(saved(scene("Aridia", 0))))}
        )
        expect(page.locator(f"{figure} small")).to_have_text("sinu foto")
    expect(page.locator("#mirror .bars")).to_be_hidden()


def test_attention_by_mouse_touch_and_keyboard(visit):
    page = visit(has_touch=True)
    grid, result = page.locator("#attention svg"), page.locator("#attention .result")
    grid.hover(position={"x": 3, "y": 3})
    expect(result).to_contain_text("vaatab lapp reas 1, veerus 1")
    grid.tap(position={"x": 3, "y": grid.bounding_box()["height"] - 3})
    grid.press("ArrowRight")
    before = grid.inner_html()
    page.locator("#block").press("Home")
    expect(result).to_contain_text("Plokk 1, vaatab lapp reas 14, veerus 2")
    assert grid.inner_html() != before
    page.locator("#attention button").press("Enter")
    expect(result).to_contain_text("vaatab CLS")


def test_the_loss_is_torchs(visit):
    page, logits = visit(), [1.5, 3, -2, 0]
    for name, value in {**{f"logit{i}": z for i, z in enumerate(logits)}, "temperature": 2, "smoothing": 0.2}.items():
        page.fill(f"#{name}", str(value))
    loss = torch.nn.functional.cross_entropy(torch.tensor([logits]) / 2, torch.tensor([0]), label_smoothing=0.2)
    expect(page.locator(".loss")).to_have_text(f"{loss:.2f}".replace(".", ","))


def test_the_matrix_and_the_threshold_show_the_run(visit):
    page, matrix = visit(), np.array(RUN["confusion"])
    page.select_option("#country", "3")
    expect(page.locator("#confusion .bars b").first).to_have_text(f"{matrix[3].max() / matrix[3].sum():.0%}")
    page.locator("#confusion svg").click(position={"x": 100, "y": 2})
    expect(page.locator("#confusion .result")).to_contain_text(RUN["countries"][0][0])
    page.fill("#cut", "0")
    wrong = f"{1 - RUN['metrics']['top1']:.1%}".replace(".", ",")
    expect(page.locator("#threshold .result")).to_have_text(f"Vastuse saab 100% fotodest. Vastustest on valed {wrong}.")
    page.locator("#cut").press("End")
    expect(page.locator("#threshold .result")).to_contain_text("ei vasta")
    for summary in page.locator("summary").all():
        summary.press("Enter")
    assert page.locator("details[open]").count() == 2


@pytest.mark.parametrize(("width", "scheme"), [(360, "light"), (1100, "dark")])
def test_it_fits_and_is_accessible(visit, width, scheme):
    page = visit(width, color_scheme=scheme, bypass_csp=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [v["id"] for v in Axe().run(page).response["violations"] if v["impact"] in ("serious", "critical")] == []


def test_it_reads_without_javascript(visit):
    plain, live = visit(java_script_enabled=False), visit()
    assert plain.locator("input:visible, button:visible, select:visible").count() == 0
    for figure in ("#guess", "#softmax", "#blocks", "#confusion", "#threshold"):
        assert plain.locator(f"{figure} .result").inner_text() == live.locator(f"{figure} .result").inner_text()
    assert all(plain.locator(link.get_attribute("href")).count() for link in plain.locator("a").all())
    assert re.findall(r"\d\.\d+(?![.\d])", re.sub(r"\d\d\.\d\d\.\d{4}", "", plain.inner_text("body"))) == []
