"""Attention, Einsum and ONNX Runtime's fused operators, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from random_layers import Layers, declare

MS = "com.microsoft."


def floats(layers, *shape):
    return layers.input(layers.floats(shape))


def weights(layers, *shape):
    return layers.constant(layers.floats(shape))


def maybe(layers, make):
    return make() if layers.pick(True, False) else ""


def some_of(layers, **attributes):
    return {name: value for name, value in attributes.items() if layers.pick(True, False)}


def add(layers, op, inputs, outputs=1, **attributes):
    while not inputs[-1]:
        inputs.pop()
    for name in layers.call_for(outputs, op, inputs, **attributes):
        layers.output(name, np.float32)


def padding(layers, batch, queries, keys):
    """One of the forms of an int32 mask. Each keeps the first key."""
    ends = np.array(layers.integers(1, keys, batch), np.int32)
    kept = (np.arange(keys) < ends[:, None]).astype(np.int32)
    by_query = layers.random.integers(0, 2, (batch, queries, keys)).astype(np.int32)
    by_query[..., 0] = 1
    return layers.input(layers.pick(ends, kept, by_query))


def add_attention(layers):
    batch, shared, size = layers.pick(1, 2), layers.pick(1, 3), layers.pick(4, 17)
    heads, queries, past = shared * layers.pick(1, 2), layers.pick(1, 9), layers.pick(None, 0, 5)
    keys, value_size = layers.pick(queries, 12), layers.pick(size, 6)
    shapes = [(heads, queries, size), (shared, keys, size), (shared, keys, value_size)]
    attributes = some_of(layers, scale=0.7, softcap=1.5)
    if keys == queries:
        attributes |= some_of(layers, is_causal=1)
    if layers.pick(True, False):
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
        shapes = [(length, count * width) for count, length, width in shapes]
    mask = layers.floats([*layers.pick([], [heads], [batch, 1]), queries, keys + (past or 0)])
    mask[..., 0] = 1
    inputs = [floats(layers, batch, *shape) for shape in shapes]
    inputs.append(maybe(layers, lambda: layers.input(layers.pick(mask, mask > 0))))
    if past is not None:
        inputs += [floats(layers, batch, shared, past, width) for width in (size, value_size)]
    add(layers, "Attention", inputs, 1 if past is None else 3, **attributes)


def add_self_attention(layers):
    batch, heads, size = layers.pick(1, 2), layers.pick(1, 3), layers.pick(4, 17)
    queries, past, depth = layers.pick(1, 9), layers.pick(None, 0, 5), layers.integers(1, 20)
    keys, widths = queries + (past or 0), [heads * size] * 3
    attributes = some_of(layers, scale=0.7, unidirectional=1, mask_filter_value=-3.0)
    if past is None and layers.pick(True, False):
        widths[2] = heads * 5
        attributes["qkv_hidden_sizes"] = widths
    inputs = [
        floats(layers, batch, queries, depth),
        weights(layers, depth, sum(widths)),
        weights(layers, sum(widths)),
        maybe(layers, lambda: padding(layers, batch, queries, keys)),
    ]
    if past is None:
        inputs += ["", maybe(layers, lambda: floats(layers, 1, heads, queries, keys))]
    else:
        inputs.append(floats(layers, 2, batch, heads, past, size))
    add(layers, MS + "Attention", inputs, 1 if past is None else 2, num_heads=heads, **attributes)


def add_multi_head(layers):
    batch, heads, size = layers.pick(1, 2), layers.pick(1, 3), layers.pick(4, 17)
    queries, past = layers.pick(1, 9), layers.pick(None, 0, 5)
    fresh = layers.pick(queries, 12) if past is None else queries
    keys, apart = fresh + (past or 0), past is None and layers.pick(True, False)
    shape = (heads, fresh, size) if apart else (fresh, heads * size)
    attributes = some_of(layers, scale=0.7, unidirectional=int(fresh == queries))
    inputs = [
        floats(layers, batch, queries, heads * size),
        floats(layers, batch, *shape),
        floats(layers, batch, *shape),
        maybe(layers, lambda: weights(layers, 3 * heads * size)),
        maybe(layers, lambda: padding(layers, batch, queries, keys)),
        maybe(layers, lambda: floats(layers, batch, layers.pick(1, heads), queries, keys)),
    ]
    if past is not None:
        inputs += [floats(layers, batch, heads, past, size) for _ in range(2)]
    outputs = 1 if past is None else 3
    add(layers, MS + "MultiHeadAttention", inputs, outputs, num_heads=heads, **attributes)


def add_group_query(layers):
    shared, size, past = layers.pick(1, 2), layers.pick(16, 32), layers.pick(0, 6)
    heads, queries = shared * layers.pick(1, 3), layers.pick(1, 7, 70)
    batch = 1 if past and queries > 1 else layers.pick(1, 2)
    totals = np.array([past + queries, past // 2 + queries][:batch], np.int32)
    widths = [count * size for count in (heads, shared, shared)]
    if layers.pick(True, False):
        inputs = [floats(layers, batch, queries, sum(widths)), "", ""]
    else:
        inputs = [floats(layers, batch, queries, width) for width in widths]
    inputs += [floats(layers, batch, shared, past, size) for _ in range(2)]
    inputs += [layers.input(totals - 1), layers.input(np.array(totals[0]))]
    attributes = some_of(layers, scale=0.7, softcap=1.5, local_window_size=3, smooth_softmax=1)
    attributes |= some_of(layers, do_rotary=1, rotary_interleaved=1)
    pairs = layers.pick(8, size // 2)
    inputs += [weights(layers, 80, pairs) if "do_rotary" in attributes else "" for _ in range(2)]
    inputs += [
        maybe(layers, lambda: layers.input(layers.random.integers(0, 12, (batch, queries)))),
        maybe(layers, lambda: floats(layers, 1, heads, queries, past + queries)),
        maybe(layers, lambda: weights(layers, heads)),
    ]
    attributes |= {"num_heads": heads, "kv_num_heads": shared}
    add(layers, MS + "GroupQueryAttention", inputs, 3, **attributes)


def add_rotary(layers):
    batch, heads, length, size = layers.pick(1, 2), layers.pick(1, 3), layers.pick(1, 5), 12
    attributes = some_of(layers, interleaved=1, rotary_embedding_dim=8) | {"num_heads": heads}
    pairs = attributes.get("rotary_embedding_dim", size) // 2
    x = floats(layers, batch, *layers.pick((length, heads * size), (heads, length, size)))
    tables = [weights(layers, 80, pairs) for _ in range(2)]
    positions = layers.random.integers(0, 20, (batch, length))
    if layers.pick(True, False):
        add(layers, "RotaryEmbedding", [x, *tables, layers.input(positions)], **attributes)
    else:
        positions = layers.input(layers.pick(positions, np.array([7])))
        add(layers, MS + "RotaryEmbedding", [x, positions, *tables], **attributes)


def add_skip_norm(layers):
    width, simplified = layers.integers(2, 70), layers.pick(True, False)
    inputs = [floats(layers, 2, 5, width), floats(layers, *layers.pick([2], [1], []), 5, width)]
    inputs.append(weights(layers, width))
    inputs += [maybe(layers, lambda: weights(layers, width)) for _ in range(2 - simplified)]
    op = MS + ("SkipSimplifiedLayerNormalization" if simplified else "SkipLayerNormalization")
    result, _, _, total = layers.call_for(4, op, inputs, **some_of(layers, epsilon=0.1))
    layers.output(result, np.float32)
    layers.output(total, np.float32)
    add(layers, "SimplifiedLayerNormalization", [inputs[0], inputs[2]], epsilon=0.1)


def add_embedding(layers):
    width, segments = layers.integers(2, 70), layers.pick(True, False)

    def ids(limit, batch=2):
        return layers.input(layers.random.integers(0, limit, (batch, 5)).astype(np.int32))

    inputs = [ids(90), ids(2) if segments else "", weights(layers, 90, width)]
    inputs += [weights(layers, 9, width), weights(layers, 2, width) if segments else ""]
    inputs += [weights(layers, width), weights(layers, width), maybe(layers, lambda: ids(2))]
    inputs.append(maybe(layers, lambda: ids(9, layers.pick(1, 2))))
    names = layers.call_for(3, MS + "EmbedLayerNormalization", inputs)
    for name, dtype in zip(names, [np.float32, np.int32, np.float32], strict=True):
        layers.output(name, dtype)


def add_gelu(layers):
    width = layers.integers(1, 70)
    x, bias = layers.input(4 * layers.floats((3, width))), weights(layers, width)
    add(layers, MS + "Gelu", [x])
    add(layers, MS + "BiasGelu", [x, bias])
    add(layers, MS + "FastGelu", [x, layers.pick(bias, "")])
    add(layers, MS + "QuickGelu", [x], **some_of(layers, alpha=layers.pick(0.6, 1.0)))


def add_fused_product(layers):
    m, k, n = layers.integers(1, 30, 3)
    attributes = some_of(layers, transA=1, transB=1, alpha=0.3)
    a = floats(layers, 2, *((k, m) if "transA" in attributes else (m, k)))
    shape = [*layers.pick([], [2]), *((n, k) if "transB" in attributes else (k, n))]
    add(layers, MS + "FusedMatMul", [a, layers.pick(floats, weights)(layers, *shape)], **attributes)


def add_interleaved_product(layers):
    m, k, n = layers.integers(1, 30, 3)
    attributes = some_of(layers, transA=1, transB=1, transBatchA=1, transBatchB=1)
    operands = []
    for side, (first, last) in {"A": (m, k), "B": (k, n)}.items():
        if f"trans{side}" in attributes:
            first, last = last, first
        shape = (first, 2, 3, last) if f"transBatch{side}" in attributes else (2, 3, first, last)
        operands.append(floats(layers, *shape))
    add(layers, MS + "FusedMatMul", operands, **attributes)


def add_einsum(layers):
    equation = layers.pick(
        *["bhqd,bhkd->bhqk", "bqhd,bkhd->bhqk", "ij,jk,kl->li", "...ij,...jk"],
        *["i,j", "ii->i", "bij->j", "Ba,aC->CB"],
        *["bii,bj->j", "abc,cd,d->", "i...j,j->...i", "ij,ij->ij"],
        "b i, b j -> b j i",
    )
    sizes = {letter: layers.integers(1, 6) for letter in equation}
    terms = equation.partition("->")[0].replace(" ", "").replace("...", "..").split(",")
    shapes = [[layers.pick(1, sizes[c]) if c == "." else sizes[c] for c in term] for term in terms]
    add(layers, "Einsum", [floats(layers, *shape) for shape in shapes], equation=equation)


@pytest.mark.parametrize(
    "add_layer",
    [
        add_attention,
        add_self_attention,
        add_multi_head,
        add_group_query,
        add_rotary,
        add_skip_norm,
        add_embedding,
        add_gelu,
        add_fused_product,
        add_interleaved_product,
        add_einsum,
    ],
)
def test_random_layers_match(quantize, tmp_path, add_layer):
    layers = Layers(seed=0, opset=23)
    for _ in range(50):
        add_layer(layers)
    for label, ours, theirs in layers.compare(quantize, tmp_path):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5, err_msg=label, strict=True)


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "words"),
    [
        ("Einsum", [(2, 3), (4, 5)], {"equation": "ij,jk"}, "input 1, of shape [4, 5], does not"),
        ("Einsum", [(2, 3)], {"equation": "ij->k"}, "'ij->k' gives no possible result"),
        ("Einsum", [(2, 3)], {"equation": "ij,jk"}, "no possible result for 1 inputs"),
        ("Attention", [(1, 2, 8)] * 3, {"q_num_heads": 3}, "8 cannot be split into 3 heads"),
        ("Attention", [(1, 2, 3, 4)] * 2 + [(1, 2, 5, 4)], {}, "values have shape [1, 2, 5, 4]"),
        ("Attention", [(1, 2, 3, 4)] * 3 + [(3, 4)], {}, "a mask of float32 [3, 4] does not fit"),
        ("RotaryEmbedding", [(1, 1, 3, 4), (1, 2, 2), (1, 2, 2)], {}, "position 2 is outside"),
        (MS + "Attention", [(1, 2, 4), (4, 12)], {"do_rotary": 1}, "do_rotary = 1 is not"),
        (MS + "BiasGelu", [(2, 4), (3,)], {}, "has shape [3], but needs 4 elements"),
    ],
)
def test_what_cannot_run_is_refused(quantize, tmp_path, op, shapes, attributes, words):
    layers = Layers(seed=0, opset=23)
    add(layers, op, [floats(layers, *shape) for shape in shapes], **attributes)
    assert words in layers.refusal(quantize, tmp_path)


def test_samples_may_differ_in_length(quantize, tmp_path):
    """One program meets a longer sample, a shorter one, and an empty cache."""
    layers = Layers(seed=0, opset=23)
    inputs = [floats(layers, 1, 1, 8), weights(layers, 8, 24), weights(layers, 24), ""]
    inputs.append(floats(layers, 2, 1, 2, 1, 4))
    result, _ = layers.call_for(2, MS + "Attention", inputs, num_heads=2, unidirectional=1)
    axes = layers.constant(np.array([1]))
    layers.output(layers.call("ReduceSum", [result, axes], keepdims=0), np.float32)
    layers.save(tmp_path)
    model = onnx.load(tmp_path / "layers.onnx")
    model.graph.input[0].CopyFrom(declare("x0", np.float32, [1, "tokens", 8]))
    model.graph.input[1].CopyFrom(declare("x1", np.float32, [2, 1, 2, "past", 4]))
    onnx.save(model, tmp_path / "layers.onnx")

    session, expected = onnxruntime.InferenceSession(tmp_path / "layers.onnx"), []
    (tmp_path / "samples").mkdir()
    for index, (tokens, past) in enumerate([(3, 0), (11, 2), (1, 13), (3, 0)]):
        feeds = {"x0": layers.floats((1, tokens, 8)), "x1": layers.floats((2, 1, 2, past, 4))}
        np.savez(tmp_path / f"samples/{index}.npz", **feeds)
        expected += session.run(None, feeds)
    arguments = ["layers.onnx", "--data", "samples", "--output", "out.npz", "--threads", 1]
    quantize("infer", *arguments, cwd=tmp_path)
    ours = np.load(tmp_path / "out.npz")[layers.outputs[0].name]
    np.testing.assert_allclose(ours.reshape(4, 1, 8), expected, atol=2e-5)


@pytest.mark.parametrize(("tokens", "past"), [(7, 0), (1, 6), (4, 3)])
def test_a_fused_gpt2_matches(quantize, shared, tmp_path, tokens, past):
    model = shared / "data/onnx/gpt2_tiny_random.onnx"
    session, random = onnxruntime.InferenceSession(model), np.random.default_rng(0)
    feeds = {
        "input_ids": random.integers(0, 1000, (2, tokens)),
        "position_ids": np.tile(np.arange(past, past + tokens), (2, 1)),
        "attention_mask": np.arange(past + tokens) >= np.array([[0], [2]]),
    }
    for value in session.get_inputs():
        array = feeds.get(value.name, random.normal(size=(2, 2, 4, past, 8)))
        feeds[value.name] = array.astype(value.type[7:-1].replace("float", "float32"))
    np.savez(tmp_path / "in.npz", **feeds)
    quantize("infer", model, "--data", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    ours = np.load(tmp_path / "out.npz")
    for value, theirs in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        np.testing.assert_allclose(ours[value.name], theirs, atol=1e-5, strict=True)
