/* The runtimes of language model checkpoints. Their files hold no graph, so only the weights of
 * the layers can change: see quant/checkpoint_form.c. */
#include "target/target.h"

const ptq_target ptq_target_compressed_tensors = {
    .name = "compressed-tensors",
    .format = PTQ_FORMAT_CHECKPOINT,
    .arithmetic = &ptq_arithmetic_onnxruntime,
    .activation_storage = PTQ_I8,
    .takes_checkpoints = true,
};

const ptq_target ptq_target_gguf = {
    .name = "gguf",
    .format = PTQ_FORMAT_GGUF,
    .arithmetic = &ptq_arithmetic_onnxruntime,
    .activation_storage = PTQ_I8,
    .takes_checkpoints = true,
};
