"""The jobs, one for each command of `quantize`."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from ctypes import byref, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ._arrays import Array, is_tensor
from ._batch import Recipe, reporting_failure
from ._config import Config, ConfigSource, Model
from ._context import work
from ._metric import Metric
from ._native import JobOptions, StrPath, encode, fallible, take_text
from ._progress import Progress
from ._report import JSON, Report, run_job
from ._session import Batch, Session
from ._team import Team
from ._text import is_text, save_texts

_run = fallible("ptq_run", c_void_p, c_void_p, c_void_p)
_check = fallible("ptq_check", c_void_p, c_void_p, c_void_p)
_infer = fallible("ptq_infer", c_void_p, c_void_p, c_char_p, c_char_p)
_bench = fallible("ptq_bench", c_void_p, c_char_p, c_int, c_void_p)
_inspect = fallible("ptq_inspect", c_void_p, c_int, c_void_p)
_starter_config = fallible("ptq_starter_config", c_void_p, c_void_p)

Data = StrPath | Iterable[Batch] | None
"""A file or folder, any iterable of batches, or all the samples as one array or mapping.
For a model that takes tokens, also a list of strings or chats."""


def _tokenizer_of(config: ConfigSource, settings: Mapping[str, Any]) -> StrPath | None:
    """As far as the arguments name it."""
    keys = {**(config if isinstance(config, Mapping) else {}), **settings}
    named = keys.get("text.tokenizer") or (keys.get("text") or {}).get("tokenizer")
    path = named or keys.get("model")
    return path if isinstance(path, str | os.PathLike) else None


def _feed(
    config: ConfigSource,
    settings: dict[str, Any],
    sources: Mapping[str, Data],
    labels: bool,
    progress: Progress,
    cleanup: contextlib.ExitStack,
) -> Session | Config:
    """A config where the samples are all in files, and otherwise a session that has them."""
    pushed = {}
    for key, data in sources.items():
        if is_text(data):
            path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "texts.jsonl")
            settings[key] = save_texts(data, _tokenizer_of(config, settings), path)
        elif isinstance(data, str | os.PathLike):
            settings[key] = data
        elif data is not None:
            pushed[key] = data
    if labels:
        settings["check.labels"] = "labels"
    if not pushed:
        return Config(config, **settings)
    session = Session(config, **settings)
    for key, data in pushed.items():
        session.extend(data, for_check=key == "check.data", progress=progress)
    return session


def _as_batch(
    config: ConfigSource,
    settings: Mapping[str, Any],
    sources: Mapping[str, Data],
    only_checks: bool = False,
) -> Recipe:
    """The same job, as far as it names files."""
    paths = {key: data for key, data in sources.items() if isinstance(data, str | os.PathLike)}
    if config is None or isinstance(config, Mapping):
        return Recipe([{}], {**(config or {}), **settings, **paths}, only_checks=only_checks)
    return Recipe([config], {**settings, **paths}, only_checks=only_checks)


def run(
    config: ConfigSource = None,
    /,
    *,
    data: Data = None,
    check_data: Data = None,
    labels: bool = False,
    metric: Metric = None,
    threads: int = 0,
    progress: Progress = None,
    dry_run: bool = False,
    **settings: Any,
) -> Report:
    """Quantizes a model and checks the result. A missed requirement is no exception.

    `settings` override the config's keys. Without an `output`, the result is `report.model`.
    `labels` says that the samples have labels, after the inputs or under the name "labels".
    `metric` scores a model by its outputs on the checked samples, for `check.require.metric_drop`.
    """
    # In this order, the session knows that it needs no labels for the calibration.
    sources = {"check.data": check_data, "calibration.data": data}
    with contextlib.ExitStack() as cleanup:
        with reporting_failure(_as_batch(config, settings, sources), dry_run):
            job = _feed(config, settings, sources, labels, progress, cleanup)
        cleanup.enter_context(job)
        if isinstance(job, Session):
            return job.finish(metric=metric, threads=threads, progress=progress, dry_run=dry_run)
        return run_job(
            _run, job, JobOptions(dry_run, not job.has_output), threads, progress, metric
        )


def run_in_team(
    config: ConfigSource,
    settings: Mapping[str, Any],
    team: Team,
    threads: int,
    progress: Progress,
    metric: Metric = None,
) -> Report:
    """As `run`, on samples in files."""
    with reporting_failure(_as_batch(config, settings, {}), dry_run=team.member > 0):
        job = Config(config, **settings)
    with job:
        options = JobOptions(output_bytes=not job.has_output)
        return run_job(_run, job, options, threads, progress, metric, team)


def check(
    config: ConfigSource = None,
    /,
    *,
    data: Data = None,
    labels: bool = False,
    metric: Metric = None,
    threads: int = 0,
    progress: Progress = None,
    dry_run: bool = False,
    **settings: Any,
) -> Report:
    """Checks an `output` that exists already, whoever made it, against its `model`."""
    sources = {"check.data": data}
    with contextlib.ExitStack() as cleanup:
        with reporting_failure(_as_batch(config, settings, sources, only_checks=True), dry_run):
            job = _feed(config, settings, sources, labels, progress, cleanup)
        cleanup.enter_context(job)
        if isinstance(job, Session):
            return job.check(metric=metric, threads=threads, progress=progress, dry_run=dry_run)
        return run_job(_check, job, JobOptions(dry_run), threads, progress, metric)


def _saved(data: StrPath | Array, folder: str) -> bytes:
    def as_numpy(array: Array) -> Any:
        return array.numpy(force=True) if is_tensor(array) else array

    if isinstance(data, str | os.PathLike):
        return encode(data)
    path = Path(folder, "data.npz")
    arrays = data if isinstance(data, Mapping) else {"data": data}
    np.savez(path, **{name: as_numpy(array) for name, array in arrays.items()})
    return encode(path)


def infer(
    model: Model,
    /,
    data: StrPath | Array,
    *,
    threads: int = 0,
    progress: Progress = None,
    **settings: Any,
) -> dict[str, npt.NDArray[Any]]:
    """Runs a float or quantized model on a file, an array or a mapping of arrays."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "outputs.npz")
        config, path = Config(model=model, **settings), _saved(data, folder)
        work(_infer, config, None, path, encode(output), threads=threads, progress=progress)
        with np.load(output) as outputs:
            return dict(outputs)


def _describe(
    job: Callable[..., int], model: Model, settings: Mapping[str, Any], *arguments: object
) -> str:
    text = c_void_p()
    work(job, Config(settings, model=model), *arguments, byref(text))
    return take_text(text)


def bench(model: Model, /, data: StrPath | Array = None, **settings: Any) -> dict[str, Any]:
    """Times a model on one thread: the fields of `quantize bench --json`."""
    with tempfile.TemporaryDirectory() as folder:
        path = None if data is None else _saved(data, folder)
        return dict(json.loads(_describe(_bench, model, settings, path, JSON)))


def inspect(model: Model, /, **settings: Any) -> dict[str, Any]:
    """Describes a model: the fields of `quantize inspect --json`."""
    return dict(json.loads(_describe(_inspect, model, settings, JSON)))


def init(model: StrPath, /, **settings: Any) -> str:
    """A commented YAML config for a model."""
    return _describe(_starter_config, model, settings)
