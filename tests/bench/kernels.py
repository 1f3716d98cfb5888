"""Single layers on one thread, as shares of the core's measured peak and beside OpenBLAS."""

import ctypes
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import ours
from clock import best_ms
from models import FOLDER, Model
from onnx import TensorProto, helper, numpy_helper

random = np.random.default_rng(0)


@dataclass
class Layer:
    name: str
    op: str
    input: tuple[int, ...]
    weights: tuple[int, ...]
    schemes: tuple[str, ...] = ("float", "int8")

    @property
    def groups(self) -> int:
        return self.input[1] // self.weights[1] if self.op == "Conv" else 1

    @property
    def product(self) -> tuple[int, int, int]:
        """The rows, columns and depth of the matrix product that it amounts to."""
        if self.op == "MatMul":
            return self.input[1], self.weights[1], self.weights[0]
        return self.input[2] * self.input[3], self.weights[0], int(np.prod(self.weights[1:]))

    def model(self) -> Model:
        padded = {"auto_pad": "SAME_UPPER", "group": self.groups} if self.op == "Conv" else {}
        graph = helper.make_graph(
            [helper.make_node(self.op, ["x", "w"], ["y"], **padded)],
            "layer",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.input)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
            [numpy_helper.from_array(random.standard_normal(self.weights, np.float32), "w")],
        )
        path = FOLDER / "layer.onnx"
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
        samples = {"x": random.standard_normal(self.input, np.float32)}
        return Model(self.name, path, samples, samples, self.schemes)


ROUNDED_INPUT = "int4 blocks, input rounded to int8"  # as llama.cpp runs them
EVERY_SCHEME = ("float", "int8", "int4, int8 activations", "int4 blocks", ROUNDED_INPUT)
LAYERS = [
    Layer("Matrix, 128 by 768 by 3072", "MatMul", (1, 128, 768), (768, 3072), EVERY_SCHEME),
    Layer("Vector by matrix, 2048 square", "MatMul", (1, 1, 2048), (2048, 2048), EVERY_SCHEME),
    Layer("1x1, 256 channels, 28 square", "Conv", (1, 256, 28, 28), (256, 256, 1, 1)),
    Layer("3x3, 128 channels, 28 square", "Conv", (1, 128, 28, 28), (128, 128, 3, 3)),
    Layer("Depthwise 3x3, 128 channels, 28 square", "Conv", (1, 128, 28, 28), (128, 1, 3, 3)),
]


def peaks() -> dict[str, float]:
    """Billions of operations in a second."""
    program = FOLDER / "peak-rates"
    source = Path(__file__).with_name("peak.c")
    subprocess.run(["cc", "-O3", "-march=native", source, "-o", program], check=True)
    return dict(
        zip(("float", "int8"), map(float, subprocess.check_output(program).split()), strict=True)
    )


def openblas_ms(rows: int, columns: int, depth: int) -> float:
    blas = ctypes.CDLL("libopenblas.so.0")
    blas.openblas_set_num_threads(1)
    shapes = (rows, depth), (depth, columns), (rows, columns)
    matrices = [random.standard_normal(shape, np.float32) for shape in shapes]
    a, b, c = (ctypes.c_void_p(matrix.ctypes.data) for matrix in matrices)
    row_major, as_it_is, one, zero = 101, 111, ctypes.c_float(1), ctypes.c_float(0)
    sizes = row_major, as_it_is, as_it_is, rows, columns, depth
    return best_ms(lambda: blas.cblas_sgemm(*sizes, one, a, depth, b, columns, zero, c, columns))


def file_for(model: Model, scheme: str) -> Path:
    if scheme == "float":
        return model.path
    if scheme != ROUNDED_INPUT:
        return ours.quantized(model, scheme, "fast")
    job = ours.job(model, "int4 blocks", "fast", out := FOLDER / "ours.onnx")
    subprocess.run([*job, "--set", "activations.rounding=int8"], check=True)
    return out


def table() -> Iterator[list[str]]:
    peak = peaks()
    yield ["Layer", "Scheme", "GOP/s", "Of the peak", "Times OpenBLAS's float"]
    for kind, rate in peak.items():
        yield ["The peak", kind, f"{rate:.0f}", "", ""]
    for layer in LAYERS:
        model = layer.model()
        theirs = openblas_ms(*layer.product) if layer.groups == 1 else None
        for scheme in layer.schemes:
            path = file_for(model, scheme)
            ms = max(
                op["ms"]
                for op in ours.timings(path, model.test)["operators"]
                if layer.op in op["op"] or op["op"] == "Gemm"
            )
            rate = 2e-6 * np.prod(layer.product) / ms
            share = rate / peak["float" if scheme == "float" else "int8"]
            yield [
                layer.name,
                scheme,
                f"{rate:.0f}",
                f"{share:.0%}",
                f"{theirs / ms:.1f}" if theirs else "",
            ]
