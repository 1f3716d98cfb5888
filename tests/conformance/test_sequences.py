"""Sequences of tensors inside a model, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

from flow_models import WIDTH, graph, matrix, model, normal
from networks import Network, session, sqnr_db
from tiny_models import save_graph, tensor


def infer(quantize, folder, net, outputs, expect=0):
    inputs = [tensor("x", [1, *net.shape])]
    save_graph(folder / "m.onnx", net.nodes, inputs, outputs, net.constants)
    np.savez(folder / "d.npz", x=net.samples(1))
    flags = "--data=d.npz", "--output=out.npz"
    return quantize("infer", "m.onnx", *flags, cwd=folder, expect=expect).stderr


def test_every_operator_matches_the_runtime(quantize, tmp_path):
    net, results = Network(6, 5), []
    sequences = [
        net("SplitToSequence", "x", axis=1),
        net("SplitToSequence", "x", axis=-1, keepdims=0),
        net("SplitToSequence", "x", np.int32(4), axis=1),
        net("SplitToSequence", "x", [1, 0, 5], axis=1),
        net("SequenceConstruct", "x", net.normal(1, 2, 5), net("Neg", "x")),
        net("SequenceConstruct", net.normal(1, 2, 5), net.normal(1, 3, 5)),
    ]
    grown = net("SequenceInsert", net("SequenceInsert", net("SequenceEmpty"), "x"), net("Abs", "x"))
    sequences += [grown, net("SequenceInsert", net("Identity", grown), net("Neg", "x"), -1)]
    sequences += [net("SequenceErase", sequences[0]), net("SequenceErase", sequences[0], -5)]
    for each in sequences:
        results += [net("SequenceAt", each, place) for place in (0, 1, -1)]
        results += [net("SequenceLength", each), net("ConcatFromSequence", each, axis=1)]
    results += [net("ConcatFromSequence", grown, axis=axis, new_axis=1) for axis in (0, 2, -1)]

    infer(quantize, tmp_path, net, map(helper.make_empty_tensor_value_info, results))
    wanted = session(tmp_path / "m.onnx").run(None, {"x": net.samples(1)})
    got = np.load(tmp_path / "out.npz")
    for name, want in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(got[name], want, name, strict=True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda net, s: net("SequenceAt", s, 6), "position 6 is outside a sequence of 6"),
        (lambda net, s: net("SequenceAt", "x", 0), "input 0 is float32"),
        (lambda net, s: net("SequenceAt", net("Add", s, s), 0), "cannot take a sequence"),
        (lambda net, s: net("SequenceAt", net("SequenceInsert", s, [1]), 0), "cannot hold int64"),
        (lambda net, s: net("SequenceLength", net("SplitToSequence", "x", [2])), "do not add up"),
        (lambda net, s: net("SequenceLength", net("SplitToSequence", "x", 0)), "do not add up"),
        (lambda net, s: net("ConcatFromSequence", net("SequenceEmpty"), axis=0), "is empty"),
        (
            lambda net, s: net("ConcatFromSequence", net("SequenceInsert", s, "x"), axis=0),
            "tensor 6 of its sequence does not fit",
        ),
        (lambda net, s: net("Identity", s), "is a sequence; export the model with a tensor"),
    ],
)
def test_a_misused_sequence_is_refused(quantize, tmp_path, make, words):
    net = Network(6, 5)
    result = make(net, net("SplitToSequence", "x", axis=1))
    outputs = [helper.make_empty_tensor_value_info(result)]
    assert words in infer(quantize, tmp_path, net, outputs, expect=2)


def appending_loop(kind):
    """As TorchScript exports a Python list that a loop appends to."""
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    lists = [helper.make_tensor_sequence_value_info(name, kind, None) for name in ("old", "new")]
    body = graph(
        [
            node("SequenceAt", ["frames", "trip"], ["frame"]),
            node("MatMul", ["frame", "u"], ["step"], "inner"),
            node("SequenceInsert", ["old", "step"], ["new"]),
            node("Identity", ["go"], ["still"]),
        ],
        [tensor("trip", [], TensorProto.INT64), tensor("go", [], TensorProto.BOOL), lists[0]],
        [tensor("still", [], TensorProto.BOOL), lists[1]],
    )
    nodes = [
        node("MatMul", ["x", "w"], ["a"], "first"),
        node("SplitToSequence", ["a"], ["frames"], axis=1, keepdims=0),
        node("MatMul", ["x", "t"], ["skip"], "beside"),
        node("SequenceLength", ["frames"], ["count"]),
        node("SequenceEmpty", [], ["none"], dtype=kind),
        node("Loop", ["count", "yes", "none"], ["steps"], body=body),
        node("ConcatFromSequence", ["steps"], ["b"], axis=1, new_axis=1),
        node("Add", ["b", "skip"], ["c"]),
        node("MatMul", ["c", "v"], ["y"], "last"),
    ]
    ports = ([tensor(name, ["n", 5, WIDTH], kind)] for name in "xy")
    weights = {name: matrix(seed).astype(dtype) for seed, name in enumerate("tuvw")}
    return model(nodes, *ports, yes=True, **weights)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        (TensorProto.FLOAT, "effort=best"),
        (TensorProto.FLOAT, "weights.type=auto"),
        (TensorProto.FLOAT16, "effort=standard"),
    ],
)
def test_layers_around_a_sequence_are_quantized(quantize, tmp_path, kind, setting):
    onnx.save(appending_loop(kind), tmp_path / "m.onnx")
    x = normal(9, 64, 5, WIDTH).astype(helper.tensor_dtype_to_np_dtype(kind))
    np.savez(tmp_path / "d.npz", x=x)
    settings = "weights.type=int8", setting, "check.data=d.npz", "report.json=r.json"
    settings = (f"--set={each}" for each in (*settings, "report.html=r.html"))
    quantize("run", "m.onnx", "--data=d.npz", "--output=q.onnx", *settings, cwd=tmp_path)

    report = json.loads((tmp_path / "r.json").read_text())
    quantized = {layer["name"] for layer in report["layers"] if "int8" in str(layer["weights"])}
    assert quantized == {"first", "beside", "inner", "last"}
    (want,), (got,) = (session(tmp_path / p).run(None, {"x": x}) for p in ("m.onnx", "q.onnx"))
    assert sqnr_db(want, got) > 28
    assert sqnr_db(want, got) == pytest.approx(report["outputs"][0]["sqnr_db"], abs=0.5)


def test_a_sequence_as_an_input_is_refused_with_advice(quantize, tmp_path):
    given = helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, None)
    nodes = [node("ConcatFromSequence", ["x"], ["y"], axis=0)]
    onnx.save(model(nodes, [given], [tensor("y", None)]), tmp_path / "m.onnx")
    np.savez(tmp_path / "d.npz", x=normal(0, 4, 100))
    done = quantize("infer", "m.onnx", "--data=d.npz", "--output=o.npz", cwd=tmp_path, expect=2)
    assert "'x' is a sequence; export the model with a tensor" in done.stderr
