"""Small TFLite networks with MediaPipe's custom operators."""

import numpy as np

from tflite_jobs import Builder

SAME, VALID = 1, 2


def custom(net, name, inputs, shapes, *options):
    operands = [each if type(each) is int else net.constant(each) for each in inputs]
    results = net.op(name, operands, [net.tensor(shape) for shape in shapes])
    net.graph.operators[-1].customOptions = list(np.int32(options).tobytes())
    return results


def pool(net, x, shape, padding, high=2, wide=2):
    options = padding, wide, high, wide, high, 0, 0, 0, 0, 0
    return custom(net, "MaxPoolingWithArgmax2D", [x], [shape] * 2, *options)


def unpool(net, x, places, shape, high=2, wide=2):
    options = VALID, wide, high, wide, high, 0, 0, 0, 0, 0
    return custom(net, "MaxUnpooling2D", [x, places], [shape], *options)[0]


def transposed(size, padding, side):
    net = Builder(6, 6, 4)
    operands = net.x, net.normal(5, size, size, 4) / 4, net.normal(5)
    custom(net, "Convolution2DTransposeBias", operands, [(1, side, side, 5)], padding, 2, 2)
    return net


def pooled(padding, rows, columns):
    net = Builder(7, 11, 4)
    small, places = pool(net, net.x, (1, rows, columns, 4), padding, high=2, wide=3)
    mixed = net.conv(small, net.normal(4, 1, 1, 4))
    unpool(net, mixed, places, (1, 2 * rows, 3 * columns, 4), high=2, wide=3)
    return net


CASES = {
    "transposed": lambda: transposed(2, SAME, 12),
    "transposed_overlapping": lambda: transposed(4, SAME, 12),
    "transposed_valid": lambda: transposed(3, VALID, 13),
    "pooled": lambda: pooled(SAME, 4, 4),
    "pooled_valid": lambda: pooled(VALID, 3, 3),
}
