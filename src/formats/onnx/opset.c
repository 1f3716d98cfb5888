/* Which opset a graph is written at, and what its nodes look like there. */
#include "formats/onnx/upgrade.h"
#include "formats/onnx/writer.h"
#include "ops/window.h"

#include <string.h>

/* The operators that an edit may bring into a model older than they are. */
static const struct {
    const char *op;
    int since;
} latecomers[] = {
    {"HardSwish", 14}, {"Trilu", 14}, {"CastLike", 15},           {"LayerNormalization", 17},
    {"Mish", 18},      {"Gelu", 20},  {"GroupNormalization", 21},
};

/* ReduceSum's axes have been an input since 13. */
static bool takes_axes_from_18(const ptq_node *node)
{
    return strncmp(node->op, "Reduce", strlen("Reduce")) == 0 && !ptq_node_is(node, "ReduceSum") &&
           !ptq_onnx_domain_length(node);
}

static ptq_dtype input_type(const ptq_node *node, size_t slot)
{
    const ptq_value *input = ptq_node_input(node, slot);

    return input ? input->type : PTQ_NO_TYPE;
}

static bool has_4_bit_tensor(const ptq_node *node)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (ptq_dtypes[input_type(node, slot)].bits == 4)
            return true;
    return ptq_dtypes[ptq_attr_type(node, "to", PTQ_NO_TYPE)].bits == 4;
}

static int conversion_opset(const ptq_node *node, bool quantizes)
{
    const bool typed = ptq_attr_find(node, "output_dtype", PTQ_ATTR_TYPE);

    if ((typed && !quantizes) || ptq_attr_find(node, "precision", PTQ_ATTR_TYPE))
        return 23;
    if (typed || ptq_attr_find(node, "block_size", PTQ_ATTR_INT) ||
        ptq_dtypes[input_type(node, quantizes ? 2 : 0)].bits == 16 ||
        ptq_dtypes[input_type(node, 2)].bits == 16)
        return 21;
    return ptq_dtypes[input_type(node, 1)].bits == 16 || ptq_dtypes[input_type(node, 2)].is_float
               ? 19
               : ONNX_GRAPH_OPSET;
}

static int node_opset(const ptq_node *node)
{
    const ptq_onnx_node *source = node->source;
    const bool quantizes = ptq_node_is(node, "QuantizeLinear");

    if (quantizes || ptq_node_is(node, "DequantizeLinear"))
        return conversion_opset(node, quantizes);
    if (takes_axes_from_18(node) && ptq_node_input(node, 1))
        return 18;
    for (size_t i = 0; i < PTQ_COUNT(latecomers); i++)
        if (ptq_node_is(node, latecomers[i].op) && (!source || source->op != node->op))
            return latecomers[i].since;
    return ONNX_GRAPH_OPSET;
}

int ptq_onnx_needed_opset(const ptq_graph *graph, int least)
{
    int opset = PTQ_MAX(least, ONNX_GRAPH_OPSET);

    PTQ_EACH_NODE_DEEP (node, graph) {
        const int needed = node_opset(node);

        opset = PTQ_MAX(opset, needed);
        if (has_4_bit_tensor(node))
            opset = PTQ_MAX(opset, 21);
    }
    return opset;
}

uint64_t ptq_onnx_needed_ir_version(int opset)
{
    /* The opsets that came out with IR versions 8, 9 and so on. */
    static const int first_opsets[] = {15, 19, 21, 23, 24, 25, 28};
    uint64_t version = 7;

    for (size_t i = 0; i < PTQ_COUNT(first_opsets); i++)
        version += opset >= first_opsets[i];
    return version;
}

static ptq_status adapt_split(ptq_node *node, ptq_error *err)
{
    if (ptq_node_input(node, 1) || ptq_attr_find(node, "num_outputs", PTQ_ATTR_INT))
        return PTQ_OK;
    return ptq_attr_set_int(node, "num_outputs", (int64_t)node->outputs.count, err);
}

static ptq_status adapt_dft(ptq_node *node, ptq_error *err)
{
    if (!ptq_attr_find(node, "axis", PTQ_ATTR_INT))
        return PTQ_OK;
    const int64_t axis = ptq_attr_int(node, "axis", 1);
    ptq_attr_remove(node, "axis");
    return ptq_onnx_feed_ints(node, 2, (ptq_ints){&axis, 1}, 0, err);
}

static ptq_status adapt_grid_sample(ptq_node *node, ptq_error *err)
{
    const char *mode = ptq_attr_text(node, "mode", "");

    if (strcmp(mode, "linear") == 0)
        return ptq_attr_set_text(node, "mode", "bilinear", err);
    return strcmp(mode, "cubic") == 0 ? ptq_attr_set_text(node, "mode", "bicubic", err) : PTQ_OK;
}

static ptq_status adapt_node(ptq_node *node, int opset, ptq_error *err)
{
    if (opset >= 18 && takes_axes_from_18(node))
        return ptq_onnx_move_ints(node, "axes", 1, err);
    if (opset >= 18 && ptq_node_is(node, "Split"))
        return adapt_split(node, err);
    if (opset >= 20 && ptq_node_is(node, "DFT"))
        return adapt_dft(node, err);
    /* ONNX Runtime hands the attribute on to its integer pool, which refuses it. */
    if (ptq_node_is(node, "AveragePool") && !ptq_window_is_dilated(node))
        ptq_attr_remove(node, "dilations");

    /* The reader has put these in a form that came later than the source's opset. */
    if (opset < 20 && ptq_node_is(node, "GridSample"))
        return adapt_grid_sample(node, err);
    if (opset < 29 && ptq_node_is(node, "HammingWindow")) {
        ptq_attr_remove(node, "alpha");
        ptq_attr_remove(node, "beta");
    }
    if (opset < 16 && ptq_node_is(node, "RoiAlign"))
        ptq_attr_remove(node, "coordinate_transformation_mode");
    return PTQ_OK;
}

ptq_status ptq_onnx_adapt(ptq_graph *graph, int opset, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph)
        PTQ_TRY(adapt_node(node, opset, err));
    return PTQ_OK;
}
