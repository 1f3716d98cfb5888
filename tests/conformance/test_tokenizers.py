"""Our tokenizer gives the ids that the `tokenizers` package does."""

import json
import os
import random

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ptq
import tiny_checkpoints as tiny
from tiny_tokenizers import save_word_pieces, some_text, some_tokenizer

SEEDS = int(os.environ.get("PTQ_TOKENIZER_SEEDS", 400))


def assert_same_ids(path, texts, note=None):
    theirs = Tokenizer.from_file(str(path))
    theirs.no_padding()
    theirs.no_truncation()
    with ptq.Tokenizer(path) as ours:
        for index, text in enumerate(texts):
            special = bool(index % 2)
            want = theirs.encode(text, add_special_tokens=special).ids
            got = ours.encode(text, special_tokens=special).tolist()
            assert got == want, (note, ascii(text[:300]))


def some_texts(seed, count):
    rng = random.Random(seed)
    return [some_text(rng) for _ in range(count)]


@pytest.mark.parametrize("part", range(4))
def test_random_tokenizers(tmp_path, part):
    for seed in range(part, SEEDS, 4):
        (tmp_path / "tokenizer.json").write_text(some_tokenizer(seed), "utf-8")
        assert_same_ids(tmp_path / "tokenizer.json", some_texts(seed, 30), seed)


@pytest.mark.parametrize("splitting", ["gpt2", "smollm", *tiny.PATTERNS, "pieces"])
def test_trained_tokenizers_of_each_language_model(tmp_path, splitting):
    tokenizer = tiny.piece_tokenizer() if splitting == "pieces" else tiny.byte_tokenizer(splitting)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(tmp_path / "tokenizer.json", [*some_texts(0, 300), tiny.TEXT * 50])


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-multilingual-cased",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "FacebookAI/xlm-roberta-base",
        "google-t5/t5-small",
    ],
)
def test_published_tokenizers(shared, name):
    try:
        path = hf_hub_download(name, "tokenizer.json")
    except OSError:
        pytest.skip(f"the hub does not give {name}")
    prose = (shared / "data/text/wiki.valid.raw").read_text("utf-8")[:100_000]
    assert_same_ids(path, [*some_texts(0, 1000), prose])


def split_by(expression):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": expression}}}


DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"normalizer": {"type": "Rot13"}}, "the normalizer 'Rot13' is not supported"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "the pre_tokenizer 'UnicodeScripts'"),
        ({"post_processor": {"type": "Other"}}, "the post_processor 'Other'"),
        ({"model": {"type": "Morfessor"}}, "the model 'Morfessor'"),
        ({"model": {"type": "BPE", "dropout": 0.1}}, "model BPE: dropout"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a b"]}}, "merge 0: its tokens are not all"),
        ({"model": {"vocab": {"a" * 5000: 0}}}, "more than 4096 bytes"),
        ({"model": None}, "no model with a vocab"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}}, "is damaged"),
        ({"normalizer": {"type": "Sequence", "normalizers": [DOUBLING] * 99}}, "than 64 steps"),
        (split_by(r"[a-z&&[^b]]"), "Split: its pattern is not supported at '&&"),
        (split_by(r"\d{1,3}+"), "not supported at '{1,3}+'"),
        (split_by(r"(a"), "missing closing parenthesis"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(tmp_path, changes, message):
    save_word_pieces(tmp_path / "tokenizer.json", **changes)
    with pytest.raises(ptq.ModelError) as refusal:
        ptq.Tokenizer(tmp_path)
    assert f"{tmp_path}/tokenizer.json: " in str(refusal.value)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"normalizer": {"type": "Sequence", "normalizers": [DOUBLING] * 50}}, "times as long"),
        (split_by(r"(a|aa)+$"), "too many steps"),
        ({"model": {"vocab": {"b": 0}}}, r"no token for the text at U\+0061"),
    ],
)
def test_text_that_a_tokenizer_cannot_take(tmp_path, changes, message):
    save_word_pieces(tmp_path / "tokenizer.json", **changes)
    with pytest.raises(ptq.Error, match=message):
        ptq.Tokenizer(tmp_path).encode("a" * 99 + "!")


def test_a_file_that_an_editor_saved(tmp_path):
    path = tmp_path / "tokenizer.json"
    want = save_word_pieces(path).encode(tiny.TEXT).ids
    text = json.dumps(json.loads(path.read_text()), indent=1)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert ptq.Tokenizer(path).encode(tiny.TEXT).tolist() == want
