"""A teacher's lesson: its softened probabilities for the training photos, and for photos that have no label."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..console import SettingError, counted, listed, option, say
from ..data import cleaning, countries, sources
from ..data.thumbs import Thumbs
from ..model.labels import Labels
from ..predict import folder as model_folder
from ..predict.folder import ModelInfo
from ..predict.model import Model
from ..train.loss import sizes_to_balance
from . import loading, scan
from .outputs import outputs_of
from .overlap import is_new
from .photos import frozen_over
from .recipe import Lesson, Recipe
from .work import Work

TEACHER_SHARE = 0.5  # of a labelled photo's target. The rest is its label
SOFTENING = 1.5  # times the teacher's own temperature, so that its second and third guesses count too


def with_lesson(work: Work, recipe: Recipe) -> Recipe:
    """Check the teacher and choose the unlabelled photos. The teacher does not run yet."""
    cfg = work.cfg
    if not cfg.teacher:
        raise SettingError("unlabelled photos need a teacher to label them.")
    folder = loading.find(work.root / cfg.teacher)
    if folder is None:
        raise SettingError(f"There is no trained model in {cfg.teacher} to be the teacher.")
    if folder.resolve().parent == work.run_folder.resolve():
        raise SettingError(f"A run cannot teach itself. Give the student a name, such as {option('name', 'student')}.")
    teacher, labels = model_folder.read(folder), recipe.labels()
    known = set(map(countries.identity, teacher.labels.countries))
    if lacking := [name for name in labels.countries[: labels.kept] if countries.identity(name) not in known]:
        raise SettingError(f"The teacher does not know {listed(lacking)}. It needs the student's countries.")

    ours = recipe.photos.join(
        work.source.photos.drop_duplicates("id").set_index("id")[["lat", "lon", "place"]], on="id"
    )
    held_out = work.thumbs.table(ours[ours.split != "train"])
    learnt = _check_has_not_seen(work, folder, teacher, ours, held_out)
    unlabelled = _unlabelled(work, ours, held_out) if cfg.unlabelled else []
    also_seen = sorted({*learnt, *unlabelled} - set(ours.id))
    return replace(recipe, lesson=Lesson(folder, teacher.weights, unlabelled, also_seen))


def _check_has_not_seen(
    work: Work, folder: Path, teacher: ModelInfo, ours: pd.DataFrame, held_out: pd.DataFrame
) -> set[str]:
    """Gives the photos that the teacher has learnt from, itself or through a teacher of its own."""
    if not teacher.photos:
        raise SettingError(f"{folder} does not record its training photos, so it may have seen this run's test photos.")
    rows = zip(teacher.photos["id"], teacher.photos["split"], strict=True)
    learnt = {name for name, part in rows if part == "train"} | set(teacher.about.get("also_seen", ()))
    seen = held_out.id.isin(learnt).to_numpy()

    root, foreign = loading.work_folder_of(folder), sorted(learnt - set(ours.id))
    thumbs = work.thumbs if root is None or root == work.root.resolve() else Thumbs(root)
    at_hand = [name for name in foreign if thumbs.has_picture(name)]
    if at_hand:  # other files may still be the same pictures
        both = pd.concat([thumbs.table(pd.DataFrame({"id": at_hand})), held_out])
        sketches = [*thumbs.sketches(at_hand), *work.thumbs.sketches(held_out.id)]
        originals = cleaning.find_originals(both, lambda rows: (sketches[row] for row in rows), work.cfg)
        seen = seen | (originals[len(at_hand) :] < len(at_hand))
    if seen.any():
        raise SettingError(
            f"The teacher trained on {counted(int(seen.sum()))} of this run's validation and test photos, so the "
            "student's score and error budget would be false. Train the teacher in this work folder, on this split."
        )
    if len(at_hand) < len(foreign):
        say("The teacher's training photos are not at hand, so only exact copies of them were looked for.")
    return learnt


def _unlabelled(work: Work, ours: pd.DataFrame, held_out: pd.DataFrame) -> list[str]:
    """Those that pass cleaning, are not among the run's own, and show no place of its validation or test photos."""
    cfg, thumbs = work.cfg, work.thumbs
    if cfg.unlabelled == "over_cap":
        found = work.done["clean"].photos.query("reason == 'over_cap'")[list(sources.COLUMNS)]
        if len(glanced := found[found.id.map(thumbs.is_glanced)]):
            scan.read_in_full(work, glanced)
    else:
        source = sources.without_labels(Path(cfg.unlabelled))
        found = source.photos.assign(id=thumbs.scan(source.root, source.photos))
    photos = cleaning.judge_photos(thumbs.table(found.assign(country="")), thumbs, cfg)
    usable = photos[(photos.reason == "") & ~photos.id.isin(ours.id)]
    new = usable[(usable.place == "") | ~usable.place.isin(held_out.place)]
    if len(new):
        new = new[is_new(work, new, held_out.assign(country=""))]
    if new.empty:
        raise SettingError(f"unlabelled: {cfg.unlabelled} has no usable photo that the run does not have already.")
    say(
        f"Of {counted(len(found), 'unlabelled photo')}, {len(new):,} are used. Dropped by cleaning or in the run "
        f"already: {len(found) - len(usable):,}. A copy or twin of a validation or test photo: "
        f"{len(usable) - len(new):,}."
    )
    return sorted(new.id)


def taught(work: Work, recipe: Recipe, labels: Labels) -> tuple[pd.DataFrame, np.ndarray]:
    """The run's photos and then the unlabelled ones, and the (photos, countries) target of each."""
    assert recipe.lesson
    cfg, own, extra = recipe.cfg, recipe.photos, recipe.lesson.unlabelled
    teacher = Model.load(recipe.lesson.teacher, work.hardware())
    unlabelled = pd.DataFrame({"id": extra, "region": "", "split": "unlabelled", "trains": True, "tunes": False})
    photos = pd.concat([own, unlabelled], ignore_index=True) if extra else own.copy()
    for backbone in (teacher.info.backbone, cfg.backbone):  # one of them may take larger thumbnails
        larger = frozen_over(work, own, backbone, cfg.views, for_training=False).thumbs
        if cfg.unlabelled == "over_cap":
            scan.read_larger(work, larger, extra)
        elif not all(name in larger for name in extra):
            source = sources.without_labels(Path(cfg.unlabelled))
            larger.scan(source.root, source.photos)

    rows = np.flatnonzero(photos.trains)
    outputs = outputs_of(teacher, work.root, list(photos.id[rows]), "Asking the teacher")
    chances = teacher.info.judge.chances(outputs.logits)
    theirs = [countries.identity(name) for name in teacher.countries]
    columns = pd.Index(theirs).get_indexer([countries.identity(name) for name in labels.countries])
    logits = np.where(columns >= 0, np.log(chances[:, columns] + 1e-30) / SOFTENING, -np.inf)
    truth = labels.of(own)[rows[rows < len(own)], 0]
    if cfg.balance == "logits":  # the loss adds this to the student's logits, so the teacher's need it too
        logits += np.log(sizes_to_balance(truth, labels))
    soft = softmax(logits, axis=1)

    share = np.where(columns[truth] >= 0, TEACHER_SHARE, 0)[:, None]  # of a country that it does not know, nothing
    soft[: len(truth)] = share * soft[: len(truth)] + (1 - share) * np.eye(len(columns))[truth]
    targets = np.zeros((len(photos), len(columns)), np.float32)
    targets[rows] = soft
    photos.loc[len(own) :, "country"] = np.array(labels.countries)[targets[len(own) :].argmax(1)]
    return photos, targets
