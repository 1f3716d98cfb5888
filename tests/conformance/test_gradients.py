"""The backward pass through language models, against PyTorch's autograd."""

import numpy as np
import pytest

import stock_checkpoints as stock
from checkpoint_families import sqnr_db
from gradients import our_gradients, seeded_loss

TOKENS = np.random.default_rng(0).integers(2, 330, 24)


def our_results(folder):
    feeds = {"input_ids": TOKENS[None]}
    printed = our_gradients(folder, feeds)[0]
    return {name: tensor for (role, name), tensor in printed.items() if role == "result"}


def their_gradients(model):
    import torch

    found = {}
    model.requires_grad_(True)

    def watch(name):
        def keep(module, inputs, output):
            if torch.is_tensor(output) and output.requires_grad:
                output.register_hook(lambda gradient: found.update({name: gradient.numpy()}))

        return keep

    for name, module in model.named_modules():
        module.register_forward_hook(watch(name))
    seeded_loss([model(torch.tensor(TOKENS)[None]).logits], 0).backward()
    return found


@pytest.mark.parametrize(
    "name",
    [
        "gpt2",
        "pythia",
        "gemma 2",
        "gemma 3",
        "gemma 4",
        "qwen3.5",
        "phi 3",
        "olmo 2",
        "qwen with yarn",
    ],
)
def test_each_layer_has_autograd_s_gradient(tmp_path, name):
    want = their_gradients(stock.save(tmp_path / "float", name))
    got = our_results(tmp_path / "float")
    # The last layers of the branches come after every other kind of operator, and keep their order.
    ends = [
        each
        for each in got
        if each.endswith(("o_proj", "down_proj", "c_proj", "dense", "4h_to_h"))
        or "linear_attn" in each
    ]
    assert len(ends) >= 4
    for each in ends:
        assert sqnr_db(want[each].ravel(), got[each]) > 80, each


@pytest.mark.parametrize("name", ["mixtral", "gpt-oss", "gemma 4 moe", "qwen3.5 moe"])
def test_it_passes_through_experts_whose_shares_are_held_constant(tmp_path, name):
    model = stock.save(tmp_path / "float", name)
    for path, module in model.named_modules():
        if path.endswith(("mlp.gate", "mlp.router", ".router")):
            module.register_forward_pre_hook(lambda module, inputs: (inputs[0].detach(),))
    want, got = their_gradients(model), our_results(tmp_path / "float")
    first = next(each for each in reversed(got) if each.endswith(("o_proj", "out_proj")))
    assert ".0." in first
    assert sqnr_db(want[first].ravel(), got[first]) > 80
