"""Whatever stops a job, the earlier output stays whole and nothing else is left."""

import json
import os
import resource
import signal
import subprocess

import numpy as np
import onnx
import pytest

import tiny_checkpoints as tiny
from processes import BINARY, stopped_at
from small_jobs import save_jobs
from tiny_detectors import save_detector_job
from tiny_models import random_rows, save_linear
from tiny_tokenizers import save_word_pieces
from tiny_transformers import transformer


@pytest.fixture
def jobs(tmp_path):
    return save_jobs(tmp_path, samples=2)


THOROUGH = bool(os.environ.get("PTQ_ALL_FAULTS"))


def fail_each(paths, every_call=THOROUGH):
    """Gives how many allocations, writes and cancellations were tried."""
    command = BINARY.parent / "tests/faults/fail_each", *["--all"] * every_call, *paths
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-8000:]
    return map(int, done.stdout.split()[::2])


def test_each_allocation_and_write_may_fail(jobs):
    """PTQ_ALL_FAULTS=1 tries every call of every job, which takes many minutes."""
    paths = [path for name in jobs if THOROUGH or "text" not in name for path in jobs[name]]
    allocations, writes, cancellations = fail_each(paths)
    assert allocations > 200
    assert min(writes, cancellations) > 3


def test_each_of_a_metrics_may_fail(jobs):
    config, output = jobs["sound"]
    allocations, *_ = fail_each([config.rename(config.with_stem("metric")), output])
    assert allocations > 200


def test_no_image_is_blamed_for_a_lack_of_memory(jobs):
    """The first call from each place does not show it."""
    allocations, *_ = fail_each(jobs["images"], every_call=True)
    assert allocations > 200


@pytest.mark.parametrize("labels", ["labels", "labels.json"])
def test_each_of_a_detectors_job_may_fail(tmp_path, labels):
    allocations, *_ = fail_each(save_detector_job(tmp_path, labels))
    assert allocations > 200


@pytest.mark.parametrize(
    ("output", "weights"), [("out/q.gguf", "out/q.gguf"), ("out/q", "out/q/model.safetensors")]
)
def test_each_of_a_checkpoints_job_may_fail(tmp_path, output, weights):
    tiny.save(tmp_path / "float", num_hidden_layers=1, mlp_bias=True)
    tiny.save_tokens(tmp_path / "tokens.npz", 3, 8)
    job = tiny.save_job(tmp_path, output, calibration={"data": "tokens.npz"}, report={})
    allocations, writes, cancellations = fail_each([job, tmp_path / weights])
    assert allocations > 200
    assert min(writes, cancellations) > 3


def test_each_step_from_fp8_to_fixed_scales_may_fail(quantize, tmp_path):
    tiny.save(tmp_path / "float", num_hidden_layers=1, splitting=None)
    tiny.save_tokens(tmp_path / "tokens.npz", 2, 8)
    keys = {
        "calibration": {"data": "tokens.npz"},
        "report": {},
        "effort": "fast",
        "kv_cache": "fp8",
    }
    quantize("run", tiny.save_job(tmp_path, "fp8", weights={"type": "fp8"}, **keys))
    keys |= {"model": "fp8", "weights": {"type": "nvfp4"}, "activations": {"type": "dynamic"}}
    job = tiny.save_job(tmp_path, "out/q", **keys)
    allocations, *_ = fail_each([job, tmp_path / "out/q/model.safetensors"])
    assert allocations > 200


def test_each_of_a_job_with_experts_may_fail(tmp_path):
    tiny.save(tmp_path / "float", num_hidden_layers=1, splitting=None, **tiny.MIXTRAL)
    job = tiny.save_job(
        tmp_path, "out/q", text={"length": 4}, calibration={"samples": 3}, report={}
    )
    allocations, *_ = fail_each([job, tmp_path / "out/q/model.safetensors"])
    assert allocations > 200


@pytest.mark.parametrize("architecture", [b"llama", b"other"])
def test_each_step_from_a_gguf_file_and_its_matrix_may_fail(quantize, tmp_path, architecture):
    tiny.save(tmp_path / "float", num_hidden_layers=1, splitting="pieces")
    (tmp_path / "a.txt").write_text("Sailors count waves.")
    job, source = tiny.save_job(tmp_path, "f.gguf", weights={"type": "F16"}), tmp_path / "f.gguf"
    quantize("run", job)
    quantize("calibrate", job, "--data", tmp_path / "a.txt", "--output", tmp_path / "matrix.gguf")
    source.write_bytes(source.read_bytes().replace(b"llama", architecture))
    keys = {"calibration": {"statistics": "matrix.gguf"}, "check": {"data": "a.txt"}, "report": {}}
    job = tiny.save_job(tmp_path, "out/q.gguf", model=source.name, **keys)
    allocations, *_ = fail_each([job, tmp_path / "out/q.gguf"])
    assert allocations > 50


def test_each_step_of_a_model_s_own_text_may_fail(tmp_path):
    tiny.save(tmp_path / "float", num_hidden_layers=1)
    (tmp_path / "float/chat_template.jinja").write_text("<|user|>")
    keys = {"calibration": {"samples": 2}, "text": {"length": 12}, "report": {}}
    job = tiny.save_job(tmp_path, "out/q.gguf", **keys)
    allocations, _, cancellations = fail_each([job, tmp_path / "out/q.gguf"])
    assert allocations > 200
    assert cancellations > 3


@pytest.mark.parametrize("splitting", ["smollm", None])
def test_each_allocation_for_text_may_fail(tmp_path, splitting):
    """A checkpoint's windows, and an encoder's lines."""
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.txt").write_text("Na\xefve sailors count waves.")
    (tmp_path / "texts/b.jsonl").write_text('{"text": "one red"}')
    (tmp_path / "texts/c.csv").write_text("text,label\none blue,1")
    keys = {"calibration": {"data": "texts"}, "report": {}, "effort": "fast"}
    if splitting:
        tiny.save(tmp_path / "float", num_hidden_layers=1, splitting=splitting)
    else:
        onnx.save(transformer(width=32), tmp_path / "float")
        # jansson overruns its buffer if that fails to grow at a closing quote. The first string
        # to outgrow it must not have 14 characters, as "post_processor" does.
        parts = json.loads(save_word_pieces(tmp_path / "tokenizer.json").to_str())
        (tmp_path / "tokenizer.json").write_text(json.dumps(parts, sort_keys=True))
        keys["text"] = {"tokenizer": "tokenizer.json", "length": 8}
    output = "out/q.gguf" if splitting else "out/q.onnx"
    allocations, *_ = fail_each([tiny.save_job(tmp_path, output, **keys), tmp_path / output])
    assert allocations > 200


@pytest.mark.parametrize("room", [0, 100, 1000])
@pytest.mark.parametrize("name", ["onnx-fast", "tflite-fast"])
def test_a_full_disk(quantize, jobs, name, room):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    config, output = jobs[name]
    output.parent.mkdir()
    output.write_text("earlier")
    assert "File too large" in quantize("run", config, expect=3, preexec_fn=limit_files).stderr
    assert output.read_text() == "earlier"
    reports = [path for path in output.parent.iterdir() if path != output]
    assert {path.name for path in reports} <= {"report.json", "junit.xml"}
    assert all("File too large" in path.read_text() for path in reports)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["d.npy", "*.ptq-*/q.onnx"], ids=["sampling", "checking"])
def test_a_signal_keeps_the_earlier_output(quantize, tmp_path, stop, moment):
    save_linear(tmp_path / "m.onnx")
    np.save(tmp_path / "d.npy", random_rows(4, 8))
    output = tmp_path / "out/q.onnx"
    output.parent.mkdir()
    output.write_text("earlier")
    job = "run", "m.onnx", "--data=d.npy", "--output", output, "--set=effort=fast"
    with stopped_at(moment, *job, cwd=tmp_path) as running:
        assert len(os.listdir(output.parent)) == 1 + (moment != "d.npy")
        running.send_signal(stop)
    assert running.returncode == -stop
    assert output.read_text() == "earlier"
    if stop != signal.SIGKILL:
        assert "cancelled" in running.complaints
        assert os.listdir(output.parent) == [output.name]
    quantize(*job, cwd=tmp_path)
    assert output.stat().st_size > 100
    assert os.listdir(output.parent) == [output.name]
