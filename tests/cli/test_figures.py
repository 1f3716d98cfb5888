"""Each kind's figures are those that NumPy gives on ONNX Runtime's outputs, and gate a job."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from networks import Network, run_job, session, sqnr_db
from tiny_models import save_graph, tensor
from tiny_transformers import sentences, transformer

COARSE = {"weights": {"type": "int4", "granularity": "tensor"}}


@pytest.fixture
def job(quantize, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(run_job, quantize, tmp_path)


def measured(job, net, count=200, **settings):
    """The first output's figures, and its values from both models."""
    written = job(net, samples=net.samples(count), **(COARSE | settings))
    feed = {"x": written.samples}
    want, got = (session(path).run(None, feed)[0] for path in (written.model, written.path))
    return written.report["outputs"][0], want.astype(np.float64), got.astype(np.float64)


def sigmoid(x):
    return 1 / (1 + np.exp(-x.clip(-50, 50)))


def softmax(x, axis=1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def dense(width, name=None, gain=0.5):
    net = Network(24)
    net("MatMul", "x", net.normal(24, width) * gain, name=name)
    return net


def anchors(net, channels, bias, gain=1.0):
    """As [batch, channels, 64]."""
    weights = net.normal(channels, 8, 1, 1) * gain
    y = net("Conv", "x", weights, np.broadcast_to(np.float32(bias), channels))
    return net("Reshape", y, [0, channels, 64])


def class_probabilities():
    net = dense(10)
    net("Softmax", net.nodes[-1].output[0])
    return net, {}, lambda y: y


def anchor_logits():
    net = Network(8, 8, 8)
    net("Transpose", anchors(net, 1, -5), perm=[0, 2, 1], name="logits")
    return net, {}, sigmoid


def with_background():
    net = Network(8, 8, 8)
    net("Softmax", net("Transpose", anchors(net, 2, [7, 0]), perm=[0, 2, 1]))
    return net, {}, lambda y: y[..., 1]


def boxes_then_classes():
    net = Network(8, 8, 8)
    net("Concat", anchors(net, 4, 50, 5), net("Sigmoid", anchors(net, 3, -6)), axis=1)
    return net, {}, lambda y: y[:, 4:]


def normalized_boxes_objectness_classes():
    net = Network(8, 8, 8)
    boxes = net("Mul", net("Sigmoid", anchors(net, 4, 0, 0.2)), 0.9)
    scores = net("Sigmoid", anchors(net, 4, [-4, 0, 0, 0]))
    net("Transpose", net("Concat", boxes, scores, axis=1), perm=[0, 2, 1])
    return net, {}, lambda y: y[..., 4:5] * y[..., 5:]


def given_slice_of_logits():
    net = Network(8, 8, 8)
    net("Identity", anchors(net, 7, -4), name="head")
    return net, {"head": {"axis": 1, "first": 4, "count": 2}}, lambda y: sigmoid(y[:, 4:6])


@pytest.mark.parametrize(
    "case",
    [
        lambda: (dense(10), {}, softmax),
        class_probabilities,
        anchor_logits,
        with_background,
        boxes_then_classes,
        normalized_boxes_objectness_classes,
        given_slice_of_logits,
    ],
)
def test_clear_decisions(job, case):
    net, outputs, chances = case()
    figures, *values = measured(job, net, outputs=outputs, activations={"type": "float"})
    want, got = map(chances, values)
    lost, new = (want > 0.55) & (got <= 0.5), (got > 0.55) & (want <= 0.5)
    counts = (want > 0.55).sum(), lost.sum(), new.sum()
    assert lost.sum() + new.sum() > 2
    assert (figures["decisions"], figures["decisions_lost"], figures["decisions_new"]) == counts
    assert figures["decisions_kept"] == pytest.approx(1 - sum(counts[1:]) / counts[0])
    low, high = figures["decisions_kept_interval"]
    assert low < figures["decisions_kept"] < high

    wrong = (lost | new).reshape(len(want), -1).sum(1)
    worst = figures["worst_samples"][0]
    assert worst["wrong_decisions"] == wrong.max() == wrong[int(worst["name"].split()[-1])]


def test_a_threshold_on_a_softmax_leaves_its_background_out(job):
    net = with_background()[0]
    outputs = {net.nodes[-1].name: {"threshold": 0.3}}
    figures, want, _ = measured(job, net, outputs=outputs)
    assert figures["decisions"] == (want[..., 1] > 0.35).sum()


def test_top_five(job):
    net = dense(300)
    x = net.samples(200)
    labels = np.argsort(-(x @ net.constants["c0"]))[np.arange(200), np.arange(200) % 8]
    np.savez("labelled.npz", x=x, labels=labels)
    check = {"data": "labelled.npz", "labels": "labels", "require": {"top5_accuracy_drop": 0.5}}
    figures, want, got = measured(job, net, check=check, activations={"type": "float"})
    first_five = np.argsort(-got)[:, :5]
    assert figures["top5_agreement"] == (first_five == want.argmax(1)[:, None]).any(1).mean()

    report = json.loads(Path("r.json").read_text())
    right = (first_five == labels[:, None]).any(1).mean()
    assert (report["top5_accuracy"]["float"], report["top5_accuracy"]["quantized"]) == (
        5 / 8,
        right,
    )
    assert report["requirements"][0]["measured"] == pytest.approx(5 / 8 - right)


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_iou(job, channels):
    net = Network(8, 10, 14)
    net("Conv", "x", net.normal(channels, 8, 1, 1), name="mask")
    figures, *values = measured(job, net, 20, activations={"type": "float"})
    want, got = (y[:, 0] > 0 if channels == 1 else y.argmax(1) for y in values)
    classes = range(channels < 3, max(channels, 2))
    both, either = (
        sum(op(want == c, got == c).sum() for c in classes) for op in (np.minimum, np.maximum)
    )
    assert figures["iou"] == pytest.approx(both / either)


def test_embeddings_are_pooled_under_the_mask(quantize, tmp_path):
    feed = sentences(1, 64)
    model = transformer(head="copied")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.savez(tmp_path / "d.npz", **feed)
    name = model.graph.output[0].name
    settings = "weights.type=int4", "activations.type=float", "effort=fast", "check.data=d.npz"
    flags = [
        f"--set={each}"
        for each in (*settings, f"outputs.{name}.kind=embedding", "report.json=r.json")
    ]
    quantize("run", "m.onnx", "--output=q.onnx", *flags, cwd=tmp_path)
    figures = json.loads((tmp_path / "r.json").read_text())["outputs"][0]

    mask = feed["flags"][..., None]
    pooled = [
        (session(tmp_path / file).run([name], feed)[0] * mask).sum(1)
        for file in ("m.onnx", "q.onnx")
    ]
    want, got = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in pooled)
    before, after = (np.argsort(-v @ v.T)[:, 1:11] for v in (want, got))
    kept = np.mean([len({*a} & {*b}) / 10 for a, b in zip(before, after, strict=True)])
    assert not mask.all() and kept < 1
    assert 1 - figures["pooled_cosine"] == pytest.approx(1 - (want * got).sum(1).mean(), rel=0.02)
    assert figures["neighbours_kept"] == pytest.approx(kept, abs=0.004)


def test_a_loud_sample_hides_no_quiet_one(job):
    net = dense(24)
    gains = np.where(np.arange(200) % 10 == 3, 0.02, 1).astype(np.float32)[:, None]
    written = job(net, samples=net.samples(200) * gains, weights={"type": "int8"})
    want, got = (
        session(p).run(None, {"x": written.samples})[0] for p in (written.model, written.path)
    )
    own = np.array([sqnr_db(a, b) for a, b in zip(want, got, strict=True)])
    scaled = want * ((want * got).sum(1) / (want * want).sum(1))[:, None]
    figures = written.report["outputs"][0]
    assert figures["kind"] == "signal" and figures["sqnr_db"] > 30 > 10 > figures["low_sqnr_db"]
    assert figures["low_sqnr_db"] == pytest.approx(np.sort(own)[10], abs=0.01)
    assert figures["si_sdr_db"] == pytest.approx(np.mean([*map(sqnr_db, scaled, got)]), abs=0.01)
    assert [sample["name"].split("/")[-1] for sample in figures["worst_samples"]] == [
        f"d.npz, row {row}" for row in np.argsort(own)[:5]
    ]


def test_intervals_hold_the_figure_of_many_more_samples(quantize, job):
    net = dense(24)
    truth = measured(job, net, 4000)[0]
    covered = {"sqnr_db": 0, "si_sdr_db": 0, "low_sqnr_db": 0}
    for rows in np.split(net.samples(4000), 40):
        np.savez("few.npz", x=rows)
        quantize("check", "job.yaml", "--set=check.data=few.npz")
        figures = json.loads(Path("r.json").read_text())["outputs"][0]
        for name in covered:
            low, high = figures[f"{name}_interval"]
            covered[name] += low <= truth[name] <= high
    assert min(covered.values()) >= 34
    assert np.diff(figures["sqnr_db_interval"]) < 1


def test_figures_gate_a_job_and_hold_against_a_baseline(job):
    net = anchor_logits()[0]
    kept = job(net, weights={"type": "int8"}).report["outputs"][0]["decisions_kept"]
    Path("r.json").rename("last.json")
    for check in (
        {"require": {"decisions_kept": kept - 0.01}},
        {"require": {"outputs": {"logits": {"decisions_kept": kept - 0.01}}}},
        {"baseline": {"report": "last.json", "decisions_kept": 0.01}},
    ):
        assert job(net, check=check, weights={"type": "int8"}).report["requirements"][0]["met"]
        assert not job(net, check=check, expect=1, **COARSE).report["requirements"][0]["met"]


@pytest.mark.parametrize(
    ("width", "require", "cause"),
    [
        (24, {"decisions_kept": 0.9}, "decisions_kept has no meaning"),
        (10, {"iou": 0.9}, "kind: mask"),
        (10, {"si_sdr_db": 20}, "kind: signal"),
        (4, {"top5_agreement": 0.9}, "top5_agreement has no meaning"),
        (128, {"neighbours_kept": 0.9}, "too few embeddings"),
        (10, {"decisions_kept": 0}, "every model meets"),
    ],
)
def test_a_figure_without_meaning_is_refused(job, width, require, cause):
    assert cause in job(dense(width), check={"require": require}, expect=2)


def test_far_logits_take_no_codes_unless_their_sqnr_is_required(job):
    net = Network(8, 8, 8)
    net(
        "Reshape",
        net("Conv", "x", net.normal(1, 8, 1, 1) * 12, [-60.0], name="head"),
        [0, 64, 1],
        name="logits",
    )
    int8 = {"weights": {"type": "int8"}}
    scale, zero = job(net, **int8).result("head")
    assert (-int(zero) * scale, (255 - int(zero)) * scale) == pytest.approx((-16, 16), abs=0.2)
    scale, zero = job(net, check={"require": {"sqnr_db": 20}}, **int8).result("head")
    assert -int(zero) * scale < -100


def test_a_head_that_no_sample_fired_can_still_fire(job):
    net = Network(8, 8, 8)
    net("Reshape", net("Conv", "x", net.normal(1, 8, 1, 1) / 2, [-9.0]), [0, 64, 1], name="logits")
    written = job(net, weights={"type": "int8"})
    sign = np.sign(net.constants["c0"])
    want, got = (
        session(p).run(None, {"x": np.tile(3.2 * sign, (1, 1, 8, 8))})[0]
        for p in (written.model, written.path)
    )
    assert want.min() > 0.5 and got.min() > 0.5


def test_blame_goes_by_the_scores_and_not_by_far_logits(job):
    """The far head errs most, by logits that decide nothing."""
    net = Network(8, 8, 8)
    near = net("Conv", "x", net.normal(1, 8, 1, 1), [-4.0], name="near")
    far = net("Conv", "x", net.normal(1, 8, 1, 1) * 50, [-3000.0], name="far")
    net("Reshape", net("Concat", near, far, axis=2), [0, 128, 1], name="logits")
    require = {"require": {"decisions_kept": 0.999}}
    written = job(net, check=require, expect=1, activations={"type": "float"}, **COARSE)
    assert written.layers["near"]["blame"] > 0.99


def test_a_stream_is_scored_and_blamed_on_its_own_state(quantize, tmp_path):
    """The state forgets slowly, so the error of its layer builds up over many frames."""
    net = Network(16)
    turn = np.linalg.qr(net.normal(16, 16))[0] * 0.97
    state = net("Add", net("MatMul", "h", turn, name="keep"), "x", name="next")
    net("MatMul", state, np.linalg.qr(net.normal(16, 16))[0], name="y")
    inputs, outputs = ([tensor(name, [1, 16]) for name in side] for side in ("xh", ["y", "next"]))
    save_graph(tmp_path / "m.onnx", net.nodes, inputs, outputs, net.constants)
    frames = net.samples(256)
    np.savez(tmp_path / "d.npz", x=frames)
    settings = (
        "weights.type=int8",
        "calibration.state.h=next",
        "report={json: r.json, html: r.html}",
    )
    flags = [f"--set={each}" for each in settings]
    quantize("run", "m.onnx", "--data=d.npz", "--output=q.onnx", *flags, cwd=tmp_path)
    report = json.loads((tmp_path / "r.json").read_text())

    def stream(name):
        model, h = session(tmp_path / name), np.zeros((1, 16), np.float32)
        for frame in frames:
            y, h = model.run(None, {"x": frame[None], "h": h})
            yield y

    true_db = sqnr_db(*(np.concatenate([*stream(name)]) for name in ("m.onnx", "q.onnx")))
    best = [step for step in report["steps"] if step["kept"]][-1]
    assert best["sqnr_db"] == pytest.approx(true_db, abs=1.5)
    blames = {layer["name"]: layer["blame"] for layer in report["layers"]}
    assert blames["keep"] > 3 * blames["y"]
