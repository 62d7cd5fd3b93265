"""A subset of OpenStreetView-5M, read out of its remote archives and laid out as a folder of countries."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import pandas as pd
from huggingface_hub import HfFileSystem

from ..console import UserError, progress, say
from ..runtime.files import cache_dir, key_of, write

REPO = "datasets/osv5m/osv5m"
BLOCK = 16 * 2**20


def fetch(photos: int, archives: int) -> Path:
    """The first `archives` training archives or, when that is 0, the first `photos` photos in them."""
    root = cache_dir("osv5m", f"{archives}-archives" if archives else f"{photos}-photos")
    done = root.with_suffix(".complete")
    if not done.exists() or done.read_text() != _contents(root):
        try:
            _download(HfFileSystem(skip_instance_cache=True), root, photos, archives)
        except UserError:
            raise
        except Exception as error:  # the HTTP client's errors differ between releases of huggingface_hub
            raise UserError(
                f"The download of OpenStreetView-5M failed ({type(error).__name__}: {str(error)[:200]}). "
                "Check the network and the disk, and run again: it resumes."
            ) from error
        write(done, _contents(root).encode())
    return root


def _contents(root: Path) -> str:
    return key_of(sorted((path.name, path.stat().st_size) for path in root.rglob("*.jpg")))


def _download(hub: Any, root: Path, photos: int, archives: int) -> None:
    wanted: dict[str, list[zipfile.ZipInfo]] = {}
    for archive in sorted(hub.glob(f"{REPO}/images/train/*.zip"))[: archives or None]:
        room = None if archives else photos - sum(map(len, wanted.values()))
        if room == 0:
            break
        with hub.open(archive) as remote, zipfile.ZipFile(remote) as pack:
            wanted[archive] = [member for member in pack.infolist() if member.filename.endswith(".jpg")][:room]
    members = {PurePosixPath(member.filename).stem: member for group in wanted.values() for member in group}

    table, table_size = root.parent / "train.csv", hub.size(f"{REPO}/train.csv")
    have = table.stat().st_size if table.exists() else 0
    photo_size = sum(member.compress_size for member in members.values())
    say(f"OpenStreetView-5M: {len(members):,} photos ({photo_size / 1e6:,.0f} MB) and their table "
        f"({table_size / 1e6:,.0f} MB). Licence: CC BY-SA 4.0.")  # fmt: skip
    needed = photo_size + table_size - have - sum(path.stat().st_size for path in root.rglob("*.jpg"))
    if needed > shutil.disk_usage(root).free:
        raise UserError(f"That needs {needed / 1e9:.1f} GB in {root}, more than is free. Ask for fewer photos.")

    bar = progress(None, "Fetching the table", total=table_size, initial=have, unit="B", unit_scale=True)
    with bar, hub.open(f"{REPO}/train.csv", block_size=BLOCK) as remote, table.open("ab") as local:
        remote.seek(have)
        while block := remote.read(BLOCK):
            bar.update(local.write(block))
    places = {name: root / place for name, place in read_places(table, set(members)).items()}

    with progress(None, "Fetching photos", total=len(places)) as bar:
        for archive, group in wanted.items():
            with hub.open(archive, block_size=BLOCK) as remote, zipfile.ZipFile(remote) as pack:
                for member in group:
                    place = places.get(PurePosixPath(member.filename).stem)
                    if place and not (place.exists() and place.stat().st_size == member.file_size):
                        write(place, pack.read(member.filename), durable=False)
                    bar.update()


def read_places(table: Path, ids: set[str]) -> dict[str, Path]:
    """<country>/<region>/<sequence>~<id>.jpg for each id, from a table too large to load at once."""

    def safe(text: str) -> str:
        return "".join(c if c.isalnum() or c in " -_'" else quote(c).replace("/", "-").replace(".", "") for c in text)

    places = {}
    columns = ["id", "country", "region", "sequence"]
    with pd.read_csv(
        table, usecols=columns, dtype=str, keep_default_na=False, chunksize=50_000
    ) as parts:  # NA: Namibia
        for part in progress(parts, "Reading the table", unit=" parts"):
            for name, country, region, drive in part.loc[[name in ids for name in part.id], columns].to_numpy():
                if country:
                    file = f"{safe(drive or name)}~{safe(name)}.jpg"
                    places[name] = Path(safe(country), safe(region).strip(), file)
    return places
