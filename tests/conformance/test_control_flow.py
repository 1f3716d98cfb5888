"""Subgraphs, recurrence, state and shapes that depend on the data, judged by ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node
from onnxruntime import quantization

import flow_models as models
from flow_models import WIDTH, normal
from tiny_models import tensor

SCHEMES = {
    "static": ([], 25),
    "int16": (["activations.type=int16"], 30),
    "dynamic": (["activations.type=dynamic"], 25),
    "weights": (["activations.type=float"], 28),
    "int4": (["activations.type=float", "weights={type: int4, granularity: block}"], 12),
}
STATE = "calibration.state={h_in: h_out}"


def sqnr_db(want, got):
    want, got = (np.concatenate([np.ravel(x) for x in each]).astype(float) for each in (want, got))
    return 10 * np.log10(np.sum(want**2) / max(np.sum((want - got) ** 2), 1e-30))


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def run_each(path, data):
    """For each output, its value in each sample."""
    runner = session(path)
    samples = [dict(zip(data, rows, strict=True)) for rows in zip(*data.values(), strict=True)]
    results = [runner.run(None, {k: np.asarray(v) for k, v in each.items()}) for each in samples]
    return list(zip(*results, strict=True))


def settings(*pairs):
    return [word for pair in pairs for word in ("--set", pair)]


class Job:
    def __init__(self, quantize, folder):
        self.quantize = quantize
        self.model, self.output = folder / "float.onnx", folder / "quantized.onnx"
        self.data, self.results = folder / "data.npz", folder / "results.npz"
        self.report = folder / "report.json"

    def save(self, model, data):
        onnx.save(model, self.model)
        np.savez(self.data, **data)

    def run(self, *pairs, threads=2, command="run", expect=0):
        given = settings(
            "weights.type=int8", f"report.json={self.report}", f"check.data={self.data}", *pairs
        )
        files = (self.model, "--data", self.data, "--output", self.output)
        done = self.quantize(command, *files, "--threads", threads, *given, expect=expect)
        return done.stderr if expect else json.loads(self.report.read_text())

    def infer(self, path, *pairs):
        self.quantize(
            "infer", path, "--data", self.data, "--output", self.results, *settings(*pairs)
        )
        with np.load(self.results) as arrays:
            return dict(arrays)

    def assert_faithful(self, report, want, got, least_db):
        for output, *values in zip(report["outputs"], want, got, strict=True):
            assert sqnr_db(*values) > least_db
            assert output["sqnr_db"] == pytest.approx(sqnr_db(*values), abs=1)

    def assert_good(self, report, data, least_db):
        onnx.checker.check_model(self.output, full_check=True)
        want, got = run_each(self.model, data), run_each(self.output, data)
        self.assert_faithful(report, want, got, least_db)
        assert report["size"]["quantized_bytes"] < 0.45 * report["size"]["float_bytes"]


@pytest.fixture
def job(quantize, tmp_path):
    return Job(quantize, tmp_path)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("make", [models.branches, models.loop, models.scan])
def test_weights_in_and_around_subgraphs_are_quantized(job, make, scheme):
    pairs, least_db = SCHEMES[scheme]
    data = {"x": normal(0, 40, 1, WIDTH)}
    if make is models.branches:
        data["c"] = np.arange(40) % 3 == 0
    job.save(make(), data)
    report = job.run(*pairs)
    job.assert_good(report, data, least_db)
    layers = [layer for layer in report["layers"] if layer["op"] in ("MatMul", "Gemm")]
    assert len(layers) == (7 if make is models.branches else 3)
    assert not any(layer.get("reason") for layer in layers)
    assert all(layer["sqnr_db"] > least_db for layer in layers if "own" not in layer["name"])
    assert not any("no calibration sample takes" in text for text in report["warnings"])


def test_a_layer_in_a_loop_is_compared_trip_with_trip(job):
    job.save(models.loop(), {"x": normal(0, 16, 1, WIDTH)})
    layers = {layer["name"]: layer for layer in job.run("effort=fast")["layers"]}
    assert layers["inner"]["sqnr_db"] > 30


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_a_branch_that_no_sample_takes_is_listed_and_still_shrinks(job, effort):
    data = {"x": normal(0, 40, 1, WIDTH), "c": np.ones(40, bool)}
    job.save(models.branches(), data)
    report = job.run(f"effort={effort}")
    (warning,) = [text for text in report["warnings"] if "no calibration sample takes" in text]
    assert "else_branch of If node 'fork'" in warning
    twins = [layer for layer in report["layers"] if layer["name"] == "twin"]
    assert sorted(bool(layer.get("reason")) for layer in twins) == [False, True]
    # Six matrices of a byte a weight: the one that both branches use is stored once.
    assert report["size"]["quantized_bytes"] < 7.5 * WIDTH**2
    data["c"][:] = False
    assert sqnr_db(run_each(job.model, data)[0], run_each(job.output, data)[0]) > 25


def test_a_loop_without_trips_gives_its_inputs_and_empty_stacks(job):
    model = models.loop()
    (trips,) = [held for held in model.graph.initializer if held.name == "trips"]
    trips.CopyFrom(onnx.numpy_helper.from_array(np.array(0), "trips"))
    data = {"x": normal(0, 1, WIDTH)}
    job.save(model, data)
    got = job.infer(job.model)
    np.testing.assert_allclose(got["y"], session(job.model).run(None, data)[0], atol=1e-5)
    assert got["all"].shape == (0, 1, WIDTH)


ALL_INPUTS = ("bias", "lengths", "hidden", "cell", "peepholes")
CURVES = ["HardSigmoid", "Softsign", "Tanh", "Sigmoid", "LeakyRelu", "Tanh"]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", {"direction": "bidirectional", "clip": 0.8}),
        ("LSTM", {"direction": "reverse", "input_forget": 1}),
        (
            "LSTM",
            {"direction": "bidirectional", "activations": CURVES}
            | {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]},
        ),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1}),
        ("GRU", {"direction": "reverse", "clip": 0.8}),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Tanh"]}),
    ],
)
def test_recurrent_layers_match_the_runtime(job, op, attributes):
    outputs = ("y", "h", "c") if op == "LSTM" else ("y", "h")
    data = {"x": normal(0, 5, 3, 24)}
    job.save(models.recurrent(op, ALL_INPUTS, outputs, **attributes), data)
    got = job.infer(job.model)
    for name, want in zip(outputs, session(job.model).run(None, data), strict=True):
        np.testing.assert_allclose(got[name], want, atol=2e-5)


@pytest.mark.parametrize(
    ("op", "scheme", "outputs", "written"),
    [
        ("LSTM", "static", ("y", "h"), "DynamicQuantizeLSTM"),
        ("LSTM", "dynamic", ("", "h"), "DynamicQuantizeLSTM"),
        ("LSTM", "weights", ("y", "h"), "LSTM"),
        ("LSTM", "int4", ("y", "h"), "LSTM"),
        ("GRU", "static", ("", "h"), "GRU"),
        ("RNN", "int16", ("y", "h"), "RNN"),
    ],
)
def test_recurrent_weights_are_quantized(job, op, scheme, outputs, written):
    pairs, least_db = SCHEMES[scheme]
    data = {"x": normal(0, 8, 5, 3, 24)}
    job.save(models.recurrent(op, ("bias",), outputs, direction="bidirectional"), data)
    report = job.run(*pairs)
    job.assert_good(report, data, least_db)
    assert onnx.load(job.output).graph.node[-1].op_type == written
    assert report["size"]["bits_per_weight"] < 10
    assert [layer["op"] for layer in report["layers"]] == [op]


def stream(path, rows):
    runner, state, results = session(path), np.zeros((1, WIDTH), np.float32), []
    for row in rows:
        results.append(runner.run(None, {"x": row[None], "h_in": state}))
        state = results[-1][1]
    return list(zip(*results, strict=True))


@pytest.mark.parametrize("effort", ["fast", "standard", "best"])
def test_a_streaming_model_is_calibrated_and_checked_on_its_own_states(job, effort):
    rows = normal(0, 64, WIDTH)
    job.save(models.streaming(), {"x": rows})
    report = job.run(STATE, f"effort={effort}")
    job.assert_faithful(report, stream(job.model, rows), stream(job.output, rows), 25)
    written = job.output.read_bytes()
    job.run(STATE, f"effort={effort}", threads=1)
    assert job.output.read_bytes() == written


def test_infer_streams(job):
    rows = normal(0, 12, WIDTH)
    job.save(models.streaming(), {"x": rows})
    got = job.infer(job.model, "calibration.state.h_in=h_out")
    np.testing.assert_allclose(got["y"], np.concatenate(stream(job.model, rows)[0]), atol=1e-4)


def test_a_state_of_codes_is_carried_between_their_scales(job):
    job.save(models.streaming(), {"x": normal(0, 32, WIDTH)})
    report = job.run(STATE, "effort=fast", "interface=integer")
    assert min(output["sqnr_db"] for output in report["outputs"]) > 22


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("{h_inn: h_out}", "no input 'h_inn'; the nearest are 'h_in'"),
        ("{h_in: hout}", "no output 'hout'; the nearest are 'h_out'"),
        ("{h_in: h_out, x: y}", "lists every input"),
        ("h_in", "takes pairs of names"),
    ],
)
def test_a_wrong_state_is_named(job, state, words):
    job.save(models.streaming(), {"x": normal(0, 4, WIDTH)})
    assert words in job.run(f"calibration.state={state}", expect=2)


@pytest.mark.parametrize("effort", ["fast", "standard", "best"])
@pytest.mark.parametrize("op", ["NonZero", "NonMaxSuppression"])
def test_shapes_may_depend_on_the_data(job, op, effort):
    data = {"x": normal(0, 96, 4, WIDTH)}
    job.save(models.selecting(op), data)
    report = job.run(f"effort={effort}")
    pairs = list(zip(run_each(job.model, data)[0], run_each(job.output, data)[0], strict=True))
    alike = [(want, got) for want, got in pairs if want.shape == got.shape]
    assert {0, 1, 2} <= {len(want) for want, _ in alike}
    assert len(alike) > 80
    job.assert_faithful(report, *([side] for side in zip(*alike, strict=True)), 8)
    assert np.median([sqnr_db([want], [got]) for want, got in alike if want.size]) > 28


def test_shapes_that_rounding_changes_leave_the_bytes_the_same_in_each_run(job):
    job.save(models.selecting("NonMaxSuppression"), {"x": normal(0, 96, 4, WIDTH)})
    written = set()
    for _ in range(4):
        job.run("effort=best")
        written.add(job.output.read_bytes())
    assert len(written) == 1


def layered():
    nodes = [
        node("Conv", ["x", "filters"], ["c"]),
        node("Relu", ["c"], ["r"]),
        node("Reshape", ["r", "steps"], ["s"]),
        node("LSTM", ["s", "w", "u"], ["", "h"], hidden_size=WIDTH),
        node("MatMul", ["h", "v"], ["y"]),
    ]
    constants = {"filters": normal(1, WIDTH, 8, 3, 3, scale=0.1), "steps": [4, 1, WIDTH]}
    constants |= {name: normal(ord(name), 1, 4 * WIDTH, WIDTH, scale=0.1) for name in "wu"}
    inputs, outputs = [tensor("x", [1, 8, 4, 4])], [tensor("y", [1, 1, WIDTH])]
    return models.model(nodes, inputs, outputs, v=models.matrix(2), **constants)


def with_float_ports(model):
    """NumPy has no bfloat16, so a Cast stands at each end."""
    source, result = model.graph.input[0], model.graph.output[0]
    kind = source.type.tensor_type.elem_type
    model.graph.node.insert(0, node("Cast", ["in"], [source.name], to=kind))
    model.graph.node.append(node("Cast", [result.name], ["out"], to=TensorProto.FLOAT))
    for port, name in ((source, "in"), (result, "out")):
        port.name, port.type.tensor_type.elem_type = name, TensorProto.FLOAT
    return model


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("kind", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_half_precision_models_take_every_scheme(job, kind, scheme):
    pairs, least_db = SCHEMES[scheme]
    rows = normal(0, 16, 1, 8, 4, 4)
    job.save(models.in_halves(layered(), kind), {"x": rows})
    report = job.run(*pairs)
    assert report["size"]["bits_per_weight"] < 9
    written = onnx.load(job.output)
    assert written.graph.input[0].type.tensor_type.elem_type == kind
    assert written.graph.output[0].type.tensor_type.elem_type == kind
    onnx.save(with_float_ports(written), job.output)
    onnx.save(layered(), job.model)
    want, got = run_each(job.model, {"x": rows}), run_each(job.output, {"in": rows})
    job.assert_faithful(report, want, got, least_db)


def test_noise_has_its_distribution_and_stays_in_the_file(job):
    nodes = [
        node("RandomNormalLike", ["zeros"], ["noise"], mean=1.0, scale=2.0),
        node("RandomUniform", [], ["even"], low=-1.0, high=3.0, shape=[WIDTH, WIDTH]),
        node("Add", ["x", "noise"], ["sum"]),
        node("MatMul", ["sum", "w"], ["y"]),
    ]
    outputs = [tensor(name, [WIDTH, WIDTH]) for name in ("y", "sum", "even")]
    constants = {"zeros": np.zeros((WIDTH, WIDTH), np.float32), "w": models.matrix(1)}
    rows = normal(0, 1, WIDTH, scale=1e-3)
    job.save(models.model(nodes, [models.row("x")], outputs, **constants), {"x": rows})
    got = job.infer(job.model)
    assert (got["sum"].mean(), got["sum"].std()) == pytest.approx((1, 2), abs=0.1)
    assert np.quantile(got["even"], [0, 0.25, 1]) == pytest.approx([-1, 0, 3], abs=0.1)
    assert job.run("effort=fast")["outputs"][0]["sqnr_db"] > 30
    assert "RandomNormalLike" in {each.op_type for each in onnx.load(job.output).graph.node}


class Reader(quantization.CalibrationDataReader):
    def __init__(self, rows):
        self.rows = iter(rows)

    def get_next(self):
        return next(({"x": row} for row in self.rows), None)


@pytest.mark.parametrize("signed", [False, True])
def test_the_runtimes_own_operators_on_codes_are_checked(job, signed):
    nodes = [
        node("Conv", ["x", "filters"], ["c"]),
        node("Sigmoid", ["c"], ["s"]),
        node("LeakyRelu", ["c"], ["l"], alpha=0.2),
        node("Mul", ["s", "l"], ["m"]),
        node("Add", ["m", "c"], ["a"]),
        node("Concat", ["a", "s"], ["j"], axis=1),
        node("AveragePool", ["j"], ["p"], kernel_shape=[2, 2]),
        node("GlobalAveragePool", ["p"], ["g"]),
        node("Flatten", ["g"], ["f"]),
        node("Gemm", ["f", "w", "bias"], ["z"], transB=1),
        node("Softmax", ["z"], ["y"]),
    ]
    constants = {"filters": normal(1, 8, 3, 3, 3, scale=0.3), "w": normal(2, 6, 16)}
    ports = [tensor("x", [1, 3, 6, 6])], [tensor("y", [1, 6])]
    data = {"x": normal(0, 16, 1, 3, 6, 6)}
    job.save(models.model(nodes, *ports, bias=normal(3, 6), **constants), data)
    quantization.quantize_static(
        job.model,
        job.output,
        Reader(data["x"]),
        quantization.QuantFormat.QOperator,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8,
    )
    written = onnx.load(job.output).graph.node
    assert len({each.op_type for each in written if each.domain == "com.microsoft"}) == 9
    want, got = run_each(job.model, data), run_each(job.output, data)
    job.assert_faithful(job.run(command="check"), want, got, 15)
    assert sqnr_db(got[0], job.infer(job.output)["y"]) > 45


def test_the_runtimes_fused_products_match_it(job):
    contrib = {"domain": "com.microsoft"}
    nodes = [
        node("DynamicQuantizeMatMul", ["x", "w", "scales", "", "bias"], ["a"], **contrib),
        node("DynamicQuantizeLinear", ["x"], ["q", "s", "z"]),
        node("MatMulIntegerToFloat", ["q", "w", "s", "scales", "z"], ["b"], **contrib),
    ]
    constants = {"w": normal(1, WIDTH, WIDTH, scale=12).astype(np.int8), "bias": normal(2, WIDTH)}
    scales = np.abs(normal(3, WIDTH, scale=0.01))
    ports = [models.row("x")], [models.row("a"), models.row("b")]
    model = models.model(nodes, *ports, scales=scales, **constants)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    data = {"x": normal(0, 1, WIDTH)}
    job.save(model, data)
    got = job.infer(job.model)
    for name, want in zip("ab", session(job.model).run(None, data), strict=True):
        np.testing.assert_allclose(got[name], want, atol=1e-5)
