"""A stand-in for a GPU: it computes nothing, and takes as long as a T4 is estimated to.

Like a GPU it works through a queue while the host goes on. The host waits for it wherever it would on CUDA: at a copy
to the host, and at a copy from memory that is not pinned. The cost of launching kernels is not in it.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from countrysense.model.vit import Tail, Trunk
from countrysense.predict import model
from countrysense.runtime.hardware import Hardware
from countrysense.train import batches, frozen, muon, probe, tokens

FLOPS = 15e12  # about a quarter of a T4's float16 peak
MEMORY = 15_000_000_000  # free, with the backbone loaded
TOKEN = 2 * (12 * 768**2 + 2 * 197 * 768)  # operations for one token in one block
MUON = 0.015  # seconds a step
PROBE = 2.0


class Device:
    def __init__(self) -> None:
        self.free_at, self.busy = time.perf_counter(), 0.0

    def launch(self, seconds: float) -> None:
        self.free_at = max(self.free_at, time.perf_counter()) + seconds
        self.busy += seconds

    def wait(self, until: float | None = None) -> None:
        time.sleep(max(0, (until or self.free_at) - time.perf_counter()))


def blank(*size: int) -> Tensor:
    """A tensor that takes no memory."""
    return torch.zeros(()).expand(size)


def install() -> Device:
    device, blanks = Device(), torch.zeros(256, 197, 768, dtype=torch.int8)

    def trunk(self: Trunk, pixels: Tensor, patches: Tensor | None = None) -> Tensor:
        device.launch(len(pixels) * len(self.blocks) * 197 * TOKEN / FLOPS)
        return blank(len(pixels), 197, 768)

    def tail(self: Tail, x: Tensor) -> Tensor:
        passes = 3 if torch.is_grad_enabled() and self.norm.weight.requires_grad else 1
        blocks = len(self.blocks) - 5 / 6  # the last computes keys and values only
        device.launch(passes * blocks * x.shape[0] * x.shape[1] * TOKEN / FLOPS)
        return torch.randn(len(x), 768)

    def pack(x: Tensor) -> dict[str, Tensor]:
        scales = {"channel_scale": torch.ones(len(x), 1, 768), "token_scale": torch.ones(len(x), 197, 1)}
        return scales | {"levels": blanks[: len(x)]}

    def fit_probe(features: np.ndarray, truth: np.ndarray, labels: Any, *_: Any) -> dict[str, np.ndarray]:
        device.launch(PROBE)
        device.wait()
        return {"weight": np.zeros((len(labels), 768), np.float32), "bias": np.zeros(len(labels), np.float32)}

    def download(self: Hardware, tensor: Tensor) -> Callable[[], np.ndarray]:
        done = device.free_at

        def arrived() -> np.ndarray:
            device.wait(done)
            return tensor.numpy()

        return arrived

    def waiting(method: Any, does_wait: Callable[..., bool] = lambda *_, **__: True) -> Any:
        def wrapped(self: Tensor, *arguments: Any, **options: Any) -> Any:
            if threading.current_thread() is threading.main_thread() and does_wait(*arguments, **options):
                device.wait()
            return method(self, *arguments, **options)

        return wrapped

    def is_plain_copy(where: Any = None, *_: Any, non_blocking: bool = False, **__: Any) -> bool:
        return isinstance(where, str | torch.device) and not non_blocking

    def as_on_a_gpu(self: Hardware, *arguments: Any, init: Any = Hardware.__init__) -> None:
        init(self, *arguments)
        self.chunk, self.most_views = 64, 128

    def cat(parts: list[Tensor], *arguments: Any, real: Any = torch.cat, **options: Any) -> Tensor:
        if parts[0].shape[1:] == (197, 768):
            return blank(sum(map(len, parts)), 197, 768)
        return real(parts, *arguments, **options)

    def unpack(packed: dict[str, Tensor]) -> Tensor:
        return blank(*packed["levels"].shape)

    def gather(self: Any, fetched: dict[str, Tensor]) -> Tensor:
        return blank(len(fetched["slot"]), 1 + fetched["patches"].shape[1], 768)

    changes: list[tuple[Any, str, Any]] = [
        (Trunk, "forward", trunk),
        (Tail, "forward", tail),
        (muon.Muon, "step", lambda self: device.launch(MUON)),
        (probe, "fit_probe", fit_probe),
        (tokens, "pack", pack),
        (torch, "cat", cat),
        (Hardware, "__init__", as_on_a_gpu),
        (Hardware, "download", download),
        (Hardware, "free_memory", lambda self: MEMORY),
        (Tensor, "to", waiting(Tensor.to, is_plain_copy)),
        *((Tensor, name, waiting(getattr(Tensor, name))) for name in ("cpu", "tolist", "item")),
        (tokens, "unpack", unpack),
        *((module, "to_pixels", lambda squares: squares) for module in (frozen, batches, model)),
        (tokens.TokensOnDevice, "write", lambda *_: None),
        (tokens.TokensOnDevice, "tokens", gather),
    ]
    for owner, name, value in changes:
        setattr(owner, name, value)
    batches.ACTIVATIONS["cpu"] = batches.ACTIVATIONS["cuda"]
    return device
