"""Small seeded networks, quantized by the command and judged by ONNX Runtime."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from tiny_models import save_graph, tensor


class Network:
    """A graph from one input `x`. Each call adds a node, named as its output, and returns that."""

    def __init__(self, *shape):
        self.shape, self.dtype = shape, np.float32
        self.random = np.random.default_rng(7)
        self.nodes, self.constants = [], {}

    def constant(self, value, name=None):
        name = name or f"c{len(self.constants)}"
        value = np.asarray(value)
        self.constants[name] = value.astype(np.float32) if value.dtype.kind == "f" else value
        return name

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def __call__(self, op, *inputs, name=None, outputs=None, **attributes):
        """An input that is not a name becomes a constant."""
        name = name or f"{op}{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, inputs, outputs or [name], name, **attributes))
        return outputs or name

    def conv(self, x, inputs, outputs, size=3, group=1, **attributes):
        weights = self.normal(outputs, inputs // group, size, size)
        weights /= np.sqrt(weights[0].size)
        bias = self.normal(outputs) / 4
        return self("Conv", x, weights, bias, group=group, pads=[size // 2] * 4, **attributes)

    def batch_norm(self, x, channels):
        scale, variance = self.random.uniform(0.5, 2, (2, channels))
        shift, mean = self.normal(2, channels) / 4
        return self("BatchNormalization", x, scale, shift, mean, variance)

    def save(self, path, *outputs):
        """With the last node's result as the output, unless others are named."""
        outputs = outputs or self.nodes[-1].output
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        x = tensor("x", ["n", *self.shape], helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)))
        constants = {
            name: value.astype(self.dtype) if value.dtype.kind == "f" else value
            for name, value in self.constants.items()
        }
        save_graph(path, self.nodes, [x], results, constants)
        model = onnx.shape_inference.infer_shapes(onnx.load(path))
        del model.graph.value_info[:]
        onnx.save(model, path)

    def samples(self, count=16):
        return np.random.default_rng(8).standard_normal((count, *self.shape)).astype(self.dtype)


def save_wide_perceptron(path):
    """Its first layer is large enough for a team to share, and it has enough for gradients."""
    n, x = Network(512), "x"
    for inputs, outputs in [(512, 192), (192, 48), *[(48, 48)] * 7]:
        x = n(
            "Tanh", n("Gemm", x, n.normal(inputs, outputs) / np.sqrt(inputs), n.normal(outputs) / 4)
        )
    n.save(path)
    return n


def session(path, optimized=None, **entries):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    for key, value in entries.items():
        options.add_session_config_entry(f"session.{key}", value)
    if optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimized)
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def sqnr_db(want, got):
    want, got = want.astype(np.float64), got.astype(np.float64)
    noise = np.sum((want - got) ** 2)
    return 10 * np.log10(np.sum(want**2) / noise) if noise else 300


def count_ops(graph):
    return Counter(node.op_type for node in graph.node)


@dataclass
class Written:
    """A quantized file, its float model, the samples of the check and the report."""

    path: Path
    model: Path
    samples: np.ndarray
    report: dict
    printed: str

    def __post_init__(self):
        self.graph = onnx.load(self.path).graph
        self.constants = {each.name: numpy_helper.to_array(each) for each in self.graph.initializer}
        self.producers = {name: node for node in self.graph.node for name in node.output}
        self.layers = {layer["name"]: layer for layer in self.report["layers"]}

    def node(self, name):
        return next(node for node in self.graph.node if node.name == name)

    def parameters(self, conversion):
        return [self.constants[name] for name in conversion.input if name in self.constants]

    def operand(self, name, slot=0):
        """The constants of the DequantizeLinear before a node: any codes, scale and zero point."""
        conversion = self.producers[self.node(name).input[slot]]
        assert conversion.op_type == "DequantizeLinear"
        return self.parameters(conversion)

    def result(self, name):
        """The scale and zero point of the QuantizeLinear after a node."""
        output = self.node(name).output[0]
        (conversion,) = [node for node in self.graph.node if output in node.input]
        assert conversion.op_type == "QuantizeLinear"
        return self.parameters(conversion)

    def fused(self, **entries):
        """The operators that are left after the runtime's optimizer."""
        optimized = self.path.with_suffix(".optimized.onnx")
        session(self.path, optimized, **entries)
        return count_ops(onnx.load(optimized).graph)

    def runtime_sqnr(self):
        feed = {"x": self.samples}
        pairs = session(self.model).run(None, feed), session(self.path).run(None, feed)
        return [sqnr_db(want, got) for want, got in zip(*pairs, strict=True)]


def run_job(quantize, folder, network, *outputs, samples=None, expect=0, **settings):
    """Quantizes `network`, checking on its calibration samples."""
    samples = network.samples() if samples is None else samples
    network.save(folder / "m.onnx", *outputs)
    np.savez(folder / "d.npz", x=samples)
    config = {"model": "m.onnx", "output": "q.onnx", "effort": "fast"} | settings
    config["weights"] = {"type": "int8"} | settings.get("weights", {})
    config["report"] = {"json": "r.json"} | settings.get("report", {})
    for section in ("calibration", "check"):
        config[section] = {"data": "d.npz"} | settings.get(section, {})
    (folder / "job.yaml").write_text(json.dumps(config))
    done = quantize("run", folder / "job.yaml", expect=expect)
    if expect > 1:
        return done.stderr
    report = json.loads((folder / "r.json").read_text())
    printed = done.stdout + done.stderr
    return Written(Path(report["output"]), folder / "m.onnx", samples, report, printed)


def residual_classifier():
    net = Network(3, 12, 12)
    stem = net("Relu", net.batch_norm(net.conv("x", 3, 8, name="stem"), 8))
    pooled = net("MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2], name="max")
    branch = net("Clip", net.conv(pooled, 8, 8, group=8, name="depthwise"), 0.0, 6.0)
    joined = net("Relu", net("Add", net.conv(branch, 8, 8, 1, name="pointwise"), pooled))
    mean = net("AveragePool", joined, kernel_shape=[3, 3], strides=[3, 3], name="mean")
    flat = net("Reshape", mean, [-1, 32], name="flat")
    net("Gemm", flat, net.normal(10, 32), net.normal(10), transB=1, name="fc")
    return net
