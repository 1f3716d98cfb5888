"""The user's own metric."""

import ctypes
from collections.abc import Callable, Mapping
from ctypes import POINTER, c_bool, c_char, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from os import fsdecode
from typing import Any, SupportsFloat

import numpy as np
import numpy.typing as npt

from ._errors import UsageError
from ._native import fallible

Metric = Callable[[Mapping[str, npt.NDArray[Any]]], SupportsFloat] | None
"""Scores a model by the arrays that `--metric` gets in a file."""


class Input(ctypes.Structure):
    _fields_ = (
        ("is_quantized", c_bool),
        ("sample_count", c_size_t),
        ("output_count", c_size_t),
        *((name, c_void_p) for name in ("indices", "files", "names", "outputs")),
        ("file", c_char_p),
    )


class Result(ctypes.Structure):
    _fields_ = (("value", c_double), ("message", c_char * 1024))


Callback = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(Input), POINTER(Result))
AS_FILE = 1  # PTQ_METRIC_FILE
FAILED = 4  # PTQ_ERR_DATA
set_metric = fallible("ptq_context_set_metric", Callback, c_void_p, c_uint64)


def score(metric: Metric, given: Input) -> float:
    if not callable(metric):
        raise UsageError(f"metric is a {type(metric).__name__}; pass a function of the outputs")
    with np.load(fsdecode(given.file)) as arrays:
        value = metric(dict(arrays))
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"the metric gave a {type(value).__name__}; return one number") from None
