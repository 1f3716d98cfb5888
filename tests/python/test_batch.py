"""Shards and batches from Python."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ptq
from tiny_models import random_rows, save_linear

JOB = {"model": "m.onnx", "calibration.data": "d.npz", "effort": "fast", "weights.type": "int8"}


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_linear("m.onnx")
    np.savez("d.npz", x=random_rows(40, 8))


def test_merged_shards_give_the_bytes_of_the_data():
    for index in range(3):
        ptq.calibrate(JOB, shard=(index, 3), output=f"{index}.stats")
    ptq.merge(Path().glob("*.stats"), output="all")
    merged = ptq.run(JOB, calibration={"data": None, "statistics": "all"})
    assert merged.model == ptq.run(JOB).model
    ptq.merge(["0.stats", "2.stats"], output="some")
    with pytest.raises(ptq.DataError, match="lacks the shards from 1/3 up to 2/3"):
        ptq.run(JOB, calibration={"statistics": "some"})
    with pytest.raises(ptq.UsageError, match="no shard"):
        ptq.calibrate(JOB, shard=(-1, 3), output="x")


def test_a_batch_reports_each_job_and_comes_from_the_cache_the_second_time():
    matrix = {"check.require.sqnr_db": [20, 90]}
    configs = [JOB | {"matrix": matrix, "output": "out/{check.require.sqnr_db}.onnx"}, "lost.yaml"]
    for cached in [False, True]:
        batch = pickle.loads(pickle.dumps(ptq.run_batch(*configs, junit=Path("junit.xml"))))
        assert [(job.name, job.exit_status) for job in batch.jobs] == [
            ("config 1[20]", 0),
            ("config 1[90]", 1),
            ("lost.yaml", 2),
        ]
        assert batch.jobs[0].report["cached"] == cached
        assert batch.jobs[0].report["layers"][0]["name"] == "fc"
    assert isinstance(batch.jobs[2].error, ptq.ConfigError)
    assert (batch.passed, batch.exit_status) == (False, 2)
    assert str(batch).endswith("3 jobs: 1 passed, 1 missed a requirement, 1 failed")
    assert Path("junit.xml").read_text().count("<testcase") == 3
    assert ptq.check_batch(JOB, output="out/20.onnx").passed
    assert not ptq.run_batch(configs[0], cache=False).jobs[0].report["cached"]


def test_colliding_outputs_and_cancelling_raise():
    with pytest.raises(ptq.ConfigError, match="both write"):
        ptq.run_batch(JOB, JOB | {"effort": "best"}, output="q.onnx")
    with pytest.raises(ptq.Cancelled):
        ptq.run_batch(JOB, output="q.onnx", junit="junit.xml", progress=lambda *_: False)
    assert sorted(path.name for path in Path().iterdir()) == ["d.npz", "junit.xml", "m.onnx"]
    assert "cancelled</error>" in Path("junit.xml").read_text()


def broken_loader():
    yield random_rows(4, 8)
    raise KeyError("no more")


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"data": "absent.npz"}, ptq.DataError, "absent.npz"),
        ({"weights": {"type": "int3"}}, ptq.ConfigError, "int3"),
        ({"data": [random_rows(4, 7)]}, ptq.DataError, "batch 0"),
        ({"data": broken_loader()}, KeyError, "no more"),
        ({"progress": lambda *_: False}, ptq.Cancelled, "cancelled"),
        ({"output": "d.npz"}, ptq.ConfigError, "would overwrite"),
    ],
)
def test_an_exception_leaves_no_passing_report(settings, kind, words):
    report = {"json": "r.json", "html": "r.html"}
    assert ptq.run(JOB, report=report).passed
    with pytest.raises(kind, match=words):
        ptq.run(JOB, **settings, report=report)
    written = json.loads(Path("r.json").read_text())
    assert not written["passed"]
    assert words in written["error"]
    assert not Path("r.html").exists()


def test_a_refused_batch_leaves_no_passing_report():
    assert ptq.run_batch(JOB, output="q.onnx", junit="junit.xml").passed
    with pytest.raises(ptq.ConfigError):
        ptq.run_batch(JOB, JOB, output="q.onnx", junit="junit.xml", dry_run=True)
    assert "<error" not in Path("junit.xml").read_text()
    with pytest.raises(ptq.ConfigError):
        ptq.run_batch(JOB, JOB, output="q.onnx", junit="junit.xml")
    assert Path("junit.xml").read_text().count("both write q.onnx; give") == 4


def test_a_bad_row_of_the_batches_is_named():
    rows = random_rows(12, 8)
    rows[9] = np.nan
    with pytest.raises(ptq.DataError, match="the calibration data, row 9"):
        ptq.run(JOB, data=[rows[:4], rows[4:].astype(np.float64)])


def test_ray_is_optional():
    code = "import sys, ptq; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_list_of_targets_is_a_batch_that_calibrates_once():
    targets, stages = ["onnxruntime", "openvino"], []
    batch = ptq.run_batch(
        JOB,
        target=targets,
        output="q.onnx",
        cache=False,
        progress=lambda *step: stages.append(step),
    )
    assert [job.name for job in batch.jobs] == [f"config 1[{target}]" for target in targets]
    assert stages.count(("calibrating", 0, 40)) == 1
    for target in targets:
        assert Path(f"q-{target}.onnx").read_bytes() == ptq.run(JOB, target=target).model
    with pytest.raises(ptq.ConfigError, match=r"ptq\.run_batch"):
        ptq.run(JOB, target=targets)
    with pytest.raises(ptq.ConfigError, match="save the samples to a file"):
        ptq.run(model="m.onnx", data=[random_rows(4, 8)], target=targets)
