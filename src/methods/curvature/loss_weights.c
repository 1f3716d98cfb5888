#include "methods/curvature/loss_weights.h"

#include "base/hash.h"
#include "config/tuning.h"
#include "methods/curvature/probing.h"
#include "ops/dense/strided_product.h"
#include "ops/transformer/experts.h"

#include <math.h>

/* The positions that a layer's output Hessian takes from each sample, and from all of them. */
enum { MOST_ROWS = 256, ENOUGH_ROWS = 16384 };
/* The blocks of all the Hessians together have at most so many values, or else are the least. */
enum { LEAST_BLOCK = 64, MOST_VALUES = 1 << 26 };

/* One probe's, for one layer. */
typedef struct layer_sums {
    size_t positions, rows;
    float *energies;                 /* of each position's gradient, over their mean */
    float *gradients;                /* of some positions */
    double weights, squared_weights; /* of those rows */
} layer_sums;

typedef struct measuring {
    ptq_loss_weights *result;
    const ptq_plan *plan;
    const ptq_split *split;
    const ptq_engine *engine;
    const ptq_node *last;
    PTQ_LIST(ptq_layer) layers;
    bool *is_listed; /* by the id of a layer's output */
    size_t rows;
    double *weights, *squared_weights; /* for each layer */
    const ptq_probe *probes;
    size_t probe_count;
} measuring;

static size_t output_id(const ptq_layer *layer)
{
    return layer->node->outputs.items[0]->id;
}

/* A few positions would otherwise make up the whole Hessian. */
static void keep_rows(const measuring *m, const ptq_probe *probe, const float *gradient,
                      size_t width, float mean, layer_sums *sums)
{
    const size_t count = PTQ_MIN(m->rows, sums->positions);

    for (size_t i = 0; i < count; i++) {
        const size_t first = i * sums->positions / count, end = (i + 1) * sums->positions / count;
        const size_t position = first + ptq_hash_pair(probe->index, i) % (end - first);
        const float energy = sums->energies[position];
        const float factor = powf(energy + ptq_least_token_weight, -ptq_token_evening_power / 2);
        const double weight = energy * factor * factor;
        float *row = sums->gradients + sums->rows * width;

        if (energy < 1e-6F)
            continue;
        for (size_t j = 0; j < width; j++)
            row[j] = gradient[position * width + j] * (factor / sqrtf(mean));
        sums->rows++;
        sums->weights += weight;
        sums->squared_weights += weight * weight;
    }
}

static ptq_status visit(void *user, const ptq_layer_gradient *seen, ptq_error *err)
{
    ptq_probe *probe = user;
    const measuring *m = probe->probing->context;
    const size_t id = seen->node->outputs.items[0]->id;
    const float *gradient = seen->result->data;
    layer_sums *sums;
    ptq_layer layer;
    float *energies;
    double mean = 0;

    if (!m->is_listed[id] || !ptq_layer_find(seen->node, &layer))
        return PTQ_OK;

    const size_t positions = ptq_tensor_count(seen->result) / layer.rows;
    PTQ_NEW(energies, &probe->arena, positions, err);
    for (size_t i = 0; i < positions; i++) {
        energies[i] = ptq_row_dot(gradient + i * layer.rows, gradient + i * layer.rows, layer.rows);
        mean += energies[i] / (double)positions;
    }
    if (!(mean > 1e-30 && mean < 1e30))
        return PTQ_OK;
    for (size_t i = 0; i < positions; i++)
        energies[i] /= (float)mean;
    PTQ_NEW(sums, &probe->arena, 1, err);
    *sums = (layer_sums){positions, .energies = energies};
    probe->sums[id] = sums;
    if (!m->result->outputs[id].block || probe->index >= m->split->fitted)
        return PTQ_OK;
    PTQ_NEW(sums->gradients, &probe->arena, PTQ_MIN(m->rows, positions) * layer.rows, err);
    keep_rows(m, probe, gradient, layer.rows, (float)mean, sums);
    return PTQ_OK;
}

static ptq_status add_products(void *context, size_t index, size_t worker, ptq_error *err)
{
    const measuring *m = context;
    const ptq_layer *layer = &m->layers.items[index];
    const ptq_output_hessian *hessian = &m->result->outputs[output_id(layer)];
    const size_t block = hessian->block;

    (void)worker;
    for (const ptq_probe *probe = m->probes; probe < m->probes + m->probe_count; probe++) {
        const layer_sums *sums = probe->sums[output_id(layer)];

        if (!sums || !sums->rows)
            continue;
        m->weights[index] += sums->weights;
        m->squared_weights[index] += sums->squared_weights;
        for (size_t first = 0; first < layer->rows; first += block) {
            const size_t size = PTQ_MIN(block, layer->rows - first);
            const float *rows = sums->gradients + first;

            PTQ_TRY(ptq_multiply_strided(
                &m->engine->kernels,
                (ptq_strided_product){size, size, sums->rows, ptq_columns_at(rows, layer->rows),
                                      ptq_rows_at(rows, layer->rows), hessian->sums + first * block,
                                      size, PTQ_ADD_TO, true},
                err));
        }
    }
    return PTQ_OK;
}

/* Layers that read one tensor share its Hessian, and so their tokens' weights. */
static ptq_status add_tokens(const measuring *m, const ptq_layer *layer, const ptq_probe *probe,
                             ptq_error *err)
{
    const layer_sums *sums = probe->sums[output_id(layer)];
    ptq_token_weights **samples = &m->result->tokens[layer->node->inputs.items[0]->id];
    ptq_arena *arena = &m->result->arena;

    if (!sums || layer->convolves || sums->positions < 2)
        return PTQ_OK;
    if (!*samples)
        PTQ_NEW(*samples, arena, m->split->fitted + m->split->held, err);

    ptq_token_weights *tokens = &(*samples)[probe->index];
    if (!tokens->roots) {
        PTQ_NEW(tokens->roots, arena, sums->positions, err);
        tokens->count = sums->positions;
    }
    for (size_t i = 0; i < PTQ_MIN(tokens->count, sums->positions); i++)
        tokens->roots[i] += sums->energies[i];
    return PTQ_OK;
}

static ptq_status merge(void *context, const ptq_probe *probes, size_t count, ptq_error *err)
{
    measuring *m = context;

    m->probes = probes;
    m->probe_count = count;
    for (size_t i = 0; i < m->layers.count; i++)
        for (const ptq_probe *probe = probes; probe < probes + count; probe++)
            PTQ_TRY(add_tokens(m, &m->layers.items[i], probe, err));
    return ptq_pool_run(m->engine->pool, m->layers.count, add_products, m, err);
}

static void temper_tokens(const ptq_token_weights *tokens)
{
    float mean = 0;

    for (size_t i = 0; i < tokens->count; i++)
        mean += tokens->roots[i] / (float)tokens->count;
    for (size_t i = 0; i < tokens->count; i++)
        tokens->roots[i] =
            powf(tokens->roots[i] / mean + ptq_least_token_weight, ptq_token_weight_power / 2);
}

/* The errors of the last layer's outputs are the model's own, and count alike. */
static bool takes_output_hessian(const measuring *m, const ptq_layer *layer)
{
    return layer->groups == 1 && layer->rows > 1 && layer->node != m->last;
}

static size_t block_for(const ptq_layer *layer, size_t most)
{
    const size_t even = ptq_divide_up(layer->rows, ptq_divide_up(layer->rows, most));

    return PTQ_MIN(ptq_round_up(even, LEAST_BLOCK), layer->rows); /* heads stay whole */
}

static size_t count_values(const measuring *m, size_t most)
{
    size_t values = 0;

    for (const ptq_layer *layer = m->layers.items; layer < m->layers.items + m->layers.count;
         layer++)
        values += takes_output_hessian(m, layer) ? layer->rows * block_for(layer, most) : 0;
    return values;
}

static ptq_status make_hessians(const measuring *m, size_t *row_bytes, ptq_error *err)
{
    const size_t room = ptq_plan_memory(m->plan).output_hessians;
    size_t most = PTQ_LARGEST_OUTPUT_BLOCK;

    while (most > LEAST_BLOCK && count_values(m, most) > MOST_VALUES)
        most -= LEAST_BLOCK;
    m->result->usual_bytes = count_values(m, most) * sizeof(float);
    while (most && count_values(m, most) * sizeof(float) > room)
        most -= LEAST_BLOCK;
    for (size_t i = 0; most && i < m->layers.count; i++) {
        const ptq_layer *layer = &m->layers.items[i];
        ptq_output_hessian *hessian = &m->result->outputs[output_id(layer)];

        if (!takes_output_hessian(m, layer))
            continue;
        hessian->block = block_for(layer, most);
        PTQ_NEW(hessian->sums, &m->result->arena, layer->rows * hessian->block, err);
        *row_bytes += layer->rows * sizeof(float);
    }
    return PTQ_OK;
}

static ptq_status list_layers(measuring *m, ptq_error *err)
{
    const ptq_plan *plan = m->plan;
    ptq_arena *arena = &m->result->arena;
    ptq_layer layer;

    PTQ_NEW(m->is_listed, arena, plan->graph->values.count, err);
    PTQ_EACH_NODE (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);

        if (!ptq_plan_find_matrix(plan, node, &layer) || chosen->mode == PTQ_TABLE ||
            chosen->tied || ptq_dispatch_before(node))
            continue;
        PTQ_PUSH(m->layers, arena, err, layer);
        m->is_listed[output_id(&layer)] = true;
    }
    PTQ_NEW(m->weights, arena, m->layers.count, err);
    PTQ_NEW(m->squared_weights, arena, m->layers.count, err);
    return PTQ_OK;
}

ptq_status ptq_loss_weights_measure(ptq_loss_weights *weights, const ptq_plan *plan,
                                    const ptq_split *split, const ptq_engine *engine,
                                    ptq_error *err)
{
    const size_t value_count = plan->graph->values.count;
    measuring m = {weights, plan, split, engine, .last = ptq_last_layer(plan->graph)};
    size_t row_bytes = 0;

    m.rows = PTQ_MIN(ptq_divide_up(ENOUGH_ROWS, split->fitted), (size_t)MOST_ROWS);
    PTQ_NEW(weights->tokens, &weights->arena, value_count, err);
    PTQ_NEW(weights->outputs, &weights->arena, value_count, err);
    PTQ_TRY(list_layers(&m, err));
    PTQ_TRY(make_hessians(&m, &row_bytes, err));

    const ptq_probing probing = {plan,
                                 split,
                                 engine,
                                 .sample_bytes = m.rows * row_bytes,
                                 .backward = {.visit_layer = visit},
                                 .merge = merge,
                                 .context = &m};
    PTQ_TRY(ptq_probing_run(&probing, err));
    for (size_t i = 0; i < m.layers.count; i++)
        weights->outputs[output_id(&m.layers.items[i])].rows =
            m.weights[i] > 0 ? m.weights[i] * m.weights[i] / m.squared_weights[i] : 0;
    for (size_t id = 0; id < value_count; id++)
        for (size_t i = 0; weights->tokens[id] && i < split->fitted + split->held; i++)
            temper_tokens(&weights->tokens[id][i]);
    return PTQ_OK;
}
