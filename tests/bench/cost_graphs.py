"""Small seeded graphs for fit_costs.py, each around one kind of operator, in ONNX or TFLite."""

import math
from dataclasses import dataclass

import numpy as np

from networks import Network
from tflite_jobs import Builder
from tflite_layers import window
from tflite_models import SAME, VALID, Fused

MOST_PRODUCTS = 4e7  # so that a run fits between two interrupts


class BadSizeError(Exception):
    pass


@dataclass
class Tensor:
    handle: object
    shape: tuple  # without the batch, and with the channels last

    def __post_init__(self):
        if min(self.shape) < 1 or math.prod(self.shape) > 600_000:
            raise BadSizeError


class Graph:
    """Some layers' names start with "some", so that a rule can give those another scheme."""

    def __init__(self, random):
        self.random, self.products, self.layers = random, 0, []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return round(math.exp(self.random.uniform(math.log(low), math.log(high))))

    def channels(self, most=256):
        step = self.pick(2, 8, 8, 16, 16, 32)
        return -(-self.between(6, most) // step) * step

    def weights(self, *shape, uses=1):
        self.products += uses * math.prod(shape)
        if self.products > MOST_PRODUCTS:
            raise BadSizeError
        return self.random.standard_normal(shape, np.float32) / np.float32(
            math.prod(shape[1:]) ** 0.5
        )

    def name(self):
        self.layers.append(f"{self.pick('some', 'other')}{len(self.layers)}")
        return self.layers[-1]

    def conv(self, x, channels, size=1, stride=1, groups=1, relu=True):
        *sides, inputs = x.shape
        kernel = [size if side > 1 else 1 for side in sides]
        shape = (*(-(-side // stride) for side in sides), channels)
        weights = self.weights(channels, *kernel, inputs // groups, uses=math.prod(shape[:-1]))
        return Tensor(self.convolve(x, weights, shape, stride, groups, relu), shape)


class Onnx(Graph):
    suffix = ".onnx"
    maps = ("Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "Abs", "Relu")

    def start(self, *shape):
        self.net = Network(*self.order(shape))
        self.input_shape = (1, *self.net.shape)
        return Tensor("x", shape)

    def order(self, shape):
        return (shape[-1], *shape[:-1]) if self.convolves else shape

    def convolve(self, x, weights, shape, stride, groups, relu):
        kernel, bias = weights.shape[1:-1], self.weights(len(weights)) / 4
        options = {"strides": [stride] * len(kernel), "pads": [k // 2 for k in kernel] * 2}
        filters = np.moveaxis(weights, -1, 1)
        y = self.net("Conv", x.handle, filters, bias, group=groups, name=self.name(), **options)
        return self.net("Relu", y) if relu else y

    def transposed_conv(self, x, channels, size):
        h, w, c = x.shape
        weights = self.weights(c, channels, size, size, uses=h * w)
        options = {"strides": [2, 2], "pads": [size // 2 - 1] * 4, "name": self.name()}
        return Tensor(
            self.net("ConvTranspose", x.handle, weights, **options), (2 * h, 2 * w, channels)
        )

    def dense(self, x, width):
        weights = self.weights(width, x.shape[-1], uses=math.prod(x.shape[:-1]))
        if len(x.shape) == 1:
            y = self.net("Gemm", x.handle, weights, self.weights(width), transB=1, name=self.name())
        else:
            y = self.net("MatMul", x.handle, weights.T, name=self.name())
        return Tensor(y, (*x.shape[:-1], width))

    def product(self, x, y):
        turned = self.net("Transpose", y.handle, perm=[0, 2, 1])
        return Tensor(self.net("MatMul", x.handle, turned), (x.shape[0], y.shape[0]))

    def recurrent(self, x, width):
        op, gates = self.pick(("LSTM", 4), ("LSTM", 4), ("GRU", 3))
        steps, inputs = x.shape
        sets = [self.weights(gates * width, depth, uses=steps)[None] for depth in (inputs, width)]
        sequence = self.net("Reshape", x.handle, [steps, 1, inputs])
        y = self.net(op, sequence, *sets, hidden_size=width, name=self.name())
        return Tensor(self.net("Reshape", y, [1, steps, width]), (steps, width))

    def lookup(self, x, width):
        ids = self.net("Cast", self.net("Abs", x.handle), to=7)
        return Tensor(self.net("Gather", self.weights(999, width), ids), (*x.shape, width))

    def map(self, op, x):
        return Tensor(self.net(op, x.handle), x.shape)

    def prelu(self, x):
        slopes = self.weights(x.shape[-1], 1, 1) / 4
        return Tensor(self.net("PRelu", x.handle, slopes), x.shape)

    def softmax(self, x):
        return Tensor(self.net("Softmax", x.handle, axis=-1), x.shape)

    def binary(self, op, x, y):
        return Tensor(self.net(op, x.handle, y.handle), x.shape)

    def constant(self, *shape):
        return Tensor(self.net.constant(1 + self.weights(*self.order(shape)) ** 2), shape)

    def pool(self, op, x, size):
        h, w, c = x.shape
        options = {"kernel_shape": [size] * 2, "strides": [2, 2]}
        shape = ((h - size) // 2 + 1, (w - size) // 2 + 1, c)
        return Tensor(self.net(op + "Pool", x.handle, **options), shape)

    def mean(self, x):
        return Tensor(self.net("GlobalAveragePool", x.handle), (1, 1, x.shape[-1]))

    def resize(self, x, mode):
        h, w, c = x.shape
        floors = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        options = floors if mode == "nearest" else {}
        y = self.net("Resize", x.handle, "", [1.0, 1, 2, 2], mode=mode, **options)
        return Tensor(y, (2 * h, 2 * w, c))

    def concat(self, x, y):
        joined = self.net("Concat", x.handle, y.handle, axis=1)
        return Tensor(joined, (*x.shape[:-1], x.shape[-1] + y.shape[-1]))

    def pad(self, x):
        h, w, c = x.shape
        return Tensor(self.net("Pad", x.handle, [0, 0, 1, 1] * 2), (h + 2, w + 2, c))

    def slice(self, x, channels):
        return Tensor(self.net("Slice", x.handle, [0], [channels], [1]), (*x.shape[:-1], channels))

    def shuffle(self, x):
        h, w, c = x.shape
        y = self.net("Reshape", x.handle, [1, 2, c // 2, h, w])
        y = self.net("Transpose", y, perm=[0, 2, 1, 3, 4])
        return Tensor(self.net("Reshape", y, [1, c, h, w]), x.shape)

    def flatten(self, x):
        return Tensor(self.net("Reshape", x.handle, [1, -1]), (math.prod(x.shape),))

    def save(self, path):
        self.net.save(path)


class Tflite(Graph):
    suffix = ".tflite"
    maps = ("LOGISTIC", "TANH", "LEAKY_RELU", "HARD_SWISH", "ABS", "RELU")

    def start(self, *shape):
        shape = (1, *shape) if self.convolves and len(shape) == 2 else shape
        self.net, self.input_shape = Builder(*shape), (1, *shape)
        return Tensor(self.net.x, shape)

    def op(self, op, inputs, shape, *options, **fields):
        inputs = [each.handle if isinstance(each, Tensor) else each for each in inputs]
        return Tensor(self.net(op, inputs, (1, *shape), *options, **fields), shape)

    def convolve(self, x, weights, shape, stride, groups, relu):
        fields = window(
            SAME, (stride, stride), Fused.RELU if relu else Fused.NONE, name=self.name()
        )
        bias = self.weights(shape[-1]) / 4
        if groups < x.shape[-1] or groups == 1:
            return self.op("CONV_2D", [x, weights, bias], shape, "Conv2D", **fields).handle
        operands, fields["depthMultiplier"] = [x, np.swapaxes(weights, 0, 3), bias], 1
        return self.op("DEPTHWISE_CONV_2D", operands, shape, "DepthwiseConv2D", **fields).handle

    def transposed_conv(self, x, channels, size):
        h, w, c = x.shape
        shape, fields = (2 * h, 2 * w, channels), window(SAME, (2, 2), name=self.name())
        operands = [[1, *shape], self.weights(channels, size, size, c, uses=h * w), x]
        return self.op("TRANSPOSE_CONV", operands, shape, "TransposeConv", **fields)

    def dense(self, x, width):
        weights = self.weights(width, x.shape[-1], uses=math.prod(x.shape[:-1]))
        operands, shape = [x, weights, self.weights(width)], (*x.shape[:-1], width)
        fields = {"keepNumDims": len(shape) > 1, "name": self.name()}
        return self.op("FULLY_CONNECTED", operands, shape, "FullyConnected", **fields)

    def product(self, x, y):
        return self.op("BATCH_MATMUL", [x, y], (x.shape[0], y.shape[0]), "BatchMatMul", adjY=True)

    def recurrent(self, x, width):
        steps, inputs = x.shape
        sets = [self.weights(width, depth, uses=steps) for depth in [inputs] * 4 + [width] * 4]
        biases = [self.weights(width) for _ in range(4)]
        states = [self.net.tensor((1, width), isVariable=True) for _ in range(2)]
        operands = [x, *sets, *[-1] * 3, *biases, -1, -1, *states, *[-1] * 4]
        kind = (
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            operands,
            (steps, width),
            "UnidirectionalSequenceLSTM",
        )
        return self.op(*kind, fusedActivationFunction=Fused.TANH)

    def lookup(self, x, width):
        ids = self.net.tensor((1, *x.shape), np.int32)
        self.net.op("CAST", [self.map("ABS", x).handle], ids)
        return self.op("GATHER", [self.weights(999, width), ids], (*x.shape, width), "Gather")

    def map(self, op, x):
        if op == "LEAKY_RELU":
            return self.op(op, [x], x.shape, "LeakyRelu", alpha=0.1)
        return self.op(op, [x], x.shape)

    def prelu(self, x):
        return self.op("PRELU", [x, self.weights(1, 1, x.shape[-1])], x.shape)

    def softmax(self, x):
        return self.op("SOFTMAX", [x], x.shape, "Softmax", beta=1.0)

    def binary(self, op, x, y):
        return self.op(op.upper(), [x, y], x.shape, op)

    def constant(self, *shape):
        return Tensor(self.net.constant(1 + self.weights(*shape) ** 2), shape)

    def pool(self, op, x, size):
        h, w, c = x.shape
        shape = ((h - size) // 2 + 1, (w - size) // 2 + 1, c)
        fields = window(VALID, (2, 2), filterHeight=size, filterWidth=size)
        return self.op(f"{op.upper()}_POOL_2D", [x], shape, "Pool2D", **fields)

    def mean(self, x):
        h, w, c = x.shape
        if self.pick(False, True):
            return self.op("MEAN", [x, [1, 2]], (1, 1, c), "Reducer", keepDims=True)
        fields = window(VALID, filterHeight=h, filterWidth=w)
        return self.op("AVERAGE_POOL_2D", [x], (1, 1, c), "Pool2D", **fields)

    def resize(self, x, mode):
        h, w, c = x.shape
        op, options = {
            "nearest": ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
            "linear": ("RESIZE_BILINEAR", "ResizeBilinear"),
        }[mode]
        return self.op(op, [x, [2 * h, 2 * w]], (2 * h, 2 * w, c), options)

    def concat(self, x, y):
        shape = (*x.shape[:-1], x.shape[-1] + y.shape[-1])
        return self.op("CONCATENATION", [x, y], shape, "Concatenation", axis=-1)

    def pad(self, x):
        h, w, c = x.shape
        return self.op("PAD", [x, [[0, 0], [1, 1], [1, 1], [0, 0]]], (h + 2, w + 2, c))

    def slice(self, x, channels):
        shape = (*x.shape[:-1], channels)
        return self.op("SLICE", [x, [0] * 4, [1, *shape]], shape)

    def shuffle(self, x):
        h, w, c = x.shape
        y = self.op("RESHAPE", [x, [1, h * w, 2, c // 2]], (h * w, 2, c // 2))
        y = self.op("TRANSPOSE", [y, [0, 1, 3, 2]], (h * w, c // 2, 2))
        return self.op("RESHAPE", [y, [1, *x.shape]], x.shape)

    def flatten(self, x):
        return self.op("RESHAPE", [x, [1, math.prod(x.shape)]], (math.prod(x.shape),))

    def save(self, path):
        self.net.finish(path)


def depthwise(g, x):
    return g.conv(x, x.shape[-1], g.pick(3, 3, 3, 3, 5, 5, 7), g.pick(1, 1, 1, 2), x.shape[-1])


def grouped(g, x):
    groups = g.pick(*(n for n in (2, 4, 8) if x.shape[-1] % n == 0))
    return g.conv(x, x.shape[-1], g.pick(1, 3), groups=groups)


def squeeze_and_excite(g, x):
    gate = g.conv(g.conv(g.mean(x), 8), x.shape[-1], relu=False)
    return g.binary("Mul", x, g.map(g.maps[0], gate))


def linear(g, x):
    return g.conv(x, x.shape[-1], relu=False)


def spelled_out_gate(g, x):
    """Several element-wise operators, of which one has no integer kernel."""
    y = linear(g, x)
    gate = g.binary("Add", y, g.constant(1, 1, 1))
    return g.binary("Div", g.binary("Mul", y, g.map(g.maps[-1], gate)), g.constant(1, 1, 1))


def gated(g, x):
    gate = g.map(g.maps[0], linear(g, x))
    return g.binary("Mul", g.binary("Mul", x, gate), gate)


def mapped(index):
    return lambda g, x: g.map(g.maps[index], linear(g, x))


CONVOLUTIONS = [
    lambda g, x: g.conv(x, g.channels(512)),
    lambda g, x: g.conv(x, g.channels(), g.pick(3, 3, 3, 5), g.pick(1, 1, 2)),
    lambda g, x: g.conv(x, g.pick(1, 2, 4, 6, 10), g.pick(1, 3)),
    depthwise,
    lambda g, x: depthwise(g, depthwise(g, x)),
    lambda g, x: g.conv(depthwise(g, x), g.channels()),
    grouped,
]
ON_IMAGES = [
    *CONVOLUTIONS * 2,
    *(mapped(index) for index in range(5)),
    lambda g, x: g.map(g.maps[-1], g.binary("Mul", x, x)),
    lambda g, x: g.transposed_conv(x, g.channels(32), g.pick(2, 4)),
    lambda g, x: g.prelu(linear(g, x)),
    lambda g, x: g.binary("Add", linear(g, x), x),
    lambda g, x: g.binary("Add", g.binary("Add", x, x), x),
    gated,
    lambda g, x: g.binary(g.pick("Add", "Mul"), x, g.constant(1, 1, x.shape[-1])),
    lambda g, x: g.pool("Max", x, g.pick(2, 3)),
    lambda g, x: g.pool("Max", x, g.pick(2, 3)),
    lambda g, x: g.pool("Average", x, g.pick(2, 3)),
    lambda g, x: g.resize(x, "nearest"),
    lambda g, x: g.resize(x, "linear"),
    lambda g, x: g.concat(x, linear(g, x)),
    lambda g, x: g.pool("Max", g.pad(x), 3),
    lambda g, x: g.pad(x),
    lambda g, x: g.concat(g.slice(x, x.shape[-1] // 2), g.slice(x, x.shape[-1] // 2 - 1)),
    lambda g, x: g.shuffle(x),
    squeeze_and_excite,
    spelled_out_gate,
]
ON_ROWS = [
    *[lambda g, x: g.dense(x, g.channels(1024))] * 4,
    lambda g, x: g.map(g.pick(*g.maps), g.dense(x, g.channels())),
    lambda g, x: g.binary(g.pick("Add", "Mul"), x, g.dense(x, x.shape[-1])),
    lambda g, x: g.softmax(x),
]
ON_SEQUENCES = [
    *ON_ROWS,
    lambda g, x: g.product(x, g.dense(x, x.shape[-1])),
    *[lambda g, x: g.recurrent(x, g.channels())] * 2,
]


def repeat(g, block, x):
    for _ in range(g.pick(1, 2, 3, 4)):
        x = block(g, x)
    return x


def on_images(g, turn):
    g.convolves, side = True, g.between(4, 128)
    x = g.start(side, side + g.pick(0, 3, 8), g.pick(1, 3, 3, 8, 16))
    x = g.conv(x, g.channels(), g.pick(1, 3, 3, 5) if x.shape[-1] < 8 else 1, g.pick(1, 2))
    x = repeat(g, ON_IMAGES[turn % len(ON_IMAGES)], x)
    if g.pick(False, False, True):
        return g.softmax(g.dense(g.flatten(g.mean(x)), g.channels()))
    return g.conv(x, g.pick(4, 16, 16), relu=False)


def on_signals(g, turn):
    g.convolves = True
    x = g.conv(g.start(g.between(2, 512), g.channels()), g.channels())
    return repeat(g, CONVOLUTIONS[turn % len(CONVOLUTIONS)], x)


def on_vectors(g, turn):
    g.convolves = False
    x = g.dense(g.start(g.channels(1024)), g.channels(512))
    return g.dense(repeat(g, ON_ROWS[turn % len(ON_ROWS)], x), g.channels())


def on_sequences(g, turn):
    g.convolves, length = False, g.between(2, 256)
    if g.pick(False, False, True):
        x = g.lookup(g.start(length), g.channels())
    else:
        x = g.dense(g.start(length, g.channels()), g.channels())
    return g.dense(repeat(g, ON_SEQUENCES[turn % len(ON_SEQUENCES)], x), 16)


FAMILIES = [*[on_images] * 7, on_signals, on_vectors, on_sequences, on_sequences]


def make(kind, index):
    """Draws sizes until they fit."""
    random = np.random.default_rng(index)
    while True:
        g = kind(random)
        try:
            FAMILIES[index % len(FAMILIES)](g, index // len(FAMILIES) + 5 * (index % len(FAMILIES)))
        except BadSizeError:
            continue
        return g
