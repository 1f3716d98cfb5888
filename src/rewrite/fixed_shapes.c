#include "rewrite/fixed_shapes.h"

#include "exec/runner.h"
#include "graph/edit.h"
#include "rewrite/fold.h"
#include "tensor/strided.h"

typedef struct fixing {
    ptq_graph *graph;
    const ptq_target *target;
    ptq_program *program;
    ptq_runner *runner;
    bool *folded; /* by value id */
} fixing;

static void set_shape(ptq_value *value, const ptq_shape *shape)
{
    value->has_shape = true;
    value->shape = *shape;
    for (int axis = 0; axis < PTQ_MAX_RANK; axis++)
        value->dim_names[axis] = NULL;
}

/* Other nodes on constants stay, such as those that round the weights of a QAT model. */
static bool follows_from_shapes(const fixing *f, const ptq_node *node)
{
    bool follows = ptq_node_reads_shape(node);

    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (!node->outputs.items[slot] || node->outputs.items[slot]->is_output)
            return false;
    for (size_t slot = 0; !ptq_node_reads_shape(node) && slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        if (input && !input->constant)
            return false;
        follows |= input && f->folded[input->id];
    }
    return follows && !ptq_node_is_random(node);
}

static ptq_status fold_result(fixing *f, ptq_value *value, const ptq_tensor *result, ptq_error *err)
{
    ptq_tensor constant = {.type = result->type, .shape = result->shape};

    PTQ_TRY(ptq_tensor_alloc(&constant, f->graph->arena, err));
    ptq_tensor_copy(&constant, result);
    f->folded[value->id] = true;
    return ptq_value_set_constant(f->graph, value, &constant, err);
}

static ptq_status fix_node(void *user, const ptq_node *node, const ptq_tensor *outputs,
                           bool is_computed, ptq_error *err)
{
    fixing *f = user;

    if (!outputs)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "the shape of what %s node '%s' gives depends on the data, and %s takes "
                        "fixed shapes only; export the model up to that node, and do the rest in "
                        "your program",
                        node->op, ptq_node_label(node), f->target->name);

    const bool folds = is_computed && follows_from_shapes(f, node);
    for (size_t slot = 0; slot < node->outputs.count; slot++) {
        if (!node->outputs.items[slot])
            continue;
        set_shape(node->outputs.items[slot], &outputs[slot].shape);
        if (folds)
            PTQ_TRY(fold_result(f, node->outputs.items[slot], &outputs[slot], err));
    }
    if (folds)
        ptq_node_remove((ptq_node *)node);
    return PTQ_OK;
}

static ptq_status fix_nodes(fixing *f, const ptq_tensor *inputs, const ptq_engine *engine,
                            ptq_error *err)
{
    PTQ_NEW(f->folded, f->graph->arena, f->graph->values.count, err);
    PTQ_TRY(ptq_program_create(f->graph, NULL, f->target, engine, &f->program, err));
    PTQ_TRY(ptq_runner_create(f->program, &f->runner, err));
    return ptq_runner_show_plan(f->runner, inputs, fix_node, f, err);
}

ptq_status ptq_rewrite_with_fixed_shapes(ptq_graph *graph, const ptq_tensor *inputs,
                                         const ptq_target *target, const ptq_engine *engine,
                                         ptq_error *err)
{
    fixing f = {graph, .target = target};
    const ptq_status status = fix_nodes(&f, inputs, engine, err);

    ptq_runner_free(f.runner);
    ptq_program_free(f.program);
    PTQ_TRY(status);
    for (size_t i = 0; i < graph->inputs.count; i++)
        set_shape(graph->inputs.items[i], &inputs[i].shape);
    return ptq_fold(graph, target, engine, err);
}
