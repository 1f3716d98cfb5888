"""The target openvino, judged by OpenVINO's CPU plugin."""

import numpy as np
import pytest
from onnx import TensorProto

from networks import Network
from vendor_jobs import Job, mobile_block, residual_blocks
from vendor_runtimes import openvino_layers, openvino_model

pytest.importorskip("openvino")

INT8 = "weights.type=int8"
WEIGHTS_ALONE = "activations.type=float"


def judge(job, least_db, within_db=1):
    """Gives the precisions in which the runtime takes the inputs of its layers."""
    model = openvino_model(job.path)
    job.assert_report_holds(lambda sample: list(model(sample).values()), least_db, within_db)
    kinds = ("Convolution", "FullyConnected")
    return [precision for kind, precision in openvino_layers(model) if kind in kinds]


@pytest.mark.parametrize("effort", ["fast", "standard"])
@pytest.mark.parametrize(("make", "layers"), [(residual_blocks, 9), (mobile_block, 7)])
def test_every_layer_runs_on_codes(quantize, tmp_path, make, layers, effort):
    job = Job(quantize, tmp_path, "openvino", INT8, f"effort={effort}", network=make())
    assert judge(job, 27) == ["u8"] * layers


def test_only_what_layers_read_is_rounded(quantize, tmp_path):
    job = Job(quantize, tmp_path, "openvino", INT8, network=residual_blocks())
    rounded = [n.input[0] for n in job.graph.node if n.op_type == "QuantizeLinear"]
    makers = {job.producers[name].name for name in rounded if name != "x"}
    assert makers == {"stem", "pool", "projection", "a1", "b1", "d1", "a_sum", "b_sum", "d_sum"}


def test_symmetric_activations_survive_a_concat(quantize, tmp_path):
    """With signed codes, the runtime rounds what the Concat gives to whole numbers."""
    job = Job(
        quantize, tmp_path, "openvino", INT8, "activations.symmetric=true", network=mobile_block()
    )
    zeros = [job.values(n.input[2]) for n in job.graph.node if n.op_type == "QuantizeLinear"]
    assert set(map(int, zeros)) == {128}
    judge(job, 24)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("ReduceMax", {"axes": [2]}),
        ("ReduceMin", {"axes": [3]}),
        ("GlobalMaxPool", {}),
        ("MaxPool", {"kernel_shape": [2, 2]}),
    ],
)
@pytest.mark.parametrize("after_layer", [False, True])
def test_an_extreme_is_not_rounded_to_a_whole_number(
    quantize, tmp_path, op, attributes, after_layer
):
    net = Network(8, 8, 8)
    y = net.conv("x", 8, 8)
    net.conv(net(op, y if after_layer else net("Sin", y), **attributes), 8, 8, 1)
    judge(Job(quantize, tmp_path, "openvino", INT8, network=net), 30)


@pytest.mark.parametrize("channels", [1, 3, 5, 8])
def test_bright_pixels_do_not_saturate(quantize, tmp_path, channels):
    net = Network(channels, 8, 8)
    net("Conv", "x", np.sign(net.normal(16, channels, 3, 3)) + net.normal(16, channels, 3, 3) / 20)
    bright = 1 - np.abs(net.samples(32)) / 8
    judge(Job(quantize, tmp_path, "openvino", INT8, network=net, samples=bright), 35)


@pytest.mark.parametrize(
    ("settings", "least_db"),
    [((INT8,), 20), ((WEIGHTS_ALONE,), 25), (("weights.type=int4",), 8), ((), 20)],
)
def test_a_transformer_keeps_the_reported_accuracy(quantize, tmp_path, settings, least_db):
    judge(Job(quantize, tmp_path, "openvino", *settings, norm="spelled"), least_db, 2)


@pytest.mark.parametrize(("width", "block"), [(64, 32), (48, 16)])
def test_int4_blocks_fill_their_rows(quantize, tmp_path, width, block):
    blocks = "weights={type: int4, granularity: block}"
    job = Job(quantize, tmp_path, "openvino", blocks, WEIGHTS_ALONE, width=width)
    judge(job, 10)
    weights = job.producers[next(n for n in job.graph.node if n.name == "query").input[1]]
    assert job.constants[weights.input[0]].data_type == TensorProto.INT4
    assert {each.name: each.i for each in weights.attribute}["block_size"] == block


def test_a_budget_is_met_with_types_that_it_runs(quantize, tmp_path):
    job = Job(quantize, tmp_path, "openvino", "budget.bits_per_weight=6.5")
    assert job.report["size"]["bits_per_weight"] <= 6.5
    judge(job, 12, 2)


def test_auto_gives_an_estimate_of_the_speed(quantize, tmp_path):
    job = Job(quantize, tmp_path, "openvino", network=residual_blocks(64))
    assert "u8" in judge(job, 20, 3)
    assert job.report["speed"]["times_faster"] > 1


@pytest.mark.parametrize("activations", ["int16", "dynamic"])
def test_what_it_would_run_in_float_is_refused(quantize, tmp_path, activations):
    setting = f"activations.type={activations}"
    job = Job(quantize, tmp_path, "openvino", setting, network=mobile_block(), expect=2)
    assert "set activations.type to float" in job.printed
