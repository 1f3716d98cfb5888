"""Mixtures of experts: what is calibrated, what rules do, and the memory that a job takes."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import stock_checkpoints as stock
import tiny_checkpoints as tiny
from checkpoint_families import our_logits, sqnr_db
from peak_memory import peak_mib
from processes import BINARY
from stock_llama_cpp import decoded_by_gguf, llama_cpp, types_of
from stock_transformers import transformers_logits, transformers_model

DATA = {"calibration": {"data": "tokens.npz"}}
FIRST_RARE_TOKEN = 250


@pytest.fixture
def folder(tmp_path):
    stock.save(tmp_path / "float", "qwen3 moe")
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 48)
    return tmp_path


def save_with_a_rare_expert(folder):
    """The rare tokens go to expert 0 and no others do, and their inputs are otherwise alike."""
    stock.save(folder, "qwen3 moe", num_hidden_layers=1, num_experts_per_tok=1)
    tensors, rng = load_file(folder / "model.safetensors"), np.random.default_rng(0)
    block, table = "model.layers.0.", tensors["model.embed_tokens.weight"]
    table[:] = (
        rng.standard_normal((352, 64))
        @ np.diag(0.9 ** np.arange(64))
        @ rng.standard_normal((64, 64))
        / 50
    )
    table[:, 0] = np.where(np.arange(352) < FIRST_RARE_TOKEN, -0.01, 0.01)
    tensors[block + "self_attn.o_proj.weight"][:] = 0
    tensors[block + "mlp.gate.weight"][0] = np.eye(64)[0] * 1000
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("reached", [0, 3])
def test_an_expert_that_few_samples_reach_is_fitted_and_not_overfitted(quantize, tmp_path, reached):
    save_with_a_rare_expert(tmp_path / "float")
    rng = np.random.default_rng(0)
    tokens = rng.integers(2, FIRST_RARE_TOKEN, (14, 48))
    tokens[2 : 2 + reached, 5] = FIRST_RARE_TOKEN + np.arange(reached)
    np.savez(tmp_path / "tokens.npz", input_ids=tokens)
    np.savez(tmp_path / "rare.npz", input_ids=rng.integers(FIRST_RARE_TOKEN, 352, (8, 48)))

    def sqnr(**keys):
        keys |= {"weights": {"type": "F16"}, "check": {"data": "rare.npz"}}
        rules = [{"match": {"name": "*.experts.*"}, "weights": {"type": "Q4_0"}}]
        quantize("run", tiny.save_job(tmp_path, "out.gguf", rules=rules, **keys))
        return tiny.report_in(tmp_path)["outputs"][0]["sqnr_db"]

    plain = sqnr(effort="fast")
    assert sqnr(effort="fast", **DATA) > plain - 0.2
    assert sqnr(**DATA) > plain + 2


def test_routers_stay_float_and_the_bytes_do_not_follow_the_threads(quantize, folder):
    written = []
    for threads in 1, 3:
        quantize("run", tiny.save_job(folder, "out.gguf", **DATA), "--threads", threads)
        written.append((folder / "out.gguf").read_bytes())
    assert written[0] == written[1]
    kind, stored = decoded_by_gguf(folder / "out.gguf")["blk.1.ffn_gate_inp.weight"]
    exact = load_file(folder / "float/model.safetensors")["model.layers.1.mlp.gate.weight"]
    assert kind == "F32" and np.array_equal(stored, exact)


RULES = [{"match": {"name": "*.1.mlp.experts.3.up_proj"}, "weights": {"type": "int8"}}]


def test_in_gguf_a_rule_for_one_expert_holds_for_that_matrix_of_all(quantize, folder):
    quantize("run", tiny.save_job(folder, "out.gguf", rules=RULES, **DATA))
    types = types_of(folder / "out.gguf")
    assert [name for name in types if "exps" in name and types[name] != "Q4_0"] == [
        "blk.1.ffn_up_exps.weight"
    ]
    assert tiny.report_in(folder)["outputs"][0]["sqnr_db"] > 8


def stock_and_our_logits(quantize, folder):
    """transformers' logits for the output, and the check's."""
    tokens = tiny.save_tokens(folder / "few.npz", 2, 24)
    ours = our_logits(quantize, folder / "out", folder / "few.npz")
    return transformers_logits(folder / "out", tokens), ours


def test_in_compressed_tensors_it_holds_for_all_experts(quantize, folder):
    quantize("run", tiny.save_job(folder, "out", rules=RULES, **DATA))
    for layer in tiny.report_in(folder)["layers"]:
        assert ("int8" in str(layer["weights"])) == ("experts" in layer["name"])
    assert sqnr_db(*stock_and_our_logits(quantize, folder)) > 80


def stock_db(quantize, folder):
    theirs, ours = stock_and_our_logits(quantize, folder)
    return np.median([sqnr_db(*pair) for pair in zip(theirs[0], ours[0], strict=True)])


def test_transformers_runs_the_default_scheme(quantize, folder):
    quantize("run", "float", "--data=tokens.npz", "--output=out", cwd=folder)
    assert stock_db(quantize, folder) > 80


@pytest.mark.parametrize("size", [256_000, 270_000])
def test_transformers_runs_what_a_budget_chooses(quantize, folder, size):
    quantize("run", "float", "--data=tokens.npz", "--output=out", f"--size={size}", cwd=folder)
    assert stock_db(quantize, folder) > 80


@pytest.mark.parametrize(
    "keys",
    [
        {"weights": {"type": "nvfp4"}},
        {"weights": {"type": "int4", "symmetric": False}},
        {"weights": {"type": "int8"}, "activations": {"type": "dynamic"}},
    ],
)
def test_a_scheme_that_transformers_gets_wrong_is_warned_of(quantize, folder, keys):
    quantize("run", tiny.save_job(folder, "out", effort="fast", **keys))
    assert "transformers" in str(tiny.report_in(folder)["warnings"])
    with pytest.raises((AssertionError, RuntimeError)):
        transformers_model(folder / "out")


def test_a_budget_is_kept_with_whole_stacks(quantize, folder):
    quantize("run", tiny.save_job(folder, "out.gguf", **DATA))
    size = int((folder / "out.gguf").stat().st_size * 1.3)
    quantize(
        "run",
        "float",
        "--data=tokens.npz",
        "--output=mixed.gguf",
        f"--set=budget.size={size}",
        cwd=folder,
    )
    assert 0.85 * size < (folder / "mixed.gguf").stat().st_size <= size


def test_importance_matrices_have_a_row_for_each_expert_as_llama_cpp_s_do(quantize, folder):
    text = folder / "text.txt"
    text.write_text(tiny.TEXT * 12)
    quantize("run", tiny.save_job(folder, "f16.gguf", weights={"type": "F16"}))
    tokens = Tokenizer.from_file(str(folder / "float/tokenizer.json")).encode(text.read_text()).ids
    np.savez(
        folder / "tokens.npz", input_ids=np.reshape(tokens[: len(tokens) // 64 * 64], (-1, 64))
    )
    quantize(
        "calibrate", tiny.save_job(folder, "out.gguf", **DATA), "--output", folder / "ours.gguf"
    )
    llama_cpp(
        "imatrix",
        "-m",
        folder / "f16.gguf",
        "-f",
        text,
        "-c",
        64,
        "-t",
        1,
        "-o",
        folder / "theirs.gguf",
    )
    ours, theirs = (decoded_by_gguf(folder / name) for name in ("ours.gguf", "theirs.gguf"))
    for name in "blk.1.ffn_gate_exps.weight", "blk.1.ffn_down_exps.weight":
        shares = [
            each[f"{name}.in_sum2"][1] / each[f"{name}.counts"][1].sum() for each in (theirs, ours)
        ]
        assert sqnr_db(*shares) > 30

    written = []
    for keys in {}, {"calibration": {"statistics": "theirs.gguf"}}:
        quantize("run", tiny.save_job(folder, "out.gguf", effort="fast", **keys))
        written.append(decoded_by_gguf(folder / "out.gguf")["blk.1.ffn_down_exps.weight"][1])
    assert "lacks" not in str(tiny.report_in(folder)["warnings"])
    assert (written[0] != written[1]).any(axis=(1, 2)).all()


def test_memory_does_not_follow_the_number_of_experts(tmp_path):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 256, "num_hidden_layers": 1}
    tiny.save_tokens(tmp_path / "tokens.npz", 14, 48)
    peaks = []
    for experts in 8, 64:  # 44 MB more, in float32
        stock.save(tmp_path / "float", "qwen3 moe", num_experts=experts, **sizes)
        job = tiny.save_job(tmp_path, "out.gguf", **DATA)
        peaks.append(peak_mib([BINARY, "run", job, "--threads", "1"]))
    assert peaks[1] < peaks[0] + 10
