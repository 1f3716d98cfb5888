"""Embedders and rerankers against transformers and llama.cpp, from a checkpoint to each output."""

import json

import numpy as np
import pytest
from gguf import GGUFReader
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import stock_embedders as stock
import tiny_checkpoints as tiny
from checkpoint_families import sqnr_db
from stock_embedders import EMBEDDERS, MODELS, RERANKERS
from stock_llama_cpp import embedding_server, llama_cpp, types_of
from tiny_tokenizers import some_sentences

ODD = "Über 12345  new Words, unseen."
DATA = {"calibration": {"data": "calibration.jsonl"}, "check": {"data": "unseen.jsonl"}}


def save_texts(path, name, count, seed):
    width = 2 if name in RERANKERS else 1
    sentences = iter(some_sentences(3 * width * count, seed))
    texts = [" ".join(three) for three in zip(sentences, sentences, sentences, strict=True)]
    texts[0] = ODD
    samples = [texts[first : first + width] for first in range(0, len(texts), width)]
    lines = [json.dumps(dict(zip(("text", "other"), row, strict=False))) for row in samples]
    path.write_text("\n".join(lines))
    return samples


class Case:
    def __init__(self, folder, name, **changes):
        self.folder, self.name, self.source = folder, name, folder / "float"
        self.text = {"field": "text,other" if name in RERANKERS else "text"}
        if "qwen" in name:  # whose prompt is long in so few kinds of tokens
            self.text["length"] = 512
        stock.save(self.source, name, **changes)
        save_texts(folder / "calibration.jsonl", name, 48, seed=0)
        self.samples = save_texts(folder / "unseen.jsonl", name, 12, seed=1)

    def job(self, output, **keys):
        return tiny.save_job(self.folder, output, **{"text": self.text} | keys)

    def ours(self, quantize, model):
        output = self.folder / "results.npz"
        keys = [f"--set=text.{key}={value}" for key, value in self.text.items()]
        quantize("infer", model, "--data", self.folder / "unseen.jsonl", *keys, "--output", output)
        results = np.load(output)["logits" if self.name in RERANKERS else "embeddings"]
        return results.reshape(len(self.samples), -1)

    def theirs(self, model, **keys):
        return stock.results_of(model, self.name, self.samples, **keys)

    def in_llama_cpp(self, model):
        """Of a reranker, only the first label's scores."""
        with embedding_server(model, self.name in RERANKERS) as post:
            if self.name in EMBEDDERS:
                length = {} if "Normalize" in MODELS[self.name][3] else {"embd_normalize": -1}
                found = post("/embedding", content=[text for (text,) in self.samples], **length)
                return np.array([item["embedding"][0] for item in found])
            found = [post("/rerank", query=query, documents=[text]) for query, text in self.samples]
        scores = np.array([[item["results"][0]["relevance_score"]] for item in found])
        return np.log(scores / (1 - scores)) if "qwen" in self.name else scores

    def sqnr_db(self):
        return tiny.report_in(self.folder)["outputs"][0]["sqnr_db"]


@pytest.fixture(scope="module", params=MODELS)
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp("embedder"), request.param)


def test_it_computes_what_transformers_does(quantize, case):
    assert sqnr_db(case.theirs(case.source), case.ours(quantize, case.source)) > 80


def test_its_f16_gguf_gives_the_same_tokens_and_results_in_llama_cpp(quantize, case):
    output = case.folder / "f16.gguf"
    done = quantize("run", case.job(output.name, weights={"type": "F16"}, check=DATA["check"]))
    loses_types = case.name == "bert reranker"
    assert ("token type 0" in done.stdout) == loses_types
    assert (case.sqnr_db() > 50) != loses_types
    kind = tiny.report_in(case.folder)["outputs"][0]["kind"]
    assert kind in (["embedding"] if case.name in EMBEDDERS else ["scores", "classes"])

    tokenizer = Tokenizer.from_file(str(case.source / "tokenizer.json"))
    with embedding_server(output) as post:
        tokens = post("/tokenize", content=tiny.TEXT + ODD, add_special=True)["tokens"]
    assert tokens == tokenizer.encode(tiny.TEXT + ODD).ids
    exact = case.theirs(case.source, types=False)
    theirs = case.in_llama_cpp(output)
    assert sqnr_db(exact[:, : theirs.shape[1]], theirs) > 45
    assert sqnr_db(exact, case.ours(quantize, output)) > 50  # by the tokenizer inside


@pytest.mark.parametrize("name", ["bert", "xlm-roberta", "qwen3"])
def test_fitting_beats_rounding_without_data_and_the_check_is_llama_cpp_s(quantize, tmp_path, name):
    case = Case(tmp_path, name)
    done = quantize("run", case.job("out.gguf", check=DATA["check"]))
    assert "cannot write its own text" in done.stdout
    plain = case.sqnr_db()
    assert "own text" not in quantize("run", case.job("out.gguf", **DATA)).stdout
    assert case.sqnr_db() > plain + 1
    theirs = sqnr_db(case.theirs(case.source), case.in_llama_cpp(tmp_path / "out.gguf"))
    assert theirs == pytest.approx(case.sqnr_db(), abs=1)


def test_transformers_runs_its_compressed_tensors_as_we_do(quantize, case):
    output = case.folder / "out"
    quantize("run", case.job("out", effort="fast"))
    quantize("run", case.job("out", **DATA))  # which replaces the first, with its subfolder
    assert 10 < case.sqnr_db() < 60
    assert sqnr_db(case.theirs(output), case.ours(quantize, output)) > 80


@pytest.mark.parametrize("name", ["bert", "bert reranker", "xlm-roberta", "qwen3 reranker"])
def test_llama_quantize_gives_the_same_types_and_its_files_are_read(quantize, tmp_path, name):
    case = Case(tmp_path, name, hidden_size=256, num_hidden_layers=3)
    source, theirs = tmp_path / "f16.gguf", tmp_path / "theirs.gguf"
    quantize("run", case.job(source.name, weights={"type": "F16"}, effort="fast"))
    llama_cpp("quantize", source, theirs, "Q4_K_M", 1)
    assert sqnr_db(case.in_llama_cpp(theirs), case.ours(quantize, theirs)) > 20
    for model in "float", source.name:
        quantize(
            "run", case.job("out.gguf", model=model, weights={"type": "Q4_K_M"}, effort="fast")
        )
        ours, wanted = types_of(tmp_path / "out.gguf"), types_of(theirs)
        heads = {key: ours[key] for key in ("cls.weight", "cls.output.weight") if key in ours}
        assert ours == wanted | heads and {*heads.values()} <= {"F16", "F32"}


@pytest.mark.parametrize("name", ["bert", "xlm-roberta reranker", "qwen3 reranker"])
def test_a_budget_finds_the_layers_that_matter(quantize, tmp_path, name):
    """The second block's MLP is made to add almost nothing."""
    case = Case(tmp_path, name)
    tensors = load_file(case.source / "model.safetensors")
    for key in tensors:
        if key.endswith((".1.output.dense.weight", ".1.mlp.down_proj.weight")):
            tensors[key] = tensors[key] / 64
    save_file(tensors, case.source / "model.safetensors")
    output, keys = tmp_path / "out.gguf", {"model": "float", "text": case.text} | DATA
    quantize("run", case.job(output.name, weights={"type": "Q5_0"}, **DATA))
    size = output.stat().st_size
    (tmp_path / "job.yaml").write_text(json.dumps(keys | {"output": output.name}))
    quantize("run", tmp_path / "job.yaml", "--size", size)
    assert 0.95 * size < output.stat().st_size <= size
    bits = {
        tensor.name: 8 * tensor.n_bytes / tensor.n_elements for tensor in GGUFReader(output).tensors
    }
    assert bits["blk.1.ffn_up.weight"] < 5 < bits["blk.0.ffn_up.weight"]


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_older_and_barer_folders_are_read_alike(quantize, tmp_path):
    case = Case(tmp_path, "bert")
    exact = case.ours(quantize, case.source)
    weights, modules = case.source / "model.safetensors", case.source / "modules.json"
    tensors = {"bert.embeddings.position_ids": np.arange(256)[None]}
    for key, values in load_file(weights).items():
        older = key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        tensors[f"bert.{older}"] = values
    save_file(tensors, weights)
    modules.write_text("\ufeff" + modules.read_text())
    assert np.array_equal(case.ours(quantize, case.source), exact)
    modules.unlink()
    means = case.ours(quantize, case.source)
    lengths = np.linalg.norm(means, axis=1, keepdims=True)
    assert lengths.min() > 2 and sqnr_db(exact, means / lengths) > 100


POOLING, CASED = "1_Pooling/config.json", {"type": "BertNormalizer", "lowercase": False}
REFUSALS = [
    ("bert", POOLING, {"pooling_mode": "max"}, "pooling_mode max is not supported; export"),
    ("bert", POOLING, {"pooling_mode_cls_token": True}, "several modes"),
    ("bert", POOLING, {"include_prompt": False}, "include_prompt"),
    ("bert", "modules.json", [{"type": "models.Dense"}], "the module Dense"),
    ("bert", "config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
    ("bert", "config.json", {"is_decoder": True}, "is_decoder"),
    ("bert", "tokenizer.json", {"normalizer": CASED}, "uncased BERT"),
    ("bert", "tokenizer.json", {"post_processor": None}, "0 tokens before"),
    ("xlm-roberta", "tokenizer.json", {"normalizer": {"type": "NFKC"}}, "SentencePiece's steps"),
    ("xlm-roberta", "config.json", {"pad_token_id": 257}, "leaves no positions"),
    ("bert reranker", "config.json", {"architectures": ["BertForMaskedLM"]}, "modules.json"),
    ("qwen3 classifier", "config.json", {"num_labels": 2}, "num_labels"),
    ("qwen3 reranker", "1_LogitScore/config.json", {"true_token_id": 352}, "true_token_id"),
]


@pytest.mark.parametrize(("name", "file", "more", "words"), REFUSALS)
def test_what_would_be_wrong_is_refused_by_name(quantize, tmp_path, name, file, more, words):
    case = Case(tmp_path, name)
    edit(case.source / file, lambda old: old + more if isinstance(old, list) else old | more)
    assert words in quantize("run", case.job("out.gguf"), expect=2).stderr


def test_an_encoder_has_no_cache_and_only_its_own_positions(quantize, tmp_path):
    case = Case(tmp_path, "xlm-roberta", max_position_embeddings=12)
    quantize("run", case.job("out.gguf", **DATA))
    job = case.job("out.gguf", text={"length": 11}, **DATA)
    assert "only 10 positions" in quantize("run", job, expect=2).stderr
    job = case.job("out", kv_cache="fp8", **DATA)
    assert "no KV cache" in quantize("run", job, expect=2).stderr
    job = case.job("out", weights={"type": "fp8"}, activations={"type": "fp8"})
    assert "need samples" in quantize("run", job, expect=2).stderr
