"""Members of a team take each other's results, and write the bytes of one machine."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import ptq
from networks import save_wide_perceptron
from ptq._jobs import run_in_team

JOB = {"model": "m.onnx", "calibration.data": "d.npz", "output": "q.onnx", "report.json": "r.json"}
SOLVES = {"weights.type": "int4"}
MEASURED_SENSITIVITY = {"effort": "fast", "check.require.sqnr_db": 42}
PREDICTED_SENSITIVITY = {"effort": "fast", "budget.bits_per_weight": 6}


@dataclass
class Member:
    """Each part that was published is busy when it is first asked for."""

    member: int
    results: dict
    members: int = 3
    taken: list = field(default_factory=list)
    published: list = field(default_factory=list)

    def claim(self, key):
        if key not in self.results:
            return True
        self.taken.append(key)
        return self.results[key] if self.taken.count(key) > 1 else False

    def publish(self, key, result):
        self.published.append(key)
        self.results[key] = result


@pytest.fixture(autouse=True)
def job_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=save_wide_perceptron("m.onnx").samples(64))


def run(member, settings, threads=1):
    run_in_team(JOB, settings, member, threads, progress=False)
    return member


@pytest.mark.parametrize("settings", [SOLVES, MEASURED_SENSITIVITY, PREDICTED_SENSITIVITY])
def test_the_first_member_writes_the_same_bytes_from_the_results_of_another(settings):
    helper = run(Member(2, {}), settings, threads=2)
    assert len(helper.published) >= 3
    assert sorted(path.name for path in Path().iterdir()) == ["d.npz", "m.onnx"]

    ptq.run(JOB, output="alone.onnx", progress=False, **settings)
    lost = helper.published[1]
    first = run(Member(0, {k: v for k, v in helper.results.items() if k != lost}), settings)
    assert first.published == [lost]
    assert set(first.taken) >= set(helper.published) - {lost}
    assert Path("q.onnx").read_bytes() == Path("alone.onnx").read_bytes()


def test_a_member_with_other_samples_shares_no_solve():
    helper = run(Member(1, {}), SOLVES)
    np.savez("d.npz", x=np.load("d.npz")["x"] + np.float32(0.01))
    first = run(Member(0, helper.results), SOLVES)
    assert first.published
    assert set(first.taken).isdisjoint(helper.published)


def test_a_member_past_the_last_is_refused():
    with pytest.raises(ptq.UsageError, match="no member 3 of 3"):
        run(Member(3, {}), SOLVES)
