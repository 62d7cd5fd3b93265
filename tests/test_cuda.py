"""The CUDA path: on fake CUDA tensors everywhere, and for real where there is a GPU.

Fake tensors have a device and a shape but no numbers, so an operation that mixes devices fails as it would on a GPU.
torch cannot run backward() on them, nor autocast.
"""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import scene, stop_at_checkpoint
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode

import countrysense as cs
from countrysense.model import backbone
from countrysense.model.network import Network
from countrysense.model.vit import Trunk, Vit
from countrysense.predict import folder
from countrysense.predict.model import Model
from countrysense.runtime import hardware, threads
from countrysense.steps.recipe import Recipe
from countrysense.train import frozen, phase, tokens
from countrysense.train.loss import Loss

pytestmark = pytest.mark.slow
needs_gpu = pytest.mark.skipif(not hardware.gpu_works(), reason="there is no GPU")


class Host(TorchFunctionMode):
    """Gives made-up numbers where the host asks for some, and notes each time that it would wait for the GPU."""

    def __init__(self):
        super().__init__()
        self.waits, self.steps, self.trained = [], 0, []

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options, first = getattr(function, "__name__", ""), options or {}, next(iter(arguments), None)
        if name == "backward":
            self.steps += 1
            for parameter in self.trained:
                parameter.grad = torch.zeros_like(parameter)
            return None
        if name in ("numpy", "__array__") and isinstance(first, FakeTensor):
            assert not first.is_cuda, "a CUDA tensor has no NumPy form"
            return np.ones(first.shape, str(first.dtype).removeprefix("torch."))
        if name in ("tolist", "item", "__bool__", "__float__") and isinstance(first, FakeTensor):
            self.waits += [self.steps] * first.is_cuda
            return np.ones(first.shape).tolist()
        result = function(*arguments, **options)
        if name in ("to", "cpu") and result.device.type != first.device.type and not options.get("non_blocking"):
            self.waits.append(self.steps)
        return result


@pytest.fixture
def fake_cuda(monkeypatch, tiny):
    shape, init = backbone.load(tiny, torch.device("cpu")).shape, Network.__init__

    def load(name, device):
        with device:
            return Vit(shape).requires_grad_(False)

    @contextmanager
    def fake_cuda(memory=10**10):
        host = Host()

        def remember(self, *arguments):
            init(self, *arguments)
            host.trained = [p for p in self.parameters() if p.requires_grad]

        monkeypatch.setattr(Network, "__init__", remember)
        monkeypatch.setattr(backbone, "load", load)
        monkeypatch.setattr(hardware, "gpu_works", lambda: True)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (memory, memory))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "fake GPU")
        monkeypatch.delattr(FakeTensor, "tolist")  # its own reads number by number, unlike a real tensor's
        monkeypatch.setattr(torch.cuda, "Event", Mock())
        monkeypatch.setattr(frozen, "held", [])
        monkeypatch.setattr(threads.Behind, "do", lambda _, job: job())  # the faking holds on this thread only
        with FakeTensorMode(allow_non_fake_inputs=True), host:
            yield host

    return fake_cuda


def phase_two(work, **settings):
    cfg = cs.Config(work=work, regions=True, min_region_images=5, epochs=1, optimizer="muon", **settings)
    recipe = Recipe.of(cs.Config(**cfg.given | {"device": "cuda"}), cs.split(cfg).made)
    return phase.Phase(2, recipe.cfg, recipe.photos, recipe.labels(), Mock())


@pytest.mark.parametrize("settings", [{}, {"jitter": 0.1, "crop": 0.8, "drop_early": True}])
def test_training_keeps_to_the_gpu_and_waits_for_it_once_a_step(work, fake_cuda, settings):
    job = phase_two(work, **settings)
    with fake_cuda() as host:
        network, history = phase.train_phase(job)
    assert {parameter.device.type for parameter in network.parameters()} == {"cuda"}
    assert [epoch["epoch"] for epoch in history] == [0, 1]
    assert [host.waits.count(step) for step in range(1, host.steps)] == [1] * 4
    assert len(frozen.held) == (not settings)


def test_a_tensor_on_the_wrong_device_is_caught(work, fake_cuda, monkeypatch):
    job = phase_two(work)
    monkeypatch.setattr(phase, "Loss", lambda labels, truth, cfg, *_: Loss(labels, truth, cfg, torch.device("cpu")))
    with fake_cuda(), pytest.raises(RuntimeError, match="(?i)device"):
        phase.train_phase(job)


def test_prediction_keeps_to_the_gpu(trained, fake_cuda):
    info = folder.read(trained / "fast/model")
    with fake_cuda():
        model = Model(info, {}, hardware.Hardware("float32"))
        pixels = model.pixels(scene("Aridia", 0))
        assert model.network(pixels).device.type == "cuda"
        assert model.features(scene("Aridia", 0)).shape == (1, 48)
        assert len(model.predict(scene("Aridia", 0)).top) == 5


def test_tokens_on_the_device_train_as_those_on_the_disk_and_are_never_written(quick, trained, cache, monkeypatch):
    passes, forward = [], Trunk.forward
    monkeypatch.setattr(Trunk, "forward", lambda *given: passes.append(len(given[1])) or forward(*given))
    monkeypatch.setattr(hardware.Hardware, "free_memory", lambda _: 10**10)
    monkeypatch.delattr(tokens.TokensOnDisk, "put")
    cs.split(cs.Config(**quick))
    cs.finetune(cs.Config(device="cpu"))
    assert sum(passes) == 2 * (173 + 17)  # two views of all photos once, and of validation to calibrate
    assert folder.read(Path("countrysense-work/fast/model")).weights == folder.read(trained / "fast/model").weights
    assert frozen.held == []


@needs_gpu
@pytest.mark.parametrize("preset", ["fast", "classic"])
def test_a_real_gpu_trains_resumes_and_predicts_as_the_cpu_does(quick, scenes, monkeypatch, preset):
    settings = quick | {"device": "cuda", "precision": "auto", "preset": preset, "checkpoint_seconds": 0}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at_checkpoint(patch, 3)
        cs.finetune(cs.Config(**settings))
    assert cs.evaluate(cs.Config(**settings)).metrics["top1"] > 0.25
    on_gpu, on_cpu = (cs.load(None, "float32", device).explain(scenes / "Malta/00.jpg") for device in ("cuda", "cpu"))
    assert on_gpu.top[0]["probability"] == pytest.approx(on_cpu.top[0]["probability"], abs=0.01)
