"""A random checkpoint with the shapes of Llama 3.2 3B goes to Q4_K_M at the default effort, and its
time and memory are projected to larger ones. It takes 15 GB to make, and 10 GB of disk."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import ours
from jobs import cost
from models import FOLDER

import tiny_checkpoints

SAMPLES, LENGTH, WORDS, KEYS = 32, 256, 128_256, 1024
TOKENS = SAMPLES * LENGTH
INT8_COST = 0.45  # of a float product, from the table of kernels


@dataclass(frozen=True)
class Llama:
    name: str
    blocks: int
    width: int
    inner: int

    def products(self) -> float:
        """In the passes, the Hessians, their factors and the solves."""
        total = 0.0
        for count, inputs, outputs in (
            (self.blocks, self.width, self.width + 2 * KEYS),
            (self.blocks, self.width, self.width),
            (self.blocks, self.width, 2 * self.inner),
            (self.blocks, self.inner, self.width),
            (1, self.width, WORDS),
        ):
            passes = TOKENS * inputs * outputs * (1 + INT8_COST)
            sums = TOKENS * inputs * (inputs / 2 + min(inputs, outputs)) * INT8_COST
            total += count * (passes + sums + inputs**3 / 3 + 2.5 * inputs**2 * outputs)
        return total

    def widest_fit(self) -> int:
        """The values of its Hessian and factor, its rows, and its weights and their refit."""
        return self.inner * (2 * self.inner + 2 * TOKENS + 3 * self.width)


MEASURED = Llama("3B", 28, 3072, 8192)
PROJECTED = Llama("8B", 32, 4096, 14_336), Llama("70B", 80, 8192, 28_672)


def table() -> Iterator[list[str]]:
    source, tokens = FOLDER / "large", FOLDER / "large.npz"
    shutil.rmtree(source, ignore_errors=True)
    tiny_checkpoints.save(
        source,
        shards=8,
        hidden_size=MEASURED.width,
        intermediate_size=MEASURED.inner,
        num_hidden_layers=MEASURED.blocks,
        num_attention_heads=24,
        num_key_value_heads=8,
        vocab_size=WORDS,
        tie_word_embeddings=True,
    )
    tiny_checkpoints.save_tokens(tokens, SAMPLES, LENGTH)
    job = [ours.BINARY, "run", source, "--type", "Q4_K_M", "--data", tokens]
    seconds, mib = cost([*job, "--output", source / "ours.gguf"])
    shutil.rmtree(source)

    yield ["Weights", "Blocks", "Width", "Widest layer", "Hours", "GiB", "How"]
    for model in MEASURED, *PROJECTED:
        hours = seconds / 3600 * model.products() / MEASURED.products()
        gib = mib / 1024 * model.widest_fit() / MEASURED.widest_fit()
        sizes = (f"{size:,}" for size in (model.blocks, model.width, model.inner))
        how = "Measured" if model is MEASURED else "Projected"
        yield [model.name, *sizes, f"{hours:.2f}", f"{gib:.1f}", how]
