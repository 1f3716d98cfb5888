"""No figure and no choice depends on what the padded positions hold."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from networks import session, sqnr_db
from tiny_transformers import TOKENS, WORDS, Builder, sentences

LOUD = WORDS - 1


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_encoder(head="hidden", width=32, own_mask=False, batch="batch"):
    """The word LOUD is far outside every range. With `own_mask`, the word 0 is the padding."""
    b = Builder(width, np.float32)
    table = b.random.normal(0, 1, (WORDS, width))
    table[[LOUD, 0] if own_mask else LOUD] *= 30
    x = b.call("Gather", b.constant(table), "ids", name="embed")
    if own_mask:
        real = b.call("Greater", "ids", b.constant(0, np.int64))
        b.nodes.append(helper.make_node("Cast", [real], ["flags"], to=TensorProto.INT64))
    x = b.call("Add", x, b.attention(x, np.ones(width), b.mask(False), True))
    y = b.linear(x, "last", b.weights(width, {"tags": 5, "span": 1}.get(head, width)))
    if head == "span":
        y = b.call("Squeeze", y, b.constant([2], np.int64))
    if head == "pooled":
        y = b.call("Gather", y, b.constant(0, np.int64), axis=1)
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, [batch, TOKENS])
        for name in (["ids"] if own_mask else ["ids", "flags"])
    ]
    outputs = [helper.make_empty_tensor_value_info(y)]
    graph = helper.make_graph(b.nodes, "encoder", inputs, outputs, b.constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")


def samples(seed, filler):
    arrays = sentences(seed, 64, filler=-1)
    arrays["ids"] = np.where(arrays["ids"] < 0, filler, np.minimum(arrays["ids"], LOUD - 1))
    return arrays


def run(quantize, arrays, *flags):
    np.savez("d.npz", **arrays)
    settings = "--type=int8", "--set=report.json=r.json", "--set=report.html=r.html"
    quantize("run", "m.onnx", "--data=d.npz", "--output=q.onnx", *settings, *flags)
    return json.loads(Path("r.json").read_text())


def both_outputs(arrays):
    return [session(path).run(None, arrays)[0] for path in ("m.onnx", "q.onnx")]


@pytest.mark.parametrize("batch", ["batch", 64])
@pytest.mark.parametrize("head", ["hidden", "tags", "span"])
def test_the_check_scores_real_tokens_as_the_runtime_gives_them(quantize, head, batch):
    save_encoder(head, batch=batch)
    checked = samples(1, LOUD)
    np.savez("v.npz", **checked)
    report = run(quantize, samples(0, 1), "--set=check.data=v.npz", "--set=effort=fast")
    (want, got), real, (output,) = both_outputs(checked), checked["flags"] == 1, report["outputs"]
    assert sqnr_db(want, got) < 10 < 25 < output["sqnr_db"]
    assert output["sqnr_db"] == pytest.approx(sqnr_db(want[real], got[real]), abs=0.1)
    assert "unusable" not in str(report["warnings"])
    if head != "hidden":
        want, got = (
            each[real].argmax(-1) if head == "tags" else np.where(real, each, -np.inf).argmax(-1)
            for each in (want, got)
        )
        assert output["agreement"] == pytest.approx(np.mean(want == got), abs=0.005)


def test_a_pooled_output_as_wide_as_the_text_is_long_counts_whole(quantize):
    save_encoder("pooled", width=TOKENS)
    arrays = samples(0, LOUD)
    report = run(quantize, arrays, "--set=check.data=d.npz", "--set=effort=fast")
    want, got = both_outputs(arrays)
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db(want, got), abs=0.01)


def test_a_mask_that_the_model_makes_from_the_ids_counts_too(quantize):
    save_encoder(own_mask=True)
    checked = {"ids": samples(1, 0)["ids"]}
    np.savez("v.npz", **checked)
    unpadded = {"ids": samples(0, 1)["ids"]}
    report = run(quantize, unpadded, "--set=check.data=v.npz", "--set=effort=fast")
    (want, got), real = both_outputs(checked), checked["ids"] > 0
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db(want[real], got[real]), abs=0.1)


def test_the_steps_and_the_layers_figures_ignore_the_padding(quantize):
    save_encoder()
    quiet, loud = (run(quantize, samples(0, filler)) for filler in (1, LOUD))
    assert len(quiet["steps"]) > 1
    for field, figure in ("steps", "sqnr_db"), ("layers", "sqnr_db"), ("layers", "blame"):
        assert [each[figure] for each in loud[field]] == pytest.approx(
            [each[figure] for each in quiet[field]], abs=0.01
        )


def test_few_tokens_leave_smoothed_channels_room_for_new_ones(quantize):
    """So that the figure of the held-back samples holds for others."""
    b = Builder(32, np.float32)
    y = b.linear(b.call("Relu", b.linear("x", "up", b.weights(32, 64))), "down", b.weights(64, 32))
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", 8, 32]) for n in ("x", y)]
    graph = helper.make_graph(b.nodes, "mlp", ports[:1], ports[1:], b.constants)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), "m.onnx")
    seen, new = np.split(b.random.standard_normal((2000, 8, 32), np.float32), [100])
    run(quantize, {"x": seen})
    assert sqnr_db(*both_outputs({"x": new})) > sqnr_db(*both_outputs({"x": seen})) - 2
