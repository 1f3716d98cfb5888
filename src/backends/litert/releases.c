/* The least release of LiteRT, or of TensorFlow Lite before it, that runs a file rightly. Operator
 * versions do not tell: several releases load a file and then give wrong results. */
#include "backends/litert/backend.h"
#include "formats/tflite/source.h"

typedef enum release {
    TFLITE_2_10,
    TFLITE_2_13,
    LITERT_1_0,
    LITERT_1_1_2,
    LITERT_1_3,
    LITERT_2_1,
    LITERT_2_1_6,
    LITERT_2_3,
} release;

static const char *const release_names[] = {"2.10", "2.13", "1.0",   "1.1.2",
                                            "1.3",  "2.1",  "2.1.6", "2.3"};

typedef struct need {
    release release;
    const char *cause;
} need;

/* An operator, with its first two inputs and its result. */
typedef struct use {
    const ptq_tflite_operator *op;
    const ptq_tflite_tensor *input, *weights;
    ptq_dtype result;
    bool is_dynamic, is_int4;
} use;

static use use_of(const ptq_tflite_subgraph *subgraph, const ptq_tflite_operator *op)
{
    const ptq_tflite_tensor *weights = ptq_tflite_tensor_at(subgraph, op->inputs, 1);
    const ptq_dtype result = ptq_tflite_dtype(ptq_tflite_tensor_at(subgraph, op->outputs, 0));

    return (use){op,
                 ptq_tflite_tensor_at(subgraph, op->inputs, 0),
                 weights,
                 result,
                 result == PTQ_F32 && ptq_tflite_is_quantized(weights),
                 ptq_tflite_dtype(weights) == PTQ_I4};
}

static bool has_one_scale(const ptq_tflite_tensor *tensor)
{
    const ptq_flat_vector scales = tensor->quantization.scales;

    for (size_t i = 1; i < scales.count; i++)
        if (ptq_flat_float_at(scales, i) != ptq_flat_float_at(scales, 0))
            return false;
    return true;
}

static bool is_grouped(use u)
{
    return u.input->shape.count == 4 && u.weights->shape.count == 4 &&
           ptq_flat_int_at(u.input->shape, 3) != ptq_flat_int_at(u.weights->shape, 3);
}

static need need_of_convolution(use u)
{
    if (u.is_dynamic && is_grouped(u) && has_one_scale(u.weights))
        return (need){LITERT_2_3, "a grouped CONV_2D with dynamic range and one scale"};
    if (u.is_int4 && u.result != PTQ_I8)
        return (need){LITERT_1_1_2, "int4 weights with int16 or dynamic activations"};
    return u.is_int4 ? (need){TFLITE_2_13, "int4 weights"} : (need){0};
}

static need need_of_fully_connected(use u)
{
    const bool by_channel = u.weights->quantization.scales.count > 1;

    if (u.weights->quantization.block_size)
        return (need){LITERT_2_1, "int4 weights in blocks"};
    if (u.is_int4 && u.is_dynamic && !by_channel)
        return (need){LITERT_1_3, "int4 weights with dynamic range and one scale"};
    if (u.is_int4)
        return by_channel || u.result != PTQ_I8
                   ? (need){LITERT_1_1_2, "int4 weights in FULLY_CONNECTED"}
                   : (need){TFLITE_2_13, "int4 weights"};
    if (by_channel && u.result == PTQ_I16 && ptq_tflite_byte(u.op, TFL_FC_KEEP_DIMS))
        return (need){LITERT_1_1_2, "an int16 FULLY_CONNECTED that keeps its dimensions"};
    return by_channel && u.is_dynamic
               ? (need){LITERT_1_0, "dynamic range with a scale for each channel"}
               : (need){0};
}

static need need_of(use u)
{
    const int32_t code = u.op->code;

    if (code == TFL_CONV_2D)
        return need_of_convolution(u);
    if (code == TFL_FULLY_CONNECTED)
        return need_of_fully_connected(u);
    if (code == TFL_DEPTHWISE_CONV_2D && u.is_int4)
        return (need){TFLITE_2_13, "int4 weights"};
    if (code == TFL_TRANSPOSE_CONV && u.is_dynamic)
        return (need){LITERT_1_0, "TRANSPOSE_CONV with dynamic range"};
    if (code == TFL_DEQUANTIZE && ptq_tflite_dtype(u.input) == PTQ_I4)
        return (need){LITERT_1_0, "int4 weights with float activations"};
    if (code == TFL_MIRROR_PAD && u.result == PTQ_I16)
        return (need){TFLITE_2_13, "an int16 MIRROR_PAD"};
    if (code == TFL_SUM && u.result == PTQ_I16)
        return (need){LITERT_1_3, "an int16 SUM"};
    if (code == TFL_EMBEDDING_LOOKUP && u.result == PTQ_I16)
        return (need){LITERT_2_1_6, "an int16 EMBEDDING_LOOKUP"};
    return (need){0};
}

static void add_needs(const ptq_tflite_subgraph *subgraph, need *most, ptq_runtime_needs *needs)
{
    for (size_t i = 0; i < subgraph->operators.count; i++) {
        const use u = use_of(subgraph, &subgraph->operators.items[i]);
        const need own = need_of(u);

        *most = own.release > most->release ? own : *most;
        needs->needs_xnnpack |= u.weights->quantization.block_size != 0;
        if (u.op->code == TFL_SUM && ptq_tflite_is_quantized(u.input))
            needs->caveat = "LiteRT's reference kernels give wrong results for its integer SUM; "
                            "for those, use the target litert-reference";
    }
}

ptq_runtime_needs ptq_litert_needs(const ptq_model *model)
{
    const ptq_tflite_source *source = model->source;
    need most = {TFLITE_2_10, "its quantized operators"};
    ptq_runtime_needs needs = {0};

    for (size_t i = 0; i < source->file.subgraphs.count; i++)
        if (source->value_ids[i])
            add_needs(&source->file.subgraphs.items[i], &most, &needs);
    if (needs.needs_xnnpack)
        needs.caveat = "the file needs XNNPACK, which LiteRT uses by default; other kernels may "
                       "give wrong results for blocks of weights, without an error";
    needs.runtime = most.release < LITERT_1_0 ? "tflite-runtime" : "ai-edge-litert";
    needs.version = release_names[most.release];
    needs.cause = most.cause;
    return needs;
}
