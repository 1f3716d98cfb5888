"""Convolutions with dynamic activations, judged by ONNX Runtime."""

import numpy as np
import pytest

from networks import Network, residual_classifier, run_job, session, sqnr_db

DYNAMIC = {"activations": {"type": "dynamic"}}


def one_by_one(written):
    """The runtime finds one range for a whole batch, and the check runs each sample alone."""
    sessions = session(written.model), session(written.path)
    runs = ([each.run(None, {"x": x[None]})[0] for x in written.samples] for each in sessions)
    return sqnr_db(*map(np.stack, runs))


@pytest.mark.parametrize(
    ("weights", "effort", "least_db"),
    [
        ({}, "fast", 34),
        ({}, "standard", 34),
        ({"granularity": "tensor"}, "fast", 30),
        ({"type": "int4"}, "fast", 12),
    ],
    ids=str,
)
def test_convolutions_without_groups_run_on_integers(quantize, tmp_path, weights, effort, least_db):
    net = residual_classifier()
    written = run_job(quantize, tmp_path, net, weights=weights, effort=effort, **DYNAMIC)
    assert written.fused()["ConvInteger"] == 2
    for name in "stem", "pointwise":
        assert "dynamic" in written.layers[name]["input"]
        assert written.layers[name]["sqnr_db"] > least_db
        assert written.constants[written.node(name).input[3]].dtype == np.uint8
    assert "in groups" in written.layers["depthwise"]["reason"]
    assert one_by_one(written) > least_db
    assert one_by_one(written) == pytest.approx(written.report["outputs"][0]["sqnr_db"], abs=0.3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("window", [{"strides": [2], "pads": [0, 3]}, {"dilations": [3]}], ids=str)
def test_a_window_over_time_keeps_its_geometry(quantize, tmp_path, window, dtype):
    net = Network(6, 20)
    net.dtype = dtype
    shared = net.constant(net.normal(6, 6, 3) / 4)
    net("Conv", net("Tanh", net("Conv", "x", shared, **window)), shared, net.normal(6))
    written = run_job(quantize, tmp_path, net, **DYNAMIC)
    assert written.fused()["ConvInteger"] == 2
    assert sum(each.size == 6 * 6 * 3 for each in written.constants.values()) == 1
    assert one_by_one(written) > 34
