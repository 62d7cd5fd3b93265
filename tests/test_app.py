import os
from pathlib import Path

import pytest
from helpers import put, saved, scene
from playwright.sync_api import expect

import countrysense as cs
from countrysense.extras import app

pytestmark = pytest.mark.slow
PASTE = """bytes => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], 'pasted.png', {type: 'image/png'}));
    document.querySelector('textarea').dispatchEvent(new ClipboardEvent('paste', {clipboardData: data, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def served(trained):
    page = app.launch(trained)
    yield page
    page.close()


@pytest.fixture
def page(served, browser):
    page, elsewhere = browser.new_page(), []

    def only_here(route):
        if route.request.url.startswith(served.local_url):
            return route.continue_()
        elsewhere.append(route.request.url)
        return route.abort()

    page.route("**/*", only_here)
    page.goto(served.local_url)
    expect(page.locator("textarea")).to_be_visible(timeout=60_000)
    yield page
    page.close()
    assert elsewhere == []


def give(page, *paths):
    page.set_input_files("[type=file]", paths)
    expect(page.locator(".thumbnail-wrapper")).to_have_count(len(paths))
    page.locator("textarea").press("Enter")


def test_a_photo_gets_its_answer_and_evidence_and_is_not_kept(served, page, trained):
    photo = put("street.jpg", scene("Aridia", 70))
    give(page, photo)
    expect(page.locator("h2")).to_have_text(cs.load(trained).predict(photo).verdict, timeout=60_000)
    assert page.locator("img[src^='data:image/png']").evaluate("image => image.naturalWidth") == 1000
    assert served.server_name == "127.0.0.1"
    assert served.share_url is None
    assert not [path for path in Path(os.environ["GRADIO_TEMP_DIR"]).rglob("*") if path.is_file()]
    assert photo.exists()


def test_several_views_one_of_them_pasted_in_estonian(page, trained):
    views = [put(f"{seed}.png", saved(scene("Borealia", seed), "PNG")) for seed in (70, 71)]
    page.get_by_label("Eesti keel").check()
    expect(page.get_by_label("Loe ka silte")).to_be_visible()
    page.evaluate(PASTE, list(views[0].read_bytes()))
    expect(page.locator(".thumbnail-wrapper")).to_have_count(1)
    page.set_input_files("[type=file]", views[1])
    expect(page.locator(".thumbnail-wrapper")).to_have_count(2)
    page.locator("textarea").press("Enter")
    expected = cs.load(trained).predict(views, lang="et", together=True)
    expect(page.locator("h2 + p")).to_have_text(expected.details, timeout=60_000)


def test_a_bad_file_gets_a_message(page):
    give(page, put("notes.jpg", b"not a picture"))
    expect(page.get_by_role("alert").filter(has_text="notes.jpg: Cannot read it")).to_be_visible(timeout=60_000)


def test_a_name_stays_text(trained):
    assert "&lt;b&gt;.jpg" in app.answer(cs.load(trained), [str(put("<b>.jpg", b"x"))], "en", False)


def test_a_public_page_shows_nothing_of_the_owners(trained):
    model = cs.load(trained)
    model.make_public()
    result = model.explain(scene("Aridia", 70))
    assert str(trained.parent) not in result.model
    assert model._training_photos is None
