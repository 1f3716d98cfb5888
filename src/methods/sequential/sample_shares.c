/* How many of the samples a light search takes through each layer. A large image gives a layer its
 * rows from a few, so the others join the pass where the tensors have become small. */
#include "methods/sequential/sequential.h"

#include "config/tuning.h"

ptq_status ptq_sample_shares(const ptq_layer_pass *pass, ptq_fitting fitting, ptq_arena *arena,
                             double **shares, ptq_error *err)
{
    const ptq_statistics *statistics = pass->plan->statistics;
    const size_t samples = pass->store.samples;
    size_t needed = PTQ_LIGHT_SAMPLES, largest = 1;

    PTQ_NEW(*shares, arena, pass->layers.count, err);
    for (size_t i = pass->layers.count; i-- > 0;) {
        ptq_node *node = pass->layers.items[i].planned;
        const ptq_tensor_stats *input =
            statistics ? ptq_statistics_of(statistics, node->inputs.items[0]) : NULL;
        size_t wanted = samples;
        ptq_layer layer;

        if (input && input->positions && ptq_layer_find(node, &layer)) {
            largest = PTQ_MAX(largest, ptq_shape_span(&input->shape, 0, input->shape.rank));
            wanted = ptq_divide_up(ptq_rows_wanted(&layer, fitting) * statistics->samples,
                                   input->positions);
        }
        needed = PTQ_MAX(needed, wanted);
        (*shares)[i] =
            (double)PTQ_MAX(PTQ_LIGHT_PASS_VALUES / largest, (size_t)PTQ_FEWEST_LIGHT_SAMPLES);
    }
    needed = PTQ_MIN(needed, samples);
    if (!fitting.refits)
        needed = PTQ_MIN(needed, (size_t)PTQ_MOST_SAMPLES_WITHOUT_REFIT);
    for (size_t i = 0; i < pass->layers.count; i++)
        (*shares)[i] = PTQ_MIN((*shares)[i], (double)needed) / (double)samples;
    return PTQ_OK;
}
