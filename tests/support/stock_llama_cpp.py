"""llama.cpp's programs and its gguf package."""

import shutil
import subprocess
from pathlib import Path

import pytest

CONDA_PROGRAMS = Path(__file__).parents[2] / ".venv/conda/bin"


def llama_cpp(program, *arguments):
    name = f"llama-{program}"
    path = shutil.which(name, path=CONDA_PROGRAMS) or shutil.which(name)
    if not path:
        pytest.skip("no llama.cpp; put it on the PATH, or run scripts/setup --llama")
    command = [path, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def decoded_by_gguf(path):
    """Each tensor's type and values."""
    import gguf

    tensors = gguf.GGUFReader(path).tensors
    return {t.name: (t.tensor_type.name, gguf.dequantize(t.data, t.tensor_type)) for t in tensors}
