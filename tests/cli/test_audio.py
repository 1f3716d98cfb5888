"""WAV and FLAC files, with soundfile, soxr and ONNX Runtime as judges of what the model gets."""

import json
import struct
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import yaml
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper

from networks import session
from sound_models import STREAM, WIDTH, WINDOW, save_detector
from tiny_models import save_graph, tensor


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sound").mkdir()


def record(name, frames, channels=1, rate=8000, seed=0, **form):
    """Saves noise, on which a shift of one frame shows. Gives it as [frames, channels]."""
    path = Path("sound", name)
    path.parent.mkdir(exist_ok=True)
    noise = np.random.default_rng([seed, frames]).uniform(-0.5, 0.5, (frames, channels))
    soundfile.write(path, noise, rate, **form)
    return soundfile.read(path, dtype="float32", always_2d=True)[0]


def windows(sound, length, hop):
    return sliding_window_view(sound, length)[::hop]


def flags(**settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


@pytest.fixture
def fed(quantize):
    """What an input of this shape gets; or with `expect`, the message."""

    def run(shape, kind=TensorProto.FLOAT, expect=0, data="sound", **audio):
        node = helper.make_node("Identity", ["x"], ["y"])
        save_graph("same.onnx", [node], [tensor("x", shape, kind)], [tensor("y", shape, kind)])
        arguments = "same.onnx", "--data", data, "--output=out.npz", *flags(audio=audio)
        done = quantize("infer", *arguments, expect=expect)
        run.warnings = done.stdout + done.stderr
        return done.stderr if expect else np.load("out.npz")["y"]

    return run


def test_every_kind_of_file_reads_as_in_soundfile(fed):
    depths = "PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"
    forms = [("wav", {"subtype": depth}) for depth in depths]
    forms += [("FLAC", {"subtype": depth}) for depth in ("PCM_S8", "PCM_16", "PCM_24")]
    forms += [("WAV", {"format": "WAVEX"}), ("wav", {"format": "RF64"}), ("wav", {"endian": "BIG"})]
    want = [
        record(f"{n:02}.{extension}", 5000, channels=1 + n % 6, seed=n, **form).mean(1)
        for n, (extension, form) in enumerate(forms)
    ]
    np.testing.assert_allclose(fed(["batch", "frames"], rate=8000), want, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("own", "rate"), [(44100, 16000), (8000, 16000), (1000, 48000)])
def test_resampling_is_soxrs(fed, own, rate):
    sound = record("a.flac", 9001, channels=2, rate=own)
    got = fed([1, "frames"], rate=rate)[0]
    np.testing.assert_allclose(got, soxr.resample(sound.mean(1), own, rate), rtol=0, atol=2e-6)
    got = fed([1, "frames", 2], rate=rate)[0]
    np.testing.assert_allclose(got, soxr.resample(sound, own, rate), rtol=0, atol=2e-6)


def test_windows_follow_the_length_and_the_hop(fed):
    random = np.random.default_rng(0)
    for _ in range(8):
        length, hop = random.integers(3, 400, 2).tolist()
        sizes = [length - 1, length, length + hop - 1, length + hop, int(random.integers(1, 9000))]
        sounds = [record(f"{n}.wav", size)[:, 0] for n, size in enumerate(sizes)]
        padded = [np.pad(sound, (0, max(length - len(sound), 0))) for sound in sounds]
        want = np.concatenate([windows(sound, length, hop) for sound in padded])
        np.testing.assert_array_equal(fed(["batch", "frames"], length=length, hop=hop), want)


@pytest.mark.parametrize(
    ("shape", "arrange"),
    [
        ([10], lambda rows: rows.mean(2)),
        ([10, 1], lambda rows: rows.mean(2, keepdims=True)),
        ([3, 10], lambda rows: rows.mean(2)),
        (["batch", "channels", 10], lambda rows: rows.mean(2)[:, None]),
        ([1, 10, 2], lambda rows: rows),
        ([2, 2, 10], lambda rows: rows.transpose(0, 2, 1)),
    ],
)
def test_each_layout_of_a_waveform(fed, shape, arrange):
    rows = np.concatenate([record("a.wav", 40, 2), record("b.wav", 20, 2)]).reshape(6, 10, 2)
    np.testing.assert_array_equal(fed(shape), arrange(rows))


def test_a_stereo_model_gets_a_mono_file_twice(fed):
    sound = record("a.wav", 10)[:, 0]
    np.testing.assert_array_equal(fed([1, 2, 10]), [[sound, sound]])


def test_int16_gets_the_files_own_numbers(fed):
    numbers = np.int16([-32768, -1, 0, 1, 32767])
    with wave.open("sound/a.wav", "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(numbers.tobytes())
    soundfile.write("sound/b.wav", [-2, -1, 0, 1, 2.0], 8000, "FLOAT")
    want = [numbers, [-32768, -32768, 0, 32767, 32767]]
    np.testing.assert_array_equal(fed([1, 5], TensorProto.INT16), want)


def test_normalizing_comes_before_padding(fed):
    sound = record("a.wav", 90)[:, 0]
    want = np.pad((sound - sound.mean()) / np.sqrt(sound.var() + 1e-7), (0, 10))
    np.testing.assert_allclose(fed([1, 100], normalize=True)[0], want, rtol=0, atol=1e-6)


def change(name, edit):
    path = Path("sound", name)
    path.write_bytes(edit(path.read_bytes()))


def test_files_from_pipes_and_taggers(fed):
    want = [
        record(name, 5000, seed=n)[:, 0] for n, name in enumerate(["a.wav", "b.flac", "c.flac"])
    ]
    change("a.wav", lambda wav: wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:])
    change("b.flac", lambda flac: flac[:22] + bytes(20) + flac[42:])  # no length or checksum
    change("c.flac", lambda flac: b"ID3\4\0\0\0\0\1\2" + bytes(130) + flac)
    np.testing.assert_array_equal(fed([1, "frames"]), want)


@pytest.mark.parametrize(
    ("name", "edit", "words"),
    [
        ("a.wav", lambda wav: wav[:5000], "truncated"),
        ("a.wav", lambda wav: wav[:30], "truncated"),
        ("a.flac", lambda flac: flac[:-3000], "truncated"),
        ("a.flac", lambda flac: flac[:3000] + bytes(9) + flac[3009:], "damaged"),
        ("a.wav", lambda wav: wav[:40] + bytes(4), "holds no sound"),
        ("a.wav", lambda _: b"", "not a WAV or FLAC"),
        ("a.flac", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "not a WAV or FLAC"),
        ("a.wav", lambda wav: wav[:24] + struct.pack("<I", 7) + wav[28:], "7 Hz"),
        ("a.flac", lambda flac: flac[:22] + b"\x7f" + flac[23:], "more than 1073741824 frames"),
    ],
)
def test_a_bad_file_gets_one_error(fed, name, edit, words):
    record("0.wav", 100)
    record(name, 9000)
    change(name, edit)
    (message,) = fed([1, 100], rate=16000, expect=2).splitlines()
    assert f"sound/{name}: " in message
    assert words in message


def test_nan_is_named_by_its_time(fed):
    soundfile.write("sound/a.wav", np.where(np.arange(16000) == 12000, np.nan, 0), 8000, "FLOAT")
    assert "a.wav: it has NaN or infinity at 1.500 s" in fed([1, 100], expect=2)


@pytest.mark.parametrize(
    ("shape", "audio", "words"),
    [
        ([1, 80, 3000], {}, "spectrogram"),
        ([1, 100], {"length": 50}, "audio.length is 50"),
        ([1, "frames"], {"hop": 50}, "set audio.length"),
        ([4, "frames"], {}, "set audio.length"),
        ([4, 100], {}, "2 of the 4 windows"),
    ],
)
def test_settings_that_do_not_fit_the_model(fed, shape, audio, words):
    record("a.wav", 200)
    assert words in fed(shape, expect=2, **audio)


def test_a_rate_that_is_not_given_is_told_and_must_be_one(fed):
    record("a.wav", 100, rate=44100)
    fed([1, 10])
    assert "its own 44100 Hz" in fed.warnings
    record("b.wav", 100)
    assert "set audio.rate" in fed([1, 10], expect=2)


def test_other_files_in_the_folder(fed):
    want = [record(name, 10, seed=n)[:, 0] for n, name in enumerate(["a.wav", "b/c.flac"])]
    for name in "transcripts.txt", "cover.jpg", "._a.wav":
        Path("sound", name).write_text("no sound")
    np.testing.assert_array_equal(fed([1, 10]), want)
    assert "skipped" not in fed.warnings
    Path("sound/song.mp3").write_text("")
    np.save("sound/arrays.npy", np.ones((1, 10)))
    np.testing.assert_array_equal(fed([1, 10]), np.ones((1, 10)))
    np.testing.assert_array_equal(fed([1, 10], rate=8000), want)
    assert "skipped sound/song.mp3" in fed.warnings
    assert "only WAV and FLAC" in fed([1, 10], data="sound/song.mp3", expect=2)


@pytest.fixture
def speech():
    """Saves the detector and three files. Gives the windows of each."""
    save_detector("vad.onnx")
    sounds = [record(f"{n}.wav", size)[:, 0] for n, size in enumerate([3000, 130, 2500])]
    return [windows(sound, WINDOW, 100) for sound in sounds]


AUDIO = {"rate": 8000, "hop": 100}


def test_each_file_starts_from_a_state_of_zeros(quantize, speech):
    model, want = session("vad.onnx"), []
    for rows in speech:
        state = np.zeros((1, WIDTH), np.float32)
        for row in rows:
            score, state = model.run(None, {"input": [row], "sr": np.array(8000), "state": state})
            want.append(score[0])
    settings = "--data=sound", *flags(calibration=STREAM, audio=AUDIO)
    quantize("infer", "vad.onnx", "--output=out.npz", *settings)
    np.testing.assert_allclose(np.load("out.npz")["output"], want, rtol=0, atol=1e-5)
    quantize("bench", "vad.onnx", *settings)


def made(quantize, model, data, **settings):
    """The bytes of a job's output, and its figures."""
    files = f"--data={data}", "--output=q.onnx", "--set=report.json=report.json"
    quantize("run", model, *files, *flags(**settings))
    outputs = json.loads(Path("report.json").read_text())["outputs"]
    return Path("q.onnx").read_bytes(), [output["sqnr_db"] for output in outputs]


def save_arrays(files, rate):
    Path("arrays").mkdir()
    for n, rows in enumerate(files):
        np.savez(f"arrays/{n:02}.npz", input=rows, sr=np.array(rate))


def test_sound_gives_the_bytes_of_the_equal_arrays(quantize, speech):
    save_arrays(speech, 8000)
    got = made(quantize, "vad.onnx", "sound", calibration=STREAM, audio=AUDIO)
    joined = {"state": STREAM["state"]}
    assert got == made(quantize, "vad.onnx", "arrays", calibration=joined | {"stream_per_file": 1})
    assert got[0] != made(quantize, "vad.onnx", "arrays", calibration=joined)[0]


@pytest.mark.parametrize("name", ["silero_vad.onnx", "silero_vad_op18.onnx"])
def test_silero_gives_the_bytes_of_the_equal_arrays(quantize, shared, name):
    model, files = shared / "data/onnx" / name, []
    for path in sorted(shared.glob("data/speech/*.wav")):
        with wave.open(str(path)) as file:
            files.append(windows(np.frombuffer(file.readframes(-1), "<i2") / 32768, 576, 512))
    save_arrays(files, 16000)
    state = {"state": {"state": "stateN"}}
    assert made(
        quantize,
        model,
        shared / "data/speech",
        calibration=state | {"constants": {"sr": 16000}},
        audio={"rate": 16000, "length": 576, "hop": 512},
    ) == made(quantize, model, "arrays", calibration=state | {"stream_per_file": True})


@pytest.mark.usefixtures("speech")
def test_shards_of_sound_merge_to_the_whole(quantize):
    job = "calibrate", "vad.onnx", "--data=sound", *flags(calibration=STREAM, audio=AUDIO)
    quantize(*job, "--output=whole.stats")
    for shard in range(3):
        quantize(*job, f"--shard={shard}/3", f"--output={shard}.stats")
    quantize("merge", "0.stats", "1.stats", "2.stats", "--output=merged.stats")
    assert Path("merged.stats").read_bytes() == Path("whole.stats").read_bytes()


@pytest.mark.usefixtures("speech")
def test_jobs_that_are_refused(quantize):
    def refusal(output="q.onnx", model="vad.onnx", calibration=STREAM, audio=AUDIO):
        settings = flags(calibration=calibration, audio=audio)
        return quantize(
            "run", model, "--data=sound", "--output", output, *settings, expect=2
        ).stderr

    assert "would overwrite" in refusal(output="sound/1.wav")
    assert "calibration.state or calibration.constants" in refusal(calibration={})
    save_detector("open.onnx", "frames")
    assert "set audio.length" in refusal(model="open.onnx", audio={})
    soundfile.write("sound/3.wav", np.where(np.arange(999) == 850, 1e30, 0), 8000, "FLOAT")
    assert "sound/3.wav, 0.100 s to 0.116 s" in refusal()


@pytest.mark.usefixtures("speech")
def test_the_starter_config_suggests_the_state(quantize):
    config = quantize("init", "vad.onnx").stdout
    assert "state" not in yaml.safe_load(config)["calibration"]
    config = config.replace('"calibration.npz"', "sound").replace("# state:", "state:")
    config = config.replace("# length:", "length:")
    settings = yaml.safe_load(config)
    assert settings["audio"] == {"rate": 16000, "length": WINDOW}
    assert settings["calibration"] == {"data": "sound"} | STREAM | {"constants": {"sr": 16000}}
    Path("job.yaml").write_text(config)
    quantize("run", "job.yaml")


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("onnx/silero_vad.onnx", {"state": "stateN"}),
        ("tflite/dtln_stage1.tflite", {"input_3": "Identity_1"}),
        (
            "onnx/gtcrn_stream.onnx",
            {f"{n}_cache": f"{n}_cache_out" for n in ("conv", "tra", "inter")},
        ),
    ],
)
def test_the_states_of_real_models_are_suggested(quantize, shared, name, state):
    config = quantize("init", shared / "data" / name).stdout.replace("# state:", "state:")
    assert yaml.safe_load(config)["calibration"]["state"] == state


@pytest.mark.parametrize("labels", ["subfolders", "labels.csv"])
def test_each_window_has_its_files_label(quantize, labels):
    """The model takes a positive signal for class 1, and one of the 22 windows is mislabelled."""
    weights = np.float32([[-1, 1]] * 16)
    nodes = [
        helper.make_node(
            "Constant", [], ["w"], value=helper.make_tensor("w", 1, [16, 2], weights.flat)
        ),
        helper.make_node("MatMul", ["x", "w"], ["logits"]),
    ]
    save_graph("m.onnx", nodes, [tensor("x", [1, 16])], [tensor("logits", [1, 2])])
    files = {"no/a.wav": (-1, 10), "no/b.wav": (1, 1), "yes/c.wav": (1, 11)}
    for name, (sign, count) in files.items():
        soundfile.write(f"sound/{name}", sign * abs(record(name, 16 * count)), 8000)
    Path("labels.csv").write_text("file,label\nc,1\nb.wav,0\nno/a.wav,0\n")
    made(quantize, "m.onnx", "sound", check={"data": "sound", "labels": labels})
    assert json.loads(Path("report.json").read_text())["accuracy"]["float"] == pytest.approx(
        21 / 22
    )


def test_a_few_samples_come_from_all_the_subfolders(quantize):
    save_detector("vad.onnx")
    rows = [record(f"{n // 4}/{n}.wav", WINDOW, seed=n).T for n in range(8)]
    save_arrays(rows[::2], 8000)
    apart = {"state": STREAM["state"], "stream_per_file": True}
    assert made(quantize, "vad.onnx", "sound", calibration=STREAM | {"samples": 4}) == made(
        quantize, "vad.onnx", "arrays", calibration=apart
    )
