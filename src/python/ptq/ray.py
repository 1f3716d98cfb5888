"""Shards and batches on a Ray cluster, which the caller has joined with `ray.init`.

Every node needs this package, and must see the working folder and the files under the same paths.
Ray runs a task again when its worker dies, and a task gives the same bytes wherever it runs.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from . import _shards
from ._batch import BatchReport, BatchSource, Jobs, Recipe, reporting_failure
from ._config import ConfigSource
from ._errors import Error, FileError, UsageError
from ._metric import Metric
from ._native import StrPath

__all__ = ["calibrate", "run_batch"]


def _calibrate_shard(
    folder: str, threads: int, index: int, count: int, config: ConfigSource, keys: dict[str, Any]
) -> bytes:
    with contextlib.chdir(folder), tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "shard.stats")
        shard = (index, count)
        _shards.calibrate(config, output=file, shard=shard, threads=threads, progress=False, **keys)
        return file.read_bytes()


def _run_job(folder: str, threads: int, index: int, recipe: Recipe) -> bytes:
    with contextlib.chdir(folder), Jobs(recipe) as jobs:
        jobs.prepare()
        return jobs.run_one(index, threads)


def _places(threads: int) -> int:
    """How many tasks the cluster runs at once."""
    if not ray.is_initialized():
        raise UsageError("join a cluster first, with ray.init")
    if threads < 1:
        raise UsageError(f"threads is {threads}; pass the CPUs for each task, from 1")
    alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return sum(int(node["Resources"].get("CPU", 0)) // threads for node in alive)


def _result(task: Any) -> bytes | Error:
    try:
        return bytes(ray.get(task))
    except RayError as failure:
        cause = failure.cause if isinstance(failure, RayTaskError) else failure
        return cause if isinstance(cause, Error) else FileError(f"Ray could not run it: {cause}")


@contextlib.contextmanager
def _spread(
    work: Callable[..., bytes], threads: int, count: int, arguments: Sequence[Any]
) -> Iterator[Iterator[tuple[int, bytes | Error]]]:
    """Gives each task's index and result as it ends, and cancels those left at the exit."""
    remote = ray.remote(num_cpus=threads)(work)
    pending = {remote.remote(os.getcwd(), threads, i, *arguments): i for i in range(count)}

    def results() -> Iterator[tuple[int, bytes | Error]]:
        while pending:
            (task,), _ = ray.wait(list(pending))
            yield pending.pop(task), _result(task)

    try:
        yield results()
    finally:
        for task in pending:
            ray.cancel(task)


def calibrate(
    config: ConfigSource = None,
    /,
    *,
    output: StrPath,
    shards: int | None = None,
    threads: int = 1,
    **settings: Any,
) -> None:
    """Writes the statistics that `ptq.calibrate` would, from shards of `threads` CPUs each.

    By default there are as many shards as the cluster runs at once.
    """
    places = _places(threads)
    count = max(places, 1) if shards is None else shards
    _shards.calibrate(config, output=output, shard=(0, count), dry_run=True, **settings)
    with (
        tempfile.TemporaryDirectory() as scratch,
        _spread(_calibrate_shard, threads, count, [count, config, settings]) as results,
    ):
        for index, result in results:
            if isinstance(result, Error):
                raise result
            Path(scratch, f"shard {index}").write_bytes(result)
        _shards.merge(sorted(Path(scratch).iterdir()), output=output)


def run_batch(
    *configs: BatchSource,
    junit: StrPath | None = None,
    cache: StrPath | bool = True,
    cache_mib: int | None = None,
    metric: Metric = None,
    threads: int = 1,
    **settings: Any,
) -> BatchReport:
    """As `ptq.run_batch`, with each job a task of `threads` CPUs."""
    _places(threads)
    recipe = Recipe(configs, settings, junit, cache, cache_mib, metric=metric)
    with Jobs(recipe) as jobs:
        with reporting_failure(recipe, dry_run=False):
            jobs.prepare()
        try:
            with _spread(_run_job, threads, len(jobs), [recipe]) as results:
                for index, result in results:
                    if isinstance(result, Error):
                        jobs.fail(index, result)
                    else:
                        jobs.receive(index, result)
        except BaseException as failure:
            jobs.give_up(failure)
            raise
        return jobs.finish()
