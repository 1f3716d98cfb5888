"""What quantizing or checking found."""

import json
from ctypes import byref, c_int, c_void_p
from typing import Any, Self

from ._context import Context
from ._native import Handle, fallible, function, take_text

_render = fallible("ptq_report_render", c_void_p, c_int, c_void_p)
_free = function("ptq_report_free", None, c_void_p)

TEXT, JSON, LINE = range(3)


def render(context: Context, report: Handle | c_void_p, style: int) -> str:
    text = c_void_p()
    context.call(_render, report, style, byref(text))
    return take_text(text)


class Report:
    """Plain data that can be pickled. `report["size"]` is a field of the JSON report."""

    def __init__(self, context: Context, report: Handle | c_void_p) -> None:
        """Copies a `ptq_report *`, which stays the caller's."""
        self.json = render(context, report, JSON)
        self._summary = render(context, report, TEXT)
        self._line = render(context, report, LINE)
        self._fields: dict[str, Any] = json.loads(self.json)

    @classmethod
    def take(cls, context: Context, report: c_void_p) -> Self:
        """Copies a `ptq_report *` and frees it."""
        try:
            return cls(context, report)
        finally:
            _free(report)

    @property
    def passed(self) -> bool:
        """Whether every requirement was met; true where there was none."""
        return bool(self["passed"])

    def __getitem__(self, field: str) -> Any:
        return self._fields[field]

    def __str__(self) -> str:
        return self._summary.rstrip()

    def __repr__(self) -> str:
        return f"<ptq.Report: {self._line.rstrip()}>"
