"""TFLite files against LiteRT: what we read computes the same, and what we write runs there."""

import numpy as np
import pytest

import tflite_layers
from tflite_models import Model, random_inputs, run_litert, run_ours

REAL_MODELS = """ad_autoencoder_float blazeface_short_fp16 dtln_stage1 ic_resnet8_float
kws_dscnn_float lyra_rvq mnist_lstm mobilenet_v1_025_224 movie_review slimnet_portrait sww_float
vww_mobilenet_float"""


def assert_close(ours, theirs, tolerance=1e-4):
    """`tolerance` is a share of each output's largest value."""
    assert list(ours) == list(theirs)
    for name, wanted in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (wanted.dtype, wanted.shape)
        got, wanted = ours[name].astype(float), wanted.astype(float)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


@pytest.mark.parametrize("name", tflite_layers.CASES)
def test_operator_matches_litert(quantize, tmp_path, name):
    path = tflite_layers.build(name, tmp_path / "model.tflite")
    feeds = random_inputs(path)
    assert_close(run_ours(quantize, path, feeds, tmp_path), run_litert(path, feeds, "litert"))


@pytest.mark.parametrize("name", REAL_MODELS.split())
def test_real_model_matches_litert(quantize, shared, tmp_path, name):
    path = shared / f"data/tflite/{name}.tflite"
    feeds = random_inputs(path)
    assert_close(run_ours(quantize, path, feeds, tmp_path), run_litert(path, feeds, "litert"))


@pytest.mark.parametrize(
    ("op", "label"), [("MyDetector", "tflite.custom.MyDetector"), ("SVDF", "tflite.SVDF")]
)
def test_other_operators_are_refused_by_name(quantize, tmp_path, op, label):
    m = Model()
    path = m.save(tmp_path / "model.tflite", m.op(op, [m.input((1, 4))], m.tensor((1, 4))))
    np.save(tmp_path / "x.npy", np.ones((1, 4), np.float32))
    assert label in quantize("inspect", path).stdout
    flags = "--data", tmp_path / "x.npy", "--output", tmp_path / "y.npz"
    assert label in quantize("infer", path, *flags, expect=2).stderr
