"""What a fit gives up to stay within memory_mib, and what a job says when memory runs out."""

import json
import re
import resource
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import tiny_checkpoints as tiny
from networks import Network
from peak_memory import peak_mib
from stopped_jobs import stop_before_the_check
from tiny_models import save_graph, tensor

INT4 = {"weights": {"type": "int4", "granularity": "block"}, "activations": {"type": "float"}}
RUN = "run", "job.yaml", "--threads", "1"
CAP = "--set", "memory_mib=64"


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_job(inputs, rows, outputs=16, **keys):
    """One layer, whose inputs are mostly a mix of a few sources, so that a fit gains much."""
    random = np.random.default_rng(0)
    weights = random.standard_normal((inputs, outputs), np.float32)
    node = helper.make_node("MatMul", ["x", "w"], ["y"], "wide")
    ports = [tensor("x", [8, inputs])], [tensor("y", [8, outputs])]
    save_graph("m.onnx", [node], *ports, {"w": weights})
    sources = random.standard_normal((rows, 8), np.float32)
    noise = random.standard_normal((rows, inputs), np.float32) / 8
    np.save("d.npy", sources @ random.standard_normal((8, inputs), np.float32) + noise)
    job = {"model": "m.onnx", "output": "q.onnx", "calibration": {"data": "d.npy"}} | INT4
    Path("job.yaml").write_text(json.dumps(job | {"report": {"json": "report.json"}} | keys))


def report():
    return json.loads(Path("report.json").read_text())


def sqnr_db():
    return report()["outputs"][0]["sqnr_db"]


def enough_mib():
    return re.search(r"memory_mib: (\d+) or auto avoids that", str(report()["warnings"]))[1]


@pytest.mark.parametrize(("inputs", "form"), [(16384, "block-diagonal"), (4099, "low-rank")])
def test_a_wide_layer_is_fitted_within_the_cap(quantize, unsanitized, inputs, form):
    save_job(inputs, 256)
    fast = peak_mib([unsanitized, *RUN, "--set", "effort=fast"])
    nearest = sqnr_db()
    assert peak_mib([unsanitized, *RUN, *CAP]) < fast + 64
    assert f"'wide' got a {form} Hessian" in str(report()["warnings"])
    assert sqnr_db() > nearest + 6

    first = Path("q.onnx").read_bytes()
    quantize("run", "job.yaml", "--threads", 3, *CAP)
    assert Path("q.onnx").read_bytes() == first


def save_deep_job(layers, width=512, **keys):
    n, x = Network(8, width), "x"
    for _ in range(layers):
        x = n("Tanh", n("MatMul", x, n.normal(width, width) / np.sqrt(width)))
    n.save("m.onnx")
    np.save("d.npy", n.samples(8))
    job = {"model": "m.onnx", "output": "q.onnx", "calibration": {"data": "d.npy"}} | INT4
    Path("job.yaml").write_text(json.dumps(job | {"report": {"json": "report.json"}} | keys))


def test_the_weights_count_towards_the_cap(unsanitized):
    save_deep_job(96)
    assert peak_mib([unsanitized, *RUN]) > 128
    whole = Path("q.onnx").read_bytes()
    assert peak_mib([unsanitized, *RUN, "--set", "memory_mib=128"]) <= 128
    assert Path("q.onnx").read_bytes() == whole


@pytest.mark.parametrize(("layers", "effort"), [(24, "standard"), (96, "fast")])
def test_a_cap_that_the_model_alone_may_pass_is_named(quantize, layers, effort):
    save_deep_job(layers, effort=effort)
    quantize(*RUN, "--set", "memory_mib=32")
    said = re.search(r"may pass memory_mib: 32, .* need (\d+) MiB", str(report()["warnings"]))
    quantize(*RUN, "--set", f"memory_mib={said[1]}")
    assert "memory_mib" not in str(report()["warnings"])


def test_the_named_cap_is_enough_although_it_ends_the_streaming(quantize):
    save_job(2560, 64, outputs=2560)
    quantize(*RUN, *CAP)
    quantize(*RUN, "--set", f"memory_mib={enough_mib()}")
    assert "memory_mib" not in str(report()["warnings"])


def test_a_few_rows_need_no_whole_hessian_without_a_cap(unsanitized):
    save_job(16384, 256)
    assert peak_mib([unsanitized, *RUN]) < 200  # the Hessian alone would take 1,024
    assert "memory_mib" not in str(report()["warnings"])


def test_the_cap_that_the_warning_names_gives_the_bytes_of_auto(quantize):
    save_job(2560, 64)
    quantize(*RUN)
    whole = Path("q.onnx").read_bytes()
    quantize(*RUN, *CAP)
    enough = int(enough_mib())
    quantize(*RUN, "--set", f"memory_mib={enough - 1}")
    assert int(enough_mib()) == enough
    quantize(*RUN, "--set", f"memory_mib={enough}")
    assert "memory_mib" not in str(report()["warnings"])
    assert Path("q.onnx").read_bytes() == whole


def test_effort_best_keeps_the_hessians_of_the_outputs_within_the_cap(quantize, tmp_path):
    tiny.save(tmp_path / "float", intermediate_size=2048, num_hidden_layers=1, hidden_size=32)
    tiny.save_tokens(tmp_path / "tokens.npz", 8, 16)
    tiny.save_job(tmp_path, "out", calibration={"data": "tokens.npz"}, effort="best")
    quantize(*RUN, *CAP)
    assert "the outputs' Hessians got smaller blocks" in json.dumps(report()["warnings"])
    quantize(*RUN, "--set", f"memory_mib={enough_mib()}")
    assert "memory_mib" not in str(report()["warnings"])


def test_layers_fitted_under_another_cap_are_not_resumed(quantize):
    save_job(2560, 64, outputs=256, memory_mib=1)
    stop_before_the_check("q.onnx", "job.yaml")
    quantize(*RUN)
    assert "resumed" in str(report()["warnings"])
    assert "'wide' got" in str(report()["warnings"])
    stop_before_the_check("q.onnx", "job.yaml")
    quantize(*RUN, "--set", "memory_mib=2")
    assert "resumed" not in str(report()["warnings"])


@pytest.mark.parametrize("settings", [{}, tiny.MIXTRAL], ids=["dense", "experts"])
def test_a_checkpoint_is_fitted_under_the_cap(quantize, tmp_path, settings):
    tiny.save(tmp_path / "float", intermediate_size=2048, num_hidden_layers=1, **settings)
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 64)
    tiny.save_job(tmp_path, "out", calibration={"data": "tokens.npz"})
    quantize(*RUN, "--set", "effort=fast")
    nearest = sqnr_db()
    quantize(*RUN, *CAP)
    assert int(enough_mib()) > 64
    assert sqnr_db() > nearest


def test_running_out_of_memory_names_the_layer_the_amount_and_a_remedy(quantize, unsanitized):
    save_job(8192, 64)
    limit = lambda: resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))  # noqa: E731
    complaint = quantize(*RUN, expect=3, preexec_fn=limit).stderr
    assert "fitting layers: layer 'wide': out of memory for 256 MiB more" in complaint
    assert "set a lower memory_mib" in complaint
    quantize(*RUN, *CAP, preexec_fn=limit)
