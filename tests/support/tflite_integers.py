"""Seeded random integer operators, to be put side by side in one TFLite model."""

import numpy as np

from tflite_models import SAME, VALID, Fused, Model

CASES = {}
IMAGE = (1, 13, 11, 24)
CLAMPS = [Fused.NONE, Fused.RELU, Fused.RELU6, Fused.RELU_N1_TO_1]


class RandomModel(Model):
    """Its activations are of `dtype`, and its weights of `weight_type`."""

    def __init__(self, seed, dtype=np.int8, weight_type=np.int8):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.dtype, self.weight_type = dtype, weight_type

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def coding(self, span=8, dtype=None):
        """Fields for a tensor whose codes cover about `span`."""
        dtype = dtype or self.dtype
        scale = np.float32(span * self.random.uniform(0.5, 2) / 2 ** np.iinfo(dtype).bits)
        zero = 0 if dtype == np.int16 else self.random.integers(-100, 100)
        return {"dtype": dtype, "scale": scale, "zero": zero}

    def fixed(self, scale, zero):
        wide = self.dtype == np.int16
        return {
            "dtype": self.dtype,
            "scale": 2**-15 if wide else scale,
            "zero": 0 if wide else zero,
        }

    def codes(self, shape, coding):
        limits = np.iinfo(coding["dtype"])
        return self.constant(self.random.integers(limits.min, limits.max, shape), **coding)

    def weights(self, shape, axis, input_scale, per_channel=True):
        """Weights, and the bias that goes with them."""
        most = 7 if self.weight_type == "int4" else 127
        channels, depth = shape[axis], np.prod(shape) / shape[axis]
        scales = self.random.uniform(0.3, 1, channels if per_channel else 1) / most / depth**0.5
        codes = self.random.integers(-most, most, shape, endpoint=True)
        weights = self.constant(codes, self.weight_type, scale=scales, axis=axis)
        if input_scale is None:
            return weights, self.constant(self.random.normal(size=channels), np.float32)
        scales = np.float32(scales) * input_scale
        bias_type = np.int64 if self.dtype == np.int16 else np.int32
        bias = np.round(self.random.normal(size=channels) / scales)
        return weights, self.constant(bias, bias_type, scale=scales)

    def layer_ends(self, input_shape, output_shape):
        """A layer's input, that input's scale, and its output. All float for dynamic range."""
        if self.dtype == np.float32:
            return self.input(input_shape), None, self.tensor(output_shape)
        given = self.coding()
        x = self.input(input_shape, **given)
        return x, given["scale"], self.tensor(output_shape, **self.coding())

    def clamp(self):
        return {"fusedActivationFunction": self.pick(*CLAMPS)}

    def window(self, kernel, channels, strides=None):
        """Options for a window over IMAGE, and the shape of its result."""
        padding, strides = self.pick(SAME, VALID), strides or (self.pick(1, 2), self.pick(1, 2))
        sizes = [
            -((length - (padding == VALID) * (taps - 1)) // -stride)
            for length, taps, stride in zip(IMAGE[1:3], kernel, strides, strict=True)
        ]
        options = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
        return options | self.clamp(), (1, *sizes, channels)


def build(name, path, copies=6, **types):
    model = RandomModel(list(name.encode()), **types)
    return model.save(path, *(CASES[name](model) for _ in range(copies)))


def case(function):
    CASES[function.__name__] = function
    return function


def convolution(m, kernel, **fixed):
    channels = m.pick(5, 40, 70)
    options, shape = m.window(kernel, channels, **fixed)
    x, scale, y = m.layer_ends(IMAGE, shape)
    operands = m.weights((channels, *kernel, IMAGE[3]), 0, scale, m.pick(True, True, False))
    return m.op("CONV_2D", [x, *operands], y, "Conv2D", **options)


CASES["conv"] = lambda m: convolution(m, (m.pick(1, 3), m.pick(1, 2, 3)))
CASES["pointwise"] = lambda m: convolution(m, (1, 1), strides=(1, 1))


@case
def depthwise(m):
    kernel, multiplier = (m.pick(3, 5), 3), m.pick(1, 2)
    options, shape = m.window(kernel, IMAGE[3] * multiplier)
    x, scale, y = m.layer_ends(IMAGE, shape)
    operands = [x, *m.weights((1, *kernel, shape[3]), 3, scale)]
    options["depthMultiplier"] = multiplier
    return m.op("DEPTHWISE_CONV_2D", operands, y, "DepthwiseConv2D", **options)


@case
def transpose_conv(m):
    shape = (1, 2 * IMAGE[1], 2 * IMAGE[2], m.pick(3, 20))
    x, scale, y = m.layer_ends(IMAGE, shape)
    weights, bias = m.weights((shape[3], m.pick(2, 3), m.pick(3, 4), IMAGE[3]), 0, scale)
    options = {"padding": SAME, "strideH": 2, "strideW": 2} | m.clamp()
    operands = [m.constant(shape), weights, x, bias]
    return m.op("TRANSPOSE_CONV", operands, y, "TransposeConv", **options)


def fully_connected(per_channel):
    def make(m):
        depth, units = m.pick(6, 64, 1100), m.pick(30, 96)
        x, scale, y = m.layer_ends((90, depth), (90, units))
        operands = [x, *m.weights((units, depth), 0, scale, per_channel)]
        options = {"asymmetricQuantizeInputs": scale is None and m.pick(False, True)} | m.clamp()
        return m.op("FULLY_CONNECTED", operands, y, "FullyConnected", **options)

    return make


CASES["fully_connected"] = fully_connected(True)
CASES["fully_connected_per_tensor"] = fully_connected(False)


@case
def batch_matmul(m):
    left, right = m.coding(), m.coding(1) | {"zero": 0}
    operands = [m.input((2, 60, 20), **left), m.input((2, 20, 50), **right)]
    return m.op("BATCH_MATMUL", operands, m.tensor((2, 60, 50), **m.coding(16)), "BatchMatMul")


def pair(op):
    def make(m):
        shape, coding = m.pick(IMAGE, IMAGE, IMAGE[3:], (1, 13, 1, 1)), m.coding(m.pick(1, 8))
        other = m.input(shape, **coding) if shape == IMAGE else m.codes(shape, coding)
        operands = [m.input(IMAGE, **m.coding()), other][:: m.pick(1, -1)]
        options = m.clamp() | ({} if op == "MUL" else {"potScaleInt16": False})
        return m.op(op, operands, m.tensor(IMAGE, **m.coding(12)), op.title(), **options)

    return make


def reduction(op, span):
    def make(m):
        axes, keeps = m.pick([1, 2], [3], [1], [2]), m.pick(True, False)
        shape = np.ones(IMAGE).sum(tuple(axes), keepdims=keeps).shape
        operands = [m.input(IMAGE, **m.coding()), m.constant(axes)]
        return m.op(op, operands, m.tensor(shape, **m.coding(span)), "Reducer", keepDims=keeps)

    return make


def pool(op):
    def make(m):
        kernel, coding = m.pick((2, 2), (3, 4), IMAGE[1:3]), m.coding()
        options, shape = m.window(kernel, IMAGE[3])
        options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
        return m.op(op, [m.input(IMAGE, **coding)], m.tensor(shape, **coding), "Pool2D", **options)

    return make


def function(op, fixed=None, options=None, **fields):
    def make(m):
        x = m.input((200, 10), **m.coding(m.pick(2, 8, 30)))
        y = m.tensor((200, 10), **(m.fixed(*fixed) if fixed else m.coding()))
        return m.op(op, [x], y, options, **fields)

    return make


def resize(op, table):
    def make(m):
        size, coding = m.random.integers(1, 40, 2).tolist(), m.coding()
        flags = m.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
        operands = [m.input(IMAGE, **coding), m.constant(size)]
        return m.op(op, operands, m.tensor((1, *size, IMAGE[3]), **coding), table, **flags)

    return make


CASES |= {op.lower(): pair(op) for op in ("ADD", "SUB", "MUL")}
CASES |= {op.lower(): function(op) for op in ("RELU", "RELU6", "HARD_SWISH")}
CASES |= {
    "mean": reduction("MEAN", 4),
    "sum": reduction("SUM", 100),
    "average_pool": pool("AVERAGE_POOL_2D"),
    "max_pool": pool("MAX_POOL_2D"),
    "softmax": function("SOFTMAX", (1 / 256, -128), "Softmax", beta=1.0),
    "logistic": function("LOGISTIC", (1 / 256, -128)),
    "tanh": function("TANH", (1 / 128, 0)),
    "leaky_relu": function("LEAKY_RELU", None, "LeakyRelu", alpha=0.2),
    "requantize": function("QUANTIZE"),
    "resize_bilinear": resize("RESIZE_BILINEAR", "ResizeBilinear"),
    "resize_nearest": resize("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
}


@case
def prelu(m):
    operands = [m.input(IMAGE, **m.coding()), m.codes((1, 1, IMAGE[3]), m.coding(1))]
    return m.op("PRELU", operands, m.tensor(IMAGE, **m.coding()))


@case
def concatenation(m):
    coding = m.coding()
    parts = [m.input((2, 5, 3), **coding), m.codes((2, 5, 4), coding)]
    return m.op("CONCATENATION", parts, m.tensor((2, 5, 7), **coding), "Concatenation", axis=2)


@case
def pad(m):
    coding = m.coding()
    operands = [m.input((1, 3, 4, 2), **coding), m.constant([[0, 0], [1, 2], [0, 1], [0, 0]])]
    return m.op("PAD", operands, m.tensor((1, 6, 5, 2), **coding))


@case
def quantize(m):
    """The input is rounded to half steps first, where the runtimes part."""
    coding = m.coding()
    steps = m.op(
        "FLOOR",
        [m.op("MUL", [m.input(IMAGE), m.constant(40.0)], m.tensor(IMAGE), "Mul")],
        m.tensor(IMAGE),
    )
    ties = m.op("MUL", [steps, m.constant(coding["scale"] / 2, np.float32)], m.tensor(IMAGE), "Mul")
    return m.op("QUANTIZE", [ties], m.tensor(IMAGE, **coding))


@case
def dequantize(m):
    return m.op("DEQUANTIZE", [m.input(IMAGE, **m.coding())], m.tensor(IMAGE))


@case
def change_of_width(m):
    other = np.int8 if m.dtype == np.int16 else np.int16
    return m.op("QUANTIZE", [m.input(IMAGE, **m.coding())], m.tensor(IMAGE, **m.coding(8, other)))
