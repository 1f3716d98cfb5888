"""Requirements on size, on outputs by name and against a baseline, and how sure the verdict is."""

import json
import shutil
from pathlib import Path
from statistics import NormalDist

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from tiny_models import random_rows, save_graph, tensor

ROOT = Path(__file__).resolve().parents[2]
INT4 = "--set=weights.type=int4"


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    """Two heads, of which `fine` stays float."""
    monkeypatch.chdir(tmp_path)
    weights = np.random.default_rng(0).standard_normal((2, 64, 16), np.float32)
    heads = {"fine": "a", "coarse.0": "b"}
    nodes = [helper.make_node("MatMul", ["x", w], [head], w) for head, w in heads.items()]
    outputs = [tensor(head, ["n", 16]) for head in reversed(heads)]
    save_graph(
        "m.onnx", nodes, [tensor("x", ["n", 64])], outputs, {"a": weights[0], "b": weights[1]}
    )
    x = random_rows(400, 64)
    np.savez("d.npz", x=x, labels=(x @ weights[1] + random_rows(400, 16) * 3).argmax(1))
    Path("job.yaml").write_text(
        "model: m.onnx\noutput: q.onnx\neffort: fast\ncalibration: {data: d.npz}\n"
        "weights: {type: int8}\n"
        "rules: [{match: {name: a}, weights: {type: float}, activations: {type: float}}]\n"
        "check: {data: d.npz, labels: labels, labels_output: coarse.0}\nreport: {json: r.json}\n"
    )


def report():
    return json.loads(Path("r.json").read_text())


def verdicts():
    return {(r["key"], r["output"]): r["met"] for r in report()["requirements"]}


def test_each_output_s_metrics_are_those_of_the_runtime(quantize):
    quantize("run", "job.yaml", INT4, "--set=activations.type=float", "--threads=2")
    rows = np.load("d.npz")["x"][:, None]
    want, got = (
        np.array([session.run(["coarse.0"], {"x": row}) for row in rows], float)
        for session in map(onnxruntime.InferenceSession, ["m.onnx", "q.onnx"])
    )
    coarse, fine = report()["outputs"]
    cosine = np.vdot(want, got) / np.linalg.norm(want) / np.linalg.norm(got)
    assert 1 - coarse["cosine"] == pytest.approx(1 - cosine, rel=0.05)
    assert coarse["max_abs_error"] == pytest.approx(abs(want - got).max(), rel=0.05)
    assert (fine["cosine"], fine["max_abs_error"]) == (1, 0)


def test_size_is_held_to_the_byte_and_needs_no_samples(quantize):
    alone = ["--set=activations.type=float", "--set=check=null", "--set=calibration=null"]
    quantize("run", "job.yaml", *alone)
    size = report()["size"]
    quantize("run", "job.yaml", *alone, f"--set=check.require.size_bytes={size['quantized_bytes']}")
    for key, measured in {
        "size_bytes": size["quantized_bytes"],
        "size_ratio": size["quantized_bytes"] / size["float_bytes"],
        "bits_per_weight": size["bits_per_weight"],
    }.items():
        done = quantize(
            "run", "job.yaml", *alone, f"--set=check.require.{key}={measured * 0.999}", expect=1
        )
        assert report()["requirements"][0]["measured"] == pytest.approx(measured)
        assert f"MISSED  {key} is" in done.stdout and "at most" in done.stdout


def test_an_output_s_own_requirement_replaces_the_general_one(quantize):
    quantize("run", "job.yaml", "--set=check.require.sqnr_db=90", expect=1)
    assert verdicts() == {("sqnr_db", "coarse.0"): False}
    own = "--set=check.require={sqnr_db: 90, outputs: {coarse.0: {sqnr_db: 20}}}"
    quantize("run", "job.yaml", own)
    assert verdicts() == {("sqnr_db", "coarse.0"): True, ("sqnr_db", "fine"): True}
    quantize("run", "job.yaml", own, "--set=check.require.outputs.coarse.0.sqnr_db=80", expect=1)
    assert verdicts() == {("sqnr_db", "coarse.0"): False, ("sqnr_db", "fine"): True}


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("{require: {outputs: {fien: {sqnr_db: 9}}}}", "no output 'fien'; the nearest are 'fine'"),
        ("{require: {outputs: {fine: {sqnr: 9}}}}", "unknown key 'sqnr' for output 'fine'"),
        ("{require: {outputs: {fine: 9}}}", "each with sqnr_db or agreement"),
        ("{require: {outputs: {fine: {agreement: 98}}}}", "from 0 to 1"),
        ("{baseline: {sqnr_db: 1}}", "needs a report"),
        ("{baseline: {report: old.json}}", "how much worse"),
        ("{baseline: {report: absent.json, size: 0}}", "absent.json: cannot open it"),
        ("{baseline: {report: job.yaml, size: 0}}", "job.yaml: line 1: it is not JSON"),
        ("{baseline: {report: old.json, sqnr_db: 1}}", "no figures for output 'coarse.0'"),
        ("{baseline: {report: later.json, size: 0}}", "a later version of ptq"),
        ("{baseline: {report: r.json, size: 0}}", "would overwrite"),
    ],
)
def test_a_requirement_that_cannot_be_judged_is_refused(quantize, check, words):
    for name in "old.json", "r.json":
        shutil.copy(ROOT / "tests/data/report-v1/demo.json", name)
    Path("later.json").write_text('{"schema_version": 2}')
    assert words in quantize("run", "job.yaml", f"--set=check={check}", expect=2).stderr
    assert not Path("q.onnx").exists()


def test_no_worse_than_last_time(quantize):
    quantize("run", "job.yaml", "--set=report.json=last.json")
    strict = (
        "--set=check.baseline={report: last.json, sqnr_db: 0, agreement: 0, accuracy: 0, size: 0}"
    )
    quantize("run", "job.yaml", strict)
    assert len(verdicts()) == 4
    quantize("run", "job.yaml", strict, INT4, expect=1)
    assert not verdicts()["baseline.sqnr_db", "coarse.0"]
    assert not verdicts()["baseline.agreement", "coarse.0"]
    quantize("run", "job.yaml", INT4, "--set=check.baseline={report: last.json, sqnr_db: 25}")
    quantize("run", "job.yaml", strict, "--set=rules=[]", "--set=weights.type=float", expect=1)
    assert not verdicts()["baseline.size", None]


def test_a_report_of_the_first_release_is_a_baseline(quantize):
    stored = ROOT / "tests/data/report-v1/demo.json"
    old = json.loads(stored.read_text())
    Path("saved.json").write_bytes(b"\xef\xbb\xbf" + stored.read_bytes().replace(b"\n", b"\r\n"))
    settings = "--set=output=q.onnx", "--set=report={json: r.json}", "--set=effort=fast"
    baseline = "--set=check.baseline={report: saved.json, sqnr_db: 9, accuracy: 0.01, size: 0.5}"
    quantize("run", ROOT / "configs/demo.yaml", *settings, baseline)
    required = {r["key"]: r["required"] for r in report()["requirements"]}
    assert required["baseline.sqnr_db"] == pytest.approx(old["outputs"][0]["sqnr_db"] - 9)
    assert required["baseline.accuracy"] == pytest.approx(old["accuracy"]["quantized"] - 0.01)
    assert required["baseline.size"] == int(old["size"]["quantized_bytes"] * 1.5)


def test_a_search_meets_the_errors_though_raising_everything_is_too_large(quantize):
    search = "--set=check={on_miss: search, require: {sqnr_db: 30, size_ratio: 0.5}}"
    quantize("run", "job.yaml", INT4, "--set=rules=[]", search)
    assert report()["rules"]


def test_intervals_are_wilson_s(quantize):
    quantize("run", "job.yaml", INT4)
    found, z = report(), NormalDist().inv_cdf(0.975)
    accuracy, output = found["accuracy"], found["outputs"][0]
    for share, ends in [
        (accuracy["float"], accuracy["float_interval"]),
        (accuracy["quantized"], accuracy["quantized_interval"]),
        (output["agreement"], output["agreement_interval"]),
    ]:
        scores = [(share - end) / np.sqrt(end * (1 - end) / 400) for end in ends]
        assert scores == pytest.approx([z, -z])
    low, high = accuracy["drop_interval"]
    assert low < accuracy["float"] - accuracy["quantized"] < high
    assert high - low < np.diff(accuracy["float_interval"])


def test_too_few_samples_to_decide_are_a_warning(quantize):
    quantize("run", "job.yaml", "--set=check.require={agreement: 0.5, accuracy_drop: 0.2}")
    assert all(r["decided"] for r in report()["requirements"])
    assert not any("too few" in warning for warning in report()["warnings"])
    close = report()["outputs"][0]["agreement"] - 0.005
    done = quantize("run", "job.yaml", f"--set=check.require.agreement={close}")
    assert "400 samples are too few to decide agreement at coarse.0" in done.stdout
    assert not report()["requirements"][0]["decided"]
