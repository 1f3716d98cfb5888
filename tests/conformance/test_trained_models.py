"""Models from quantization-aware training keep what they learned. The stock runtimes judge."""

import json
from functools import partial

import numpy as np
import onnx
import pytest

from networks import Network, count_ops, run_job, session, sqnr_db
from tflite_jobs import Builder, run_tflite_job
from tflite_models import operator_names, run_litert, run_ours

FLOAT_LAYERS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul", "MatMulNBits"}


@pytest.fixture
def job(quantize, tmp_path):
    return partial(run_job, quantize, tmp_path)


def pair(net, x, scale, zero=0, dtype=np.uint8, top=None, **axis):
    """With `top`, the codes are clipped, as PyTorch exports its 7-bit activations."""
    parameters = np.float32(scale), np.full(np.shape(scale), zero, dtype)
    codes = net("QuantizeLinear", x, *parameters, **axis)
    codes = net("Clip", codes, "", dtype(top)) if top else codes
    return net("DequantizeLinear", codes, *parameters, **axis)


def channel_scales(weights, largest=127):
    """Training has clipped the weights a little."""
    return 0.9 * np.abs(weights).reshape(len(weights), -1).max(1) / np.float32(largest)


def trained(net, *shape):
    weights = net.normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))
    scales = channel_scales(weights)
    return pair(net, weights, scales, 0, np.int8, axis=0), scales


def conv(net, x, inputs, outputs, name):
    weights, scales = trained(net, outputs, inputs, 3, 3)
    return net("Conv", x, weights, net.normal(outputs) / 4, pads=[1] * 4, name=name), scales


def pytorch_classifier(top=None):
    """Its ranges are tighter than the samples', so that calibration would choose others."""
    net, step = Network(3, 8, 8), 2 if top else 1
    x = pair(net, "x", 0.016 * step, 128 // step, top=top)
    stem, scales = conv(net, x, 3, 8, "stem")
    stem = pair(net, net("Relu", stem), 0.007 * step, top=top)
    branch = pair(net, conv(net, stem, 8, 8, "branch")[0], 0.011 * step, 120 // step, top=top)
    joined = pair(net, net("Relu", net("Add", branch, stem, name="add")), 0.009 * step, top=top)
    flat = net("Flatten", net("MaxPool", joined, kernel_shape=[2, 2], strides=[2, 2]))
    scores = net("Gemm", flat, trained(net, 10, 128)[0], net.normal(10), transB=1, name="fc")
    pair(net, scores, 0.04 * step, 128 // step, top=top)
    return net, scales


def as_trained(written):
    """The outputs of the model with its pairs computed in float, and those of the written file."""
    feed = {"x": written.samples}
    want = session(written.model, disable_quant_qdq="1").run(None, feed)
    return want, session(written.path).run(None, feed)


def assert_as_trained(written, least_db=45):
    onnx.checker.check_model(written.path, full_check=True)
    for want, got, reported in zip(*as_trained(written), written.report["outputs"], strict=True):
        assert min(sqnr_db(want, got), reported["sqnr_db"]) > least_db
    assert not FLOAT_LAYERS & set(written.fused())
    assert all(each.dtype.kind != "f" for each in written.constants.values() if each.ndim > 1)


@pytest.mark.parametrize("effort", ["fast", "standard"])
@pytest.mark.parametrize("top", [None, 127])
def test_a_pytorch_export_keeps_its_scales_and_runs_on_integers(job, top, effort):
    net, scales = pytorch_classifier(top)
    written = job(net, effort=effort)
    assert_as_trained(written, 36)
    step = 2 if top else 1
    assert written.operand("stem") == [np.float32(0.016 * step), 128 // step]
    assert written.result("stem") == [np.float32(0.007 * step), 0]
    assert written.result("add")[0] == written.operand("fc")[0] == np.float32(0.009 * step)
    codes, written_scales, zeros = written.operand("stem", 1)
    weights = next(each for each in net.constants.values() if each.shape == (8, 3, 3, 3))
    want = np.clip(np.rint(weights / scales[:, None, None, None]), -128, 127)
    assert np.array_equal(written_scales, scales)
    assert np.array_equal(codes.astype(int) - zeros[0], want)
    assert written.operand("stem", 2)[0].dtype == np.int32


def test_weights_are_unsigned_only_against_saturation(job):
    written = job(pytorch_classifier()[0])
    assert written.operand("stem", 1)[0].dtype == np.uint8
    assert "stored as uint8" in written.printed
    written = job(pytorch_classifier()[0], saturation="allow")
    assert written.operand("stem", 1)[0].dtype == np.int8


def test_no_samples_are_needed(quantize, job, tmp_path):
    calibrated = job(pytorch_classifier()[0])
    quantize("run", calibrated.model, "--output", tmp_path / "alone.onnx")
    assert (tmp_path / "alone.onnx").read_bytes() == calibrated.path.read_bytes()


def test_without_samples_a_mean_takes_the_type_of_its_values(quantize, job):
    net = Network(4, 6, 6)
    flat = net("Flatten", net("GlobalAveragePool", pair(net, "x", 0.01, 128)))
    pair(net, net("Gemm", flat, trained(net, 8, 4)[0], transB=1), 0.005, 128)
    written = job(net)
    quantize("run", written.model, "--output", written.path)
    assert written.fused()["QGemm"] == 1
    assert written.runtime_sqnr()[0] > 25


def test_an_integer_interface_has_the_learned_types(job):
    written = job(pytorch_classifier()[0], interface="integer")
    assert not {"QuantizeLinear", "DequantizeLinear", *FLOAT_LAYERS} & set(written.fused())
    assert written.operand("stem") == [np.float32(0.016), 128]
    assert written.report["outputs"][0]["sqnr_db"] > 40


def test_a_batch_norm_folds_into_the_learned_scales(job):
    net = Network(3, 6, 6)
    y, scales = conv(net, pair(net, "x", 0.02, 0, np.int8), 3, 4, "conv")
    gains = np.float32([2, -0.5, 1, 0])
    y = net("BatchNormalization", y, gains, net.normal(4), net.normal(4), np.ones(4), epsilon=0.0)
    pair(net, net("Relu", y), 0.03, 0, np.int8)
    written = job(net)
    assert_as_trained(written, 40)
    assert written.operand("conv", 1)[1][:3] == pytest.approx(np.abs(scales * gains)[:3])


def test_a_tf2onnx_export_keeps_its_zero_points_and_transposes(job):
    net = Network(6, 6, 3)
    weights = pair(net, net.normal(3, 3, 3, 5) / 6 + 0.1, 0.004, 100)
    x = net("Transpose", pair(net, "x", 0.02, 110), perm=[0, 3, 1, 2])
    y = net("Conv", x, net("Transpose", weights, perm=[3, 2, 0, 1]), net.normal(5), name="conv")
    pair(net, net("Transpose", y, perm=[0, 2, 3, 1]), 0.03, 140)
    written = job(net)
    assert_as_trained(written, 40)
    assert written.operand("conv", 1)[1] == np.float32(0.004)
    assert written.result("conv") == [np.float32(0.03), 140]


def test_what_training_left_alone_is_calibrated(job):
    net = Network(4, 6, 6)
    stem = net("Relu", net.conv("x", 4, 4, name="plain"))
    first = conv(net, pair(net, stem, 0.01, 0, np.int8), 4, 4, "first")[0]
    second = conv(net, pair(net, stem, 0.02, 0, np.int8), 4, 4, "second")[0]
    joined = pair(net, net("Add", net("Add", first, second), stem), 0.03, 0, np.int8)
    net("MatMul", joined, net("Transpose", trained(net, 5, 6)[0]), name="last")
    written = job(net)
    assert_as_trained(written, 28)
    scales = [written.operand(name)[0] for name in ("first", "second", "last")]
    assert scales == [np.float32(0.01), np.float32(0.02), np.float32(0.03)]


def test_a_weight_with_a_pair_for_each_use_is_stored_once(job):
    net, y = Network(4, 6, 6), "x"
    weights = net.normal(4, 4, 3, 3) / 6
    for _ in range(2):
        rounded = pair(net, weights, channel_scales(weights), 0, np.int8, axis=0)
        y = net("Conv", pair(net, y, 0.03, 128), rounded, pads=[1] * 4)
    written = job(net)
    assert_as_trained(written, 30)
    assert sum(each.ndim == 4 for each in written.constants.values()) == 1


def test_a_dead_filter_keeps_its_bias(job):
    net = Network(3, 4, 4)
    weights = net.normal(2, 3, 1, 1) * np.float32([[[[1]]], [[[0]]]])
    rounded = pair(net, weights, [0.02, 1e-12], 0, np.int8, axis=0)
    pair(net, net("Conv", pair(net, "x", 0.03, 128), rounded, [0.0, 3.0]), 0.05, 128)
    assert as_trained(job(net))[1][0][:, 1] == pytest.approx(3)


@pytest.mark.parametrize(("largest", "kept"), [(7, True), (127, False)])
def test_int4_keeps_a_grid_that_fits_and_says_so_of_another(job, largest, kept):
    net = Network(4, 6, 6)
    weights = net.normal(4, 4, 3, 3) / 6
    scales = channel_scales(weights, largest) / np.float32(0.9)
    rounded = pair(net, weights, scales, 0, np.int8, axis=0)
    pair(net, net("Conv", pair(net, "x", 0.03, 128), rounded), 0.03, 128)
    written = job(net, weights={"type": "int4"})
    assert written.layers[net.nodes[-3].name]["weights"].startswith("int4")
    assert ("rounded anew" not in written.printed) == kept
    assert_as_trained(written, 60 if kept else 15)


@pytest.mark.parametrize("activations", ["float", "dynamic", "int16"])
def test_other_schemes_still_cut_off_where_training_did(job, activations):
    written = job(pytorch_classifier()[0], activations={"type": activations})
    (want,), (got,) = as_trained(written)
    assert sqnr_db(want, got) > 30
    assert count_ops(written.graph)["QuantizeLinear"] >= 5


def fake_quantized(bits=8, symmetric=True):
    net = Builder(8, 8, 3)

    def rounded(*shape):
        weights = net.normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))
        top = float(np.abs(weights).max())
        low = -top * 128 / 127 if symmetric else -top / 2
        return net.fake_quant(net.constant(weights), low, top)

    y = net.conv(net.fake_quant(net.x, -2, 2, bits), rounded(6, 3, 3, 3), relu=True, name="conv")
    y = net.conv(net.fake_quant(y, 0, 1.5, bits), rounded(4, 3, 3, 6))
    y = net.reshape(net.fake_quant(y, -1, 2, bits), 256)
    net.fake_quant(net.dense(y, rounded(10, 256)), -4, 4, bits)
    return net


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_infer_rounds_as_fake_quant_does(quantize, tmp_path, bits):
    net = Builder(500)
    net.fake_quant(net.x, -0.7, 1.9, bits)
    path, feed = net.finish(tmp_path / "m.tflite"), {"x": net.normal(1, 500)}
    (want,), (got,) = (
        run_litert(path, feed).values(),
        run_ours(quantize, path, feed, tmp_path).values(),
    )
    assert np.mean(np.abs(want - got) < 1e-6) > 0.98


@pytest.mark.parametrize("target", ["litert", "litert-reference", "litert-micro"])
def test_fake_quant_becomes_integer_operators_with_its_ranges(quantize, tmp_path, target):
    net = fake_quantized()
    written = run_tflite_job(quantize, tmp_path, net, target=target)
    assert operator_names(written.file) == [
        *("QUANTIZE", "CONV_2D", "CONV_2D", "RESHAPE", "FULLY_CONNECTED", "DEQUANTIZE")
    ]
    assert min(written.runtime_sqnr(), written.report["outputs"][0]["sqnr_db"]) > 36
    image, weights, _ = written.operands(1)
    assert (image.scale, written.operands(2)[0].scale) == pytest.approx((4 / 255, 1.5 / 255))
    learned = next(each for each in net.arrays.values() if each.shape == (6, 3, 3, 3))
    assert weights.scale == pytest.approx(np.abs(learned).max() / 127)
    assert "rounded anew" not in json.dumps(written.report)


def test_narrow_weights_are_kept_though_litert_cannot_run_their_fake_quant(quantize, tmp_path):
    net = Builder(16)
    weights = net.normal(4, 16)
    rounded = net.fake_quant(net.constant(weights), -1.27, 1.27, narrow=True)
    net.fake_quant(net.dense(net.fake_quant(net.x, -3, 3), rounded), -9, 9)
    file = run_tflite_job(quantize, tmp_path, net).file
    graph = file.subgraphs[0]
    codes = file.buffers[graph.tensors[graph.operators[1].inputs[1]].buffer].data.view(np.int8)
    assert np.array_equal(codes, np.clip(np.rint(weights * 100), -127, 127).ravel())


def test_grids_that_litert_lacks_keep_their_ranges(quantize, tmp_path):
    written = run_tflite_job(quantize, tmp_path, fake_quantized(7, symmetric=False))
    assert "rounded anew" in written.printed
    assert written.operands(2)[0].scale == pytest.approx(1.5 / 255)
    assert written.runtime_sqnr() > 25
    assert written.report["outputs"][0]["sqnr_db"] == pytest.approx(written.runtime_sqnr(), abs=1)
