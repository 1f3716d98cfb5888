#include "job/check/user_metric.h"

#include <math.h>

ptq_status ptq_user_metric_check_settings(const ptq_options *options, ptq_error *err)
{
    if (!options->metric && !isnan(options->check.require.metric_drop))
        return ptq_fail(
            err, PTQ_ERR_CONFIG,
            "%s: check.require.metric_drop needs a metric; pass --metric COMMAND, or in "
            "Python or C a function",
            ptq_config_name(options));
    if (options->metric && !options->check.data && !options->calibration.data)
        return ptq_fail(err, PTQ_ERR_CONFIG, "%s: a metric needs samples; set check.data",
                        ptq_config_name(options));
    return PTQ_OK;
}

static ptq_status list_samples(ptq_scored *scored, ptq_error *err)
{
    ptq_inference *inference = &scored->inference;

    PTQ_NEW(scored->indices, &inference->arena, inference->count, err);
    PTQ_NEW(scored->files, &inference->arena, inference->count, err);
    PTQ_NEW(scored->names, &inference->arena, inference->count, err);
    for (size_t turn = 0; turn < inference->count; turn++) {
        const size_t sample = ptq_inference_sample(inference, turn);

        scored->indices[turn] = (int64_t)sample;
        scored->files[turn] = ptq_samples_file(inference->samples, sample);
        scored->names[turn] = ptq_samples_name(inference->samples, sample, &inference->arena);
        PTQ_TRY_MEMORY(scored->names[turn], err);
    }
    return PTQ_OK;
}

static ptq_status score(const ptq_job *job, ptq_scored *scored, double *value, ptq_error *err)
{
    const ptq_user_metric *metric = job->options->metric;

    PTQ_TRY(list_samples(scored, err));
    PTQ_TRY(ptq_inference_run(&scored->inference, "running for the metric", job->engine, err));
    PTQ_TRY(metric->call(metric, scored, value, err));
    if (!isfinite(*value))
        return ptq_fail(err, PTQ_ERR_DATA, "it gave %s; have it give a finite number",
                        isnan(*value) ? "NaN" : "infinity");
    return PTQ_OK;
}

static ptq_status measure(const ptq_job *job, const ptq_data *data, const ptq_runnable *quantized,
                          const ptq_samples *samples, double *value, ptq_error *err)
{
    const ptq_runnable reference = ptq_loaded_runnable(data->model);
    ptq_scored scored = {{reference.graph, quantized ? *quantized : reference, samples,
                          data->trial.chosen, .count = data->trial.chosen_count},
                         .is_quantized = quantized};
    const ptq_status status = score(job, &scored, value, err);

    ptq_arena_free(&scored.inference.arena);
    if (status != PTQ_OK && status != PTQ_ERR_CANCELLED)
        ptq_error_locate(err, "the metric of the %s model", quantized ? "quantized" : "float");
    return status;
}

ptq_status ptq_user_metric_of_float(const ptq_job *job, ptq_data *data, ptq_error *err)
{
    if (!job->options->metric || job->report->dry_run || data->float_metric.is_known)
        return PTQ_OK;
    PTQ_TRY(measure(job, data, NULL, data->trial.samples, &data->float_metric.value, err));
    data->float_metric.is_known = true;
    return PTQ_OK;
}

ptq_status ptq_user_metric_of_quantized(const ptq_job *job, const ptq_data *data,
                                        const ptq_trial *trial, ptq_error *err)
{
    const bool is_error = job->options->check.metric_better == PTQ_LOWER_IS_BETTER;
    const double of_float = data->float_metric.value;
    double of_quantized;

    if (!job->options->metric)
        return PTQ_OK;
    PTQ_TRY(measure(job, data, &trial->quantized,
                    trial->quantized_samples ? trial->quantized_samples : trial->samples,
                    &of_quantized, err));
    job->report->metric =
        (ptq_user_metric_report){is_error ? "lower" : "higher", of_float, of_quantized,
                                 is_error ? of_quantized - of_float : of_float - of_quantized};
    return PTQ_OK;
}
