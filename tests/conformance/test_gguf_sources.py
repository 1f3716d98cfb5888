"""llama-quantize's own inputs: a float GGUF file as the model, and an importance matrix."""

import json
import shutil

import gguf
import numpy as np
import pytest

import tiny_checkpoints as tiny
import tiny_ggufs
from checkpoint_families import MODELS, sqnr_db
from stock_llama_cpp import decoded_by_gguf, llama_cpp


def run(quantize, model, output, mix, expect=0, **keys):
    keys = {"model": model.name, "weights": {"type": mix}} | keys
    done = quantize("run", tiny.save_job(model.parent, output, **keys), expect=expect)
    return done if expect else model.with_name(output)


def float_gguf(quantize, folder, mix="float", **settings):
    tiny.save(folder / "float", **settings)
    (folder / "text.txt").write_text(tiny.TEXT * 8)
    return run(quantize, folder / "float", "float.gguf", mix, effort="fast")


def their_matrix(model, name="imatrix.gguf", *options):
    text, matrix = model.with_name("text.txt"), model.with_name(name)
    reading = "-f", text, "-c", 32, "-t", 1, "--no-ppl"
    llama_cpp("imatrix", "-m", model, *reading, "-o", matrix, *options)
    return matrix


def their_file(model, mix, *options):
    llama_cpp("quantize", *options, model, model.with_name("theirs.gguf"), mix, 1)
    return model.with_name("theirs.gguf")


def tensors_of(path):
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: (t.tensor_type.name, t.shape.tolist(), t.data.tobytes()) for t in tensors}


def layout_of(path):
    return {name: stored[:2] for name, stored in tensors_of(path).items()}


def keys_of(path):
    fields = gguf.GGUFReader(path).fields
    return {name: (f.types, f.contents()) for name, f in fields.items() if "GGUF." not in name}


def means_in(matrix):
    tensors = {t.name: np.array(t.data) for t in gguf.GGUFReader(matrix).tensors}
    names = [name.removesuffix(".in_sum2") for name in tensors if name.endswith(".in_sum2")]
    counts = {name: np.maximum(tensors[name + ".counts"].reshape(-1, 1), 1) for name in names}
    return {name: tensors[name + ".in_sum2"].reshape(len(n), -1) / n for name, n in counts.items()}


def weighted_errors(model, path, matrix):
    """What each matrix adds to its outputs, were its inputs independent."""
    exact, rounded, errors = decoded_by_gguf(model), decoded_by_gguf(path), {}
    for name, means in means_in(matrix).items():
        misses = np.square(rounded[name][1] - exact[name][1])
        errors[name] = np.sum(misses.reshape(len(means), -1, means.shape[1]) * means[:, None])
    return errors


@pytest.fixture(scope="module")
def model(quantize, tmp_path_factory):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    return float_gguf(quantize, tmp_path_factory.mktemp("source"), "F16", **sizes)


@pytest.fixture(scope="module")
def matrix(model):
    return their_matrix(model)


@pytest.fixture(scope="module")
def others(model, tmp_path_factory):
    made = {kind: tmp_path_factory.mktemp("other") / "float.gguf" for kind in tiny_ggufs.KINDS}
    for kind, path in made.items():
        tiny_ggufs.save(path, kind, model, blocks=3)
        shutil.copy(model.with_name("text.txt"), path.parent)
    return made


@pytest.mark.parametrize("name", MODELS)
def test_a_float_file_gives_the_same_file_as_its_checkpoint(quantize, tmp_path, name):
    source = float_gguf(quantize, tmp_path, **MODELS[name])
    want = run(quantize, tmp_path / "float", "want.gguf", "Q4_0", effort="fast")
    got = run(quantize, source, "got.gguf", "Q4_0", effort="fast")
    assert tensors_of(got) == tensors_of(want)
    assert keys_of(got) == keys_of(want)


@pytest.mark.parametrize("effort", ["fast", "standard", "best"])
def test_text_fits_it_as_well_as_its_checkpoint(quantize, tmp_path, effort):
    source, divergences = float_gguf(quantize, tmp_path), []
    keys = {"effort": effort, "calibration": {"data": "text.txt"}, "text": {"length": 32}}
    for start in tmp_path / "float", source:
        run(quantize, start, "out.gguf", "Q4_0", **keys)
        divergences.append(tiny.report_in(tmp_path)["tokens"]["kl_divergence"])
    assert divergences[1] == pytest.approx(divergences[0], rel=0.2)


def test_without_data_it_writes_the_chats_that_its_checkpoint_would(quantize, tmp_path):
    tiny.save(tmp_path / "float")
    settings = {"eos_token": "</s>", "chat_template": "<|user|>"}
    (tmp_path / "float/tokenizer_config.json").write_text(json.dumps(settings))
    source, perplexities = run(quantize, tmp_path / "float", "float.gguf", "float"), []
    for start in tmp_path / "float", source:
        run(quantize, start, "out.gguf", "Q4_0", text={"length": 32})
        report = tiny.report_in(tmp_path)
        assert report["calibration"]["generated"]
        assert "only plain text" not in str(report["warnings"])
        perplexities.append(report["tokens"]["perplexity"]["float"])
    assert perplexities[1] == pytest.approx(perplexities[0], rel=1e-3)


@pytest.mark.parametrize("splitting", ["gpt-2", "smollm", "pieces", *tiny.PATTERNS])
def test_its_tokenizer_gives_llama_cpp_s_tokens(quantize, tmp_path, splitting):
    import ptq

    source = float_gguf(quantize, tmp_path, splitting=splitting)
    text = tiny.TEXT + "</s>sailors  \t waves<s> 日本 $1234567+8"
    (tmp_path / "text.txt").write_text(text)
    printed = llama_cpp("tokenize", "-m", source, "-f", tmp_path / "text.txt", "--ids")
    with ptq.Tokenizer(source) as tokenizer:
        assert tokenizer.encode(text).tolist() == json.loads(printed.splitlines()[0])


def test_an_unknown_pre_tokenizer_needs_the_model_s_own_file(quantize, tmp_path):
    source = float_gguf(quantize, tmp_path)
    source.write_bytes(source.read_bytes().replace(b"gpt-2", b"other"))
    keys = {"effort": "fast", "calibration": {"data": "text.txt"}}
    assert "'other' is not supported; set text.tokenizer" in (
        run(quantize, source, "out.gguf", "Q4_0", expect=2, **keys).stderr
    )
    run(quantize, source, "out.gguf", "Q4_0", text={"tokenizer": "float"}, **keys)


def test_parts_are_joined_and_rules_match_either_name(quantize, model):
    llama_cpp("gguf-split", "--split-max-tensors", 5, model, model.with_name("part"))
    names = {"blk.*.ffn_up": "Q8_0", "*.mlp.gate_proj": "Q6_K"}
    rules = [{"match": {"name": name}, "weights": {"type": type}} for name, type in names.items()]
    whole, joined = (
        run(quantize, model.with_name(start), output, "Q4_0", effort="fast", rules=rules)
        for start, output in (
            (model.name, "whole.gguf"),
            ("part-00001-of-00003.gguf", "joined.gguf"),
        )
    )
    assert joined.read_bytes() == whole.read_bytes()
    assert [layout_of(whole)[f"blk.0.ffn_{n}.weight"][0] for n in ("up", "gate")] == [
        *names.values()
    ]


@pytest.mark.parametrize("mix", ["Q2_K", "Q3_K_M", "IQ3_M", "IQ4_XS", "Q4_0", "Q4_K_M", "Q6_K"])
def test_their_matrix_rounds_at_least_as_well_as_for_them(quantize, model, matrix, mix):
    ours = run(quantize, model, "ours.gguf", mix, calibration={"statistics": matrix.name})
    theirs = their_file(model, mix, "--imatrix", matrix)
    assert layout_of(ours) == layout_of(theirs)
    divergences = []
    for path in ours, theirs:  # ours has folded scales, so its tensors cannot be compared
        job = tiny.save_job(model.parent, path.name, model=model.name, check={"data": "text.txt"})
        quantize("check", job)
        divergences.append(tiny.report_in(model.parent)["tokens"]["kl_divergence"])
    assert divergences[0] <= divergences[1]


def test_the_older_form_gives_the_same(quantize, model, matrix):
    older = their_matrix(model, "imatrix.dat", "--output-format", "dat")
    errors = []
    for given in matrix, older:
        path = run(quantize, model, "ours.gguf", "Q4_0", calibration={"statistics": given.name})
        errors.append(weighted_errors(model, path, matrix))
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)


@pytest.mark.parametrize("start", ["float", "float.gguf"])
def test_our_matrix_is_theirs_and_serves_llama_quantize(quantize, model, matrix, start):
    folder = model.parent
    printed = llama_cpp("tokenize", "-m", model, "-f", folder / "text.txt", "--ids")
    tokens = json.loads(printed.splitlines()[0])
    np.save(folder / "tokens.npy", np.reshape(tokens[: len(tokens) // 32 * 32], (-1, 32)))
    job, ours = tiny.save_job(folder, "out.gguf", model=start), folder / "our matrix.GGUF"
    quantize("calibrate", job, "--data", folder / "tokens.npy", "--output", ours)
    want, got = means_in(matrix), means_in(ours)
    assert set(got) == {*want, "output.weight"}
    assert min(sqnr_db(means, got[name]) for name, means in want.items()) > 40
    with_ours = weighted_errors(model, their_file(model, "Q3_K_S", "--imatrix", ours), matrix)
    with_theirs = weighted_errors(model, their_file(model, "Q3_K_S", "--imatrix", matrix), matrix)
    assert with_ours == pytest.approx(with_theirs, rel=0.02)


def test_a_matrix_that_does_not_fit_is_refused(quantize, model, matrix, tmp_path):
    narrow, whole = float_gguf(quantize, tmp_path), matrix.read_bytes()
    cases = [
        (whole, "it has 256 values for 'blk.0.attn_q.weight', which has 64 inputs"),
        (whole[:-200], "cut short or damaged"),
        (whole.replace(b"blk.", b"enc."), "it has none of the tensors"),
        (whole[:-1024] + b"\xff" * 992 + whole[-32:], "negative or not finite"),
        (narrow.read_bytes(), "no importance matrix"),
    ]
    for content, message in cases:
        (tmp_path / "matrix").write_bytes(content)
        done = run(quantize, narrow, "out.gguf", "Q4_0", 2, calibration={"statistics": "matrix"})
        assert message in done.stderr
    assert "calibration.statistics" in run(quantize, matrix, "out.gguf", "Q4_0", 2).stderr


@pytest.mark.parametrize(
    ("kind", "mix"),
    [
        *(("8 experts", mix) for mix in ("Q2_K", "Q3_K_L", "Q4_0", "IQ4_NL", "Q5_K_M")),
        *(("fused", mix) for mix in ("Q3_K_M", "Q4_K_M", "BF16")),
        ("5 experts", "MXFP4"),
        ("mamba", "Q4_K_M"),
    ],
)
def test_another_architecture_gets_llama_quantize_s_types(quantize, others, kind, mix):
    source = others[kind]
    ours = run(quantize, source, "ours.gguf", mix)
    theirs = their_file(source, mix.replace("MXFP4", "MXFP4_MOE"))
    assert layout_of(ours) == layout_of(theirs)
    assert keys_of(ours) == keys_of(theirs)
    exact = decoded_by_gguf(source)
    for name, (stored, values) in decoded_by_gguf(ours).items():
        assert sqnr_db(np.float32(exact[name][1]), values) > (99 if stored == "F32" else 10)
    llama_cpp("perplexity", "-m", ours, "-f", source.with_name("text.txt"), "-c", 32, "--chunks", 1)


def test_the_source_s_alignment_changes_nothing(quantize, model, tmp_path):
    outputs = []
    for alignment in 32, 256:
        tiny_ggufs.save(tmp_path / "float.gguf", "mamba", model, 1, alignment)
        outputs.append(run(quantize, tmp_path / "float.gguf", "out.gguf", "Q8_0").read_bytes())
    assert outputs[0] == outputs[1]


def test_each_expert_is_rounded_by_its_own_inputs(quantize, others):
    source = others["5 experts"]
    matrix = their_matrix(source)
    reader = gguf.GGUFReader(matrix, "r+")
    for tensor in reader.tensors:  # so that the experts differ widely
        if "exps.weight.in_sum2" in tensor.name:
            tensor.data[...] *= np.exp(2 * np.random.default_rng(0).normal(size=tensor.data.shape))
    reader.data.flush()
    ours = run(quantize, source, "ours.gguf", "Q4_0", calibration={"statistics": matrix.name})
    got = weighted_errors(source, ours, matrix)
    want = weighted_errors(source, their_file(source, "Q4_0", "--imatrix", matrix), matrix)
    assert all(got[name] <= want[name] for name in want if "exps" in name)


def test_another_architecture_is_never_passed(quantize, others):
    source = others["fused"]
    keys = {"calibration": {"data": "text.txt"}, "check": {"require": {"size_ratio": 0.9}}}
    keys["rules"] = [{"match": {"name": "blk.1.ffn_up"}, "weights": {"type": "Q8_0"}}]
    job = tiny.save_job(source.parent, "out-00001-of-00002.gguf", model=source.name, **keys)
    done = quantize("run", job)
    assert "UNCHECKED" in done.stdout
    assert "the architecture 'starcoder' is not supported" in done.stdout + done.stderr
    listed = quantize("inspect", source.with_name("out-00001-of-00002.gguf"), "--json").stdout
    types = {tensor["name"]: tensor["type"] for tensor in json.loads(listed)["tensors"]}
    assert (types["blk.0.ffn_up.weight"], types["blk.1.ffn_up.weight"]) == ("Q4_0", "Q8_0")

    keys["check"] = {"require": {"kl_divergence": 1}}
    assert "llama-perplexity" in run(quantize, source, "out.gguf", "Q4_0", 2, **keys).stderr
    arguments = "--data", source.with_name("text.txt"), "--output", source.with_name("matrix.gguf")
    assert "llama-imatrix" in quantize("calibrate", job, *arguments, expect=2).stderr


def test_another_architecture_fills_a_budget(quantize, others):
    source = others["5 experts"]
    size = int(0.42 * source.stat().st_size)
    job = {"model": source.name, "output": "out.gguf", "budget": {"size": size}}
    source.with_name("job.yaml").write_text(json.dumps(job))
    quantize("run", source.with_name("job.yaml"))
    assert 0.95 * size < source.with_name("out.gguf").stat().st_size <= size
