/* The samples that a language model is fitted to: a few of the job's, and some general text. */
#include "config/tuning.h"
#include "formats/decoder/decoder.h"
#include "generate/general_text.h"
#include "job/stages.h"
#include "methods/sequential/sequential.h"

#include <math.h>

static ptq_status find_mean_length(const ptq_data *data, size_t *length, ptq_error *err)
{
    const size_t count = data->split.fitted + data->split.held;
    size_t tokens = 0;

    for (size_t i = 0; i < count; i++)
        PTQ_TRY(ptq_data_survey(data, data->split.indices[i], &(ptq_digest){0}, &tokens, err));
    tokens /= data->model->model->graph->inputs.count; /* a reranker may have their types too */
    *length = PTQ_MAX(tokens / PTQ_MAX(count, 1), 1);
    return PTQ_OK;
}

ptq_status ptq_data_extend(const ptq_job *job, ptq_data *data, ptq_error *err)
{
    enum { LONGEST = 256 };
    const ptq_model *model = data->model->model;
    const ptq_decoder *decoder = model->source;
    ptq_extension *extension;

    if (!ptq_model_predicts_tokens(model)) /* the general text is in windows, and has no pairs */
        return PTQ_OK;
    PTQ_NEW(extension, &data->arena, 1, err);
    PTQ_TRY(ptq_markers_read(job->options->model, decoder->vocabulary, &data->arena,
                             &extension->markers, err));
    PTQ_TRY(find_mean_length(data, &extension->longest, err));
    extension->samples = data->calibration;
    extension->longest = PTQ_MIN(extension->longest, (size_t)LONGEST);
    if (!extension->markers.general.count || extension->longest <= extension->markers.opening.count)
        return PTQ_OK;

    const ptq_samples_spec spec = {.path = "the general text",
                                   .graph = model->graph,
                                   .source = &ptq_extended_source,
                                   .content = extension};
    return ptq_samples_open(&spec, &data->extended, err);
}

/* From the middles of `count` equal parts. */
static size_t spread(size_t index, size_t count, size_t all)
{
    return (2 * index + 1) * all / (2 * count);
}

ptq_status ptq_data_pick(const ptq_data *data, size_t fitted, size_t held, ptq_arena *arena,
                         ptq_split *few, ptq_error *err)
{
    const ptq_split *all = &data->split;
    const size_t given = all->samples ? ptq_samples_count(all->samples) : 0;
    const size_t windows = data->extended ? ptq_samples_count(data->extended) - given : 0;
    const double most = fmin((double)fitted, (double)all->fitted / (1 - ptq_general_text_share));
    const size_t general = PTQ_MIN((size_t)lround(ptq_general_text_share * most), windows);
    const size_t own = PTQ_MIN(fitted - general, all->fitted);
    size_t *indices;

    held = PTQ_MIN(held, all->held);
    PTQ_NEW(indices, arena, own + general + held, err);
    *few = (ptq_split){ptq_data_all(data), indices, own + general, .held = held};
    for (size_t i = 0; i < own; i++)
        *indices++ = all->indices[spread(i, own, all->fitted)];
    for (size_t i = 0; i < general; i++)
        *indices++ = given + spread(i, general, windows);
    for (size_t i = 0; i < held; i++)
        *indices++ = all->indices[all->fitted + i * all->held / held];
    return PTQ_OK;
}

static size_t fewest_samples(const ptq_plan *plan)
{
    if (!ptq_plan_is_coarse(plan))
        return PTQ_FINE_SAMPLES;
    return plan->target->format == PTQ_FORMAT_GGUF ? PTQ_COARSE_GGUF_SAMPLES : PTQ_COARSE_SAMPLES;
}

/* The time goes with the tokens, while twice as many take only a tenth off the divergence. So this
 * is enough rows for the widest layer, and from several texts however long. */
ptq_status ptq_data_thin(const ptq_data *data, ptq_plan *plan, ptq_split *thin, ptq_error *err)
{
    const size_t fewest = fewest_samples(plan);
    size_t length;

    PTQ_TRY(find_mean_length(data, &length, err));

    const size_t held = PTQ_MIN(ptq_divide_up(PTQ_BRIEF_HELD_ROWS, length), data->split.held);
    const size_t wanted = PTQ_MAX(ptq_divide_up(ptq_rows_to_fit(plan), length) + held, fewest);
    return ptq_data_pick(data, PTQ_MAX(wanted, PTQ_HELD_EVERY * held) - held, held, &plan->arena,
                         thin, err);
}
