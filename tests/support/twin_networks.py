"""One description of a small network, built as ONNX or as TFLite and judged by its runtime.

Tensors are [1, features]. A state enters as `before` and leaves as `after`.
"""

import json
from dataclasses import dataclass

import numpy as np
import onnx

from networks import Network
from stock_runtimes import open_runtime
from tflite_jobs import Builder
from tiny_models import save_graph, tensor


class OnnxTwin:
    suffix = "onnx"

    def __init__(self, width):
        self.net, self.x = Network(width), "x"
        self.inputs = [tensor("x", [1, width])]

    def state(self, width):
        self.inputs.append(tensor("before", [1, width]))
        return "before"

    def op(self, op, *inputs):
        return self.net(op, *inputs)

    def dense(self, x, weights, bias):
        return self.net("Gemm", x, weights, bias, transB=1)

    def mean(self, x):
        return self.net("ReduceMean", x, axes=[1])

    def join(self, *parts):
        return self.net("Concat", *parts, axis=1)

    def cut(self, x, start, end):
        return self.net("Slice", x, [start], [end], [1])

    def save(self, path, **outputs):
        names = {old: new for new, old in outputs.items()}
        for node in self.net.nodes:
            for ports in node.input, node.output:
                ports[:] = [names.get(name, name) for name in ports]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in outputs]
        save_graph(path, self.net.nodes, self.inputs, results, self.net.constants)
        onnx.save(onnx.shape_inference.infer_shapes(onnx.load(path)), path)


class TfliteTwin:
    suffix = "tflite"

    def __init__(self, width):
        self.net = Builder(width)
        self.x = self.net.x

    def state(self, width):
        return self.net.input((1, width), name="before")

    def op(self, op, *inputs):
        if len(inputs) == 2:
            operands = [each if type(each) is int else np.float32(each) for each in inputs]
            return self.net.binary(op.upper(), *operands)
        shape = self.net.dims(inputs[0])
        if op == "Softmax":
            return self.net("SOFTMAX", inputs, shape, "Softmax", beta=1.0)
        return self.net("LOGISTIC" if op == "Sigmoid" else op.upper(), inputs, shape)

    def dense(self, x, weights, bias):
        return self.net.dense(x, np.float32(weights), bias)

    def mean(self, x):
        return self.net("MEAN", [x, [1]], (1, 1), "Reducer", keepDims=True)

    def join(self, *parts):
        return self.net.concat(parts, 1)

    def cut(self, x, start, end):
        return self.net("SLICE", [x, [0, start], [1, end - start]], (1, end - start))

    def save(self, path, **outputs):
        for name, index in outputs.items():
            self.net.graph.tensors[index].name = name
        self.net.save(path, *outputs.values())


TWINS = [OnnxTwin, TfliteTwin]


def run_frames(path, frames, state_width):
    """The output `y` for each frame, with the model's own state fed back."""
    run, results = open_runtime(path), []
    state = {"before": np.zeros((1, state_width), np.float32)} if state_width else {}
    for frame in frames:
        outputs = run({"x": frame[None]} | state)
        state = state and {"before": outputs["after"]}
        results.append(outputs["y"][0])
    return np.float64(results)


@dataclass
class Outcome:
    want: np.ndarray
    got: np.ndarray
    report: dict

    @property
    def db(self):
        """The signal is what varies between the samples."""
        return 10 * np.log10(self.want.var(0).mean() / np.mean((self.want - self.got) ** 2))

    @property
    def layer_inputs(self):
        return [layer["input"] for layer in self.report["layers"] if layer["weights"]]

    @property
    def reasons(self):
        return " ".join(layer["reason"] or "" for layer in self.report["layers"])


def judge(quantize, folder, twin, ports, samples, unseen, state_width=0, **settings):
    """Quantizes to int8, unless the settings say otherwise, and runs both files on `unseen`."""
    model, output = (folder / f"{stem}.{twin.suffix}" for stem in "mq")
    twin.save(model, **ports)
    np.savez(folder / "d.npz", x=np.float32(samples))
    state = {"state": {"before": "after"}} if state_width else {}
    config = {"model": model.name, "output": output.name, "weights": {"type": "int8"}} | settings
    config |= {"calibration": {"data": "d.npz"} | state, "report": {"json": "r.json"}}
    (folder / "job.yaml").write_text(json.dumps(config))
    quantize("run", folder / "job.yaml")
    results = (run_frames(path, np.float32(unseen), state_width) for path in (model, output))
    return Outcome(*results, json.loads((folder / "r.json").read_text()))
