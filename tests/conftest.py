import json
import os
import shutil

import pytest
from helpers import save_scenes
from hypothesis import settings

import countrysense as cs

if "PYTEST_XDIST_WORKER" in os.environ:  # each has one core
    os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["COUNTRYSENSE_CACHE"] = str(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cpu_only(monkeypatch):
    """For a test that needs the same bytes twice, which only a CPU gives."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("countrysense.runtime.hardware.gpu_works", lambda: False)


@pytest.fixture
def no_training(monkeypatch):
    """From here on, training fails the test."""

    def refuse(*_):
        pytest.fail("it trains")

    monkeypatch.setattr("countrysense.steps.training.phase_of", refuse)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random six-block CLIP in open_clip's folder format. All prompts encode to zero, so all photos are streets."""
    import open_clip
    import safetensors.torch
    import torch

    folder = tmp_path_factory.mktemp("tiny")
    config = {
        "embed_dim": 16,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 64, "layers": 6, "width": 48, "patch_size": 16, "head_width": 16},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
    }
    torch.manual_seed(0)
    weights = open_clip.CLIP(**config).state_dict()
    weights["text_projection"].zero_()
    safetensors.torch.save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return str(folder)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Four countries of 40 drawn scenes in two regions each, and two countries that are too small."""
    root = tmp_path_factory.mktemp("scenes")
    for folder, land in {"Eesti": "Borealia", "uk": "Verdania", "thailand": "Palmera", "MX": "Aridia"}.items():
        save_scenes(root / folder / "Plains", land, range(0, 40, 2))
        save_scenes(root / folder / "Hills", land, range(1, 40, 2))
    save_scenes(root / "Malta", "Minoria", range(9))
    save_scenes(root / "Andorra", "Minoria", range(10, 14))
    return root


@pytest.fixture(scope="session")
def quick(scenes, tiny):
    """Settings for a whole run in a few seconds."""
    return {
        "source": str(scenes),
        "backbone": tiny,
        "group_backbone": tiny,
        "min_images": 10,
        "precision": "float32",
        "device": "cpu",
        "twin_similarity": 0.97,
        "lr": 1e-3,
    }


@pytest.fixture(scope="session")
def trained(quick, tmp_path_factory):
    """A finished work folder. Tests that change anything use `work`, its copy."""
    folder = tmp_path_factory.mktemp("trained")
    cs.evaluate(cs.Config(work=folder, **quick))
    return folder


@pytest.fixture
def work(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "work")


@pytest.fixture(scope="module")  # while it is open, its event loop keeps notebooks from running
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
        yield playwright.chromium.launch(executable_path=path)
