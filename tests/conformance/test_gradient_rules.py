"""Each operator's gradient against PyTorch's autograd."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch.nn import functional as F

from gradients import assert_as_autograd, our_gradients
from tiny_models import tensor

RANDOM = np.random.default_rng(0)
IMAGE = (2, 4, 5, 6)
CASES = []


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def case(op, inputs, function, *, positive=False, outputs=1, **attributes):
    """A tuple among the inputs is the shape of a watched one, and an array is a constant. The
    function gets them all, up to the first that is absent."""
    arguments = (op, inputs, function, positive, outputs, attributes)
    CASES.append(pytest.param(*arguments, id=f"{op}-{len(CASES)}"))


for op, function in {
    "Relu": F.relu,
    "LeakyRelu": F.leaky_relu,
    "ThresholdedRelu": lambda x: F.threshold(x, 1, 0),
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "HardSigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Swish": F.silu,
    "Gelu": F.gelu,
    "com.microsoft.Gelu": F.gelu,
    "com.microsoft.QuickGelu": lambda x: x * torch.sigmoid(1.702 * x),
    "Erf": torch.erf,
    "Elu": F.elu,
    "Selu": F.selu,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "Mish": F.mish,
    "Abs": torch.abs,
    "Neg": torch.neg,
    "Exp": torch.exp,
    "Expm1": torch.expm1,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Atan": torch.atan,
    "Dropout": torch.clone,
    "Trilu": torch.triu,
    "Flatten": lambda x: x.flatten(1),
    "Transpose": lambda x: x.permute(3, 2, 1, 0),
    "GlobalAveragePool": lambda x: x.mean((2, 3)),
    "GlobalMaxPool": lambda x: x.amax((2, 3)),
}.items():
    case(op, [(2, 4, 13, 11)], function)
for op in ("Reciprocal", "Sqrt", "Log", "Log1p"):
    case(op, [IMAGE], getattr(torch, op.lower()), positive=True)
case("Gelu", [IMAGE], lambda x: F.gelu(x, approximate="tanh"), approximate="tanh")
case("Celu", [IMAGE], lambda x: F.celu(x, 2), alpha=2.0)
case("Clip", [IMAGE, np.float32(-1), np.float32(2)], torch.clamp)
case("Clip", [IMAGE, None, np.float32(1)], lambda x: x.clamp(max=1))

for op, function in {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Pow": torch.pow,
    "Max": torch.maximum,
    "Min": torch.minimum,
}.items():
    for shapes in ([IMAGE, IMAGE], [(4, 1, 1), IMAGE], [(2, 1, 5, 1), (4, 5, 6)], [IMAGE, ()]):
        case(op, shapes, function, positive=op in ("Div", "Pow"))
case("Add", [(1, 4, 5, 6), (4, 5, 6)], torch.add)
case("Pow", [IMAGE, np.float32(2)], torch.pow)
case("Pow", [IMAGE, np.int64(3)], torch.pow)
case("Sum", [IMAGE, (6,), IMAGE], lambda a, b, c: a + b + c)
case("Mean", [IMAGE, (6,), IMAGE], lambda a, b, c: (a + b + c) / 3)
case("Max", [IMAGE, (6,), IMAGE], lambda a, b, c: a.maximum(b).maximum(c))
case("PRelu", [IMAGE, (4, 1, 1)], lambda x, slopes: F.prelu(x, slopes.ravel()))
case("Where", [normal(5, 6) > 0, IMAGE, (4, 1, 1)], torch.where)


def convolution(image, weights, pads=None, **attributes):
    rank = len(image) - 2
    pads = pads or [0] * 2 * rank

    def function(x, w):
        x = F.pad(x, [pads[axis + end] for axis in reversed(range(rank)) for end in (0, rank)])
        settings = (attributes.get("strides", 1), 0, attributes.get("dilations", 1))
        return getattr(F, f"conv{rank}d")(x, w, None, *settings, attributes.get("group", 1))

    case("Conv", [image, normal(*weights)], function, pads=pads, **attributes)


convolution(IMAGE, (7, 4, 1, 1))
convolution(IMAGE, (7, 4, 1, 1), [1, 0, 0, 1])
convolution(IMAGE, (7, 4, 1, 1), strides=[2, 2])
convolution(IMAGE, (7, 4, 3, 3), [1, 1, 1, 1])
convolution((1, 32, 18, 17), (32, 32, 3, 3), [1, 1, 1, 1])
convolution((2, 3, 16, 15), (5, 3, 3, 2), [0, 2, 1, 0], dilations=[1, 2])
convolution((2, 3, 23, 21), (5, 3, 3, 3), [0, 1, 1, 0], strides=[2, 2])
convolution(IMAGE, (6, 2, 3, 2), [1, 0, 2, 1], group=2)
convolution(IMAGE, (6, 2, 2, 2), [1, 0, 2, 1], group=2, strides=[2, 3], dilations=[2, 1])
convolution((1, 20, 7, 6), (20, 1, 3, 3), [1, 1, 1, 1], group=20)
convolution((2, 20, 7, 6), (20, 1, 3, 3), [0, 0, 1, 1], group=20, strides=[2, 2])
convolution(IMAGE, (8, 1, 3, 3), [1, 1, 1, 1], group=4)
convolution(IMAGE, (8, 1, 3, 3), [1, 1, 1, 1], group=4, strides=[2, 1])
convolution((2, 3, 11), (4, 3, 3), [4, 0], dilations=[2])
convolution((1, 2, 7, 8, 7), (3, 2, 2, 3, 2), [1, 0, 1, 0, 1, 1])
convolution((2, 2, 5, 4, 5), (3, 2, 2, 3, 2), [1, 0, 1, 0, 1, 1], strides=[2, 1, 2])
case("ConvTranspose", [(2, 3, 4, 3, 2), normal(3, 2, 2, 1, 3)], F.conv_transpose3d)
case(
    "ConvTranspose",
    [IMAGE, normal(4, 3, 3, 2)],
    lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), 0, (1, 0), 2)[:, :, 1:, :-2],
    strides=[2, 3],
    pads=[1, 0, 0, 2],
    output_padding=[1, 0],
    group=2,
)
case(
    "ConvTranspose",
    [(2, 3, 5), normal(3, 2, 2)],
    lambda x, w: F.conv_transpose1d(x, w, output_padding=2, dilation=3),
    dilations=[3],
    output_padding=[2],
)

case("MatMul", [(2, 3, 300), normal(300, 5)], torch.matmul)
case("Gemm", [(3, 5), normal(300, 5), normal(300)], F.linear, transB=1)
case("Gemm", [(5, 3), normal(5, 4)], lambda x, w: 2 * x.T @ w, transA=1, alpha=2.0)
case(
    "Gemm",
    [(5, 3), (4, 5), (4,)],
    lambda a, b, c: 2 * a.T @ b.T + 3 * c,
    transA=1,
    transB=1,
    alpha=2.0,
    beta=3.0,
)
for shapes in (
    [IMAGE, (2, 4, 6, 3)],
    [(2, 1, 5, 6), (4, 6, 3)],
    [IMAGE, (6,)],
    [(5,), IMAGE],
    [(5,), (5,)],
    [normal(3, 5), IMAGE],
):
    case("MatMul", shapes, torch.matmul)

for axis in (1, 2, -1):
    case("Softmax", [IMAGE], lambda x, axis=axis: x.softmax(axis), axis=axis)
    case("LogSoftmax", [IMAGE], lambda x, axis=axis: x.log_softmax(axis), axis=axis)
    for p in (1, 2):
        case(
            "LpNormalization", [IMAGE], lambda x, p=p, a=axis: F.normalize(x, p, a), p=p, axis=axis
        )
GAINS = [IMAGE, normal(4), normal(4)]
case("LayerNormalization", [IMAGE, normal(6)], lambda x, g: F.layer_norm(x, [6], g))
case("LayerNormalization", [IMAGE, normal(6)], lambda x, g: F.layer_norm(x, [5, 6]) * g, axis=2)
for op in ("RMSNormalization", "SimplifiedLayerNormalization"):
    case(op, [IMAGE, normal(6)], lambda x, g: F.rms_norm(x, [6], g, 1e-5))
case("InstanceNormalization", GAINS, lambda x, g, b: F.instance_norm(x, None, None, g, b))
case("GroupNormalization", GAINS, lambda x, g, b: F.group_norm(x, 2, g, b), num_groups=2)
case(
    "BatchNormalization",
    [*GAINS, normal(4), abs(normal(4))],
    lambda x, g, b, mean, variance: F.batch_norm(x, mean, variance, g, b),
)

for op, function in {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceL1": lambda x, axes: x.abs().sum(axes),
    "ReduceL2": lambda x, axes: x.square().sum(axes).sqrt(),
    "ReduceSumSquare": lambda x, axes: x.square().sum(axes),
    "ReduceLogSumExp": torch.logsumexp,
}.items():
    case(op, [IMAGE, ints(-1)], lambda x, _, f=function: f(x, [-1]))
    case(op, [IMAGE, ints(0, -2)], lambda x, _, f=function: f(x, [0, 2]), keepdims=0)
    case(op, [IMAGE], lambda x, f=function: f(x, [0, 1, 2, 3]), keepdims=0)

WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
case("MaxPool", [IMAGE], lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), **WINDOW)
case("MaxPool", [(2, 3, 9)], lambda x: F.max_pool1d(x, 2, 1, 0, 2), kernel_shape=[2], dilations=[2])
case("AveragePool", [(2, 3, 4, 4, 5)], lambda x: F.avg_pool3d(x, 2, 1), kernel_shape=[2, 2, 2])
for pads in (0, 1):
    case(
        "AveragePool",
        [IMAGE],
        lambda x, pads=pads: F.avg_pool2d(x, 3, 2, 1, True, bool(pads)),
        count_include_pad=pads,
        **WINDOW,
    )

SIZES = [IMAGE, None, None, ints(2, 4, 11, 4)]
case("Resize", SIZES, lambda x: F.interpolate(x, (11, 4), mode="bilinear"), mode="linear")
case("Resize", SIZES, lambda x: F.interpolate(x, (11, 4), mode="bicubic"), mode="cubic")
case(
    "Resize",
    [IMAGE, None, np.float32([1, 1, 2, 3])],
    lambda x: F.interpolate(x, scale_factor=(2, 3)),
)

PICKS = RANDOM.integers(0, 5, IMAGE)
case("Cast", [IMAGE], torch.clone, to=onnx.TensorProto.DOUBLE)
case("Reshape", [IMAGE, ints(8, -1)], lambda x, _: x.reshape(8, -1))
case("Unsqueeze", [IMAGE, ints(1)], lambda x, _: x[:, None])
case("Squeeze", [(2, 4, 1, 6), ints(2)], lambda x, _: x[:, :, 0])
case("Transpose", [IMAGE], lambda x: x.permute(0, 3, 1, 2), perm=[0, 3, 1, 2])
case("Concat", [IMAGE, normal(2, 1, 5, 6), (2, 3, 5, 6)], lambda *x: torch.cat(x, 1), axis=1)
case("Split", [IMAGE, ints(1, 3)], lambda x, _: x.split([1, 3], 1), outputs=2, axis=1)
case("Slice", [IMAGE, ints(4), ints(0), ints(3), ints(-2)], lambda x, *_: x[..., [4, 2]])
case("Gather", [IMAGE, ints([3, 0], [-1, 1])], lambda x, places: x[:, places], axis=1)
case("GatherElements", [IMAGE, PICKS], lambda x, places: x.gather(2, places), axis=2)
case("GatherND", [IMAGE, ints([1, 2], [0, 3])], lambda x, places: x[tuple(places.T)])
case("ScatterND", [IMAGE, ints([1]), (1, 4, 5, 6)], lambda x, _, new: torch.cat([x[:1], new]))
case("Expand", [(4, 1, 6), ints(*IMAGE)], lambda x, _: x.expand(IMAGE))
case("Tile", [IMAGE, ints(1, 2, 1, 3)], lambda x, _: x.repeat(1, 2, 1, 3))
case("DepthToSpace", [IMAGE], lambda x: F.pixel_shuffle(x, 2), blocksize=2, mode="CRD")
PADS = ints(0, 0, 1, 2, 0, 0, 0, 1)
case("Pad", [IMAGE, PADS, np.float32(3)], lambda x, *_: F.pad(x, (2, 1, 1, 0), value=3))
case("Pad", [IMAGE, PADS], lambda x, _: F.pad(x, (2, 1, 1, 0), "reflect"), mode="reflect")


@pytest.mark.parametrize(("op", "inputs", "function", "positive", "outputs", "attributes"), CASES)
def test_the_rule_gives_autograd_s_gradient(
    tmp_path, op, inputs, function, positive, outputs, attributes
):
    random = np.random.default_rng(1)
    names = ["" if given is None else f"x{slot}" for slot, given in enumerate(inputs)]
    results = [f"y{slot}" for slot in range(outputs)]
    feeds, constants = {}, {}
    for name, given in zip(names, inputs, strict=True):
        if isinstance(given, tuple):
            drawn = random.uniform(0.5, 2, given) if positive else random.normal(0, 2, given)
            feeds[name] = np.asarray(drawn, np.float32)
        elif name:
            constants[name] = np.asarray(given)

    watched = {name: torch.tensor(x, dtype=float, requires_grad=True) for name, x in feeds.items()}
    known = {name: torch.tensor(x) for name, x in constants.items()} | watched
    arguments = [known[name] for name in names[: [*names, ""].index("")]]
    want = function(*(x.double() if x.is_floating_point() else x for x in arguments))

    # A pool of one pixel leaves its input channels-last. None, the first or all get one.
    images = [name for name, x in feeds.items() if x.ndim > 2]
    for pooled in {(), tuple(images[:1]), tuple(images)}:
        nodes = [
            helper.make_node("MaxPool", [x], [x + "p"], kernel_shape=[1] * (feeds[x].ndim - 2))
            for x in pooled
        ]
        domain, _, kind = op.rpartition(".")
        reads = [name + "p" * (name in pooled) for name in names]
        nodes.append(helper.make_node(kind, reads, results, domain=domain, **attributes))
        graph = helper.make_graph(
            nodes,
            op,
            [tensor(name, x.shape) for name, x in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [numpy_helper.from_array(x, name) for name, x in constants.items()],
        )
        opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), tmp_path / "model.onnx")
        got = our_gradients(tmp_path / "model.onnx", feeds, feeds)
        assert_as_autograd(got, want if outputs > 1 else [want], watched)
