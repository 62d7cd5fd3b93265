"""The work folder: stamps that say what is up to date and what we wrote, and one run at a time."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..console import say
from . import files

Files = dict[str, bytes]  # by path, relative to the work folder


class WorkFolder:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.id = files.digest(os.fsencode(self.root.resolve()))

    def scratch(self) -> Path:
        """A folder on this machine, for what only an unfinished run needs."""
        return files.cache_dir("scratch") / self.id

    def clear_scratch(self) -> None:
        files.remove_stored(self.scratch())
        with suppress(OSError):
            self.scratch().rmdir()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Runs on one machine take turns, and the system frees the lock of one that dies.

        No lock reaches another machine. There, safety rests on atomic writes, and on stamps that hold digests.
        """
        lock = FileLock(files.cache_dir("locks") / self.id)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            say(f"Another run is using {self.root}; waiting for it to end.")
            lock.acquire()
        try:
            for depth in range(3):
                for left in self.root.glob("*/" * depth + "." + "[0-9a-f]" * 32 + ".unfinished"):
                    with suppress(OSError):
                        if time.time() - left.stat().st_mtime > 600:  # a younger one may belong to another machine
                            left.unlink()
            yield
        finally:
            lock.release()

    @contextmanager
    def timed(self, name: str, counts: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Record how long some work took, if it `counts` once it is done. It can also decorate a function."""
        start, host = time.monotonic(), time.process_time()
        yield
        if counts():
            own = {"seconds": round(time.monotonic() - start, 1), "cpu_seconds": round(time.process_time() - host, 1)}
            files.write(self.root / "stamps" / "times.json", files.to_json(self.times() | {name: own}, 1))

    def times(self) -> dict[str, dict[str, float]]:
        try:
            return dict(json.loads(files.read(self.root / "stamps" / "times.json")))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def stamp(self, step: str) -> dict[str, Any]:
        """The `key` of a step's inputs, and the digests of the `files` that it wrote."""
        try:
            stamp = json.loads(files.read(self.root / "stamps" / f"{step}.json"))
            return {"key": stamp["key"], "files": dict(stamp["files"])}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {"key": None, "files": {}}

    def load(self, step: str, key: str | None = None) -> Files | None:
        """A step's files, if all are whole and were made from the inputs that `key` stands for."""
        stamp = self.stamp(step)
        if not stamp["files"] or key not in (None, stamp["key"]):
            return None
        try:
            found = {path: files.read(self.root / path) for path in stamp["files"]}
        except FileNotFoundError:
            return None
        return found if {path: files.digest(data) for path, data in found.items()} == stamp["files"] else None

    def save(self, step: str, key: str, made: Files) -> Files:
        """A file that is not as this step left it may be the user's own, so it is never overwritten."""
        ours = self.stamp(step)["files"]
        for name, data in made.items():
            path = self.root / name
            there = files.read(path) if files.exists(path) else None
            if there == data:
                continue
            if there is not None and files.digest(there) != ours.get(name):
                say(f"{path} is not as CountrySense left it. It is now {files.set_aside(path).name}.")
            files.write(path, data)
        stamp = {"key": key, "files": {name: files.digest(data) for name, data in made.items()}}
        files.write(self.root / "stamps" / f"{step}.json", files.to_json(stamp, 1))
        return made

    def make(self, step: str, key: str, build: Callable[[], Files]) -> Files:
        return self.load(step, key) or self.save(step, key, build())
