"""Each architecture against transformers and llama.cpp, from its checkpoint to each output."""

import json

import pytest
from tokenizers import Tokenizer

import stock_checkpoints as stock
import tiny_checkpoints as tiny
from checkpoint_families import log_softmax, our_logits, sqnr_db
from stock_checkpoints import ARCHITECTURES, FULL, SLIDING
from stock_llama_cpp import llama_cpp, llama_cpp_predictions, types_of
from stock_transformers import transformers_logits

ONLY_GGUF = {"gpt2": "Conv1D", "granite moe": "input_linear", "gpt-oss": "gate_up_proj"}
ONLY_GGUF |= {"gemma 4 moe": "gate_up_proj"}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("architecture")
    tiny.save_tokens(folder / "calibration.npz", 16, 48)
    tiny.save_tokens(folder / "unseen.npz", 8, 48, seed=1)
    return request.param, folder, stock.save(folder / "float", request.param)


def assert_computes_alike(quantize, folder, model, length):
    tokens = tiny.save_tokens(folder / "tokens.npz", 2, length)
    ours = our_logits(quantize, folder / "float", folder / "tokens.npz")
    assert sqnr_db(stock.logits_of(model, tokens), ours) > 80


@pytest.mark.parametrize("length", [40, 100])  # on either side of the original context
def test_it_computes_what_transformers_does(quantize, saved, length):
    assert_computes_alike(quantize, *saved[1:], length)


def test_large_matrices_are_transposed_through_a_file(quantize, tmp_path):
    model = stock.save(tmp_path / "float", "gpt2", hidden_size=320)
    assert_computes_alike(quantize, tmp_path, model, 8)


PLAIN_ROPE = {"rope_type": "default", "rope_theta": 500.0}
# What llama.cpp lacks, with the words that refuse GGUF.
VARIANTS = {
    "a window in some of qwen's layers": (
        "qwen with yarn",
        {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
        None,
    ),
    "yarn with its own ramp": (
        "qwen with yarn",
        {
            "rope_parameters": stock.YARN
            | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False}
            | {"mscale": 2.0, "mscale_all_dim": 0.5}
        },
        "beta_fast",
    ),
    "other windows": ("gemma 2", {"layer_types": [FULL, SLIDING]}, "sliding_window"),
    "another scale": ("gemma 3", {"query_pre_attn_scalar": 20}, "query_pre_attn_scalar"),
    "two bases": ("olmo 3", {"rope_scaling": stock.YARN}, "rope_theta"),
    "no cap": ("gemma 2", {"attn_logit_softcapping": None}, "attn_logit_softcapping"),
    "gemma's own head": ("gemma 2", {"tie_word_embeddings": False}, "not tied"),
    "other lenders": (
        "gemma 4",
        {"layer_types": [FULL, SLIDING, SLIDING, FULL]},
        "num_kv_shared_layers",
    ),
    "all pairs turn": (
        "gemma 4",
        {"rope_parameters": dict.fromkeys((FULL, SLIDING), PLAIN_ROPE)},
        "proportional",
    ),
    "the unified gemma 4": ("gemma 4", {"kind": "gemma4_unified_text"}, None),
    "full attention first": (
        "qwen3.5",
        {"layer_types": [FULL, stock.LINEAR, FULL]},
        "layer_types",
    ),
    "wider values": (
        "qwen3.5",
        {"linear_value_head_dim": 48, "linear_conv_kernel_dim": 2},
        "linear_value_head_dim",
    ),
    "shares as they are": ("qwen3 moe", {"norm_topk_prob": False}, "norm_topk_prob"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_are_computed_and_refused_for_gguf_by_name(quantize, tmp_path, variant):
    name, changes, words = VARIANTS[variant]
    assert_computes_alike(quantize, tmp_path, stock.save(tmp_path / "float", name, **changes), 40)
    done = quantize(
        "run", tiny.save_job(tmp_path, "out.gguf", effort="fast"), expect=2 * bool(words)
    )
    assert not words or (
        words in done.stderr and "use the target compressed-tensors" in done.stderr
    )


def test_its_f16_gguf_gives_the_same_tokens_and_predictions_in_llama_cpp(quantize, saved):
    _, folder, model = saved
    text, output = folder / "text.txt", folder / "f16.gguf"
    text.write_text((tiny.TEXT + "Über 12345 new words, \tunseen.\n") * 3 + "End")
    tokens = Tokenizer.from_file(str(folder / "float/tokenizer.json")).encode(text.read_text()).ids
    keys = {"weights": {"type": "F16"}, "check": {"data": "unseen.npz"}}
    quantize("run", tiny.save_job(folder, output.name, **keys))
    assert tiny.report_in(folder)["outputs"][0]["sqnr_db"] > 40

    printed = llama_cpp("tokenize", "-m", output, "-f", text, "--ids", "--no-escape")
    assert json.loads(printed.splitlines()[0]) == tokens
    exact = log_softmax(stock.logits_of(model, [tokens[:64]]))[0, 32:-1]
    theirs = llama_cpp_predictions(output, text, 64)
    assert sqnr_db(exact - exact.mean(), theirs - exact.mean()) > 40


def test_fitting_beats_plain_rounding(quantize, saved):
    _, folder, _ = saved
    data = {"calibration": {"data": "calibration.npz"}, "check": {"data": "unseen.npz"}}
    divergence = {}
    for effort in "fast", "standard":
        quantize("run", tiny.save_job(folder, "out.gguf", effort=effort, **data))
        divergence[effort] = tiny.report_in(folder)["tokens"]["kl_divergence"]
    assert divergence["standard"] < 0.9 * divergence["fast"]


def test_transformers_runs_its_compressed_tensors_as_we_do(quantize, saved):
    name, folder, _ = saved
    job = tiny.save_job(folder, "out", calibration={"data": "calibration.npz"})
    if name in ONLY_GGUF:
        message = quantize("run", job, expect=2).stderr
        assert ONLY_GGUF[name] in message and "ends in .gguf" in message
        return
    assert ("takes no images" in quantize("run", job).stdout) == ("eyes" in name)
    tokens = tiny.save_tokens(folder / "tokens.npz", 2, 24)
    ours = our_logits(quantize, folder / "out", folder / "tokens.npz")
    assert sqnr_db(transformers_logits(folder / "out", tokens), ours) > 80


@pytest.mark.parametrize(
    "name",
    [
        "gpt2",
        "pythia",
        "gemma 2",
        "phi 3",
        "olmo 2",
        "qwen3 moe",
        "mixtral",
        "gpt-oss",
        "gemma 4",
        "gemma 4 moe",
        "qwen3.5",
        "qwen3.5 moe",
    ],
)
def test_each_tensor_has_the_type_that_llama_quantize_gives(quantize, tmp_path, name):
    settings = ARCHITECTURES[name][1]
    blocks = len(settings.get("layer_types", range(3)))
    stock.save(tmp_path / "float", name, hidden_size=256, num_hidden_layers=blocks)

    def make(output, kind):
        quantize("run", tiny.save_job(tmp_path, output, weights={"type": kind}, effort="fast"))
        return tmp_path / output

    source = make("f16.gguf", "F16")
    has_experts = any("experts" in key for key in settings)
    for mix in ["Q3_K_M", "Q4_K_M"] + ["MXFP4_MOE"] * has_experts:
        llama_cpp("quantize", source, tmp_path / "theirs.gguf", mix, 1)
        assert types_of(make("ours.gguf", mix.removesuffix("_MOE"))) == types_of(
            tmp_path / "theirs.gguf"
        )


def test_text_beyond_the_learned_positions_is_refused(quantize, tmp_path):
    stock.save(tmp_path / "float", "gpt2", max_position_embeddings=20)
    quantize("run", tiny.save_job(tmp_path, "out.gguf"))
    job = tiny.save_job(tmp_path, "out.gguf", text={"length": 21})
    assert "only 20 positions; set text.length" in quantize("run", job, expect=2).stderr


def assert_read_alike_after(edit, quantize, folder, name):
    stock.save(folder / "float", name)
    path = folder / "float/config.json"
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))
    tokens = tiny.save_tokens(folder / "tokens.npz", 1, 140)  # past gpt-oss's usual window
    ours = our_logits(quantize, folder / "float", folder / "tokens.npz")
    assert sqnr_db(transformers_logits(folder / "float", tokens), ours) > 80


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if "eyes" not in name])
def test_a_silent_config_has_the_defaults_of_transformers(quantize, tmp_path, name):
    needed = [
        "size",
        "head",
        "num_",
        "model_type",
        "n_embd",
        "n_layer",
        "n_positions",
        "tie_",
        "pad_",
    ]
    needed += ["rope_parameters"] * (name == "gpt-oss")
    needed += ["layer", "wide", "k_eq_v", "moe", "experts"] * name.startswith(
        ("gemma 4", "qwen3.5")
    )
    needed += ["linear_key", "linear_value"]

    def silence(config):
        return {key: value for key, value in config.items() if any(part in key for part in needed)}

    assert_read_alike_after(silence, quantize, tmp_path, name)


FACTORS = {key: stock.LONG_ROPE[key] for key in ("short_factor", "long_factor")}
OLDER_KEYS = {
    "gemma 3": {"rope_theta": 900, "rope_local_base_freq": 50, "sliding_window_pattern": 3}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma 4 moe": {"global_head_dim": 32, "num_global_key_value_heads": 1},
    "qwen3.5": {"full_attention_interval": 3, "partial_rotary_factor": 0.5, "rope_theta": 70},
    "pythia": {"rotary_pct": 0.5, "rotary_emb_base": 70},
    "phi 4 mini": {"partial_rotary_factor": 0.75, "rope_scaling": FACTORS | {"type": "longrope"}},
    "gpt-oss": {"rope_scaling": stock.YARN | {"truncate": False}},
    "mixtral": {"rope_theta": 300, "sliding_window": 7},
    "qwen3 moe": {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
}


@pytest.mark.parametrize("name", OLDER_KEYS)
def test_the_older_keys_that_the_hub_has_are_read_alike(quantize, tmp_path, name):
    def age(config):
        newer = "rope_parameters", "layer_types", "per_layer_config"
        return {key: value for key, value in config.items() if key not in newer} | OLDER_KEYS[name]

    assert_read_alike_after(age, quantize, tmp_path, name)


def test_the_starter_config_asks_for_gguf_where_nothing_else_holds_the_model(quantize, tmp_path):
    stock.save(tmp_path / "float", "gpt2")
    (tmp_path / "job.yaml").write_text(quantize("init", "float", cwd=tmp_path).stdout)
    (tmp_path / "notes.txt").write_text(tiny.TEXT * 4)
    quantize("run", tmp_path / "job.yaml", "--set=text.length=32")
    assert (tmp_path / "out/float-int8.gguf").is_file()
