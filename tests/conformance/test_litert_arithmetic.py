"""Our three TFLite arithmetics against their runtimes, bit for bit."""

import json
import platform
import shutil

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tflite_integers
import tflite_layers
from tflite_layers import conv, dense, weights, window
from tflite_models import (
    VALID,
    Fused,
    Model,
    load,
    operator_names,
    random_inputs,
    run_litert,
    run_ours,
)

LITERT, REFERENCE, MICRO = TARGETS = "litert", "litert-reference", "litert-micro"
LAYERS = "conv", "pointwise", "depthwise", "fully_connected", "fully_connected_per_tensor"
FEATURES = (1, 8, 8, 32)
OFFICIAL = "ad_autoencoder ic_resnet8 ic_resnet_large kws_dscnn sww vww_mobilenet"

# What a runtime lacks, or computes wrongly. The planner never writes these for it.
ABSENT = {
    np.int8: {REFERENCE: {"sum"}},
    "int4": {MICRO: {"fully_connected"}},
    np.int16: {
        LITERT: {"hard_swish", "prelu"},
        REFERENCE: {"hard_swish", "prelu", "sum"},
        MICRO: {"hard_swish", "prelu", "resize_bilinear"},
    },
    np.float32: {MICRO: set(tflite_integers.CASES)},
}

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="compares with x86-64 builds"
)


def present(kind, names):
    pairs = [(target, name) for target in TARGETS for name in names]
    pairs = [(target, name) for target, name in pairs if name not in ABSENT[kind].get(target, ())]
    return pytest.mark.parametrize(("target", "name"), pairs)


@pytest.fixture
def differences(quantize, tmp_path, target):
    """Runs a file in both, and gives the size of each element's difference."""

    def run(path, seed=0):
        feeds = random_inputs(path, seed)
        theirs = run_litert(path, feeds, target)
        ours = run_ours(quantize, path, feeds, tmp_path, "--target", target)
        assert {n: (y.dtype, y.shape) for n, y in ours.items()} == {
            n: (y.dtype, y.shape) for n, y in theirs.items()
        }
        return np.concatenate([abs(ours[n].astype(float) - y).ravel() for n, y in theirs.items()])

    return run


def assert_exact(differences):
    assert not differences.any(), f"{np.mean(differences > 0):.3%} differ, by {differences.max()}"


@present(np.int8, tflite_integers.CASES)
def test_int8_operator(differences, tmp_path, name):
    assert_exact(differences(tflite_integers.build(name, tmp_path / "model.tflite")))


@present("int4", LAYERS)
def test_int4_weights(differences, tmp_path, name):
    path = tflite_integers.build(name, tmp_path / "model.tflite", weight_type="int4")
    assert_exact(differences(path))


@present(np.int16, tflite_integers.CASES)
def test_int16_operator(differences, tmp_path, name):
    path = tflite_integers.build(name, tmp_path / "model.tflite", dtype=np.int16)
    assert_exact(differences(path))


def wide_function(path, op, shape, scales, options=None, **fields):
    m = Model()
    results = [
        m.op(
            op,
            [m.input(shape, dtype=np.int16, scale=scale)],
            m.tensor(shape, np.int16, scale=2**-15),
            options,
            **fields,
        )
        for scale in scales
    ]
    return m.save(path, *results)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
def test_int16_curve_over_its_whole_table(differences, tmp_path, op):
    scales = [1e-7, 2**-13, 1.7e-4, 3.3e-4, 2**-10, 0.01, 1]
    assert_exact(differences(wide_function(tmp_path / "m.tflite", op, (1, 100_000), scales)))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
def test_int16_curve_near_a_power_of_two(differences, tmp_path, op, target):
    scales = [2**-12, 2**-11, 2**-12 * 0.9995, 2**-11 * 1.0005]
    found = differences(wide_function(tmp_path / "m.tflite", op, (1, 100_000), scales))
    # Here the default interpreter takes another kernel, which we do not follow.
    assert found.max() <= ({"LOGISTIC": 7, "TANH": 12}[op] if target == LITERT else 0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(3, 1), (20_000, 2), (4, 1000, 5), (8, 5000)])
def test_int16_softmax_over_its_whole_tables(differences, tmp_path, shape):
    scales = [1e-6, 4e-5, 1.6e-4, 2**-12, 0.01]
    path = wide_function(tmp_path / "m.tflite", "SOFTMAX", shape, scales, "Softmax", beta=1.0)
    assert_exact(differences(path))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("adjoint_x", [False, True])
@pytest.mark.parametrize("adjoint_y", [False, True])
def test_int16_batch_matmul_transposes_and_broadcasts(differences, tmp_path, adjoint_x, adjoint_y):
    m = tflite_integers.RandomModel(0, np.int16)
    x = m.input((2, 1, 300, 9) if adjoint_x else (2, 1, 9, 300), **m.coding())
    shape, options = (
        (3, 11, 300) if adjoint_y else (3, 300, 11),
        {"adjX": adjoint_x, "adjY": adjoint_y},
    )
    results = [
        m.op(
            "BATCH_MATMUL",
            [x, y],
            m.tensor((2, 3, 9, 11), **m.coding(64)),
            "BatchMatMul",
            **options,
        )
        for y in (m.input(shape, **m.coding(1)), m.codes(shape, m.coding(1)))
    ]
    assert_exact(differences(m.save(tmp_path / "m.tflite", *results)))


@present(np.float32, [*LAYERS, "transpose_conv"])
def test_dynamic_range(differences, tmp_path, name):
    path = tflite_integers.build(name, tmp_path / "model.tflite", dtype=np.float32)
    assert_exact(differences(path) > 1e-4)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", OFFICIAL.split())
def test_official_model(differences, shared, name):
    for seed in range(3):
        assert_exact(differences(shared / f"data/tflite/{name}_int8.tflite", seed))


def small_network(path):
    """A float model of the operators that image models use most."""
    m = Model()
    x = conv(m, m.input((1, 8, 8, 3)), FEATURES, (32, 3, 3, 3), fused=Fused.RELU6)
    operands = [x, weights(m, 1, 3, 3, 32), weights(m, 32)]
    options = window(depthMultiplier=1)
    y = m.op("DEPTHWISE_CONV_2D", operands, m.tensor(FEATURES), "DepthwiseConv2D", **options)
    y = conv(
        m,
        m.op("LEAKY_RELU", [y], m.tensor(FEATURES), "LeakyRelu", alpha=0.2),
        FEATURES,
        (32, 1, 1, 32),
    )
    x = m.op("ADD", [x, y], m.tensor(FEATURES), "Add", fusedActivationFunction=Fused.RELU)
    options = window(VALID, (2, 2), filterHeight=2, filterWidth=2)
    x = m.op("MAX_POOL_2D", [x], m.tensor((1, 4, 4, 32)), "Pool2D", **options)
    x = m.op("MEAN", [x, m.constant([1, 2])], m.tensor((1, 32)), "Reducer")
    return m.save(path, dense(m, x, (1, 10), 32))


def run_job(quantize, command, model, output, target, *settings, expect=0):
    """Calibrates and checks on the same samples. Gives them, and the report or the error."""
    samples = [random_inputs(model, seed) for seed in range(6)]
    folder = output.parent
    np.savez(folder / "data.npz", **{n: np.stack([s[n] for s in samples]) for n in samples[0]})
    job = {"model": str(model), "output": str(output), "target": target, "effort": "fast"}
    job["weights"] = {"type": "int8"}
    job |= {"calibration": {"data": "data.npz"}, "check": {"data": "data.npz"}}
    (folder / "job.yaml").write_text(json.dumps(job | {"report": {"json": "report.json"}}))
    flags = [word for setting in settings for word in ("--set", setting)]
    done = quantize(command, folder / "job.yaml", *flags, expect=expect)
    return samples, done.stderr if expect else json.loads((folder / "report.json").read_text())


def assert_scores_as_reported(model, written, target, samples, report, tolerance=1e-3):
    def outputs(path, runtime):
        given = Interpreter(str(path))
        (x,), (y,) = given.get_input_details(), given.get_output_details()
        for (values,) in (sample.values() for sample in samples):
            scale, zero = x["quantization"]
            if scale:
                values = np.clip(np.rint(values / np.float32(scale)) + zero, -128, 127)
            (result,) = run_litert(path, {x["name"]: values.astype(x["dtype"])}, runtime).values()
            scale, zero = y["quantization"]
            yield (result.astype(float) - zero) * (scale or 1)

    wanted, got = np.stack([*outputs(model, LITERT)]), np.stack([*outputs(written, target)])
    sqnr_db = 10 * np.log10(np.sum(wanted**2) / np.sum((wanted - got) ** 2))
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db, abs=tolerance)
    return sqnr_db


INT4, BLOCKS = "weights.type=int4", "weights.granularity=block"
# The settings, the targets that take them, and the least quality in decibels.
SCHEMES = {
    "int8": ([], TARGETS, 30),
    "integer_interface": (["interface=integer"], TARGETS, 30),
    "int4": ([INT4], TARGETS, 12),
    "int16": (["activations.type=int16"], TARGETS, 35),
    "dynamic": (["activations.type=dynamic"], [LITERT, REFERENCE], 30),
    "weight_only": (["activations.type=float"], [LITERT, REFERENCE], 35),
    "weight_only_int4": (["activations.type=float", INT4], [LITERT, REFERENCE], 12),
    "blockwise": (["activations.type=float", INT4, BLOCKS], [LITERT], 12),
    "blockwise_dynamic": (["activations.type=dynamic", INT4, BLOCKS], [LITERT], 12),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_scheme_scores_as_reported_or_is_refused(quantize, tmp_path, scheme, target):
    settings, targets, least_db = SCHEMES[scheme]
    model, written = small_network(tmp_path / "float.tflite"), tmp_path / "written.tflite"
    if target not in targets:
        _, error = run_job(quantize, "run", model, written, target, *settings, expect=2)
        assert target in error
        assert not written.exists()
        return
    job = run_job(quantize, "run", model, written, target, *settings)
    # A float sum's last bit can move a dynamic input across a rounding boundary.
    tolerance = 0.05 if "dynamic" in scheme or scheme == "blockwise" else 0.005
    assert assert_scores_as_reported(model, written, target, *job, tolerance) > least_db


@pytest.mark.parametrize("target", TARGETS)
def test_check_reproduces_the_runtime_on_a_file_from_elsewhere(quantize, tmp_path, target):
    """The integer twin is built here, by plain rounding."""
    codes = np.random.default_rng(0).integers(-127, 127, (10, 64))
    m = Model()
    operands = [m.input((4, 64), name="x"), m.constant(codes / 500, np.float32), None]
    y = m.op("FULLY_CONNECTED", operands, m.tensor((4, 10)), "FullyConnected")
    y = m.op("SOFTMAX", [y], m.tensor((4, 10), name="y"), "Softmax", beta=1.0)
    model = m.save(tmp_path / "float.tflite", y)

    m = Model()
    x = m.op("QUANTIZE", [m.input((4, 64), name="x")], m.tensor((4, 64), np.int8, scale=0.03))
    operands = [x, m.constant(codes, np.int8, scale=1 / 500), None]
    y = m.tensor((4, 10), np.int8, scale=0.04, zero=5)
    m.op("FULLY_CONNECTED", operands, y, "FullyConnected")
    shares = m.tensor((4, 10), np.int8, scale=1 / 256, zero=-128)
    m.op("SOFTMAX", [y], shares, "Softmax", beta=1.0)
    twin = m.save(
        tmp_path / "twin.tflite", m.op("DEQUANTIZE", [shares], m.tensor((4, 10), name="y"))
    )
    assert_scores_as_reported(model, twin, target, *run_job(quantize, "check", model, twin, target))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["prelu", "sum", "relu6", "resize_bilinear_halfPixelCenters"])
def test_written_operator_scores_as_reported(quantize, tmp_path, name, target):
    model, written = tflite_layers.build(name, tmp_path / "m.tflite"), tmp_path / "written.tflite"
    job = run_job(quantize, "run", model, written, target)
    in_float = [layer["op"] for layer in job[1]["layers"] if layer.get("reason")]
    if name in ABSENT[np.int8].get(target, ()):
        assert in_float == ["ReduceSum"]
    else:
        assert not in_float
        assert assert_scores_as_reported(model, written, target, *job) > 25


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["logistic", "tanh", "softmax"])
def test_written_int16_operator_runs_as_we_do(quantize, tmp_path, name, target):
    model, written = tflite_layers.build(name, tmp_path / "m.tflite"), tmp_path / "written.tflite"
    (feeds, *_), _ = run_job(quantize, "run", model, written, target, "activations.type=int16")
    ours = run_ours(quantize, written, feeds, tmp_path, "--target", target)
    np.testing.assert_equal(ours, run_litert(written, feeds, target))


@pytest.mark.parametrize(
    ("name", "activations"),
    [("relu_n1_to_1", "int8")]
    + [(name, "int16") for name in ("gather", "mirror_pad", "reduce_max", "resize_bilinear")],
)
def test_a_kernel_that_only_micro_lacks_is_refused(quantize, tmp_path, name, activations):
    model, written = tflite_layers.build(name, tmp_path / "m.tflite"), tmp_path / "written.tflite"
    setting = f"activations.type={activations}"
    assert "kernel" in run_job(quantize, "run", model, written, MICRO, setting, expect=2)[1]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("arg_min", "ARG_MIN with a result that is not int32"),
        ("strided_slice_ellipsis", "STRIDED_SLICE with an ellipsis"),
        ("strided_slice_shrink", "STRIDED_SLICE with bounds other than"),
    ],
)
def test_indexing_that_only_micro_lacks_is_refused(quantize, tmp_path, name, complaint):
    model, written = tflite_layers.build(name, tmp_path / "m.tflite"), tmp_path / "written.tflite"
    assert complaint in run_job(quantize, "run", model, written, MICRO, expect=2)[1]
    assert not written.exists()
    run_job(quantize, "run", model, written, REFERENCE)


@pytest.mark.parametrize("name", ["arg_max", "strided_slice_masks"])
def test_plain_indexing_runs_on_micro(quantize, tmp_path, name):
    model, written = tflite_layers.build(name, tmp_path / "m.tflite"), tmp_path / "written.tflite"
    (feeds, *_), _ = run_job(quantize, "run", model, written, MICRO)
    ours = run_ours(quantize, written, feeds, tmp_path, "--target", MICRO)
    np.testing.assert_equal(ours, run_litert(written, feeds, MICRO))


@pytest.mark.parametrize("target", TARGETS)
def test_int16_batch_matmul_by_one_matrix(quantize, tmp_path, target):
    m = Model()
    operands = [m.input((2, 3, 8)), weights(m, 8, 6)]
    y = m.op("BATCH_MATMUL", operands, m.tensor((2, 3, 6)), "BatchMatMul")
    model, written = m.save(tmp_path / "m.tflite", y), tmp_path / "written.tflite"
    job = quantize, "run", model, written, target, "activations.type=int16"
    if target == MICRO:
        assert "no int16 kernel" in run_job(*job, expect=2)[1]
        return
    (feeds, *_), _ = run_job(*job)
    ours = run_ours(quantize, written, feeds, tmp_path, "--target", target)
    np.testing.assert_equal(ours, run_litert(written, feeds, target))


def test_blocks_give_way_to_channels_with_a_warning(quantize, tmp_path):
    model, written = small_network(tmp_path / "float.tflite"), tmp_path / "written.tflite"
    job = run_job(quantize, "run", model, written, LITERT, "activations.type=float", BLOCKS)
    assert any("only an int4 fully connected layer" in line for line in job[1]["warnings"])
    assert_scores_as_reported(model, written, LITERT, *job, tolerance=0.005)


def test_an_operator_without_an_integer_kernel(quantize, tmp_path):
    m = Model()
    x = m.op("SIN", [dense(m, m.input((1, 16)), (1, 8), 16)], m.tensor((1, 8), name="wave"))
    model, written = m.save(tmp_path / "m.tflite", dense(m, x, (1, 4), 8)), tmp_path / "q.tflite"

    _, error = run_job(quantize, "run", model, written, MICRO, expect=2)
    assert "Sin" in error
    assert "wave" in error
    assert not written.exists()

    samples, report = run_job(quantize, "run", model, written, LITERT)
    reasons = {layer["name"]: layer["reason"] for layer in report["layers"] if layer.get("reason")}
    assert reasons == {"wave": "the runtime has no integer kernel for it"}
    assert operator_names(load(written))[2:5] == ["DEQUANTIZE", "SIN", "QUANTIZE"]
    assert_scores_as_reported(model, written, LITERT, samples, report)


@pytest.mark.parametrize("name", ["tflite-micro", "tflite-int4", "tflite-int16", "tflite-dynamic"])
def test_example_job_runs(quantize, pytestconfig, tmp_path, name):
    job = shutil.copy(pytestconfig.rootpath / f"configs/{name}.yaml", tmp_path)
    model = small_network(tmp_path / "model.tflite")
    for data, seed in ("calibration", 0), ("test", 1):
        samples = np.random.default_rng(seed).normal(size=(16, 8, 8, 3))
        np.savez(tmp_path / f"{data}.npz", image=samples.astype(np.float32))
    quantize("run", job)
    (written,) = (tmp_path / "out").glob("*.tflite")
    assert written.stat().st_size < model.stat().st_size
    assert run_litert(written, random_inputs(written), MICRO if "micro" in name else LITERT)
