"""A page to drop photos on. It listens on this machine only, sends no analytics, and keeps no photos."""

import base64
import html
import os
import tempfile
from pathlib import Path
from typing import Any

from ..console import UserError
from ..data.photo import MAX_BYTES
from ..loader import load
from . import needs

MOST_VIEWS = 12
WORDS = {
    "en": {
        "intro": "Drop or paste a photo here, or several views of one spot. No photo is kept.",
        "signs": "Read the signs",
        "nothing": "Add a photo first.",
        "too_many": f"Give at most {MOST_VIEWS} views of one spot.",
        "evidence": "The likeliest countries, their map, and the parts of the photo that spoke for the first",
    },
    "et": {
        "intro": "Lohista või kleebi siia foto või mitu vaadet ühest kohast. Fotosid ei säilitata.",
        "signs": "Loe ka silte",
        "nothing": "Lisa kõigepealt foto.",
        "too_many": f"Lisa ühest kohast kuni {MOST_VIEWS} vaadet.",
        "evidence": "Tõenäolisimad riigid, nende kaart ja foto osad, mis toetasid esimest pakkumist",
    },
}


def answer(model: Any, paths: list[str], lang: str, signs: bool) -> str:
    """As HTML, with the figure inside it, so that no file is left behind."""
    words = WORDS[lang]
    if not 0 < len(paths) <= MOST_VIEWS:
        return f"<p role='alert'>{words['too_many' if paths else 'nothing']}</p>"
    try:
        result = model.explain(paths, lang=lang, together=len(paths) > 1, signs=signs)
    except UserError as error:
        message = str(error)
        for path in paths:
            message = message.replace(path, Path(path).name)
        return f"<p role='alert'>{html.escape(message)}</p>"
    figure = base64.b64encode(result.figure).decode()
    return (
        f"<h2>{html.escape(result.verdict)}</h2><p>{html.escape(result.details)}</p>"
        f"<img alt='{words['evidence']}' style='max-width: 100%' src='data:image/png;base64,{figure}'>"
    )


def launch(model: Any = None, lang: str = "en", port: int | None = None, share: bool = False) -> Any:
    """`model` is a loaded one, or what `cs.load` takes. With `share`, anyone who has the link can use the page."""
    needs("The app", "app", "gradio")
    uploads = tempfile.TemporaryDirectory(prefix="countrysense-")  # it goes when Python ends
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_RUN_HISTORY="False", GRADIO_TEMP_DIR=uploads.name)
    import gradio as gr

    predictor = model if hasattr(model, "explain") else load(model)
    if share:  # the evidence would show visitors the owner's training photos, and the name of their folder
        predictor.make_public()

    def guess(message: dict[str, Any], lang: str, signs: bool) -> tuple[str, None]:
        try:
            return answer(predictor, message["files"], lang, signs), None
        finally:
            for path in message["files"]:
                if Path(path).resolve().is_relative_to(Path(uploads.name).resolve()):
                    Path(path).unlink(missing_ok=True)

    def reword(lang: str) -> list[Any]:
        return [gr.update(placeholder=WORDS[lang]["intro"]), gr.update(label=WORDS[lang]["signs"])]

    with gr.Blocks(title="CountrySense", analytics_enabled=False, delete_cache=(600, 600)) as page:
        gr.Markdown("# CountrySense")
        photos = gr.MultimodalTextbox(file_count="multiple", placeholder=WORDS[lang]["intro"], show_label=False)
        with gr.Row():
            language = gr.Radio([("English", "en"), ("Eesti keel", "et")], value=lang, show_label=False)
            signs = gr.Checkbox(label=WORDS[lang]["signs"])
        shown = gr.HTML()
        photos.submit(guess, [photos, language, signs], [shown, photos])
        language.change(reword, language, [photos, signs])
    page.uploads = uploads
    try:
        page.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=share,
            prevent_thread_lock=True,
            max_file_size=MAX_BYTES,
            enable_monitoring=False,
            footer_links=[],
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # fetch no fonts
        )
    except OSError as error:
        raise UserError(f"The app cannot listen on port {port or 7860}: another program may be using it.") from error
    return page
