"""NumPy arrays and PyTorch tensors as views of their own memory."""

import ctypes
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np

from ._errors import DataError
from ._native import encode

Array = Any
"""A NumPy array, a PyTorch tensor, or anything else that `numpy.asarray` takes."""

ELEMENTS = (
    *("unknown", "float32", "float16", "bfloat16", "float64", "int4", "uint4", "int8", "uint8"),
    *("int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"),
)


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def int64s(values: Any) -> ctypes.Array[c_int64]:
    return (c_int64 * len(values))(*values)


def _readable(value: Array) -> np.ndarray[Any, Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as failure:
        raise DataError(f"a {type(value).__name__} makes no array: {failure}") from None
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))


class View(ctypes.Structure):
    """A `ptq_view`, which keeps its array alive. A tensor on a GPU is copied to the CPU."""

    _fields_ = (
        ("data", c_void_p),
        ("type", c_int),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("name", c_char_p),
    )

    def __init__(self, value: Array, name: str | None = None) -> None:
        if is_tensor(value):
            self._array = value.detach().cpu().resolve_neg()
            element = str(value.dtype).removeprefix("torch.")
            data, strides = self._array.data_ptr(), self._array.stride()
        else:
            self._array = _readable(value)
            element, data = self._array.dtype.name, self._array.ctypes.data
            strides = [step // max(self._array.itemsize, 1) for step in self._array.strides]
        if element not in ELEMENTS:
            raise DataError(f"{name or 'an array'} is of the type {element}; give numbers")
        self.dims: tuple[int, ...] = tuple(self._array.shape)
        super().__init__(data, ELEMENTS.index(element), len(self.dims), int64s(self.dims))
        self.strides = int64s(strides)
        self.name = None if name is None else encode(name)


def plain(value: Array, dtype: type[np.generic]) -> np.ndarray[Any, Any]:
    """A row-major NumPy array of that type, to which integers must fit."""
    if is_tensor(value):
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    array = np.asarray(value, order="C")
    converted = array.astype(dtype, copy=False)
    if converted is not array and converted.dtype.kind != "f" and (converted != array).any():
        raise DataError(f"some values do not fit {converted.dtype}")
    return converted
