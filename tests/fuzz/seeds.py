"""Writes the first inputs of the fuzz targets: seeds.py [--thorough] QUANTIZE FOLDER TARGET..."""

import argparse
import functools
import io
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/support"))

LARGEST_SEED = 1 << 15


def saved(save, *arguments, **named):
    """The bytes that `save` writes to the file that it is given first."""
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def quantized(run, model, *settings):
    output = run.scratch / "quantized.onnx"
    flags = [
        word for each in ("effort=fast", "weights.type=int8", *settings) for word in ("--set", each)
    ]
    command = [run.quantize, "run", model, "--data", run.scratch / "x.npy", "--output", output]
    subprocess.run([*command, "--threads", "1", *flags], check=True, capture_output=True)
    return output.read_bytes()


def node_cases():
    """ONNX's node tests, with all inputs but the first as constants that the fuzzer can change."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        graph = case.model.graph
        for value, array in list(zip(graph.input, case.data_sets[0][0], strict=True))[1:]:
            if isinstance(array, np.ndarray | np.generic):
                graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
                graph.input.remove(value)
        for opset in case.model.opset_import:
            opset.version = max(opset.version, 7)
        yield case.model.SerializeToString()


def onnx_models(run):
    from networks import Network, residual_classifier

    layers = Network(4, 32)
    hidden = layers("Softmax", layers("MatMul", "x", layers.normal(32, 16)))
    layers("LayerNormalization", hidden, layers.normal(16), layers.normal(16))
    schemes = ["activations.type=dynamic"], ["weights.type=int4", "activations.type=float"]
    path = run.scratch / "float.onnx"
    for network, variants in (residual_classifier(), [[]]), (layers, schemes):
        network.save(path)
        np.save(run.scratch / "x.npy", network.samples(2))
        yield path.read_bytes()
        yield from (quantized(run, path, *settings) for settings in variants)
    yield onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 11, "local": 1]>
        branches (float[2, 3] x, bool flag) => (float[2, 3] y) {
            y = If(flag) <
                then_branch = yes () => (float[2, 3] a) { a = local.twice(x) },
                else_branch = no () => (float[2, 3] b) { b = Softmax<axis = 0>(x) }>
        }
        <domain: "local", opset_import: ["": 11]>
        twice (value) => (sum) { sum = Add(value, value) }
    """).SerializeToString()
    yield onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        fused (float[1, 2, 2] x) => (float[1, 2, 2] y)
        <float[2, 2, 1] filter = {1, 2, 3, 4}, float[2, 3] all = {1, 2, 3, 4, 5, 6},
         int64 at = {0}> {
            a = com.microsoft.FusedConv<activation = "Clip",
                                        activation_params = [0.0, 6.0]>(x, filter)
            b, cache = com.microsoft.Attention<num_heads = 1>(a, all)
            c = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(cache, all)
            rows = SplitToSequence<axis = 1>(b)
            row = SequenceAt(rows, at)
            more = SequenceInsert(rows, row, at)
            y = ConcatFromSequence<axis = 1>(more)
        }
    """).SerializeToString()
    if run.thorough:
        yield from node_cases()


def tflite_models(run):
    import tflite_flow
    import tflite_integers
    import tflite_layers
    import tflite_mediapipe

    path = run.scratch / "model.tflite"
    for name in tflite_layers.CASES:
        tflite_layers.build(name, path)
        yield path.read_bytes()
    for name in tflite_integers.CASES:
        tflite_integers.build(name, path, copies=1)
        yield path.read_bytes()
    for make in tflite_flow.branches, tflite_flow.recurrence, *tflite_mediapipe.CASES.values():
        yield make().finish(path).read_bytes()


def models(run):
    return seeds_of(onnx_models, run) + seeds_of(tflite_models, run)


def tiny_outputs(run, name, schemes, **settings):
    """A checkpoint small enough for a seed, and then what each scheme makes of it."""
    import tiny_checkpoints

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
    folder = Path(tempfile.mkdtemp(dir=run.scratch))
    tiny_checkpoints.save(folder / "float", **sizes | settings)
    yield folder / "float"
    for scheme in schemes:
        job = tiny_checkpoints.save_job(folder, name, **scheme)
        subprocess.run([run.quantize, "run", job], check=True, capture_output=True)
        yield folder / name


def stock_folders(run):
    """The architectures that differ most from Llama, each with one narrow block."""
    import stock_checkpoints

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "vocab_size": 8, "intermediate_size": 4}
    sizes |= {"max_position_embeddings": 16, "head_dim": 8}
    tokenizer = {"model": {"vocab": {"a": 0, "b": 1}, "merges": []}}
    tokenizer["pre_tokenizer"] = {"type": "ByteLevel"}
    changes = {"gpt2": {"n_inner": 4}, "gemma 2": {"query_pre_attn_scalar": 8}}
    changes["gpt-oss"] = {"max_position_embeddings": 256}
    for name in "gpt2", "pythia", "gemma 2", "gpt-oss", "mixtral":
        folder = Path(tempfile.mkdtemp(dir=run.scratch)) / "float"
        stock_checkpoints.save(folder, name, "bfloat16", **sizes | changes.get(name, {}))
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        yield folder


def embedder_folders(run):
    import stock_embedders

    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "intermediate_size": 4}
    sizes |= {"max_position_embeddings": 16, "head_dim": 2, "num_attention_heads": 2}
    for name in "bert", "xlm-roberta reranker", "qwen3 reranker":
        folder = Path(tempfile.mkdtemp(dir=run.scratch)) / "float"
        stock_embedders.save(folder, name, **sizes)
        yield folder


def checkpoints(run):
    """The files of each, in the order that fuzz_checkpoint.c has."""
    import tiny_checkpoints

    names = "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"
    schemes = [{"weights": {"type": "int4", "symmetric": False}}]
    schemes += [{"weights": {"type": "int8"}, "activations": {"type": "dynamic"}}]
    schemes += [{"weights": {"type": "nvfp4"}, "activations": {"type": "dynamic"}}]
    schemes += [{"weights": {"type": "mxfp4"}, "kv_cache": "fp8"}]
    schemes += [{"weights": {"type": "fp8"}, "activations": {"type": "fp8"}}]
    folders = itertools.chain(
        tiny_outputs(run, "out", schemes, family="qwen2", vocab_size=32, splitting=None),
        tiny_outputs(run, "out", [], family="qwen3", hidden_size=4, splitting="pieces"),
        tiny_outputs(run, "out", [], hidden_size=4, **tiny_checkpoints.GRANITE_4),
        tiny_outputs(run, "out", [], hidden_size=4, splitting="llama-bpe"),
        stock_folders(run),
    )
    for folder in folders:
        files = [(folder / name).read_bytes() for name in names if (folder / name).exists()]
        yield b"<next file>".join(files)
    index = b'{"weight_map": {"model.norm.weight": "shard.safetensors"}}'
    yield b"<next file>".join([files[0], b"", b"", b"", files[1], index])
    yield b"<next file>" * 6 + b"---\r\nlicense: mit\r\nbase_model: [a/b, c]\r\n---\r\n# Model"
    for folder in embedder_folders(run):
        files = [(folder / name).read_bytes() for name in names[:3]] + [b""] * 4
        for path in *folder.glob("modules.json"), *folder.glob("1_*/config.json"):
            files.append(re.sub(rb"1_\w+", b"pooling", path.read_bytes()))
        yield b"<next file>".join(files)


def gguf_models(run):
    schemes = {}, {"weights": {"type": "int4", "symmetric": False}}
    for family in "llama", "qwen3", "granite":
        for path in tiny_outputs(run, "out.gguf", schemes, family=family):
            if path.is_file():
                yield path.read_bytes()
    *_, path = tiny_outputs(run, "out.gguf", [{}], splitting="pieces")
    yield path.read_bytes()
    yield path.read_bytes().replace(b"llama", b"other")
    for folder in itertools.chain(stock_folders(run), embedder_folders(run)):
        path = folder.with_name("out.gguf")
        command = [
            run.quantize,
            "run",
            folder,
            "--type=Q8_0",
            "--set=effort=fast",
            "--output",
            path,
        ]
        subprocess.run(command, check=True, capture_output=True)
        yield path.read_bytes()


def importance_matrices(run):
    import tiny_checkpoints

    (model,) = tiny_outputs(run, "", [])
    text, matrix = model.with_name("text.txt"), model.with_name("imatrix.gguf")
    text.write_text(tiny_checkpoints.TEXT)
    command = [run.quantize, "calibrate", tiny_checkpoints.save_job(model.parent, "out.gguf")]
    subprocess.run([*command, "--data", text, "--output", matrix], check=True, capture_output=True)
    yield matrix.read_bytes()
    entry = np.int32(8).tobytes() + b"a.weight" + np.int32([3, 4]).tobytes()
    yield np.int32(2).tobytes() + (entry + np.float32([1, 2, 0, 4]).tobytes()) * 2 + bytes(8)


def arrays(_):
    values = np.arange(24).reshape(4, 2, 3)
    for kind in "<f4", ">f8", "<f2", "u1", ">i2", "<i8", "?":
        yield saved(np.save, values.astype(kind))
    yield saved(np.save, np.asfortranarray(values))
    for save in np.savez, np.savez_compressed:
        yield saved(save, x=np.float32(values), y=np.asfortranarray(values), labels=np.arange(4))


def images(_):
    from PIL import Image

    image = Image.fromarray(np.arange(12 * 10 * 3).reshape(12, 10, 3).astype(np.uint8))
    exif = Image.Exif()
    exif[0x112] = 6
    for mode in "RGB", "L", "CMYK":
        yield saved(image.convert(mode).save, "JPEG", exif=exif, progressive=mode == "L")
    for mode in "RGBA", "P", "1":
        yield saved(image.convert(mode).save, "PNG", exif=exif)
    yield exif.tobytes().removeprefix(b"Exif\0\0")


def sounds(_):
    import soundfile

    wave = np.sin(np.arange(900) / 7).reshape(-1, 3) / 2
    for container, depth, rate, channels in [
        ("WAV", "PCM_16", 16000, 1),
        ("WAV", "FLOAT", 44100, 2),
        ("WAV", "IMA_ADPCM", 8000, 1),
        ("WAVEX", "PCM_24", 8000, 3),
        ("RF64", "ULAW", 8000, 1),
        ("FLAC", "PCM_16", 22050, 2),
    ]:
        yield saved(soundfile.write, wave[:, :channels], rate, depth, format=container)
    yield b"ID3\4\0\0\0\0\0\2\0\0" + saved(soundfile.write, wave, 8000, format="FLAC")


def labels(_):
    yield b"3\n1\n4\n"
    yield b"file,label\r\na.png,1\r\ncats/b.jpg,0\r\n"
    yield '\ufeffLabels of the set\n\nid;"label";file\n1;2.0;"a;""b"".npy"\n;;\n'.encode()


def annotations(_):
    yield b"0 0.5 0.5 0.2 0.4\r\n\r\n12.0\t.1 .1 .9 .1 .5 1e-1"
    yield b"""{"images": [{"id": 7, "file_name": "a\\\\b.jpg", "width": 8, "height": 6},
    {"id": "x", "file_name": "c.png"}], "categories": [{"id": 9}, {"id": 2}],
    "annotations": [{"image_id": 7, "category_id": 9, "bbox": [1, 2.5, 3, 2], "iscrowd": 1},
    {"image_id": "x", "category_id": 2, "bbox": [0, 0, 4, 4], "iscrowd": false}]}"""


def detectors(_):
    rows = np.float32([[1, 1, 6, 6, 0.9, 1], [0, 2, 5, 7, 0.8, 0], [1, 1, 6, 5, 0.7, 1]])
    for words in b"", b"x1 y1 x2 y2 score class", b"cx,cy,w,h,logits:1,background":
        yield bytes([6]) + words.ljust(47, b"\0") + rows.tobytes()


def configs(_):
    yield b"""
matrix: {model: [a.onnx, b/], weights: {type: [int8, int4]}, kind: {x: {}, y: {effort: fast}}}
output: out/{model}-{weights.type}-{kind}
"""
    yield b"""
target: [onnxruntime, qnn]
matrix: {kind: {x: {}, y: {target: "gguf, compressed-tensors"}}}
output: out/{kind}.gguf
report: {json: "{target}/{kind}.json", html: page.html, junit: all.xml}
"""
    yield from (path.read_bytes() for path in sorted(ROOT.glob("configs/*.yaml")))
    yield b"""
audio: {rate: 16e3, length: 576, hop: 512}
calibration: {constants: {sr: 16000, sizes: [1, 0.5], cached: false}}
images: {resize: [40, 30], crop: 24, mean: "(1, 2.5, 3)", std: [0.5]}
weights: &small {type: int4, granularity: block, block_size: "32"}
rules:
  - &first {match: {name: "/fc/*", op: Gemm}, weights: *small}
  - {<<: [*first], activations: {type: FLOAT, symmetric: ~}}
"""


def statistics(_):
    yield from (path.read_bytes() for path in sorted(ROOT.glob("tests/data/*/*.stats")))


def tokenizers(_):
    from tiny_tokenizers import some_tokenizer

    yield from (some_tokenizer(seed).encode() for seed in range(60))


def texts_to_encode(_):
    """A tokenizer, a zero byte, and a text."""
    from tiny_tokenizers import some_text, some_tokenizer

    for seed in range(60):
        yield f"{some_tokenizer(seed)}\0{some_text(random.Random(seed), 80)}".encode()


def text_files(_):
    yield "\ufeffOne line.\r\n\r\n# Na\xefve\rtwo\nlines".encode()
    yield b'{"text": "a\\u0000b", "b": "c", "label": 1}\n\n"bare"\n{"text": null}\n'
    yield b'text,b,label\n"one, ""two""\nthree",x,1\nfour,y,0\n'
    yield b'a "b\tc\t1\n"d" e\tf\t0\n'
    yield b"words;score\nsome;0,5\n"


def quantized_types(_):
    yield b"!quant.uniform<u8:f32, 0.05:128>"
    yield b"!quant.uniform<i8<-127:127>:f32:1, {2.0e-3, 0.5:1}>"
    yield b"!quant.uniform<i4:f16:{0:1, 1:2}, {{1.0, 2.0:1}, {3.0:-2, 4.0}}>"


def commands(_):
    yield b"python3 score.py --labels 'my labels.csv'"
    yield rb""" a\ b "c \" \d" ""\\ """


MAKERS = {
    "annotations": annotations,
    "arrays": arrays,
    "audio": sounds,
    "checkpoint": checkpoints,
    "config": configs,
    "detector": detectors,
    "encoder": texts_to_encode,
    "gguf": gguf_models,
    "image": images,
    "imatrix": importance_matrices,
    "job": models,
    "labels": labels,
    "onnx": onnx_models,
    "qtype": quantized_types,
    "run": models,
    "statistics": statistics,
    "text": text_files,
    "tflite": tflite_models,
    "tokenizer": tokenizers,
    "words": commands,
}


class Run:
    """The command's arguments, and `scratch`, a folder to work in."""


@functools.cache
def seeds_of(maker, run):
    return [seed for seed in maker(run) if len(seed) <= LARGEST_SEED]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thorough", action="store_true", help="add seeds that are slow to make")
    parser.add_argument("quantize", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="+", choices=MAKERS)
    run = parser.parse_args(namespace=Run())
    with tempfile.TemporaryDirectory() as scratch:
        run.scratch = Path(scratch)
        for target in run.targets:
            (run.folder / target).mkdir(parents=True, exist_ok=True)
            for number, seed in enumerate(seeds_of(MAKERS[target], run)):
                (run.folder / target / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
