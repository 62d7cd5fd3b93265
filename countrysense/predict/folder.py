"""A model's folder: model.json, the trained weights, and what was fitted on frozen features.

All are JSON or safetensors, so loading them runs no code.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..console import UserError
from ..model.labels import Labels
from ..runtime import files
from ..runtime.settings import FORMAT
from .calibration import Record
from .decide import Judge
from .familiarity import Familiarity


class Damaged(UserError):
    pass


@dataclass
class ModelInfo:
    """All that a model is, apart from the numbers in its weights."""

    backbone: str
    views: int
    blocks: int
    judge: Judge
    about: dict[str, Any] = field(default_factory=dict)  # how it was made
    photos: dict[str, list[Any]] = field(default_factory=dict)  # the digest, label and part of each, as columns
    probes: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # the linear heads that it is compared with
    weights: str = ""  # the file's name

    @property
    def labels(self) -> Labels:
        return self.judge.labels


def write_weights(folder: Path, weights: dict[str, np.ndarray]) -> str:
    return files.write_checked(folder, "weights-{}.safetensors", safetensors.numpy.save(weights)).name


def to_parts(info: ModelInfo) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What JSON can hold, and the arrays."""
    judge = asdict(info.judge)
    groups = {"familiarity": judge.pop("familiarity") or {}, **info.probes}
    arrays = {f"{group}.{name}": array for group, own in groups.items() for name, array in own.items()}
    facts = {"backbone": info.backbone, "views": info.views, "blocks": info.blocks}
    return facts | judge | {"about": info.about, "photos": info.photos}, arrays


def from_parts(facts: dict[str, Any], arrays: dict[str, np.ndarray], weights: str = "") -> ModelInfo:
    groups: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = array
    labels = facts["labels"]
    judge = Judge(
        Labels(labels["countries"], [tuple(pair) for pair in labels["regions"]], labels.get("small", 0)),
        facts["temperature"],
        facts["region_temperature"],
        facts["score"],
        Record(**facts["record"]),
        Record(**facts["region_record"]),
        Familiarity(**groups.pop("familiarity")) if "familiarity" in groups else None,
    )
    shape = (facts["backbone"], facts["views"], facts["blocks"])
    return ModelInfo(*shape, judge, facts["about"], facts.get("photos", {}), groups, weights)


def write(folder: Path, info: ModelInfo) -> None:
    """The weights are already there. Replacing model.json is the one moment at which a folder's model changes."""
    facts, arrays = to_parts(info)
    fitted = facts["fitted"] = files.write_checked(folder, "fitted-{}.safetensors", safetensors.numpy.save(arrays)).name
    before = _named_files(folder)
    saved = {"format": FORMAT, "weights": info.weights, "digest": files.key_of(facts), **facts}
    files.write(folder / "model.json", files.to_json(saved))
    for name in before - {info.weights, fitted}:
        files.remove(folder / name)


def copy(source: Path, target: Path) -> None:
    before, names = _named_files(target), _named_files(source)
    for name in (*sorted(names), "model.json"):
        files.write(target / name, files.read(source / name))
    for name in before - names:
        files.remove(target / name)


def remove(folder: Path) -> None:
    """Only for a model that has been copied."""
    for name in ("model.json", *_named_files(folder)):
        files.remove(folder / name)


def _named_files(folder: Path) -> set[str]:
    """The files that a whole model's model.json names. Any other file in the folder may be the user's."""
    if read_if_whole(folder) is None:
        return set()
    saved = json.loads(files.read(folder / "model.json"))
    return {Path(saved[key]).name for key in ("weights", "fitted") if key in saved}


def read(folder: Path) -> ModelInfo:
    try:
        saved = json.loads(files.read(folder / "model.json"))
        version, weights = saved.pop("format"), Path(saved.pop("weights")).name
        if version > FORMAT:
            raise UserError(f"{folder} was made by a newer CountrySense. Upgrade to open it.")
        if saved.pop("digest") != files.key_of(saved):
            raise ValueError("model.json does not match its digest")
        names = [weights] if version == 1 else [weights, Path(saved["fitted"]).name]
        for name in names:
            if not files.is_whole(folder / name):
                raise ValueError(f"{name} is missing or does not match its digest")

        if version == 1:
            saved |= {key: _record_of_format_1(saved[key]) for key in ("record", "region_record")}
            return from_parts(saved, {}, weights)
        return from_parts(saved, safetensors.numpy.load(files.read(folder / names[1])), weights)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError) as error:
        message = f"The model in {folder} is incomplete or damaged ({error}). Copy it or train it again."
        raise Damaged(message) from error


def read_if_whole(folder: Path) -> ModelInfo | None:
    try:
        return read(folder)
    except Damaged:
        return None


def _record_of_format_1(record: dict[str, list[list[float]]]) -> dict[str, list[Any]]:
    """Its certifying rows were [score, right] and a region's country score. Only its tuning rows say which
    probability goes with a score.
    """
    if not record["certify"] or not record["tune"]:
        return {}
    score, right, *country_score = np.array(record["certify"]).T
    tune = np.array(sorted(record["tune"]))
    stated = np.interp(score, tune[:, 0], tune[:, 1])
    columns = {"score": score, "stated": stated, "right": right.astype(bool)}
    if country_score:
        columns["country_score"] = country_score[0]
    return {name: column.tolist() for name, column in columns.items()}
