"""The six stages. Each runs whatever is missing or stale before it, and returns a summary that displays itself."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .config import Config
from .console import UserError
from .dataset import Dataset
from .results import describe
from .results.summary import Summary

Folder = str | os.PathLike[str]


@contextmanager
def opened(cfg: Config | None) -> Iterator[Dataset]:
    """The work folder's photos, held against other runs."""
    if not isinstance(cfg, Config | None):
        raise UserError(f"A stage takes a Config, such as cs.Config(source='my-photos'), not {cfg!r}.")
    data = Dataset(cfg or Config())
    with data.opened():
        yield data


def run(cfg: Config | None, stages: Iterable[str], on: Folder | None = None) -> Iterator[Summary]:
    with opened(cfg) as data:
        if on and "source" not in data.cfg.given | data.before["settings"]:
            raise UserError(f"There is no trained model in {data.cfg.work}. `countrysense run` trains one.")
        training = None
        for stage in stages:
            if stage == "download":
                yield describe.download(data.scan, data.thumbs, data.cfg)
            elif stage == "clean":
                yield describe.clean(data.cleaned, data.scan, data.thumbs, data.cfg)
            elif stage == "split":
                yield describe.split(data.photos, data.parts["twins"], data.thumbs)
            else:
                from .evaluation import evaluate
                from .training import Training

                training = training or Training(data)
                yield evaluate(training, on) if stage == "evaluate" else training.summary(1 if stage == "probe" else 2)


def _one(cfg: Config | None, stage: str, on: Folder | None = None) -> Summary:
    (summary,) = run(cfg, [stage], on)
    return summary


def download(cfg: Config | None = None) -> Summary:
    """Fetch the photos, and read each one once."""
    return _one(cfg, "download")


def clean(cfg: Config | None = None) -> Summary:
    """Drop bad photos, copies and small countries, and report why."""
    return _one(cfg, "clean")


def split(cfg: Config | None = None) -> Summary:
    """Split each country into training, validation and test, with no place on two sides."""
    return _one(cfg, "split")


def probe(cfg: Config | None = None) -> Summary:
    """Phase 1: train the head on the frozen backbone."""
    return _one(cfg, "probe")


def finetune(cfg: Config | None = None) -> Summary:
    """Phase 2: train the last blocks too, then calibrate and save the model."""
    return _one(cfg, "finetune")


def evaluate(cfg: Config | None = None, on: Folder | None = None) -> Summary:
    """Score the model on the test split, or on another folder of photos, and write the report."""
    return _one(cfg, "evaluate", on)
