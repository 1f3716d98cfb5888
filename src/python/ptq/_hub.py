"""Checkpoints by their name on Hugging Face's hub."""

import os
import re

from ._errors import ModelError
from ._native import StrPath

_NAME = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
_FILES = ".onnx", ".tflite", ".gguf", ".json", ".safetensors"
_SUBFOLDERS = "[!0-9]*/*"  # but for those of sentence-transformers, such as 1_Pooling


def _is_hub_name(model: str) -> bool:
    """A mistyped path must not go to the network, so its first part is no folder here."""
    return (
        bool(_NAME.fullmatch(model))
        and not model.lower().endswith(_FILES)
        and not os.path.lexists(os.path.dirname(model))
    )


def local_model(model: StrPath, *, weights: bool = True) -> StrPath:
    """A path as it is, or for a string such as "owner/name" its folder in the hub's cache."""
    if not isinstance(model, str) or not _is_hub_name(model):
        return model
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise ModelError(
            f"{model}: there is no such folder; to fetch it from the hub, pip install 'ptq[text]'"
        ) from error
    wanted = ["*.json", "*.jinja", "README.md", *["model*.safetensors"] * weights]
    try:
        return str(snapshot_download(model, allow_patterns=wanted, ignore_patterns=_SUBFOLDERS))
    except (OSError, ValueError) as error:
        raise ModelError(f"{model}: it is no folder, nor can the hub give it: {error}") from error
