"""Faults that the users of other quantizers report. The stock runtimes judge each result.

test_quantize.py has the plainest ONNX case of most of them.
"""

from functools import partial

import numpy as np
import pytest

from networks import Network, run_job, session, sqnr_db
from tflite_jobs import Builder, run_tflite_job
from tflite_models import SAME


@pytest.fixture(params=["fast", "standard"])
def job(quantize, tmp_path, request):
    return partial(run_job, quantize, tmp_path, effort=request.param)


@pytest.fixture(params=["litert", "litert-reference", "litert-micro"])
def tflite_job(quantize, tmp_path, request):
    return partial(run_tflite_job, quantize, tmp_path, target=request.param)


@pytest.fixture
def fast_job(quantize, tmp_path):
    return partial(run_job, quantize, tmp_path)


@pytest.fixture
def litert_job(quantize, tmp_path):
    return partial(run_tflite_job, quantize, tmp_path)


def both_outputs(written):
    return [
        session(path).run(None, {"x": written.samples}) for path in (written.model, written.path)
    ]


def worst_slice(want, got, axis):
    return min(map(sqnr_db, np.moveaxis(want, axis, 0), np.moveaxis(got, axis, 0)))


@pytest.mark.parametrize("size", [0, 1e-30, 1e-9])
@pytest.mark.parametrize("granularity", ["channel", "tensor"])
def test_a_bias_beside_a_vanishing_filter(job, size, granularity):
    net = Network(3, 6, 6)
    weights = net.normal(4, 3, 3, 3) / 5 * np.float32([1, size, 1, size]).reshape(4, 1, 1, 1)
    net("Conv", "x", weights, [0.1, 3, -0.2, -2])
    (want,), (got,) = both_outputs(job(net, weights={"granularity": granularity}))
    assert worst_slice(want, got, 1) > 28


@pytest.mark.parametrize("size", [0, 1e-9])
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_a_tflite_bias_beside_a_vanishing_filter(tflite_job, size, activations):
    net = Builder(6, 6, 4)
    gains = np.float32([1, size, 1, size])
    y = net.conv(net.x, net.normal(1, 3, 3, 4) / 3 * gains, [0, 2, 0, 1], depthwise=True)
    net.conv(y, net.normal(4, 1, 1, 4) / 2 * gains.reshape(4, 1, 1, 1), [0.1, 3, -0.2, -2])
    assert worst_slice(*tflite_job(net, activations={"type": activations}).outputs(), 3) > 25


@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
@pytest.mark.parametrize("join", ["Add", "Concat", "Mul"])
def test_a_tensor_that_is_always_zero(job, join, size):
    net = Network(3, 6, 6)
    dead = net("Relu", net("Conv", "x", net.normal(4, 3, 1, 1), np.full(4, -100.0 * size)))
    live = net("Conv", "x", net.normal(4, 3, 1, 1))
    joined = net(join, dead, live, **({"axis": 1} if join == "Concat" else {}))
    joined = net("Add", joined, live) if join == "Mul" else joined
    last = net("Conv", joined, net.normal(4, 8 if join == "Concat" else 4, 1, 1))
    after = net("Conv", dead, net.normal(2, 4, 1, 1), np.float32([1, -2]) * size)
    written = job(net, last, after, dead, samples=net.samples() * np.float32(size))
    assert min(written.runtime_sqnr()) > 28


@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
def test_a_tflite_tensor_that_is_always_zero(tflite_job, size):
    net = Builder(6, 6, 3)
    dead = net.conv(net.x, net.normal(4, 1, 1, 3), np.full(4, -100 * size), relu=True)
    live = net.conv(net.x, net.normal(4, 1, 1, 3), np.zeros(4))
    after = net.conv(dead, net.normal(4, 1, 1, 4), net.normal(4) * size)
    total = net.binary("ADD", net.binary("ADD", dead, live), net.binary("MUL", dead, live))
    net.conv(net.concat([total, dead, after], 3), net.normal(4, 1, 1, 12), np.zeros(4))
    assert tflite_job(net, samples=net.samples() * np.float32(size)).runtime_sqnr() > 28


def test_a_tflite_tensor_that_is_barely_above_zero(tflite_job):
    net = Builder(4)
    samples = net.samples()
    barely = net.dense(net.x, np.float32([[1, 0, 0, 0]]), [1e-6 - samples[:, 0].max()], relu=True)
    net.dense(net.concat([net.dense(barely, net.normal(4, 1)), net.x], 1), net.normal(4, 8))
    assert tflite_job(net, samples=samples).runtime_sqnr() > 28


def test_a_weight_shared_along_different_axes(job):
    net = Network(6, 4, 4)
    uneven = np.geomspace(0.1, 3, 6, dtype=np.float32)
    weights = net.constant(net.normal(6, 6, 1, 1) * uneven.reshape(6, 1, 1, 1))
    matrix = net.constant(net.normal(4, 4) * uneven[:4])
    rows = net("Reshape", "x", [-1, 4])
    readers = [net(op, "x", weights) for op in ("Conv", "ConvTranspose")]
    readers += [net("MatMul", rows, matrix), net("Gemm", rows, matrix, transB=1)]
    assert min(job(net, *readers).runtime_sqnr()) > 30


@pytest.mark.parametrize("factor", [1e-7, 1e-3, 1e5])
def test_a_weight_shared_between_ranges_far_apart(job, factor):
    net = Network(4, 6, 6)
    weights, bias = net.constant(net.normal(4, 4, 3, 3) / 6), net.constant(net.normal(4))
    readers = [net("Conv", x, weights, bias) for x in (net("Mul", "x", factor), "x")]
    assert min(job(net, *readers).runtime_sqnr()) > 30


@pytest.mark.parametrize("factor", [1e-7, 1e3])
def test_a_tflite_weight_shared_between_ranges_far_apart(tflite_job, factor):
    net = Builder(8)
    weights, bias = net.constant(net.normal(8, 8) / 3), net.normal(8)
    far = net.dense(net.binary("MUL", net.x, np.float32([factor])), weights, bias)
    near = net.dense(net.x, weights, bias)
    net.binary("ADD", near, net.dense(far, net.normal(8, 8) / np.float32(3 * max(factor, 1))))
    assert tflite_job(net).runtime_sqnr() > 25


@pytest.mark.parametrize(("weights_type", "least_db"), [("int8", 35), ("int4", 12)])
@pytest.mark.parametrize("group", [1, 2, 4])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_scales_lie_along_the_output_channels(job, op, group, weights_type, least_db):
    """As many inputs as outputs, so that a wrong axis would load."""
    net, width = Network(4, 5, 5), 4 // group
    gains = np.float32([1, 0.01, 0.1, 0.003])
    weights = net.normal(group, width, width, 2, 2) * gains.reshape(group, width, 1, 1, 1)
    weights = weights.swapaxes(1, 2) if op == "ConvTranspose" else weights
    net(op, "x", weights.reshape(4, width, 2, 2), group=group)
    written = job(net, weights={"type": weights_type}, activations={"type": "float"})
    (want,), (got,) = both_outputs(written)
    assert worst_slice(want, got, 1) > least_db


@pytest.mark.parametrize("kind", ["transposed", "grouped", "multiplied"])
def test_tflite_scales_lie_along_the_output_channels(litert_job, kind):
    net = Builder(5, 5, 2 if kind == "multiplied" else 4)
    gains = np.float32([1, 0.3, 0.1, 0.2])
    if kind == "multiplied":
        net.conv(net.x, net.normal(1, 3, 3, 4) * gains, [0] * 4, depthwise=True)
    elif kind == "grouped":
        net.conv(net.x, net.normal(4, 3, 3, 2) * gains.reshape(4, 1, 1, 1), [0] * 4)
    else:
        inputs = [[1, 10, 10, 4], net.normal(4, 3, 3, 4) * gains.reshape(4, 1, 1, 1), net.x]
        window = {"padding": SAME, "strideW": 2, "strideH": 2}
        net("TRANSPOSE_CONV", inputs, (1, 10, 10, 4), "TransposeConv", **window)
    written = litert_job(net)
    scales = written.operands(1)[1].scale
    assert np.abs(np.log(scales / scales[0] / gains)).max() < 1
    assert worst_slice(*written.outputs(), 3) > 17


def test_generated_names_avoid_every_name_of_the_model(job):
    """The second model bears all the names that the first one's job made up."""

    def chain(names):
        net, y = Network(4, 4, 4), "x"
        y = net.conv(net("Relu", net.conv(y, 4, 4, name="a")), 4, 4, name="b")
        for name in names:
            y = net("Neg", y, name=name)
        return net, net("Neg", y, name="y")

    first = job(*chain([]))
    made = {*first.constants, *first.producers, *(node.name for node in first.graph.node)}
    net, y = chain(sorted(made - {"", "a", "b", "y", "Relu1", "c0", "c1", "c2", "c3"}))
    written = job(net, y)
    assert written.runtime_sqnr()[0] > 28
    names = [node.name for node in written.graph.node if node.name]
    assert len(names) == len(set(names))


def test_generated_tflite_names_avoid_those_of_the_model(litert_job):
    net, y = Builder(8), 0
    for name in ("x_int8", "x_q", "y_int8", "y_float32", "y_f", "y"):
        y = net.dense(y, net.normal(8, 8) / 3, name=name)
    written = litert_job(net)
    names = [tensor.name for tensor in written.file.subgraphs[0].tensors]
    assert len(names) == len(set(names))
    assert written.runtime_sqnr() > 25


@pytest.mark.parametrize("settings", [{}, {"symmetric": True}, {"type": "int16"}])
def test_a_relu_that_its_range_does_not_imply(job, settings):
    net = Network(3, 6, 6)
    joined = net("Concat", net("Relu", net.conv("x", 3, 4)), net.conv("x", 3, 4), axis=1)
    written = job(net, net.conv(joined, 8, 4), joined, activations=settings)
    assert both_outputs(written)[1][1][:, :4].min() == 0
    assert min(written.runtime_sqnr()) > 28


def test_a_layer_is_reported_as_itself_and_not_as_its_relu(litert_job):
    net = Builder(8)
    net.dense(net.dense(net.x, net.normal(4, 8), relu=True), net.normal(4, 4))
    layer = litert_job(net).report["layers"][0]
    assert layer["op"] == "Gemm"
    assert layer["weight_sqnr_db"] > 35


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_a_tflite_relu_that_its_range_does_not_imply(tflite_job, activations):
    net = Builder(6, 6, 3)
    first, second, signed = (net.conv(net.x, net.normal(2, 1, 1, 3), relu=not i) for i in range(3))
    apart = net("RELU", [net.reshape(second, 6, 6, 2)], (1, 6, 6, 2))
    net.concat([first, apart, signed], 3)
    want, got = tflite_job(net, activations={"type": activations}).outputs()
    assert got[..., :4].min() == 0
    assert sqnr_db(want, got) > 28


def causal_mask(depth):
    return np.triu(np.full((8, 8), depth, np.float32), 1)


@pytest.mark.parametrize("depth", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_a_mask_sets_no_range(job, depth):
    net = Network(8, 8)
    scores = net("MatMul", "x", net.normal(8, 8) / 3)
    weights = net("Softmax", net("Add", scores, causal_mask(depth)))
    kept = net("Where", causal_mask(1) == 0, scores, np.float32(depth))
    outputs = [
        net("MatMul", y, net.normal(8, 4)) for y in (weights, net("ReduceMax", kept, axes=[1]))
    ]
    assert min(job(net, *outputs).runtime_sqnr()) > 25


def masked_attention(depth):
    net = Builder(8, 8)
    scores = net.dense(net.x, net.normal(8, 8) / 3, keepNumDims=True)
    masked = net.reshape(net.binary("ADD", scores, causal_mask(depth)), 1, 8, 8)
    weights = net("SOFTMAX", [masked], (1, 1, 8, 8), "Softmax", beta=1.0)
    net.dense(weights, net.normal(4, 8), keepNumDims=True)
    return net


@pytest.mark.parametrize("depth", [-1e3, -1e4, -1e9, -np.inf])
def test_a_tflite_mask_sets_no_range(litert_job, depth):
    assert litert_job(masked_attention(depth)).runtime_sqnr() > 28


def test_a_mask_on_micro_sets_no_range(litert_job):
    assert litert_job(masked_attention(-1e4), target="litert-micro").runtime_sqnr() > 25


def detector(joined_by):
    """Four channels of box coordinates and two of scores, at two levels."""
    net, levels = Network(3, 4, 4), []
    for _ in range(2):
        if joined_by == "layer":
            gains = np.float32([300] * 4 + [0.3] * 2).reshape(6, 1, 1, 1)
            level = net("Conv", "x", net.normal(6, 3, 1, 1) * gains)
        else:
            boxes = net("Conv", "x", net.normal(4, 3, 1, 1) * 300)
            level = net("Concat", boxes, net("Sigmoid", net.conv("x", 3, 2)), axis=1)
        levels.append(net("Reshape", level, [-1, 6, 16]))
    net("Transpose", net("Concat", *levels, axis=2), perm=[0, 2, 1])
    return net


def tflite_detector(joined_by):
    net, levels = Builder(4, 4, 3), []
    for _ in range(2):
        if joined_by == "layer":
            gains = np.float32([300] * 4 + [0.3] * 2).reshape(6, 1, 1, 1)
            level = net.conv(net.x, net.normal(6, 1, 1, 3) * gains)
        else:
            scores = net("LOGISTIC", [net.conv(net.x, net.normal(2, 1, 1, 3))], (1, 4, 4, 2))
            level = net.concat([net.conv(net.x, net.normal(4, 1, 1, 3) * 300), scores], 3)
        levels.append(net.reshape(level, 16, 6))
    net.reshape(net.concat(levels, 1), 1, 32, 6)
    return net


@pytest.mark.parametrize("joined_by", ["concatenation", "layer"])
def test_scores_survive_beside_boxes(job, joined_by):
    (want,), (got,) = both_outputs(job(detector(joined_by)))
    assert worst_slice(want, got, -1) > 25


@pytest.mark.parametrize("joined_by", ["concatenation", "layer"])
def test_tflite_scores_survive_beside_boxes(litert_job, joined_by):
    assert worst_slice(*litert_job(tflite_detector(joined_by)).outputs(), -1) > 25


@pytest.mark.parametrize("joined_by", ["concatenation", "layer"])
def test_an_integer_output_that_wipes_out_its_scores_is_warned_of(fast_job, litert_job, joined_by):
    assert "wipes out" in fast_job(detector(joined_by), interface="integer").printed
    assert "wipes out" in litert_job(tflite_detector(joined_by), target="litert-micro").printed
