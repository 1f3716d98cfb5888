"""Text files as samples: they give what the `tokenizers` package's arrays do."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper
from tokenizers import Tokenizer

import tflite_models
import tiny_checkpoints as tiny
from tiny_tokenizers import save_word_pieces, some_sentences
from tiny_transformers import transformer

BERT = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
TEXTS = [*some_sentences(9), '"Quoted", he said; na\xefve']
TOKENIZER = "--set=text.tokenizer=tokenizer.json"


def arrays_of(tokenizer, texts, length, names=BERT, **padding):
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, **padding)
    rows = tokenizer.encode_batch(texts)
    return {name: np.array([getattr(row, part) for row in rows]) for name, part in names.items()}


def windows_of(tokenizer, text, length=256, count=64):
    ids, start = tokenizer.encode(text, add_special_tokens=False).ids, tokenizer.encode("").ids
    step = length - len(start)
    firsts = np.linspace(0, len(ids) - step, min(count, len(ids) // step)).astype(int)
    return np.array([start + ids[first : first + step] for first in firsts])


def save_echo(path, names=BERT, shape=("batch", "tokens"), extra=()):
    """A model whose outputs are its inputs."""
    values = [(name, TensorProto.INT32, shape) for name in names] + list(extra)
    graph = helper.make_graph(
        [helper.make_node("Identity", [name], [f"{name}.out"]) for name, *_ in values],
        "echo",
        [helper.make_tensor_value_info(*value) for value in values],
        [helper.make_tensor_value_info(f"{name}.out", *rest) for name, *rest in values],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)


@pytest.fixture
def tokenizer(tmp_path):
    save_echo(tmp_path / "echo.onnx")
    return save_word_pieces(tmp_path / "tokenizer.json")


@pytest.fixture
def fed(quantize, tmp_path, tokenizer):
    """What the model gets from some data, or with `expect` the error."""

    def run(data, *settings, expect=0, model="echo.onnx"):
        flags = TOKENIZER, "--output=fed.npz", *(f"--set={each}" for each in settings)
        done = quantize("infer", model, "--data", data, *flags, cwd=tmp_path, expect=expect)
        if expect:
            return done.stderr
        with np.load(tmp_path / "fed.npz") as arrays:
            return {name.removesuffix(".out"): array for name, array in arrays.items()}

    return run


def table(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


LABELLED = [(text, index % 3) for index, text in enumerate(TEXTS)]
FILES = {
    "a.txt": "\n".join(TEXTS),
    "blank-lines.TXT": "\n \n" + "\n\t\n".join(TEXTS) + "\n\n",
    "windows.txt": "\ufeff" + "\r\n".join(TEXTS) + "\r\n",
    "mac.txt": "\r".join(TEXTS),
    "wiki.test.raw": "\n".join(TEXTS),
    "wrapped.md": "\r\n\r\n".join(text.replace(" ", "\r\n") for text in TEXTS),
    "a.jsonl": "\ufeff\n" + json_lines({"id": 10**30, "text": text} for text in [*TEXTS, "", None]),
    "strings.ndjson": json_lines(TEXTS),
    "a.csv": "\ufeff" + table([("label", "Text"), *(row[::-1] for row in LABELLED)]),
    "titled.csv": "sep=;\nReviews\n\n" + table([("text", "label"), *LABELLED], delimiter=";"),
    "no-headings.csv": table((index, *row) for index, row in enumerate(LABELLED)),
    "other-headings.csv": table([("review", "stars"), *LABELLED], delimiter=";"),
    "one-column.csv": table([["text"], *([text] for text in TEXTS)]),
    "quoted.tsv": table([("sentence", "label"), *LABELLED], delimiter="\t"),
    "unquoted.tsv": "".join(f"{text}\t{label}\n" for text, label in LABELLED),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_ids_mask_and_types(fed, tmp_path, tokenizer, name):
    (tmp_path / name).write_bytes(FILES[name].encode())
    np.testing.assert_equal(fed(name, "text.length=14"), arrays_of(tokenizer, TEXTS, 14))


def test_a_folder_is_read_in_name_order(fed, tmp_path, tokenizer):
    (tmp_path / "texts/b").mkdir(parents=True)
    (tmp_path / "texts/a.jsonl").write_text(json_lines(TEXTS[:3]))
    (tmp_path / "texts/b/c.txt").write_text("\n".join(TEXTS[3:]))
    for stray in ".hidden.txt", "empty.md", "logo.png":
        (tmp_path / "texts" / stray).write_text("" if stray == "empty.md" else "stray")
    np.testing.assert_equal(fed("texts"), arrays_of(tokenizer, TEXTS, 128))


@pytest.mark.parametrize("length", [8, 9, 21])
def test_two_fields_are_a_pair(fed, tmp_path, tokenizer, length):
    pairs = list(zip(some_sentences(40), some_sentences(40, seed=1), strict=True))
    (tmp_path / "a.jsonl").write_text(json_lines({"q": q, "a": a} for q, a in pairs))
    (tmp_path / "a.csv").write_text(table(pair[::-1] for pair in pairs))
    for name, field in ("a.jsonl", "q, a"), ("a.csv", "2,1"):
        got = fed(name, f"text.field={field}", f"text.length={length}")
        np.testing.assert_equal(got, arrays_of(tokenizer, pairs, length))


def test_fixed_shapes_positions_and_the_tokenizers_padding(fed, tmp_path, tokenizer):
    want = arrays_of(tokenizer, TEXTS, 16, direction="left", pad_id=7, pad_type_id=1)
    want["position_ids"] = np.maximum(want["attention_mask"].cumsum(1) - 1, 0)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    save_echo(tmp_path / "echo.onnx", want, (2, 16))
    (tmp_path / "a.txt").write_text(FILES["a.txt"])
    np.testing.assert_equal(fed("a.txt"), want)
    assert "the model takes 16 tokens" in fed("a.txt", "text.length=8", expect=2)


def test_a_cache_is_empty_and_other_inputs_are_constants(fed, tmp_path, tokenizer):
    cache = "past_key_values.0.key", TensorProto.FLOAT, ["batch", 2, "past", 4]
    save_echo(tmp_path / "echo.onnx", ["ids"], extra=[cache, ("heat", TensorProto.FLOAT, [1])])
    (tmp_path / "a.txt").write_text(TEXTS[0])
    assert "not 'heat' [1]; set it in calibration.constants" in fed("a.txt", expect=2)
    got = fed("a.txt", "calibration.constants.heat=2")
    assert got["ids"].tolist() == [tokenizer.encode(TEXTS[0]).ids]
    assert got[cache[0]].shape == (1, 2, 0, 4)


def written(quantize, folder, model, data, *flags, output="q.onnx"):
    quantize("run", model, "--data", data, "--output", output, *flags, cwd=folder)
    return (folder / output).read_bytes()


@pytest.mark.parametrize("inverted", [False, True])
def test_a_mask_is_known_by_what_it_does(quantize, tmp_path, tokenizer, inverted):
    onnx.save(transformer(width=32, inverted=inverted), tmp_path / "m.onnx")
    arrays = arrays_of(tokenizer, TEXTS, 12, {"ids": "ids", "flags": "attention_mask"})
    np.savez(tmp_path / "a.npz", ids=arrays["ids"], flags=arrays["flags"] ^ inverted)
    (tmp_path / "a.txt").write_text(FILES["a.txt"])
    got = written(quantize, tmp_path, "m.onnx", "a.txt", TOKENIZER, "--set=text.length=12")
    assert got == written(quantize, tmp_path, "m.onnx", "a.npz")


def test_a_tflite_model(quantize, tmp_path, tokenizer):
    model, rng = tflite_models.Model(), np.random.default_rng(0)
    ids, words = model.input([1, 10], np.int32), model.tensor([1, 10, 8])
    model.op("GATHER", [model.constant(rng.normal(size=(200, 8)), np.float32), ids], [words])
    weights, result = model.constant(rng.normal(size=(4, 80)), np.float32), model.tensor([1, 4])
    model.op("FULLY_CONNECTED", [words, weights, -1], [result], "FullyConnected")
    model.save(tmp_path / "m.tflite", result)
    np.save(tmp_path / "a.npy", arrays_of(tokenizer, TEXTS, 10)["input_ids"])
    (tmp_path / "a.txt").write_text(FILES["a.txt"])
    got = written(quantize, tmp_path, "m.tflite", "a.txt", TOKENIZER, output="q.tflite")
    assert got == written(quantize, tmp_path, "m.tflite", "a.npy", output="q.tflite")


@pytest.mark.parametrize("splitting", ["smollm", "pieces"])
def test_a_checkpoint_takes_windows_of_all_the_text(quantize, tmp_path, splitting):
    tiny.save(tmp_path / "float", splitting=splitting)
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.md").write_text(tiny.TEXT * 5, "utf-8-sig", newline="\r\n")
    (tmp_path / "texts/b.jsonl").write_text(json_lines({"text": text} for text in TEXTS))
    tokenizer = Tokenizer.from_file(str(tmp_path / "float/tokenizer.json"))
    np.save(tmp_path / "a.npy", windows_of(tokenizer, "\n\n".join([tiny.TEXT * 5, *TEXTS]), 24, 9))
    flags = "--set=text.length=24", "--set=calibration.samples=9"
    got = written(quantize, tmp_path, "float", "texts", *flags, output="q.gguf")
    assert got == written(quantize, tmp_path, "float", "a.npy", output="q.gguf")


def test_an_exported_language_model_takes_windows_too(quantize, tmp_path):
    onnx.save(transformer(width=32, head="tied"), tmp_path / "m.onnx")
    save_word_pieces(tmp_path / "tokenizer.json", post_processor=None)
    ids = windows_of(Tokenizer.from_file(str(tmp_path / "tokenizer.json")), tiny.TEXT * 20)
    np.savez(tmp_path / "a.npz", ids=ids, flags=np.ones_like(ids))
    (tmp_path / "a.txt").write_text(tiny.TEXT * 20)
    got = written(quantize, tmp_path, "m.onnx", "a.txt", TOKENIZER)
    assert got == written(quantize, tmp_path, "m.onnx", "a.npz")


@pytest.mark.parametrize("head", ["class", "tied"])
def test_a_sample_that_fails_is_named_by_file_and_line(quantize, tmp_path, head):
    onnx.save(transformer(width=32, head=head), tmp_path / "m.onnx")
    model = {"type": "WordLevel", "vocab": {"a": 1, "b": 999}}
    save_word_pieces(tmp_path / "tokenizer.json", model=model, post_processor=None)
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/1.txt").write_text("a a a a\n" * 5)
    (tmp_path / "texts/2.txt").write_text("a a a a\n\n" * 3 + "a b a a\na a a a")
    job = "m.onnx", "--data=texts", "--output=q.onnx", TOKENIZER, "--set=text.length=4"
    assert "texts/2.txt, line 7" in quantize("run", *job, cwd=tmp_path, expect=2).stderr


def test_labels_come_from_a_field_or_a_file_and_a_limit_spreads(quantize, tmp_path, tokenizer):
    onnx.save(transformer(width=32), tmp_path / "m.onnx")
    texts = some_sentences(60)
    arrays = arrays_of(tokenizer, texts, 12, {"ids": "ids", "flags": "attention_mask"})
    np.savez(tmp_path / "third.npz", **{name: rows[::3] for name, rows in arrays.items()})
    np.savez(tmp_path / "a.npz", **arrays)
    quantize("infer", "m.onnx", "--data=a.npz", "--output=y.npz", cwd=tmp_path)
    (scores,) = np.load(tmp_path / "y.npz").values()
    labels = ((scores.argmax(1) + (np.arange(60) < 6)) % 10).tolist()
    rows = list(zip(texts, labels, strict=True))
    (tmp_path / "a.csv").write_text(table([("text", "y"), *rows]))
    (tmp_path / "a.jsonl").write_text(json_lines({"text": text, "y": y} for text, y in rows))
    (tmp_path / "a.txt").write_text("\n".join(texts))
    (tmp_path / "y.csv").write_text(table([label] for label in labels))
    want = written(quantize, tmp_path, "m.onnx", "third.npz")
    for data, name in ("a.csv", "y"), ("a.jsonl", "y"), ("a.txt", "y.csv"):
        keys = f"check.data={data}", f"check.labels={name}", "report.json=r.json"
        flags = [f"--set={key}" for key in (*keys, "text.length=12", "calibration.samples=20")]
        assert written(quantize, tmp_path, "m.onnx", data, TOKENIZER, *flags) == want
        assert json.loads((tmp_path / "r.json").read_text())["accuracy"]["float"] == 0.9


@pytest.mark.parametrize(
    ("name", "content", "setting", "message"),
    [
        ("a.txt", b"one\r\ntwo\r\nna\xefve", None, "a.txt: line 3: the byte 0xEF is not UTF-8"),
        ("a.txt", "one".encode("utf-16"), None, "a.txt: it is UTF-16; save it as UTF-8"),
        ("a.raw", b"\n\0\1", None, "a.raw: line 2: the byte 0x00"),
        ("a.txt", b" \n", None, "a.txt: it has no text"),
        ("a.txt", b"one", "text.length=2", "leaves no room beside the 2 special tokens"),
        ("a.txt", b"one", "text.tokenizer=a.txt", "a.txt: line 1:"),
        ("a.jsonl", b'"one"\n\n{"text": "tw', None, "a.jsonl: line 3: premature end of input"),
        ("a.jsonl", b'{"q": "one", "n": 1, "a": ""}', None, "set text.field to one of 'q', 'a'"),
        ("a.jsonl", b'{"text": 1}', None, "line 1: it has no text in a field 'text'"),
        ("a.jsonl", b'{"messages": []}', None, "pass chats to ptq.run"),
        ("a.csv", b"a,b\none,two", "text.field=c", "a.csv: line 1: no column has the heading 'c'"),
    ],
)
def test_bad_text_says_where_and_why(fed, tmp_path, name, content, setting, message):
    (tmp_path / name).write_bytes(content)
    assert message in fed(name, *filter(None, [setting]), expect=2)


def test_too_much_text_is_refused_unread(fed, tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(1 << 34)
    assert "more than 64 MiB of text" in fed("a.txt", expect=2)


def test_init_finds_the_tokenizer_and_the_job_guards_and_caches_it(quantize, tmp_path, tokenizer):
    (tmp_path / "onnx").mkdir()
    onnx.save(transformer(width=32), tmp_path / "onnx/m.onnx")
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.md").write_text(FILES["wrapped.md"])
    bare = "run", "onnx/m.onnx", "--data=texts", "--output=q.onnx"
    assert "set text.tokenizer" in quantize(*bare, cwd=tmp_path, expect=2).stderr

    config = quantize("init", "onnx/m.onnx", cwd=tmp_path).stdout
    (tmp_path / "job.yaml").write_text(config)
    job = "run", "job.yaml", "--data=texts", "--cache=cache"
    results = []
    for changes in {}, {"post_processor": None}:
        save_word_pieces(tmp_path / "tokenizer.json", **changes)
        quantize(*job, cwd=tmp_path)
        results.append((tmp_path / "out/m-int8.onnx").read_bytes())
    assert results[0] != results[1]
    for victim in "tokenizer.json", "texts/a.md":
        before = (tmp_path / victim).read_bytes()
        quantize(*job, f"--set=report.markdown={victim}", cwd=tmp_path, expect=2)
        assert (tmp_path / victim).read_bytes() == before


def real_model(name):
    path = Path(os.environ.get("PTQ_MODELS", ""), name).absolute()
    if not path.exists():
        pytest.skip(f"set PTQ_MODELS to a folder that holds {name}")
    return path


def test_minilm_on_a_folder_of_tables_and_prose(quantize, shared, tmp_path):
    model, folder = real_model("minilm/float.onnx"), shared / "data/text"
    try:
        path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    except OSError:
        pytest.skip("the hub does not give MiniLM's tokenizer")
    texts = []
    for file in sorted(folder.iterdir()):
        lines = [line for line in file.read_text("utf-8").split("\n") if line.strip()]
        if file.suffix == ".tsv":
            lines = [line.split("\t")[0] for line in lines[1:]]
        texts += [row[0] for row in csv.reader(lines)] if file.suffix == ".csv" else lines
    chosen = [texts[index * len(texts) // 24] for index in range(24)]
    np.savez(tmp_path / "a.npz", **arrays_of(Tokenizer.from_file(path), chosen, 128))
    flags = f"--set=text.tokenizer={path}", "--set=calibration.samples=24", "--set=effort=fast"
    got = written(quantize, tmp_path, model, folder, *flags)
    assert got == written(quantize, tmp_path, model, "a.npz", *flags)


def test_smollm2_on_a_text_file(quantize, shared, tmp_path):
    model = real_model("checkpoints/float")
    text = (shared / "data/text/wiki.valid.raw").read_text("utf-8")
    (tmp_path / "a.txt").write_text(text, "utf-8")
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    np.save(tmp_path / "a.npy", windows_of(tokenizer, text, 32, 3))
    flags = "--set=text.length=32", "--set=calibration.samples=3", "--set=effort=fast"
    got = written(quantize, tmp_path, model, "a.txt", *flags, output="q.gguf")
    assert got == written(quantize, tmp_path, model, "a.npy", *flags, output="q.gguf")
