"""Operators that take codes, against ONNX Runtime, on each instruction set."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from random_layers import Layers


def scales(layers, shape):
    return np.asarray(layers.random.uniform(0.01, 0.03, shape), np.float32)


def nibbles(layers, shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return layers.random.integers(limits.min, limits.max + 1, shape).astype(dtype)


def add_block_product(layers, bits, level):
    block = layers.pick(16, 32, 32, 64, 128, 256)
    k, n = layers.pick(2 * block, layers.integers(1, 600)), layers.integers(1, 140)
    rows = layers.pick([1], [7], [2, 5], [1, 270])
    blocks = -(-k // block)
    codes = layers.codes((n, blocks, block * bits // 8), np.uint8)
    zeros = layers.codes((n, -(-blocks * bits // 8)), np.uint8)
    if bits == 4 and layers.integers(0, 5) == 0:
        zeros = layers.floats((n, blocks)) + 8
    inputs = [
        layers.input(layers.floats([*rows, k])),
        layers.constant(codes),
        layers.constant(scales(layers, (n, blocks)) / 2 ** (bits - 4)),
        layers.constant(zeros) if layers.pick(True, False) else "",
        "",
        layers.constant(layers.floats(n)) if layers.pick(True, False) else "",
    ]
    if layers.integers(0, 4) == 0:  # as when a table also serves a gather
        table = layers.constant(codes.reshape(n, -1))
        inputs[1] = layers.call("Reshape", [table, layers.constant(np.array(codes.shape))])
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level}
    layers.output(layers.call("com.microsoft.MatMulNBits", inputs, **attributes), np.float32)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("bits", [4, 8])
def test_block_products_match(quantize, tmp_path, bits, level):
    """Rounding the input otherwise than ONNX Runtime would leave errors of about 1e-2."""
    layers = Layers(seed=bits + level)
    for _ in range(30):
        add_block_product(layers, bits, level)
    for label, ours, theirs in layers.compare(quantize, tmp_path):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-5, err_msg=label, strict=True)


def add_block_gather(layers):
    block, kind = layers.pick(16, 32), layers.pick(ml_dtypes.int4, ml_dtypes.uint4, 4, 8)
    shape = layers.pick([9, 2 * layers.integers(1, 50)], [5, 35, 2 * layers.integers(1, 30)])
    in_bytes = kind in (4, 8)
    axis = len(shape) - 1 if in_bytes else layers.integers(0, len(shape) - 1)
    gather_axis = 0 if in_bytes else layers.integers(0, len(shape) - 1)
    grid = [-(-n // block) if i == axis else n for i, n in enumerate(shape)]

    def codes(dims):
        if in_bytes:
            return layers.codes([*dims[:-1], -(-dims[-1] * kind // 8)], np.uint8)
        return nibbles(layers, dims, kind)

    extent = shape[gather_axis]
    indices = layers.random.integers(-extent, extent, layers.pick((4,), (2, 3)))
    inputs = [
        layers.constant(codes(shape)),
        layers.input(indices.astype(layers.pick(np.int32, np.int64))),
        layers.constant(scales(layers, grid)),
        layers.constant(codes(grid)) if layers.pick(True, False) else "",
    ]
    attributes = {"gather_axis": gather_axis, "quantize_axis": axis, "block_size": block}
    attributes["bits"] = kind if in_bytes else 4
    result = layers.call("com.microsoft.GatherBlockQuantized", inputs, **attributes)
    layers.output(result, np.float32)


def add_integer_product(layers):
    m, k, n = layers.pick(1, 7, 50), layers.integers(1, 300), layers.integers(1, 100)
    stack = layers.pick([], [], [3], [2, 1])
    left = layers.pick(np.uint8, np.int8)
    # uint8 times int8 would saturate in ONNX Runtime on some CPUs.
    inputs = [
        layers.input(layers.codes([*layers.pick([], [3], [2, 3]), m, k], left)),
        layers.pick(layers.constant, layers.input)(layers.codes([*stack, k, n], left)),
        layers.input(layers.codes((), left)) if layers.pick(True, True, False) else "",
        layers.constant(layers.codes(() if stack else layers.pick((), n), left)),
    ]
    layers.output(layers.call("MatMulInteger", inputs), np.int32)


def add_linear_product(layers):
    m, k, n = layers.pick(1, 7, 50), layers.integers(1, 300), layers.integers(1, 100)
    operands = [layers.codes([2, m, k], np.uint8), layers.codes([k, n], np.uint8)]
    layers.output(layers.call("QLinearMatMul", linear_inputs(layers, *operands, n)), np.uint8)


def linear_inputs(layers, codes, weights, channels):
    channels = layers.pick((), channels)
    rest = [scales(layers, ()), layers.codes((), codes.dtype), weights, scales(layers, channels)]
    rest.append(np.full(channels, 120 if weights.dtype == np.uint8 else 0, weights.dtype))
    rest += [np.asarray(scales(layers, ()) * 40), layers.codes((), codes.dtype)]
    return [layers.input(codes), *map(layers.constant, rest)]


def add_integer_conv(layers):
    rank, groups = layers.pick(1, 2, 2, 3), layers.pick(1, 1, 3)
    inputs, outputs = layers.integers(1, 9), groups * layers.integers(1, 30)
    dtype = layers.pick(np.uint8, np.int8)
    image = layers.codes([2, groups * inputs, *layers.integers(5, 8, rank)], dtype)
    weights = layers.codes([outputs, inputs, *layers.integers(1, 3, rank)], dtype) // 2
    attributes = {name: layers.integers(1, 2, rank) for name in ("strides", "dilations")}
    attributes |= {"group": groups, "pads": layers.integers(0, 2, 2 * rank)}
    if layers.pick(True, False):
        operands = linear_inputs(layers, image, weights, outputs)
        operands.append(layers.constant(np.array(layers.integers(-999, 999, outputs), np.int32)))
        layers.output(layers.call("QLinearConv", operands, **attributes), dtype)
    else:
        operands = [layers.input(image), layers.pick(layers.constant, layers.input)(weights)]
        operands += [
            layers.input(layers.codes((), dtype)),
            layers.constant(layers.codes((), dtype)),
        ]
        layers.output(layers.call("ConvInteger", operands, **attributes), np.int32)


def add_dynamic_product(layers):
    k, n = layers.integers(1, 300), layers.integers(1, 100)
    x = layers.input(layers.floats([2, 9, k]) + 0.3)
    codes, scale, zero = layers.call_for(3, "DynamicQuantizeLinear", [x])
    weights = layers.constant(layers.codes([k, n], np.int8) // 2)
    sums = layers.call("MatMulInteger", [codes, weights, zero])
    both = layers.call("Mul", [scale, layers.constant(scales(layers, n))])
    reals = layers.call("Mul", [layers.call("Cast", [sums], to=TensorProto.FLOAT), both])
    layers.output(reals, np.float32)


def add_conversion(layers):
    dtype = layers.pick(np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4)
    shape = layers.pick([3, 1031], [37, 5, 7], [2, 35, 3, 9])
    axis, block = layers.integers(0, len(shape) - 1), layers.pick(0, 0, 3, 16)
    grid = [-(-n // block) if i == axis else n for i, n in enumerate(shape)] if block else None
    grid = grid or layers.pick([], [shape[axis]])
    steps = 2 ** ml_dtypes.iinfo(dtype).bits
    parameters = [scales(layers, grid) * 50 / steps, nibbles(layers, grid, dtype)]
    parameters = [layers.constant(np.asarray(array)) for array in parameters]
    attributes = {"axis": axis, "block_size": block}
    x = layers.input(layers.floats(shape))
    codes = layers.call("QuantizeLinear", [x, *parameters], **attributes)
    layers.output(layers.call("DequantizeLinear", [codes, *parameters], **attributes), np.float32)


@pytest.mark.parametrize(
    "add",
    [
        add_block_gather,
        add_integer_product,
        add_linear_product,
        add_integer_conv,
        add_dynamic_product,
        add_conversion,
    ],
)
def test_results_match_bit_for_bit(quantize, tmp_path, add):
    layers = Layers(seed=0, opset=21)
    for _ in range(50):
        add(layers)
    for label, ours, theirs in layers.compare(quantize, tmp_path):
        np.testing.assert_array_equal(ours, theirs, err_msg=label, strict=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"bits": 2}, "weights of 2 bits are not supported"),
        ({"block_size": 48}, "block_size 48 is not a power of two from 16 to 256"),
        ({"N": 5}, "input 1 has shape [4, 1, 16], but needs 80 elements"),
        ({"K": 30}, "an input of shape [1, 32] does not end in K, which is 30"),
        ({"K": 2**62}, "no possible size"),
    ],
)
def test_a_wrong_block_product_is_refused(quantize, tmp_path, change, words):
    layers = Layers(seed=0)
    weights = [layers.codes((4, 1, 16), np.uint8), scales(layers, (4, 1))]
    inputs = [layers.input(layers.floats((1, 32))), *map(layers.constant, weights)]
    attributes = {"K": 32, "N": 4, "bits": 4, "block_size": 32} | change
    layers.output(layers.call("com.microsoft.MatMulNBits", inputs, **attributes), np.float32)
    assert words in layers.refusal(quantize, tmp_path)
