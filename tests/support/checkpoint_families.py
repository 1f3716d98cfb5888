"""The settings of a tiny checkpoint of each family, and ways to compare logits."""

import numpy as np

import tiny_checkpoints as tiny

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama": {"tie_word_embeddings": True, "splitting": "smollm"},
    "llama 3": {"dtype": "F16", "shards": 3, "rope_scaling": LLAMA3_ROPE, "splitting": "llama-bpe"},
    "llama with biases": {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0},
    },
    "mistral": {"family": "mistral", "dtype": "F32", "head_dim": 32, "splitting": "pieces"},
    "mistral nemo": {"family": "mistral", "splitting": "tekken"},
    "qwen2": {"family": "qwen2", "splitting": "qwen2"},
    "qwen3": {"family": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
    "granite": {"family": "granite", "splitting": "smollm", **tiny.MULTIPLIERS},
    "granite 4": tiny.GRANITE_4,
}


def our_logits(quantize, model, data):
    quantize("infer", model, "--data", data, "--output", data.with_name("logits.npz"))
    return np.load(data.with_name("logits.npz"))["logits"]


def sqnr_db(want, got):
    return 10 * np.log10(np.sum(want**2) / max(np.sum((want - got) ** 2), 1e-30))


def log_softmax(logits):
    return logits - np.log(np.exp(logits.astype(np.float64)).sum(-1, keepdims=True))
