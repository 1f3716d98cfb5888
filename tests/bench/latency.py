"""Whole models on one thread: our kernels and the stock runtime's, on the same file."""

from collections.abc import Callable, Iterator
from pathlib import Path

import onnxruntime as ort
import ours
from ai_edge_litert.interpreter import Interpreter
from clock import best_ms
from models import Arrays, fashion, minilm, mobilenet, resnet50, rows


def stock_run(path: Path, sample: Arrays) -> Callable[[], object]:
    if path.suffix == ".tflite":
        run = Interpreter(str(path), num_threads=1).get_signature_runner()
        return lambda: run(**sample)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, sample)


def table() -> Iterator[list[str]]:
    yield ["Model", "Scheme", "Runtime", "Its ms", "Ours", "Times faster"]
    for model in (resnet50(), minilm(), mobilenet(), fashion()):
        sample, runtime = rows(model.test)[0], "LiteRT" if model.is_tflite else "ONNX Runtime"
        for scheme in ("float", *model.schemes):
            path = model.path if scheme == "float" else ours.quantized(model, scheme, "fast")
            theirs, own = best_ms(stock_run(path, sample)), ours.timings(path, sample)["best_ms"]
            yield [
                model.name,
                scheme,
                runtime,
                f"{theirs:.3g}",
                f"{own:.3g}",
                f"{theirs / own:.2f}",
            ]
