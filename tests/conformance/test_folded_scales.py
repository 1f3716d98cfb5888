"""Scales, orders and rotations that are folded into a GGUF file's weights."""

import numpy as np
import pytest

import stock_checkpoints as stock
import tiny_checkpoints as tiny
from stock_llama_cpp import decoded_by_gguf, llama_cpp_predictions

DATA = {"calibration": {"data": "tokens.npz"}, "check": {"data": "unseen.npz"}}


def save_uneven(folder, spread):
    """The same model for any spread, with channels of unlike size at each place that can fold."""
    settings = {
        "hidden_size": 128,
        "intermediate_size": 128,
        "attention_bias": True,
        "mlp_bias": True,
    }
    tensors, rng = tiny.save(folder / "float", dtype="F32", **settings), np.random.default_rng(1)
    places = [
        ("input_layernorm", ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
        ("post_attention_layernorm", ["mlp.gate_proj", "mlp.up_proj"]),
        ("mlp.up_proj", ["mlp.down_proj"]),
        ("self_attn.v_proj", ["self_attn.o_proj"]),
    ]
    for block in "model.layers.0.", "model.layers.1.":
        for maker, readers in places:
            scales = np.float32(spread) ** rng.uniform(
                -1, 1, len(tensors[f"{block}{maker}.weight"])
            )
            for name in tensors.keys() & {f"{block}{maker}.weight", f"{block}{maker}.bias"}:
                tensors[name] = (tensors[name].T * scales).T
            by_column = (
                scales if len(scales) == 128 else np.repeat(scales.reshape(2, 32), 2, 0).ravel()
            )
            for reader in readers:
                tensors[f"{block}{reader}.weight"] = tensors[f"{block}{reader}.weight"] / by_column
    tiny.save_safetensors(folder / "float/model.safetensors", tensors, "F32")
    tiny.save_tokens(folder / "tokens.npz", 16, 48)
    tiny.save_tokens(folder / "unseen.npz", 8, 48, seed=1)


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_uneven_channels_cost_little(quantize, tmp_path, effort):
    """Without folding, these lose over ten times as much."""
    divergence = {}
    for spread in 1, 6:
        save_uneven(folder := tmp_path / str(spread), spread)
        quantize("run", tiny.save_job(folder, "out.gguf", effort=effort, **DATA))
        divergence[spread] = tiny.report_in(folder)["tokens"]["kl_divergence"]
    assert divergence[6] < 1.6 * divergence[1]


@pytest.mark.parametrize("name", ["uneven", "gpt2", "gemma 2", "phi 3", "mixtral"])
@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_llama_cpp_computes_the_same_model(quantize, tmp_path, name, effort):
    if name == "uneven":
        save_uneven(tmp_path, 6)
    else:
        stock.save(tmp_path / "float", name)
        tiny.save_tokens(tmp_path / "tokens.npz", 16, 48)
    (text := tmp_path / "text.txt").write_text(tiny.TEXT * 3)
    keys = {"effort": effort, "calibration": {"data": "tokens.npz"}}
    quantize("run", tiny.save_job(tmp_path, "out.gguf", weights={"type": "Q8_0"}, **keys))
    quantize("run", tiny.save_job(tmp_path, "plain.gguf", weights={"type": "F16"}, effort="fast"))
    files = tmp_path / "plain.gguf", tmp_path / "out.gguf"
    gains = [decoded_by_gguf(path)["blk.0.attn_norm.weight"][1] for path in files]
    assert not np.allclose(*gains, rtol=0.02)
    want, got = (llama_cpp_predictions(path, text, 32) for path in files)
    assert np.median((np.exp(want) * (want - got)).sum(1)) < 0.002


def test_changed_tensors_are_not_compared_with_the_float_model_s(quantize, tmp_path):
    save_uneven(tmp_path, 6)
    job = tiny.save_job(tmp_path, "out.gguf", weights={"type": "Q8_0"}, **DATA)
    blames = []
    for command in "run", "check":
        quantize(command, job, "--set", f"report.html={tmp_path}/page.html")
        report = tiny.report_in(tmp_path)
        layers = {each["name"].split(".", 3)[-1]: each for each in report["layers"]}
        assert layers["mlp.up_proj"]["sqnr_db"] is None
        assert min(layers[name]["sqnr_db"] for name in ("mlp.down_proj", "self_attn.o_proj")) > 25
        blames.append(
            sum(each["blame"] or 0 for each in report["layers"] if ".mlp." in each["name"])
        )
    assert blames[1] == pytest.approx(blames[0], rel=0.3)
