"""Calls into the library: errors, warnings, progress and Ctrl-C."""

import contextlib
import ctypes
import os
import sys
import threading
import warnings
from collections.abc import Callable
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from . import _metric, _team
from ._errors import BY_STATUS, Error, OutOfMemory, QuantizationWarning, UsageError
from ._metric import Metric
from ._native import Handle, encode, fallible, function
from ._progress import Display, Progress, progress_callback
from ._team import Team

_ProgressCallback = ctypes.CFUNCTYPE(c_bool, c_void_p, c_char_p, c_size_t, c_size_t)
_CancelCallback = ctypes.CFUNCTYPE(c_bool, c_void_p)
_LogCallback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)

_create = function("ptq_context_create", c_void_p)
_free = function("ptq_context_free", None, c_void_p)
_error = function("ptq_context_error", c_char_p, c_void_p)
_set_threads = fallible("ptq_context_set_threads", c_size_t)
_set_isa = fallible("ptq_context_set_isa", c_char_p)
_set_progress = function("ptq_context_set_progress", None, c_void_p, _ProgressCallback, c_void_p)
_set_cancel = function("ptq_context_set_cancel", None, c_void_p, _CancelCallback, c_void_p)
_set_log = function("ptq_context_set_log", None, c_void_p, _LogCallback, c_void_p)


def _frames_to_the_caller() -> int:
    depth = 1
    while sys._getframe(depth).f_globals.get("__package__") == __package__:
        depth += 1
    return depth


class _Context(Handle):
    """Each call has its own, so threads share none and none outlives a fork."""

    def __init__(self, threads: int) -> None:
        pointer = _create()
        if not pointer:
            raise OutOfMemory("out of memory")
        super().__init__(c_void_p(pointer), _free)
        if threads < 0:
            raise UsageError(f"threads is {threads}; pass a count, or 0 for one on each CPU")
        if threads:
            self.check(_set_threads(self, threads))
        if isa := os.environ.get("PTQ_ISA"):
            self.check(_set_isa(self, encode(isa)))

    def check(self, status: int) -> None:
        if status:
            raise BY_STATUS.get(status, Error)(_error(self).decode())


def call(job: Callable[..., int], *arguments: object, threads: int = 0) -> None:
    """Makes a short call of a `fallible` function, and raises its failure."""
    with _Context(threads) as context:
        context.check(job(context, *arguments))


def create(job: Callable[..., int], *arguments: object) -> c_void_p:
    """The same, for one that gives a pointer through its last parameter."""
    pointer = c_void_p()
    call(job, *arguments, byref(pointer))
    return pointer


def work(
    job: Callable[..., int],
    *arguments: object,
    threads: int = 0,
    progress: Progress = False,
    metric: Metric = None,
    team: Team | None = None,
) -> None:
    """Makes a long call, which shows its progress and its warnings and stops on Ctrl-C."""
    with _Context(threads) as context, progress_callback(progress) as tell:
        running = _Work(context, tell, metric, team)
        context.check(running.run(lambda: job(context, *arguments)))
    for message in running.warnings:
        warnings.warn(message, QuantizationWarning, stacklevel=_frames_to_the_caller())


class _Work:
    """Runs a call on a thread of its own.

    Python handles signals on the main thread, between its own instructions. Were that thread in
    the library, KeyboardInterrupt would be raised in a callback, where ctypes swallows it.
    """

    def __init__(
        self,
        context: _Context,
        progress: Callable[[str, int, int], object],
        metric: Metric,
        team: Team | None,
    ) -> None:
        self.warnings: list[str] = []
        self._context = context
        self._progress = progress
        self._metric = metric
        self._team = team
        self._failure: BaseException | None = None
        self._status = 0
        self._done = threading.Event()

    def run(self, call: Callable[[], int]) -> int:
        thread = threading.Thread(target=self._serve, args=(call,), name="ptq")
        try:
            thread.start()
            self._done.wait()
        except BaseException as interruption:
            self._failure = interruption
        # The call uses its arguments until it returns, however impatient the user is.
        while thread.ident and not self._done.is_set():
            with contextlib.suppress(BaseException):
                self._done.wait()
        if self._failure is not None:
            raise self._failure
        return self._status

    def _serve(self, call: Callable[[], int]) -> None:
        progress, log = _ProgressCallback(self._on_progress), _LogCallback(self._on_log)
        cancel = _CancelCallback(self._on_poll)
        metric = _metric.Callback(self._on_metric)
        sharing = _team.ClaimCallback(self._on_claim), _team.PublishCallback(self._on_publish)
        try:
            _set_progress(self._context, progress, None)
            _set_cancel(self._context, cancel, None)
            _set_log(self._context, log, None)
            if self._metric is not None:
                self._context.check(
                    _metric.set_metric(self._context, metric, None, _metric.AS_FILE)
                )
            if team := self._team:
                self._context.check(
                    _team.set_team(self._context, team.member, team.members, *sharing, None)
                )
            if self._failure is None:
                self._status = call()
        except BaseException as failure:
            self._failure = failure
        finally:
            self._done.set()

    def _on_progress(self, _: None, stage: bytes, done: int, total: int) -> bool:
        try:
            return self._progress(stage.decode(), done, total) is not False
        except BaseException as failure:
            self._failure = failure
            return False

    def _on_poll(self, _: None) -> bool:
        try:
            if isinstance(self._progress, Display):
                self._progress.refresh()
        except BaseException as failure:
            self._failure = failure
        return self._failure is not None

    def _on_metric(self, _: None, given: Any, result: Any) -> int:
        try:
            result.contents.value = _metric.score(self._metric, given.contents)
        except BaseException as failure:
            self._failure = failure
            result.contents.message = repr(failure).encode(errors="replace")[:900]
            return _metric.FAILED
        return 0

    def _on_claim(self, _: None, key: bytes, result: int, size: int) -> int:
        try:
            return _team.claim(self._team, key, result, size) if self._team else _team.GRANTED
        except BaseException as failure:
            self._failure = failure
            return _team.GRANTED

    def _on_publish(self, _: None, key: bytes, result: int, size: int) -> None:
        try:
            if self._team:
                self._team.publish(key, ctypes.string_at(result, size))
        except BaseException as failure:
            self._failure = failure

    def _on_log(self, _: None, level: int, message: bytes) -> None:
        self.warnings.append(message.decode())
