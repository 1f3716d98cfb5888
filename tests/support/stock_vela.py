"""Vela, Arm's compiler for the Ethos-U NPUs."""

import contextlib
import csv
import io
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ethosu.vela import vela

ACCELERATORS = {
    "ethos-u55": "ethos-u55-128",
    "ethos-u65": "ethos-u65-256",
    "ethos-u85": "ethos-u85-256",
}


@dataclass(frozen=True)
class Compiled:
    cpu_operators: int
    flash_bytes: int  # of the weights and commands, where Vela's defaults use flash: on the U55


def compile_for(path, npu="ethos-u55"):
    printed = io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(printed):
        vela.main([str(path), "--accelerator-config", ACCELERATORS[npu], "--output-dir", folder])
        summary = next(Path(folder).glob("*summary*.csv")).read_text()
    (row,) = csv.DictReader(summary.splitlines())
    return Compiled(
        int(re.findall(r"CPU operators = (\d+)", printed.getvalue())[0]),
        round(1024 * float(row["off_chip_flash_memory_used"])),
    )
