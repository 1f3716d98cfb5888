#include "search/planned_size.h"

#include "ops/recurrent/recurrent.h"
#include "ops/table.h"
#include "plan/layer_problem.h"

#include <math.h>

double ptq_count_weights(ptq_node *node)
{
    ptq_layer matrix;

    if (ptq_layer_find(node, &matrix) || ptq_table_find(node, &matrix))
        return (double)(matrix.rows * matrix.columns);
    if (!ptq_node_recurs(node))
        return 0;

    const ptq_tensor *input = ptq_node_constant(node, PTQ_RNN_WEIGHTS);
    const ptq_tensor *hidden = ptq_node_constant(node, PTQ_RNN_WEIGHTS + 1);
    return input && hidden ? (double)(ptq_tensor_count(input) + ptq_tensor_count(hidden)) : 0;
}

static double float_bytes(ptq_node *node)
{
    const ptq_tensor *weights = ptq_node_constant(node, ptq_traits_of(node)->weights.matrix);

    return weights ? ptq_count_weights(node) * (double)ptq_dtype_size(weights->type) : 0;
}

double ptq_planned_weight_bytes(const ptq_plan *plan, ptq_node *node)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const double count = ptq_count_weights(node);
    ptq_layer layer;

    if (count == 0 || chosen->mode == PTQ_LEFT_FLOAT)
        return float_bytes(node);
    if (!ptq_plan_find_matrix(plan, node, &layer))
        return count * ptq_weight_bits(chosen->scheme.weights.type) / 8;

    ptq_qmatrix matrix = ptq_layer_storage(plan, &layer);
    ptq_qmatrix_lay_out(&matrix);
    return (double)(ptq_tensor_bytes(&matrix.codes) + ptq_tensor_bytes(&matrix.scales) +
                    ptq_tensor_bytes(&matrix.zeros));
}

/* Layers that share their weights store them once. */
uint64_t ptq_planned_file_bytes(const ptq_plan *plan, uint64_t float_file)
{
    double bytes = (double)float_file, least = 0;

    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        const ptq_value *weights = ptq_node_input(node, ptq_traits_of(node)->weights.matrix);

        if (ptq_count_weights(node) == 0 || weights->uses.items[0].node != node)
            continue;
        least += ptq_planned_weight_bytes(plan, node);
        bytes += ptq_planned_weight_bytes(plan, node) - float_bytes(node);
    }
    return (uint64_t)fmax(bytes, least);
}
