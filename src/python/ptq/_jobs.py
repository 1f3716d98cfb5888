"""The jobs, one for each command of `quantize`."""

from ctypes import byref, c_void_p
from typing import Any

from ._config import Config, ConfigSource
from ._context import Context
from ._native import JobOptions, fallible
from ._progress import Progress
from ._report import Report

_run = fallible("ptq_run", c_void_p, c_void_p, c_void_p)
_check = fallible("ptq_check", c_void_p, c_void_p, c_void_p)


def run(
    config: ConfigSource = None,
    /,
    *,
    threads: int = 0,
    progress: Progress = None,
    dry_run: bool = False,
    **settings: Any,
) -> Report:
    """Quantizes a model and checks the result. A missed requirement is no exception."""
    report = c_void_p()
    with Context(threads, progress) as context:
        context.work(_run, Config(config, **settings), byref(JobOptions(dry_run)), byref(report))
        return Report.take(context, report)


def check(
    config: ConfigSource = None,
    /,
    *,
    threads: int = 0,
    progress: Progress = None,
    dry_run: bool = False,
    **settings: Any,
) -> Report:
    """Checks an `output` that exists already, whoever made it, against its `model`."""
    report = c_void_p()
    with Context(threads, progress) as context:
        context.work(_check, Config(config, **settings), byref(JobOptions(dry_run)), byref(report))
        return Report.take(context, report)
