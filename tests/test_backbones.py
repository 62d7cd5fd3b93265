"""Against the libraries themselves, and with the real weights where they matter."""

import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
from helpers import put, run, scene
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_image

import countrysense as cs
from benchmarks.evidence import falls
from countrysense.data import countries, splitting
from countrysense.model import backbone
from countrysense.predict import evidence
from countrysense.predict.familiarity import Familiarity
from countrysense.train.frozen import to_pixels

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")


def features(name, pixels):
    vit = backbone.load(name, CPU)
    return vit.tail(2)(vit.trunk(2)(to_pixels(pixels)))


@pytest.fixture(scope="module")
def zero_shot():
    return cs.load()


@torch.no_grad()
def test_features_equal_stock_open_clips():
    clip, _, prepare = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", pretrained="openai")
    images = [scene(land, 0).crop((80, 0, 304, 224)) for land in ("Borealia", "Aridia")]
    clip.eval().visual.proj = None
    ours = features(cs.Config(backbone="ViT-B/16").backbone, torch.from_numpy(np.stack(images)))
    torch.testing.assert_close(ours, clip.visual(torch.stack([prepare(image) for image in images])), rtol=0, atol=2e-4)
    texts = ["a road", "a much longer sentence about a road"]
    expected = clip.encode_text(open_clip.tokenize(texts), normalize=True)
    np.testing.assert_allclose(backbone.text_features("ViT-B-16", texts), expected, atol=1e-5)


@torch.no_grad()
def test_bfloat16_gives_nearly_the_features_of_float32():
    photos = [load_sample_image(name)[:224, :224] for name in ("china.jpg", "flower.jpg")]
    pixels = torch.from_numpy(np.stack(photos))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = features("ViT-B-16", pixels)
    assert torch.cosine_similarity(rounded, features("ViT-B-16", pixels)).min() > 0.995


@pytest.mark.parametrize("activation", ["quick_gelu", "gelu"])
def test_streetclips_format_gives_the_features_of_transformers(work, tmp_path, scenes, activation):
    from transformers import CLIPConfig, CLIPModel

    small = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "hidden_act": activation}
    vision = small | {"num_hidden_layers": 5, "image_size": 336, "patch_size": 56}
    torch.manual_seed(0)
    clip = CLIPModel(
        CLIPConfig(text_config=small | {"num_hidden_layers": 1}, vision_config=vision, projection_dim=8)
    ).eval()
    name, pixels = str(tmp_path / "street"), torch.randint(0, 256, (2, 336, 336, 3), dtype=torch.uint8)
    with torch.no_grad():
        for parameter in clip.parameters():
            parameter += 0.05 * torch.randn_like(parameter)  # so that no two norms or biases are alike
        clip.save_pretrained(name)
        mean, std = torch.tensor([open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD])
        normal = ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)
        torch.testing.assert_close(features(name, pixels), clip.vision_model(normal).pooler_output, rtol=0, atol=1e-4)
        both = clip(input_ids=open_clip.tokenize(["a road"]), pixel_values=normal)
        ours = torch.nn.functional.normalize(features(name, pixels) @ backbone.load(name, CPU).proj)
        torch.testing.assert_close(ours, both.image_embeds, rtol=0, atol=1e-4)
        np.testing.assert_allclose(backbone.text_features(name, ["a road"]), both.text_embeds, atol=1e-5)
    cs.clean(cs.Config(shutil.copytree(scenes, "src"), work=work))
    shutil.move("src", "elsewhere")
    with pytest.raises(cs.UserError, match="needs the photos at 336 px, and .*src is gone"):
        cs.probe(cs.Config(work=work, backbone=name))
    shutil.move("elsewhere", "src")
    cs.probe(cs.Config(work=work, backbone=name, epochs=1))
    shutil.rmtree("src")
    assert cs.evaluate(cs.Config(work=work, backbone=name)).metrics["photos"] == 16
    assert any((work / "thumbs/336").iterdir())
    assert len(cs.load(work).explain(scenes / "Malta/00.jpg").top) == 5


def test_streetclip_mentions_its_licence(work):
    _, err = run("probe", "--work", work, "--backbone", "streetclip", status=2, HF_HUB_OFFLINE=1, HF_HUB_CACHE="none")
    assert "CC BY-NC 4.0" in err


def test_a_backbone_that_would_fetch_code_is_refused(tiny, tmp_path):
    path = shutil.copytree(tiny, tmp_path / "net") / "open_clip_config.json"
    config = json.loads(path.read_text())
    config["model_cfg"]["text_cfg"]["hf_model_name"] = "someone/something"
    path.write_text(json.dumps(config))
    with pytest.raises(cs.UserError, match="not a plain CLIP ViT"):
        backbone.load(str(path.parent), CPU)


def test_a_newcomer_gets_a_zero_shot_guess(zero_shot):
    temple = put("temple.jpg", Image.fromarray(load_sample_image("china.jpg")))
    result = zero_shot.predict(temple)
    assert (result.answer, result.reason) == (None, "uncertified")
    assert result.top[0]["code"] == "CN"
    logits = zero_shot.network(zero_shot.pixels(temple)).mean(0)
    assert zero_shot.countries[logits.argmax()] == "China"
    out, err = run("-X", "importtime", "-m", "countrysense", "predict", temple, module=None)
    assert "China" in out
    assert "Model: zero-shot" in err
    assert " open_clip" not in err  # the prompts are not encoded again


def test_what_is_no_street_gets_no_answer(zero_shot):
    page = Image.new("RGB", (400, 500), "white")
    ImageDraw.Draw(page).text((20, 20), "Dear tenant, the rent for March is now due.\n" * 20, "black", font_size=18)
    others = [Image.open(get_sample_data("grace_hopper.jpg")), Image.fromarray(load_sample_image("flower.jpg")), page]
    others += [Image.new("RGB", (300, 300), colour) for colour in ("white", "black", "grey", "skyblue")]
    streets = [scene(land, 1) for land in ("Borealia", "Verdania", "Palmera", "Aridia")]
    assert [result.reason for result in zero_shot.predict(others + streets)] == ["not_a_street"] * 7 + [
        "uncertified"
    ] * 4


def test_the_same_place_a_little_further_on_is_a_twin(zero_shot):
    images = [scene(land, seed, 448) for land in ("Borealia", "Verdania", "Palmera", "Aridia") for seed in range(4)]
    images.append(images[0].crop((30, 15, 770, 430)))
    found = zero_shot.features(images)
    alike = splitting.directions(found, found.mean(0, dtype=np.float32))
    assert (alike[:-1] @ alike[-1]).argmax() == 0


def test_hiding_the_hottest_patches_hurts_more_than_hiding_random_ones(zero_shot):
    images = [scene(land, 2).crop((88, 0, 312, 224)) for land in ("Borealia", "Verdania", "Palmera", "Aridia")]
    hot, random = np.mean([falls(zero_shot, image, np.random.default_rng(0)) for image in images], axis=0)
    assert hot > random
    assert evidence.heat_map(zero_shot, scene("Aridia", 0), "Mexico", True).shape == (224, 400)


def test_no_uninhabited_island_is_guessed(zero_shot):
    results = zero_shot.predict([scene(land, seed) for land in ("Borealia", "Palmera", "Aridia") for seed in (0, 1)])
    guessed = {entry["code"] for result in results for entry in result.top}
    assert not guessed & {"HM", "BV", "UM", "TF", "GS", "NF", "PN", "IO"}


def test_the_prior_does_not_bury_a_small_country(zero_shot):
    prior = dict(zip(zero_shot.countries, np.exp(zero_shot.zero_shot.prior), strict=True))
    assert prior["Germany"] < 8 * prior["Estonia"]
    assert prior["Estonia"] > 30 * prior[countries.translate("HM")]


def test_a_model_of_200_drawings_knows_that_a_photo_is_unfamiliar(zero_shot):
    lands = ("Borealia", "Verdania", "Palmera", "Aridia")
    drawn = zero_shot.features([scene(land, seed).crop((88, 0, 312, 224)) for seed in range(55) for land in lands])
    familiarity = Familiarity.fit(drawn[:200], np.arange(200))
    assert (familiarity.distance(drawn[200:]) <= 1).mean() >= 0.9
    assert familiarity.distance(zero_shot.features(Image.fromarray(load_sample_image("china.jpg")))) > 2
    rebuilt = familiarity.centre + (drawn - familiarity.centre) @ familiarity.directions.T @ familiarity.directions
    assert (
        np.linalg.norm(rebuilt - drawn, axis=1).min() > 0.1 * np.linalg.norm(drawn - familiarity.centre, axis=1).mean()
    )
