"""Ask a model about photos: read them, have the network run, and decide. It imports no torch."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from ..config import Settings
from ..console import UserError, counted, did_you_mean, option, say
from ..data import countries, photo, walking
from ..model import views
from ..model.zeroshot import ZeroShot
from ..runtime import files
from ..runtime.settings import checked
from ..runtime.threads import ahead
from . import prediction
from .decide import Decision, Outputs
from .folder import ModelInfo
from .prediction import LANGUAGES, Prediction

if TYPE_CHECKING:
    import pandas as pd

    from ..extras.signs import Clue

Photo = str | os.PathLike[str] | Image.Image
Photos = Photo | Iterable[Photo]
Countries = str | Iterable[str]
BUDGET = Settings.error_budget
CHUNK = 16


class Read(NamedTuple):
    """A photo's name with its thumbnail, or with what is wrong with it."""

    path: str | None
    image: Image.Image | None = None
    has_gps: bool = False
    error: str = ""
    clue: "Clue | None" = None  # from its signs, if they were read

    def whole(self) -> Image.Image:
        if self.image is None:
            raise UserError(f"Cannot read {self.path or 'the image'}: {self.error}.")
        return self.image


class Predictor(ABC):
    def __init__(self, info: ModelInfo, zero_shot: ZeroShot, size: int, folder: Path | None) -> None:
        self.info, self.zero_shot, self.size, self.folder = info, zero_shot, size, folder
        self.is_public = False
        self._said: set[str] = set()

    @abstractmethod
    def run(self, squares: np.ndarray) -> Outputs:
        """A row for each of the (views, size, size, 3) squares."""

    @abstractmethod
    def evidence(self, image: Image.Image, outputs: Outputs, decision: Decision, result: Prediction) -> bytes:
        """A PNG."""

    def __repr__(self) -> str:
        facts = [self.info.backbone, f"{len(self.countries)} countries"]
        if self.info.about.get("drawn"):
            facts.append("trained on drawn scenes")
        if self.is_public:
            return ", ".join([Path(facts[0]).name, *facts[1:]])
        return f"{self.folder or 'zero-shot, not trained'} ({', '.join(facts)})"

    def make_public(self) -> None:
        """From now on, results show neither the model's folder nor its training photos."""
        self.is_public = True

    @property
    def countries(self) -> list[str]:
        """The names, in the order of the logits."""
        return list(self.info.labels.countries or countries.names().values())

    def outputs(self, images: Iterable[Image.Image]) -> Outputs:
        """A row for each thumbnail."""
        return self.averaged(*views.squares(images, self.info.views, self.size))

    def averaged(self, squares: np.ndarray, counts: list[int]) -> Outputs:
        features, logits = self.run(squares)
        return Outputs(views.average(features, counts).astype(np.float16), views.average(logits, counts))

    def predict(
        self,
        photos: Photos,
        error_budget: float = BUDGET,
        lang: str = "en",
        only: Countries = (),
        together: bool = False,
        signs: bool = False,
    ) -> Any:
        """A Prediction for a file or a PIL image; a list of them for a folder or a list.

        A single photo that cannot be read raises UserError. In a list it gets an entry with `error`.
        With `together`, the photos are views of one spot and get one Prediction. With `signs`, the text in a photo is
        read and used as a clue.
        """
        results = self.stream(photos, error_budget, lang, only, together, signs)
        is_one = isinstance(photos, Image.Image) or (_is_path(photos) and not os.path.isdir(_expanded(photos)))
        return _the_one(results) if together or is_one else list(results)

    def explain(
        self,
        photos: Photos,
        error_budget: float = BUDGET,
        lang: str = "en",
        only: Countries = (),
        together: bool = False,
        signs: bool = False,
    ) -> Prediction:
        """A prediction whose `figure` shows the evidence, as a PNG."""
        return _the_one(self.stream(photos, error_budget, lang, only, together, signs, explain=True))

    def table(
        self,
        photos: Photos,
        error_budget: float = BUDGET,
        lang: str = "en",
        only: Countries = (),
        together: bool = False,
        signs: bool = False,
    ) -> "pd.DataFrame":
        """The predictions as a flat table."""
        return prediction.table(self.stream(photos, error_budget, lang, only, together, signs))

    def stream(
        self,
        photos: Photos,
        error_budget: float = BUDGET,
        lang: str = "en",
        only: Countries = (),
        together: bool = False,
        signs: bool = False,
        explain: bool = False,
    ) -> Iterator[Prediction]:
        if lang not in LANGUAGES:
            raise UserError(f"lang must be one of {', '.join(LANGUAGES)}, not {lang!r}.")
        budget, names = checked("error_budget", error_budget), self._named(only)
        chunks = self.read_chunks(photos, signs)
        if together:
            spot = [one for chunk in chunks for one in chunk]
            yield self._together(spot, budget, lang, names, explain)
            return
        for chunk in chunks:
            images = [one.image for one in chunk if one.image]
            outputs = self.outputs(images) if images else Outputs(np.empty(0), np.empty(0))
            decisions = enumerate(self.decide(outputs, budget, names) if images else [])
            for one in chunk:
                if one.image:
                    row, decision = next(decisions)
                    yield self._result(one, outputs.rows([row]), decision, lang, explain)
                else:
                    yield Prediction(lang, path=one.path, error=one.error)

    def decide(
        self, outputs: Outputs, budget: float, only: Sequence[str], distance: np.ndarray | None = None
    ) -> list[Decision]:
        judge = self.info.judge
        decisions = judge.decide(outputs, self.zero_shot, budget, only, distance)
        wanted_one = any(decision.reason == "uncertified" for decision in decisions)
        if wanted_one and self.info.labels.countries and judge.record.threshold(budget) == np.inf:
            self.say_once(what_it_would_take(self.info, budget))
        return decisions

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)

    def _result(self, one: Read, outputs: Outputs, decision: Decision, lang: str, explain: bool) -> Prediction:
        before = decision
        if one.clue:
            decision = one.clue.applied(decision, self.info.labels)
        result = Prediction.of(decision, self.info.labels, lang, one.path, has_gps=one.has_gps, model=str(self))
        if one.clue:
            result["signs"], result.marks = one.clue.listed(lang), one.clue.marks(before, decision, lang)
        if explain and one.image:
            result.figure = self.evidence(one.image, outputs, decision, result)
        return result

    def _together(self, spot: list[Read], budget: float, lang: str, only: Sequence[str], explain: bool) -> Prediction:
        """Views are averaged, as the squares of one photo are. The threshold was certified on single photos only."""
        images = [one.whole() for one in spot]
        if not images:
            raise UserError("There is no photo to guess from.")
        each = Outputs.join(self.outputs(images[start : start + CHUNK]) for start in range(0, len(images), CHUNK))
        is_place = self.zero_shot.is_place(each.features)
        if is_place.any():  # a view of the sky or of the ground says nothing
            each = each.rows(is_place)
        mean = Outputs(each.features.mean(0, keepdims=True), each.logits.mean(0, keepdims=True))
        # A mean lies nearer the training photos than its views do, so they say whether the spot is familiar.
        distance = np.median(self.info.judge.distance(each), keepdims=True)
        (decision,) = self.decide(mean, budget, only, distance)
        if len(images) > 1:
            decision.withdraw()
        path = " + ".join(one.path or "image" for one in spot)
        shown = spot[int(is_place.argmax())]
        whole = shown._replace(path=path, has_gps=any(one.has_gps for one in spot))
        if shown.clue:
            whole = whole._replace(clue=shown.clue.joined(one.clue for one in spot if one.clue and one is not shown))
        return self._result(whole, mean, decision, lang, explain)

    def _named(self, only: Countries) -> list[str]:
        known = [*self.countries, *countries.names().values()]
        identities = set(map(countries.identity, known))
        names = countries.split_list([only] if isinstance(only, str) else list(only), identities)
        for name in names:
            if os.path.exists(name) and countries.identity(name) not in identities:
                raise UserError(f"only takes countries, and {name!r} is a file or a folder. Put the photos before it.")
            if countries.identity(name) not in identities:
                raise UserError(f"only: there is no country {name!r}.{did_you_mean(name, known)}")
        return names

    def read_chunks(self, photos: Photos, signs: bool = False) -> Iterator[list[Read]]:
        read_signs = None
        if signs:
            from ..extras.signs import reader

            read_signs = reader()
        waiting = _each_photo(photos)
        chunks = iter(lambda: list(islice(waiting, CHUNK)), [])
        return ahead(lambda chunk: [self._read(one, read_signs) for one in chunk], chunks)

    def _read(self, one: Photo | Read, read_signs: "Callable[[bytes | Image.Image], Clue] | None") -> Read:
        if isinstance(one, Read):
            return one
        path = None if isinstance(one, Image.Image) else walking.printable(os.fspath(one))
        try:
            with photo.room_for(0 if isinstance(one, Image.Image) else os.path.getsize(one)):
                source = one if isinstance(one, Image.Image) else files.read(one)
                image, _ = photo.read_photo(source, max(photo.SIZE, self.size))
                has_gps = photo.position(source) is not None
                clue = read_signs(source) if read_signs else None
            return Read(path, photo.decode(photo.encode(image)).copy(), has_gps, clue=clue)
        except (photo.BadPhoto, photo.NoMemory) as error:
            return Read(path, error=str(error))
        except OSError as error:
            return Read(path, error=str(error.strerror))


def what_it_would_take(info: ModelInfo, budget: float) -> str:
    """For a model that cannot certify the budget."""
    record = info.judge.record
    text = f"With {counted(len(record.score), 'validation photo')}, this model cannot certify an error budget of "
    text += f"{100 * budget:g}%, so it gives guesses and no answers."
    if smallest := record.smallest_budget():
        text += f" The smallest that it can certify now is {smallest:.0%}: {option('error_budget', smallest)}."
    times = record.growth_needed(budget)
    if times is None:
        return f"{text} For {100 * budget:g}%, the model itself must get better, most likely from many more photos."
    photos = len(info.photos.get("split", ())) or 20 * len(record.score)  # format 1 recorded a twentieth of them
    more = float(f"{(times - 1) * photos:.2g}")
    return f"{text} For {100 * budget:g}% it needs about {more:,.0f} more photos in all, by estimate."


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _expanded(path: Any) -> str:
    return os.path.expanduser(path)


def _the_one(results: Iterable[Prediction]) -> Prediction:
    found = list(islice(results, 2))
    if len(found) != 1:
        raise UserError("Give one photo or, with together=True, several views of one spot.")
    if "error" in found[0]:
        raise UserError(str(found[0]))
    return found[0]


def _each_photo(photos: Any) -> Iterator[Photo | Read]:
    """Folders are opened. What cannot be read in one gets an entry of its own, and stops nothing."""
    if _is_path(photos) or not isinstance(photos, Iterable) or isinstance(photos, np.ndarray | bytes):
        photos = [photos]
    for one in photos:
        if isinstance(one, Image.Image):
            yield one
        elif not _is_path(one):
            raise UserError(f"A photo is a path or a PIL image, not {type(one).__name__}.")
        elif os.path.isdir(path := _expanded(one)):
            unreadable: list[tuple[str, OSError]] = []
            inside = [os.path.join(path, name) for name, _ in walking.walk(Path(path), Counter(), unreadable)]
            if not inside:
                say(f"{path} has no photos.")
            yield from inside
            for name, error in unreadable:
                yield Read(walking.printable(os.path.join(path, name)), error=str(error.strerror))
        else:
            yield path
