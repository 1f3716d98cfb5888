"""Decoders that take text in steps, judged by generating with them in ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from flow_models import graph, model
from networks import Network, session, sqnr_db
from tiny_models import tensor
from tiny_tokenizers import save_word_pieces, some_sentences

WORDS, HEADS, SIZE, LENGTH = 256, 2, 16, 12
WIDTH = HEADS * SIZE
CACHES = "key", "value"


def attend(net, weights, prefix, cached, window):
    """One layer of attention. Gives the logits, and the next keys and values."""

    def call(op, *inputs, **attributes):
        return net(op, *inputs, name=f"{prefix}{op}{len(net.nodes)}", **attributes)

    def heads(matrix):
        joined = call("Reshape", call("MatMul", x, matrix), [0, 0, HEADS, SIZE])
        return call("Transpose", joined, perm=[0, 2, 1, 3])

    x = call("Add", call("Gather", "words", "input_ids"), call("Gather", "places", "position_ids"))
    queries, *present = map(heads, weights[:3])
    for i, name in enumerate(CACHES if cached else ()):
        present[i] = call("Concat", f"past_key_values.0.{name}", present[i], axis=2)
    scores = call("MatMul", queries, call("Transpose", present[0], perm=[0, 1, 3, 2]))
    # This fails unless the mask has an entry for each key, past or new.
    kept = call("Cast", "attention_mask", to=TensorProto.FLOAT)
    scores = call(
        "Reshape", scores, call("Concat", [0, 0, 0], call("Shape", kept, start=1), axis=0)
    )
    mixed = call("MatMul", call("Softmax", call("Mul", scores, 0.25)), present[1])
    mixed = call("Reshape", call("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    last = [call("Slice", each, [-window], [1 << 30], [2]) for each in present]
    return [call("MatMul", mixed, weights[3]), *last]


def decoder(merged, window=1 << 20, present="present"):
    """As Optimum's decoder_with_past_model, or as its merged one with two branches."""
    net = Network()
    net.constant(net.normal(WORDS, WIDTH), "words")
    net.constant(net.normal(64, WIDTH), "places")
    weights = [net.constant(net.normal(WIDTH, n) / WIDTH**0.5) for n in (*[WIDTH] * 3, WORDS)]
    tokens = ["batch", "tokens" if merged else 1]
    inputs = [tensor(name, tokens, TensorProto.INT64) for name in ("input_ids", "position_ids")]
    inputs.append(tensor("attention_mask", ["batch", "all"], TensorProto.INT64))
    inputs += [tensor(f"past_key_values.0.{n}", ["batch", HEADS, "past", SIZE]) for n in CACHES]
    outputs = [tensor("logits", [*tokens, WORDS])]
    outputs += [tensor(f"{present}.0.{n}", ["batch", HEADS, "all", SIZE]) for n in CACHES]
    names = [each.name for each in outputs]
    if merged:
        inputs.append(tensor("use_cache_branch", [1], TensorProto.BOOL))
        branches = {}
        for name, cached in ("then_branch", True), ("else_branch", False):
            results = attend(net, weights, name, cached, window)
            branches[name] = graph(net.nodes, [], [tensor(each, None) for each in results])
            net.nodes = []
        net.nodes.append(helper.make_node("If", ["use_cache_branch"], names, **branches))
    else:
        for result, name in zip(attend(net, weights, "", True, window), names, strict=True):
            net("Identity", result, name=name)
    return model(net.nodes, inputs, outputs, **net.constants)


def generate(path, ids, prompt):
    """The logits of each run, as the model takes `prompt` tokens and then one at a time."""
    runtime, caches = session(path), np.zeros((2, 1, HEADS, 0, SIZE), np.float32)
    wanted, all_logits = {each.name for each in runtime.get_inputs()}, []
    for start, end in zip([0, *range(prompt, len(ids))], range(prompt, len(ids) + 1), strict=True):
        feed = {f"past_key_values.0.{n}": each for n, each in zip(CACHES, caches, strict=True)}
        feed |= {"input_ids": [ids[start:end]], "position_ids": [list(range(start, end))]}
        feed |= {"attention_mask": [[1] * end], "use_cache_branch": [start > 0]}
        logits, *caches = runtime.run(None, {name: np.asarray(feed[name]) for name in wanted})
        all_logits.append(logits[0])
    return np.concatenate(all_logits)


def run(quantize, folder, made, *settings, expect=0):
    onnx.save(made, folder / "m.onnx")
    tokenizer = save_word_pieces(folder / "tokenizer.json", post_processor=None)
    text = " ".join(some_sentences(200))
    (folder / "train.txt").write_text(text)
    (folder / "test.txt").write_text("a b c d e f g h i j k l")
    ids = tokenizer.encode((folder / "test.txt").read_text(), add_special_tokens=False).ids
    settings += "text.tokenizer=tokenizer.json", f"text.length={LENGTH}", "check.data=test.txt"
    flags = (f"--set={each}" for each in ("weights.type=int8", *settings, "report.json=r.json"))
    done = quantize(
        "run", "m.onnx", "--data=train.txt", "--output=q.onnx", *flags, cwd=folder, expect=expect
    )
    return done.stderr if expect else (json.loads((folder / "r.json").read_text()), ids)


@pytest.mark.parametrize("setting", ["effort=fast", "effort=standard", "weights.type=auto"])
@pytest.mark.parametrize(("merged", "prompt", "samples"), [(False, 1, 96), (True, 5, 256)])
def test_the_cache_is_filled_from_the_text(quantize, tmp_path, merged, prompt, samples, setting):
    report, ids = run(quantize, tmp_path, decoder(merged), setting)
    assert report["calibration"]["samples"] == samples
    assert not any("no calibration sample" in warning for warning in report["warnings"])
    assert all("int8" in layer["weights"] for layer in report["layers"] if layer["weights"])

    measured = sqnr_db(*(generate(tmp_path / name, ids, prompt) for name in ("m.onnx", "q.onnx")))
    assert measured > 28
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=0.05)


def test_outputs_of_other_names_are_paired_by_the_settings(quantize, tmp_path):
    made = decoder(False, present="next")
    assert "pair it with one in calibration.state" in run(quantize, tmp_path, made, expect=2)
    pairs = json.dumps({f"past_key_values.0.{name}": f"next.0.{name}" for name in CACHES})
    report, _ = run(
        quantize, tmp_path, made, f"calibration.state={pairs}", "calibration.samples=30"
    )
    assert report["calibration"]["samples"] == 30


def test_a_cache_that_forgets_is_refused(quantize, tmp_path):
    refusal = run(quantize, tmp_path, decoder(False, window=4), expect=2)
    assert "does not keep every token; lower text.length" in refusal
