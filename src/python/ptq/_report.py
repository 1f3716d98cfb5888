"""What quantizing or checking found."""

import ctypes
import html
import json
from collections.abc import Callable, Iterator, Mapping
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

from ._context import create, work
from ._metric import Metric
from ._native import Handle, JobOptions, fallible, function, take_text
from ._progress import Progress
from ._team import Team

_model = function("ptq_report_model", c_void_p, c_void_p, c_void_p)
_render = fallible("ptq_report_render", c_void_p, c_int, c_void_p)
_free = function("ptq_report_free", None, c_void_p)

TEXT, JSON, LINE, MARKDOWN, HTML, DETAILS = range(6)


def _text(report: c_void_p, style: int) -> str:
    return take_text(create(_render, report, style))


def _cell(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
    return f"<td>{html.escape(text)}</td>"


def _table(rows: list[dict[str, Any]], *columns: str) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    body = "".join(f"<tr>{''.join(_cell(row[column]) for column in columns)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>" if rows else ""


class Report(Mapping[str, Any]):
    """The fields of the JSON report, such as `report["size"]`, as plain data that can be pickled.

    `json` is their text. `model` is the quantized model of a job without an `output`.
    `markdown` is a summary for a pull request, and `html` a whole page, which measures the blame
    of each layer if the job set `report.html`. `details` is the summary as `--verbose` prints it.
    """

    def __init__(self, report: c_void_p) -> None:
        """Copies a `ptq_report *`, which stays the caller's."""
        self.json = _text(report, JSON)
        self.markdown = _text(report, MARKDOWN)
        self.html = _text(report, HTML)
        self.details = _text(report, DETAILS)
        self._summary = _text(report, TEXT)
        self._line = _text(report, LINE)
        self._fields: dict[str, Any] = json.loads(self.json)
        size = c_size_t()
        model = _model(report, byref(size))
        self.model = ctypes.string_at(model, size.value) if model else None

    @property
    def passed(self) -> bool:
        """Whether every requirement was met; true where there was none."""
        return bool(self["passed"])

    def __getitem__(self, field: str) -> Any:
        return self._fields[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __str__(self) -> str:
        return self._summary.rstrip()

    def __repr__(self) -> str:
        return f"<ptq.Report: {self._line.rstrip()}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        layers = ("name", "op", "weights", "input", "output", "sqnr_db", "drop_db", "reason")
        return "".join(
            [
                f"<p><b>{html.escape(self._line.rstrip())}</b></p>",
                _table(self["requirements"], "key", "output", "required", "measured", "met"),
                _table(self["outputs"], "name", "sqnr_db", "cosine", "max_abs_error", "agreement"),
                *(f"<p>Warning: {html.escape(warning)}</p>" for warning in self["warnings"]),
                f"<details><summary>{len(self['layers'])} layers</summary>",
                f"{_table(self['layers'], *layers)}</details>",
            ]
        )


def run_job(
    job: Callable[..., int],
    subject: Handle,
    options: JobOptions,
    threads: int,
    progress: Progress,
    metric: Metric,
    team: Team | None = None,
) -> Report:
    """Runs a job of the C API on a config or a session."""
    report = c_void_p()
    with Handle(report, _free):
        work(
            job,
            subject,
            byref(options),
            byref(report),
            threads=threads,
            progress=progress,
            metric=metric,
            team=team,
        )
        return Report(report)
