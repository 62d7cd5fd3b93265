"""What the notebooks need beyond the stages: forms, Drive, uploads and the game."""

import ast
import os
import re
import subprocess
import sys
from importlib import invalidate_caches, metadata
from pathlib import Path
from typing import Any

import numpy as np

from .config import NAMED_SOURCES, SETTINGS, TRAINING
from .console import UserError
from .data import photo
from .report.summary import render
from .runtime import files
from .runtime.settings import NEVER_SAVED, Config, default_work, holds_work, read_saved
from .stages import evaluate, finetune
from .steps import evaluation
from .steps.work import opened

UNTOUCHED = ("", "as saved")
DRIVE_MINUTES = 10


def on_colab() -> bool:
    return "google.colab" in sys.modules


def as_typed(lines: list[str]) -> list[str]:
    """In Jupyter a form's field is a Python string, in which a quotation mark or a Windows path would be an error."""

    def literal(field: re.Match[str]) -> str:
        text = field[2].replace('\\"', '"')
        return f"{field[1]} = {text!r}{field[3]}"

    return [re.sub(r'^(\w+) = "(.*)"(\s+# @param \{type:"string"\})', literal, line) for line in lines]


def take_fields_as_typed() -> None:
    from IPython import get_ipython

    steps = get_ipython().input_transformers_cleanup
    if not on_colab() and as_typed not in steps:  # Colab's forms escape what is typed
        steps.append(as_typed)


def settings(
    home: Path,
    work: str = "",
    more: str = "",
    needs_gpu: bool = False,
    starts: bool = False,
    own_run: str = "",
    **form: str,
) -> Config:
    """The Config that a form describes. An untouched field keeps what was saved, the work folder included.

    Only a notebook that `starts` may begin a new work folder without a source. One with an `own_run` changes
    nothing for the others.
    """
    given: dict[str, Any] = {name: _bare(text) for name, text in form.items() if _bare(text) not in UNTOUCHED}
    if given.get("keep_countries", "").lower() == "none":
        given["keep_countries"] = ()
    given |= _parse(more)
    if given.get("source", "demo") not in NAMED_SOURCES:
        given["source"] = find(given["source"], home)
    for name in ("teacher", "unlabelled"):
        if given.get(name):
            given[name] = find(given[name], home)

    last, typed = home / ".countrysense-last-work", _bare(given.pop("work", work))
    folder = typed or (files.read(last).decode() if files.exists(last) else default_work(None))
    if not typed and "source" in given and folder in (default_work(None), default_work("demo")):
        folder = default_work(given["source"])
    if own_run:
        given = {"name": own_run} | given
    if own_run and not typed:
        folder, given = _apart(home, folder, own_run, given)

    root = home / Path(folder).expanduser()
    is_new = not holds_work(root)
    if is_new and "source" not in given:
        if not starts and folder != default_work(None):
            raise UserError(
                f"There is no work in {root}. Check the work field or, to start there, type a source such as kaggle."
            )
        given["source"] = "kaggle"
    cfg = Config(work=root, **given)
    if not own_run:
        files.write(last, folder.encode())
    print(f"Work folder: {cfg.work} (new, for the source {cfg.source})" if is_new else f"Work folder: {cfg.work}")
    if needs_gpu and cfg.device == "auto" and not files.exists(root / cfg.run / "model" / "model.json"):
        from .runtime.hardware import gpu_works

        if not gpu_works():
            print(
                "There is no GPU, so real photos will take hours instead of minutes. On Colab, choose "
                "Runtime > Change runtime type > T4 GPU, and then Runtime > Run all. Finished work is kept."
            )
    return cfg


def _apart(home: Path, folder: str, run: str, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The others' work folder, if the run can share it as it is; else one of its own."""
    own, root = f"countrysense-{run}", home / Path(folder).expanduser()
    theirs, wanted = Config(work=root), Config(work=root, **given)
    shared = [name for name, spec in SETTINGS.items() if spec.metadata["stage"] not in TRAINING]
    differs = any(getattr(theirs, name) != getattr(wanted, name) for name in set(shared) - {"preset", *NEVER_SAVED})
    if holds_work(home / own) and (differs or "source" not in given):
        return own, given
    if not holds_work(root) or (theirs.source == "kaggle" and not differs):  # the Kaggle set has no regions
        return own, {"source": "demo"} | given
    if differs and wanted.source == theirs.source:
        return own, read_saved(root)["settings"] | read_saved(root)["runs"].get(wanted.preset, {}) | given
    return (own if differs else folder), given


def _bare(text: str) -> str:
    """A copied path often comes in quotes."""
    return text.strip().strip("\"'")


def _parse(more: str) -> dict[str, Any]:
    """From `epochs=2, backbone=ViT-B-32, lr=default`. Text needs no quotes, since the field has its own."""
    before, *pairs = re.split(r"(?:^|[,;\s])\s*(?:--)?([a-z][a-z_-]+)\s*=", more.strip())
    if before.strip():
        raise UserError(f"Write more settings as epochs=2, regions=True, backbone=ViT-B-32, not as {more}")
    found: dict[str, Any] = {}
    for name, text in zip(pairs[::2], pairs[1::2], strict=True):
        name, text = name.replace("-", "_"), text.strip().rstrip(",;").strip()
        default = SETTINGS[name].default if name in SETTINGS else ""
        if text == "default":
            found["reset"] = [*found.get("reset", ()), name]
        elif isinstance(default, bool) and text.lower() in ("true", "false"):
            found[name] = text.lower() == "true"
        elif isinstance(default, str):
            found[name] = re.sub(r"^r?([\"'])(.*)\1$", r"\2", text)
        else:
            try:
                found[name] = ast.literal_eval(text.replace(",", ".") if isinstance(default, float) else text)
            except (SyntaxError, ValueError):
                found[name] = text  # Config says what is wrong with it
    return found


def find(path: str, home: Path) -> str:
    """A relative path is looked for here, and then beside the work folder."""
    path = os.path.expanduser(_bare(path))
    return str(home / path) if not os.path.exists(path) and os.path.exists(home / path) else path


def finish(home: Path, cfg: Config) -> None:
    """Wait until Drive has everything, and mount it again so that cells can be rerun."""
    top = files.drive_of(Path(cfg.work))
    if not on_colab():
        print(f"Everything is saved in {cfg.work}.")
        return
    if not top:
        print(f"The work is in {cfg.work}, and goes when this runtime does. Download what you want to keep.")
        return
    drive = sys.modules["google.colab"].drive
    print(f"Waiting for Drive to take the last files, for at most {DRIVE_MINUTES} minutes...", flush=True)
    try:
        drive.flush_and_unmount(timeout_ms=DRIVE_MINUTES * 60_000)
    except Exception as error:  # Colab raises ValueError, and its helpers others
        raise UserError(
            f"Drive has not taken everything ({error}). It may be full: free some space and empty its trash. Then, "
            "before this runtime ends, run the set-up cell and this one again."
        ) from error
    print(f"Everything is saved in {cfg.work}.")
    try:
        drive.mount(str(top.parent))
    except Exception as error:
        print(f"Drive is not mounted again ({error}). To go on here, run the set-up cell first.")


def install(extra: str) -> None:
    """On Colab, add the libraries of an optional part. Elsewhere the environment is the user's own to change."""
    if on_colab():
        wanted = [line.partition(";")[0] for line in metadata.requires("countrysense") or () if f'"{extra}"' in line]
        pins = [f"{name}=={metadata.version(name)}" for name in ("torch", "numpy", "pandas", "pillow")]  # in use
        command = [sys.executable, "-m", "pip", "install", "-q", *wanted, *pins]
        pip = subprocess.run(command, capture_output=True, text=True)
        if pip.returncode:
            raise UserError(f"Installing {', '.join(wanted)} failed:\n{pip.stderr[-1500:]}")
        invalidate_caches()


def trained(cfg: Config) -> Config:
    """Train only if there is no model, or if the form asks for other training settings."""
    with opened(cfg) as work:
        if evaluation.asks_to_train(work):
            finetune(work)
    return cfg


def choose_photo(path: str, cfg: Config, home: Path | None = None) -> Any:
    """The named photo; else, on Colab, an upload; else one from the test split."""
    if _bare(path):
        return find(path, home or Path(cfg.work).parent)
    if on_colab() and (uploaded := sys.modules["google.colab"].files.upload()):
        return next(iter(uploaded))
    return a_test_photo(cfg)


def a_test_photo(cfg: Config) -> Any:
    row = evaluate(cfg).photos.sample(1)
    print(f"A test photo from {row.country.iloc[0]}:")
    with opened(cfg) as work:
        return next(work.thumbs.images(row.id))


class Game:
    """You against the model, on test photos. Both choose from the same few countries."""

    def __init__(self, cfg: Config, rounds: int = 5, choices: int = 4) -> None:
        summary, rng = evaluate(cfg), np.random.default_rng()
        chances, tested = summary.chances, summary.photos.country.unique()
        self.rounds = []
        with opened(cfg) as work:
            for row in summary.photos.sample(min(rounds, len(chances))).itertuples():
                others = rng.permutation(tested[tested != row.country])[: choices - 1]
                options = sorted([row.country, *others])
                picture = photo.encode(next(work.thumbs.images([row.id])))
                guess = chances.loc[row.id, options].idxmax()
                self.rounds.append({"photo": picture, "options": options, "truth": row.country, "guess": guess})

    def _repr_html_(self) -> str:
        return render("game.html", rounds=self.rounds)
