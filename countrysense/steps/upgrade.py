"""Bring a work folder of format 1 to today's format. No weights change, and nothing trains."""

import json
from pathlib import Path
from typing import Any

from ..config import PRESETS, Settings
from ..data.sources import frame
from ..runtime import files, fingerprint, settings
from ..runtime.workdir import WorkFolder

PROBE_SETTINGS = (
    "regions", "min_region_images", "backbone", "views", "probe_epochs", "probe_lr", "probe_penalty", "batch_size",
    "crop", "jitter", "balance", "dropout", "label_smoothing", "weight_decay", "clip_norm",
)  # fmt: skip
FINETUNE_SETTINGS = ("blocks", "epochs", "optimizer", "lr", "head_lr", "warmup", "keep_patches", "blend")
RESULTS = ("metrics.json", "per_country.csv", "confusion.png", "report.html")


def upgrade_folder(root: Path) -> None:
    """Each step may be repeated. The format's number changes last, so an interrupted upgrade starts over."""
    saved, work = settings.read_saved(root), WorkFolder(root)
    scan = _stored(work, "scan", "clean/scan.json")
    has_lost_its_settings = not files.exists(root / settings.SETTINGS_FILE) and scan and "source" not in scan
    if saved["format"] == settings.FORMAT and not has_lost_its_settings:
        return
    if "train and test folders, merged to be split anew" in scan.get("skipped", {}):
        saved["settings"]["resplit"] = True
    has_small = "small_country" in _stored(work, "clean", "clean/verdicts.json").get("table", {}).get("reason", ())
    for preset in PRESETS:
        if files.exists(root / preset):
            if has_small and PRESETS[preset].get("learn_small", True):
                saved["runs"].setdefault(preset, {})["learn_small"] = False  # as that run was trained
            _upgrade_run(work, preset, saved)
    if not has_lost_its_settings:
        settings.write_saved(root, saved | {"format": settings.FORMAT})


def _stored(work: WorkFolder, step: str, name: str) -> dict[str, Any]:
    stored = work.load(step)
    return json.loads(stored[name]) if stored else {}


def _keys(values: dict[str, Any], backbone: str, seed: int, split: dict[str, list[Any]]) -> tuple[str, str]:
    """Format 1's keys of the two phases."""
    first = {name: values[name] for name in PROBE_SETTINGS} | {"backbone": backbone, "seed": seed}
    probe_key = files.key_of(first, *(split[name] for name in ("id", "country", "region", "split", "role")))
    return probe_key, files.key_of(probe_key, {name: values[name] for name in FINETUNE_SETTINGS})


def _upgrade_run(work: WorkFolder, preset: str, saved: dict[str, Any]) -> None:
    import safetensors.numpy

    from ..predict import folder as model_folder
    from . import heads, runs
    from .recipe import Recipe

    run = work.root / preset
    for folder in (run / "model", run / "model-previous"):
        _stamp_results(runs.results_of(folder))
    split = _stored(work, "split", "split.json").get("table")
    if not split:
        return
    chosen = settings.chosen_for(saved, preset)
    recipe = Recipe.of(Settings(**settings.defaults_for(chosen) | chosen), frame(split).assign(small=False))
    cfg = recipe.cfg

    # A key that matches proves that the stored split is the one that a head, a checkpoint or a model was made from.
    probe_key, key = _keys(vars(cfg), fingerprint.of_backbone(cfg.backbone), cfg.seed, split)
    if stored := work.load(f"{preset}-probe", probe_key):
        head = safetensors.numpy.load(stored[f"{preset}/probe.safetensors"])
        heads.save(run, recipe.key(1), head, json.loads(stored[f"{preset}/probe.json"]), is_new=False)
    for phase, old in ((1, probe_key), (2, key)):
        for path in files.listing(run / "checkpoints", rf"{old}-\d{{9}}-{files.CHECKSUM}\.pt"):
            files.move(path, path.with_name(path.name.replace(old, recipe.key(phase), 1)))
    for folder, info in runs.models(run).items():
        if "key" not in info.about or info.photos:
            continue
        probe_key, key = _keys(info.about["settings"], info.about["fingerprint"], cfg.seed, split)
        if key == info.about["key"]:
            info.photos, info.about["seed"] = recipe.manifest(), cfg.seed
            info.about["settings"]["learn_small"] = cfg.learn_small
            if stored := work.load(f"{preset}-probe", probe_key):
                info.probes["phase1"] = safetensors.numpy.load(stored[f"{preset}/probe.safetensors"])
            model_folder.write(folder, info)


def _stamp_results(results: WorkFolder) -> None:
    steps = {"report": ""} | {f"report-{path.name}": f"on/{path.name}/" for path in files.listing(results.root / "on")}
    for step, prefix in steps.items():
        names = [prefix + name for name in RESULTS if files.exists(results.root / prefix / name)]
        if names:
            results.save(step, "", {name: files.read(results.root / name) for name in names})
