"""The cache: the same files as without it, and never a stale one."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from processes import on_a_terminal
from tiny_models import random_rows, save_linear
from tiny_transformers import sentences, transformer

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("PTQ_BINARY", ROOT / "build/quantize")).resolve()
JOB = """
model: m.onnx
output: out/q.onnx
weights: {type: int8}
calibration: {data: d.npz}
report: {json: out/report.json}
"""


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_linear("m.onnx")
    np.savez("d.npz", x=random_rows(40, 8))
    Path("job.yaml").write_text(JOB)


def entries(folder="cache"):
    return sorted(Path(folder).glob("*.ptq-entry"))


@pytest.fixture
def run():
    """Runs the job afresh through the cache, checks that it gives the files that it gives without,
    and says what it could reuse."""

    def results(*flags, **options):
        shutil.rmtree("out", ignore_errors=True)
        shown = on_a_terminal("run", "job.yaml", *flags, **options)
        assert "not kept" not in shown
        files = {path.name: path.read_bytes() for path in Path("out").iterdir()}
        report = json.loads(files.pop("report.json"))
        del report["seconds"], report["latency"]
        return report.pop("cached"), len(re.findall(r"calibrating \S+ 0/", shown)), (files, report)

    def compare(*settings, **options):
        flags = [f"--set={setting}" for setting in settings]
        cached, passes, files = results(*flags, "--cache=cache", **options)
        plain_cached, plain_passes, plain_files = results(*flags, **options)
        assert files == plain_files
        assert not plain_cached
        return "result" if cached else "statistics" if passes < plain_passes else "nothing"

    return compare


def test_a_repeated_batch_is_cached_beside_its_outputs_and_a_single_job_never(quantize):
    home = {"HOME": "home", "XDG_CACHE_HOME": "home"}
    Path("other.yaml").write_text(JOB.replace("out/", "out/other-") + "effort: fast")
    quantize("run", "job.yaml", "other.yaml", "--no-cache", env=home)
    quantize("run", "job.yaml", "other.yaml", "--dry-run", env=home)
    quantize("run", "job.yaml", env=home)
    assert not Path("out/.ptq-cache").exists()
    assert " cached " not in quantize("run", "job.yaml", "other.yaml", env=home).stdout
    assert quantize("run", ".", "--junit=junit.xml", env=home).stdout.count(" cached ") == 2
    assert Path("junit.xml").exists()
    assert "Cache" not in quantize("run", "job.yaml", env=home).stdout
    assert not Path("home").exists()

    times = [entry.stat().st_mtime_ns for entry in entries("out/.ptq-cache")]
    quantize("run", ".", "--dry-run")
    assert times == [entry.stat().st_mtime_ns for entry in entries("out/.ptq-cache")]


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_a_changed_scheme_reuses_the_statistics(run, effort):
    onnx.save(transformer(), "m.onnx")
    np.savez("d.npz", **sentences(1, 32))
    Path("job.yaml").write_text(f"{JOB}effort: {effort}")
    assert run("activations.type=float") == "nothing"
    assert run() == "statistics"
    assert run() == "result"
    assert run("weights.type=int4", "calibration.method=mse") == "statistics"
    assert run("effort=standard" if effort == "fast" else "effort=fast") == "nothing"


def test_every_input_counts_by_its_content(run):
    assert run() == "nothing"
    shutil.copy("m.onnx", "copy.onnx")
    shutil.copy("d.npz", "copy.npz")
    assert run("model=copy.onnx", "calibration.data=copy.npz") == "result"

    before = os.stat("d.npz")
    np.savez("d.npz", x=random_rows(40, 8) * 2)
    os.utime("d.npz", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run() == "nothing"
    save_linear("m.onnx", layer_name="fd")
    assert run() == "nothing"
    assert run("calibration.samples=39") == "nothing"

    labels = (random_rows(40, 8) @ save_linear("weights.onnx")).argmax(1)
    for first in 0, 1:
        np.savetxt("labels.csv", [first, *labels[1:]], "%d")
        assert run("check={data: d.npz, labels: labels.csv}") == "statistics"
    Path("folder").mkdir()
    for name in ["a.npy", "b.npy"]:
        np.save(f"folder/{name}", random_rows(4, 8))
        assert run("calibration.data=folder") == "nothing"
    for types in ["{type: int4}", "{granularity: tensor}"]:
        assert run(f"rules=[{{match: {{op: MatMul}}, weights: {types}}}]") == "statistics"


def test_external_data_counts(run):
    model = transformer()
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights")
    np.savez("d.npz", **sentences(1, 4))
    assert [run(), run()] == ["nothing", "result"]
    weights = np.fromfile("weights", np.float32)
    (weights * 0.5).tofile("weights")
    assert run() == "nothing"


def test_a_report_that_names_a_place_is_not_reused_for_another(run):
    rule = "rules: [{match: {op: MatMul}, weights: {type: float}, activations: {type: float}}]"
    Path("job.yaml").write_text(f"{JOB}{rule}")
    assert [run(), run()] == ["nothing", "result"]
    Path("job.yaml").write_text(f"{JOB}\n\n{rule}")
    assert run() == "statistics"


def test_a_miss_is_cached_as_a_miss(run):
    assert [run("check.require.sqnr_db=90", expect=1) for _ in "12"] == ["nothing", "result"]
    assert os.listdir("out").count("q.rejected.onnx") == 1


def test_a_cached_miss_spares_the_external_data(quantize):
    weights = Path("q.rejected.onnx")
    onnx.save(transformer(), "m.onnx", save_as_external_data=True, location=weights.name)
    np.savez("d.npz", **sentences(1, 4))
    before = weights.read_bytes()
    missing = "run", "job.yaml", "--set=check.require.sqnr_db=90", "--cache=cache"
    quantize(*missing, expect=1)
    refusal = quantize(*missing, "--output=q.onnx", expect=2).stderr
    assert "would overwrite the model's external data" in refusal
    assert weights.read_bytes() == before


def test_another_instruction_set_or_build_starts_afresh(run):
    assert run(env={"PTQ_ISA": "scalar"}) == "nothing"
    if "avx2" in Path("/proc/cpuinfo").read_text():
        assert run(env={"PTQ_ISA": "avx2"}) == "nothing"
    run()
    for wording, cached in [(b"out of memory", True), (b"out of MEMORY", False)]:
        Path("other").write_bytes(BINARY.read_bytes().replace(b"out of memory", wording))
        Path("other").chmod(0o755)
        subprocess.run(["./other", "run", "job.yaml", "--cache=cache", "--quiet"], check=True)
        assert json.loads(Path("out/report.json").read_text())["cached"] == cached


def test_a_damaged_entry_is_computed_again(run):
    run()
    sound = [entry.read_bytes() for entry in entries()]
    assert len(sound) == 2
    for damage in [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:20] + bytes([data[20] ^ 1]) + data[21:],
        lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
        lambda data: sound[1 - sound.index(data)],
    ]:
        for entry, data in zip(entries(), sound, strict=True):
            entry.write_bytes(damage(data))
        assert run() == "nothing"
    assert run() == "result"


def test_a_job_that_was_stopped_goes_on_from_its_statistics(quantize, run):
    Path("out/q.onnx").mkdir(parents=True)
    quantize("run", "job.yaml", "--cache=cache", expect=2)
    assert run() == "statistics"


def test_jobs_share_a_cache_at_the_same_time(quantize):
    def work(index):
        flags = [f"--output={index}/q.onnx", "--set=report=null", "--cache=cache"]
        assert "warning" not in quantize("run", "job.yaml", *flags).stderr
        return Path(f"{index}/q.onnx").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(work, range(16)))) == 1
    assert len(os.listdir("cache")) == len(entries()) + 1 == 3


def test_the_entries_used_longest_ago_go_first_and_other_files_stay(quantize, run):
    run()
    ours = entries()
    for index, name in enumerate(["old.ptq-entry", "newer.ptq-entry", "notes.txt"]):
        Path("cache", name).write_bytes(bytes(600_000))
        os.utime(Path("cache", name), (index, index))
    abandoned = Path("cache/.ptq-abcdef")
    abandoned.mkdir()
    (abandoned / "half.ptq-entry").touch()
    (abandoned / ".ptq-lock").touch()
    quantize("run", "job.yaml", "--cache=cache", "--cache-mib=1", "--set=weights.type=int4")
    assert set(ours) | {Path("cache/newer.ptq-entry")} < set(entries())
    assert sum(entry.stat().st_size for entry in entries()) <= 1 << 20
    assert Path("cache/notes.txt").exists()
    assert not abandoned.exists()


def test_a_cache_that_cannot_be_written_costs_a_warning(quantize):
    Path("other.yaml").write_text(JOB.replace("out/", "out/other-"))
    done = quantize("run", "job.yaml", "other.yaml", "--cache=d.npz/cache")
    assert "warning: job.yaml is not kept in the cache d.npz/cache" in done.stderr
