"""Floats of 8 and 4 bits against ONNX's reference, on every float16 value."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from tiny_models import tensor

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FLOAT8 = "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"
CASTS = [(name, {"saturate": saturate}) for name in FLOAT8 for saturate in (0, 1)]
CASTS += [("FLOAT8E8M0", {"round_mode": mode}) for mode in ("up", "down", "nearest")]
CASTS += [("FLOAT4E2M1", {})]


def save(path, nodes, constants=()):
    ports = [tensor("x", ["n", "m"])], [tensor("y", ["n", "k"])]
    graph = helper.make_graph(nodes, "minifloats", *ports, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)]), path)
    return path


@pytest.mark.parametrize(("name", "attributes"), CASTS, ids=str)
def test_casts_round_as_the_reference(quantize, tmp_path, name, attributes):
    nodes = [
        helper.make_node("Cast", ["x"], ["small"], to=getattr(TensorProto, name), **attributes),
        helper.make_node("Cast", ["small"], ["y"], to=TensorProto.FLOAT),
    ]
    model = save(tmp_path / "model.onnx", nodes)
    defined = {"FLOAT8E8M0": EVERY_HALF > 0, "FLOAT4E2M1": ~np.isnan(EVERY_HALF)}
    x = EVERY_HALF[defined.get(name, ...)].astype(np.float32)[None]
    x = x[:, np.isfinite(x[0])] if name == "FLOAT8E8M0" else x
    np.savez(tmp_path / "in.npz", x=x)
    quantize("infer", model, "--data", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    with np.errstate(invalid="ignore"):
        (want,) = ReferenceEvaluator(str(model)).run(None, {"x": x})
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], want)


def test_float8_weights_count_as_quantized(quantize, tmp_path):
    constants = [
        helper.make_tensor("codes", TensorProto.FLOAT8E4M3FN, [8, 4], np.arange(32.0)),
        helper.make_tensor("scale", TensorProto.FLOAT, [], [0.5]),
    ]
    nodes = [
        helper.make_node("DequantizeLinear", ["codes", "scale"], ["weights"]),
        helper.make_node("MatMul", ["x", "weights"], ["y"]),
    ]
    model = save(tmp_path / "model.onnx", nodes, constants)
    refusal = quantize("run", model, "--output", tmp_path / "out.onnx", expect=2)
    assert "it is quantized already (weights 'codes'" in refusal.stderr


def test_float4_is_refused_by_arithmetic(quantize, tmp_path):
    nodes = [
        helper.make_node("Cast", ["x"], ["small"], to=TensorProto.FLOAT4E2M1),
        helper.make_node("Add", ["small", "small"], ["y"]),
    ]
    model = save(tmp_path / "model.onnx", nodes)
    np.savez(tmp_path / "in.npz", x=np.ones((1, 5), np.float32))
    command = "infer", model, "--data", tmp_path / "in.npz", "--output", tmp_path / "out.npz"
    assert "cannot take float4_e2m1fn" in quantize(*command, expect=2).stderr
