"""Runs write_gradients, and gives PyTorch's autograd the same seeds."""

import subprocess

import numpy as np

from processes import BINARY

PROBES = 2


def our_gradients(model, feeds, watched=(), memory=1 << 14):
    """For each probe, the flat tensors by role and name. The default memory holds only a few."""
    arrays = model.parent / "feeds.npz"
    np.savez(arrays, **feeds)
    command = [BINARY.parent / "tests/write_gradients", model, arrays, str(memory), *watched]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    probes = [{} for _ in range(PROBES)]
    for probe, role, name, *rest in map(str.split, done.stdout.splitlines()):
        assert (role, name) not in probes[int(probe)]
        probes[int(probe)][role, name] = np.array(rest, float)
    return probes


def seeded_loss(outputs, probe):
    """A sum whose gradient at each float output is the seed of write_gradients."""
    import torch

    total = 0
    for index, y in enumerate(outputs):
        if y.is_floating_point():
            wave = torch.cos(torch.arange(y.numel(), dtype=torch.float64) + 2 * probe + index)
            total = total + (y * (y.detach() + wave.reshape(y.shape).to(y.dtype))).sum()
    return total


def assert_close(got, want, what, tolerance=1e-4):
    want = want.detach().numpy().ravel()
    assert got.shape == want.shape, what
    assert np.abs(got - want).max() <= tolerance * np.abs(want).max(), what


def assert_as_autograd(probes, outputs, watched, tolerance=1e-4):
    """`watched` has the tensors, by name, of exactly the values that were visited."""
    import torch

    for probe, got in enumerate(probes):
        assert {name for role, name in got if role == "gradient"} == set(watched)
        loss = seeded_loss(outputs, probe)
        for name, tensor in watched.items():
            (want,) = torch.autograd.grad(loss, tensor, retain_graph=True)
            assert_close(got["values", name], tensor, name, tolerance)
            assert_close(got["gradient", name], want, name, tolerance)
