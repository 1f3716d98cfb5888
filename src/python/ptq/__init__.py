"""Post-training quantization of neural networks.

>>> report = ptq.run("job.yaml")
>>> report.passed
True
"""

from ._config import Config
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
from ._jobs import check, run
from ._native import version as _version
from ._report import Report

__version__ = _version()

__all__ = [
    "Cancelled",
    "Config",
    "ConfigError",
    "DataError",
    "Error",
    "FileError",
    "ModelError",
    "OutOfMemory",
    "QuantizationWarning",
    "Report",
    "UsageError",
    "check",
    "run",
]
