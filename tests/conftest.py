"""Fixtures for every Python test."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# The module ptq comes from the checkout, in the processes that tests start too.
os.environ["PTQ_LIBRARY"] = os.path.abspath(os.environ.get("PTQ_LIBRARY", ROOT / "build/libptq.so"))
os.environ["PYTHONPATH"] = str(ROOT / "src/python")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def quantize():
    """Runs the command, asserts its exit status and returns the finished process.

    `env` adds to the environment. Other keywords, such as `cwd`, go to subprocess.run.
    """
    binary = Path(os.environ.get("PTQ_BINARY", ROOT / "build/quantize")).resolve()
    if not binary.is_file():
        pytest.fail(f"{binary} is not built; run scripts/test", pytrace=False)

    def run(*arguments, expect=0, env=None, **options):
        done = subprocess.run(
            [binary, *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | (env or {}),
            check=False,
            **options,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def unsanitized(quantize):
    """The command's path, for tests of its memory."""
    binary = quantize("--version").args[0]
    if b"__asan_init" in binary.read_bytes():
        pytest.skip("the sanitizer holds on to freed memory")
    return binary


@pytest.fixture(scope="session")
def shared():
    """The folder of real models beside the checkout, which the repository cannot hold."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("no folder of real models beside the checkout")
    return folder
