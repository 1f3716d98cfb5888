"""Saves wav2vec 2.0 as wav2vec2.onnx, and its letters as vocab.json, in the working folder."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCTC, AutoTokenizer

NAME = "facebook/wav2vec2-base-960h"

torch.onnx.export(
    AutoModelForCTC.from_pretrained(NAME).eval(),
    (torch.zeros(1, 16000),),
    "wav2vec2.onnx",
    input_names=["input_values"],
    output_names=["logits"],
    dynamic_shapes=({1: "frames"},),
)
Path("vocab.json").write_text(json.dumps(AutoTokenizer.from_pretrained(NAME).get_vocab()))
