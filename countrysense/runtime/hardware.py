"""The device, its number format, and the processes that share a run under torchrun."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..console import SettingError, counted, say


@cache
def gpu_works() -> bool:
    """With a card that is too old for this torch, CUDA is "available", and the first kernel fails."""
    if not torch.cuda.is_available():
        return False
    try:
        torch.ones(1, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}").add(1).item()
    except (RuntimeError, AssertionError) as error:
        say(
            f"The GPU cannot run torch {torch.__version__} ({str(error).partition(chr(10))[0]}), so the CPU is used. "
            "If the card is old, pytorch.org has builds for older ones."
        )
        return False
    return True


class Hardware:
    def __init__(self, precision: str = "auto", device: str = "auto") -> None:
        gpu = device != "cpu" and gpu_works()
        if device == "cuda" and not gpu:
            raise SettingError("device is cuda, but torch finds no GPU that it can use.")
        self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if gpu else torch.device("cpu")
        if precision == "auto" and gpu:
            precision = "float16"  # a T4 only emulates bfloat16
        elif precision == "auto":
            precision = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
        self.dtype: torch.dtype = getattr(torch, precision)
        self.chunk = 64 if gpu else 16  # photos in a step of a pass over them all
        self.most_views = 128 if gpu else 64  # through the network at a time: a panorama has many
        together = dist.is_available() and dist.is_initialized()
        self.rank, self.world = (dist.get_rank(), dist.get_world_size()) if together else (0, 1)

    def __str__(self) -> str:
        name = f"CPU, {counted(torch.get_num_threads(), 'thread')}"
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        if self.world > 1:
            name = f"{self.world} x {name}"
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> torch.autocast:
        """Mixed precision: inside it, matrix products run in 16 bits."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def free_memory(self) -> int:
        """Bytes on the GPU."""
        if self.device.type != "cuda":
            return 0
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.device)[0]

    # A GPU works through a queue, and an ordinary copy waits until that is empty. These copies only join it.

    def pinned(self, array: np.ndarray) -> Tensor:
        """Ready for `upload`. Call it on the thread that reads."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self.device.type == "cuda" else tensor

    def stacked(self, samples: list[dict[str, np.ndarray]]) -> dict[str, Tensor]:
        """A pinned tensor for each name, with a row for each sample."""
        return {name: self.pinned(np.stack([sample[name] for sample in samples])) for name in samples[0]}

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)

    def download(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        """Start a copy to the host. Call the result, on any thread, to wait for it."""
        if self.device.type != "cuda":
            return tensor.numpy
        copy, done = tensor.to("cpu", non_blocking=True), torch.cuda.Event(blocking=True)
        done.record()

        def arrived() -> np.ndarray:
            done.synchronize()
            return copy.numpy()

        return arrived

    def sum_over_processes(self, *tensors: Tensor) -> None:
        """In place. With one process it does nothing."""
        if self.world > 1:
            for pending in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
                pending.wait()

    def share(self, value: Any) -> Any:
        """The first process's value, in every process."""
        box = [value]
        if self.world > 1:
            dist.broadcast_object_list(box)
        return box[0]


@contextmanager
def joined(device: str = "auto") -> Iterator[None]:
    """Be one of torchrun's processes, and leave none of its threads running: one would abort Python as it exits."""
    import_module("torch.distributed.nn")  # optimisers import it; done after joining, that keeps the threads alive
    own = Hardware(device=device).device
    if own.type == "cuda":
        torch.cuda.set_device(own)
    # The others wait while the first one downloads and cleans.
    dist.init_process_group("nccl" if own.type == "cuda" else "gloo", timeout=timedelta(days=1))
    yield
    dist.destroy_process_group()
