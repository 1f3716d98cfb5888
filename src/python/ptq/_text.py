"""Text and chats as samples."""

import ctypes
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ._context import call, create, work
from ._errors import DataError, ModelError, UsageError
from ._hub import local_model
from ._native import Handle, StrPath, encode, fallible, function

Chat = Sequence[Mapping[str, Any]]
"""Messages, each with a "role" and a "content"."""

Text = str | os.PathLike[str]
"""A string is the text itself, and a `Path` is a UTF-8 file that holds it."""


class _TokenIds(ctypes.Structure):
    _fields_ = (("ids", POINTER(c_int64)), ("rows", c_size_t), ("length", c_size_t))


_open = fallible("ptq_tokenizer_open", c_char_p, c_void_p)
_encode = fallible("ptq_tokenizer_encode", c_void_p, c_char_p, c_size_t, c_bool, c_void_p)
_windows = fallible(
    "ptq_tokenizer_windows", c_void_p, c_char_p, c_size_t, c_size_t, c_size_t, c_void_p
)
_free_ids = function("ptq_token_ids_free", None, c_void_p)
_close = function("ptq_tokenizer_close", None, c_void_p)


def _utf8(text: str) -> tuple[bytes, int]:
    """A lone surrogate is left for the library to refuse."""
    encoded = text.encode(errors="surrogatepass")
    return encoded, len(encoded)


def _take_ids(pointer: c_void_p) -> npt.NDArray[np.int64]:
    try:
        made = ctypes.cast(pointer, POINTER(_TokenIds)).contents
        ids = np.array(made.ids[: made.rows * made.length], np.int64)
        return ids.reshape(made.rows, made.length)
    finally:
        _free_ids(pointer)


class Tokenizer(Handle):
    """The tokenizer that jobs use. `model`: a tokenizer.json, its folder, a GGUF or a hub name."""

    def __init__(self, model: StrPath) -> None:
        super().__init__(create(_open, encode(local_model(model, weights=False))), _close)

    def encode(self, text: str, *, special_tokens: bool = True) -> npt.NDArray[np.int64]:
        """The ids of a text, neither cut nor padded."""
        ids = c_void_p()
        call(_encode, self, *_utf8(text), special_tokens, byref(ids))
        return _take_ids(ids).ravel()


def _is_chat(item: object) -> bool:
    return (
        isinstance(item, list | tuple)
        and bool(item)
        and all(isinstance(message, Mapping) and "role" in message for message in item)
    )


def is_text(data: object) -> bool:
    """Whether `data` of a job is a chat, or a list of strings and chats."""
    if not isinstance(data, list | tuple) or not data:
        return False
    return _is_chat(data) or all(isinstance(item, str) or _is_chat(item) for item in data)


def _rendered(items: list[Any], model: StrPath | None) -> list[Any]:
    """With each chat as the text that the model's template makes of it."""
    if not any(map(_is_chat, items)):
        return items
    if model is None:
        raise UsageError("chats need the model's template; pass model=FOLDER, or use ptq.tokenize")
    try:
        from jinja2 import TemplateError
        from transformers import PreTrainedTokenizerFast
    except ImportError as error:
        raise ImportError("chats need transformers: pip install 'ptq[text]'") from error

    path = Path(local_model(model, weights=False))
    if path.suffix.lower() == ".gguf":
        raise UsageError(f"{path}: chats need the checkpoint's folder; give plain text")
    folder = path.parent if path.is_file() else path
    with Tokenizer(folder) as ours:
        opening = ours.encode("")[:1].tolist()
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder, local_files_only=True)
    if not tokenizer.chat_template:
        raise ModelError(f"{folder}: it has no chat template; give plain text")

    texts = list(items)
    for index, item in enumerate(items):
        try:
            if _is_chat(item):
                texts[index] = tokenizer.apply_chat_template(list(item), tokenize=False)
        except TemplateError as error:
            raise DataError(f"chat {index}: the model's template refuses it: {error}") from error
    # The first window gets this token from the tokenizer.
    if _is_chat(items[0]) and opening == [tokenizer.bos_token_id]:
        texts[0] = texts[0].removeprefix(tokenizer.bos_token)
    return texts


def save_texts(data: Any, model: StrPath | None, path: Path) -> Path:
    """Writes what `is_text` accepts as JSON Lines, for the library to read like any other."""
    texts = _rendered([data] if _is_chat(data) else list(data), model)
    with path.open("w") as file:
        file.writelines(json.dumps(text) + "\n" for text in texts)
    return path


def _read(text: Text) -> str:
    try:
        return text if isinstance(text, str) else Path(text).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise DataError(f"{text}: cannot read it as UTF-8 text: {error}") from error


def tokenize(
    text: Text | Chat | Iterable[Text | Chat], model: StrPath, *, length: int = 256, count: int = 64
) -> npt.NDArray[np.int64]:
    """Up to `count` windows of `length` tokens, spread evenly over the texts, without overlap.

    `model` is a folder with a tokenizer.json, that file, or a hub name. Each window starts as the
    tokenizer starts a text. A text that is shorter than a window gives one of its own length.
    """
    items: list[Any] = [text] if isinstance(text, str | os.PathLike) or _is_chat(text) else [*text]
    ids = c_void_p()
    with Tokenizer(model) as tokenizer:
        joined = _utf8("\n\n".join(map(_read, _rendered(items, model))))
        work(_windows, tokenizer, *joined, max(length, 0), max(count, 0), byref(ids), threads=1)
    return _take_ids(ids)
