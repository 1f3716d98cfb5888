"""The arithmetic operators against ONNX Runtime, in both layouts, on floats and on codes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

SHAPE = (2, 38, 9, 11)


class Model:
    """Many small cases side by side in one seeded model, so that one run checks them all."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.constants, self.feeds, self.outputs = [], [], {}, []

    def floats(self, *shape, low=-4.0, high=4.0):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def input(self, array):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def value(self, operand):
        if isinstance(operand, str):
            return operand
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return name

    def call(self, op, *operands, results=1, **attributes):
        names = [f"{op}_{len(self.nodes)}_{i}" for i in range(results)]
        self.nodes.append(helper.make_node(op, map(self.value, operands), names, **attributes))
        return names[0] if results == 1 else names

    def check(self, op, *operands, **attributes):
        result = self.call(op, *operands, **attributes)
        self.outputs += [result] if isinstance(result, str) else result

    def image(self, shape, channels_last, **bounds):
        """An input; a convolution that changes nothing leaves it channels-last."""
        x = self.input(self.floats(*shape, **bounds))
        if not channels_last:
            return x
        ones = np.ones((shape[1],) + (1,) * (len(shape) - 1), np.float32)
        return self.call("Conv", x, ones, group=shape[1])

    def coding(self, low=0.02, high=0.06):
        return self.floats(low=low, high=high), np.uint8(self.random.integers(60, 200))

    def codes(self, shape, constant=False):
        codes = self.random.integers(0, 256, shape, np.uint8)
        return self.call(
            "DequantizeLinear", codes if constant else self.input(codes), *self.coding()
        )

    def build(self, opset):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = map(helper.make_empty_tensor_value_info, self.outputs)
        graph = helper.make_graph(self.nodes, "cases", inputs, list(outputs), self.constants)
        model = helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]
        )
        return onnx.shape_inference.infer_shapes(model)


@pytest.fixture
def m():
    return Model()


@pytest.fixture
def infer(quantize, m, tmp_path):
    def run(opset=21, **options):
        onnx.save(m.build(opset), tmp_path / "model.onnx")
        np.savez(tmp_path / "in.npz", **m.feeds)
        arguments = ["infer", "model.onnx", "--data", "in.npz", "--output", "out.npz"]
        return quantize(*arguments, cwd=tmp_path, **options)

    return run


@pytest.fixture(params=["scalar", "avx2"])
def compare(request, infer, m, tmp_path):
    """Integers must be equal, and floats close."""

    def run(opset=21):
        infer(opset, env={"PTQ_ISA": request.param})
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
        with np.load(tmp_path / "out.npz") as got:
            for name, want in zip(m.outputs, session.run(m.outputs, m.feeds), strict=True):
                tolerance = 2e-5 if want.dtype.kind == "f" else 0
                np.testing.assert_allclose(
                    got[name], want, tolerance, tolerance / 4, err_msg=name, strict=True
                )

    return run


both_layouts = pytest.mark.parametrize("channels_last", [False, True])
OPERANDS = [SHAPE, (), (38, 1, 1), (2, 38, 1, 1), (11,), (2, 1, 9, 11), (9, 1), (3, 1, 1, 1, 1)]
WINDOWS = [
    (SHAPE, {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    (SHAPE, {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    (SHAPE, {"kernel_shape": [3, 4], "strides": [2, 3], "pads": [0, 1, 1, 0], "ceil_mode": 1}),
    (SHAPE, {"kernel_shape": [2, 3], "auto_pad": "SAME_UPPER"}),
    (SHAPE, {"kernel_shape": [9, 11]}),
    ((1, 5, 40), {"kernel_shape": [5], "strides": [3], "pads": [2, 1]}),
    ((1, 3, 5, 6, 7), {"kernel_shape": [2, 3, 2], "pads": [1, 0, 1, 0, 2, 1]}),
]


@both_layouts
def test_functions(m, compare, channels_last):
    x = m.image(SHAPE, channels_last, low=-8, high=8)
    for op in ["Relu", "Sigmoid", "HardSwish", "Tanh", "Exp", "Erf", "Gelu", "Mish", "Softplus"]:
        m.check(op, x)
    for op in ["LeakyRelu", "HardSigmoid", "Elu", "Selu", "Celu", "ThresholdedRelu"]:
        m.check(op, x, alpha=0.3)
    for op in ["Neg", "Abs", "Sign", "Round", "Reciprocal", "Sin", "IsNaN"]:
        m.check(op, x)
    m.check("Gelu", x, approximate="tanh")
    m.check("Clip", x, "", np.float32(2))
    for exponent in [2, 3, 4]:
        m.check("Pow", x, np.float32(exponent))
    for to in [TensorProto.INT32, TensorProto.FLOAT16, TensorProto.BOOL]:
        m.check("Cast", x, to=to)
    compare()


@both_layouts
def test_broadcasts(m, compare, channels_last):
    x = m.image(SHAPE, channels_last)
    others = [m.input(m.floats(*shape)) for shape in OPERANDS[2:]] + [m.floats()]
    others += [m.image(shape, last) for shape in [SHAPE, (38, 9, 11)] for last in [False, True]]
    for other in others:
        m.check("Sub", x, other)
        m.check("Div", other, x)
        m.check("Relu", m.call("Add", x, other))
        m.check("Max", other, np.float32(-1), x)
        m.check("Where", m.call("Less", x, other), other, x)
    m.check("PRelu", x, m.floats(38, 1, 1))
    wide = m.image((1, 3, 50, 101), channels_last)
    m.check("Mul", wide, m.floats(3, 1, 1))
    m.check("Mul", m.floats(50, 101), wide)
    compare()


@both_layouts
def test_axes(m, compare, channels_last):
    x = m.image(SHAPE, channels_last)
    masked = m.call("Add", x, m.random.choice(np.float32([0, 0, 0, -np.inf, -3e38]), SHAPE[1:]))
    m.check("Softmax", masked)
    m.check("Softmax", masked, axis=1)
    for axis in range(4):
        for op in ["Softmax", "LogSoftmax", "LpNormalization", "ArgMax"]:
            m.check(op, x, axis=axis)
        m.check("CumSum", m.call("Abs", x), np.int64(axis), reverse=1)
    for axes in [[2, 3], [1], [-1], [0, 2], [0, 1, 2, 3]]:
        for op in ["Mean", "Max", "Min", "L2", "L1", "LogSumExp"]:
            m.check("Reduce" + op, x, np.int64(axes), keepdims=0)
            m.check("Reduce" + op, x, np.int64(axes))
        m.check("ReduceMax", m.call("QuantizeLinear", x, *m.coding()), np.int64(axes))
    m.check("GlobalAveragePool", x)
    m.check("GlobalMaxPool", x)
    compare()


def test_a_sum_of_rows_rounds_as_the_runtimes_does(m, compare):
    """Equal terms round the same way each time, which leaves the sum 1e-4 off the exact one."""
    rows = m.input(np.tile(m.floats(12), (20_000, 1)))
    m.check("ReduceSum", rows, np.int64([0]))
    m.check("ReduceMean", rows, np.int64([0]))
    compare()


@both_layouts
def test_normalizations(m, compare, channels_last):
    x = m.image(SHAPE, channels_last, low=-1)
    scale, bias = m.floats(38), m.floats(38)
    m.check("BatchNormalization", x, scale, bias, m.floats(38), m.floats(38, low=0.5))
    m.check("InstanceNormalization", x, scale, bias)
    m.check("GroupNormalization", x, scale, bias, num_groups=2)
    m.check("LayerNormalization", x, m.floats(11), m.floats(11), results=3)
    m.check("LayerNormalization", x, m.floats(9, 11), axis=2)
    m.check("RMSNormalization", x, m.floats(11))
    m.check("LRN", x, size=5, alpha=0.1)
    compare(opset=23)


def test_pools(m, compare):
    for shape, window in [*WINDOWS, (SHAPE, {"kernel_shape": [3, 2], "dilations": [2, 3]})]:
        x = m.image(shape, channels_last=False)
        m.check("MaxPool", x, **window)
        m.check("MaxPool", x, results=2, storage_order=len(m.nodes) % 2, **window)
        for zero in [np.uint8(128), np.int8(-3)]:
            m.check("MaxPool", m.call("QuantizeLinear", x, np.float32(0.03), zero), **window)
        m.check("AveragePool", x, **window)
        m.check("AveragePool", x, count_include_pad=1, **window)
    compare()


@both_layouts
def test_conversions(m, compare, channels_last):
    x = m.call("Identity", m.image(SHAPE, channels_last))
    groupings = [((), {})] + [((SHAPE[axis],), {"axis": axis}) for axis in range(4)]
    groupings += [
        ((2, 3, 9, 11), {"block_size": 16}),
        ((2, 38, 9, 3), {"block_size": 4, "axis": 3}),
    ]
    for storage in [TensorProto.UINT8, TensorProto.INT8, TensorProto.INT16, TensorProto.INT4]:
        for shape, attributes in groupings:
            scale = m.floats(*shape, low=0.02, high=0.8)
            zero = m.random.integers(0, 5, shape).astype(helper.tensor_dtype_to_np_dtype(storage))
            codes = m.call("QuantizeLinear", x, scale, zero, **attributes)
            m.check("DequantizeLinear", codes, scale, zero, **attributes)
    m.check("DynamicQuantizeLinear", x, results=3)
    m.check("DynamicQuantizeLinear", m.call("Mul", x, np.float32(0)), results=3)
    compare()


@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_integer_arithmetic(m, compare, op):
    for shape in OPERANDS * 3:
        for constant in [False, True]:
            operands = [m.codes(SHAPE), m.codes(shape, constant or not shape)]
            for pair in [operands, operands[::-1]]:
                m.check("QuantizeLinear", m.call(op, *pair), *m.coding(high=0.2))
    compare()


def test_integer_pools(m, compare):
    for shape, window in WINDOWS * 3:
        for pads in [0, 1]:
            pooled = m.call("AveragePool", m.codes(shape), count_include_pad=pads, **window)
            m.check("QuantizeLinear", pooled, *m.coding())
        m.check("QuantizeLinear", m.call("GlobalAveragePool", m.codes(shape)), *m.coding())
    compare()


def test_integer_functions(m, compare):
    for axis in [-1, 1] * 4:
        unit = m.floats(low=0.002, high=0.004), np.uint8(0)
        m.check("QuantizeLinear", m.call("Sigmoid", m.codes(SHAPE)), *unit)
        m.check("QuantizeLinear", m.call("Softmax", m.codes(SHAPE), axis=axis), *unit)
        m.check("QuantizeLinear", m.call("LeakyRelu", m.codes(SHAPE), alpha=0.1), *m.coding())
    compare()


def test_integers_wrap(m, infer, tmp_path):
    least = np.iinfo(np.int64).min
    x = m.input(np.int64([least, -7, 7]))
    m.check("Div", x, np.int64([-1, 2, -2]))
    m.check("Mod", x, np.int64([-1, 2, -2]))
    m.check("Abs", x)
    m.check("Relu", m.call("Sub", x, np.int64(1)))
    infer()
    with np.load(tmp_path / "out.npz") as got:
        results = [got[name].tolist() for name in m.outputs]
    assert results == [[least, -3, -3], [0, 1, -1], [least, 7, 7], [-least - 1, 0, 6]]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "words"),
    [
        ("Div", [np.int32([4, 2]), np.int32([1, 0])], {}, "by zero"),
        ("Add", [np.float32([1, 2]), np.float32([1, 2, 3])], {}, "[2] and [3]"),
        ("Sigmoid", [np.float64([1, 2])], {}, "float64"),
        ("Gelu", [np.float32([1, 2])], {"approximate": "fast"}, "'fast'"),
        ("Softmax", [np.float32([1, 2])], {"axis": 1}, "axis 1"),
        ("QuantizeLinear", [np.float32([1, 2]), np.float32([1, 2, 3])], {"axis": 0}, "needs [2]"),
    ],
)
def test_refusals(m, infer, op, operands, attributes, words):
    m.check(op, m.input(operands[0]), *operands[1:], **attributes)
    assert words in infer(expect=2).stderr
