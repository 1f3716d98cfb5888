"""What holds for every job. test_verdicts.py and the conformance tests have more of it."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper

from networks import Network, residual_classifier, run_job, session, sqnr_db
from tflite_jobs import Builder, run_tflite_job
from tflite_models import RESOLVERS, load, run_litert
from tiny_models import random_rows, save_graph, save_linear, tensor


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def job(quantize, tmp_path):
    return partial(run_job, quantize, tmp_path)


@pytest.fixture
def run(quantize):
    """Runs a model with `key=value` settings, and gives the report and what was printed."""

    def run_model(model, *settings, expect=0):
        flags = [f"--set={each}" for each in ("report.json=r.json", *settings)]
        done = quantize("run", model, f"--output=q{Path(model).suffix}", *flags, expect=expect)
        report = json.loads(Path("r.json").read_text()) if expect < 2 else None
        return report, done.stdout + done.stderr

    return run_model


def largest_float(path):
    constants = map(numpy_helper.to_array, onnx.load(path).graph.initializer)
    return max(each.size for each in constants if each.dtype.kind == "f")


def test_the_first_alternatives_are_the_defaults(quantize, job):
    written = job(residual_classifier(), effort="standard")
    spelled_out = {
        "target": "onnxruntime",
        "weights": {"type": "int8", "granularity": "channel"},
        "activations": {"type": "int8", "symmetric": False},
        "interface": "float",
        "saturation": "avoid",
        "calibration": {"method": "auto"},
        "check": {"on_miss": "fail"},
    }
    quantize("run", written.model, "--data=d.npz", "--output=plain.onnx", "--type=int8")
    written = job(residual_classifier(), effort="standard", **spelled_out)
    assert written.path.read_bytes() == Path("plain.onnx").read_bytes()


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("wieghts:\n  type: int4", "weights"),
        ("rules: [{match: {name: fd}, weights: {type: float}}]", "fc"),
    ],
)
def test_a_mistake_gets_its_line_and_the_nearest_name(quantize, text, nearest):
    save_linear("m.onnx")
    Path("job.yaml").write_text(f"model: m.onnx\noutput: q.onnx\n{text}\n")
    message = quantize("run", "job.yaml", expect=2).stderr
    assert "job.yaml:3" in message
    assert nearest in message


@pytest.mark.parametrize("activations", ["int8", "int16", "dynamic", "float"])
def test_the_interface_and_the_metadata_survive(run, activations):
    nodes = [helper.make_node("MatMul", [x, "w"], [y]) for x, y in ("za", "mb")]
    inputs = [
        tensor("z", ["rows", 8]),
        tensor("unused", [None], TensorProto.INT64),
        tensor("m", ["n", 8]),
    ]
    outputs = [tensor("b", ["n", 4]), tensor("a", ["rows", 4])]
    model = onnx.load(save_graph("m.onnx", nodes, inputs, outputs, {"w": random_rows(8, 4)}))
    helper.set_model_props(model, {"classes": "cat,dog"})
    model.doc_string, model.model_version = "A note", 3
    onnx.save(model, "m.onnx")
    np.savez("d.npz", z=random_rows(8, 8), m=-random_rows(8, 8), unused=np.arange(8))
    run("m.onnx", "calibration.data=d.npz", f"activations.type={activations}")
    written = onnx.load("q.onnx")
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    for field in ("metadata_props", "doc_string", "model_version"):
        assert getattr(written, field) == getattr(model, field)


def test_a_tflite_integer_interface_changes_only_the_types(run):
    net = Builder(8)
    net.graph.tensors[net.x].shapeSignature = [-1, 8]
    y = net.dense(net.x, net.normal(4, 8), name="y")
    net.graph.tensors[y].shapeSignature = [-1, 4]
    net.signature("serve", {"features": net.x}, {"scores": y})
    np.save("d.npy", net.samples())
    run(net.finish("m.tflite"), "calibration.data=d.npy", "interface=integer")
    file = load("q.tflite")
    (signature,), tensors = file.signatureDefs, file.subgraphs[0].tensors
    ports = [
        (each.name, tensors[each.tensorIndex]) for each in signature.inputs + signature.outputs
    ]
    assert [(key, port.name, list(port.shapeSignature)) for key, port in ports] == [
        (b"features", b"x", [-1, 8]),
        (b"scores", b"y", [-1, 4]),
    ]
    assert run_litert("q.tflite", {"x": np.zeros((3, 8), np.int8)})["y"].dtype == np.int8


@pytest.mark.parametrize("activations", ["int8", "dynamic", "float"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tables_and_constant_nodes_are_quantized(run, activations, dtype):
    values = {"table": random_rows(64, 32), "w": random_rows(32, 16)}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value.astype(dtype)))
        for name, value in values.items()
    ]
    nodes.append(helper.make_node("Gather", ["table", "ids"], ["rows"]))
    nodes.append(helper.make_node("MatMul", ["rows", "w"], ["y"]))
    y = tensor("y", ["n", 16], helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    save_graph("m.onnx", nodes, [tensor("ids", ["n"], TensorProto.INT64)], [y])
    feed = {"ids": np.arange(64)}
    np.savez("d.npz", **feed)
    run("m.onnx", "calibration.data=d.npz", f"activations.type={activations}", "effort=fast")
    assert largest_float("q.onnx") <= 64
    assert sqnr_db(*(session(path).run(None, feed)[0] for path in ("m.onnx", "q.onnx"))) > 30


@pytest.mark.parametrize("target", ["litert", "litert-reference"])
@pytest.mark.parametrize("activations", ["dynamic", "float"])
@pytest.mark.parametrize("op", ["GATHER", "EMBEDDING_LOOKUP"])
def test_a_tflite_table_has_a_scale_for_each_row(run, op, activations, target):
    net = Builder()
    net.graph.inputs.clear()
    ids = net.input((256,), np.int32, name="ids")
    table = net.normal(256, 64) * np.geomspace(1e-3, 1, 256, dtype=np.float32)[:, None]
    net(op, [table, ids] if op == "GATHER" else [ids, table], (256, 64), name="rows")
    feed = {"ids": np.arange(256, dtype=np.int32)}
    np.savez("d.npz", **feed)
    settings = f"activations.type={activations}", f"target={target}", "check.data=d.npz"
    report, _ = run(net.finish("m.tflite"), *settings)
    got = run_litert("q.tflite", feed, target)["rows"]
    assert min(map(sqnr_db, table, got)) > 35
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db(table, got), abs=0.1)
    assert report["size"]["bits_per_weight"] == 8.5


@pytest.mark.parametrize("activations", ["int8", "dynamic", "float"])
def test_a_shared_tflite_weight_stays_shared(quantize, tmp_path, activations):
    net = Builder(64)
    weights = net.constant(net.normal(64, 64) / 8)
    net.dense(net.dense(net.dense(net.x, weights), weights), weights)
    written = run_tflite_job(quantize, tmp_path, net, activations={"type": activations})
    assert written.path.stat().st_size < 2 * 64 * 64 + 4000
    assert written.runtime_sqnr() > 28


@pytest.mark.parametrize("target", ["litert", "litert-reference"])
def test_a_weight_stays_shared_between_signatures(run, target):
    net = Builder(6, 6, 32)
    weights = net.constant(net.normal(32, 3, 3, 32) / 17)
    first, buffer = net.conv(net.x, weights, name="y"), net.graph.tensors[weights].buffer
    net.signature("first", {"x": net.x}, {"y": first})
    net.start_subgraph()
    x, same = net.input((1, 4, 4, 32), name="u"), net.tensor((32, 3, 3, 32), buffer=buffer)
    net.signature("second", {"u": x}, {"v": net.conv(x, same, name="v")})
    np.save("d.npy", net.samples(4))
    settings = "calibration.data=d.npy", "effort=fast", f"target={target}"
    report, printed = run(net.save("m.tflite"), *settings)
    assert report["size"]["quantized_bytes"] < 0.4 * report["size"]["float_bytes"]
    assert "2 signatures" in printed
    u = net.normal(1, 4, 4, 32)
    runners = (
        Interpreter(path, experimental_op_resolver_type=RESOLVERS[target]).get_signature_runner(
            "second"
        )
        for path in ("m.tflite", "q.tflite")
    )
    assert sqnr_db(*(runner(u=u)["v"] for runner in runners)) > 35


def test_a_width_that_the_block_does_not_divide(job):
    net = Network(40)
    net("MatMul", "x", net.normal(40, 8), name="fc")
    weights = {"type": "int4", "granularity": "block", "block_size": 32}
    written = job(net, weights=weights, activations={"type": "float"})
    assert written.constants[written.node("fc").input[2]].size == 2 * 8
    assert written.runtime_sqnr()[0] > 18
    assert not written.report["warnings"]


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_nan_that_the_model_masks_out_sets_no_range(job, effort):
    net = Network(4, 6, 6)
    features = net.conv("x", 4, 4)
    roots = net("Sqrt", features)
    net.conv(net("Where", net("Greater", features, 0.5), roots, 0.7), 4, 4)
    written = job(net, effort=effort)
    assert written.fused()["QLinearConv"] == 2
    assert written.runtime_sqnr()[0] > 28


def test_the_pair_limit_holds_for_dynamic_activations(job):
    net = Network(16)
    net("MatMul", "x", net.random.uniform(0.5, 1, (16, 4)), name="fc")
    written = job(net, activations={"type": "dynamic"})
    codes = written.constants[written.node("fc").input[1]].astype(int)
    assert 120 < (codes[0::2] + codes[1::2]).max() <= 128


def test_saturation_does_not_concern_litert(quantize, tmp_path):
    net = Builder(16)
    net.dense(net.x, np.abs(net.normal(4, 16)))
    jobs = (run_tflite_job(quantize, tmp_path, net, saturation=each) for each in ("avoid", "allow"))
    assert len({written.path.read_bytes() for written in jobs}) == 1


def test_without_samples_the_report_is_unchecked(run):
    save_linear("m.onnx")
    report, printed = run("m.onnx", "activations.type=float")
    assert (report["check"]["data"], report["outputs"]) == ("unchecked", [])
    assert report["layers"][0]["weight_sqnr_db"] > 35
    assert "unchecked" in printed.lower()


def test_a_requirement_without_samples_is_refused(run):
    save_linear("m.onnx")
    _, message = run("m.onnx", "activations.type=float", "check.require.sqnr_db=20", expect=2)
    assert "check.data" in message
    assert sorted(os.listdir()) == ["m.onnx", "r.json"]


@pytest.mark.parametrize("data", [[], ["calibration.data=d.npy"]])
def test_weights_alone_are_quantized_past_an_unknown_operator(run, data):
    net = Network(8)
    hidden = net("MatMul", "x", net.normal(8, 8))
    net("MatMul", net("Mystery", hidden, domain="example"), net.normal(8, 8))
    net.save("m.onnx")
    np.save("d.npy", net.samples())
    report, printed = run("m.onnx", "activations.type=float", "effort=fast", *data)
    assert report["check"]["data"] == "unchecked"
    assert largest_float("q.onnx") <= 8
    assert "Mystery" in [node.op_type for node in onnx.load("q.onnx").graph.node]
    assert not data or "example.Mystery" in printed


def test_a_wrong_shape_is_given_beside_the_right_one(run):
    save_linear("m.onnx", input_name="features")
    np.save("d.npy", random_rows(5, 9))
    _, message = run("m.onnx", "calibration.data=d.npy", expect=2)
    assert all(words in message for words in ("d.npy", "features", "[5, 9]", "8]"))


@pytest.mark.parametrize("dims", [[1 << 31, 1 << 31], [-8, -4], [8, 1 << 20]])
def test_weights_of_an_impossible_size_are_named(run, dims):
    save_linear("m.onnx")
    model = onnx.load("m.onnx")
    model.graph.initializer[0].dims[:] = dims
    onnx.save(model, "m.onnx")
    _, message = run("m.onnx", "activations.type=float", expect=2)
    assert "m.onnx" in message
    assert "'w'" in message
    assert sorted(os.listdir()) == ["m.onnx", "r.json"]


def test_a_result_of_an_impossible_size_is_named(job):
    net = Network(8)
    hidden = net("MatMul", "x", net.normal(8, 8))
    net("ReduceMax", net("Expand", hidden, [1 << 30, 1 << 30, 1, 8], name="vast"))
    assert "'vast'" in job(net, expect=2)
    assert not Path("q.onnx").exists()


def test_names_stay_text(quantize, run):
    name = 'a\x1b[2J\x07\r"\\<b>%s%n\u009b'
    save_linear("m.onnx", input_name="x\x1b[1m", layer_name=name)
    np.save("d.npy", random_rows(8, 8))
    report, printed = run("m.onnx", "calibration.data=d.npy")
    assert report["layers"][0]["name"] == name
    np.save("d.npy", random_rows(8, 7))
    printed += run("m.onnx", "calibration.data=d.npy", expect=2)[1]
    for command in ("inspect", "init", "bench"):
        printed += quantize(command, "m.onnx").stdout
    assert "<b>%s%n" in printed
    assert not set(printed) & set("\x1b\x07\u009b")


def test_memory_does_not_grow_with_the_samples(unsanitized):
    peaks = []
    net = Network(4, 64, 64)
    net.conv("x", 4, 4, 1)
    net.save("m.onnx")
    for count in (40, 400):
        np.save("d.npy", net.samples(count))
        job = [unsanitized, "run", "m.onnx", "--data=d.npy", "--output=q.onnx", "--set=effort=fast"]
        peak = subprocess.run(
            ["/usr/bin/time", "-f%M", *job, "--threads=1"], capture_output=True, check=True
        )
        peaks.append(int(peak.stderr.split()[-1]))
    assert peaks[1] < 1.1 * peaks[0]
