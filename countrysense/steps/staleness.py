"""Whether a model is out of date, as far as its work folder's stored verdicts and settings tell."""

import json
from pathlib import Path

from ..console import UserError, counted
from ..predict.folder import ModelInfo
from ..runtime.settings import Config
from ..runtime.workdir import WorkFolder
from .recipe import setting_changes


def stored_changes(root: Path, run: str, info: ModelInfo) -> str:
    if not info.photos:
        return ""
    rows = list(zip(info.photos["id"], info.photos["split"], info.photos["small"], strict=True))
    try:
        cfg = Config(work=root, name=run).sized(sum(split == "train" and not small for _, split, small in rows))
        scan, clean = WorkFolder(root).load("scan"), WorkFolder(root).load("clean")
    except (UserError, OSError):  # the model itself is whole, and that is all that predicting needs
        return ""
    found = setting_changes(info, cfg)
    if not any(small for _, _, small in rows):
        found.pop("learn_small", None)
    reasons = list(found.values())
    if scan and clean:
        ids = json.loads(scan["clean/scan.json"])["table"]["id"]
        verdicts = json.loads(clean["clean/verdicts.json"])["table"]["reason"]
        had = {id_ for id_, _, small in rows if not small}
        has = {id_ for id_, reason in zip(ids, verdicts, strict=False) if not reason}
        if len(ids) == len(verdicts) and had != has:
            reasons.append(f"cleaning now keeps {counted(len(has - had))} more and {len(had - has):,} fewer")
    return "; ".join(reasons)
