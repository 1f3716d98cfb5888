"""Rounding alone, without data or a check, on all cores. Each figure is the least of a few runs.
ONNX Runtime's time leaves out starting Python and its imports, though its memory includes them."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import ours
from jobs import cost
from models import FOLDER, minilm
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from stock_llama_cpp import CONDA_PROGRAMS

RUNS = 3
INT4_BLOCKS = ("weights.type=int4", "weights.granularity=block", "activations.type=float")

Cost = tuple[float, float]  # seconds and MiB


def smollm2() -> Path:
    from huggingface_hub import hf_hub_download

    names = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
    paths = [Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M", name)) for name in names]
    return paths[0].parent


def job(source: Path, out: Path, *settings: str) -> list[str | Path]:
    flags = [word for setting in ("effort=fast", *settings) for word in ("--set", setting)]
    return [ours.BINARY, "run", source, "--output", out, "--quiet", *flags]


def run_onnxruntime(source: str) -> None:
    start = time.perf_counter()
    quantizer = MatMulNBitsQuantizer(source, block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(FOLDER / "theirs.onnx"))
    (FOLDER / "seconds").write_text(str(time.perf_counter() - start))


def onnxruntime_cost(source: Path) -> Cost:
    mib = cost([sys.executable, __file__, source])[1]
    return float((FOLDER / "seconds").read_text()), mib


def compare(our_job: list[str | Path], their_cost: Callable[[], Cost]) -> list[str]:
    runs = [(cost(our_job), their_cost()) for _ in range(RUNS)]
    (seconds, mib), (their_seconds, their_mib) = map(min, zip(*runs, strict=True))
    theirs = [f"{their_seconds:.2f}", f"{their_mib:.0f}"]
    return [*theirs, f"{seconds:.2f}", f"{mib:.0f}", f"{their_seconds / seconds:.2f}"]


def table() -> Iterator[list[str]]:
    yield ["Model", "Type", "Peer", "Its seconds", "Its MiB", "Ours", "Our MiB", "Times faster"]
    model = minilm()
    our_job = job(model.path, FOLDER / "ours.onnx", *INT4_BLOCKS)
    figures = compare(our_job, partial(onnxruntime_cost, model.path))
    yield [model.name, "int4 blocks", "MatMulNBitsQuantizer", *figures]

    program = shutil.which("llama-quantize", path=CONDA_PROGRAMS) or shutil.which("llama-quantize")
    if not program:
        print("llama-quantize is missing; scripts/setup --llama installs it", file=sys.stderr)
        return
    halves = FOLDER / "halves.gguf"
    subprocess.run(job(smollm2(), halves, "weights.type=F16"), check=True)
    for mix in ("Q4_0", "Q4_K_M"):
        theirs: list[str | Path] = [program, halves, FOLDER / "theirs.gguf", mix]
        our_job = job(halves, FOLDER / "ours.gguf", f"weights.type={mix}")
        yield ["SmolLM2-135M", mix, "`llama-quantize`", *compare(our_job, partial(cost, theirs))]


if __name__ == "__main__":
    run_onnxruntime(sys.argv[1])
