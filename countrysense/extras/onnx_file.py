"""An exported model: its file's metadata, and predicting with it on ONNX Runtime. It imports no torch."""

import base64
import json
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image
from scipy.special import log_softmax
from xxhash import xxh3_128

from ..console import UserError
from ..data import countries
from ..model.zeroshot import ZeroShot
from ..predict import folder as model_folder
from ..predict.decide import Decision, Outputs
from ..predict.folder import ModelInfo
from ..predict.prediction import Prediction
from ..predict.predictor import Predictor
from ..runtime import files
from ..runtime.settings import FORMAT
from . import needs

MARK = b"countrysense checksum "  # and then that of the whole file, without these 32 digits
GRID = 4  # the evidence hides a photo's height in so many steps


def session_of(model: bytes | Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each core takes a square of its own
    # An x86 CPU without VNNI instructions overflows on 8-bit products, unless it is told to take a slower way.
    if not {"AVX512_CLX", "AVX512_ICL"} & set(np.show_config("dicts")["SIMD Extensions"].get("found", ())):
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _checksum(content: bytes | mmap.mmap, at: int) -> bytes:
    checksum = xxh3_128(memoryview(content)[:at])
    checksum.update(memoryview(content)[at + 32 :])
    return checksum.hexdigest().encode()


def sealed(graph: Any, info: ModelInfo, zero_shot: ZeroShot) -> bytes:
    """The file's bytes. Of how the model was made it keeps little, since the settings may name folders."""
    import onnx

    about = {"drawn": info.about["drawn"]}
    photos = {"split": info.photos.get("split", [])}
    shared = replace(info, backbone=Path(info.backbone).name, about=about, photos=photos, probes={})
    facts, arrays = model_folder.to_parts(shared)
    arrays |= {f"zero_shot.{name}": np.ascontiguousarray(array) for name, array in vars(zero_shot).items()}
    metadata = {
        "countries": json.dumps(info.labels.countries),
        "temperature": str(info.judge.temperature),
        "countrysense": json.dumps({"format": FORMAT, **facts}),
        "arrays": base64.b64encode(safetensors.numpy.save(arrays)).decode(),
        "checksum": MARK.decode() + "0" * 32,
    }
    onnx.helper.set_model_props(graph, metadata)
    content = graph.SerializeToString()
    at = content.rfind(MARK) + len(MARK)
    return content[:at] + _checksum(content, at) + content[at + 32 :]


def load(path: Path) -> "OnnxModel":
    needs("An ONNX model", "onnx", "onnxruntime")
    if not files.exists(path):
        raise UserError(f"There is no file {path}.")
    if not _is_whole(path):
        raise UserError(f"{path} is damaged, or `countrysense export` did not write it. Copy or export it again.")
    return OnnxModel(path, path)


def _is_whole(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        at = content.rfind(MARK) + len(MARK)
        return at >= len(MARK) and content[at : at + 32] == _checksum(content, at)


class OnnxModel(Predictor):
    def __init__(self, model: bytes | Path, path: Path) -> None:
        self.session = session_of(model)
        metadata = self.session.get_modelmeta().custom_metadata_map
        facts = json.loads(metadata["countrysense"])
        if facts["format"] > FORMAT:
            raise UserError(f"{path} was made by a newer CountrySense. Upgrade to open it.")
        info = model_folder.from_parts(facts, safetensors.numpy.load(base64.b64decode(metadata["arrays"])))
        zero_shot = ZeroShot(**info.probes.pop("zero_shot"))
        super().__init__(info, zero_shot, self.session.get_inputs()[0].shape[0], path)

    def run(self, squares: np.ndarray) -> Outputs:
        """One square at a time, so that its rounding never depends on the others."""
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            rows = list(pool.map(lambda square: self.session.run(["features", "logits"], {"square": square}), squares))
        return Outputs(*map(np.stack, zip(*rows, strict=True)))

    def evidence(self, image: Image.Image, outputs: Outputs, decision: Decision, result: Prediction) -> bytes:
        """The file gives no gradients. So each part of the photo is hidden in turn, to see how far the guess falls."""
        from ..report import evidence

        def support(outputs: Outputs) -> np.ndarray:
            if decision.region_chances is None:
                return log_softmax(self.zero_shot.logits(outputs.features), axis=1)[:, world.index(best)]
            return np.log(self.info.judge.chances(outputs.logits)[:, self.countries.index(best)] + 1e-12)

        best, world = decision.names[decision.order[0]], list(countries.names().values())
        step = max(min(image.size), max(image.size) // 2) // GRID + 1
        boxes = [(x, y, x + step, y + step) for y in range(0, image.height, step) for x in range(0, image.width, step)]
        heat = np.zeros((image.height, image.width), np.float32)
        hidden = [image.copy() for _ in boxes]
        for copy, box in zip(hidden, boxes, strict=True):
            copy.paste((120, 120, 120), box)
        falls = support(self.outputs([image])) - support(self.outputs(hidden))
        for (left, top, right, bottom), fall in zip(boxes, falls, strict=True):
            heat[top:bottom, left:right] = max(0, fall)
        return evidence.draw(result, image, heat / max(heat.max(), 1e-12), decision, [])
