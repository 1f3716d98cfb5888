"""A function as the metric."""

import json

import numpy as np
import onnxruntime
import pytest

import ptq

pytestmark = pytest.mark.filterwarnings("ignore::ptq.QuantizationWarning")


def test_a_function_scores_both_models(demo):
    def likelihood(outputs):
        return outputs["scores"][np.arange(40), demo.labels[outputs["sample.index"]]].mean()

    def judged(model):
        scores = onnxruntime.InferenceSession(model).run(None, {"image": np.float32(demo.images)})[
            0
        ]
        return pytest.approx(scores[np.arange(40), demo.labels].mean(), rel=1e-3)

    job = {"model": demo.model, "data": demo.images, "metric": likelihood}
    made = ptq.run(**job, check_data=demo.images, effort="fast")
    assert made["metric"]["float"] == judged(demo.model)
    assert made["metric"]["quantized"] == judged(made.model)
    checked = ptq.check(**job, output=made.model, check={"require": {"metric_drop": -1}})
    assert checked["metric"] == made["metric"]
    assert not checked.passed


def test_a_batch_takes_a_metric(demo, tmp_path):
    np.save(tmp_path / "d.npy", demo.images)
    job = {"model": demo.model, "output": tmp_path / "q.onnx", "check.data": tmp_path / "d.npy"}
    for run in ptq.run_batch, ptq.check_batch:
        (outcome,) = run(job, activations={"type": "float"}, metric=len).jobs
        assert outcome.report["metric"]["quantized"] == 5


@pytest.mark.parametrize(
    ("metric", "error", "words"),
    [
        (lambda outputs: outputs["typo"], KeyError, "typo"),
        (lambda _: None, ptq.UsageError, "gave a NoneType"),
        (lambda outputs: outputs["scores"], ptq.UsageError, "one number"),
        (lambda _: np.inf, ptq.DataError, "gave infinity"),
        ("python score.py", ptq.UsageError, "pass a function"),
    ],
)
def test_a_metric_that_fails(demo, tmp_path, metric, error, words):
    report = tmp_path / "report.json"
    with pytest.raises(error, match=words):
        ptq.run(model=demo.model, data=demo.images, metric=metric, report={"json": report})
    assert words in json.loads(report.read_text())["error"]
