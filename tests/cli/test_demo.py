"""The demo, run on a copy so that it writes nothing into the checkout."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest


@pytest.fixture(scope="module")
def demo(quantize, pytestconfig, tmp_path_factory):
    root = tmp_path_factory.mktemp("demo")
    shutil.copytree(pytestconfig.rootpath / "configs", root / "configs")
    quantize("run", root / "configs/demo.yaml")
    return root


def classify(model, images):
    (scores,) = onnxruntime.InferenceSession(model).run(None, {"image": images.astype("float32")})
    return scores.argmax(1)


def test_the_report_agrees_with_onnx_runtime(demo):
    report = json.loads((demo / "out/fashion-int8.json").read_text())
    test = np.load(demo / "configs/demo/test.npz")
    assert report["passed"]
    for kind, model in [
        ("float", demo / "configs/demo/fashion.onnx"),
        ("quantized", demo / "out/fashion-int8.onnx"),
    ]:
        accuracy = np.mean(classify(model, test["image"]) == test["labels"])
        assert accuracy > 0.88
        assert report["accuracy"][kind] == pytest.approx(accuracy, abs=0.0025)
        assert report["size"][f"{kind}_bytes"] == model.stat().st_size
    assert report["size"]["quantized_bytes"] < report["size"]["float_bytes"] / 3


def test_labels_from_a_shuffled_csv_find_their_files(quantize, demo, tmp_path):
    images = np.load(demo / "configs/demo/test.npz")["image"][:20]
    labels = classify(demo / "configs/demo/fashion.onnx", images)
    labels[:5] = (labels[:5] + 1) % 10
    for index, image in enumerate(images):
        np.save(tmp_path / f"{index}.npy", image[None])
    rows = [
        f"{index}.npy;{labels[index]}\r\n" for index in np.random.default_rng(0).permutation(20)
    ]
    (tmp_path / "labels.csv").write_text("file;label\r\n" + "".join(rows), "utf-8-sig")
    job = {
        "model": str(demo / "configs/demo/fashion.onnx"),
        "output": str(demo / "out/fashion-int8.onnx"),
        "check": {"data": ".", "labels": "labels.csv"},
        "report": {"json": "report.json"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    quantize("check", tmp_path / "job.yaml")
    assert json.loads((tmp_path / "report.json").read_text())["accuracy"]["float"] == 0.75
