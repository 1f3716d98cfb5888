"""IF and WHILE, MediaPipe's operators, tables and products of activations, judged by LiteRT."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from networks import sqnr_db
from tflite_flow import WIDTH, branches, recurrence
from tflite_jobs import Builder, run_tflite_job
from tflite_mediapipe import CASES, SAME, custom
from tflite_models import TYPE_NAMES, Model, load, operator_names, run_litert, run_ours

SCHEMES = {
    "int8": ({}, 25),
    "int16": ({"activations": {"type": "int16"}}, 34),
    "dynamic": ({"activations": {"type": "dynamic"}}, 32),
    "weights": ({"activations": {"type": "float"}}, 34),
    "reference": ({"target": "litert-reference"}, 25),
    "auto": ({"weights": {"type": "auto"}, "effort": "standard"}, 25),
}


def operands_of(file, name):
    """The types of the inputs of each such operator, in every subgraph."""
    return [
        [TYPE_NAMES[graph.tensors[index].type] for index in op.inputs]
        for place, graph in enumerate(file.subgraphs)
        for op, its_name in zip(graph.operators or [], operator_names(file, place), strict=True)
        if its_name == name
    ]


def assert_as_reported(written, least_db):
    measured = written.runtime_sqnr()
    assert measured > least_db
    assert measured == pytest.approx(written.report["outputs"][0]["sqnr_db"], abs=0.5)


@pytest.mark.parametrize("make", [branches, recurrence])
def test_control_flow_runs_as_in_litert(quantize, tmp_path, make):
    net = make()
    path = net.finish(tmp_path / "m.tflite")
    for x in net.samples(4):
        (want,) = run_litert(path, {"x": x[None]}).values()
        (got,) = run_ours(quantize, path, {"x": x[None]}, tmp_path).values()
        np.testing.assert_allclose(got, want, atol=1e-4, strict=True)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("make", "layers"), [(branches, 3), (recurrence, 4)])
def test_layers_inside_control_flow_are_quantized(quantize, tmp_path, make, layers, scheme):
    settings, least_db = SCHEMES[scheme]
    written = run_tflite_job(quantize, tmp_path, make(), **settings)
    assert_as_reported(written, least_db)
    assert sum("int8" in str(layer["weights"]) for layer in written.report["layers"]) == layers
    if scheme == "int8":
        assert operands_of(written.file, "FULLY_CONNECTED") == [["int8", "int8", "int32"]] * layers
    assert max(len(b.data) for b in written.file.buffers if b.data is not None) == WIDTH * WIDTH


def test_micro_refuses_control_flow_before_it_reads_a_sample(quantize, tmp_path):
    path = recurrence().finish(tmp_path / "m.tflite")
    (tmp_path / "d.npz").write_text("not an archive")
    flags = "--data=d.npz", "--output=q.tflite", "--set=target=litert-micro"
    refusal = quantize("run", path, *flags, cwd=tmp_path, expect=2).stderr
    assert "tflite.WHILE" in refusal
    assert "unrolled" in refusal


def test_a_subgraph_that_calls_itself_is_refused(quantize, tmp_path):
    m = Model()
    flag = m.input((1,), bool)
    path = m.save(tmp_path / "m.tflite", m.op("IF", [flag], m.tensor((1,)), "If"))
    assert "does one call itself?" in quantize("inspect", path, expect=2).stderr


@pytest.mark.parametrize("name", CASES)
def test_mediapipe_operators_quantize(quantize, tmp_path, name):
    """Of LiteRT's kernels, only XNNPACK has them."""
    written = run_tflite_job(quantize, tmp_path, CASES[name]())
    feeds = {"x": written.samples[:1]}
    for path, least_db in (written.model, 100), (written.path, 45):
        (want,) = run_litert(path, feeds, "litert").values()
        assert sqnr_db(want, *run_ours(quantize, path, feeds, tmp_path).values()) > least_db
    assert written.report["outputs"][0]["sqnr_db"] > 30
    if "transposed" in name:
        assert operands_of(written.file, "TRANSPOSE_CONV") == [["int32", "int8", "int8", "int32"]]


def test_overlapping_windows_of_a_mediapipe_pool_are_refused(quantize, tmp_path):
    net = Builder(4, 4, 2)
    custom(net, "MaxPoolingWithArgmax2D", [net.x], [(1, 4, 4, 2)] * 2, SAME, 1, 1, 2, 2, 0)
    listing = quantize("inspect", net.finish(tmp_path / "m.tflite")).stdout
    assert "strides as long as its window" in listing


@pytest.mark.parametrize("target", ["litert", "litert-reference", "litert-micro"])
@pytest.mark.parametrize(("activations", "least_db"), [("int8", 25), ("int16", 60)])
@pytest.mark.parametrize("adjoint", [False, True])
def test_a_product_of_activations_runs_on_integers(
    quantize, tmp_path, target, activations, least_db, adjoint
):
    net = Builder(2, 8, 8)
    other = net("TANH", [net.x], (1, 2, 8, 8))
    net("BATCH_MATMUL", [net.x, other], (1, 2, 8, 8), "BatchMatMul", adjY=adjoint)
    settings = {"target": target, "activations": {"type": activations}}
    written = run_tflite_job(quantize, tmp_path, net, **settings)
    assert operands_of(written.file, "BATCH_MATMUL") == [[activations] * 2]
    assert not any(layer["reason"] for layer in written.report["layers"])
    assert_as_reported(written, least_db)


def looked_up(quantize, folder, op, *settings, width=32):
    m, random = Model(), np.random.default_rng(0)
    table = random.standard_normal((256, width), np.float32)
    operands = [m.constant(table), m.input((6,), np.int32, name="x")]
    operands = operands if op == "GATHER" else operands[::-1]
    rows = m.op(op, operands, m.tensor((6, width)), "Gather" if op == "GATHER" else None)
    weights = m.constant(random.standard_normal((8, width), np.float32))
    y = m.op("FULLY_CONNECTED", [rows, weights, None], m.tensor((6, 8)), "FullyConnected")
    model, ids = m.save(folder / "m.tflite", y), random.integers(0, 256, (32, 6), np.int32)
    np.savez(folder / "d.npz", x=ids)
    flags = (f"--set={each}" for each in (*settings, "check.data=d.npz", "report.json=r.json"))
    quantize("run", model, "--data=d.npz", "--output=q.tflite", "--type=int8", *flags, cwd=folder)
    want, got = (
        np.stack([next(iter(run_litert(path, {"x": x}, "litert").values())) for x in ids])
        for path in (model, folder / "q.tflite")
    )
    report = json.loads((folder / "r.json").read_text())
    return load(folder / "q.tflite"), report, sqnr_db(want, got)


@pytest.mark.parametrize("op", ["GATHER", "EMBEDDING_LOOKUP"])
@pytest.mark.parametrize(("activations", "least_db"), [("int8", 33), ("int16", 38)])
def test_a_table_has_a_scale_for_each_row(quantize, tmp_path, op, activations, least_db):
    file, report, db = looked_up(quantize, tmp_path, op, f"activations.type={activations}")
    assert operands_of(file, "GATHER") == [["int8", "int32"], ["float32", "int32"]]
    assert operands_of(file, "FULLY_CONNECTED")[0][0] == activations
    assert db > least_db
    assert db == pytest.approx(report["outputs"][0]["sqnr_db"], abs=0.5)


@pytest.mark.parametrize("setting", ["weights.granularity=tensor", "target=litert-micro"])
def test_a_table_has_one_scale_where_no_float_is_wanted(quantize, tmp_path, setting):
    file, _, db = looked_up(quantize, tmp_path, "GATHER", setting)
    assert operator_names(file) == ["GATHER", "FULLY_CONNECTED", "DEQUANTIZE"]
    assert db > 33


def test_narrow_rows_get_scales_only_by_a_rule(quantize, tmp_path):
    rule = "rules=[{match: {op: Gather}, weights: {granularity: channel}}]"
    usual, asked = (looked_up(quantize, tmp_path, "GATHER", *s, width=16) for s in ([], [rule]))
    assert [operator_names(each[0]).count("GATHER") for each in (usual, asked)] == [1, 2]
    assert min(usual[2], asked[2]) > 33


def test_another_signature_reads_the_codes_of_a_table(quantize, tmp_path):
    m, table = Model(), np.random.default_rng(0).standard_normal((256, 64), np.float32)
    buffer = m.buffer(table.tobytes())
    for key in "first", "second":
        if key == "second":
            m.start_subgraph()
        ids = m.input((6,), np.int32, name=key)
        rows = m.op(
            "GATHER", [m.tensor(table.shape, buffer=buffer), ids], m.tensor((6, 64)), "Gather"
        )
        m.signature(key, {"x": ids}, {"y": rows})
    model, ids = m.save(tmp_path / "m.tflite"), np.arange(96, dtype=np.int32).reshape(-1, 6)
    np.savez(tmp_path / "d.npz", x=ids)
    quantize("run", model, "--data=d.npz", "--output=q.tflite", "--type=int8", cwd=tmp_path)

    assert (tmp_path / "q.tflite").stat().st_size < 0.4 * table.nbytes
    second = Interpreter(str(tmp_path / "q.tflite")).get_signature_runner("second")
    assert sqnr_db(table[ids[1]], second(x=ids[1])["y"]) > 40
