"""A rule takes effect in the written file, as the stock runtime runs it, or it is an error."""

import json
from functools import partial

import numpy as np
import pytest

from networks import Network, residual_classifier, run_job
from tflite_jobs import Builder, run_tflite_job
from tflite_models import TYPE_NAMES, operator_names

FLOAT = {"activations": {"type": "float"}}


@pytest.fixture
def job(quantize, tmp_path):
    return partial(run_job, quantize, tmp_path)


@pytest.fixture
def litert_job(quantize, tmp_path):
    return partial(run_tflite_job, quantize, tmp_path)


def rule(settings, **match):
    return {"match": match} | settings


def operand_types(written, name):
    """Of the operator whose result has that name."""
    graph = written.file.subgraphs[0]
    (op,) = [op for op in graph.operators if graph.tensors[op.outputs[0]].name.decode() == name]
    return [TYPE_NAMES[graph.tensors[index].type] for index in op.inputs]


def sandwich(kind):
    """An operator called `kept` between two layers."""
    net = Builder(4, 4, 8)
    y = net.conv(net.x, net.normal(8, 1, 1, 8) / 3)
    if kind == "conv":
        y = net.conv(y, net.normal(8, 3, 3, 8) / 8, relu=True, name="kept")
    elif kind == "dense":
        inputs = [y, net.normal(8, 128) / 11, net.normal(8)]
        y = net.reshape(net("FULLY_CONNECTED", inputs, (1, 8), "FullyConnected", "kept"), 1, 1, 8)
    elif kind == "add":
        y = net("ADD", [y, net.x], net.dims(y), "Add", "kept")
    else:
        y = net(kind.upper(), [y], net.dims(y), name="kept")
    net.conv(y, net.normal(4, 1, 1, 8) / 3)
    return net


@pytest.mark.parametrize("activations", ["float", "dynamic"])
@pytest.mark.parametrize("kind", ["conv", "dense"])
def test_a_tflite_layer_leaves_the_integers_between_integer_ones(litert_job, kind, activations):
    kept = rule({"activations": {"type": activations}}, name="kept")
    written = litert_job(sandwich(kind), rules=[kept])
    weights = "int8" if activations == "dynamic" else "float32"
    assert operand_types(written, "kept") == ["float32", weights, "float32"]
    (layer,) = [each for each in written.report["layers"] if each["name"] == "kept"]
    assert (layer["input"].split()[0], layer["output"]) == (activations, "float")
    assert written.runtime_sqnr() == pytest.approx(written.report["outputs"][0]["sqnr_db"], abs=0.5)


@pytest.mark.parametrize("kind", ["add", "logistic", "relu6"])
def test_a_tflite_operator_stays_float_between_integer_ones(litert_job, kind):
    written = litert_job(sandwich(kind), rules=[rule(FLOAT, name="kept")])
    assert set(operand_types(written, "kept")) == {"float32"}
    (layer,) = [each for each in written.report["layers"] if each["name"] == "kept"]
    assert (layer["input"], layer["output"]) == ("float", "float")
    assert written.runtime_sqnr() > 28


def test_float_results_are_not_rounded_on_their_way_to_a_tflite_output(litert_job):
    net = Builder(4, 4, 8)
    y = net.conv(net.x, net.normal(8, 1, 1, 8), relu=True)
    heads = [net.conv(y, net.normal(2, 1, 1, 8), name=f"head{i}") for i in range(2)]
    net.concat([net.reshape(head, 16, 2) for head in heads], 1)
    written = litert_job(net, rules=[rule(FLOAT, name="head*")])
    assert operator_names(written.file).count("QUANTIZE") == 1
    assert written.runtime_sqnr() > 30


def test_a_tflite_table_keeps_float_weights(litert_job):
    net = Builder(4)
    indices = net.op("CAST", [net("ABS", [net.x], (1, 4))], net.tensor((1, 4), np.int32))
    rows = net("GATHER", [net.normal(64, 16), indices], (1, 4, 16), "Gather", "kept")
    net.dense(rows, net.normal(4, 16), keepNumDims=True)
    written = litert_job(net, rules=[rule({"weights": {"type": "float"}}, op="Gather")])
    assert operand_types(written, "kept") == ["float32", "int32"]


@pytest.mark.parametrize("op", ["Add", "Mul", "Sigmoid", "GlobalAveragePool"])
def test_onnx_runtime_keeps_an_operator_in_float_between_integer_layers(job, op):
    net = Network(4, 6, 6)
    inputs = [net.conv("x", 4, 4) for _ in range(2 if op in ("Add", "Mul") else 1)]
    net.conv(net(op, *inputs), 4, 4, 1)
    assert job(net).fused()[f"QLinear{op}"] == 1
    written = job(net, rules=[rule(FLOAT, op=op)])
    fused = written.fused()
    assert (fused[f"QLinear{op}"], fused["QLinearConv"]) == (0, len(inputs) + 1)
    assert written.runtime_sqnr()[0] > 25


@pytest.mark.parametrize(
    ("idle", "words"),
    [
        (rule({"weights": {"type": "float"}}, op="Add"), "it sets only weights"),
        (rule({"weights": {"block_size": 64}}, name="fc"), "granularity is not block"),
        (rule({"weights": {"granularity": "block"}}, op="Conv"), "a convolution takes no blocks"),
        (rule({"weights": {"symmetric": False}}, op="Conv"), "only packed weights"),
        (rule({"activations": {"type": "int16"}}, op="Add"), "from the layers around it"),
        (rule({"activations": {"type": "int16"}}, op="Relu"), "from the layers around it"),
        (rule({"activations": {"type": "dynamic"}}, name="depthwise"), "dynamic convolution"),
        (rule({"activations": {"rounding": "none"}}, name="fc"), "activations.rounding"),
    ],
)
def test_a_rule_without_effect_is_an_error(job, idle, words):
    message = job(residual_classifier(), rules=[idle], expect=2)
    assert "job.yaml:1: the rule has no effect" in message
    assert words in message


@pytest.mark.parametrize(
    ("scheme", "idle"),
    [
        ("int8", rule({"weights": {"type": "int4"}}, op="Sigmoid")),
        ("int8", rule({"activations": {"type": "dynamic"}}, op="Sigmoid")),
        ("dynamic", rule({"activations": {"symmetric": True}}, op="Conv")),
        ("int16", rule({"activations": {"rounding": "int8"}}, op="Conv")),
    ],
)
def test_a_tflite_rule_without_effect_is_an_error(quantize, tmp_path, scheme, idle):
    net = sandwich("logistic")
    np.save(tmp_path / "x.npy", net.samples())
    files = net.finish(tmp_path / "m.tflite"), "--data", tmp_path / "x.npy"
    flags = "--output", tmp_path / "q.tflite", f"--set=activations.type={scheme}"
    done = quantize("run", *files, *flags, f"--set=rules={json.dumps([idle])}", expect=2)
    assert "the rule has no effect" in done.stderr


def test_a_dry_run_refuses_it_too(job, quantize, tmp_path):
    job(residual_classifier(), rules=[rule({"weights": {"type": "int4"}}, op="Relu")], expect=2)
    assert "no effect" in quantize("run", tmp_path / "job.yaml", "--dry-run", expect=2).stderr


def test_a_rule_that_a_later_one_overrides_is_an_error(job):
    narrow = rule({"weights": {"type": "float"}}, name="stem")
    wide = rule({"weights": {"type": "int4"}}, op="Conv")
    assert "overrides it" in job(residual_classifier(), rules=[narrow, wide], expect=2)
    assert job(residual_classifier(), rules=[wide, narrow]).layers["stem"]["weights"] == "float"


def test_a_rule_that_the_samples_rule_out_is_an_error(job):
    net = Network(8)
    net("MatMul", net("Mul", "x", 1e15), net.normal(8, 4) * 1e-15, name="fc")
    static = rule({"activations": {"type": "int8"}}, name="fc")
    assert "a mask's constant" in job(net, rules=[static], expect=2, **FLOAT)


def test_a_rule_may_ask_for_what_is_so_already_or_reach_some_nodes_only(job):
    rules = [rule({"weights": {"type": "int8"}}, op="Gemm")]
    rules += [rule({"weights": {"granularity": "tensor"}}, name="*")]
    assert job(residual_classifier(), rules=rules).layers["fc"]["weights"] == "int8"


def test_the_search_may_override_a_rule(job):
    net = Network(16)
    net("Gemm", net("Gemm", "x", net.normal(16, 16), name="fc"), net.normal(16, 4))
    check = {"require": {"sqnr_db": 30}, "on_miss": "search"}
    written = job(net, rules=[rule({"weights": {"type": "int4"}}, name="fc")], check=check)
    assert written.layers["fc"]["weights"].startswith("int8")


def test_layers_that_share_weights_each_get_the_zero_points_of_their_rule(job):
    net = Network(64)
    shared = net.constant(net.normal(64, 16) + 2)
    names = [net("MatMul", "x", shared, name=name) for name in ("symmetric", "shifted")]
    scheme = {"weights": {"type": "int4"}} | FLOAT
    rules = [rule({"weights": {"symmetric": True}}, name="symmetric")]
    for outputs in names, names[::-1]:
        net.nodes.reverse()
        written = job(net, *outputs, rules=rules, **scheme)
        has_zeros = [any(written.node(name).input[3:4]) for name in names]
        assert has_zeros == [False, True]
        assert min(written.runtime_sqnr()) > 15
