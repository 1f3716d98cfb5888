"""Small ONNX models with subgraphs, recurrence, state or shapes that depend on the data."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from tiny_models import tensor

WIDTH = 64
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def normal(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def matrix(seed):
    return normal(seed, WIDTH, WIDTH, scale=WIDTH**-0.5)


def graph(nodes, inputs, outputs, **constants):
    held = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, held)


def model(*parts, **constants):
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph(*parts, **constants), opset_imports=opsets, ir_version=8)


def row(name):
    return tensor(name, [1, WIDTH])


def branches():
    """Both branches use the same names, the outer tensor a and the outer weights `shared`."""

    def branch(name, seed):
        nodes = [
            node("MatMul", ["a", "own"], ["h"], f"{name}_own"),
            node("Relu", ["h"], ["r"]),
            node("MatMul", ["r", "shared"], ["z"], "twin"),
        ]
        return graph(nodes, [], [row("z")], own=matrix(seed))

    nodes = [
        node("MatMul", ["x", "w"], ["a"], "first"),
        node("MatMul", ["x", "u"], ["e"], "between"),
        node("If", ["c"], ["b"], "fork", then_branch=branch("yes", 1), else_branch=branch("no", 2)),
        node("Add", ["b", "e"], ["f"]),
        node("Gemm", ["f", "v"], ["y"], "last"),
    ]
    inputs = [row("x"), tensor("c", [], TensorProto.BOOL)]
    weights = {name: matrix(3 + i) for i, name in enumerate(("w", "u", "shared", "v"))}
    return model(nodes, inputs, [row("y")], **weights)


def _around(repeat, **constants):
    nodes = [
        node("MatMul", ["x", "w"], ["a"], "first"),
        *repeat,
        node("MatMul", ["end", "v"], ["y"], "last"),
    ]
    outputs = [row("y"), tensor("all", [None, 1, WIDTH])]
    return model(nodes, [row("x")], outputs, w=matrix(1), u=matrix(2), v=matrix(3), **constants)


def _cell(addend):
    return [
        node("MatMul", ["h", "u"], ["p"], "inner"),
        node("Add", ["p", addend], ["s"]),
        node("Tanh", ["s"], ["next"]),
        node("Neg", ["next"], ["shown"]),
    ]


def loop():
    count = tensor("i", [], TensorProto.INT64)
    go, more = (tensor(name, [], TensorProto.BOOL) for name in ("go", "more"))
    nodes = [*_cell("a"), node("Identity", ["go"], ["more"])]
    body = graph(nodes, [count, go, row("h")], [more, row("next"), row("shown")])
    return _around([node("Loop", ["trips", "", "x"], ["end", "all"], body=body)], trips=3)


def scan():
    body = graph(_cell("piece"), [row("h"), row("piece")], [row("next"), row("shown")])
    turned = {"scan_input_directions": [1], "scan_input_axes": [1], "num_scan_inputs": 1}
    repeat = [
        node("Mul", ["a", "gains"], ["pieces"]),
        node("Scan", ["x", "pieces"], ["end", "all"], body=body, **turned),
    ]
    return _around(repeat, gains=normal(4, 1, 3, 1))


def recurrent(op, extra=(), outputs=("y", "h"), **attributes):
    """On x, of 5 steps of 3 sequences. `extra` names the optional inputs that it is given."""
    ways, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * WIDTH
    constants = {
        "w": normal(1, ways, rows, 24, scale=0.2),
        "r": normal(2, ways, rows, WIDTH, scale=0.1),
        "bias": normal(3, ways, 2 * rows, scale=0.2),
        "lengths": np.array([5, 0, 2], np.int32),
        "hidden": normal(4, ways, 3, WIDTH, scale=0.5),
        "cell": normal(5, ways, 3, WIDTH),
        "peepholes": normal(6, ways, 3 * WIDTH, scale=0.3),
    }
    given = [name if name in {"w", "r", *extra} else "" for name in constants]
    inputs = ["x", *given[: 7 if op == "LSTM" else 5]]
    layer = node(op, inputs, outputs, "layer", hidden_size=WIDTH, **attributes)
    results = [tensor(name, [None] * (4 if name == "y" else 3)) for name in outputs if name]
    used = {name: constants[name] for name in inputs[1:] if name}
    return model([layer], [tensor("x", [5, 3, 24])], results, **used)


def streaming():
    """A state that forgets slowly, so that it grows far beyond the inputs."""
    nodes = [
        node("MatMul", ["x", "w"], ["news"]),
        node("MatMul", ["h_in", "fade"], ["kept"]),
        node("Add", ["news", "kept"], ["h_out"]),
        node("MatMul", ["h_out", "v"], ["y"]),
    ]
    fade = 0.9 * np.linalg.qr(matrix(1))[0]
    inputs = [tensor(name, ["batch", WIDTH]) for name in ("h_in", "x")]
    outputs = [tensor(name, ["batch", WIDTH]) for name in ("y", "h_out")]
    return model(nodes, inputs, outputs, w=matrix(2), v=matrix(3), fade=fade)


def selecting(op):
    """Rows that a first layer picks, through NonZero or NonMaxSuppression, feed two more."""
    if op == "NonZero":
        pick = [
            node("Greater", ["score", "zero"], ["chosen"]),
            node("NonZero", ["chosen"], ["found"]),
            node("Gather", ["found", "first"], ["rows"]),
        ]
    else:
        pick = [
            node("MatMul", ["a", "corners"], ["box"]),
            node("Reshape", ["box", "box_shape"], ["boxes"]),
            node("Reshape", ["score", "score_shape"], ["scores"]),
            node(op, ["boxes", "scores", "most", "overlap", "zero"], ["found"]),
            node("Gather", ["found", "third"], ["rows"], axis=1),
        ]
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node("MatMul", ["a", "judge"], ["score"]),
        *pick,
        node("Gather", ["a", "rows"], ["picked"]),
        node("Gemm", ["picked", "u"], ["b"]),
        node("Relu", ["b"], ["c"]),
        node("MatMul", ["c", "v"], ["y"]),
    ]
    constants = {"w": matrix(1), "u": matrix(2), "v": matrix(3), "judge": matrix(4)[:, :1]}
    constants |= {"corners": matrix(5)[:, :4], "box_shape": [1, -1, 4], "score_shape": [1, 1, -1]}
    constants |= {"zero": np.float32(0), "overlap": np.float32(0.3)}
    constants |= {"first": 0, "third": 2, "most": 8}
    used = {name: constants[name] for each in nodes for name in each.input if name in constants}
    return model(nodes, [tensor("x", [4, WIDTH])], [tensor("y", [None, WIDTH])], **used)


def in_halves(source, kind):
    """The same model with every float32 tensor as `kind`."""
    narrow = onnx.ModelProto()
    narrow.CopyFrom(source)
    for held in narrow.graph.initializer:
        if held.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(held).astype(helper.tensor_dtype_to_np_dtype(kind))
            held.CopyFrom(numpy_helper.from_array(values, held.name))
    for port in [*narrow.graph.input, *narrow.graph.output]:
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = kind
    return narrow
