"""Plain text as a checkpoint's samples."""

import numpy as np
import pytest
from tokenizers import Tokenizer

import ptq
import tiny_checkpoints as tiny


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
    with pytest.raises(ptq.UsageError, match=r"ptq\.tokenize"):
        ptq.run("model: float\noutput: out\n", data=[tiny.TEXT])
