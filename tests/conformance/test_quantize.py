"""Static int8 for ONNX, with ONNX Runtime as the judge of each written file."""

import json
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime import quantization

from networks import Network, count_ops, residual_classifier, run_job, session, sqnr_db

FLOAT_LAYERS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul", "MatMulNBits"}


@pytest.fixture
def job(quantize, tmp_path):
    return partial(run_job, quantize, tmp_path)


def assert_faithful(written, least_db=25):
    onnx.checker.check_model(written.path, full_check=True)
    measured = written.runtime_sqnr()
    assert min(measured) > least_db
    reported = [output["sqnr_db"] for output in written.report["outputs"]]
    assert reported == pytest.approx(measured, abs=0.3)


def assert_sound(written, least_db=25):
    assert_faithful(written, least_db)
    assert not FLOAT_LAYERS & set(written.fused())
    for node in written.graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in written.producers:
            assert written.producers[node.input[0]].op_type != "DequantizeLinear"


def largest_pair(codes):
    rows = np.moveaxis(codes.astype(int), 1, -1).reshape(len(codes), -1)
    return np.abs(rows[:, :-1:2] + rows[:, 1::2]).max()


def test_a_classifier_runs_on_integers_from_end_to_end(job):
    written = job(residual_classifier())
    assert_sound(written)
    assert written.fused() == {
        "QuantizeLinear": 1,
        "QLinearConv": 3,
        "MaxPool": 1,
        "QLinearAdd": 1,
        "QLinearAveragePool": 1,
        "Reshape": 1,
        "QGemm": 1,
    }
    assert written.operand("max") == written.result("max")
    assert written.operand("flat") == written.result("flat")
    assert written.result("mean")[0] < written.operand("mean")[0]
    assert written.result("stem")[1].dtype == np.uint8
    assert not written.report["warnings"]


def shuffle(net):
    left, right = net("Split", net.conv("x", 4, 8), axis=1, outputs=["left", "right"])
    joined = net("Concat", left, net("Relu", net.conv(right, 4, 4)), axis=1)
    mixed = net("Transpose", net("Reshape", joined, [-1, 2, 4, 8, 8]), perm=[0, 2, 1, 3, 4])
    net.conv(net("Reshape", mixed, [-1, 8, 8, 8]), 8, 4)


def pyramid(net):
    fine = net("LeakyRelu", net.conv("x", 4, 6), alpha=0.1)
    coarse = net("Resize", net.conv(fine, 6, 6, strides=[2, 2]), "", [1.0, 1, 2, 2])
    net.conv(net("Concat", fine, coarse, axis=1), 12, 3)


def excitation(net):
    features = net.conv("x", 4, 8)
    gate = net("Sigmoid", net.conv(net("GlobalAveragePool", features), 8, 8, 1))
    net.conv(net("Mul", features, gate), 8, 4)


def padded_slice(net):
    padded = net("Pad", net.conv("x", 4, 6), [0, 0, 1, 0, 0, 0, 0, 1], 0.5)
    net.conv(net("Slice", padded, [1], [6], [1]), 5, 4)


def grouped(net):
    net.conv(net.conv(net.conv("x", 4, 12, group=4), 12, 6, group=2), 6, 6, 5, group=6)


def perceptron(net):
    hidden = net("Add", net("MatMul", "x", net.normal(8, 24)), net.normal(24))
    net("Softmax", net("MatMul", net("Relu", hidden), net.normal(24, 5) / 12))


def matrix_biases(net):
    hidden = net("Add", net("MatMul", net("Flatten", "x"), net.normal(256, 9)), net.normal(1, 9))
    hidden = net("Add", net.normal(9), net("MatMul", net("Relu", hidden), net.normal(9, 9)))
    net("Add", net("MatMul", net("Relu", hidden), net.normal(9, 3)), net.normal(1, 3))


def matrix_with_a_residual(net):
    rows = net("Reshape", "x", [-1, 8])
    net("Add", net("Tanh", rows), net("MatMul", rows, net.normal(8, 8)))


def clipped_float_results(net):
    first = net("Clip", net("MatMul", "x", net.normal(8, 8) / 3), 0.0, 6.0)
    second = net("Gemm", net("Flatten", net("Tanh", first)), net.normal(256, 4) / 9)
    net("Clip", second, -2.0, 2.0)


def scaled_gemm(net):
    first = net("Gemm", net("Flatten", "x"), net.normal(256, 9), [0.5], alpha=0.1, beta=2.0)
    net("Gemm", net("Relu", net.batch_norm(first, 9)), net.normal(9, 3))


def relu_before_and_after_a_pool(net):
    pooled = net("MaxPool", net.conv("x", 4, 6), kernel_shape=[2, 2])
    net("Relu", net.conv(net("Relu", pooled), 6, 4))


def same_tensor_twice(net):
    features = net.conv("x", 4, 4)
    net.conv(net("Concat", *[net("Add", features, features)] * 2, axis=1), 8, 4)


def identities(net):
    net("Identity", net.conv(net("Dropout", net("Identity", net.conv("x", 4, 4))), 4, 4))


def computed_weights(net):
    halves = net.constant(net.normal(6, 8))
    weights = net("Transpose", net("Cast", halves, to=TensorProto.FLOAT16))
    net("MatMul", "x", net("Cast", weights, to=TensorProto.FLOAT))


def one_dimension(net):
    line = net("Conv", net("Reshape", "x", [-1, 4, 64]), net.normal(5, 4, 3), dilations=[2])
    net("Conv", net("Relu", line), net.normal(3, 5, 2), auto_pad="SAME_UPPER")


@pytest.mark.parametrize(
    "build",
    [
        shuffle,
        pyramid,
        excitation,
        padded_slice,
        grouped,
        perceptron,
        matrix_biases,
        matrix_with_a_residual,
        clipped_float_results,
        scaled_gemm,
        relu_before_and_after_a_pool,
        same_tensor_twice,
        identities,
        computed_weights,
        one_dimension,
    ],
)
def test_common_blocks_fuse(job, build):
    net = Network(4, 8, 8)
    build(net)
    assert_sound(job(net))


def test_an_output_may_feed_other_layers(job):
    net = Network(4, 6, 6)
    first = net("MatMul", "x", net.normal(6, 6))
    second = net.conv(net("Relu", first), 4, 4)
    third = net("Relu", net.conv(net("Relu", second), 4, 4))
    outputs = net.conv(third, 4, 2), first, second, third
    written = job(net, *outputs)
    assert_sound(written)
    source = onnx.load(written.model).graph
    assert (written.graph.input, written.graph.output) == (source.input, source.output)


@pytest.mark.parametrize("reshaped", [False, True])
def test_a_float_output_before_a_transpose_stays_exact(job, reshaped):
    net = Network(4, 6, 6)
    exact = net("Tanh", "x")
    moved = net("Reshape", exact, [-1, 4, 4, 9]) if reshaped else exact
    y = net.conv(net("Relu", net("Transpose", moved, perm=[0, 1, 3, 2])), 4, 4)
    assert job(net, y, exact).runtime_sqnr()[1] > 100


def test_shapes_and_indices_are_not_quantized(job):
    net = Network(4, 6, 6)
    features = net.conv("x", 4, 4)
    batch = net("Gather", net("Shape", features), [0], name="batch")
    shape = net("Concat", net("Mul", batch, [2], name="twice"), [72], axis=0, name="shape")
    scores = net("MatMul", net("Reshape", features, shape), net.normal(72, 5))
    written = job(net, scores, net("ArgMax", scores, axis=1))
    assert written.runtime_sqnr()[0] > 25
    assert not FLOAT_LAYERS & set(written.fused())
    source = {node.name: node for node in net.nodes}
    for name in ("batch", "twice", "shape"):
        assert written.node(name) == source[name]


def test_affine_nodes_fold_into_the_filter_and_bias(job):
    net = Network(3, 6, 6)
    y = net.batch_norm(net("Conv", "x", net.normal(5, 3, 3, 3)), 5)
    y = net("Add", net.normal(1, 5, 1, 1), net("Mul", y, net.normal(5, 1, 1)))
    net("Div", net("Sub", 0.5, y), -3.0)
    written = job(net)
    assert_sound(written, 30)
    assert set(count_ops(written.graph)) == {"QuantizeLinear", "DequantizeLinear", "Conv"}


def test_a_factor_along_the_width_is_not_taken_for_the_channels(job):
    net = Network(3, 5, 5)
    net("Mul", net.conv("x", 3, 5), net.normal(5))
    written = job(net)
    assert_sound(written)
    assert count_ops(written.graph)["Mul"] == 1


@pytest.mark.parametrize(("inputs", "size", "group"), [(3, 3, 1), (8, 1, 1), (10, 3, 2)])
@pytest.mark.parametrize("granularity", ["channel", "tensor"])
def test_neighbouring_weights_keep_the_pair_limit(job, inputs, size, group, granularity):
    net = Network(inputs, 6, 6)
    weights = net.random.uniform(0.2, 1, (4, inputs // group, size, size))
    net("Conv", "x", weights * [[[[1]]], [[[-1]]], [[[1]]], [[[-1]]]], group=group, name="conv")
    written = job(net, weights={"granularity": granularity})
    assert_sound(written)
    assert 120 < largest_pair(written.operand("conv", 1)[0]) <= 128


def test_depthwise_filters_and_saturation_allow_use_every_code(job):
    net = Network(8, 6, 6)
    net.conv(net.conv("x", 8, 8, group=8, name="depthwise"), 8, 8, name="conv")
    assert np.abs(job(net).operand("depthwise", 1)[0]).max(axis=(1, 2, 3)).min() >= 126
    written = job(net, saturation="allow")
    assert largest_pair(written.operand("conv", 1)[0]) > 128
    assert "VNNI" in written.printed


@pytest.mark.parametrize("size", [0, 1e-30, 1e-9])
def test_a_bias_survives_beside_a_vanishing_filter(job, size):
    net = Network(3, 6, 6)
    weights = net.normal(4, 3, 3, 3) / 5
    weights[1] *= size
    net("Conv", "x", weights, [0.1, 3, -0.2, 0], name="conv")
    written = job(net)
    assert_sound(written)
    codes, scales = written.operand("conv", 2)
    assert codes[1] * scales[1] == pytest.approx(3, rel=1e-4)


def test_bias_correction_keeps_the_mean(job):
    net = Network(64)
    weights = np.full((64, 2), 0.0035)
    weights[0] = 1  # the others then round to 0
    net("Gemm", "x", weights, [0.0, 0.0])
    written = job(net, samples=net.samples(64) / 10 + 1)
    want, got = (
        session(p).run(None, {"x": written.samples}) for p in (written.model, written.path)
    )
    assert np.mean(got) == pytest.approx(np.mean(want), abs=0.005)


def test_a_tensor_that_is_always_zero(job):
    net = Network(3, 6, 6)
    dead = net("Relu", net("Conv", "x", net.normal(4, 3, 1, 1), np.full(4, -100.0)))
    net("Add", net.conv(dead, 4, 4), net.conv("x", 3, 4))
    assert_sound(job(net))


@pytest.mark.parametrize("size", [1e-5, 1e5])
def test_the_size_of_the_data_does_not_matter(job, size):
    net = Network(3, 6, 6)
    net("Conv", net("Relu", net("Conv", "x", net.normal(4, 3, 3, 3))), net.normal(4, 4, 1, 1))
    assert_sound(job(net, samples=net.samples() * np.float32(size)))


def test_a_shared_weight_stays_shared(job):
    net = Network(4, 6, 6)
    weights, bias = net.constant(net.normal(4, 4, 3, 3) / 6), net.constant(net.normal(4))
    net("Conv", net("Relu", net("Conv", "x", weights, bias)), weights, bias)
    written = job(net)
    assert_sound(written)
    assert [each.dtype for each in written.constants.values() if each.ndim == 4] == [np.int8]


def test_a_shared_weight_folds_for_one_reader_alone(job):
    net = Network(4, 6, 6)
    weights = net.constant(net.normal(4, 4, 3, 3) / 6)
    net("Conv", net.batch_norm(net("Conv", "x", weights), 4), weights)
    assert_sound(job(net))


def test_a_matrix_shared_with_its_transpose(job):
    net = Network(12)
    weights = net.constant(net.normal(12, 12))
    net("Gemm", net("Gemm", "x", weights), weights, transB=1)
    assert_sound(job(net))


@pytest.mark.parametrize(("group", "outputs"), [(1, 5), (2, 3), (6, 1)])
def test_transposed_convolutions_store_int8_weights(job, group, outputs):
    net = Network(3, 5, 5)
    weights = net.normal(6, outputs, 2, 2)
    up = net("ConvTranspose", net.conv("x", 3, 6), weights, group=group, strides=[2, 2], name="up")
    net.conv(net("Relu", net.batch_norm(up, group * outputs)), group * outputs, 2)
    written = job(net)
    assert_sound(written)
    assert written.layers["up"]["weights"].startswith("int8")
    tables = [each for each in written.constants.values() if each.ndim > 1]
    assert [each.size for each in tables if each.dtype != np.int8] == [
        group * outputs
    ]  # its scales
    assert "no integer kernel" in written.layers["up"]["reason"]


def test_new_names_avoid_those_of_the_model(job):
    net = Network(4, 4, 4)
    y = net("Conv", "x", net.constant(net.normal(4, 4, 1, 1), "x_s"), name="x_q")
    for name in ("x_d", "x_z", "x_q2", "x_q_q", "x_s_q", "y_f", "y"):
        y = net.conv(y, 4, 4, 1, name=name)
    assert_sound(job(net), 20)


@pytest.mark.parametrize(("low", "high"), [(0.0, 6.0), (-1.0, 1.0), (0.5, 2.0), (-3.0, -0.5)])
def test_a_clip_keeps_its_bounds(job, low, high):
    net = Network(3, 6, 6)
    clipped = net("Clip", net.conv("x", 3, 4), low, high)
    written = job(net, net.conv(clipped, 4, 4), clipped, samples=net.samples() * 3)
    assert_sound(written)
    _, values = session(written.path).run(None, {"x": written.samples * 10})
    assert (values.min(), values.max()) == pytest.approx((low, high), abs=0.02)


def test_a_relu_that_its_range_does_not_imply_stays(job):
    net = Network(3, 6, 6)
    joined = net("Concat", net("Relu", net.conv("x", 3, 4)), net.conv("x", 3, 4), axis=1)
    net.conv(joined, 8, 4)
    assert_sound(job(net))


def test_parts_of_an_output_with_unlike_ranges_keep_their_scales(job):
    net = Network(3, 6, 6)
    boxes = net("Conv", "x", net.normal(4, 3, 1, 1) * 300)
    net("Concat", boxes, net("Sigmoid", net.conv("x", 3, 2)), axis=1)
    written = job(net)
    want, got = (
        session(p).run(None, {"x": written.samples}) for p in (written.model, written.path)
    )
    assert sqnr_db(want[0][:, 4:], got[0][:, 4:]) > 30


def test_each_method_but_minmax_clips_a_long_tail(job):
    net = Network(4, 32, 32)
    net.conv(net("Conv", "x", np.eye(4).reshape(4, 4, 1, 1), name="copy"), 4, 4)
    samples = net.random.laplace(size=(64, *net.shape)).astype(np.float32)
    scales = {}
    for method in ("minmax", "percentile", "entropy", "mse", "auto"):
        written = job(net, samples=samples, calibration={"method": method})
        assert_sound(written)
        scales[method] = written.result("copy")[0]
    widest = scales.pop("minmax")
    assert widest == pytest.approx(np.ptp(samples) / 255, rel=0.01)
    assert all(0.4 * widest < scale < 0.99 * widest for scale in scales.values()), scales


def test_the_last_matching_rule_wins(job):
    in_float = {"weights": {"type": "float"}, "activations": {"type": "float"}}
    rules = [
        {"match": {"name": "*wise"}} | in_float,
        {"match": {"name": "point*"}, "weights": {"type": "int8"}, "activations": {"type": "int8"}},
        {"match": {"op": "gemm"}, "weights": {"granularity": "tensor"}},
    ]
    written = job(residual_classifier(), rules=rules)
    assert_faithful(written)
    assert written.constants[written.node("depthwise").input[1]].dtype == np.float32
    assert "rule" in written.layers["depthwise"]["reason"]
    assert written.operand("pointwise", 1)[1].shape == (8,)
    assert written.operand("fc", 1)[1].shape == ()


@pytest.mark.parametrize("weights", ["float", "int8"])
@pytest.mark.parametrize("op", ["Conv", "Gemm", "MatMul"])
def test_the_runtime_keeps_a_float_layer_in_float_between_integer_ones(job, op, weights):
    net = Network(4, 6, 6)
    y = net("Reshape", net.conv("x", 4, 4), [-1, 4, 6, 6] if op == "Conv" else [-1, 4])
    y = net(op, y, net.normal(4, 4, 1, 1) if op == "Conv" else net.normal(4, 4), name="kept")
    net.conv(net("Reshape", y, [-1, 4, 6, 6]), 4, 4)
    rule = {"weights": {"type": weights}, "activations": {"type": "float"}}
    written = job(net, rules=[{"match": {"name": "kept"}} | rule])
    assert_faithful(written)
    fused = written.fused()
    assert fused["QLinearConv"] == 2
    assert sum(fused[name] for name in FLOAT_LAYERS) == 1


@pytest.mark.parametrize("interface", ["float", "integer"])
def test_a_float16_model_runs_on_integers(job, interface):
    net = residual_classifier()
    net("Add", "fc", net("Cast", net("Shape", "fc", start=1), to=TensorProto.FLOAT16))
    net.dtype = np.float16
    written = job(net, *net.nodes[-1].output, "mean", interface=interface)
    onnx.checker.check_model(written.path, full_check=True)
    assert not FLOAT_LAYERS & set(written.fused())
    assert min(output["sqnr_db"] for output in written.report["outputs"]) > 25
    if interface == "float":
        assert_sound(written)
        source = onnx.load(written.model).graph
        assert (written.graph.input, written.graph.output) == (source.input, source.output)


def test_an_integer_interface_changes_only_the_types(job):
    written = job(residual_classifier(), interface="integer")
    source = onnx.load(written.model).graph
    for port in (*source.input, *source.output):
        port.type.tensor_type.elem_type = TensorProto.UINT8
    assert (written.graph.input, written.graph.output) == (source.input, source.output)
    assert not {"QuantizeLinear", "DequantizeLinear", *FLOAT_LAYERS} & set(written.fused())

    scale, zero = written.operand("stem")
    codes = np.clip(np.rint(written.samples / scale) + zero, 0, 255).astype(np.uint8)
    (got,) = session(written.path).run(None, {"x": codes})
    (want,) = session(written.model).run(None, {"x": written.samples})
    scale, zero = written.parameters(written.producers["fc"])
    measured = sqnr_db(want, (got.astype(int) - zero) * scale)
    assert measured > 25
    assert written.report["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=0.3)


def test_a_chain_of_symmetric_activations_fuses(job):
    net = Network(4, 8, 8)
    grouped(net)
    written = job(net, activations={"symmetric": True})
    assert_sound(written)
    assert not written.report["warnings"]


def test_symmetric_activations_with_two_readers_name_the_option_that_fuses_them(job):
    written = job(residual_classifier(), activations={"symmetric": True})
    assert_faithful(written)
    assert "session.qdqisint8allowed" in written.printed
    assert not FLOAT_LAYERS & set(written.fused(qdqisint8allowed="1"))
    for node in written.graph.node:
        if node.op_type == "QuantizeLinear":
            zero = written.parameters(node)[1]
            assert (zero.dtype, zero) == (np.int8, 0)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.rest = iter(samples)

    def get_next(self):
        return next(({"x": sample[None]} for sample in self.rest), None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_check_judges_a_file_of_another_tool(quantize, job, tmp_path, per_channel, activations):
    written = job(residual_classifier())
    quantization.quantize_static(
        written.model,
        written.path,
        Samples(written.samples),
        per_channel=per_channel,
        reduce_range=True,
        activation_type=quantization.QuantType[activations],
    )
    quantize("check", tmp_path / "job.yaml")
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(written.runtime_sqnr()[0], abs=0.3)
