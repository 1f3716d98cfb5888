#include "backends/registry.h"

const ptq_target ptq_target_ethos_u = {
    .name = "ethos-u",
    .format = PTQ_FORMAT_TFLITE,
    .arithmetic = &ptq_arithmetic_micro,
    .activation_storage = PTQ_I8,
};
