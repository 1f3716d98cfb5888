"""Post-training quantization of neural networks.

>>> report = ptq.run("job.yaml")
>>> report.passed
True
"""

from ._errors import (
    Cancelled,
    ConfigError,
    DataError,
    Error,
    FileError,
    ModelError,
    OutOfMemory,
    QuantizationWarning,
    UsageError,
)
from ._jobs import bench, check, infer, init, inspect, run
from ._native import version as _version
from ._observers import Observers, Range
from ._report import Report
from ._session import Session
from ._specs import Spec, Specs, specs
from ._tensors import Linear, Metrics, Quantized, compare, pack_int4, quantize, unpack_int4

__version__ = _version()

__all__ = [
    "Cancelled",
    "ConfigError",
    "DataError",
    "Error",
    "FileError",
    "Linear",
    "Metrics",
    "ModelError",
    "Observers",
    "OutOfMemory",
    "QuantizationWarning",
    "Quantized",
    "Range",
    "Report",
    "Session",
    "Spec",
    "Specs",
    "UsageError",
    "bench",
    "check",
    "compare",
    "infer",
    "init",
    "inspect",
    "pack_int4",
    "quantize",
    "run",
    "specs",
    "unpack_int4",
]
