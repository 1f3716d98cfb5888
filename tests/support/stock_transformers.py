"""Checkpoints as transformers runs them. It is slow to import, so that waits for the first use."""


def transformers_logits(folder, tokens):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    model, faults = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, attn_implementation="eager"
    )
    assert not any(faults.values()), faults
    with torch.no_grad():
        return model(torch.from_numpy(tokens)).logits.numpy()
