"""The equalized graph runs only a few of the samples again, and its ranges cover them all."""

import numpy as np

from networks import Network, run_job

LOUD = 3  # it is neither held back nor run again
METHODS = "auto", "minmax"  # the second runs all the samples again


def scales(quantize, folder, network, samples, method):
    settings = {"effort": "standard", "calibration": {"method": method}}
    written = run_job(quantize, folder, network, samples=samples, **settings)
    assert {step["name"]: step["kept"] for step in written.report["steps"]}["equalization"]
    rounded = [node for node in written.graph.node if node.op_type == "QuantizeLinear"]
    return {node.input[0]: float(written.parameters(node)[0]) for node in rounded}


def uneven_block():
    """The last sum is read by a pool alone, so its channels are not observed apart."""
    n = Network(4, 8, 8)
    sizes = np.logspace(-2, 0, 8, dtype=np.float32)[:, None, None, None]
    stem = n("Relu", n("Conv", "x", n.normal(8, 4, 3, 3) * sizes / 6, pads=[1] * 4))
    branch = n("Conv", stem, n.normal(8, 8, 1, 1) * sizes / sizes.reshape(1, 8, 1, 1) / 3)
    pooled = n("MaxPool", n("Relu", n("Add", branch, stem)), kernel_shape=[2, 2], strides=[2, 2])
    n("Conv", pooled, n.normal(5, 8, 1, 1) / sizes.reshape(1, 8, 1, 1))
    return n


def test_the_ranges_reach_the_peaks_of_one_loud_sample(quantize, tmp_path):
    network = uneven_block()
    samples = network.samples(128)
    samples[LOUD] *= 3

    from_few, from_all = (scales(quantize, tmp_path, network, samples, how) for how in METHODS)
    for name in "Relu1", "Relu4", "MaxPool5":
        assert 0.9 < from_few[name] / from_all[name] < 1.1


def test_an_addend_that_the_few_samples_leave_idle_does_not_widen_the_sum(quantize, tmp_path):
    n = Network(4, 8, 8)
    sizes = np.logspace(-2, 0, 8, dtype=np.float32)[:, None, None, None]
    usual, rare = n.normal(2, 8, 4, 1, 1) * sizes
    usual[:, 0], rare[:, 1:] = 0, 0
    total = n(
        "Add", n("Relu", n("Conv", "x", usual)), n("Relu", n("Conv", "x", rare / 4)), name="total"
    )
    pooled = n("AveragePool", total, kernel_shape=[2, 2], strides=[2, 2])
    n("Conv", pooled, n.normal(5, 8, 1, 1) / sizes.reshape(1, 8, 1, 1))
    samples = n.samples(128)
    samples[:, 0] /= 1000
    samples[LOUD : LOUD + 2, 0] = n.normal(8, 8)  # a channel that fires only once is left alone

    from_few, from_all = (scales(quantize, tmp_path, n, samples, how) for how in METHODS)
    assert 0.5 < from_few["total"] / from_all["total"] < 2
