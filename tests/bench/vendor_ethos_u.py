"""`target: ethos-u` beside TensorFlow's converter, both at int8 with a scale for each channel.

Each folder holds float.tflite, calibration.npz and test.npz. LiteRT's reference kernels judge the
files on the test samples, and Vela compiles them for the Ethos-U55. It needs tensorflow-cpu, and
tests/support on PYTHONPATH.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from stock_vela import compile_for

BINARY = Path(os.environ.get("PTQ_BINARY", Path(__file__).resolve().parents[2] / "build/quantize"))
HEADING = ["Model", "Quantizer", "SQNR, dB", "File, bytes", "Vela's flash, bytes", "CPU operators"]

Samples = NDArray[np.float32]


def samples_in(path: Path) -> Samples:
    with np.load(path) as arrays:
        (name,) = set(arrays) - {"labels"}
        return arrays[name].astype(np.float32)


def by_converter(folder: Path, out: Path) -> None:
    """The calibrator and the quantizer that the converter calls for a full-integer model."""
    import tensorflow as tf
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    samples = samples_in(folder / "calibration.npz")
    calibrator = Calibrator((folder / "float.tflite").read_bytes())
    ranges = calibrator.calibrate(lambda: ([sample[None]] for sample in samples))
    types = {"input_data_type": tf.int8, "output_data_type": tf.int8}
    out.write_bytes(mlir_quantize(ranges, fully_quantize=True, **types))


def by_ptq(folder: Path, out: Path) -> None:
    paths = [folder / "float.tflite", "--data", folder / "calibration.npz", "--output", out]
    subprocess.run(
        [BINARY, "run", *paths, "--target=ethos-u", "--type=int8", "--quiet"], check=True
    )


def outputs(path: Path, samples: Samples, kernels: OpResolverType) -> NDArray[np.float64]:
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels, num_threads=1)
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = given["quantization"]
    codes = np.clip(np.rint(samples / scale) + zero, -128, 127) if scale else samples
    found = []
    for row in codes.astype(given["dtype"]):
        interpreter.set_tensor(given["index"], row[None])
        interpreter.invoke()
        found.append(interpreter.get_tensor(result["index"]))
    scale, zero = result["quantization"]
    return (np.array(found, np.float64) - zero) * (scale or 1)


def compare(folder: Path, out: Path) -> tuple[list[list[str]], float]:
    """The table's rows, and ptq's lead."""
    samples = samples_in(folder / "test.npz")
    want = outputs(folder / "float.tflite", samples, OpResolverType.AUTO)
    rows, decibels = [], []
    for name, quantizer in ("TensorFlow", by_converter), ("ptq", by_ptq):
        quantizer(folder, out)
        error = want - outputs(out, samples, OpResolverType.BUILTIN_REF)
        decibels.append(10 * np.log10(np.sum(want**2) / np.sum(error**2)))
        compiled = compile_for(out)
        counts = out.stat().st_size, compiled.flash_bytes, compiled.cpu_operators
        rows.append([folder.name, name, f"{decibels[-1]:.1f}", *(f"{n:,}" for n in counts)])
    return rows, decibels[1] - decibels[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    folders = parser.parse_args().folders
    with tempfile.TemporaryDirectory() as scratch:
        results = [compare(folder, Path(scratch, "quantized.tflite")) for folder in folders]
    # The converter prints as it works, so the table comes last.
    lines = [HEADING, ["---"] * len(HEADING), *(row for rows, _ in results for row in rows)]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")
    print(f"\nptq leads by {np.mean([lead for _, lead in results]):.1f} dB on average")


if __name__ == "__main__":
    main()
