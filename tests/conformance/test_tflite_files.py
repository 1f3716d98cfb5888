"""TFLite files against LiteRT: what we read computes the same, and what we write runs there."""

import io
import zipfile

import numpy as np
import pytest

import tflite_layers
from tflite_layers import IMAGE, conv, dense
from tflite_models import (
    RESOLVERS,
    TYPE_NAMES,
    Interpreter,
    Model,
    load,
    operator_names,
    random_inputs,
    record,
    run_litert,
    run_ours,
)

REAL_MODELS = """ad_autoencoder_float blazeface_short_fp16 dtln_stage1 ic_resnet8_float
kws_dscnn_float lyra_rvq mnist_lstm mobilenet_v1_025_224 movie_review slimnet_portrait sww_float
selfie_segmentation_fp16 vww_mobilenet_float"""


def assert_close(ours, theirs, tolerance=1e-4):
    """`tolerance` is a share of each output's largest value."""
    assert list(ours) == list(theirs)
    for name, wanted in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (wanted.dtype, wanted.shape)
        got, wanted = ours[name].astype(float), wanted.astype(float)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


@pytest.mark.parametrize("name", tflite_layers.CASES)
def test_operator_matches_litert(quantize, tmp_path, name):
    path = tflite_layers.build(name, tmp_path / "model.tflite")
    feeds = random_inputs(path)
    assert_close(run_ours(quantize, path, feeds, tmp_path), run_litert(path, feeds, "litert"))


@pytest.mark.parametrize("name", REAL_MODELS.split())
def test_real_model_matches_litert(quantize, shared, tmp_path, name):
    path = shared / f"data/tflite/{name}.tflite"
    feeds = random_inputs(path)
    assert_close(run_ours(quantize, path, feeds, tmp_path), run_litert(path, feeds, "litert"))


@pytest.mark.parametrize(
    ("op", "label"), [("MyDetector", "tflite.custom.MyDetector"), ("SVDF", "tflite.SVDF")]
)
def test_other_operators_are_refused_by_name(quantize, tmp_path, op, label):
    m = Model()
    path = m.save(tmp_path / "model.tflite", m.op(op, [m.input((1, 4))], m.tensor((1, 4))))
    np.save(tmp_path / "x.npy", np.ones((1, 4), np.float32))
    assert label in quantize("inspect", path).stdout
    flags = "--data", tmp_path / "x.npy", "--output", tmp_path / "y.npz"
    assert label in quantize("infer", path, *flags, expect=2).stderr


SCHEMES = {
    "int8": [],
    "per_tensor": ["weights.granularity=tensor"],
    "int4": ["weights.type=int4"],
    "int16": ["activations.type=int16"],
    "int4_int16": ["weights.type=int4", "activations.type=int16"],
    "dynamic": ["activations.type=dynamic"],
    "dynamic_per_tensor": ["activations.type=dynamic", "weights.granularity=tensor"],
    "dynamic_int4": ["activations.type=dynamic", "weights.type=int4"],
    "weight_only": ["activations.type=float"],
    "weight_only_int4": ["activations.type=float", "weights.type=int4"],
}
BLOCKS = "activations.type=float", "weights.type=int4", "weights.granularity=block"
LAYERS = """conv_grouped conv_strided depthwise fully_connected_keeping_dimensions
transpose_conv_same"""
# Their results are decisions, which the least noise can turn.
DECIDING = {"arg_max", "arg_min", "equal"}


def write(quantize, path, *settings, expect=0):
    """Quantizes on samples that include those of random_inputs(path)."""
    samples = [random_inputs(path, seed) for seed in range(3)]
    data, output = path.with_name("samples.npz"), path.with_name("written.tflite")
    np.savez(data, **{name: np.stack([s[name] for s in samples]) for name in samples[0]})
    flags = [
        word
        for setting in ("effort=fast", "weights.type=int8", *settings)
        for word in ("--set", setting)
    ]
    done = quantize("run", path, "--data", data, "--output", output, *flags, expect=expect)
    return done.stderr if expect else output


def write_without_data(quantize, path):
    """Quantizes the weights alone, so the model need not be one that we can run."""
    output = path.with_name("written.tflite")
    flags = "--set", "effort=fast", "--set", "activations.type=float"
    quantize("run", path, "--output", output, *flags)
    return output


def assert_approximates(written, path, least_db, target="litert"):
    feeds = random_inputs(path)
    wanted, got = run_litert(path, feeds, "litert"), run_litert(written, feeds, target)
    assert list(got) == list(wanted)
    for name, values in wanted.items():
        assert (got[name].dtype, got[name].shape) == (values.dtype, values.shape)
        noise = np.sum((got[name].astype(float) - values) ** 2)
        assert noise <= np.sum(values.astype(float) ** 2) / 10 ** (least_db / 10), name


def versions(path):
    file = load(path)
    codes = [file.operatorCodes[op.opcodeIndex] for op in file.subgraphs[0].operators]
    return {name: code.version for name, code in zip(operator_names(file), codes, strict=True)}


def operand_types(path, name):
    file = load(path)
    graph = file.subgraphs[0]
    op = graph.operators[operator_names(file).index(name)]
    return " ".join(TYPE_NAMES[graph.tensors[index].type] for index in op.inputs)


@pytest.mark.parametrize("name", sorted(set(tflite_layers.CASES) - DECIDING))
def test_written_operator_runs_in_litert(quantize, tmp_path, name):
    path = tflite_layers.build(name, tmp_path / "model.tflite")
    assert_approximates(write(quantize, path), path, least_db=18)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", LAYERS.split())
def test_every_scheme_runs_on_both_sets_of_kernels(quantize, tmp_path, name, scheme):
    path = tflite_layers.build(name, tmp_path / "model.tflite")
    for target in RESOLVERS:
        written = write(quantize, path, f"target={target}", *SCHEMES[scheme])
        assert_approximates(written, path, 12 if "int4" in scheme else 28, target)


@pytest.mark.parametrize("name", ["relu6", "relu_0_to_1", "add", "pack", "padv2", "classifier"])
def test_int16_runs_in_litert(quantize, tmp_path, name):
    path = tflite_layers.build(name, tmp_path / "model.tflite")
    assert_approximates(write(quantize, path, *SCHEMES["int16"]), path, least_db=30)


@pytest.mark.parametrize(
    ("settings", "types", "wanted"),
    [
        (SCHEMES["int8"], "int8 int8 int32", [1, 4, 2]),
        (SCHEMES["int4"], "int8 int4 int32", [1, 10, 2]),
        (SCHEMES["int16"], "int16 int8 int64", [2, 7, 3]),
        (SCHEMES["dynamic"], "float32 int8 float32", [None, 12, None]),
        (SCHEMES["dynamic_per_tensor"], "float32 int8 float32", [None, 9, None]),
        (SCHEMES["weight_only"], "float32 float32 float32", [None, 1, 5]),
        (BLOCKS, "float32 int4 float32", [None, 12, None]),
    ],
)
def test_types_and_versions_follow_the_scheme(quantize, tmp_path, settings, types, wanted):
    path = tflite_layers.build("fully_connected", tmp_path / "model.tflite")
    written = write(quantize, path, *settings)
    assert operand_types(written, "FULLY_CONNECTED") == types
    assert list(map(versions(written).get, ["QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE"])) == wanted
    assert_approximates(written, path, least_db=12)


@pytest.mark.parametrize("name", ["sum", "depth_to_space"])
def test_the_reference_kernels_run_what_they_partly_lack(quantize, tmp_path, name):
    path = tflite_layers.build(name, tmp_path / "model.tflite")
    written = write(quantize, path, "target=litert-reference")
    assert_approximates(written, path, 28, "litert-reference")


def test_an_integer_model_is_one_chain_of_integer_operators(quantize, tmp_path):
    path = tflite_layers.build("classifier", tmp_path / "model.tflite")
    file = load(write(quantize, path, "interface=integer"))
    graph = file.subgraphs[0]
    names = ["CONV_2D", "CONV_2D", "ADD", "MEAN", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX"]
    assert operator_names(file) == names
    assert {TYPE_NAMES[tensor.type] for tensor in graph.tensors} == {"int8", "int32"}
    assert list(graph.tensors[graph.operators[3].outputs[0]].shape) == [1, 1, 1, 4]


@pytest.mark.parametrize("name", ["computed_shapes", "splits", "one_hot", "lstm_full", "pack"])
def test_operators_of_several_nodes_are_written_as_they_were(quantize, tmp_path, name):
    path = tflite_layers.build(name, tmp_path / "model.tflite")
    written = operator_names(load(write(quantize, path)))
    assert [op for op in written if "QUANTIZE" not in op] == operator_names(load(path))


def test_a_convolution_without_a_bias_gets_one(quantize, tmp_path):
    m = Model()
    operands = [m.input(IMAGE), tflite_layers.weights(m, 1, 3, 3, 4), m.constant([0.0] * 4)]
    options = tflite_layers.window(depthMultiplier=1)
    y = m.op("DEPTHWISE_CONV_2D", operands, m.tensor(IMAGE), "DepthwiseConv2D", **options)
    twin = m.save(tmp_path / "twin.tflite", y)
    m.graph.operators[0].inputs.pop()
    written = write(quantize, m.save(tmp_path / "model.tflite", y))
    assert operand_types(written, "DEPTHWISE_CONV_2D") == "int8 int8 int32"
    assert_approximates(written, twin, least_db=28)


@pytest.mark.parametrize("length", [0, 3])
def test_an_output_of_a_type_that_we_cannot_compute_with_is_kept(quantize, tmp_path, length):
    m = Model()
    y = m.op("NEG", [m.input((1, 4))], m.tensor((1, 4)))
    values = np.arange(length, dtype=np.complex64) * 1j
    path = m.save(tmp_path / "model.tflite", y, m.constant(values))
    written = load(write_without_data(quantize, path))
    kept = written.subgraphs[0].tensors[written.subgraphs[0].outputs[1]]
    data = written.buffers[kept.buffer].data
    assert (kept.type, [*kept.shape]) == (m.graph.tensors[-1].type, [length])
    assert (b"" if data is None else data.tobytes()) == values.tobytes()


@pytest.mark.parametrize("kind", [{"dtype": np.complex64}, {"dtype": np.int8, "scale": 0.5}])
def test_an_empty_operand_of_an_unknown_operator_keeps_its_type(quantize, tmp_path, kind):
    m = Model()
    x, empty = m.input((1, 4)), m.tensor((2, 0), **kind)
    path = m.save(tmp_path / "model.tflite", m.op("Strange", [x, empty], m.tensor((1, 4))))
    graph = load(write_without_data(quantize, path)).subgraphs[0]
    kept = graph.tensors[graph.operators[-1].inputs[1]]
    assert (kept.type, [*kept.shape]) == (m.graph.tensors[empty].type, [2, 0])


@pytest.mark.parametrize("oddity", ["an input with a buffer", "a result marked as a variable"])
def test_a_computed_operand_stays_connected(quantize, tmp_path, oddity):
    m = Model()
    x = m.input((1, 4), buffer=m.buffer(bytes(16)) if "buffer" in oddity else 0)
    between = m.op("First", [x], m.tensor((1, 4), isVariable="variable" in oddity))
    path = m.save(tmp_path / "model.tflite", m.op("Second", [between], m.tensor((1, 4))))
    graph = load(write_without_data(quantize, path)).subgraphs[0]
    first, second = graph.operators
    assert [*first.inputs, *second.inputs] == [*graph.inputs, *first.outputs]


def test_a_model_without_operators_may_give_a_quantized_constant(quantize, tmp_path):
    m = Model()
    m.input((1, 4))
    path = m.save(tmp_path / "model.tflite", m.tensor((1, 0), np.int8, scale=0.5))
    assert len(load(write_without_data(quantize, path)).subgraphs[0].outputs) == 1


def test_a_custom_operator_survives_quantizing_weights_alone(quantize, tmp_path):
    m = Model()
    x = dense(m, m.input((1, 64)), (1, 8), 64)
    y = m.op("MyDetector", [x, None, m.constant([4, 5])], m.tensor((1, 2)))
    m.graph.operators[-1].customOptions = [1, 2, 3]
    path = m.save(tmp_path / "model.tflite", y)
    written = write_without_data(quantize, path)

    file = load(written)
    *_, layer, custom = file.subgraphs[0].operators
    assert operator_names(file) == ["DEQUANTIZE", "FULLY_CONNECTED", "CUSTOM"]
    assert file.operatorCodes[custom.opcodeIndex].customCode == b"MyDetector"
    assert list(custom.customOptions) == [1, 2, 3]
    assert list(custom.inputs[:2]) == [layer.outputs[0], -1]
    table = file.buffers[file.subgraphs[0].tensors[custom.inputs[2]].buffer].data
    assert list(table.view(np.int32)) == [4, 5]


@pytest.mark.parametrize("name", ["conv_strided", "depthwise", "fully_connected_flattening"])
@pytest.mark.parametrize("scheme", ["int8", "int4", "weight_only", "weight_only_int4"])
def test_quantized_files_are_read_as_litert_reads_them(quantize, tmp_path, name, scheme):
    written = write(quantize, tflite_layers.build(name, tmp_path / "m.tflite"), *SCHEMES[scheme])
    feeds = random_inputs(written)
    ours, theirs = (
        run_ours(quantize, written, feeds, tmp_path),
        run_litert(written, feeds, "litert"),
    )
    assert_close(ours, theirs, 1e-4 if "weight_only" in scheme else 0.01)


def test_old_codes_and_repeated_names_are_read(quantize, tmp_path):
    m = Model()
    x = dense(m, conv(m, m.input(IMAGE), IMAGE, (4, 1, 1, 4)), (42, 3), 4)
    for code in m.file.operatorCodes:
        code.builtinCode = 0
    for tensor in m.graph.tensors[1:]:
        tensor.name = "same"
    m.graph.tensors[1].name = None
    path = m.save(tmp_path / "model.tflite", x)
    feeds = random_inputs(path)
    assert_close(run_ours(quantize, path, feeds, tmp_path), run_litert(path, feeds))
    assert_approximates(write(quantize, path), path, least_db=25)


@pytest.mark.parametrize("appended", [True, False], ids=["appended", "concatenated"])
def test_signatures_metadata_and_the_archive_survive(quantize, tmp_path, appended):
    m = Model()
    for key in "first", "second":
        if key == "second":
            m.start_subgraph()
        x, extra = m.input((None, 64), name=f"{key}_x:0"), m.input((1,), name=f"{key}_unused:0")
        y = dense(m, x, (None, 40), 64)
        m.signature(key, {"x": x, "unused": extra}, {"z": dense(m, y, (None, 3), 40), "y": y})
    m.file.description = "two heads"
    m.file.metadata.append(record("Metadata", name="note", buffer=m.buffer(b"kept")))
    path = m.save(tmp_path / "model.tflite")
    stream = io.BytesIO(path.read_bytes() if appended else b"")
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    path.write_bytes((b"" if appended else path.read_bytes()) + stream.getvalue())

    data, written = tmp_path / "samples.npz", tmp_path / "written.tflite"
    feeds = {
        "x": np.linspace(-1, 1, 256, dtype=np.float32).reshape(4, 64),
        "unused": np.float32([1]),
    }
    np.savez(data, x=feeds["x"], unused=np.arange(4, dtype=np.float32))
    quantize(
        "run",
        path,
        "--data",
        data,
        "--output",
        written,
        "--set",
        "calibration.signature=second",
        "--type=int8",
    )

    before, after = Interpreter(str(path)), Interpreter(str(written))
    assert after.get_signature_list() == before.get_signature_list()
    for key, tolerance in ("first", 0), ("second", 0.05):
        old, new = before.get_signature_runner(key), after.get_signature_runner(key)
        assert_close(new(**feeds), old(**feeds), tolerance)
    file = load(written)
    for old, new in zip(load(path).subgraphs, file.subgraphs, strict=True):
        assert interface(new) == interface(old)
    assert operator_names(file, 0) == ["FULLY_CONNECTED"] * 2
    assert "QUANTIZE" in operator_names(file, 1)
    assert file.description == b"two heads"
    assert [(e.name, bytes(file.buffers[e.buffer].data)) for e in file.metadata] == [
        (b"note", b"kept")
    ]
    with zipfile.ZipFile(written) as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"
    content = written.read_bytes()
    directory = int.from_bytes(content[-6:-2], "little")
    assert content[directory : directory + 4] == b"PK\1\2"


def interface(graph):
    tensors = [graph.tensors[index] for index in [*graph.inputs, *graph.outputs]]
    return [(t.name, t.type, list(t.shape), np.asarray(t.shapeSignature).tolist()) for t in tensors]


def test_a_wrong_signature_lists_the_right_ones(quantize, tmp_path):
    m = Model()
    x = m.input((1, 4))
    m.signature("serve", {"x": x}, {"y": dense(m, x, (1, 2), 4)})
    path = m.save(tmp_path / "model.tflite")
    assert "no signature 'serving'; it has 'serve'" in write(
        quantize, path, "calibration.signature=serving", expect=2
    )
