"""A job whose samples come from Python."""

import contextlib
import threading
from collections.abc import Iterable, Mapping, Sized
from ctypes import c_bool, c_int, c_size_t, c_void_p
from typing import Any

from ._arrays import View, is_array
from ._config import Config, ConfigSource
from ._context import call, create
from ._errors import Cancelled, DataError
from ._metric import Metric
from ._native import Handle, JobOptions, fallible, function
from ._progress import Progress, progress_callback
from ._report import Report, run_job
from ._specs import copy_specs

_open = fallible("ptq_session_open", c_void_p, c_void_p)
_specs = function("ptq_session_specs", c_void_p, c_void_p)
_push = fallible("ptq_session_push", c_void_p, c_int, c_void_p, c_size_t)
_wants_more = function("ptq_session_wants_more", c_bool, c_void_p, c_int)
_finish = fallible("ptq_session_finish", c_void_p, c_void_p, c_void_p)
_check = fallible("ptq_session_check", c_void_p, c_void_p, c_void_p)
_free = function("ptq_session_free", None, c_void_p)

Batch = Any
"""One array; a tuple or list with one for each input and then the labels; a mapping by name; or
such a mapping and then the labels."""


def _numbers(value: object, name: str | None = None) -> list[View]:
    """Nothing for what else a batch may carry, such as file names."""
    with contextlib.suppress(DataError):
        return [View(value, name)]
    return []


def _views(batch: Batch, inputs: int) -> list[View]:
    if isinstance(batch, Mapping):
        return [view for name, value in batch.items() for view in _numbers(value, str(name))]
    if not isinstance(batch, tuple | list):
        return [View(batch)]
    if batch and isinstance(batch[0], Mapping):
        views, rest = _views(batch[0], inputs), batch[1:]
    else:
        views, rest = [View(value) for value in batch[:inputs]], batch[inputs:]
    labels = _numbers(rest[0]) if rest and len(views) >= inputs else []
    return views[:inputs] + labels + views[inputs:]


class Session(Handle):
    """Takes batches one by one, as from a training loop, and then runs the job on them.

    Its `inputs` and `outputs` describe the model.
    """

    def __init__(self, config: ConfigSource = None, /, **settings: Any) -> None:
        self._config = Config(config, **settings)
        self._lock = threading.RLock()
        super().__init__(create(_open, self._config), _free)
        self.inputs, self.outputs = copy_specs(_specs(self))

    def close(self) -> None:
        """Frees the samples now."""
        with self._lock:
            super().close()
            self._config.close()

    def push(self, batch: Batch, *, for_check: bool = False) -> bool:
        """Copies a batch. Returns False once `calibration.samples` is reached."""
        views = _views(batch, len(self.inputs))
        with self._lock:
            call(_push, self, for_check, (View * len(views))(*views), len(views))
            return bool(_wants_more(self, for_check))

    def extend(
        self, data: Iterable[Batch], *, for_check: bool = False, progress: Progress = None
    ) -> None:
        """Pushes the batches of an iterable. An array or a mapping is one batch."""
        batches = [data] if is_array(data) or isinstance(data, Mapping) else data
        total = done = 0
        with contextlib.suppress(TypeError):  # the loader of a stream has a __len__ that fails
            total = len(batches) if isinstance(batches, Sized) else 0
        with progress_callback(progress) as tell:
            for batch in batches:
                if done < total and tell("reading batches", done, total) is False:
                    raise Cancelled("cancelled")
                done += 1
                if not self.push(batch, for_check=for_check):
                    break
            if not done:
                raise DataError("the data gave no batches; was it an iterator that is used up?")
            if total and tell("reading batches", total, total) is False:
                raise Cancelled("cancelled")

    def finish(
        self,
        *,
        metric: Metric = None,
        threads: int = 0,
        progress: Progress = None,
        dry_run: bool = False,
    ) -> Report:
        """`ptq.run` on what was pushed."""
        options = JobOptions(dry_run, output_bytes=not self._config.has_output)
        with self._lock:
            return run_job(_finish, self, options, threads, progress, metric)

    def check(
        self,
        *,
        metric: Metric = None,
        threads: int = 0,
        progress: Progress = None,
        dry_run: bool = False,
    ) -> Report:
        """`ptq.check` on what was pushed."""
        with self._lock:
            return run_job(_check, self, JobOptions(dry_run), threads, progress, metric)
