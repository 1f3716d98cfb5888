"""compressed-tensors in FP8, NVFP4 and MXFP4, fixed scales, and such checkpoints as sources."""

import json
import shutil

import numpy as np
import pytest

import stock_checkpoints
import tiny_checkpoints as tiny
from checkpoint_families import our_logits, sqnr_db
from float_schemes import SCHEMES, SIZES, make
from stock_llama_cpp import decoded_by_gguf
from stock_transformers import transformers_logits, transformers_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("floats")
    tiny.save(made / "float", dtype="F32", **SIZES)
    tiny.save_tokens(made / "tokens.npz", 16, 64)
    tiny.save_tokens(made / "test.npz", 2, 32, seed=1)
    return made


def stock_logits(folder, name):
    return transformers_logits(folder / name, np.load(folder / "test.npz")["input_ids"])


@pytest.fixture(scope="module")
def exact(folder):
    return stock_logits(folder, "float")


def tensors_in(folder):
    from safetensors.torch import load_file

    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("name", SCHEMES)
def test_transformers_runs_it_as_the_check_does(quantize, folder, exact, name):
    make(quantize, folder, name, check={"data": "test.npz"})
    theirs = stock_logits(folder, "out")
    ours = our_logits(quantize, folder / "out", folder / "test.npz")
    report, scheme = tiny.report_in(folder), SCHEMES[name]
    # A value on a boundary may round the other way, which then changes the tokens after it.
    assert np.median([sqnr_db(*pair) for pair in zip(theirs[0], ours[0], strict=True)]) > 80
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db(exact, theirs), abs=0.5)
    layer = next(each for each in report["layers"] if each["name"].endswith("down_proj"))
    assert (layer["weights"], layer["input"]) == scheme.described
    assert all("may be unusable" in warning for warning in report["warnings"])


@pytest.mark.parametrize("name", [name for name, scheme in SCHEMES.items() if scheme.preset])
def test_it_is_the_package_s_preset(quantize, folder, name):
    from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme

    group = make(quantize, folder, name)["config_groups"]["group_0"]
    ours, theirs = QuantizationScheme(**group), preset_name_to_scheme(SCHEMES[name].preset, [])
    unused = {"observer", "zp_dtype"}
    for part in "weights", "input_activations":
        found = [getattr(each, part) for each in (ours, theirs)]
        assert len({str(each and each.model_dump(exclude=unused)) for each in found}) == 1


@pytest.mark.parametrize("name", ["fp8", "nvfp4", "mxfp4"])
def test_without_samples_the_weights_are_as_near_as_the_package_s(quantize, folder, name):
    from compressed_tensors import quantization as package

    make(quantize, folder, name, calibration={})
    key, how = (
        "model.layers.0.mlp.up_proj.weight",
        package.preset_name_to_scheme(SCHEMES[name].preset, []).weights,
    )
    weights = tensors_in(folder / "float")[key]
    blocks = weights.unflatten(1, (-1, how.group_size or weights.shape[1]))
    whole = package.utils.generate_gparam(weights.min(), weights.max()) if name == "nvfp4" else None
    scales, zeros = package.utils.calculate_qparams(blocks.amin(2), blocks.amax(2), how, whole)
    theirs = package.fake_quantize(weights, scales, zeros, how, global_scale=whole).numpy()
    ours = transformers_model(folder / "out").get_parameter(key).detach().numpy()
    assert sqnr_db(weights.numpy(), ours) >= sqnr_db(weights.numpy(), theirs) - 1e-3


@pytest.mark.parametrize("name", ["nvfp4", "mxfp4"])
def test_floats_of_4_bits_run_as_transformers_loads_them_by_default(quantize, tmp_path, name):
    import torch
    from transformers import AutoModelForCausalLM

    tiny.save(tmp_path / "float", dtype="F16", torch_dtype="float16", **SIZES)
    tokens = tiny.save_tokens(tmp_path / "tokens.npz", 2, 16)
    make(quantize, tmp_path, name)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        theirs = AutoModelForCausalLM.from_pretrained(tmp_path / "out")(torch.from_numpy(tokens))
    ours = our_logits(quantize, tmp_path / "out", tmp_path / "tokens.npz")
    assert sqnr_db(ours, theirs.logits.float().numpy()) > 25


def checked_db(quantize, folder, name, **keys):
    """On many samples, since two leave a decibel to chance."""
    tiny.save_tokens(folder / "many.npz", 32, 32, seed=1)
    make(quantize, folder, name, check={"data": "many.npz"}, **keys)
    return tiny.report_in(folder)["outputs"][0]["sqnr_db"]


@pytest.mark.parametrize("name", ["fp8 blocks", "fp8 static", "nvfp4", "nvfp4 a4", "mxfp4"])
def test_fitting_beats_rounding_to_nearest(quantize, folder, name):
    fitted = checked_db(quantize, folder, name, effort="standard")
    of_weights = 0.5 if "a4" in name else 1  # the rest of the error is that of rounded inputs
    assert fitted > checked_db(quantize, folder, name) + 0.5 * of_weights


@pytest.mark.parametrize("name", ["fp8 static", "fp8 cache", "int8 static"])
def test_fixed_scales_cost_little(quantize, folder, name):
    assert checked_db(quantize, folder, name) > checked_db(quantize, folder, "fp8") - 1.5


@pytest.mark.parametrize(
    ("name", "suffixes"),
    [
        ("nvfp4 a4", ["weight_global_scale", "input_global_scale"]),
        ("fp8 static", ["weight_scale", "input_scale"]),
    ],
)
def test_fused_layers_share_their_fixed_scales(quantize, tmp_path, name, suffixes):
    tensors = tiny.save(tmp_path / "float", num_hidden_layers=1)
    tensors["model.layers.0.self_attn.v_proj.weight"] *= 16
    tiny.save_safetensors(tmp_path / "float/model.safetensors", tensors, "BF16")
    tiny.save_tokens(tmp_path / "tokens.npz", 2, 16)
    make(quantize, tmp_path, name)
    written = tensors_in(tmp_path / "out")
    for suffix in suffixes:
        scales = {k: written[f"model.layers.0.self_attn.{k}_proj.{suffix}"].item() for k in "qkvo"}
        assert scales["q"] == scales["k"] == scales["v"] != scales["o"]


def test_blocks_that_a_fused_matrix_does_not_fill_become_channels(quantize, tmp_path):
    tiny.save(tmp_path / "float", **SIZES | {"num_key_value_heads": 2})
    tiny.save_tokens(tmp_path / "tokens.npz", 2, 16)
    groups = make(quantize, tmp_path, "fp8 blocks")["config_groups"].values()
    strategies = {name[-6:]: g["weights"]["strategy"] for g in groups for name in g["targets"]}
    assert [strategies[f"{k}_proj"] for k in "qkvo"] == ["channel"] * 3 + ["block"]
    assert "128 by 128" in str(tiny.report_in(tmp_path)["warnings"])


@pytest.mark.parametrize("scheme", ["int8 static", "nvfp4 a4", "mxfp4"])
def test_folded_scales_make_up_for_loud_channels(quantize, tmp_path, scheme):
    tensors = tiny.save(tmp_path / "float", mlp_bias=True)
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 64)
    tiny.save_tokens(tmp_path / "test.npz", 2, 32, seed=1)
    plain_db = checked_db(quantize, tmp_path, scheme)
    for name, values in tensors.items():  # the same function, with loud channels between the layers
        if "layernorm" in name or "up_proj" in name:
            values[3] *= 64
        if name.endswith(tuple(f"{k}_proj.weight" for k in ("q", "k", "v", "gate", "up", "down"))):
            values[:, 3] /= 64
    tiny.save_safetensors(tmp_path / "float/model.safetensors", tensors, "BF16")
    make(quantize, tmp_path, scheme, check={"data": "test.npz"})
    assert sqnr_db(stock_logits(tmp_path, "float"), stock_logits(tmp_path, "out")) > plain_db - 2
    assert min(each["sqnr_db"] or 99 for each in tiny.report_in(tmp_path)["layers"]) > plain_db - 5
    assert {str(t.dtype) for n, t in tensors_in(tmp_path / "out").items() if "norm" in n} == {
        "torch.bfloat16"
    }


def test_without_data_fixed_scales_come_from_the_model_s_own_text(quantize, folder, exact):
    keys = SCHEMES["fp8 static"].keys | {"kv_cache": "fp8", "text": {"length": 64}}
    quantize("run", tiny.save_job(folder, "out", **keys))
    assert sqnr_db(exact, stock_logits(folder, "out")) > 15
    refused = quantize("run", tiny.save_job(folder, "out", effort="fast", **keys), expect=2)
    assert "need samples" in refused.stderr


@pytest.mark.parametrize(
    "keys", [{"weights": {"type": "nvfp4"}}, {"activations": {"type": "fp8"}}, {"kv_cache": "fp8"}]
)
def test_another_target_refuses_them(quantize, folder, keys):
    done = quantize("run", tiny.save_job(folder, "out.gguf", **keys), expect=2)
    assert "with the target compressed-tensors" in done.stderr


def name_method(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def decoded_copy(quantize, folder, source):
    """The weights that a job starts from."""
    job = tiny.save_job(folder, "decoded", model=source, weights={"type": "float"})
    quantize("run", job)
    assert "quantization_config" not in json.loads((folder / "decoded/config.json").read_text())
    return tensors_in(folder / "decoded")


@pytest.mark.parametrize("name", ["fp8", "fp8 blocks", "fp8 cache", "nvfp4 a4", "mxfp4"])
def test_compressed_floats_are_a_source(quantize, folder, name):
    import torch

    make(quantize, folder, name)
    ours, theirs = decoded_copy(quantize, folder, "out"), transformers_model(folder / "out")
    assert set(ours) == set(tensors_in(folder / "float"))
    for key, values in ours.items():
        assert torch.equal(values, theirs.get_parameter(key).to(values.dtype)), key
    quantize("run", tiny.save_job(folder, "again.gguf", model="out", effort="fast"))


@pytest.mark.parametrize("tile", [None, (32, 40)])
def test_the_method_fp8_is_a_source(quantize, tmp_path, tile):
    import torch
    from safetensors.torch import save_file

    tiny.save(tmp_path / "float", num_hidden_layers=1)
    tensors, wanted, generator = tensors_in(tmp_path / "float"), {}, torch.manual_seed(0)
    for name in [name for name in tensors if "proj" in name]:
        rows, columns = shape = tensors[name].shape
        counts = [-(-size // part) for size, part in zip(shape, tile or shape, strict=True)]
        scales = (1 + torch.rand(counts, generator=generator)) / 512
        spread = torch.kron(scales, torch.ones(tile or shape))[:rows, :columns]
        tensors[name] = (tensors[name] / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        tensors[name + ("_scale_inv" if tile else "_scale")] = scales if tile else scales[0, 0]
        wanted[name] = (tensors[name].float() * spread).bfloat16()
    save_file(tensors, tmp_path / "float/model.safetensors")
    name_method(tmp_path / "float", quant_method="fp8", weight_block_size=tile)
    ours = decoded_copy(quantize, tmp_path, "float")
    assert all(torch.equal(ours[name], values) for name, values in wanted.items())


def test_gpt_oss_in_mxfp4_is_a_source(quantize, tmp_path):
    import torch
    from safetensors.torch import save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    stock_checkpoints.save(tmp_path / "float", "gpt-oss")
    shutil.copytree(tmp_path / "float", tmp_path / "coded")
    floats, coded, rng = tensors_in(tmp_path / "float"), {}, np.random.default_rng(0)
    for name in [name for name in floats if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, columns, rows = floats[name].shape
        blocks = torch.from_numpy(
            rng.integers(0, 256, (experts, rows, columns // 32, 16), np.uint8)
        )
        scales = torch.from_numpy(rng.integers(120, 124, blocks.shape[:3], np.uint8))
        coded |= {name + "_blocks": blocks, name + "_scales": scales}
        floats[name] = convert_moe_packed_tensors(blocks, scales).float().contiguous()
    save_file(floats, tmp_path / "float/model.safetensors")
    others = {name: values for name, values in floats.items() if name + "_blocks" not in coded}
    save_file(coded | others, tmp_path / "coded/model.safetensors")
    name_method(tmp_path / "coded", quant_method="mxfp4")
    tiny.save_tokens(tmp_path / "test.npz", 1, 16)
    want, got = (
        our_logits(quantize, tmp_path / n, tmp_path / "test.npz") for n in ("float", "coded")
    )
    assert np.array_equal(want, got)

    for effort in "fast", "standard":  # GGUF's MXFP4 keeps those weights exactly
        keys = {"model": "coded", "weights": {"type": "MXFP4"}, "text": {"length": 24}}
        quantize("run", tiny.save_job(tmp_path, "out.gguf", effort=effort, **keys))
        kind, stored = decoded_by_gguf(tmp_path / "out.gguf")["blk.1.ffn_up_exps.weight"]
        exact = floats["model.layers.1.mlp.experts.gate_up_proj"][..., 1::2].mT
        assert kind == "MXFP4" and np.array_equal(stored, exact)


@pytest.mark.parametrize(
    ("architecture", "name"),
    [
        ("gemma 2", "int8 static"),
        ("pythia", "int8 static"),
        ("phi 3", "fp8 cache"),
        ("qwen3 moe", "nvfp4 a4"),
    ],
)
def test_other_architectures_take_fixed_scales(quantize, tmp_path, architecture, name):
    stock_checkpoints.save(tmp_path / "float", architecture)
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 64)
    tiny.save_tokens(tmp_path / "test.npz", 2, 32, seed=1)
    with_dynamic_scales = checked_db(quantize, tmp_path, "mxfp4 a4" if "a4" in name else "fp8")
    assert checked_db(quantize, tmp_path, name, effort="standard") > with_dynamic_scales - 1.5
