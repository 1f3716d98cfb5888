"""Other quantizers, each used as its documentation recommends."""

from collections.abc import Callable
from pathlib import Path

import onnx
from models import Arrays, Model, rows
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

Quantizer = Callable[[Model, str, Path], None]


def prepared(model: Model, opset: int, folder: Path) -> Path:
    """Both peers ask for this step."""
    path = folder / "prepared.onnx"
    source = onnx.load(model.path)
    if next(entry.version for entry in source.opset_import if not entry.domain) < opset:
        source = onnx.version_converter.convert_version(source, opset)
    onnx.save(source, path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    return path


def by_onnxruntime(model: Model, scheme: str, out: Path) -> None:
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


def by_ai_edge(model: Model, scheme: str, out: Path) -> None:
    from ai_edge_quantizer import qtyping, quantizer

    job = quantizer.Quantizer(str(model.path))
    job.add_static_config(".*", qtyping.TFLOperationName.ALL_SUPPORTED, 8, 8)
    ranges = job.calibrate({"serving_default": rows(model.calibration)})
    out.write_bytes(job.quantize(ranges, enable_progress_report=False).quantized_model)


# With the module that each needs, which is imported before a clock starts.
PEERS: dict[str, tuple[Quantizer, str]] = {
    "ONNX Runtime": (by_onnxruntime, "onnxruntime.quantization"),
    "NNCF": (by_nncf, "nncf.onnx"),
    "AI Edge Quantizer": (by_ai_edge, "ai_edge_quantizer.quantizer"),
}


def peers_for(model: Model, scheme: str) -> list[str]:
    if model.is_tflite:
        return ["AI Edge Quantizer"]
    return ["ONNX Runtime", "NNCF"] if scheme == "int8" else ["ONNX Runtime"]
