"""Random Conv, ConvTranspose, Gemm and MatMul layers against ONNX Runtime, on each instruction set.

Each test puts many independent layers in one model, so that the command starts only a few times.
"""

import numpy as np
import pytest

from random_layers import Layers

LAYERS = 60


def random_conv(layers, transposed=False):
    """Gives the shapes of the input, the weights and the bias, the channel axis, and attributes."""
    rank = layers.pick(1, 2, 2, 2, 3)
    groups, inputs, outputs = layers.pick(
        (1, 3, layers.integers(1, 70)),
        (1, layers.integers(1, 40), layers.integers(1, 70)),
        (layers.integers(2, 4), layers.integers(2, 9), layers.integers(1, 20)),
        (layers.integers(2, 40), 1, layers.pick(1, 1, 2)),
    )
    kernel = layers.integers(1, 5 if rank < 3 else 3, rank)
    attributes = {"group": groups, "strides": layers.integers(1, layers.pick(1, 3), rank)}
    padding = layers.pick("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if padding == "NOTSET":
        attributes["pads"] = layers.integers(0, 2, 2 * rank)
        attributes["dilations"] = layers.integers(1, layers.pick(1, 2), rank)
    else:
        attributes["auto_pad"] = padding
    size = layers.integers(9, 14, rank) if rank < 3 else layers.integers(5, 7, rank)
    if transposed and padding == "NOTSET":
        extra = [layers.integers(0, stride - 1) for stride in attributes["strides"]]
        attributes["output_padding"] = extra
        if layers.pick(False, True):
            axes = zip(size, attributes["strides"], kernel, attributes["dilations"], strict=True)
            full = [(n - 1) * stride + (k - 1) * dilation + 1 for n, stride, k, dilation in axes]
            attributes["output_shape"] = [n - layers.integers(0, min(3, n - 1)) for n in full]
            del attributes["pads"]
    channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    image = [layers.pick(1, 2), groups * inputs, *size]
    return image, channels + kernel, [groups * outputs], int(transposed), attributes


def random_gemm(layers):
    m, k, n = layers.pick(1, 7, 50), layers.integers(1, 300), layers.integers(1, 100)
    flip_a, flip_b = layers.pick(0, 0, 1), layers.pick(0, 1)
    a, b = [k, m] if flip_a else [m, k], [n, k] if flip_b else [k, n]
    return a, b, [n], 1 - flip_b, {"transA": flip_a, "transB": flip_b}


def random_matmul(layers):
    m, k, n = layers.pick(1, 7, 50), layers.integers(1, 300), layers.integers(1, 100)
    stack = layers.pick([], [], [], [3], [2, 1])
    return [*layers.pick([], [3], [2, 3]), m, k], [*stack, k, n], None, None if stack else 1, {}


GEOMETRIES = {
    "Conv": random_conv,
    "ConvTranspose": lambda layers: random_conv(layers, transposed=True),
    "Gemm": random_gemm,
    "MatMul": random_matmul,
}


def add_float_layer(layers, op):
    image, weights, bias, _, attributes = GEOMETRIES[op](layers)
    hold = layers.pick(layers.constant, layers.constant, layers.input)
    inputs = [layers.input(layers.floats(image)), hold(layers.floats(weights))]
    if bias and layers.pick(True, True, False):
        inputs.append(layers.constant(layers.floats(bias)))
    if op == "Gemm":
        attributes |= {"alpha": layers.pick(1.0, 1.0, 0.3), "beta": layers.pick(1.0, 0.7)}
    layers.output(layers.call(op, inputs, **attributes), np.float32)


def add_integer_layer(layers, op):
    image, shape, bias, axis, attributes = GEOMETRIES[op](layers)
    input_scale = np.float32(layers.random.uniform(0.01, 0.03))
    codes = layers.input(layers.codes(image, np.uint8))
    inputs = [layers.dequantize(codes, input_scale, layers.codes((), np.uint8))]

    dtype = layers.pick(np.int8, np.int8, np.uint8)
    channels = (shape[axis],) if axis is not None and layers.pick(True, False) else ()
    scales = np.asarray(layers.random.uniform(0.01, 0.03, channels), np.float32)
    zeros = np.full(channels, layers.integers(100, 150) if dtype == np.uint8 else 0, dtype)
    varies = op == "MatMul" and dtype == np.uint8 and not channels
    codes = (layers.input if varies else layers.constant)(layers.codes(shape, dtype))
    inputs.append(layers.dequantize(codes, scales, zeros, axis=axis or 0))

    gives_codes = op == "Conv" or layers.pick(True, False)
    if bias and gives_codes and layers.pick(True, False):
        inputs.append(layers.constant(layers.floats(bias)))
    elif bias and layers.pick(True, True, False):
        codes = layers.constant(np.array(layers.integers(-9999, 9999, bias), np.int32))
        inputs.append(
            layers.dequantize(codes, input_scale * scales, np.zeros(channels, np.int32), axis=0)
        )
    result = layers.call(op, inputs, **attributes)
    if gives_codes:
        scale, zero = np.float32(layers.random.uniform(0.2, 1)), layers.codes((), np.uint8)
        parameters = [layers.constant(scale), layers.constant(zero)]
        result = layers.call("QuantizeLinear", [result, *parameters])
    layers.output(result, np.uint8 if gives_codes else np.float32)


def results(quantize, folder, add_layer, op):
    layers = Layers(seed=list(GEOMETRIES).index(op))
    for _ in range(LAYERS):
        add_layer(layers, op)
    return layers.compare(quantize, folder)


@pytest.mark.parametrize("op", GEOMETRIES)
def test_float_layers_match(quantize, tmp_path, op):
    for label, ours, theirs in results(quantize, tmp_path, add_float_layer, op):
        assert ours.shape == theirs.shape, label
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4, err_msg=label)


@pytest.mark.parametrize("op", ["Conv", "Gemm", "MatMul"])
def test_integer_layers_match_bit_for_bit(quantize, tmp_path, op):
    for label, ours, theirs in results(quantize, tmp_path, add_integer_layer, op):
        np.testing.assert_array_equal(ours, theirs, err_msg=label, strict=True)
