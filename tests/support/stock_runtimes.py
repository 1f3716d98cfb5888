"""ONNX Runtime and LiteRT behind one call, with their default settings."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from networks import session, sqnr_db


def open_onnx(path):
    loaded = session(path)
    names = [output.name for output in loaded.get_outputs()]
    return lambda feed: dict(zip(names, loaded.run(None, feed), strict=True))


def open_tflite(path):
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()

    def run(feed):
        interpreter.reset_all_variables()
        for given in interpreter.get_input_details():
            interpreter.set_tensor(given["index"], feed[given["name"]].astype(given["dtype"]))
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        return {output["name"]: interpreter.get_tensor(output["index"]) for output in outputs}

    return run


def open_runtime(path):
    """A function from inputs by name to outputs by name."""
    return open_tflite(path) if path.suffix == ".tflite" else open_onnx(path)


def run_rows(path, samples):
    """Each output, stacked over the rows of `samples`."""
    run, rows = open_runtime(path), zip(*samples.values(), strict=True)
    results = [run(dict(zip(samples, map(np.asarray, row), strict=True))) for row in rows]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


def stock_sqnr(model, quantized, samples):
    want, got = run_rows(model, samples), run_rows(quantized, samples)
    return {name: sqnr_db(want[name], got[name]) for name in want}
