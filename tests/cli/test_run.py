"""run and check: statuses, summaries, progress and signals."""

import json
import os
import pty
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from tiny_models import random_rows, save_graph, save_linear, tensor

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("PTQ_BINARY", ROOT / "build/quantize")).resolve()
JOB = "model: m.onnx\noutput: q.onnx\ncalibration: {data: d.npz}\nweights: {type: int8}\n"


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_linear("m.onnx")
    np.savez("d.npz", x=random_rows(200, 8))
    Path("job.yaml").write_text(JOB)


def test_a_model_with_flags_is_the_same_job_as_its_config(quantize):
    lines = quantize("run", "job.yaml").stdout.splitlines()
    assert [line.split()[0] for line in lines[-4:]] == ["DONE", "Size", "Lost", "Next"]
    done = quantize(
        "run", "m.onnx", "--data", "d.npz", "--output", "a: #1.onnx", "--type", "int8", "--quiet"
    )
    assert done.stdout == done.stderr == ""
    assert Path("a: #1.onnx").read_bytes() == Path("q.onnx").read_bytes()


def test_paths_follow_the_config_and_settings_the_working_folder(quantize):
    Path("elsewhere").mkdir()
    quantize("run", "../job.yaml", "--set", "report.json=r.json", cwd="elsewhere")
    report = json.loads(Path("elsewhere/r.json").read_text())
    assert report["size"]["quantized_bytes"] == Path("q.onnx").stat().st_size


def test_a_quiet_miss_still_says_why(quantize):
    quantize("run", "job.yaml")
    quantize("check", "job.yaml", "--set=check.require.sqnr_db=20")
    done = quantize("check", "job.yaml", "--set=check.require.sqnr_db=90", "--quiet", expect=1)
    assert "MISSED" in done.stderr
    assert "at y (required: 90)" in done.stderr
    assert not done.stdout


def test_a_dry_run_writes_nothing(quantize):
    done = quantize("run", "job.yaml", "--dry-run", "--set=report.json=out/r.json")
    assert done.stdout.endswith("DRY RUN: nothing was written\n")
    assert sorted(os.listdir()) == ["d.npz", "job.yaml", "m.onnx"]


def test_several_configs_all_run_and_the_worst_status_wins(quantize):
    Path("bad.yaml").write_text(JOB.replace("q.onnx", "b.onnx") + "efort: fast")
    Path("miss.yaml").write_text(
        JOB.replace("q.onnx", "p.onnx") + "check: {require: {sqnr_db: 90}}"
    )
    quantize("run", "miss.yaml", "job.yaml", expect=1)
    lines = quantize("run", "bad.yaml", "miss.yaml", "job.yaml", expect=2).stdout.splitlines()
    assert [line.split(",")[0] for line in lines[:3]] == [
        "bad.yaml: ERROR",
        "miss.yaml: MISSED",
        "job.yaml: DONE",
    ]
    assert lines[-1] == "3 jobs: 1 passed, 1 missed a requirement, 1 failed"


def test_the_starter_config_works_as_it_is(quantize):
    name = 'it\'s "a" #1: \\ \u00e9'
    save_linear(f"{name}.onnx", input_name=name)
    config = quantize("init", f"{name}.onnx").stdout
    Path("job.yaml").write_text(config, encoding="utf-8")
    code = [line[1:] for line in config.split("\n") if line.startswith("#     ")]
    subprocess.run([sys.executable, "-c", textwrap.dedent("\n".join(code))], check=True)
    quantize("run", "job.yaml")
    assert Path(f"out/{name}-int8.onnx").is_file()


def test_a_terminal_gets_a_bar_and_a_log_does_not(quantize):
    assert "\x1b" not in quantize("run", "job.yaml").stderr
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([BINARY, "run", "job.yaml"], stderr=theirs, env=environment, check=True)
    assert b"....] 0/" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


def test_parent_folders_are_tidied_except_through_a_link(quantize):
    Path("configs/deep").mkdir(parents=True)
    Path("link").symlink_to("configs/deep")
    Path("configs/deep/job.yaml").write_text(
        "model: ../../m.onnx\noutput: ../q.onnx\ncalibration: {data: ../../d.npz}"
    )
    assert " link/../q.onnx," in quantize("run", "link/job.yaml").stdout
    assert " configs/q.onnx," in quantize("check", "configs/deep/job.yaml").stdout


def test_infer_warns_of_weights_that_saturate(quantize):
    weights = {"w": np.ones((8, 4), np.float32)}
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    save_graph("m.onnx", [node], [tensor("x", ["n", 8])], [tensor("y", ["n", 4])], weights)
    for saturation in ("avoid", "allow"):
        quantize("run", "job.yaml", f"--set=saturation={saturation}")
        done = quantize("infer", "q.onnx", "--data=d.npz", "--output=y.npz", "--quiet")
        assert ("quantize: warning: " in done.stderr) == (saturation == "allow")
