"""The rotation of the residual stream that is folded into a compressed-tensors folder."""

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import stock_checkpoints as stock
import stock_embedders as embedders
import tiny_checkpoints as tiny
from checkpoint_families import our_logits, sqnr_db
from stock_transformers import transformers_logits
from stopped_jobs import damage, finished_layers, stop_before_the_check

DATA = {"calibration": {"data": "tokens.npz"}, "check": {"data": "unseen.npz"}}
INT4 = {"weights": {"type": "int4", "granularity": "channel"}}
INT8 = {"weights": {"type": "int8"}, "activations": {}}  # whose inputs are then dynamic


@pytest.fixture
def tokens(tmp_path):
    tiny.save_tokens(tmp_path / "tokens.npz", 16, 48)
    return tiny.save_tokens(tmp_path / "unseen.npz", 4, 48, seed=1)


def embedding_in(folder):
    with safe_open(folder / "model.safetensors", "np") as file:
        names = file.keys()
        return file.get_tensor(next(k for k in names if "embed_tokens." in k or "embed_in." in k))


def is_rotated(folder):
    return not np.array_equal(embedding_in(folder / "float"), embedding_in(folder / "out"))


@pytest.mark.parametrize("name", ["granite", "phi 3", "qwen3 moe", "qwen3.5 moe"])
def test_float_tensors_are_rotated_exactly(quantize, tmp_path, tokens, name):
    """The one layer with codes is all zeros, so nothing is rounded."""
    if name == "granite":
        settings = {"attention_bias": True, "mlp_bias": True, "hidden_size": 192}
        tiny.save(tmp_path / "float", name, "F32", **tiny.MULTIPLIERS, **settings)
    else:
        stock.save(tmp_path / "float", name)
    tensors = load_file(tmp_path / "float/model.safetensors")
    silent = max(key for key in tensors if key.endswith("o_proj.weight"))
    tensors[silent] *= 0
    tensors["model.layers.0.input_layernorm.weight"][:2] = 0, -1
    tiny.save_safetensors(tmp_path / "float/model.safetensors", tensors, "F32")
    rules = [{"match": {"name": silent.removesuffix(".weight")}} | INT4]
    quantize("run", tiny.save_job(tmp_path, "out", weights={"type": "float"}, rules=rules, **DATA))
    assert is_rotated(tmp_path)
    if "moe" in name:  # transformers loads no float experts beside quantized layers
        got = our_logits(quantize, tmp_path / "out", tmp_path / "unseen.npz")
    else:
        got = transformers_logits(tmp_path / "out", tokens)
    assert sqnr_db(transformers_logits(tmp_path / "float", tokens), got) > 90


@pytest.mark.parametrize(
    ("name", "effort"), [("phi 3", "fast"), ("mixtral", "standard"), ("qwen3.5 moe", "standard")]
)
def test_transformers_computes_the_same_model(quantize, tmp_path, tokens, name, effort):
    stock.save(tmp_path / "float", name, "float16")
    quantize("run", tiny.save_job(tmp_path, "out", effort=effort, **INT8, **DATA))
    assert is_rotated(tmp_path)
    assert embedding_in(tmp_path / "out").dtype == np.float16
    want, got = (transformers_logits(tmp_path / k, tokens) for k in ("float", "out"))
    # A few tokens go to other experts.
    assert np.median(((want - got) ** 2).sum(-1) / (want**2).sum(-1)) < 0.01


def save_with_outliers(folder, tied):
    """The same model either way, with loud and quiet channels in its stream."""
    tensors = tiny.save(folder / "float", dtype="F32", tie_word_embeddings=tied)
    scales = np.ones(64, np.float32)
    scales[[3, 17, 40]] = 12, 1 / 12, 1 / 12
    for name, values in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            values *= scales[:, None]
        elif "embed_tokens" in name:
            values *= scales
        elif name.endswith("_proj.weight"):
            values /= scales
    tensors["model.norm.weight"] /= scales**2
    if not tied:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    tiny.save_safetensors(folder / "float/model.safetensors", tensors, "F32")


@pytest.mark.usefixtures("tokens")
@pytest.mark.parametrize("keys", [INT4, INT8], ids=["int4", "int8"])
@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_outlier_channels_cost_less_than_with_a_tied_head(quantize, tmp_path, keys, effort):
    data = {key: {"data": str(tmp_path / each["data"])} for key, each in DATA.items()}
    divergence = {}
    for tied in False, True:
        save_with_outliers(folder := tmp_path / str(tied), tied)
        quantize("run", tiny.save_job(folder, "out", effort=effort, **keys, **data))
        assert is_rotated(folder) != tied
        divergence[tied] = tiny.report_in(folder)["tokens"]["kl_divergence"]
    assert divergence[False] < 0.8 * divergence[True]


def with_rule(**scheme):
    return INT4 | {"rules": [{"match": {"name": "*.down_proj"}} | scheme]}


OTHER_SCHEMES = {
    "blocks": {},
    "int8 weights alone": {"weights": {"type": "int8"}},
    "fp8": INT8 | {"weights": {"type": "fp8"}},
    "some blocks": with_rule(weights={"granularity": "block"}),
    "some fixed scales": with_rule(weights={"type": "int8"}, activations={"type": "int8"}),
}


@pytest.mark.usefixtures("tokens")
@pytest.mark.parametrize("scheme", OTHER_SCHEMES)
def test_other_schemes_are_not_rotated(quantize, tmp_path, scheme):
    tiny.save(tmp_path / "float", dtype="F32")
    quantize("run", tiny.save_job(tmp_path, "out", **OTHER_SCHEMES[scheme], **DATA))
    assert not is_rotated(tmp_path)


OBSTACLES = {
    "pythia": {},  # its norms subtract the mean
    "olmo 2": {},  # these two have norms after their branches
    "gemma 2": {"tie_word_embeddings": False},
    "phi 3": {"hidden_size": 96},
}


@pytest.mark.parametrize("name", OBSTACLES)
def test_a_model_that_would_change_is_not_rotated(quantize, tmp_path, name):
    stock.save(tmp_path / "float", name, **OBSTACLES[name])
    quantize("run", tiny.save_job(tmp_path, "out", effort="fast", **INT4))
    assert not is_rotated(tmp_path)


def test_an_embedder_is_not_rotated(quantize, tmp_path):
    embedders.save(tmp_path / "float", "qwen3")
    quantize("run", tiny.save_job(tmp_path, "out", effort="fast", **INT4))
    assert not is_rotated(tmp_path)


@pytest.mark.usefixtures("tokens")
def test_rotated_tensors_are_not_compared_with_the_float_model_s(quantize, tmp_path):
    tiny.save(tmp_path / "float")
    job = tiny.save_job(tmp_path, "out", **INT8, **DATA)
    for command in "run", "check":
        quantize(command, job, "--set", f"report.html={tmp_path}/page.html")
        for layer in tiny.report_in(tmp_path)["layers"]:
            if layer["name"].endswith(("embed_tokens", "o_proj", "down_proj")):
                assert layer["sqnr_db"] is None
            else:
                assert layer["sqnr_db"] > 20
            if layer["name"].endswith("_proj"):
                assert layer["blame"] is None if command == "check" else 0 < layer["blame"] < 0.5


@pytest.mark.usefixtures("tokens")
def test_a_stopped_job_resumes_to_the_same_bytes(quantize, tmp_path):
    tiny.save(tmp_path / "float")
    job, weights = (
        tiny.save_job(tmp_path, "out", **INT4, **DATA),
        tmp_path / "out/model.safetensors",
    )
    quantize("run", job, "--threads", 1)
    whole = weights.read_bytes()
    stop_before_the_check("out", job)
    places = [at + 100 for at, _ in finished_layers(tmp_path / "out")[::2]]
    damage(tmp_path / "out", [0, *places])  # the embedding comes first
    quantize("run", job, "--threads", 2)
    assert "resumed with 7 layers" in str(tiny.report_in(tmp_path)["warnings"])
    assert weights.read_bytes() == whole
