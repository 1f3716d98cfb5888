"""ptq.torch, and PyTorch's tensors in the rest of the package."""

import gzip
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ptq
from ptq._arrays import View

EXAMPLE = Path(__file__).parents[2] / "examples/train_fashion.py"

pytestmark = pytest.mark.filterwarnings("ignore::ptq.QuantizationWarning")


def test_pytorch_is_optional():
    subprocess.run(
        [sys.executable, "-c", "import ptq, sys; assert 'torch' not in sys.modules"], check=True
    )


def test_pytorch(demo, tmp_path, monkeypatch, capsys):
    """One test, so that only one of the workers pays for importing PyTorch and its exporter."""
    import torch

    import ptq.torch  # noqa: F401

    torch.manual_seed(0)
    tensors_are_not_copied(torch)
    hooks_see_a_live_module(torch)
    a_module_of_named_inputs_becomes_a_file(torch, tmp_path)
    the_example_keeps_a_gated_epoch(demo, tmp_path, monkeypatch, capsys)


def tensors_are_not_copied(torch):
    tensor = torch.randn(4, 3, 5, 6, requires_grad=True).to(memory_format=torch.channels_last)
    array = tensor.detach().numpy()[::-1, :, 1:]
    assert View(tensor).data == tensor.data_ptr()
    assert View(array).data == array.ctypes.data
    assert ptq.compare(tensor.flip(0)[:, :, 1:], array).max_abs_error == 0
    assert ptq.compare(tensor.bfloat16().float(), tensor.bfloat16()).max_abs_error == 0


def hooks_see_a_live_module(torch):
    module = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.ReLU(inplace=True))
    x = torch.randn(8, 2, 4, 4)
    with ptq.torch.observe(module, channel_axis=1) as observers:
        module(x).sum().backward()
    module(100 * x)
    assert list(observers) == ["0.input", "0.output", "1.input", "1.output"]
    least = module[0](x).amin((0, 2, 3)).detach()
    np.testing.assert_array_equal(observers.extremes("1.input")[0], least)
    assert observers.range("1.output").low == 0
    with pytest.raises(ptq.UsageError, match="matches"), ptq.torch.observe(module, "head*"):
        pass


def a_module_of_named_inputs_becomes_a_file(torch, tmp_path):
    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = torch.nn.Embedding(50, 16), torch.nn.Linear(16, 4)
            self.dropout = torch.nn.Dropout()

        def forward(self, ids, weight, labels=None):
            return self.head(self.dropout(self.table(ids)) * weight)

    module = Tagger()
    module.head.eval()
    batches = [
        {"labels": 0, "weight": torch.rand(rows, 1, 1), "ids": torch.randint(50, (rows, tokens))}
        for rows, tokens in [(1, 5), (40, 7), (3, 9)]
    ]
    report = ptq.torch.quantize(module, iter(batches), tmp_path / "tagger.onnx")
    assert report["calibration"]["samples"] == 44
    assert (module.dropout.training, module.head.training) == (True, False)

    feeds = {name: batches[1][name].numpy() for name in ("ids", "weight")}
    (got,) = onnxruntime.InferenceSession(tmp_path / "tagger.onnx").run(None, feeds)
    assert ptq.compare(module.eval()(**batches[1]), got).sqnr_db > 25


def the_example_keeps_a_gated_epoch(demo, tmp_path, monkeypatch, capsys):
    with np.load(demo.model.with_name("test.npz")) as test:
        images, labels = test["image"], test["labels"]
    for split in ("train", "t10k"):
        for part, content in [
            ("images-idx3", bytes(16) + images.tobytes()),
            ("labels-idx1", bytes(8) + labels.astype(np.uint8).tobytes()),
        ]:
            (tmp_path / f"{split}-{part}-ubyte.gz").write_bytes(gzip.compress(content, 0))
    output = tmp_path / "fashion.onnx"
    monkeypatch.setattr(sys, "argv", ["", f"--data={tmp_path}", f"--output={output}", "--epochs=1"])
    assert runpy.run_path(str(EXAMPLE))["main"]() == 0

    claimed = float(re.search(r"int8 ([\d.]+)%, kept", capsys.readouterr().out)[1]) / 100
    (scores,) = onnxruntime.InferenceSession(output).run(None, {"input": np.float32(images) / 255})
    assert np.mean(scores.argmax(1) == labels) == pytest.approx(claimed, abs=0.005)
    assert claimed > 0.2  # twice as good as a guess, after eight steps
