"""Where a setting's value comes from: the user, then the work folder, then the preset, then the default."""

import json
import math
import numbers
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..config import NAMED_SOURCES, PRESETS, SETTINGS, TRAINING, Settings
from ..console import SettingError, UserError, did_you_mean
from . import files

SETTINGS_FILE = "countrysense.json"
FORMAT = 2
NEVER_SAVED = ("work", "name", "reset", "device")
# What a work folder holds beside its runs.
OUR_NAMES = (
    "stamps", "clean", "thumbs", "features", "outputs", "scored", SETTINGS_FILE,
    "groups.json", "split.json", "split.csv", "small.json", "twins.csv",
)  # fmt: skip
SOURCE_DEFAULTS: dict[str, dict[str, Any]] = {
    "demo": {"min_images": 20},
    "osv5m": {"group_by": "([^/]*)~"},  # its files are named <sequence>~<id>.jpg
}


class History(NamedTuple):
    given: dict[str, Any]
    values: dict[str, Any]


@dataclass(frozen=True, init=False, repr=False)
class Config(Settings):
    """What is given here wins, then what the work folder has saved, then the preset, then the default."""

    # dataclasses.replace passes every field back in. This tells its changes from the values that it only copied.
    _history: Any = field(default=None, compare=False)

    def __init__(self, *source: str | os.PathLike[str], _history: History | None = None, **given: Any) -> None:
        if len(source) > 1:
            raise SettingError("Only the source may go without its name, as in Config('my-photos', work='my-work').")
        if source:
            given["source"] = source[0]
        if _history:
            changed = {name: value for name, value in given.items() if value != _history.values.get(name)}
            given = _history.given | changed
        given = {name: checked(name, value) for name, value in given.items() if value is not None}
        work = given.get("work") or checked("work", default_work(given.get("source")))
        if given.get("teacher"):
            given["teacher"] = from_work(given["teacher"], work)

        saved = with_given(read_saved(work), given)
        chosen = chosen_for(saved, given.get("name", ""))
        values = defaults_for(chosen) | chosen | {name: given[name] for name in NEVER_SAVED if name in given}
        values["work"] = work
        self.__dict__.update(values, _history=History(given, values))
        if self.min_brightness >= self.max_brightness:
            raise SettingError("min_brightness must be under max_brightness.")

    def __repr__(self) -> str:
        shown = {name: value for name, value in self._history.values.items() if value != SETTINGS[name].default}
        return f"Config({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    @property
    def given(self) -> dict[str, Any]:
        return dict(self._history.given)

    def unusual(self) -> dict[str, Any]:
        """The settings that are not at their defaults for this source and preset."""
        usual = defaults_for({"source": self.source, "preset": self.preset})
        names = [name for name in SETTINGS if name not in ("source", *NEVER_SAVED)]
        return {name: getattr(self, name) for name in names if getattr(self, name) != usual[name]}


def from_work(path: str, work: str) -> str:
    """A run of the work folder goes by its name, so that the folder can move. Any other path is made absolute."""
    found = Path(work, path) if Path(work, path).exists() else Path(os.path.abspath(os.path.expanduser(path)))
    return found.relative_to(work).as_posix() if found.is_relative_to(work) else str(found)


def default_work(source: str | None) -> str:
    return "countrysense-demo" if source == "demo" else Settings.work


def defaults_for(chosen: dict[str, Any]) -> dict[str, Any]:
    values = {name: spec.default for name, spec in SETTINGS.items()}
    return values | PRESETS[chosen.get("preset", Settings.preset)] | SOURCE_DEFAULTS.get(chosen.get("source", ""), {})


def chosen_for(saved: dict[str, Any], name: str) -> dict[str, Any]:
    """The settings that all runs share, and those of one run. A run with no name goes by its preset's."""
    run = name or saved["settings"].get("preset", Settings.preset)
    return saved["settings"] | {"preset": run} | saved["runs"].get(run, {})


def with_given(saved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The contents of the settings file, with one call's settings laid over them."""
    shared = {name: value for name, value in saved["settings"].items() if name not in given.get("reset", ())}
    preset, name = given.get("preset", shared.get("preset", Settings.preset)), given.get("name", "")
    for other in (*PRESETS, *saved["runs"]):
        if name != other and name.lower() == other.lower():  # one folder on Windows and macOS
            raise SettingError(f"There is a run {other!r}, so another cannot be named {name!r}.")
    if name in PRESETS and given.get("preset", name) != name:
        raise SettingError(f"The name {name} belongs to the preset {name}. Choose another.")

    run = name or preset
    if run in saved["runs"] or run in PRESETS:
        own = dict(saved["runs"].get(run, {}))
    else:  # a new experiment starts from its preset's run, so that the two differ only by what is given
        own = saved["runs"].get(preset, {}) | {"preset": preset}
    for setting in given.get("reset", ()):
        if setting != "preset":
            own.pop(setting, None)
    for setting, value in given.items():
        if setting == "preset" and name or SETTINGS[setting].metadata["stage"] in TRAINING:
            own[setting] = value
        elif setting not in NEVER_SAVED:
            shared[setting] = value
    runs = saved["runs"] | {run: own} if own or run in saved["runs"] else saved["runs"]
    return {"format": saved["format"], "settings": shared, "runs": runs}


def read_saved(work: str | Path) -> dict[str, Any]:
    path = Path(work, SETTINGS_FILE)
    try:
        if not files.exists(path):
            return {"format": FORMAT, "settings": {}, "runs": {}}
        saved = json.loads(files.read(path))
        if saved["format"] > FORMAT:
            raise UserError(f"{work} was made by a newer CountrySense. Upgrade to open it.")
        if saved["format"] == 1:  # its runs were the presets, and all of them shared the region settings
            shared = saved["settings"]
            regions = {name: shared.pop(name) for name in ("regions", "min_region_images") if name in shared}
            presets = saved.pop("presets")
            saved["runs"] = {preset: presets.get(preset, {}) | regions for preset in PRESETS}
        for group in (saved["settings"], *saved["runs"].values()):
            group.update({name: checked(name, value) for name, value in group.items()})
    except (ValueError, KeyError, TypeError, AttributeError, SettingError) as error:
        raise UserError(f"{path} is damaged ({error}). Mend it, or delete it and give the settings again.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the disk, and run again.") from error
    return saved


def write_saved(work: str | Path, saved: dict[str, Any]) -> None:
    files.write(Path(work, SETTINGS_FILE), files.to_json(saved, 1))


def holds_work(folder: Path) -> bool:
    return files.exists(folder / SETTINGS_FILE) or files.exists(folder / "stamps" / "scan.json")


def checked(name: str, value: Any) -> Any:
    """The value in its one stored form, or an error that names what is wrong with it."""
    if name not in SETTINGS:
        raise SettingError(f"There is no setting {name!r}.{did_you_mean(name, SETTINGS)}")
    kind, spec = type(SETTINGS[name].default), SETTINGS[name].metadata
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if kind is tuple and isinstance(value, str | list | set | tuple):
        value = tuple(sorted({str(item).strip(", ") for item in ([value] if isinstance(value, str) else value)} - {""}))
    accepted: Any = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        wanted = {int: "a whole number", float: "a number", bool: "True or False", str: "text", tuple: "a list"}[kind]
        raise SettingError(f"{name} must be {wanted}, not {value!r}.")
    low, high = spec["range"]
    if kind in (int, float) and not (low <= value <= high and math.isfinite(value)):
        limits = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise SettingError(f"{name} must be {limits}, not {value}.")
    if spec["choices"] and value not in spec["choices"]:
        raise SettingError(f"{name} must be one of {', '.join(spec['choices'])}, not {value!r}.")
    if name in ("source", "work", "backbone", "group_backbone") and not value.strip():
        raise SettingError(f"{name} is empty.")
    if name == "name" and value and (not re.fullmatch(r"\w([\w.=+-]{0,58}\w)?", value) or value.lower() in OUR_NAMES):
        raise SettingError(f"name becomes a folder in the work folder, so it cannot be {value!r}. Try one like lr-low.")
    if name == "reset":
        value = tuple(part.strip().replace("-", "_") for names in value for part in names.split(","))
        for part in value:
            if part not in set(SETTINGS) - {"source", *NEVER_SAVED}:
                raise SettingError(f"reset: {part!r} is no setting that can be reset.{did_you_mean(part, SETTINGS)}")
    if name == "group_by":
        try:
            re.compile(value)
        except re.error as error:
            raise SettingError(f"group_by is not a regular expression: {error}.") from error
    is_path = name == "work" or (name == "source" and value not in NAMED_SOURCES)
    is_path |= name == "unlabelled" and value not in ("", "over_cap")
    if is_path or (name.endswith("backbone") and files.listing(Path(value).expanduser(), r".*config\.json")):
        return os.path.abspath(os.path.expanduser(value))
    if name.endswith("backbone") and value.startswith("ViT-"):  # one name for one model
        return re.sub("-quickgelu|:openai$", "", value.replace("/", "-"))
    return kind(value)
