"""The key `c_array`: a header that compilers take, and its place among a job's files."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from npu_jobs import run_job
from tflite_jobs import Builder

MICRO = ("target=litert-micro", "interface=integer", "weights.type=int8")
DEMO = Path(__file__).resolve().parents[2] / "configs/demo"

PROGRAM = r"""
#include "%(header)s"
#include "%(header)s"
#include <stdio.h>

int main(void)
{
    static const int shape[%(P)s_INPUT_0_RANK] = %(P)s_INPUT_0_SHAPE;
    FILE *copy = fopen("copy.tflite", "wb");

    fwrite(%(p)s_data, 1, %(P)s_DATA_SIZE, copy);
    printf("[%%d, %%d, [%%d, %%d, %%d], %%d, %%d, %%d, [%%.9g, %%d], [%%.9g, %%d]]",
           (int)((uintptr_t)%(p)s_data %% 16), %(P)s_ARENA_SIZE, shape[0], shape[1], shape[2],
           %(P)s_INPUT_COUNT + %(P)s_OUTPUT_COUNT, %(P)s_OUTPUT_0_ELEMENTS,
           (int)sizeof(%(P)s_INPUT_0_TYPE), (double)%(P)s_INPUT_0_SCALE, -%(P)s_INPUT_0_ZERO_POINT,
           (double)%(P)s_OUTPUT_0_SCALE, -%(P)s_OUTPUT_0_ZERO_POINT);
    return fclose(copy);
}
"""


@pytest.fixture
def folder(tmp_path):
    """Holds a model whose output has a name that would break out of a comment."""
    m = Builder(2, 8)
    m.dense(m.reshape(m.x, 16), m.normal(5, 16), name='y */ "\n#error /* ??/ é\\')
    m.finish(tmp_path / "m.tflite")
    np.savez(tmp_path / "d.npz", x=m.samples() + 1)
    return tmp_path


@pytest.mark.parametrize(
    ("compiler", "header", "prefix"),
    [
        (["cc", "-std=c99", "-x", "c"], "Wake-Word v2.h", "wake_word_v2"),
        (["c++", "-std=c++11", "-x", "c++"], "3-é.hpp", "model_3"),
    ],
)
def test_the_header_compiles_and_holds_the_model(quantize, folder, compiler, header, prefix):
    report = run_job(quantize, folder, *MICRO, f"c_array=include/{header}")
    assert report["c_array"] == f"include/{header}"
    (folder / "main.c").write_text(PROGRAM % {"header": header, "p": prefix, "P": prefix.upper()})
    warnings = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*compiler, *warnings, "-Iinclude", "main.c"], cwd=folder, check=True)
    *figures, given, result = json.loads(subprocess.check_output(["./a.out"], cwd=folder))
    assert figures == [0, report["footprint"]["arena_bytes"], [1, 2, 8], 2, 5, 1]
    for (scale, negated), port in zip((given, result), report["interface"], strict=True):
        assert (np.float32(scale), -negated) == (np.float32(port["scale"]), port["zero_point"])
    assert (folder / "copy.tflite").read_bytes() == (folder / "q.tflite").read_bytes()


def test_a_float_interface_has_no_scales(quantize, folder):
    run_job(quantize, folder, "c_array=m.h")
    text = (folder / "m.h").read_text()
    assert "#define M_INPUT_0_TYPE float" in text
    assert "M_INPUT_0_SCALE" not in text
    assert "ARENA" not in text


def test_for_an_npu_it_says_that_vela_is_still_to_come(quantize, folder):
    report = run_job(quantize, folder, "target=ethos-u", "c_array=m.h")
    assert any("the model before Vela" in warning for warning in report["warnings"])
    assert "before Vela" in (folder / "m.h").read_text()


def test_a_miss_removes_it_and_nothing_else_touches_it(quantize, folder):
    header = folder / "m.h"
    header.write_text("earlier")
    (folder / "q.tflite").write_bytes((folder / "m.tflite").read_bytes())
    run_job(quantize, folder, *MICRO, "c_array=m.h", command="check")
    run_job(quantize, folder, *MICRO, "c_array=m.h", "activations.type=float", expect=2)
    job = ("m.tflite", "--data=d.npz", "--output=q.tflite", "--set", "c_array=m.h")
    quantize("run", *job, "--dry-run", cwd=folder)
    quantize("run", *job, "--set", "report.json=d.npz/r.json", cwd=folder, expect=2)
    assert header.read_text() == "earlier"

    report = run_job(quantize, folder, *MICRO, "c_array=m.h", "check.require.sqnr_db=90", expect=1)
    assert report["c_array"] is None
    assert not header.exists()
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("m.tflite", "c_array would overwrite the model"),
        ("d.npz", "c_array would overwrite d.npz"),
        ("./q.tflite", "c_array is the output too"),
        ("include/", "which is no file to write"),
    ],
)
def test_it_takes_no_other_file_s_place(quantize, folder, path, message):
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert message in run_job(quantize, folder, f"c_array={path}", expect=2)["error"]
    assert all(file.read_bytes() == content for file, content in before.items())
    assert not (folder / "q.tflite").exists()


def test_other_formats_are_refused(quantize, tmp_path):
    job = (DEMO / "fashion.onnx", "--output=q.onnx", "--set", "c_array=m.h")
    assert "c_array is for TFLite models" in quantize("run", *job, cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


def test_the_cache_writes_it_again(quantize, folder):
    job = ("m.tflite", "--data=d.npz", "--output=q.tflite", "--target=ethos-u", "--cache=cache")
    reports, headers = [], []
    for place in "first", "second":
        settings = ("--set", f"c_array={place}/m.h", "--set", "report.json=r.json")
        quantize("run", *job, *settings, cwd=folder)
        reports.append(json.loads((folder / "r.json").read_text()))
        headers.append((folder / place / "m.h").read_text())
    assert [report["cached"] for report in reports] == [False, True]
    assert reports[1]["c_array"] == "second/m.h"
    assert reports[1]["warnings"] == reports[0]["warnings"]
    assert headers[0] == headers[1]
