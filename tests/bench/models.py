"""The benchmark's models and samples. Downloads are by name, from Hugging Face."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

import tflite_models
from tflite_layers import window

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/bench"
SCHEMES = {
    "int8": {"weights": {"type": "int8"}},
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

    @property
    def is_tflite(self) -> bool:
        return self.path.suffix == ".tflite"


def rows(arrays: Arrays) -> list[Arrays]:
    count = len(next(iter(arrays.values())))
    return [{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)]


@functools.cache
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


@functools.cache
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


def enlarged_pictures(count: int) -> NDArray[np.float32]:
    """The demo's, three to an RGB image of 224 by 224. They serve for timing, not for accuracy."""
    grey = next(iter(fashion().test.values()))[: 3 * count].reshape(count, 3, 28, 28)
    return ((grey - grey.mean()) / grey.std()).repeat(8, 2).repeat(8, 3)


@functools.cache
def resnet50() -> Model:
    path, samples = FOLDER / "resnet50.onnx", {"pixel_values": enlarged_pictures(64)}
    if not path.exists():
        import torch
        from transformers import ResNetForImageClassification

        network = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
        example = (torch.from_numpy(samples["pixel_values"][:1]),)
        torch.onnx.export(network, example, path, external_data=False, verbose=False)
    return Model("ResNet-50", path, samples, samples, ("int8",))


@functools.cache
def mobilenet() -> Model:
    """MobileNet v1 at half width. Its weights are random, which changes no timing."""
    m, random = tflite_models.Model(), np.random.default_rng(0)
    image = x = m.input((1, 224, 224, 3), name="image")
    side, channels = 224, 3

    def layer(op: str, table: str, shape: tuple[int, ...], stride: int, **options: int) -> None:
        nonlocal x, side, channels
        side, channels = side // stride, shape[0] if op == "CONV_2D" else channels
        spread = np.sqrt(2 * channels / np.prod(shape))
        operands = [
            x,
            *(m.constant(np.float32(random.normal(0, spread, s))) for s in (shape, channels)),
        ]
        options |= window(strides=(stride, stride), fused=tflite_models.Fused.RELU6)
        x = m.op(op, operands, m.tensor((1, side, side, channels)), table, **options)

    layer("CONV_2D", "Conv2D", (16, 3, 3, 3), 2)
    for width in (32, 64, 64, 128, 128, *[256] * 6, 512, 512):
        stride = 2 if width > channels > 16 else 1
        layer(
            "DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 3, 3, channels), stride, depthMultiplier=1
        )
        layer("CONV_2D", "Conv2D", (width, 1, 1, channels), 1)
    features = m.op("MEAN", [x, m.constant([1, 2])], m.tensor((1, channels)), "Reducer")
    m.signature("serving_default", {"image": image}, {"features": features})
    m.save(path := FOLDER / "mobilenet.tflite")
    samples = {"image": np.ascontiguousarray(enlarged_pictures(128).transpose(0, 2, 3, 1))}
    return Model("MobileNet, TFLite", path, samples, samples, ("int8",))
