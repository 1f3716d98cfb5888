"""A job's place among several that divide its work: see <ptq/team.h>."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Protocol

from ._native import fallible

GRANTED, BUSY, DONE = range(3)  # ptq_claim_answer

ClaimCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p, c_size_t)
PublishCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_void_p, c_size_t)
set_team = fallible(
    "ptq_context_set_team", c_size_t, c_size_t, ClaimCallback, PublishCallback, c_void_p
)


class Team(Protocol):
    @property
    def member(self) -> int: ...

    @property
    def members(self) -> int: ...

    def claim(self, key: bytes) -> bytes | bool:
        """The part's result, or else whether this member is to do it."""

    def publish(self, key: bytes, result: bytes) -> None: ...


def claim(team: Team, key: bytes, result: int, size: int) -> int:
    answer = team.claim(key)
    if isinstance(answer, bytes) and len(answer) == size:
        ctypes.memmove(result, answer, size)
        return DONE
    return BUSY if answer is False else GRANTED
