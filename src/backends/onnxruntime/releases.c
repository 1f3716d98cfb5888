/* The least release of ONNX Runtime that loads and runs a file. */
#include "backends/onnxruntime/backend.h"
#include "formats/onnx/source.h"
#include "formats/onnx/wire.h"
#include "graph/qdq.h"

/* A release is the N of 1.N. */
enum { OLDEST_RELEASE = 7, NO_RELEASE = 33 };

static const char *const release_names[NO_RELEASE] = {
    [7] = "1.7",   [8] = "1.8",   [9] = "1.9",   [11] = "1.11", [12] = "1.12", [14] = "1.14",
    [15] = "1.15", [16] = "1.16", [17] = "1.17", [18] = "1.18", [19] = "1.19", [20] = "1.20",
    [21] = "1.21", [22] = "1.22", [23] = "1.23", [24] = "1.24", [25] = "1.25", [32] = "1.32",
};

typedef struct need {
    int release;
    const char *cause;
} need;

static need later(need a, need b)
{
    return b.release > a.release ? b : a;
}

/* `releases` has an entry for each number from `first` on. */
static int release_for(const uint8_t *releases, size_t count, uint64_t first, uint64_t number)
{
    if (number < first)
        return OLDEST_RELEASE;
    return number - first < count ? releases[number - first] : NO_RELEASE;
}

static need need_of_header(const ptq_model *model)
{
    static const uint8_t from_opset_14[] = {8, 9, 11, 12, 14, 16, 17, 18, 21, 24, 24, 24, 25, 32};
    static const uint8_t from_ir_8[] = {9, 15, 18, 23, 24, 24, 32};
    const ptq_onnx_model *source = model->source;
    const uint64_t ir = ptq_wire_get(model->files.items[0], ONNX_MODEL_IR_VERSION).bits;

    return later(
        (need){release_for(from_opset_14, PTQ_COUNT(from_opset_14), 14, (uint64_t)source->opset),
               "its opset"},
        (need){release_for(from_ir_8, PTQ_COUNT(from_ir_8), 8, ir), "its IR version"});
}

static need need_of_packed_product(const ptq_node *node)
{
    enum { BIAS = 5, AS_INT8 = 4 };

    if (ptq_attr_int(node, "bits", 4) != 8)
        return ptq_node_input(node, BIAS) ? (need){19, "MatMulNBits with a bias"}
                                          : (need){17, "MatMulNBits"};
    if (ptq_attr_int(node, "accuracy_level", 0) == AS_INT8)
        return (need){22, "8-bit MatMulNBits"};
    return (need){23, "8-bit MatMulNBits on inputs that it does not round"};
}

static need need_of_node(const ptq_node *node)
{
    const ptq_tensor *codes = ptq_node_constant(node, 0);
    const unsigned bits = codes ? ptq_dtypes[codes->type].bits : 0;

    if (ptq_node_is(node, "com.microsoft.MatMulNBits"))
        return need_of_packed_product(node);
    if (ptq_node_is(node, "com.microsoft.GatherBlockQuantized"))
        return bits == 8 ? (need){23, "8-bit GatherBlockQuantized"}
                         : (need){20, "GatherBlockQuantized"};
    if (ptq_node_is(node, "com.microsoft.MultiHeadAttention"))
        return (need){17, "MultiHeadAttention"};
    if (ptq_node_is(node, PTQ_DEQUANTIZE) && bits == 4)
        return (need){19, "int4 weights"};
    if (ptq_node_is(node, "MatMulInteger") || ptq_node_is(node, "ConvInteger"))
        return (need){8, "dynamic activations"};
    return (need){0};
}

/* Folding may compute such a Cast away, and leave its input without readers. */
static bool is_cast_from_int4(const ptq_value *value)
{
    return value->constant && ptq_dtypes[value->constant->type].bits == 4 &&
           (!value->uses.count || ptq_node_is(value->uses.items[0].node, "Cast"));
}

ptq_runtime_needs ptq_ort_needs(const ptq_model *model)
{
    const ptq_values *values = &model->graph->values;
    need most = {0};

    PTQ_EACH_NODE_DEEP (node, model->graph)
        most = later(most, need_of_node(node));
    for (size_t id = 0; id < values->count; id++)
        if (is_cast_from_int4(values->items[id]))
            most = later(most, (need){23, "a Cast of int4 weights"});
    most = later(most, need_of_header(model));
    if (most.release == NO_RELEASE)
        return (ptq_runtime_needs){0};
    return (ptq_runtime_needs){
        .runtime = "onnxruntime", .version = release_names[most.release], .cause = most.cause};
}
