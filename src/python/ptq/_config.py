"""The settings of a job."""

import json
import os
from collections.abc import Mapping
from ctypes import c_char_p, c_size_t, c_void_p
from typing import Any

from ._context import call, create
from ._errors import ConfigError
from ._hub import local_model
from ._native import Handle, StrPath, encode, fallible, function

_create = fallible("ptq_config_create", c_void_p)
_free = function("ptq_config_free", None, c_void_p)
_load = fallible("ptq_config_load", c_void_p, c_char_p)
_parse = fallible("ptq_config_parse", c_void_p, c_char_p)
_set_bytes = fallible("ptq_config_set_bytes", c_void_p, c_char_p, c_char_p, c_size_t)
_set = fallible("ptq_config_set", c_void_p, c_char_p, c_char_p)
_set_yaml = fallible("ptq_config_set_yaml", c_void_p, c_char_p, c_char_p)

ConfigSource = StrPath | Mapping[str, Any] | None
"""A YAML file, YAML text of more than one line, or the same keys as a mapping."""

Model = StrPath | bytes
"""A model's file or folder, the content of that file, or a checkpoint's name on the hub."""


def _plain(value: Any) -> Any:
    """What the json module cannot write by itself."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ConfigError(f"a {type(value).__name__} is no setting; batches go in data or check_data")


def as_yaml(value: Any) -> bytes:
    return encode(json.dumps(value, ensure_ascii=False, default=_plain))


class Config(Handle):
    """A config whose keys are overridden by `settings`, such as weights={"type": "int4"}."""

    def __init__(self, source: ConfigSource = None, /, **settings: Any) -> None:
        super().__init__(create(_create), _free)
        self.has_output = source is not None and not isinstance(source, Mapping)
        if isinstance(source, Mapping):
            self.update(source)
        elif isinstance(source, str) and "\n" in source:
            call(_parse, self, encode(source))
        elif source is not None:
            call(_load, self, encode(source))
        self.update(settings)

    def update(self, settings: Mapping[str, Any]) -> None:
        """Sets keys such as "weights" or "weights.type". None restores a key's default."""
        for key, value in settings.items():
            if key == "output":
                self.has_output = value is not None
            if key == "text" and isinstance(value, Mapping) and value:
                self.update({f"text.{name}": inner for name, inner in value.items()})
            elif isinstance(value, bytes | bytearray | memoryview):
                content = bytes(value)
                call(_set_bytes, self, encode(key), content, len(content))
            elif isinstance(value, str | os.PathLike):
                is_named = key in ("model", "text.tokenizer")
                given = local_model(value, weights=key == "model") if is_named else value
                call(_set, self, encode(key), encode(given))
            else:
                call(_set_yaml, self, encode(key), as_yaml(value))
