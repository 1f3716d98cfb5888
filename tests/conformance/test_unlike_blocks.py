"""Gemma 4 and Qwen3.5, whose blocks differ: their files as they are found, and their orders."""

import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import stock_checkpoints as stock
import tiny_checkpoints as tiny
from checkpoint_families import our_logits, sqnr_db
from stock_llama_cpp import decoded_by_gguf, llama_cpp
from stock_transformers import transformers_logits


@pytest.fixture(scope="module")
def copy_of(tmp_path_factory):
    """Puts an architecture and some tokens into a folder, and gives transformers' logits."""
    saved = {}

    def copy(name, folder):
        if name not in saved:
            first = tmp_path_factory.mktemp("unlike")
            tokens = tiny.save_tokens(first / "tokens.npz", 6, 32)
            saved[name] = first, stock.logits_of(stock.save(first / "float", name), tokens)
        shutil.copytree(saved[name][0], folder, dirs_exist_ok=True)
        return saved[name][1]

    return copy


def logits_in(quantize, path):
    return our_logits(quantize, path, path.with_name("tokens.npz"))


def add_borrowed_keys(tensors):
    for part in "k_proj", "v_proj", "k_norm":
        name = f"model.layers.{{}}.self_attn.{part}.weight"
        tensors[name.format(2)] = tensors[name.format(0)] * 2


def join_experts(tensors):
    for block in range(3):
        stem = f"model.layers.{block}.mlp.experts"
        gate, up, down = (
            np.stack([tensors.pop(f"{stem}.{i}.{part}_proj.weight") for i in range(6)])
            for part in ("gate", "up", "down")
        )
        tensors[f"{stem}.gate_up_proj"] = np.concatenate([gate, up], 1)
        tensors[f"{stem}.down_proj"] = down
    tensors["mtp.fc.weight"] = np.ones((64, 128), np.float32)


@pytest.mark.parametrize(
    ("name", "edit"), [("gemma 4", add_borrowed_keys), ("qwen3.5 moe", join_experts)]
)
def test_other_layouts_of_a_checkpoint_are_read_alike(quantize, copy_of, tmp_path, name, edit):
    want, path = copy_of(name, tmp_path), tmp_path / "float/model.safetensors"
    tensors = load_file(path)
    edit(tensors)
    save_file(tensors, path)
    assert sqnr_db(want, logits_in(quantize, tmp_path / "float")) > 80


def test_a_gguf_may_have_each_expert_s_gate_and_up_in_one_matrix(quantize, copy_of, tmp_path):
    want = copy_of("gemma 4 moe", tmp_path)
    quantize("run", tiny.save_job(tmp_path, "apart.gguf", weights={"type": "F16"}))
    reader = gguf.GGUFReader(tmp_path / "apart.gguf")
    writer = gguf.GGUFWriter(tmp_path / "joined.gguf", "gemma4")
    for key, field in reader.fields.items():
        if key.startswith("gemma4."):
            writer.add_key_value(key, field.contents(), *field.types)
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    for block in range(2):
        halves = [tensors.pop(f"blk.{block}.ffn_{half}_exps.weight") for half in ("gate", "up")]
        tensors[f"blk.{block}.ffn_gate_up_exps.weight"] = np.concatenate(halves, 1)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert sqnr_db(want, logits_in(quantize, tmp_path / "joined.gguf")) > 80


@pytest.mark.parametrize("name", ["gemma 4", "qwen3.5"])
def test_a_gguf_source_is_fitted_to_text_with_its_own_tokenizer(quantize, copy_of, tmp_path, name):
    want, text = copy_of(name, tmp_path), tmp_path / "text.txt"
    text.write_text((tiny.TEXT + "Cafe\u0301s, नमस्ते\n\n") * 6)
    quantize("run", tiny.save_job(tmp_path, "f16.gguf", weights={"type": "F16"}))
    perplexities = []
    for model in "float", "f16.gguf":
        keys = {"calibration": {"data": text.name}, "text": {"length": 32}}
        quantize(
            "run",
            tiny.save_job(tmp_path, "out.gguf", model=model, weights={"type": "Q8_0"}, **keys),
        )
        perplexities.append(tiny.report_in(tmp_path)["tokens"]["perplexity"]["float"])
        assert sqnr_db(want, logits_in(quantize, tmp_path / "out.gguf")) > 25
    assert perplexities[0] == pytest.approx(perplexities[1], rel=1e-4)


def test_importance_matrices_have_llama_cpp_s_order_of_heads(quantize, copy_of, tmp_path):
    copy_of("qwen3.5", tmp_path)
    text, theirs, ours = (tmp_path / name for name in ("text.txt", "theirs.gguf", "ours.gguf"))
    text.write_text(tiny.TEXT * 4)
    tokens = (
        Tokenizer.from_file(str(tmp_path / "float/tokenizer.json")).encode(text.read_text()).ids
    )
    np.savez(
        tmp_path / "text.npz", input_ids=np.reshape(tokens[: len(tokens) // 32 * 32], (-1, 32))
    )
    quantize("run", tiny.save_job(tmp_path, "f16.gguf", weights={"type": "F16"}))
    reading = "-f", text, "-c", 32, "-t", 1, "--no-ppl"
    llama_cpp("imatrix", "-m", tmp_path / "f16.gguf", *reading, "-o", theirs)
    name = "blk.0.ssm_out.weight.in_sum2"
    for output in "out.gguf", "out":
        job = tiny.save_job(tmp_path, output, calibration={"data": "text.npz"})
        quantize("calibrate", job, "--output", ours)
        sums = [decoded_by_gguf(path)[name][1].ravel() for path in (theirs, ours)]
        assert sqnr_db(*(each / each.sum() for each in sums)) > 40


def test_the_cache_is_rounded_as_in_transformers_or_refused(quantize, copy_of, tmp_path):
    keys = {"kv_cache": "fp8", "calibration": {"data": "tokens.npz"}, "effort": "fast"}
    copy_of("gemma 4", tmp_path)
    job = tiny.save_job(tmp_path, "out", **keys)
    assert "leave out kv_cache" in quantize("run", job, expect=2).stderr
    copy_of("qwen3.5", tmp_path)
    quantize("run", job)
    assert "model.layers.2.self_attn.k_scale" in load_file(tmp_path / "out/model.safetensors")
    theirs = transformers_logits(tmp_path / "out", np.load(tmp_path / "tokens.npz")["input_ids"])
    assert sqnr_db(theirs, logits_in(quantize, tmp_path / "out")) > 50


def test_the_unified_gemma_4_is_written_as_the_one_that_vllm_has(quantize, tmp_path):
    settings = {"text_config": stock.GEMMA_4_LARGE, "vision_config": None}
    stock.save(tmp_path / "float", "gemma 4 with eyes", kind="gemma4_unified", **settings)
    tokens = tiny.save_tokens(tmp_path / "tokens.npz", 2, 24)
    quantize("run", tiny.save_job(tmp_path, "out", weights={"type": "int8"}, effort="fast"))
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config["architectures"] == ["Gemma4ForCausalLM"]
    theirs = transformers_logits(tmp_path / "out", tokens)
    assert sqnr_db(logits_in(quantize, tmp_path / "float"), theirs) > 30


REFUSED = {
    "use_bidirectional_attention all": ("gemma 4", {"use_bidirectional_attention": "all"}),
    "vocab_size_per_layer_input": ("gemma 4", {"vocab_size_per_layer_input": 100}),
    "intermediate_size in per_layer_config": (
        "gemma 4",
        {"per_layer_config": {"1": {"intermediate_size": 8}}},
    ),
    "only some of the layers": ("gemma 4", {"per_layer_config": {"1": {"head_dim": 32}}}),
    "linear attention are impossible": ("qwen3.5", {"linear_num_key_heads": 4}),
    "layer_types sliding_attention": ("qwen3.5", {"layer_types": [stock.SLIDING] * 3}),
    "block 1 takes the keys": ("gemma 4", {"num_kv_shared_layers": 3}),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_would_need_other_arithmetic_is_refused_by_name(quantize, copy_of, tmp_path, words):
    name, changes = REFUSED[words]
    copy_of(name, tmp_path)
    path = tmp_path / "float/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    assert words in quantize("run", tiny.save_job(tmp_path, "out.gguf"), expect=2).stderr
