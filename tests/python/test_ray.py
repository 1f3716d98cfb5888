"""ptq.ray on a real cluster of two nodes on loopback, of which a worker is killed midway."""

import contextlib
import os
import shutil
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ptq
from networks import save_wide_perceptron

DEMO = Path(__file__).resolve().parents[2] / "configs/demo"
JOB = {"model": "m.onnx", "calibration.data": "d.npz", "effort": "fast", "weights.type": "int8"}
PATIENCE_SECONDS = 300  # only ends a hang; a busy machine needs minutes
QUICK_TO_MISS_A_NODE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}


@contextlib.contextmanager
def two_nodes():
    """Gives the cluster and its second node. Nothing of it reaches beyond this machine."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as home:
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which means loopback alone
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        # Even with the dashboard and usage statistics off, this server would start and ask the
        # clouds' metadata addresses where it runs.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        cluster = Cluster()
        try:
            common = {"node_ip_address": "127.0.0.1", "include_log_monitor": False}
            cluster.add_node(
                include_dashboard=False,
                no_monitor=True,
                _system_config=QUICK_TO_MISS_A_NODE,
                **common,
            )
            second = cluster.add_node(**common)
            ray.init(address=cluster.address, log_to_driver=False)
            yield cluster, second
        finally:
            ray.shutdown()
            cluster.shutdown()


def halting_on(node, task, sign):
    """The task, which halts midway on that node and leaves its worker's PID at `sign`.

    Elsewhere it waits for the sign, so the node gets work however slowly its worker starts.
    """
    node_id = node.node_id

    def halt_midway(stage, done, total):
        if stage == "calibrating" and done:
            sign.symlink_to(str(os.getpid()))  # unlike a file, it appears with its content
            threading.Event().wait()

    def run(*arguments):
        import ray

        if ray.get_runtime_context().get_node_id() == node_id and not sign.is_symlink():
            halting = contextlib.nullcontext(halt_midway)
            with mock.patch("ptq._context.progress_callback", return_value=halting):
                return task(*arguments)
        while not sign.is_symlink():
            time.sleep(0.01)
        return task(*arguments)

    return run


def halting_at_a_result(sign):
    """A helper that has claimed a part, and leaves its PID at `sign` in place of the result."""

    def halt(*_):
        sign.symlink_to(str(os.getpid()))
        threading.Event().wait()

    def run(*arguments):
        from ptq import ray as on_ray

        with mock.patch.object(on_ray.Member, "publish", halt):
            on_ray._help(*arguments)

    return run


def waiting_for(sign):
    """A progress callback that holds its job back."""

    def wait(*_):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not sign.is_symlink() and time.monotonic() < deadline:
            time.sleep(0.01)

    return wait


def halted_worker(sign, work):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not sign.is_symlink():
        assert not work.done(), f"it ended with no worker halted: {work.exception()}"
        assert time.monotonic() < deadline, "the second node got no work"
        time.sleep(0.01)
    return int(os.readlink(sign))


def models_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.onnx")}


def test_a_cluster_that_loses_a_worker_gives_the_bytes_of_one_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DEMO / "fashion.onnx", "m.onnx")
    with np.load(DEMO / "test.npz") as demo:
        np.savez("d.npz", **{name: np.concatenate([rows] * 2) for name, rows in demo.items()})
    matrix = {"weights.type": ["int8", "int4", "int3"], "check.require.sqnr_db": [0, 90]}
    config = JOB | {"matrix": matrix, "output": "out/{weights.type}-{check.require.sqnr_db}.onnx"}
    several = JOB | {"target": ["onnxruntime", "openvino"], "output": "out/q.onnx"}
    ptq.calibrate(JOB, output="here.stats")
    here = ptq.run_batch(several, config, cache=False)
    os.rename("out", "here")
    np.savez("wide.npz", x=save_wide_perceptron("wide.onnx").samples(64))
    wide = {"model": "wide.onnx", "calibration.data": "wide.npz", "weights.type": "int4"}
    alone = ptq.run(wide).model

    # The cluster ends first, which frees a driver that still waits for it.
    with ThreadPoolExecutor(1) as driver, two_nodes() as (cluster, second):
        from ptq import ray as on_ray

        for task in "_calibrate_shard", "_run_job":
            halting = halting_on(second, getattr(on_ray, task), sign=tmp_path / task)
            monkeypatch.setattr(on_ray, task, halting)

        work = driver.submit(on_ray.calibrate, JOB, shards=6, output="there.stats")
        os.kill(halted_worker(tmp_path / "_calibrate_shard", work), signal.SIGKILL)
        work.result(timeout=PATIENCE_SECONDS)
        assert Path("there.stats").read_bytes() == Path("here.stats").read_bytes()

        assert on_ray.run(wide, threads=1, helpers=2).model == alone
        sign = tmp_path / "_help"
        monkeypatch.setattr(on_ray, "_help", halting_at_a_result(sign))
        work = driver.submit(on_ray.run, wide, threads=1, helpers=1, progress=waiting_for(sign))
        with pytest.warns(ptq.QuantizationWarning, match="went on without helper 1"):
            os.kill(halted_worker(sign, work), signal.SIGKILL)
            assert work.result(timeout=PATIENCE_SECONDS).model == alone

        work = driver.submit(on_ray.run_batch, several, config, junit="junit.xml", cache=False)
        os.kill(halted_worker(tmp_path / "_run_job", work), signal.SIGKILL)
        cluster.remove_node(second, allow_graceful=False)
        there = work.result(timeout=PATIENCE_SECONDS)

        np.savez("d.npz", x=np.full((2, 1, 28, 28), np.nan, np.float32))
        with pytest.raises(ptq.DataError, match="NaN"):
            on_ray.calibrate(JOB, output="never.stats")

    assert len(models_in("out")) == 6
    assert models_in("out") == models_in("here")
    assert sorted(os.listdir("out")) == sorted(os.listdir("here"))
    assert [job.exit_status for job in there.jobs] == [0, 0, 0, 1, 0, 1, 2, 2]
    for ours, theirs in zip(here.jobs, there.jobs, strict=True):
        assert str(ours.error) == str(theirs.error)
        assert ours.error or ours.report["layers"] == theirs.report["layers"]
    assert 'tests="8" failures="2" errors="2"' in Path("junit.xml").read_text()
    with pytest.raises(ptq.UsageError, match=r"ray\.init"):
        on_ray.run_batch(config)
