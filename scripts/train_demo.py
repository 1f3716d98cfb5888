"""Trains the demo's Fashion-MNIST classifier, and writes it with its samples to configs/demo.

Needs PyTorch, onnx and Debian's dataset-fashion-mnist. Takes a few minutes on one core.
"""

import gzip
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
import torch
from torch import nn

DATASET = Path("/usr/share/datasets/fashion-mnist")
DEMO = Path(__file__).resolve().parent.parent / "configs/demo"

EPOCHS = 2
BATCH = 64
CALIBRATION_SAMPLES = 256
TEST_SAMPLES = 1000

Bytes = npt.NDArray[np.uint8]


def read_split(name: str) -> tuple[Bytes, Bytes]:
    """Images as [N, 1, 28, 28], and their labels."""

    def read(part: str, header_bytes: int) -> Bytes:
        content = gzip.decompress((DATASET / f"{name}-{part}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes).copy()

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8)


def convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    )


class Classifier(nn.Module):
    """Takes pixels from 0 to 255, so that the samples can be stored as bytes."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 16, 3, stride=2)
        self.reduce = convolution(16, 48, 3, stride=2)
        self.depthwise = convolution(48, 48, 3, groups=48)
        self.pointwise = convolution(48, 48, 1)
        self.head = convolution(48, 96, 3, stride=2)
        self.classify = nn.Linear(96 * 4 * 4, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.reduce(self.stem(image).relu()).relu()
        x = (x + self.pointwise(self.depthwise(x).relu())).relu()
        return self.classify(self.head(x).relu().flatten(1))


def train(images: Bytes, labels: Bytes) -> Classifier:
    model = Classifier()
    pixels, classes = torch.from_numpy(images), torch.from_numpy(labels).long()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(pixels[rows].float()), classes[rows]).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    return model


def accuracy(model: Classifier, images: Bytes, labels: Bytes) -> float:
    with torch.no_grad():
        scores = torch.cat([model(batch.float()) for batch in torch.from_numpy(images).split(500)])
    return float(np.mean(scores.argmax(1).numpy() == labels))


def export(model: Classifier, path: Path) -> None:
    torch.onnx.export(
        model,
        (torch.zeros(1, 1, 28, 28),),
        path,
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        opset_version=17,
        do_constant_folding=False,  # keeps the batch norms, for the demo to fold
        dynamo=False,
    )
    onnx.checker.check_model(path, full_check=True)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    images, labels = read_split("train")
    test_images, test_labels = read_split("t10k")
    model = train(images, labels)
    print(f"accuracy on the whole test set: {accuracy(model, test_images, test_labels):.2%}")

    DEMO.mkdir(parents=True, exist_ok=True)
    export(model, DEMO / "fashion.onnx")
    np.savez_compressed(DEMO / "calibration.npz", image=images[:CALIBRATION_SAMPLES])
    np.savez_compressed(
        DEMO / "test.npz", image=test_images[:TEST_SAMPLES], labels=test_labels[:TEST_SAMPLES]
    )


if __name__ == "__main__":
    main()
