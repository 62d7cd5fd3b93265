"""Ask a model about photos."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .config import PRESETS, SETTINGS_FILE, Config, checked
from .console import UserError, say
from .data import countries, folders, photo
from .model import trust
from .model.frozen import CHUNK
from .model.hardware import Hardware, ahead
from .model.model import Model, Seen
from .results.prediction import LANGUAGES, Prediction
from .workdir import read

Photo = str | os.PathLike[str] | Image.Image
TOP = 5


def load(model: str | os.PathLike[str] | Config | None = None, precision: str = "auto") -> "Predictor":
    """From a model folder, a work folder or a Config. With none: the default work folder's model, or else zero-shot."""
    hardware = Hardware(checked("precision", precision))
    if isinstance(model, Config):
        model = Path(model.work, model.preset)
    folder = Path(model or Config.work).expanduser()
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give the model's folder; if this is an archive, unpack it.")
    if (folder / SETTINGS_FILE).is_file():
        presets = [folder / preset for preset in (Config(work=folder).preset, *PRESETS)]
        folder = next((path for path in presets if (path / "model" / "model.json").is_file()), folder)
    if (folder / "model").is_dir():
        folder /= "model"
    if (folder / "model.json").is_file():
        predictor = Predictor(Model.load(folder, hardware), folder)
    elif model:
        raise UserError(f"There is no trained model in {model}. `countrysense run` trains one.")
    else:
        predictor = Predictor(Model.zero_shot(Config.backbone, hardware), None)
    say(f"Model: {predictor}")
    return predictor


class Predictor:
    def __init__(self, model: Model, folder: Path | None) -> None:
        self.model, self.folder = model, folder

    def __repr__(self) -> str:
        card = self.model.card
        drawn = ", trained on drawn scenes" * card.about.get("drawn", False)
        name = self.folder or "zero-shot, not trained"
        return f"{name} ({card.backbone}, {len(card.labels.countries)} countries{drawn})"

    def predict(
        self, photos: Photo | Iterable[Photo], error_budget: float = Config.error_budget, lang: str = "en"
    ) -> Any:
        """A Prediction for a file or a PIL image; a list of them for a folder or a list.

        A single photo that cannot be read raises UserError. In a list it gets an entry with `error`.
        """
        if not isinstance(photos, str | os.PathLike | Image.Image):
            return list(self.stream(photos, error_budget, lang))
        is_folder = not isinstance(photos, Image.Image) and Path(photos).expanduser().is_dir()
        return (list if is_folder else _only)(self.stream([photos], error_budget, lang))

    def explain(self, one: Photo, error_budget: float = Config.error_budget, lang: str = "en") -> Prediction:
        """A prediction whose `figure` shows the evidence, as a PNG."""
        return _only(self.stream([one], error_budget, lang, explain=True))

    def stream(
        self,
        photos: Iterable[Photo],
        error_budget: float = Config.error_budget,
        lang: str = "en",
        explain: bool = False,
    ) -> Iterator[Prediction]:
        if lang not in LANGUAGES:
            raise UserError(f"lang must be one of {', '.join(LANGUAGES)}, not {lang!r}.")
        thresholds = self.model.card.thresholds(checked("error_budget", error_budget))
        if explain:
            from .evidence import Evidence

            evidence = Evidence(self.model, self.folder)
        waiting = _expand(photos)
        chunks = iter(lambda: list(islice(waiting, CHUNK)), [])
        for chunk in ahead(lambda some: [self._read(one) for one in some], chunks):
            images = [image for _, image in chunk if isinstance(image, Image.Image)]
            batch = self.model.see(*self.model.views(images)) if images else None
            rows = (batch.rows([i]) for i in range(len(images)) if batch)
            for path, image in chunk:
                if isinstance(image, str):
                    yield Prediction(lang, path=path, error=image)
                    continue
                seen = next(rows)
                result = Prediction(lang, path=path, **self._answer(seen, lang, thresholds), model=str(self))
                if explain:
                    result.figure = evidence.figure(image, seen, result)
                yield result

    def _read(self, one: Photo) -> tuple[str | None, Image.Image | str]:
        """A photo's name, and its thumbnail or what is wrong with it."""
        name = None if isinstance(one, Image.Image) else folders.printable(os.fspath(one))
        try:
            size = max(photo.SIZE, self.model.vit.shape.size)
            with photo.room_for(0 if isinstance(one, Image.Image) else os.path.getsize(one)):
                image, _ = photo.read_photo(one if isinstance(one, Image.Image) else read(one), size)
            return name, photo.decode(photo.encode(image)).copy()
        except photo.BadPhoto as error:
            return name, str(error)
        except OSError as error:
            return name, str(error.strerror)

    def _answer(self, seen: Seen, lang: str, thresholds: tuple[float, float]) -> dict[str, Any]:
        card, labels = self.model.card, self.model.card.labels
        (chances,), (regions,) = card.chances(seen.logits)
        (sure,), (region_sure,) = card.given(seen, thresholds)
        order = np.argsort(-chances, kind="stable")

        def name(i: int) -> str:
            return countries.translate(labels.countries[i], lang)

        top = [
            {"country": name(i), "code": countries.code_of(labels.countries[i]), "probability": float(chances[i])}
            for i in order[:TOP]
        ]
        found: dict[str, Any] = {"answer": None, "top": top}
        if not seen.street[0]:
            found["reason"] = "not_a_street"
        elif thresholds[0] == np.inf:
            found["reason"] = "uncertified"
        elif not sure:
            (listed,) = trust.short_list(chances[None], card.record.floor(thresholds[0]))
            found |= {"reason": "unsure", "short_list": [name(i) for i in order if listed[i]]}
        else:
            found["answer"] = name(order[0])
        if labels.regions:
            found["region"] = labels.regions[card.region_chances(seen.logits).argmax()][1] if region_sure else None
            found["top_regions"] = [
                {"country": name(labels.parents[i]), "region": labels.regions[i][1], "probability": float(regions[i])}
                for i in np.argsort(-regions, kind="stable")[:TOP]
            ]
        return found


def _only(results: Iterable[Prediction]) -> Prediction:
    found = list(islice(results, 2))
    if len(found) != 1 or "error" in found[0]:
        raise UserError(str(found[0]) if len(found) == 1 else "Give one photo, not a folder.")
    return found[0]


def _expand(photos: Iterable[Photo]) -> Iterator[Photo]:
    for one in photos:
        if isinstance(one, Image.Image):
            yield one
        elif not isinstance(one, str | os.PathLike):
            raise UserError(f"A photo is a path or a PIL image, not {type(one).__name__}.")
        elif os.path.isdir(path := os.path.expanduser(one)):
            inside = [os.path.join(path, name) for name, _ in folders.walk(Path(path), Counter())]
            if not inside:
                say(f"{path} has no photos.")
            yield from inside
        else:
            yield path
