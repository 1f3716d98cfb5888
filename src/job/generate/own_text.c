/* Without samples, a language model is fitted to text that it writes itself. */
#include "formats/decoder/decoder.h"
#include "generate/generate.h"
#include "job/stages.h"

enum { USUAL_LENGTH = 256, TIMES_MORE_AT_BEST = 4, MOST_SAMPLES = 1024 };

/* Whole batches, with enough rows for the widest layer beside those that are held back. */
static size_t count_samples(const ptq_options *options, size_t rows, size_t length)
{
    const size_t needed =
        ptq_divide_up(ptq_divide_up(rows, length) * PTQ_HELD_EVERY, PTQ_HELD_EVERY - 1);
    const size_t count = ptq_round_up(needed, PTQ_GENERATED_BATCH) *
                         (options->effort == PTQ_EFFORT_BEST ? TIMES_MORE_AT_BEST : 1);
    const size_t limit = (size_t)options->calibration.samples;

    return PTQ_MIN(PTQ_MIN(count, (size_t)MOST_SAMPLES), limit ? limit : SIZE_MAX);
}

ptq_status ptq_data_generate(const ptq_job *job, ptq_source *source, ptq_data *data, ptq_error *err)
{
    const ptq_options *options = job->options;
    const ptq_model *model = source->loaded.model;
    const ptq_decoder *decoder = model->source;
    ptq_markers markers;

    if (data->calibration || options->effort == PTQ_EFFORT_FAST || !ptq_model_is_decoder(model) ||
        (job->report->dry_run && !ptq_options_have_budget(options) && !job->engine->team.member))
        return PTQ_OK;

    const size_t rows = ptq_rows_to_fit(&source->outline);
    if (!rows)
        return PTQ_OK;
    if (decoder->pooling.type)
        return ptq_warn(job->report, false, err,
                        "%s cannot write its own text, so it is rounded without samples, which "
                        "loses more; set calibration.data or pass --data",
                        ptq_decoder_embeds(decoder) ? "an embedder" : "a reranker");
    /* Writing takes long, so an output that would be refused is refused first. */
    PTQ_TRY(ptq_model_may_write(model, source->loaded.target, options->output, err));
    PTQ_TRY(ptq_markers_read(options->model, decoder->vocabulary, &data->arena, &markers, err));
    if (markers.note)
        PTQ_TRY(ptq_warn(job->report, false, err,
                         "the model wrote only plain text to calibrate on, and no chats: %s",
                         markers.note));

    const size_t length = options->text.length
                              ? (size_t)options->text.length
                              : PTQ_MAX(PTQ_MIN(decoder->context, (size_t)USUAL_LENGTH), 2);
    const ptq_generation generation = {{model->graph, source->loaded.target, job->engine,
                                        .length = length,
                                        .releases_weights = ptq_exceeds_memory(job, model)},
                                       &markers,
                                       count_samples(options, rows, length)};
    const ptq_samples_spec spec = {.path = "the model's own text",
                                   .graph = model->graph,
                                   .source = &ptq_generated_source,
                                   .content = &generation};
    PTQ_TRY_AT(ptq_samples_open(&spec, &data->calibration, err), err,
               "writing calibration text with %s", options->model);
    data->calibration_path = spec.path;
    job->report->calibration_generated = true;
    return ptq_data_divide(job, data, err);
}
