"""Many random, independent layers in one model, run by ONNX Runtime and by us."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

ISAS = ["scalar", "avx2", "avx512vnni"]  # the last is the best that an x86 CPU has


class Layers:
    """A model under construction, with the data for its inputs."""

    def __init__(self, seed, opset=19):
        self.opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.outputs, self.feeds = [], [], [], {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def integers(self, least, most, count=None):
        return self.random.integers(least, most + 1, count).tolist()

    def floats(self, shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def codes(self, shape, dtype):
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max + 1, shape).astype(dtype)

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def input(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def call(self, op, inputs, **attributes):
        return self.call_for(1, op, inputs, **attributes)[0]

    def call_for(self, count, op, inputs, **attributes):
        """Adds a node with `count` outputs. A domain goes before the operator's name."""
        domain, _, op = op.rpartition(".")
        names = [f"{op}{len(self.nodes)}_{slot}" for slot in range(count)]
        self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
        return names

    def dequantize(self, codes, scale, zero, **attributes):
        parameters = [self.constant(scale), self.constant(zero)]
        return self.call("DequantizeLinear", [codes, *parameters], **attributes)

    def output(self, name, dtype):
        self.outputs.append(declare(name, dtype, None))

    def save(self, folder):
        inputs = [declare(name, array.dtype, array.shape) for name, array in self.feeds.items()]
        graph = helper.make_graph(self.nodes, "layers", inputs, self.outputs, self.constants)
        model = helper.make_model(graph, ir_version=11, opset_imports=self.opsets)
        onnx.save(model, folder / "layers.onnx")
        np.savez(folder / "in.npz", **self.feeds)

    def refusal(self, quantize, folder):
        self.save(folder)
        arguments = ["infer", "layers.onnx", "--data", "in.npz", "--output", "out.npz"]
        return quantize(*arguments, cwd=folder, expect=2).stderr

    def compare(self, quantize, folder):
        """Yields a label, our array and ONNX Runtime's, for each output and instruction set."""
        self.save(folder)

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Without it, sums of full-range weights saturate on some CPUs.
        options.add_session_config_entry("session.x64quantprecision", "1")
        expected = onnxruntime.InferenceSession(folder / "layers.onnx", options).run(
            None, self.feeds
        )
        for isa in ISAS:
            arguments = ["infer", "layers.onnx", "--data", "in.npz", "--output", f"{isa}.npz"]
            quantize(*arguments, cwd=folder, env={"PTQ_ISA": isa})
            with np.load(folder / f"{isa}.npz") as ours:
                for output, theirs in zip(self.outputs, expected, strict=True):
                    yield f"{output.name} on {isa}", ours[output.name], theirs


def declare(name, dtype, shape):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)
