"""Small seeded transformers, whose norms have outlier channels as trained ones do."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

WORDS, TOKENS, HEADS = 200, 12, 2


class Builder:
    def __init__(self, width, dtype):
        self.width, self.dtype = width, dtype
        self.random = np.random.default_rng(0)
        self.nodes, self.constants = [], []

    def constant(self, values, dtype=None):
        array = np.asarray(values, dtype or self.dtype)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def call(self, op, *inputs, name=None, **attributes):
        output = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], name or output, **attributes))
        return output

    def reshape(self, x, *shape):
        return self.call("Reshape", x, self.constant(shape, np.int64))

    def weights(self, inputs, outputs):
        return self.random.normal(0, inputs**-0.5, (inputs, outputs))

    def linear(self, x, name, weights, bias=True):
        y = self.call("MatMul", x, self.constant(weights), name=name)
        offsets = self.random.normal(0, 0.1, weights.shape[1])
        return self.call("Add", self.constant(offsets), y) if bias else y

    def norm(self, x, kind):
        """Gives the result and each channel's gain."""
        gain = self.random.uniform(0.7, 1.3, self.width)
        gain[self.random.choice(self.width, 2, replace=False)] = 40
        offset = self.constant(self.random.normal(0, 0.3, self.width) * gain)
        if kind == "fused":
            return self.call("LayerNormalization", x, self.constant(gain), offset), gain
        if kind == "spelled":
            x = self.call("Sub", x, self.call("ReduceMean", x, axes=[-1]))
        power = self.call("ReduceMean", self.call("Pow", x, self.constant(2)), axes=[-1])
        x = self.call("Div", x, self.call("Sqrt", self.call("Add", power, self.constant(1e-4))))
        x = self.call("Mul", x, self.constant(gain))
        return (self.call("Add", x, offset) if kind == "spelled" else x), gain

    def attention(self, x, gain, mask, bias):
        def heads(name, order):
            y = self.linear(x, name, self.weights(self.width, self.width) / gain[:, None], bias)
            return self.call("Transpose", self.reshape(y, 0, 0, HEADS, -1), perm=order)

        scores = self.call("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
        scores = self.call("Mul", scores, self.constant((self.width / HEADS) ** -0.5))
        shares = self.call("Softmax", self.call("Add", scores, mask), axis=-1)
        y = self.call("MatMul", shares, heads("value", [0, 2, 1, 3]))
        y = self.reshape(self.call("Transpose", y, perm=[0, 2, 1, 3]), 0, 0, -1)
        return self.linear(y, "mix", self.weights(self.width, self.width), bias)

    def feed_forward(self, x, gain, gated):
        def widen(name):
            weights = self.weights(self.width, 2 * self.width) / gain[:, None]
            weights[:, 3] *= 30
            return self.linear(x, name, weights, not gated)

        y = widen("up")
        if gated:
            gate = self.linear(x, "gate", self.weights(self.width, 2 * self.width) / gain[:, None])
            y = self.call("Mul", self.call("Mul", gate, self.call("Sigmoid", gate)), y)
        else:
            bend = self.call("Erf", self.call("Div", y, self.constant(2**0.5)))
            y = self.call("Mul", y, self.call("Add", bend, self.constant(1)))
            y = self.call("Mul", y, self.constant(0.5))
        weights = self.weights(2 * self.width, self.width)
        weights[3] /= 30
        return self.linear(y, "down", weights, not gated)

    def mask(self, inverted):
        """From the input `flags`, whose name does not give it away."""
        flags = self.call("Unsqueeze", "flags", self.constant([1, 2], np.int64))
        if inverted:
            padded = self.call("Cast", flags, to=onnx.TensorProto.BOOL)
            return self.call("Where", padded, self.constant(-1e4), self.constant(0))
        real = self.call("Cast", flags, to=element(self.dtype))
        return self.call("Mul", self.call("Sub", self.constant(1), real), self.constant(-1e4))


def element(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def transformer(norm="fused", head="class", width=64, dtype=np.float32, post=False, inverted=False):
    """One block. `head` is class, tied or copied; with `post`, the norms feed the residual too."""
    b = Builder(width, dtype)
    table = b.random.normal(0, 1, (WORDS, width))
    table[0] = np.eye(width)[5] * 8  # the padding's, which no norm evens out
    words = b.constant(table)
    x = b.call("Gather", words, "ids", name="embed")

    y, gain = b.norm(x, norm)
    x = b.call("Div", y, b.constant(gain)) if post else x
    x = b.call("Add", x, b.attention(y, gain, b.mask(inverted), norm != "rms"))
    y, gain = b.norm(x, norm)
    x = b.call("Add", x, b.feed_forward(y, gain, norm == "rms"))

    if head == "class":
        first = b.call("Gather", x, b.constant(0, np.int64), axis=1)
        weights, bias = b.constant(b.weights(width, 10).T), b.constant(np.arange(10) / 10)
        y, shape = b.call("Gemm", first, weights, bias, name="head", transB=1), ["batch", 10]
    else:
        weights = b.call("Transpose", words) if head == "tied" else b.constant(table.T)
        y = b.call("MatMul", b.call("Mul", x, b.constant(0.05)), weights, name="head")
        shape = ["batch", "tokens", WORDS]

    inputs = [
        helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["batch", "tokens"])
        for name in ("ids", "flags")
    ]
    output = helper.make_tensor_value_info(y, element(dtype), shape)
    graph = helper.make_graph(b.nodes, "transformer", inputs, [output], b.constants)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def sentences(seed, count, inverted=False, filler=0):
    """Of several lengths, padded with the word `filler`."""
    random = np.random.default_rng(seed)
    real = np.arange(TOKENS) < random.integers(4, TOKENS + 1, (count, 1))
    ids = np.where(real, random.integers(1, WORDS, real.shape), filler)
    return {"ids": ids, "flags": (real != inverted).astype(np.int64)}
