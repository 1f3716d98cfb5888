"""An ONNX model beyond memory_mib resumes, and far beyond it streams, with the same bytes."""

import json
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from peak_memory import peak_mib
from processes import stopped_at
from stopped_jobs import damage, finished_layers, stop_before_the_check
from tiny_models import random_rows, save_graph, tensor

SCHEMES = {
    "static": {},
    "dynamic": {"activations": {"type": "dynamic"}},
    "int4": {"weights": {"type": "int4", "granularity": "block"}, "activations": {"type": "float"}},
}
LARGE = "--set", "memory_mib=1"


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_job(width, blocks, dtype=np.float32, rows=64, **keys):
    """Each block has two MatMul on one input, and a Gemm with a bias on their product."""
    random, nodes, constants, x = np.random.default_rng(0), [], {}, "x"
    for i in range(blocks):
        for name in "abc":
            weights = random.standard_normal((width, width), np.float32) / width**0.5
            constants[f"{name}{i}"] = weights.astype(dtype)
        constants[f"bias{i}"] = random.standard_normal(width).astype(dtype)
        nodes += [
            helper.make_node("MatMul", [x, f"a{i}"], [f"p{i}"]),
            helper.make_node("MatMul", [x, f"b{i}"], [f"q{i}"]),
            helper.make_node("Sigmoid", [f"q{i}"], [f"s{i}"]),
            helper.make_node("Mul", [f"p{i}", f"s{i}"], [f"m{i}"]),
            helper.make_node("Gemm", [f"m{i}", f"c{i}", f"bias{i}"], [f"y{i}"], transB=i % 2),
        ]
        x = f"y{i}"
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ports = [[tensor(name, [8, width], kind)] for name in ("x", x)]
    save_graph("m.onnx", nodes, *ports, constants)
    np.save("d.npy", random_rows(rows, width).astype(dtype))
    job = {"model": "m.onnx", "output": "q.onnx", "calibration": {"data": "d.npy"}}
    Path("job.yaml").write_text(json.dumps(job | {"report": {"json": "report.json"}} | keys))


def warnings():
    return str(json.loads(Path("report.json").read_text())["warnings"])


def stop_when_rounded(*options):
    stop_before_the_check("q.onnx", "job.yaml", *options)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_memory_stays_well_under_the_size_of_the_model(unsanitized, scheme):
    """What remains is the quantized model, which the check runs whole."""
    save_job(1024, 20, rows=16, effort="fast", **SCHEMES[scheme])
    peak = peak_mib([unsanitized, "run", "job.yaml", "--threads", "2", "--set", "memory_mib=32"])
    assert peak < 0.6 * Path("m.onnx").stat().st_size / 2**20


@pytest.mark.parametrize(
    ("scheme", "dtype", "effort"),
    [
        *((scheme, np.float32, "fast") for scheme in SCHEMES),
        ("int4", np.float16, "fast"),
        ("static", np.float32, "standard"),
        ("int4", np.float16, "standard"),
        # The sanitizers see these schemes at effort fast, and the fit in the two cases above.
        pytest.param("dynamic", np.float32, "standard", marks=pytest.mark.bulky),
        pytest.param("int4", np.float32, "standard", marks=pytest.mark.bulky),
    ],
)
def test_a_stopped_job_resumes_to_the_bytes_of_one_in_memory(quantize, scheme, dtype, effort):
    save_job(320, 16 // np.dtype(dtype).itemsize, dtype, effort=effort, **SCHEMES[scheme])
    quantize("run", "job.yaml")
    whole = Path("q.onnx").read_bytes()
    stop_when_rounded()
    assert not Path("q.onnx.resume").exists()

    for way, mib in ("streamed", 1), ("packed", 2):
        large = "--set", f"memory_mib={mib}"
        stop_when_rounded(*large)
        kept = finished_layers("q.onnx")
        # One of two that share an input.
        damage("q.onnx", [at + size - 1 for at, size in kept[1::3]])
        quantize("run", "job.yaml", *large)
        assert f"resumed with {len(kept) * 2 // 3} layers" in warnings(), way
        assert Path("q.onnx").read_bytes() == whole, way
        assert not Path("q.onnx.resume").exists(), way


@pytest.mark.bulky  # a full disk also leaves a part of the layers
def test_a_killed_job_resumes(quantize):
    save_job(512, 4, rows=512, memory_mib=1, **SCHEMES["int4"])
    whole = quantize("run", "job.yaml", "--output", "whole.onnx")
    with subprocess.Popen([whole.args[0], "run", "job.yaml", "--quiet"]) as job:
        kept = Path("q.onnx.resume/weights")
        while job.poll() is None and not (kept.exists() and len(finished_layers("q.onnx")) >= 14):
            time.sleep(0.002)
        job.kill()
    quantize("run", "job.yaml")
    assert "resumed with" in warnings()
    assert Path("q.onnx").read_bytes() == Path("whole.onnx").read_bytes()


def test_a_job_resumes_after_the_disk_was_full(quantize):
    save_job(320, 4, effort="fast", memory_mib=1, **SCHEMES["int4"])
    quantize("run", "job.yaml", "--output", "whole.onnx")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (450_000, 450_000))  # noqa: E731
    assert "check the space" in quantize("run", "job.yaml", expect=3, preexec_fn=limit).stderr
    kept = len(finished_layers("q.onnx"))
    quantize("run", "job.yaml")
    assert 1 < kept < 12
    assert f"resumed with {kept} layers" in warnings()
    assert Path("q.onnx").read_bytes() == Path("whole.onnx").read_bytes()


def test_two_jobs_do_not_share_their_finished_layers(quantize):
    save_job(320, 4, effort="fast", memory_mib=1, **SCHEMES["int4"])
    with stopped_at("*.ptq-*/q.onnx", "run", "job.yaml") as first:
        assert "another job writes here too" in quantize("run", "job.yaml", expect=3).stderr
    assert first.returncode == 0, first.complaints


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_no_layer_is_written_through_a_link(quantize, link):
    save_job(320, 1, effort="fast", memory_mib=1, **SCHEMES["int4"])
    Path("mine").write_text("mine")
    Path("q.onnx.resume").mkdir()
    link(Path("q.onnx.resume/weights"), Path("mine").resolve())
    quantize("run", "job.yaml")
    assert Path("mine").read_bytes() == b"mine"


@pytest.mark.parametrize("change", ["calibration.method=minmax", "calibration.data=other.npy"])
def test_layers_of_other_settings_or_samples_are_not_resumed(quantize, change):
    save_job(320, 4, effort="fast", memory_mib=1)
    np.save("other.npy", np.load("d.npy") * 2)
    stop_when_rounded()
    quantize("run", "job.yaml", "--set", change)
    assert "resumed" not in warnings()


def test_the_resume_folder_holds_no_input_or_report(quantize):
    save_job(8, 1)
    inside = quantize("run", "job.yaml", "--set", "report.json=q.onnx.resume/r.json", expect=2)
    assert "is inside q.onnx.resume" in inside.stderr
    Path("q.onnx.resume").mkdir()
    Path("m.onnx").rename("q.onnx.resume/weights")
    done = quantize("run", "job.yaml", "--set", "model=q.onnx.resume/weights", expect=2)
    assert "the resume folder would overwrite the model" in done.stderr


def test_a_rerun_in_memory_removes_what_a_stopped_job_left(quantize):
    save_job(320, 4, effort="fast")
    stop_when_rounded(*LARGE)
    quantize("run", "job.yaml", "--dry-run")
    assert Path("q.onnx.resume").exists()
    quantize("run", "job.yaml")
    assert not Path("q.onnx.resume").exists()


def test_a_resumed_job_has_the_notes_of_a_whole_one(quantize):
    save_job(320, 4, memory_mib=1, **SCHEMES["int4"])
    quantize("run", "job.yaml")
    notes = json.loads(Path("report.json").read_text())["notes"]
    assert "fewer rows" in str(notes)
    stop_when_rounded()
    quantize("run", "job.yaml")
    assert json.loads(Path("report.json").read_text())["notes"] == notes


def test_the_search_promotes_the_sensitive_layer_alone_whatever_the_memory(quantize):
    random, nodes, weights = np.random.default_rng(0), [], {}
    for i in range(10):
        size = 1 if i == 6 else 0.02
        weights[f"w{i}"] = random.standard_normal((192, 192), np.float32) * (size / 14)
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"], f"layer{i}"),
            helper.make_node("Add", [f"x{i}", f"p{i}"], [f"x{i + 1}"]),
        ]
    check = {"require": {"sqnr_db": 36}, "on_miss": "search"}
    save_job(192, 1, rows=128, effort="fast", check=check, **SCHEMES["int4"])
    save_graph("m.onnx", nodes, [tensor("x0", [8, 192])], [tensor("x10", [8, 192])], weights)
    for options in (), LARGE:
        quantize("run", "job.yaml", *options)
        rules = json.loads(Path("report.json").read_text())["rules"]
        assert [rule["match"]["name"] for rule in rules] == ["layer6"]
