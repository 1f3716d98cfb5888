#include "job/state.h"

#include "base/memory_file.h"
#include "config/keys.h"
#include "data/pushed.h"
#include "job/checkpoint.h"
#include "job/job.h"
#include "job/memo.h"
#include "job/report_files.h"
#include "job/stream.h"
#include "job/verdict.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

ptq_status ptq_job_warn(ptq_job *job, bool prominent, ptq_error *err, const char *format, ...)
{
    ptq_report *report = job->report;
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    const ptq_warning warning = {ptq_arena_text(&report->arena, text, strlen(text)), prominent};
    PTQ_TRY_MEMORY(warning.text, err);
    PTQ_PUSH(report->warnings, &report->arena, err, warning);
    return PTQ_OK;
}

ptq_samples_spec ptq_job_samples_spec(const ptq_job *job, const char *path)
{
    const ptq_options *options = job->options;
    const ptq_pushed *pushed =
        path == options->calibration.data ? options->pushed.calibration : options->pushed.check;

    return (ptq_samples_spec){.path = path,
                              .graph = job->reference.model->graph,
                              .images = &options->images,
                              .pool = job->engine->pool,
                              .source = pushed ? &ptq_pushed_source : NULL,
                              .content = pushed};
}

static ptq_status open_samples(ptq_job *job, const char *path, size_t limit, ptq_samples **samples,
                               ptq_error *err)
{
    ptq_samples_spec spec = ptq_job_samples_spec(job, path);

    spec.limit = limit;
    spec.shard = job->shard.index;
    spec.shards = job->shard.count;
    if (!path)
        return PTQ_OK;
    PTQ_TRY(ptq_stream_open(&spec, job->options, &job->reference, job->engine, samples, err));
    if (!ptq_samples_left_over(*samples))
        return PTQ_OK;
    return ptq_job_warn(job, false, err,
                        "the last %zu rows of %s do not fill a batch, and were not used",
                        ptq_samples_left_over(*samples), path);
}

/* Evenly spread samples, of which every eighth is held back, or with under eight the last. */
static ptq_status split_samples(ptq_job *job, ptq_error *err)
{
    enum { HELD_EVERY = 8 };
    const size_t all = ptq_samples_count(job->calibration);
    const size_t count = PTQ_MIN(all, job->options->effort == PTQ_EFFORT_BEST ? 1024 : 256);
    ptq_split *split = &job->split;
    size_t *indices, held = 0;

    PTQ_NEW(indices, &job->arena, count, err);
    *split = (ptq_split){job->calibration, indices, .held = PTQ_MAX(count / HELD_EVERY, count > 1)};
    for (size_t i = 0; i < count; i++) {
        /* The place among each eight moves, in case the samples come in a repeating order. */
        const bool holds =
            count < HELD_EVERY ? i + 1 == count : i % HELD_EVERY == i / HELD_EVERY * 3 % HELD_EVERY;

        if (holds && held < split->held)
            indices[count - split->held + held++] = i * all / count;
        else
            indices[split->fitted++] = i * all / count;
    }
    return PTQ_OK;
}

/* All the validation samples, or else a few calibration samples that no solver is fitted to. */
static ptq_status choose_trial(ptq_job *job, ptq_error *err)
{
    enum { BORROWED_SAMPLES = 32 };
    const ptq_options *options = job->options;
    ptq_trial *trial = &job->trial;
    ptq_labels *labels;
    size_t *chosen;

    trial->samples = job->validation ? job->validation : job->calibration;
    const bool from_held = !job->validation && job->split.held;
    const size_t count = from_held ? job->split.held : ptq_samples_count(trial->samples);
    trial->chosen_count = job->validation ? count : PTQ_MIN(count, (size_t)BORROWED_SAMPLES);
    PTQ_NEW(chosen, &job->arena, trial->chosen_count, err);
    for (size_t i = 0; i < trial->chosen_count; i++) {
        const size_t at = i * count / trial->chosen_count;

        chosen[i] = from_held ? job->split.indices[job->split.fitted + at] : at;
    }
    trial->chosen = chosen;
    trial->recall = job->validation ? NULL : &job->recall;

    if (!options->check.labels)
        return PTQ_OK;
    PTQ_NEW(labels, &job->arena, 1, err);
    trial->labels = labels;
    return ptq_labels_read(trial->samples, options->check.labels, options->check.labels_path,
                           &job->arena, labels, err);
}

static const char *config_name(const ptq_options *options)
{
    return options->source ? options->source : "the settings";
}

static ptq_status check_written_path(const ptq_options *options, const ptq_key *written,
                                     ptq_error *err)
{
    const char *path = ptq_key_path(written, options);
    const char *const inputs[] = {
        options->model,      options->calibration.data,  options->calibration.statistics,
        options->check.data, options->check.labels_path, options->check.baseline.report,
        options->source};

    for (size_t i = 0; i < PTQ_COUNT(inputs); i++)
        if (inputs[i] && ptq_path_same(inputs[i], path))
            return ptq_fail(err, PTQ_ERR_CONFIG,
                            "%s: writing the output or the report would overwrite %s%s; choose "
                            "another path",
                            config_name(options), i ? "" : "the model ", inputs[i]);
    for (const ptq_key *key = ptq_keys; key < written; key++) {
        const char *other = ptq_key_is_written(key) ? ptq_key_path(key, options) : NULL;

        if (other && (strcmp(path, other) == 0 || ptq_path_same(path, other)))
            return ptq_fail(err, PTQ_ERR_CONFIG, "%s: %s is the %s too; choose another path",
                            config_name(options), written->name, key->name);
    }
    return PTQ_OK;
}

ptq_status ptq_job_check_paths(const ptq_options *options, ptq_error *err)
{
    PTQ_TRY(ptq_options_require_paths(options, err));
    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_is_written(key) && ptq_key_path(key, options))
            PTQ_TRY(check_written_path(options, key, err));
    return PTQ_OK;
}

ptq_status ptq_job_spare_external_data(const ptq_options *options, const ptq_model *model,
                                       ptq_arena *arena, ptq_error *err)
{
    const char *own_data = ptq_arena_printf(arena, "%s.data", options->output);
    const char *const written[] = {options->output, own_data, options->report.json,
                                   options->report.junit, options->report.markdown};

    PTQ_TRY_MEMORY(own_data, err);
    for (size_t i = 0; i < model->data_paths.count; i++)
        for (size_t j = 0; j < PTQ_COUNT(written); j++)
            if (written[j] && ptq_path_same(model->data_paths.items[i], written[j]))
                return ptq_fail(
                    err, PTQ_ERR_CONFIG,
                    "%s: writing %s would overwrite the model's external data; choose another path",
                    config_name(options), written[j]);
    return PTQ_OK;
}

ptq_status ptq_job_open(ptq_job *job, ptq_error *err)
{
    const ptq_options *options = job->options;
    ptq_report *report = job->report;

    job->started = ptq_seconds();
    PTQ_TRY(ptq_job_check_paths(options, err));
    PTQ_TRY(ptq_loaded_read(&job->reference, job->engine, options->model,
                            options->calibration.signature, options->target, err));
    PTQ_TRY(ptq_job_spare_external_data(options, job->reference.model, &job->arena, err));
    PTQ_TRY(ptq_verdict_prepare(job, err));
    PTQ_TRY_MEMORY(report->model =
                       ptq_arena_printf(&report->arena, "%s", ptq_path_shown(options->model)),
                   err);
    PTQ_TRY_MEMORY(report->output =
                       ptq_arena_printf(&report->arena, "%s", ptq_path_shown(options->output)),
                   err);
    PTQ_TRY(ptq_checkpoint_choose_target(job, err));
    report->target = job->reference.target->name;
    report->passed = true;
    report->size.float_bytes = ptq_model_bytes(job->reference.model);
    report->size.bits_per_weight = report->accuracy.of_float = report->accuracy.of_quantized = NAN;

    PTQ_TRY(open_samples(job, options->calibration.data, (size_t)options->calibration.samples,
                         &job->calibration, err));
    PTQ_TRY(open_samples(job, options->check.data, 0, &job->validation, err));
    PTQ_TRY(ptq_job_advise(job, err));
    if (job->calibration && options->effort != PTQ_EFFORT_FAST)
        PTQ_TRY(split_samples(job, err));
    return job->calibration || job->validation ? choose_trial(job, err) : PTQ_OK;
}

void ptq_job_discard(ptq_job *job)
{
    ptq_staging_close(&job->staging);
    ptq_samples_close(job->calibration);
    ptq_samples_close(job->validation);
    ptq_recall_free(&job->recall);
    ptq_loaded_close(&job->quantized);
    ptq_draft_free(&job->draft);
    ptq_vault_close(&job->vault, false);
    for (size_t i = 0; i < PTQ_COUNT(job->equalized); i++)
        ptq_basis_free(&job->equalized[i]);
    ptq_basis_free(&job->own);
    ptq_loaded_close(&job->reference);
    ptq_arena_free(&job->baseline.arena);
    ptq_arena_free(&job->arena);
}

ptq_status ptq_job_close(ptq_job *job, ptq_status status, ptq_error *err)
{
    job->report->seconds = ptq_seconds() - job->started;
    if (status == PTQ_OK && !job->report->dry_run)
        status = ptq_report_files_write(job->options, job->report, err);
    if (status == PTQ_OK && job->staging.folder[0] && job->options->memo)
        job->options->memo->keep_result(job->options->memo, &job->staging, job->report);
    /* The model goes last, so that a job that fails leaves the earlier one in place. */
    if (status == PTQ_OK && job->staging.folder[0])
        status = ptq_staging_publish(&job->staging, err);
    /* These failures may pass, and then the finished layers are of use. */
    ptq_vault_close(&job->vault, status == PTQ_ERR_CANCELLED || status == PTQ_ERR_IO ||
                                     status == PTQ_ERR_MEMORY);
    ptq_job_discard(job);
    return status;
}
