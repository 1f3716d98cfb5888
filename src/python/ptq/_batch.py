"""Many jobs at once."""

import contextlib
import ctypes
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Any

from ._config import as_yaml
from ._context import call, create, work
from ._errors import BY_STATUS, Cancelled, Error, FileError, OutOfMemory, UsageError
from ._metric import Metric
from ._native import Handle, JobOptions, StrPath, _text_free, encode, fallible, function, take_text
from ._progress import Progress
from ._report import TEXT, Report

_create = fallible("ptq_batch_create", c_int, c_void_p)
_free = function("ptq_batch_free", None, c_void_p)
_add = fallible("ptq_batch_add", c_void_p, c_char_p)
_add_yaml = fallible("ptq_batch_add_yaml", c_void_p, c_char_p, c_char_p)
_set = fallible("ptq_batch_set", c_void_p, c_char_p, c_char_p)
_set_yaml = fallible("ptq_batch_set_yaml", c_void_p, c_char_p, c_char_p)
_set_cache = fallible("ptq_batch_set_cache", c_void_p, c_char_p, c_uint64)
_prepare = fallible("ptq_batch_prepare", c_void_p)
_run = fallible("ptq_batch_run", c_void_p, c_void_p)
_run_job = fallible("ptq_batch_run_job", c_void_p, c_void_p, c_size_t)
_finish = fallible("ptq_batch_finish", c_void_p, c_void_p)
_export = fallible("ptq_batch_export", c_void_p, c_size_t, c_void_p, c_void_p)
_import = fallible("ptq_batch_import", c_void_p, c_size_t, c_char_p, c_size_t)
_fail = fallible("ptq_batch_fail", c_void_p, c_size_t, c_int, c_char_p)
_render = fallible("ptq_batch_render", c_void_p, c_int, c_void_p)
_count = function("ptq_batch_count", c_size_t, c_void_p)
_name = function("ptq_batch_name", c_char_p, c_void_p, c_size_t)
_status = function("ptq_batch_status", c_int, c_void_p, c_size_t)
_error = function("ptq_batch_error", c_char_p, c_void_p, c_size_t)
_report = function("ptq_batch_report", c_void_p, c_void_p, c_size_t)

BatchSource = StrPath | Mapping[str, Any]
"""A config as for `run`, which may have a `matrix`, or a folder of YAML files."""


@dataclass(frozen=True)
class Outcome:
    """How one job of a batch ended: with a report or with an error."""

    name: str
    report: Report | None
    error: Error | None

    @property
    def exit_status(self) -> int:
        """The status that the command would give for this job."""
        if self.report is not None:
            return 0 if self.report.passed else 1
        return 3 if isinstance(self.error, OutOfMemory | FileError) else 2


@dataclass(frozen=True)
class BatchReport:
    """The outcomes of a batch's jobs. It prints as a table."""

    jobs: tuple[Outcome, ...]
    table: str = field(repr=False)

    @property
    def exit_status(self) -> int:
        """The worst of any job."""
        return max((job.exit_status for job in self.jobs), default=0)

    @property
    def passed(self) -> bool:
        """Whether every job ran and met its requirements."""
        return self.exit_status == 0

    def __str__(self) -> str:
        return self.table.rstrip()


@dataclass(frozen=True)
class Recipe:
    """All that it takes to make the same batch in another process."""

    configs: Sequence[BatchSource]
    settings: Mapping[str, Any]
    junit: StrPath | None = None
    cache: StrPath | bool = False
    cache_mib: int | None = None
    only_checks: bool = False
    metric: Metric = None

    def all_settings(self) -> dict[str, Any]:
        return {**({"report.junit": self.junit} if self.junit else {}), **self.settings}


def _nested(config: Mapping[str, Any]) -> dict[str, Any]:
    """Turns keys such as "weights.type" into sections, as a YAML config wants them."""
    whole: dict[str, Any] = {}
    for key, value in json.loads(as_yaml(config)).items():
        *sections, name = key.split(".")
        place = whole
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = place.get(name, {}) | value if isinstance(value, dict) else value
    return whole


class Jobs(Handle):
    """A `ptq_batch` of the recipe's configs."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(create(_create, recipe.only_checks), _free)
        self._recipe = recipe
        for number, config in enumerate(recipe.configs, 1):
            self._add(f"config {number}", config)

    def prepare(self) -> None:
        recipe = self._recipe
        for key, value in recipe.all_settings().items():
            self.set(key, value)
        if recipe.cache_mib is not None and not 0 < recipe.cache_mib < 1 << 32:
            raise UsageError(f"cache_mib is {recipe.cache_mib}; pass a size from 1")
        if recipe.cache:
            folder = None if recipe.cache is True else encode(recipe.cache)
            call(_set_cache, self, folder, (recipe.cache_mib or 0) << 20)
        call(_prepare, self)

    def set(self, key: str, value: Any) -> None:
        if isinstance(value, str | os.PathLike):
            call(_set, self, encode(key), encode(value))
        else:
            call(_set_yaml, self, encode(key), as_yaml(value))

    def give_up(self, failure: BaseException) -> None:
        """Fails the jobs that have not run, and writes the reports."""
        error = failure if isinstance(failure, Error) else Cancelled(repr(failure))
        for index in range(len(self)):
            if not _error(self, index) and not _report(self, index):
                self.fail(index, error)
        with contextlib.suppress(Error):
            call(_finish, self, None)

    def _add(self, name: str, config: BatchSource) -> None:
        if isinstance(config, Mapping):
            call(_add_yaml, self, encode(name), as_yaml(_nested(config)))
        elif isinstance(config, str) and "\n" in config:
            call(_add_yaml, self, encode(name), encode(config))
        else:
            call(_add, self, encode(config))

    def __len__(self) -> int:
        return int(_count(self))

    def run_one(self, index: int, threads: int) -> bytes:
        """Gives the outcome for `receive`."""
        data, size = c_void_p(), c_size_t()
        work(_run_job, self, None, index, threads=threads, metric=self._recipe.metric)
        call(_export, self, index, byref(data), byref(size))
        try:
            return ctypes.string_at(data, size.value)
        finally:
            _text_free(data)

    def receive(self, index: int, outcome: bytes) -> None:
        call(_import, self, index, outcome, len(outcome))

    def fail(self, index: int, error: Error) -> None:
        status = next(code for code, kind in BY_STATUS.items() if isinstance(error, kind))
        call(_fail, self, index, status, encode(str(error)))

    def finish(self) -> BatchReport:
        call(_finish, self, None)
        return self.describe()

    def _outcome(self, index: int) -> Outcome:
        name = os.fsdecode(_name(self, index))
        if report := _report(self, index):
            return Outcome(name, Report(c_void_p(report)), None)
        kind = BY_STATUS.get(_status(self, index), Error)
        return Outcome(name, None, kind(_error(self, index).decode()))

    def describe(self) -> BatchReport:
        table = take_text(create(_render, self, TEXT))
        return BatchReport(tuple(map(self._outcome, range(len(self)))), table)


def _flat(settings: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{section}{key}.")
        else:
            yield f"{section}{key}", value


@contextlib.contextmanager
def reporting_failure(recipe: Recipe, dry_run: bool) -> Iterator[None]:
    """For what comes before the engine runs a job: writes an exception into the job's reports."""
    try:
        yield
    except BaseException as failure:
        if dry_run:
            raise
        with contextlib.suppress(Error), Jobs(recipe) as jobs:
            for key, value in _flat(recipe.all_settings()):
                with contextlib.suppress(Error):
                    jobs.set(key, value)
            jobs.give_up(failure)
        raise


def _run_all(recipe: Recipe, threads: int, progress: Progress, dry_run: bool) -> BatchReport:
    with Jobs(recipe) as jobs:
        with reporting_failure(recipe, dry_run):
            jobs.prepare()
        options = byref(JobOptions(dry_run))
        work(_run, jobs, options, threads=threads, progress=progress, metric=recipe.metric)
        return jobs.describe()


def run_batch(
    *configs: BatchSource,
    junit: StrPath | None = None,
    cache: StrPath | bool = True,
    cache_mib: int | None = None,
    metric: Metric = None,
    threads: int = 0,
    progress: Progress = None,
    dry_run: bool = False,
    **settings: Any,
) -> BatchReport:
    """Runs every job, with `settings` on top. A job that fails is no exception, but an outcome.

    `cache` is a folder, True for .ptq-cache beside the first output, or False for none.
    """
    recipe = Recipe(configs, settings, junit, cache, cache_mib, metric=metric)
    return _run_all(recipe, threads, progress, dry_run)


def check_batch(
    *configs: BatchSource,
    junit: StrPath | None = None,
    metric: Metric = None,
    threads: int = 0,
    progress: Progress = None,
    dry_run: bool = False,
    **settings: Any,
) -> BatchReport:
    """Checks each job's existing `output` against its `model`."""
    recipe = Recipe(configs, settings, junit, only_checks=True, metric=metric)
    return _run_all(recipe, threads, progress, dry_run)
