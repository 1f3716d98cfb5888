"""Checkpoints against transformers, compressed-tensors, the gguf package and llama.cpp."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer

import tiny_checkpoints as tiny
from checkpoint_families import MODELS, log_softmax, our_logits, sqnr_db
from stock_llama_cpp import decoded_by_gguf, llama_cpp, llama_cpp_predictions
from stock_transformers import transformers_logits

WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}


def perplexity(logits, tokens, skipped):
    scores = np.take_along_axis(log_softmax(logits[:, :-1]), tokens[:, 1:, None], -1)
    return np.exp(-scores[:, skipped:].mean())


@pytest.mark.parametrize(
    "settings",
    [*MODELS.values(), {"family": "mistral", "sliding_window": 5}],
    ids=[*MODELS, "mistral with a window"],
)
def test_each_family_computes_what_transformers_does(quantize, tmp_path, settings):
    tiny.save(tmp_path / "float", **settings)
    tokens = tiny.save_tokens(tmp_path / "tokens.npz", 2, 150)  # attention takes 64 at a time
    ours = our_logits(quantize, tmp_path / "float", tmp_path / "tokens.npz")
    assert sqnr_db(transformers_logits(tmp_path / "float", tokens), ours) > 90


BLOCKS = {"type": "int4", "granularity": "block"}
MIXED = [
    {"match": {"name": "*.down_proj"}, "weights": {"type": "int8"}},
    {"match": {"name": "*.0.*.o_proj"}, "weights": {"type": "float"}},
]
SCHEMES = {
    "int4 groups": ("llama", {"weights": BLOCKS}),
    "int4 groups with zero points": ("qwen2", {"weights": BLOCKS | {"symmetric": False}}),
    "int4 channels": ("llama 3", {"weights": {"type": "int4"}}),
    "int8 groups": ("mistral", {"weights": BLOCKS | {"type": "int8", "block_size": 16}}),
    "int8 channels with zero points": ("qwen3", {"weights": {"symmetric": False}}),
    "int8 dynamic": ("llama", {"weights": {"type": "int8"}, "activations": {"type": "dynamic"}}),
    "int4 with multipliers": ("granite", {"weights": BLOCKS}),
    "mixed": ("qwen3", {"rules": MIXED}),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_transformers_runs_compressed_tensors_as_the_report_says(quantize, tmp_path, scheme):
    model, keys = SCHEMES[scheme]
    tiny.save(tmp_path / "float", **MODELS[model])
    tiny.save_tokens(tmp_path / "calibration.npz", 8, 48)
    tokens = tiny.save_tokens(tmp_path / "tokens.npz", 2, 24, seed=1)
    data = {"calibration": {"data": "calibration.npz"}}
    data |= {"check": {"data": "tokens.npz", "skip_tokens": 4}}
    quantize("run", tiny.save_job(tmp_path, "out", **keys | data))

    theirs = transformers_logits(tmp_path / "out", tokens)
    ours = our_logits(quantize, tmp_path / "out", tmp_path / "tokens.npz")
    exact = our_logits(quantize, tmp_path / "float", tmp_path / "tokens.npz")
    assert sqnr_db(theirs, ours) > (35 if "dynamic" in scheme else 80)
    assert sqnr_db(exact, theirs) > (20 if "int8" in scheme else 6)

    want, got = log_softmax(exact[:, 4:]), log_softmax(theirs[:, 4:])
    figures = tiny.report_in(tmp_path)["tokens"]
    divergence = (np.exp(want) * (want - got)).sum(-1).mean()
    assert figures["kl_divergence"] == pytest.approx(divergence, rel=0.1)
    assert figures["perplexity"]["quantized"] == pytest.approx(perplexity(theirs, tokens, 4), 0.01)
    for name in "tokenizer.json", "tokenizer_config.json":
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "float" / name).read_bytes()


NAMED_TYPES = {"Q2_K": 9, "Q3_K": 14, "Q5_K": 24, "Q5_1": 24, "IQ4_NL": 18, "IQ4_XS": 18}
NAMED_TYPES |= {"IQ3_S": 13, "IQ3_XXS": 11, "MXFP4": 16}
GGUF_TYPES = {
    "Q4_0": ({"type": "int4"}, 18),
    "Q4_1": ({"type": "int4", "symmetric": False}, 18),
    "Q5_0": ({"type": "int5"}, 24),
    "Q8_0": ({"type": "int8"}, 40),
    "Q4_K": ({"type": "int4", "block_size": 256}, 18),
    "Q6_K": ({"type": "int6"}, 30),
} | {kind: ({"type": kind}, least_db) for kind, least_db in NAMED_TYPES.items()}


def settings_for(kind):
    """Every layer in that type. As the job's type, a name would stand for a mix."""
    weights = GGUF_TYPES[kind][0]
    if kind not in NAMED_TYPES:
        return {"weights": weights}
    return {"rules": [{"match": {"name": "*_proj"}, "weights": weights}]}


@pytest.mark.parametrize("kind", GGUF_TYPES)
def test_the_gguf_package_decodes_the_weights_that_the_solver_chose(quantize, tmp_path, kind):
    import gguf

    floats = tiny.save(tmp_path / "float", dtype="F32", **WIDE)
    tiny.save_tokens(tmp_path / "tokens.npz", 4, 32)
    job = tiny.save_job(
        tmp_path, "out.gguf", calibration={"data": "tokens.npz"}, **settings_for(kind)
    )
    quantize("run", job)

    decoded = decoded_by_gguf(tmp_path / "out.gguf")
    assert decoded["token_embd.weight"][0] == "Q8_0"
    assert decoded["output.weight"][0] == ("Q8_0" if kind == "Q8_0" else "Q6_K")
    layers = {layer["name"]: layer for layer in tiny.report_in(tmp_path)["layers"]}
    name = "model.layers.0.self_attn.q_proj"
    stored, values = decoded["blk.0.attn_q.weight"]
    assert stored == kind == layers[name]["weights"]
    scales = floats["model.layers.0.input_layernorm.weight"] / decoded["blk.0.attn_norm.weight"][1]
    halves_apart = values.reshape(4, -1, 2, len(scales)).swapaxes(1, 2).reshape(values.shape)
    measured = sqnr_db(floats[name + ".weight"] * scales, halves_apart)
    assert measured == pytest.approx(layers[name]["weight_sqnr_db"], abs=0.002)
    assert measured > GGUF_TYPES[kind][1]
    label = gguf.GGUFReader(tmp_path / "out.gguf").fields["general.file_type"].contents()
    assert gguf.LlamaFileType(label).name.startswith(f"MOSTLY_{kind}")


@pytest.mark.parametrize("model", ["granite", "granite 4"])
def test_fitted_weights_keep_granite_s_multipliers_apart(quantize, tmp_path, model):
    floats = tiny.save(tmp_path / "float", **MODELS[model])
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 32)
    keys = {"weights": {"type": "Q8_0"}, "calibration": {"data": "tokens.npz"}}
    quantize("run", tiny.save_job(tmp_path, "out.gguf", **keys))
    stored = decoded_by_gguf(tmp_path / "out.gguf")["blk.1.attn_output.weight"][1]
    assert sqnr_db(floats["model.layers.1.self_attn.o_proj.weight"], stored) > 25
    assert tiny.report_in(tmp_path)["outputs"][0]["sqnr_db"] > 35


@pytest.mark.parametrize("model", ["llama", "qwen2"])
def test_inspect_lists_the_tensors_that_the_gguf_package_finds(quantize, tmp_path, model):
    tiny.save(tmp_path / "float", **MODELS[model])
    quantize("run", tiny.save_job(tmp_path, "out.gguf"))
    theirs = {
        name: (kind.replace("F32", "float32"), list(values.shape))
        for name, (kind, values) in decoded_by_gguf(tmp_path / "out.gguf").items()
    }
    listed = json.loads(quantize("inspect", tmp_path / "out.gguf", "--json").stdout)["tensors"]
    assert {each["name"]: (each["type"], each["shape"]) for each in listed} == theirs
    text = quantize("inspect", tmp_path / "out.gguf").stdout
    assert "    14  Q4_0\n" in text
    assert "blk.0.ffn_down.weight: Q4_0 [64, 96]" in text


HIGH_BYTES_OF_FACTORS = {"Q2_K": [-3, -1], "Q3_K": [-1], "Q6_K": [-1], "MXFP4": []}


@pytest.mark.parametrize("kind", GGUF_TYPES)
def test_blocks_of_any_bits_are_read_as_the_gguf_package_reads_them(quantize, tmp_path, kind):
    import gguf

    tiny.save(tmp_path / "float", **WIDE)
    quantize("run", tiny.save_job(tmp_path, "f.gguf", weights={"type": "float"}))
    source, stored = gguf.GGUFReader(tmp_path / "f.gguf"), gguf.GGMLQuantizationType[kind]
    length, size = gguf.GGML_QUANT_SIZES[stored]
    blocks = np.random.default_rng(0).integers(0, 256, (352 * 256 // length, size), np.uint8)
    blocks[:, HIGH_BYTES_OF_FACTORS.get(kind, [1, 3])] &= 0x9F  # keeps them small
    if kind == "MXFP4":
        blocks[:, 0] = 120 + blocks[:, 0] % 8
    blocks = blocks.reshape(352, -1)

    logits = []
    for table, its_type in (blocks, stored), (gguf.dequantize(blocks, stored), None):
        writer = gguf.GGUFWriter(tmp_path / "other.gguf", "llama")
        for key, field in source.fields.items():
            if key.startswith("llama."):
                writer.add_key_value(key, field.contents(), field.types[0])
        writer.add_tensor("token_embd.weight", table, raw_dtype=its_type)
        for tensor in source.tensors[1:]:
            writer.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        tiny.save_tokens(tmp_path / "tokens.npz", 1, 16)
        logits.append(our_logits(quantize, tmp_path / "other.gguf", tmp_path / "tokens.npz"))
    assert sqnr_db(*logits) > 100


@pytest.mark.parametrize("model", MODELS)
def test_a_gguf_file_holds_the_model_and_its_chat_template(quantize, tmp_path, model):
    import gguf

    tiny.save(tmp_path / "float", **MODELS[model])
    tiny.save_tokens(tmp_path / "tokens.npz", 2, 24)
    job = tiny.save_job(tmp_path, "a.gguf", weights={"type": "float"}, check={"data": "tokens.npz"})
    quantize("run", job)
    assert tiny.report_in(tmp_path)["outputs"][0]["max_abs_error"] < 1e-4

    fields = gguf.GGUFReader(tmp_path / "a.gguf").fields
    vocabulary = Tokenizer.from_file(str(tmp_path / "float/tokenizer.json")).get_vocab()
    tokens = fields["tokenizer.ggml.tokens"].contents()
    assert len(tokens) == 352
    assert {text: tokens.index(text) for text in vocabulary} == vocabulary
    assert fields["tokenizer.chat_template"].contents() == tiny.TEMPLATE
    assert fields["tokenizer.ggml.eos_token_id"].contents() == vocabulary["</s>"]


@pytest.mark.parametrize(
    ("model", "kind"),
    [*((model, "Q4_0") for model in MODELS), *(("wide", kind) for kind in list(GGUF_TYPES)[1:])],
)
def test_llama_cpp_splits_text_alike_and_predicts_what_we_do(quantize, tmp_path, model, kind):
    llama_cpp("tokenize", "--help")
    tiny.save(tmp_path / "float", **MODELS.get(model, WIDE))
    text, output = tmp_path / "text.txt", tmp_path / "out.gguf"
    text.write_text((tiny.TEXT + "Über 12345 new words, \tunseen.\n") * 3 + "End")
    tokenizer = Tokenizer.from_file(str(tmp_path / "float/tokenizer.json"))
    tokens = tokenizer.encode(text.read_text()).ids
    quantize("run", tiny.save_job(tmp_path, output.name, **settings_for(kind)))

    printed = llama_cpp("tokenize", "-m", output, "-f", text, "--ids", "--no-escape")
    assert json.loads(printed.splitlines()[0]) == tokens
    np.savez(tmp_path / "tokens.npz", input_ids=[tokens[:64]])
    ours = log_softmax(our_logits(quantize, output, tmp_path / "tokens.npz"))[0, 32:-1]
    theirs = llama_cpp_predictions(output, text, 64)
    assert sqnr_db(theirs - theirs.mean(), ours - theirs.mean()) > 25
