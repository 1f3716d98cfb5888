"""What the backward pass visits in whole graphs, and what it shows there."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from torch.nn import functional as F

from gradients import assert_as_autograd, assert_close, our_gradients, seeded_loss
from tflite_models import SAME, Fused, Model
from tiny_models import save_graph, tensor


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def leaf(array):
    return torch.tensor(array, dtype=float, requires_grad=True)


def node(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def run(tmp_path, nodes, feeds, outputs, constants, watched="", **options):
    inputs = [
        tensor(name, [None] * x.ndim, helper.np_dtype_to_tensor_dtype(x.dtype))
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    path = save_graph(tmp_path / "model.onnx", nodes, inputs, results, constants)
    return our_gradients(path, feeds, watched.split(), **options)


def visited(got):
    return {name for role, name in got if role == "result"}


def assert_layers(probes, outputs, layers, tolerance=1e-4):
    """`layers` has each one's input, which nothing else reads, result and axis of channels."""
    for probe, got in enumerate(probes):
        assert visited(got) == set(layers)
        for name, (x, y, axis) in layers.items():
            passed, result = torch.autograd.grad(
                seeded_loss(outputs, probe), [x, y], retain_graph=True
            )
            for role, want in {"input": x, "result": result, "passed": passed}.items():
                assert_close(got[role, name], want.movedim(axis, -1), (role, name), tolerance)


@pytest.mark.parametrize(
    ("dtype", "memory", "watches"),
    [
        (np.float32, 1 << 30, False),
        (np.float32, 1 << 30, True),
        (np.float32, 2000, True),
        (np.float32, 0, False),
        (np.float16, 2000, True),
    ],
)
def test_a_residual_network_whose_output_is_read_again(tmp_path, dtype, memory, watches):
    weights = {"u": normal(5, 3, 3, 3), "v": normal(5, 5, 1, 1), "w": normal(5, 4)}
    weights = {name: (w / 4).astype(dtype) for name, w in weights.items()}
    feeds = {"x": normal(2, 3, 8, 7).astype(dtype)}
    nodes = [
        node("Conv", "x u", "a"),
        node("Tanh", "a", "b"),
        node("Conv", "b v", "c"),
        node("Add", "c b", "d"),
        node("Mul", "d d", "e"),
        node("ReduceMean", "e", "f", axes=[2, 3], keepdims=0),
        node("MatMul", "f w", "g"),
    ]
    got = run(tmp_path, nodes, feeds, "g d", weights, "b d" * watches, memory=memory)

    x, u, v, w = map(leaf, [feeds["x"], *weights.values()])
    a = F.conv2d(x, u)
    b = a.tanh()
    own = b.clone()
    c = F.conv2d(own, v)
    d = c + b
    f = d.square().mean((2, 3))
    g = f @ w
    tolerance = 1e-4 if dtype == np.float32 else 1e-2
    assert_layers(got, [g, d], {"a": (x, a, 1), "c": (own, c, 1), "g": (f, g, -1)}, tolerance)
    assert_as_autograd(got, [g, d], {"b": b, "d": d} if watches else {}, tolerance)


def test_a_transposed_input_is_shown_with_its_channels_last(tmp_path):
    x, w = normal(5, 3), normal(5, 4)
    got = run(tmp_path, [node("Gemm", "x w", "y", transA=1)], {"x": x}, "y", {"w": w})
    rows = leaf(x.T)
    y = rows @ leaf(w)
    assert_layers(got, [y], {"y": (rows, y, -1)})


def test_tflite_s_channels_last_operators(tmp_path):
    x, u, v = normal(1, 9, 8, 3), normal(4, 3, 3, 3), normal(1, 3, 3, 4)
    m, window = Model(), {"padding": SAME, "strideW": 1, "strideH": 1}
    zeros = m.constant(np.zeros(4, np.float32))
    y = m.op(
        "CONV_2D",
        [m.input(x.shape, name="x"), m.constant(u), zeros],
        m.tensor((1, 5, 4, 4), name="a"),
        "Conv2D",
        **window | {"strideW": 2, "strideH": 2},
    )
    y = m.op(
        "DEPTHWISE_CONV_2D",
        [y, m.constant(v), zeros],
        m.tensor((1, 5, 4, 4), name="b"),
        "DepthwiseConv2D",
        depthMultiplier=1,
        fusedActivationFunction=Fused.RELU,
        **window,
    )
    for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        y = m.op(op, [y], m.tensor((1, 5, 4, 4)), "Pool2D", filterWidth=3, filterHeight=3, **window)
    got = our_gradients(m.save(tmp_path / "model.tflite", y), {"x": x}, ["x"])

    image = leaf(x)
    planes = image.movedim(-1, 1)
    a = F.conv2d(F.pad(planes, (0, 1, 1, 1)), leaf(u).movedim(-1, 1), stride=2)
    b = F.conv2d(a, leaf(v).movedim(-1, 0), padding=1, groups=4)
    y = F.avg_pool2d(F.max_pool2d(b.relu(), 3, 1, 1), 3, 1, 1, count_include_pad=False)
    assert_as_autograd(got, [y.movedim(1, -1)], {"x": image})
    assert_layers(got, [y.movedim(1, -1)], {"a": (planes, a, 1), "b": (a, b, 1)})


def test_tables_and_factors_that_follow_from_shapes_alone(tmp_path):
    constants = {"words": normal(130, 8), "places": normal(128, 8)}
    constants |= {"zero": np.array(0), "one": np.array(1)}
    ids = np.array([7, 2, 7])
    nodes = [
        node("Size", "ids", "length"),
        node("Range", "zero length one", "positions"),
        node("Gather", "places positions", "p"),
        node("Sin", "p", "factors"),
        node("Gather", "words ids", "w"),
        node("Mul", "w factors", "y"),
    ]
    got = run(tmp_path, nodes, {"ids": ids}, "y", constants)[0]
    p, w = leaf(constants["places"][:3]), leaf(constants["words"][ids])
    seeded_loss([w * p.sin()], 0).backward()
    assert (list(got["input", "w"]), list(got["input", "p"])) == ([7, 2, 7], [0, 1, 2])
    assert_close(got["result", "w"], w.grad, "w")
    assert_close(got["result", "p"], p.grad, "p")
    assert ("passed", "w") not in got


def branch(name):
    result = helper.make_empty_tensor_value_info(name)
    return helper.make_graph([node("Neg", "b", name)], name, [], [result])


def with_side_path(tmp_path, side):
    """Layer a, then b, and then both the layer c and these nodes from b to the output z."""
    constants = {"w": normal(4, 4), "zero": np.array(0), "yes": np.array(True)}
    constants |= {
        "half": np.array(0.5, np.float32),
        "first": np.array([0]),
        "rows": np.array([[0], [1], [2]]),
    }
    layers = [node("MatMul", f"{x} w", y) for x, y in ("xa", "ab", "bc")]
    got = run(tmp_path, layers + side, {"x": normal(3, 4)}, "c z", constants, "x b")
    assert visited(got[0]) == visited(got[1])
    return got


WITHOUT_A_RULE = {
    "operator": [node("CumSum", "b zero", "z")],
    "operator further on": [node("Relu", "b", "r"), node("CumSum", "r zero", "z")],
    "form": [node("ScatterND", "x rows b", "z", reduction="mul")],
    "input": [node("ReduceMax", "b", "r", keepdims=0), node("Clip", "x r", "z")],
    "output": [node("LayerNormalization", "b half", "unused z")],
    "subgraph": [node("If", "yes", "z", then_branch=branch("t"), else_branch=branch("e"))],
    "sequence": [node("SequenceConstruct", "b", "s"), node("SequenceAt", "s zero", "z")],
    "codes": [
        node("QuantizeLinear", "b half", "q"),
        node("Transpose", "q", "t"),
        node("DequantizeLinear", "t half", "z"),
    ],
}


@pytest.mark.parametrize("name", WITHOUT_A_RULE)
def test_nothing_is_visited_before_what_has_no_rule(tmp_path, name):
    got = with_side_path(tmp_path, WITHOUT_A_RULE[name])[0]
    assert set(got) == {("input", "c"), ("result", "c"), ("passed", "c")}


def as_float(name):
    return node("Cast", name, "z", to=TensorProto.FLOAT)


WITHOUT_A_GRADIENT = {
    "shape": [node("Shape", "b", "s"), as_float("s")],
    "comparison": [node("Less", "b half", "s"), as_float("s")],
    "integers": [node("Cast", "b", "s", to=TensorProto.INT32), as_float("s")],
    "rounding": [node("Floor", "b", "z")],
    "index": [node("CumSum", "b zero", "s"), node("ArgMax", "s", "z")],
    "empty": [node("Slice", "b first first", "s"), node("CumSum", "s zero", "z")],
}


@pytest.mark.parametrize("name", WITHOUT_A_GRADIENT)
def test_a_path_that_carries_no_gradient_is_not_missing(tmp_path, name):
    got = with_side_path(tmp_path, WITHOUT_A_GRADIENT[name])
    x, w = leaf(normal(3, 4)), leaf(normal(4, 4))
    b = x @ w @ w
    assert visited(got[0]) == {"a", "b", "c"}
    assert_as_autograd(got, [b @ w], {"x": x, "b": b})


def test_a_part_that_nothing_reads_passes_zeros(tmp_path):
    nodes = [node("Split", "x", "unused a", axis=1), node("Exp", "a", "y")]
    got = run(tmp_path, nodes, {"x": normal(3, 4)}, "y", {}, "x unused")
    x = leaf(normal(3, 4))
    assert_as_autograd(got, [x[:, 2:].exp()], {"x": x})
