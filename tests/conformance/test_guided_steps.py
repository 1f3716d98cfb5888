"""The steps that go by gradients, judged by ONNX Runtime on unseen samples.

Each model has a trait that only its outputs show. Behind a CumSum over one value, which changes
nothing and has no gradient, the same model gets the methods that go by each layer alone.
"""

from functools import partial

import numpy as np
import pytest

from networks import Network, run_job, session, sqnr_db

BLOCKS = {
    "weights": {"type": "int4", "granularity": "block", "block_size": 32},
    "activations": {"type": "float"},
}


@pytest.fixture
def job(quantize, tmp_path):
    return partial(run_job, quantize, tmp_path)


def normal(net, count, seed):
    return np.random.default_rng(seed).standard_normal((count, *net.shape), np.float32)


def hide_gradients(net):
    column = net("Unsqueeze", net.nodes[-1].output[0], [-1])
    net("Squeeze", net("CumSum", column, np.int64(-1)), [-1])


def unseen_db(job, net, draw, **settings):
    written = job(net, samples=draw(net, 96, seed=1), **settings)
    feed = {"x": draw(net, 64, seed=2)}
    want, got = (session(path).run(None, feed)[0] for path in (written.model, written.path))
    return sqnr_db(want, got), {step["name"]: step["kept"] for step in written.report["steps"]}


def gain_of_gradients(job, net, draw=normal, **settings):
    guided, steps = unseen_db(job, net, draw, **settings)
    hide_gradients(net)
    return guided - unseen_db(job, net, draw, **settings)[0], steps


def test_rows_make_up_for_each_other_in_the_directions_that_are_read(job):
    net = Network(16, 64)
    hidden = net("MatMul", "x", net.normal(64, 64), name="rounded")
    net("MatMul", hidden, net.normal(64, 6), name="exact")
    rules = [{"match": {"name": "exact"}, "weights": {"type": "float"}}]
    gain, _ = gain_of_gradients(job, net, effort="best", rules=rules, **BLOCKS)
    assert gain > 2


def tokens_of_two_kinds(net, count, seed):
    """The first four of each sample fill a few directions, and the rest fill all."""
    tokens = normal(net, count, seed)
    tokens[:, :4] = tokens[:, :4, :8] @ normal(net, 1, seed=0)[0, :8] / 3
    return tokens


def test_the_tokens_that_are_read_count_most(job):
    net = Network(32, 64)
    net("Slice", net("MatMul", "x", net.normal(64, 16)), [0], [4], [1])
    gain, _ = gain_of_gradients(job, net, tokens_of_two_kinds, effort="best", **BLOCKS)
    assert gain > 3


def test_equalization_favours_the_channels_that_reach_the_output(job):
    """The last layer reads the wide channels strongly, into outputs that are then cut off."""
    net = Network(8, 12, 12)
    sizes = np.repeat([1 / 16, 1], 4)
    hidden = net("Relu", net("Conv", "x", net.normal(8, 8, 1, 1) * sizes[:, None, None, None]))
    weights = np.diag(np.repeat([1.0, 16], 4))[..., None, None]
    weights[4:] *= 1 / 256
    net("Slice", net("Conv", hidden, weights), [0], [4], [1])
    gain, steps = gain_of_gradients(job, net, effort="standard")
    assert steps["equalization"]
    assert gain > 1


def test_equalization_turns_the_long_tails_to_one_side(job):
    net = Network(8, 12, 12)
    signs = np.diag(np.resize([1.0, -1], 8))[..., None, None]
    hidden = net("Conv", net("Exp", net("Sin", "x")), signs * 1.3, signs.sum(1).ravel() / 50)
    for _ in range(3):
        hidden = net("Conv", hidden, np.roll(np.abs(signs), 1, 0) * 0.9, signs.sum(1).ravel() / 9)
    net("Conv", hidden, signs)
    gain, _ = gain_of_gradients(job, net, effort="standard")
    assert gain > 2


def lopsided(net, count, seed):
    """Each channel has a long tail, to one side or the other."""
    values = np.random.default_rng(seed).random((count, *net.shape), np.float32) ** 6
    sizes = np.geomspace(1, 30, net.shape[-1]) * np.resize([1, -1], net.shape[-1])
    return (values * sizes).astype(np.float32)


def test_smoothing_lets_lopsided_channels_fill_the_range(job):
    net = Network(32, 64)
    weights = net.normal(64, 32) / np.geomspace(1, 30, 64)[:, None]
    net("Add", net("MatMul", "x", weights), net.normal(32))
    gain, steps = gain_of_gradients(job, net, lopsided, effort="standard")
    assert steps["smoothing by gradients"]
    assert gain > 2


def behind_a_clamp(*bounds):
    net = Network(8, 10, 10)
    weights = net.normal(16, 8, 1, 1) / 4
    weights[:4], weights[4:, :4] = np.eye(4, 8)[..., None, None], 0
    hidden = net("Conv", "x", weights, np.repeat([-0.1, 0.3], [4, 12]))
    net.conv(net("Clip", hidden, *bounds), 16, 8)
    return net


def before_a_matrix():
    net = Network(8, 10, 16)
    tokens = net("Transpose", "x", perm=[0, 2, 3, 1])
    uneven = net("Mul", tokens, np.geomspace(1, 30, 8))
    net("Add", net("MatMul", uneven, net.normal(8, 32) / 8), net.normal(32))
    return net


@pytest.mark.parametrize("level", [0, 1e-4])
@pytest.mark.parametrize(
    "make", [partial(behind_a_clamp, 0.0, 6.0), partial(behind_a_clamp, 0.0), before_a_matrix]
)
def test_a_channel_that_was_idle_in_the_samples_keeps_its_room(job, make, level):
    def draw(net, count, seed):
        values = normal(net, count, seed).clip(-2, 2)
        values[:, :4] *= level if seed == 1 else 0.08
        return values

    gain, _ = gain_of_gradients(job, make(), draw, effort="standard")
    assert gain > -1


def with_a_loud_corner(net, count, seed):
    pictures = normal(net, count, seed).clip(-1, 1)
    pictures[..., 0, 0] *= 1.5
    return pictures


def test_a_range_leaves_out_the_values_that_no_output_reads(job):
    net = Network(4, 64, 64)
    hidden = net("Mul", "x", "x")
    for _ in range(6):
        hidden = net("Conv", hidden, np.linalg.qr(net.normal(4, 4))[0][..., None, None])
    net("Slice", hidden, [1], [64], [3])
    gain, steps = gain_of_gradients(job, net, with_a_loud_corner, effort="best")
    assert steps["ranges by gradients"]
    assert gain > 1


def correlated(net, count, seed):
    mixing = np.random.default_rng(0).standard_normal((net.shape[-1],) * 2)
    sizes = np.geomspace(1, 1 / 10, net.shape[-1])
    return (normal(net, count, seed) * sizes @ mixing).astype(np.float32)


def test_the_beam_finds_codes_that_greedy_rounding_misses(job):
    net = Network(64, 24)
    net("MatMul", "x", net.normal(24, 256))
    hide_gradients(net)
    scheme = {"weights": {"type": "int4"}, "activations": {"type": "float"}}
    standard, _ = unseen_db(job, net, correlated, effort="standard", **scheme)
    best, _ = unseen_db(job, net, correlated, effort="best", **scheme)
    assert best > standard + 0.7


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_threads_and_the_memory_cap_leave_the_bytes_alone(quantize, job, tmp_path, weights):
    net = Network(4, 24, 24)
    wide = net("Relu", net.conv(net("Relu", net.conv("x", 4, 8)), 8, 72, strides=[2, 2]))
    tokens = net("Reshape", net("Transpose", wide, perm=[0, 2, 3, 1]), [0, -1, 72])
    hidden = net("Tanh", net("MatMul", net("Erf", tokens), net.normal(72, 130) / 8))
    net("MatMul", hidden, net.normal(130, 4))
    written = job(net, samples=net.samples(40), effort="best", weights={"type": weights})
    first = written.path.read_bytes()
    quantize("run", tmp_path / "job.yaml", "--threads", 1)
    assert written.path.read_bytes() == first
    quantize("run", tmp_path / "job.yaml", "--threads", 3, "--set", "memory_mib=1")
    assert written.path.read_bytes() == first


@pytest.mark.parametrize("factor", [0, 1e-25, 1e25])
def test_gradients_that_vanish_or_overflow_do_no_harm(job, factor):
    net = Network(16, 64)
    hidden = net("Relu", net("MatMul", "x", net.normal(64, 64)))
    useful = net("MatMul", hidden, net.normal(64, 32), name="useful")
    extreme = net("Sigmoid", net("Mul", net("MatMul", hidden, net.normal(64, 32)), float(factor)))
    written = job(net, useful, extreme, samples=net.samples(40), effort="best", **BLOCKS)
    assert written.runtime_sqnr()[0] > 18
