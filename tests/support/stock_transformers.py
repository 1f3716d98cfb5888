"""Checkpoints as transformers runs them. It is slow to import, so that waits for the first use."""

import contextlib


def transformers_model(folder):
    """In float32, and with any compressed weights unpacked."""
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    torch.compiler.set_stance("force_eager")
    model, faults = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, attn_implementation="eager"
    )
    assert not any(faults.values()), faults
    # The first call unpacks them. Floats of 4 bits become bfloat16, which that call then refuses.
    with contextlib.suppress(RuntimeError), torch.no_grad():
        model(torch.zeros((1, 1), dtype=torch.int64))
    for parameter in model.parameters():
        if parameter.dtype == torch.bfloat16:
            parameter.data = parameter.data.float()
    return model


def transformers_logits(folder, tokens):
    import torch

    with torch.no_grad():
        return transformers_model(folder)(torch.from_numpy(tokens)).logits.numpy()
