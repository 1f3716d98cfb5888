"""llama.cpp's programs and its gguf package."""

import contextlib
import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

CONDA_PROGRAMS = Path(__file__).parents[2] / ".venv/conda/bin"


def command_for(program, *arguments):
    name = f"llama-{program}"
    path = shutil.which(name, path=CONDA_PROGRAMS) or shutil.which(name)
    if not path:
        pytest.skip("no llama.cpp; put it on the PATH, or run scripts/setup --llama")
    return [path, *map(str, arguments)]


def llama_cpp(program, *arguments):
    command = command_for(program, *arguments)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def embedding_server(model, ranks=False):
    """Gives a function that posts to it. llama-embedding may exit before it has printed all."""

    def post(route, **body):
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(address)
            connection.request("POST", route, json.dumps(body))
            return json.load(connection.getresponse())

    def is_ready():
        with contextlib.suppress(FileNotFoundError, ConnectionError):
            return "tokens" in post("/tokenize", content="a")

    with tempfile.TemporaryDirectory() as folder:
        address, log = f"{folder}/llama.sock", Path(folder, "log")
        mode = "--reranking" if ranks else "--embedding"
        options = mode, "-t", 1, "-np", 1, "-fa", "off", "--no-warmup", "--fit", "off"
        command = command_for("server", "-m", model, "--host", address, *options)
        with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
            try:
                while not is_ready():
                    assert server.poll() is None, log.read_text(errors="replace")
                    time.sleep(0.02)
                yield post
            finally:
                server.kill()


def decoded_by_gguf(path):
    """Each tensor's type and values."""
    import gguf

    tensors = gguf.GGUFReader(path).tensors
    return {t.name: (t.tensor_type.name, gguf.dequantize(t.data, t.tensor_type)) for t in tensors}


def llama_cpp_predictions(model, text, length):
    """Log-probabilities over the second half of the text's first window."""
    saved = text.with_suffix(".kld")
    window = "-f", text, "-c", length, "--chunks", 1, "--no-escape"
    llama_cpp("perplexity", "-m", model, *window, "-t", 1, "--kl-divergence-base", saved)
    row = np.dtype([("scale", "f4"), ("least", "f4"), ("codes", "u2", 352)])
    rows = np.fromfile(saved, row, offset=20 + 4 * length)
    return rows["codes"] * rows["scale"][:, None] + rows["least"][:, None]


def types_of(path):
    import gguf

    reader = gguf.GGUFReader(path)
    types = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    return types | {"file": reader.fields["general.file_type"].contents()}
