#include "search/checkpoints/fisher.h"

#include "methods/curvature/probing.h"
#include "ops/table.h"
#include "tensor/convert.h"

#include <math.h>

typedef struct measuring {
    const ptq_graph *graph;
    ptq_arena *arena;
    float **rows;
    size_t tokens; /* that have a gradient */
} measuring;

static bool find_matrix(ptq_node *node, ptq_layer *matrix)
{
    return ptq_layer_find(node, matrix) || ptq_table_find(node, matrix);
}

static ptq_status add_squares(void *user, const ptq_layer_gradient *layer, ptq_error *err)
{
    const ptq_tensor *input = layer->input, *gradient = layer->result;
    ptq_node *node = layer->node;
    ptq_layer matrix;
    const bool is_table = !ptq_layer_find(node, &matrix) && ptq_table_find(node, &matrix);
    const size_t width = is_table ? matrix.columns : matrix.rows;
    float *sums;

    PTQ_TRY(ptq_probe_sums(user, node->outputs.items[0], matrix.rows, &sums, err));
    for (size_t token = 0; token < ptq_tensor_count(gradient) / width; token++) {
        const float *g = (const float *)gradient->data + token * width;

        if (is_table) {
            sums[(size_t)ptq_tensor_int(input, token) % matrix.rows] += ptq_row_dot(g, g, width);
            continue;
        }

        const float *x = (const float *)input->data + token * matrix.columns;
        const float energy = ptq_row_dot(x, x, matrix.columns);
        for (size_t row = 0; row < width; row++)
            sums[row] += g[row] * g[row] * energy;
    }
    return PTQ_OK;
}

static ptq_status add_probe(measuring *m, const ptq_probe *probe, ptq_error *err)
{
    ptq_layer matrix;

    m->tokens += probe->tokens;
    PTQ_EACH_NODE (node, m->graph) {
        if (!find_matrix(node, &matrix))
            continue;

        const size_t id = node->outputs.items[0]->id;
        const float *sums = probe->sums[id];
        if (sums && !m->rows[id])
            PTQ_NEW(m->rows[id], m->arena, matrix.rows, err);
        for (size_t row = 0; sums && row < matrix.rows; row++)
            m->rows[id][row] += sums[row];
    }
    return PTQ_OK;
}

static ptq_status merge(void *context, const ptq_probe *probes, size_t count, ptq_error *err)
{
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(add_probe(context, &probes[i], err));
    return PTQ_OK;
}

static void conclude(const measuring *m, const ptq_layer *matrix)
{
    float **rows = &m->rows[matrix->node->outputs.items[0]->id];
    double total = 0;

    for (size_t row = 0; *rows && row < matrix->rows; row++) {
        (*rows)[row] /= 2 * (float)m->tokens;
        total += (*rows)[row];
    }
    if (total <= 0 || !isfinite(total))
        *rows = NULL;
}

ptq_status ptq_fisher_measure(const ptq_plan *plan, const ptq_split *split,
                              const ptq_engine *engine, ptq_arena *arena, ptq_fisher *fisher,
                              ptq_error *err)
{
    measuring m = {plan->graph, .arena = arena};
    /* Only the later half of the tokens counts, since in use most have many before them. */
    const ptq_probing probing = {plan,
                                 split,
                                 engine,
                                 .most_samples = split->fitted,
                                 .skips_first_tokens = true,
                                 .backward.visit_layer = add_squares,
                                 .merge = merge,
                                 .context = &m};
    ptq_layer matrix;

    PTQ_NEW(m.rows, arena, plan->graph->values.count, err);
    *fisher = m.rows;
    if (!split->fitted)
        return PTQ_OK;
    PTQ_TRY(ptq_probing_run(&probing, err));
    PTQ_EACH_NODE (node, plan->graph)
        if (find_matrix(node, &matrix))
            conclude(&m, &matrix);
    return PTQ_OK;
}
