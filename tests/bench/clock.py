import time
from collections.abc import Callable


def best_ms(work: Callable[[], object], seconds: float = 1) -> float:
    """The quickest run is the one that the rest of the machine disturbed least."""
    best, end = float("inf"), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        work()
        best = min(best, time.perf_counter() - start)
    return 1000 * best
