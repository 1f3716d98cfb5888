"""Whole jobs, on all cores. Ours is the whole process, with its check. A peer's time leaves out
starting Python and its imports, though its memory includes them."""

import importlib
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import ours
from models import FOLDER, fashion, minilm, mobilenet, resnet50
from peers import PEERS, peers_for


def cost(command: list[str | Path]) -> tuple[float, float]:
    """Seconds and MiB. GNU time starts the command, since a child inherits its parent's peak."""
    start = time.perf_counter()
    subprocess.run(
        ["time", "-f", "%M", "-o", FOLDER / "peak", *command], check=True, stdout=sys.stderr
    )
    return time.perf_counter() - start, int((FOLDER / "peak").read_text()) / 1024


def run_peer(peer: str) -> None:
    quantize, module = PEERS[peer]
    model = pickle.loads((FOLDER / "model.pickle").read_bytes())
    importlib.import_module(module)
    start = time.perf_counter()
    quantize(model, "int8", FOLDER / f"theirs{model.path.suffix}")
    (FOLDER / "seconds").write_text(str(time.perf_counter() - start))


def table() -> Iterator[list[str]]:
    yield ["Model, int8", "Samples", "Quantizer", "Seconds", "MiB", "Over `standard`"]
    for model in (resnet50(), minilm(), mobilenet(), fashion()):
        out, costs = FOLDER / f"ours{model.path.suffix}", {}
        for effort in ("standard", "fast"):
            costs[f"ptq, `{effort}`"] = cost(ours.job(model, "int8", effort, out))
        (FOLDER / "model.pickle").write_bytes(pickle.dumps(model))
        for peer in peers_for(model, "int8"):
            mib = cost([sys.executable, __file__, peer])[1]
            costs[peer] = float((FOLDER / "seconds").read_text()), mib
        label = [model.name, str(len(next(iter(model.calibration.values()))))]
        own_seconds, own_mib = costs["ptq, `standard`"]
        for name, (seconds, mib) in costs.items():
            ratios = f"{seconds / own_seconds:.2f} in time, {mib / own_mib:.2f} in memory"
            yield [*label, name, f"{seconds:.2f}", f"{mib:.0f}", "" if label[0] else ratios]
            label = ["", ""]


if __name__ == "__main__":
    run_peer(sys.argv[1])
