"""Write a trained model as one ONNX file, with all that prediction needs."""

import logging
import os
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from ..console import UserError, counted, say
from ..data.cleaning import some
from ..data.thumbs import Thumbs
from ..model import views
from ..predict.decide import Judge, Outputs
from ..predict.model import Model
from ..report.summary import Summary, percent
from ..runtime import files
from ..runtime.settings import Config
from ..steps import loading
from ..steps.outputs import outputs_of
from ..steps.training import certify
from ..train.frozen import sweep, to_pixels
from . import needs, onnx_file

SAMPLES = 24  # training photos that show how large each channel gets
AGREEMENT = 0.95  # of the top guesses, under which 8 bits are given up


class Graph(nn.Module):
    """From one square's bytes to its frozen features and its logits."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.pretrained = model.network, model.vit.tail(model.info.blocks)

    def forward(self, square: Tensor) -> tuple[Tensor, Tensor]:
        network: Any = self.network
        tokens = network.trunk(to_pixels(square[None]))
        logits = network.head(network.tail(tokens))[0]
        return self.pretrained(tokens)[0], logits


def export(model: loading.Place | None = None, to: str | os.PathLike[str] = "countrysense.onnx") -> Summary:
    """In 8 bits, certified again, if the model lies with its validation photos; else at full precision."""
    needs("Exporting", "onnx", "onnx", "onnxruntime", "onnxscript")
    path, folder = Path(to).expanduser(), loading.find(model or Config())
    if folder is None:
        raise loading.no_model(model or Config())
    if path.suffix.lower() != ".onnx":
        raise UserError(f"The file's name must end in .onnx, and {path.name} does not.")
    if files.exists(path):
        raise UserError(f"{path} is already there, and is never written over. Choose another name, or delete it.")
    loaded = loading.load(folder, device="cpu")
    say("Tracing the network.")
    graph, info, root = _traced(loaded), loaded.info, loading.work_folder_of(folder)
    found: dict[str, float] = {"bits": 32}
    lines = ["Its validation photos are not at hand, so it is exported at full precision, with its own thresholds."]

    photos = pd.DataFrame(info.photos)
    if root and len(photos) and all(map(Thumbs.for_input(root, loaded.size).has_picture, photos.id)):
        small, judge, found["agreement"] = _in_8_bits(loaded, graph, root, photos)
        val = counted(int((photos.split == "val").sum()), "validation photo")
        lines = [f"In 8 bits, {percent(found['agreement'])} of the top guesses on {val} stay the same."]
        if found["agreement"] >= AGREEMENT:
            graph, info, found["bits"] = small, replace(info, judge=judge), 8
            lines.append("Its thresholds are certified again on those photos, with its own numbers.")
        else:
            lines.append("That is too few, so it is exported at full precision.")
    content = onnx_file.sealed(graph, info, loaded.zero_shot)
    files.write(path, content)
    lines.append(f"{path} has {len(content) / 1e6:,.0f} MB.")
    return Summary("Export", lines, metrics=found | {"bytes": len(content)})


def _in_8_bits(model: Model, graph: Any, root: Path, photos: pd.DataFrame) -> tuple[Any, Judge, float]:
    """The smaller graph, a judge that is calibrated on its outputs, and the share of top guesses that stay."""
    from . import quantise

    info, thumbs, val = model.info, Thumbs.for_input(root, model.size), photos[photos.split == "val"]
    samples, _ = views.squares(thumbs.images(some(photos[photos.split == "train"], SAMPLES).id), 1, model.size)
    small = quantise.to_8_bits(graph, samples)
    exported = onnx_file.OnnxModel(onnx_file.sealed(small, info, model.zero_shot), root)
    cut = info.views, model.size
    chunks = sweep(thumbs, list(val.id), range(len(val)), cut, model.hardware, "Certifying in 8 bits")
    outputs = Outputs.join(exported.averaged(squares.numpy(), counts) for _, squares, counts in chunks)
    judge = replace(info.judge)
    certify(judge, outputs, model.zero_shot, val)
    before = outputs_of(model, root, list(val.id), "Comparing")
    same = judge.chances(outputs.logits).argmax(1) == judge.chances(before.logits).argmax(1)
    return small, judge, float(same.mean())


def _traced(model: Model) -> Any:
    """With every weight folded into the form in which it is used."""
    import onnx
    import onnxruntime

    if sum(weight.nbytes for weight in Graph(model).parameters()) > 2_000_000_000:
        raise UserError("One ONNX file holds 2 GB, and this model is larger. Teach a smaller one, and export that.")
    square = torch.zeros(model.size, model.size, 3, dtype=torch.uint8)
    names = {"input_names": ["square"], "output_names": ["features", "logits"]}
    logging.disable(logging.WARNING)  # the exporter lists every operator that it has no use for
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(Graph(model).eval(), (square,), dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    finally:
        logging.disable(logging.NOTSET)
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = os.path.join(scratch, "folded.onnx")
        off = ["MatMulAddFusion"]  # it would hide the matrices from `quantise`
        onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options, disabled_optimizers=off)
        graph = onnx.load(options.optimized_model_filepath)
    for part in (graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output, *graph.graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
        part.doc_string = ""
    del graph.graph.value_info[:]
    return graph
