#include "rewrite/global_pool.h"

#include "graph/edit.h"
#include "ops/window.h"

static bool covers_whole_image(const ptq_node *pool)
{
    const ptq_value *input = ptq_node_input(pool, 0);
    ptq_window window;
    ptq_error refusal;

    if (!input || !input->has_shape || input->shape.rank != 4 || !pool->channels_last)
        return false;
    const ptq_shape image = {4, {1, 1, input->shape.dims[1], input->shape.dims[2]}};
    if (!ptq_shape_valid(&image) ||
        ptq_window_read(pool, &image, ptq_attr_ints(pool, "kernel_shape"), &window, &refusal))
        return false;
    for (size_t i = 0; i < PTQ_WINDOW_AXES; i++) {
        const ptq_window_axis *axis = &window.axes[i];

        if (axis->out != 1 || axis->kernel != axis->in || axis->before || axis->dilation != 1)
            return false;
    }
    return true;
}

static ptq_status replace_by_mean(ptq_node *pool, ptq_error *err)
{
    static const int64_t image_axes[] = {1, 2};
    const ptq_tensor table = {.type = PTQ_I64, .shape = {1, {2}}, .data = (void *)image_axes};
    ptq_value *inputs[2] = {pool->inputs.items[0]}, *output = pool->outputs.items[0];
    ptq_node *mean;

    PTQ_TRY(ptq_constant_derive(pool->graph, output->name, "_axes", &table, &inputs[1], err));
    PTQ_TRY(ptq_node_insert_call(pool->graph, pool, "ReduceMean", inputs, 2, output, &mean, err));
    mean->name = pool->name;
    ptq_node_remove(pool);
    return PTQ_OK;
}

ptq_status ptq_rewrite_global_pools(ptq_graph *graph, const ptq_target *target, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph) {
        const ptq_integer_rule *rule = ptq_target_rule(target, node);

        if (ptq_node_is(node, "AveragePool") && rule && rule->role == PTQ_SAME_SCALE &&
            ptq_node_output(node, 0) && covers_whole_image(node))
            PTQ_TRY(replace_by_mean(node, err));
    }
    return ptq_graph_link(graph, err);
}
