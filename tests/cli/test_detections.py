"""Detectors: their layouts, their detections against NumPy's, and mAP against pycocotools'."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from networks import session
from tiny_detectors import HEIGHT, SIDES, WIDTH, Detector, detections, iou, of_centres, save_photos


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def with_objectness(d):
    classes = d("Softmax", d.head(3, 4), axis=-1)
    return {"out": d.join(d.centres, d("Sigmoid", d.head(1, 3, -3)), classes)}


def with_background(d):
    chances = d("Softmax", d.join(d.head(1, 0.1), d.logits), axis=-1)
    return {"a": chances, "b": d.normalized(d.corners)}


def queries(d):
    order = np.random.default_rng(0).permutation(96)
    logits, boxes = d.join(d.logits, d.head(1, 0.1)), d.normalized(d.centres)
    return {"a": d("Gather", logits, order, axis=1), "b": d("Gather", boxes, order, axis=1)}


def final_rows(order, finish=lambda _, table: table):
    def build(d):
        parts = dict(zip("icbs", d.suppressed(), strict=True))
        return {"out": finish(d, d.join(*(parts[letter] for letter in order)))}

    return build


def torchvision(d):
    _, label, boxes, score = d.suppressed()
    label = d("Cast", d("Squeeze", label, [1]), to=TensorProto.INT64)
    return {"a": boxes, "b": label, "c": d("Squeeze", score, [1])}


def tensorflow(d):
    _, label, boxes, score = d.suppressed()
    count = d("Cast", d("Shape", score, end=1), to=TensorProto.FLOAT)
    # What lies beyond the count is no detection, whatever its score.
    score = d("Pad", score, [0, 0, 200, 0], np.float32(0.9))
    boxes = d("Pad", d.y_first(d.normalized(boxes)), [0, 0, 200, 0], np.float32(0), mode="edge")
    vectors = [d("Squeeze", d.padded(each), [2]) for each in (label, score)]
    return dict(zip("abcd", [d.padded(boxes), *vectors, count], strict=True))


def one_hot(boxes, scores, labels):
    return boxes, np.eye(3)[labels.astype(int)] * scores[:, None]


# How the model ends, the columns of its outputs, its NMS, and its corners and scores by NumPy.
LAYOUTS = {
    "yolov5": (
        with_objectness,
        ["cx cy w h objectness scores"],
        0.5,
        lambda y: (of_centres(y[0]), y[0, :, 4:5] * y[0, :, 5:]),
    ),
    "yolov8": (
        lambda d: {"out": d.by_column(d.join(d.centres, d.scores))},
        ["cx cy w h scores"],
        0.5,
        lambda y: (of_centres(y[0].T), y[0, 4:].T),
    ),
    "yolov8, normalized and by row": (
        lambda d: {"out": d.join(d.normalized(d.centres), d.scores)},
        ["cx cy w h scores"],
        0.5,
        lambda y: (of_centres(y[0]) * SIDES, y[0, :, 4:]),
    ),
    "yolov8 with masks": (
        lambda d: {"out": d.by_column(d.join(d.centres, d.scores, d.head(5, 2)))},
        ["cx cy w h scores:3 other"],
        0.5,
        lambda y: (of_centres(y[0].T), y[0, 4:7].T),
    ),
    "ssd": (
        with_background,
        ["background scores", "x1 y1 x2 y2"],
        0.5,
        lambda a, b: (b[0] * SIDES, a[0, :, 1:]),
    ),
    "y first": (
        lambda d: {"a": d.y_first(d.normalized(d.corners)), "b": d.by_column(d.scores)},
        ["y1 x1 y2 x2", "scores"],
        0.5,
        lambda a, b: (a[0][:, [1, 0, 3, 2]] * SIDES, b[0].T),
    ),
    "detr": (
        queries,
        ["logits background", "cx cy w h"],
        1,
        lambda a, b: (of_centres(b[0]) * SIDES, softmax(a[0])[:, :-1]),
    ),
    "rows": (
        final_rows("bsc", Detector.padded),
        ["x1 y1 x2 y2 score class"],
        1,
        lambda y: one_hot(y[0, :, :4], y[0, :, 4], y[0, :, 5]),
    ),
    "paddle": (
        final_rows("csb"),
        ["class score x1 y1 x2 y2"],
        1,
        lambda y: one_hot(y[:, 2:], y[:, 1], y[:, 0]),
    ),
    "yolov7": (
        final_rows("ibcs"),
        ["image x1 y1 x2 y2 class score"],
        1,
        lambda y: one_hot(y[:, 1:5], y[:, 6], y[:, 5]),
    ),
    "torchvision": (
        torchvision,
        ["x1 y1 x2 y2", "class", "score"],
        1,
        lambda a, b, c: one_hot(a, c, b),
    ),
    "tensorflow": (
        tensorflow,
        ["y1 x1 y2 x2", "class", "score", "count"],
        1,
        lambda a, b, c, d: one_hot(
            *(each[0, : int(d[0])] for each in (a[..., [1, 0, 3, 2]] * SIDES, c, b))
        ),
    ),
}


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("d.npy", np.random.default_rng(0).random((12, 3, HEIGHT, WIDTH), "f4") ** 2 * 0.7)


def save_pair(build, batch=1, **damage):
    for path, changes in ("m.onnx", {}), ("q.onnx", damage or {"noise": 0.2}):
        detector = Detector(batch, **changes)
        detector.finish(path, build(detector))


@pytest.fixture
def check(quantize):
    """The report, or with `expect` 2 the message."""

    def run(*flags, expect=0, command="check", data="d.npy", **settings):
        job = {"model": "m.onnx", "output": "q.onnx", "calibration": {"trust_scale": True}}
        job |= settings | {"check": {"data": data} | settings.get("check", {})}
        Path("job.yaml").write_text(json.dumps(job | {"report": {"json": "r.json"}}))
        done = quantize(command, "job.yaml", *flags, expect=expect)
        if expect == 2:
            return done.stderr
        return json.loads(Path("r.json").read_text()) | {"summary": done.stdout}

    return run


def boxes_output(report):
    (output,) = (each for each in report["outputs"] if each["detections"] is not None)
    return output


def by_numpy(read, inputs, nms_iou, threshold=0.5):
    models = [session(path) for path in ("m.onnx", "q.onnx")]
    clear = lost = new = 0
    overlaps = []
    for x in inputs:
        want, free = (
            detections(*read(*model.run(None, {"x": x[None]})), threshold, nms_iou)
            for model in models
        )
        for row in want:
            fits = [iou(row, other) * (row[5] == other[5]) for other in free]
            counts = row[4] > threshold + 0.05
            clear += counts
            if max(fits, default=0) >= 0.5:
                free.pop(np.argmax(fits))
                overlaps += [max(fits)] * int(counts)
            else:
                lost += counts
        new += sum(row[4] > threshold + 0.05 for row in free)
    assert lost and new and overlaps
    return {
        "detections": clear,
        "detections_lost": lost,
        "detections_new": new,
        "detections_kept": pytest.approx(1 - (lost + new) / clear),
        "box_iou": pytest.approx(np.mean(overlaps), abs=1e-5),
    }


def assert_figures(report, want):
    output = boxes_output(report)
    assert {key: output[key] for key in want} == want
    for key in "detections_kept", "box_iou":
        low, high = output[f"{key}_interval"]
        assert low < output[key] < high


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_recognized_and_matched_as_by_numpy(check, name):
    build, columns, nms_iou, read = LAYOUTS[name]
    save_pair(build)
    report = check()
    assert [output["columns"] for output in report["outputs"]] == columns
    assert report["detector"]["nms_iou"] == nms_iou
    assert_figures(report, by_numpy(read, np.load("d.npy"), nms_iou))
    assert "detections" in report["summary"] and columns[0] in report["summary"]
    assert not any("shape differed" in warning for warning in report["warnings"])

    given = {each["name"]: {"columns": each["columns"]} for each in report["outputs"]}
    assert check("--threads=3", outputs=given)["outputs"] == report["outputs"]


@pytest.mark.parametrize("name", ["yolov8", "yolov7"])
def test_a_batch_gives_the_detections_of_its_images(check, name):
    build, _, nms_iou, read = LAYOUTS[name]
    save_pair(build)
    want = by_numpy(read, np.load("d.npy"), nms_iou)
    save_pair(build, batch=3)
    assert_figures(check(), want)


@pytest.mark.parametrize("name", ["paddle", "torchvision"])
def test_a_model_that_chooses_its_rows_is_quantized_and_searched_by_its_detections(check, name):
    build, _, nms_iou, read = LAYOUTS[name]
    save_pair(build)
    x = np.load("d.npy")
    x[:3] = 0  # nothing to find, so no rows at all
    np.save("d.npy", x)
    job = {"command": "run", "calibration": {"data": "d.npy", "trust_scale": True}}
    job |= {"weights": {"type": "int4"}, "activations": {"type": "float"}}
    report = check("--set=report.html=r.html", **job)
    assert_figures(report, by_numpy(read, x, nms_iou))
    assert all(output["agreement"] is None for output in report["outputs"])
    assert boxes_output(report)["worst_samples"][0]["wrong_decisions"] > 0
    assert check(check={"require": {"detections_kept": 0.99}, "on_miss": "search"}, **job)["rules"]
    assert "detections_kept" in check(check={"require": {"agreement": 0.9}}, expect=2, **job)


@pytest.mark.parametrize(
    "build",
    [
        lambda d: {"boxes": d.offsets, "scores": d.scores},
        lambda d: {"out": d.join(d.offsets, d.scores)},
        lambda d: {"boxes": d("Abs", d.offsets), "scores": d.scores},
        lambda d: {"boxes": d.head(4, 0.1, 0.5), "scores": d.scores},
        lambda d: {"a": d.corners, "b": d.scores, "c": d.corners, "d": d.scores},
        lambda d: {"boxes": d.corners},
        lambda d: {"out": d("Sigmoid", d.head(8, 1))},
    ],
    ids=["offsets", "joined", "distances", "in a cell", "several heads", "no scores", "tags"],
)
def test_what_does_not_say_where_the_objects_are_is_no_detector(check, build):
    save_pair(build)
    assert check()["detector"] is None
    assert "columns" in check(check={"require": {"detections_kept": 0.9}}, expect=2)


def test_the_config_corrects_the_guess(check):
    save_pair(lambda d: {"out": d.join(d.logits, d.head(2, 1), d.y_first(d.corners))})
    assert check()["detector"] is None
    given = {"columns": "logits, other:2, y1 x1 y2 x2", "threshold": 0.3, "nms_iou": 0.2}
    report = check(outputs={"out": given})

    def read(y):
        return y[0][:, [6, 5, 8, 7]], 1 / (1 + np.exp(-y[0, :, :3]))

    assert_figures(report, by_numpy(read, np.load("d.npy"), 0.2, 0.3))
    assert report["detector"] == {"units": "pixels", "threshold": 0.3, "nms_iou": 0.2}
    save_pair(LAYOUTS["yolov8"][0])
    assert check(outputs={"out": {"kind": "signal"}})["detector"] is None
    assert check(outputs={"out": {"units": "normalized"}})["detector"]["units"] == "normalized"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("cx cy w height scores", "'height' names no column"),
        ("cx cy w h score", "that is 5 columns, but it has 7"),
        ("cx cy w h scores other", "two words each take the rest"),
        ("cx cy w w scores", "'w' twice"),
        ("cx cy w h other", "needs scores"),
        ("cx cy other:2 scores", "needs whole boxes"),
        ("scores cx cy w h", "not between 0 and 1"),
    ],
)
def test_columns_that_do_not_fit_are_refused(check, columns, message):
    save_pair(LAYOUTS["yolov8"][0])
    said = check(outputs={"out": {"columns": columns, "axis": 1}}, expect=2)
    assert "job.yaml:1" in said and message in said


def test_detections_are_required_and_held_to_a_baseline(check):
    build = LAYOUTS["ssd"][0]
    save_pair(build, noise=0.02)
    gates = {"detections_kept": 0.9, "box_iou": 0.97}
    assert check(check={"require": gates})["passed"]
    shutil.copy("r.json", "before.json")
    save_pair(build, noise=0.3)
    baseline = {"report": "before.json", "detections_kept": 0.05, "box_iou": 0.01}
    report = check(check={"require": gates, "baseline": baseline}, expect=1)
    missed = {each["key"] for each in report["requirements"] if not each["met"]}
    assert missed == {*gates, *(f"baseline.{key}" for key in gates)}


def prepared(path, images):
    """The model's input, and the factors and offsets that lead from the image to it."""
    image = Image.open(path)
    own, fed = np.array(image.size), np.array([WIDTH, HEIGHT])
    if images.get("letterbox"):
        size = np.array([round(side * min(fed / own)) for side in own])
        offset = np.array([round(rest / 2 - 0.1) for rest in fed - size])
    else:
        size = own * images["resize"] // own.min() if "resize" in images else fed
        offset = -np.array([round(rest / 2) for rest in size - fed])
    canvas = Image.new("RGB", (WIDTH, HEIGHT), (114,) * 3)
    canvas.paste(image.resize(size.tolist(), Image.BILINEAR), offset.tolist())
    x = np.asarray(canvas, "f4").transpose(2, 0, 1)[None] / np.float32(255)
    return x, np.tile(size / own, 2), np.tile(offset, 2), np.tile(own, 2)


def results(quantize, model, name, images, ids):
    """As pycocotools takes them. An image's id falls as its name rises."""
    same = Detector()
    same.finish("same.onnx", {"y": "x"})
    flags = "--data=photos", "--output=fed.npz", f"--set=images={json.dumps(images)}"
    quantize("infer", "same.onnx", *flags)
    _, _, nms_iou, read = LAYOUTS[name]
    run, found = session(model).run, []
    for index, path in enumerate(sorted(Path("photos").iterdir())):
        x, factors, offsets, sides = prepared(path, images)
        fed = np.load("fed.npz")["y"][index : index + 1]
        np.testing.assert_allclose(fed, x, atol=1.01 / 255)  # one level can reorder two scores
        for row in detections(*read(*run(None, {"x": fed})), 0.001, nms_iou)[:300]:
            box = np.clip((row[:4] - offsets) / factors, 0, sides)
            bbox = [*box[:2], *(box[2:] - box[:2])]
            found.append(
                {"image_id": 99 - index, "category_id": ids[int(row[5])]}
                | {"bbox": bbox, "score": row[4]}
            )
    return found


def annotate(found, ids, crowds=True):
    """Labels near some of the float model's detections, so that every IoU matters."""
    random = np.random.default_rng(4)
    annotations = []
    for each in found:
        if random.random() > each["score"] + 0.01 or min(each["bbox"][2:]) < 3:
            continue
        crowd = crowds and random.random() < 0.1
        bbox = np.add(each["bbox"], random.normal(size=4) * 0.08 * np.tile(each["bbox"][2:], 2))
        bbox += crowd * np.array([-15, -15, 30, 30])
        annotations.append(
            {key: each[key] for key in ("image_id", "category_id")}
            | {"id": len(annotations) + 1, "bbox": bbox.tolist(), "iscrowd": int(crowd)}
            | {"area": bbox[2] * bbox[3]}
        )
    images = [
        {"id": 99 - index, "file_name": f"val\\{path.name}"}
        | dict(zip(("width", "height"), Image.open(path).size, strict=True))
        for index, path in enumerate(sorted(Path("photos").iterdir()))
    ]
    categories = [{"id": each} for each in reversed(ids)]
    return {"images": images, "annotations": annotations, "categories": categories}


def by_pycocotools(labels, found):
    truth = COCO()
    truth.dataset = labels | {"info": {}}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    for step in evaluation.evaluate, evaluation.accumulate, evaluation.summarize:
        step()
    return pytest.approx(evaluation.stats[:2].tolist(), abs=1e-4)


def map_of(report, model):
    return [report["accuracy"][model], report["map"][f"{model}_at_50"]]


LETTERBOX = {"letterbox": True, "divide": 255}


@pytest.mark.parametrize(
    ("name", "images", "ids", "unused", "numbering"),
    [
        ("yolov8", LETTERBOX, [3, 7, 20], [], "position"),
        ("y first", {"divide": 255}, [1, 2, 3], [-1], "id - 1"),
        ("detr", {"resize": 100, "divide": 255}, [0, 1, 2], [-4], "id"),
        ("tensorflow", LETTERBOX, [2, 5, 6], [9], "position"),
    ],
)
def test_map_is_that_of_pycocotools(quantize, check, name, images, ids, unused, numbering):
    save_photos(8)
    save_pair(LAYOUTS[name][0], noise=0.1, levels=16)
    want, got = (results(quantize, model, name, images, ids) for model in ("m.onnx", "q.onnx"))
    labels = annotate(want, ids + unused)
    assert any(each["iscrowd"] for each in labels["annotations"])
    Path("labels.JSON").write_text(json.dumps(labels), "utf-8-sig")
    report = check(data="photos", images=images, check={"labels": "labels.JSON"})
    assert map_of(report, "float") == by_pycocotools(labels, want)
    assert map_of(report, "quantized") == by_pycocotools(labels, got)
    accuracy = report["accuracy"]
    assert (report["map"]["float"], report["map"]["numbering"]) == (accuracy["float"], numbering)
    low, high = accuracy["drop_interval"]
    assert low < accuracy["float"] - accuracy["quantized"] < high
    assert "mAP" in report["summary"]


@pytest.fixture
def labelled(quantize, check):
    """Runs a job on photos with labels in both forms. Gives its labels and float results too."""
    save_photos(6)
    save_pair(LAYOUTS["yolov8"][0], noise=0.4)
    found = results(quantize, "m.onnx", "yolov8", LETTERBOX, [0, 1, 2])
    labels = annotate(found, [0, 1, 2], crowds=False)
    sides = {each["id"]: [each["width"], each["height"]] * 2 for each in labels["images"]}
    labels["annotations"] = [
        each
        for each in labels["annotations"]
        if each["image_id"] != 99 and (np.divide(each["bbox"], sides[each["image_id"]]) >= 0).all()
        if (of_centres(np.array([each["bbox"]]))[0, 2:] < sides[each["image_id"]][:2]).all()
    ]
    Path("labels.json").write_text(json.dumps(labels))
    Path("labels").mkdir()
    Path("labels/classes.txt").write_text("cat\ndog\nfox\n")
    for index, each in enumerate(labels["annotations"]):
        x, y, w, h = np.divide(each["bbox"], sides[each["image_id"]])
        is_outline = index % 3 == 0 and max(x + w, y + h) < 1
        box = [x, y, x + w, y + h / 2, x, y + h] if is_outline else [x + w / 2, y + h / 2, w, h]
        with open(f"labels/{99 - each['image_id']}.TXT", "a", encoding="utf-8-sig") as file:
            print(each["category_id"], *box, end=" \r\n\r\n", file=file)

    def run(*flags, path="labels", expect=0, gates=None, **settings):
        settings = {"images": LETTERBOX, "check": {"labels": path} | (gates or {})} | settings
        return check(*flags, data="photos", expect=expect, **settings)

    run.labels, run.found = labels, found
    return run


def test_yolo_s_files_give_the_same_map_in_batches_and_on_any_threads(labelled):
    report = labelled("--threads=1")
    for each in [*labelled.labels["annotations"], *labelled.found]:
        each["image_id"] *= -1  # equal scores go by the images' names
    for image in labelled.labels["images"]:
        image["id"] *= -1
    assert map_of(report, "float") == by_pycocotools(labelled.labels, labelled.found)
    save_pair(LAYOUTS["yolov8"][0], batch=2, noise=0.4)
    assert labelled("--threads=3")["accuracy"] == report["accuracy"]


def test_labels_of_the_images_at_another_size_are_scaled(labelled):
    want = labelled(path="labels.json")["accuracy"]["float"]
    for image in labelled.labels["images"]:
        image |= {"width": 2 * image["width"], "height": 2 * image["height"]}
    for each in labelled.labels["annotations"]:
        each["bbox"] = [2 * side for side in each["bbox"]]
    Path("labels.json").write_text(json.dumps(labelled.labels))
    assert labelled(path="labels.json")["accuracy"]["float"] == want


def test_map_gates_a_job_and_the_cache_notices_a_changed_label(labelled):
    gates = {"require": {"accuracy_drop": 0.05}}
    assert labelled(gates=gates, expect=1)["requirements"][0]["key"] == "accuracy_drop"
    job = {"command": "run", "effort": "fast", "activations": {"type": "float"}, "gates": gates}
    first = labelled("--cache=cache", **job)
    assert first["passed"] and labelled("--cache=cache", **job)["accuracy"] == first["accuracy"]
    shutil.copy("r.json", "before.json")
    Path("labels/0.txt").write_text("0 0.5 0.5 0.9 0.9\n")
    assert labelled("--cache=cache", **job)["accuracy"]["float"] < first["accuracy"]["float"]
    save_pair(LAYOUTS["yolov8"][0], noise=0.4)
    labelled(gates={"baseline": {"report": "before.json", "accuracy": 0.05}}, expect=1)


def test_bad_labels_are_refused_with_their_place(labelled, check):
    for line, message in [
        ("0 0.5 0.5 0.2", "it has 4 numbers"),
        ("0 0,5 0,5 0,2 0,2", "'0,5' is not a number"),
        ("0 50 40 20 10", "50 is not between 0 and 1"),
        ("1.5 0.5 0.5 0.2 0.2", "1.5 is not a class"),
    ]:
        Path("labels/0.txt").write_text(f"0 0.5 0.5 0.2 0.2\r\n\r\n{line}\n")
        assert f"labels/0.txt: line 3: {message}" in labelled(expect=2)
    Path("labels/0.txt").write_text("0 0.5 0.5 0.2 0.2", "utf-16")
    assert "not UTF-8" in labelled(expect=2)
    assert "labels/0.txt" in labelled("--set=report.markdown=labels/0.txt", expect=2)
    assert Path("labels/0.txt").read_text("utf-16") == "0 0.5 0.5 0.2 0.2"
    assert "no .txt file there" in labelled(path="photos", expect=2)

    good = labelled.labels
    one, image = good["annotations"][0], good["images"][0]
    for changes, message in [
        ({"categories": None}, "no list 'categories'"),
        ({"annotations": [one | {"bbox": [1, 2, 3]}]}, "annotations[0]: its 'bbox'"),
        ({"annotations": [one, one | {"category_id": 8}]}, "annotations[1]: nothing in the file"),
        ({"images": good["images"][1:]}, "do not include photos/0.png"),
        ({"images": [*good["images"], image]}, "images[0] and images[6] have one id"),
        ({"images": [image | {"width": 999}, *good["images"][1:]]}, "labels are for 999 by"),
        ({"annotations": []}, "no objects"),
        ({"annotations": [one | {"bbox": [0, 0, 1, 1]}]}, "the float model's mAP"),
    ]:
        Path("labels.json").write_text(json.dumps(good | changes))
        assert message in labelled(path="labels.json", expect=2)
    assert "holds arrays" in check(check={"labels": "labels.json"}, expect=2)
    save_pair(lambda d: {"scores": d.scores})
    assert "columns" in labelled(path="labels.json", expect=2)
    Path("labels.json").write_text('{"images": [\n\n{')
    assert "labels.json: line 3: it is not JSON" in labelled(path="labels.json", expect=2)


@pytest.mark.parametrize(
    ("model", "images", "columns"),
    [
        ("onnx/ultraface_rfb_320.onnx", {"std": 128}, ["background scores", "x1 y1 x2 y2"]),
        ("tflite/blazeface_short_fp16.tflite", {"std": 128}, [None] * 2),
        ("onnx/yunet_n_dynamic.onnx", {"mean": 0, "resize": [160, 160]}, [None] * 12),
        ("onnx/fastestdet.onnx", {"mean": 0, "divide": 255}, [None]),
    ],
)
def test_of_real_detectors_only_those_that_hold_their_anchors_are_read(
    quantize, shared, model, images, columns
):
    Path("photos").mkdir()
    for number in 400, 433, 515, 578, 652, 834, 981, 982:
        shutil.copy(shared / f"data/imagenet/{number}.jpg", "photos")
    settings = f"images={json.dumps({'mean': 127} | images)}", "effort=fast", "report.json=r.json"
    flags = "--data=photos", f"--output=q{Path(model).suffix}"
    quantize("run", shared / "data" / model, *flags, *(f"--set={each}" for each in settings))
    report = json.loads(Path("r.json").read_text())
    assert [output["columns"] for output in report["outputs"]] == columns
    assert not columns[0] or boxes_output(report)["detections"] > 4
