"""Matrix products in 8 bits, with care for CLIP's outliers. Plain rounding changes too many guesses.

A product's input is rounded with one scale, so a few huge numbers would leave no levels for the rest. Hence:
the largest channels stay in floats, the others hand some of their size to the weights, and each token is scaled alone.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .onnx_file import session_of

OUTLIERS = 96  # one channel in so many stays in floats
SMOOTHING = 0.6  # the share of a channel's size that moves into the weights


def largest_inputs(model: onnx.ModelProto, names: list[str], squares: np.ndarray) -> dict[str, np.ndarray]:
    """How large each channel of these values gets."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)
    session, largest = session_of(probe.SerializeToString()), dict.fromkeys(names, np.float32(1e-4))
    for square in squares:
        for name, value in zip(names, session.run(names, {"square": square}), strict=True):
            largest[name] = np.maximum(largest[name], np.abs(value).reshape(-1, value.shape[-1]).max(axis=0))
    return largest  # type: ignore[return-value]


def product(node: onnx.NodeProto, weight: np.ndarray, largest: np.ndarray) -> tuple[list[Any], dict[str, np.ndarray]]:
    """The nodes and constants that stand in for one MatMul with a (channels, outputs) weight."""
    outliers = np.sort(np.argsort(-largest)[: max(1, len(largest) // OUTLIERS)])
    handed = largest**SMOOTHING / np.abs(weight).max(axis=1).clip(1e-5) ** (1 - SMOOTHING)
    shrink, smoothed = 1 / handed, weight * handed[:, None]
    shrink[outliers] = smoothed[outliers] = 0
    scale = np.abs(smoothed).max(axis=0).clip(1e-12) / 127
    constants = {
        "shrink": shrink.astype(np.float32),
        "levels": np.rint(smoothed / scale).astype(np.int8),
        "scale": scale.astype(np.float32),
        "outliers": outliers,
        "exact": weight[outliers],
        "last": np.array([-1]),
        "tiny": np.array(1e-9, np.float32),
    }
    steps: list[tuple[str, list[str], str, dict[str, Any]]] = [
        ("Mul", ["x", "shrink"], "smooth", {}),
        ("Abs", ["smooth"], "size", {}),
        ("ReduceMax", ["size", "last"], "top", {}),
        ("Add", ["top", "tiny"], "token_scale", {}),
        ("Div", ["smooth", "token_scale"], "even", {}),
        ("DynamicQuantizeMatMul", ["even", "levels", "scale"], "rough", {"domain": "com.microsoft"}),
        ("Mul", ["rough", "token_scale"], "most", {}),
        ("Gather", ["x", "outliers"], "huge", {"axis": -1}),
        ("MatMul", ["huge", "exact"], "rest", {}),
        ("Add", ["most", "rest"], "y", {}),
    ]

    def own(name: str) -> str:
        return {"x": node.input[0], "y": node.output[0]}.get(name, f"{node.output[0]}_{name}")

    nodes = [helper.make_node(kind, list(map(own, given)), [own(made)], **more) for kind, given, made, more in steps]
    return nodes, {own(name): value for name, value in constants.items()}


def to_8_bits(model: onnx.ModelProto, squares: np.ndarray) -> onnx.ModelProto:
    """`squares` are a few photos of the kind that it will see."""
    weights = {weight.name: weight for weight in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    largest = largest_inputs(model, sorted({node.input[0] for node in products}), squares)
    replaced, nodes = {node.output[0] for node in products}, []
    for node in model.graph.node:
        if node.output[0] in replaced:
            steps, constants = product(node, numpy_helper.to_array(weights[node.input[1]]), largest[node.input[0]])
            weights |= {name: numpy_helper.from_array(value, name) for name, value in constants.items()}
            nodes += steps
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    kept = [weight for name, weight in weights.items() if name in used]
    graph = helper.make_graph(nodes, "countrysense", model.graph.input, model.graph.output, kept)
    opsets = [opset for opset in model.opset_import if not opset.domain] + [helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
