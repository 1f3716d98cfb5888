"""One small detector in each of the common layouts, and its detections by NumPy."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from PIL import Image

from networks import Network, session
from tiny_models import save_graph, tensor

HEIGHT, WIDTH, STRIDE, CLASSES = 64, 96, 8, 3
ANCHORS = HEIGHT * WIDTH // STRIDE**2
SIDES = np.float32([WIDTH, HEIGHT, WIDTH, HEIGHT])


class Detector(Network):
    """Random heads on a grid. `noise` moves their weights, and `levels` rounds the scores."""

    def __init__(self, batch=1, noise=0.0, levels=None):
        super().__init__(3, HEIGHT, WIDTH)
        self.batch, self.noise, self.levels = batch, noise, levels
        self.offsets = self.head(4, 1.5)
        ys, xs = np.mgrid[:HEIGHT:STRIDE, :WIDTH:STRIDE].reshape(2, -1)
        grid = np.stack([xs, ys, 0 * xs + 10, 0 * xs + 10], -1).astype("f4")
        stretched = self("Mul", self("Sigmoid", self.offsets), [8.0, 8, 24, 24])
        self.centres = self("Add", stretched, grid)
        parts = [self("Gather", self.centres, pick, axis=2) for pick in ([0, 1] * 2, [2, 3] * 2)]
        self.corners = self("Add", parts[0], self("Mul", parts[1], [-0.5, -0.5, 0.5, 0.5]))
        self.logits = self.head(CLASSES, 2.5, -4.5)
        self.scores = self.rounded(self("Sigmoid", self.logits))

    def head(self, channels, gain, bias=0):
        """[batch, anchors, channels]"""
        shape = channels, 3, STRIDE, STRIDE
        weights = self.normal(*shape) + self.noise * np.random.default_rng(3).normal(size=shape)
        weights -= weights.mean((1, 2, 3), keepdims=True)
        weights *= gain * 5 / np.sqrt(weights[0].size)
        found = self("Conv", "x", weights, np.full(channels, bias, "f4"), strides=[STRIDE] * 2)
        return self("Transpose", self("Reshape", found, [0, channels, -1]), perm=[0, 2, 1])

    def rounded(self, scores):
        if not self.levels:
            return scores
        return self("Div", self("Round", self("Mul", scores, self.levels * 1.0)), self.levels * 1.0)

    def join(self, *parts):
        return self("Concat", *parts, axis=-1)

    def normalized(self, boxes):
        return self("Div", boxes, SIDES)

    def y_first(self, boxes):
        return self("Gather", boxes, [1, 0, 3, 2], axis=-1)

    def by_column(self, table):
        return self("Transpose", table, perm=[0, 2, 1])

    def suppressed(self):
        """The images, classes, boxes and scores that the model's own suppression keeps."""
        scores = self.by_column(self.scores)
        chosen = self("NonMaxSuppression", self.corners, scores, [100], [0.7], [0.2])
        image, label = (self("Gather", chosen, [column], axis=1) for column in (0, 1))
        boxes = self("GatherND", self.corners, self("Gather", chosen, [0, 2], axis=1))
        score = self("Unsqueeze", self("GatherND", scores, chosen), [1])
        return [self("Cast", each, to=TensorProto.FLOAT) for each in (image, label)] + [
            boxes,
            score,
        ]

    def padded(self, table, rows=200):
        """[1, rows, ...], with zeros after the model's choice."""
        longer = self("Pad", table, [0, 0, rows, 0])
        return self("Unsqueeze", self("Slice", longer, [0], [rows], [0]), [0])

    def finish(self, path, outputs):
        for name, value in outputs.items():
            self("Identity", value, name=name)
        used = set(outputs)
        for node in reversed(self.nodes):
            used |= set(node.input) if used & set(node.output) else set()
        nodes = [node for node in self.nodes if used & set(node.output)]
        constants = {name: value for name, value in self.constants.items() if name in used}
        x = tensor("x", [self.batch, *self.shape])
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        save_graph(path, nodes, [x], results, constants)
        onnx.save(onnx.shape_inference.infer_shapes(onnx.load(path)), path)


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:4] - a[:2]) + np.prod(b[2:4] - b[:2]) - shared)


def detections(corners, scores, threshold, nms_iou):
    """Rows of corners, score and class, the highest score first."""
    anchors, classes = np.nonzero(scores > threshold)
    rows = np.column_stack([corners[anchors], scores[anchors, classes], classes]).astype("f8")
    kept = []
    for row in rows[np.argsort(-rows[:, 4], kind="stable")]:
        if not any(other[5] == row[5] and iou(other, row) > nms_iou for other in kept):
            kept.append(row)
    return kept


def of_centres(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def save_photos(count, folder=Path("photos")):
    """Wide and tall ones, of coarse noise that resizing keeps."""
    random = np.random.default_rng(2)
    folder.mkdir()
    for index in range(count):
        size = random.integers(90, 200, 2).tolist()
        coarse = Image.fromarray(random.integers(0, 256, (24, 30, 3), "u1"))
        coarse.resize(size, Image.NEAREST).save(folder / f"{index}.png")


def save_detector_job(folder, labels):
    """Gives its config and its output. The one image is labelled with the likeliest box."""
    detector = Detector()
    detector.finish(folder / "m.onnx", {"boxes": detector.corners, "scores": detector.scores})
    pixels = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), "u1")
    Image.fromarray(pixels).save(folder / "0.png")
    x = np.float32(pixels.transpose(2, 0, 1)[None] / 255)
    boxes, scores = session(folder / "m.onnx").run(None, {"x": x})
    best = detections(boxes[0], scores[0], 0.5, 0.5)[0]
    corner, size, label = best[:2], best[2:4] - best[:2], int(best[5])
    (folder / "labels").mkdir()
    fractions = np.concatenate([corner + size / 2, size]) / SIDES
    (folder / "labels/0.txt").write_text(" ".join(map(str, [label, *fractions])))
    coco = {"images": [{"id": 1, "file_name": "0.png"}], "categories": [{"id": label}]}
    coco["annotations"] = [{"image_id": 1, "category_id": label, "bbox": [*corner, *size]}]
    (folder / "labels.json").write_text(json.dumps(coco))
    # The 17th node is a scalar: libyaml leaks a mapping there if its list of nodes cannot grow.
    job = {"model": "m.onnx", "output": "out/q.onnx", "check": {"labels": labels}}
    job |= {"calibration": {"data": "0.png"}, "images": {"letterbox": True, "divide": 255}}
    job |= {"effort": "fast", "report": {"html": "report.html"}}
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml", folder / job["output"]
