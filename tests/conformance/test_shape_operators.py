"""The operators that move data against ONNX Runtime, on seeded random arguments.

Behind a Conv their input arrives channels-last, which the ONNX node tests never cover.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

SHAPE = (2, 8, 6, 10)
TRIALS = 40
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


class Model:
    """Many nodes that each read `self.x`, and whose results are all outputs."""

    def __init__(self, behind_conv):
        self.rng = np.random.default_rng(7)
        self.nodes, self.constants, self.outputs = [], [], []
        self.x = "x"
        if behind_conv:
            # Whole numbers, so that both runtimes hand on exactly the same values.
            weights = self.rng.integers(-2, 3, (SHAPE[1], SHAPE[1], 1, 1)).astype(np.float32)
            [self.x] = self.call("Conv", "x", weights)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def axis(self):
        return int(self.rng.integers(-4, 4))

    def floats(self, low, high, shape):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def name(self, argument):
        if isinstance(argument, str):
            return argument
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(argument), name))
        return name

    def call(self, op, *inputs, results=1, **attributes):
        outputs = [f"{op}{len(self.nodes)}_{i}" for i in range(results)]
        self.nodes.append(helper.make_node(op, map(self.name, inputs), outputs, **attributes))
        return outputs

    def convert(self, op, value, scale, zero):
        return self.call(op, value, np.float32(scale), np.uint8(zero))[0]

    def fake_quantize(self, value, scale, zero):
        codes = self.convert("QuantizeLinear", value, scale, zero)
        return self.convert("DequantizeLinear", codes, scale, zero)

    def check(self, quantize, folder, tolerance):
        graph = helper.make_graph(
            self.nodes,
            "moves",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, SHAPE)],
            [onnx.ValueInfoProto(name=name) for name in self.outputs],
            self.constants,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        path, data, result = folder / "model.onnx", folder / "in.npz", folder / "out.npz"
        x = self.rng.integers(-9, 10, SHAPE).astype(np.float32)
        onnx.save(model, path)
        np.savez(data, x=x)
        quantize("infer", path, "--data", data, "--output", result)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        makers = {name: node for node in self.nodes for name in node.output}
        with np.load(result) as got:
            for name, want in zip(self.outputs, session.run(None, {"x": x}), strict=True):
                np.testing.assert_allclose(
                    got[name], want, 0, tolerance, err_msg=str(makers[name]), strict=True
                )


def transpose(m):
    return m.call("Transpose", m.x, perm=m.rng.permutation(4).tolist())


def slices(m):
    axes = m.rng.permutation(4)[: m.rng.integers(1, 5)]
    steps = m.rng.choice([-3, -1, 1, 1, 2], len(axes))
    low, high = m.rng.integers(-12, 3, len(axes)), m.rng.integers(-2, 12, len(axes))
    starts, ends = np.where(steps > 0, [low, high], [high, low])
    return m.call("Slice", m.x, starts, ends, axes, steps)


def split_and_concat(m):
    axis = m.axis()
    cuts = np.sort(m.rng.integers(0, SHAPE[axis] + 1, 2))
    parts = m.call("Split", m.x, np.diff([0, *cuts, SHAPE[axis]]), axis=axis, results=3)
    return parts + m.call("Concat", parts[2], m.floats(0, 1, SHAPE), parts[0], axis=axis)


def pad(m):
    mode = m.pick(["constant", "reflect", "edge", "wrap"])
    amounts = m.rng.integers(-1, 4, (2, 4))
    amounts[:, 0] = m.rng.integers(0, 2, 2)
    return m.call("Pad", m.x, amounts.ravel(), np.float32(1.5), mode=mode)


def gather(m):
    axis = m.axis()
    indices = m.rng.integers(-SHAPE[axis], SHAPE[axis], m.pick([(), (5,), (2, 3)]))
    return m.call("Gather", m.x, indices, axis=axis)


def tile_and_expand(m):
    [thin] = m.call("Slice", m.x, [0], [1], [m.axis()])
    return m.call("Tile", m.x, m.rng.integers(1, 3, 4)) + m.call(
        "Expand", thin, m.pick([SHAPE, (3, *SHAPE)])
    )


def depth(m):
    [deep] = m.call("SpaceToDepth", m.x, blocksize=2)
    return [deep, *m.call("DepthToSpace", m.x, blocksize=2, mode=m.pick(["DCR", "CRD"]))]


def reshape(m):
    return m.call("Reshape", m.x, m.pick([[0, -1], [-1, 4, 0], [0, 0, 10, 6]])) + m.call(
        "Flatten", m.x, axis=m.axis()
    )


def resize(m, x, **attributes):
    attributes.setdefault("coordinate_transformation_mode", m.pick(TRANSFORMS))
    if m.pick([True, False]):
        return m.call("Resize", x, "", "", [*SHAPE[:2], *m.rng.integers(1, 20, 2)], **attributes)
    scales = np.float32([1, 1, *m.rng.choice([0.4, 0.5, 1, 1.5, 2, 3.3], 2)])
    return m.call("Resize", x, "", scales, **attributes)


def resize_nearest(m):
    rounding = m.pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    return resize(m, m.x, nearest_mode=rounding)


def resize_smoothly(m):
    mode = m.pick(["linear", "cubic"])
    return resize(m, m.x, mode=mode, exclude_outside=int(mode == "cubic" and m.pick([0, 1])))


def resize_with_antialias(m):
    mode, transform = m.pick(["linear", "cubic"]), m.pick(TRANSFORMS[:2])
    return resize(m, m.x, mode=mode, antialias=1, coordinate_transformation_mode=transform)


def crop_and_resize(m):
    region = np.float32([0, 0, *m.floats(-0.2, 0.4, 2), 1, 1, *m.floats(0.6, 1.2, 2)])
    return m.call(
        "Resize",
        *(m.x, region, "", [*SHAPE[:2], 7, 5]),
        mode=m.pick(["nearest", "linear", "cubic"]),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=3.0,
    )


def grid_sample(m):
    return m.call(
        "GridSample",
        *(m.x, m.floats(-2.5, 2.5, (SHAPE[0], 3, 4, 2))),
        mode=m.pick(["nearest", "linear", "cubic"]),
        padding_mode=m.pick(["zeros", "border", "reflection"]),
        align_corners=m.pick([0, 1]),
    )


def roi_align(m):
    corners = m.floats(-4, 12, (3, 2))
    regions = np.hstack([corners, corners + m.floats(0, 14, (3, 2))])
    return m.call(
        "RoiAlign",
        *(m.x, regions, m.rng.integers(0, SHAPE[0], 3)),
        mode=m.pick(["avg", "max"]),
        coordinate_transformation_mode=m.pick(["half_pixel", "output_half_pixel"]),
        sampling_ratio=m.pick([0, 1, 2]),
        spatial_scale=0.5,
        output_height=2,
        output_width=3,
    )


def top_k(m):
    axis = m.axis()
    k = m.rng.integers(1, SHAPE[axis] + 1, 1)
    return m.call("TopK", m.x, k, axis=axis, largest=m.pick([0, 1]), results=2)


def by_element(m):
    axis, reduction = m.axis(), m.pick(["add", "max", "min"])
    indices = m.rng.integers(-SHAPE[axis], SHAPE[axis], (2, 3, 4, 5))
    [picked] = m.call("GatherElements", m.x, indices, axis=axis)
    return m.call("ScatterElements", m.x, indices[::-1], picked, axis=axis, reduction=reduction)


def by_tuple(m):
    named = m.pick([1, 2, 3, 4])
    indices = m.rng.integers(0, SHAPE[:named], (2, 3, named))
    [picked] = m.call("GatherND", m.x, indices)
    return m.call("ScatterND", m.x, indices[::-1], picked, reduction=m.pick(["max", "min"]))


def suppression(m):
    [boxes] = m.call("Reshape", m.x, [2, -1, 4])
    scores = m.floats(0, 1, (2, 3, np.prod(SHAPE) // 8))
    limits = ([m.pick([3, 500])], m.floats(0, 1, 1), m.floats(0, 1, 1))
    return m.call("NonMaxSuppression", boxes, scores, *limits, center_point_box=m.pick([0, 1]))


EXACT = [
    *(transpose, slices, split_and_concat, pad, gather, tile_and_expand, depth, reshape),
    *(resize_nearest, top_k, by_element, by_tuple, suppression),
]
INTERPOLATING = [resize_smoothly, resize_with_antialias, crop_and_resize, grid_sample, roi_align]


@pytest.mark.parametrize("behind_conv", [False, True], ids=["plain", "behind_conv"])
@pytest.mark.parametrize("add", EXACT + INTERPOLATING, ids=lambda add: add.__name__)
def test_floats_match(quantize, tmp_path, add, behind_conv):
    m = Model(behind_conv)
    for _ in range(TRIALS):
        m.outputs += add(m)
    m.check(quantize, tmp_path, 0 if add in EXACT else 1e-3)


def test_quantized_concat_matches(quantize, tmp_path):
    m = Model(behind_conv=False)
    for _ in range(TRIALS):
        types = [(m.pick([0.05, 0.1, 0.2, 0.37]), m.rng.integers(60, 200)) for _ in range(2)]
        parts = [m.fake_quantize(m.x, *each) for each in types]
        [joined] = m.call("Concat", *parts, axis=m.axis())
        m.outputs.append(m.convert("QuantizeLinear", joined, m.pick([0.1, 0.2]), types[0][1]))
    m.check(quantize, tmp_path, 0)


@pytest.mark.parametrize("behind_conv", [False, True], ids=["plain", "behind_conv"])
def test_linear_resize_of_codes_matches(quantize, tmp_path, behind_conv):
    m = Model(behind_conv=False)
    for _ in range(TRIALS):
        x = m.x
        if behind_conv:
            codes = m.rng.integers(-2, 3, (SHAPE[1], SHAPE[1], 1, 1)).astype(np.int8)
            [weights] = m.call("DequantizeLinear", codes, np.float32(0.25), np.int8(0))
            [x] = m.call("Conv", m.fake_quantize(x, 0.125, 128), weights)
        m.outputs += resize(m, m.convert("QuantizeLinear", x, 0.125, 128), mode="linear")
    m.check(quantize, tmp_path, 0)


def test_linear_resize_of_interleaved_bytes_matches(quantize, tmp_path):
    m = Model(behind_conv=False)
    for _ in range(TRIALS):
        image = m.rng.integers(0, 256, (1, 7, 9, 3)).astype(m.pick([np.uint8, np.int8]))
        sizes = [1, *m.rng.integers(8, 20, 2), 3]
        m.outputs += m.call("Resize", image, "", "", sizes, mode="linear")
    m.check(quantize, tmp_path, 0)


def test_linear_resize_between_conversions_matches(quantize, tmp_path):
    m = Model(behind_conv=False)
    x = m.fake_quantize(m.x, 0.125, 128)
    [large] = m.call("Resize", x, "", np.float32([1, 1, 4, 4]), mode="linear")
    m.outputs.append(m.fake_quantize(large, 0.125, 128))
    m.check(quantize, tmp_path, 0)
