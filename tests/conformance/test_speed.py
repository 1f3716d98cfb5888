"""The expected speed-up, and the weights that the runtimes expand once. Nothing here is timed: the
runtimes' own graphs show which kernels run, and the bounds are far from the measured figures."""

import json
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import flow_models
from networks import Network, count_ops, run_job
from stock_runtimes import stock_sqnr
from tflite_jobs import Builder, run_tflite_job
from tflite_layers import window

CPUS = ["avx2", "vnni", "arm"]
INT8 = {"weights": {"type": "int8"}, "activations": {"type": "int8"}}
WEIGHTS_ALONE = INT8 | {"activations": {"type": "float", "rounding": "none"}}


@pytest.fixture
def job(quantize, tmp_path):
    return partial(run_job, quantize, tmp_path)


@pytest.fixture
def litert_job(quantize, tmp_path):
    return partial(run_tflite_job, quantize, tmp_path)


def speedup(job, net, settings=INT8, **more):
    return job(net, samples=net.samples(2), **settings | more).report["speed"]["times_faster"]


def stack(width, size, group=1, between="Relu"):
    net, y = Network(width, 24, 24), "x"
    for _ in range(4):
        y = net(between, net.conv(y, width, width, size, group))
    return net


def tflite_stack(width, size, depthwise=False, prelu=False):
    net = Builder(24, 24, width)
    y = net.x
    for _ in range(4):
        weights = net.normal(1 if depthwise else width, size, size, width) / (size * width**0.5)
        y = net.conv(y, weights, depthwise=depthwise)
        if prelu:
            y = net("PRELU", [y, net.normal(1, 1, width)], net.dims(y))
    return net


@pytest.mark.parametrize("cpu", CPUS)
def test_wide_convolutions_gain_in_onnx_runtime_and_int16_loses(job, cpu):
    assert speedup(job, stack(64, 3), cpu=cpu) > 1.15
    assert speedup(job, stack(64, 3), cpu=cpu, activations={"type": "int16"}) < 0.95


@pytest.mark.parametrize("cpu", ["avx2", "vnni"])
def test_thin_layers_and_float_islands_lose_in_onnx_runtime(job, cpu):
    assert speedup(job, stack(24, 3, group=24), cpu=cpu) < 0.8
    assert speedup(job, stack(16, 1, between="Tanh"), cpu=cpu) < 0.9


@pytest.mark.parametrize("cpu", CPUS)
def test_operators_that_fall_off_xnnpack_lose(litert_job, cpu):
    assert speedup(litert_job, tflite_stack(16, 1, prelu=True), cpu=cpu) < 0.5
    dynamic = {"type": "dynamic"}
    assert speedup(litert_job, tflite_stack(32, 3, True), cpu=cpu, activations=dynamic) < 0.5


def test_vnni_gains_more_than_avx2(job, litert_job):
    for run, net in (job, stack(64, 3)), (litert_job, tflite_stack(64, 3)):
        assert speedup(run, net, cpu="vnni") > 1.3 * speedup(run, net, cpu="avx2")


def test_the_report_names_the_cpu(job, litert_job):
    written = job(stack(8, 1), **INT8)
    assert written.report["speed"]["cpu"] == "avx2"
    assert "times as fast as float on avx2" in written.printed
    assert litert_job(tflite_stack(8, 1), **INT8).report["speed"]["cpu"] == "arm"
    assert job(stack(8, 1), cpu="native", **INT8).report["speed"]["cpu"] in CPUS


def test_without_a_cost_model_or_a_plan_there_is_no_figure(job, litert_job, quantize, tmp_path):
    written = litert_job(tflite_stack(8, 1), target="litert-micro", **INT8)
    assert written.report["speed"] is None
    assert "as fast as" not in written.printed
    job(stack(8, 1), **INT8)
    quantize("check", tmp_path / "job.yaml")
    assert json.loads((tmp_path / "r.json").read_text())["speed"] is None


def all_operators(graph):
    found = count_ops(graph)
    for node in graph.node:
        for attribute in node.attribute:
            found += all_operators(attribute.g)
    return found


def loaded_operators(path):
    """What ONNX Runtime runs at its default level of optimization."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(path.with_suffix(".loaded.onnx"))
    onnxruntime.InferenceSession(path, options)
    return all_operators(onnx.load(options.optimized_model_filepath).graph)


def layers_of_each_kind(dtype):
    net = Network(4, 6, 6)
    net.dtype = dtype
    y = net.conv(net.conv("x", 4, 8, name="conv"), 8, 8, group=8, name="depthwise")
    y = net("ConvTranspose", y, net.normal(8, 6, 2, 2) / 4, name="up")
    y = net("ConvTranspose", y, net.normal(6, 2, 1, 1), group=2, name="grouped")
    y = net("MatMul", y, net.normal(7, 5) / 3, name="matmul")
    y = net("Gemm", net("Flatten", y), net.normal(7, 140) / 12, transB=1, name="rows")
    net("Gemm", y, net.normal(7, 3), net.normal(3), name="columns")
    return net


@pytest.mark.parametrize("granularity", ["channel", "tensor"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_onnx_runtime_expands_int8_weights_as_it_loads(job, quantize, tmp_path, dtype, granularity):
    weights = {"type": "int8", "granularity": granularity}
    written = job(layers_of_each_kind(dtype), **WEIGHTS_ALONE | {"weights": weights})

    assert loaded_operators(written.path) == loaded_operators(written.model)
    assert written.report["speed"]["times_faster"] == 1
    assert written.runtime_sqnr()[0] > 28
    assert written.runtime_sqnr()[0] == pytest.approx(
        written.report["outputs"][0]["sqnr_db"], abs=1
    )

    quantize("check", tmp_path / "job.yaml", "--set", "report.html=r.html", cwd=tmp_path)
    checked = json.loads((tmp_path / "r.json").read_text())
    stored = "int8 per channel" if granularity == "channel" else "int8"
    assert [layer["weights"] for layer in checked["layers"]] == [stored] * 7
    if dtype == np.float32:  # blame is measured on float32 tensors alone
        assert all(layer["blame"] is not None for layer in checked["layers"])
    assert 8 < checked["size"]["bits_per_weight"] < 9
    assert "int8" in quantize("inspect", written.path).stdout


def test_onnx_runtime_expands_int4_convolutions_as_it_loads(job):
    written = job(stack(16, 3), **WEIGHTS_ALONE | {"weights": {"type": "int4"}})
    assert loaded_operators(written.path) == loaded_operators(written.model)
    assert written.report["size"]["bits_per_weight"] < 4.5
    assert written.runtime_sqnr()[0] == pytest.approx(
        written.report["outputs"][0]["sqnr_db"], abs=0.1
    )


def test_onnx_runtime_expands_the_weights_in_branches(quantize, tmp_path):
    onnx.save(flow_models.branches(), model := tmp_path / "m.onnx")
    samples = {"x": flow_models.normal(1, 8, 1, flow_models.WIDTH), "c": np.arange(8) % 2 == 0}
    np.savez(tmp_path / "d.npz", **samples)
    settings = [
        "weights.type=int8",
        "activations={type: float, rounding: none}",
        "report.json=r.json",
    ]
    flags = [word for setting in settings for word in ("--set", setting)]
    quantize("run", model, "--data", "d.npz", "--output", "q.onnx", *flags, cwd=tmp_path)

    assert all_operators(onnx.load(tmp_path / "q.onnx").graph)["Cast"] > 0
    assert not loaded_operators(tmp_path / "q.onnx").keys() & {"Cast", "Mul", "DequantizeLinear"}
    layers = json.loads((tmp_path / "r.json").read_text())["layers"]
    assert {layer["weights"] for layer in layers} == {"int8 per channel"}
    assert min(stock_sqnr(model, tmp_path / "q.onnx", samples).values()) > 30


def test_xnnpack_takes_every_layer_with_int8_weights_alone(litert_job):
    """Then the delegate is one node, from the model's input to its output."""
    net = Builder(6, 6, 4)
    y = net.conv(net.conv(net.x, net.normal(8, 3, 3, 4)), net.normal(1, 3, 3, 8), depthwise=True)
    operands = [[1, 12, 12, 4], net.normal(4, 2, 2, 8), y]
    y = net("TRANSPOSE_CONV", operands, (1, 12, 12, 4), "TransposeConv", **window(strides=(2, 2)))
    y = net("BATCH_MATMUL", [net.reshape(y, 18, 32), net.normal(32, 8)], (1, 18, 8), "BatchMatMul")
    net.dense(net.reshape(y, 144), net.normal(5, 144))
    written = litert_job(net, weights={"type": "int8"}, activations={"type": "float"})

    interpreter = Interpreter(str(written.path))
    interpreter.allocate_tensors()
    (delegate,) = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    graph = written.file.subgraphs[0]
    computed = {tensor for op in graph.operators for tensor in op.outputs}
    assert list(delegate["outputs"]) == list(graph.outputs)
    assert not computed & set(delegate["inputs"])
    assert written.report["speed"]["times_faster"] == 1
