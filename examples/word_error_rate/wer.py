"""Prints a CTC model's word error rate: wer.py VOCAB.json TRANSCRIPTS.tsv OUTPUTS.npz

The transcripts have the columns `file` and `text`.
"""

import csv
import itertools
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def transcribe(logits: Any, letters: Mapping[int, str]) -> list[str]:
    """Takes the likeliest letter of each step, without repeats and then without blanks."""
    spelt = (letters[best] for best, _ in itertools.groupby(logits.argmax(-1).tolist()))
    text = "".join(letter for letter in spelt if not letter.startswith("<"))
    return text.replace("|", " ").lower().split()


def edit_distance(said: Sequence[str], heard: Sequence[str]) -> int:
    row = list(range(len(heard) + 1))
    for word in said:
        above, row = row, [row[0] + 1]
        for place, other in enumerate(heard):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[place] + 1))
    return row[-1]


def word_error_rate(
    outputs: Mapping[str, Any], letters: Mapping[int, str], transcripts: Mapping[str, str]
) -> float:
    errors = words = 0
    samples = zip(outputs["logits"], outputs["logits.shape"], outputs["sample.file"], strict=True)
    for logits, (_, steps, _), file in samples:
        said = transcripts[Path(file).name].lower().split()
        errors += edit_distance(said, transcribe(logits[:steps], letters))
        words += len(said)
    return errors / words


def main(vocabulary: str, table: str, outputs: str) -> None:
    numbers = json.loads(Path(vocabulary).read_text("utf-8"))
    letters = {number: letter for letter, number in numbers.items()}
    with open(table, encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        transcripts = {row["file"]: row["text"] for row in rows}
    print(word_error_rate(np.load(outputs), letters, transcripts))


if __name__ == "__main__":
    main(*sys.argv[1:])
