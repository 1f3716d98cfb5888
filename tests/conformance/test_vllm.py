"""compressed-tensors folders against vLLM's own functions that match schemes to layers."""

import __future__

import ast
import builtins
import json
import re
import runpy
import sys
import typing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

import float_schemes
import stock_checkpoints as stock
import tiny_checkpoints as tiny

SOURCES = Path(__file__).parents[2] / ".venv/vllm"
QUANTIZATION = "vllm.model_executor.layers.quantization"
PROJECTIONS = ["self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"]


def file_of(module):
    return SOURCES / f"{module.replace('.', '/')}.py"


def constant(module, name):
    """The literal that the module assigns to the name, without running it."""
    for node in ast.walk(ast.parse(file_of(module).read_text())):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return ast.literal_eval(node.value)
    raise LookupError(f"{module} has no {name}")


@pytest.fixture(scope="module")
def vllm():
    """The matching functions. What they import from the rest of vLLM, they do not call."""
    if not SOURCES.is_dir():
        pytest.skip("no vLLM; run scripts/setup --vllm")
    unused = "vllm.logger", "vllm.model_executor.parameter", f"{QUANTIZATION}.utils.quant_utils"
    with pytest.MonkeyPatch.context() as patch:
        for name in unused:
            patch.setitem(sys.modules, name, mock.Mock())
        for name in "utils.config_utils", "compressed_tensors.utils":
            module = SimpleNamespace(**runpy.run_path(str(file_of(f"{QUANTIZATION}.{name}"))))
            patch.setitem(sys.modules, f"{QUANTIZATION}.{name}", module)
    return module


def loaded_schemes(vllm, folder):
    """The scheme that vLLM gives each projection, held to the one that it was written in."""
    config = json.loads((folder / "config.json").read_text())
    settings = config["quantization_config"]
    fused = constant(f"vllm.model_executor.models.{config['model_type']}", "packed_modules_mapping")
    groups = {name: g for g in settings["config_groups"].values() for name in g["targets"]}
    linear = type("ColumnParallelLinear", (), {})()
    loaded = {}
    for block in range(config["num_hidden_layers"]):
        for projection in PROJECTIONS:
            name, scheme = f"model.layers.{block}.{projection}", None
            if not vllm.should_ignore_layer(name, settings["ignore"], fused):
                scheme = groups[vllm.find_matched_target(name, linear, groups, fused)]
            stem, last = name.rsplit(".", 1)
            for part in (f"{stem}.{each}" for each in fused.get(last, [last])):
                own = None if part in settings["ignore"] else groups.get(part) or groups["Linear"]
                assert own == scheme, part
                loaded[part] = scheme
    return loaded


def rule(name, **weights):
    return {"match": {"name": name}, "weights": weights}


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("mixed", [False, True])
def test_each_layer_gets_the_scheme_that_it_was_written_in(quantize, vllm, tmp_path, family, mixed):
    tiny.save(tmp_path / "float", family, head_dim=16)
    rules = [rule("*.0.self_attn.[qkv]_proj", type="int8"), rule("*.mlp.[gu]*_proj", type="float")]
    quantize("run", tiny.save_job(tmp_path, "out", rules=rules * mixed))
    loaded = loaded_schemes(vllm, tmp_path / "out")
    assert loaded["model.layers.0.self_attn.k_proj"]["weights"]["num_bits"] == (8 if mixed else 4)
    assert loaded["model.layers.1.self_attn.k_proj"]["weights"]["num_bits"] == 4
    assert (loaded["model.layers.1.mlp.up_proj"] is None) == mixed


@pytest.mark.parametrize(
    ("weights", "activations", "least_db"),
    [("int4", "float", 15), ("int4", "float", 20), ("int4", "float", 36), ("int8", "dynamic", 38)],
)
def test_a_search_raises_fused_layers_together(
    quantize, vllm, tmp_path, weights, activations, least_db
):
    tiny.save(tmp_path / "float")
    tiny.save_tokens(tmp_path / "tokens.npz", 4, 32)
    keys = {"weights": {"type": weights}, "activations": {"type": activations}, "effort": "fast"}
    check = {"data": "tokens.npz", "require": {"sqnr_db": least_db}, "on_miss": "search"}
    quantize("run", tiny.save_job(tmp_path, "out", check=check, **keys))
    loaded_schemes(vllm, tmp_path / "out")

    rules = tiny.report_in(tmp_path)["rules"]
    assert any(re.search(r"\.([qkv]|gate|up)_proj", each["match"]["name"]) for each in rules)
    quantize("run", tiny.save_job(tmp_path, "again", rules=rules, **keys))
    for name in "config.json", "model.safetensors":
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "out" / name).read_bytes()


def test_the_rules_that_the_page_suggests_keep_fused_layers_together(quantize, vllm, tmp_path):
    tensors = tiny.save(tmp_path / "float")
    for name, values in tensors.items():
        values *= 0.01 if "k_proj" in name else 1  # so that the values take blame and the keys none
    tiny.save_safetensors(tmp_path / "float/model.safetensors", tensors, "BF16")
    tiny.save_tokens(tmp_path / "tokens.npz", 4, 32)
    keys = {"check": {"data": "tokens.npz"}, "report": {"html": "r.html"}}
    quantize("run", tiny.save_job(tmp_path, "out", **keys))
    text = re.search(r'"suggested_rules": *(".*?[^\\]")', (tmp_path / "r.html").read_text())[1]
    rules = yaml.safe_load(json.loads(text))
    names = [each["match"]["name"] for each in rules]
    assert len(set(names)) == len(names)
    assert any(name.endswith("k_proj") for name in names)
    quantize("run", tiny.save_job(tmp_path, "out", rules=rules))
    loaded_schemes(vllm, tmp_path / "out")


@pytest.mark.parametrize(
    ("width", "asked", "used"),
    [(576, 128, 64), (960, 128, 64), (96, 128, 32), (768, 512, 128), (320, 96, 64), (80, 64, -1)],
)
def test_groups_fall_back_to_a_size_that_marlin_has(quantize, vllm, tmp_path, width, asked, used):
    tiny.save(tmp_path / "float", intermediate_size=width, num_hidden_layers=1)
    weights = {"type": "int4", "granularity": "block", "block_size": asked}
    quantize("run", tiny.save_job(tmp_path, "out", weights=weights))
    loaded = loaded_schemes(vllm, tmp_path / "out")
    sizes = {name: scheme["weights"]["group_size"] or -1 for name, scheme in loaded.items()}
    assert sizes["model.layers.0.mlp.down_proj"] == used
    offered = constant(f"{QUANTIZATION}.utils.marlin_utils", "MARLIN_SUPPORTED_GROUP_SIZES")
    assert set(sizes.values()) <= set(offered)


FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "in_proj_qkvz": ["in_proj_qkv", "in_proj_z"]}
FUSED |= {"in_proj_ba": ["in_proj_b", "in_proj_a"]}


@pytest.mark.parametrize(
    ("name", "raised", "bits"),
    [
        ("gemma 4 with eyes", "*.1.self_attn.[qk]_proj", {"1.self_attn.qkv_proj": 8}),
        (
            "qwen3.5",
            "*.0.linear_attn.in_proj_[qz]*",
            {"0.linear_attn.in_proj_qkvz": 8, "0.linear_attn.in_proj_ba": None},
        ),
    ],
)
def test_other_fused_layers_get_one_scheme(quantize, vllm, tmp_path, name, raised, bits):
    stock.save(tmp_path / "float", name)
    quantize(
        "run", tiny.save_job(tmp_path, "out", rules=[rule(raised, type="int8")], effort="fast")
    )
    settings = json.loads((tmp_path / "out/config.json").read_text())["quantization_config"]
    groups = {name: g for g in settings["config_groups"].values() for name in g["targets"]}
    for layer, wanted in bits.items():
        path = f"model.layers.{layer}"
        assert vllm.should_ignore_layer(path, settings["ignore"], FUSED) == (wanted is None)
        if wanted:
            target = vllm.find_matched_target(path, object(), groups, FUSED)
            assert groups[target]["weights"]["num_bits"] == wanted


def scheme_chooser(vllm):
    """vLLM's class that gives each layer its kernels. Those are stand-ins that have only a name."""
    from compressed_tensors import config, quantization

    tree = ast.parse(file_of(f"{QUANTIZATION}.compressed_tensors.compressed_tensors").read_text())
    tree.body = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - set(dir(builtins))
    scope = {name: mock.Mock(**{"return_value.kind": name}) for name in names}
    scope |= vars(quantization) | vars(vllm) | {"CompressionFormat": config.CompressionFormat}
    scope |= {ast.unparse(base): object for node in tree.body for base in node.bases}
    scope |= {"cast": typing.cast, "SPARSITY_CONFIG_NAME": "sparsity_config"}
    platform = {"get_device_capability.return_value": None, "is_xpu.return_value": False}
    scope["current_platform"] = mock.Mock(**platform)
    exec(compile(tree, "vllm", "exec", __future__.annotations.compiler_flag), scope)
    return scope["CompressedTensorsConfig"], scope["CompressedTensorsKVCacheMethod"]


def kernels_for(vllm, settings, *names):
    chooser, cache = scheme_chooser(vllm)
    loaded = chooser.from_config(settings)
    loaded.packed_modules_mapping = constant(
        "vllm.model_executor.models.llama", "packed_modules_mapping"
    )
    cache.validate_kv_cache_scheme(loaded.kv_cache_scheme)
    linear = type("ColumnParallelLinear", (), {})()
    kinds = (loaded.get_scheme(linear, f"model.layers.0.{name}").kind for name in names)
    return [kind.removeprefix("CompressedTensors") for kind in kinds]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    tiny.save(folder / "float", num_hidden_layers=1, **float_schemes.SIZES)
    tiny.save_tokens(folder / "tokens.npz", 2, 16)
    return folder


@pytest.mark.parametrize("name", float_schemes.SCHEMES)
def test_each_scheme_gets_its_own_kernels(quantize, vllm, wide, name):
    settings = float_schemes.make(quantize, wide, name)
    assert set(kernels_for(vllm, settings, *PROJECTIONS)) == {float_schemes.SCHEMES[name].in_vllm}
    assert ("kv_cache_scheme" in settings) == ("cache" in name)


def test_floats_and_integers_mix(quantize, vllm, wide):
    rules = [rule("*.o_proj", type="int4"), rule("*.mlp.[gu]*_proj", type="nvfp4")]
    rules += [rule("*.down_proj", type="mxfp4")]
    settings = float_schemes.make(quantize, wide, "fp8", rules=rules)
    assert kernels_for(vllm, settings, *PROJECTIONS) == ["W8A8Fp8", "WNA16", "W4A4Fp4", "W4A4Mxfp4"]


@pytest.mark.parametrize(
    ("weights", "least_db"), [("nvfp4", 14), ("mxfp4", 14), ("fp8", 24), ("int4", 14), ("int8", 34)]
)
def test_a_search_starts_from_any_type(quantize, vllm, wide, weights, least_db):
    check = {"data": "tokens.npz", "require": {"sqnr_db": least_db}, "on_miss": "search"}
    keys = float_schemes.keys(weights, effort="fast", check=check)
    quantize("run", tiny.save_job(wide, "out", **keys))
    report = tiny.report_in(wide)
    assert report["rules"]
    assert any(layer["weights"] != "float" for layer in report["layers"] if "proj" in layer["name"])
    loaded_schemes(vllm, wide / "out")


def test_a_budget_mixes_types_that_vllm_has_kernels_for(quantize, vllm, wide):
    divergences = []
    for size in 280_000, 310_000, 340_000:
        keys = {"weights": {}, "activations": {}, "calibration": {"data": "tokens.npz"}}
        quantize("run", tiny.save_job(wide, "out", budget={"size": size}, **keys))
        report = tiny.report_in(wide)
        assert 0.93 * size < report["size"]["quantized_bytes"] <= size
        divergences.append(report["tokens"]["kl_divergence"])
        settings = json.loads((wide / "out/config.json").read_text())["quantization_config"]
        assert set(kernels_for(vllm, settings, *PROJECTIONS)) <= {"WNA16", "W4A4Fp4", "W4A4Mxfp4"}
        loaded_schemes(vllm, wide / "out")
    assert divergences == sorted(divergences, reverse=True)
