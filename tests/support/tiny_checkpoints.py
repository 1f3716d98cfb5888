"""Small random checkpoints, written as transformers would save them but without importing it."""

import json

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

CLASSES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
CLASSES |= {"granite": "Granite", "granitemoehybrid": "GraniteMoeHybrid"}
TEXT = """It's 1234 miles to the Lighthouse, and THEY'RE sailing there in 2 boats:
  one red,one blue.   Naïve sailors count 56789 waves; the keeper counts none!
"""
TEMPLATE = "{% for message in messages %}<s>{{ message.content }}</s>{% endfor %}"

ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
WORDS = ENDINGS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {
    "llama-bpe": WORDS + r"\p{N}{1,3}" + REST,
    "dbrx": WORDS + r"\p{N}{1,3}" + REST,
    "qwen2": WORDS + r"\p{N}" + REST,
    "qwen35": ENDINGS
    + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    + REST.replace(r"{L}", r"{L}\p{M}"),
    "tekken": TEKKEN,
    "gpt-4o": TEKKEN.replace(r"{M}]+|", r"{M}]+" + ENDINGS + "?|")
    .replace(r"{M}]*|", r"{M}]*" + ENDINGS + "?|")
    .replace(r"|\p{N}|", r"|\p{N}{1,3}|"),
}
MULTIPLIERS = {
    "embedding_multiplier": 12,
    "residual_multiplier": 0.3,
    "attention_multiplier": 0.1,
    "logits_scaling": 1.5,
}
GRANITE_4 = MULTIPLIERS | {
    "family": "granitemoehybrid",
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "shared_intermediate_size": 128,
    "splitting": "dbrx",
}
MIXTRAL = {"family": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}


def byte_tokenizer(splitting):
    tokenizer = Tokenizer(models.BPE(ignore_merges=splitting == "llama-bpe"))
    steps = [pre_tokenizers.ByteLevel(False, use_regex=splitting not in PATTERNS)]
    if splitting == "dbrx":
        steps.insert(0, pre_tokenizers.Split(Regex(PATTERNS[splitting]), "removed", invert=True))
    elif splitting in PATTERNS:
        steps.insert(0, pre_tokenizers.Split(Regex(PATTERNS[splitting]), "isolated"))
    elif splitting == "smollm":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    trainer = trainers.BpeTrainer(
        vocab_size=330,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    return tokenizer


def piece_tokenizer():
    """As Llama 2's and Mistral's: spaces are marked, and unknown letters fall back to bytes."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    learner.train_from_iterator(
        [TEXT.replace("ï", "\0").replace("\n", " ")],
        trainers.BpeTrainer(vocab_size=85, show_progress=False),
    )
    learned = json.loads(learner.to_str())["model"]
    pieces = ["<s>", "</s>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: index for index, piece in enumerate([*pieces, *learned["vocab"]])}
    merges = [tuple(pair) for pair in learned["merges"]]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(pieces[:3])
    marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(marks)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


def save_safetensors(path, tensors, dtype):
    header, chunks, offset = {"__metadata__": {"format": "pt"}}, [], 0
    for name, values in tensors.items():
        if dtype == "BF16":
            stored = (values.view(np.uint32) >> 16).astype(np.uint16)
        else:
            stored = values.astype({"F32": np.float32, "F16": np.float16}[dtype])
        end = offset + stored.nbytes
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [offset, end]}
        chunks.append(stored)
        offset = end
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for chunk in chunks:
            file.write(chunk)


def shapes_of(config):
    family, width, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    block = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    block |= {f"self_attn.{k}_proj": (keys, width) for k in "kv"}
    block |= {"self_attn.q_proj": (queries, width), "self_attn.o_proj": (width, queries)}
    if family == "granitemoehybrid":
        inner = config["shared_intermediate_size"]
        block |= {"shared_mlp.input_linear": (2 * inner, width)}
        block |= {"shared_mlp.output_linear": (width, inner)}
    elif family == "mixtral":
        block |= {"block_sparse_moe.gate": (config["num_local_experts"], width)}
        for expert in range(config["num_local_experts"]):
            block |= {f"block_sparse_moe.experts.{expert}.w{k}": (inner, width) for k in "13"}
            block |= {f"block_sparse_moe.experts.{expert}.w2": (width, inner)}
    else:
        block |= {f"mlp.{k}_proj": (inner, width) for k in ("gate", "up")}
        block |= {"mlp.down_proj": (width, inner)}
    block |= {f"self_attn.{k}_norm": (head,) for k in "qk" if family == "qwen3"}
    biased = {"qwen2": ("q_proj", "k_proj", "v_proj")}.get(family, ())
    biased += ("q_proj", "k_proj", "v_proj", "o_proj") * config.get("attention_bias", False)
    biased += ("gate_proj", "up_proj", "down_proj") * config.get("mlp_bias", False)

    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    for index in range(config["num_hidden_layers"]):
        for name, shape in block.items():
            yield f"model.layers.{index}.{name}.weight", shape
            if name.endswith(biased):
                yield f"model.layers.{index}.{name}.bias", shape[:1]
    yield "model.norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], width)


def save(folder, family="llama", dtype="BF16", shards=1, splitting="gpt-2", **settings):
    """Returns the weights. `settings` go into config.json; no `splitting`, no tokenizer."""
    config = {
        "architectures": [CLASSES.get(family, family.title()) + "ForCausalLM"],
        "model_type": family,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": 352,
        "max_position_embeddings": 256,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500.0,
        "tie_word_embeddings": False,
        "bos_token_id": 0,
        "eos_token_id": 1,
    } | settings
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in shapes_of(config):
        values = rng.standard_normal(shape, np.float32)
        if "norm" in name:  # uneven, so that some inputs matter more than others
            tensors[name] = np.exp(values / 2)
        else:
            tensors[name] = values / np.float32(np.sqrt(shape[-1]))

    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    homes = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        part = {name: values for name, values in tensors.items() if homes[name] == file}
        save_safetensors(folder / (file if shards > 1 else "model.safetensors"), part, dtype)
    if shards > 1:
        index = {"metadata": {}, "weight_map": homes}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    if splitting:
        tokenizer = piece_tokenizer() if splitting == "pieces" else byte_tokenizer(splitting)
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        extras = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": TEMPLATE}
        (folder / "tokenizer_config.json").write_text(
            json.dumps(extras | {"model_max_length": 10**30})
        )
    return tensors


def save_tokens(path, count, length, seed=0):
    tokens = np.random.default_rng(seed).integers(2, 330, (count, length))
    np.savez(path, input_ids=tokens)
    return tokens


def save_job(folder, output, **keys):
    """A job for the checkpoint `float` in the folder; JSON is YAML too."""
    job = {"model": "float", "output": output, "report": {"json": "report.json"}}
    job |= {"weights": {"type": "int4", "granularity": "block"}, "activations": {"type": "float"}}
    (folder / "job.yaml").write_text(json.dumps(job | keys))
    return folder / "job.yaml"


def report_in(folder):
    return json.loads((folder / "report.json").read_text())
