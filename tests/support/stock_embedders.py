"""Small random embedders and rerankers, laid out as sentence-transformers saves them."""

import json

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

import tiny_checkpoints as tiny
import tiny_tokenizers
from stock_checkpoints import LLAMA, SIZES

BERT = SIZES | {"intermediate_size": 96}
ROBERTA = BERT | {"type_vocab_size": 1, "max_position_embeddings": 258, "layer_norm_eps": 1e-5}
QWEN = LLAMA | {"head_dim": 32, "max_position_embeddings": 512, "tie_word_embeddings": True}
YES, NO = 17, 40
MEAN = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}
PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)

# The class, its config, its tokenizer, and the modules that follow it.
EMBEDDERS = {
    "bert": ("BertModel", BERT, "word pieces", {"Pooling": MEAN, "Normalize": None}),
    "xlm-roberta": ("XLMRobertaModel", ROBERTA, "unigram", {"Pooling": {"pooling_mode": "cls"}}),
    "roberta": ("RobertaForMaskedLM", ROBERTA, "roberta", {"Pooling": MEAN}),
    "qwen3": (
        "Qwen3Model",
        QWEN,
        "closed qwen",
        {"Pooling": {"pooling_mode_lasttoken": True}, "Normalize": None},
    ),
}
RERANKERS = {
    "bert reranker": ("BertForSequenceClassification", BERT | {"num_labels": 1}, "word pieces", {}),
    "xlm-roberta reranker": (
        "XLMRobertaForSequenceClassification",
        ROBERTA | {"num_labels": 3},
        "unigram",
        {},
    ),
    "qwen3 reranker": (
        "Qwen3ForCausalLM",
        QWEN,
        "qwen",
        {"LogitScore": {"true_token_id": YES, "false_token_id": NO}},
    ),
    "qwen3 classifier": ("Qwen3ForSequenceClassification", QWEN | {"num_labels": 1}, "qwen", {}),
}
MODELS = EMBEDDERS | RERANKERS


def unigram_tokenizer():
    words = sorted(set(tiny.TEXT.split()))
    pieces = sorted({*"▁".join(words), *["▁" + word[:3] for word in words], "ing", "th"})
    rng, specials = np.random.default_rng(0), ["<s>", "<pad>", "</s>", "<unk>"]
    scored = [(piece, -float(rng.uniform(1, 9))) for piece in pieces]
    tokenizer = Tokenizer(models.Unigram([(text, 0.0) for text in specials] + scored, 3))
    tokenizer.add_special_tokens(specials)
    table = normalizers.Precompiled(tiny_tokenizers.charsmap({"Ü": "U", "\t": " ", "\n": " "}))
    tokenizer.normalizer = normalizers.Sequence([table, normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return tokenizer


def save_tokenizer(path, kind):
    if kind == "word pieces":
        return tiny_tokenizers.save_word_pieces(path)
    if kind == "unigram":
        tokenizer = unigram_tokenizer()
    elif kind == "roberta":
        tokenizer = tiny.byte_tokenizer("gpt-2")
        tokenizer.add_special_tokens(["<end>"])  # since 1 is the padding's
        tokenizer.post_processor = processors.RobertaProcessing(("<end>", 330), ("<s>", 0))
    else:
        tokenizer = tiny.byte_tokenizer("qwen2")
        tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    if kind == "closed qwen":  # and not by config.json's eos_token_id
        closing = [("<s>", 0)]
        tokenizer.post_processor = processors.TemplateProcessing("$A <s>", special_tokens=closing)
    return tokenizer.save(str(path))


def save_modules(folder, modules):
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for name, settings in modules.items():
        path = f"{len(listed)}_{name}"
        listed.append({"path": path, "type": f"sentence_transformers.models.{name}"})
        if settings:
            (folder / path).mkdir(exist_ok=True)
            (folder / path / "config.json").write_text(json.dumps(settings))
    (folder / "modules.json").write_text(json.dumps(listed))


def save(folder, name, **changes):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    class_name, settings, tokenizer, modules = MODELS[name]
    made = getattr(transformers, class_name)
    model = made(made.config_class(**settings | changes)).requires_grad_(False)
    rng = np.random.default_rng(0)
    for key, parameter in model.named_parameters():
        values = rng.standard_normal(tuple(parameter.shape), np.float32)
        values = np.exp(values / 4) if key.lower().endswith("norm.weight") else values / 8
        parameter[:] = torch.from_numpy(values.astype(np.float16))  # so that F16 loses nothing
    model.save_pretrained(folder)
    save_tokenizer(folder / "tokenizer.json", tokenizer)
    if modules:
        save_modules(folder, modules)


def encode(folder, name, texts):
    """Of one text or a pair."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if name in RERANKERS and "qwen" in name:
        return tokenizer.encode(PROMPT.format(*texts))
    return tokenizer.encode(*texts)


def results_of(folder, name, samples, types=True):
    """The embeddings or scores of transformers' model in the folder."""
    import torch
    import transformers

    torch.set_num_threads(1)
    torch.compiler.set_stance("force_eager")
    class_name, _, _, modules = MODELS[name]
    loader = transformers.AutoModel if name in EMBEDDERS else getattr(transformers, class_name)
    model, faults = loader.from_pretrained(folder, output_loading_info=True)
    assert all("pooler" in key for key in faults["missing_keys"]), faults
    assert all("lm_head" in key for key in faults["unexpected_keys"]), faults
    results = []
    for texts in samples:
        encoding = encode(folder, name, texts)
        inputs = {"input_ids": torch.tensor([encoding.ids])}
        if name == "bert reranker" and types:
            inputs["token_type_ids"] = torch.tensor([encoding.type_ids])
        with torch.no_grad():
            x = model(**inputs)[0][0].numpy()
        if name in EMBEDDERS:
            x = {"xlm-roberta": x[0], "qwen3": x[-1]}.get(name, x.mean(0))
        elif "LogitScore" in modules:
            x = x[-1, [YES]] - x[-1, [NO]]
        results.append(x / np.linalg.norm(x) if "Normalize" in modules else x)
    return np.array(results)
