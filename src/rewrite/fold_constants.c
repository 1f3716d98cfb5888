#include "rewrite/fold.h"

#include "exec/runner.h"
#include "graph/qdq.h"
#include "graph/subgraphs.h"

typedef struct evaluation {
    ptq_program *program;
    ptq_runner *runner;
} evaluation;

static bool has_constant_inputs(const ptq_node *node, size_t *elements)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        if (slot == 0 && ptq_node_scales_codes(node))
            input = input->producer->inputs.items[0];
        if (input && !input->constant)
            return false;
        *elements += input ? ptq_tensor_count(input->constant) : 0;
    }
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (!node->outputs.items[slot] || node->outputs.items[slot]->is_output)
            return false;
    return node->inputs.count > 0 && !ptq_node_has_subgraphs(node) && !ptq_node_is_random(node);
}

static ptq_status evaluate(evaluation *run, const ptq_node *node, const ptq_target *target,
                           const ptq_engine *engine, ptq_error *err)
{
    const ptq_range range = {.outputs = node->outputs.items, .output_count = node->outputs.count};

    PTQ_TRY(ptq_program_create(node->graph, &range, target, engine, &run->program, err));
    PTQ_TRY(ptq_runner_create(run->program, &run->runner, err));
    return ptq_runner_run(run->runner, NULL, NULL, err);
}

static ptq_status replace_by_results(ptq_node *node, const ptq_tensor *results,
                                     size_t input_elements, ptq_error *err)
{
    /* A mask or a grid spelled out would make the file larger than the nodes that build it. */
    enum { MOST_GROWTH = 1024 };

    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (ptq_tensor_count(&results[slot]) > input_elements + MOST_GROWTH ||
            results[slot].type == PTQ_SEQUENCE)
            return PTQ_OK;
    for (size_t slot = 0; slot < node->outputs.count; slot++) {
        ptq_tensor constant = {.type = results[slot].type, .shape = results[slot].shape};

        constant.data =
            ptq_arena_copy(node->graph->arena, results[slot].data, ptq_tensor_bytes(&constant));
        PTQ_TRY_MEMORY(constant.data, err);
        PTQ_TRY(ptq_value_set_constant(node->graph, node->outputs.items[slot], &constant, err));
    }
    ptq_node_remove(node);
    return PTQ_OK;
}

static ptq_status fold_node(ptq_node *node, const ptq_target *target, const ptq_engine *engine,
                            ptq_error *err)
{
    evaluation run = {0};
    size_t input_elements = 0;

    if (!has_constant_inputs(node, &input_elements))
        return PTQ_OK;
    ptq_status status = evaluate(&run, node, target, engine, err);
    if (status == PTQ_OK)
        status = replace_by_results(node, ptq_runner_outputs(run.runner), input_elements, err);
    ptq_runner_free(run.runner);
    ptq_program_free(run.program);
    /* A node that we cannot compute stays, and is reported by whoever needs to run it. */
    return status == PTQ_ERR_MODEL ? PTQ_OK : status;
}

static bool passes_input_on(const ptq_node *node)
{
    const ptq_value *output = ptq_node_output(node, 0), *mask = ptq_node_output(node, 1);

    if (!ptq_node_input(node, 0) || !output || output->is_output)
        return false;
    /* A Dropout may have a training mode, and give its mask. */
    return ptq_node_has(node, PTQ_OP_COPIES) && !ptq_node_input(node, 2) &&
           (!mask || (!mask->uses.count && !mask->is_output));
}

/* The Cast before a Mul by scales is computed with that, which saves a copy of the weights. */
static bool may_fold(const ptq_node *node, bool dequantize)
{
    if (ptq_node_has(node, PTQ_OP_CASTS))
        return !ptq_node_scales_codes(ptq_sole_consumer(ptq_node_output(node, 0)));
    return dequantize || !(ptq_node_has(node, PTQ_OP_DEQUANTIZES) || ptq_node_scales_codes(node));
}

ptq_status ptq_fold_constants(ptq_graph *graph, bool dequantize, const ptq_target *target,
                              const ptq_engine *engine, ptq_error *err)
{
    const ptq_engine alone = {.kernels = engine->kernels};

    PTQ_TRY(ptq_graph_prune(graph, err));
    PTQ_EACH_NODE_DEEP (node, graph) {
        if (passes_input_on(node) && !node->fusion.output)
            PTQ_TRY(
                ptq_value_replace_uses(graph, node->outputs.items[0], node->inputs.items[0], err));
        else if (may_fold(node, dequantize))
            PTQ_TRY(fold_node(node, target, &alone, err));
    }
    return ptq_graph_prune(graph, err);
}

ptq_status ptq_fold(ptq_graph *graph, const ptq_target *target, const ptq_engine *engine,
                    ptq_error *err)
{
    PTQ_TRY(ptq_fold_constants(graph, false, target, engine, err));
    return ptq_fold_affine(graph, err);
}
