"""Accuracy beside ONNX Runtime's quantizer and NNCF, with ONNX Runtime judging every file.

Prints the table in docs/methods.md. Needs tests/bench/requirements.txt and a built `quantize`.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime import quantization

ROOT = Path(__file__).resolve().parents[2]
EFFORTS = ("fast", "standard")
SCHEMES = {
    "int8": {},
    "int4, int8 activations": {"weights": {"type": "int4"}},
    "dynamic int8": {"activations": {"type": "dynamic"}},
    "int4 blocks": {
        "weights": {"type": "int4", "granularity": "block"},
        "activations": {"type": "float"},
    },
}

Arrays = dict[str, NDArray[np.generic]]


@dataclass
class Model:
    name: str
    path: Path
    calibration: Arrays
    test: Arrays
    schemes: tuple[str, ...]
    is_transformer: bool = False


def rows(arrays: Arrays) -> list[Arrays]:
    count = len(next(iter(arrays.values())))
    return [{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)]


def fashion() -> Model:
    folder = ROOT / "configs/demo"
    name = onnx.load(folder / "fashion.onnx").graph.input[0].name
    calibration, test = (
        {name: np.load(folder / f"{part}.npz")[name].astype(np.float32)}
        for part in ("calibration", "test")
    )
    return Model(
        "Demo classifier",
        folder / "fashion.onnx",
        calibration,
        test,
        ("int8", "int4, int8 activations"),
    )


def minilm() -> Model:
    """Its samples are passages of the licence texts that every Debian system has."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repository, length = "Xenova/all-MiniLM-L6-v2", 48
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)

    def passages(*licences: str) -> Arrays:
        words = " ".join(
            Path("/usr/share/common-licenses", name).read_text() for name in licences
        ).split()
        starts = np.linspace(0, len(words) - length, 64).astype(int)
        ids = np.array([tokenizer.encode(" ".join(words[i : i + length])).ids for i in starts])
        return {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }

    path = Path(hf_hub_download(repository, "onnx/model.onnx"))
    schemes = ("int8", "dynamic int8", "int4 blocks")
    return Model(
        "MiniLM-L6",
        path,
        passages("GPL-3", "GFDL-1.3"),
        passages("Apache-2.0", "MPL-2.0"),
        schemes,
        True,
    )


def prepared(model: Model, opset: int, folder: Path) -> Path:
    """Both peers ask for this step."""
    path = folder / "prepared.onnx"
    onnx.save(onnx.version_converter.convert_version(onnx.load(model.path), opset), path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    return path


def by_onnxruntime(model: Model, scheme: str, out: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    class Reader(quantization.CalibrationDataReader):
        rest = iter(rows(model.calibration))

        def get_next(self) -> Arrays | None:
            return next(self.rest, None)

    source = prepared(model, 21 if "int4" in scheme else 17, out.parent)
    if scheme == "dynamic int8":
        quantization.quantize_dynamic(source, out, per_channel=True)
    elif scheme == "int4 blocks":
        quantizer = MatMulNBitsQuantizer(str(source), block_size=32)
        quantizer.process()
        quantizer.model.save_model_to_file(str(out))
    else:
        # On a transformer, quantizing every operator gives noise.
        narrow = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]}
        quantization.quantize_static(
            source,
            out,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType["QInt4" if "int4" in scheme else "QInt8"],
            op_types_to_quantize=["MatMul"] if model.is_transformer else None,
            extra_options=narrow if model.is_transformer else None,
        )


def by_nncf(model: Model, scheme: str, out: Path) -> None:
    import nncf

    if scheme != "int8":
        return
    quantized = nncf.quantize(
        onnx.load(prepared(model, 17, out.parent)),
        nncf.Dataset(rows(model.calibration)),
        preset=nncf.QuantizationPreset.MIXED,
        model_type=nncf.ModelType.TRANSFORMER if model.is_transformer else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.DISABLE
        ),
    )
    onnx.save(quantized, out)


def by_us(binary: Path, effort: str) -> Callable[[Model, str, Path], None]:
    def make(model: Model, scheme: str, out: Path) -> None:
        np.savez(out.parent / "samples.npz", allow_pickle=False, **model.calibration)
        job = {
            "model": str(model.path),
            "output": out.name,
            "effort": effort,
            "calibration": {"data": "samples.npz"},
        }
        (config := out.parent / "job.yaml").write_text(json.dumps(job | SCHEMES[scheme]))
        subprocess.run([binary, "run", config, "--quiet"], check=True)

    return make


def outputs(path: Path, model: Model, exact_sums: bool) -> NDArray[np.float64]:
    options = ort.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_sums)))
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return np.array([session.run(None, row)[0] for row in rows(model.test)], np.float64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantize", type=Path, default=ROOT / "build/quantize")
    binary = parser.parse_args().quantize
    peers = {"ONNX Runtime": by_onnxruntime, "NNCF": by_nncf}
    makers = peers | {f"`{effort}`": by_us(binary, effort) for effort in EFFORTS}

    table = [["Model", "Scheme", *makers], ["---"] * (2 + len(makers))]
    for model in (fashion(), minilm()):
        want = outputs(model.path, model, exact_sums=False)
        for scheme in model.schemes:
            table.append([model.name, scheme])
            for name, make in makers.items():
                with tempfile.TemporaryDirectory() as folder:
                    make(model, scheme, out := Path(folder, "quantized.onnx"))
                    if not out.exists():
                        table[-1].append("")
                        continue
                    # The peers' weights saturate on x86 without VNNI, and are spared that.
                    error = want - outputs(out, model, exact_sums=name in peers)
                table[-1].append(f"{10 * np.log10(np.sum(want**2) / np.sum(error**2)):.1f}")
    print(*(f"| {' | '.join(row)} |" for row in table), sep="\n")


if __name__ == "__main__":
    main()
