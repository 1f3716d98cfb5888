"""The actor through which the members of one job on Ray pass their results."""

import contextlib
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

# A member that is further behind than this does the parts itself.
MOST_KEPT_BYTES = 1 << 30


class Exchange:
    def __init__(self) -> None:
        self._tasks: dict[int, Any] = {}
        self._owners: dict[bytes, int] = {}
        self._results: dict[bytes, bytes] = {}
        self._kept_bytes = 0

    def watch(self, tasks: dict[int, Any]) -> None:
        """Takes the Ray task of each member but the first."""
        self._tasks = tasks

    def _has_ended(self, member: int) -> bool:
        return member in self._tasks and bool(ray.wait([self._tasks[member]], timeout=0)[0])

    def claim(self, member: int, key: bytes) -> bytes | bool:
        if key in self._results:
            return self._results[key]
        if self._has_ended(self._owners.setdefault(key, member)):
            self._owners[key] = member
        return self._owners[key] == member

    def publish(self, key: bytes, result: bytes) -> None:
        self._owners.pop(key, None)
        self._kept_bytes += len(result) - len(self._results.get(key, b""))
        self._results[key] = result
        while self._kept_bytes > MOST_KEPT_BYTES:
            self._kept_bytes -= len(self._results.pop(next(iter(self._results))))


@dataclass(frozen=True)
class Member:
    """It goes on alone if the exchange dies."""

    exchange: Any
    member: int
    members: int

    def claim(self, key: bytes) -> bytes | bool:
        try:
            answer: bytes | bool = ray.get(self.exchange.claim.remote(self.member, key))
        except RayError:
            return True
        return answer

    def publish(self, key: bytes, result: bytes) -> None:
        with contextlib.suppress(RayError):
            ray.get(self.exchange.publish.remote(key, result))
