"""Text and chats as samples."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

import ptq
import tiny_checkpoints as tiny
from tiny_tokenizers import save_word_pieces, some_sentences
from tiny_transformers import transformer

CHAT = [{"role": "user", "content": "How far is it?"}, {"role": "assistant", "content": tiny.TEXT}]


def test_windows_cover_the_text_and_start_as_the_tokenizer_does(tmp_path):
    tiny.save(tmp_path / "float", splitting="pieces")
    start, *ids = Tokenizer.from_file(str(tmp_path / "float/tokenizer.json")).encode(tiny.TEXT).ids
    windows = ptq.tokenize(tiny.TEXT, tmp_path / "float", length=9, count=3)
    assert windows.shape == (3, 9)
    assert windows[[0, -1]].tolist() == [[start, *ids[:8]], [start, *ids[-8:]]]
    assert ptq.tokenize(tiny.TEXT, tmp_path / "float", length=999).tolist() == [[start, *ids]]


def test_a_text_file_and_strings_give_what_their_tokens_do(tmp_path):
    model, texts = tmp_path / "float", [tiny.TEXT * 6, tiny.TEXT.upper() * 2]
    tiny.save(model)
    (tmp_path / "notes.txt").write_text("\n\n".join(texts), "utf-8")
    np.save(tmp_path / "tokens.npy", ptq.tokenize(texts, model))
    written = set()
    for data in tmp_path / "tokens.npy", str(tmp_path / "notes.txt"), texts:
        report = ptq.run(model=model, output=tmp_path / "a.gguf", data=data, check_data=[tiny.TEXT])
        assert report.passed
        written.add((tmp_path / "a.gguf").read_bytes())
    assert len(written) == 1


def test_text_that_cannot_be_tokenized_says_why(tmp_path):
    tiny.save(tmp_path / "float")
    tiny.save(tmp_path / "bare", splitting=None)
    with pytest.raises(ptq.DataError, match="fill no window"):
        ptq.tokenize("", tmp_path / "float")
    with pytest.raises(ptq.DataError, match=r"missing\.txt"):
        ptq.tokenize(tmp_path / "missing.txt", tmp_path / "float")
    with pytest.raises(ptq.ModelError, match=r"tokenizer\.json"):
        ptq.tokenize(tiny.TEXT, tmp_path / "bare")
    with pytest.raises(ptq.DataError, match="not UTF-8"):
        ptq.tokenize("a lone \ud800", tmp_path / "float")
    with pytest.raises(ptq.UsageError, match=r"ptq\.tokenize"):
        ptq.run("model: float\noutput: out\n", data=[CHAT])


def test_chats_go_through_the_models_template(tmp_path):
    model = tmp_path / "float"
    tiny.save(model, splitting="pieces")
    settings = model / "tokenizer_config.json"
    settings.write_text(json.dumps({"bos_token": "<s>", "chat_template": tiny.TEMPLATE}))
    text = "".join(f"<s>{message['content']}</s>" for message in CHAT)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    want = tokenizer.encode(f"{text}\n\nplain\n\n{text}", add_special_tokens=False).ids
    assert ptq.tokenize([CHAT, "plain", CHAT], model, length=999).tolist() == [want]

    written = set()
    for data in CHAT, [CHAT], ptq.tokenize(CHAT, model):
        ptq.run(model=model, output=tmp_path / "a.gguf", data=data, effort="fast")
        written.add((tmp_path / "a.gguf").read_bytes())
    assert len(written) == 1

    settings.write_text(json.dumps({"chat_template": "{{ raise_exception('no system role') }}"}))
    with pytest.raises(ptq.DataError, match=r"chat 1: .*no system role"):
        ptq.tokenize(["plain", CHAT], model)
    settings.write_text("{}")
    with pytest.raises(ptq.ModelError, match="no chat template"):
        ptq.tokenize(CHAT, model)


def test_strings_are_an_encoders_samples(tmp_path):
    onnx.save(transformer(width=32), tmp_path / "m.onnx")
    tokenizer, texts = save_word_pieces(tmp_path / "tokenizer.json"), some_sentences(12)
    tokenizer.enable_truncation(12)
    tokenizer.enable_padding(length=12)
    rows = tokenizer.encode_batch(texts)
    arrays = {"ids": [row.ids for row in rows], "flags": [row.attention_mask for row in rows]}
    job = {"model": tmp_path / "m.onnx", "text": {"tokenizer": tmp_path, "length": 12}}
    want = ptq.run(job, data={name: np.array(values) for name, values in arrays.items()})
    assert ptq.run(job, data=texts).model == want.model


def test_a_hub_name_is_fetched_but_a_mistyped_path_is_not(tmp_path, monkeypatch):
    tiny.save(tmp_path / "models/float")
    asked = []

    def download(name, **_):
        asked.append(name)
        if name != "owner/tiny":
            raise OSError("404")
        return tmp_path / "models/float"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.chdir(tmp_path)
    for model in "owner/tiny", "models/float":
        assert ptq.run(model=model, output="a.gguf", data=[tiny.TEXT], effort="fast").passed
    with pytest.raises(ptq.ModelError, match=r"owner/none: .*404"):
        ptq.inspect("owner/none")
    for path in "models/flaot", "modles/m.onnx", "./owner/tiny", Path("owner/tiny"):
        with pytest.raises(ptq.ModelError, match="No such file"):
            ptq.inspect(path)
    assert asked == ["owner/tiny", "owner/none"]
