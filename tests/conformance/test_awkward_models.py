"""Models that are easily left in float, or written so that a runtime gets them wrong."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from networks import Network, run_job, session, sqnr_db
from tflite_jobs import Builder, run_tflite_job
from tflite_models import operator_names
from tiny_models import random_rows, save_graph, tensor


class NetworkAt(Network):
    def __init__(self, opset, *shape):
        super().__init__(*shape)
        self.opset = opset

    def save(self, path, *outputs):
        super().save(path, *outputs)
        model = onnx.load(path)
        model.opset_import[0].version, model.ir_version = self.opset, 9
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        onnx.save(model, path)


@pytest.fixture(params=["fast", "standard"])
def job(quantize, tmp_path, request):
    return partial(run_job, quantize, tmp_path, effort=request.param)


def both_outputs(written):
    paths = written.model, written.path
    return [session(path).run(None, {"x": written.samples})[0] for path in paths]


def worst_channel(want, got, axis):
    return min(map(sqnr_db, np.moveaxis(want, axis, 0), np.moveaxis(got, axis, 0)))


def clamped_layers(op):
    net = Network(*((4, 6, 6) if op == "Conv" else (16,)))

    def layer(x):
        return net.conv(x, 4, 4) if op == "Conv" else net(op, x, net.normal(16, 16) / 2)

    layer(net("Clip", layer(net("Relu", layer("x"))), 0.0, 1.0))
    return net


@pytest.mark.parametrize("op", ["Conv", "Gemm", "MatMul"])
def test_int16_activations_do_not_stand_in_for_clamps(job, tmp_path, op):
    """OpenVINO removes 16-bit conversions, as this test does."""
    written = job(clamped_layers(op), activations={"type": "int16"})
    assert written.runtime_sqnr()[0] == pytest.approx(
        written.report["outputs"][0]["sqnr_db"], abs=1
    )
    assert all(layer["sqnr_db"] > 30 for layer in written.report["layers"][:2])

    model, codes = onnx.load(written.path), set()
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear" or node.input[0] in codes:
            codes |= {node.output[0]} if node.op_type == "QuantizeLinear" else set()
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    del model.graph.value_info[:]
    onnx.save(model, written.path)
    assert sqnr_db(*both_outputs(written)) > 30


@pytest.mark.parametrize("op", ["Conv", "Gemm"])
def test_openvino_runs_int16_activations(job, op):
    openvino = pytest.importorskip("openvino")
    written = job(clamped_layers(op), activations={"type": "int16"})
    compiled = openvino.compile_model(written.path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert sqnr_db(both_outputs(written)[0], compiled(written.samples)[0]) > 30


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize(("group", "outputs"), [(2, 8), (8, 2), (16, 1), (16, 2)])
def test_a_grouped_transposed_convolution_has_codes_for_each_channel(job, group, outputs, weights):
    net = Network(16, 5, 5)
    net("ConvTranspose", "x", net.normal(16, outputs, 3, 3), group=group, name="up")
    written = job(net, weights={"type": weights})
    floats = [each.size for each in written.constants.values() if each.dtype == np.float32]
    assert max(floats) == group * outputs
    assert written.layers["up"]["weights"] == f"{weights} per channel"
    assert worst_channel(*both_outputs(written), 1) > (35 if weights == "int8" else 14)


GAINS = np.geomspace(1e-3, 10, 8, dtype=np.float32)


@pytest.mark.parametrize("method", ["auto", "mse"])
@pytest.mark.parametrize("opset", [11, 17])
def test_a_lone_layer_with_unlike_channels_runs_on_integers(job, opset, method):
    net = NetworkAt(opset, 8, 6, 6)
    weights = net.normal(8, 1, 3, 3) * GAINS.reshape(8, 1, 1, 1)
    net("Conv", "x", weights, net.normal(8) * GAINS, group=8, pads=[1] * 4, name="lone")
    written = job(net, calibration={"method": method})
    assert written.fused()["QLinearConv"] == 1
    assert written.layers["lone"]["input"] == "int8"
    assert worst_channel(*both_outputs(written), 1) > 30


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_a_lone_tflite_layer_with_unlike_channels_runs_on_integers(quantize, tmp_path, effort):
    net = Builder(6, 6, 8)
    net.conv(net.x, net.normal(1, 3, 3, 8) * GAINS, net.normal(8) * GAINS, depthwise=True)
    written = run_tflite_job(quantize, tmp_path, net, effort=effort)
    assert operator_names(written.file) == ["QUANTIZE", "DEPTHWISE_CONV_2D", "DEQUANTIZE", "MUL"]
    assert worst_channel(*written.outputs(), 3) > 30


def padded_tokens(ending):
    """Rows of zeros are padding, and normalizing them gives NaN."""
    net = Network(12, 16)
    length = net("ReduceL2", "x", axes=[2])
    y = net("MatMul", net("Div", "x", length), net.normal(16, 32), name="first")
    y = net("MatMul", net("Tanh", net("Add", y, net.normal(32))), net.normal(32, 8), name="second")
    if ending == "mask":
        net("Where", net("Greater", length, 0.0), y, 0.0)
    elif ending == "first token":
        net("Gather", y, 0, axis=1)
    else:
        net("Where", net("IsNaN", y), 0.0, y)
    samples = net.samples(64)
    samples[np.arange(12) > net.random.integers(2, 12, (64, 1))] = 0
    return net, samples


@pytest.mark.parametrize("ending", ["mask", "first token"])
def test_nan_that_the_model_discards_sets_no_range(job, ending):
    net, samples = padded_tokens(ending)
    written = job(net, samples=samples)
    assert [written.layers[name]["input"] for name in ("first", "second")] == ["int8"] * 2
    assert written.runtime_sqnr()[0] > 28
    assert written.runtime_sqnr()[0] == pytest.approx(
        written.report["outputs"][0]["sqnr_db"], abs=1
    )


@pytest.mark.parametrize("activations", ["int8", "dynamic", "float"])
@pytest.mark.parametrize("ending", ["mask", "test"])
def test_nan_does_not_spoil_the_other_tokens(job, ending, activations):
    net, samples = padded_tokens(ending)
    assert job(net, samples=samples, activations={"type": activations}).runtime_sqnr()[0] > 28


OVERHANG = {"ceil_mode": 1, "count_include_pad": 1}


@pytest.mark.parametrize(
    ("size", "attributes", "is_integer"),
    [
        (8, OVERHANG, False),
        (9, OVERHANG, True),
        (8, {"dilations": [2, 2]}, False),
        (8, {"dilations": [1, 1]}, True),
    ],
)
def test_an_average_pool_is_integer_where_the_runtime_gets_it_right(
    job, size, attributes, is_integer
):
    net = NetworkAt(19, 4, size, size)
    y = net("Relu", net.conv("x", 4, 4))
    net.conv(net("AveragePool", y, kernel_shape=[3, 3], strides=[2, 2], **attributes), 4, 4, 1)
    written = job(net)
    fused = written.fused()
    assert (fused["QLinearConv"], fused["QLinearAveragePool"]) == (2, is_integer)
    assert written.runtime_sqnr()[0] > 30


def test_infer_rounds_a_packed_float16_product_as_the_runtime_does(quantize, tmp_path):
    net = Network(64)
    net.dtype = np.float16
    net("Cast", net("MatMul", "x", net.normal(64, 16)), to=TensorProto.FLOAT, name="y")
    settings = {
        "activations": {"type": "float", "rounding": "none"},
        "weights": {"granularity": "block"},
    }
    written = run_job(quantize, tmp_path, net, **settings)
    quantize("infer", written.path, "--data", tmp_path / "d.npz", "--output", tmp_path / "y.npz")
    assert np.mean(np.load(tmp_path / "y.npz")["y"] == both_outputs(written)[1]) > 0.98


def test_an_overflow_is_traced_to_its_first_tensor(quantize, tmp_path):
    """The mask's infinity comes earlier, and goes no further than the Softmax."""
    net = Network(8)
    weights = net("Softmax", net("Add", "x", [0] * 7 + [-np.inf], name="masked"))
    grown = net("Exp", net("Mul", "x", 200.0), name="culprit")
    net("MatMul", net("Mul", net("Sqrt", grown), weights), net.normal(8, 4), name="result")
    message = run_job(quantize, tmp_path, net, expect=2)
    assert "first appears in tensor 'culprit', from Exp, and reaches output 'result'" in message


def test_an_overflow_is_traced_into_a_branch(quantize, tmp_path):
    inner = [
        helper.make_node("Log", ["x"], ["culprit"]),
        helper.make_node("Neg", ["culprit"], ["a"]),
    ]
    branches = {
        "then_branch": helper.make_graph(inner, "then", [], [tensor("a", None)]),
        "else_branch": helper.make_graph(
            [helper.make_node("Neg", ["x"], ["b"])], "else", [], [tensor("b", None)]
        ),
    }
    nodes = [
        helper.make_node("If", ["yes"], ["chosen"], **branches),
        helper.make_node("MatMul", ["chosen", "w"], ["y"]),
    ]
    constants = {"yes": np.array(True), "w": random_rows(8, 4)}
    ports = [tensor("x", [1, 8])], [tensor("y", [1, 4])]
    model = save_graph(tmp_path / "m.onnx", nodes, *ports, constants)
    np.save(tmp_path / "x.npy", random_rows(4, 8))
    flags = "--data", tmp_path / "x.npy", "--output", tmp_path / "q.onnx"
    assert "tensor 'culprit', from Log" in quantize("run", model, *flags, expect=2).stderr
