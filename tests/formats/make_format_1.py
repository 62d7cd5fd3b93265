"""How format-1.zip was made. Run it with the package as of commit 7927fd2: python make_format_1.py FOLDER

The work folder has `fast` with regions and the model before it, a finished `classic`, and an interrupted `best`.
"""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import open_clip
import safetensors.torch
import torch

import countrysense as cs
from countrysense.data import demo

root = Path(sys.argv[1]).resolve()
backbone, photos, work = root / "backbone", root / "photos", root / "work"
backbone.mkdir(parents=True)
config = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 64, "layers": 3, "width": 32, "patch_size": 16, "head_width": 16},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
}
torch.manual_seed(0)
weights = open_clip.CLIP(**config).state_dict()
weights["text_projection"].zero_()
weights["token_embedding.weight"].zero_()
safetensors.torch.save_file(weights, backbone / "open_clip_model.safetensors")
(backbone / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))

lands = {"Eesti": "Borealia", "uk": "Verdania", "MX": "Aridia", "Malta": "Minoria"}
for country, land in lands.items():
    for seed in range(5 if country == "Malta" else 20):
        path = photos / ("test" if seed % 5 == 0 else "train") / country / demo.REGIONS[seed % 2] / f"{seed:02}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        demo.draw(land, seed, 128).save(path, quality=60)

shared = {"work": work, "backbone": backbone, "blocks": 2, "lr": 1e-3, "probe_penalty": 5}
first = {"group_backbone": backbone, "min_images": 10, "twin_similarity": 0.97, "precision": "float32"}
cs.evaluate(cs.Config(photos, **shared, **first, regions=True, min_region_images=5, epochs=1))
cs.evaluate(cs.Config(**shared, preset="classic", epochs=2))
with suppress(KeyboardInterrupt):
    checkpoints = sys.modules["countrysense.model.checkpoint"].Checkpoints

    def save_and_stop(self, state, save=checkpoints.save):
        save(self, state)
        if state["step"] == 3:
            raise KeyboardInterrupt

    checkpoints.save = save_and_stop
    cs.finetune(cs.Config(**shared, preset="best", checkpoint_seconds=0))
cs.evaluate(cs.Config(work=work, preset="fast", epochs=4, checkpoint_seconds=240))

asked = [str(path.relative_to(root)) for path in sorted(photos.glob("test/*/*/05.jpg"))]
expected = {"root": str(root), "asked": asked, "top": {}}
for folder in ("fast/model", "fast/model-previous", "classic/model"):
    results = cs.load(work / folder, "float32").predict([root / path for path in asked])
    expected["top"][folder] = [result.top for result in results]
(root / "expected.json").write_text(json.dumps(expected, indent=1))
shutil.make_archive(str(Path(__file__).with_name("format-1")), "zip", root)
