"""Small random checkpoints of each architecture, as transformers itself saves them."""

import json

import numpy as np
from tokenizers import pre_tokenizers

import tiny_checkpoints as tiny

SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 352}
SIZES |= {"max_position_embeddings": 256, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
LLAMA = SIZES | {"intermediate_size": 96, "num_key_value_heads": 2}
GEMMA = LLAMA | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 9}
ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 64, "rope_theta": 500.0}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 500.0, "partial_rotary_factor": 0.75}
LONG_ROPE |= {"short_factor": [1, 1.1, 1.3, 1.5, 2, 2.5], "long_factor": [1, 2, 3, 5, 7, 9]}
GEMMA_3 = GEMMA | {"num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
FULL, SLIDING = "full_attention", "sliding_attention"
GEMMA_4 = LLAMA | {"head_dim": 16, "global_head_dim": 32, "sliding_window": 9}
GEMMA_4 |= {"layer_types": [SLIDING, FULL], "final_logit_softcapping": 4.0}
GEMMA_4_SMALL = GEMMA_4 | {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL] * 2}
GEMMA_4_SMALL |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
GEMMA_4_SMALL |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 352}
GEMMA_4_LARGE = GEMMA_4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA_4_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2}
GEMMA_4_EXPERTS |= {"moe_intermediate_size": 32, "hidden_size_per_layer_input": 0}
EXPERTS = LLAMA | {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = LLAMA | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LINEAR = "linear_attention"
QWEN_3_5 = LLAMA | {"head_dim": 32, "num_hidden_layers": 3, "layer_types": [LINEAR, LINEAR, FULL]}
QWEN_3_5 |= {
    "linear_num_key_heads": 2,
    "rms_norm_eps": 1e-3,
}  # random heads may give next to nothing
QWEN_3_5 |= {"linear_num_value_heads": 6, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
QWEN_3_5_EXPERTS = QWEN_EXPERTS | QWEN_3_5 | {"shared_expert_intermediate_size": 64}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 2}

# The model's type, its config and its way to split text.
ARCHITECTURES = {
    "gpt2": ("gpt2", SIZES, "gpt-2"),
    "pythia": ("gpt_neox", SIZES | {"intermediate_size": 96}, "gpt-2"),
    "neox in series": (
        "gpt_neox",
        SIZES
        | {"intermediate_size": 96, "use_parallel_residual": False, "rotary_pct": 1.0}
        | {"tie_word_embeddings": True},
        "gpt-2",
    ),
    "gemma 2": (
        "gemma2",
        GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0},
        "gemma",
    ),
    "gemma 3": ("gemma3_text", GEMMA_3, "gemma"),
    "gemma 3 with eyes": (
        "gemma3",
        {"text_config": GEMMA_3, "vision_config": VISION, "mm_tokens_per_image": 4},
        "gemma",
    ),
    "gemma 4": ("gemma4_text", GEMMA_4_SMALL, "gemma"),
    "gemma 4 moe": ("gemma4_text", GEMMA_4_LARGE | GEMMA_4_EXPERTS, "gemma"),
    "gemma 4 with eyes": (
        "gemma4",
        {"text_config": GEMMA_4_LARGE | {"hidden_size_per_layer_input": 0}}
        | {"vision_config": VISION | {"num_key_value_heads": 1, "position_embedding_size": 8}},
        "gemma",
    ),
    "mistral with eyes": (
        "mistral3",
        {"text_config": LLAMA | {"model_type": "mistral"}, "tie_word_embeddings": False}
        | {"vision_config": VISION | {"model_type": "pixtral"}},
        "tekken",
    ),
    "phi 3": ("phi3", LLAMA, "pieces"),
    "phi 4 mini": (
        "phi3",
        LLAMA | {"rope_parameters": LONG_ROPE, ORIGINAL: 48, "tie_word_embeddings": True},
        "gpt-4o",
    ),
    "olmo 2": ("olmo2", LLAMA, "dbrx"),
    "olmo 3": (
        "olmo3",
        LLAMA
        | {"num_hidden_layers": 4, "sliding_window": 9, "rope_scaling": YARN | {"rope_theta": 5e5}},
        "dbrx",
    ),
    "qwen with yarn": (
        "qwen2",
        LLAMA | {"rope_parameters": YARN | {"attention_factor": 1.3}},
        "qwen2",
    ),
    "qwen3 moe": ("qwen3_moe", QWEN_EXPERTS | {"norm_topk_prob": True}, "qwen2"),
    "qwen3.5": ("qwen3_5_text", QWEN_3_5, "qwen35"),
    "qwen3.5 moe": ("qwen3_5_moe_text", QWEN_3_5_EXPERTS, "qwen35"),
    "qwen3.5 with eyes": (
        "qwen3_5",
        {"text_config": QWEN_3_5 | {"linear_num_value_heads": 2}, "tie_word_embeddings": True}
        | {"vision_config": VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 64}},
        "qwen35",
    ),
    "mixtral": ("mixtral", EXPERTS | {"num_local_experts": 8}, "pieces"),
    "granite moe": ("granitemoe", EXPERTS | tiny.MULTIPLIERS, "gpt-2"),
    "gpt-oss": (
        "gpt_oss",
        EXPERTS | {"head_dim": 32, "sliding_window": 9, "rope_parameters": YARN},
        "gpt-4o",
    ),
}


def gemma_tokenizer():
    tokenizer = tiny.piece_tokenizer()
    tokenizer.normalizer = tokenizer.normalizer[1]
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    return tokenizer


def random_values(name, shape, rng, config):
    values = rng.standard_normal(shape, np.float32)
    if "k_norm" in name and config.model_type.startswith("gemma4"):
        return np.exp(values / 4) / np.sqrt(shape[0], dtype=np.float32)  # its scores have no scale
    if ("norm" in name or ".ln_" in name) and name.endswith("weight"):
        adds_one = config.model_type.startswith(("gemma2", "gemma3", "qwen3_5"))
        return np.exp(values / 4) - (adds_one and "linear_attn" not in name)
    if "A_log" in name:  # so that some heads remember for long
        return values * 2 - 2
    if name.endswith(("layer_scalar", "router.scale", "per_expert_scale")):
        return np.exp(values / 4)
    if "gate_up_proj_bias" in name:  # so that gpt-oss's limit is reached
        return values * 4
    return values if "sinks" in name or "conv1d" in name else values / 8


def save(folder, name, dtype="float32", kind=None, **changes):
    """Returns transformers' model."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, logging

    logging.disable_progress_bar()
    usual_kind, settings, splitting = ARCHITECTURES[name]
    settings = json.loads(json.dumps(settings | changes))  # transformers edits what it is given
    loader = AutoModelForImageTextToText if "text_config" in settings else AutoModelForCausalLM
    config = AutoConfig.for_model(kind or usual_kind, **settings)
    model = loader.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    rng = np.random.default_rng(0)
    scalars = [pair for pair in model.named_buffers() if pair[0].endswith("layer_scalar")]
    for key, parameter in [*model.named_parameters(), *scalars]:
        values = random_values(key, tuple(parameter.shape), rng, config)
        parameter[:] = torch.from_numpy(values.astype(np.float16))  # so that F16 loses nothing
    model.to(getattr(torch, dtype)).save_pretrained(folder)

    others = {"gemma": gemma_tokenizer, "pieces": tiny.piece_tokenizer}
    tokenizer = others[splitting]() if splitting in others else tiny.byte_tokenizer(splitting)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def logits_of(model, tokens):
    import torch

    torch.set_num_threads(1)
    return model(input_ids=torch.from_numpy(np.asarray(tokens))).logits.numpy()
