"""llama.cpp's names as weights.type, against llama-quantize."""

import json

import numpy as np
import pytest

import tiny_checkpoints as tiny
from stock_llama_cpp import decoded_by_gguf, llama_cpp, types_of

MIXES = ["Q2_K", "Q3_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K", "Q4_K_S", "Q4_K_M", "Q5_K", "Q5_K_S"]
MIXES += ["Q5_K_M", "Q6_K", "IQ3_S", "IQ3_M", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
MIXES += ["Q8_0", "F16", "BF16"]
# Only a tensor's width counts, so most have few rows.
SHAPES = {
    "wide": {"hidden_size": 256, "intermediate_size": 32, "num_hidden_layers": 5, "head_dim": 8}
    | {"num_key_value_heads": 1},
    "deep": {"hidden_size": 32, "intermediate_size": 256, "num_hidden_layers": 17, "head_dim": 64}
    | {"tie_word_embeddings": True},
    "as 70B": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 80},
    "odd": {"hidden_size": 48, "intermediate_size": 256, "head_dim": 16},
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp("mixes") for name in SHAPES}
    for name, folder in made.items():
        tiny.save(folder / "float", **SHAPES[name])
    return made


def make(quantize, folder, output, mix, **keys):
    quantize("run", tiny.save_job(folder, output, weights={"type": mix}, effort="fast", **keys))
    return folder / output


def make_theirs(quantize, folder, mix, *options):
    if not (folder / "float.gguf").exists():
        make(quantize, folder, "float.gguf", "float")
    llama_cpp("quantize", *options, folder / "float.gguf", folder / "theirs.gguf", mix, 1)
    return folder / "theirs.gguf"


@pytest.mark.parametrize(
    ("shape", "mix"),
    [
        *((shape, mix) for shape in ("wide", "deep") for mix in MIXES),
        ("as 70B", "Q3_K_S"),
    ],
)
def test_each_tensor_has_the_type_that_llama_quantize_gives(quantize, folders, shape, mix):
    theirs = types_of(make_theirs(quantize, folders[shape], mix))
    assert types_of(make(quantize, folders[shape], "ours.gguf", mix.lower())) == theirs


@pytest.mark.parametrize("mix", ["Q4_0", "Q5_0", "IQ4_XS", "IQ4_NL"])
def test_samples_count_as_an_importance_matrix_does(quantize, folders, mix):
    folder = folders["deep"]
    without = types_of(make_theirs(quantize, folder, mix))
    text, matrix = folder / "text.txt", folder / "imatrix.gguf"
    if not matrix.exists():
        text.write_text(tiny.TEXT * 4)
        llama_cpp(
            "imatrix", "-m", folder / "float.gguf", "-f", text, "-c", 32, "-t", 1, "-o", matrix
        )
    theirs = types_of(make_theirs(quantize, folder, mix, "--imatrix", matrix))
    ours = make(quantize, folder, "ours.gguf", mix, calibration={"data": text.name})
    assert types_of(ours) == theirs != without


@pytest.mark.parametrize(
    "mix", ["Q2_K", "Q3_K_S", "Q4_K_S", "Q5_K_S", "Q6_K", "Q5_1", "IQ3_S", "IQ4_XS", "F16", "BF16"]
)
def test_without_samples_the_weights_are_as_near_as_llama_quantize_s(quantize, folders, mix):
    folder = folders["wide"]
    files = make_theirs(quantize, folder, mix), make(quantize, folder, "ours.gguf", mix)
    exact, theirs, ours = (
        decoded_by_gguf(path)["token_embd.weight"][1] for path in (folder / "float.gguf", *files)
    )
    assert np.sum((ours - exact) ** 2) <= 1.02 * np.sum((theirs - exact) ** 2)


def test_a_rule_names_one_type_or_takes_a_tensor_s_from_a_mix(quantize, folders):
    asked = {"*.0.*.v_proj": "q4_k", "*.1.*.v_proj": "Q3_K_L", "*.k_proj": "f16"}
    asked |= {"*.q_proj": "int4", "lm_head": "IQ3_XXS"}
    rules = [{"match": {"name": name}, "weights": {"type": kind}} for name, kind in asked.items()]
    types = types_of(make(quantize, folders["wide"], "ours.gguf", "Q5_K_M", rules=rules))
    got = [types[f"blk.{block}.attn_v.weight"] for block in range(4)]
    assert got == ["Q4_K", "Q5_K", "Q6_K", "Q5_K"]
    assert (types["blk.1.attn_k.weight"], types["blk.1.attn_q.weight"]) == ("F16", "Q4_0")
    assert (types["output.weight"], types["file"]) == ("IQ3_XXS", 17)


def test_a_width_that_no_block_divides_becomes_f16(quantize, folders):
    types = types_of(make(quantize, folders["odd"], "ours.gguf", "Q4_K_S"))
    got = [types[f"{name}.weight"] for name in ("output", "blk.0.ffn_up", "blk.0.ffn_down")]
    assert got == ["F16", "F16", "Q4_K"]


def test_a_tied_head_with_another_float_type_is_written_by_itself(quantize, folders):
    rules = [{"match": {"name": "lm_head"}, "weights": {"type": "BF16"}}]
    types = types_of(make(quantize, folders["deep"], "ours.gguf", "F16", rules=rules))
    assert (types["token_embd.weight"], types["output.weight"]) == ("F16", "BF16")


@pytest.mark.parametrize("mix", ["Q2_K", "IQ3_M", "IQ4_XS"])
def test_llama_quantize_s_files_are_inspected(quantize, folders, mix):
    path = make_theirs(quantize, folders["wide"], mix)
    listed = json.loads(quantize("inspect", path, "--json").stdout)["tensors"]
    ours = {each["name"]: each["type"].replace("float32", "F32") for each in listed}
    assert ours == {name: kind for name, kind in types_of(path).items() if name != "file"}


@pytest.mark.parametrize("mix", ["Q4_K_M", "F16"])
def test_other_targets_refuse_the_names(quantize, folders, mix):
    job = tiny.save_job(folders["wide"], "out", weights={"type": mix})
    assert f"has no {mix}, which is GGUF's" in quantize("run", job, expect=2).stderr
