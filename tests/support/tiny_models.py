"""Small ONNX models for testing the command itself."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tensor(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def save_graph(path, nodes, inputs, outputs, constants=None):
    initializers = [numpy_helper.from_array(v, name) for name, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("example", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def save_linear(path, batch="batch", input_name="x", layer_name="fc"):
    """Saves y = x @ weights, from 8 features to 4, and returns the weights."""
    weights = np.random.default_rng(0).standard_normal((8, 4), np.float32)
    node = helper.make_node("MatMul", [input_name, "w"], ["y"], layer_name)
    inputs, outputs = [tensor(input_name, [batch, 8])], [tensor("y", [batch, 4])]
    save_graph(path, [node], inputs, outputs, {"w": weights})
    return weights


def random_rows(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)
