"""Running `quantize`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
from models import FOLDER, ROOT, SCHEMES, Arrays, Model

BINARY = Path(os.environ.get("PTQ_BINARY", ROOT / "build/quantize"))


def job(model: Model, scheme: str, effort: str, out: Path) -> list[str | Path]:
    """Writes the samples and the config, and gives the command."""
    np.savez(FOLDER / "samples.npz", allow_pickle=False, **model.calibration)
    paths = {"model": str(model.path), "output": str(out), "calibration": {"data": "samples.npz"}}
    (FOLDER / "job.yaml").write_text(json.dumps(paths | {"effort": effort} | SCHEMES[scheme]))
    return [BINARY, "run", FOLDER / "job.yaml", "--quiet"]


def quantized(model: Model, scheme: str, effort: str) -> Path:
    out = FOLDER / f"ours{model.path.suffix}"
    subprocess.run(job(model, scheme, effort, out), check=True)
    return out


def timings(path: Path, sample: Arrays) -> dict:
    np.savez(FOLDER / "sample.npz", allow_pickle=False, **sample)
    command = [BINARY, "bench", path, "--data", FOLDER / "sample.npz", "--json"]
    return json.loads(subprocess.check_output(command))
