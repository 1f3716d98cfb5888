"""What a job chooses without a named type, judged by the stock runtimes on samples it never saw."""

import json
from pathlib import Path

import numpy as np
import pytest

from networks import Network, session, sqnr_db
from tflite_jobs import Builder
from tflite_models import run_litert


@pytest.fixture
def job(quantize, tmp_path, monkeypatch):
    """Runs a model with nothing but its samples and the flags, and gives the report."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, model="m.onnx", output="q", expect=0, data=("--data=d.npz",)):
        files = model, *data, f"--output={output}{Path(model).suffix}", "--set=report.json=r.json"
        done = quantize("run", *files, *flags, expect=expect)
        return done.stderr if expect > 1 else json.loads(Path("r.json").read_text())

    return run


def save(net, samples):
    net.save(Path("m.onnx"))
    np.savez("d.npz", x=samples)


def outputs(x, *paths):
    return [session(path).run(None, {"x": x})[0] for path in paths or ("m.onnx", "q.onnx")]


def inputs_of(report):
    return {layer["name"]: layer["input"] for layer in report["layers"] if layer["weights"]}


def assert_rules_give_the_same_bytes(job, report, model="m.onnx", *flags):
    rules = f"--set=rules={json.dumps(report['rules'])}"
    job("--type=int8", rules, *flags, model=model, output="again")
    suffix = Path(model).suffix
    assert Path(f"again{suffix}").read_bytes() == Path(f"q{suffix}").read_bytes()


def convolutions(spoiled=False):
    """Wide enough for integers to pay. Spoiled, one sum has a huge part that the next takes off."""
    net = Network(32, 16, 16)
    y = net("Relu", net.conv("x", 32, 64, name="first"))
    y = net.conv(y, 64, 64, name="second")
    if spoiled:
        offsets = np.where(net.random.random((1, 1, 16, 16)) < 0.05, 900.0, 0)
        y = net("Sub", net("Tanh", y), offsets, name="down")
        weights = np.eye(64)[..., None, None]
        y = net("Add", net("Conv", y, weights, name="carry"), offsets, name="up")
    net.conv(net("Relu", net.conv(y, 64, 64, name="third")), 64, 32, name="last")
    return net


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_where_int8_is_enough_it_takes_one_try_and_gives_its_bytes(job, effort):
    net = convolutions()
    save(net, net.samples(48))
    report = job(f"--set=effort={effort}")
    assert (report["rules"], len(report["mixes"]), report["floor"]["reached"]) == ([], 1, True)
    assert_rules_give_the_same_bytes(job, report, "m.onnx", f"--set=effort={effort}")


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_only_the_layers_that_need_it_leave_integers(job, effort):
    net, flag = convolutions(spoiled=True), f"--set=effort={effort}"
    x = net.samples(64)
    save(net, x[:48])
    job("--type=int8", flag)
    assert sqnr_db(*outputs(x[48:])) < 15

    report = job(flag)
    true_db = sqnr_db(*outputs(x[48:]))
    assert true_db > 20 and report["outputs"][0]["sqnr_db"] < true_db + 1
    on_integers = {name for name, kind in inputs_of(report).items() if kind == "int8"}
    assert on_integers == {"first", "second", "third", "last"}
    assert_rules_give_the_same_bytes(job, report, "m.onnx", flag)
    job(flag, "--threads=1", output="alone")
    assert Path("alone.onnx").read_bytes() == Path("q.onnx").read_bytes()


def test_a_requirement_takes_the_place_of_the_floor_either_way(job):
    net = convolutions()
    x = net.samples(40)
    save(net, x[:32])
    plain_db = job()["outputs"][0]["sqnr_db"]
    report = job(f"--set=check.require.sqnr_db={plain_db + 3}")
    assert sqnr_db(*outputs(x[32:])) > plain_db + 3 and report["rules"]

    save(convolutions(spoiled=True), x[:32])
    rule = "--set=rules=[{match: {name: carry}, activations: {type: int8}}]"
    assert job(rule, "--set=check.require.sqnr_db=-15")["passed"]


def test_rules_hold_and_a_floor_that_they_bar_is_a_miss(job):
    net = convolutions(spoiled=True)
    save(net, net.samples(32))
    report = job("--set=rules=[{match: {name: carry}, activations: {type: int8}}]", expect=1)
    assert inputs_of(report)["carry"] == "int8" and not report["floor"]["reached"]
    assert "floor.sqnr_db" in [each["key"] for each in report["requirements"] if not each["met"]]
    assert not Path("q.onnx").exists()


def test_another_requirement_is_only_checked_unless_a_search_is_asked_for(job):
    net = convolutions()
    save(net, net.samples(32))
    least = f"--set=check.require.si_sdr_db={job()['outputs'][0]['si_sdr_db'] + 2}"
    assert job(least, expect=1)["rules"] == []
    assert job(least, "--set=check.on_miss=search")["rules"]


def test_quiet_samples_reach_the_floor_too(job):
    net = Network(16, 256)
    net("MatMul", net("Relu", net("MatMul", "x", net.normal(256, 256))), net.normal(256, 256))
    x = net.samples(160) * np.where(np.arange(160) % 5, 1, 0.01).astype(np.float32)[:, None, None]
    save(net, x[:128])
    job()
    assert min(sqnr_db(*outputs(row[None])) for row in x[128:]) > 20


def test_the_last_layer_before_rare_decisions_is_not_rounded(job):
    net = Network(32, 16, 16)
    y = net("Conv", net("Relu", net.conv("x", 32, 64)), net.normal(1, 64, 1, 1) / 4, [-9.0])
    net("Sigmoid", net("Reshape", y, [0, 256, 1]))
    save(net, net.samples(32))
    report = job()
    assert [layer["output"] for layer in report["layers"] if layer["weights"]][-1] == "float"
    assert "too few to judge" in str(report["warnings"])


def test_check_data_changes_nothing_where_it_confirms_the_choice(job):
    net = convolutions(spoiled=True)
    x = net.samples(48)
    save(net, x[:32])
    np.savez("other.npz", x=x[32:])
    job(output="plain")
    report = job("--set=check.data=other.npz")
    assert Path("plain.onnx").read_bytes() == Path("q.onnx").read_bytes()
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db(*outputs(x[32:])), abs=0.3)


@pytest.mark.parametrize("target", ["litert", "litert-micro"])
def test_tflite_mixes_what_its_target_runs(job, target):
    net = Builder(256)
    offsets = np.float32([[200] * 2 + [0] * 254])
    y = net.dense(net.x, net.normal(256, 256) / 16)
    y = net.binary(
        "MUL", net.binary("ADD", net("TANH", [y], (1, 256)), offsets), np.float32(offsets == 0)
    )
    net.dense(net.dense(y, net.normal(256, 256) / 16), net.normal(256, 256) / 16)
    net.finish(Path("m.tflite"))
    x = net.samples(80)
    np.savez("d.npz", x=x[:64])
    report = job(f"--target={target}", model="m.tflite")
    runtime = "litert" if target == "litert" else "litert-reference"
    want, got = (
        np.array([[*run_litert(Path(name), {"x": row[None]}, runtime).values()] for row in x[64:]])
        for name in ("m.tflite", "q.tflite")
    )
    assert sqnr_db(want, got) > 20
    if target == "litert-micro":
        assert {layer["input"] for layer in report["layers"]} == {"int8", "int16"}
    assert_rules_give_the_same_bytes(job, report, "m.tflite", f"--target={target}")


def test_a_half_precision_model_is_read_again_where_the_mix_needs_no_widening(job):
    net = Network(64)
    net.dtype = np.float16
    net("MatMul", net("MatMul", "x", net.normal(64, 64) * 1500), net.normal(64, 64) / 100)
    x = net.samples(96)
    save(net, x[:64])
    assert_rules_give_the_same_bytes(job, job())
    assert sqnr_db(*outputs(x[64:])) > 20


def test_without_samples_it_rounds_the_weights(job):
    net = convolutions()
    save(net, net.samples(1))
    report = job(data=())
    assert set(inputs_of(report).values()) == {"float"} and report["floor"] is None
    assert report["size"]["bits_per_weight"] < 8.2 and sqnr_db(*outputs(net.samples(4))) > 30
    assert "need samples" in job("--type=int8", data=(), expect=2)


def unequal_layers():
    """Three branches of one size, each ten times as loud as the next."""
    net = Network(256)
    branches = [
        net("MatMul", "x", net.normal(256, 256) * gain, name=name)
        for name, gain in (("quiet", 0.01), ("loud", 1), ("middling", 0.1))
    ]
    net("Add", net("Add", *branches[:2]), branches[2])
    save(net, net.samples(256))
    return net


def test_a_budget_spends_its_bytes_where_they_count(job):
    net, figures = unequal_layers(), []
    for size, int8_layers in ((110_000, []), (145_000, ["loud"]), (175_000, ["loud", "middling"])):
        report = job(f"--size={size // 1000} kB")
        assert 0.93 * size < Path("q.onnx").stat().st_size <= size
        wide = [each["name"] for each in report["layers"] if "int8" in (each["weights"] or "")]
        assert wide == int8_layers
        figures.append(sqnr_db(*outputs(net.samples(300)[256:])))
        assert_rules_give_the_same_bytes(job, report)
    assert min(np.diff(figures)) > 3
    assert [mix["chosen"] for mix in report["mixes"]].count(True) == 1 < len(report["mixes"])


def test_a_budget_of_bits_with_integer_activations(job):
    unequal_layers()
    report = job("--set=budget.bits_per_weight=5.6", "--set=activations.type=int8")
    assert 5.3 < report["size"]["bits_per_weight"] <= 5.6
    assert set(inputs_of(report).values()) == {"int8"}


def test_a_budget_that_nothing_fits_gives_the_least_size(job):
    unequal_layers()
    least = int(job("--size=50KiB", expect=2).split(" takes ")[1].split()[0])
    assert not Path("q.onnx").exists()
    assert job(f"--size={least}")["size"]["quantized_bytes"] == least
    job(f"--size={least - 1}", expect=2)
    assert "such as 4.5 MB" in job("--size=4,5 MB", expect=2)


@pytest.mark.parametrize("flags", [[], ["--size=0.145MB"], ["--type=int4"]])
def test_a_dry_run_gives_the_size_and_the_mix(quantize, job, flags):
    unequal_layers()
    files = "m.onnx", "--data=d.npz", "--output=out/q.onnx"
    Path("tmp").mkdir()
    dry = quantize("run", *files, *flags, "--dry-run", env={"TMPDIR": "tmp"}).stdout
    assert sorted(path.name for path in Path().rglob("*")) == ["d.npz", "m.onnx", "tmp"]

    def lines(text, *starts):
        return [line for line in text.splitlines() if line.startswith(starts)]

    real = quantize("run", *files, *flags).stdout
    assert lines(dry, "  - {") == lines(real, "  - {")
    sizes = [float(lines(text, "Size")[0].split()[4]) for text in (dry, real)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.05 if "--type=int4" in flags else 0)


def test_what_decides_the_length_of_an_output_stays_float(job):
    """As in a speech synthesizer, one branch predicts durations, and their sum cuts the signal."""
    net = Network(64)
    durations = net("MatMul", net("MatMul", "x", net.normal(64, 64)), net.normal(64, 64) / 16)
    length = net("ReduceSum", net("Ceil", net("Abs", durations)), [1], keepdims=0)
    signal = net("MatMul", "x", net.normal(64, 1024), name="signal")
    cut = net("Slice", signal, [0], net("Cast", length, to=7), [1])
    net("Conv", net("Unsqueeze", cut, [1]), net.normal(1, 1, 3))
    x = net.samples(96)
    save(net, x[:64])
    report = job()
    pairs = [outputs(row[None]) for row in x[64:]]
    assert all(want.shape == got.shape and sqnr_db(want, got) > 20 for want, got in pairs)
    weights = {layer["name"]: layer["weights"] for layer in report["layers"]}
    assert report["outputs"][0]["kind"] == "signal" and weights["signal"].startswith("int8")


def test_the_figure_of_samples_that_it_chose_on_is_corrected(job):
    """A few near ties hold all of a softmax's error, so the samples agree little."""
    net = Network(64)
    net("Softmax", net("MatMul", "x", net.normal(64, 10) * 2))
    save(net, net.samples(32))
    plain = job("--set=effort=fast", "--set=check.data=d.npz")["outputs"][0]
    chosen = job("--set=effort=fast")["outputs"][0]
    low = plain["sqnr_db_interval"][0]
    assert low < chosen["sqnr_db"] < plain["sqnr_db"] - 1


def matrices(*names, small_row=1):
    net, y = Network(128), "x"
    for name in names:
        weights = net.normal(128, 128) / 8
        weights[0] /= small_row if y == "x" else 1
        y = net("Tanh", net("MatMul", y, weights, name=name))
    return net


def test_small_weights_on_a_large_channel_stay_in_8_bits(job):
    net = matrices("only", small_row=300)
    x = net.samples(160)
    x[:, 0] *= 300
    save(net, x[:64])
    job()
    assert sqnr_db(*outputs(x[64:])) > 25
    assert Path("q.onnx").stat().st_size < 0.35 * Path("m.onnx").stat().st_size


def test_the_chosen_rules_take_names_literally(job):
    net = matrices("l[0]", "l[1]", "l*", "l\\3")
    save(net, net.samples(64))
    report = job("--size=50kB")
    assert report["rules"] and Path("q.onnx").stat().st_size <= 50_000
    assert_rules_give_the_same_bytes(job, report)


def test_a_quiet_sample_keeps_the_floor_in_a_batch_with_loud_ones(job):
    net = matrices("a", "b", "c")
    x = net.samples(128) * 10 ** net.random.uniform(-2, 0, (128, 1)).astype("f4")
    save(net, x[:64])
    job()
    each = [sqnr_db(*pair) for pair in zip(*outputs(x[64:]), strict=True)]
    assert np.percentile(each, 5) > 15
