"""The two phases of one preset, each redone only when its photos or settings change."""

import json
import shutil
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from PIL import Image

from .console import say
from .data.cleaning import lottery
from .dataset import Dataset
from .model.checkpoint import Checkpoints
from .model.feed import Feed
from .model.frozen import Frozen
from .model.hardware import Hardware
from .model.head import Classifier, Labels, fit_probe
from .model.loop import History, validation
from .model.model import Card, Model, Seen, finished
from .model.phase import run_phase
from .results import describe, report
from .results.sheets import ACROSS, Tile
from .results.summary import Summary
from .store import fingerprint
from .workdir import Files, digest, key_of, to_json

UNSEEN_PHOTOS = 300  # to choose the score, and as many again to report on
RESULTS = ("metrics.json", "per_country.csv", "confusion.png", "report.html", "on")


class Training:
    def __init__(self, data: Dataset) -> None:
        self.data, self.cfg = data, data.cfg.sized(len(data.rows("split", "train")))
        self.hardware, self.folder = Hardware(data.cfg.precision), data.work.root / data.cfg.preset

    @cached_property
    def labels(self) -> Labels:
        return Labels.learnt_from(self.data.photos[self.data.photos.split == "train"], self.cfg)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.labels.of(self.data.photos)

    @cached_property
    def frozen(self) -> Frozen:
        return self.data.frozen(self.cfg.backbone, self.cfg.views)

    @cached_property
    def probe_key(self) -> str:
        cfg, photos = self.cfg, self.data.photos
        settings = cfg.of("probe", "labels") | {"backbone": fingerprint(cfg.backbone), "seed": cfg.seed}
        return key_of(settings, *(photos[name].tolist() for name in ("id", "country", "region", "split", "role")))

    @cached_property
    def key(self) -> str:
        return key_of(self.probe_key, self.cfg.of("finetune"))

    def _run(self, phase: int, key: str, head: bytes | None) -> tuple[Classifier, History]:
        data = self.data
        job = {
            "settings": self.cfg.given, "work": data.work.root, "size": self.frozen.thumbs.size, "ids": self.frozen.ids,
            "labels": self.labels, "targets": self.targets, "train": data.rows("split", "train"),
            "tune": data.rows("role", "tune"), "phase": phase, "head": head,
            "checkpoints": Checkpoints(self.folder / "checkpoints", key),
        }  # fmt: skip
        return run_phase(self.hardware.share(job))

    @cached_property
    def probe(self) -> tuple[bytes, History]:
        """The head after phase 1, as safetensors, and how it validated."""
        cfg, data = self.cfg, self.data
        weights, record = f"{cfg.preset}/probe.safetensors", f"{cfg.preset}/probe.json"

        def build() -> Files:
            if cfg.probe_epochs:
                net, history = self._run(1, self.probe_key, None)
                head = net.head
            else:
                train, tune = data.rows("split", "train"), data.rows("role", "tune")
                features = self.frozen.features([*train, *tune])
                head = fit_probe(features[: len(train)], self.targets[train], self.labels, cfg, self.hardware.device)
                logits = head(torch.from_numpy(features[len(train) :]).to(head.weight))
                history = [validation(1, 0, None, logits, self.labels, self.targets[tune])]
            return {weights: safetensors.torch.save(head.cpu().state_dict()), record: to_json(history)}

        files = data.work.make(f"{cfg.preset}-probe", self.probe_key, build)
        return files[weights], json.loads(files[record])

    def unseen(self, choosing: list[str] | None = None) -> pd.DataFrame:
        """Photos of countries dropped as too small: every second country, or all but those that did the `choosing`."""
        small = self.data.cleaned[self.data.cleaned.reason == "small_country"]
        names = small.country.unique()
        if choosing is None:
            return describe.some(small[small.country.isin(names[np.argsort(lottery(names))][1::2])], UNSEEN_PHOTOS)
        return describe.some(small[~small.country.isin(choosing)], UNSEEN_PHOTOS)

    def _outputs(self, model: Model) -> Path:
        return self.folder / "outputs" / key_of(self.key, digest(model.weights))

    def test(self, photos: pd.DataFrame, source: Path | None = None) -> Seen:
        """What the saved model makes of photos."""
        thumbs = self.data.thumbs_for(self.model.vit.shape.size, photos, source)
        return self.model.see_stored(thumbs, list(photos.id), self._outputs(self.model), "Testing")

    @cached_property
    def card(self) -> Card:
        """The saved model's card, after training it if need be."""
        cfg, data = self.cfg, self.data
        card = finished(self.folder / "model", tell=True)
        if card is None or card.about["key"] != self.key:
            head, history = self.probe
            net, later = self._run(2, self.key, head)
            rows = data.rows("split", "val")
            val, unseen = data.photos.iloc[rows], self.unseen()
            card = Card(cfg.backbone, cfg.views, cfg.blocks, self.labels)
            card.about = {
                "key": self.key, "fingerprint": fingerprint(cfg.backbone), "preset": cfg.preset,
                "drawn": cfg.source == "demo", "hardware": str(self.hardware), "history": history + later,
                "settings": cfg.of("labels", "probe", "finetune"), "score_chosen_with": sorted(set(unseen.country)),
            }  # fmt: skip
            model = Model(card, net, self.hardware)
            outputs, ids = self._outputs(model), [*val.id, *unseen.id]
            both = model.see_stored(self.frozen.thumbs, ids, data.work.scratch / outputs.name, "Calibrating")
            seen, unknown = both.rows(slice(len(rows))), both.logits[len(rows) :]
            card.calibrate(seen, self.targets[rows], val.role.to_numpy(), (val.region != "").to_numpy(), unknown)
            if model.save(self.folder / "model"):
                say(f"The model before this one is kept in {self.folder / 'model-previous'}, with its results.")
                self._move_results()
            for stale in set(outputs.parent.glob("*")) - {outputs}:
                shutil.rmtree(stale, ignore_errors=True)
            data.work.clear_scratch()
        Checkpoints(self.folder / "checkpoints", self.key).clear()
        return card

    def _move_results(self) -> None:
        """They describe the model before, so they must not stay beside the new one."""
        shutil.rmtree(kept := self.folder / "model-previous" / "results", ignore_errors=True)
        for path in filter(Path.exists, map(self.folder.joinpath, RESULTS)):
            kept.mkdir(exist_ok=True)
            path.replace(kept / path.name)

    @cached_property
    def model(self) -> Model:
        _ = self.card
        return Model.load(self.folder / "model", self.hardware)

    def summary(self, phase: int) -> Summary:
        history = self.probe[1] if phase == 1 else self.card.about["history"]
        return report.phase(phase, history, self.cfg, self.sample_views, self.data.photos)

    def sample_views(self) -> list[Tile]:
        """Two training photos, each followed by what five steps would show the model."""
        cfg, shape = self.cfg, self.frozen.vit.shape
        plain = Frozen(cfg.backbone, cfg.views, self.frozen.thumbs, self.frozen.ids, self.hardware)
        feed = Feed(plain, self.targets, cfg)
        tiles: list[Tile] = []
        for row in describe.some(self.data.photos[self.data.photos.split == "train"], 2).index:
            tiles += describe.tiles(self.data.photos.loc[[row]], self.data.thumbs, [self.data.photos.country[row]])
            kept = round(shape.patches * cfg.keep_patches)
            tiles += [(Image.fromarray(feed.picture(row, kept, seed)), "") for seed in range(ACROSS - 1)]
        return tiles
