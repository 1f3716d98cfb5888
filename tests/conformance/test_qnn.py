"""The target qnn, judged by Qualcomm's library for the HTP with no fallback to the CPU."""

from functools import partial

import numpy as np
import pytest

from networks import Network
from vendor_jobs import Job, mobile_block, residual_blocks
from vendor_runtimes import htp_session

pytest.importorskip("onnxruntime_qnn")

GAINS, OFFSETS = np.linspace(0.5, 2, 8), np.linspace(-1, 1, 8)
PLAIN = """Abs Cos Elu Exp Flatten GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish LeakyRelu
LogSoftmax LpNormalization Neg Sigmoid Sin Softmax Tanh"""


def judge(job, least_db, within_db=3):
    job.assert_report_holds(partial(htp_session(job.path).run, None), least_db, within_db)


def every_operator():
    """Each follows a layer of its own, which the HTP may fuse it with, and gives an output."""
    net = Network(8, 8, 8)

    def after_layer(op, *inputs, **attributes):
        return net(op, net.conv("x", 8, 8, 1), *inputs, **attributes)

    positive, other = net("Add", after_layer("Abs"), 0.5), net.conv("x", 8, 8, 1)
    outputs = [after_layer(op) for op in PLAIN.split()]
    outputs += [net(op, positive) for op in ("Log", "Sqrt", "Reciprocal")]
    outputs += [after_layer(op, other) for op in ("Add", "Sub", "Mul", "Max", "Min", "MatMul")]
    outputs += [after_layer("Clip", *bounds) for bounds in ((0.2, 1.0), (-1.0, -0.2), (-1.0, 0.5))]
    outputs += [
        after_layer(op, GAINS, OFFSETS) for op in ("LayerNormalization", "InstanceNormalization")
    ]
    outputs += [
        after_layer("Resize", "", [1.0, 1, 2, 2], mode=mode) for mode in ("nearest", "linear")
    ]
    outputs += [after_layer("ConvTranspose", net.normal(8, 2, 2, 2), group=n) for n in (1, 2)]
    outputs += [after_layer("Resize", "", [1.0, 1, scale, scale]) for scale in (0.5, 0.7, 1.5)]
    outputs += [
        net("Reciprocal", net("Mul", positive, 0.02)),
        net("Neg", net("Log", positive)),
        net("Neg", after_layer("LRN", size=3)),
        after_layer("LayerNormalization", GAINS),
        after_layer("AveragePool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        after_layer("Div", positive),
        after_layer("Pow", 2.0),
        after_layer("PRelu", OFFSETS.reshape(8, 1, 1)),
        after_layer("AveragePool", kernel_shape=[3, 3], pads=[1] * 4),
        after_layer("ReduceMean", axes=[2]),
        after_layer("ReduceSum", [1]),
        after_layer("ReduceMax", axes=[3]),
        after_layer("Pad", [0, 0, 1, 1] * 2, 1.0),
        after_layer("DepthToSpace", blocksize=2),
        after_layer("Gather", [1, 3], axis=1),
        after_layer("Tile", [1, 2, 1, 1]),
        after_layer("MatMul", net.normal(8, 5)),
    ]
    return net, outputs


@pytest.mark.parametrize(("activations", "least_db"), [("int8", 25), ("int16", 38)])
def test_every_operator_runs_on_the_htp(quantize, tmp_path, activations, least_db):
    net, outputs = every_operator()
    job = Job(
        quantize, tmp_path, "qnn", f"activations.type={activations}", network=net, outputs=outputs
    )
    judge(job, least_db)
    assert "CPU" not in job.printed


@pytest.mark.parametrize(
    ("setting", "least_db"),
    [("weights.type=int8", 25), ("activations.symmetric=true", 22), ("weights.type=int4", 8)],
)
def test_a_spelled_out_hard_swish_is_rounded_once(quantize, tmp_path, setting, least_db):
    job = Job(quantize, tmp_path, "qnn", setting, "activations.type=int8", network=mobile_block())
    assert job.activation_types() == {"uint8"}
    assert (job.operators["HardSwish"], job.operators["Clip"], job.operators["Div"]) == (1, 0, 0)
    judge(job, least_db)


def test_auto_mixes_8_and_16_bits(quantize, tmp_path):
    job = Job(quantize, tmp_path, "qnn", "check.require.sqnr_db=38", network=residual_blocks())
    assert job.activation_types() == {"uint8", "uint16"}
    assert not [layer for layer in job.report["layers"] if layer["reason"]]
    judge(job, 37)


@pytest.mark.parametrize("inverted", [False, True])
def test_a_transformer_gets_the_shapes_of_its_samples(quantize, tmp_path, inverted):
    job = Job(
        quantize, tmp_path, "qnn", "activations.type=int16", norm="spelled", inverted=inverted
    )
    shapes = [
        [d.dim_value for d in v.type.tensor_type.shape.dim]
        for v in (*job.graph.input, *job.graph.output)
    ]
    assert shapes == [[1, 12], [1, 12], [1, 10]]
    assert "input 'ids' is now [1, 12]" in job.printed
    assert (job.operators["LayerNormalization"], job.operators["Gelu"]) == (2, 1)
    judge(job, 14)


@pytest.mark.parametrize("depth", [-1e4, np.finfo(np.float32).min])
def test_a_mask_takes_16_bits(quantize, tmp_path, depth):
    """The HTP's 8-bit Add loses its other input beside a mask."""
    net = Network(8, 8, 8)
    hidden = net("Cast", net("Greater", net("Slice", "x", [0], [1], [1]), 1.5), to=1)
    net("Softmax", net("Add", net.conv("x", 8, 8, 1), net("Mul", hidden, depth)))
    samples = net.samples(32)
    samples[:, 0] = 2 * (samples[:, 0] > 1)
    job = Job(quantize, tmp_path, "qnn", "weights.type=int8", network=net, samples=samples)
    assert "a mask's constant, so it takes int16" in job.printed
    judge(job, 33)


def test_arithmetic_on_shapes_is_folded_away(quantize, tmp_path):
    net = Network(4, 6, 6)
    y = net.conv("x", 4, 4)
    batch = net("Slice", net("Shape", y), [0], [1])
    net("Gemm", net("Reshape", y, net("Concat", batch, [-1], axis=0)), net.normal(144, 5))
    job = Job(quantize, tmp_path, "qnn", "weights.type=int8", network=net)
    assert not job.operators.keys() & {"Shape", "Slice", "Concat"}
    judge(job, 25)


def test_a_16_bit_concat_gets_its_inputs_in_its_own_scale(quantize, tmp_path):
    """Otherwise the compiler runs out of memory on a ShuffleNet with a feature pyramid."""
    net = Network(4, 6, 6)
    inner = net("Concat", net.conv("x", 4, 4), net.conv("x", 4, 4), axis=1)
    outer = net("Concat", inner, net("Mul", net.conv(inner, 8, 8), 5.0), axis=1)
    net.conv(outer, 16, 4, 1)
    job = Job(quantize, tmp_path, "qnn", "weights.type=int8", "activations.type=int16", network=net)
    scales = {}
    for node in job.conversions():
        real = node.input[0] if node.op_type == "QuantizeLinear" else node.output[0]
        scales[real] = job.values(node.input[1]).tobytes()
    joins = [node for node in job.graph.node if node.op_type == "Concat"]
    assert len({scales[join.output[0]] for join in joins}) == 2
    for join in joins:
        assert {scales[name] for name in join.input} == {scales[join.output[0]]}
    judge(job, 30)


def test_a_budget_gives_16_bit_activations(quantize, tmp_path):
    job = Job(quantize, tmp_path, "qnn", "budget.bits_per_weight=6.5", network=residual_blocks())
    assert job.report["size"]["bits_per_weight"] <= 6.5
    assert job.activation_types() == {"uint16"}
    judge(job, 12)


@pytest.mark.parametrize(
    ("op", "attributes"), [("Erf", {}), ("MaxPool", {"kernel_shape": [2, 2], "dilations": [2, 2]})]
)
def test_a_node_that_the_cpu_runs_is_named(quantize, tmp_path, op, attributes):
    net = Network(4, 6, 6)
    net(op, net.conv("x", 4, 4), name="odd", **attributes)
    job = Job(quantize, tmp_path, "qnn", "weights.type=int8", network=net)
    assert "'odd': the HTP" in job.printed
    with pytest.raises(Exception, match="fallback to CPU"):
        htp_session(job.path)


def test_a_float_layer_keeps_its_weights(quantize, tmp_path):
    """Between conversions, ONNX Runtime would round them to one scale."""
    net = Network(8, 8, 8)
    weights = net.normal(8, 8, 1, 1) * np.float32([1000, 1, 1, 1, 1, 1, 1, 1]).reshape(8, 1, 1, 1)
    kept = net("Conv", net.conv("x", 8, 8), weights, name="kept")
    net.conv(net("Tanh", kept), 8, 8)
    rule = "rules=[{match: {name: kept}, weights: {type: float}, activations: {type: float}}]"
    judge(Job(quantize, tmp_path, "qnn", "activations.type=int16", rule, network=net), 20)


def test_a_large_factor_before_a_softmax_is_no_mask(quantize, tmp_path):
    net = Network(16)
    net("Softmax", net("Mul", net("Abs", net("MatMul", "x", net.normal(16, 16) * 1e-5)), -1e5))
    judge(Job(quantize, tmp_path, "qnn", "activations.type=int16", network=net), 25)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (lambda net, y: net("Sum", y, net("Mul", y, 1e5), y), "would run in float16"),
        (lambda net, y: net("Resize", y, "", [1.0, 1, 0.7, 0.7], mode="linear"), "no whole sizes"),
    ],
)
def test_what_the_htp_would_get_wrong_is_refused(quantize, tmp_path, last, cause):
    net = Network(4, 6, 6)
    last(net, net.conv("x", 4, 4))
    assert cause in Job(quantize, tmp_path, "qnn", network=net, expect=2).printed


def test_a_shape_that_depends_on_the_data_is_refused(quantize, tmp_path):
    net = Network(4, 6, 6)
    net("NonZero", net("Relu", net.conv("x", 4, 4)), name="found")
    job = Job(quantize, tmp_path, "qnn", network=net, expect=2)
    assert "NonZero node 'found' gives depends on the data" in job.printed


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("activations.type=float", "set activations.type to int16"),
        ("activations.type=dynamic", "set activations.type to int16"),
        ("weights={type: int4, granularity: block}", "set weights.granularity to channel"),
        ("weights={type: int4, granularity: tensor}", "set weights.granularity to channel"),
    ],
)
def test_a_scheme_that_it_cannot_run_is_refused(quantize, tmp_path, setting, remedy):
    job = Job(quantize, tmp_path, "qnn", setting, network=mobile_block(), expect=2)
    assert remedy in job.printed
