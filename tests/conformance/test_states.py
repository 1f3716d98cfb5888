"""An application copies a state's codes from its output to its input, so both have one type."""

import json

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

from networks import session, sqnr_db
from tflite_jobs import Builder
from tiny_models import random_rows, save_graph, tensor

WIDTH = 8


def run(quantize, folder, model, frames, **settings):
    np.savez(folder / "d.npz", x=frames)
    output = folder / f"q{model.suffix}"
    config = {"model": model.name, "output": output.name, "interface": "integer"} | settings
    config["weights"] = {"type": "int8"} | settings.get("weights", {})
    config["calibration"] = {"data": "d.npz", "state": {"before": "after"}}
    (folder / "job.yaml").write_text(json.dumps(config))
    quantize("run", folder / "job.yaml")
    return output


def growing_frames():
    """The last state is the largest, and no input ever holds it."""
    frames = random_rows(40, WIDTH) / 4
    frames[-1] *= 5
    return frames


def stream(step, frames, grids=None):
    """The states of a run that hands each one back as it is."""
    grids = grids or dict.fromkeys(("x", "before", "after"))

    def encode(name, values):
        if not grids[name]:
            return values
        scale, zero, dtype = grids[name]
        limits = np.iinfo(dtype)
        return np.clip(np.rint(values / scale) + zero, limits.min, limits.max).astype(dtype)

    states = [encode("before", np.zeros((1, WIDTH), np.float32))]
    for frame in frames:
        states.append(step({"x": encode("x", frame[None]), "before": states[-1]}))
    scale, zero, _ = grids["after"] or (1, 0, None)
    return (np.float32(states[1:]) - zero) * scale


@pytest.mark.parametrize("effort", ["fast", "standard"])
@pytest.mark.parametrize("activations", ["int8", "int16", "mixed"])
@pytest.mark.parametrize("last", ["Relu", "Tanh"])
def test_an_onnx_state(quantize, tmp_path, last, activations, effort):
    nodes = [
        helper.make_node("Concat", ["x", "before"], ["both"], axis=1),
        helper.make_node("Gemm", ["both", "w"], ["sum"], "cell"),
        helper.make_node(last, ["sum"], ["after"]),
    ]
    *inputs, after = (tensor(name, [1, WIDTH]) for name in ("x", "before", "after"))
    weights = {"w": random_rows(2 * WIDTH, WIDTH) / 5}
    model, frames = (
        save_graph(tmp_path / "m.onnx", nodes, inputs, [after], weights),
        growing_frames(),
    )
    output = run(quantize, tmp_path, model, frames, effort=effort, **scheme(activations))

    graph = onnx.load(output).graph
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    grids = {}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and len(node.input) == 3:
            codes = (node.output if node.op_type == "QuantizeLinear" else node.input)[0]
            scale, zero = (constants[name] for name in node.input[1:])
            grids[codes] = scale, zero, zero.dtype
    assert grids["before"] == grids["after"]
    floats, codes = session(model), session(output)
    want = stream(lambda feed: floats.run(None, feed)[0], frames)
    assert sqnr_db(want, stream(lambda feed: codes.run(None, feed)[0], frames, grids)) > 25


def scheme(activations):
    if activations != "mixed":
        return {"activations": {"type": activations}}
    return {"rules": [{"match": {"name": "cell"}, "activations": {"type": "int16"}}]}


def open_tflite(path):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    ports = interpreter.get_input_details() + interpreter.get_output_details()
    indices = {port["name"]: port["index"] for port in ports}

    def step(feed):
        for name, values in feed.items():
            interpreter.set_tensor(indices[name], values)
        interpreter.invoke()
        return interpreter.get_tensor(indices["after"])

    return step, {port["name"]: (*port["quantization"], port["dtype"]) for port in ports}


@pytest.mark.parametrize("effort", ["fast", "standard"])
@pytest.mark.parametrize("activations", ["int8", "int16", "mixed"])
@pytest.mark.parametrize("last", ["RELU", "TANH"])
def test_a_tflite_state(quantize, tmp_path, last, activations, effort):
    """TANH dictates its output's scale, which the input beside the state must not be held to."""
    net = Builder(WIDTH)
    both = net.concat([net.x, net.input((1, WIDTH), name="before")], 1)
    total = net.dense(both, net.normal(WIDTH, 2 * WIDTH) / 5, name="cell")
    net(last, [total], (1, WIDTH), name="after")
    model, frames = net.finish(tmp_path / "m.tflite"), growing_frames()
    step, grids = open_tflite(
        run(quantize, tmp_path, model, frames, effort=effort, **scheme(activations))
    )
    assert grids["before"] == grids["after"]
    assert sqnr_db(stream(open_tflite(model)[0], frames), stream(step, frames, grids)) > 25
