"""What the notebooks' teaching cells look at: the learner's own photos, features and logits, and a few pictures."""

import html
import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from . import console, notebook, stages
from .data import cleaning, photo
from .model import backbone, views
from .model.vit import Vit
from .predict.model import Model
from .report import plots
from .report.describe import in_sets
from .report.summary import Section, Summary
from .runtime import files
from .runtime.hardware import Hardware
from .runtime.settings import Config
from .steps.outputs import outputs_of
from .steps.photos import frozen_over, grouping_features
from .steps.work import opened
from .train.frozen import to_pixels

REDRAW_SECONDS = 10  # drawing holds training up


def frame(cfg: Config) -> bytes:
    """One photo's file or, if the source is not on this machine, its thumbnail's."""
    with opened(cfg, starts=True) as work:
        photos = stages.download(work).photos
        (one,) = cleaning.some(photos[photos.id.map(work.thumbs.has_picture)], 1).itertuples()
        if files.exists(work.source.root / one.file):
            return files.read(work.source.root / one.file)
        print("The source is not on this machine, so this is a stored thumbnail.")
        return photo.encode(next(work.thumbs.images([one.id])))


def measured(cfg: Config) -> pd.DataFrame:
    """Every photo that has a thumbnail, with its brightness and sharpness."""
    with opened(cfg) as work:
        photos = stages.download(work).photos
        return work.thumbs.table(photos[photos.id.map(work.thumbs.has_picture)]).reset_index(drop=True)


def thumbnails(cfg: Config, photos: pd.DataFrame) -> list[Image.Image]:
    with opened(cfg) as work:
        return list(work.thumbs.images(photos.id))


def features(cfg: Config, for_grouping: bool = False) -> tuple[pd.DataFrame, Tensor]:
    """The split's photos, and a row of the frozen backbone's numbers for each."""
    with opened(cfg) as work:
        photos = stages.split(work).photos
        if for_grouping:
            return photos, torch.from_numpy(grouping_features(work, photos)).float()
        return photos, torch.from_numpy(frozen_over(work, photos, cfg.backbone, cfg.views).features()).float()


def clip(cfg: Config) -> Vit:
    """The pretrained image encoder, on the GPU if there is one."""
    return backbone.load(cfg.backbone, Hardware(cfg.precision, cfg.device).device)


def pixels(cfg: Config, photos: pd.DataFrame, vit: Vit) -> Tensor:
    """The centre square of each photo: (photos, 3, size, size), from 0 to 1."""
    squares, _ = views.squares(thumbnails(cfg, photos), 1, vit.shape.size)
    return to_pixels(torch.from_numpy(squares).to(vit.proj.device))


def for_a_map(photos: pd.DataFrame) -> pd.DataFrame:
    """Few enough to tell apart: up to 30 held-out photos of each of the six largest countries."""
    largest = photos.country.value_counts().sort_index().nlargest(6).index
    return photos[photos.country.isin(largest) & (photos.split != "train")].groupby("country").head(30)


def logits(cfg: Config, part: str) -> tuple[Tensor, Tensor]:
    """The trained model's logits for the `test` photos or those that `tune`, and each photo's true column.

    The model is trained if there is none. Countries that cleaning dropped have the last columns, and no photo here.
    """
    with opened(notebook.trained(cfg)) as work:
        model = Model.load(work.run_folder / "model", work.hardware())
        photos = pd.DataFrame(model.info.photos).query("not small and (split == @part or role == @part)")
        truth = model.info.labels.of(photos)[:, 0]
        outputs = outputs_of(model, work.root, list(photos.id[truth >= 0]), "Testing")
    return torch.from_numpy(outputs.logits[:, : len(model.countries)]), torch.from_numpy(truth[truth >= 0])


def show(images: Iterable[Image.Image | np.ndarray], captions: Iterable[str]) -> Summary:
    pictures = [image if isinstance(image, Image.Image) else Image.fromarray(image) for image in images]
    return Summary("", [], sections=[Section("", tiles=lambda: in_sets(list(zip(pictures, captions, strict=True))))])


def axes(x: str, y: str, title: str = "") -> Any:
    """An empty chart, which the notebook shows when the cell ends."""
    import matplotlib.pyplot as plt

    _, chart = plt.subplots(figsize=(6, 3.4), layout="constrained")
    chart.set(xlabel=x, ylabel=y, title=title)
    chart.spines[["top", "right"]].set_visible(False)
    return chart


def flattened(vectors: Tensor | np.ndarray) -> np.ndarray:
    """Two numbers for each vector, along the two directions in which they vary most: their principal components."""
    centred = np.asarray(vectors) - np.asarray(vectors).mean(axis=0)
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T


def feature_map(vectors: Tensor | np.ndarray, countries: pd.Series, title: str) -> None:
    points = flattened(vectors)
    chart = axes("first direction", "second direction", title)
    for country, marker in zip(sorted(set(countries)), "os^vDP", strict=False):
        chart.scatter(*points[(countries == country).to_numpy()].T, s=22, marker=marker, label=country)
    chart.set(xticks=[], yticks=[])
    for text in chart.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5)).get_texts():
        text.set_parse_math(False)


def source(function: Callable[..., Any], notes: Mapping[str, str]) -> Any:
    """A function's real source. Each line that holds a key of `notes` is marked, with that note."""
    from IPython.display import HTML

    lines = []
    for line in inspect.getsource(function).splitlines():
        note = next((note for text, note in notes.items() if text in line), "")
        marked = f"<mark>{html.escape(line)}  <b>← {html.escape(note)}</b></mark>"
        lines.append(marked if note else html.escape(line))
    return HTML("<pre style='font-size: 12px; line-height: 1.35; overflow-x: auto'>" + "\n".join(lines) + "</pre>")


@contextmanager
def curves() -> Iterator[None]:
    """While training runs inside it, a chart of each step's loss and each epoch's validation grows."""
    from IPython.display import Image as Picture
    from IPython.display import display

    losses: dict[int, float] = {}
    shown: Any = None
    drawn_at = 0.0

    def watch(step: int, steps: int, loss: float, history: Sequence[dict[str, Any]]) -> None:
        nonlocal shown, drawn_at
        if history[-1]["phase"] == 2:
            losses[step] = loss
        if losses and (step == steps or time.monotonic() - drawn_at > REDRAW_SECONDS):
            picture = Picture(plots.so_far(losses, steps, history), width=700)
            shown = shown or display(picture, display_id=True)
            shown.update(picture)
            drawn_at = time.monotonic()

    console.watchers.append(watch)
    try:
        yield
    finally:
        console.watchers.remove(watch)
