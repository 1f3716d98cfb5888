/* Samples that can be read, but are probably not what the user meant. */
#include "check/pixel_scale.h"
#include "formats/decoder/decoder.h"
#include "formats/gguf/hyperparameters.h"
#include "job/stages.h"

static const char *remedy(ptq_pixel_scale scale, bool images)
{
    if (scale == PTQ_PIXELS_TOO_LARGE)
        return images ? "set images.divide, mean and std as in training"
                      : "save them after the preprocessing of training";
    return images ? "check images.divide, mean and std, which may be for another model"
                  : "save them without dividing by 255";
}

static ptq_status review(const ptq_job *job, const ptq_loaded *model, const ptq_samples *samples,
                         const char *path, ptq_error *err)
{
    ptq_pixel_scale scale;

    if (ptq_samples_note(samples))
        PTQ_TRY(ptq_warn(job->report, false, err, "%s", ptq_samples_note(samples)));
    if (job->options->calibration.trust_scale)
        return PTQ_OK;
    PTQ_TRY(ptq_pixel_scale_judge(model->model->graph, samples, model->target, job->engine, &scale,
                                  err));
    if (scale == PTQ_PIXELS_PLAUSIBLE)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA,
                    "%s: its pixels %s, but to judge by its first layer the model expects "
                    "%s; %s, or set calibration.trust_scale: true if they are meant",
                    path, scale == PTQ_PIXELS_TOO_LARGE ? "run from 0 to 255" : "are normalized",
                    scale == PTQ_PIXELS_TOO_LARGE ? "normalized ones" : "0 to 255",
                    remedy(scale, ptq_samples_are_images(samples)));
}

static ptq_status refuse_long_text(const ptq_options *options, const ptq_model *model,
                                   ptq_error *err)
{
    const ptq_decoder *decoder = ptq_model_is_decoder(model) ? model->source : NULL;

    if (!decoder || !ptq_family_has(decoder->family, PTQ_POSITIONS) ||
        (size_t)options->text.length <= decoder->context)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s has learned only %zu positions; set text.length to that or less",
                    options->model, decoder->context);
}

/* The decoder of a checkpoint that goes to GGUF. Otherwise NULL. */
static const ptq_decoder *converted_to_gguf(const ptq_loaded *loaded)
{
    if (loaded->model->format != PTQ_FORMAT_CHECKPOINT || loaded->target->format != PTQ_FORMAT_GGUF)
        return NULL;
    return loaded->model->source;
}

static ptq_status warn_of_segments(const ptq_job *job, const ptq_loaded *loaded, ptq_error *err)
{
    const ptq_decoder *decoder = converted_to_gguf(loaded);

    if (!decoder || !ptq_decoder_takes_segments(decoder))
        return PTQ_OK;
    return ptq_warn(job->report, false, err,
                    "llama.cpp gives both texts of a pair the token type 0, which changes this "
                    "model's scores at any precision; compressed-tensors keeps the types");
}

static ptq_status warn_of_window(const ptq_job *job, const ptq_loaded *loaded, ptq_error *err)
{
    const ptq_decoder *decoder = converted_to_gguf(loaded);

    if (!decoder || ptq_gguf_context(decoder) == decoder->context)
        return PTQ_OK;
    return ptq_warn(job->report, false, err,
                    "llama.cpp lacks this model's sliding window, so the file's context is cut to "
                    "%zu tokens; longer samples differ at any precision",
                    ptq_gguf_context(decoder));
}

ptq_status ptq_data_review(const ptq_job *job, const ptq_data *data, ptq_error *err)
{
    const ptq_options *options = job->options;
    const ptq_samples *const sets[] = {data->calibration, data->validation};
    const char *const paths[] = {options->calibration.data, options->check.data};
    bool has_images = false;

    PTQ_TRY(refuse_long_text(options, data->model->model, err));
    PTQ_TRY(warn_of_segments(job, data->model, err));
    PTQ_TRY(warn_of_window(job, data->model, err));
    for (size_t i = 0; i < PTQ_COUNT(sets); i++) {
        if (!sets[i] || (i && paths[0] && paths[1] && ptq_path_same(paths[0], paths[1])))
            continue;
        has_images |= ptq_samples_are_images(sets[i]);
        PTQ_TRY(review(job, data->model, sets[i], paths[i] ? paths[i] : "the samples", err));
    }
    if (has_images || !data->calibration || !ptq_images_normalized(&options->images))
        return PTQ_OK;
    return ptq_warn(job->report, false, err,
                    "images.divide, mean and std apply to image files alone, so the arrays "
                    "were used as they are");
}
