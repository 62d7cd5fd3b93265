"""What the notebooks need beyond the stages: forms, Drive, uploads and the game."""

import ast
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .config import SETTINGS, Config, default_work
from .console import UserError
from .data import photo
from .results.summary import render
from .stages import evaluate, opened
from .workdir import write

UNTOUCHED = ("", "as saved")


def on_colab() -> bool:
    return "google.colab" in sys.modules


def settings(home: Path, work: str = "", more: str = "", needs_gpu: bool = False, **form: Any) -> Config:
    """The Config that a form describes. An untouched field keeps what was saved, the work folder included."""
    try:
        call: Any = ast.parse(f"f({more})", mode="eval").body
        extra = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        if call.args:
            raise ValueError
    except (SyntaxError, ValueError, AttributeError) as error:
        raise UserError(f'Write more settings as epochs=2, backbone="ViT-B-32", not as {more}') from error
    given = {
        name: _typed(name, str(value).strip()) for name, value in form.items() if str(value).strip() not in UNTOUCHED
    }
    last = home / ".countrysense-last-work"
    folder = work.strip() or (last.read_text("utf-8") if last.exists() else default_work(None))
    if not work.strip() and "source" in given and folder in (default_work(None), default_work("demo")):
        folder = default_work(given["source"])
    cfg = Config(**{"work": home / Path(folder).expanduser(), **given, **extra})
    write(last, folder.encode())
    if needs_gpu:
        import torch

        if not torch.cuda.is_available():
            print(
                "There is no GPU, so real photos will take hours instead of minutes. On Colab, choose "
                "Runtime > Change runtime type > T4 GPU, and then Runtime > Run all. Finished work is kept."
            )
    return cfg


def _typed(name: str, text: str) -> Any:
    kind = type(SETTINGS[name].default)
    try:
        return text.split(",") if kind is tuple else kind(text)
    except ValueError:
        return text  # Config says what is wrong with it


def finish(home: Path) -> None:
    """Wait until Drive has everything, and mount it again so that cells can be rerun."""
    if on_colab() and home.parent.name != "MyDrive":
        print(f"The work is in {home}, and goes when this runtime does. Download what you want to keep.")
        return
    if on_colab():
        drive = sys.modules["google.colab"].drive
        drive.flush_and_unmount()
        drive.mount(str(home.parents[1]))
    print(f"Everything is saved under {home}.")


def choose_photo(path: str, cfg: Config) -> Any:
    """The named photo; else, on Colab, an upload; else one from the test split."""
    if path.strip():
        return path.strip()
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
