"""Plain text as samples for a language model."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ._errors import DataError, ModelError
from ._native import StrPath

Text = str | os.PathLike[str]
"""A string is the text itself, and a `Path` is a UTF-8 file that holds it."""


def is_text(data: object) -> bool:
    """Whether `data` of a job is a .txt file, or a list of strings."""
    if isinstance(data, str | os.PathLike):
        return Path(data).suffix.lower() == ".txt"
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(x, str) for x in data)


def _read(text: Text) -> str:
    try:
        return text if isinstance(text, str) else Path(text).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise DataError(f"{text}: cannot read it as UTF-8 text: {error}") from error


def tokenize(
    text: Text | Iterable[Text], model: StrPath, *, length: int = 256, count: int = 64
) -> npt.NDArray[np.int64]:
    """Up to `count` windows of `length` tokens, spread evenly over the texts, without overlap.

    `model` is a folder with a tokenizer.json, or that file. Each window starts as the tokenizer
    starts a text. A text that is shorter than a window gives one window of its own length.
    """
    try:
        from tokenizers import Tokenizer
    except ImportError as error:
        raise ImportError("text needs the tokenizers package: pip install 'ptq[text]'") from error

    file = Path(model, "tokenizer.json") if Path(model).is_dir() else Path(model)
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # the package raises nothing narrower
        raise ModelError(f"{file}: it is no tokenizer, which text needs: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()

    texts = [text] if isinstance(text, str | os.PathLike) else text
    ids = tokenizer.encode("\n\n".join(map(_read, texts)), add_special_tokens=False).ids
    probe = tokenizer.encode("a")
    start = probe.ids[: [*probe.special_tokens_mask, 0].index(0)]
    step = min(length - len(start), len(ids))
    if step < 2 or count < 1:
        raise DataError(f"{len(ids)} tokens of text fill no window; give more, or a longer window")
    firsts = np.linspace(0, len(ids) - step, min(count, len(ids) // step)).astype(int)
    return np.array([start + ids[first : first + step] for first in firsts], np.int64)
