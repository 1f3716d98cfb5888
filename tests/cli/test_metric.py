"""--metric, with ONNX Runtime as the judge of what the command is given."""

import json
import os
import random
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest
import soundfile
from onnx import helper

from networks import Network, session
from processes import BINARY, ROOT, default_signals
from sound_models import STREAM, WIDTH, WINDOW, save_detector
from tiny_models import random_rows, save_graph, save_linear, tensor


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    Path("tmp").mkdir()
    save_linear("m.onnx")
    np.save("d.npy", random_rows(40, 8))
    yield
    assert not os.listdir("tmp")


def shell(script):
    """A metric that starts quickly. Its file is $1."""
    return shlex.join(["sh", "-c", script, "metric"])


def answering(of_float, of_quantized):
    """It also keeps its files as given/0.npz, given/1.npz and so on."""
    return shell(
        'mkdir -p given; cp "$1" given/$(ls given | wc -l).npz; '
        f'case "$1" in */float.npz) echo {of_float};; *) echo {of_quantized};; esac'
    )


def given():
    return [dict(np.load(f"given/{n}.npz")) for n in range(len(os.listdir("given")))]


@pytest.fixture
def job(quantize):
    """Gives the JSON report, with what the command printed."""

    def run(metric, *flags, command="run", model="m.onnx", data="d.npy", expect=0, **settings):
        config = {"model": model, "output": "q.onnx", "effort": "fast"} | settings
        config["calibration"] = {"data": data} | settings.get("calibration", {})
        config["check"] = {"data": data} | settings.get("check", {})
        config["report"] = {"json": "r.json", "markdown": "r.md", "junit": "r.xml"}
        Path("job.yaml").write_text(json.dumps(config))
        flags += ("--metric", metric) if metric else ()
        done = quantize(command, "job.yaml", *flags, expect=expect)
        report = json.loads(Path("r.json").read_text()) if Path("r.json").exists() else {}
        return report | {"stdout": done.stdout, "stderr": done.stderr}

    return run


@pytest.mark.parametrize("command", ["run", "check"])
def test_the_command_gets_each_models_outputs(job, command):
    job(None)
    report = job(answering(0.75, 0.5), command=command)
    for arrays, model in zip(given(), ["m.onnx", "q.onnx"], strict=True):
        want = session(model).run(None, {"x": np.load("d.npy")})[0]
        np.testing.assert_allclose(arrays.pop("y"), want, rtol=0, atol=1e-5)
        assert {name: array.tolist() for name, array in arrays.items()} == {
            "y.shape": [[1, 4]] * 40,
            "sample.index": list(range(40)),
            "sample.file": ["d.npy"] * 40,
            "sample.name": [f"d.npy, row {row}" for row in range(40)],
        }
    assert report["metric"] == {"better": "higher", "float": 0.75, "quantized": 0.5, "drop": 0.25}
    for text in report["stdout"], Path("r.md").read_text(), Path("r.xml").read_text():
        assert "0.75 in float, 0.5 quantized; the drop is 0.25" in text
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    jsonschema.validate(json.loads(Path("r.json").read_text()), schema)


def test_calibration_samples_are_told_by_their_index(job):
    job(answering(1, 1), check={"data": None}, effort="standard")
    arrays = given()[0]
    assert 0 < len(arrays["y"]) < 40
    want = session("m.onnx").run(None, {"x": np.load("d.npy")[arrays["sample.index"]]})[0]
    np.testing.assert_allclose(arrays["y"], want, rtol=0, atol=1e-5)


def test_an_integer_interface_is_decoded(job):
    job(answering(1, 1), interface="integer")
    before, after = (arrays["y"] for arrays in given())
    assert after.dtype == np.float32
    assert 0 < abs(after - before).max() < 0.3


@pytest.mark.parametrize(
    ("better", "of_quantized", "status"),
    [
        ("higher", 0.89, 0),
        ("higher", 0.88, 1),
        ("higher", 7, 0),
        ("lower", 0.92, 1),
        ("lower", 0, 0),
    ],
)
def test_the_drop_is_a_requirement(job, better, of_quantized, status):
    check = {"metric_better": better, "require": {"metric_drop": 0.01}}
    report = job(answering(0.9, of_quantized), check=check, expect=status)
    (requirement,) = report["requirements"]
    assert (requirement["key"], requirement["met"]) == ("metric_drop", not status)
    assert abs(requirement["measured"]) == pytest.approx(abs(0.9 - of_quantized))
    assert Path("q.onnx").exists() != status


def test_jobs_that_are_refused(job):
    required = {"require": {"metric_drop": 0.01}}
    assert "needs a metric" in job(None, check=required, expect=2)["error"]
    assert (
        "needs samples" in job("true", data=None, activations={"type": "float"}, expect=2)["error"]
    )
    assert "unknown key" in job(None, check={"metric": "touch started"}, expect=2)["error"]
    for command in "sh -c 'echo 1", " ":
        assert "every quote closed" in job(command, expect=2)["stderr"]
    job("touch started", "--dry-run", check=required)
    assert not Path("started").exists()


@pytest.mark.parametrize("half", [False, True])
def test_the_search_obeys_the_metric(job, half):
    """A half-precision model is read again for each try."""
    net = Network(32)
    hidden = net("Relu", net("MatMul", "x", net.normal(32, 32), name="first"))
    hidden = net("Relu", net("MatMul", hidden, net.normal(32, 32), name="second"))
    net("MatMul", hidden, net.normal(32, 8), name="third")
    net.save("m.onnx")
    if half:
        model = onnx.load("m.onnx")
        for weights in model.graph.initializer:
            values = onnx.numpy_helper.to_array(weights).astype(np.float16)
            weights.CopyFrom(onnx.numpy_helper.from_array(values, weights.name))
        del model.graph.value_info[:]
        for port in *model.graph.input, *model.graph.output:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
        onnx.save(model, "m.onnx")
    np.save("d.npy", net.samples(32))
    Path("error.py").write_text(
        "import shutil, sys, numpy as np\n"
        "if sys.argv[1].endswith('float.npz'):\n"
        "    open('want.npz', 'x').close()\n"
        "    shutil.copy(sys.argv[1], 'want.npz')\n"
        "want, got = (next(iter(np.load(f).values())) for f in ('want.npz', sys.argv[1]))\n"
        "print(-abs(want.astype(float) - got).mean())\n"
    )
    metric = shlex.join([sys.executable, "error.py"])
    allowed = 0.8 * job(metric)["metric"]["drop"]
    Path("want.npz").unlink()
    report = job(metric, check={"require": {"metric_drop": allowed}, "on_miss": "search"})
    assert report["rules"]
    assert 0 < report["metric"]["drop"] <= allowed


def test_a_stream_runs_on_its_own_state(job):
    save_detector("vad.onnx")
    Path("sound").mkdir()
    sound = np.random.default_rng(0).uniform(-1, 1, (2, 30, WINDOW)).astype(np.float32)
    names = [b"sound/a, \xc3\xa9.wav", b"sound/b\xff.wav"]
    for name, rows in zip(names, sound, strict=True):
        soundfile.write(name, rows.ravel(), 8000, "FLOAT", format="WAV")
    job(answering(1, 1), model="vad.onnx", data="sound", calibration=STREAM)
    for arrays, path in zip(given(), ["vad.onnx", "q.onnx"], strict=True):
        model, want = session(path), []
        for rows in sound:
            state = np.zeros((1, WIDTH), np.float32)
            for row in rows:
                feed = {"input": [row], "sr": np.array(8000), "state": state}
                score, state = model.run(None, feed)
                want.append(score[0])
        assert np.mean(abs(arrays["output"] - want) < 1e-5) > 0.9
        assert [*map(os.fsencode, arrays["sample.file"][::30])] == names


def test_outputs_of_several_shapes_are_padded(job):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        helper.make_node("ArgMax", ["y"], ["best"], axis=2, keepdims=0),
        helper.make_node("Squeeze", ["y", "first"], ["rows"]),
        helper.make_node("ReduceMax", ["y"], ["top"], keepdims=0),
    ]
    outputs = [tensor("y", [1, "n", 4]), tensor("best", [1, "n"], onnx.TensorProto.INT64)]
    outputs += [tensor("rows", ["n", 4]), tensor("top", [])]
    constants = {"w": random_rows(8, 4), "first": np.int64([0])}
    save_graph("m.onnx", nodes, [tensor("x", [1, "n", 8])], outputs, constants)
    Path("data").mkdir()
    lengths, want = [3, 7, 1], np.zeros((3, 7, 4), np.float32)
    for n, length in enumerate(lengths):
        np.save(f"data/{n}.npy", random_rows(1, length, 8) + n)
        want[n, :length] = np.load(f"data/{n}.npy")[0] @ constants["w"]
    job(answering(1, 1), data="data")
    got, rows = given()[0], [want[n, :length] for n, length in enumerate(lengths)]
    np.testing.assert_allclose(got["y"], want, rtol=0, atol=1e-5)
    np.testing.assert_allclose(got["rows"], np.concatenate(rows), rtol=0, atol=1e-5)
    np.testing.assert_allclose(got["top"], [part.max() for part in rows], rtol=0, atol=1e-5)
    assert got["best"].dtype == np.int64
    assert got["best"].tolist() == want.argmax(2).tolist()
    assert got["y.shape"].tolist() == [[1, length, 4] for length in lengths]
    assert got["rows.shape"][:, 0].tolist() == lengths


def test_the_cache_keeps_no_result_with_a_metric(job):
    """The command stays the same, and what it computes does not."""
    assert job(None, "--cache=cache")["metric"] is None
    for value in 1, 2:
        Path("value").write_text(str(value))
        report = job(shell("cat value"), "--cache=cache")
        assert (report["cached"], report["metric"]["quantized"]) == (False, value)
    report = job(None, "--cache=cache")
    assert (report["cached"], report["metric"]) == (True, None)


def test_each_job_of_a_batch_is_scored(quantize):
    Path("job.yaml").write_text(
        "{model: m.onnx, output: '{effort}.onnx', calibration: {data: d.npy}, "
        "matrix: {effort: [fast, standard]}}"
    )
    done = quantize("run", "job.yaml", "--markdown=r.md", "--metric", answering(3, 2))
    assert done.stdout.count("metric 3 -> 2") == 2
    assert Path("r.md").read_text().count("3 in float, 2 quantized") == 2


@pytest.mark.parametrize(
    "script",
    [
        r"printf 'loading\n10%%\r  -2.5e0 \r\n\n  \n'",
        "head -c 1000000 /dev/zero >&2; head -c 1000000 /dev/zero; echo; printf -- -2.5",
        "cat; echo -2.5",
        "sleep 1 & echo -2.5",
    ],
)
def test_the_number_is_the_last_line(job, script):
    report = job(shell(script))
    assert (report["metric"]["float"], report["stderr"]) == (-2.5, "")


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("./missing", "float model: cannot run './missing': No such file"),
        ("./d.npy", "cannot run './d.npy': Permission denied"),
        ("true", "'true' printed nothing"),
        (shell("echo WER: 0.1"), "printed 'WER: 0.1', which is no number"),
        (shell("echo 0,5"), "printed '0,5'"),
        (shell("echo 12%"), "printed '12%'"),
        (shell("echo 1; printf 'a\\nb\\033\\n' >&2; exit 3"), "ended with status 3 (b\\x1b)"),
        (shell("kill -9 $$"), "killed by signal 9"),
        (answering(1, "nan"), "the metric of the quantized model: it gave NaN"),
    ],
)
def test_a_bad_command_gets_one_error(job, metric, words):
    report = job(metric, expect=2)
    (message,) = report["stderr"].splitlines()
    assert words in message
    assert report["error"] in message
    assert not Path("q.onnx").exists()


def test_verbose_shows_the_commands_errors(job):
    assert job(shell("echo why >&2; echo 1"), "--verbose")["stderr"] == "why\nwhy\n"


def test_words_are_split_as_by_a_shell_and_never_expanded(job):
    generator, words = random.Random(0), []
    for _ in range(60):
        parts = [
            "a",
            "$HOME",
            "*",
            "~",
            ";",
            "\\ ",
            "\\'",
            "''",
            "'\\ \"'",
            '"\\" \'\\a\\\\"',
            "\t",
        ]
        words.append("".join(generator.choices(parts, k=4)))
    line = " ".join(words)
    job(shell('printf "%s\\0" "$@" > words; echo 1') + " " + line)
    assert Path("words").read_text().split("\0")[:-2] == shlex.split(line)


def test_a_signal_stops_the_command_too():
    metric = shell("echo $$ > started; exec sleep 600")
    os.mkfifo("started")
    command = BINARY, "run", "m.onnx", "--data=d.npy", "--output=q.onnx", "--metric", metric
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=default_signals) as process:
        scorer = int(Path("started").read_text())
        process.terminate()
        assert b"cancelled" in process.stderr.read()
    assert process.returncode == -signal.SIGTERM
    assert not Path(f"/proc/{scorer}").exists()


def test_the_example_counts_word_errors(job):
    """The model passes on what its samples spell. Padding, at index 0, would add an A."""
    letters = ["A", "<pad>", "|", "B"]
    save_graph(
        "m.onnx",
        [helper.make_node("MatMul", ["x", "w"], ["logits"])],
        *([tensor(name, [1, "steps", 4])] for name in ("x", "logits")),
        {"w": np.eye(4, dtype=np.float32)},
    )
    Path("data").mkdir()
    np.save("data/a.npy", np.eye(4)[None, [0, 0, 3, 1, 3, 2, 3, 2, 1, 0]])  # abb b a
    np.save("data/b.npy", np.eye(4)[None, [3, 3]])  # b
    Path("vocab.json").write_text(json.dumps({letter: n for n, letter in enumerate(letters)}))
    Path("said.tsv").write_text("file\ttext\nb.npy\tb ab\na.npy\tABB a\n")
    script = ROOT / "examples/word_error_rate/wer.py"
    report = job(shlex.join([sys.executable, str(script), "vocab.json", "said.tsv"]), data="data")
    assert report["metric"]["float"] == report["metric"]["quantized"] == 2 / 4
