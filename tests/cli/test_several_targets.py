"""One job for several targets: one calibration, one table, and each target's own bytes."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from junitparser import JUnitXml
from PIL import Image

import tflite_layers
import tiny_checkpoints
from networks import Network
from processes import on_a_terminal
from tiny_models import random_rows, save_graph, save_linear, tensor

LITERT = ["litert", "litert-reference", "litert-micro"]
FAST = ["--type=int8", "--set=effort=fast"]


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tflite_layers.build("classifier", Path("m.tflite"))
    np.save("d.npy", np.random.default_rng(0).normal(size=(32, *tflite_layers.IMAGE[1:])))
    write_job("target: [litert, litert-micro]")


def write_job(*lines, output="out/q.tflite"):
    start = ["model: m.tflite", f"output: {output}", "calibration: {data: d.npy}"]
    Path("job.yaml").write_text("\n".join([*start, *lines]))


def passes(*arguments):
    """How often the samples go through the float model for statistics."""
    return len(re.findall(r"calibrating \S+ 0/", on_a_terminal("run", *arguments, "--threads=1")))


@pytest.fixture
def shared_passes(quantize):
    """Runs the targets together and alone, compares the files, and counts the first's passes."""

    def run(model, targets, *flags):
        extension = Path(model).suffix
        count = passes(model, *flags, f"--output=all/q{extension}", f"--target={','.join(targets)}")
        for target in targets:
            quantize("run", model, *flags, f"--output=q{extension}", f"--target={target}")
            alone = Path(f"q{extension}").read_bytes()
            assert Path(f"all/q-{target}{extension}").read_bytes() == alone, target
        assert len(os.listdir("all")) == len(targets)
        return count

    return run


@pytest.mark.parametrize("flags", [[], ["--no-cache"]])
def test_targets_calibrate_once_and_give_the_bytes_of_their_own_jobs(shared_passes, flags):
    assert shared_passes("m.tflite", LITERT, "--data=d.npy", *FAST, *flags) == 1


def test_targets_share_the_pass_of_an_equalized_model_too(shared_passes):
    flags = "--data=d.npy", "--type=int8"
    assert passes("m.tflite", *flags, "--output=q.tflite") == 2
    assert shared_passes("m.tflite", LITERT, *flags) == 2


def test_each_target_chooses_the_precision_of_its_own_job(shared_passes):
    assert shared_passes("m.tflite", LITERT, "--data=d.npy", "--set=effort=fast") == 1
    shared_passes("m.tflite", LITERT, "--data=d.npy")


def test_fixing_the_shapes_needs_no_second_pass(shared_passes):
    net = Network(3, 4, 4)
    features = net("Relu", net.conv("x", 3, 4))
    batch = net("Gather", net("Shape", features), np.int64([0]))
    flat = net("Reshape", features, net("Concat", batch, np.int64([-1]), axis=0))
    net("Gemm", flat, net.normal(3, 64), net.normal(3), transB=1)
    net.save("m.onnx")
    np.save("x.npy", net.samples())
    for targets in ["onnxruntime", "openvino", "qnn"], ["qnn", "onnxruntime", "openvino"]:
        assert shared_passes("m.onnx", targets, "--data=x.npy", *FAST) == 1


def test_a_target_that_reads_the_images_at_another_size_gets_its_own_statistics(shared_passes):
    net = Network()
    net("Relu", net.conv("x", 3, 4), name="y")
    ports = [tensor("x", [1, 3, "h", "w"])], [tensor("y", [1, 4, "h", "w"])]
    save_graph("m.onnx", net.nodes, *ports, net.constants)
    Path("photos").mkdir()
    for number, side in enumerate([8, 12, 16]):
        pixels = np.random.default_rng(number).integers(0, 256, (side, side, 3), "u1")
        Image.fromarray(pixels).save(f"photos/{number}.png")
    flags = "--data=photos", "--set=images.divide=255", *FAST
    assert shared_passes("m.onnx", ["onnxruntime", "qnn"], *flags) == 2


@pytest.mark.parametrize("differs", ["model", "data"])
def test_other_weights_or_samples_under_the_same_names_are_not_shared(shared_passes, differs):
    for gain, target in enumerate(["onnxruntime", "openvino"], 1):
        net = Network(8)
        net("MatMul", "x", net.normal(8, 8) * (gain if differs == "model" else 1))
        net("MatMul", net("Relu", "MatMul0"), net.normal(8, 4))
        net.save(f"{target}.onnx")
        np.save(f"{target}.npy", net.samples() * (gain if differs == "data" else 1))
    flags = "--data={target}.npy", *FAST
    assert shared_passes("{target}.onnx", ["onnxruntime", "openvino"], *flags) == 2


def test_one_table_shows_every_target_and_one_that_refuses_stops_no_other(quantize):
    write_job(
        "target:\n  - onnxruntime\n  - litert\n  - LiteRT-Micro",
        "report: {json: out/r.json, html: 'out/{target}/r.html', junit: j.xml, markdown: s.md}",
    )
    lines = quantize("run", "job.yaml", *FAST, expect=2).stdout.splitlines()
    head, refused, *rows = (re.split(r"\s{2,}", line) for line in lines[-6:-2])
    assert head[-4:] == ["weights", "activations", "time", "job"]
    assert (refused[0], refused[-1]) == ("ERROR", "job.yaml[onnxruntime]")
    assert "runs ONNX models" in json.loads(Path("out/r-onnxruntime.json").read_text())["error"]
    for row, target in zip(rows, ["litert", "litert-micro"], strict=True):
        report = json.loads(Path(f"out/r-{target}.json").read_text())
        assert (report["target"], report["output"]) == (target, f"out/q-{target}.tflite")
        assert row[1] == f"{Path(report['output']).stat().st_size / 1000:.1f} kB"
        assert row[3] == f"{report['outputs'][0]['sqnr_db']:.1f} dB"
        assert row[-4:-2] + row[-1:] == ["int8", "int8", f"job.yaml[{target}]"]
        assert Path(f"out/{target}/r.html").is_file()
    (suite,) = JUnitXml.fromfile("j.xml")
    assert (suite.tests, suite.errors) == (3, 1)
    assert Path("s.md").read_text().count("| int8 | int8 |") == 2


def test_check_judges_each_output_and_a_miss_gives_its_status(quantize):
    quantize("run", "job.yaml", *FAST)
    assert "2 jobs: 2 passed" in quantize("check", "job.yaml").stdout
    strict = "--set=check.require.sqnr_db=90"
    assert "2 missed" in quantize("run", "job.yaml", *FAST, strict, expect=1).stdout
    assert Path("out/q-litert-micro.rejected.tflite").is_file()


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--target", "litert-reference", "--target=litert"], ["litert", "litert-reference"]),
        (["--target", "litert-reference, litert,"], ["litert", "litert-reference"]),
        (["--set", "target=[litert-reference, litert]"], ["litert", "litert-reference"]),
        (["--target", "litert-reference"], ["litert-reference"]),
        (["--set", "target=[litert]"], ["litert"]),
    ],
)
def test_flags_replace_the_list_of_a_config(quantize, flags, names):
    write_job("target: [litert, litert-micro]", output="out/{target}.tflite")
    quantize("run", "job.yaml", *FAST, *flags)
    assert sorted(path.stem for path in Path("out").iterdir()) == names


def test_a_list_multiplies_a_matrix(quantize):
    write_job(
        "target: [litert, litert-micro]",
        "matrix: {calibration.method: [minmax, mse]}",
        output="out/{calibration.method}.tflite",
    )
    assert passes("job.yaml", *FAST, "--no-cache") == 1
    assert sorted(os.listdir("out")) == [
        f"{method}-{target}.tflite"
        for method in ("minmax", "mse")
        for target in ("litert-micro", "litert")
    ]
    assert "job.yaml[mse, litert-micro]" in quantize("check", "job.yaml").stdout
    write_job("matrix: {target: [litert, litert-micro]}", output="out/{target}.tflite")
    assert passes("job.yaml", *FAST, "--no-cache") == 1


def test_a_cache_that_is_asked_for_serves_a_later_target(quantize):
    assert passes("job.yaml", *FAST, "--cache=cache") == 1
    assert passes("job.yaml", *FAST, "--cache=cache", "--target=litert,litert-reference") == 0
    quantize("run", "job.yaml", *FAST, "--target=litert-reference")
    assert Path("out/q.tflite").read_bytes() == Path("out/q-litert-reference.tflite").read_bytes()


def test_a_checkpoint_becomes_a_file_and_a_folder(quantize):
    tiny_checkpoints.save(Path("float"))
    quantize("run", "float", "--output=out/q2.5", "--target=gguf,compressed-tensors", *FAST)
    assert Path("out/q2.5-gguf.gguf").read_bytes()[:4] == b"GGUF"
    assert Path("out/q2.5-compressed-tensors/config.json").is_file()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("[litert, literrt]", "or a list of them; found 'literrt'"),
        ("[litert, litert-micro, LiteRT]", "target lists litert twice"),
        ("[]", "found an empty list"),
        ("[auto, litert]", "cannot have auto in a list"),
    ],
)
def test_a_wrong_list_is_named_with_its_line(quantize, value, words):
    write_job(f"target: {value}")
    complaint = quantize("run", "job.yaml", expect=2).stderr
    assert complaint.startswith("quantize: job.yaml:4: ")
    assert words in complaint
    flags = "--data=d.npy", "--output=out/q.tflite", f"--target={value}"
    assert words in quantize("run", "m.tflite", *flags, expect=2).stderr
    assert not Path("out").exists()


def test_a_broken_config_leaves_no_earlier_report_of_any_target(quantize):
    lines = "target: [litert, litert-micro]", "report: {json: r.json}"
    write_job(*lines)
    quantize("run", "job.yaml", *FAST)
    write_job(*lines, "efort: fast")
    quantize("run", "job.yaml", expect=2)
    for target in "litert", "litert-micro":
        assert "efort" in json.loads(Path(f"r-{target}.json").read_text())["error"]


@pytest.mark.parametrize(
    "command",
    [
        ["calibrate", "job.yaml", "--output=x"],
        ["infer", "m.tflite", "--data=d.npy", "--output=x", "--target=litert,litert-micro"],
        ["bench", "m.tflite", "--target=litert,litert-micro"],
    ],
)
def test_a_command_for_one_target_refuses_a_list(quantize, command):
    assert "choose one with --target NAME" in quantize(*command, expect=2).stderr
    assert not Path("x").exists()


def test_init_and_the_help_offer_every_target(quantize):
    every = re.search(
        r"takes auto, (.*), or a list", quantize("init", "m", "--target=x", expect=2).stderr
    )
    shown = quantize("run", "--help").stdout.split("Targets:")[1].replace(",", "").split()
    assert set(re.split(", | or ", every[1])) <= set(shown)

    save_linear("m.onnx")
    np.savez("calibration.npz", x=random_rows(8, 8))
    assert "# auto, onnxruntime, openvino, qnn, tensorrt, or" in quantize("init", "m.onnx").stdout
    Path("job.yaml").write_text(quantize("init", "m.onnx", "--target=openvino,onnxruntime").stdout)
    quantize("run", "job.yaml", *FAST)
    assert sorted(os.listdir("out")) == ["m-int8-onnxruntime.onnx", "m-int8-openvino.onnx"]
    assert "runs TFLite" in quantize("init", "m.onnx", "--target=qnn,ethos-u", expect=2).stderr
