"""Small jobs for the vendors' ONNX runtimes, judged on the samples that the check saw."""

import json

import numpy as np
import onnx
from onnx import numpy_helper

from networks import Network, count_ops, sqnr_db
from tiny_transformers import sentences, transformer
from vendor_runtimes import plain_session


class Job:
    """Quantizes a Network, or the tiny transformer with those options, at effort fast."""

    def __init__(self, quantize, folder, target, *settings, network=None, expect=0, **options):
        self.model, self.path = folder / "float.onnx", folder / "out.onnx"
        if network:
            network.save(self.model, *options.get("outputs", ()))
            arrays = {"x": options.get("samples", network.samples(32))}
        else:
            onnx.save(transformer(**options), self.model)
            arrays = sentences(1, 32, options.get("inverted", False))
        np.savez(folder / "data.npz", **arrays)
        np.savez(folder / "test.npz", **{name: rows[:8] for name, rows in arrays.items()})
        self.samples = [{name: rows[i : i + 1] for name, rows in arrays.items()} for i in range(8)]
        settings = ["effort=fast", "report.json=report.json", "check.data=test.npz", *settings]
        flags = ["--data", "data.npz", "--output", self.path, "--target", target]
        flags += [word for setting in settings for word in ("--set", setting)]
        done = quantize("run", self.model, *flags, cwd=folder, expect=expect)
        self.printed = done.stdout + done.stderr
        if expect:
            assert not self.path.exists()
            return
        onnx.checker.check_model(self.path, full_check=True)
        self.report = json.loads((folder / "report.json").read_text())
        self.graph = onnx.load(self.path).graph
        self.operators = count_ops(self.graph)
        self.constants = {each.name: each for each in self.graph.initializer}
        self.producers = {name: node for node in self.graph.node for name in node.output}

    def values(self, name):
        return numpy_helper.to_array(self.constants[name])

    def conversions(self):
        return [node for node in self.graph.node if node.op_type.endswith("uantizeLinear")]

    def activation_types(self):
        quantizing = [node for node in self.graph.node if node.op_type == "QuantizeLinear"]
        return {self.values(node.input[2]).dtype.name for node in quantizing}

    def assert_report_holds(self, run, least_db, within_db=1):
        """`run` gives the runtime's outputs for a sample."""
        exact = plain_session(self.model)
        wanted = zip(*(exact.run(None, each) for each in self.samples), strict=True)
        given = zip(*map(run, self.samples), strict=True)
        for want, got, claim in zip(wanted, given, self.report["outputs"], strict=True):
            measured = sqnr_db(np.array(want), np.array(got))
            assert measured > least_db, claim["name"]
            assert abs(measured - claim["sqnr_db"]) < within_db, (
                claim["name"],
                measured,
                claim["sqnr_db"],
            )


def residual_blocks(width=32):
    """A stem on three channels, and blocks with a projected and a plain skip connection."""
    net = Network(3, 16, 16)
    stem = net("Relu", net.conv("x", 3, width, name="stem"))
    x = net("MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    for block in ("a", "b", "d"):
        y = net("Relu", net.conv(x, width, width, name=f"{block}1"))
        y = net.conv(y, width, width, 1, name=f"{block}2")
        skip = net.conv(x, width, width, 1, name="projection") if block == "a" else x
        x = net("Relu", net("Add", y, skip, name=f"{block}_sum"))
    net.conv(x, width, width, 1, name="head")
    return net


def mobile_block():
    """HardSwish as Paddle spells it out, a depthwise layer, a gate and a Concat."""
    net = Network(3, 12, 12)
    x = net.conv("x", 3, 16, name="stem")
    x = net("Div", net("Mul", x, net("Clip", net("Add", x, 3.0), 0.0, 6.0)), 6.0, name="swish")
    y = net("Relu", net.conv(x, 16, 16, group=16, name="depthwise"))
    gate = net("HardSigmoid", net.conv(net("GlobalAveragePool", y), 16, 16, 1, name="gate"))
    sides = net.conv(net("Mul", y, gate), 16, 8, 1, name="left"), net.conv(x, 16, 8, name="right")
    joined = net.conv(net("Concat", *sides, axis=1), 16, 8, name="joined")
    net("Gemm", net("Flatten", joined), net.normal(10, 8 * 144) / 30, net.normal(10), transB=1)
    return net
