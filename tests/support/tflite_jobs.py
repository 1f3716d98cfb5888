"""Small seeded TFLite networks, quantized by the command and judged by LiteRT."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from networks import sqnr_db
from tflite_models import SAME, Fused, Model, load, run_litert


class Builder(Model):
    """A graph from one input `x` with a batch of 1. Arrays as operands become constants."""

    def __init__(self, *shape):
        super().__init__()
        self.shape, self.arrays = shape, {}
        self.random = np.random.default_rng(7)
        self.x = self.input((1, *shape), name="x")

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def constant(self, values, dtype=None, **fields):
        index = super().constant(values, dtype, **fields)
        self.arrays[index] = np.asarray(values)
        return index

    def dims(self, operand):
        return tuple(
            self.graph.tensors[operand].shape if type(operand) is int else np.shape(operand)
        )

    def __call__(self, op, inputs, shape, options=None, name=None, **fields):
        inputs = [each if type(each) is int else self.constant(each) for each in inputs]
        result = self.tensor(shape, **({"name": name} if name else {}))
        return self.op(op, inputs, result, options, **fields)

    def layer(self, op, options, x, weights, bias, channels, relu=False, **fields):
        bias = self.normal(channels) / 4 if bias is None else np.float32(bias)
        shape, fused = (*self.dims(x)[:-1], channels), Fused.RELU if relu else Fused.NONE
        return self(op, [x, weights, bias], shape, options, fusedActivationFunction=fused, **fields)

    def conv(self, x, weights, bias=None, depthwise=False, **fields):
        kind = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if depthwise else ("CONV_2D", "Conv2D")
        channels = self.dims(weights)[3 if depthwise else 0]
        window = {"padding": SAME, "strideW": 1, "strideH": 1}
        window |= {"depthMultiplier": channels // self.dims(x)[3]} if depthwise else {}
        return self.layer(*kind, x, weights, bias, channels, **window, **fields)

    def dense(self, x, weights, bias=None, **fields):
        kind = "FULLY_CONNECTED", "FullyConnected"
        return self.layer(*kind, x, weights, bias, self.dims(weights)[0], **fields)

    def binary(self, op, left, right):
        shape = np.broadcast_shapes(self.dims(left), self.dims(right))
        return self(op, [left, right], shape, op.capitalize())

    def reshape(self, x, *shape):
        return self("RESHAPE", [x, [1, *shape]], (1, *shape))

    def concat(self, parts, axis):
        shape = np.concatenate([np.empty(self.dims(part)) for part in parts], axis).shape
        return self("CONCATENATION", parts, shape, "Concatenation", axis=axis)

    def fake_quant(self, x, low, high, bits=8, narrow=False):
        fields = {"min": low, "max": high, "numBits": bits, "narrowRange": narrow}
        made = self("FAKE_QUANT", [x], self.dims(x), "FakeQuant", **fields)
        self.file.operatorCodes[-1].version = 2
        return made

    def finish(self, path):
        """Saves it with the last operator's result as the output."""
        return self.save(path, *self.graph.operators[-1].outputs)

    def samples(self, count=16):
        return np.random.default_rng(8).standard_normal((count, *self.shape), np.float32)


@dataclass
class WrittenTflite:
    path: Path
    model: Path
    samples: np.ndarray
    report: dict
    printed: str

    def __post_init__(self):
        self.file = load(self.path)

    def operands(self, place):
        """The quantization of each input of an operator."""
        graph = self.file.subgraphs[0]
        return [graph.tensors[index].quantization for index in graph.operators[place].inputs]

    def outputs(self):
        """Of the float model and of the written one, on the job's target."""
        runs = (self.model, "litert-reference"), (self.path, self.report["target"])
        return [
            np.concatenate(
                [*(next(iter(run_litert(path, {"x": x[None]}, on).values())) for x in self.samples)]
            )
            for path, on in runs
        ]

    def runtime_sqnr(self):
        return sqnr_db(*self.outputs())


def run_tflite_job(quantize, folder, network, samples=None, **settings):
    """Quantizes `network`, checking on its calibration samples."""
    samples = network.samples() if samples is None else samples
    model = network.finish(folder / "m.tflite")
    np.savez(folder / "d.npz", x=samples)
    config = {"model": "m.tflite", "output": "q.tflite", "effort": "fast"} | settings
    config["weights"] = {"type": "int8"} | settings.get("weights", {})
    config |= {"calibration": {"data": "d.npz"}, "check": {"data": "d.npz"}}
    (folder / "job.yaml").write_text(json.dumps(config | {"report": {"json": "r.json"}}))
    done = quantize("run", folder / "job.yaml")
    report = json.loads((folder / "r.json").read_text())
    return WrittenTflite(folder / "q.tflite", model, samples, report, done.stdout + done.stderr)
