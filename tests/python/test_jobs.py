"""Whole jobs from Python."""

import itertools
import json
import os
import pickle
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import ptq


def fast(demo, **settings):
    return ptq.run(**{"model": demo.model, "data": demo.images, "effort": "fast"} | settings)


def test_a_config_file_runs_with_settings_over_it(demo, tmp_path):
    output, fields = tmp_path / "out.onnx", tmp_path / "report.json"
    report = ptq.run(demo.config, output=output, effort="fast", report={"json": fields})
    assert report.passed
    assert report.model is None
    assert report["size"]["quantized_bytes"] == output.stat().st_size
    assert dict(report) == json.loads(fields.read_text()) == json.loads(report.json)
    assert "PASSED" in str(pickle.loads(pickle.dumps(report)))


def test_every_kind_of_config_gives_the_same_model(demo, tmp_path):
    text = f"model: {demo.model}\noutput: {tmp_path}/a.onnx\nweights: {{type: int4}}\neffort: fast"
    ptq.run(text, data=demo.images)
    mapping = {"model": demo.model.read_bytes(), "weights": {"type": "int4"}, "effort": "fast"}
    models = [
        ptq.run(mapping, data=demo.images).model,
        ptq.run(text, data=demo.images, output=None).model,
        fast(demo, **{"weights.type": "int4"}).model,
    ]
    assert set(models) == {(tmp_path / "a.onnx").read_bytes()}
    assert fast(demo).model not in models


def test_a_model_as_bytes_leaves_no_file_and_can_be_checked(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    descriptors = len(os.listdir("/proc/self/fd"))
    model = demo.model.read_bytes()
    made = fast(demo, model=model, check_data=demo.images, check={"require": {"sqnr_db": 200}})
    checked = ptq.check(model=model, output=made.model, data=demo.images)
    assert not made.passed
    assert checked["outputs"] == made["outputs"]
    assert made["model"] == made["output"] == ptq.inspect(model)["model"] == "(in memory)"
    assert not os.listdir()
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_a_search_keeps_its_result_in_memory(demo, tmp_path):
    least = fast(demo)["outputs"][0]["sqnr_db"] + 1
    check = {"require": {"sqnr_db": least}, "on_miss": "search"}
    report = fast(demo, check=check)
    fast(demo, check=check, output=tmp_path / "out.onnx")
    assert report["rules"]
    assert report.model == (tmp_path / "out.onnx").read_bytes()


def test_specs_give_the_codes_of_an_integer_interface(demo):
    assert ptq.specs(demo.model).inputs == [ptq.Spec("image", "float32", ("batch", 1, 28, 28))]
    model = fast(demo, interface="integer").model
    (image,), (scores,) = ptq.specs(model)
    assert (image.type, image.scale, image.zero_point) == ("uint8", 1, 0)
    assert scores.quantized_type.startswith("!quant.uniform<u8:f32")

    codes = onnxruntime.InferenceSession(model).run(None, {"image": demo.images})[0]
    floats = ptq.infer(demo.model, demo.images)["scores"]
    assert ptq.compare(floats, (codes - np.float32(scores.zero_point)) * scores.scale).sqnr_db > 30


def test_the_other_commands_match_the_command_line(demo, quantize):
    assert ptq.inspect(demo.model) == json.loads(quantize("inspect", demo.model, "--json").stdout)
    assert ptq.init(demo.model) == quantize("init", demo.model).stdout
    assert ptq.bench(demo.model, {"image": demo.images[:1]})["best_ms"] > 0
    assert fast(demo, dry_run=True).model is None


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"efort": "fast"}, ptq.ConfigError, "effort"),
        ({"calibration": {"data": iter([])}}, ptq.ConfigError, "batches go in data"),
        (
            {"model": b"<html>"},
            ptq.ModelError,
            r"^\(in memory\): it is not a model in a known format",
        ),
        ({"model": "a\0b"}, ptq.UsageError, "null character"),
        ({"output": b"bytes"}, ptq.UsageError, "can only be checked"),
        ({"data": "missing.npz"}, ptq.DataError, "missing.npz"),
        ({"threads": -1}, ptq.UsageError, "threads"),
    ],
)
def test_failures_are_exceptions(demo, settings, error, words):
    with pytest.raises(error, match=words):
        fast(demo, **settings)


def test_warnings_point_at_the_caller(demo):
    with pytest.warns(ptq.QuantizationWarning, match="saturate") as caught:
        fast(demo, saturation="allow")
    assert caught[0].filename == __file__


def test_progress_is_shown_or_told(demo, capsys):
    told = []
    fast(demo, progress=lambda *step: told.append(step))
    assert ("calibrating", 40, 40) in told
    assert not capsys.readouterr().err
    fast(demo, progress=True)
    shown = capsys.readouterr().err
    assert "calibrating [...." in shown
    assert shown.endswith(" \r")


def test_a_log_gets_lines_with_the_time_left(demo, capsys, monkeypatch):
    clock = itertools.count(step=10)
    monkeypatch.setattr("ptq._progress.time", SimpleNamespace(monotonic=lambda: next(clock)))
    fast(demo, progress="lines", threads=1)
    shown = capsys.readouterr().err
    assert re.search(r"^calibrating: 20/40, about \d+ min left$", shown, re.MULTILINE)
    assert "\r" not in shown


@pytest.mark.parametrize("stage", ["calibrating", "rounding weights", "fitting layers", "checking"])
def test_a_callback_cancels_any_stage(demo, tmp_path, stage):
    with pytest.raises(ptq.Cancelled):
        fast(demo, output=tmp_path / "m.onnx", effort="standard", progress=lambda s, *_: s != stage)
    assert not os.listdir(tmp_path)


def test_an_exception_in_a_callback_reaches_the_caller(demo):
    with pytest.raises(ZeroDivisionError):
        fast(demo, progress=lambda stage, *_: stage != "checking" or 1 / 0)


def test_ctrl_c_stops_a_job(demo, tmp_path):
    stages = []

    def interrupt(stage, done, total):
        if stage == "calibrating" and stage not in stages:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        stages.append(stage)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fast(demo, data=[demo.images] * 2000, output=tmp_path / "m.onnx", progress=interrupt)
    finally:
        signal.signal(signal.SIGINT, before)
    assert "checking" not in stages
    assert not os.listdir(tmp_path)


def test_jobs_run_side_by_side(demo):
    """Each waits for the other from within the library."""
    both = threading.Barrier(2, timeout=60)

    def meet(stage, done, total):
        if (stage, done) == ("calibrating", 0):
            both.wait()

    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda n: fast(demo, threads=n, progress=meet), [1, 3]))
    assert reports[0].model == reports[1].model


def test_a_notebook_shows_names_as_text(demo):
    model = onnx.load(demo.model)
    model.graph.node[0].name = "<script>"
    report = fast(demo, model=model.SerializeToString())
    assert report.html.startswith("<!doctype html>") and report.markdown.startswith("#")
    shown = report._repr_html_()
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown
