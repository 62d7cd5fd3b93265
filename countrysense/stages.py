"""The six stages. Each runs whatever is missing or stale before it, and returns a summary that displays itself."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .config import Config
from .dataset import Dataset
from .results import describe
from .results.summary import Summary

if TYPE_CHECKING:
    from .training import Training


@contextmanager
def opened(cfg: Config | None) -> Iterator[Dataset]:
    """The work folder's photos, held against other runs."""
    data = Dataset(Config(**cfg.given) if cfg else Config())  # settings may have been saved since cfg was made
    with data.opened():
        yield data


@contextmanager
def _training(cfg: Config | None) -> Iterator["Training"]:
    from .training import Training

    with opened(cfg) as data:
        yield Training(data)


def download(cfg: Config | None = None) -> Summary:
    """Fetch the photos, and read each one once."""
    with opened(cfg) as data:
        return describe.download(data.scan, data.thumbs, data.cfg)


def clean(cfg: Config | None = None) -> Summary:
    """Drop bad photos, copies and small countries, and report why."""
    with opened(cfg) as data:
        return describe.clean(data.cleaned, data.scan, data.thumbs, data.cfg)


def split(cfg: Config | None = None) -> Summary:
    """Split each country into training, validation and test, with no place on two sides."""
    with opened(cfg) as data:
        return describe.split(data.photos, data.parts["twins"], data.thumbs)


def probe(cfg: Config | None = None) -> Summary:
    """Phase 1: train the head on the frozen backbone."""
    with _training(cfg) as training:
        from .results import report

        return report.phase(1, training.probe[1], training.data.cfg, training.sample_views, training.data.photos)


def finetune(cfg: Config | None = None) -> Summary:
    """Phase 2: train the last blocks too, then calibrate and save the model."""
    with _training(cfg) as training:
        from .results import report

        return report.phase(
            2, training.card.about["history"], training.data.cfg, training.sample_views, training.data.photos
        )


def evaluate(cfg: Config | None = None, on: str | os.PathLike[str] | None = None) -> Summary:
    """Score the model on the test split, or on another folder of photos, and write the report."""
    with _training(cfg) as training:
        from . import evaluation

        return evaluation.evaluate(training, on)
