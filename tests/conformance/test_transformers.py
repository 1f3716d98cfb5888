"""Quantized transformers, judged by ONNX Runtime."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from networks import sqnr_db
from tiny_transformers import WORDS, sentences, transformer

BLOCKS = "weights={type: int4, granularity: block}"
WEIGHTS_ALONE = "activations.type=float"
DYNAMIC = "activations.type=dynamic"


def session(path, dump=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if dump:
        options.optimized_model_filepath = str(dump)
    return onnxruntime.InferenceSession(path, options)


def operators(graph):
    return Counter(node.op_type for node in graph.node)


class Job:
    """Quantizes a model, and runs both files in ONNX Runtime one sample at a time."""

    def __init__(self, quantize, folder):
        self.quantize, self.folder = quantize, folder

    def prepare(self, model, calibration=None, test=None):
        self.test = test or sentences(2, 32)
        onnx.save(model, self.folder / "float.onnx")
        np.savez(self.folder / "calibration.npz", **(calibration or sentences(1, 96)))
        np.savez(self.folder / "test.npz", **self.test)
        (self.folder / "job.yaml").write_text(
            "{model: float.onnx, output: out.onnx, effort: fast, report: {json: report.json},"
            " weights: {type: int8}, calibration: {data: calibration.npz}, check: {data: test.npz}}"
        )
        return self

    def command(self, name, *settings, flags=(), expect=0):
        options = [word for setting in settings for word in ("--set", setting)]
        return self.quantize(name, "job.yaml", *options, *flags, cwd=self.folder, expect=expect)

    def outputs(self, name, dump=None):
        runtime = session(self.folder / name, dump)
        count = len(next(iter(self.test.values())))
        feeds = [{key: rows[i : i + 1] for key, rows in self.test.items()} for i in range(count)]
        return np.concatenate([runtime.run(None, feed)[0] for feed in feeds]).astype(np.float64)

    def read_report(self):
        self.report = json.loads((self.folder / "report.json").read_text())
        self.layers = {layer["name"]: layer for layer in self.report["layers"]}

    def run(self, *settings):
        self.summary = self.command("run", *settings).stdout
        self.read_report()
        self.bytes = (self.folder / "out.onnx").read_bytes()
        onnx.checker.check_model(self.bytes, full_check=True)
        self.graph = onnx.load_from_string(self.bytes).graph
        self.want = self.outputs("float.onnx")
        self.got = self.outputs("out.onnx", self.folder / "fused.onnx")
        self.fused = onnx.load(self.folder / "fused.onnx").graph
        self.db = self.real_db = sqnr_db(self.want, self.got)
        if self.want.ndim == 3 and "flags" in self.test:
            real = self.test["flags"] == self.test["flags"][0, 0]
            self.real_db = sqnr_db(self.want[real], self.got[real])
        return self

    def float_layers(self):
        varying = {value.name for value in self.fused.input}
        for node in self.fused.node:
            if varying & set(node.input):
                varying |= set(node.output)
        heavy = {"Gemm", "FusedGemm", "MatMul", "FusedMatMul"}
        return [n.name for n in self.fused.node if n.op_type in heavy and n.input[1] not in varying]

    def assert_sound(self, least_db):
        assert self.db >= least_db
        assert self.report["outputs"][0]["sqnr_db"] == pytest.approx(self.real_db, abs=0.7)
        assert self.float_layers() == []
        assert [layer for layer in self.layers.values() if layer["reason"]] == []


@pytest.fixture
def job(quantize, tmp_path):
    return Job(quantize, tmp_path)


SCHEMES = {
    "static": ([], 27, "int8 per channel", "int8"),
    "dynamic": ([DYNAMIC], 28, "int8 per channel", "dynamic int8"),
    "int16": (["activations.type=int16"], 12, "int8 per channel", "int16"),
    "unrounded blocks": (
        ["weights.granularity=block", WEIGHTS_ALONE, "activations.rounding=none"],
        26,
        "int8 in blocks of 32",
        "float",
    ),
    "blocks": ([BLOCKS, WEIGHTS_ALONE], 10, "int4 in blocks of 32", "float"),
    "dynamic blocks": (
        ["weights={granularity: block, block_size: 16, symmetric: false}", DYNAMIC],
        24,
        "int8 in blocks of 16",
        "dynamic int8 in blocks",
    ),
    "dynamic int4": (["weights.type=int4", DYNAMIC], 10, "int4 per channel", "dynamic int8"),
    "tensors": (["weights.granularity=tensor", WEIGHTS_ALONE], 8, "int8", "dynamic int8 in blocks"),
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("model", [{}, {"norm": "rms", "width": 72}, {"dtype": np.float16}])
def test_each_scheme_runs_on_integers_as_reported(job, scheme, model):
    settings, least_db, weights, taken = SCHEMES[scheme]
    job.prepare(transformer(**model)).run(*settings).assert_sound(least_db)

    assert not job.report["warnings"] or job.db < 16
    assert job.layers["embed"]["weights"] == "int8 per channel"
    for name in ("query", "down", "head"):
        assert (job.layers[name]["weights"], job.layers[name]["input"]) == (weights, taken)
        assert job.layers[name]["sqnr_db"] > 5
    assert (
        f"{len(job.layers)} layers would"
        in job.command("run", *settings, flags=["--dry-run"]).stdout
    )
    assert (
        "quantized already"
        in job.command("run", "model=out.onnx", "output=x.onnx", expect=2).stderr
    )


@pytest.mark.parametrize("norm", ["fused", "spelled", "rms"])
@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_smoothing_folds_into_the_nodes_before(job, norm, effort):
    job.prepare(transformer(norm)).run(f"effort={effort}").assert_sound(27)

    made_by = {node.output[0]: node for node in job.graph.node}
    for name in ("query", "up", "down") if norm == "rms" else ("query", "up"):
        node = next(node for node in job.graph.node if node.name == name)
        while node.name == name or node.op_type.endswith("uantizeLinear"):
            node = made_by[node.input[0]]
        assert node.output[0].endswith("_smooth")
        assert node.name, "it is a node of the source"


@pytest.mark.parametrize("norm", ["fused", "spelled"])
@pytest.mark.parametrize("setting", ["effort=fast", "effort=standard", "calibration.method=mse"])
def test_smoothing_leaves_the_residual_stream_alone(job, norm, setting):
    job.prepare(transformer(norm, post=True)).run(setting).assert_sound(27)


def test_layers_that_share_an_input_quantize_it_once(job):
    job.prepare(transformer()).run(DYNAMIC)
    assert operators(job.graph)["MatMulInteger"] == 7
    assert operators(job.graph)["DynamicQuantizeLinear"] == 5
    assert operators(job.fused)["MatMulInteger"] == 0


def test_check_warns_of_dynamic_weights_that_saturate(job):
    job.prepare(transformer()).command("run", DYNAMIC, "saturation=allow")
    assert "saturate" in job.command("check").stdout


@pytest.mark.parametrize("inverted", [False, True])
def test_padding_changes_nothing(job, inverted):
    def quantized(filler, flags=None):
        samples = sentences(1, 96, inverted, filler)
        samples["flags"] = samples["flags"] if flags is None else samples["flags"] * 0 + flags
        job.prepare(transformer(inverted=inverted), samples, sentences(2, 4, inverted))
        return job.run().bytes

    assert quantized(filler=0) == quantized(filler=7)
    assert quantized(filler=0, flags=not inverted) != quantized(filler=7, flags=not inverted)


@pytest.mark.parametrize("symmetric", ["auto", "true"])
@pytest.mark.parametrize("rounding", ["int8", "none"])
def test_packed_layers_follow_their_settings(job, symmetric, rounding):
    settings = [f"weights.symmetric={symmetric}", f"activations.rounding={rounding}"]
    job.prepare(transformer()).run(BLOCKS, WEIGHTS_ALONE, *settings).assert_sound(10)

    packed = [node for node in job.graph.node if node.op_type == "MatMulNBits"]
    assert len(packed) == 7
    for node in packed:
        assert (
            helper.get_node_attr_value(node, "accuracy_level") == {"int8": 4, "none": 1}[rounding]
        )
        assert any(node.input[3:4]) == (symmetric == "auto")
    assert ("activations.rounding" in job.summary) == (rounding == "int8")

    tensors = {tensor.name: tensor for tensor in job.graph.initializer}
    stored = [name for node in packed for name in node.input[1:4] if name]
    stored += [
        n.input[0] for n in job.graph.node if n.op_type == "Gather" and n.input[0] in tensors
    ]
    weights = sum(layer["weight_count"] for layer in job.layers.values())
    bits = 8 * sum(len(tensors[name].raw_data) for name in stored) / weights
    assert job.report["size"]["bits_per_weight"] == pytest.approx(bits)


@pytest.mark.parametrize("size", [8, 48, 512])
def test_a_block_size_that_the_runtime_gets_wrong_is_refused(job, size):
    job.prepare(transformer())
    done = job.command("run", BLOCKS, WEIGHTS_ALONE, f"weights.block_size={size}", expect=2)
    assert f"blocks of {size}" in done.stderr
    assert not (job.folder / "out.onnx").exists()


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ([BLOCKS], "takes no blocks"),
        (["weights.symmetric=false"], "these are symmetric"),
        ([DYNAMIC, "activations.symmetric=true"], "always have a zero point"),
    ],
)
def test_a_scheme_that_a_layer_cannot_take_is_reported(job, settings, warning):
    job.prepare(transformer()).run(*settings).assert_sound(10)
    assert any("'query' and 6 more" in text and warning in text for text in job.report["warnings"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("activations", "reason"), [("dynamic", "dynamic convolution"), ("int16", "runs in float")]
)
def test_a_convolution_without_a_kernel_is_reported(job, dtype, activations, reason):
    random = np.random.default_rng(0)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "w"], ["c"], "conv", group=2),
            helper.make_node("Relu", ["c"], ["r"]),
            helper.make_node("Neg", ["r"], ["y"]),
        ],
        "conv",
        [helper.make_tensor_value_info("x", kind, [1, 4, 9])],
        [helper.make_tensor_value_info("y", kind, [1, 8, 7])],
        [numpy_helper.from_array(random.normal(size=(8, 2, 3)).astype(dtype), "w")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    samples = {"x": random.normal(size=(8, 4, 9)).astype(dtype)}
    job.prepare(model, samples, samples).run(f"activations.type={activations}")
    assert job.db > 35
    assert job.layers["conv"]["sqnr_db"] > 35
    assert job.layers["conv"]["weights"] == "int8 per channel"
    assert reason in job.layers["conv"]["reason"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("weights", "reported", "least_db"),
    [
        ("{type: float}", "float", 29),
        ("{granularity: tensor}", "int8", 26),
        ("{type: int4}", "int4 per channel", 13),
        ("{type: int4, granularity: block, symmetric: true}", "int4 in blocks of 32", 13),
        ("{granularity: block, symmetric: false}", "int8 in blocks of 32", 29),
    ],
)
def test_rules_apply_to_tables(job, weights, reported, least_db, dtype):
    rule = f"rules=[{{match: {{name: embed}}, weights: {weights}}}]"
    job.prepare(transformer(width=72, dtype=dtype))
    job.run(WEIGHTS_ALONE, "activations.rounding=none", rule)
    assert job.layers["embed"]["weights"] == reported
    assert job.db > least_db
    assert job.report["outputs"][0]["sqnr_db"] == pytest.approx(job.real_db, abs=0.7)


def tables_in(graph):
    return [t for t in graph.initializer if WORDS in t.dims and np.prod(t.dims) >= 64 * WORDS]


@pytest.mark.parametrize("settings", [[], [DYNAMIC], [BLOCKS, WEIGHTS_ALONE]])
@pytest.mark.parametrize(
    "model", [{"head": "tied"}, {"head": "copied", "width": 72}, {"head": "tied", "dtype": "f2"}]
)
def test_a_tied_table_is_stored_once_and_gathered_as_codes(job, model, settings):
    job.prepare(transformer("rms", **model)).run(*settings).assert_sound(8)
    (table,) = tables_in(job.graph)
    assert table.data_type == onnx.TensorProto.UINT8
    assert {n.op_type for n in job.graph.node if table.name in n.input} == {"Gather", "Reshape"}
    assert job.layers["head"]["weights"] == "int8 per channel"


def test_a_rule_or_another_value_unties_a_table(job):
    model = transformer(head="copied")
    job.prepare(model).run("rules=[{match: {name: head}, weights: {type: int4}}]")
    assert len(tables_in(job.graph)) == 2

    head = tables_in(model.graph)[1]
    head.raw_data = head.raw_data[:-4] + bytes(4)
    assert len(tables_in(job.prepare(model).run().graph)) == 2


def log_softmax(scores):
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


@pytest.mark.parametrize("skipped", [0, 3])
def test_a_language_model_reports_divergence_and_perplexity(job, skipped):
    job.prepare(transformer("rms", "tied"))
    job.run(BLOCKS, WEIGHTS_ALONE, "activations.rounding=none", f"check.skip_tokens={skipped}")
    want, got = log_softmax(job.want)[:, skipped:], log_softmax(job.got)[:, skipped:]
    ids, real = job.test["ids"][:, skipped:], job.test["flags"][:, skipped:] == 1

    def perplexity(logs):
        following = np.take_along_axis(logs[:, :-1], ids[:, 1:, None], -1)
        return pytest.approx(np.exp(-following[real[:, 1:]].mean()), rel=1e-3)

    low, high = job.report["tokens"].pop("kl_divergence_interval")
    assert 0 < low < job.report["tokens"]["kl_divergence"] < high
    assert job.report["tokens"] == {
        "count": real.sum(),
        "kl_divergence": pytest.approx((np.exp(want) * (want - got)).sum(-1)[real].mean(), 1e-2),
        "perplexity": {"float": perplexity(want), "quantized": perplexity(got)},
    }
    assert "KL divergence" in job.summary


def test_a_classifier_predicts_no_tokens(job):
    job.prepare(transformer()).run("check.skip_tokens=2")
    assert job.report["tokens"] is None
    assert "predicts no tokens" in job.report["warnings"][0]


@pytest.mark.parametrize("name", ["encoder-int8", "encoder-dynamic", "language-int4"])
def test_the_example_jobs_run(job, name):
    job.prepare(transformer(head="tied" if "language" in name else "class"))
    example = Path(__file__).parents[2] / "configs" / f"{name}.yaml"
    (job.folder / "job.yaml").write_text(example.read_text())
    paths = [
        "model=float.onnx",
        "output=out.onnx",
        "check.data=test.npz",
        "report.json=report.json",
    ]
    job.run(*paths).assert_sound(10)
