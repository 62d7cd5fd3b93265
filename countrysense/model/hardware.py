"""The device, its number format, and the processes that share a run under torchrun."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist

A = TypeVar("A")
B = TypeVar("B")


class Hardware:
    def __init__(self, precision: str = "auto") -> None:
        gpu = torch.cuda.is_available()
        self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if gpu else torch.device("cpu")
        if precision == "auto":  # a T4 only emulates bfloat16, and so do most CPUs
            precision = "float16" if gpu else "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
        self.dtype: torch.dtype = getattr(torch, precision)
        self.rank, self.world = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

    def __str__(self) -> str:
        gpu = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if gpu else f"CPU, {torch.get_num_threads()} threads"
        return f"{f'{self.world} x ' * (self.world > 1)}{name}, {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def total(self, *tensors: torch.Tensor) -> None:
        """Replace each tensor by its sum over all processes."""
        for pending in [dist.all_reduce(tensor, async_op=True) for tensor in tensors if self.world > 1]:
            pending.wait()

    def share(self, value: Any) -> Any:
        """The first process's value, in every process."""
        box = [value]
        if self.world > 1:
            dist.broadcast_object_list(box)
        return box[0]


@contextmanager
def joined() -> Iterator[None]:
    """Be one of torchrun's processes, and leave none of its threads running: one would abort Python as it exits."""
    import_module("torch.distributed.nn")  # optimisers import it; done after joining, that keeps the threads alive
    device = Hardware().device
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The others wait while the first one downloads and cleans.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=1))
    yield
    dist.destroy_process_group()


def ahead(prepare: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Like `map`, with the next two results being prepared while the device works on this one."""
    with ThreadPoolExecutor(2) as pool:
        queue: deque[Future[B]] = deque()
        for item in items:
            queue.append(pool.submit(prepare, item))
            if len(queue) > 2:
                yield queue.popleft().result()
        yield from (future.result() for future in queue)
