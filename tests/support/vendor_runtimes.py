"""OpenVINO and QNN's library for the HTP, which both run on x86, with their telemetry off."""

import functools
import os

os.environ["NNCF_CI"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

SNAPDRAGON_8_GEN_3 = "57"


@functools.cache
def openvino_core():
    import openvino

    return openvino.Core()


def openvino_model(path, shape=None):
    """For one thread. It computes in float32, where some CPUs would take bfloat16."""
    model = openvino_core().read_model(path)
    if shape:
        model.reshape(list(shape))
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    return openvino_core().compile_model(model, "CPU", settings)


def openvino_layers(model):
    """The kind and the precision of each kernel that a compiled model runs."""
    facts = [node.get_rt_info() for node in model.get_runtime_model().get_ordered_ops()]
    return [(f["layerType"].astype(str), f["runtimePrecision"].astype(str)) for f in facts]


@functools.cache
def qnn_devices():
    import onnxruntime_qnn as qnn

    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def htp_session(path, whole=True):
    """With `whole`, fails where any node would be left to the CPU."""
    import onnxruntime_qnn as qnn

    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(whole)))
    settings = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": SNAPDRAGON_8_GEN_3}
    options.add_provider_for_devices(
        qnn_devices(), settings | {"offload_graph_io_quantization": "0"}
    )
    return ort.InferenceSession(path, options)


def plain_session(path):
    """ONNX Runtime with each node as it is written, which stands in for TensorRT."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
