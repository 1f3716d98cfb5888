"""Shards, jobs and batches on a Ray cluster, which the caller has joined with `ray.init`.

Every node needs this package, and must see the working folder and the files under the same paths.
Ray runs a task again when its worker dies, and a task gives the same bytes wherever it runs.
"""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from . import _jobs, _shards
from ._batch import BatchReport, BatchSource, Jobs, Recipe, reporting_failure
from ._config import ConfigSource
from ._errors import Error, FileError, QuantizationWarning, UsageError
from ._metric import Metric
from ._native import StrPath
from ._progress import Progress
from ._ray_team import Exchange, Member
from ._report import Report

__all__ = ["calibrate", "run", "run_batch"]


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


def _help(
    folder: str,
    threads: int,
    member: Member,
    config: ConfigSource,
    keys: dict[str, Any],
    metric: Metric,
) -> bytes:
    with contextlib.chdir(folder):
        _jobs.run_in_team(config, keys, member, threads, False, metric)
    return b""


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


def run(
    config: ConfigSource = None,
    /,
    *,
    threads: int,
    helpers: int | None = None,
    metric: Metric = None,
    progress: Progress = None,
    **settings: Any,
) -> Report:
    """As `ptq.run`, with the layers' solves and the sensitivity runs divided among this process
    and `helpers` tasks, of `threads` CPUs each.

    By default there is one helper fewer than the cluster runs at once.
    """
    places = _places(threads)
    members = max(places, 1) if helpers is None else helpers + 1
    if members < 1:
        raise UsageError(f"helpers is {helpers}; pass a count, from 0")
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    exchange: Any = ray.remote(Exchange).options(num_cpus=0, scheduling_strategy=here).remote()
    # One that started again would be too far behind to help, so the others take over its parts.
    remote = ray.remote(num_cpus=threads, max_retries=0)(_help)
    tasks = {
        i: remote.remote(
            os.getcwd(), threads, Member(exchange, i, members), config, settings, metric
        )
        for i in range(1, members)
    }
    try:
        exchange.watch.remote(tasks)
        first = Member(exchange, 0, members)
        report = _jobs.run_in_team(config, settings, first, threads, progress, metric)
        for member, task in tasks.items():
            if ray.wait([task], timeout=0)[0] and isinstance(failure := _result(task), Error):
                message = f"the job went on without helper {member}: {failure}"
                warnings.warn(message, QuantizationWarning, stacklevel=2)
        return report
    finally:
        for task in tasks.values():
            ray.cancel(task)
        ray.kill(exchange)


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
