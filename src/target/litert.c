/* What LiteRT's integer kernels demand. Its three sets of kernels run the same files. */
#include "target/target.h"

#define FIXED_OUTPUT(scale, zero) \
    .role = PTQ_RESCALES, .fixed_scale = (scale), .fixed_zero = (zero), .fixed_scale16 = 0x1p-15F

static const ptq_integer_rule shared_rules[] = {
    {.op = "Conv", .role = PTQ_WEIGHTED},
    {.op = "ConvTranspose", .role = PTQ_WEIGHTED},
    {.op = "Gemm", .role = PTQ_WEIGHTED},
    {.op = "MatMul", .role = PTQ_WEIGHTED, .per_tensor_weights = true},

    {.op = "Add", .role = PTQ_RESCALES},
    {.op = "Clip", .role = PTQ_RESCALES},
    {.op = "HardSwish", .role = PTQ_RESCALES, .lacks_int16 = true},
    {.op = "LeakyRelu", .role = PTQ_RESCALES},
    {.op = "Mul", .role = PTQ_RESCALES},
    {.op = "PRelu", .role = PTQ_RESCALES, .lacks_int16 = true},
    {.op = "ReduceMean", .role = PTQ_RESCALES},
    {.op = "Relu", .role = PTQ_RESCALES},
    {.op = "Sub", .role = PTQ_RESCALES},

    {.op = "Sigmoid", FIXED_OUTPUT(0x1p-8F, -128)},
    {.op = "Softmax", FIXED_OUTPUT(0x1p-8F, -128)},
    {.op = "Tanh", FIXED_OUTPUT(0x1p-7F, 0)},
    {.op = "LogSoftmax",
     .role = PTQ_RESCALES,
     .fixed_scale = 0x1p-4F,
     .fixed_zero = 127,
     .lacks_int16 = true},

    {.op = "AveragePool", .role = PTQ_SAME_SCALE},
    {.op = "Concat", .role = PTQ_SAME_SCALE},
    {.op = "DepthToSpace", .role = PTQ_SAME_SCALE, .lacks_int16 = true},
    {.op = "Gather", .role = PTQ_SAME_SCALE},
    {.op = "Max", .role = PTQ_SAME_SCALE},
    {.op = "MaxPool", .role = PTQ_SAME_SCALE},
    {.op = "Min", .role = PTQ_SAME_SCALE},
    {.op = "Pad", .role = PTQ_SAME_SCALE},
    {.op = "ReduceMax", .role = PTQ_SAME_SCALE},
    {.op = "ReduceMin", .role = PTQ_SAME_SCALE},
    {.op = "Reshape", .role = PTQ_SAME_SCALE},
    {.op = "Resize", .role = PTQ_SAME_SCALE},
    {.op = "Slice", .role = PTQ_SAME_SCALE},
    {.op = "SpaceToDepth", .role = PTQ_SAME_SCALE, .lacks_int16 = true},
    {.op = "Split", .role = PTQ_SAME_SCALE},
    {.op = "Squeeze", .role = PTQ_SAME_SCALE},
    {.op = "Transpose", .role = PTQ_SAME_SCALE},
    {.op = "Unsqueeze", .role = PTQ_SAME_SCALE},
};

/* The reference kernels accept an integer SUM too, but give wrong results. */
static const ptq_integer_rule default_rules[] = {
    {.op = "ReduceSum", .role = PTQ_RESCALES},
};

static const ptq_integer_rule micro_rules[] = {
    {.op = "Clip", .role = PTQ_SAME_SCALE}, /* its RELU6 does not rescale */
    {.op = "Gemm", .role = PTQ_WEIGHTED, .per_tensor_int4 = true},
    {.op = "ReduceSum", .role = PTQ_RESCALES},
};

#define LITERT_FILES                                                               \
    .format = PTQ_FORMAT_TFLITE, .activation_storage = PTQ_I8, .runs_int16 = true, \
    .fuses_any_clamp = true, .prefers_integers = true, .symmetric_int16 = true,    \
    .half_block_scales = true, .shared_rules = shared_rules,                       \
    .shared_rule_count = PTQ_COUNT(shared_rules)

/* The default interpreter, which hands most operators to XNNPACK. */
const ptq_target ptq_target_litert = {
    .name = "litert",
    .arithmetic = &ptq_arithmetic_xnnpack,
    .rules = default_rules,
    .rule_count = PTQ_COUNT(default_rules),
    LITERT_FILES,
};

const ptq_target ptq_target_litert_reference = {
    .name = "litert-reference",
    .arithmetic = &ptq_arithmetic_reference,
    LITERT_FILES,
};

const ptq_target ptq_target_litert_micro = {
    .name = "litert-micro",
    .arithmetic = &ptq_arithmetic_micro,
    .rules = micro_rules,
    .rule_count = PTQ_COUNT(micro_rules),
    .integer_only = true,
    LITERT_FILES,
};
