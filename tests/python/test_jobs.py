"""Whole jobs from Python."""

from pathlib import Path

import ptq

DEMO = Path(__file__).parents[2] / "configs/demo.yaml"


def test_a_config_file_runs(tmp_path):
    report = ptq.run(DEMO, output=tmp_path / "out.onnx", effort="fast", report={"json": None})
    assert report.passed
    assert report["size"]["quantized_bytes"] == (tmp_path / "out.onnx").stat().st_size
