"""Small random GGUF files of architectures that llama.cpp runs and ptq does not."""

import numpy as np

WIDTH, WORDS = 256, 352


def olmoe(experts):
    """Its experts' rows do not fill whole bands of 128."""
    keys = {"expert_count": experts, "expert_used_count": 2, "feed_forward_length": 32}
    block = {f"{name}_norm.weight": (WIDTH,) for name in ("attn", "attn_q", "attn_k", "ffn")}
    block |= {f"attn_{name}.weight": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    block |= {f"ffn_{name}_exps.weight": (experts, 32, WIDTH) for name in ("gate", "up")}
    block |= {"ffn_down_exps.weight": (experts, WIDTH, 32), "ffn_gate_inp.weight": (experts, WIDTH)}
    return "olmoe", keys, block, {"output.weight": (WORDS, WIDTH)}


def starcoder():
    block = {"attn_norm.weight": (WIDTH,), "attn_qkv.weight": (3 * WIDTH, WIDTH)}
    block |= {"attn_output.weight": (WIDTH, WIDTH), "ffn_norm.weight": (WIDTH,)}
    block |= {"ffn_up.weight": (32, WIDTH), "ffn_down.weight": (WIDTH, 32)}
    block |= {name.replace("weight", "bias"): shape[:1] for name, shape in block.items()}
    others = {"position_embd.weight": (64, WIDTH), "output_norm.bias": (WIDTH,)}
    return "starcoder", {"feed_forward_length": 32}, block, others


def mamba():
    inner, state, rank = 2 * WIDTH, 16, 32
    keys = {"ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": state}
    keys |= {"ssm.time_step_rank": rank, "attention.head_count": 0, "feed_forward_length": 0}
    block = {"attn_norm.weight": (WIDTH,), "ssm_in.weight": (2 * inner, WIDTH)}
    block |= {"ssm_conv1d.weight": (inner, 4), "ssm_conv1d.bias": (inner,), "ssm_a": (inner, state)}
    block |= {"ssm_x.weight": (rank + 2 * state, inner), "ssm_dt.weight": (inner, rank)}
    block |= {"ssm_dt.bias": (inner,), "ssm_d": (inner,), "ssm_out.weight": (WIDTH, inner)}
    return "mamba", keys, block, {}


KINDS = {"8 experts": olmoe(8), "5 experts": olmoe(5), "fused": starcoder(), "mamba": mamba()}


def save(path, kind, tokenizer_source, blocks, alignment=32):
    """With the tokenizer of another GGUF file."""
    import gguf

    architecture, keys, block, others = KINDS[kind]
    writer, rng = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    sizes = {"context_length": 64, "embedding_length": WIDTH, "block_count": blocks}
    for key, value in (sizes | {"attention.head_count": 4} | keys).items():
        writer.add_uint32(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    if alignment != gguf.GGUF_DEFAULT_ALIGNMENT:
        writer.add_custom_alignment(alignment)
    writer.add_array("general.tags", ["tiny", "random"])
    for name, field in gguf.GGUFReader(tokenizer_source).fields.items():
        if name.startswith("tokenizer."):
            writer.add_key_value(name, field.contents(), *field.types)
    shapes = {"token_embd.weight": (WORDS, WIDTH), "output_norm.weight": (WIDTH,)} | others
    shapes |= {f"blk.{i}.{name}": shape for i in range(blocks) for name, shape in block.items()}
    for name, shape in shapes.items():
        values = rng.standard_normal(shape, np.float32)
        values = np.exp(values / 2) if "norm.weight" in name else values / shape[-1] ** 0.5
        stays = len(shape) == 1 or any(p in name for p in ("_inp", "conv1d", "ssm_a", "position"))
        writer.add_tensor(name, values.astype(np.float32 if stays else np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
