"""The state of an unfinished training run, in files named <key>-<step>-<checksum>.pt."""

import copy
import io
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..console import leader, say
from . import files
from .threads import Behind

if TYPE_CHECKING:
    from ..train.loop import Progress

ON_DRIVE = 1_900_000_000  # bytes that a phase may write there in all, since deleted files stay in the trash


def _copy(weights: Mapping[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    return {name: weight.detach().to("cpu", dtype, copy=True) for name, weight in weights.items()}


def _bytes_in(value: Any) -> int:
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_bytes_in, value)) if isinstance(value, list) else 0


def clear(folder: Path, key: str = "[0-9a-f]{20}") -> None:
    """On Drive the finished model may still be uploading, so recent checkpoints wait for a later run."""
    for path in files.listing(folder, rf"{key}-\d{{9}}-{files.CHECKSUM}\.pt"):
        if not files.is_remote(folder) or time.time() - path.stat().st_mtime > 900:
            files.remove(path)


class Checkpoints:
    """`code` stands for the training code: a run that other code began is not resumed."""

    def __init__(self, folder: Path, key: str, seconds: float, code: str) -> None:
        self.folder, self.key, self.seconds, self.code = folder, key, seconds, code
        self.last_time, self.last_step, self.next_step = 0.0, 0, 0

    @cached_property
    def writer(self) -> Behind:
        """Made at first use, since under torchrun this object is first sent to the other processes."""
        return Behind()

    def _files(self) -> list[Path]:
        return files.listing(self.folder, rf"{self.key}-\d{{9}}-{files.CHECKSUM}\.pt")[::-1]

    def resume(self, progress: "Progress", network: nn.Module, optimizers: Sequence[Any], scaler: Any) -> None:
        """Bring all four to where the newest whole checkpoint left them, if there is one."""
        self.last_time = time.monotonic()
        for path in filter(files.is_whole, self._files()):
            saved = torch.load(io.BytesIO(files.read(path)), map_location="cpu", weights_only=True)
            if saved.get("code", self.code) != self.code:
                say(f"Step {saved['step']} was reached with other training code, so that checkpoint is not used.")
                if leader():
                    files.remove(path)
                continue
            progress.step, progress.loss = saved["step"], saved["loss"]
            progress.history, progress.best = saved["history"], saved["best"]
            network.load_state_dict(saved["weights"], strict=False)
            for optimizer, state in zip(optimizers, saved["optimizers"], strict=False):
                optimizer.load_state_dict(state)
            if saved["scaler"]:  # empty when the run began without float16
                scaler.load_state_dict(saved["scaler"])
            break
        self.last_step = progress.step

    def save_if_due(self, progress: "Progress", network: nn.Module, optimizers: Sequence[Any], scaler: Any) -> None:
        """Exact, except in float16: there it is a third of the size, to spare Drive, and Muon's momentum restarts."""
        if not leader() or time.monotonic() - self.last_time < self.seconds or progress.step < self.next_step:
            return
        small = scaler.is_enabled()
        dtype = torch.float16 if small else torch.float32
        state = {
            "code": self.code,
            "step": progress.step,
            "loss": progress.loss,
            "history": list(progress.history),
            "best": _copy(progress.best, dtype),
            "weights": _copy({name: p for name, p in network.named_parameters() if p.requires_grad}, dtype),
            "optimizers": [optimizer.state_dict() for optimizer in (optimizers[:1] if small else optimizers)],
            "scaler": scaler.state_dict(),
        }
        files.make_folder(self.folder)
        if files.is_remote(self.folder):  # spread the allowance evenly over the steps
            self.next_step = self.last_step + progress.steps // (ON_DRIVE // _bytes_in(state) + 1) + 1
        if progress.step >= self.next_step:
            self.writer.wait()
            state["optimizers"] = copy.deepcopy(state["optimizers"])  # training goes on while it is written
            self.save(state)

    def save(self, state: dict[str, Any]) -> None:
        self.last_time, self.last_step = time.monotonic(), state["step"]
        self.writer.do(lambda: self._write(state))

    def _write(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(state, buffer)
        path = files.write_checked(self.folder, f"{self.key}-{state['step']:09}-{{}}.pt", buffer.getvalue())
        # The one before stays: Drive uploads late, so the newest may die with the runtime.
        for old in [other for other in self._files() if other < path][1:]:
            files.remove(old)
