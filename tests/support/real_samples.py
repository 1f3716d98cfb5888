"""Samples for the real models in the shared folder, preprocessed as each model's source says.

Each maker takes the data folder, the model's path and a count, and gives arrays by input name, with
one whole input in each row.
"""

from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from stock_runtimes import open_runtime

IMAGENET = (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225]))
# Photographs of the classes that show people, such as groom and ballplayer.
PEOPLE = [981, 982, 983, 834, 906, 400, 667, 617, 652, 578, 610, 655, 689, 678, 903, 836]
PEOPLE += [837, 841, 869, 887, 399, 433, 439, 445, 457, 459, 465, 474, 487, 501, 515, 529]


def pixels(images, mean=0, std=1, *, bgr=False, channels_first=False):
    values = np.stack([np.atleast_3d(image) for image in images])[..., :: -1 if bgr else 1]
    values = ((values - np.asarray(mean)) / std).astype(np.float32)
    return (values.transpose(0, 3, 1, 2) if channels_first else values)[:, None]


def photographs(data, count, size, classes=range(0, 1000, 13)):
    for index in islice(classes, count):
        yield ImageOps.fit(Image.open(data / f"imagenet/{index:03}.jpg"), size)


def portraits(data, count, size):
    return photographs(data, count, size, PEOPLE + list(range(0, 1000, 13)))


def grey_photographs(data, count, size):
    return (image.convert("L") for image in photographs(data, count, size))


def digits(_, count, size):
    random = np.random.default_rng(0)
    for index in range(count):
        image, font = Image.new("L", size), ImageFont.load_default(int(random.integers(22, 28)))
        centre = tuple(random.uniform(13, 15, 2))
        ImageDraw.Draw(image).text(centre, str(index % 10), 255, font, "mm", stroke_width=0.5)
        yield image.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR)


def words(data):
    with open(data / "text/wiki.valid.raw", encoding="ascii", errors="ignore") as text:
        return text.read(200_000).split()


def pages(data, count, size):
    """Lines of text on blurred photographs."""
    random, text = np.random.default_rng(0), words(data)
    for photo in photographs(data, count, (6, 3)):
        page, ink = photo.resize(size), "black" if np.mean(photo) > 120 else "white"
        for middle in range(24, size[1], 48):
            font = ImageFont.load_default(int(random.integers(22, 36)))
            start = random.integers(len(text) - 4)
            ImageDraw.Draw(page).text((4, middle), " ".join(text[start:][:4]), ink, font, "lm")
        yield page


def turned_lines(data, count, size):
    return (page.rotate(180 * (i % 2)) for i, page in enumerate(pages(data, count, size)))


def images(source, name, size, *scaling, **layout):
    return lambda data, _, count: {name: pixels(source(data, count, size), *scaling, **layout)}


def stored(name, file, key):
    def make(data, _, count):
        rows = np.load(data / file)[key]
        return {name: rows[np.linspace(0, len(rows) - 1, count).astype(int), None].astype("f4")}

    return make


def digit_rows(name):
    return lambda data, _, count: {name: pixels(digits(data, count, (28, 28)), 0, 255)[..., 0]}


def word_ids(count, length, vocabulary):
    """Frequent words have the low ids."""
    return (np.random.default_rng(0).zipf(1.2, (count, 1, length)) % vocabulary).astype(np.int32)


def reviews(_, __, count):
    lengths = np.random.default_rng(1).integers(20, 256, (count, 1, 1))
    return {"input_3": word_ids(count, 256, 10_000) * (np.arange(256) < lengths)}


def prompts(_, __, count):
    ids = word_ids(count, 24, 1000)
    past = {f"past_{layer}": np.zeros((count, 2, 1, 4, 0, 8), np.float32) for layer in range(5)}
    positions = np.zeros_like(ids) + np.arange(24, dtype=np.int32)
    return {"input_ids": ids, "position_ids": positions, "attention_mask": np.ones_like(ids)} | past


def file_ends(data, _, count):
    """Of the data folder's own files, which are of many kinds."""
    kinds = [sorted(folder.glob("*.*")) for folder in sorted(data.iterdir()) if folder.is_dir()]
    files = [kind[place] for place in range(count) for kind in kinds if place < len(kind)]
    rows = np.full((count, 1, 2048), 256, np.int32)
    for row, content in zip(rows, map(Path.read_bytes, files), strict=False):
        start, end = list(content[:1024]), list(content[-1024:])
        row[0, : len(start)], row[0, -len(end) :] = start, end
    return {"bytes": rows}


def codebook_indices(_, __, count):
    indices = np.random.default_rng(0).integers(0, 16, (count, 46, 1, 1), np.int32)
    return {"decode_encoding_indices:0": indices}


def vowels(length):
    """Something like speech at 16 kHz: harmonics under moving formants, in syllables, and noise."""
    time = np.arange(length) / 16_000
    pitch = 130 + 25 * np.sin(7 * time)
    phase, sound = 2 * np.pi * np.cumsum(pitch) / 16_000, 0
    formants = 550 + 200 * np.sin(17 * time), 1500 + 500 * np.sin(11 * time), 2500
    for harmonic in range(1, 26):
        gain = sum(1 / (1 + ((harmonic * pitch - formant) / 90) ** 2) for formant in formants)
        sound += gain * np.sin(harmonic * phase) / harmonic**0.7
    noise = np.random.default_rng(0).normal(0, 0.01, length)
    return (0.4 * sound * np.maximum(np.sin(19 * time) + 0.4, 0) + noise).astype(np.float32)


def windows(count, length, step):
    sound = vowels(count * step + length)
    return np.lib.stride_tricks.sliding_window_view(sound, length)[::step][:count]


def stream(path, frames, states, **fixed):
    """Runs the float model over `frames`. Its last outputs are the next values of `states`."""
    run, feeds = open_runtime(path), []
    states = {name: np.zeros(shape, np.float32) for name, shape in states.items()}
    for frame in frames:
        feeds.append(frame | states | fixed)
        states = dict(zip(states, list(run(feeds[-1]).values())[-len(states) :], strict=True))
    return {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}


def voice_frames(_, path, count):
    frames = ({"input": window[None]} for window in windows(count, 576, 512))
    return stream(path, frames, {"state": (2, 1, 128)}, sr=np.array(16_000))


def magnitudes(_, path, count):
    spectra = np.abs(np.fft.rfft(windows(count, 512, 128))).astype(np.float32)
    return stream(
        path, ({"input_2": row[None, None]} for row in spectra), {"input_3": (1, 2, 128, 2)}
    )


def complex_frames(_, path, count):
    spectra = np.fft.rfft(windows(count, 512, 256) * np.sqrt(np.hanning(512))).astype(np.complex64)
    frames = ({"mix": row.view(np.float32).reshape(1, 257, 1, 2)} for row in spectra)
    caches = {
        "conv_cache": (2, 1, 16, 16, 33),
        "tra_cache": (2, 3, 1, 1, 16),
        "inter_cache": (2, 1, 33, 16),
    }
    return stream(path, frames, caches)
