"""The report's arena, against what LiteRT for Microcontrollers allocates."""

import re

import numpy as np
import pytest

import tflite_layers
from npu_jobs import run_job, save_samples
from tflite_jobs import Builder

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

MICRO, INT8, INT16 = "target=litert-micro", "weights.type=int8", "activations.type=int16"
LAYERS = """batch_matmul classifier concatenation depthwise mean mirror_pad pack reduce_max splits
slice transpose_conv_same"""


def hold_to_runtime(report, path, capfd, spare):
    """It loads and runs in that arena, and leaves at most `spare` bytes of it unused."""
    arena = report["footprint"]["arena_bytes"]
    assert report["footprint"]["flash_bytes"] == path.stat().st_size
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=arena)
    interpreter.invoke()
    interpreter.print_allocations()
    used = int(re.findall(r"Arena allocation total (\d+)", "".join(capfd.readouterr()))[0])
    assert used <= arena <= used + spare


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        *((name, INT8) for name in LAYERS.split()),
        ("classifier", INT16),
        ("transpose_conv_same", INT16),
    ],
)
def test_small_models_fit_their_arena(quantize, tmp_path, capfd, name, scheme):
    save_samples(tflite_layers.build(name, tmp_path / "m.tflite"), tmp_path / "d.npz")
    report = run_job(quantize, tmp_path, MICRO, scheme)
    hold_to_runtime(report, tmp_path / "q.tflite", capfd, spare=2048)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scheme", [INT8, INT16, "weights.type=int4"])
def test_branching_networks_fit_their_arena(quantize, tmp_path, capfd, seed, scheme):
    """Tensors of many sizes and lifetimes, so that the order of their placement matters."""
    m, random = Builder(16, 16, 4), np.random.default_rng(seed)
    made = [m.x]
    for _ in range(10):
        x = made[random.integers(len(made))]
        made.append(m.conv(x, m.normal(random.integers(1, 24), 1, 1, m.dims(x)[3]), relu=True))
        made.append(m.concat([made[-1], made[random.integers(len(made))]], 3))
    m.concat(made[2::2], 3)
    save_samples(m.finish(tmp_path / "m.tflite"), tmp_path / "d.npz")
    report = run_job(quantize, tmp_path, MICRO, scheme, "interface=integer")
    hold_to_runtime(report, tmp_path / "q.tflite", capfd, spare=1024)


def test_a_wide_layer_needs_room_while_it_is_prepared(quantize, tmp_path, capfd):
    m = Builder(4)
    m.dense(m.x, m.normal(2000, 4))
    save_samples(m.finish(tmp_path / "m.tflite"), tmp_path / "d.npz")
    report = run_job(quantize, tmp_path, MICRO, INT8, "interface=integer")
    hold_to_runtime(report, tmp_path / "q.tflite", capfd, spare=2 * 4 * 2000)


def test_the_summary_gives_both_figures(quantize, tmp_path):
    save_samples(tflite_layers.build("classifier", tmp_path / "m.tflite"), tmp_path / "d.npz")
    for target, compiler in ("litert-micro", None), ("ethos-u", "Vela"):
        report = run_job(quantize, tmp_path, f"target={target}")
        line = "Memory       {flash_bytes} bytes of flash, and an arena of {arena_bytes} bytes"
        line = line.format(**report["footprint"]) + (", before Vela" if compiler else "\n")
        assert report["footprint"]["compiler"] == compiler
        assert line in report["done"].stdout
        checked = run_job(quantize, tmp_path, f"target={target}", command="check")
        assert checked["footprint"] == report["footprint"]
        job = ("m.tflite", "--data=d.npz", "--output=q.tflite", "--set", "effort=fast")
        assert line in quantize("run", *job, "--target", target, "--dry-run", cwd=tmp_path).stdout
    assert run_job(quantize, tmp_path, "target=litert")["footprint"] is None


def test_an_arena_is_not_guessed(quantize, tmp_path):
    save_samples(tflite_layers.build("lstm_coupled", tmp_path / "m.tflite"), tmp_path / "d.npz")
    run_job(quantize, tmp_path, INT8)
    report = run_job(quantize, tmp_path, MICRO, command="check")
    assert report["footprint"]["arena_bytes"] is None
    assert "an arena of unknown size" in report["done"].stdout
