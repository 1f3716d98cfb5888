"""Trains on Fashion-MNIST, and keeps the epoch whose int8 model is the most accurate.

An epoch passes the gate if quantizing costs it at most a point of accuracy. Needs ptq[torch] and
the data set, which is Debian's package dataset-fashion-mnist.
"""

import argparse
import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ptq.torch


def read_split(folder: Path, name: str, limit: int | None) -> TensorDataset:
    def read(part: str, header_bytes: int) -> torch.Tensor:
        content = gzip.decompress((folder / f"{name}-{part}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header_bytes))

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)[:limit] / 255
    return TensorDataset(images, read("labels-idx1", 8)[:limit].long())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path("fashion-int8.onnx"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--limit", type=int, help="use only so many images of each split")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    training = DataLoader(read_split(arguments.data, "train", arguments.limit), 128, shuffle=True)
    test = DataLoader(read_split(arguments.data, "t10k", arguments.limit), 500)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.002)
    best = 0.0

    for epoch in range(1, arguments.epochs + 1):
        for images, labels in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

        report = ptq.torch.quantize(
            model,
            training,
            calibration={"samples": 512},
            check_data=test,
            labels=True,
            check={"require": {"accuracy_drop": 0.01}},
        )
        before, after = report["accuracy"]["float"], report["accuracy"]["quantized"]
        verdict = "passed" if report.passed else "missed the gate"
        if report.passed and report.model and after > best:
            best, verdict = after, "kept"
            arguments.output.write_bytes(report.model)
        print(f"epoch {epoch}: float {before:.2%}, int8 {after:.2%}, {verdict}")
    return 0 if best else 1


if __name__ == "__main__":
    sys.exit(main())
