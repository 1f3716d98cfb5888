/* What If, Loop, Scan and their like demand of their subgraphs. exec/flow.h runs them. */
#include "graph/subgraphs.h"
#include "ops/families.h"

#include <inttypes.h>

static ptq_status expect_subgraph(const ptq_node *node, const char *name, size_t inputs,
                                  size_t outputs, ptq_error *err)
{
    const ptq_graph *graph = ptq_node_subgraph(node, name);

    if (!graph)
        return ptq_fail(err, PTQ_ERR_MODEL, "it has no %s", name);
    if (graph->inputs.count != inputs || graph->outputs.count != outputs)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its %s has %zu inputs and %zu outputs, where %zu and %zu are needed", name,
                        graph->inputs.count, graph->outputs.count, inputs, outputs);
    return PTQ_OK;
}

static ptq_status expect_carried(const ptq_node *node, size_t first, size_t count, ptq_error *err)
{
    for (size_t slot = first; slot < first + count; slot++)
        if (!ptq_node_input(node, slot))
            return ptq_fail(err, PTQ_ERR_MODEL, "input %zu is missing", slot);
    if (node->outputs.count < count)
        return ptq_fail(err, PTQ_ERR_MODEL, "it carries %zu values, but has only %zu outputs",
                        count, node->outputs.count);
    return PTQ_OK;
}

static ptq_status if_accepts(const ptq_node *node, ptq_error *err)
{
    PTQ_TRY(expect_subgraph(node, "then_branch", 0, node->outputs.count, err));
    return expect_subgraph(node, "else_branch", 0, node->outputs.count, err);
}

static ptq_status loop_accepts(const ptq_node *node, ptq_error *err)
{
    const size_t carried = PTQ_MAX(node->inputs.count, 2) - 2;

    PTQ_TRY(expect_carried(node, 2, carried, err));
    return expect_subgraph(node, "body", 2 + carried, 1 + node->outputs.count, err);
}

static ptq_status scan_accepts(const ptq_node *node, ptq_error *err)
{
    const int64_t scanned = ptq_attr_int(node, "num_scan_inputs", 0);

    if (scanned < 1 || (uint64_t)scanned > node->inputs.count)
        return ptq_fail(err, PTQ_ERR_MODEL, "it cannot scan %" PRId64 " of its %zu inputs", scanned,
                        node->inputs.count);
    PTQ_TRY(expect_carried(node, 0, node->inputs.count - (size_t)scanned, err));
    return expect_subgraph(node, "body", node->inputs.count, node->outputs.count, err);
}

/* TFLite's subgraphs see no outer values, and get all that they need as inputs. */
static ptq_status tflite_if_accepts(const ptq_node *node, ptq_error *err)
{
    PTQ_TRY(expect_subgraph(node, "then_branch", node->inputs.count - 1, node->outputs.count, err));
    return expect_subgraph(node, "else_branch", node->inputs.count - 1, node->outputs.count, err);
}

static ptq_status while_accepts(const ptq_node *node, ptq_error *err)
{
    const size_t carried = node->inputs.count;

    if (node->outputs.count != carried)
        return ptq_fail(err, PTQ_ERR_MODEL, "it has %zu inputs, but %zu outputs", carried,
                        node->outputs.count);
    PTQ_TRY(expect_subgraph(node, "condition", carried, 1, err));
    return expect_subgraph(node, "body", carried, carried, err);
}

const ptq_op ptq_flow_ops[] = {
    {"If", .min_inputs = 1, .max_inputs = 1, .max_outputs = PTQ_ANY_COUNT, .accepts = if_accepts},
    /* Not PTQ_ANY_COUNT, which would forbid leaving out the first two. */
    {"Loop", .max_inputs = PTQ_ANY_COUNT - 1, .max_outputs = PTQ_ANY_COUNT,
     .accepts = loop_accepts},
    {"Scan", .min_inputs = 1, .max_inputs = PTQ_ANY_COUNT, .max_outputs = PTQ_ANY_COUNT,
     .accepts = scan_accepts},
    {"tflite.IF", .min_inputs = 1, .max_inputs = PTQ_ANY_COUNT, .max_outputs = PTQ_ANY_COUNT,
     .accepts = tflite_if_accepts},
    {"tflite.WHILE", .min_inputs = 1, .max_inputs = PTQ_ANY_COUNT, .max_outputs = PTQ_ANY_COUNT,
     .accepts = while_accepts},
    {0},
};
