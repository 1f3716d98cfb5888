"""`target: ethos-u`, against Vela for what an NPU takes and against Micro for the results."""

import json

import numpy as np
import pytest

import tflite_layers
from networks import sqnr_db
from npu_jobs import run_job, run_on_codes, save_samples
from stock_vela import compile_for
from tflite_jobs import Builder
from tflite_layers import conv, weights, window
from tflite_models import SAME, VALID, Model, load, operator_names, run_litert

U55, U65, U85 = "ethos-u55", "ethos-u65", "ethos-u85"
ETHOS_U, INT8, INT16 = "target=ethos-u", "weights.type=int8", "activations.type=int16"


def one(op, shape, result, options=None, extra=(), dtype=np.float32, **fields):
    def make(m):
        inputs = [m.input(shape), *map(m.constant, extra)]
        return m.op(op, inputs, m.tensor(result, dtype), options, **fields)

    return make


def image(side, channels=4):
    return (1, side, side, channels)


def pool(op, side, kernel, stride):
    options = window(SAME, (stride, stride), filterHeight=kernel, filterWidth=kernel)
    return one(op, image(side), image(-(-side // stride)), "Pool2D", **options)


def bilinear(side, **flags):
    return one("RESIZE_BILINEAR", image(4), image(side), "ResizeBilinear", [[side] * 2], **flags)


def arg_max(classes):
    return one("ARG_MAX", (3, classes), (3,), "ArgMax", [-1], np.int32, outputType=2)


def long_stride(m):
    return conv(m, m.input(image(16)), image(4, 6), (6, 5, 5, 4), strides=(4, 4))


def long_stride_after_pad(m):
    amounts = m.constant([[0, 0], [2, 2], [2, 2], [0, 0]])
    padded = m.op("PAD", [m.input(image(16)), amounts], m.tensor(image(20)))
    return conv(m, padded, image(4, 6), (6, 5, 5, 4), strides=(4, 4), padding=VALID)


def long_depthwise_stride(m):
    operands = [m.input(image(16)), weights(m, 1, 3, 3, 4), weights(m, 4)]
    options = window(VALID, (4, 4), depthMultiplier=1)
    return m.op("DEPTHWISE_CONV_2D", operands, m.tensor(image(4)), "DepthwiseConv2D", **options)


def logarithm(m):
    x = m.op("LOGISTIC", [m.input((2, 9))], m.tensor((2, 9)))
    return m.op("LOG", [x], m.tensor((2, 9)))


def flatten_by_shape(m):
    """As Keras writes Flatten for a dynamic batch."""
    x, unit = conv(m, m.input((None, 4, 4, 4)), (None, 4, 4, 2), (2, 3, 3, 4)), m.constant([1])
    shape = m.op("SHAPE", [x], m.tensor((4,), np.int32), "Shape", outType=2)
    bounds = [shape, m.constant([0]), unit, unit]
    batch = m.op("STRIDED_SLICE", bounds, m.tensor((), np.int32), "StridedSlice", shrinkAxisMask=1)
    flat = m.op("PACK", [batch, m.constant(32)], m.tensor((2,), np.int32), "Pack", valuesCount=2)
    return m.op("RESHAPE", [x, flat], m.tensor((None, 32)))


CASES = tflite_layers.CASES | {
    "arg_max_of_few": arg_max(9),
    "arg_max_of_many": arg_max(200),
    "bilinear_2": bilinear(8, halfPixelCenters=True),
    "bilinear_3": bilinear(12),
    "bilinear_4": bilinear(16, halfPixelCenters=True),
    "bilinear_by_corners": bilinear(7, alignCorners=True),
    "division_by_constants": one("DIV", (2, 3), (2, 3), "Div", [[0.5, -2.0, 3.0]]),
    "flatten_by_shape": flatten_by_shape,
    "logarithm": logarithm,
    "long_depthwise_stride": long_depthwise_stride,
    "long_pool_stride": pool("MAX_POOL_2D", 14, 5, 4),
    "long_softmax": one("SOFTMAX", (70000, 2), (70000, 2), "Softmax", beta=1.0),
    "long_stride": long_stride,
    "long_stride_after_pad": long_stride_after_pad,
    "long_transpose": one("TRANSPOSE", (1, 70000, 2), (1, 2, 70000), extra=[[0, 2, 1]]),
    "mean_of_a_batch": one("MEAN", (2, 3, 3, 4), (2, 4), "Reducer", [[1, 2]]),
    "wide_pool": pool("AVERAGE_POOL_2D", 12, 9, 1),
    "wide_pool_without_padding": pool("AVERAGE_POOL_2D", 18, 9, 9),
}

ON_EVERY_NPU = """abs add_n batch_matmul bilinear_2 bilinear_by_corners classifier conv_grouped
depthwise division_by_constants elu exp flatten_by_shape fully_connected_keeping_dimensions gelu
hard_swish logarithm long_stride long_stride_after_pad mean mean_of_a_batch mirror_pad neg pack
prelu relu6 splits strided_slice_shrink tile transpose transpose_conv_of_computed_size"""
RUNS = [
    *((name, U55, INT8) for name in ON_EVERY_NPU.split()),
    *((name, U55, INT16) for name in ("abs", "classifier", "long_stride", "mean")),
    ("wide_pool_without_padding", U55, INT16),
    ("conv_grouped", U55, INT16),
    ("classifier", U65, INT8),
    ("batch_matmul", U85, INT16),
    ("embedding_lookup", U85, INT8),
]

NOT_IN_MICRO = {"ELU", "EXP", "GELU", "LOG", "STRIDED_SLICE", "TILE"}

# Each with the operator that the error names, and its cause.
ONLY_ON_U85 = {
    "bilinear_4": ("RESIZE_BILINEAR", "half-pixel centres"),
    "long_depthwise_stride": ("DEPTHWISE_CONV_2D", "stride is over 3"),
    "long_pool_stride": ("MAX_POOL_2D", "stride is over 3, with padding"),
    "long_transpose": ("TRANSPOSE", "over 65,536"),
    "resize_nearest_neighbor": ("RESIZE_NEAREST_NEIGHBOR", "not 2, 4 or 8"),
    "reverse_v2": ("REVERSE_V2", "no such operator"),
    "transpose_conv_same": ("TRANSPOSE_CONV", "strides are not both"),
}
ON_NO_NPU = {
    "bilinear_3": ("RESIZE_BILINEAR", "no power of two"),
    "depth_to_space": ("DEPTH_TO_SPACE", "no such operator"),
    "gather": ("GATHER", "axis is not the first"),
    "log_softmax": ("LOG_SOFTMAX", "no such operator"),
    "long_softmax": ("SOFTMAX", "over 65,536"),
    "strided_slice_masks": ("STRIDED_SLICE", "steps backwards"),
    "transpose_conv_same_odd": ("TRANSPOSE_CONV", "result's size"),
    "wide_pool": ("AVERAGE_POOL_2D", "over 8 by 8"),
}


def build(name, folder):
    model = Model()
    outputs = CASES[name](model)
    model.save(folder / "m.tflite", *(outputs if isinstance(outputs, list) else [outputs]))
    return save_samples(folder / "m.tflite", folder / "d.npz")


@pytest.mark.parametrize(("name", "npu", "scheme"), RUNS)
def test_every_operator_is_on_the_npu(quantize, tmp_path, name, npu, scheme):
    feeds = build(name, tmp_path)
    report = run_job(quantize, tmp_path, ETHOS_U, f"npu={npu}", scheme)
    written = tmp_path / "q.tflite"
    assert compile_for(written, npu).cpu_operators == 0
    assert all(tensor.shapeSignature is None for tensor in load(written).subgraphs[0].tensors)

    kernels = "litert" if NOT_IN_MICRO & {*operator_names(load(written))} else "litert-micro"
    want = [run_litert(tmp_path / "m.tflite", feed, "litert") for feed in feeds]
    have = [run_on_codes(written, feed, kernels) for feed in feeds]
    for output in report["outputs"]:
        found = sqnr_db(*(np.array([run[output["name"]] for run in runs]) for runs in (want, have)))
        assert found > 25
        assert found == pytest.approx(output["sqnr_db"], abs=0.1)


@pytest.mark.parametrize(
    ("name", "npu"), [*((name, U55) for name in ONLY_ON_U85), *((name, U85) for name in ON_NO_NPU)]
)
def test_what_vela_leaves_to_the_cpu_is_refused(quantize, tmp_path, name, npu):
    build(name, tmp_path)
    op, cause = (ONLY_ON_U85 | ON_NO_NPU)[name]
    # Without samples, so that the error is seen to come before calibration.
    flags = ("--output=q.tflite", "--target=ethos-u", "--set", f"npu={npu}")
    error = quantize("run", "m.tflite", *flags, cwd=tmp_path, expect=2).stderr
    graph = load(tmp_path / "m.tflite").subgraphs[0]
    result = graph.tensors[graph.outputs[0]].name.decode()
    assert f"m.tflite: {op} '{result}' cannot run on the {npu}" in error
    assert cause in error
    assert ("set npu: ethos-u85" in error) == (name in ONLY_ON_U85)

    run_job(quantize, tmp_path, "target=litert", INT8, "interface=integer")
    assert compile_for(tmp_path / "q.tflite", npu).cpu_operators == 1
    checked = run_job(quantize, tmp_path, ETHOS_U, f"npu={npu}", command="check", expect=2)
    assert f"q.tflite: {op} '" in checked["error"]
    if name in ONLY_ON_U85:
        run_job(quantize, tmp_path, ETHOS_U, f"npu={U85}", INT8)
        assert compile_for(tmp_path / "q.tflite", U85).cpu_operators == 0


@pytest.mark.parametrize(
    ("name", "scheme", "message"),
    [
        ("arg_max_of_few", INT16, "its input is int16; give the operator before it"),
        ("arg_max_of_many", INT8, "over 127 elements; change the model, or set npu: ethos-u85"),
        ("batch_matmul", INT16, "it multiplies int16; give it activations.type: int8"),
        ("hard_swish", INT16, "no int16 form of it; give it activations.type: int8"),
        ("relu_0_to_1", INT16, "no int16 form of it; give it activations.type: int8"),
        ("lstm_coupled", INT8, "ptq has no integer form of it"),
        ("one_hot", INT8, "plain integers"),
    ],
)
def test_other_refusals_name_their_remedy(quantize, tmp_path, name, scheme, message):
    build(name, tmp_path)
    assert message in run_job(quantize, tmp_path, ETHOS_U, scheme, expect=2)["error"]


def test_arg_max_reads_codes(quantize, tmp_path):
    feeds = build("arg_max_of_few", tmp_path)
    scale = run_job(quantize, tmp_path, ETHOS_U, INT8)["interface"][0]["scale"]
    assert compile_for(tmp_path / "q.tflite").cpu_operators == 0
    for feed in feeds:
        (scores,) = feed.values()
        (chosen,) = run_on_codes(tmp_path / "q.tflite", feed, "litert-reference").values()
        assert np.all(scores[range(3), chosen] >= scores.max(1) - scale)


def test_shapes_come_from_the_samples(quantize, tmp_path):
    m = Model()
    x = conv(m, m.input((1, None, None, 4), name="x"), (1, None, None, 6), (6, 3, 3, 4))
    y = tflite_layers.dense(m, x, (1, None, None, 5), 6, keepNumDims=True)
    m.save(tmp_path / "m.tflite", y)
    np.savez(tmp_path / "d.npz", x=np.random.default_rng(0).random((8, 1, 7, 9, 4), np.float32))
    run_job(quantize, tmp_path, ETHOS_U, INT8)
    graph = load(tmp_path / "q.tflite").subgraphs[0]
    computed = [*graph.inputs, *(op.outputs[0] for op in graph.operators)]
    assert [list(graph.tensors[i].shape) for i in computed] == [[1, 7, 9, n] for n in (4, 6, 5)]
    assert compile_for(tmp_path / "q.tflite").cpu_operators == 0


@pytest.mark.parametrize(
    ("setting", "nearest"),
    [
        ("weights.type=int4", "no int4 weights; the nearest is weights.type: int8"),
        ("weights.type=float", "no float weights; the nearest is weights.type: int8"),
        ("weights.granularity=block", "the nearest is weights.granularity: channel"),
        ("activations.type=dynamic", "the nearest is activations.type: int8"),
        ("activations.type=float", "the nearest is activations.type: int16"),
        ("rules=[{match: {op: Gemm}, weights: {type: int4}}]", "no int4 weights"),
    ],
)
def test_other_schemes_are_refused_with_the_nearest(quantize, tmp_path, setting, nearest):
    build("classifier", tmp_path)
    assert nearest in run_job(quantize, tmp_path, ETHOS_U, setting, expect=2)["error"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [([INT8], "reads or writes floats"), (["weights.type=int4", "interface=integer"], "are int4")],
)
def test_check_refuses_a_file_that_the_npu_cannot_run(quantize, tmp_path, settings, cause):
    build("fully_connected", tmp_path)
    run_job(quantize, tmp_path, "target=litert-micro", *settings)
    assert cause in run_job(quantize, tmp_path, ETHOS_U, command="check", expect=2)["error"]


def test_a_filter_that_overflows_the_sums_is_refused(quantize, tmp_path):
    m = Builder(16, 16, 260)
    filters = np.ones((1, 16, 16, 260), np.float32)
    m("CONV_2D", [m.x, filters, [0.0]], (1, 1, 1, 1), "Conv2D", **window(VALID))
    save_samples(m.finish(tmp_path / "m.tflite"), tmp_path / "d.npz")
    assert "add up to more" in run_job(quantize, tmp_path, ETHOS_U, INT8, expect=2)["error"]
    run_job(quantize, tmp_path, "target=litert-micro", INT8, "interface=integer")
    assert compile_for(tmp_path / "q.tflite").cpu_operators == 1


def test_shards_give_the_same_file(quantize, tmp_path):
    build("flatten_by_shape", tmp_path)
    run_job(quantize, tmp_path, ETHOS_U, INT8)
    whole = (tmp_path / "q.tflite").read_bytes()
    job = ("m.tflite", "--target=ethos-u", "--set", INT8)
    quantize("calibrate", *job, "--data=d.npz", "--output=s.stats", cwd=tmp_path)
    flags = ("--set", "calibration.statistics=s.stats", "--set", "effort=fast")
    quantize("run", *job, *flags, "--output=s.tflite", cwd=tmp_path)
    assert (tmp_path / "s.tflite").read_bytes() == whole


def unequal_channels(folder):
    """Two layers, in each of which one channel has far larger weights than the others."""
    m = Builder(128)
    sizes = np.float32([1] + [0.2] * 127)[:, None]
    m.dense(
        m.binary("ADD", m.dense(m.x, m.normal(128, 128) * sizes / 8), m.x),
        m.normal(128, 128) * sizes,
    )
    m.finish(folder / "m.tflite")
    np.savez(folder / "d.npz", x=m.samples(64))


def scale_counts(path):
    graph = load(path).subgraphs[0]
    layers = [op for op in graph.operators if len(op.inputs) == 3]
    return [len(graph.tensors[op.inputs[1]].quantization.scale) for op in layers]


def test_auto_gives_up_scales_that_cost_flash(quantize, tmp_path):
    unequal_channels(tmp_path)
    written = tmp_path / "q.tflite"
    run_job(quantize, tmp_path, ETHOS_U, INT8)
    assert scale_counts(written) == [128, 128]
    by_channel = compile_for(written).flash_bytes

    report = run_job(quantize, tmp_path, ETHOS_U)
    assert scale_counts(written) == [1, 1]
    assert compile_for(written).flash_bytes < 0.8 * by_channel
    assert report["floor"]["reached"]
    assert [mix["chosen"] for mix in report["mixes"]] == [False, True]
    assert "granularity: tensor" in report["done"].stdout

    chosen = written.read_bytes()
    run_job(quantize, tmp_path, ETHOS_U, INT8, f"rules={json.dumps(report['rules'])}")
    assert written.read_bytes() == chosen


def test_auto_keeps_scales_that_the_floor_needs(quantize, tmp_path):
    m = Builder(128)
    matrix, samples = m.normal(128, 128), m.samples(64)
    matrix[0, 0], samples[:, 0] = 150, 0  # under one scale it wipes out the other weights
    m.dense(m.x, matrix)
    m.finish(tmp_path / "m.tflite")
    np.savez(tmp_path / "d.npz", x=samples)
    report = run_job(quantize, tmp_path, ETHOS_U)
    assert scale_counts(tmp_path / "q.tflite") == [128]
    assert [mix["chosen"] for mix in report["mixes"]] == [False, False, True]
    assert report["mixes"][1]["margin_db"] < 0
    assert report["floor"]["reached"]
    assert report["rules"] == []


def test_auto_keeps_scales_that_a_rule_asks_for(quantize, tmp_path):
    unequal_channels(tmp_path)
    rule = "{match: {op: Gemm}, weights: {granularity: channel}}"
    run_job(quantize, tmp_path, ETHOS_U, f"rules=[{rule}]")
    assert scale_counts(tmp_path / "q.tflite") == [128, 128]


def test_a_trained_model_keeps_its_ranges(quantize, tmp_path):
    m = Builder(8)
    matrix = m.fake_quant(m.normal(4, 8) / 4, -1.0, 1.0, narrow=True)
    m.fake_quant(m.dense(m.fake_quant(m.x, -4.0, 3.96875), matrix), -2.0, 5.96875)
    save_samples(m.finish(tmp_path / "m.tflite"), tmp_path / "d.npz")
    ports = run_job(quantize, tmp_path, ETHOS_U)["interface"]
    assert [(port["scale"], port["zero_point"]) for port in ports] == [(1 / 32, 0), (1 / 32, -64)]
    assert compile_for(tmp_path / "q.tflite").cpu_operators == 0


def test_several_signatures_are_refused(quantize, tmp_path):
    m = Model()
    for name in "first", "second":
        x = m.input((1, 4), name="x")
        m.signature(name, {"x": x}, {"y": tflite_layers.dense(m, x, (1, 2), 4)})
        if name == "first":
            m.start_subgraph()
    save_samples(m.save(tmp_path / "m.tflite"), tmp_path / "d.npz")
    assert "it has 2 signatures" in run_job(quantize, tmp_path, ETHOS_U, expect=2)["error"]


def test_a_budget_gives_up_scales_and_never_takes_int4(quantize, tmp_path):
    unequal_channels(tmp_path)
    whole = run_job(quantize, tmp_path, ETHOS_U, INT8)["size"]["quantized_bytes"]
    run_job(quantize, tmp_path, ETHOS_U, f"budget.size={whole}")
    assert scale_counts(tmp_path / "q.tflite") == [128, 128]

    report = run_job(quantize, tmp_path, ETHOS_U, f"budget.size={whole - 100}")
    assert report["size"]["quantized_bytes"] <= whole - 100
    assert scale_counts(tmp_path / "q.tflite") == [1, 128]  # the first matters less
    assert compile_for(tmp_path / "q.tflite").cpu_operators == 0

    error = run_job(quantize, tmp_path, ETHOS_U, f"budget.size={whole * 3 // 4}", expect=2)["error"]
    assert "no model fits the budget" in error


def lstm_with_a_counting_cell(path, cells=16):
    """Its state packs the outputs and the cells, of which the first grows by 1 in every step."""
    m = Builder(8)
    state = m.input((1, 2 * cells), name="state")
    halves = [m.tensor((1, cells)) for _ in range(2)]
    output, cell = m.op("SPLIT", [m.constant(1), state], halves, "Split", numSplits=2)

    def gate(op):
        sums = m.binary(
            "ADD",
            m.dense(m.x, m.normal(cells, 8) / 2, [20] + [0] * (cells - 1)),
            m.dense(output, m.normal(cells, cells) / 4),
        )
        return m(op, [sums], (1, cells))

    kept = m.binary("MUL", gate("LOGISTIC"), cell)
    cell = m.binary("ADD", kept, m.binary("MUL", gate("LOGISTIC"), gate("TANH")))
    output = m.binary("MUL", gate("LOGISTIC"), m("TANH", [cell], (1, cells)))
    result = m.dense(output, m.normal(8, cells), name="y")
    packed = m("CONCATENATION", [output, cell], (1, 2 * cells), "Concatenation", "next", axis=1)
    m.save(path, result, packed)
    return m.samples(1000)


def test_a_growing_lstm_cell_leaves_the_state_its_precision(quantize, tmp_path):
    samples = lstm_with_a_counting_cell(tmp_path / "m.tflite")
    np.savez(tmp_path / "d.npz", x=samples)
    settings = (ETHOS_U, "calibration.state={state: next}")
    assert run_job(quantize, tmp_path, *settings, "check.require.sqnr_db=35")["passed"]
    assert compile_for(tmp_path / "q.tflite").cpu_operators == 0

    def stream(run):
        results = [{"next": np.zeros((1, 32), np.float32)}]
        for x in samples[:100]:
            results.append(run({"x": x[None], "state": results[-1]["next"]}))
        return np.array([result["y"] for result in results[1:]])

    want = stream(lambda feed: run_litert(tmp_path / "m.tflite", feed))
    have = stream(lambda feed: run_on_codes(tmp_path / "q.tflite", feed, "litert-reference"))
    assert sqnr_db(want, have) > 33
