import json
import re
from dataclasses import asdict

import numpy as np
import pytest
import torch
from axe_playwright_python.sync_playwright import Axe
from helpers import ROOT, put, saved, scene
from PIL import Image, ImageFilter
from playwright.sync_api import expect

import countrysense as cs
from countrysense import config
from countrysense.data import thumbs
from countrysense.model import backbone, views
from countrysense.model.labels import Labels
from countrysense.model.network import Network
from explainer import build, scenes, small

pytestmark = pytest.mark.slow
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
        if options.get("java_script_enabled", True):
            expect(page.locator("#guess[data-logits]")).to_be_visible()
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
    assert len(page.encode()) < 2_000_000
    monkeypatch.setattr(config.SETTINGS["min_sharpness"], "default", 31.5)
    assert "teravus on alla 31,5" in build.render()


def test_the_run_used_todays_recipe_and_the_real_backbone():
    assert RUN["metrics"]["settings"].items() >= cs.Config().sized(RUN["photos"]["train"]).of(*config.TRAINING).items()
    assert RUN["shape"] == json.loads(json.dumps(asdict(backbone.load(cs.Config.backbone, torch.device("cpu")).shape)))


def test_the_blocks_slider_counts_the_real_parameters(visit):
    page, vit = visit(), backbone.load(cs.Config.backbone, torch.device("cpu"))
    for blocks in (4, 1, 12):
        page.fill("#opened", str(blocks))
        network = Network(vit, blocks, Labels([name for name, _ in RUN["countries"]], []))
        count = sum(p.numel() for p in network.parameters() if p.requires_grad)
        expect(page.locator("#blocks .result")).to_contain_text(f"Õpib {count:,} p".replace(",", " "))
        assert page.locator(".tower .open").count() == blocks + 1


def build_scene(page, scene):
    for name, value in scene._asdict().items():
        page.locator(f"[name={name}][value={value}]").dispatch_event("click")


@torch.no_grad()
def test_the_page_computes_torchs_logits_and_answers_only_a_real_country(visit):
    page, network = visit(), small.load()
    for own in scenes.SCENES:
        build_scene(page, own)
        expected = network(small.as_input(Image.open(small.DATA / f"scenes/{own.key}.webp")))[0]
        assert json.loads(page.get_attribute("#guess", "data-logits")) == pytest.approx(expected.tolist(), abs=1e-3)
        verdict = page.inner_text("#guess .result")
        if own.target().max() == 1:
            country = own.target().argmax()
            assert verdict == f"See on {scenes.COUNTRIES[country]}."
            assert page.locator("#mirror .result").last.inner_text() == f"See on {scenes.COUNTRIES[country ^ 1]}."
        else:
            assert verdict.startswith("Ei tea"), own


def test_covering_patches_matters_and_a_block_shows_the_scenes_numbers(visit):
    page = visit()
    page.get_by_role("button", name="Kata taevas").click()
    expect(page.locator("#cover .result")).to_have_text("Kaetud lappe: 16. See on Kuusemaa.")
    page.get_by_role("button", name="Kata märk ja puud").click()
    expect(page.locator("#cover .result")).not_to_contain_text("See on Kuusemaa")
    page.locator("#cover svg").press("Space")
    expect(page.locator("#cover .result")).to_contain_text("Kaetud lappe: 23.")

    def steps():
        texts = page.locator("#diagram details").first.locator("samp").all_inner_texts()
        return np.array([text.replace(",", ".").replace("−", "-").split("; ")[:3] for text in texts], float)

    first = steps()
    assert first[3] == pytest.approx(first[0] + first[2], abs=0.016)
    assert first[6] == pytest.approx(first[3] + first[5], abs=0.016)
    page.locator("#diagram .another").click()
    assert (steps() != first).any()


def test_the_query_is_dragged_or_typed_and_attends_as_torch_does(visit):
    page = visit()
    page.locator(".handle circle").last.hover()
    box = page.locator("#byhand svg").bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 1.4 / 6.8, box["y"] + box["height"] * 2.4 / 6.8)
    page.mouse.up()
    page.locator("#qy").press("ArrowRight")
    assert (page.input_value("#qx"), page.input_value("#qy")) == ("-2", "1.1")
    query, keys, values = torch.tensor([[-2, 1.1]]), torch.tensor([[2.0, 1], [-2, 1], [0, -2]]), torch.eye(3)[:, :2]
    mixed = torch.nn.functional.scaled_dot_product_attention(query, keys, values)[0]
    expect(page.locator(".mixed")).to_have_text(f"{mixed[0]:.2f}; {mixed[1]:.2f}".replace(".", ","))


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


def test_a_dropped_photo_is_cut_as_the_package_cuts_it(visit):
    page = visit()
    script = "bytes => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], 'a')); return t }"
    for size in ((900, 224), (240, 224), (224, 300)):
        photo = list(saved(scene("Aridia", 0).resize(size)))
        page.dispatch_event("#patches", "drop", {"dataTransfer": page.evaluate_handle(script, photo)})
        expect(page.locator("#patches .squares canvas")).to_have_count(len(views.boxes(*size, 2)))


def test_a_chosen_patch_stays_when_the_mouse_moves_on_or_a_finger_scrolls(visit):
    page = visit(has_touch=True)
    grid, result = page.locator("#attention svg").first, page.locator("#attention .result")
    grid.click(position={"x": 3, "y": 3})
    grid.hover(position={"x": 90, "y": 90})
    box, touch = grid.bounding_box(), page.context.new_cdp_session(page)
    for kind, up in (("touchStart", 0), ("touchMove", 40), ("touchMove", 80), ("touchEnd", None)):
        points = [] if up is None else [{"x": box["x"] + 100, "y": box["y"] + 120 - up}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(result).to_contain_text("Vaataja: lapp reas 1, veerus 1")
    page.wait_for_timeout(600)  # a tap during the scroll's glide would only stop it
    grid.tap(position={"x": 3, "y": box["height"] - 3})
    grid.press("ArrowRight")
    before = grid.inner_html()
    page.locator("#block").press("Home")
    expect(result).to_contain_text("Plokk 1. Vaataja: lapp reas 8, veerus 2")
    assert len({before, *(head.inner_html() for head in page.locator("#attention svg").all())}) == 4
    page.locator("#attention .cls").press("Enter")
    expect(result).to_contain_text("Vaataja: CLS")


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
    for row in range(len(matrix)):
        page.select_option("#country", str(row))
        shares = [int(text[:-1]) for text in page.locator("#confusion .bars li:visible b").all_inner_texts()]
        assert sum(shares) == pytest.approx(100, abs=3)
    names = page.locator("#country option").all_inner_texts()
    assert names == page.evaluate("names => names.toSorted(new Intl.Collator('et').compare)", names)

    answered, wrong = RUN["metrics"]["answered"], f"{RUN['metrics']['wrong_answers']:.1%}".replace(".", ",")
    expect(page.locator("#threshold .result")).to_have_text(
        f"Vastuse saab {answered:.0%} fotodest. Vastuste seas on valesid {wrong}."
    )
    page.locator("#cut").press("End")
    expect(page.locator("#threshold .result")).to_contain_text("ei anna ühegi foto kohta vastust")


def test_print_keeps_the_inputs_beside_their_results(visit):
    page = visit()
    page.emulate_media(media="print")
    assert page.locator("#guess label:visible").all_inner_texts() == [
        " paremal",
        " valge",
        " sinine",
        " kuused",
        " peegelda",
    ]
    assert page.locator("[type=range]:visible").count() == page.locator("[type=range]").count()
    assert page.locator("button:visible").count() == 0


@pytest.mark.parametrize(("width", "scheme"), [(375, "light"), (1100, "dark")])
def test_it_fits_and_is_accessible(visit, width, scheme):
    page = visit(width, color_scheme=scheme, bypass_csp=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [v["id"] for v in Axe().run(page).response["violations"] if v["impact"] in ("serious", "critical")] == []


def test_it_reads_without_javascript(visit):
    plain, live = visit(java_script_enabled=False), visit()
    assert plain.locator("input:visible, button:visible, select:visible").count() == 0
    for figure in ("#guess", "#byhand", "#softmax", "#blocks", "#confusion", "#threshold"):
        assert plain.locator(f"{figure} .result").inner_text() == live.locator(f"{figure} .result").inner_text()
    assert all(plain.locator(link.get_attribute("href")).count() for link in plain.locator("a").all())
    prose = plain.inner_text("body").replace(plain.inner_text("pre"), "")
    assert re.findall(r"\d\.\d+(?![.\d])", re.sub(r"\d\d\.\d\d\.\d{4}", "", prose)) == []
