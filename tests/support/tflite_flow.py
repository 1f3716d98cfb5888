"""Small TFLite networks with IF and WHILE."""

from contextlib import contextmanager

import numpy as np

from tflite_jobs import Builder

WIDTH = 32
ROW, MATRIX, INDEX = ((1, WIDTH), np.float32), ((WIDTH, WIDTH), np.float32), ((), np.int32)


@contextmanager
def subgraph(net, *inputs):
    """Gives its place and its inputs."""
    outer = net.graph
    net.start_subgraph()
    yield len(net.file.subgraphs) - 1, [net.input(*each) for each in inputs]
    net.graph = outer


def matrix(net):
    return net.constant(net.normal(WIDTH, WIDTH) / WIDTH**0.5)


def fork(net, condition, x, weights):
    """One branch is handed its weights, and the other holds its own."""
    with subgraph(net, ROW, MATRIX) as (first, (row, given)):
        net.graph.outputs = [net("TANH", [net.dense(row, given)], ROW[0])]
    with subgraph(net, ROW, MATRIX) as (second, (row, _)):
        net.graph.outputs = [net.dense(row, matrix(net), relu=True)]
    places = {"thenSubgraphIndex": first, "elseSubgraphIndex": second}
    return net("IF", [condition, x, weights], ROW[0], "If", **places)


def branches():
    net = Builder(WIDTH)
    first = net("GATHER", [net.x, [0]], (1, 1), "Gather", axis=1)
    signs = net.op("CAST", [net("SIGN", [first], (1, 1))], net.tensor((1, 1), np.int32))
    positive = net.op("GREATER", [signs, net.constant(0)], net.tensor((1, 1), bool))
    net.dense(fork(net, positive, net.x, matrix(net)), matrix(net))
    return net


def recurrence():
    """Two loops that share their subgraphs, whose body has a branch for odd and even trips."""
    net, variables = Builder(WIDTH), (INDEX, ROW, MATRIX, INDEX)

    def integers(op, left, right, dtype=np.int32, options=None):
        return net.op(op, [left, right], net.tensor((), dtype), options)

    with subgraph(net, *variables) as (condition, (trip, _, _, trips)):
        net.graph.outputs = [integers("LESS", trip, trips, bool)]
    with subgraph(net, *variables) as (body, (trip, state, weights, trips)):
        half = integers("FLOOR_DIV", trip, net.constant(2))
        even = integers("EQUAL", integers("ADD", half, half, options="Add"), trip, bool)
        following = integers("ADD", trip, net.constant(1), options="Add")
        net.graph.outputs = [following, fork(net, even, state, weights), weights, trips]

    x = net.x
    for trips in 2, 3:
        results = [net.tensor(*each) for each in variables]
        operands = [net.constant(0), x, matrix(net), net.constant(trips)]
        net.op(
            "WHILE", operands, results, "While", condSubgraphIndex=condition, bodySubgraphIndex=body
        )
        x = results[1]
    net.binary("ADD", x, net.x)
    return net
