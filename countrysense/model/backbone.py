"""Pretrained CLIP models by name.

open_clip (or transformers, for StreetCLIP) fetches and builds a model once. Its image encoder and the
prompts that it has encoded are then kept in the local cache, so a later start imports neither library.
"""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from ..console import SettingError, UserError, did_you_mean, progress, say
from ..runtime import files, fingerprint
from ..runtime.store import Store
from .vit import Shape, Vit

STREETCLIP = "geolocal/StreetCLIP"
# A config with other keys describes a model that `Vit` cannot run, or one that would fetch code.
PLAIN = {
    "vision_cfg": {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"},
    "text_cfg": {"context_length", "vocab_size", "width", "heads", "layers"},
}
Clip = tuple[Shape, dict[str, Tensor], Callable[[list[str]], Tensor]]  # image encoder and text encoder


def _is_plain(config: dict[str, Any]) -> bool:
    if set(config) - {"embed_dim", "quick_gelu", *PLAIN} or not config["vision_cfg"].get("patch_size"):
        return False
    return all(set(config[part]) <= keys for part, keys in PLAIN.items())


def _is_transformers(name: str) -> bool:
    return name == "streetclip" or (Path(name, "config.json").is_file() and not any(Path(name).glob("open_clip*")))


def _for_open_clip(name: str) -> tuple[str, dict[str, Any]]:
    """The name and the options that open_clip needs. A model that we cannot run is refused."""
    import open_clip

    known = {model for model, _ in open_clip.list_pretrained() if "quickgelu" not in model}
    plain = sorted(model for model in known if _is_plain(open_clip.get_model_config(model)))
    choices = f"Choose from {', '.join(plain)}, streetclip, or the folder of such a model."
    if Path(name, "open_clip_config.json").is_file():
        try:
            runs = _is_plain(json.loads(Path(name, "open_clip_config.json").read_bytes())["model_cfg"])
        except (ValueError, KeyError, TypeError) as error:
            raise SettingError(f"The checkpoint in {name} has a damaged open_clip_config.json.") from error
        if not runs:
            raise SettingError(f"{name} is not a plain CLIP ViT. {choices}")
        return f"local-dir:{name}", {}
    if Path(name).exists() or Path(name).is_absolute():
        raise SettingError(f"{name} is not a folder with an open_clip_config.json or a config.json. {choices}")

    model, _, tag = name.partition(":")
    if model not in known:
        raise SettingError(f"There is no backbone {name!r}.{did_you_mean(model, plain)} {choices}")
    if model not in plain:
        raise SettingError(f"{name} is not a plain CLIP ViT. {choices}")
    tags = open_clip.list_pretrained_tags_by_model(model)
    tag = tag or ("openai" if "openai" in tags else tags[0])
    if tag not in tags:
        raise SettingError(f"{model} has no weights {tag!r}. It has {', '.join(tags)}.")
    # OpenAI's weights were trained with QuickGELU. Without it they load, and give wrong features.
    quick = open_clip.get_pretrained_cfg(model, tag).get("quick_gelu", False)
    return model, {"pretrained": tag, "force_quick_gelu": quick}


def _from_open_clip(name: str) -> Clip:
    import open_clip

    model_name, options = _for_open_clip(name)
    model = open_clip.create_model(model_name, require_pretrained=True, **options).eval()
    visual, block = model.visual, model.visual.transformer.resblocks[0]
    shape = Shape(
        size=visual.image_size[0], patch=visual.patch_size[0], width=block.mlp.c_fc.in_features,
        depth=len(visual.transformer.resblocks), heads=block.attn.num_heads, hidden=block.mlp.c_fc.out_features,
        embed=visual.proj.shape[1], quick_gelu=type(block.mlp.gelu).__name__ == "QuickGELU",
        mean=tuple(visual.preprocess_cfg["mean"]), std=tuple(visual.preprocess_cfg["std"]),
    )  # fmt: skip
    weights = {key.replace("transformer.resblocks", "blocks"): value for key, value in visual.state_dict().items()}

    def encode(prompts: list[str]) -> Tensor:
        """`model.encode_text`, without the padding to 77 tokens that would take four fifths of the time."""
        tokens = open_clip.tokenize(prompts, model.context_length)
        ends = tokens.argmax(1)
        length = int(ends.max()) + 1
        x = model.token_embedding(tokens[:, :length]) + model.positional_embedding[:length]
        x = model.ln_final(model.transformer(x, attn_mask=model.attn_mask[:length, :length]))
        return x[torch.arange(len(x)), ends] @ model.text_projection

    return shape, weights, encode


def _from_transformers(name: str) -> Clip:
    import open_clip
    from transformers import CLIPModel

    model = CLIPModel.from_pretrained(name).float().eval()
    config, theirs = model.config.vision_config, model.vision_model.state_dict()
    shape = Shape(
        size=config.image_size, patch=config.patch_size, width=config.hidden_size, depth=config.num_hidden_layers,
        heads=config.num_attention_heads, hidden=config.intermediate_size, embed=model.config.projection_dim,
        quick_gelu=config.hidden_act == "quick_gelu",
        mean=open_clip.OPENAI_DATASET_MEAN, std=open_clip.OPENAI_DATASET_STD,
    )  # fmt: skip
    weights = {
        "conv1.weight": theirs["embeddings.patch_embedding.weight"],
        "class_embedding": theirs["embeddings.class_embedding"],
        "positional_embedding": theirs["embeddings.position_embedding.weight"],
        "proj": model.visual_projection.weight.detach().T,
    }
    layers = {"ln_1": "layer_norm1", "ln_2": "layer_norm2", "attn.out_proj": "self_attn.out_proj"}
    layers |= {"mlp.c_fc": "mlp.fc1", "mlp.c_proj": "mlp.fc2"}
    for kind in ("weight", "bias"):
        weights[f"ln_pre.{kind}"] = theirs[f"pre_layrnorm.{kind}"]  # sic
        weights[f"ln_post.{kind}"] = theirs[f"post_layernorm.{kind}"]
        for i in range(shape.depth):
            weights |= {f"blocks.{i}.{a}.{kind}": theirs[f"encoder.layers.{i}.{b}.{kind}"] for a, b in layers.items()}
            qkv = [theirs[f"encoder.layers.{i}.self_attn.{part}_proj.{kind}"] for part in "qkv"]
            weights[f"blocks.{i}.attn.in_proj_{kind}"] = torch.cat(qkv)

    def encode(prompts: list[str]) -> Tensor:  # every CLIP shares OpenAI's vocabulary
        return model.text_projection(model.text_model(open_clip.tokenize(prompts)).pooler_output)

    return shape, weights, encode


def _build(name: str) -> Clip:
    logging.disable(logging.ERROR)  # the libraries log every retry; the error below says it once
    try:
        if _is_transformers(name):
            return _from_transformers(STREETCLIP if name == "streetclip" else name)
        return _from_open_clip(name)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # they wrap network and disk errors in RuntimeError, OSError and others
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        if Path(name).is_dir():
            raise SettingError(f"The checkpoint in {name} does not load ({cause}). Copy it again.") from error
        raise UserError(
            f"Cannot get the weights of {name}. They come from huggingface.co: check the network and the free disk "
            f"space, and run again. ({cause})"
        ) from error
    finally:
        logging.disable(logging.NOTSET)


def _cached(name: str) -> list[Path]:
    pattern = rf"{fingerprint.of_backbone(name)}-{files.CHECKSUM}\.safetensors"
    return files.listing(files.cache_dir("backbones"), pattern)


def check(name: str) -> None:
    """Refuse a backbone that we cannot run. It fetches nothing."""
    if _cached(name):
        return
    if not _is_transformers(name):
        _for_open_clip(name)
    elif not find_spec("transformers"):
        raise UserError("This backbone needs the transformers library: pip install transformers")
    elif name != "streetclip" and b'"CLIPModel"' not in Path(name, "config.json").read_bytes():
        raise SettingError(f"The checkpoint in {name} is not a CLIPModel, by its config.json.")


def load(name: str, device: torch.device) -> Vit:
    """The frozen image encoder. Each call gives weights of its own, so changing one model changes no other."""
    path = next(filter(files.is_whole, _cached(name)), None)
    if path is None:
        for damaged in _cached(name):
            say(f"{damaged} is damaged, so it is made again.")
            files.remove(damaged)
        check(name)
        if name == "streetclip":
            say("StreetCLIP is licensed CC BY-NC 4.0: it, and models trained from it, are for non-commercial use only.")
        if not Path(name).is_dir():
            say(f"Fetching {name}, once for this machine.")
        shape, weights, _ = _build(name)
        weights = {key: value.contiguous() for key, value in weights.items()}
        content = safetensors.torch.save(weights, {"shape": json.dumps(asdict(shape))})
        pattern = f"{fingerprint.of_backbone(name)}-{{}}.safetensors"
        path = files.write_checked(files.cache_dir("backbones"), pattern, content)
    with torch.device("meta"):
        vit = Vit(Shape(**json.loads(safetensors.safe_open(path, "pt").metadata()["shape"])))
    vit.load_state_dict(safetensors.torch.load_file(path), assign=True)
    return vit.requires_grad_(False).to(device)


def text_features(name: str, prompts: Sequence[str]) -> np.ndarray:
    """A unit vector for each prompt."""
    store = Store(files.cache_dir("prompts", fingerprint.of_backbone(name)))
    missing = sorted({prompt for prompt in prompts if prompt not in store}, key=lambda text: (len(text), text))
    if missing:
        encode = _build(name)[2]
        with store, torch.no_grad(), progress(None, "Reading the prompts, once", total=len(missing)) as bar:
            for start in range(0, len(missing), 128):
                texts = missing[start : start + 128]
                vectors = F.normalize(encode(texts)).numpy()
                store.add((text, vector.tobytes(), None) for text, vector in zip(texts, vectors, strict=True))
                bar.update(len(texts))
    return np.stack([np.frombuffer(data, np.float32) for data in store.get(prompts)])
