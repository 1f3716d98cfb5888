"""The higher efforts and the search for precision, judged by ONNX Runtime on unseen samples."""

import json
from functools import partial

import numpy as np
import pytest
from onnx import helper

from networks import Network, residual_classifier, run_job, session, sqnr_db

INT4 = {"type": "int4"}


@pytest.fixture
def job(quantize, tmp_path):
    return partial(run_job, quantize, tmp_path)


def pictures(net, count, seed):
    """Neighbouring pixels and channels are alike, as in photographs."""
    random = np.random.default_rng(seed)
    noise = random.standard_normal((count, *net.shape))
    smooth = noise.cumsum(-1).cumsum(-2) / net.shape[-1]
    return (smooth + smooth.mean(1, keepdims=True) + noise / 20).astype(np.float32)


def unseen_db(written, net):
    feed = {"x": pictures(net, 64, seed=2)}
    return sqnr_db(
        session(written.model).run(None, feed)[0], session(written.path).run(None, feed)[0]
    )


def score(job, net, effort, **settings):
    written = job(net, samples=pictures(net, 96, seed=1), effort=effort, **settings)
    return unseen_db(written, net), written


def steps_of(written):
    return {step["name"]: step for step in written.report["steps"]}


def uneven_conv(net, x, inputs, outputs):
    """Gives a layer whose channels differ 30-fold in size, and the sizes."""
    sizes = net.random.permutation(np.geomspace(1 / 30, 1, outputs))
    weights = net.normal(outputs, inputs, 1, 1) * sizes[:, None, None, None]
    return net("Conv", x, weights, net.normal(outputs) * sizes / 4), sizes


def undoing_depthwise(net, x, sizes):
    weights = net.normal(len(sizes), 1, 3, 3) / 3 / sizes[:, None, None, None]
    return net("Conv", x, weights, group=len(sizes), pads=[1] * 4)


def through_relu(net):
    y, sizes = uneven_conv(net, "x", 4, 8)
    return net("Relu", y), sizes


def through_relu6(net):
    y, sizes = uneven_conv(net, "x", 4, 8)
    return net("Clip", y, 0.0, 6.0), sizes


def through_a_residual_and_a_pool(net):
    y, sizes = uneven_conv(net, "x", 4, 8)
    other = net("Conv", "x", net.normal(8, 4, 1, 1) * sizes[:, None, None, None])
    joined = net("Relu", net("Add", y, other))
    return net("MaxPool", joined, kernel_shape=[2, 2], strides=[2, 2]), sizes


def through_a_channel_shuffle(net):
    (a, first), (b, second) = uneven_conv(net, "x", 4, 4), uneven_conv(net, "x", 4, 4)
    joined = net("Concat", net("Relu", a), net("Relu", b), axis=1)
    swapped = net("Transpose", net("Reshape", joined, [-1, 2, 4, 10, 10]), perm=[0, 2, 1, 3, 4])
    return net("Reshape", swapped, [-1, 8, 10, 10]), np.stack([first, second], 1).ravel()


def through_hard_swish(net):
    y, sizes = uneven_conv(net, "x", 4, 8)
    return net("Div", net("Mul", y, net("Clip", net("Add", y, 3.0), 0.0, 6.0)), 6.0), sizes


@pytest.mark.parametrize(
    "front",
    [
        through_relu,
        through_relu6,
        through_a_residual_and_a_pool,
        through_a_channel_shuffle,
        through_hard_swish,
    ],
)
def test_equalization_rescues_narrow_channels(job, front):
    net = Network(4, 10, 10)
    undoing_depthwise(net, *front(net))
    fast, _ = score(job, net, "fast")
    standard, written = score(job, net, "standard")
    assert standard > fast + 6
    assert steps_of(written)["equalization"]["kept"]
    assert steps_of(written)["equalization"]["gain_db"] > 3
    assert min(layer["sqnr_db"] for layer in written.report["layers"]) > 20
    assert "Conv" not in written.fused()


@pytest.mark.parametrize(
    ("effort", "samples", "second_step"),
    [
        ("standard", 96, "equalization"),
        ("standard", 12, "fitting layers"),  # one held sample shows no standard error
        ("best", 96, "fitting layers"),
    ],
)
def test_standard_fits_only_a_draft_that_is_clearly_ahead(job, effort, samples, second_step):
    net = Network(4, 10, 10)
    undoing_depthwise(net, *through_relu(net))
    steps = list(steps_of(job(net, samples=pictures(net, samples, seed=1), effort=effort)))
    assert steps[1] == second_step
    assert {*steps[1:3]} == {"equalization", "fitting layers"}


def test_equalization_leaves_what_other_nodes_read(job):
    """The narrow channels are also an output, and feed a Sigmoid."""
    net = Network(4, 10, 10)
    y, sizes = through_relu(net)
    last = undoing_depthwise(net, y, sizes)
    gate = net("Sigmoid", y)
    written = job(net, last, y, gate, samples=pictures(net, 96, seed=1), effort="standard")
    assert min(written.runtime_sqnr()[1:]) > 30


def dense():
    net = Network(4, 10, 10)
    net(
        "Gemm", net("Flatten", net("Relu", net.conv("x", 4, 4, strides=[2, 2]))), net.normal(100, 8)
    )
    return net


def single(op, *weights, **attributes):
    net = Network(4, 10, 10)
    net(op, "x", net.normal(*weights), **attributes)
    return net


@pytest.mark.parametrize(
    "make",
    [
        dense,
        partial(single, "Conv", 8, 4, 3, 3, pads=[1] * 4),
        partial(single, "Conv", 8, 2, 3, 3, group=2, strides=[2, 1], dilations=[1, 2]),
        partial(single, "Conv", 4, 1, 5, 5, group=4, pads=[2] * 4),
        partial(single, "ConvTranspose", 4, 6, 4, 4, strides=[2, 2], pads=[1] * 4),
        partial(single, "MatMul", 10, 16),
    ],
)
def test_fitting_gains_on_every_kind_of_layer(job, make):
    net = make()
    fast, _ = score(job, net, "fast", weights=INT4)
    standard, _ = score(job, net, "standard", weights=INT4)
    best, _ = score(job, net, "best", weights=INT4)
    assert standard > fast + 1.5
    assert best > standard - 0.5


def test_fitted_weights_keep_the_pair_limit(job):
    net = single("Conv", 16, 4, 3, 3)
    net.constants["c0"] = np.abs(net.constants["c0"])
    _, written = score(job, net, "best")
    rows = np.moveaxis(written.operand("Conv0", 1)[0].astype(int), 1, -1).reshape(16, -1)
    assert 120 < np.abs(rows[:, ::2] + rows[:, 1::2]).max() <= 128


def test_int8_is_fitted_in_parts_where_a_layer_is_wide(job):
    net = Network(192, 6, 6)
    net("Conv", "x", net.normal(8, 192, 3, 3))
    mixed = np.einsum("nkyx,kc->ncyx", net.normal(160, 8, 6, 6), net.normal(8, 192))
    whole = np.round(16 * mixed).clip(-128, 127).astype(np.float32)  # so nothing is refitted
    samples, patches = whole[:96], whole[96:, :, 3:, 3:].reshape(64, -1)
    errors = {}
    for effort in "fast", "standard":
        # Integer inputs leave equalization no place for a factor.
        written = job(net, samples=samples, effort=effort, interface="integer")
        codes, scales = written.operand("Conv0", 1)[:2]
        misses = codes.reshape(8, -1) * scales.reshape(8, 1) - net.constants["c0"].reshape(8, -1)
        errors[effort] = np.var(patches @ misses.T, axis=0).sum()
    assert errors["standard"] < errors["fast"] / 2
    assert not written.report["notes"]  # it has more rows than a part has inputs, though not 1,728
    rows = np.moveaxis(codes.astype(int), 1, -1).reshape(8, -1)
    assert 120 < np.abs(rows[:, ::2] + rows[:, 1::2]).max() <= 128


CLIPPING = {"method": "percentile", "percentile": 90}


def shrinking_network():
    net = Network(4, 48, 48)
    wide = net("Conv", "x", net.normal(64, 4, 1, 1))
    small = net("Conv", wide, net.normal(16, 64, 1, 1) / 8, strides=[24, 24])
    gated = net("Softsign", small)
    joined = net("Add", gated, net("Conv", gated, net.normal(16, 16, 1, 1) / 4))
    net.conv(joined, 16, 8)
    return net


def test_a_rival_that_is_clearly_behind_is_dropped_before_any_fit(job):
    _, written = score(job, shrinking_network(), "standard", calibration=CLIPPING)
    rival, fit = written.report["steps"][1:3]
    assert (rival["name"], rival["kept"], fit["name"]) == ("equalization", False, "fitting layers")
    assert rival["gain_db"] < -1


def test_samples_join_the_fit_where_large_images_have_become_small(quantize, job, tmp_path):
    """All the samples' first activations are too many to keep. The last layer needs each sample's
    four rows, which come through a float node and a shortcut."""
    net = shrinking_network()
    fast, _ = score(job, net, "fast", calibration=CLIPPING)  # gives the refit an error to undo
    standard, written = score(job, net, "standard", calibration=CLIPPING)
    assert steps_of(written)["fitting layers"]["gain_db"] > 1
    assert standard > fast + 1
    assert not written.report["notes"]  # 144 inputs, for which the first samples had too few rows
    first = written.path.read_bytes()
    quantize("run", tmp_path / "job.yaml", "--threads", 3, "--set", "memory_mib=1")
    assert written.path.read_bytes() == first


def test_threads_and_the_memory_cap_leave_the_bytes_alone(quantize, job, tmp_path):
    net = Network(4, 24, 24)
    wide = net("Relu", net.conv(undoing_depthwise(net, *through_relu(net)), 8, 72))
    net.conv(wide, 72, 130, strides=[4, 4])
    written = job(net, samples=pictures(net, 40, seed=1), effort="standard")
    first = written.path.read_bytes()
    quantize("run", tmp_path / "job.yaml", "--threads", 1)
    assert written.path.read_bytes() == first
    quantize("run", tmp_path / "job.yaml", "--threads", 3, "--set", "memory_mib=1")
    assert written.path.read_bytes() == first

    missing = {"TMPDIR": str(tmp_path / "missing")}
    quantize("run", tmp_path / "job.yaml", env=missing)
    quantize("run", tmp_path / "job.yaml", "--set", "memory_mib=1", env=missing, expect=3)


def test_the_check_uses_samples_that_were_held_back(job):
    net = residual_classifier()
    written = job(net, samples=pictures(net, 80, seed=1), effort="standard", check={"data": None})
    assert written.report["check"] == {"samples": 10, "data": "calibration"}


@pytest.mark.parametrize("count", [1, 2, 8])
def test_few_samples_are_enough_and_are_reported(job, count):
    net = residual_classifier()
    written = job(net, samples=net.samples(count), effort="standard")
    assert min(written.runtime_sqnr()) > 25
    assert f"with {count} calibration sample" in written.printed


def test_a_singular_hessian_and_dead_channels_are_reported(job):
    net = Network(64)
    net("MatMul", "x", net.normal(64, 8), name="fc")
    samples = net.samples(40)
    samples[:, :8] = 0
    samples[:, 8:16] = samples[:, 16:24]
    written = job(net, samples=samples, effort="standard")
    assert min(written.runtime_sqnr()) > 35
    singular, dead = written.report["notes"]
    assert "1 layer, from 'fc' on, saw fewer rows than inputs" in singular
    assert "8 input channels, from 'fc' on, never varied" in dead


def test_a_layer_that_no_sample_reaches_keeps_float_activations(job):
    net = Network(6, 8)
    nothing = net("Slice", "x", [0], [0], [1])
    unreached = net("MatMul", nothing, net.normal(8, 4), name="unreached")
    net("Concat", unreached, net("MatMul", "x", net.normal(8, 4), name="reached"), axis=1)
    written = job(net, samples=net.samples(40), effort="standard")
    assert "no sample" in written.layers["unreached"]["reason"]
    assert written.layers["reached"]["reason"] is None


def chain():
    """A small layer with a quote in its name, and a large one that errs as much."""
    net = Network(4, 10, 10)
    small = net.conv("x", 4, 4, 1, name='small "one"')
    net.conv(net("Relu", net.conv(small, 4, 48, name="middle")), 48, 48, name="large")
    return net


def test_the_search_raises_the_cheap_layers_and_prints_rules_that_reproduce_it(
    quantize, job, tmp_path
):
    net = chain()
    plain = job(net, weights=INT4)
    needed = plain.report["outputs"][0]["sqnr_db"] + 2
    written = job(net, weights=INT4, check={"on_miss": "search", "require": {"sqnr_db": needed}})
    assert min(written.runtime_sqnr()) > needed - 0.1
    assert written.layers["large"]["weights"] == "int4 per channel"
    assert {rule["weights"]["type"] for rule in written.report["rules"]} == {"int8"}
    found = written.path.read_bytes()

    printed = [
        line for line in written.printed.splitlines() if line.startswith(("rules:", "  - {"))
    ]
    settings = json.loads((tmp_path / "job.yaml").read_text()) | {"check": {"data": "d.npz"}}
    lines = [f"{key}: {json.dumps(value)}" for key, value in settings.items()]
    (tmp_path / "again.yaml").write_text("\n".join(lines + printed))
    written.path.unlink()
    quantize("run", tmp_path / "again.yaml")
    assert written.path.read_bytes() == found


def test_the_search_leaves_integers_only_when_wider_weights_are_not_enough(job):
    net = chain()
    needed = job(net).report["outputs"][0]["sqnr_db"] + 3
    written = job(net, check={"on_miss": "search", "require": {"sqnr_db": needed}})
    assert min(written.runtime_sqnr()) > needed - 0.1
    assert "float" in {rule["activations"]["type"] for rule in written.report["rules"]}


def test_a_requirement_that_only_float_meets_is_a_miss(job):
    written = job(chain(), check={"on_miss": "search", "require": {"sqnr_db": 100}}, expect=1)
    assert written.path.name == "q.rejected.onnx"
    assert "short of the float model itself" in written.printed
    assert not written.report["rules"]


def pool_across_channels(net):
    sizes = np.geomspace(1 / 30, 1, 10)
    y = net("MatMul", net("Reshape", "x", [-1, 40, 10]), net.normal(10, 10) * sizes)
    pooled = net("AveragePool", y, kernel_shape=[3], pads=[1, 1])
    net("MatMul", pooled, net.normal(10, 6) / sizes[:, None])


def clip_without_a_floor(net):
    y, sizes = uneven_conv(net, "x", 4, 8)
    net.nodes.append(helper.make_node("Clip", [y, "", net.constant(0.1)], ["clipped"]))
    undoing_depthwise(net, "clipped", sizes)


def rounded_in_the_model(net):
    """Float weights behind Q and DQ, and an int8 pair on an activation."""

    def pair(x):
        scale, zero = net.constant(0.02), net.constant(np.int8(0))
        return net("DequantizeLinear", net("QuantizeLinear", x, scale, zero), scale, zero)

    sizes = np.geomspace(1 / 8, 1, 8)
    weights = pair(net.normal(8, 4, 1, 1) * sizes[:, None, None, None] / 2)
    y = net("Conv", pair(net("Tanh", net.conv("x", 4, 4))), weights)
    undoing_depthwise(net, net("Relu", y), sizes)


@pytest.mark.parametrize(
    "build", [pool_across_channels, clip_without_a_floor, rounded_in_the_model]
)
def test_no_step_changes_what_the_graph_computes(job, build):
    net = Network(4, 10, 10)
    build(net)
    _, written = score(job, net, "standard")
    assert all(step["gain_db"] > -2 for step in written.report["steps"][1:])


def test_a_layer_with_very_many_inputs_is_not_fitted(job):
    net = Network(100_000)
    net("MatMul", "x", net.normal(100_000, 2))
    assert min(job(net, effort="standard").runtime_sqnr()) > 25
