"""The equalized graph runs only a few of the samples again, and its ranges cover them all."""

import numpy as np

from networks import Network, run_job

LOUD = 3  # it is neither held back nor run again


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

    def scales(method):
        settings = {"effort": "standard", "calibration": {"method": method}}
        written = run_job(quantize, tmp_path, network, samples=samples, **settings)
        assert {step["name"]: step["kept"] for step in written.report["steps"]}["equalization"]
        rounded = [node for node in written.graph.node if node.op_type == "QuantizeLinear"]
        return {node.input[0]: float(written.parameters(node)[0]) for node in rounded}

    from_few, from_all = scales("auto"), scales("minmax")
    for name in "Relu1", "Relu4", "MaxPool5":
        assert 0.9 < from_few[name] / from_all[name] < 1.1
