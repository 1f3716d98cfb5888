"""Accuracy for OpenVINO, QNN and TensorRT beside each vendor's quantizer, at the same scheme.

Run by itself, it takes other models: each an ONNX file, with an .npz of calibration samples and
one of test samples.
"""

import argparse
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import ours
from clock import best_ms
from models import FOLDER, Arrays, Model, fashion, minilm, rows
from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_input_shape_fixed
from peers import prepared

import vendor_quantizers as vendors
from vendor_runtimes import htp_session, openvino_model, plain_session

Runner = Callable[[Arrays], list]
MOST_TESTS = {"openvino": 256, "qnn": 32, "tensorrt": 64}  # the last two are slow to simulate
CASES = (("openvino", "int8"), ("qnn", "int8"), ("qnn", "int16"), ("tensorrt", "int8"))


def runner(target: str, path: Path) -> Runner:
    if target == "openvino":
        compiled = openvino_model(path)
        return lambda sample: list(compiled(sample).values())
    return partial((htp_session if target == "qnn" else plain_session)(path).run, None)


def lenient_runner(target: str, path: Path) -> Runner:
    """For a vendor's file. NNCF's saturates without VNNI, and QNN's may leave nodes to the CPU."""
    return partial((htp_session(path, False) if target == "qnn" else plain_session(path)).run, None)


def fixed_source(model: Model) -> Path:
    """With the shapes of the samples, which QNN demands."""
    source = onnx.load(path := prepared(model, 21, FOLDER))
    for name, array in rows(model.test)[0].items():
        make_input_shape_fixed(source.graph, name, array.shape)
    fix_output_shapes(source)
    onnx.save(source, path)
    source = onnx.load(prepared(Model(model.name, path, {}, {}, ()), 21, FOLDER))
    del source.metadata_props[:]  # QNN's preprocessing fails on any
    onnx.save(source, path)
    return path


def by_vendor(model: Model, source: Path, target: str, activations: str) -> Path:
    out, samples = FOLDER / "theirs.onnx", rows(model.calibration)
    if target == "openvino":
        vendors.by_nncf(source, samples, out, model.is_transformer)
    elif target == "qnn":
        vendors.by_qnn_config(source, samples, out, int(activations[3:]))
    else:
        vendors.by_model_optimizer(source, samples, out)
    return out


def by_ptq(model: Model, source: Path, target: str, activations: str) -> Path:
    out = FOLDER / "ours.onnx"
    command = ours.job(
        Model(model.name, source, model.calibration, {}, ()), "int8", "standard", out
    )
    settings = ["--target", target, "--set", f"activations.type={activations}"]
    subprocess.run([*command, *settings], check=True)
    return out


def sqnr(want: list[list], run: Runner, samples: list[Arrays]) -> float:
    """Of all outputs together."""
    pairs = [
        pair
        for w, each in zip(want, samples, strict=False)
        for pair in zip(w, run(each), strict=True)
    ]
    signal = sum(np.sum(np.float64(w) ** 2) for w, _ in pairs)
    return 10 * np.log10(signal / sum(np.sum((np.float64(w) - got) ** 2) for w, got in pairs))


def compare(model: Model, source: Path, target: str, activations: str) -> list[str]:
    samples = rows(model.test)[: MOST_TESTS[target]]
    exact = plain_session(source)
    want = [exact.run(None, each) for each in samples]
    theirs, own = (make(model, source, target, activations) for make in (by_vendor, by_ptq))
    their_db = sqnr(want, lenient_runner(target, theirs), samples)
    own_db = sqnr(want, runner(target, own), samples)
    speed = ""
    if target == "openvino":
        runs = [partial(runner(target, path), samples[0]) for path in (theirs, own)]
        their_ms, own_ms = np.min([[best_ms(run, 0.2) for run in runs] for _ in range(3)], axis=0)
        speed = f"{their_ms / own_ms:.2f}"
    figures = (their_db, own_db, own_db - their_db)
    return [model.name, f"`{target}`", activations, *(f"{db:.1f}" for db in figures), speed]


def table(
    models: list[Model] | None = None, targets: list[str] | None = None
) -> Iterator[list[str]]:
    yield ["Model", "Target", "Activations", "Vendor, dB", "ptq", "Lead", "Times faster"]
    for model in models or [fashion(), minilm()]:
        source = fixed_source(model)
        for target, activations in CASES:
            if target in (targets or MOST_TESTS):
                yield compare(model, source, target, activations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs=3, type=Path, action="append", default=[], metavar="FILE")
    parser.add_argument("--target", choices=MOST_TESTS, action="append")
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    models = [
        Model(path.stem, path, *(dict(np.load(each)) for each in data), ())
        for path, *data in args.model
    ]
    for line in table(models, args.target):
        print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
