"""Small float TFLite models, one for each way of lowering an operator."""

import numpy as np

from tflite_models import SAME, VALID, Fused, Model, schema

CASES = {}
IMAGE = (1, 7, 6, 4)


def build(name, path):
    model = Model()
    outputs = CASES[name](model)
    return model.save(path, *(outputs if isinstance(outputs, list) else [outputs]))


def case(function):
    CASES[function.__name__] = function
    return function


def weights(m, *shape, dtype=np.float32):
    random = np.random.default_rng(len(m.graph.tensors))
    return m.constant((random.normal(size=shape) / 2).astype(dtype))


def single(name, op, shapes, result, options=None, extra=(), dtype=np.float32, **fields):
    """One operator on inputs of `shapes` and then on the constants in `extra`."""

    def make(m):
        inputs = [m.input(shape) for shape in shapes] + [m.constant(value) for value in extra]
        return m.op(op, inputs, m.tensor(result, dtype), options, **fields)

    CASES[name] = make


def window(padding=SAME, strides=(1, 1), fused=Fused.NONE, **more):
    return {
        "padding": padding,
        "strideH": strides[0],
        "strideW": strides[1],
        "fusedActivationFunction": fused,
    } | more


def conv(m, x, result, filter_shape, **options):
    operands = [x, weights(m, *filter_shape), weights(m, filter_shape[0])]
    return m.op("CONV_2D", operands, m.tensor(result), "Conv2D", **window(**options))


def dense(m, x, result, depth, **options):
    operands = [x, weights(m, result[-1], depth), weights(m, result[-1])]
    return m.op("FULLY_CONNECTED", operands, m.tensor(result), "FullyConnected", **options)


UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1
RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH"""
for op in UNARY.split():
    single(op.lower(), op, [(2, 9)], (2, 9))
for op in ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"]:
    single(op.lower(), op, [IMAGE, (4,)], IMAGE)
for op in ["ADD", "DIV", "MUL", "SUB"]:
    single(op.lower(), op, [IMAGE, (6, 1)], IMAGE, op.title(), fusedActivationFunction=Fused.RELU6)
for op in ["EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"]:
    single(op.lower(), op, [(2, 9), (9,)], (2, 9), dtype=bool)
for op in ["MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"]:
    single(op.lower(), op, [IMAGE], (1, 6), "Reducer", [[1, -1]])
for op in ["AVERAGE_POOL_2D", "MAX_POOL_2D"]:
    options = window(strides=(2, 1), fused=Fused.RELU, filterHeight=3, filterWidth=2)
    single(op.lower(), op, [IMAGE], (1, 4, 6, 4), "Pool2D", **options)
for op, table in ("BILINEAR", "ResizeBilinear"), ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor"):
    for flag in {}, {"alignCorners": True}, {"halfPixelCenters": True}:
        name = "_".join(["resize", op.lower(), *flag])
        single(name, "RESIZE_" + op, [IMAGE], (1, 13, 4, 4), table, [[13, 4]], **flag)

PADS = [[0, 0], [1, 2], [3, 0], [0, 1]]
single("add_n", "ADD_N", [(2, 3)] * 3, (2, 3))
single("arg_max", "ARG_MAX", [IMAGE], (1, 7, 4), "ArgMax", [2], np.int32, outputType=2)
single("arg_min", "ARG_MIN", [IMAGE], (1, 7, 6), "ArgMin", [-1], np.int64, outputType=4)
single(
    "batch_matmul",
    "BATCH_MATMUL",
    [(2, 5, 3), (2, 4, 5)],
    (2, 3, 4),
    "BatchMatMul",
    adjX=True,
    adjY=True,
)
single("broadcast_to", "BROADCAST_TO", [(3, 1)], (2, 3, 4), extra=[[2, 3, 4]])
single("cast", "CAST", [(2, 9)], (2, 9), dtype=np.int32)
single("concatenation", "CONCATENATION", [(2, 3), (2, 4)], (2, 7), "Concatenation", axis=-1)
single(
    "depth_to_space", "DEPTH_TO_SPACE", [(1, 2, 3, 8)], (1, 4, 6, 2), "DepthToSpace", blockSize=2
)
single("expand_dims", "EXPAND_DIMS", [(2, 3)], (2, 3, 1), extra=[-1])
single("gather", "GATHER", [(2, 5, 3)], (2, 2, 2, 3), "Gather", [[[4, 0], [1, 1]]], axis=1)
single("gather_nd", "GATHER_ND", [(2, 5, 3)], (2, 3), extra=[[[1, 4], [0, 1]]])
single("gelu", "GELU", [(2, 9)], (2, 9), "Gelu", approximate=True)
single("l2_normalization", "L2_NORMALIZATION", [(2, 9)], (2, 9), "L2Norm")
single("leaky_relu", "LEAKY_RELU", [(2, 9)], (2, 9), "LeakyRelu", alpha=0.3)
single("mean_of_one_axis", "MEAN", [IMAGE], (1, 1, 6, 4), "Reducer", [1], keepDims=True)
single("mean_of_a_repeated_axis", "MEAN", [IMAGE], (1, 7, 6), "Reducer", [[3, -1]])
single("mirror_pad", "MIRROR_PAD", [IMAGE], (1, 10, 9, 5), "MirrorPad", [PADS])
single(
    "mirror_pad_symmetric", "MIRROR_PAD", [(2, 3)], (3, 5), "MirrorPad", [[[0, 1], [1, 1]]], mode=1
)
single(
    "pack",
    "PACK",
    [(2, 3)] * 2,
    (2, 3, 3),
    "Pack",
    [np.ones((2, 3), np.float32)],
    valuesCount=3,
    axis=-1,
)
single("pad", "PAD", [IMAGE], (1, 10, 9, 5), extra=[PADS])
single("padv2", "PADV2", [IMAGE], (1, 10, 9, 5), extra=[PADS, 0.75])
single("prelu", "PRELU", [IMAGE], IMAGE, extra=[[[[0.1, -0.2, 0.3, 0.9]]]])
single("reshape", "RESHAPE", [IMAGE], (21, 8), extra=[[-1, 8]])
single("reshape_by_option", "RESHAPE", [IMAGE], (21, 8), "Reshape", newShape=[21, -1])
single("reverse_v2", "REVERSE_V2", [IMAGE], IMAGE, extra=[[1, 2]])
for op in ["FLOOR_DIV", "FLOOR_MOD"]:
    single(op.lower(), op, [(2, 9)], (2, 9), extra=[[[0.3], [-0.7]]])
single("slice", "SLICE", [IMAGE], (1, 5, 3, 3), extra=[[0, 2, 1, 1], [1, -1, 3, -1]])
single("softmax", "SOFTMAX", [(2, 3, 9)], (2, 3, 9), "Softmax", beta=1.0)
single("softmax_with_beta", "SOFTMAX", [(2, 9)], (2, 9), "Softmax", beta=0.4)
single(
    "space_to_depth", "SPACE_TO_DEPTH", [(1, 4, 6, 2)], (1, 2, 3, 8), "SpaceToDepth", blockSize=2
)
single("squeeze", "SQUEEZE", [(1, 3, 1)], (1, 3), "Squeeze", squeezeDims=[-1])
single("tile", "TILE", [(2, 3)], (4, 9), extra=[[2, 3]])
single("transpose", "TRANSPOSE", [IMAGE], (4, 1, 6, 7), extra=[[3, 0, 2, 1]])
for name, result, bounds, masks in [
    ("masks", (1, 7, 2, 4), [[0, 3, 1, 0], [1, 0, -1, 0], [1, -1, 2, 1]], (2, 10, 0, 0, 0)),
    ("shrink", (6, 4), [[0, -1], [0, 0], [1, 1]], (0, 0, 0, 0, 3)),
    ("ellipsis", (1, 7, 1, 2), [[0, 2, 0, 1], [0, 3, 0, 3], [1, 1, 1, 1]], (0, 0, 1, 4, 2)),
]:
    keys = ["beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask"]
    options = dict(zip(keys, masks, strict=True))
    single(
        "strided_slice_" + name, "STRIDED_SLICE", [IMAGE], result, "StridedSlice", bounds, **options
    )


@case
def conv_strided(m):
    return conv(m, m.input(IMAGE), (1, 4, 2, 5), (5, 3, 2, 4), strides=(2, 3), fused=Fused.RELU6)


@case
def conv_dilated(m):
    return conv(m, m.input(IMAGE), (1, 3, 5, 6), (6, 3, 2, 4), padding=VALID, dilationHFactor=2)


@case
def conv_grouped(m):
    return conv(m, m.input(IMAGE), (1, 7, 6, 6), (6, 3, 3, 2), fused=Fused.RELU_N1_TO_1)


@case
def conv_with_float16_weights(m):
    shapes = (6, 3, 3, 4), (6,)
    halves = [weights(m, *shape, dtype=np.float16) for shape in shapes]
    full = [m.op("DEQUANTIZE", [h], m.tensor(s)) for h, s in zip(halves, shapes, strict=True)]
    return m.op("CONV_2D", [m.input(IMAGE), *full], m.tensor((1, 7, 6, 6)), "Conv2D", **window())


@case
def conv_with_computed_filter(m):
    operands = [m.input(IMAGE), m.input((6, 3, 2, 4)), weights(m, 6)]
    return m.op("CONV_2D", operands, m.tensor((1, 7, 6, 6)), "Conv2D", **window())


@case
def depthwise(m):
    operands = [m.input(IMAGE), weights(m, 1, 3, 2, 8), weights(m, 8)]
    options = window(strides=(2, 1), fused=Fused.RELU, depthMultiplier=2)
    return m.op("DEPTHWISE_CONV_2D", operands, m.tensor((1, 4, 6, 8)), "DepthwiseConv2D", **options)


def transpose_conv(result, kernel, padding):
    def make(m):
        operands = [m.constant(result), weights(m, 5, *kernel, 4), m.input(IMAGE), weights(m, 5)]
        options = window(padding, (2, 3))
        return m.op("TRANSPOSE_CONV", operands, m.tensor(result), "TransposeConv", **options)

    return make


CASES["transpose_conv_same"] = transpose_conv((1, 14, 18, 5), (3, 6), SAME)
CASES["transpose_conv_same_odd"] = transpose_conv((1, 13, 17, 5), (4, 2), SAME)
CASES["transpose_conv_valid"] = transpose_conv((1, 16, 18, 5), (3, 2), VALID)


@case
def transpose_conv_of_computed_size(m):
    x = m.input(IMAGE)
    shape = m.op("SHAPE", [x], m.tensor((4,), np.int32), "Shape", outType=schema.TensorType.INT32)
    size = m.op("MUL", [shape, m.constant([1, 2, 2, 1])], m.tensor((4,), np.int32), "Mul")
    operands, result = [size, weights(m, 4, 3, 3, 4), x], m.tensor((1, 14, 12, 4))
    return m.op("TRANSPOSE_CONV", operands, result, "TransposeConv", **window(strides=(2, 2)))


@case
def fully_connected(m):
    return dense(m, m.input((3, 64)), (3, 6), 64, fusedActivationFunction=Fused.RELU)


@case
def fully_connected_flattening(m):
    return dense(m, m.input((2, 4, 4, 2)), (2, 6), 32)


@case
def fully_connected_keeping_dimensions(m):
    options = {"keepNumDims": True, "fusedActivationFunction": Fused.RELU6}
    return dense(m, m.input((None, None, 32)), (None, None, 6), 32, **options)


@case
def batch_matmul_by_weights(m):
    operands = [m.input((2, 3, 8)), weights(m, 2, 6, 8)]
    return m.op("BATCH_MATMUL", operands, m.tensor((2, 3, 6)), "BatchMatMul", adjY=True)


@case
def classifier(m):
    x = conv(m, m.input(IMAGE), IMAGE, (4, 3, 3, 4), fused=Fused.RELU)
    y = m.op("MUL", [conv(m, x, IMAGE, (4, 1, 1, 4)), weights(m, 4)], m.tensor(IMAGE), "Mul")
    x = m.op("RELU", [m.op("ADD", [x, y], m.tensor(IMAGE), "Add")], m.tensor(IMAGE))
    options = window(VALID, filterHeight=7, filterWidth=6)
    x = m.op("AVERAGE_POOL_2D", [x], m.tensor((1, 1, 1, 4)), "Pool2D", **options)
    x = m.op("RESHAPE", [x, m.constant([1, 4])], m.tensor((1, 4)))
    return m.op("SOFTMAX", [dense(m, x, (1, 6), 4)], m.tensor((1, 6)), "Softmax", beta=1.0)


@case
def embedding_lookup(m):
    return m.op("EMBEDDING_LOOKUP", [m.input((5,), np.int32), weights(m, 3, 4)], m.tensor((5, 4)))


@case
def roots(m):
    x = m.op("EXP", [m.input((2, 9))], m.tensor((2, 9)))
    powers = m.op("POW", [x, m.constant(1.5)], m.tensor((2, 9)))
    return [powers] + [m.op(op, [x], m.tensor((2, 9))) for op in ("SQRT", "RSQRT", "LOG")]


@case
def selections(m):
    a, b = m.input((2, 9), bool), m.input((2, 9), bool)
    both = m.op("LOGICAL_AND", [a, b], m.tensor((2, 9), bool))
    either = m.op(
        "LOGICAL_OR", [m.op("LOGICAL_NOT", [a], m.tensor((2, 9), bool)), b], m.tensor((2, 9), bool)
    )
    x = m.op("SELECT", [both, m.input((2, 9)), m.input((2, 9))], m.tensor((2, 9)))
    return m.op("SELECT_V2", [either, x, m.constant(0.5)], m.tensor((2, 9)))


@case
def one_hot(m):
    indices = m.op(
        "SUB", [m.input((4, 5), np.int32), m.constant(1)], m.tensor((4, 5), np.int32), "Sub"
    )
    operands = [indices, m.constant(3), m.constant(2.0), m.constant(-1.0)]
    return m.op("ONE_HOT", operands, m.tensor((4, 3, 5)), "OneHot", axis=1)


@case
def splits(m):
    x = m.input((2, 6))
    halves = m.op(
        "SPLIT", [m.constant(1), x], [m.tensor((2, 3)), m.tensor((2, 3))], "Split", numSplits=2
    )
    operands, parts = [x, m.constant([-1, 2]), m.constant(-1)], [m.tensor((2, 4)), m.tensor((2, 2))]
    m.op("SPLIT_V", operands, parts, "SplitV", numSplits=2)
    return halves + parts + m.op("UNPACK", [x], [m.tensor((6,)), m.tensor((6,))], "Unpack", num=2)


@case
def computed_shapes(m):
    def integers(op, operands, shape, *options, **fields):
        return m.op(op, operands, m.tensor(shape, np.int32), *options, **fields)

    x, one = m.input((None, 4, 6)), m.constant([1])
    shape = integers("SHAPE", [x], (3,), "Shape", outType=schema.TensorType.INT32)
    batch = integers(
        "STRIDED_SLICE", [shape, m.constant([0]), one, one], (), "StridedSlice", shrinkAxisMask=1
    )
    flat = integers("PACK", [batch, m.constant(24)], (2,), "Pack", valuesCount=2)
    begin = integers("SUB", [shape, m.constant([1, 3, 2])], (3,), "Sub")
    steps = m.constant([1, 1, 1])
    return [
        m.op("RESHAPE", [x, flat], m.tensor((None, 24))),
        m.op("SLICE", [x, begin, m.constant([1, -1, 2])], m.tensor((1, 3, 2))),
        m.op(
            "STRIDED_SLICE",
            [x, begin, shape, steps],
            m.tensor((1, 4, 2)),
            "StridedSlice",
            beginMask=2,
        ),
        m.op("FILL", [flat, m.constant(0.5)], m.tensor((None, 24))),
        integers("RANGE", [batch, m.constant(7), m.constant(2)], (None,)),
    ]


def lstm(full, **options):
    """`full` adds peepholes, a projection and layer normalization; without it the input gate
    is coupled to the forget gate."""

    def make(m):
        cells, width, batch = 5, 3 if full else 5, 6 if options.get("timeMajor") else 2

        def gates(*shape):
            return [weights(m, *shape) if full or gate else None for gate in range(4)]

        operands = [m.input((2, 6, 4)), *gates(cells, 4), *gates(cells, width)]
        operands += [weights(m, cells) if full else None for _ in range(3)] + gates(cells)
        operands += [weights(m, width, cells), weights(m, width)] if full else [None, None]
        operands += [m.tensor((batch, size), isVariable=True) for size in (width, cells)]
        operands += gates(cells) if full else [None] * 4
        return m.op(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            operands,
            m.tensor((2, 6, width)),
            "UnidirectionalSequenceLSTM",
            fusedActivationFunction=Fused.TANH,
            **options,
        )

    return make


CASES["lstm_coupled"] = lstm(False, timeMajor=True)
CASES["lstm_full"] = lstm(True, cellClip=0.4, projClip=0.6)
