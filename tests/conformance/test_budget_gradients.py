"""A budget ranks a graph's layers by gradients, and measures those that they cannot tell of."""

import json
from functools import reduce

import numpy as np
import pytest

import ptq
from networks import Network

WIDTH = 32


def branch(net, gain, name=None):
    return net("MatMul", "x", net.normal(WIDTH, WIDTH) * gain / WIDTH**0.5, name=name)


def add(net, *terms):
    return reduce(lambda a, b: net("Add", a, b), terms)


def background(net, gain=1):
    """Enough layers for gradients to pay, of which `loud` has the largest error."""
    return add(net, *(branch(net, gain / 5) for _ in range(8)), branch(net, gain, "loud"))


@pytest.fixture
def choose(tmp_path):
    """Gives the one layer that the budget has room to raise, and whether any was measured."""

    def run(net, *results, **settings):
        net.save(tmp_path / "m.onnx", *results)
        np.savez(tmp_path / "d.npz", x=net.samples(64))
        stages = set()
        ptq.run(
            model=tmp_path / "m.onnx",
            output=tmp_path / "q.onnx",
            calibration={"data": tmp_path / "d.npz"},
            report={"json": tmp_path / "r.json"},
            effort="fast",
            budget={"bits_per_weight": 5.8},
            progress=lambda stage, *_: stages.add(stage),
            **settings,
        )
        layers = json.loads((tmp_path / "r.json").read_text())["layers"]
        (raised,) = (each["name"] for each in layers if "int8" in (each["weights"] or ""))
        return raised, "trying each layer" in stages

    return run


@pytest.mark.parametrize("threads", [1, 3])
def test_each_output_counts_by_its_own_signal(choose, threads):
    net = Network(WIDTH)
    shared = add(net, background(net), branch(net, 1))
    assert choose(net, shared, branch(net, 0.01, "alone"), threads=threads) == ("alone", False)


@pytest.mark.parametrize(("kind", "raised"), [("signal", "common"), ("classes", "loud")])
def test_what_all_logits_share_does_not_count(choose, kind, raised):
    net = Network(WIDTH)
    common = net("ReduceMean", branch(net, 20, "common"), axes=[1])
    result = add(net, background(net), common)
    assert choose(net, outputs={result: {"kind": kind}}) == (raised, False)


def test_a_layer_whose_error_can_tip_a_rounding_is_measured(choose):
    net = Network(WIDTH)
    tipping = branch(net, 3, "tipping")
    add(net, background(net), net("Round", tipping), net("Mul", tipping, 0.01))
    assert choose(net) == ("tipping", True)


def test_a_layer_with_a_large_predicted_error_is_measured(choose):
    """The slope of a logarithm near 0 promises far more noise than this quiet term can hold."""
    net = Network(WIDTH)
    logarithm = net("Log", net("Abs", branch(net, 1, "spectrum")))
    add(net, background(net), net("Mul", logarithm, 0.1))
    assert choose(net) == ("loud", True)
