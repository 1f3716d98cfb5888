"""The mix of GGUF's types that a budget chooses."""

import json
import re

import pytest

import stock_checkpoints as stock
import tiny_checkpoints as tiny
from stock_llama_cpp import llama_cpp_predictions

DATA = {"calibration": {"data": "tokens.npz"}, "check": {"data": "unseen.npz"}}
AUTO = {"weights": {}, "activations": {}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its first MLP adds little to the residual stream, so the errors there hardly matter."""
    made = tmp_path_factory.mktemp("budget")
    tensors = tiny.save(
        made / "float", hidden_size=256, intermediate_size=256, tie_word_embeddings=True
    )
    tensors["model.layers.0.mlp.down_proj.weight"] /= 30
    tiny.save_safetensors(made / "float/model.safetensors", tensors, "BF16")
    tiny.save_tokens(made / "tokens.npz", 16, 64)
    tiny.save_tokens(made / "unseen.npz", 8, 64, seed=1)
    return made


def run(quantize, folder, *flags, **keys):
    done = quantize("run", tiny.save_job(folder, "out.gguf", **AUTO | keys), *flags)
    return tiny.report_in(folder), (folder / "out.gguf").read_bytes(), done.stdout


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_it_beats_the_named_mix_of_its_size(quantize, folder, effort):
    named, content, _ = run(quantize, folder, "--type", "Q4_K_M", effort=effort, **DATA)
    size = len(content)
    report, content, summary = run(quantize, folder, "--size", size, effort=effort, **DATA)
    assert 0.98 * size < len(content) <= size
    assert report["tokens"]["kl_divergence"] < 0.7 * named["tokens"]["kl_divergence"]

    types = {each["name"]: each["weights"] for each in report["layers"] if each["weights"]}
    bits = {name: int(re.search(r"\d", kind)[0]) for name, kind in types.items()}
    assert bits["model.layers.0.mlp.up_proj"] < bits["model.layers.1.mlp.up_proj"]
    assert types["lm_head"] == types["model.embed_tokens"]
    assert all(f"{kind} (" in summary for kind in types.values())

    (text := folder / "text.txt").write_text(tiny.TEXT * 3)
    assert len(llama_cpp_predictions(folder / "out.gguf", text, 32))
    assert (
        run(quantize, folder, "--size", size, "--threads", 3, effort=effort, **DATA)[1] == content
    )
    rules = re.search(
        r"^rules:\n(  .*\n)+",
        run(quantize, folder, "--size", size, "--verbose", effort=effort, **DATA)[2],
        re.M,
    )
    job = tiny.save_job(folder, "out.gguf", effort=effort, **AUTO | DATA)
    lines = [f"{key}: {value}" for key, value in json.loads(job.read_text()).items() if value]
    job.write_text("\n".join([*lines, rules[0]]))
    quantize("run", job, "--type", "int8")
    assert (folder / "out.gguf").read_bytes() == content


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_it_needs_no_data(quantize, folder, effort):
    keys = {"effort": effort, "text": {"length": 32}, "check": {"data": "unseen.npz"}}
    small, large = (run(quantize, folder, "--size", size, **keys) for size in (450_000, 700_000))
    assert len(small[1]) <= 450_000 < 680_000 < len(large[1]) <= 700_000
    assert large[0]["tokens"]["kl_divergence"] < small[0]["tokens"]["kl_divergence"] / 4


def test_a_budget_that_nothing_fits_gives_the_least_size(quantize, folder):
    job = tiny.save_job(folder, "none.gguf", **AUTO | DATA)
    least = re.search(r"takes (\d+) bytes", quantize("run", job, "--size", 1000, expect=2).stderr)[
        1
    ]
    assert len(run(quantize, folder, "--size", least, **DATA)[1]) == int(least)


@pytest.mark.parametrize("name", ["mixtral", "gpt-oss", "gpt2", "gemma 2"])
def test_other_architectures_take_a_budget(quantize, tmp_path, name):
    stock.save(tmp_path / "float", name)
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 48)
    tiny.save_tokens(tmp_path / "unseen.npz", 8, 48, seed=1)
    named, content, _ = run(quantize, tmp_path, "--type", "Q5_0", **DATA)
    report, chosen, _ = run(quantize, tmp_path, "--size", len(content), **DATA)
    assert len(chosen) <= len(content)
    assert report["tokens"]["kl_divergence"] < 1.3 * named["tokens"]["kl_divergence"]


def test_a_size_just_under_a_mix_gives_the_next_and_not_the_smallest(quantize, folder):
    size = 700_000
    for _ in range(4):
        written = len(run(quantize, folder, "--size", size, effort="fast")[1])
        assert 0.97 * size < written <= size
        size = written - 1
