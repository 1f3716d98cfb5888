"""ptq.ray on a real cluster of two nodes on loopback, of which a worker is killed midway."""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ptq

DEMO = Path(__file__).resolve().parents[2] / "configs/demo"
JOB = {"model": "m.onnx", "calibration.data": "d.npz", "effort": "fast"}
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


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]


def is_working(pid):
    """A worker takes its task's name, and has the library loaded once it is at work."""
    title, maps = (Path(f"/proc/{pid}", name).read_bytes() for name in ["cmdline", "maps"])
    return title.startswith((b"ray::_calibrate_shard", b"ray::_run_job")) and b"libptq" in maps


def kill_a_worker_at_work(node, work):
    (raylet,) = node.all_processes["raylet"]
    while not work.done():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for pid in filter(is_working, children_of(raylet.process.pid)):
                os.kill(pid, signal.SIGSTOP)
                caught = is_working(pid)
                os.kill(pid, signal.SIGKILL if caught else signal.SIGCONT)
                if caught:
                    return
        time.sleep(0.01)
    pytest.fail(f"the second node was never seen at work: {work.exception()}")


def models_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.onnx")}


def test_a_cluster_that_loses_a_worker_gives_the_bytes_of_one_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DEMO / "fashion.onnx", "m.onnx")
    with np.load(DEMO / "test.npz") as demo:
        np.savez("d.npz", **{name: np.concatenate([rows] * 2) for name, rows in demo.items()})
    matrix = {"weights.type": ["int8", "int4", "int3"], "check.require.sqnr_db": [0, 90]}
    config = JOB | {"matrix": matrix, "output": "out/{weights.type}-{check.require.sqnr_db}.onnx"}
    ptq.calibrate(JOB, output="here.stats")
    here = ptq.run_batch(config, cache=False)
    os.rename("out", "here")

    with two_nodes() as (cluster, second), ThreadPoolExecutor(1) as driver:
        from ptq import ray as on_ray

        work = driver.submit(on_ray.calibrate, JOB, shards=6, output="there.stats")
        kill_a_worker_at_work(second, work)
        work.result(timeout=120)
        assert Path("there.stats").read_bytes() == Path("here.stats").read_bytes()

        work = driver.submit(on_ray.run_batch, config, junit="junit.xml", cache=False)
        kill_a_worker_at_work(second, work)
        cluster.remove_node(second, allow_graceful=False)
        there = work.result(timeout=120)

        np.savez("d.npz", x=np.full((2, 1, 28, 28), np.nan, np.float32))
        with pytest.raises(ptq.DataError, match="NaN"):
            on_ray.calibrate(JOB, output="never.stats")

    assert len(models_in("out")) == 4
    assert models_in("out") == models_in("here")
    assert [job.exit_status for job in there.jobs] == [0, 1, 0, 1, 2, 2]
    for ours, theirs in zip(here.jobs, there.jobs, strict=True):
        assert str(ours.error) == str(theirs.error)
        assert ours.error or ours.report["layers"] == theirs.report["layers"]
    assert 'tests="6" failures="2" errors="2"' in Path("junit.xml").read_text()
    with pytest.raises(ptq.UsageError, match=r"ray\.init"):
        on_ray.run_batch(config)
