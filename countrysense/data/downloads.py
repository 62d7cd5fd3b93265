"""The named sources. Each ends as a folder laid out as root/<country>/<photo>."""

import os
import shutil
from pathlib import Path

from ..config import Settings
from ..console import UserError, say

KAGGLE = "ubitquitin/geolocation-geoguessr-images-50k"
CREDITS = {
    "kaggle": f"Photos: the Kaggle data set {KAGGLE}.",
    "osv5m": "Photos: OpenStreetView-5M (Astruc et al., 2024), by Mapillary contributors, CC BY-SA 4.0.",
    "demo": "These results are on drawn scenes of made-up countries, and say nothing about real photos.",
}


def fetch(cfg: Settings) -> Path:
    if cfg.source == "kaggle":
        return _kaggle()
    if cfg.source == "demo":
        from . import demo

        return demo.fetch()
    if cfg.source == "osv5m":
        from . import osv5m

        return osv5m.fetch(cfg.photos, cfg.archives)
    return Path(cfg.source)


def _kaggle() -> Path:
    say(f"Fetching {KAGGLE}: about 7 GB, and 15 GB of disk while it unpacks.")
    try:
        import kagglehub

        try:
            path = kagglehub.dataset_download(KAGGLE)
        except Exception:
            if "COLAB_RELEASE_TAG" not in os.environ:
                raise
            os.environ["DISABLE_COLAB_CACHE"] = "1"  # Colab's copy fails at times; Kaggle itself may not
            path = kagglehub.dataset_download(KAGGLE)
    except Exception as error:  # network, HTTP, checksum and disk errors share no base class
        raise UserError(
            f"The download from Kaggle failed ({type(error).__name__}: {str(error)[:200]}). Check the network and "
            f"the disk ({shutil.disk_usage(Path.home()).free / 1e9:.0f} GB free) and run again: it resumes. "
            "The source `demo` needs no data set."
        ) from error
    return Path(path, "compressed_dataset")
