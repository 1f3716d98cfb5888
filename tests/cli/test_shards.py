"""calibrate and merge: any split gives the bytes that the samples give."""

import io
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest

import flow_models
from tiny_models import random_rows, save_linear
from tiny_transformers import sentences, transformer

ROOT = Path(__file__).resolve().parents[2]
JOB = """{model: m.onnx, output: q.onnx, effort: fast, calibration: {data: d.npz},
weights: {type: int8}}"""
FROM_FILE = "--set=calibration={data: null, statistics: all.stats}"


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_linear("m.onnx")
    np.savez("d.npz", x=random_rows(50, 8))
    Path("job.yaml").write_text(JOB)


def calibrate(quantize, *shards, flags=()):
    """Returns the files' names."""
    names = [shard.replace("/", "of") + ".stats" for shard in shards]
    for shard, name in zip(shards, names, strict=True):
        quantize("calibrate", "job.yaml", "--shard", shard, "--output", name, *flags)
    return names


def assert_same_model_from_file(quantize, *settings):
    flags = [f"--set={setting}" for setting in settings]
    quantize("run", "job.yaml", *flags)
    quantize("run", "job.yaml", *flags, FROM_FILE, "--output", "again.onnx")
    assert Path("again.onnx").read_bytes() == Path("q.onnx").read_bytes(), settings


def use_demo():
    shutil.copy(ROOT / "configs/demo/fashion.onnx", "m.onnx")
    demo = np.load(ROOT / "configs/demo/calibration.npz")
    np.savez_compressed("d.npz", **{name: rows[:21] for name, rows in demo.items()})


def test_any_split_and_order_gives_the_same_file(quantize):
    use_demo()
    quantize("calibrate", "job.yaml", "--output", "whole.stats")
    for shards in (["2/3", "0/3", "1/3"], ["3/4", "0/2", "5/8", "4/8"]):
        quantize("merge", *calibrate(quantize, *shards), "--output", "all.stats")
        assert Path("all.stats").read_bytes() == Path("whole.stats").read_bytes()
    assert not Path("q.onnx").exists()


@pytest.mark.parametrize("model", ["convolutions", "transformer"])
def test_one_file_serves_every_scheme_and_method(quantize, model):
    if model == "transformer":
        onnx.save(transformer(), "m.onnx")
        np.savez("d.npz", **sentences(1, 24))
    else:
        use_demo()
    shards = calibrate(quantize, "1/2", "0/2", flags=["--set=activations.type=float"])
    quantize("merge", *shards, "--output", "all.stats")
    for method in ["auto", "minmax", "percentile", "entropy", "mse"]:
        assert_same_model_from_file(quantize, f"calibration.method={method}")
        assert (b"_smooth" in Path("q.onnx").read_bytes()) == (model == "transformer")
    for kind in ["int16", "dynamic", "float"]:
        assert_same_model_from_file(quantize, f"activations.type={kind}")
    assert_same_model_from_file(quantize, "weights={type: int4, granularity: block}")
    assert_same_model_from_file(quantize, "interface=integer")


@pytest.mark.parametrize("method", ["percentile", "mse"])
def test_ranges_after_smoothing_are_as_good_as_the_extremes(quantize, method):
    onnx.save(transformer(), "m.onnx")
    np.savez("d.npz", **sentences(1, 48))
    figures = []
    for each in ["minmax", method]:
        quantize("run", "job.yaml", f"--set=calibration.method={each}", "--set=report.json=r.json")
        figures.append(json.loads(Path("r.json").read_text())["outputs"][0]["sqnr_db"])
    assert figures[1] > figures[0] - 1.5


def test_there_may_be_more_shards_than_samples_and_a_constant_one(quantize):
    np.savez("d.npz", x=np.concatenate([np.zeros((1, 8), np.float32), random_rows(1, 8)]))
    quantize("merge", *calibrate(quantize, "0/3", "1/3", "2/3"), "--output", "all.stats")
    assert_same_model_from_file(quantize)


def test_constant_data_is_refused_once_it_is_whole(quantize):
    np.savez("d.npz", x=np.ones((4, 8), np.float32))
    assert "everywhere" in quantize("calibrate", "job.yaml", "--output", "x", expect=2).stderr
    quantize("merge", *calibrate(quantize, "0/2", "1/2"), "--output", "all.stats")
    assert "everywhere" in quantize("run", "job.yaml", FROM_FILE, expect=2).stderr


def test_a_shard_does_not_depend_on_the_samples_of_others(quantize):
    rows = random_rows(50, 8)
    rows[:20] = rows[30:] = np.nan
    np.savez("d.npz", x=rows)
    calibrate(quantize, "2/5")
    done = quantize("calibrate", "job.yaml", "--shard=3/5", "--output=x", expect=2)
    assert "sample 30 " in done.stderr
    assert "(d.npz, row 30)" in done.stderr


def test_shards_merge_in_a_tree_and_a_job_takes_only_the_whole(quantize):
    def merge(name, *files, **options):
        done = quantize("merge", *files, "--output", name, **options)
        return done.stderr if done.returncode else Path(name).read_bytes()

    def refusal(name):
        return quantize("run", "job.yaml", f"--set=calibration.statistics={name}", expect=2).stderr

    use_demo()
    quantize("calibrate", "job.yaml", "--output", "whole")
    a, b, c, d, e, half = calibrate(quantize, "0/4", "1/4", "2/4", "6/8", "7/8", "0/2")
    assert merge("even", c, a) == merge("again", a, c)
    merge("odd", e, b)
    merge("alone", d)
    assert merge("left", a, b) == merge("half", half)
    merge("most", "odd", "even")
    assert merge("all.stats", "alone", "most") == Path("whole").read_bytes()
    assert_same_model_from_file(quantize)

    assert "even: it lacks the shards from 1/4 up to 1/2" in refusal("even")
    assert "from 0/1 up to 1/4" in refusal("odd")
    assert "from 1/2 up to 1/1" in refusal("left")
    assert "from 3/4 up to 7/8" in refusal("most")
    assert "repeats samples" in merge("twice", "most", c, expect=2)


def test_repeated_foreign_and_damaged_shards_are_errors(quantize):
    def refusal(*files):
        done = quantize("merge", *files, "--output", "all.stats", expect=2)
        assert not Path("all.stats").exists()
        return done.stderr

    a, b, c, half = calibrate(quantize, "0/3", "1/3", "2/3", "0/2")
    assert "repeats samples" in refusal(a, b, c, c)
    assert "repeats samples" in refusal(half, b, c)
    assert "not a statistics file" in refusal(a, b, "d.npz")
    Path("cut").write_bytes(Path(c).read_bytes()[:-1])
    assert "cut: it is damaged" in refusal(a, b, "cut")

    calibrate(quantize, "2/3", flags=["--set=calibration.samples=40"])
    assert "another number of samples" in refusal(a, b, c)
    np.savez("d.npz", x=random_rows(50, 8) * 2)
    assert "other data" in refusal(a, b, *calibrate(quantize, "2/3"))
    save_linear("m.onnx", layer_name="other")
    assert "another model" in refusal(a, b, *calibrate(quantize, "2/3"))


def test_what_a_job_on_statistics_can_and_cannot_do(quantize):
    def refusal(*flags):
        return quantize("run", "job.yaml", FROM_FILE, *flags, expect=2).stderr

    quantize("calibrate", "job.yaml", "--output", "all.stats", "--dry-run")
    assert "all.stats: cannot open" in refusal("--dry-run")
    quantize("calibrate", "job.yaml", "--output", "all.stats", "--shard", "0/2")
    assert "only shard 0/2" in refusal()
    quantize("calibrate", "job.yaml", "--output", "all.stats")
    assert "effort: fast" in refusal("--set=effort=standard")
    assert "need samples" in refusal("--set=check.require.sqnr_db=1")
    assert "would overwrite" in refusal("--output=all.stats")
    assert not Path("q.onnx").exists()

    summary = quantize("run", "job.yaml", FROM_FILE).stdout
    assert "UNCHECKED" in summary
    assert "50 samples" in summary
    checked = "--set=check={data: d.npz, require: {sqnr_db: 20}}"
    assert "PASSED" in quantize("run", "job.yaml", FROM_FILE, checked).stdout
    quantize("run", "job.yaml", "--set=calibration.statistics=all.stats", "--set=effort=standard")
    save_linear("m.onnx", layer_name="other")
    assert "another model" in refusal()


@pytest.mark.parametrize("shard", ["2/2", "1/0", "1", "/2", "-1/2", "1/2/3", "0/99999999999"])
def test_a_shard_that_cannot_be_is_bad_usage(quantize, shard):
    done = quantize("calibrate", "job.yaml", f"--shard={shard}", "--output=x", expect=2)
    assert shard in done.stderr


def test_a_stored_file_of_version_1_still_opens(quantize):
    """Never make these files anew: they stand for the ones that users keep."""
    kept = ROOT / "tests/data/statistics-v1"
    quantize("merge", kept / "1of2.stats", kept / "0of2.stats", "--output", "all.stats")
    shutil.copy(kept / "model.onnx", "m.onnx")
    shutil.copy(kept / "samples.npz", "d.npz")
    checked = "--set=check={data: d.npz, require: {sqnr_db: 30}}"
    assert "40 samples" in quantize("run", "job.yaml", FROM_FILE, checked).stdout


def test_the_file_reads_as_the_manual_says(quantize):
    """A second reader, from docs/shards.md alone, with NumPy as the judge of the figures."""
    kept = ROOT / "tests/data/statistics-v1"
    flags = ["--data", kept / "samples.npz", "--shard=0/2", "--output=now.stats"]
    quantize("calibrate", kept / "model.onnx", *flags)
    for path in [kept / "0of2.stats", Path("now.stats")]:
        file = io.BytesIO(path.read_bytes())

        def number(file=file):
            byte = file.read(1)[0]
            return byte if byte < 128 else byte - 128 + (number() << 7)

        def signed():
            folded = number()
            return ~(folded >> 1) if folded & 1 else folded >> 1

        assert (file.read(8), number()) == (b"PTQSTATS", 1)
        file.read(48)
        assert [number() for _ in range(4)][:3] == [40, 0, 2]
        assert file.read(number()) == b"x"
        assert [number() for _ in range(5)] == [1, 2, 1, 4, 0]
        assert (signed(), number(), number()) == (-1, 20, 4)
        rows = np.load(kept / "samples.npz")["x"][:20]
        for column in rows.T:
            assert struct.unpack("<4f", file.read(16))[:2] == (column.min(), column.max())
            for want in [column.sum(dtype=float), (column**2).sum(dtype=float)]:
                total = sum(signed() * 2.0 ** (32 * k - 149) for k in range(9))
                assert total == pytest.approx(want)
        assert struct.unpack("<2f", file.read(8)) == (rows.min(), rows.max())
        edges = np.outer(2.0 ** np.arange(-32, 32), 1 + np.arange(32) / 32).ravel()
        for side in [rows[rows > 0], -rows[rows < 0]]:
            first, counts = number(), [number() for _ in range(number())]
            assert counts == list(np.bincount(np.searchsorted(edges, side, "right") - 1)[first:])


@pytest.mark.parametrize("name", ["branches", "loop", "scan", "streaming"])
def test_subgraphs_and_states_survive_sharding(quantize, name):
    onnx.save(getattr(flow_models, name)(), "m.onnx")
    rows = flow_models.normal(0, 12, 1, flow_models.WIDTH)
    np.savez("d.npz", x=rows, c=np.arange(12) < 4)  # each shard takes one branch alone
    state = ["calibration.state={h_in: h_out}"] if name == "streaming" else []
    shards = calibrate(quantize, "2/3", "1/3", "0/3", flags=[f"--set={each}" for each in state])
    quantize("merge", *shards, "--output", "all.stats")
    assert_same_model_from_file(quantize, *state)
    if state:
        assert "another signature, state" in quantize("run", "job.yaml", FROM_FILE, expect=2).stderr
