"""A job's check reuses calibration's float results, and must find what a fresh check does."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tiny_transformers import sentences, transformer

DEMO = Path(__file__).resolve().parents[2] / "configs/demo"
SCHEMES = ["{}", "{type: dynamic}", "{type: float}"]


def classifier():
    shutil.copy(DEMO / "fashion.onnx", "m.onnx")
    shutil.copy(DEMO / "calibration.npz", "d.npz")


def encoder():
    onnx.save(transformer(), "m.onnx")
    np.savez("d.npz", **sentences(1, 48))


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.yaml").write_text(
        "{model: m.onnx, output: q.onnx, effort: fast, calibration: {data: d.npz},"
        " weights: {type: int8}, report: {json: r.json}}"
    )


def errors():
    report = json.loads(Path("r.json").read_text())
    return report["outputs"], {layer["name"]: layer["sqnr_db"] for layer in report["layers"]}


@pytest.mark.parametrize("activations", SCHEMES)
@pytest.mark.parametrize("make", [classifier, encoder])
def test_the_errors_are_those_of_a_fresh_check(quantize, make, activations):
    make()
    quantize("run", "job.yaml", f"--set=activations={activations}")
    outputs, layers = errors()
    assert any(layers.values())
    quantize("check", "job.yaml")
    assert errors() == (outputs, layers)


def test_it_needs_no_room_on_disk(quantize, monkeypatch):
    encoder()
    quantize("run", "job.yaml")
    found = errors()
    monkeypatch.setenv("TMPDIR", os.path.abspath("missing"))
    quantize("run", "job.yaml")
    assert errors() == found


def test_latencies_say_whose_kernels_they_are_of(quantize, monkeypatch):
    classifier()
    monkeypatch.setenv("PTQ_ISA", "scalar")
    assert "on ptq's own scalar kernels" in quantize("run", "job.yaml", "--verbose").stdout
    latency = json.loads(Path("r.json").read_text())["latency"]
    assert latency["isa"] == "scalar"
    assert latency["float_ms"] > 0 and latency["quantized_ms"] > 0
