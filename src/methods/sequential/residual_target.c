#include "methods/sequential/residual_target.h"

#include "tensor/convert.h"

#include <cblas.h>
#include <math.h>

/* The layer's output, or its product with one constant. */
static const ptq_value *end_of_branch(const ptq_layer *layer, float *multiplier)
{
    const ptq_value *output = layer->node->outputs.items[0];
    const ptq_node *next = ptq_sole_consumer(output);
    const ptq_tensor *constant =
        next && ptq_node_is(next, "Mul") ? ptq_node_constant(next, 1) : NULL;
    const bool scaled = constant && ptq_tensor_count(constant) == 1;

    *multiplier = scaled ? (float)ptq_tensor_real(constant, 0) : 1;
    return scaled ? next->outputs.items[0] : output;
}

/* What is added to the branch's output, if the pass has that. */
static const ptq_value *shortcut_of(const ptq_layer_pass *pass, const ptq_value *output)
{
    const ptq_node *add = ptq_sole_consumer(output);
    const ptq_value *shortcut = ptq_node_operation(add) == PTQ_ADDITION
                                    ? add->inputs.items[!output->uses.items[0].slot]
                                    : NULL;

    return shortcut && pass->activations[PTQ_FAKE_QUANT_COPY][shortcut->id] ? shortcut : NULL;
}

bool ptq_ends_residual_branch(const ptq_layer_pass *pass, const ptq_layer *layer)
{
    return shortcut_of(pass, end_of_branch(layer, &(float){0}));
}

ptq_status ptq_residual_find(ptq_layer_pass *pass, const ptq_layer *layer, ptq_arena *arena,
                             ptq_residual *residual, ptq_error *err)
{
    float multiplier;
    const ptq_value *output = end_of_branch(layer, &multiplier);
    const ptq_node *add = ptq_sole_consumer(output);
    const ptq_value *shortcut = shortcut_of(pass, output);

    *residual = (ptq_residual){.layer = layer, .multiplier = multiplier};
    if (!shortcut)
        return PTQ_OK;
    PTQ_TRY(ptq_layer_pass_ahead(pass, add->outputs.items[0], err));
    residual->sums = pass->activations[PTQ_FLOAT_COPY][add->outputs.items[0]->id];
    residual->shortcuts = pass->activations[PTQ_FAKE_QUANT_COPY][shortcut->id];
    return ptq_layer_read_bias(layer, arena, &residual->bias, err);
}

static float length_of(const float *values, size_t count)
{
    return fminf(sqrtf(cblas_sdot((int)count, values, 1, values, 1)), 1e15F) + 1e-15F;
}

/* A token such as the first may have inputs a thousand times the usual. Its weight is cut down, so
 * that the others count. */
static ptq_status limit_weights(const float *rows, size_t count, size_t width, float *weights,
                                ptq_arena *scratch, ptq_error *err)
{
    const float most_times_usual = 4;
    double log_usual = 0;
    float *lengths;

    PTQ_NEW(lengths, scratch, count, err);
    for (size_t row = 0; row < count; row++) {
        lengths[row] = length_of(rows + row * width, width);
        log_usual += (logf(lengths[row]) + logf(weights[row])) / (double)count;
    }
    for (size_t row = 0; row < count; row++)
        weights[row] = fminf(weights[row], most_times_usual * (float)exp(log_usual) / lengths[row]);
    return PTQ_OK;
}

static void weigh_rows(float *rows, size_t count, size_t width, const float *weights)
{
    for (size_t row = 0; row < count; row++)
        cblas_sscal((int)width, weights[row], rows + row * width, 1);
}

ptq_status ptq_limit_row_lengths(float *rows, size_t count, size_t width, ptq_arena *scratch,
                                 ptq_error *err)
{
    float *weights;

    PTQ_NEW(weights, scratch, count, err);
    for (size_t row = 0; row < count; row++)
        weights[row] = 1;
    PTQ_TRY(limit_weights(rows, count, width, weights, scratch, err));
    weigh_rows(rows, count, width, weights);
    return PTQ_OK;
}

/* Without weights, each row is divided by the length of its sum. */
ptq_status ptq_residual_targets(const ptq_residual *residual, const ptq_residual_rows *rows,
                                ptq_arena *scratch, ptq_error *err)
{
    const size_t count = rows->count, inputs = residual->layer->columns,
                 outputs = residual->layer->rows;
    ptq_tensor sums, shortcuts;
    float *weights;

    PTQ_NEW(weights, scratch, count, err);
    PTQ_TRY(ptq_activations_get(residual->sums, rows->sample, scratch, &sums, err));
    PTQ_TRY(ptq_activations_get(residual->shortcuts, rows->sample, scratch, &shortcuts, err));
    for (size_t row = 0; row < count; row++) {
        const float *sum = (const float *)sums.data + rows->positions[row] * outputs;
        const float *shortcut = (const float *)shortcuts.data + rows->positions[row] * outputs;
        float *target = rows->targets + row * outputs;

        for (size_t i = 0; i < outputs; i++)
            target[i] = ptq_finite_or_zero((sum[i] - shortcut[i]) / residual->multiplier -
                                           residual->bias[i]);
        weights[row] = rows->roots ? rows->roots[row] : 1 / length_of(sum, outputs);
    }
    PTQ_TRY(limit_weights(rows->inputs, count, inputs, weights, scratch, err));
    weigh_rows(rows->inputs, count, inputs, weights);
    weigh_rows(rows->targets, count, outputs, weights);
    return PTQ_OK;
}
