"""Folders of images, with Pillow as the judge of what the model gets."""

import json
import struct
import zlib

import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image, ImageOps

from networks import Network
from tiny_models import save_graph, tensor

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
NORMALIZED = {"divide": 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def photo(width=53, height=37, seed=0):
    """Noise, on which a wrong filter or a shift of one pixel shows."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def upright(path, mode="RGB"):
    with Image.open(path) as image:
        if image.mode == "I;16":  # Pillow would clip it
            return Image.fromarray((np.asarray(image) >> 8).astype("u1")).convert(mode)
        return ImageOps.exif_transpose(image).convert(mode)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, depth, interlaced, rows, before=b"", after=b""):
    """A colour PNG of a kind that Pillow reads but does not write."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, interlaced))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND", b"")


def turned(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[0x10F], exif[0x112] = endian, "a camera", orientation
    return exif


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


@pytest.fixture
def fed(quantize, folder):
    """What an input of this shape gets from the folder; or with `expect`, the message."""

    def run(shape, kind=TensorProto.FLOAT, expect=0, **images):
        model, output = folder.parent / "same.onnx", folder.parent / "out.npz"
        node = helper.make_node("Identity", ["x"], ["y"])
        save_graph(model, [node], [tensor("x", shape, kind)], [tensor("y", shape, kind)])
        flags = "--data", folder, "--output", output, "--set", f"images={json.dumps(images)}"
        done = quantize("infer", model, *flags, "--quiet", expect=expect)
        return done.stderr if expect else np.load(output)["y"]

    return run


def assert_levels(got, images):
    want = np.stack([np.asarray(image, np.float32) for image in images])
    np.testing.assert_allclose(got, want, rtol=0, atol=1)
    assert np.mean(got != want) < 0.01


def test_every_kind_of_file_reads_as_in_pillow(fed, folder):
    image, pixels = photo(), np.asarray(photo())
    for mode in "L", "CMYK":
        image.convert(mode).save(folder / f"{mode}.JPEG")
    for subsampling in "4:4:4", "4:2:2", "4:2:0":
        image.save(folder / f"{subsampling}.jpg", subsampling=subsampling)
    inks = np.dstack([pixels, np.asarray(photo(seed=1))[..., 0]])
    Image.frombytes("CMYK", image.size, inks.tobytes()).save(folder / "black ink.jpg")
    image.save(folder / "progressive.Jpg", progressive=True)
    image.save(folder / "misnamed.jpg", "PNG")
    for mode in "1", "L", "LA", "P", "RGB":
        image.convert(mode).save(folder / f"{mode}.PNG")
    Image.fromarray(inks).save(folder / "alpha.png")
    image.quantize(16).save(folder / "clear.png", bits=4, transparency=3)
    deep = np.random.default_rng(2).integers(0, 1 << 16, pixels.shape).astype(">u2")
    Image.fromarray(deep[..., 0].astype("u2")).save(folder / "grey16.png")
    (folder / "colour16.png").write_bytes(png(53, 37, 16, 0, deep))
    passes = (0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)
    rows = [row for y, dy, x, dx in (*passes, (1, 2, 0, 1)) for row in pixels[y::dy, x::dx]]
    (folder / "interlaced.png").write_bytes(png(53, 37, 8, 1, rows))

    paths = sorted(folder.iterdir())
    assert_levels(fed(["n", 37, 53, 3]), map(upright, paths))
    assert_levels(fed(["n", 1, 37, 53])[:, 0], (upright(path, "L") for path in paths))


def test_images_are_turned_upright(fed, folder):
    for orientation in range(10):
        photo().save(folder / f"{orientation}.jpg", exif=turned(orientation, "<>"[orientation % 2]))
    photo().save(folder / "before.png", exif=turned(6))
    late = chunk(b"eXIf", turned(8).tobytes().removeprefix(b"Exif\0\0"))
    (folder / "after.png").write_bytes(png(53, 37, 8, 0, np.asarray(photo()), after=late))
    want = [upright(path).resize((20, 30), Image.BILINEAR) for path in sorted(folder.iterdir())]
    assert_levels(fed([1, 30, 20, 3]), want)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("size", "shape", "images", "resized", "corner"),
    [
        ((301, 200), [24, 24], {"resize": 32}, (48, 32), (12, 4)),
        ((200, 320), [24, 24], {"resize": 32, "crop": 24}, (32, 51), (4, 14)),
        ((9, 7), [24, 24], {"resize": "32"}, (41, 32), (8, 4)),
        ((53, 37), [16, 20], {"resize": [18, 40]}, (40, 18), (10, 1)),
        ((53, 37), [16, 20], {"crop": [16, 20]}, (53, 37), (16, 10)),
        ((30, 60), [24, 32], {"resize": 24}, (32, 64), (0, 20)),
        ((1, 1), [16, 20], {}, (20, 16), (0, 0)),
        ((60, 30), [16, "w"], {}, (32, 16), (0, 0)),
        ((60, 30), ["h", "w"], {}, (60, 30), (0, 0)),
        ((60, 30), ["h", "w"], {"resize": 10}, (20, 10), (0, 0)),
    ],
)
def test_resizing_and_cropping(fed, folder, name, size, shape, images, resized, corner):
    photo(*size).save(folder / "a.png")
    width, height = resized[0] - 2 * corner[0], resized[1] - 2 * corner[1]
    if "w" not in shape:
        height, width = shape
    want = photo(*size).resize(resized, Image.Resampling[name.upper()])
    want = want.crop((*corner, corner[0] + width, corner[1] + height))
    assert_levels(fed([1, *shape, 3], filter=name, **images), [want])


def test_layouts_types_and_normalization(fed, folder):
    for seed in range(4):
        photo(6, 5, seed).save(folder / f"{seed}.png")
    pixels = np.stack([photo(6, 5, seed) for seed in range(4)])
    planes, grey = pixels.transpose(0, 3, 1, 2), [photo(6, 5, n).convert("L") for n in range(4)]
    want = (pixels[..., ::-1] / np.float32(255) - MEAN) / STD
    same = np.testing.assert_array_equal
    same(fed([2, 5, 6, 3], channels="BGR", **NORMALIZED), want, strict=True)
    same(fed(["n", "c", "h", "w"], TensorProto.FLOAT16), np.float16(planes), strict=True)
    same(fed([3, 5, 6], TensorProto.UINT8), planes, strict=True)
    same(fed([1, 5, 6, 3], TensorProto.INT8, mean=128), pixels - 128.0)
    same(fed(["n", 5, 6], mean="(1,)", std=[2]), (np.float32(grey) - 1) / 2)
    same(fed([1, 3, 5, 6], channels="gray"), np.stack([grey] * 3, 1))


@pytest.mark.parametrize(
    ("shape", "images", "words"),
    [
        ([1, 3, 8, 8], {"crop": 6}, "images.crop is [6, 6], but input 'x' is [1, 3, 8, 8]"),
        ([1, 3, 8, 16], {"resize": [16, 8]}, "too small to crop [8, 16]"),
        ([1, 1, 8, 8], NORMALIZED, "one number each"),
        ([1, 8], {}, "is [1, 8], which is no image"),
        ([1, 5, 8, 8], {}, "1 or 3 channels"),
        ([3, 3, 8, 8], {}, "2 of the 3 images"),
        ([2, 3, "h", "w"], {}, "b.png: it gives the shape [2, 3, 9, 9]"),
        ([1, 3, "h", "w"], {"resize": 60000}, "more than the limit"),
        ([1, 3, 8, 8], {"kind": TensorProto.UINT8, "divide": 255}, "takes uint8"),
    ],
)
def test_settings_that_do_not_fit_the_model(fed, folder, shape, images, words):
    photo().save(folder / "a.png")
    photo(9, 9).save(folder / "b.png")
    assert words in fed(shape, expect=2, **images)


def test_bad_images_are_named(fed, folder):
    photo().save(folder / "a.jpg", progressive=True)
    jpeg = (folder / "a.jpg").read_bytes()
    rows, last_scan = np.asarray(photo()), jpeg[jpeg.rindex(b"\xff\xda") : -2]
    bomb = chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(65 << 20), 1))
    cases = [
        (jpeg[: len(jpeg) // 2], "truncated"),
        (png(53, 37, 8, 0, rows)[:-100], "truncated"),
        (jpeg[:-2] + last_scan * 300 + jpeg[-2:], "more than 256 scans"),
        (png(20000, 20000, 8, 0, rows), "20000 by 20000 pixels are more than the limit"),
        (png(53, 37, 8, 0, rows, before=bomb), "too much metadata"),
        (b"RIFF\0\0\0\0WEBPVP8 ", "not a JPEG or PNG image"),
    ]
    for content, words in cases:
        (folder / "bad.jpg").write_bytes(content)
        message = fed([1, 3, 8, 8], expect=2)
        assert "photos/bad.jpg: " in message
        assert words in message


class Job:
    """A classifier of normalized images, and a folder with its three classes as subfolders."""

    def __init__(self, quantize, folder):
        self.quantize, self.root, self.names = quantize, folder.parent, []
        for number in range(12):
            self.names.append(f"{['Zebra', 'cat', 'cat-b'][number // 4]}/{number:02}.png")
            (folder / self.names[-1]).parent.mkdir(exist_ok=True)
            colour = np.roll([150, 0, 0], number // 4)
            pixels = np.asarray(photo(8, 8, number)) // 3 + colour
            Image.fromarray(pixels.astype("u1")).save(folder / self.names[-1])
        self.pixels = np.stack([upright(folder / name) for name in self.names])
        self.save_model(1)

    def save_model(self, scale):
        net = Network(3, 8, 8)
        weights = np.eye(3).reshape(3, 3, 1, 1) * scale
        net("Flatten", net("GlobalAveragePool", net("Conv", "x", weights, np.full(3, 0.5))))
        net.save(self.root / "m.onnx")

    def run(self, expect=0, threads=2, **settings):
        config = {"model": "m.onnx", "output": "q.onnx", "report": {"json": "r.json"}}
        config |= {"calibration": {"data": "photos"}, "images": NORMALIZED} | settings
        (self.root / "job.yaml").write_text(json.dumps(config))
        done = self.quantize("run", self.root / "job.yaml", "--threads", threads, expect=expect)
        return done.stderr if expect else json.loads((self.root / "r.json").read_text())

    def output(self, **settings):
        self.run(**settings)
        return (self.root / "q.onnx").read_bytes()

    def save_arrays(self, pixels):
        np.save(self.root / "x.npy", pixels.transpose(0, 3, 1, 2))
        return {"calibration": {"data": "x.npy"}, "images": {}}

    def accuracy(self, rows, expect=0):
        (self.root / "labels.csv").write_text("\n".join(rows))
        result = self.run(expect, check={"data": "photos", "labels": "labels.csv"})
        return result if expect else result["accuracy"]["float"]


@pytest.fixture
def job(quantize, folder):
    return Job(quantize, folder)


def test_images_give_the_same_bytes_as_their_arrays(job, folder):
    (folder / "cat/loop").symlink_to(folder)
    (folder / "cat/._04.png").write_text("from macOS")
    (folder / "Thumbs.db").write_text("from Windows")
    np.save(folder / "cat/other.npy", [1])
    values = (job.pixels / np.float32(255) - MEAN) / STD
    assert job.output() == job.output(threads=1) == job.output(**job.save_arrays(values))
    (warning,) = [each for each in job.run()["warnings"] if "skipped" in each]
    assert "2 files" in warning
    assert "Thumbs.db" in warning
    every_class = job.output(**job.save_arrays(values[::4]))
    assert job.output(calibration={"data": "photos", "samples": 3}) == every_class


def test_labels_by_subfolder_name_or_order(job):
    assert job.run(check={"data": "photos", "labels": "subfolders"})["accuracy"]["float"] == 1
    labels = [0] * 4 + [1] * 4 + [2, 0, 0, 0]
    assert job.accuracy(map(str, labels)) == 0.75
    spellings = (
        lambda name: name,
        lambda name: "C:\\data\\photos\\" + name.replace("/", "\\"),
        lambda name: name.split("/")[1],
        lambda name: name.split("/")[1].removesuffix(".png"),
    )
    for spell in spellings:
        rows = [f"{spell(name)},{label}" for name, label in zip(job.names, labels, strict=True)]
        assert job.accuracy(["file,label", *reversed(rows)]) == 0.75


def test_labels_that_do_not_match_the_images(job, folder):
    rows = [f"{name},1" for name in job.names]
    assert "no label for" in job.accuracy(rows[1:], 2)
    assert "line 13: 'dog.png' is not an image in" in job.accuracy([*rows, "dog.png,1"], 2)
    assert "another label on line 1" in job.accuracy([*rows, "00,2"], 2)
    assert "2 labels, from line 1 on, for the 12 images" in job.accuracy(["1", "2"], 2)
    photo().save(folder / "cat/00.png")
    assert "fits several images" in job.accuracy(["00.png,1"], 2)
    photo().save(folder / "loose.png")
    assert "in no subfolder" in job.run(2, check={"data": "photos", "labels": "subfolders"})


def test_pixels_on_the_wrong_scale_are_refused(job):
    def warnings(**settings):
        return " ".join(job.run(**settings)["warnings"])

    assert "pixels" not in warnings()
    assert "expects normalized ones; set images.divide" in job.run(2, images={})
    assert "run from 0 to 255" in job.run(2, **job.save_arrays(job.pixels))
    assert "apply to image files alone" in warnings(
        calibration={"data": "x.npy", "trust_scale": True}
    )
    job.save_model(1 / 128)
    assert "pixels" not in warnings(images={})
    assert "expects 0 to 255" in job.run(2, images={"divide": 255})


def test_the_starter_config_runs_on_images(quantize, job):
    config = quantize("init", "m.onnx", cwd=job.root).stdout
    assert "\nimages:\n" in config
    assert "\n  resize: [8, 8]\n" in config
    for key in "crop", *NORMALIZED:
        config = config.replace(f"# {key}:", f"{key}:")
    (job.root / "start.yaml").write_text(config.replace('"calibration.npz"', "photos"))
    quantize("run", job.root / "start.yaml")
    assert (job.root / "out/m-int8.onnx").read_bytes() == job.output()


def test_a_bad_sample_is_named_by_its_image(quantize, tmp_path):
    ports = ([tensor(name, [1, 3, "height", "width"])] for name in "xy")
    save_graph(tmp_path / "m.onnx", [helper.make_node("Identity", ["x"], ["y"])], *ports)
    (tmp_path / "photos").mkdir()
    photo(4, 4).save(tmp_path / "photos/a.png")
    photo(5, 4).save(tmp_path / "photos/b.png")
    done = quantize("infer", "m.onnx", "--data=photos", "--output=y.npz", cwd=tmp_path, expect=2)
    assert "sample 1 (photos/b.png)" in done.stderr


def test_a_letterbox_has_the_geometry_of_ultralytics(fed, folder):
    random, want = np.random.default_rng(5), []
    sizes = [(96, 5), (96, 7), (48, 32), (400, 1), *random.integers(1, 150, (40, 2)).tolist()]
    for index, (width, height) in enumerate(sizes):
        image, ratio = photo(width, height), min(32 / height, 48 / width)
        image.save(folder / f"{index:02}.png")
        size = max(round(width * ratio), 1), max(round(height * ratio), 1)
        corner = round((48 - size[0]) / 2 - 0.1), round((32 - size[1]) / 2 - 0.1)
        want.append(Image.new("RGB", (48, 32), (114,) * 3))
        want[-1].paste(image.resize(size, Image.BILINEAR), corner)
    assert_levels(fed([1, 32, 48, 3], letterbox=True), want)
    assert_levels(fed([1, "h", "w", 3], letterbox=True, resize=[32, 48]), want)
    assert not fed([1, 32, 48, 3], letterbox=True, pad=0)[0, 0].any()
    assert "images.resize" in fed([1, "h", "w", 3], letterbox=True, expect=2)
    assert "images.resize" in fed([1, 32, 48, 3], letterbox=True, resize=64, expect=2)
    assert "images.crop" in fed([1, 32, 48, 3], letterbox=True, crop=[32, 48], expect=2)
