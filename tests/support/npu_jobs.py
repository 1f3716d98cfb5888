"""Small TFLite models, quantized for a microcontroller's targets."""

import json

import numpy as np

from tflite_models import load, random_inputs, run_litert

SAMPLES = 8


def save_samples(model, path):
    feeds = [random_inputs(model, seed) for seed in range(SAMPLES)]
    np.savez(path, **{name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]})
    return feeds


def run_job(quantize, folder, *settings, command="run", expect=0):
    """On m.tflite and d.npz, to q.tflite. Gives the JSON report, with the process as `done`."""
    settings = ("report.json=r.json", "check.data=d.npz", "effort=fast", *settings)
    flags = [word for setting in settings for word in ("--set", setting)]
    paths = ("m.tflite", "--data=d.npz", "--output=q.tflite", "--threads=1")
    done = quantize(command, *paths, *flags, cwd=folder, expect=expect)
    return json.loads((folder / "r.json").read_text()) | {"done": done}


def run_on_codes(path, feed, target):
    """Real outputs of a file with an integer interface, from real inputs."""
    graph = load(path).subgraphs[0]
    tensors = {
        graph.tensors[i].name.decode(): graph.tensors[i] for i in (*graph.inputs, *graph.outputs)
    }
    types = {name: array.dtype for name, array in random_inputs(path).items()}

    def encode(name, values):
        given, codes = tensors[name].quantization, np.iinfo(types[name])
        if given:
            values = np.rint(values / given.scale[0]) + given.zeroPoint[0]
        return values.clip(codes.min, codes.max).astype(types[name])

    def decode(name, codes):
        given = tensors[name].quantization
        return (np.float64(codes) - given.zeroPoint[0]) * given.scale[0] if given else codes

    results = run_litert(path, {name: encode(name, feed[name]) for name in feed}, target)
    return {name: decode(name, codes) for name, codes in results.items()}
