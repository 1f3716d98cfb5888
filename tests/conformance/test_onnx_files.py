"""An ONNX file that is read and written again is valid and computes what it did."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

ort.set_default_logger_severity(4)

FLOAT = TensorProto.FLOAT


@pytest.fixture
def rewrite(quantize, tmp_path):
    """Runs a job that leaves everything float. Gives the output's path, or the error."""

    def run(model, expect=0):
        if isinstance(model, onnx.ModelProto):
            (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
            model = tmp_path / "model.onnx"
        output = tmp_path / "output.onnx"
        job = {"model": str(model), "output": str(output), "effort": "fast"}
        job |= {"weights": {"type": "float"}, "activations": {"type": "float"}}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        done = quantize("run", tmp_path / "job.yaml", expect=expect)
        if expect:
            assert f"{model}: " in done.stderr and not output.exists()
            return done.stderr
        onnx.checker.check_model(output, full_check=True)
        return output

    return run


def outputs_of(model, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source, options).run(None, feeds)


def assert_same(got, wanted, tolerance=1e-5):
    for ours, theirs in zip(got, wanted, strict=True):
        if isinstance(theirs, np.ndarray) and theirs.dtype.kind == "f":
            margin = tolerance * np.abs(theirs).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=margin, strict=True)
        else:
            np.testing.assert_equal(ours, theirs)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def floats(*items):
    return np.array(items, np.float32)


def node(op, inputs="x", outputs="y", **attributes):
    return helper.make_node(op, inputs.split(","), outputs.split(","), **attributes)


def info(name, shape=None, kind=FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def graph_of(nodes, inputs, outputs, **constants):
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    return helper.make_graph(nodes, "g", inputs, outputs, tensors)


def model_of(graph, opset=13, domain=None, **fields):
    imports = [helper.make_opsetid("", opset)]
    imports += [helper.make_opsetid(domain, 1)] if domain else []
    return helper.make_model(graph, opset_imports=imports, ir_version=8, **fields)


def opset_of(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


def traced(opset, nodes, x, **constants):
    """A model from x to the last node's outputs, which are declared as ONNX Runtime gives them."""
    untyped = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output]
    inputs = [info("x", x.shape, helper.np_dtype_to_tensor_dtype(x.dtype))]
    model = model_of(graph_of(nodes, inputs, untyped, **constants), opset)
    results = outputs_of(model, {"x": x})
    for output, result in zip(model.graph.output, results, strict=True):
        kind = helper.np_dtype_to_tensor_dtype(result.dtype)
        output.CopyFrom(info(output.name, [None] * result.ndim, kind))
    return model, results


IMAGE = normal(2, 4, 5, 7)
HALF = IMAGE.astype(np.float16)
NORM = "BatchNormalization", "x,s,b,m,v"
CHANNELS = {name: np.abs(normal(4)) + i for i, name in enumerate("sbmv")}
POSITIONS = {name: np.abs(normal(4, 5, 7)) + i for i, name in enumerate("sbmv")}
GROW, SHRINK, BOTH = floats(1, 1, 1.7, 2), floats(1, 1, 0.7, 0.45), floats(1, 1, 1.7, 0.45)
BOXES = {"r": floats([0, 1, 4, 3], [1, 0, 5, 4]), "i": np.array([0, 1])}
INDICES = {"i": np.array([[2, 0], [1, 3]]), "u": normal(2, 2)}
SIZES = {"e": floats(), "n": np.array([2, 4, 8, 9])}
PADS = [0, 0, 1, 2, 0, 0, 3, 0]
IN_HALF = [node("Cast", "x", "h", to=10), node("Clip", "h", "c", min=0.5), node("Cast", "c", to=1)]

# By name: the opset, the nodes, the input and the constants.
OLD_MODELS = {
    "batch-norm": (7, [node(*NORM, spatial=1)], IMAGE, CHANNELS),
    "batch-norm-positions": (7, [node(*NORM, spatial=0, epsilon=0.5)], IMAGE, POSITIONS),
    "clip": (7, [node("Clip", min=-0.5, max=0.25)], IMAGE, {}),
    "clip-max": (10, [node("Clip", max=0.25)], IMAGE, {}),
    "clip-half": (9, IN_HALF, HALF.astype(np.float32), {}),
    "dft": (17, [node("DFT")], normal(2, 4, 6, 1), {}),
    "dropout": (7, [node("Dropout", "x", "d,mask", ratio=0.3), node("Neg", "d")], IMAGE, {}),
    "grid": (16, [node("GridSample", "x,g", mode="bicubic")], IMAGE, {"g": normal(2, 3, 3, 2)}),
    "hardmax": (11, [node("Hardmax", axis=2)], IMAGE, {}),
    "log-softmax": (11, [node("LogSoftmax", axis=-2)], IMAGE, {}),
    "pad": (7, [node("Pad", pads=PADS, value=1.5)], IMAGE, {}),
    "pad-half": (10, [node("Pad", pads=PADS, value=1.5)], HALF, {}),
    "pad-reflect": (7, [node("Pad", pads=PADS, mode="reflect")], IMAGE, {}),
    "reduce-all": (11, [node("ReduceMax")], IMAGE, {}),
    "reduce-mean": (11, [node("ReduceMean", axes=[1, -1], keepdims=0)], IMAGE, {}),
    "reduce-sum": (11, [node("ReduceSum", axes=[2])], IMAGE, {}),
    "resize-grow": (10, [node("Resize", "x,s")], IMAGE, {"s": GROW}),
    "resize-shrink": (10, [node("Resize", "x,s")], IMAGE, {"s": SHRINK}),
    "resize-both": (10, [node("Resize", "x,s")], IMAGE, {"s": BOTH}),
    "resize-linear": (10, [node("Resize", "x,s", mode="linear")], IMAGE, {"s": BOTH}),
    "resize-sizes": (11, [node("Resize", "x,e,e,n", mode="linear")], IMAGE, SIZES),
    "roi-align": (10, [node("RoiAlign", "x,r,i", output_height=2)], IMAGE, BOXES),
    "scatter": (9, [node("Scatter", "x,i,u", axis=1)], normal(2, 4), INDICES),
    "slice": (9, [node("Slice", starts=[1, -3], ends=[3, 99], axes=[1, 3])], IMAGE, {}),
    "slice-leading": (9, [node("Slice", starts=[1], ends=[2])], IMAGE, {}),
    "softmax": (7, [node("Softmax")], IMAGE, {}),
    "softmax-last": (11, [node("Softmax", axis=3)], IMAGE, {}),
    "softmax-ones": (11, [node("Softmax")], normal(2, 4, 1, 1), {}),
    "split": (11, [node("Split", "x", "y,z", axis=2, split=[2, 3])], IMAGE, {}),
    "split-even": (11, [node("Split", "x", "y,z", axis=1)], IMAGE, {}),
    "squeeze": (11, [node("Squeeze", axes=[2])], normal(1, 4, 1), {}),
    "top-k": (9, [node("TopK", "x", "y,z", k=3)], IMAGE, {}),
    "unsqueeze": (11, [node("Unsqueeze", axes=[0, 3])], IMAGE, {}),
    "upsample-7": (7, [node("Upsample", scales=GROW.tolist())], IMAGE, {}),
    "upsample-9": (9, [node("Upsample", "x,s", mode="linear")], IMAGE, {"s": GROW}),
}


@pytest.mark.parametrize("name", OLD_MODELS)
def test_an_old_node_keeps_its_meaning(rewrite, name):
    opset, nodes, x, constants = OLD_MODELS[name]
    model, wanted = traced(opset, nodes, x, **constants)
    output = rewrite(model)
    assert opset_of(onnx.load(output)) == max(opset, 13)
    assert_same(outputs_of(output, {"x": x}), wanted)


@pytest.mark.parametrize("name", OLD_MODELS)
def test_every_node_follows_to_opset_21(rewrite, name):
    opset, nodes, x, constants = OLD_MODELS[name]
    model, wanted = traced(opset, nodes, x, **constants)
    model.graph.node.append(node("Cast", "nibbles", "wide", to=FLOAT))
    model.graph.input.append(info("nibbles", [2], TensorProto.INT4))
    model.graph.output.append(info("wide", [2]))
    written = onnx.load(rewrite(model))
    assert (opset_of(written), written.ir_version) == (21, 10)
    del written.graph.node[-1], written.graph.input[-1], written.graph.output[-1]
    assert_same(outputs_of(written, {"x": x}), wanted)


def test_group_normalization_18_has_a_scale_for_each_group(rewrite):
    scale, bias = floats(2, 3), floats(-1, 1)
    nodes = [node("GroupNormalization", "x,s,b", num_groups=2)]
    graph = graph_of(nodes, [info("x", IMAGE.shape)], [info("y", IMAGE.shape)], s=scale, b=bias)
    groups = IMAGE.reshape(2, 2, -1)
    centred = groups - groups.mean(2, keepdims=True)
    wanted = centred / np.sqrt(groups.var(2, keepdims=True) + 1e-5) * scale[:, None] + bias[:, None]
    got = outputs_of(rewrite(model_of(graph, 18)), {"x": IMAGE})
    assert_same(got, [wanted.reshape(IMAGE.shape)])


def test_a_softmax_on_the_last_axis_needs_no_more_nodes(rewrite):
    nodes = [node("Unsqueeze", "x", "u", axes=[0]), node("Softmax", "u", "s", axis=4)]
    model, _ = traced(11, [*nodes, node("Neg", "s")], IMAGE)
    assert len(onnx.load(rewrite(model)).graph.node) == 3


def test_every_form_of_constant(rewrite):
    forms = [
        {"value_int": -3},
        {"value_ints": [1, -(2**40)]},
        {"value_float": 0.5},
        {"value_floats": [1.5, -2.0]},
        {"value_strings": ["a", "b"]},
        {"value": numpy_helper.from_array(normal(40, 40))},
    ]
    for dtype in "efdbBhHiIlL?":
        array = np.array([-3, 0, 100]).astype(dtype)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        forms.append({"value": helper.make_tensor("listed", kind, [3], array)})
    names = [f"c{i}" for i in range(len(forms))]
    nodes = [helper.make_node("Constant", [], [n], **f) for n, f in zip(names, forms, strict=True)]
    graph = graph_of(nodes, [info("x", [1])], [onnx.ValueInfoProto(name=name) for name in names])
    model = onnx.shape_inference.infer_shapes(model_of(graph))
    output = rewrite(model)
    assert [n.attribute[0].name for n in onnx.load(output).graph.node] == ["value_strings"]
    assert_same(outputs_of(output, {"x": floats(0)}), outputs_of(model, {"x": floats(0)}), 0)


def branches(then_nodes, else_nodes, output="y", **constants):
    then, other = (
        graph_of(nodes, [], [info(nodes[-1].output[0], [2])], **constants)
        for nodes in (then_nodes, else_nodes)
    )
    return node("If", "c", output, then_branch=then, else_branch=other)


def assert_both_branches(output, x, wanted):
    for condition, result in zip((True, False), wanted, strict=True):
        assert_same(outputs_of(output, {"x": x, "c": np.array(condition)}), [result])


BRANCH_INPUTS = [info("x", [2]), info("c", [], TensorProto.BOOL)]


def test_subgraphs_see_outer_names_unless_they_hide_them(rewrite):
    x, outer, inner = floats(1, 2), floats(10, 20), floats(300, 400)
    nodes = [  # out of order, and the If needs `late` only from within
        node("Add", "r,w"),
        branches([node("Add", "late,w", "t")], [node("Clip", "x", "t", max=1.5)], "r", w=inner),
        node("Neg", "x", "late"),
    ]
    output = rewrite(model_of(graph_of(nodes, BRANCH_INPUTS, [info("y", [2])], w=outer), 10))
    assert_both_branches(output, x, [inner - x + outer, floats(1, 1.5) + outer])


def test_a_constant_of_two_branches_is_stored_once(rewrite):
    x, w = floats(1, 2), floats(10, 20)
    choice = branches([node("Mul", "x,w", "t")], [node("Neg", "x", "unused")])
    choice.attribute[0].g.output[0].name = "w"
    output = rewrite(model_of(graph_of([choice], BRANCH_INPUTS, [info("y", [2])], w=w)))
    assert output.read_bytes().count(w.tobytes()) == 1
    assert_both_branches(output, x, [x * w, w])


def function(name, inputs, outputs, nodes, **fields):
    imports = [helper.make_opsetid("", 13), helper.make_opsetid("own", 1)]
    return helper.make_function("own", name, inputs, outputs, nodes, imports, **fields)


def referring(made, name, reference):
    made.attribute.add(name=name, ref_attr_name=reference, type=onnx.AttributeProto.FLOAT)
    return made


def test_functions_are_inlined(rewrite):
    leak = referring(node("LeakyRelu", "a", "t", name="leak"), "alpha", "slope")
    default = [helper.make_attribute("slope", 0.25)]
    inner = function("Inner", ["a"], ["b"], [leak, node("Neg", "t", "b")], attribute_protos=default)
    call = referring(node("Inner", "a", "b", domain="own"), "slope", "by")
    outer = function("Outer", ["a"], ["b", "a"], [call], attributes=["by"])
    nodes = [node("Outer", "x", "t,z", domain="own", by=0.5), node("Outer", "t", domain="own")]
    graph = graph_of(nodes, [info("x", [2])], [info("y", [2]), info("z", [2])])
    output = rewrite(model_of(graph, domain="own", functions=[inner, outer]))
    assert not onnx.load(output).functions
    assert_same(outputs_of(output, {"x": floats(-8, 8)}), [floats(-4, 2), floats(-8, 8)])


def test_what_is_unknown_or_merely_noted_is_written_back(rewrite):
    strange = node("Odd.Op", "x,,words", "y", domain="own", name="n", doc_string="note", to=7)
    strange.attribute.append(helper.make_attribute("kind", info("", [1]).type))
    strange.metadata_props.add(key="line", value="12")
    inputs = [info("x", ["batch", None, 3]), helper.make_tensor_sequence_value_info("q", 1, [1])]
    inputs[0].doc_string = "pixels"
    graph = graph_of([strange], inputs, [info("y", ["batch"])], words=np.array(["a"], object))
    graph.doc_string = "about the graph"
    model = model_of(graph, domain="own", producer_name="maker", doc_string="about the model")
    helper.set_model_props(model, {"labels": "cat,dog"})
    written = onnx.load(rewrite(model))
    assert written.graph.node.pop(0).attribute[0].t == model.graph.initializer.pop()
    assert written == model


def test_a_producer_that_spells_the_identifier_of_tflite_is_still_onnx(rewrite):
    graph = graph_of([node("Neg")], [info("x", [2])], [info("y", [2])])
    model = model_of(graph, producer_name="TFL3 converter")
    assert model.SerializeToString()[4:8] == b"TFL3"
    assert_same(outputs_of(rewrite(model), {"x": floats(1, -2)}), [floats(-1, 2)])


def adding(**fields):
    graph = graph_of([node("Add", "x,w")], [info("x", [2])], [info("y", [2])])
    graph.initializer.add(**{"name": "w", "data_type": FLOAT, "dims": [2]} | fields)
    return model_of(graph)


def external(**entries):
    listed = [onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in entries.items()]
    return adding(data_location=TensorProto.EXTERNAL, external_data=listed)


def test_external_data_is_read_at_its_offset(rewrite, tmp_path):
    (tmp_path / "w.bin").write_bytes(b"odd" + floats(3, 4, 5).tobytes())
    output = rewrite(external(location="./w.bin", offset=3))
    assert_same(outputs_of(output, {"x": floats(1, 1)}), [floats(4, 5)])


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "../outside.bin"}, "model's folder"),
        ({"location": "{outside}"}, "model's folder"),
        ({"location": "link.bin"}, "model's folder"),
        ({"location": "absent.bin"}, "cannot open its external data 'absent.bin'"),
        ({"location": "w.bin", "offset": 1}, "truncated"),
        ({"location": "w.bin", "offset": 2**64 - 1}, "truncated"),
        ({"location": "w.bin", "offset": -1}, "not a count"),
        ({"location": "w.bin", "length": 4}, "takes 8 bytes, but it has 4"),
    ],
)
def test_bad_external_data_is_refused(rewrite, tmp_path, entries, words):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    folder.mkdir()
    outside.write_bytes(bytes(8))
    (folder / "w.bin").write_bytes(bytes(8))
    (folder / "link.bin").symlink_to(outside)
    model = external(**entries | {"location": entries["location"].format(outside=outside)})
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    message = rewrite(folder / "m.onnx", expect=2)
    assert "tensor 'w'" in message and words in message


def chain(*nodes, opset=13, **fields):
    return model_of(graph_of(nodes, BRANCH_INPUTS, [info("y", [2])]), opset, "own", **fields)


def doubling(depth):
    """Each function calls the next twice."""
    bodies = [
        [node(f"F{i + 1}", "a", "t", domain="own"), node(f"F{i + 1}", "t", "b", domain="own")]
        for i in range(depth)
    ]
    return [function(f"F{i}", ["a"], ["b"], body) for i, body in enumerate(bodies)]


CALL = node("F0", domain="own")
BAD_MODELS = {
    "has a cycle": chain(node("Neg", "t", "y"), node("Neg", "y", "t")),
    "'t' is used but never defined": chain(node("Neg", "t")),
    "'y' is defined twice": chain(node("Neg"), node("Abs")),
    "opset 6": chain(node("Neg"), opset=6),
    "opset 99": chain(node("Neg"), opset=99),
    "call itself": chain(CALL, functions=[function("F0", ["x"], ["y"], [CALL])]),
    "inlining": chain(CALL, functions=doubling(30)),
    "only in training": chain(node("Dropout", "x", "t,y"), opset=7),
    "impossible": adding(dims=[2**40, 2**40]),
    "more than 8 dimensions": adding(dims=[1] * 9),
    "takes 8 bytes, but it has 12": adding(float_data=[1, 2, 3]),
}


@pytest.mark.parametrize("words", BAD_MODELS)
def test_a_broken_graph_is_refused(rewrite, words):
    assert words in rewrite(BAD_MODELS[words], expect=2)


def sample_for(value):
    tensor = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    dims = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
    if value.name == "sr":
        return np.array(16000)
    if value.name == "input" and len(dims) == 2:
        return normal(1, 576)
    shape = [dim or (64 if len(dims) == 4 and axis else 1) for axis, dim in enumerate(dims)]
    if value.name == "attention_mask":
        shape[1] = 2
    return normal(*shape, dtype=dtype) if dtype.kind == "f" else np.ones(shape, dtype)


def test_real_models(rewrite, shared):
    paths = sorted((shared / "data/onnx").rglob("*.onnx"))
    assert paths
    for path in paths:
        output = rewrite(path)
        source, written = onnx.load(path).graph, onnx.load(output).graph
        constants = {tensor.name for tensor in source.initializer}
        inputs = [value for value in source.input if value.name not in constants]
        assert list(written.input) == inputs and written.output == source.output, path
        feeds = {value.name: sample_for(value) for value in inputs}
        tolerance = 1e-2 if "fp16" in path.name else 1e-4
        assert_same(outputs_of(output, feeds), outputs_of(path, feeds), tolerance)
