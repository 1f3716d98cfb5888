"""Small jobs that between them take most paths of the library."""

import json
import os

import numpy as np
import onnx
import soundfile
from PIL import Image

import tflite_layers
from networks import Network, session
from sound_models import STREAM, save_detector
from tiny_transformers import sentences, transformer


def classifier():
    net = Network(3, 4, 4)
    stem = net("Relu", net.batch_norm(net.conv("x", 3, 4, name="stem"), 4))
    joined = net("Add", net.conv(stem, 4, 4, group=4), stem)
    flat = net("Flatten", net("GlobalAveragePool", joined))
    net("Gemm", flat, net.normal(3, 4), net.normal(3), transB=1, name="fc")
    return net


def classify(folder, x):
    return session(folder / "net.onnx").run(None, {"x": x.astype(np.float32)})[0].argmax(1)


def save_inputs(folder, count):
    random = np.random.default_rng(0)
    classifier().save(folder / "net.onnx")
    external = {"save_as_external_data": True, "location": "net.data", "size_threshold": 100}
    onnx.save(onnx.load(folder / "net.onnx"), folder / "split.onnx", **external)
    x = classifier().samples(count)
    np.savez_compressed(folder / "net.npz", x=x, labels=classify(folder, x))
    tflite_layers.build("classifier", folder / "net.tflite")
    np.save(folder / "net.npy", random.normal(size=(count, *tflite_layers.IMAGE[1:])))
    onnx.save(transformer(width=32), folder / "text.onnx")
    np.savez(folder / "text.npz", **sentences(0, count))
    save_detector(folder / "vad.onnx")
    (folder / "speech").mkdir()
    for name in "a.wav", "b.flac":
        soundfile.write(folder / "speech" / name, random.uniform(-1, 1, (128 * count, 2)), 8000)
    (folder / "photos/more").mkdir(parents=True)
    names = [f"more/{n}.jpg" if n % 2 else f"{n}.png" for n in range(count)]
    for name in names:
        Image.fromarray(random.integers(0, 256, (6, 5, 3), "u1")).save(folder / "photos" / name)
    (usual,) = classify(folder, np.full((1, 3, 4, 4), 0.5))
    (folder / "labels.csv").write_text("".join(f"{name},{usual}\n" for name in names))


def job(model, data, effort, **settings):
    paths = {"model": model, "calibration": {"data": data}}
    return paths | {"effort": effort, "weights": {"type": "int8"}} | settings


INT4 = {"weights": {"type": "int4", "granularity": "block"}, "activations": {"type": "float"}}
JOBS = {
    "onnx-fast": job(
        "split.onnx",
        "net.npz",
        "fast",
        rules=[{"match": {"name": "fc"}, "weights": {"granularity": "tensor"}}],
        check={"labels": "labels"},
        report={"json": "out/report.json", "junit": "out/junit.xml"},
    ),
    "onnx-standard": job("net.onnx", "net.npz", "standard"),
    "onnx-auto": job("net.onnx", "net.npz", "fast", weights={}, check={"require": {"sqnr_db": 46}}),
    "tflite-budget": job(
        "net.tflite", "net.npy", "fast", weights={}, budget={"bits_per_weight": 12}
    ),
    "tflite-fast": job("net.tflite", "net.npy", "fast", interface="integer"),
    "tflite-standard": job("net.tflite", "net.npy", "standard"),
    "images": job(
        "net.onnx", "photos", "fast", images={"divide": 255}, check={"labels": "labels.csv"}
    ),
    "sound": job(
        "vad.onnx",
        "speech",
        "fast",
        calibration={"data": "speech"} | STREAM,
        audio={"rate": 16000},
    ),
    "text-int8": job("text.onnx", "text.npz", "standard"),
    "text-int4": job("text.onnx", "text.npz", "standard", **INT4),
}


def save_jobs(folder, samples):
    """Gives each job's config and output, by its name."""
    save_inputs(folder, samples)
    paths = {}
    for name, settings in JOBS.items():
        output = f"out/{name}{os.path.splitext(settings['model'])[1]}"
        (folder / f"{name}.yaml").write_text(json.dumps(settings | {"output": output}))
        paths[name] = folder / f"{name}.yaml", folder / output
    return paths
