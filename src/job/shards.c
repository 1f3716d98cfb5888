/* The jobs behind `quantize calibrate` and `merge`. */
#include "calibration/merge.h"
#include "job/importance/importance.h"
#include "job/job.h"
#include "job/stream.h"

static ptq_status digest_first_sample(ptq_data *data, const ptq_samples *samples,
                                      ptq_digest *digest, ptq_error *err)
{
    const size_t count = data->model->model->graph->inputs.count;
    ptq_tensor *inputs;

    PTQ_NEW(inputs, &data->arena, count, err);
    PTQ_TRY(ptq_samples_read_finite(samples, 0, &data->arena, inputs, err));
    for (size_t i = 0; i < count; i++)
        ptq_digest_add(digest, inputs[i].data, ptq_tensor_bytes(&inputs[i]));
    return PTQ_OK;
}

/* The first sample tells one data set from another. A fault in it is for its own shard to report.
 */
static ptq_status digest_data(const ptq_job *job, ptq_data *data, ptq_digest *digest,
                              ptq_error *err)
{
    const ptq_sample_range share = ptq_samples_share(data->calibration);
    ptq_samples *first = NULL;

    if (share.first == 0 && share.end > 0)
        return digest_first_sample(data, data->calibration, digest, err);
    ptq_samples_spec spec = ptq_data_spec(job, data->model, job->options->calibration.data);
    spec.limit = 1;
    ptq_status status = ptq_stream_open(&spec, job->options, data->model, job->engine, &first, err);
    if (status == PTQ_OK)
        status = digest_first_sample(data, first, digest, err);
    ptq_samples_close(first);
    return status == PTQ_ERR_DATA ? PTQ_OK : status;
}

/* One shard's samples may well be constant, so only the whole is held to that. */
static ptq_status refuse_constant_data(const ptq_source *source, ptq_data *data, ptq_error *err)
{
    ptq_calibrated inputs = {.graph = source->graph};
    bool *no_others;

    PTQ_NEW(no_others, &data->arena, source->graph->values.count, err);

    ptq_status status = ptq_statistics_create(&inputs.statistics, source->graph, no_others, err);
    if (status == PTQ_OK)
        status = ptq_calibrated_fill(&inputs, &data->all_statistics, err);
    ptq_calibrated_free(&inputs);
    return status;
}

static ptq_status calibrate(const ptq_job *job, ptq_source *source, ptq_data *data, ptq_error *err)
{
    const ptq_options *options = job->options;
    ptq_named_statistics *named = &data->all_statistics;

    PTQ_TRY(ptq_prepare(job, source, data, err));
    if (job->report->dry_run)
        return PTQ_OK;
    if (ptq_path_has_extension(options->output, ".gguf"))
        return ptq_importance_save(job, source, data, err);
    named->provenance = (ptq_provenance){ptq_model_digest(source->loaded.model),
                                         ptq_running_digest(options, source), .shard = data->shard};
    PTQ_TRY_AT(ptq_observe_all(job, source, data, err), err, "calibrating on %s",
               options->calibration.data);
    PTQ_TRY(digest_data(job, data, &named->provenance.data, err));
    if (data->shard.count == 1)
        PTQ_TRY_AT(refuse_constant_data(source, data, err), err, "%s", options->calibration.data);
    return ptq_named_statistics_save(named, options->output, err);
}

ptq_status ptq_job_calibrate(const ptq_engine *engine, const ptq_options *options, ptq_shard shard,
                             const char *path, bool dry_run, ptq_report *report, ptq_error *err)
{
    const ptq_options defaults = ptq_options_default();
    ptq_options narrowed = *options;
    ptq_source source = {0};
    ptq_data data = {.shard = shard};

    if (options->model && !options->calibration.data)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: there are no samples; set calibration.data or pass --data",
                        options->source ? options->source : options->model);
    /* The config may name the very file that is being made. */
    narrowed.calibration.statistics = NULL;
    PTQ_TRY(ptq_guard_command(&(ptq_command){&narrowed, .output = path, .dry_run = dry_run}, err));
    PTQ_TRY(ptq_target_settle_options(&narrowed, err));
    narrowed.output = path;
    narrowed.effort = PTQ_EFFORT_FAST;
    narrowed.check = defaults.check;
    narrowed.report = defaults.report;
    narrowed.outputs = defaults.outputs;
    report->dry_run = dry_run;

    const ptq_status status = calibrate(&(ptq_job){engine, &narrowed, report}, &source, &data, err);
    ptq_data_free(&data);
    ptq_source_free(&source);
    return status;
}

ptq_status ptq_job_merge(const char *const *paths, size_t count, const char *output, bool dry_run,
                         ptq_error *err)
{
    const ptq_options none = ptq_options_default();
    ptq_named_statistics named = {0};

    if (ptq_path_has_extension(output, ".gguf"))
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "%s: merge writes no importance matrix; calibrate each shard to a .gguf "
                        "file, and join those with llama-imatrix --in-file",
                        output);
    PTQ_TRY(ptq_guard_command(&(ptq_command){&none, paths, count, output, dry_run}, err));
    ptq_status status = ptq_named_statistics_merge_files(&named, paths, count, err);
    if (status == PTQ_OK && !dry_run)
        status = ptq_named_statistics_save(&named, output, err);
    ptq_arena_free(&named.arena);
    return status;
}
