"""A tiny voice activity detector, with the interface of real ones."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tiny_models import tensor

WINDOW, WIDTH = 128, 8
STREAM = {"state": {"state": "stateN"}, "constants": {"sr": 8000}}


def save_detector(path, length=WINDOW):
    """Its state forgets slowly, and its score depends on the rate."""
    random, node = np.random.default_rng(0), helper.make_node
    weights = {
        "w": random.normal(size=(WINDOW, WIDTH)) / 10,
        "fade": 0.9 * np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0],
        "v": random.normal(size=(WIDTH, 1)),
        "usual": np.array(16000),
    }
    nodes = [
        node("Cast", ["sr"], ["rate"], to=TensorProto.FLOAT),
        node("Div", ["rate", "usual"], ["gain"]),
        node("Mul", ["input", "gain"], ["scaled"]),
        node("MatMul", ["scaled", "w"], ["news"]),
        node("MatMul", ["state", "fade"], ["kept"]),
        node("Add", ["news", "kept"], ["stateN"]),
        node("MatMul", ["stateN", "v"], ["output"]),
    ]
    inputs = [
        tensor("input", ["batch", length]),
        tensor("sr", [], TensorProto.INT64),
        tensor("state", ["batch", WIDTH]),
    ]
    outputs = [tensor("output", ["batch", 1]), tensor("stateN", ["batch", WIDTH])]
    constants = [numpy_helper.from_array(np.float32(w), name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "detector", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
