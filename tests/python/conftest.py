"""Fixtures for the tests of the Python package."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture(scope="session")
def demo():
    """The demo's config and model, and a few of its images with their labels."""
    with np.load(CONFIGS / "demo/test.npz") as test:
        images, labels = test["image"][:40], test["labels"][:40]
    return SimpleNamespace(
        config=CONFIGS / "demo.yaml",
        model=CONFIGS / "demo/fashion.onnx",
        images=images,
        labels=labels,
    )
