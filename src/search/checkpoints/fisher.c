#include "search/checkpoints/fisher.h"

#include "base/hash.h"
#include "exec/tasks.h"
#include "gradient/backward.h"
#include "ops/table.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

/* The tensors of a pass grow with the tokens, so a longer sample is cut. */
enum { MOST_TOKENS = 256 };

typedef struct sample_sums {
    const ptq_kernels *kernels;
    size_t index, tokens; /* that have a gradient */
    float **rows;
    ptq_arena arena;
} sample_sums;

typedef struct measuring {
    const ptq_plan *plan;
    const ptq_split *split;
    const ptq_engine *engine;
    ptq_program *program;
    sample_sums *samples;
} measuring;

/* With u = ±sqrt(p), u - p sum(u) has the covariance diag(p) - p pᵀ. */
static void seed_token(const sample_sums *s, float *logits, size_t count, size_t token)
{
    float total = 0;

    s->kernels->vector.softmax(logits, logits, count, -INFINITY);
    for (size_t i = 0; i < count; i++) {
        /* Smaller ones would lead to subnormal numbers, which are slow. */
        const float root = logits[i] > 1e-12F ? sqrtf(logits[i]) : 0;

        logits[i] = ptq_hash_pair(s->index * MOST_TOKENS + token, i) & 1 ? root : -root;
        total += logits[i];
    }
    for (size_t i = 0; i < count; i++)
        logits[i] -= logits[i] * logits[i] * total;
}

/* An embedding or a score counts by its squared error, and random signs have that covariance. */
static void seed_pooled(void *user, size_t probe, size_t index, const ptq_tensor *output)
{
    sample_sums *s = user;

    (void)probe, (void)index;
    for (size_t i = 0; i < ptq_tensor_count(output); i++)
        ((float *)output->data)[i] = ptq_hash_pair(s->index, i) & 1 ? 1 : -1;
    s->tokens = 1;
}

/* Only the later half counts, since in use most tokens have many before them. */
static void seed(void *user, size_t probe, size_t index, const ptq_tensor *output)
{
    sample_sums *s = user;
    const size_t words = (size_t)output->shape.dims[output->shape.rank - 1];
    const size_t tokens = ptq_tensor_count(output) / words, skipped = tokens / 2;

    (void)probe, (void)index;
    memset(output->data, 0, skipped * words * sizeof(float));
    for (size_t token = skipped; token < tokens; token++)
        seed_token(s, (float *)output->data + token * words, words, token);
    s->tokens = tokens - skipped;
}

static ptq_status add_squares(void *user, const ptq_layer_gradient *layer, ptq_error *err)
{
    const ptq_tensor *input = layer->input, *gradient = layer->result;
    ptq_node *node = layer->node;
    sample_sums *s = user;
    ptq_layer matrix;
    const bool is_table = !ptq_layer_find(node, &matrix) && ptq_table_find(node, &matrix);
    const size_t width = is_table ? matrix.columns : matrix.rows;
    float *sums;

    PTQ_NEW(sums, &s->arena, matrix.rows, err);
    s->rows[node->outputs.items[0]->id] = sums;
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

static ptq_status measure_sample(const void *context, size_t index, ptq_arena *scratch,
                                 ptq_error *err)
{
    const measuring *m = context;
    const ptq_graph *graph = m->plan->graph;
    const size_t memory = (size_t)m->plan->options->memory_mib << 20;
    const bool pools = graph->outputs.items[0]->shape.rank == 2;
    sample_sums *s = &m->samples[index];
    ptq_tensor *inputs;

    *s = (sample_sums){&m->engine->kernels, .index = index};
    PTQ_NEW(s->rows, &s->arena, graph->values.count, err);
    PTQ_NEW(inputs, scratch, graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read(m->split->samples, m->split->indices[index], scratch, inputs, err));
    for (size_t i = 0; i < graph->inputs.count; i++)
        inputs[i].shape = (ptq_shape){2, {1, PTQ_MIN(inputs[i].shape.dims[1], MOST_TOKENS)}};
    return ptq_backward_run(
        &(ptq_backward){graph, m->program, s->kernels, memory / ptq_pool_size(m->engine->pool),
                        .seed = pools ? seed_pooled : seed, .visit_layer = add_squares, .user = s},
        inputs, err);
}

static ptq_status add_up(const measuring *m, ptq_node *node, size_t tokens, ptq_arena *arena,
                         float **rows, ptq_error *err)
{
    const size_t id = node->outputs.items[0]->id;
    ptq_layer matrix;
    double total = 0;

    if (!m->samples->rows[id] || !(ptq_layer_find(node, &matrix) || ptq_table_find(node, &matrix)))
        return PTQ_OK;
    PTQ_NEW(rows[id], arena, matrix.rows, err);
    for (size_t row = 0; row < matrix.rows; row++) {
        for (const sample_sums *s = m->samples; s < m->samples + m->split->fitted; s++)
            rows[id][row] += s->rows[id] ? s->rows[id][row] / (2 * (float)tokens) : 0;
        total += rows[id][row];
    }
    rows[id] = total > 0 && isfinite(total) ? rows[id] : NULL;
    return PTQ_OK;
}

static ptq_status measure(measuring *m, ptq_arena *arena, float **rows, ptq_error *err)
{
    size_t tokens = 0;

    PTQ_TRY(ptq_program_create(m->plan->graph, NULL, m->plan->target, m->engine, &m->program, err));
    PTQ_TRY(ptq_progress_run(&m->engine->progress, "measuring sensitivity", m->engine->pool,
                             m->split->fitted, ptq_with_scratch, &(ptq_tasks){measure_sample, m},
                             err));
    for (size_t i = 0; i < m->split->fitted; i++)
        tokens += m->samples[i].tokens;
    PTQ_EACH_NODE (node, m->plan->graph)
        if (ptq_node_output(node, 0))
            PTQ_TRY(add_up(m, node, tokens, arena, rows, err));
    return PTQ_OK;
}

ptq_status ptq_fisher_measure(const ptq_plan *plan, const ptq_split *split,
                              const ptq_engine *engine, ptq_arena *arena, ptq_fisher *fisher,
                              ptq_error *err)
{
    measuring m = {plan, split, .engine = engine};
    float **rows;

    PTQ_NEW(rows, arena, plan->graph->values.count, err);
    *fisher = rows;
    if (!split->fitted)
        return PTQ_OK;
    PTQ_NEW(m.samples, arena, split->fitted, err);

    const ptq_status status = measure(&m, arena, rows, err);
    for (size_t i = 0; i < split->fitted; i++)
        ptq_arena_free(&m.samples[i].arena);
    ptq_program_free(m.program);
    return status;
}
