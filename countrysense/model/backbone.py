"""Pretrained CLIP models by name.

open_clip (or transformers, for StreetCLIP) fetches and builds a model once. Its image encoder and the
prompts that it has encoded are then kept in the local cache, so a later start imports neither library.
"""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from ..console import SettingError, UserError, did_you_mean, say
from ..store import Store, fingerprint
from ..workdir import cache_dir, write
from .vit import Shape, Vit

STREETCLIP = "geolocal/StreetCLIP"
# A config with other keys describes a model that `Vit` cannot run, or one that would fetch code.
PLAIN = {
    "vision_cfg": {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"},
    "text_cfg": {"context_length", "vocab_size", "width", "heads", "layers"},
}
Clip = tuple[Shape, dict[str, Tensor], Callable[[list[str]], Tensor]]  # image encoder and text encoder


def _from_open_clip(name: str) -> Clip:
    import open_clip

    options: dict[str, Any] = {}
    if Path(name, "open_clip_config.json").is_file():
        model_name = f"local-dir:{name}"
        config = json.loads(Path(name, "open_clip_config.json").read_bytes())["model_cfg"]
    else:
        model_name, _, tag = name.partition(":")
        tags = open_clip.list_pretrained_tags_by_model(model_name)
        if not tags:
            known = [model for model, _ in open_clip.list_pretrained() if "quickgelu" not in model] + ["streetclip"]
            raise SettingError(f"There is no backbone {name!r}.{did_you_mean(model_name, known)}")
        tag = tag or ("openai" if "openai" in tags else tags[0])
        if tag not in tags:
            raise SettingError(f"{model_name} has no weights {tag!r}. It has {', '.join(tags)}.")
        config = open_clip.get_model_config(model_name)
        # OpenAI's weights were trained with QuickGELU. Without it they load, and give wrong features.
        quick = open_clip.get_pretrained_cfg(model_name, tag).get("quick_gelu", False)
        options = {"pretrained": tag, "force_quick_gelu": quick}
    extra = set(config) - {"embed_dim", "quick_gelu", *PLAIN}
    if extra or any(set(config[part]) - keys for part, keys in PLAIN.items()) or not config["vision_cfg"]["patch_size"]:
        raise SettingError(f"{name} is not a plain CLIP ViT. ViT-B-32, ViT-B-16, ViT-L-14 and ViT-H-14 are.")
    model = open_clip.create_model(model_name, require_pretrained=True, **options).eval()
    visual, block = model.visual, model.visual.transformer.resblocks[0]
    shape = Shape(
        size=visual.image_size[0], patch=visual.patch_size[0], width=block.mlp.c_fc.in_features,
        depth=len(visual.transformer.resblocks), heads=block.attn.num_heads, hidden=block.mlp.c_fc.out_features,
        embed=visual.proj.shape[1], quick_gelu=type(block.mlp.gelu).__name__ == "QuickGELU",
        mean=tuple(visual.preprocess_cfg["mean"]), std=tuple(visual.preprocess_cfg["std"]),
    )  # fmt: skip
    weights = {key.replace("transformer.resblocks", "blocks"): value for key, value in visual.state_dict().items()}
    return shape, weights, lambda prompts: model.encode_text(open_clip.tokenize(prompts, model.context_length))


def _from_transformers(name: str) -> Clip:
    try:
        from transformers import CLIPModel
    except ImportError as error:
        raise UserError("This backbone needs the transformers library: pip install transformers") from error
    import open_clip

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
        if name == "streetclip" or (Path(name, "config.json").is_file() and not any(Path(name).glob("open_clip*"))):
            return _from_transformers(STREETCLIP if name == "streetclip" else name)
        return _from_open_clip(name)
    except UserError:
        raise
    except Exception as error:  # they wrap network and disk errors in RuntimeError, OSError and others
        raise UserError(
            f"Cannot get the weights of {name}. They come from huggingface.co: check the network and the free disk "
            f"space, and run again. ({str(error).splitlines()[0][:200] if str(error) else type(error).__name__})"
        ) from error
    finally:
        logging.disable(logging.NOTSET)


def load(name: str, device: torch.device) -> Vit:
    """The frozen image encoder."""
    return _load(name, fingerprint(name), device)


@lru_cache(2)
def _load(name: str, key: str, device: torch.device) -> Vit:
    if name == "streetclip":
        say("StreetCLIP is licensed CC BY-NC 4.0: it, and models trained from it, are for non-commercial use only.")
    path = cache_dir("backbones") / f"{key}.safetensors"
    try:
        file = safetensors.safe_open(path, "pt")
    except (FileNotFoundError, safetensors.SafetensorError):
        say(f"Fetching {name}, once for this machine.")
        shape, weights, _ = _build(name)
        weights = {key: value.contiguous() for key, value in weights.items()}
        write(path, safetensors.torch.save(weights, {"shape": json.dumps(asdict(shape))}))
        file = safetensors.safe_open(path, "pt")
    with torch.device("meta"):
        vit = Vit(Shape(**json.loads(file.metadata()["shape"])))
    vit.load_state_dict(safetensors.torch.load_file(path), assign=True)
    return vit.requires_grad_(False).to(device)


def text_features(name: str, prompts: Sequence[str]) -> Tensor:
    """A unit vector for each prompt."""
    store = Store(cache_dir("prompts", fingerprint(name)))
    if missing := sorted({prompt for prompt in prompts if prompt not in store}):
        encode = _build(name)[2]
        with torch.no_grad():
            vectors = torch.cat([encode(missing[i : i + 32]) for i in range(0, len(missing), 32)])
        with store:
            store.add((text, v.numpy().tobytes(), None) for text, v in zip(missing, F.normalize(vectors), strict=True))
    return torch.from_numpy(np.stack([np.frombuffer(data, np.float32) for data in store.get(prompts)]))
