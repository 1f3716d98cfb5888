"""Our three TFLite arithmetics against their runtimes, bit for bit."""

import platform

import numpy as np
import pytest

import tflite_integers
from tflite_models import random_inputs, run_litert, run_ours

LITERT, REFERENCE, MICRO = TARGETS = "litert", "litert-reference", "litert-micro"
LAYERS = "conv", "depthwise", "fully_connected", "fully_connected_per_tensor"
OFFICIAL = "ad_autoencoder ic_resnet8 ic_resnet_large kws_dscnn sww vww_mobilenet"

# What a runtime lacks, or computes wrongly. The planner never writes these for it.
ABSENT = {
    np.int8: {REFERENCE: {"sum"}},
    "int4": {MICRO: {"fully_connected"}},
    np.int16: {
        LITERT: {"hard_swish", "prelu"},
        REFERENCE: {"hard_swish", "prelu", "sum"},
        MICRO: {"hard_swish", "prelu", "resize_bilinear"},
    },
    np.float32: {MICRO: set(tflite_integers.CASES)},
}
# We compute these in float between conversions. The most that they may differ, in 16-bit steps.
INT16_IN_FLOAT = {"batch_matmul": 1, "logistic": 2, "tanh": 4, "softmax": 32}

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="compares with x86-64 builds")


def present(kind, names):
    pairs = [(target, name) for target in TARGETS for name in names]
    pairs = [(target, name) for target, name in pairs if name not in ABSENT[kind].get(target, ())]
    return pytest.mark.parametrize(("target", "name"), pairs)


@pytest.fixture
def differences(quantize, tmp_path, target):
    """Runs a file in both, and gives the size of each element's difference."""

    def run(path, seed=0):
        feeds = random_inputs(path, seed)
        theirs = run_litert(path, feeds, target)
        ours = run_ours(quantize, path, feeds, tmp_path, "--target", target)
        assert {n: (y.dtype, y.shape) for n, y in ours.items()} == {
            n: (y.dtype, y.shape) for n, y in theirs.items()
        }
        return np.concatenate([abs(ours[n].astype(float) - y).ravel() for n, y in theirs.items()])

    return run


def assert_exact(differences):
    assert not differences.any(), f"{np.mean(differences > 0):.3%} differ, by {differences.max()}"


@present(np.int8, tflite_integers.CASES)
def test_int8_operator(differences, tmp_path, name):
    assert_exact(differences(tflite_integers.build(name, tmp_path / "model.tflite")))


@present("int4", LAYERS)
def test_int4_weights(differences, tmp_path, name):
    path = tflite_integers.build(name, tmp_path / "model.tflite", weight_type="int4")
    assert_exact(differences(path))


@present(np.int16, tflite_integers.CASES)
def test_int16_operator(differences, tmp_path, name):
    path = tflite_integers.build(name, tmp_path / "model.tflite", dtype=np.int16)
    assert differences(path).max() <= INT16_IN_FLOAT.get(name, 0)


@present(np.float32, [*LAYERS, "transpose_conv"])
def test_dynamic_range(differences, tmp_path, name):
    path = tflite_integers.build(name, tmp_path / "model.tflite", dtype=np.float32)
    assert_exact(differences(path) > 1e-4)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", OFFICIAL.split())
def test_official_model(differences, shared, name):
    for seed in range(3):
        assert_exact(differences(shared / f"data/tflite/{name}_int8.tflite", seed))
