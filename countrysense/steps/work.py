"""Opening a work folder: is it the right one, is it ours to write in, and what are its settings."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .. import console
from ..config import NAMED_SOURCES, PRESETS
from ..console import SettingError, UserError, listed, option, say
from ..data import archives, walking
from ..data.thumbs import Thumbs
from ..report.summary import Summary
from ..runtime import files, settings
from ..runtime.settings import OUR_NAMES, SETTINGS_FILE, Config
from ..runtime.workdir import WorkFolder
from .upgrade import upgrade_folder

if TYPE_CHECKING:
    from ..data.sources import Source
    from ..runtime.hardware import Hardware

S = TypeVar("S", bound=Summary)
Show = Callable[[str, Summary], None]  # is given each stage's name and summary, as the stage ends


class Work(WorkFolder):
    """A work folder that one call holds, with that call's settings."""

    source: "Source"  # set by the download stage

    def __init__(self, cfg: Config, show: Show | None = None) -> None:
        super().__init__(cfg.work)
        self.cfg, self.show = cfg, show
        self.saved = settings.read_saved(cfg.work)  # as they were before this call
        self.thumbs = Thumbs(self.root)
        self.done: dict[str, Summary] = {}
        self.will_train = True  # on this machine, so that tokens are worth keeping

    @property
    def run_folder(self) -> Path:
        return self.root / self.cfg.run

    def hardware(self) -> "Hardware":
        from ..runtime.hardware import Hardware

        return Hardware(self.cfg.precision, self.cfg.device)

    def remember_settings(self) -> None:
        wanted = settings.with_given(self.saved, self.cfg.given | {"source": self.cfg.source})
        if wanted != self.saved or not files.exists(self.root / SETTINGS_FILE):
            settings.write_saved(self.root, wanted)

    def finished(self, stage: str, summary: S) -> S:
        """Every summary names the settings that are not defaults, since an earlier call may have saved them."""
        unusual = self.cfg.unusual()
        if unusual:
            first = next(name for name in (*unusual, "preset") if name != "preset" or len(unusual) == 1)
            way = option("reset", first) if console.on_command_line else f"reset={first!r}"
            if console.in_notebook():
                way = f"{first}=default in the form's `more`"
            shown = listed([f"{name}={value}" for name, value in unusual.items()], 99)
            summary.settings = f"Saved settings: {shown}. To take one back, give for example {way}."
        self.done[stage] = summary
        if self.show:
            self.show(stage, summary)
        return summary


@contextmanager
def opened(cfg: Config | Work | None, starts: bool = False, show: Show | None = None) -> Iterator[Work]:
    """Hold the work folder against other runs, and turn what the system refuses into one message.

    Only a call that `starts` may begin a named folder with the default source.
    """
    if isinstance(cfg, Work):  # one stage is calling another
        yield cfg
        return
    if not isinstance(cfg, Config | None):
        raise UserError(f"A stage takes a Config, such as cs.Config(source='my-photos'), not {cfg!r}.")
    cfg = cfg or Config()
    root, work = Path(cfg.work), None
    try:
        with WorkFolder(root).lock():
            given = _with_its_source(root, cfg.given | {"work": cfg.work}, starts or "work" not in cfg.given)
            _check_is_ours(root, Config(**given))
            upgrade_folder(root)
            work = Work(Config(**given), show)  # another call may have saved settings since `cfg` was made
            yield work
    except SettingError:
        if work and files.exists(root / SETTINGS_FILE):
            work.saved["settings"].setdefault("source", work.cfg.source)
            settings.write_saved(root, work.saved)
        raise
    except OSError as error:
        raise UserError(f"{error.strerror or error}: {error.filename or root}. Finished work is safe.") from error


def _with_its_source(root: Path, given: dict[str, Any], may_start: bool) -> dict[str, Any]:
    """The default source is a 7 GB download, so no slip may fall back on it."""
    outer = next((folder for folder in root.parents[:3] if settings.holds_work(folder)), None)
    if outer and not settings.holds_work(root):
        inner = root.relative_to(outer).parts[0]
        if inner in (*OUR_NAMES, *PRESETS, *settings.read_saved(outer)["runs"]):
            raise UserError(f"{root} is a part of the work folder {outer}. Give that one.")
    if "source" in given or "source" in settings.read_saved(root)["settings"]:
        return given
    if settings.holds_work(root):
        scan = WorkFolder(root).load("scan")
        source = json.loads(scan["clean/scan.json"]).get("source") if scan else None
        if not source:
            raise UserError(f"{root} holds work, but has lost its {SETTINGS_FILE}. Give its source and settings again.")
        say(f"{root} has lost its {SETTINGS_FILE}, so its settings are back at their defaults. Its source is {source}.")
        return given | {"source": source}
    if not may_start:
        beside = [path.name for path in files.listing(root.parent) if os.path.exists(path / SETTINGS_FILE)]
        raise UserError(
            f"There is no work in {root}, and so no trained model.{console.did_you_mean(root.name, beside)} "
            "To start there, give a source, such as kaggle or a folder of photos."
        )
    return given


def _check_is_ours(root: Path, cfg: Config) -> None:
    is_ours = settings.holds_work(root)
    if cfg.source not in NAMED_SOURCES and not archives.is_zip(Path(cfg.source)):
        place, source = root.resolve(), Path(cfg.source).resolve()
        photos_in = source.parent if source.is_file() else source
        if place == photos_in or (place.is_relative_to(photos_in) and not is_ours and walking.has_photos(root)):
            raise UserError(f"{root} holds source photos, so it is never written to. Choose another work folder.")
    theirs = [name for name in (*OUR_NAMES, *PRESETS) if not is_ours and files.exists(root / name)]
    if theirs:
        raise UserError(f"{root} is not a work folder, and its {theirs[0]} would be overwritten. Choose another.")
    is_new_name = cfg.name not in ("", *PRESETS, *settings.read_saved(root)["runs"])
    if is_new_name and files.exists(root / cfg.name) and not files.exists(root / cfg.name / "probes"):
        raise UserError(f"{root / cfg.name} is already there, and is not a run. Choose another name.")
