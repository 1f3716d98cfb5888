"""The target tensorrt. Building an engine takes a GPU, so the files are held to the rules of its
ONNX parser and to Model Optimizer's placement, and ONNX Runtime computes them node by node."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import flow_models
from networks import Network
from vendor_jobs import Job, mobile_block, residual_blocks
from vendor_quantizers import by_model_optimizer
from vendor_runtimes import plain_session

CODES = {"int8": TensorProto.INT8, "int4": TensorProto.INT4, "fp8": TensorProto.FLOAT8E4M3FN}
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
INT8 = "weights.type=int8"


def assert_parser_takes(job):
    """As QuantDequantLinearHelper in onnx-tensorrt's onnxOpImporters.cpp has them."""
    assert not any(node.domain for node in job.graph.node)
    for node in job.conversions():
        scales, zeros = job.values(node.input[1]), job.values(node.input[2])
        kind = job.constants[node.input[2]].data_type
        assert kind in CODES.values()
        assert (scales > 0).all() and np.isfinite(scales).all()
        assert zeros.size == scales.size and not zeros.astype(np.float32).any()
        if node.input[0] not in job.constants:
            assert scales.size == 1 and kind != TensorProto.INT4
            continue
        shape = np.array(job.constants[node.input[0]].dims)
        if kind == TensorProto.INT4:
            assert not (shape % scales.shape).any() and shape[-1] % 2 == 0
            assert sorted(shape // scales.shape) in ([1, 64], [1, 128])
        elif scales.size > 1:
            assert scales.shape == (shape[node.attribute[0].i],)


def judge(job, least_db, within_db=1):
    assert_parser_takes(job)
    job.assert_report_holds(partial(plain_session(job.path).run, None), least_db, within_db)


def float_types(job):
    """Of each named node's result."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(job.path)).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    return {node.name: types[node.output[0]] for node in graph.node if node.name}


def dequantized_inputs(path):
    """Of the nodes that TensorRT fuses with them."""
    graph = onnx.load(path).graph
    real = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    fusing = [node for node in graph.node if node.op_type in (*LAYERS, "Add", "MaxPool", "Relu")]
    return {(n.name, slot) for n in fusing for slot, name in enumerate(n.input) if name in real}


def test_pairs_stand_where_model_optimizer_puts_them(quantize, tmp_path):
    pytest.importorskip("modelopt")
    job = Job(quantize, tmp_path, "tensorrt", INT8, network=residual_blocks())
    theirs = tmp_path / "theirs.onnx"
    by_model_optimizer(job.model, job.samples[:2], theirs, calibration_method="max")
    assert ("b_sum", 1) in dequantized_inputs(theirs)
    assert dequantized_inputs(job.path) == dequantized_inputs(theirs)


@pytest.mark.parametrize(("kind", "least_db"), [("int8", 24), ("fp8", 18)])
@pytest.mark.parametrize(
    ("make", "effort"), [(residual_blocks, "fast"), (mobile_block, "standard")]
)
def test_layers_take_codes_and_a_float16_bias(quantize, tmp_path, make, effort, kind, least_db):
    settings = f"weights.type={kind}", f"effort={effort}"
    job = Job(quantize, tmp_path, "tensorrt", *settings, network=make())
    judge(job, least_db)
    for layer in [node for node in job.graph.node if node.op_type in LAYERS]:
        assert job.constants[job.producers[layer.input[1]].input[0]].data_type == CODES[kind]
        assert job.constants[layer.input[2]].data_type == TensorProto.FLOAT16
    assert {job.constants[n.input[2]].data_type for n in job.conversions()} == {CODES[kind]}
    assert job.operators["QuantizeLinear"] > 0
    assert job.operators["Cast"] == 2  # at the input and the output


@pytest.mark.parametrize("effort", ["fast", "standard"])
@pytest.mark.parametrize(("kind", "least_db"), [("int8", 15), ("fp8", 15), ("int4", 5)])
def test_a_transformer_keeps_the_reported_accuracy(quantize, tmp_path, kind, least_db, effort):
    settings = f"weights.type={kind}", f"effort={effort}"
    job = Job(quantize, tmp_path, "tensorrt", *settings, norm="spelled", width=128)
    judge(job, least_db, 2)
    assert job.operators["LayerNormalization"] == 2
    weights = job.producers[next(n for n in job.graph.node if n.name == "up").input[1]]
    assert job.constants[weights.input[0]].data_type == CODES[kind]


def test_attention_multiplies_codes(quantize, tmp_path):
    job = Job(quantize, tmp_path, "tensorrt", INT8)
    products = [n for n in job.graph.node if n.op_type == "MatMul" and n.name.startswith("MatMul")]
    assert len(products) == 2
    assert {(n.name, slot) for n in products for slot in (0, 1)} <= dequantized_inputs(job.path)


def test_auto_leaves_narrow_layers_in_float16(quantize, tmp_path):
    net = Network(32, 16, 16)
    narrow = net.conv(net("Relu", net.conv("x", 32, 6, name="wide")), 6, 6, name="narrow")
    net("Gemm", net("Flatten", narrow), net.normal(6 * 256, 32), name="one_row")
    job = Job(quantize, tmp_path, "tensorrt", "outputs={one_row: {kind: signal}}", network=net)
    assert [name for name, slot in dequantized_inputs(job.path) if slot == 0] == ["wide"]
    assert float_types(job)["narrow"] == TensorProto.FLOAT16
    assert job.report["speed"] is None
    judge(job, 20, 3)


def test_values_that_float16_cannot_hold_stay_float32(quantize, tmp_path):
    net = Network(8, 8, 8)
    y = net("Tanh", net.conv("x", 8, 8), name="bounded")
    large = net("Mul", net("Add", y, 2.0), 1e5, name="large")
    small = net("Mul", y, 1e-6, name="small")
    outputs = net("Sub", large, 1e5, name="less"), net("Neg", small)
    job = Job(quantize, tmp_path, "tensorrt", INT8, network=net, outputs=outputs)
    judge(job, 28)
    types = float_types(job)
    assert types["bounded"] == TensorProto.FLOAT16
    assert {types[name] for name in ("large", "less", "small")} == {TensorProto.FLOAT}


def test_float_weights_keep_their_type(quantize, tmp_path):
    rule = "rules=[{match: {name: b1}, weights: {type: float}, activations: {type: float}}]"
    job = Job(quantize, tmp_path, "tensorrt", INT8, rule, network=residual_blocks())
    judge(job, 24)
    assert (float_types(job)["b1"], float_types(job)["b2"]) == (
        TensorProto.FLOAT,
        TensorProto.FLOAT16,
    )


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_a_float16_model_keeps_its_interface(quantize, tmp_path, kind):
    job = Job(quantize, tmp_path, "tensorrt", f"weights.type={kind}", dtype=np.float16, width=128)
    assert job.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT16
    judge(job, 5, 2)


def test_an_output_that_a_layer_reads_leaves_names_unique(quantize, tmp_path):
    net = Network(16, 8, 8)
    first = net.conv("x", 16, 16)
    outputs = first, net.conv(first, 16, 16)
    judge(Job(quantize, tmp_path, "tensorrt", INT8, network=net, outputs=outputs), 30)


def test_a_branch_reads_float32(quantize, tmp_path):
    net = Network(16)
    y = net("Tanh", net("MatMul", "x", net.normal(16, 16)))
    branches = {
        f"{side}_branch": flow_models.graph(
            [onnx.helper.make_node(op, [y], [side])], [], [flow_models.row(side)]
        )
        for side, op in (("then", "Neg"), ("else", "Abs"))
    }
    for branch in branches.values():
        branch.output[0].type.tensor_type.ClearField("shape")
    net(
        "Reshape",
        net("If", net("Greater", net("ReduceSum", "x", keepdims=0), 0.0), **branches),
        [1, 16],
    )
    judge(Job(quantize, tmp_path, "tensorrt", INT8, network=net), 20)


def test_a_budget_is_met_with_types_that_it_runs(quantize, tmp_path):
    job = Job(quantize, tmp_path, "tensorrt", "budget.bits_per_weight=6.5", width=128)
    assert job.report["size"]["bits_per_weight"] <= 6.5
    judge(job, 10, 2)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        (["activations.type=int16"], "set activations.type to float"),
        (["activations.type=dynamic"], "set activations.type to float"),
        (["activations.symmetric=false"], "leave out activations.symmetric"),
        (["weights.type=int4", "activations.type=int8"], "and activations.type to float"),
        (["weights={type: int4, block_size: 32}"], "set weights.block_size to 64 or 128"),
        (
            ["weights.type=int8", "activations.type=fp8"],
            "set weights.type and activations.type alike",
        ),
        (["weights.type=nvfp4"], "has no nvfp4"),
    ],
)
def test_a_scheme_that_it_cannot_run_is_refused(quantize, tmp_path, settings, remedy):
    assert remedy in Job(quantize, tmp_path, "tensorrt", *settings, expect=2).printed
