"""Observers and single tensors, against NumPy and the ONNX reference."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ptq

SCHEMES = [
    {"bits": bits, "granularity": granularity, "symmetric": symmetric}
    for bits in (8, 4)
    for granularity in ("channel", "tensor", "block")
    for symmetric in (True, False)
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def spread(tensor, table):
    """A scale or zero point for each element."""
    moved = np.moveaxis(tensor.codes, tensor.axis, 0)
    columns = moved[0].size
    if tensor.granularity == "block":
        table = np.repeat(table, tensor.block_size, axis=1)[:, :columns]
    rows = np.broadcast_to(
        np.reshape(table, (len(table), -1)) if table.ndim else table, (len(moved), columns)
    )
    return np.moveaxis(rows.reshape(moved.shape), 0, tensor.axis)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_codes_are_the_nearest_on_their_scales(scheme, axis):
    values = normal(7, 5, 11) + 0.5
    tensor = ptq.quantize(values, axis=axis, block_size=16, **scheme)
    scales = spread(tensor, tensor.scales)
    zeros = 0 if scheme["symmetric"] else spread(tensor, tensor.zero_points)
    most = 2 ** (scheme["bits"] - 1) - 1
    least = -most if scheme["symmetric"] and most == 127 else -most - 1
    np.testing.assert_array_equal(
        tensor.codes, np.clip(np.rint(values / scales) + zeros, least, most)
    )
    np.testing.assert_array_equal(tensor.dequantize(), np.float32(tensor.codes - zeros) * scales)
    assert ptq.compare(values, tensor.dequantize()).sqnr_db > (38 if most == 127 else 16)


def test_given_scales_round_ties_to_even_and_clip():
    tensor = ptq.quantize([-100, 0.25, 0.75, 100], granularity="tensor", scales=0.5, zero_points=3)
    assert tensor.codes.tolist() == [-128, 3, 5, 127]


@pytest.mark.parametrize(
    ("text", "scales", "zeros", "least", "most"),
    [
        ("u8:f32, 0.01:128", 0.01, 128, 0, 255),
        ("i8<-127:127>:f32:1, {0.01, 0.03, 0.5}", [0.01, 0.03, 0.5], 0, -127, 127),
        ("i4:f32:0, {0.25:1, 0.5:-2}", [[0.25], [0.5]], [[1], [-2]], -8, 7),
    ],
)
def test_fake_quantization_follows_a_type_s_text(text, scales, zeros, least, most):
    x = 2 * normal(3, 2).T
    codes = np.clip(np.rint(x / scales) + zeros, least, most)
    got = ptq.fake_quantize(x, f"!quant.uniform<{text}>")
    np.testing.assert_allclose(got, (codes - zeros) * scales, rtol=1e-6)


def test_pairs_can_be_kept_from_saturating():
    def widest(**options):
        return abs(ptq.quantize(normal(8, 64), **options).codes.reshape(-1, 2).sum(1)).max()

    assert (
        max(widest(avoid_saturation=True), widest(avoid_saturation=True, inputs=normal(99, 64)))
        <= 128
    )
    assert widest() > 128


@pytest.mark.parametrize("count", [0, 1, 6, 77])
def test_int4_is_packed_as_onnx_does(count):
    codes = np.random.default_rng(0).integers(-8, 8, count)
    packed = ptq.pack_int4(codes)
    stored = helper.make_tensor("codes", TensorProto.INT4, [count], packed.tobytes(), raw=True)
    assert numpy_helper.to_array(stored).astype(int).tolist() == codes.tolist()
    assert ptq.unpack_int4(packed, count).tolist() == codes.tolist()


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_gptq_lowers_the_error_on_other_inputs(scheme):
    weights = normal(24, 64)
    inputs = normal(1200, 12, seed=1) @ normal(12, 64, seed=2) + 0.2 * normal(1200, 64, seed=3)
    seen, unseen = inputs[:1000].reshape(10, 100, 64), inputs[1000:]

    def quality(**options):
        rounded = ptq.quantize(weights, **scheme, **options).dequantize()
        return ptq.compare(unseen @ weights.T, unseen @ rounded.T).sqnr_db

    assert quality(inputs=seen) > quality() + 3


@pytest.mark.parametrize(("thorough", "least_db"), [(False, 34.5), (True, 36.5)])
def test_gptq_searches_as_far_as_standard_and_best_do(thorough, least_db):
    """The next lesser search gives about 2 dB less."""
    weights = normal(96, 64)
    inputs = normal(1200, 12, seed=1) @ normal(12, 64, seed=2) + 0.2 * normal(1200, 64, seed=3)
    seen, unseen = inputs[:1000], inputs[1000:]
    rounded = ptq.quantize(weights, bits=4, inputs=seen, thorough=thorough).dequantize()
    assert ptq.compare(unseen @ weights.T, unseen @ rounded.T).sqnr_db > least_db


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_the_product_matches_numpy(scheme):
    weights = ptq.quantize(normal(70, 19), axis=1, **scheme)
    x, bias, exact = normal(2, 150, 70, seed=1), normal(19), weights.dequantize().astype(float)
    rounded = (np.clip(np.rint(x / np.float32(0.02)) - 5, -128, 127) + 5) * 0.02

    static = ptq.Linear(weights, bias, input_scale=0.02, input_zero_point=-5)
    np.testing.assert_allclose(static(x, threads=2), rounded @ exact + bias, atol=1e-4)
    np.testing.assert_allclose(ptq.Linear(weights)(x[0, 0]), x[0, 0] @ exact, atol=1e-4)
    assert 38 < ptq.compare(x @ exact, ptq.Linear(weights, dynamic=True)(x)).sqnr_db < 60


def test_metrics_follow_their_definitions():
    want = normal(50, 10).astype(float)
    got = want + 0.3 * normal(50, 10, seed=1)
    assert ptq.compare(want, got) == pytest.approx(
        (
            10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2)),
            np.sum(want * got) / np.linalg.norm(want) / np.linalg.norm(got),
            abs(want - got).max(),
            np.mean(want.argmax(1) == got.argmax(1)),
        ),
        rel=1e-5,
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ptq.quantize([1.0, np.nan]), "NaN"),
        (lambda: ptq.quantize(np.ones((0, 3))), "nothing to quantize"),
        (lambda: ptq.quantize(np.ones(3), axis=1), "axis 1 is outside"),
        (lambda: ptq.quantize(np.ones(3), bits=5), "4 or 8"),
        (lambda: ptq.quantize(np.ones(3), granularity="block", block_size=0), "block size"),
        (lambda: ptq.quantize(np.ones(3), scales=[1, 1]), "2 scales, where 3"),
        (lambda: ptq.quantize(np.ones(3), scales=[1, 0, 1]), "scale 1 is 0"),
        (lambda: ptq.quantize(np.ones((2, 3)), inputs=np.ones((9, 2))), "rows of 3"),
        (lambda: ptq.fake_quantize([1.0], "int8"), "the quantized type: column 1"),
        (lambda: ptq.fake_quantize([1.0], "!quant.uniform<i8:f32:0, {1, 2}>"), "quantized type"),
        (lambda: ptq.pack_int4([8]), "-8 to 7"),
        (lambda: ptq.pack_int4([256]), "do not fit"),
        (lambda: ptq.unpack_int4([0], 3), "do not hold"),
        (lambda: ptq.Linear(ptq.quantize(np.ones((2, 3))))(np.ones(2)), "last axis must be 3"),
        (lambda: ptq.Linear(ptq.quantize(np.ones((2, 3))), np.ones(3)), "bias"),
        (lambda: ptq.compare(np.ones(2), np.ones(3)), "differ"),
        (lambda: ptq.Observers().range("x"), "'x': it has not been observed"),
        (lambda: ptq.Observers().add("x", [1, 2]), "only floats"),
    ],
)
def test_misuse_is_explained(call, words):
    with pytest.raises(ptq.Error, match=words):
        call()


def observed(*batches, axis=1):
    observers = ptq.Observers()
    for batch in batches:
        observers.add("x", batch, axis)
    return observers


def test_observers_give_extremes_and_ranges():
    x = np.random.default_rng(0).laplace(size=(20, 3, 50, 50)).astype(np.float16)
    observers = observed(x)
    np.testing.assert_array_equal(observers.extremes("x"), [x.min((0, 2, 3)), x.max((0, 2, 3))])
    whole = observers.range("x", "minmax")
    assert (whole.low, whole.high, whole.values) == (x.min(), x.max(), x.size)
    cut = observers.range("x", "percentile", percentile=99)
    assert (cut.low, cut.high) == pytest.approx(np.percentile(np.float32(x), [1, 99]), rel=0.05)

    def quality(method):
        chosen = observers.range("x", method, bits=4)
        tensor = ptq.quantize(
            x, bits=4, granularity="tensor", scales=chosen.scale, zero_points=chosen.zero_point
        )
        return ptq.compare(x, tensor.dequantize()).sqnr_db

    assert quality("mse") > quality("minmax") + 3


def test_observers_merge_exactly_and_through_files(quantize, tmp_path):
    x = normal(12, 3, 60, 60)
    observed(x).save(tmp_path / "whole")
    first, second = observed(x[:4:-1]), observed(x[:2], x[2:5])
    first.save(tmp_path / "first")
    second.save(tmp_path / "second")
    quantize("merge", tmp_path / "first", tmp_path / "second", "--output", tmp_path / "command")
    pickle.loads(pickle.dumps(second)).merge(ptq.Observers(tmp_path / "first")).save(
        tmp_path / "merged"
    )
    assert len({(tmp_path / name).read_bytes() for name in ("whole", "merged", "command")}) == 1


def test_other_channels_are_refused_and_change_nothing():
    observers, other = observed(normal(4, 3)), ptq.Observers()
    other.add("earlier", normal(4))
    other.add("x", normal(4, 5), -1)
    with pytest.raises(ptq.DataError, match="channels"):
        observers.merge(other)
    with pytest.raises(ptq.DataError, match="3 channels, not 5"):
        observers.add("x", normal(4, 5), -1)
    assert list(observers) == ["x"]
    assert observers.merge(observers).range("x").values == 24


def test_a_mask_sets_no_range():
    chosen = observed([[-1e30, np.nan, 2.0, -1.0]], axis=None).range("x", "minmax")
    assert (chosen.low, chosen.high, chosen.unbounded) == (-1, 2, True)
