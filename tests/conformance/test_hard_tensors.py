"""Tensors that 8 bits with one scale cannot hold. Each model is judged in its stock runtime, on
samples that the job did not see, and its layers stay on integers."""

import numpy as np
import pytest

from networks import Network, run_job, session
from tflite_jobs import run_tflite_job
from tflite_models import operator_names
from twin_networks import TWINS, Outcome, TfliteTwin, judge

both_formats = pytest.mark.parametrize("twin", TWINS, ids=lambda twin: twin.suffix)


@pytest.fixture
def random():
    return np.random.default_rng(3)


def dense(net, random, x, inputs, outputs, gain=1.0, bias=0.0):
    weights = random.normal(size=(outputs, inputs)) * gain / np.sqrt(inputs)
    return net.dense(x, weights, np.zeros(outputs) + bias)


def expect_integer_layers(outcome):
    assert set(outcome.layer_inputs) == {"int8"}


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_rare_peaks_are_not_clipped(quantize, tmp_path, random, effort):
    net = Network(1, 128, 128)
    blur, keep = net.normal(4, 1, 3, 3) / 3, np.eye(4)[:1, :, None, None]
    blur[0] = 1 / 3
    net("Conv", net("Relu", net("Conv", "x", blur, pads=[1] * 4)), keep)
    images = np.float32(random.normal(size=(48, 1, 128, 128)))
    images[[3, 17, 30, *range(40, 48)], 0, 50:53, 60:63] += 10

    written = run_job(
        quantize, tmp_path, net, samples=images[:40], weights={"type": "int8"}, effort=effort
    )
    want, got = (
        session(path).run(None, {"x": images[40:]})[0].max((1, 2, 3))
        for path in (written.model, written.path)
    )
    assert np.mean(got / want) > 0.97


@both_formats
def test_a_few_loud_samples_do_not_wipe_out_the_quiet_ones(quantize, tmp_path, twin, random):
    net = twin(32)
    hidden = net.op("Exp", dense(net, random, net.x, 32, 32, 1.6))
    y = dense(net, random, net.op("Tanh", dense(net, random, hidden, 32, 32, 0.2)), 32, 8)
    x = random.normal(size=(2200, 32))

    outcome = judge(quantize, tmp_path, net, {"y": y}, x[200:], x[:200], effort="fast")
    assert outcome.db > 10.5
    expect_integer_layers(outcome)


@both_formats
def test_parts_that_are_joined_and_cut_again_keep_their_own_scales(
    quantize, tmp_path, twin, random
):
    net = twin(16)
    joined = net.join(dense(net, random, net.x, 16, 4, 300), dense(net, random, net.x, 16, 8))
    y = dense(net, random, net.cut(joined, 4, 12), 8, 8)
    x = random.normal(size=(300, 16))

    outputs = {"y": y, "boxes": dense(net, random, net.cut(joined, 0, 4), 4, 4)}
    outcome = judge(quantize, tmp_path, net, outputs, x[50:], x[:50])
    assert outcome.db > 28
    assert twin is not TfliteTwin or "parts differ" in outcome.reasons
    expect_integer_layers(outcome)


@both_formats
@pytest.mark.parametrize("normalized", ["by nodes", "in the weights"])
def test_features_in_unlike_units(quantize, tmp_path, twin, random, normalized):
    spread = np.logspace(-2, 3, 16)
    mean, weights = 5 * spread, random.normal(size=(16, 16)) / 4
    net = twin(16)
    if normalized == "by nodes":
        standard = net.op("Mul", net.op("Sub", net.x, mean), 1 / spread)
        hidden = net.dense(standard, weights, np.zeros(16))
    else:
        hidden = net.dense(net.x, weights / spread, -5 * weights.sum(1))
    y = dense(net, random, net.op("Relu", hidden), 16, 8)
    x = mean + spread * random.normal(size=(450, 16))

    outcome = judge(quantize, tmp_path, net, {"y": y}, x[50:], x[:50])
    assert outcome.db > 24
    expect_integer_layers(outcome)


def test_auto_keeps_a_log_spectrum_out_of_8_bits_at_once(quantize, tmp_path, random):
    net = Network(1, 1, 4096)
    angles = np.outer(np.arange(1, 65), np.arange(128)) * 2 * np.pi / 128
    waves = ((np.hanning(128) * wave(angles))[:, None, None] for wave in (np.cos, np.sin))
    parts = [net("Conv", "x", each, strides=[1, 32]) for each in waves]
    power = net("Add", *(net("Mul", part, part) for part in parts))
    bands = net("Conv", power, np.kron(np.eye(32), np.ones(2))[..., None, None])
    net.conv(net("Relu", net.conv(net("Log", net("Add", bands, 1e-7)), 32, 256, 1)), 256, 256, 1)
    spectra = np.logspace(0, -2, 2049) * (random.normal(size=(48, 1, 1, 2049, 2)) @ [1, 1j])
    x = np.float32(np.fft.irfft(spectra) * 100)

    written = run_job(quantize, tmp_path, net, samples=x[8:], weights={"type": "auto"})
    want, got = (session(p).run(None, {"x": x[:8]})[0] for p in (written.model, written.path))
    outcome = Outcome(want, got, written.report)
    assert outcome.layer_inputs[:3] == ["float"] * 3
    assert len(written.report["mixes"]) == 1
    assert outcome.db > 20


@both_formats
def test_a_state_may_grow_beyond_what_the_samples_showed(quantize, tmp_path, twin, random):
    net = twin(8)
    keep = net.op("Sigmoid", dense(net, random, net.x, 8, 8, 0.2, bias=8))
    step = net.op("Tanh", dense(net, random, net.x, 8, 8, bias=1))
    total = net.op("Add", net.op("Mul", net.state(8), keep), step)
    x = random.normal(size=(900, 8))

    outputs = {"y": total, "after": net.op("Add", total, 0.0)}
    outcome = judge(quantize, tmp_path, net, outputs, x[:200], x[200:], state_width=8)
    assert outcome.db > 25
    assert twin is not TfliteTwin or "adds up" in outcome.reasons
    expect_integer_layers(outcome)


def test_gates_get_no_range_where_they_are_saturated(quantize, tmp_path, random):
    net = TfliteTwin(16)
    gains = np.tile([1, 1, 1, 12], 8)[:, None]
    sums = net.op("Add", dense(net, random, net.x, 16, 32, 2 * gains), random.normal(size=32))
    gates = net.op("Sigmoid", net.cut(sums, 0, 16)), net.op("Tanh", net.cut(sums, 16, 32))
    x = random.uniform(-1, 1, size=(300, 16))

    outcome = judge(quantize, tmp_path, net, {"y": net.op("Mul", *gates)}, x[50:], x[:50])
    assert outcome.db > 24
    assert not outcome.reasons.strip()


@both_formats
def test_a_wide_softmax_still_sums_to_one(quantize, tmp_path, twin, random):
    net = twin(16)
    y = net.op("Softmax", dense(net, random, net.x, 16, 3000, 2))
    x = random.normal(size=(150, 16))

    outcome = judge(quantize, tmp_path, net, {"y": y}, x[20:], x[:20])
    np.testing.assert_allclose(outcome.got.sum(1), 1, atol=0.02)
    expect_integer_layers(outcome)


def layer_norm(net, x):
    centred = net.op("Sub", x, net.mean(x))
    variance = net.op("Add", net.mean(net.op("Mul", centred, centred)), 1e-5)
    return net.op("Div", centred, net.op("Sqrt", variance))


@both_formats
def test_outlier_channels_of_a_norm_that_feeds_a_skip(quantize, tmp_path, twin, random):
    gain = np.where(np.arange(48) % 16, 1.0, 40.0)
    net = twin(48)
    stream = net.op("Mul", layer_norm(net, dense(net, random, net.x, 48, 48)), gain)
    hidden = net.op("Relu", dense(net, random, stream, 48, 48, 1 / gain))
    stream = net.op("Add", stream, dense(net, random, hidden, 48, 48))
    y = dense(net, random, layer_norm(net, stream), 48, 8, 1 / gain)
    x = random.normal(size=(700, 48))

    outcome = judge(quantize, tmp_path, net, {"y": y}, x[100:], x[:100])
    assert outcome.db > 18
    expect_integer_layers(outcome)


@both_formats
def test_a_variance_does_not_round_to_zero(quantize, tmp_path, twin, random):
    net = twin(32)
    y = dense(net, random, layer_norm(net, dense(net, random, net.x, 32, 32)), 32, 8)
    x = random.uniform(-1, 1, size=(400, 32)) * np.where(np.arange(400) % 10, 0.1, 1)[:, None]

    outcome = judge(quantize, tmp_path, net, {"y": y}, x[50:], x[:50])
    assert outcome.db > 15
    expect_integer_layers(outcome)


@both_formats
@pytest.mark.parametrize("penalty", [-1e4, -1e30, np.finfo(np.float32).min])
def test_a_huge_constant_does_not_set_a_scale(quantize, tmp_path, twin, random, penalty):
    net = twin(16)
    scores = net.op("Add", dense(net, random, net.x, 16, 8), np.repeat([0, penalty], 4))
    y = dense(net, random, net.op("Softmax", scores), 8, 8)
    x = random.normal(size=(300, 16))

    outcome = judge(quantize, tmp_path, net, {"y": y}, x[50:], x[:50])
    assert outcome.db > 25
    expect_integer_layers(outcome)


@pytest.mark.parametrize("target", ["litert", "litert-micro"])
def test_an_integer_model_gets_no_float_node(quantize, tmp_path, random, target):
    net = TfliteTwin(16)
    net.op("Softmax", dense(net, random, net.x, 16, 3000, 2))

    settings = {"target": target, "weights": {"type": "int8"}, "interface": "integer"}
    written = run_tflite_job(quantize, tmp_path, net.net, **settings)
    assert operator_names(written.file) == ["FULLY_CONNECTED", "SOFTMAX"]


def test_auto_gives_unlike_parts_int16_on_a_microcontroller(quantize, tmp_path, random):
    net = TfliteTwin(16)
    joined = net.join(dense(net, random, net.x, 16, 4, 100), dense(net, random, net.x, 16, 8))
    outputs = {
        "y": dense(net, random, net.cut(joined, 4, 12), 8, 8),
        "boxes": net.cut(joined, 0, 4),
    }
    x = random.normal(size=(300, 16))

    settings = {"target": "litert-micro", "weights": {}, "outputs": {"y": {"kind": "embedding"}}}
    outcome = judge(quantize, tmp_path, net, outputs, x[50:], x[:50], **settings)
    assert len(outcome.report["mixes"]) == 1
    assert outcome.db > 28
