"""One exception for each status of the C API."""


class Error(Exception):
    """Any failure that the engine reports."""


class UsageError(Error, ValueError):
    """A wrong argument."""


class ConfigError(Error, ValueError):
    """A wrong setting or YAML file."""


class ModelError(Error, ValueError):
    """A model that is missing, broken or beyond the engine."""


class DataError(Error, ValueError):
    """Samples or labels that are missing, broken or do not fit the model."""


class OutOfMemory(Error, MemoryError):
    """Memory or threads ran out."""


class FileError(Error, OSError):
    """The file system failed."""


class Cancelled(Error):
    """The progress callback returned False."""


class QuantizationWarning(UserWarning):
    """Something about a job that deserves a look."""


BY_STATUS: dict[int, type[Error]] = {
    1: UsageError,
    2: ConfigError,
    3: ModelError,
    4: DataError,
    5: OutOfMemory,
    6: FileError,
    7: Cancelled,
}
