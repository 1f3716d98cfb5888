"""The layering check must be able to fail."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("source", "included", "fault"),
    [
        ("src/graph/a.c", '"base/error.h"', None),
        ("src/cli/a.c", "<ptq/ptq.h>", None),
        ("kernels/a.c", "<stdio.h>", None),
        ("kernels/avx2/a.c", '"base/error.h"', "kernels/avx2/a.c:1: kernels must not include"),
        ("src/cli/a.c", '"../base/error.h"', "src/cli must not include src/base/error.h"),
        ("src/new/a.c", "<stdio.h>", "its folder is not a layer"),
    ],
)
def test_includes(pytestconfig, tmp_path, source, included, fault):
    files = {"include/ptq/ptq.h": "", "src/base/error.h": "", source: f"#include {included}\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    script = pytestconfig.rootpath / "scripts/check_layers.py"
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert done.returncode == (1 if fault else 0)
    assert (fault or "") in done.stdout
