"""The equalized graph runs only a few of the samples again, and its ranges cover them all."""

import numpy as np

from networks import Network, run_job

# They are neither held back nor run again. A channel that fires only once is not equalized.
LOUD = [3, 4]
METHODS = "auto", "minmax"  # the second runs all the samples again


def with_wide_head(n):
    """A second output, with enough products that a pass does not count as quick."""
    n.results = n.nodes[-1].output[0], n("Conv", "x", n.normal(2304, *n.shape) / 16)
    return n


def scales(quantize, folder, network, samples, method):
    settings = {"effort": "standard", "calibration": {"method": method}}
    written = run_job(quantize, folder, network, *network.results, samples=samples, **settings)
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
    return with_wide_head(n)


def test_the_ranges_reach_the_peaks_of_loud_samples(quantize, tmp_path):
    network = uneven_block()
    samples = network.samples(128)
    samples[LOUD] = 2 * samples[LOUD[0]]

    from_few, from_all = (scales(quantize, tmp_path, network, samples, how) for how in METHODS)
    for name in "Relu1", "Relu4", "MaxPool5":
        assert 0.9 < from_few[name] / from_all[name] < 1.1


def test_all_samples_run_again_where_the_few_are_silent(quantize, tmp_path):
    network = uneven_block()
    samples = network.samples(128)
    samples[LOUD] = 16 * samples[LOUD[0]]

    from_few, from_all = (scales(quantize, tmp_path, network, samples, how) for how in METHODS)
    assert 0.9 < from_few["Relu4"] / from_all["Relu4"] < 1.1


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
    samples = with_wide_head(n).samples(128)
    samples[:, 0] /= 1000
    samples[LOUD, 0] = n.normal(8, 8)

    from_few, from_all = (scales(quantize, tmp_path, n, samples, how) for how in METHODS)
    assert 0.5 < from_few["total"] / from_all["total"] < 2
