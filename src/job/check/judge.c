/* The check of a written file, whoever made it, and the verdict on it. */
#include "check/ports.h"
#include "config/keys.h"
#include "formats/decoder/folded.h"
#include "formats/footprint.h"
#include "formats/needs.h"
#include "job/check/check.h"
#include "job/check/user_metric.h"
#include "job/job.h"
#include "job/precision/precision.h"
#include "job/stream.h"
#include "report/text.h"

#include <math.h>

static ptq_accuracy_report accuracy_of(ptq_right_answers right, uint64_t labelled)
{
    const double count = (double)labelled;
    const double of_float = (double)right.in_float / count;
    const double of_quantized = (double)right.quantized / count;

    return (ptq_accuracy_report){of_float, of_quantized, ptq_share_interval(of_float, count),
                                 ptq_share_interval(of_quantized, count),
                                 ptq_drop_interval(right.in_float - right.in_both,
                                                   right.quantized - right.in_both, labelled)};
}

static ptq_status list_outputs(const ptq_job *job, const ptq_data *data, const ptq_checked *checked,
                               ptq_error *err)
{
    const ptq_comparison *comparison = &checked->comparison;
    const ptq_values *outputs = &data->model->model->graph->outputs;
    const ptq_tally *tally = &comparison->tally;
    const ptq_accuracy *accuracy = &comparison->accuracy;
    const bool took_part =
        data->evidence.samples == data->trial.samples; /* in a choice of precision */
    ptq_report *report = job->report;

    for (size_t i = 0; i < outputs->count; i++) {
        const ptq_output_view *view = &data->trial.views[i];
        const ptq_output_report output = {
            .name = ptq_arena_printf(&report->arena, "%s", outputs->items[i]->name),
            .kind = ptq_output_kind_names[view->kind],
            .figures = took_part ? ptq_corrected_figures(data, &comparison->outputs[i])
                                 : ptq_output_figures_of(&comparison->outputs[i]),
            .is_state = view->is_state,
        };

        PTQ_TRY_MEMORY(output.name, err);
        PTQ_PUSH(report->outputs, &report->arena, err, output);
    }
    PTQ_TRY(ptq_list_worst_samples(job, &checked->trial, comparison, err));
    if (accuracy->labelled)
        report->accuracy = accuracy_of(accuracy->top1, accuracy->labelled);
    if (accuracy->labelled && accuracy->has_top5)
        report->top5_accuracy = accuracy_of(accuracy->top5, accuracy->labelled);
    if (data->trial.detector)
        PTQ_TRY(ptq_report_detector(job, data, comparison, err));
    PTQ_TRY(ptq_refuse_guessed_labels(job, data, accuracy, err));
    if (!tally->misshapen)
        return PTQ_OK;
    return ptq_warn(job->report, false, err,
                    "%zu times an output's shape differed from the float model's; those are "
                    "left out of its SQNR, and keep none of its decisions",
                    (size_t)tally->misshapen);
}

static ptq_status report_tokens(const ptq_job *job, const ptq_comparison *comparison,
                                ptq_error *err)
{
    const ptq_token_measure *measure = &comparison->tally.tokens;
    const ptq_confidence interval = ptq_records_ratio(&comparison->divergences, 0, 1).interval;
    const double predictions = measure->predictions ? (double)measure->predictions : NAN;
    ptq_token_report *tokens = &job->report->tokens;

    if (!measure->tokens && job->options->check.skip_tokens)
        return ptq_warn(job->report, false, err,
                        "check.skip_tokens is set, but the model predicts no tokens, or no "
                        "sample is longer than that");
    if (measure->tokens)
        *tokens = (ptq_token_report){
            measure->tokens,
            fmax(ptq_exact_sum_value(&measure->divergence) / (double)measure->tokens, 0),
            {interval.low < 0 ? 0 : interval.low, interval.high},
            exp(ptq_exact_sum_value(&measure->float_loss) / predictions),
            exp(ptq_exact_sum_value(&measure->quantized_loss) / predictions)};
    return PTQ_OK;
}

static ptq_status list_ports(ptq_report *report, const ptq_values *values, bool is_input,
                             ptq_error *err)
{
    for (size_t i = 0; i < values->count; i++) {
        ptq_port port = {.value = values->items[i]};

        if (!ptq_dtypes[port.value->type].is_float)
            PTQ_TRY(ptq_port_find_type(&port, err));
        if (!port.type)
            continue;

        const ptq_port_report entry = {ptq_arena_printf(&report->arena, "%s", port.value->name),
                                       ptq_dtypes[port.type->storage].name, port.type->scales[0],
                                       port.type->zeros[0], is_input};
        PTQ_TRY_MEMORY(entry.name, err);
        PTQ_PUSH(report->ports, &report->arena, err, entry);
    }
    return PTQ_OK;
}

static ptq_status report_needs(const ptq_job *job, const ptq_loaded *file, ptq_error *err)
{
    const ptq_runtime_needs needs = ptq_model_needs(file->model, file->target);
    const char *warnings[3] = {needs.caveat};

    job->report->runtime =
        (ptq_runtime_report){needs.runtime, needs.version, needs.cause, needs.needs_xnnpack};
    if (file->target->warn)
        PTQ_TRY(file->target->warn(&file->totals, &job->report->arena, &warnings[1], err));
    PTQ_TRY(ptq_loaded_saturation_warning(file, &warnings[2], err));
    for (size_t i = 0; i < PTQ_COUNT(warnings); i++)
        if (warnings[i])
            PTQ_TRY(ptq_warn(job->report, false, err, "%s", warnings[i]));
    return PTQ_OK;
}

static ptq_status report_footprint(ptq_report *report, const ptq_loaded *file, ptq_error *err)
{
    ptq_footprint found;

    PTQ_TRY(ptq_model_footprint(file->model, file->target, &found, err));
    report->footprint =
        (ptq_footprint_report){found.flash_bytes, found.arena_bytes, found.compiler};
    return PTQ_OK;
}

static ptq_speed_report expected_speed(const ptq_plan *plan, const ptq_run_sizes *sizes)
{
    const double times_faster = ptq_plan_speedup(plan, sizes);
    const ptq_cpu cpu = ptq_target_cpu(plan->target, plan->options);

    if (isnan(times_faster))
        return (ptq_speed_report){0};
    return (ptq_speed_report){ptq_key_find("cpu", false)->choices[cpu], times_faster};
}

static ptq_status warn_of_other_signatures(const ptq_job *job, const ptq_data *data, ptq_error *err)
{
    const size_t count = data->model->model->signatures;

    if (count < 2)
        return PTQ_OK;
    return ptq_warn(job->report, false, err,
                    "one of the %zu signatures was quantized and checked; the others compute in "
                    "float, on the rounded weights where they share them",
                    count);
}

static ptq_status compare_replayed(const ptq_job *job, const ptq_data *data, const ptq_trial *trial,
                                   ptq_checked *checked, ptq_comparison *comparison, ptq_error *err)
{
    if (trial != &checked->trial || !job->options->report.html)
        PTQ_TRY(ptq_compare(trial, job->engine, &checked->arena, comparison, err));
    else
        PTQ_TRY(ptq_compare_with_visuals(trial, job->options, job->engine, &checked->arena,
                                         comparison, &job->report->arena,
                                         &job->report->study.visuals, err));
    return trial == &checked->trial ? ptq_user_metric_of_quantized(job, data, trial, err) : PTQ_OK;
}

ptq_status ptq_compare_file(const ptq_job *job, const ptq_data *data, ptq_trial *trial,
                            ptq_checked *checked, ptq_comparison *comparison, ptq_error *err)
{
    ptq_samples *replayed;

    trial->reference = ptq_loaded_runnable(data->model);
    trial->quantized = ptq_loaded_runnable(&checked->loaded);
    trial->figures = PTQ_ALL_FIGURES;
    PTQ_TRY(ptq_stream_replay(trial->samples, &trial->quantized, job->engine, &replayed, err));
    trial->quantized_samples = replayed;

    const ptq_status status = compare_replayed(job, data, trial, checked, comparison, err);
    ptq_samples_close(replayed);
    trial->quantized_samples = NULL;
    return status;
}

static ptq_status measure_outputs(const ptq_job *job, ptq_data *data, ptq_checked *checked,
                                  ptq_error *err)
{
    const ptq_comparison *comparison = &checked->comparison;
    ptq_report *report = job->report;

    PTQ_TRY(ptq_view_outputs(job, data, &data->trial, err));
    checked->trial = data->trial;
    PTQ_TRY_AT(ptq_compare_file(job, data, &checked->trial, checked, &checked->comparison, err),
               err, "checking %s on %s", job->options->output, data->trial_path);
    PTQ_TRY_AT(ptq_gather_evidence(job, data, checked, err), err, "checking %s on %s",
               job->options->output, data->calibration_path);
    report->check_samples = checked->trial.chosen_count;
    PTQ_TRY_MEMORY(report->check_path = ptq_arena_printf(&report->arena, "%s", data->trial_path),
                   err);
    report->checked_on_calibration = !data->validation;
    report->latency =
        (ptq_latency_report){ptq_isa_names[job->engine->kernels.isa],
                             1e3 * comparison->float_seconds, 1e3 * comparison->quantized_seconds};
    PTQ_TRY(list_outputs(job, data, checked, err));
    return report_tokens(job, comparison, err);
}

/* Equalized tensors are compared with their own float values, which takes a run of its own.
 * Each sample gives a thousand values of each, so a few are enough. */
static ptq_status compare_inside(const ptq_job *job, const ptq_data *data, const ptq_graph *graph,
                                 ptq_checked *checked, const ptq_measure **errors, ptq_error *err)
{
    enum { FEWEST_SAMPLES = 4, MOST_SAMPLES = 32 };
    ptq_comparison comparison = {0};
    ptq_program *program = NULL;
    ptq_graph *fused;

    PTQ_TRY(ptq_make_runnable(graph, data->model->target, job->engine, &checked->arena, &fused,
                              &program, err));

    const size_t all = data->trial.chosen_count;
    const size_t count = PTQ_MIN(PTQ_MAX(all / 4, FEWEST_SAMPLES), PTQ_MIN(all, MOST_SAMPLES));
    const ptq_trial trial = {{graph, fused, program},        ptq_loaded_runnable(&checked->loaded),
                             .samples = data->trial.samples, .chosen = data->trial.chosen,
                             .chosen_count = count,          .probed_count = count};
    const ptq_status status = ptq_compare(&trial, job->engine, &checked->arena, &comparison, err);
    ptq_program_free(program);
    *errors = comparison.values;
    return status;
}

ptq_status ptq_check_file(const ptq_job *job, ptq_data *data, const ptq_candidate *made,
                          const char *path, ptq_checked *checked, ptq_error *err)
{
    const ptq_options *options = job->options;
    ptq_loaded *file = &checked->loaded;
    ptq_report *report = job->report;

    PTQ_TRY(ptq_loaded_read(file, job->engine, path, options->calibration.signature,
                            options->target, err));
    if (file->target->admit_file)
        PTQ_TRY_AT(file->target->admit_file(file->model, options, err), err, "%s",
                   made ? options->model : options->output);
    PTQ_TRY(report_footprint(report, file, err));
    PTQ_TRY(ptq_decoder_detect_folded(file->model, data->model->model, err));
    report->size.quantized_bytes = ptq_model_bytes(file->model);
    if (file->totals.weights)
        report->size.bits_per_weight =
            8 * (double)file->totals.bytes / (double)file->totals.weights;
    PTQ_TRY(list_ports(report, &file->model->graph->inputs, true, err));
    PTQ_TRY(list_ports(report, &file->model->graph->outputs, false, err));

    PTQ_TRY(data->trial.samples ? ptq_loaded_pack(file, job->engine, err)
                                : ptq_loaded_fuse(file, err));
    if (data->trial.samples && !report->dry_run)
        PTQ_TRY(measure_outputs(job, data, checked, err));
    if (!report->dry_run)
        PTQ_TRY(ptq_verdict_give(job, data, err));
    if (data->chooses && !report->dry_run)
        PTQ_TRY(ptq_judge_floor(job, data, checked, err));

    const ptq_measure *errors = checked->comparison.values;
    if (errors && made && made->start->transformed)
        PTQ_TRY(compare_inside(job, data, made->start->graph, checked, &errors, err));

    PTQ_TRY(ptq_list_layers(job, made ? &made->plan : NULL, errors, checked, err));
    PTQ_TRY(report_needs(job, file, err));
    if (made)
        report->speed = expected_speed(&made->plan, &data->sizes);
    return made ? warn_of_other_signatures(job, data, err) : PTQ_OK;
}

void ptq_checked_free(ptq_checked *checked)
{
    ptq_loaded_close(&checked->loaded);
    ptq_arena_free(&checked->arena);
}

static ptq_status check(const ptq_job *job, ptq_source *source, ptq_data *data,
                        ptq_checked *checked, ptq_error *err)
{
    PTQ_TRY(ptq_source_read(job, source, err));
    PTQ_TRY(ptq_data_open(job, &source->loaded, data, err));
    if (data->trial.samples)
        PTQ_TRY(ptq_loaded_pack(&source->loaded, job->engine, err));
    PTQ_TRY(ptq_requirements_try(job, data, err));
    PTQ_TRY(ptq_user_metric_of_float(job, data, err));
    PTQ_TRY(ptq_check_file(job, data, NULL, job->options->output, checked, err));
    return job->report->dry_run ? PTQ_OK : ptq_explain(job, data, NULL, checked, err);
}

ptq_status ptq_job_check(const ptq_engine *engine, const ptq_options *options, bool dry_run,
                         ptq_report *report, ptq_error *err)
{
    const double started = ptq_seconds();
    const ptq_job job = {engine, options, report};
    ptq_source source = {0};
    ptq_data data = {0};
    ptq_checked checked = {0};

    report->dry_run = dry_run;

    ptq_status status = check(&job, &source, &data, &checked, err);
    if (status == PTQ_OK)
        status = ptq_publish(&job, started, &(ptq_staging){0}, err);
    ptq_checked_free(&checked);
    ptq_data_free(&data);
    ptq_source_free(&source);
    return status;
}
