"""on_miss: search where the error lies outside the layers, judged by the stock runtimes."""

import json

import numpy as np
import pytest

import real_samples
import tiny_checkpoints as tiny
from networks import Network, run_job, sqnr_db
from tflite_jobs import Builder
from tflite_models import run_litert


def search(quantize, folder, least_db, *settings, rules=(), expect=0):
    """Gives the report, after making sure that its rules write the same file again."""

    def run(output, rules, *more):
        given = "effort=fast", "weights.type=int8", f"rules={json.dumps(rules)}", *settings, *more
        flags = "--data=d.npz", f"--output={output}", *(f"--set={each}" for each in given)
        quantize("run", "m.tflite", *flags, cwd=folder, expect=expect)

    check = f"check={{on_miss: search, require: {{sqnr_db: {least_db}}}}}"
    run("q.tflite", rules, check, "report.json=r.json")
    report = json.loads((folder / "r.json").read_text())
    if not expect:
        run("again.tflite", [*rules, *report["rules"]])
        assert (folder / "again.tflite").read_bytes() == (folder / "q.tflite").read_bytes()
    return report


@pytest.fixture
def cell(tmp_path):
    """A sum between its layers has a few huge values, which leave the rest no codes at 8 bits."""
    net = Builder(64)
    offsets = np.float32([[200] * 2 + [0] * 62])
    y = net.dense(net.x, net.normal(64, 64) / 8, name="first")
    y = net.binary("ADD", net("TANH", [y], (1, 64)), offsets)
    # The mask is computed, or the planner would see that it magnifies the sum's rounding.
    mask = net.binary("ADD", net.binary("MUL", net.x, np.float32([0])), np.float32(offsets == 0))
    y = net.binary("MUL", y, mask)
    net.dense(y, net.normal(64, 64) / 8, name="second")
    net.finish(tmp_path / "m.tflite")
    np.savez(tmp_path / "d.npz", x=net.samples(32))
    return tmp_path


def runtime_db(folder, target="litert"):
    samples = np.load(folder / "d.npz")["x"]
    want, got = (
        np.array([list(run_litert(folder / name, {"x": x[None]}, on).values()) for x in samples])
        for name, on in (("m.tflite", "litert-reference"), ("q.tflite", target))
    )
    return sqnr_db(want, got)


def weight_types(report):
    return [layer["weights"].split()[0] for layer in report["layers"] if layer["weights"]]


def test_the_search_tries_dynamic_range(quantize, cell):
    report = search(quantize, cell, 30)
    assert runtime_db(cell) > 30
    assert weight_types(report) == ["int8", "int8"]
    raised = {rule["match"]["op"]: rule["activations"]["type"] for rule in report["rules"]}
    assert raised == {"Gemm": "dynamic", "Add": "float", "Mul": "float"}


def test_it_goes_on_from_dynamic_range_and_keeps_the_users_rules(quantize, cell):
    rules = [{"match": {"name": "second"}, "weights": {"type": "float"}}]
    report = search(quantize, cell, 30, "weights.type=int4", rules=rules)
    assert runtime_db(cell) > 30
    assert weight_types(report) == ["int8", "float"]
    assert [rule["match"]["op"] for rule in report["rules"]].count("Gemm") == 1


@pytest.mark.parametrize("name", ["first", "*"])
def test_its_rules_may_follow_a_rule_that_they_undo(quantize, cell, name):
    rules = [{"match": {"name": name}, "weights": {"type": "int4"}}]
    assert "int4" not in weight_types(search(quantize, cell, 30, rules=rules))


def test_without_floats_it_widens_the_nodes_between_the_layers_too(quantize, cell):
    report = search(quantize, cell, 30, "target=litert-micro")
    assert runtime_db(cell, "litert-reference") > 30
    assert {rule["activations"]["type"] for rule in report["rules"]} == {"int16"}
    missed = search(quantize, cell, 90, "target=litert-micro", expect=1)
    assert "the target has no floats" in str(missed["warnings"])


def test_a_miss_behind_an_integer_interface_says_so(quantize, cell):
    warnings = str(search(quantize, cell, 45, "interface=integer", expect=1)["warnings"])
    assert "with integer inputs and outputs" in warnings
    assert "short of the float model" not in warnings


def test_a_streaming_denoiser_passes_at_the_size_of_int8(quantize, shared, tmp_path):
    model = shared / "data/tflite/dtln_stage1.tflite"
    (tmp_path / "m.tflite").write_bytes(model.read_bytes())
    np.savez(tmp_path / "d.npz", input_2=real_samples.magnitudes(None, model, 200)["input_2"])
    report = search(quantize, tmp_path, 25, "calibration.state.input_3=Identity_1")
    assert set(weight_types(report)) == {"int8"}
    assert (tmp_path / "q.tflite").stat().st_size < 0.3 * model.stat().st_size


def test_dynamic_range_comes_before_float_activations_throughout(quantize, tmp_path):
    """Each sample has a size of its own, which no static scale suits."""
    net = Network(64)
    net("MatMul", net("Relu", net("MatMul", "x", net.normal(64, 64))), net.normal(64, 64))
    samples = net.samples(32) * np.geomspace(0.02, 1, 32, dtype=np.float32)[:, None]
    check = {"on_miss": "search", "require": {"sqnr_db": 36}}
    written = run_job(quantize, tmp_path, net, samples=samples, check=check)
    assert [rule["activations"]["type"] for rule in written.report["rules"]] == ["dynamic"]
    assert {layer["input"] for layer in written.layers.values()} == {"dynamic int8"}


def test_the_search_raises_recurrent_weights(quantize, tmp_path):
    net = Network(4, 64)
    weights = net.normal(2, 1, 256, 64) / 8
    states = net("LSTM", net("Transpose", "x", perm=[1, 0, 2]), *weights, hidden_size=64)
    net("Transpose", states, perm=[2, 0, 1, 3])
    check = {"on_miss": "search", "require": {"sqnr_db": 30}}
    schemes = {"weights": {"type": "int4"}, "activations": {"type": "float"}}
    written = run_job(quantize, tmp_path, net, check=check, **schemes)
    assert min(written.runtime_sqnr()) > 30
    assert [rule["weights"]["type"] for rule in written.report["rules"]] == ["int8"]


def test_the_search_raises_an_embedding_table(quantize, tmp_path):
    tiny.save(tmp_path / "float")
    tiny.save_tokens(tmp_path / "tokens.npz", 4, 32)
    rules = [{"match": {"name": "model.embed_tokens"}, "weights": {"type": "int4"}}]
    check = {"data": "tokens.npz", "on_miss": "search", "require": {"sqnr_db": 22}}
    job = tiny.save_job(tmp_path, "q.gguf", weights={"type": "int8"}, rules=rules, check=check)
    quantize("run", job)
    raised = tiny.report_in(tmp_path)["rules"]
    assert [(rule["match"]["name"], rule["weights"]["type"]) for rule in raised] == [
        ("model.embed_tokens", "int8")
    ]


def test_before_giving_up_it_keeps_the_codes_that_err_least(quantize, tmp_path):
    """A tied head is the dearest to raise, but its codes alone miss the requirement."""
    tiny.save(tmp_path / "float", tie_word_embeddings=True)
    tiny.save_tokens(tmp_path / "tokens.npz", 4, 32)
    check = {"data": "tokens.npz", "on_miss": "search", "require": {"sqnr_db": 38}}
    quantize("run", tiny.save_job(tmp_path, "q.gguf", check=check))
    types = {layer["name"]: layer["weights"] for layer in tiny.report_in(tmp_path)["layers"]}
    assert types["model.embed_tokens"] == types["lm_head"] == "float"
    assert "Q8_0" in types.values()
