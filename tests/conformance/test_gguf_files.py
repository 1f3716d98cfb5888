"""What a GGUF file says of its model, and files in several parts."""

import json

import numpy as np
import pytest

import tiny_checkpoints as tiny
from stock_llama_cpp import decoded_by_gguf, llama_cpp

CARD = """---
license: other
license_name: "Fancy: 1.0"
license_link: https://example.org/LICENSE
tags: [text]
base_model:
- maker/Base-1B
- local
---
# A model
license: not this one
"""
FROM_CARD = {
    "license": "other",
    "license.name": "Fancy: 1.0",
    "license.link": "https://example.org/LICENSE",
    "base_model.count": 2,
    "base_model.0.name": "Base-1B",
    "base_model.0.organization": "maker",
    "base_model.0.repo_url": "https://huggingface.co/maker/Base-1B",
    "base_model.1.name": "local",
}
CARDS = {
    "plain": (CARD, FROM_CARD),
    "from Windows": ("\ufeff" + CARD.replace("\n", "\r\n"), FROM_CARD),
    "two licences": (
        "\n---\nlicense: [mit, cc0-1.0]\nbase_model:\n---",
        {"license": "mit,cc0-1.0"},
    ),
    "only prose": ("# A model\n\n---\nlicense: mit\n---\n", {}),
    "damaged": ("---\nlicense: [mit\n---\n", {}),
    "empty": ("", {}),
}


def origin_of(path):
    import gguf

    fields = gguf.GGUFReader(path).fields
    wanted = "general.name", "general.license", "general.base_model"
    return {key[8:]: field.contents() for key, field in fields.items() if key.startswith(wanted)}


@pytest.mark.parametrize("card", CARDS)
def test_the_file_has_the_licence_and_the_base_models_of_the_card(quantize, tmp_path, card):
    text, keys = CARDS[card]
    tiny.save(tmp_path / "float")
    (tmp_path / "float/README.md").write_bytes(text.encode())
    quantize("run", tiny.save_job(tmp_path, "out.gguf"))
    assert origin_of(tmp_path / "out.gguf") == {"name": "float"} | keys


@pytest.mark.parametrize("folder", ["Tiny-1B", "hub/models--maker--Tiny-1B/snapshots/0123abc"])
def test_the_name_is_the_folder_s_or_the_repository_s(quantize, tmp_path, folder):
    tiny.save(tmp_path / folder)
    quantize("run", "./", "--output", tmp_path / "out.gguf", cwd=tmp_path / folder)
    assert origin_of(tmp_path / "out.gguf") == {"name": "Tiny-1B"}


def test_the_cache_notices_another_name(quantize, tmp_path):
    tiny.save(tmp_path / "float")
    quantize("run", tiny.save_job(tmp_path, "out.gguf"), "--cache", tmp_path / "cache")
    (tmp_path / "float").rename(tmp_path / "other")
    job = tiny.save_job(tmp_path, "out.gguf", model="other")
    quantize("run", job, "--cache", tmp_path / "cache")
    assert origin_of(tmp_path / "out.gguf") == {"name": "other"}


@pytest.fixture
def whole(quantize, tmp_path):
    tiny.save(tmp_path / "float")
    tiny.save_tokens(tmp_path / "tokens.npz", 1, 16)
    quantize("run", tiny.save_job(tmp_path, "whole.gguf"))
    return tmp_path / "whole.gguf"


@pytest.mark.parametrize("count", [3, 21])
def test_an_output_named_as_a_first_part_is_split_for_llama_cpp(quantize, tmp_path, whole, count):
    first = tmp_path / f"out-00001-of-{count:05}.gguf"
    quantize("run", tiny.save_job(tmp_path, first.name, check={"data": "tokens.npz"}))
    sizes = [part.stat().st_size for part in tmp_path.glob("out-*")]
    assert len(sizes) == count
    assert count > 3 or max(sizes) < 2 * min(sizes)
    assert tiny.report_in(tmp_path)["outputs"][0]["sqnr_db"] > 6

    llama_cpp("gguf-split", "--merge", first, tmp_path / "merged.gguf")
    np.testing.assert_equal(decoded_by_gguf(tmp_path / "merged.gguf"), decoded_by_gguf(whole))
    (tmp_path / "text.txt").write_text(tiny.TEXT)
    llama_cpp("perplexity", "-m", first, "-f", tmp_path / "text.txt", "-c", 16, "-t", 1)


@pytest.mark.parametrize("name", ["00002-of-00003", "00001-of-00000", "00001-of-00022"])
def test_an_output_that_cannot_be_a_first_part_is_refused(quantize, tmp_path, name):
    tiny.save(tmp_path / "float")
    done = quantize("run", tiny.save_job(tmp_path, f"out-{name}.gguf"), expect=2)
    assert "for 1 to 21 parts" in done.stderr


def test_no_part_collides_with_another_file_of_the_job(quantize, tmp_path, whole):
    keys = {"report": {"json": "out-00002-of-00002.gguf"}}
    done = quantize("run", tiny.save_job(tmp_path, "out-00001-of-00002.gguf", **keys), expect=2)
    assert "a part of the output" in done.stderr


@pytest.mark.parametrize("options", [[], ["--no-tensor-first-split"]])
def test_llama_cpp_s_parts_are_read_as_the_whole(quantize, tmp_path, whole, options):
    llama_cpp("gguf-split", "--split-max-tensors", 8, *options, whole, tmp_path / "part")
    first, second, *_, last = sorted(tmp_path.glob("part-*"))

    def read(path):
        quantize("infer", path, "--data", "tokens.npz", "--output", "out.npz", cwd=tmp_path)
        listed = json.loads(quantize("inspect", path, "--json").stdout)["tensors"]
        return listed, np.load(tmp_path / "out.npz")["logits"]

    def refusal(path):
        return quantize("inspect", path, expect=2).stderr

    np.testing.assert_equal(read(first), read(whole))
    assert f"ends in {first.name[4:]}" in refusal(second)
    last.unlink()
    assert last.name in refusal(first)
    second.write_bytes(b"<html>")
    assert f"{second.name}: it is not GGUF" in refusal(first)
