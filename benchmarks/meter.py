"""Count the seconds and the floating-point operations of each stage of a run."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils.flop_counter import flop_registry


class Meter(TorchDispatchMode):
    """Counts matrix products, convolutions and attention. Counting slows a run, so one that is timed does not."""

    def __init__(self, counts: bool) -> None:
        super().__init__()
        self.counts = counts
        self.flops = 0.0
        self.stages: dict[str, dict[str, float]] = {}
        # A loader's workers would inherit the meter, and it would slow them.
        os.register_at_fork(after_in_child=lambda: _get_current_dispatch_mode() and self.__exit__(None, None, None))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        if count := flop_registry.get(func.overloadpacket):
            self.flops += count(*args, **(kwargs or {}), out_val=out)
        elif "scaled_dot_product" in func.__name__:  # the CPU kernels, which torch does not count
            backward = "backward" in func.__name__
            query, key = args[backward : backward + 2]
            self.flops += (10 if backward else 4) * query.numel() * key.shape[-2]
        return out

    @contextmanager
    def stage(self, name: str, scale: float = 1) -> Iterator[None]:
        """`scale` turns a timed share of the stage into the whole."""
        start, before = time.perf_counter(), self.flops
        with self if self.counts else nullcontext():
            yield
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        total = self.stages.setdefault(name, {"seconds": 0, "TFLOP": 0})
        total["seconds"] += scale * (time.perf_counter() - start)
        total["TFLOP"] += scale * (self.flops - before) / 1e12
        total["timed"] = total.get("timed", 0) + time.perf_counter() - start

    def report(self, **more: Any) -> None:
        vram = torch.cuda.max_memory_allocated() / 2**30 if torch.cuda.is_available() else 0
        print(json.dumps({"stages": self.stages, "VRAM GB": vram, **more}))
