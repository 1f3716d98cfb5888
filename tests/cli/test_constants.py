"""Inputs that calibration.constants fills."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

import ptq
from sound_models import STREAM, WINDOW, save_detector
from tiny_models import save_graph, tensor

INPUTS = {
    "sr": ([], TensorProto.INT64),
    "x": (["batch", 3, "height", "width"], TensorProto.FLOAT),
    "mask": (["batch", "height", "other"], TensorProto.BOOL),
    "scale": (["batch", "width", 2], TensorProto.FLOAT16),
    "prompt": ([1, "tokens"], TensorProto.INT32),
}
CONSTANTS = {"sr": 16000, "mask": True, "scale": [0.5, -2], "prompt": [7, 8, 9]}


@pytest.fixture
def infer(quantize, tmp_path, monkeypatch):
    """What the inputs get; or with `expect`, the message."""
    monkeypatch.chdir(tmp_path)
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in INPUTS]
    ports = ([tensor(name + end, *INPUTS[name]) for name in INPUTS] for end in ("", "_out"))
    save_graph("m.onnx", nodes, *ports)
    np.savez("x.npz", x=np.ones((1, 3, 4, 5)), sr=np.array(1))
    Image.new("RGB", (5, 4), (1, 1, 1)).save("x.png")

    def run(*settings, data="x.npz", expect=0):
        settings = f"constants={json.dumps(CONSTANTS)}", *settings
        flags = [f"--set=calibration.{setting}" for setting in settings]
        done = quantize("infer", "m.onnx", "--data", data, "--output=y.npz", *flags, expect=expect)
        return done.stderr if expect else {k[:-4]: v.tolist() for k, v in np.load("y.npz").items()}

    return run


@pytest.mark.parametrize("data", ["x.npz", "x.png"])
def test_constants_take_their_shapes_from_the_data(infer, data):
    got = infer("constants.sr=8000", data=data)
    assert np.ravel(got.pop("sr")).tolist() == [8000]
    assert got == {
        "x": np.ones((1, 3, 4, 5)).tolist(),
        "mask": [[[True]] * 4],
        "scale": [[[0.5, -2]] * 5],
        "prompt": [[7, 8, 9]],
    }


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("constants.rs=1", "no input 'rs'; the nearest are 'sr'"),
        ("constants.sr=0.5", "input 'sr' takes int64"),
        ("constants.sr=1e30", "input 'sr' takes int64"),
        ("constants.mask=2", "input 'mask' takes bool"),
        ("constants.scale=1e9", "input 'scale' takes float16"),
        ("constants.sr=16 kHz", "takes a number"),
        ("constants.sr=[]", "takes a number"),
        ("constants.scale=[[1, 2]]", "flat list"),
        ("constants.scale=[1, 2, 3]", "the list has 3"),
        pytest.param(f"constants.prompt={[1] * 5000}", "more than 4096", id="long"),
        ("constants.x=0", "leaves no input"),
        ("constants=5", "such as {sr: 16000}"),
        ("state.scale=scale_out", "in calibration.constants too"),
    ],
)
def test_a_constant_that_does_not_fit(infer, setting, words):
    assert words in infer(setting, expect=2)


def test_pushed_batches_leave_constants_out_and_the_cache_does_not(quantize, tmp_path):
    save_detector(tmp_path / "vad.onnx")
    rows = np.random.default_rng(0).normal(size=(128, WINDOW)).astype(np.float32)
    np.save(tmp_path / "rows.npy", rows)
    outputs = []
    for rate in 8000, 16000:
        calibration = STREAM | {"constants": {"sr": rate}}
        job = "vad.onnx", "--data=rows.npy", "--output=q.onnx", "--cache=cache", "--type=int8"
        quantize("run", *job, f"--set=calibration={json.dumps(calibration)}", cwd=tmp_path)
        outputs.append((tmp_path / "q.onnx").read_bytes())
        pushed = ptq.run(
            model=tmp_path / "vad.onnx",
            data=[rows],
            calibration=calibration,
            weights={"type": "int8"},
        )
        assert pushed.model == outputs[-1]
    assert outputs[0] != outputs[1]
