"""A weight that layers share is stored once, whatever follows them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node

from tiny_models import random_rows, save_graph, tensor


@pytest.mark.parametrize("alike", [True, False])
def test_a_weight_before_two_batch_norms_is_stored_once(quantize, tmp_path, alike):
    random = np.random.default_rng(0)
    constants = {"w": random.standard_normal((16, 16, 3, 3), np.float32) / 12}
    nodes = []
    for source, result in ("x", "h"), ("h", "y"):
        scale, shift = f"{result}_scale", f"{result}_shift"
        constants[scale], constants[shift] = random.uniform(0.5, 2, (2, 16)).astype(np.float32)
        norm = ["h_scale" if alike else scale, shift, shift, "h_shift"]
        nodes += [
            make_node("Conv", [source, "w"], [f"{result}_sum"], pads=[1] * 4),
            make_node("BatchNormalization", [f"{result}_sum", *norm], [result]),
        ]
    ports = [[tensor(name, [1, 16, 6, 6])] for name in "xy"]
    model, output = save_graph(tmp_path / "m.onnx", nodes, *ports, constants), tmp_path / "q.onnx"
    samples = random_rows(32, 16, 6, 6)
    np.save(tmp_path / "d.npy", samples)
    quantize("run", model, "--data", tmp_path / "d.npy", "--output", output, "--type=int8")

    graph = onnx.load(output).graph
    assert sum(np.prod(each.dims) == constants["w"].size for each in graph.initializer) == 1
    assert any(node.op_type == "BatchNormalization" for node in graph.node) != alike
    want, got = (
        onnxruntime.InferenceSession(path).run(None, {"x": samples[:1]})[0]
        for path in (model, output)
    )
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)
