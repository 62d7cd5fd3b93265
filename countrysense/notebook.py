"""What the notebooks need beyond the stages: forms, Drive, uploads and the game."""

import ast
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .config import NAMED_SOURCES, Config, default_work
from .console import UserError
from .data import photo
from .results.summary import render
from .stages import evaluate, opened
from .workdir import write

UNTOUCHED = ("", "as saved")


def on_colab() -> bool:
    return "google.colab" in sys.modules


def settings(home: Path, work: str = "", more: str = "", needs_gpu: bool = False, **form: str) -> Config:
    """The Config that a form describes. An untouched field keeps what was saved, the work folder included."""
    try:
        call: Any = ast.parse(f"f({more})", mode="eval").body
        extra = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        if call.args:
            raise ValueError
    except (SyntaxError, ValueError, AttributeError) as error:
        raise UserError(f'Write more settings as epochs=2, regions=True, backbone="ViT-B-32", not as {more}') from error
    given: dict[str, Any] = {name: _bare(text) for name, text in form.items() if _bare(text) not in UNTOUCHED}
    if given.get("keep_countries", "").lower() == "none":
        given["keep_countries"] = ()
    source = given.get("source", "demo")
    if source not in NAMED_SOURCES and (home / source).exists() and not os.path.exists(source):
        given["source"] = str(home / source)
    last, work = home / ".countrysense-last-work", _bare(work)
    folder = work or (last.read_text("utf-8") if last.exists() else default_work(None))
    if not work and "source" in given and folder in (default_work(None), default_work("demo")):
        folder = default_work(given["source"])
    cfg = Config(**{"work": home / Path(folder).expanduser(), **given, **extra})
    write(last, folder.encode())
    print(f"Work folder: {cfg.work}" + f" (new, for the source {cfg.source})" * (not os.path.exists(cfg.work)))
    if needs_gpu:
        import torch

        if not torch.cuda.is_available():
            print(
                "There is no GPU, so real photos will take hours instead of minutes. On Colab, choose "
                "Runtime > Change runtime type > T4 GPU, and then Runtime > Run all. Finished work is kept."
            )
    return cfg


def _bare(text: str) -> str:
    """A copied path often comes in quotes."""
    return text.strip().strip("\"'")


def finish(home: Path, cfg: Config) -> None:
    """Wait until Drive has everything, and mount it again so that cells can be rerun."""
    mount = home.parents[1] if on_colab() and home.parent.name == "MyDrive" else None
    if mount:
        sys.modules["google.colab"].drive.flush_and_unmount()
        sys.modules["google.colab"].drive.mount(str(mount))
    if on_colab() and not (mount and Path(cfg.work).is_relative_to(mount)):
        print(f"The work is in {cfg.work}, and goes when this runtime does. Download what you want to keep.")
    else:
        print(f"Everything is saved in {cfg.work}.")


def choose_photo(path: str, cfg: Config) -> Any:
    """The named photo; else, on Colab, an upload; else one from the test split."""
    if _bare(path):
        return _bare(path)
    if on_colab() and (uploaded := sys.modules["google.colab"].files.upload()):
        return next(iter(uploaded))
    with opened(cfg) as data:
        row = data.photos[data.photos.split == "test"].sample(1)
        print(f"A test photo from {row.country.iloc[0]}:")
        return next(data.thumbs.images(row.id))


class Game:
    """You against the model, on test photos. Both choose from the same few countries."""

    def __init__(self, cfg: Config, rounds: int = 5, choices: int = 4) -> None:
        chances, rng = evaluate(cfg).chances, np.random.default_rng()
        self.rounds = []
        with opened(cfg) as data:
            for row in data.photos[data.photos.id.isin(chances.index)].sample(min(rounds, len(chances))).itertuples():
                others = rng.permutation(chances.columns.drop(row.country))[: choices - 1]
                options = sorted([row.country, *others])
                picture = photo.encode(next(data.thumbs.images([row.id])))
                guess = chances.loc[row.id, options].idxmax()
                self.rounds.append({"photo": picture, "options": options, "truth": row.country, "guess": guess})

    def _repr_html_(self) -> str:
        return render("game.html", rounds=self.rounds)
