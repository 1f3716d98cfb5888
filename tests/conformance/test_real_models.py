"""Other people's models, as they were published, through `quantize run` with default settings.

With -s, each prints its figures.
"""

import json
import os
import shutil
from functools import partial

import numpy as np
import pytest

import real_samples as make
from networks import session
from stock_runtimes import stock_sqnr

CHECKED_EVERY = 4
onnx_images = partial(make.images, channels_first=True)


def half_photographs(*arguments):
    mean = (104, 117, 123)
    maker = onnx_images(make.photographs, "data_0", (224, 224), mean, bgr=True)
    return {name: rows.astype(np.float16) for name, rows in maker(*arguments).items()}


SMALL = {
    "onnx/gpt2_tiny_random.onnx": make.prompts,
    "onnx/gtcrn_stream.onnx": make.complex_frames,
    "onnx/magika_v3_3.onnx": make.file_ends,
    "onnx/mnist_cntk.onnx": onnx_images(make.digits, "Input3", (28, 28), 0, 255),
    "onnx/mnist_external/mnist.onnx": onnx_images(make.digits, "input", (28, 28), 33.33, 78.57),
    "onnx/ppocr_cls.onnx": onnx_images(make.turned_lines, "x", (192, 48), 127.5, 127.5, bgr=True),
    "onnx/silero_vad.onnx": make.voice_frames,
    "onnx/silero_vad_op18.onnx": make.voice_frames,
    "tflite/ad_autoencoder_float.tflite": make.stored("input_1", "ad/normal_clip.npz", "features"),
    "tflite/blazeface_short_fp16.tflite": make.images(
        make.portraits, "input", (128, 128), 127.5, 127.5
    ),
    "tflite/dtln_stage1.tflite": make.magnitudes,
    "tflite/ic_resnet8_float.tflite": make.stored("input_1", "cifar10/train.npz", "images"),
    "tflite/kws_dscnn_float.tflite": make.stored(
        "serving_default_input_1", "kws/test.npz", "features"
    ),
    "tflite/lyra_rvq.tflite": make.codebook_indices,
    "tflite/mnist_lstm.tflite": make.digit_rows("serving_default_fixed_input:0"),
    "tflite/movie_review.tflite": make.reviews,
    "tflite/sww_float.tflite": make.stored(
        "serving_default_input_1:0", "sww/calibration.npz", "specs"
    ),
    "tflite/vww_mobilenet_float.tflite": make.images(make.portraits, "input_1", (96, 96), 0, 255),
}
LARGE = {
    "onnx/fastestdet.onnx": onnx_images(make.photographs, "input.1", (352, 352), 0, 255, bgr=True),
    "onnx/ppocr_v3_det.onnx": onnx_images(make.pages, "x", (192, 96), *make.IMAGENET, bgr=True),
    "onnx/squeezenet_fp16.onnx": half_photographs,
    "onnx/super_resolution.onnx": onnx_images(make.grey_photographs, "input", (224, 224), 0, 255),
    "onnx/ultraface_rfb_320.onnx": onnx_images(make.portraits, "input", (320, 240), 127, 128),
    "onnx/yunet_n_dynamic.onnx": onnx_images(make.portraits, "input", (160, 160), bgr=True),
    "tflite/ic_resnet_large_float.tflite": make.stored(
        "serving_default_input_5:0", "cifar10/train.npz", "images"
    ),
    "tflite/mobilenet_v1_025_224.tflite": make.images(
        make.photographs, "input", (224, 224), 127.5, 127.5
    ),
    "tflite/selfie_segmentation_fp16.tflite": make.images(
        make.portraits, "input_1", (256, 256), 0, 255
    ),
    "tflite/slimnet_portrait.tflite": make.images(make.portraits, "ip", (512, 512), 0, 255),
}
# Some 260 operators in a row, many with 4 to 16 channels: it needs int16 activations.
POOR = {"tflite/slimnet_portrait.tflite"}
# One sample holds most of these outputs' error, so the CPU's float rounding moves them by several
# dB, to either side of 15. They are scores where there is no face.
UNSTEADY = {
    "onnx/yunet_n_dynamic.onnx": "obj_32",
    "tflite/blazeface_short_fp16.tflite": "classificators",
}
REFUSED = {
    "onnx/logreg_iris_skl2onnx.onnx": ("LinearClassifier", (4,)),
    "tflite/ad_autoencoder_int8.tflite": ("quantized already", (640,)),
    "tflite/ic_resnet8_int8.tflite": ("quantized already", (32, 32, 3)),
    "tflite/ic_resnet_large_int8.tflite": ("quantized already", (32, 32, 3)),
    "tflite/kws_dscnn_hybrid.tflite": ("quantized already", (49, 10, 1)),
    "tflite/kws_dscnn_int8.tflite": ("quantized already", (49, 10, 1)),
    "tflite/sww_int8.tflite": ("quantized already", (30, 1, 40)),
    "tflite/vww_mobilenet_int8.tflite": ("quantized already", (96, 96, 3)),
}


def test_every_model_is_listed(shared):
    data = shared / "data"
    found = [*data.glob("onnx/**/*.onnx"), *data.glob("tflite/*.tflite")]
    assert {str(path.relative_to(data)) for path in found} == {*SMALL, *LARGE, *REFUSED}


def run_job(quantize, shared, tmp_path, name, *flags, weights="int8", optimized=False):
    """Gives the report, and the stock runtime's SQNR of each output."""
    model = shared / "data" / name
    output = tmp_path / f"quantized{model.suffix}"
    source = tmp_path / "optimized.onnx" if optimized else model
    if optimized:
        session(model, source)
        for weights_file in model.parent.glob(f"{model.name}.data"):
            shutil.copy(weights_file, tmp_path)
    samples = (SMALL | LARGE)[name](shared / "data", model, 16 if name in LARGE else 44)
    checked = {key: rows[::CHECKED_EVERY] for key, rows in samples.items()}
    rest = {key: np.delete(rows, np.s_[::CHECKED_EVERY], 0) for key, rows in samples.items()}
    np.savez(tmp_path / "check.npz", **checked)
    np.savez(tmp_path / "rest.npz", **rest)
    flags += f"--type={weights}", "--set=check.data=check.npz", "--set=report.json=report.json"
    quantize("run", source, "--data=rest.npz", f"--output={output}", *flags, cwd=tmp_path)

    report = json.loads((tmp_path / "report.json").read_text())
    assert report["size"]["quantized_bytes"] == output.stat().st_size
    return report, stock_sqnr(model, output, checked)


@pytest.mark.parametrize("name", SMALL | LARGE)
def test_a_float_model_shrinks_and_scores_as_reported(quantize, shared, tmp_path, name):
    report, measured = run_job(quantize, shared, tmp_path, name)
    reported = {each["name"]: each["sqnr_db"] for each in report["outputs"]}
    share = report["size"]["quantized_bytes"] / report["size"]["float_bytes"]
    worst = min(reported.values()), min(measured.values())
    print(f"\n{name}: {share:.0%} of the size; {worst[0]:.1f} dB reported, {worst[1]:.1f} measured")
    assert share < 1
    assert reported == pytest.approx(measured, abs=1)
    # BlazeFace's far logits are clipped, which its task does not see.
    telling = min(
        each["task_sqnr_db"] if each["name"] == "classificators" else each["sqnr_db"]
        for each in report["outputs"]
    )
    assert ("may be unusable" in " ".join(report["warnings"])) == (telling < 15)
    if name not in POOR:
        assert min(db for output, db in measured.items() if output != UNSTEADY.get(name)) > 15


@pytest.mark.parametrize("name", [name for name in SMALL | LARGE if name.endswith(".onnx")])
def test_a_model_quantizes_as_well_after_the_runtimes_optimizer(quantize, shared, tmp_path, name):
    counts, worst = [], []
    for optimized in False, True:
        arguments = quantize, shared, tmp_path, name, "--set=effort=fast"
        report, measured = run_job(*arguments, optimized=optimized)
        layers = [
            each for each in report["layers"] if each["weights"] and "int8" in each["weights"]
        ]
        counts.append(len(layers))
        worst.append(min(db for output, db in measured.items() if output != UNSTEADY.get(name)))
    print(f"\n{name}: {counts[0]} and {counts[1]} layers; {worst[0]:.1f} and {worst[1]:.1f} dB")
    assert counts[1] == counts[0] > 0
    assert worst[1] > worst[0] - 3


@pytest.mark.parametrize("name", [*POOR, *UNSTEADY])
def test_int16_activations_mend_a_poor_output(quantize, shared, tmp_path, name):
    _, measured = run_job(quantize, shared, tmp_path, name, "--set=activations.type=int16")
    print(f"\n{name}: {min(measured.values()):.1f} dB with int16 activations")
    assert min(measured.values()) > 15


@pytest.mark.parametrize("name", [*POOR, *UNSTEADY])
def test_the_default_brings_a_poor_output_to_the_floor(quantize, shared, tmp_path, name):
    report, measured = run_job(quantize, shared, tmp_path, name, weights="auto")
    assert min(measured.values()) > 20
    assert report["size"]["quantized_bytes"] < 0.75 * report["size"]["float_bytes"]


def test_a_cell_state_survives_a_long_stream_with_dynamic_activations(quantize, shared, tmp_path):
    model = shared / "data/tflite/dtln_stage1.tflite"
    np.savez(tmp_path / "d.npz", input_2=make.magnitudes(None, model, 200)["input_2"])
    settings = "--set=calibration.state.input_3=Identity_1", "--set=report.json=report.json"
    settings += ("--set=activations.type=dynamic",)
    quantize("run", model, "--data=d.npz", "--output=q.tflite", *settings, cwd=tmp_path)
    outputs = json.loads((tmp_path / "report.json").read_text())["outputs"]
    assert min(output["sqnr_db"] for output in outputs) > 35


def test_dynamic_layers_may_lie_between_static_nodes(quantize, shared, tmp_path):
    model, output = shared / "data/tflite/dtln_stage1.tflite", tmp_path / "q.tflite"
    samples = make.magnitudes(None, model, 16)
    np.savez(tmp_path / "d.npz", **samples)
    rule = "--set=rules=[{match: {op: Gemm}, activations: {type: dynamic}}]"
    reporting = "--type=int8", "--set=check.data=d.npz", "--set=report.json=report.json"
    quantize("run", model, "--data=d.npz", f"--output={output}", rule, *reporting, cwd=tmp_path)
    outputs = json.loads((tmp_path / "report.json").read_text())["outputs"]
    reported = {each["name"]: each["sqnr_db"] for each in outputs}
    assert reported == pytest.approx(stock_sqnr(model, output, samples), abs=1)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_cause(quantize, shared, tmp_path, name):
    cause, shape = REFUSED[name]
    model = shared / "data" / name
    np.save(tmp_path / "d.npy", np.random.default_rng(0).random((2, *shape), np.float32))
    done = quantize("run", model, "--data=d.npy", f"--output={model.name}", cwd=tmp_path, expect=2)
    assert cause in done.stderr
    assert model.name in done.stderr
    assert os.listdir(tmp_path) == ["d.npy"]
