/* How many of the samples a light search takes through each layer. A large image gives a layer its
 * rows from a few, so the others join the pass where the tensors have become small. */
#include "methods/sequential/sequential.h"

#include "config/tuning.h"

/* The samples that a layer needs. Without statistics, that is all. */
typedef struct demand {
    size_t least, wanted;
    size_t values; /* of its input, in one sample */
} demand;

static demand demand_of(const ptq_layer_pass *pass, size_t index, ptq_fitting fitting)
{
    const ptq_statistics *statistics = pass->plan->statistics;
    ptq_node *node = pass->layers.items[index].planned;
    const ptq_tensor_stats *input =
        statistics ? ptq_statistics_of(statistics, node->inputs.items[0]) : NULL;
    ptq_layer layer;

    if (!input || !input->positions || !ptq_layer_find(node, &layer))
        return (demand){.wanted = pass->store.samples};

    const size_t rows = ptq_rows_wanted(&layer, fitting);
    const size_t width = PTQ_MIN(layer.columns, (size_t)PTQ_WIDEST_LIGHT_HESSIAN);
    const size_t enough = PTQ_MIN(PTQ_ENOUGH_ROWS_FOR_EACH_INPUT * width, rows);
    demand d = {ptq_divide_up(enough * statistics->samples, input->positions),
                ptq_divide_up(rows * statistics->samples, input->positions),
                ptq_shape_span(&input->shape, 0, input->shape.rank)};

    /* One row for each sample, as after a global pool, is not worth keeping large tensors for. */
    if (input->positions <= statistics->samples)
        d.least = 0;
    if (fitting.refits)
        d.least = PTQ_MIN(d.least, (size_t)PTQ_MOST_LIGHT_REFIT_SAMPLES);
    d.wanted = PTQ_MIN(d.wanted, (size_t)PTQ_MOST_LIGHT_SAMPLES);
    return d;
}

ptq_status ptq_sample_shares(const ptq_layer_pass *pass, ptq_fitting fitting, ptq_arena *arena,
                             double **shares, ptq_error *err)
{
    const size_t count = pass->layers.count, samples = pass->store.samples;
    const size_t room = fitting.refits ? PTQ_LIGHT_REFIT_PASS_VALUES : PTQ_LIGHT_PASS_VALUES;
    size_t wanted = PTQ_LIGHT_SAMPLES, taken = PTQ_FEWEST_LIGHT_SAMPLES, *largest;

    PTQ_NEW(*shares, arena, count, err);
    PTQ_NEW(largest, arena, count + 1, err); /* of the inputs from each layer on */
    largest[count] = 1;
    for (size_t i = count; i-- > 0;) {
        const demand d = demand_of(pass, i, fitting);

        largest[i] = PTQ_MAX(largest[i + 1], d.values);
        wanted = PTQ_MAX(wanted, d.wanted);
    }
    for (size_t i = 0; i < count; i++) {
        const size_t least = demand_of(pass, i, fitting).least;
        const size_t affordable = PTQ_MIN(room / largest[i], wanted);

        taken = PTQ_MAX(taken, least);
        /* New samples run from the start, beside all that are kept, which a few do not repay. */
        if (!i || 4 * affordable >= 5 * taken)
            taken = PTQ_MAX(taken, affordable);
        (*shares)[i] = (double)PTQ_MIN(taken, samples) / (double)samples;
    }
    return PTQ_OK;
}
