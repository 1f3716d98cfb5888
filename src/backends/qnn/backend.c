#include "backends/registry.h"

const ptq_target ptq_target_qnn = {
    .name = "qnn",
    .format = PTQ_FORMAT_ONNX,
    .arithmetic = &ptq_arithmetic_onnxruntime,
    .activation_storage = PTQ_I8,
};
