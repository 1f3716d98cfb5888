"""Jobs on checkpoints: their settings, refusals, memory and resuming."""

import json
import os
import resource
import shutil

import numpy as np
import pytest

import tiny_checkpoints as tiny
from peak_memory import peak_mib
from stopped_jobs import damage, finished_layers, stop_before_the_check
from tiny_models import save_linear

OUTPUTS = ["out.gguf", "out"]
DATA = {"calibration": {"data": "tokens.npz"}}


@pytest.fixture
def folder(tmp_path):
    tiny.save(tmp_path / "float", tie_word_embeddings=True)
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 48)
    return tmp_path


def content_of(path):
    return [file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def names_in(folder):
    return {path.name for path in folder.iterdir()} - {"float", "job.yaml", "tokens.npz"}


def layers_in(folder):
    return {layer["name"]: layer for layer in tiny.report_in(folder)["layers"]}


@pytest.mark.parametrize("output", OUTPUTS)
def test_fitting_beats_plain_rounding_whatever_the_threads(quantize, folder, output):
    tiny.save_tokens(folder / "unseen.npz", 8, 48, seed=1)
    job = tiny.save_job(folder, output, check={"data": "unseen.npz"}, **DATA)
    divergence = {}
    for effort in "fast", "best", "standard":
        quantize("run", job, "--set", f"effort={effort}", "--threads", 1)
        divergence[effort] = tiny.report_in(folder)["tokens"]["kl_divergence"]
    assert max(divergence["standard"], divergence["best"]) < 0.85 * divergence["fast"]

    before = content_of(folder / output)
    quantize("run", job, "--threads", 3)
    assert content_of(folder / output) == before
    quantize("check", job)
    assert tiny.report_in(folder)["tokens"]["kl_divergence"] == divergence["standard"]
    assert names_in(folder) == {output, "report.json", "unseen.npz"}


def test_the_last_layer_of_a_branch_undoes_the_errors_before_it(quantize, tmp_path):
    """Behind a constant gate the branch is linear, and a refit can undo nearly all of them."""
    settings = {"num_hidden_layers": 1, "intermediate_size": 256, "mlp_bias": True}
    tensors = tiny.save(tmp_path / "float", **settings)
    tensors["model.layers.0.mlp.gate_proj.weight"][:] = 0
    tensors["model.layers.0.mlp.gate_proj.bias"][:] = 2
    tiny.save_safetensors(tmp_path / "float/model.safetensors", tensors, "BF16")
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 128)
    tiny.save_tokens(tmp_path / "unseen.npz", 8, 128, seed=1)
    divergence = {}
    for kind in "float", "int8":
        rules = [{"match": {"name": "*.self_attn.*"}, "weights": {"type": "float"}}]
        rules += [{"match": {"name": "*.down_proj"}, "weights": {"type": kind}}]
        job = tiny.save_job(tmp_path, "out", rules=rules, check={"data": "unseen.npz"}, **DATA)
        quantize("run", job)
        divergence[kind] = tiny.report_in(tmp_path)["tokens"]["kl_divergence"]
    assert divergence["int8"] < 0.2 * divergence["float"]


@pytest.mark.parametrize(("effort", "used"), [("standard", False), ("best", True)])
def test_standard_leaves_out_samples_beyond_its_need(quantize, folder, effort, used):
    job = tiny.save_job(folder, "out.gguf", effort=effort, **DATA)
    tokens, written = tiny.save_tokens(folder / "tokens.npz", 64, 48), []
    for changed in None, 4, 1:  # 0 is held back, and standard takes three in four of the rest
        if changed:
            tokens[changed] = tokens[changed, ::-1]
        np.savez(folder / "tokens.npz", input_ids=tokens)
        quantize("run", job)
        written.append(content_of(folder / "out.gguf"))
    assert (written[1] != written[0]) == used
    assert written[2] != written[1]
    assert (tiny.report_in(folder)["calibration"]["samples"] == 64) == used


def test_with_few_rows_fitting_is_no_worse_than_plain_rounding(quantize, folder):
    tiny.save_tokens(folder / "tokens.npz", 2, 48)
    tiny.save_tokens(folder / "unseen.npz", 8, 48, seed=1)
    job = tiny.save_job(folder, "out.gguf", check={"data": "unseen.npz"}, **DATA)
    divergence = {}
    for effort in "fast", "standard":
        quantize("run", job, "--set", f"effort={effort}")
        divergence[effort] = tiny.report_in(folder)["tokens"]["kl_divergence"]
    assert divergence["standard"] < 1.02 * divergence["fast"]


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_statistics_keep_the_bytes_and_a_fit_says_that_it_needs_none(quantize, folder, effort):
    job = tiny.save_job(folder, "out.gguf", effort=effort, **DATA)
    quantize("calibrate", job, "--output", folder / "all.stats")
    quantize("run", job)
    plain = content_of(folder / "out.gguf")

    quantize("run", job, "--set", f"calibration.statistics={folder / 'all.stats'}")
    assert content_of(folder / "out.gguf") == plain
    assert ("was not read" in str(tiny.report_in(folder)["warnings"])) == (effort != "fast")


def test_the_walk_lets_go_of_sums_that_float_layers_have_read(quantize, tmp_path):
    """Past the cap, each tensor that it holds takes an open file."""
    tiny.save(tmp_path / "float", num_hidden_layers=16)
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 128)
    rules = [{"match": {"name": "*.mlp.*"}, "weights": {"type": "float"}}]
    job = tiny.save_job(tmp_path, "out", rules=rules, memory_mib=1, **DATA)
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))  # noqa: E731
    quantize("run", job, preexec_fn=limit)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_second_run_with_a_cache_is_right(quantize, folder, output):
    command = "run", tiny.save_job(folder, output, effort="fast", **DATA)
    cache = "--cache", folder / "cache"
    quantize(*command)
    plain = content_of(folder / output)
    for again in False, True:
        shutil.move(folder / output, folder / f"earlier-{again}")
        quantize(*command, *cache)
        assert content_of(folder / output) == plain
        assert tiny.report_in(folder)["cached"] == (again and output.endswith(".gguf"))

    shutil.rmtree(folder / "float")
    tiny.save(folder / "float", tie_word_embeddings=True, rope_theta=100.0)
    quantize(*command, *cache)
    assert not tiny.report_in(folder)["cached"]
    assert content_of(folder / output) != plain


@pytest.mark.parametrize("effort", ["standard", "best"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_stopped_job_resumes_to_the_same_bytes(quantize, folder, output, effort):
    job = tiny.save_job(folder, output, effort=effort, **DATA)
    quantize("run", job)
    whole = content_of(folder / output)

    stop_before_the_check(output, job)
    assert content_of(folder / output) == whole
    kept = [at for at, _ in finished_layers(folder / output)]
    # The second block's queries stay, without their keys and values.
    os.truncate(folder / f"{output}.resume/weights", kept[-6])
    damage(folder / output, [kept[-11] + 100])
    quantize("run", job)
    assert f"resumed with {7 + output.endswith('.gguf')} layers" in str(tiny.report_in(folder))
    assert content_of(folder / output) == whole
    assert names_in(folder) == {output, "report.json"}


@pytest.mark.parametrize("change", ["samples", "model", "scheme"])
def test_layers_of_other_inputs_are_not_resumed(quantize, folder, change):
    job = tiny.save_job(folder, "out.gguf", **DATA)
    stop_before_the_check("out.gguf", job)
    if change == "samples":
        tiny.save_tokens(folder / "tokens.npz", 16, 48, seed=1)
    elif change == "model":
        shutil.rmtree(folder / "float")
        tiny.save(folder / "float", tie_word_embeddings=True, rope_theta=100.0)
    rules = [{"match": {"name": "*.0.*.q_proj"}, "weights": {"type": "int8"}}]
    quantize("run", tiny.save_job(folder, "out.gguf", rules=rules * (change == "scheme"), **DATA))
    assert "resumed" not in str(tiny.report_in(folder)["warnings"])


def test_experts_are_the_same_after_a_stop(quantize, tmp_path):
    tiny.save(tmp_path / "float", **tiny.MIXTRAL)
    job = tiny.save_job(tmp_path, "out.gguf", text={"length": 24})
    quantize("run", job, "--threads", 1)
    whole = (tmp_path / "out.gguf").read_bytes()
    stop_before_the_check("out.gguf", job)
    damage(tmp_path / "out.gguf", [at for at, _ in finished_layers(tmp_path / "out.gguf")[::2]])
    quantize("run", job, "--threads", 2)
    assert "resumed with" in str(tiny.report_in(tmp_path)["warnings"])
    assert (tmp_path / "out.gguf").read_bytes() == whole


def test_memory_does_not_grow_with_the_blocks(unsanitized, tmp_path):
    peaks = []
    for blocks in 2, 26:  # 1.1 MiB each
        folder = tmp_path / str(blocks)
        tiny.save(
            folder / "float", hidden_size=256, intermediate_size=512, num_hidden_layers=blocks
        )
        tiny.save_tokens(folder / "tokens.npz", 2, 8)
        job = tiny.save_job(folder, "a.gguf", **DATA)
        peaks.append(peak_mib([unsanitized, "run", job, "--threads", "1"]))
    assert peaks[1] < peaks[0] + 6


def test_rules_and_narrow_layers_choose_among_the_gguf_types(quantize, tmp_path):
    tiny.save(tmp_path / "float", intermediate_size=256, head_dim=10, tie_word_embeddings=True)
    rules = [
        {"match": {"name": "*.1.mlp.*"}, "weights": {"type": "int6"}},
        {"match": {"name": "lm_head"}, "weights": {"block_size": 32}},
    ]
    job = tiny.save_job(
        tmp_path, "a.gguf", weights={"type": "int4", "block_size": 256}, rules=rules
    )
    assert "Q4_K" in quantize("run", job, "--dry-run").stdout
    assert names_in(tmp_path) == set()
    quantize("run", job)
    layers = layers_in(tmp_path)
    expected = {"0.mlp.down": "Q4_K", "0.mlp.up": "Q4_1", "1.mlp.down": "Q6_K", "1.mlp.up": "Q8_0"}
    assert {k: layers[f"model.layers.{k}_proj"]["weights"] for k in expected} == expected
    assert "multiple of 32" in layers["model.layers.0.self_attn.o_proj"]["reason"]
    assert [layers[name]["weights"] for name in ("model.embed_tokens", "lm_head")] == [
        "Q8_0",
        "Q4_0",
    ]
    assert "no multiple of 256" in str(tiny.report_in(tmp_path)["warnings"])


@pytest.mark.parametrize("model", ["float", "m.onnx"])
def test_only_gguf_has_int5(quantize, folder, model):
    save_linear(folder / "m.onnx")
    done = quantize(
        "run", model, "--output", "out", "--set", "weights.type=int5", cwd=folder, expect=2
    )
    gguf = "end the output in .gguf, or " * (model == "float")
    assert f"has no int5, which is GGUF's; {gguf}set weights.type to int4 or int8" in done.stderr


@pytest.mark.parametrize("output", OUTPUTS)
def test_default_settings_need_no_config(quantize, folder, output):
    done = quantize("run", "float/", "--data", "tokens.npz", "--output", output, cwd=folder)
    assert "KL divergence" in done.stdout
    counts = [
        json.loads(quantize("inspect", folder / name, "--json").stdout)["parameters"]
        for name in ("float", output)
    ]
    assert counts[0] == counts[1]
    again = quantize("run", output, "--output", "again", cwd=folder, expect=2)
    assert "quantized already" in again.stderr


def test_the_starter_config_runs_on_text(quantize, folder):
    config = quantize("init", "float/", cwd=folder).stdout
    assert "random" not in config
    assert "\ntext:\n" in config
    (folder / "job.yaml").write_text(config)
    (folder / "notes.txt").write_text(tiny.TEXT * 20)
    quantize("run", folder / "job.yaml")
    assert (folder / "out/float-int8/model.safetensors").is_file()


def test_the_starter_config_of_a_gguf_file_runs(quantize, folder):
    quantize("run", tiny.save_job(folder, "float.gguf", weights={"type": "F16"}))
    (folder / "notes.txt").write_text(tiny.TEXT)
    (folder / "starter.yaml").write_text(quantize("init", folder / "float.gguf").stdout)
    quantize("run", folder / "starter.yaml")
    assert "Q8_0" in quantize("inspect", folder / "out/float-int8.gguf").stdout


@pytest.mark.parametrize(
    ("name", "change", "pattern"),
    [
        ("*.v_proj", {"weights": {"type": "int8"}}, "*.self_attn.[qkv]_proj"),
        ("*.1.*.q_proj", {"weights": {"type": "float"}}, "*.self_attn.[qkv]_proj"),
        ("*.k_proj", {"weights": {"symmetric": False}}, "*.self_attn.[qkv]_proj"),
        ("*.up_proj", {"weights": {"block_size": 64}}, "*.mlp.[gu]*_proj"),
    ],
)
def test_a_rule_that_splits_what_vllm_fuses_is_refused(quantize, folder, name, change, pattern):
    rules = [{"match": {"name": name}} | change]
    message = quantize("run", tiny.save_job(folder, "out", rules=rules), expect=2).stderr
    assert "job.yaml:1" in message
    assert "vLLM fuses them" in message
    assert f'name: "{pattern}"' in message
    assert names_in(folder) == {"report.json"}
    quantize("run", tiny.save_job(folder, "out", rules=[{"match": {"name": pattern}} | change]))


@pytest.mark.parametrize("name", ["lm_head", "model.embed_tokens"])
def test_a_rule_for_a_matrix_that_the_format_keeps_float_is_refused(quantize, folder, name):
    def job(pattern, kind):
        rules = [{"match": {"name": pattern}, "weights": {"type": kind}}]
        return tiny.save_job(folder, "out", rules=rules)

    message = quantize("run", job(name, "int8"), expect=2).stderr
    assert "has no effect" in message and "keep their float type" in message
    quantize("run", job(name, "float"))
    quantize("run", job("*", "int8"))


def test_fused_layers_must_round_their_inputs_alike_too(quantize, folder):
    rules = [{"match": {"name": "*.gate_proj"}, "activations": {"type": "dynamic"}}]
    job = tiny.save_job(folder, "out", weights={"type": "int8"}, rules=rules)
    assert "vLLM fuses them" in quantize("run", job, "--dry-run", expect=2).stderr


@pytest.mark.parametrize(("size", "warned"), [(16, True), (32, False)])
def test_groups_that_marlin_lacks_are_written_with_a_warning(quantize, folder, size, warned):
    quantize("run", tiny.save_job(folder, "out"), "--set", f"weights.block_size={size}")
    assert layers_in(folder)["model.layers.0.mlp.up_proj"]["weights"] == f"int4 in blocks of {size}"
    assert ("Marlin" in str(tiny.report_in(folder)["warnings"])) == warned


def test_a_miss_is_rejected_and_a_search_mends_it(quantize, folder):
    check = {"data": "tokens.npz", "require": {"sqnr_db": 20}}
    job = tiny.save_job(folder, "v1.5/", effort="fast", check=check)
    quantize("run", job, expect=1)
    assert names_in(folder) == {"v1.5.rejected", "report.json"}
    quantize("run", job, "--set", "check.on_miss=search")
    types = {layer["weights"] for layer in layers_in(folder).values()}
    assert {"int4 in blocks of 32", "int8 in blocks of 32"} <= types
    assert names_in(folder) == {"v1.5", "v1.5.rejected", "report.json"}


def test_a_folder_with_other_files_is_not_replaced(quantize, folder):
    (folder / "out").mkdir()
    (folder / "out/thesis.txt").write_text("mine")
    assert "thesis.txt" in quantize("run", tiny.save_job(folder, "out"), expect=2).stderr
    assert (
        "overwrite the model" in quantize("run", tiny.save_job(folder, "float/"), expect=2).stderr
    )
    assert content_of(folder / "out") == [b"mine"]


def edit_json(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("file", "changes", "words"),
    [
        ("config", {"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "MambaFor"),
        ("config", {"model_type": "mamba"}, "for GGUF, convert it with llama.cpp's"),
        ("config", {"model_type": "llama4", "text_config": {}}, "'llama4') is not supported"),
        ("config", {"model_type": "gemma3n", "text_config": {}}, "export it to ONNX"),
        ("config", {"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ("config", {"hidden_act": "gelu"}, "hidden_act gelu"),
        ("config", {"rope_scaling": {"type": "dynamic", "factor": 4}}, "rope_type dynamic"),
        ("config", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("config", {"use_sliding_window": True}, "use_sliding_window"),
        ("config", {"is_causal": None}, "is_causal"),
        ("config", {"per_layer_config": {"1": {"rms_norm_eps": 0.5}}}, "per_layer_config"),
        ("config", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("config", {"quantization_config": {"quant_method": "awq"}}, "awq"),
        ("config", {"hidden_size": None}, "hidden_size is missing"),
        ("config", {"intermediate_size": 128}, "has shape [96, 64]"),
        ("config", {"num_hidden_layers": 1}, "model.layers.1."),
        ("config", {"num_hidden_layers": 10**9}, "claims 1000000000 blocks"),
        ("config", {"tie_word_embeddings": False}, "'lm_head.weight' is missing"),
        ("tokenizer", {"pre_tokenizer": {"type": "Whitespace"}}, "pre_tokenizer"),
        ("tokenizer", {"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ("tokenizer", {"model": {"type": "Unigram"}}, "Unigram"),
        ("tokenizer", {"added_tokens": [{"id": 999, "content": "<x>"}]}, "'<x>' has no place"),
    ],
)
def test_what_we_would_get_wrong_is_refused_by_name(quantize, folder, file, changes, words):
    edit_json(folder / f"float/{file}.json", changes)
    assert words in quantize("run", tiny.save_job(folder, "out.gguf"), expect=2).stderr
    assert names_in(folder) == {"report.json"}


@pytest.mark.parametrize(
    ("output", "setting", "words"),
    [
        ("out.gguf", "weights.block_size=64", "32 or 256"),
        ("out", "weights.block_size=24", "multiple of 16"),
        ("out", "weights.type=int6", "no int6"),
        ("out", "weights.granularity=tensor", "no single scale"),
        ("out.gguf", "activations.type=int16", "no int16"),
        ("out.onnx", "target=onnxruntime", "use the target compressed-tensors"),
        ("out.onnx", "effort=fast", "end the output in .gguf"),
        ("out", "model=float/model.safetensors", "give the checkpoint's folder"),
    ],
)
def test_settings_that_the_target_lacks_are_refused(quantize, folder, output, setting, words):
    done = quantize("run", tiny.save_job(folder, output), "--set", setting, cwd=folder, expect=2)
    assert words in done.stderr


def test_a_checkpoint_without_an_output_is_told_of_it(quantize, folder):
    assert "give --output" in quantize("run", folder / "float", expect=2).stderr


def test_a_model_is_calibrated_without_a_config(quantize, folder):
    quantize("run", tiny.save_job(folder, "float.gguf", weights={"type": "float"}))
    for model in "float", "float.gguf":
        quantize("calibrate", model, "--data=tokens.npz", "--output=matrix.gguf", cwd=folder)
        calibration = {"statistics": "matrix.gguf"}
        quantize("run", tiny.save_job(folder, "out.gguf", model=model, calibration=calibration))
    mistaken = tiny.save_job(folder, "out.gguf", calibration={"data": "matrix.gguf"})
    assert "as calibration.statistics" in quantize("run", mistaken, expect=2).stderr


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_context_that_is_cut_to_the_window_is_named(quantize, tmp_path, output):
    tiny.save(tmp_path / "float", "mistral", sliding_window=8)
    quantize("run", tiny.save_job(tmp_path, output, effort="fast"))
    warnings = str(tiny.report_in(tmp_path)["warnings"])
    assert ("cut to 8 tokens" in warnings) == (output == "out.gguf")


def test_damaged_files_and_tokens_are_named(quantize, folder):
    job = tiny.save_job(folder, "out.gguf", **DATA)
    quantize("run", job)
    for path in folder / "out.gguf", folder / "float/model.safetensors":
        path.write_bytes(path.read_bytes()[:-100])
        message = quantize("check", job, expect=2).stderr
        assert path.name in message
        assert "cut short" in message

    shutil.rmtree(folder / "float")
    tiny.save(folder / "float", vocab_size=100, splitting=None)
    assert "tokens.npz" in quantize("run", tiny.save_job(folder, "out", **DATA), expect=2).stderr
    assert names_in(folder) == {"out.gguf", "report.json"}


def sqnr_with_one_narrow_table(quantize, folder, name, effort):
    keys = {"weights": {"type": "int8"}, "effort": effort, "check": {"data": "check.npz"}}
    keys["rules"] = [{"match": {"name": name}, "weights": {"type": "Q4_0"}}]
    quantize("run", tiny.save_job(folder, "out.gguf", **keys | DATA))
    return tiny.report_in(folder)["outputs"][0]["sqnr_db"]


@pytest.mark.parametrize(
    ("name", "tied", "effort", "least_gain"),
    [
        ("lm_head", False, "standard", 1.5),
        ("model.embed_tokens", False, "best", 0.2),
        ("model.embed_tokens", True, "standard", 0.1),
    ],
)
def test_the_embedding_and_the_head_gain_from_fitting(
    quantize, tmp_path, name, tied, effort, least_gain
):
    tiny.save(tmp_path / "float", hidden_size=32, tie_word_embeddings=tied)
    tiny.save_tokens(tmp_path / "tokens.npz", 32, 64)
    tiny.save_tokens(tmp_path / "check.npz", 8, 64, seed=1)
    nearest = sqnr_with_one_narrow_table(quantize, tmp_path, name, "fast")
    assert sqnr_with_one_narrow_table(quantize, tmp_path, name, effort) > nearest + least_gain
    assert (b"\x0d\0\0\0\0\0\0\0output.weight" in (tmp_path / "out.gguf").read_bytes()) != tied


@pytest.mark.parametrize("tied", [False, True])
def test_a_fitted_head_and_vectors_are_the_same_after_a_stop(quantize, tmp_path, tied):
    tiny.save(
        tmp_path / "float",
        hidden_size=256,
        num_hidden_layers=1,
        vocab_size=1100,
        tie_word_embeddings=tied,
    )
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 48)
    job = tiny.save_job(tmp_path, "out.gguf", weights={"type": "IQ3_M"}, **DATA)
    quantize("run", job, "--threads", 1)
    whole = (tmp_path / "out.gguf").read_bytes()
    stop_before_the_check("out.gguf", job)
    damage(tmp_path / "out.gguf", [at for at, _ in finished_layers(tmp_path / "out.gguf")[2::2]])
    quantize("run", job, "--threads", 2)
    assert "resumed with" in str(tiny.report_in(tmp_path)["warnings"])
    assert (tmp_path / "out.gguf").read_bytes() == whole
