"""The text that a checkpoint writes to calibrate on, against transformers, and jobs that use it."""

import subprocess

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders

import stock_checkpoints as stock
import tiny_checkpoints as tiny
from checkpoint_families import MODELS, log_softmax, our_logits, sqnr_db
from processes import BINARY
from stock_transformers import transformers_logits


def written_by(folder, count, length, threads=1):
    """The tokens, and the logits of cached decoding on them."""
    command = [BINARY.parent / "tests/write_text", folder, *map(str, (count, length, threads))]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    tokens = np.frombuffer(printed, np.int64, count * length).reshape(count, length)
    logits = np.frombuffer(printed, np.float32, offset=tokens.nbytes).reshape(length, count, -1)
    return tokens.copy(), logits.swapaxes(0, 1)


@pytest.mark.parametrize(
    "settings",
    [*MODELS.values(), {"family": "mistral", "sliding_window": 5}],
    ids=[*MODELS, "mistral with a window"],
)
def test_cached_decoding_is_the_whole_forward_pass(quantize, tmp_path, settings):
    tiny.save(tmp_path / "float", **settings)
    tokens, cached = written_by(tmp_path / "float", 3, 40)
    np.savez(tmp_path / "tokens.npz", input_ids=tokens)
    assert sqnr_db(our_logits(quantize, tmp_path / "float", tmp_path / "tokens.npz"), cached) > 90
    assert sqnr_db(transformers_logits(tmp_path / "float", tokens), cached) > 90


@pytest.mark.parametrize("name", stock.ARCHITECTURES)
def test_each_architecture_decodes_as_transformers_does(tmp_path, name):
    model = stock.save(tmp_path / "float", name)
    tokens, cached = written_by(tmp_path / "float", 3, 40, threads=2)
    assert sqnr_db(stock.logits_of(model, tokens), cached) > 80


def test_tokens_follow_the_model_s_distribution_whatever_the_threads(tmp_path):
    tiny.save(tmp_path / "float", eos_token_id=None, splitting=None)
    tokens, logits = written_by(tmp_path / "float", 40, 100)  # two batches and a half
    assert np.array_equal(written_by(tmp_path / "float", 40, 100, threads=3)[0], tokens)
    assert len(np.unique(tokens, axis=0)) == 40

    scores = log_softmax(logits[:, :-1])
    drawn = np.take_along_axis(scores, tokens[:, 1:, None], -1)[..., 0]
    surprise = drawn - (np.exp(scores) * scores).sum(-1)
    for batch in surprise[:16], surprise[16:]:
        assert abs(batch.mean()) < 4 * batch.std() / np.sqrt(batch.size) < 0.2


def each_turn(text):
    return "{% for m in messages %}" + text + "{% endfor %}"


CHATS = {
    "ChatML": "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{{ '\n' }}",
    "Phi-4": "<|im_start|>{{ m.role }}<|im_sep|>{{ m.content }}<|im_end|>",
    "Llama 3": "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content }}<|eot_id|>",
    "Granite": "<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}<|end_of_text|>\n",
    "Mistral": "{{ '[INST]' + m.content + '[/INST]' if m.role == 'user' else m.content + '</s>' }}",
    "Gemma": "<start_of_turn>{{ 'user' if m.role == 'user' else 'model' }}\n{{ m.content }}"
    "<end_of_turn>{{ '\n' }}",
    "Gemma 4": "<|turn>{{ 'user' if m.role == 'user' else 'model' }}\n{{ m.content }}"
    "<turn|>{{ '\n' }}",
    "Phi-3": "<|{{ m.role }}|>\n{{ m.content }}<|end|>{{ '\n' }}",
    "Zephyr": "{{ '<|user|>' if m.role == 'user' else '<|assistant|>' }}\n{{ m.content }}</s>\n",
}
MARKERS = "im_start im_end im_sep start_header_id end_header_id eot_id start_of_role end_of_role"
MARKERS = [f"<|{name}|>" for name in [*MARKERS.split(), "end_of_text"]] + ["[INST]", "[/INST]"]
MARKERS += ["<start_of_turn>", "<end_of_turn>", "<|end|>", "<|turn>", "<turn|>"]


def save_chatty(folder, template, markers=MARKERS):
    """A model that says only "x" and "</s>", so all else in its text is a marker."""
    tensors = tiny.save(folder, dtype="F32")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(markers)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(template)
    tensors["model.embed_tokens.weight"][:, 0] = 1000
    tensors["model.norm.weight"][0] = 1
    tensors["lm_head.weight"][:] = 0
    tensors["lm_head.weight"][[tokenizer.token_to_id("x"), 1], 0] = 5, 4.75
    tiny.save_safetensors(folder / "model.safetensors", tensors, "F32")
    return tokenizer


@pytest.mark.parametrize("kind", CHATS)
def test_every_other_sample_is_a_chat_as_jinja_renders_it(tmp_path, kind):
    import jinja2

    tokenizer = save_chatty(tmp_path / "float", each_turn(CHATS[kind]))
    turns = [{"role": role, "content": ""} for role in ["user", "assistant"] * 99]
    rendered = jinja2.Template(each_turn(CHATS[kind])).render(messages=turns)
    for index, tokens in enumerate(written_by(tmp_path / "float", 4, 120)[0]):
        text = tokenizer.decode(tokens, skip_special_tokens=False)
        markers = text.replace("x", "")
        assert text.count("x") > 20
        assert rendered.replace("x", "").startswith(markers) == (index % 2 == 1)
        assert index % 2 == 0 or markers.count("user") + markers.count("[INST]") > 1


@pytest.mark.parametrize(
    ("template", "markers", "words"),
    [
        (each_turn(CHATS["ChatML"]), MARKERS, None),
        (each_turn(CHATS["ChatML"]), [], "no token <|im_end|>"),
        (tiny.TEMPLATE, MARKERS, "no known kind"),
    ],
)
def test_a_job_says_why_it_has_no_chats(quantize, tmp_path, template, markers, words):
    save_chatty(tmp_path / "float", template, markers)
    quantize("run", tiny.save_job(tmp_path, "out", text={"length": 16}))
    warnings = str(tiny.report_in(tmp_path)["warnings"])
    assert words in warnings if words else "chats" not in warnings


@pytest.mark.parametrize("output", ["out.gguf", "out"])
def test_a_fit_to_its_own_text_beats_rounding_whatever_the_threads(quantize, tmp_path, output):
    tiny.save(tmp_path / "float")
    tiny.save_tokens(tmp_path / "unseen.npz", 8, 48)
    job = tiny.save_job(tmp_path, output, text={"length": 48}, check={"data": "unseen.npz"})
    reports, files = {}, []
    for effort, threads in ("fast", 1), ("best", 1), ("standard", 1), ("standard", 3):
        quantize("run", job, "--set", f"effort={effort}", "--threads", threads)
        reports[effort] = tiny.report_in(tmp_path)
        path = tmp_path / output
        files.append((path if path.is_file() else path / "model.safetensors").read_bytes())
    assert files[2] == files[3]
    assert reports["fast"]["calibration"] == {"samples": 0, "generated": False}
    assert reports["best"]["calibration"] == {"samples": 64, "generated": True}
    fast, *fitted = (report["tokens"]["kl_divergence"] for report in reports.values())
    assert max(fitted) < 0.85 * fast


def test_the_result_is_checked_on_text_that_was_held_back(quantize, tmp_path):
    tiny.save(tmp_path / "float")
    job = tiny.save_job(tmp_path, "out.gguf")
    assert "samples that the model wrote itself" in quantize("run", job).stdout
    report = tiny.report_in(tmp_path)
    assert report["check"] == {"samples": 2, "data": "calibration"}
    assert report["tokens"]["kl_divergence"] > 0

    for count in 1, 5:
        quantize("run", job, "--set", f"calibration.samples={count}")
        assert tiny.report_in(tmp_path)["calibration"] == {"samples": count, "generated": True}


@pytest.mark.parametrize("words", [["--dry-run"], ["--type", "F16"], ["--data", "tokens.npz"]])
def test_no_text_is_written_where_none_is_needed(quantize, tmp_path, words):
    tiny.save(tmp_path / "float")
    tiny.save_tokens(tmp_path / "tokens.npz", 4, 8)
    job = tiny.save_job(tmp_path, "out.gguf", weights={"type": "Q4_0"})
    assert "wrote itself" not in quantize("run", job, *words, cwd=tmp_path).stdout


def test_a_cached_result_says_so_too_and_follows_the_template(quantize, tmp_path):
    save_chatty(tmp_path / "float", each_turn(CHATS["ChatML"]))
    job = tiny.save_job(tmp_path, "out.gguf", text={"length": 16})
    for cached, kind in (False, "ChatML"), (True, "ChatML"), (False, "Llama 3"):
        (tmp_path / "float/chat_template.jinja").write_text(each_turn(CHATS[kind]))
        quantize("run", job, "--cache", tmp_path / "cache")
        report = tiny.report_in(tmp_path)
        assert (report["cached"], report["calibration"]["generated"]) == (cached, True)


def test_a_model_whose_logits_are_nan_is_refused(quantize, tmp_path):
    tensors = tiny.save(tmp_path / "float")
    tensors["model.norm.weight"][3] = np.nan
    tiny.save_safetensors(tmp_path / "float/model.safetensors", tensors, "BF16")
    assert "logits are NaN" in quantize("run", tiny.save_job(tmp_path, "out"), expect=2).stderr


def test_general_text_keeps_a_narrow_fit_useful_on_other_text(quantize, tmp_path):
    """The samples have only a few kinds of token. Without a tokenizer there is no general text."""
    divergence, other = {}, tiny.byte_tokenizer("gpt-2").encode(tiny.TEXT * 5).ids
    for splitting in "gpt-2", None:
        tiny.save((folder := tmp_path / str(splitting)) / "float", splitting=splitting)
        np.savez(folder / "few.npz", input_ids=np.random.default_rng(0).integers(2, 40, (24, 64)))
        np.savez(folder / "unseen.npz", input_ids=np.reshape(other[:256], (4, 64)))
        keys = {"calibration": {"data": "few.npz"}, "check": {"data": "unseen.npz"}}
        quantize("run", tiny.save_job(folder, "out", **keys))
        divergence[splitting] = tiny.report_in(folder)["tokens"]["kl_divergence"]
    assert divergence["gpt-2"] < 0.85 * divergence[None]
