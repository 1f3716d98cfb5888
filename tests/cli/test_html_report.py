"""The HTML report: its figures against ONNX Runtime's, and the page as Chromium draws it."""

import base64
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from onnx import helper, numpy_helper
from PIL import Image

import tiny_checkpoints
from networks import Network, session
from small_jobs import save_jobs
from tflite_jobs import Builder
from tiny_detectors import Detector, detections, iou, save_photos
from tiny_models import save_graph, tensor

HOSTILE = '</script><img src=x onerror="document.body.remove()"><!-- &lt; "\\'
WIDTH = 16


def save_chain(names, spoiled=None):
    """Rotations, so every layer matters alike. One has a huge output that the next ignores."""
    random = np.random.default_rng(0)
    nodes, constants = [], []
    for i, name in enumerate(names):
        weights = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0].astype("f4")
        if i == spoiled:
            weights[:, 0] *= 30
        if i - 1 == spoiled:
            weights[0] = 0
        constants.append(numpy_helper.from_array(weights, f"w{i}"))
        nodes.append(helper.make_node("Gemm", [f"t{i}", f"w{i}"], [f"t{i + 1}"], name))
    ends = [
        [helper.make_tensor_value_info(f"t{i}", onnx.TensorProto.FLOAT, [1, WIDTH])]
        for i in (0, len(names))
    ]
    graph = helper.make_graph(nodes, "chain", *ends, constants)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "m.onnx")


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_chain(["a", "b", HOSTILE, "d", "e", "f"], spoiled=2)
    np.save("d.npy", np.random.default_rng(1).normal(size=(32, WIDTH)).astype("f4"))
    Path("job.yaml").write_text(
        "model: m.onnx\noutput: q.onnx\neffort: fast\ncalibration: {data: d.npy}\n"
        "weights: {type: int8}\nreport: {html: r.html}\n"
    )


def data(name, path="r.html"):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', Path(path).read_text(), re.S)[1])


def worst_layers(count):
    return set(np.argsort([layer["alone_db"] for layer in data("study")["layer_studies"]])[:count])


def chromium(*flags):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    page = Path("r.html").resolve()
    quiet = ["--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = ["chromium", "--headless", f"--user-data-dir={page.parent}/profile", *quiet, *flags]
    done = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, check=True)
    return done.stdout


def drawn(*flags):
    return re.search("<main>.*?</main>", chromium("--dump-dom", *flags), re.S)[0]


def sample_errors(path):
    sessions = [onnxruntime.InferenceSession(model) for model in ("m.onnx", path)]
    want, got = (
        np.concatenate([session.run(None, {"t0": row[None]})[0] for row in np.load("d.npy")])
        for session in sessions
    )
    return (want**2).sum(1), ((want - got) ** 2).sum(1)


def test_the_blame_finds_the_spoiled_tensor_and_its_rules_mend_it(quantize):
    quantize("run", "job.yaml")
    before, rules = data("report")["outputs"][0]["sqnr_db"], data("study")["suggested_rules"]
    assert worst_layers(2) == {2, 3}
    assert {rule["match"]["name"] for rule in yaml.safe_load(rules)} == {HOSTILE, "d"}
    Path("job.yaml").write_text(f"{Path('job.yaml').read_text()}rules:\n{rules}")
    quantize("run", "job.yaml")
    assert data("report")["outputs"][0]["sqnr_db"] > before + 6


def test_a_microcontroller_is_offered_no_int16_kernel_that_it_lacks(quantize):
    net = Builder(64)
    net.dense(net("HARD_SWISH", [net.x], (1, 64)), net.normal(64, 64))
    net.finish(Path("m.tflite"))
    np.savez("d.npz", x=net.samples(32))
    job = "m.tflite", "--data=d.npz", "--output=q.tflite", "--set=target=litert-micro"
    quantize("run", *job, "--set=report.html=r.html")
    rules = yaml.safe_load(data("study")["suggested_rules"] or "[]")
    quantize("run", *job, f"--set=rules={json.dumps(rules)}")


def test_a_layer_alone_and_the_worst_samples_are_as_in_onnx_runtime(quantize):
    to_float = "{match: {name: '[!d]*'}, weights: {type: float}, activations: {type: float}}"
    quantize("run", "job.yaml", f"--set=rules=[{to_float}]")
    signal, noise = sample_errors("q.onnx")
    study = data("study")
    (alone,) = (
        layer["alone_db"] for layer in study["layer_studies"] if layer["alone_db"] is not None
    )
    assert alone == pytest.approx(10 * np.log10(signal.sum() / noise.sum()), abs=0.1)
    worst = [f"d.npy, row {row}" for row in np.argsort(signal / noise)[:3]]
    assert [sample["name"] for sample in study["samples"][:3]] == worst


def test_the_page_changes_no_byte_and_is_the_same_from_threads_cache_and_check(quantize):
    quantize("run", "m.onnx", "--data=d.npy", "--output=q.onnx", "--set=effort=fast", "--type=int8")
    plain = Path("q.onnx").read_bytes()
    quantize("run", "job.yaml", "--threads=1")
    study = data("study")
    for cached in (False, True):
        quantize("run", "job.yaml", "--threads=3", "--cache=cache")
        assert (data("report")["cached"], data("study")) == (cached, study)
    assert Path("q.onnx").read_bytes() == plain
    quantize("check", "job.yaml")
    assert worst_layers(2) == {2, 3}


def test_every_quantized_layer_of_every_kind_of_job_is_measured(quantize, tmp_path):
    for name, (config, _) in save_jobs(tmp_path, 8).items():
        quantize("run", config, f"--set=report.html={tmp_path}/r.html")
        whole = data("report")["outputs"][0]["task_sqnr_db"]
        for layer, found in zip(
            data("report")["layers"], data("study")["layer_studies"], strict=True
        ):
            if layer["weights"] not in (None, "float"):
                assert found["own_db"] > layer["sqnr_db"] - 6, (name, layer, found)
                assert found["alone_db"] > whole - 6, (name, layer, found)


def test_a_missed_job_is_drawn_with_names_as_text_in_light_and_dark(quantize):
    quantize("run", "job.yaml", "--set=check.require.sqnr_db=99", expect=1)
    light = drawn("--screenshot=light.png")
    assert re.match(r"<main><header[^>]*><h1><span>MISSED</span>Do not ship", light)
    sections = re.findall(r'<section id="(\w+)"', light)
    assert sections == ["blame", "depth", "rules", "ranges", "sizes", "samples", "float", "layers"]
    assert "<bdi>&lt;/script&gt;&lt;img src=x" in light
    chromium("--screenshot=dark.png", "--blink-settings=preferredColorScheme=0")
    shades = [
        np.asarray(Image.open(f"{name}.png").convert("L")).mean() for name in ("light", "dark")
    ]
    assert shades[0] > 200 and shades[1] < 60


def test_an_unchecked_job_ranks_its_weights(quantize):
    settings = ["activations.type=float", "effort=fast", "report.html=r.html"]
    quantize("run", "m.onnx", "--output=q.onnx", *(f"--set={each}" for each in settings))
    page = drawn()
    assert "UNCHECKED" in page and "weights were rounded worst" in page


def test_two_thousand_layers_are_blamed_in_groups_and_drawn_in_few_elements(quantize):
    save_chain([f"layer{i}" for i in range(2000)], spoiled=1500)
    quantize("run", "job.yaml", "--set=calibration.samples=4")
    layers = data("study")["layer_studies"]
    assert worst_layers(2) == {1500, 1501}
    assert not layers[1500]["estimated"] and any(layer["estimated"] for layer in layers)
    page = drawn()
    assert "1 to 50 of 2,000 layers" in page and page.count("<") < 5000


@pytest.mark.parametrize("output", ["out.gguf", "out"])
def test_a_checkpoint_is_blamed_and_takes_its_rules(quantize, tmp_path, output):
    tiny_checkpoints.save(tmp_path / "float", tie_word_embeddings=True)
    tiny_checkpoints.save_tokens(tmp_path / "tokens.npz", 4, 16)
    settings = {"calibration": {"data": "tokens.npz"}, "weights": {"type": "int4"}}
    job = tiny_checkpoints.save_job(tmp_path, output, **settings)
    quantize("run", job, "--set=report.html=r.html")
    before, rules = data("report")["outputs"][0]["sqnr_db"], data("study")["suggested_rules"]
    pasted = json.dumps(yaml.safe_load(rules))
    quantize("run", job, "--set=report.html=r.html", f"--set=rules={pasted}")
    assert data("report")["outputs"][0]["sqnr_db"] > before + 1


def check_pair(quantize, samples, *flags, **settings):
    """Gives the study of m.onnx against q.onnx."""
    job = {"model": "m.onnx", "output": "q.onnx", "check": {"data": samples}}
    job |= {"calibration": {"trust_scale": True}, "report": {"html": "r.html"}} | settings
    Path("job.yaml").write_text(json.dumps(job))
    quantize("check", "job.yaml", *flags)
    return data("study")


def pixels_of(picture):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture["jpeg"], validate=True))), int)


def section_of(page, name):
    return re.search(f'<section id="{name}".*?</section>', page, re.S)[0]


def count_of(colour, path):
    return (np.abs(np.asarray(Image.open(path).convert("RGB"), int) - colour).max(-1) < 24).sum()


def test_the_worst_images_are_drawn_with_both_models_boxes_unless_left_out(quantize):
    for path, noise in ("m.onnx", 0), ("q.onnx", 0.3):
        detector = Detector(noise=noise)
        detector.finish(path, {"boxes": detector.corners, "scores": detector.scores})
    save_photos(9)
    wrong = {}
    for index, path in enumerate(sorted(Path("photos").iterdir())):
        image = Image.open(path).resize((96, 64))
        Image.blend(image, Image.new("RGB", image.size, (0, 0, 255)), 0.2).save(path)
        path = path.rename(f"photos/{index}{HOSTILE.replace('/', '')}.png")
        x = np.float32(Image.open(path)).transpose(2, 0, 1)[None, ::-1] / 255
        want, got = (
            detections(*(y[0] for y in session(model).run(None, {"x": x})), 0.5, 0.5)
            for model in ("m.onnx", "q.onnx")
        )
        alone = [
            row
            for rows, others in ((want, got), (got, want))
            for row in rows
            if not any(row[5] == other[5] and iou(row, other) >= 0.5 for other in others)
        ]
        wrong[str(path)] = sum(row[4] > 0.55 for row in alone), want
    images = {"channels": "bgr", "divide": 255}
    study = check_pair(quantize, "photos", "--threads=1", images=images)
    assert check_pair(quantize, "photos", "--threads=3", images=images) == study
    counts = [picture["lost"] + picture["new"] for picture in study["pictures"]]
    assert counts == sorted((count for count, _ in wrong.values()), reverse=True)[:6]
    for picture in study["pictures"]:
        difference = pixels_of(picture) - np.asarray(Image.open(picture["name"]))
        assert np.abs(difference.mean((0, 1))).max() < 2 and np.abs(difference).mean() < 20
        sides = "left", "top", "right", "bottom"
        boxes = [[box[side] for side in sides] for box in picture["boxes"] if box["is_float"]]
        want = [row[:4].tolist() for row in wrong[picture["name"]][1]]
        np.testing.assert_allclose(sorted(boxes), sorted(want), atol=0.01)

    page = section_of(drawn("--screenshot=page.png", "--window-size=1200,1000"), "pictures")
    assert page.count("<rect") == sum(len(picture["boxes"]) for picture in study["pictures"])
    assert "&lt;img src=x" in page and "<img" not in re.sub('"[^"]*"', "", page)
    screenshot = np.asarray(Image.open("page.png").convert("RGB"), int)
    assert (np.ptp(screenshot, axis=-1) > 40).sum() > 100_000  # the images themselves show

    study = check_pair(quantize, "photos", "--set=report.pictures=0", images=images)
    assert not study["pictures"] and "/9j/" not in Path("r.html").read_text()
    assert 'id="pictures"' not in drawn() and study["score_grids"][0]["of_detections"]


@pytest.mark.parametrize(("classes", "last"), [(1, False), (3, False), (3, True)])
def test_masks_are_drawn_and_each_score_stands_against_the_other(quantize, classes, last):
    for path, shift in ("m.onnx", 0), ("q.onnx", 0.4):
        net = Network(3, 20, 400)
        logits = net("Add", net.conv("x", 3, classes), shift * net.normal(classes, 20, 1))
        chances = net("Softmax", logits, axis=1) if classes > 1 else net("Sigmoid", logits)
        net("Transpose", chances, perm=[0, 2, 3, 1] if last else [0, 1, 2, 3], name="mask")
        net.save(path)
    x = net.samples(3).repeat(5, -1)[..., :400]
    np.save("d.npy", x)
    study = check_pair(quantize, "d.npy")
    want, got = (session(model).run(None, {"x": x})[0] for model in ("m.onnx", "q.onnx"))
    want, got = (np.moveaxis(y, -1 if last else 1, -1) for y in (want, got))
    before, after = (y.argmax(-1) if classes > 1 else y[..., 0] > 0.5 for y in (want, got))

    (worst, *_), row = study["pictures"], (before != after).sum((1, 2)).argmax()
    assert worst["name"] == f"d.npy, row {row}" and pixels_of(worst).shape == (19, 384, 3)
    outcomes = (
        np.where(before == after, before, 3 + before) if classes == 1 else 1 + (before != after)
    )
    shown = np.zeros((8, 160), int)
    np.maximum.at(
        shown, np.ix_(np.arange(20) * 8 // 20, np.arange(400) * 160 // 400), outcomes[row]
    )
    assert worst["mask"] == "".join(map(str, shown.ravel()))

    counted = (want == want.max(-1, keepdims=True)) | (got == got.max(-1, keepdims=True))
    bins = np.histogram2d(want[counted], got[counted], 40, [[0, 1]] * 2)[0]
    (grid,) = study["score_grids"]
    assert np.abs(grid["counts"] - bins.ravel()).sum() <= 8
    page = drawn("--screenshot=page.png", "--window-size=1200,1000")
    assert section_of(page, "scores").count("<circle") == np.count_nonzero(grid["counts"])
    colour = (240, 56, 63) if classes == 1 else (196, 92, 255)
    assert count_of(0.85 * np.array(colour) + 0.15 * 128, "page.png") > 2000


def test_a_stream_s_error_is_drawn_as_it_builds_up(quantize):
    for path, keep in ("m.onnx", 0.999), ("q.onnx", 0.9989):
        nodes = [
            helper.make_node("Mul", ["state", "keep"], ["kept"]),
            helper.make_node("Add", ["kept", "x"], ["next"]),
            helper.make_node("Neg", ["next"], ["y"]),
        ]
        ends = [[tensor(name, [1, 4]) for name in pair] for pair in (("x", "state"), ("y", "next"))]
        save_graph(path, nodes, *ends, {"keep": np.float32(keep)})
    Path("steps").mkdir()
    for name in "ab":
        np.save(f"steps/{name}.npy", np.ones((384, 4), "f4"))
    settings = {"state": {"state": "next"}, "stream_per_file": True}
    (trace,) = check_pair(quantize, "steps", calibration=settings)["traces"]
    points = trace["points"]
    assert [point["step"] for point in points] == list(range(0, 768, 3))
    assert [point["step"] for point in points if point["restarts"]] == [384]
    want, got = ((1 - keep ** np.arange(1, 385)) / (1 - keep) for keep in (0.999, 0.9989))
    decibels = 20 * np.log10(want[3:] / (want - got)[3:]).reshape(-1, 3)
    for first in 1, 129:
        own = [[point["mean_db"], point["lowest_db"]] for point in points[first : first + 127]]
        np.testing.assert_allclose(own, np.c_[decibels.mean(1), decibels.min(1)], atol=0.1)
    assert points[-1]["worst"] == "steps/b.npy, row 383"
    line = re.search('class="total" d="(.*?)"', section_of(drawn(), "stream"))[1]
    heights = [float(y) for y in re.findall(r",([\d.]+)", line)]
    assert len(heights) == 256 and heights[127] > heights[20] < heights[255]

    point = """<script type="module">document.querySelector("#stream svg")
        .dispatchEvent(new PointerEvent("pointermove", {clientX: 9999}))</script>"""
    Path("r.html").write_text(Path("r.html").read_text() + point)
    assert "From step 765" in section_of(drawn(), "stream")


def test_the_page_plots_accuracy_against_size(quantize):
    quantize("run", "job.yaml", "--type=auto", "--set=budget.bits_per_weight=9")
    mixes = data("report")["mixes"]
    paths = re.findall(r'<path class="(own|total)"[^>]* d="([^"]*)"', section_of(drawn(), "mixes"))
    points = {kind: np.float64(re.findall(r"M([\d.]+),([\d.]+)h0", d)) for kind, d in paths}
    assert (len(points["total"]), len(points["own"])) == (1, len(mixes) - 1)
    assert np.all(np.diff(points["own"][:, 0]) > 0) and np.all(np.diff(points["own"][:, 1]) < 0)
