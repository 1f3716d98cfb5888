"""ONNX's own node tests, for every operator that docs/operators.md lists."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

PAGE = Path(__file__).resolve().parents[2] / "docs/operators.md"
TABLE = PAGE.read_text().split("## All operators")[1]
ROWS = [line.split("|") for line in TABLE.splitlines() if line.startswith("|")]
LISTED = [name for row in ROWS for name in re.findall(r"`(\w+)`", row[1])]
# Random values cannot be compared, and no data file holds a sequence. Both have tests of their own.
SUPPORTED = sorted(
    n for n in LISTED if onnx.defs.has(n) and not re.search("Random|^Sequence|(To|From)Sequence", n)
)

OLDEST_OPSET = 7

# The only reasons for which a case may be refused: an operator, and words of the message.
REFUSALS = {
    "BatchNormalization": "training_mode is not supported|outputs, and at most 1",
    "Dropout": "export the model for inference",
    "Gelu": "is float64",
    "LogSoftmax": "is float64",
    "MatMul": "is float64",
    "Scan": "Scan of opset 8",
    "Softmax": "is float64",
}

# ONNX Runtime contradicts what these cases expect, and we follow it: here, the part of a window
# that ceil_mode adds is never counted as padding.
JUDGED_BY_THE_RUNTIME = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}

# ONNX leaves a float that is out of an integer's range undefined. These cases expect what their
# NumPy happens to give, and we wrap around as ONNX Runtime does.
WRAPS_AROUND = r"test_cast(like)?_FLOAT(16)?_to_U?INT4"

# Where the result is 0, these expect the rounding errors of NumPy's float32 transform, and ONNX
# Runtime fails them too.
LEAST_ATOL = {"test_dft_inverse": 1e-6, "test_dft_inverse_opset19": 1e-6}
STOCK_ATOL = 1e-7

MINIFLOATS = "8_e4m3fn", "8_e4m3fnuz", "8_e5m2", "8_e5m2fnuz", "8_e8m0fnu", "4_e2m1fn"
STORED_AS = {f"float{name}": "f4" for name in MINIFLOATS} | {"int4": "i1", "uint4": "u1"}


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from nodes_of(attribute.g)


def operators_of(case):
    """A Constant is read as its value, so it is no operator to the engine."""
    return {node.op_type for node in nodes_of(case.model.graph)} - {"Constant"} or {"Constant"}


def as_array(value):
    """In the type that a NumPy file holds it in."""
    is_proto = isinstance(value, onnx.TensorProto)
    array = onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
    return array.astype(STORED_AS.get(array.dtype.name, array.dtype))


def fits_a_data_file(case):
    """NumPy files hold no sequences or optionals, and we hold no text and no 6 or 2 bits."""
    graph = case.model.graph
    if not all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
        return False
    inputs, outputs = case.data_sets[0]
    types = {as_array(value).dtype for value in [*inputs, *outputs]}
    return all(kind.isbuiltin == 1 and kind.kind in "biuf" for kind in types)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def run_case(quantize, case, folder):
    """True if the case passes, and False if it is refused for a known reason."""
    graph = case.model.graph
    inputs, outputs = case.data_sets[0]
    model, data, result = folder / "model.onnx", folder / "in.npz", folder / "out.npz"
    # A case declares the opset in which its operator last changed, however long ago.
    for opset in case.model.opset_import:
        opset.version = max(opset.version, OLDEST_OPSET)
    onnx.save(case.model, model)
    feeds = {value.name: as_array(x) for value, x in zip(graph.input, inputs, strict=True)}
    np.savez(data, **feeds)
    if case.name in JUDGED_BY_THE_RUNTIME:
        outputs = onnxruntime.InferenceSession(model).run(None, feeds)
    if re.match(WRAPS_AROUND, case.name):
        kind = onnx.helper.tensor_dtype_to_np_dtype(outputs[0].data_type)
        outputs = [as_array(inputs[0]).astype(np.int32).astype(kind)]
    command = ("infer", model, "--data", data, "--output", result, "--quiet", "--threads", 1)
    try:
        quantize(*command)
    except AssertionError as error:
        excuses = [REFUSALS[name] for name in operators_of(case) & REFUSALS.keys()]
        if not any(re.search(words, str(error)) for words in excuses):
            raise
        quantize(*command, expect=2)
        return False
    with np.load(result) as arrays:
        for value, expected in zip(graph.output, outputs, strict=True):
            want, got = as_array(expected), arrays[value.name]
            if want.dtype.kind == "f":
                atol = LEAST_ATOL.get(case.name, max(case.atol, STOCK_ATOL))
                np.testing.assert_allclose(got, want, case.rtol, atol, strict=True)
            else:
                np.testing.assert_array_equal(got, want, strict=True)
    return True


def test_every_operator_passes_its_cases(quantize, cases, tmp_path):
    passed, failures, tally = set(), [], Counter()
    for case in cases:
        operators = operators_of(case)
        if not operators <= set(SUPPORTED) or not fits_a_data_file(case):
            continue
        try:
            ran = run_case(quantize, case, tmp_path)
            passed |= operators if ran else set()
            tally["passed" if ran else "refused"] += 1
        except AssertionError as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:400]}")
    print(f"{len(SUPPORTED)} operators: {dict(tally)}")
    assert not failures, "\n".join(failures)
    assert sorted(passed) == SUPPORTED
