"""Help, bad usage, and the public headers."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from processes import interposed
from tiny_models import random_rows, save_linear

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = ["run", "check", "init", "inspect", "infer", "bench", "calibrate", "merge"]


def test_version(quantize):
    assert re.fullmatch(r"quantize \d+\.\d+\.\d+\n", quantize("--version").stdout)


def test_no_library_is_loaded_from_the_current_folder(quantize, tmp_path):
    for name in "libm.so.6", "libyaml-0.so.2":
        (tmp_path / name).write_text("the loader would stop at this")
    quantize("--version", cwd=tmp_path)
    subprocess.run([sys.executable, "-c", "import ptq"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_the_manual_cover_each_command(quantize, command):
    manual = (ROOT / "docs/cli.md").read_text()
    page = quantize(command, "--help").stdout
    assert f"\n  {command} " in quantize("-h").stdout
    assert f"Usage: quantize {command} " in page
    assert f"`quantize {command} " in manual
    for flag in re.findall(r"^  (--[a-z-]+)", page, re.MULTILINE):
        assert flag in manual


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a command"),
        (["rnu"], "unknown command 'rnu'"),
        (["\x1b[2J"], r"unknown command '\x1b[2J'"),
        (["run"], "name a config or model"),
        (["run", "a.yaml", "--fast"], "unknown option '--fast'"),
        (["run", "a.yaml", "--json"], "does not take '--json'"),
        (["run", "a.yaml", "--quiet=no"], "no value may follow"),
        (["run", "a.yaml", "--data", "--quiet"], "a value must follow '--data'"),
        (["run", "a.yaml", "--data=a", "--data=b"], "one path only"),
        (["run", "a.yaml", "--threads", "-1"], "whole number"),
        (["run", "a.yaml", "--threads", "99999"], "too many"),
        (["run", "a.yaml", "--set", "effort"], "KEY=VALUE"),
        (["run", "a.yaml", "b.yaml", "--output", "q"], "one job"),
        (["run", "a.yaml"], "a.yaml: cannot open it"),
        (["run", "m.onnx", "--data", "d.npz"], "'output' is not set"),
        (["run", "m.onnx", "--set", "efort=fast"], "the nearest are 'effort'"),
        (["infer", "m.onnx", "--data", "d.npz"], "needs '--output'"),
        (["bench", "m.onnx", "--target", "tpu"], "found 'tpu'"),
        (["inspect", "a", "b"], "takes one file"),
        (["inspect", "--", "-\n.onnx"], r"-\x0a.onnx: cannot open it"),
    ],
)
def test_bad_usage_gets_one_line(quantize, tmp_path, arguments, words):
    done = quantize(*arguments, expect=2, cwd=tmp_path)
    assert words in done.stderr
    assert done.stderr.count("\n") == 1
    assert not done.stdout


def test_an_unknown_instruction_set_is_refused(quantize):
    done = quantize("inspect", "m.onnx", expect=2, env={"PTQ_ISA": "sse9"})
    assert "PTQ_ISA: unknown instruction set 'sse9'; choose from scalar, avx2" in done.stderr


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_each_public_header_compiles_alone(compiler, standard):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    for header in (ROOT / "include/ptq").iterdir():
        flags = [f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
        subprocess.run(
            [compiler, *flags, f"-I{ROOT}/include", "-x", standard[:-2], "-"],
            input=f"#include <ptq/{header.name}>\n".encode(),
            check=True,
        )


def test_a_log_shows_the_progress_of_long_jobs_alone(quantize, tmp_path):
    def lines(seconds_a_look):
        command = "infer", "m.onnx", "--data=d.npy", "--output=y.npz", "--threads=1"
        clock = interposed(CLOCK_STEP=seconds_a_look)
        return quantize(*command, env=clock, cwd=tmp_path).stderr.splitlines()

    save_linear(tmp_path / "m.onnx")
    np.save(tmp_path / "d.npy", random_rows(100, 8)[:, None])
    assert lines("0") == []
    assert len(lines("10")) == 100
    assert 0 < len(lines("1")) < 100
    assert all(line.startswith("running: ") for line in lines("1"))


def test_a_log_gives_the_job_the_stage_and_a_falling_time_unless_it_is_quiet(quantize, tmp_path):
    save_linear(tmp_path / "m.onnx")
    np.save(tmp_path / "d.npy", random_rows(200, 8))
    command = "run", "m.onnx", "--data=d.npy", "--output=q.onnx", "--threads=1", "--type=int8"
    command += "--set=effort=fast", "--target=onnxruntime,openvino"
    options = {"env": interposed(CLOCK_STEP="1"), "cwd": tmp_path}
    line = r"^job 1/2, calibrating: \d+/200, about (\d+) (min|s) left, \d+:\d\d so far$"
    shown = re.findall(line, quantize(*command, **options).stderr, re.MULTILINE)
    left = [int(count) * (60 if unit == "min" else 1) for count, unit in shown]
    assert left[0] > 300 > 60 > left[-1]
    assert left[len(left) // 4 :] == sorted(left[len(left) // 4 :], reverse=True)
    assert not quantize(*command, "--quiet", **options).stderr


def test_verbose_gives_each_job_of_a_batch_its_summary(quantize, tmp_path):
    save_linear(tmp_path / "m.onnx")
    np.save(tmp_path / "d.npy", random_rows(8, 8))
    (tmp_path / "job.yaml").write_text(
        "{model: m.onnx, output: '{effort}.onnx', matrix: {effort: [fast]}}"
    )
    for command in ("run", "check"):
        job = command, "job.yaml", "--data=d.npy"
        assert "m.onnx" not in quantize(*job, cwd=tmp_path).stdout
        assert "m.onnx" in quantize(*job, "--verbose", cwd=tmp_path).stdout
    assert "--verbose" in quantize("run", "job.yaml", "--verbose", "--quiet", expect=2).stderr
