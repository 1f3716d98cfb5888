"""Models as the optimizers of ONNX Runtime and Optimum leave them."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

from networks import Network, count_ops, run_job, session, sqnr_db
from tiny_models import save_graph, tensor

MS = {"domain": "com.microsoft"}
WIDTH, HEADS, WORDS = 64, 4, 200


def save(net, path, inputs, outputs):
    save_graph(path, net.nodes, inputs, outputs, net.constants)
    model = onnx.load(path)
    model.opset_import[0].version = 13
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    return path


def activated_network():
    net = Network(4, 8, 8)
    x = net("Clip", net.conv("x", 4, 8), 0.0, 6.0)
    x = net("LeakyRelu", net.conv(x, 8, 8), alpha=0.3)
    x = net("HardSigmoid", net.conv(x, 8, 8), alpha=0.3, beta=0.4)
    x = net.conv(x, 8, 8)
    x = net("Flatten", net("Relu", net.conv(net("Mul", x, net("Sigmoid", x)), 8, 2)))
    x = net("Gemm", x, net.normal(16, 128) / 8, net.normal(16), transB=1)
    x = net("LeakyRelu", x, alpha=0.2)
    net("Mul", net("MatMul", x, net.normal(16, 8)), 0.25)
    return net


def test_an_optimized_model_quantizes_as_its_source(quantize, tmp_path):
    before = run_job(quantize, tmp_path, activated_network())
    session(before.model, tmp_path / "optimized.onnx")
    fused = count_ops(onnx.load(tmp_path / "optimized.onnx").graph)
    assert {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"} <= fused.keys()

    flags = "--data=d.npz", "--output=after.onnx", "--type=int8", "--set=effort=fast"
    quantize("run", "optimized.onnx", *flags, cwd=tmp_path)
    assert count_ops(onnx.load(tmp_path / "after.onnx").graph) == count_ops(before.graph)
    feed = {"x": before.samples}
    (want,), (got,) = (session(p).run(None, feed) for p in (before.path, tmp_path / "after.onnx"))
    assert sqnr_db(want, got) > 60


def test_a_layout_for_one_machine_is_refused_with_advice(quantize, tmp_path):
    net = Network(8, 4, 4)
    net("Conv", "x", net.normal(8, 8, 1, 1), domain="com.microsoft.nchwc", outputs=["y"])
    save(net, tmp_path / "m.onnx", [tensor("x", ["n", *net.shape])], [tensor("y", None)])
    np.save(tmp_path / "d.npy", net.samples())
    flags = "--data=d.npy", "--output=q.onnx"
    refusal = quantize("run", "m.onnx", *flags, cwd=tmp_path, expect=2).stderr
    assert "com.microsoft.nchwc.Conv" in refusal
    assert "ORT_ENABLE_EXTENDED" in refusal


def test_the_advice_for_any_other_operator_leads_to_a_file(quantize, tmp_path):
    net = Network(64)
    net("Shrink", net("MatMul", "x", net.normal(64, 64)))
    refusal = run_job(quantize, tmp_path, net, expect=2, effort="standard")
    assert "Shrink" in refusal
    assert "set effort: fast and activations.type: float" in refusal
    written = run_job(quantize, tmp_path, net, activations={"type": "float"})
    assert written.runtime_sqnr()[0] > 30


def nhwc(function, x, *arguments, **options):
    tensors = [torch.tensor(each) if isinstance(each, np.ndarray) else each for each in arguments]
    result = function(torch.tensor(x).permute(0, 3, 1, 2), *tensors, **options)
    return result.permute(0, 2, 3, 1).numpy()


def test_operators_without_a_cpu_kernel_keep_their_meaning(quantize, tmp_path):
    """Those of a diffusion model's file for a GPU. Afterwards ONNX Runtime runs it on a CPU."""
    net, f = Network(6, 6, 8), torch.nn.functional
    x, filters = net.samples(2), net.normal(2, 8, 8, 3, 3) / 8
    (bias, gain, offset), matrix = net.normal(3, 8), net.normal(8, 16)
    wide_bias = net.normal(16)
    pads, norm = {"pads": [1] * 4} | MS, {"groups": 2, "epsilon": 1e-3} | MS

    y = net("NhwcConv", "x", filters[0].transpose(0, 2, 3, 1), bias, **pads)
    want = nhwc(f.conv2d, x, filters[0], bias, padding=1)
    y = net("GroupNorm", y, gain, offset, activation=1, **norm)
    want = nhwc(f.silu, nhwc(f.group_norm, want, 2, gain, offset, 1e-3))
    y = net("NhwcFusedConv", y, filters[1], bias, "x", activation="Tanh", **pads)
    want = np.tanh(nhwc(f.conv2d, want, filters[1], bias, padding=1) + x)
    y, total = net("SkipGroupNorm", y, gain, offset, "x", bias, outputs=["n", "sum"], **norm)
    want += x + bias
    y = net("BiasAdd", y, bias, total, **MS)
    want = nhwc(f.group_norm, want, 2, gain, offset, 1e-3) + bias + want
    y = net("GemmFastGelu", y, matrix, wide_bias, **MS)
    want = f.gelu(torch.tensor(want @ matrix + wide_bias), approximate="tanh").numpy()
    y = net("BiasSplitGelu", y, wide_bias, **MS)
    left, gate = np.split(want + wide_bias, 2, -1)
    want = left * f.gelu(torch.tensor(gate)).numpy()

    shape = ["n", *net.shape]
    save(net, tmp_path / "m.onnx", [tensor("x", shape)], [tensor(y, shape)])
    np.savez(tmp_path / "d.npz", x=x)
    quantize("infer", "m.onnx", "--data=d.npz", "--output=out.npz", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")[y], want, rtol=1e-3, atol=1e-3)
    flags = "--output=q.onnx", "--type=int8", "--set=activations.type=float"
    quantize("run", "m.onnx", *flags, cwd=tmp_path)
    assert sqnr_db(want, session(tmp_path / "q.onnx").run(None, {"x": x})[0]) > 30


def fused_transformer(path, cached):
    """An encoder whose padding is each row's length, or a decoder with a cache and a raw mask."""
    net = Network()
    tables = net.normal(WORDS, WIDTH), net.normal(32, WIDTH), net.normal(2, WIDTH)
    x, lengths = net(
        "EmbedLayerNormalization",
        *("ids", "types", *tables, 1 + net.normal(WIDTH) / 4, net.normal(WIDTH)),
        *(() if cached else ("mask",)),
        name="embed",
        outputs=["embedded", "lengths"],
        **MS,
    )
    net(
        "Attention",
        *(x, net.normal(WIDTH, 3 * WIDTH) / WIDTH**0.5, net.normal(3 * WIDTH)),
        *(("mask", "past") if cached else (lengths,)),
        name="attend",
        outputs=["y", "present"][: 1 + cached],
        num_heads=HEADS,
        unidirectional=int(cached),
        **MS,
    )
    inputs = [tensor(name, ["n", "t"], TensorProto.INT32) for name in ("ids", "types")]
    inputs.append(tensor("mask", ["n", "all" if cached else "t"], TensorProto.INT32))
    outputs = [tensor("y", ["n", "t", WIDTH])]
    if cached:
        inputs.append(tensor("past", [2, "n", HEADS, "before", WIDTH // HEADS]))
        outputs.append(tensor("present", [2, "n", HEADS, "all", WIDTH // HEADS]))
    return save(net, path, inputs, outputs)


SCHEMES = {
    "static": (["--type=int8"], "int8"),
    "dynamic": (["--type=int8", "--set=activations.type=dynamic"], "int8"),
    "blocks": (["--type=int4", "--set=activations.type=float"], "int4"),
}


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_weights_inside_attention_are_quantized(quantize, tmp_path, scheme, cached):
    model, random = fused_transformer(tmp_path / "m.onnx", cached), np.random.default_rng(0)
    ids = random.integers(0, WORDS, (16, 1, 12), np.int32)
    rows = {"ids": ids, "types": ids % 2, "mask": np.ones((16, 1, 12 + 3 * cached), np.int32)}
    if cached:
        rows["past"] = random.standard_normal((16, 2, 1, HEADS, 3, WIDTH // HEADS), np.float32)
    else:
        rows["mask"][::2, :, 9:] = 0
    np.savez(tmp_path / "d.npz", **rows)
    flags, weights = SCHEMES[scheme]
    checking = "--set=check.data=d.npz", "--set=report.json=r.json"
    quantize("run", model, "--data=d.npz", "--output=q.onnx", *flags, *checking, cwd=tmp_path)

    report = json.loads((tmp_path / "r.json").read_text())
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert weights in json.dumps(layers["attend"]["weights"])
    assert "int" in json.dumps(layers["embed"]["weights"])
    assert report["size"]["quantized_bytes"] < 0.35 * report["size"]["float_bytes"]
    feed = {name: np.concatenate(each, int(name == "past")) for name, each in rows.items()}
    want, got = (session(path).run(None, feed) for path in (model, tmp_path / "q.onnx"))
    for theirs, ours, reported in zip(want, got, report["outputs"], strict=True):
        assert sqnr_db(theirs, ours) > (14 if weights == "int4" else 30)
        assert sqnr_db(theirs, ours) == pytest.approx(reported["sqnr_db"], abs=1.5)
