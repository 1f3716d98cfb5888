"""Accuracy beside other quantizers, with ONNX Runtime judging every file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime as ort
import ours
from models import FOLDER, Model, fashion, minilm, rows
from numpy.typing import NDArray
from peers import PEERS, peers_for

COMPARED = ("ONNX Runtime", "NNCF")
EFFORTS = ("fast", "standard")


def outputs(path: Path, model: Model, exact_sums: bool) -> NDArray[np.float64]:
    options = ort.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_sums)))
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return np.array([session.run(None, row)[0] for row in rows(model.test)], np.float64)


def sqnr(model: Model, path: Path, exact_sums: bool) -> str:
    want = outputs(model.path, model, exact_sums=False)
    error = want - outputs(path, model, exact_sums)
    return f"{10 * np.log10(np.sum(want**2) / np.sum(error**2)):.1f}"


def peer_sqnr(model: Model, scheme: str, peer: str) -> str:
    """The peers' weights saturate on x86 without VNNI, and are spared that."""
    if peer not in peers_for(model, scheme):
        return ""
    PEERS[peer][0](model, scheme, out := FOLDER / "theirs.onnx")
    return sqnr(model, out, exact_sums=True)


def table() -> Iterator[list[str]]:
    yield ["Model", "Scheme", *COMPARED, *(f"`{effort}`" for effort in EFFORTS)]
    for model in (fashion(), minilm()):
        for scheme in model.schemes:
            yield [
                model.name,
                scheme,
                *(peer_sqnr(model, scheme, peer) for peer in COMPARED),
                *(sqnr(model, ours.quantized(model, scheme, e), False) for e in EFFORTS),
            ]
