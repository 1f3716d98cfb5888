"""The settings for each scheme of compressed-tensors that has floats or fixed scales."""

import json
from typing import NamedTuple

import tiny_checkpoints as tiny

SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_key_value_heads": 4}


class Scheme(NamedTuple):
    keys: dict
    preset: str  # in the compressed-tensors package
    in_vllm: str
    described: tuple  # the weights and the input, in the report


def keys(weights, activations="auto", granularity="channel", **others):
    named = {"type": weights, "granularity": granularity}
    return {"weights": named, "activations": {"type": activations}} | others


ROWS = "fp8 per channel"
SCHEMES = {
    "fp8": Scheme(keys("fp8"), "FP8_DYNAMIC", "W8A8Fp8", (ROWS, "dynamic fp8")),
    "fp8 static": Scheme(keys("fp8", "fp8", "tensor"), "FP8", "W8A8Fp8", ("fp8", "fp8")),
    "fp8 blocks": Scheme(
        keys("fp8", granularity="block"),
        "FP8_BLOCK",
        "W8A8Fp8",
        ("fp8 in blocks of 128 by 128", "dynamic fp8 in blocks"),
    ),
    "fp8 a16": Scheme(keys("fp8", "float"), "", "W8A16Fp8", (ROWS, "float")),
    "fp8 cache": Scheme(keys("fp8", kv_cache="fp8"), "", "W8A8Fp8", (ROWS, "dynamic fp8")),
    "nvfp4": Scheme(keys("nvfp4"), "NVFP4A16", "W4A4Fp4", ("nvfp4", "float")),
    "nvfp4 a4": Scheme(keys("nvfp4", "dynamic"), "NVFP4", "W4A4Fp4", ("nvfp4", "dynamic nvfp4")),
    "mxfp4": Scheme(keys("mxfp4"), "MXFP4A16", "W4A4Mxfp4", ("mxfp4", "float")),
    "mxfp4 a4": Scheme(keys("mxfp4", "dynamic"), "MXFP4", "W4A4Mxfp4", ("mxfp4", "dynamic mxfp4")),
    "int8 static": Scheme(keys("int8", "int8"), "", "W8A8Int8", ("int8 per channel", "int8")),
}


def make(quantize, folder, name, **others):
    """Writes `out`, and gives its quantization_config."""
    job = {"effort": "fast", "calibration": {"data": "tokens.npz"}} | SCHEMES[name].keys | others
    quantize("run", tiny.save_job(folder, "out", **job))
    return json.loads((folder / "out/config.json").read_text())["quantization_config"]
