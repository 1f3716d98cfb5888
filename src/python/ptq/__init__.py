"""Post-training quantization of neural networks.

>>> report = ptq.run("job.yaml")
>>> report.passed
True
"""

from ._batch import BatchReport, Outcome, check_batch, run_batch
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
from ._shards import calibrate, merge
from ._specs import Spec, Specs, specs
from ._tensors import (
    Linear,
    Metrics,
    Quantized,
    compare,
    fake_quantize,
    pack_int4,
    quantize,
    unpack_int4,
)
from ._text import Tokenizer, tokenize

__version__ = _version()

__all__ = [
    "BatchReport",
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
    "Outcome",
    "QuantizationWarning",
    "Quantized",
    "Range",
    "Report",
    "Session",
    "Spec",
    "Specs",
    "Tokenizer",
    "UsageError",
    "bench",
    "calibrate",
    "check",
    "check_batch",
    "compare",
    "fake_quantize",
    "infer",
    "init",
    "inspect",
    "merge",
    "pack_int4",
    "quantize",
    "run",
    "run_batch",
    "specs",
    "tokenize",
    "unpack_int4",
]
