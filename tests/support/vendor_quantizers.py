"""The quantizers of Intel, Qualcomm and NVIDIA, each with the defaults that it documents.

Each takes a float model's path, a list of samples by input, and the path to write.
"""

import json
import subprocess
import sys

import numpy as np
import onnx

import vendor_runtimes  # noqa: F401 (it turns their telemetry off)


def by_nncf(source, samples, out, is_transformer=False):
    import nncf

    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    onnx.save(nncf.quantize(onnx.load(source), nncf.Dataset(samples), model_type=kind), out)


def by_qnn_config(source, samples, out, bits=8):
    """With a scale for each channel, which is not its default and favours it."""
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers import qnn

    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    fused = out.with_suffix(".fused.onnx")
    source = fused if qnn.qnn_preprocess_model(source, fused, fuse_layernorm=True) else source
    config = qnn.get_qnn_qdq_config(
        source,
        Reader(),
        activation_type=quantization.QuantType[f"QUInt{bits}"],
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
    )
    quantization.quantize(source, out, config)


MODEL_OPTIMIZER = """
import json, sys
import numpy as np
from modelopt.onnx.quantization import quantize

source, samples, out, options = sys.argv[1:]
options = json.loads(options) | {"calibration_eps": ["cpu"], "output_path": out}
quantize(source, calibration_data=dict(np.load(samples)), **options)
"""


def by_model_optimizer(source, samples, out, **options):
    """In a process of its own, since it patches ONNX Runtime's quantizer."""
    arrays = {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}
    np.savez(data := out.with_suffix(".npz"), **arrays)
    command = [sys.executable, "-c", MODEL_OPTIMIZER, source, data, out, json.dumps(options)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
