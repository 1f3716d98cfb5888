"""Progress on standard error: a bar for terminals and notebooks, and lines for a log."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from ctypes import c_double, c_size_t, c_void_p
from typing import Literal

from ._native import Handle, function

_create = function("ptq_estimator_create", c_void_p)
_free = function("ptq_estimator_free", None, c_void_p)
_start = function("ptq_estimator_start", None, c_void_p, c_double)
_update = function("ptq_estimator_update", c_double, c_void_p, c_double, c_size_t, c_size_t)

Progress = bool | Literal["lines"] | Callable[[str, int, int], object] | None
"""True or False for a bar; None for one on a terminal or in a notebook; "lines" for a plain line
every ten seconds; or a function of the stage, the steps done and their total, which may return
False to cancel the job."""


def _roughly(seconds: float) -> str:
    """No finer than an estimate deserves, so that the text seldom changes."""
    if seconds <= 55:
        return f"{math.ceil(seconds / 5) * 5 if seconds > 10 else math.ceil(seconds)} s"
    if seconds < 3570:
        return f"{round(seconds / 60)} min"
    hours, minutes = divmod(round(seconds / 300) * 5, 60)
    return f"{hours} h {minutes} min"


class Display:
    """Takes the reports of progress, and `refresh` between them."""

    WIDTH = 24

    def __init__(self, as_lines: bool) -> None:
        self._as_lines = as_lines
        self._interval = 10 if as_lines else 0.1
        self._estimator = Handle(c_void_p(_create()), _free)
        self._shown = time.monotonic() if as_lines else -math.inf
        self._step = ("", 0, 0)
        self._length = 0

    def __call__(self, stage: str, done: int, total: int) -> None:
        if done == 0:
            _start(self._estimator, time.monotonic())
        self._step = stage, done, total
        self._show(is_due=done == 0 and not self._as_lines)

    def refresh(self) -> None:
        self._show(is_due=False)

    def close(self) -> None:
        self._estimator.close()
        if self._length:
            self._draw("")
            print(end="\r", file=sys.stderr, flush=True)

    def _show(self, is_due: bool) -> None:
        stage, done, total = self._step
        now = time.monotonic()
        left = _update(self._estimator, now, done, total)
        if done >= total or not (is_due or now - self._shown >= self._interval):
            return
        self._shown = now
        count = f"{done}/{total}" + (f", about {_roughly(left)} left" if left > 0 else "")
        if self._as_lines:
            print(f"{stage}: {count}", file=sys.stderr, flush=True)
        else:
            self._draw(f"{stage} [{'#' * (self.WIDTH * done // total):.<{self.WIDTH}}] {count}")

    def _draw(self, line: str) -> None:
        # Padded, since notebooks know no escape that erases a line.
        print(f"\r{line:<{self._length}}", end="", file=sys.stderr, flush=True)
        self._length = len(line)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def progress_callback(progress: Progress) -> Iterator[Callable[[str, int, int], object]]:
    if callable(progress):
        yield progress
    elif progress or (progress is None and _is_watched()):
        with contextlib.closing(Display(as_lines=progress == "lines")) as display:
            yield display
    else:
        yield lambda stage, done, total: None
