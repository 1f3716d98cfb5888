"""A progress bar on standard error, for terminals and notebooks."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Progress = bool | Callable[[str, int, int], object] | None
"""True or False for a bar; None for one on a terminal or in a notebook; or a function of the
stage, the steps done and their total, which may return False to cancel the job."""


class _Bar:
    WIDTH = 24
    SECONDS_BETWEEN_DRAWINGS = 0.1

    def __init__(self) -> None:
        self._started = self._drawn = 0.0
        self._length = 0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done == 0:
            self._started = now
        if now - self._drawn < self.SECONDS_BETWEEN_DRAWINGS:
            return
        self._drawn = now
        line = f"{stage} [{'#' * (self.WIDTH * done // total):.<{self.WIDTH}}] {done}/{total}"
        if done:
            minutes, seconds = divmod(round((now - self._started) * (total - done) / done), 60)
            line += f", {minutes}:{seconds:02} left"
        self._draw(line)

    def clear(self) -> None:
        if self._length:
            self._draw("")
            print(end="\r", file=sys.stderr, flush=True)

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
        bar = _Bar()
        try:
            yield bar
        finally:
            bar.clear()
    else:
        yield lambda stage, done, total: None
