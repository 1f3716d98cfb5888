"""Jobs on several threads. scripts/races runs this file under ThreadSanitizer."""

import pytest

from small_jobs import JOBS, save_jobs


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return save_jobs(tmp_path_factory.mktemp("jobs"), samples=12)


@pytest.mark.parametrize("name", JOBS)
def test_threads_change_no_byte(quantize, jobs, name):
    config, output = jobs[name]
    quantize("run", config, "--threads", 4)
    with_four = output.read_bytes()
    quantize("run", config, "--threads", 1)
    assert output.read_bytes() == with_four
