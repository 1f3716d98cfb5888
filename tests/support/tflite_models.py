"""Builds TFLite models from NumPy arrays, and runs them in LiteRT.

model = Model()
x = model.input((1, 8, 8, 3), np.int8, scale=0.1, zero=-3)
y = model.op("MAX_POOL_2D", [x], model.tensor((1, 4, 4, 3), np.int8, scale=0.1, zero=-3),
             "Pool2D", strideW=2, strideH=2, filterWidth=2, filterHeight=2)
model.save(path, y)
"""

from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
Fused = schema.ActivationFunctionType
RESOLVERS = {"litert": OpResolverType.AUTO, "litert-reference": OpResolverType.BUILTIN_REF}
OPERATOR_NAMES = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}
TYPE_NAMES = {
    code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()
}


def record(kind, **fields):
    """An object of the schema, such as record("Tensor", name="x")."""
    made = getattr(schema, kind + "T")()
    for name, value in fields.items():
        assert hasattr(made, name), f"{kind} has no field {name}"
        setattr(made, name, value)
    return made


def pack_nibbles(codes):
    flat = np.append(codes.ravel(), [0] * (codes.size % 2)).astype(np.uint8) & 15
    return flat[0::2] | flat[1::2] << 4


class Model:
    """Tensors are indices in the current subgraph; None is an absent input."""

    def __init__(self):
        self.file = record(
            "Model",
            version=3,
            operatorCodes=[],
            subgraphs=[],
            buffers=[record("Buffer")],
            metadata=[],
            signatureDefs=[],
        )
        self.start_subgraph()

    def start_subgraph(self):
        self.graph = record("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.file.subgraphs.append(self.graph)

    def buffer(self, data):
        self.file.buffers.append(record("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.file.buffers) - 1

    def tensor(self, shape, dtype=np.float32, *, scale=None, zero=0, axis=0, **fields):
        """`dtype` may be "int4", a dimension None, and `scale` one value per index of `axis`."""
        type_name = dtype if dtype == "int4" else np.dtype(dtype).name
        fields.setdefault("name", f"t{len(self.graph.tensors)}")
        if None in shape:
            fields["shapeSignature"] = [-1 if length is None else length for length in shape]
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            zeros = np.broadcast_to(np.int64(zero), scales.shape).copy()
            fields["quantization"] = record(
                "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=axis
            )
        self.graph.tensors.append(
            record(
                "Tensor",
                shape=[1 if length is None else length for length in shape],
                type=getattr(schema.TensorType, type_name.upper()),
                hasRank=True,
                **fields,
            )
        )
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype=np.float32, **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, **fields))
        return self.graph.inputs[-1]

    def constant(self, values, dtype=None, **fields):
        """Plain Python numbers become int32 or float32."""
        if not isinstance(values, np.ndarray | np.generic):
            values = np.asarray(values)
            values = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
        data = pack_nibbles(values) if dtype == "int4" else values.astype(dtype or values.dtype)
        buffer = self.buffer(data.tobytes())
        return self.tensor(values.shape, dtype or values.dtype, buffer=buffer, **fields)

    def op(self, name, inputs, outputs, options=None, /, **fields):
        """`outputs` is a tensor or a list of them, and is returned. `options` is the name of the
        schema's table without "Options". A name that is no builtin makes a custom operator."""
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        self.file.operatorCodes.append(
            record(
                "OperatorCode",
                builtinCode=code,
                version=2 if name == "BROADCAST_TO" else 1,
                deprecatedBuiltinCode=min(code, 127),
                customCode=name if code == schema.BuiltinOperator.CUSTOM else None,
            )
        )
        operator = record(
            "Operator",
            opcodeIndex=len(self.file.operatorCodes) - 1,
            inputs=[-1 if tensor is None else tensor for tensor in inputs],
            outputs=outputs if isinstance(outputs, list) else [outputs],
        )
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options + "Options")
            operator.builtinOptions = record(options + "Options", **fields)
        self.graph.operators.append(operator)
        return outputs

    def signature(self, key, inputs, outputs):
        """Names the current subgraph's inputs and outputs, given as dictionaries."""
        self.graph.outputs = list(outputs.values())
        self.file.signatureDefs.append(
            record(
                "SignatureDef",
                signatureKey=key,
                subgraphIndex=len(self.file.subgraphs) - 1,
                inputs=[record("TensorMap", name=n, tensorIndex=t) for n, t in inputs.items()],
                outputs=[record("TensorMap", name=n, tensorIndex=t) for n, t in outputs.items()],
            )
        )

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs) or self.graph.outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), file_identifier=b"TFL3")
        Path(path).write_bytes(builder.Output())
        return path


def load(path):
    return schema.ModelT.InitFromPackedBuf(Path(path).read_bytes(), 0)


def operator_names(file, subgraph=0):
    codes = (file.operatorCodes[op.opcodeIndex] for op in file.subgraphs[subgraph].operators or [])
    return [OPERATOR_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in codes]


def random_inputs(path, seed=0):
    """Normal floats, any code of a quantized type, and 0 or 1 for other types."""
    random = np.random.default_rng(seed)
    feeds = {}
    for given in Interpreter(str(path)).get_input_details():
        shape, dtype = given["shape"], given["dtype"]
        if np.issubdtype(dtype, np.floating):
            values = random.normal(size=shape)
        elif given["quantization"][0]:
            values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
        else:
            values = random.integers(0, 2, shape)
        feeds[given["name"]] = np.asarray(values).astype(dtype)
    return feeds


def run_micro(path, feeds):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=1 << 24)
    graph = load(path).subgraphs[0]
    for place, tensor in enumerate(graph.inputs):
        interpreter.set_input(feeds[graph.tensors[tensor].name.decode()], place)
    interpreter.invoke()
    names = (graph.tensors[tensor].name.decode() for tensor in graph.outputs)
    return {name: interpreter.get_output(place) for place, name in enumerate(names)}


def run_litert(path, feeds, target="litert-reference"):
    """The first subgraph's outputs by name, for one run on inputs by name."""
    if target == "litert-micro":
        return run_micro(path, feeds)
    interpreter = Interpreter(str(path), experimental_op_resolver_type=RESOLVERS[target])
    for given in interpreter.get_input_details():
        if feeds[given["name"]].shape != tuple(given["shape"]):
            interpreter.resize_tensor_input(given["index"], feeds[given["name"]].shape)
    interpreter.allocate_tensors()
    for given in interpreter.get_input_details():
        interpreter.set_tensor(given["index"], feeds[given["name"]])
    interpreter.invoke()
    outputs = interpreter.get_output_details()
    return {output["name"]: interpreter.get_tensor(output["index"]) for output in outputs}


def run_ours(quantize, path, feeds, folder, *flags):
    """The same through `quantize infer`, with its files in `folder`."""
    np.savez(folder / "in.npz", **feeds)
    quantize("infer", path, "--data", folder / "in.npz", "--output", folder / "out.npz", *flags)
    with np.load(folder / "out.npz") as outputs:
        return dict(outputs)
